"""Where this machine keeps its data."""

import os
from pathlib import Path

from egoverse.paths import user_path

EGODB_SETTINGS = tuple(f"EGOVERSE_{name}" for name in ("HOME", "DB", "STORE", "URL", "TOKEN"))
"""The environment variables that say which EgoDB is meant."""


def home() -> Path:
    """The folder of the embedded EgoDB: `EGOVERSE_HOME`, by default `~/.egoverse`."""
    return user_path(os.environ.get("EGOVERSE_HOME") or "~/.egoverse").absolute()


def cache_dir(name: str) -> Path:
    """A folder of derived files that are safe to delete, under `EGOVERSE_CACHE` or the home."""
    path = user_path(os.environ.get("EGOVERSE_CACHE") or home() / "cache") / name
    path.mkdir(parents=True, exist_ok=True)
    return path.absolute()
