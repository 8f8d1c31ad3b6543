"""What a training run is told. The defaults are the paper's; `presets.yaml` departs from them."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat

from egoverse.config import Config, read_yaml
from egoverse.embodiments import Embodiment, Rotation
from egoverse.errors import check_choice

IMAGENET = "timm/resnet18.tv_in1k"
PRESETS = read_yaml(Path(__file__).with_name("presets.yaml"))

Count = Annotated[int, Field(ge=1, le=4096)]
Depth = Annotated[int, Field(ge=1, le=128)]
Share = Annotated[float, Field(ge=0, lt=1)]
Weight = Annotated[float, Field(ge=1e-6, le=1e6)]
Part = Literal["vision", "batch_norm", "stems", "trunk", "heads"]


class VisionConfig(Config):
    """ResNet-18, or its first stages, blocks and channels."""

    stages: int = Field(default=4, ge=1, le=4)
    blocks: int = Field(default=2, ge=1, le=2)
    width: int = Field(default=64, ge=4, le=64)
    max_pool: bool = True
    """Without it the first convolution strides by four, for a quarter of its work."""
    weights: str | None = IMAGENET
    """A name under `timm/` on Hugging Face, a safetensors file, or null for no pretraining."""


class StemConfig(Config):
    """Learned-query attention, which turns one input into a fixed number of tokens."""

    image_queries: Count = 16
    state_queries: Count = 16
    heads: Count = 8
    head_width: Count = 64
    keypoints: bool = False
    """Whether a token also tells where in the picture each of its heads looked."""


class TransformerConfig(Config):
    width: Count
    heads: Count
    blocks: Depth
    mlp_width: int = Field(ge=1, le=32768)

    @pydantic.model_validator(mode="after")
    def _divisible(self) -> Self:
        if self.width % self.heads or self.width % 4:
            raise ValueError(f"width {self.width} must be a multiple of 4 and of heads")
        return self


class TrunkConfig(TransformerConfig):
    width: Count = 256
    heads: Count = 8
    blocks: Depth = 16
    mlp_width: int = Field(default=1024, ge=1, le=32768)
    context_tokens: Count = 64
    drop_path: Share = 0.1


class DecoderConfig(TransformerConfig):
    width: Count = 128
    heads: Count = 4
    blocks: Depth = 6
    mlp_width: int = Field(default=512, ge=1, le=32768)
    mlp_layers: Depth = 4
    steps_per_token: Count = 1
    output: Literal["velocity", "actions"] = "velocity"
    """What the network gives, and the loss compares. Either defines the same flow."""
    loss: Literal["squared", "absolute"] = "squared"
    last_step_weight: float = Field(default=1.0, gt=0, le=1)
    """In the loss, over the first step's. Robots mostly run the start of a chunk."""
    time_bias: PositiveFloat = 1.5
    """Training times are drawn from Beta(time_bias, 1), where 1 is pure noise."""
    noise_draws: Count = 1
    """Noisy chunks per encoded observation in training."""
    euler_steps: Count = 10


class LanguageConfig(Config):
    encoder: str | None = None
    """A frozen text encoder: its name on Hugging Face, or a folder. Null takes no language."""
    annotation_dropout: float = Field(default=0.5, ge=0, le=1)
    """How often a sample loses its annotation, so that the task description is enough."""


class ModelConfig(Config):
    image_size: int = Field(default=224, ge=16, le=2048)
    chunk_steps: int = Field(default=100, ge=2, le=4096)
    relative: bool = False
    """Whether the network predicts offsets from the current state."""
    heads: Literal["shared", "separate"] = "shared"
    dropout: Share = 0.1
    vision: VisionConfig = VisionConfig()
    stem: StemConfig = StemConfig()
    trunk: TrunkConfig = TrunkConfig()
    decoder: DecoderConfig = DecoderConfig()
    language: LanguageConfig = LanguageConfig()

    @pydantic.model_validator(mode="after")
    def _whole_tokens(self) -> Self:
        if self.chunk_steps % self.decoder.steps_per_token:
            raise ValueError("chunk_steps must be a multiple of decoder.steps_per_token")
        return self


class AugmentConfig(Config):
    """The largest change of each kind; every picture draws its own."""

    crop: Share = 0.05
    """How far the crop moves, as a share of the picture's side."""
    brightness: Share = 0.1
    contrast: Share = 0.1
    saturation: Share = 0.1
    hue: float = Field(default=0.05, ge=0, le=0.5)
    """In turns."""


class SharingConfig(Config):
    """Ways for a robot to learn more from people than their actions. The paper has none of them."""

    contacts: float = Field(default=0, ge=0, le=100)
    """The weight of a loss that turns the front camera's stem to the next grasp and release."""
    hand_views: bool = False
    """Whether people train the robots' wrist cameras, by views cut from around their hands."""
    surfaces: float = Field(default=0, ge=0, le=1)
    """The share of a robot's samples whose table is replaced by one of the people's."""


