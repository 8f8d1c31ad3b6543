"""Files and folders that appear whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from egoverse.paths import is_dir


@contextmanager
def atomic(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a hidden sibling of `path` to create, as a file or a folder, and rename it on success.

    A file replaces an older one; a folder never replaces one that has content. With `durable`
    the bytes reach the disk before the name does, so a power cut leaves no half-written result.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".partial-{secrets.token_hex(6)}{path.suffix}")
    try:
        yield draft
        if durable:
            for written in (*draft.rglob("*"), draft):
                _flush(written)
        draft.replace(path)
        if durable:
            _flush(path.parent)
    finally:
        if is_dir(draft):
            shutil.rmtree(draft, ignore_errors=True)
        else:
            draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Replace `path` with UTF-8 `text`, atomically."""
    with atomic(path) as draft:
        draft.write_text(text, encoding="utf-8")


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
