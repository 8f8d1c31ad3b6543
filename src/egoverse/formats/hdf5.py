"""Opening HDF5 files that came from outside."""

import math
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

import numpy as np

from egoverse.episode.names import composed
from egoverse.episode.pictures import MAX_PIXELS
from egoverse.episode.zarr_read import MAX_ROWS
from egoverse.errors import DataError, nearest
from egoverse.formats.source import MAX_ROW_VALUES

if TYPE_CHECKING:
    import h5py

SUFFIXES = (".hdf5", ".h5")
_MAX_ROW_BYTES, _MAX_CHUNK_BYTES, _BLOCK_BYTES = 3 * MAX_PIXELS, 1 << 30, 256 << 20


@contextmanager
def open_hdf5(path: Path) -> Iterator["h5py.File"]:
    import h5py

    try:
        file = h5py.File(path, "r", locking=False)
    except OSError as error:
        if error.errno:
            raise
        raise DataError(f"{path.name} is truncated, or is not an HDF5 file ({error})") from None
    with file:
        try:
            yield file
        except (OSError, RuntimeError, LookupError, ValueError, TypeError) as error:
            *_, (frame, _) = traceback.walk_tb(error.__traceback__)
            # The system's faults, such as a full disk, have a number; the library's own have none.
            if getattr(error, "errno", None) or "h5py" not in frame.f_code.co_filename:
                raise
            raise DataError(f"{path.name} is damaged ({error})") from None


def members(group: object) -> list[str]:
    """The names in a group; none for anything else."""
    import h5py

    return (
        [name for name in group if isinstance(name, str)] if isinstance(group, h5py.Group) else []
    )


def dataset(file: "h5py.File", name: str) -> "h5py.Dataset":
    """A dataset held in the file itself: an upload may not read other files through links."""
    import h5py

    node, where = file, Path(file.filename).name
    for part in PurePosixPath("/", name).parts[1:]:
        if not part.isascii():
            part = next((own for own in members(node) if composed(own) == composed(part)), part)
        if not isinstance(node, h5py.Group) or (link := node.get(part, getlink=True)) is None:
            names: list[str] = []
            file.visit(names.append)
            raise DataError(f"{where} has no dataset {name!r}; nearest: {nearest(name, names)}")
        node = None if isinstance(link, h5py.ExternalLink) else node.get(part)
    if not isinstance(node, h5py.Dataset) or node.file != file or node.external or node.is_virtual:
        raise DataError(f"{name!r} in {where} is not an array stored in that file")
    if not node.shape:
        raise DataError(f"{name!r} in {where} has no rows")
    row_bytes, chunk_bytes = (
        math.prod(shape) * node.dtype.itemsize for shape in (node.shape[1:], node.chunks or ())
    )
    if node.shape[0] > MAX_ROWS or row_bytes > _MAX_ROW_BYTES or chunk_bytes > _MAX_CHUNK_BYTES:
        raise DataError(f"{name!r} in {where} has the shape {node.shape}, or chunks, too large")
    whole = not node.size or node.id.get_space_status() == h5py.h5d.SPACE_STATUS_ALLOCATED
    if not (whole or _has_every_row(node)):
        raise DataError(f"all or part of {name!r} in {where} was never written")
    return node


def _has_every_row(rows: "h5py.Dataset") -> bool:
    """Reserved rows would read as zeros. Unwritten columns are an idle arm, or a JPEG's padding."""
    if rows.ndim != 2 or not rows.chunks:
        return False
    written = set[int]()
    rows.id.chunk_iter(lambda chunk: written.add(chunk.chunk_offset[0]))
    return len(written) >= math.ceil(len(rows) / rows.chunks[0])


def numbers(file: "h5py.File", name: str) -> "h5py.Dataset":
    """A dataset of which a thousand rows may be read at once."""
    rows, where = dataset(file, name), Path(file.filename).name
    if rows.dtype.kind not in "biuf":
        raise DataError(f"{name!r} in {where} holds {rows.dtype}, not numbers")
    if not 0 < math.prod(rows.shape[1:]) <= MAX_ROW_VALUES:
        raise DataError(f"{name!r} in {where} has rows of {rows.shape[1:]}: empty, or too large")
    return rows


def each_row(rows: "h5py.Dataset") -> Iterator[np.ndarray]:
    """Read by whole chunks. By h5py's default, a compressed one spans dozens of pictures."""
    row_bytes = max(math.prod(rows.shape[1:]) * rows.dtype.itemsize, 1)
    step = min(rows.chunks[0], _BLOCK_BYTES // row_bytes) if rows.chunks and rows.ndim > 1 else 1
    for start in range(0, len(rows), step):
        yield from rows[start : start + step]