class OptimizerConfig(Config):
    """AdamW, with a linear warm-up and a decay over the run's budget."""

    learning_rate: PositiveFloat = 1e-4
    betas: tuple[Share, Share] = (0.9, 0.999)
    weight_decay: NonNegativeFloat = 1e-4
    warmup_steps: NonNegativeInt = 0
    schedule: Literal["cosine", "linear", "constant"] = "cosine"
    final_share: float = Field(default=0.1, ge=0, le=1)
    """The last learning rate over the highest."""
    clip_norm: PositiveFloat = 1.0
    average: Share = 0.0
    """The decay of the moving average of weights that a checkpoint serves; 0 turns it off."""


class GroupConfig(Config):
    """Some of an embodiment's episodes, such as one rig's, and their weight in its batches."""

    filters: dict[str, Any] = Field(default_factory=dict)
    weight: Weight = 1.0


class DataConfig(Config):
    """One embodiment's samples. From `mode` on, the keys are arguments of `EgoVerseDataset`."""

    batch_size: int = Field(default=16, ge=1, le=65536)
    """Over all ranks."""
    weight: Weight = 1.0
    """Of its mean loss, in the sum that training minimises."""
    groups: list[GroupConfig] = Field(default_factory=list, max_length=1000)
    """Empty: every frame is equally likely."""
    source: str | None = None
    filters: dict[str, Any] = Field(default_factory=dict)
    mode: Literal["train", "total", "percent"] = "train"
    valid_ratio: Share = 0.2
    percent: float = Field(default=0.1, gt=0, le=1)
    split_by: Literal["episode", "operator", "scene"] = "episode"
    holdout: dict[str, Any] | None = None
    window_s: PositiveFloat | None = None
    rotation: Rotation = "6d"
    grasp: bool = False
    fingertips: bool | None = None
    frame: Literal["camera", "base"] = "camera"
    cameras: list[str] | None = None
    cache: bool = False


class TrainConfig(Config):
    """Any key that is left out comes from `preset`."""

    preset: str = "paper"
    data: str | None = None
    """A folder of episodes or a pinned selection; null is the configured EgoDB."""
    dataset: DataConfig = DataConfig()
    """What `embodiments` have in common."""
    embodiments: dict[str, DataConfig] = Field(default_factory=dict)
    """Empty: every embodiment in the data."""
    model: ModelConfig = ModelConfig()
    augment: AugmentConfig = AugmentConfig()
    sharing: SharingConfig = SharingConfig()
    optimizer: OptimizerConfig = OptimizerConfig()
    init: str | None = None
    """A run or a checkpoint to take the first weights from."""
    freeze: list[Part] = Field(default_factory=list)
    """The parts whose pretrained weights stay as they are."""
    steps: int | None = Field(default=150_000, ge=1)
    minutes: PositiveFloat | None = None
    """The run ends at `steps` or after `minutes` of training, whichever comes first."""
    seed: int = Field(default=0, ge=0, lt=2**63)
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    compile: bool | None = None
    """Whether to use torch.compile; null does on a GPU."""
    workers: int | None = Field(default=None, ge=0, le=256)
    """Loader processes; null is none on a CPU and up to eight beside a GPU."""
    log_every: int = Field(default=20, ge=1, le=10_000)
    save_minutes: NonNegativeFloat = 10.0
    validate_every: NonNegativeInt = 5000
    """Steps between looks at the held-out episodes; 0 takes none."""
    wandb: str | None = None
    """A Weights & Biases `project` or `entity/project` to log to."""

    def options(self, embodiment: str) -> DataConfig:
        """Those of this embodiment's family."""
        families = {Embodiment.parse(name).family: own for name, own in self.embodiments.items()}
        return families.get(Embodiment.parse(embodiment).family, self.dataset)

    @pydantic.field_validator("freeze", mode="before")
    @classmethod
    def _parts(cls, value: Any) -> Any:
        return [part.strip() for part in value.split(",")] if isinstance(value, str) else value

    @pydantic.model_validator(mode="before")
    @classmethod
    def _fill_in(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        preset = values.get("preset", "paper")
        check_choice("preset", preset, PRESETS)
        if values.get("minutes") is not None:
            values = {"steps": None, **values}
        values = merge(PRESETS[preset], values)
        if isinstance(values.get("embodiments"), dict):
            common = values.get("dataset", {})
            values["embodiments"] = {
                name: merge(common, {} if own is None else own)
                for name, own in values["embodiments"].items()
            }
        return values

    @pydantic.model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.steps is None and self.minutes is None:
            raise ValueError("give steps or minutes, or the run would never end")
        if self.sharing.contacts and self.model.stem.heads * self.model.stem.image_queries < 4:
            raise ValueError("sharing.contacts needs four of the stem's heads and image_queries")
        families = [Embodiment.parse(name).family for name in self.embodiments]
        if len(set(families)) < len(families):
            raise ValueError(f"embodiments {list(self.embodiments)} name one family twice")
        return self


def merge(base: Any, changes: Any) -> Any:
    """`changes` laid over `base`, mapping by mapping."""
    base, changes = (
        value.model_dump(exclude_unset=True) if isinstance(value, Config) else value
        for value in (base, changes)
    )
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return base | {key: merge(base.get(key), value) for key, value in changes.items()}
