"""Paths as users type them."""

import os
from pathlib import Path


def user_path(path: str | os.PathLike[str]) -> Path:
    """With `~` expanded as a shell does: a name such as `~draft.mp4` is no user's, and stays."""
    return Path(os.path.expanduser(path))  # noqa: PTH111
