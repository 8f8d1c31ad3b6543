"""Finding episodes on disk."""

import os
from collections.abc import Iterator

from egoverse.paths import user_path

_HIDDEN = (".", "__MACOSX")  # a Mac's zip files hold an empty twin of each folder


def is_episode(path: str | os.PathLike[str]) -> bool:
    """Whether a folder is, or is named as, an episode. Opening it names any damage."""
    if os.path.exists(f"{path}/zarr.json"):  # noqa: PTH110
        return True
    named = os.fspath(path).rstrip("/").endswith(".zarr")
    return os.path.isdir(path if named else f"{path}/images.front_1")  # noqa: PTH112


def find_episodes(path: str | os.PathLike[str]) -> Iterator[str]:
    """The absolute path of each episode at or below `path`, in order, hidden folders apart."""
    yield from _walk(os.path.abspath(user_path(path)), set())  # noqa: PTH100


def _walk(folder: str, seen: set[str]) -> Iterator[str]:
    if is_episode(folder):
        yield folder
    elif (real := os.path.realpath(folder)) not in seen:  # links may form a loop
        seen.add(real)
        with os.scandir(folder) as entries:
            below = [e.path for e in entries if not e.name.startswith(_HIDDEN) and e.is_dir()]
        for child in sorted(below):
            yield from _walk(child, seen)
