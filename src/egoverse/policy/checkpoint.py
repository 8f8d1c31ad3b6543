"""A run's folder. Each checkpoint in it is complete, and appears whole or not at all."""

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
from egoverse.episode.keys import CONVENTIONS
from egoverse.errors import DataError, EgoVerseError, UsageError
from egoverse.policy.config import TrainConfig
from egoverse.policy.language import TextEncoder
from egoverse.policy.model import Model
from egoverse.policy.run_folder import CONFIG, MANIFEST, TEXT_ENCODER, WEIGHTS, find
from egoverse.policy.spec import Spec

VERSION = 1

Side = Literal["train", "valid"]
Pins = Mapping[tuple[str, Side], db.Selection]
"""The episodes of each embodiment and side. An empty side is left out."""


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

    @classmethod
    def open(cls, path: str | Path) -> "Checkpoint":
        """One checkpoint's folder, or the newest in a run's."""
        folder = find(path)
        with _reading(folder / MANIFEST):
            manifest = json.loads((folder / MANIFEST).read_bytes())
            if manifest["version"] != VERSION:
                raise UsageError(
                    f"{folder} is a version {manifest['version']} checkpoint, and this release "
                    f"reads version {VERSION}; upgrade egoverse"
                )
            specs = tuple(map(Spec.from_dict, manifest["embodiments"]))
            config = TrainConfig.load(folder / CONFIG)
            groups = {
                name: [Group(*group) for group in own]
                for name, own in manifest.get("groups", {}).items()
            }
            facts = (manifest["history"], manifest["trained_on"], manifest.get("frozen", []))
            return cls(folder, config, specs, *facts, groups)

    @property
    def step(self) -> int:
        return self.history[-1]["step"] if self.history else 0

    @property
    def seconds(self) -> float:
        return self.history[-1]["seconds"] if self.history else 0.0

    def model(self) -> Model:
        with torch.random.fork_rng(devices=[]):
            model = Model(self.config.model, self.specs)
        with self.tensors(WEIGHTS) as weights:
            model.load_state_dict(weights)
        return model

    def text_encoder(self) -> TextEncoder | None:
        """The checkpoint's own copy, if the model takes language."""
        if not self.config.model.language.encoder:
            return None
        folder = self.folder / TEXT_ENCODER
        try:
            return TextEncoder(folder.resolve(strict=True))
        except (OSError, UsageError) as error:
            cause = error.__cause__ or error
            raise DataError(f"{folder} is missing or damaged ({cause!s:.300})") from error

    @contextmanager
    def tensors(self, file: str) -> Iterator[dict[str, Tensor]]:
        """A file's tensors. Use them inside the block, so that a misfit names the file."""
        with _reading(self.folder / file):
            yield safetensors.torch.load_file(self.folder / file)

    def selection(self, embodiment: str, side: Side) -> db.Selection | None:
        """The pinned episodes on one side of the split, or None where it was empty."""
        pin = self.folder / _pin_name(self.specs, embodiment, side)
        return db.select(pin) if side == "train" or pin.exists() else None

    def write(
        self, pins: Pins, files: Mapping[str, Mapping[str, Tensor]], text: TextEncoder | None
    ) -> None:
        manifest = {
            "version": VERSION,
            "conventions": CONVENTIONS,
            "embodiments": [spec.to_dict() for spec in self.specs],
            "history": self.history,
            "trained_on": self.trained_on,
            "frozen": self.frozen,
            "groups": self.groups,
        }
        config = yaml.safe_dump(self.config.model_dump(mode="json"), sort_keys=False)
        with atomic(self.folder) as draft:
            draft.mkdir()
            (draft / MANIFEST).write_text(json.dumps(manifest), encoding="utf-8")
            (draft / CONFIG).write_text(config, encoding="utf-8")
            for (embodiment, side), selection in pins.items():
                selection.save(draft / _pin_name(self.specs, embodiment, side))
            for file, tensors in files.items():
                dense = {name: tensor.contiguous() for name, tensor in tensors.items()}
                safetensors.torch.save_file(dense, draft / file)
            if text:
                text.save(draft / TEXT_ENCODER)
            for path in draft.rglob("*.safetensors"):
                shutil.copymode(draft / MANIFEST, path)  # safetensors ignores the umask


def read_history(run: str | Path) -> list[dict[str, Any]]:
    """The loss curve up to the newest checkpoint: see `Checkpoint.history`."""
    return Checkpoint.open(run).history


def _pin_name(specs: tuple[Spec, ...], embodiment: str, side: Side) -> str:
    """By number, since an embodiment's name comes from the data."""
    return f"{side}-{[spec.name for spec in specs].index(embodiment)}.json"


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except EgoVerseError:
        raise
    except (
        OSError,
        ValueError,
        LookupError,
        TypeError,
        RuntimeError,
        safetensors.SafetensorError,
    ) as error:
        raise DataError(
            f"{path} is missing or damaged ({type(error).__name__}: {error!s:.300})"
        ) from error
