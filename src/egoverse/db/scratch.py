"""Working folders that do not outlive their process, even one that is killed."""

import logging
import secrets
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

log = logging.getLogger(__name__)


@contextmanager
def scratch(parent: Path) -> Iterator[Path]:
    """Yield an empty folder, after removing those that nobody holds any more."""
    parent.mkdir(parents=True, exist_ok=True)
    sweep(parent)
    with _held(parent / secrets.token_hex(8)) as folder:
        folder.mkdir()
        yield folder


def sweep(parent: Path) -> None:
    for old in parent.glob("*/"):
        with suppress(Timeout, OSError), _held(old):
            pass


def locked(path: Path, waiting: str) -> AbstractContextManager[object]:
    """A lock between processes. If it is taken, `waiting` is logged."""
    lock = FileLock(path)
    try:
        return lock.acquire(blocking=False)
    except Timeout:
        log.info("%s", waiting)
        return lock.acquire()


@contextmanager
def _held(folder: Path) -> Iterator[Path]:
    lock = folder.with_suffix(".lock")
    with FileLock(lock, blocking=False):
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            lock.unlink(missing_ok=True)
