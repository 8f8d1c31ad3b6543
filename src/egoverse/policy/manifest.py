"""`checkpoint.json`: a checkpoint's version, what it says of its data, and its files' checksums."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic
import xxhash
from pydantic import Field, NonNegativeFloat, NonNegativeInt

from egoverse.embodiments import Hand, Rotation
from egoverse.episode.attributes import check_version
from egoverse.errors import DataError, EgoVerseError
from egoverse.policy import run_folder
from egoverse.policy.run_folder import MANIFEST

VERSION = 1
MAX_BYTES = 256 << 20
"""It lists the episodes that were trained on: this holds several million."""

FrontCamera = dict[str, Annotated[list[float], Field(min_length=7, max_length=7)]]
"""`T_base_camera`, by side."""


class _Record(pydantic.BaseModel):
    """Unknown keys are ignored, so that a release may add one within a version."""

    model_config = pydantic.ConfigDict(allow_inf_nan=False)


class _Layout(_Record):
    rotation: Rotation
    hand: Hand


class _Embodiment(_Record):
    name: str = Field(min_length=1)
    layout: _Layout
    cameras: list[str] = Field(max_length=64)
    image_size: int
    window_s: float = Field(gt=0, le=600)
    steps: int
    frame: Literal["camera", "base"]
    stats: dict[str, dict[str, list[float]]]
    text_width: int = Field(default=0, ge=0, le=65536)
    hand_views: bool = False


class _Logged(_Record):
    step: NonNegativeInt
    seconds: NonNegativeFloat
    learning_rate: float
    loss: dict[str, float]


class _Manifest(_Record):
    embodiments: list[_Embodiment] = Field(min_length=1, max_length=256)
    history: list[_Logged]
    trained_on: dict[str, list[str]]
    frozen: list[str] = []
    groups: dict[str, list[tuple[list[str], float]]] = {}
    front_cameras: dict[str, list[FrontCamera]] = {}
    files: dict[str, tuple[int, str]] = {}


def read(folder: Path) -> dict[str, Any]:
    """With every key present and of its type."""
    with reading(path := folder / MANIFEST):
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES >> 20} MiB")
        values = json.loads(path.read_bytes())
        try:
            check_version(values.get("version") if isinstance(values, dict) else None, VERSION)
        except DataError as error:
            raise DataError(f"{path}: {error}") from None
        try:
            return _Manifest.model_validate(values).model_dump()
        except pydantic.ValidationError as error:
            fault = error.errors()[0]
            raise ValueError(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}") from None


def checksum(path: Path) -> tuple[int, str]:
    """A file's size and digest."""
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, xxhash.xxh3_64)
        return file.tell(), digest.hexdigest()


def verify(folder: Path, files: dict[str, tuple[int, str]], name: str) -> Path:
    """A file of the checkpoint, unless it differs from its entry in `files`."""
    with reading(path := folder / name):
        if name in files and (
            path.stat().st_size != files[name][0] or checksum(path) != files[name]
        ):
            raise ValueError(
                "it is not the file that was saved; if you changed it yourself, delete its entry "
                f"under `files` in {MANIFEST}"
            )
    return path


@contextmanager
def reading(path: Path, *faults: type[Exception]) -> Iterator[None]:
    """Whatever goes wrong in the block is blamed on this file of a checkpoint."""
    faults += (OSError, ValueError, LookupError, TypeError, RuntimeError)
    try:
        yield
    except EgoVerseError:
        raise
    except faults as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else f"{error!s:.300}"
        others = set(run_folder.checkpoints(path.parent.parent.parent)) - {path.parent}
        instead = f". The run also has {max(others)}" if others else ""
        raise DataError(f"{path} is missing or damaged ({cause}){instead}") from error
