"""Paths as users type them."""

import os
import re
from pathlib import Path

from egoverse.errors import UsageError


def user_path(path: str | os.PathLike[str]) -> Path:
    """With `~` expanded as a shell does: a name such as `~draft.mp4` is no user's, and stays."""
    if re.match(r"(s3|gs|r2|https?):/", os.fspath(path)):  # or it would make the folder "s3:"
        raise UsageError(f"{path} is an address; only a file or folder of this machine will do")
    return Path(os.path.expanduser(path))  # noqa: PTH111
