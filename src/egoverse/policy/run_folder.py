"""Where things lie in a run's folder."""

import shutil
from pathlib import Path

from egoverse.errors import UsageError
from egoverse.paths import exists, user_path

MANIFEST, CONFIG = "checkpoint.json", "config.yaml"
WEIGHTS, TRAINING = "weights.safetensors", "training.safetensors"
TEXT_ENCODER = "text_encoder"
KEPT = 2


def checkpoint(run: Path, step: int) -> Path:
    return run / "checkpoints" / f"step-{step:09}"


def handover(run: Path) -> Path:
    """The checkpoint of step 0, from which the other ranks of a new run start."""
    return run / "checkpoints" / ".partial-start"


def checkpoints(run: Path) -> list[Path]:
    """Oldest first."""
    return sorted(run.glob("checkpoints/step-" + "[0-9]" * 9))


def newest(run: Path) -> Path | None:
    return max(checkpoints(run), default=None)


def find(path: str | Path) -> Path:
    """One checkpoint's folder, or the newest in a run's."""
    path = user_path(path)
    folder = path if exists(path / MANIFEST) else newest(path)
    if folder is None:
        raise UsageError(f"{path} holds no checkpoint; `egoverse train --out {path}` makes one")
    return folder


def prune(run: Path) -> None:
    """Keep the newest few checkpoints. One loses its name first, so that none is seen in part."""
    for folder in checkpoints(run)[:-KEPT]:
        folder.rename(folder.with_name(f".partial-{folder.name}"))
    for folder in run.glob("checkpoints/.partial-*"):
        shutil.rmtree(folder, ignore_errors=True)  # NFS keeps a file that a reader has open
