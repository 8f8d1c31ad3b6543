"""Paths as users type them, and what is there."""

import errno
import os
import re
import stat
from pathlib import Path

from egoverse.errors import UsageError


def user_path(path: str | os.PathLike[str]) -> Path:
    """With `~` expanded as a shell does: a name such as `~draft.mp4` is no user's, and stays."""
    if re.match(r"(s3|gs|r2|https?):/", os.fspath(path)):  # or it would make the folder "s3:"
        raise UsageError(f"{path} is an address; only a file or folder of this machine will do")
    return Path(os.path.expanduser(path))  # noqa: PTH111


def exists(path: Path) -> bool:
    """Raises where it cannot tell. `Path.exists` takes a forbidden file for a missing one."""
    return _mode(path) is not None


def is_file(path: Path) -> bool:
    return stat.S_ISREG(_mode(path) or 0)


def is_dir(path: Path) -> bool:
    return stat.S_ISDIR(_mode(path) or 0)


def _mode(path: Path) -> int | None:
    try:
        return path.stat().st_mode
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            raise
    except ValueError:  # a name that no file can have
        pass
    return None
