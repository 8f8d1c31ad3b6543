"""A checkpoint is complete, and appears whole or not at all."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import safetensors.torch
import torch
import yaml
from torch import Tensor

from egoverse import db
from egoverse.atomic import atomic
from egoverse.data import Group
from egoverse.db import pins as pin_files
from egoverse.episode.keys import CONVENTIONS
from egoverse.errors import DataError, UsageError
from egoverse.paths import exists, is_file
from egoverse.policy import manifest
from egoverse.policy.config import TrainConfig
from egoverse.policy.language import TextEncoder
from egoverse.policy.manifest import FrontCamera, reading, verify
from egoverse.policy.memory import least_weight_bytes
from egoverse.policy.model import Model
from egoverse.policy.run_folder import CONFIG, MANIFEST, TEXT_ENCODER, WEIGHTS, find
from egoverse.policy.spec import Spec

Side = Literal["train", "valid"]


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    config: TrainConfig
    specs: tuple[Spec, ...]
    history: list[dict[str, Any]]
    """`step`, `seconds`, `learning_rate` and each embodiment's mean `loss`, up to this point."""
    trained_on: dict[str, list[str]]
    """Each embodiment's episode ids and `recordings`, those of pretraining among them."""
    frozen: list[str] = field(default_factory=list)
    """The tensors that training leaves as they are."""
    groups: dict[str, list[Group]] = field(default_factory=dict)
    front_cameras: dict[str, list[FrontCamera]] = field(default_factory=dict)
    """For each robot with a fixed camera, the calibrations in a sample of its episodes."""
    files: dict[str, tuple[int, str]] = field(default_factory=dict)
    """The size and checksum of each file, as it was read."""

    @classmethod
    def open(cls, path: str | Path) -> "Checkpoint":
        """One checkpoint's folder, or the newest in a run's."""
        facts = manifest.read(folder := find(path))
        config = TrainConfig.load(verify(folder, facts["files"], CONFIG))
        with reading(folder / MANIFEST):
            specs = tuple(map(Spec.from_dict, facts.pop("embodiments")))
            for spec in specs:
                if (spec.image_size, spec.steps) != (
                    config.model.image_size,
                    config.model.chunk_steps,
                ):
                    raise ValueError(f"{spec.name} has other sizes than {CONFIG}")
                if spec.name not in facts["trained_on"]:
                    raise ValueError(f"it lists no episodes of {spec.name}")
        facts["groups"] = {
            name: [Group(*group) for group in own] for name, own in facts["groups"].items()
        }
        return cls(folder, config, specs, **facts)

    @property
    def step(self) -> int:
        return self.history[-1]["step"] if self.history else 0

    @property
    def seconds(self) -> float:
        return self.history[-1]["seconds"] if self.history else 0.0

    def weights_digest(self) -> str:
        """Another policy may be trained into the same folder, and then this differs."""
        with reading(path := self.folder / WEIGHTS):
            return manifest.checksum(path)[1]

    def model(self) -> Model:
        with self.tensors(WEIGHTS) as weights, torch.random.fork_rng(devices=[]):
            if least_weight_bytes(self.config.model) > sum(4 * w.numel() for w in weights.values()):
                raise ValueError(f"{CONFIG} describes a larger model")
            model = Model(self.config.model, self.specs)
            model.load_state_dict(weights)
        return model

    def text_encoder(self) -> TextEncoder | None:
        """The checkpoint's own copy, if the model takes language."""
        if not self.config.model.language.encoder:
            return None
        for name in self.files:
            if name.startswith(f"{TEXT_ENCODER}/"):
                verify(self.folder, self.files, name)
        folder = self.folder / TEXT_ENCODER
        try:
            return TextEncoder(folder.resolve(strict=True))
        except (OSError, UsageError) as error:
            cause = error.__cause__ or error
            raise DataError(f"{folder} is missing or damaged ({cause!s:.300})") from error

    @contextmanager
    def tensors(self, file: str) -> Iterator[dict[str, Tensor]]:
        """A file's tensors. Use them inside the block, so that a misfit names the file."""
        with reading(self.folder / file, safetensors.SafetensorError):
            yield safetensors.torch.load_file(verify(self.folder, self.files, file))

    def pin_file(self, embodiment: str, side: Side) -> Path:
        """Named by number, since an embodiment's name comes from the data."""
        return self.folder / f"{side}-{[spec.name for spec in self.specs].index(embodiment)}.json"

    def pin(self, embodiment: str, side: Side) -> db.Selection | None:
        """One side of the split as it was written, or None where it was empty."""
        path = self.pin_file(embodiment, side)
        if side == "valid" and path.name not in self.files and not exists(path):
            return None
        with reading(path):
            return pin_files.load(path)

    def selection(self, embodiment: str, side: Side) -> db.Selection | None:
        """The episodes of `pin`, which must still be as they were."""
        pin = self.pin(embodiment, side)
        return None if pin is None else pin_files.locate(pin)

    def write(
        self,
        pins: Mapping[tuple[str, Side], db.Selection | bytes],
        files: Mapping[str, Mapping[str, Tensor]],
        text: TextEncoder | None,
    ) -> None:
        """A pin is a selection, or the content of an earlier checkpoint's file."""
        config = self.config.model_dump(mode="json")
        with atomic(self.folder) as draft:
            draft.mkdir()
            with (draft / CONFIG).open("w", encoding="utf-8") as file:
                yaml.safe_dump(config, file, sort_keys=False, allow_unicode=True)
            for (embodiment, side), pin in pins.items():
                path = draft / self.pin_file(embodiment, side).name
                path.write_bytes(pin) if isinstance(pin, bytes) else pin.save(path)
            for name, tensors in files.items():
                dense = {key: tensor.contiguous() for key, tensor in tensors.items()}
                safetensors.torch.save_file(dense, draft / name)
            if text:
                text.save(draft / TEXT_ENCODER)
            for path in draft.rglob("*.safetensors"):
                shutil.copymode(draft / CONFIG, path)  # safetensors ignores the umask
            (draft / MANIFEST).write_text(json.dumps(self._manifest(draft)), encoding="utf-8")

    def _manifest(self, folder: Path) -> dict[str, Any]:
        written = sorted(filter(is_file, folder.rglob("*")))
        return {
            "version": manifest.VERSION,
            "conventions": CONVENTIONS,
            "files": {str(path.relative_to(folder)): manifest.checksum(path) for path in written},
            "embodiments": [spec.to_dict() for spec in self.specs],
            "front_cameras": self.front_cameras,
            "history": self.history,
            "trained_on": self.trained_on,
            "frozen": self.frozen,
            "groups": self.groups,
        }


def read_history(run: str | Path) -> list[dict[str, Any]]:
    """The loss curve up to the newest checkpoint: see `Checkpoint.history`."""
    return Checkpoint.open(run).history
