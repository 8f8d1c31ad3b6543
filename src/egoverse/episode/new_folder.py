"""A folder of results that appears whole, and never over someone's files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from egoverse.atomic import atomic
from egoverse.errors import UsageError
from egoverse.paths import exists, is_dir, user_path


@contextmanager
def new_folder(path: str | Path) -> Iterator[Path]:
    """Yield a draft of the folder `path`, which must be new or empty."""
    out = user_path(path).resolve()
    if exists(out) and (not is_dir(out) or any(out.iterdir())):
        raise UsageError(f"{path} already exists; name a new or empty folder")
    with atomic(out) as draft:
        draft.mkdir()
        yield draft
