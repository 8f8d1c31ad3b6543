"""Reading the Zarr v3 arrays of an episode straight from their files.

zarr-python costs milliseconds a read, which is more than a whole training sample may. This reader
takes the layouts that episodes use: chunks along time only, sharded or not, zstd or no compression.
"""

import json
import math
import struct
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import google_crc32c
import numpy as np
import zstandard

from egoverse.episode.files import Files
from egoverse.errors import DataError, UsageError

MAX_ARRAY_BYTES = 2 << 30
MAX_ITEM_BYTES = 256 << 20
MAX_ROWS = 10_000_000
ABSENT = 2**64 - 1
"""A shard index's offset and length for a chunk that was not written."""

LOCATION = np.dtype(
    [("offset", "<u8"), ("length", "<u4"), ("file", "<u4"), ("item", "<u4"), ("zstd", "<u4")]
)
"""Where one row of a bytes array lies: all that `read_item` needs."""

_BYTES_TYPES = ("variable_length_bytes", "bytes")
_threads = threading.local()


@dataclass(frozen=True)
class _Layout:
    shape: tuple[int, ...]
    dtype: np.dtype | None
    """None for an array of byte strings."""
    fill: Any
    file_rows: int
    chunk_rows: int
    zstd: bool
    index_bytes: int
    """0 for an array without shards."""
    index_crc: bool


class ZarrArray:
    """One array. Faults are `DataError`s that the episode prefixes with its name."""

    def __init__(self, files: Files, key: str, *, complete: bool = False) -> None:
        """With `complete`, the writer is known to leave out no chunk, so a missing one is lost."""
        self._files, self._key, self._complete = files, key, complete
        try:
            self._layout = _parse(files.read(f"{key}/zarr.json"))
        except FileNotFoundError:
            raise DataError("it is listed in the features, but its zarr.json is missing") from None
        except UsageError:
            raise  # the store's, such as missing keys
        except (
            ValueError,
            KeyError,
            TypeError,
            IndexError,
            AttributeError,
            RecursionError,
        ) as error:
            raise DataError(f"its zarr.json cannot be used: {error}") from None

    @property
    def shape(self) -> tuple[int, ...]:
        return self._layout.shape

    def read(self, rows: int) -> np.ndarray:
        """The first `rows` rows of a numeric array."""
        layout = self._layout
        if layout.dtype is None:
            raise DataError("it holds byte strings where numbers are expected")
        self._check_length(rows)
        row_shape = layout.shape[1:]
        row_bytes = math.prod(row_shape) * layout.dtype.itemsize
        if max(rows, layout.chunk_rows) * row_bytes > MAX_ARRAY_BYTES:
            raise DataError(f"its shape {layout.shape} is past the limit of 2 GiB an array")
        values = np.full((rows, *row_shape), layout.fill, layout.dtype)
        size = layout.chunk_rows * row_bytes
        for start, stored in self._chunks(rows):
            raw = _decompress(stored, size) if layout.zstd else stored
            if len(raw) != size:
                raise DataError(f"the chunk at row {start} has {len(raw)} bytes, not {size}")
            chunk = np.frombuffer(raw, layout.dtype).reshape(layout.chunk_rows, *row_shape)
            values[start : start + layout.chunk_rows] = chunk[: rows - start]
        return values

    def read_items(self) -> list[bytes]:
        """Every row of a bytes array that was written."""
        self._check_bytes(0)
        items = []
        for start, stored in self._chunks(self.shape[0]):
            raw = _decompress(stored, MAX_ITEM_BYTES) if self._layout.zstd else stored
            items += [bytes(item) for item in _items(raw)][: self.shape[0] - start]
        if len(items) != self.shape[0]:
            raise DataError(f"{self.shape[0] - len(items)} of its entries are lost")
        return items

    def locate(self, rows: int) -> np.ndarray:
        """A `LOCATION` for each of the first `rows` rows of a bytes array."""
        self._check_bytes(rows)
        layout, row = self._layout, np.arange(rows)
        found = np.zeros(rows, LOCATION)
        found["file"], found["item"] = row // layout.file_rows, row % layout.chunk_rows
        found["zstd"], found["length"] = layout.zstd, MAX_ITEM_BYTES
        for start in range(0, rows if layout.index_bytes else 0, layout.file_rows):
            name = self._name(start)
            try:
                index = self._index(self._files.read_tail(name, layout.index_bytes))
            except FileNotFoundError:
                raise DataError(f"the file {name} is missing") from None
            part = found[start : start + layout.file_rows]
            entries = index[row[: len(part)] // layout.chunk_rows]
            part["offset"] = entries[:, 0]
            part["length"] = np.where(entries.max(axis=1) < 1 << 62, entries[:, 1], 0)
        return found

    def _check_length(self, rows: int) -> None:
        if self.shape[0] < rows:
            raise DataError(f"it has {self.shape[0]} rows, but the episode has {rows} frames")

    def _check_bytes(self, rows: int) -> None:
        if self._layout.dtype is not None:
            raise DataError("it holds numbers where byte strings are expected")
        self._check_length(rows)

    def _name(self, row: int) -> str:
        return f"{self._key}/c/{row // self._layout.file_rows}" + "/0" * (len(self.shape) - 1)

    def _chunks(self, rows: int) -> Iterator[tuple[int, bytes]]:
        """The first row and stored bytes of each chunk that was written."""
        layout = self._layout
        for first in range(0, rows, max(layout.file_rows, 1)):
            try:
                data = self._files.read(self._name(first))
            except FileNotFoundError:
                if self._complete:
                    raise DataError(f"the file {self._name(first)} is missing") from None
                continue  # Zarr writes no file for rows that all equal the fill value
            if not layout.index_bytes:
                yield first, data
                continue
            index = self._index(data[-layout.index_bytes :])
            for start, (offset, length) in zip(
                range(first, rows, layout.chunk_rows), index.tolist(), strict=False
            ):
                if offset != ABSENT:
                    yield start, data[offset : offset + length]

    def _index(self, tail: bytes) -> np.ndarray:
        if len(tail) != self._layout.index_bytes:
            raise DataError("its file is too short to hold its index: truncated")
        if self._layout.index_crc:
            tail, crc = tail[:-4], int.from_bytes(tail[-4:], "little")
            if google_crc32c.value(tail) != crc:
                raise DataError("its index fails its checksum: the file is truncated or damaged")
        return np.frombuffer(tail, "<u8").reshape(-1, 2)


def read_item(files: Files, key: str, location: tuple[int, ...]) -> memoryview:
    """One row of the bytes array `key`, by its `LOCATION`, in a single read."""
    offset, length, file, item, zstd = location
    name = f"{key}/c/{file}"
    try:
        if length == 0 or length > MAX_ITEM_BYTES:
            raise DataError("nothing is stored for it")
        whole = length == MAX_ITEM_BYTES
        stored = files.read(name) if whole else files.read_range(name, offset, length)
    except FileNotFoundError:
        raise DataError(f"the file {name} is missing") from None
    items = _items(_decompress(stored, MAX_ITEM_BYTES) if zstd else stored)
    if item >= len(items):
        raise DataError("nothing is stored for it")
    return items[item]


def _items(raw: bytes) -> list[memoryview]:
    """Split a `vlen-bytes` chunk: a count, then a length before each item."""
    view, items, at = memoryview(raw), [], 4
    try:
        for _ in range(struct.unpack_from("<I", raw)[0]):
            end = at + 4 + struct.unpack_from("<I", raw, at)[0]
            items.append(view[at + 4 : end])
            at = end
    except struct.error:
        at = -1
    if at != len(raw):
        raise DataError("a chunk's lengths do not add up: it is damaged")
    return items


def _decompress(stored: bytes, limit: int) -> bytes:
    if not hasattr(_threads, "zstd"):
        _threads.zstd = zstandard.ZstdDecompressor()
    try:
        if zstandard.frame_content_size(stored) > limit:
            raise DataError(f"a chunk declares more than the {limit} bytes that it may hold")
        return _threads.zstd.decompress(stored, max_output_size=limit)
    except zstandard.ZstdError as error:
        raise DataError(f"a chunk is damaged ({error})") from None


@lru_cache(maxsize=1024)
def _parse(text: bytes) -> _Layout:
    meta = json.loads(text)
    shape = tuple(meta["shape"])
    file_shape = chunk_shape = tuple(meta["chunk_grid"]["configuration"]["chunk_shape"])
    codecs, index_codecs = meta["codecs"], None
    if [codec["name"] for codec in codecs] == ["sharding_indexed"]:
        shard = codecs[0]["configuration"]
        chunk_shape, codecs = tuple(shard["chunk_shape"]), shard["codecs"]
        index_codecs = [codec["name"] for codec in shard["index_codecs"]]
        _require(shard.get("index_location", "end") == "end", "a shard index at the start")
        _require(index_codecs in (["bytes"], ["bytes", "crc32c"]), f"index codecs {index_codecs}")
    sizes = (*shape, *file_shape, *chunk_shape)
    _require(all(type(size) is int and size >= 0 for size in sizes), f"the shape {shape}")
    _require(max(shape[0], file_shape[0]) <= 2 * MAX_ROWS, f"an array of {shape[0]:,} rows")
    _require(shape[1:] == file_shape[1:] == chunk_shape[1:], "chunks that split a row")
    _require(chunk_shape[0] > 0 or shape[0] == 0, "an empty chunk")
    _require(file_shape[0] > 0 or shape[0] == 0, "an empty shard")
    chunks, spare = divmod(file_shape[0], max(chunk_shape[0], 1))
    _require(spare == 0, "a shard of partial chunks")
    keys = meta["chunk_key_encoding"]
    separator = keys.get("configuration", {}).get("separator", "/")
    _require(keys["name"] == "default" and separator == "/", f"the chunk naming {keys}")

    is_bytes = meta["data_type"] in _BYTES_TYPES
    names = [codec["name"] for codec in codecs]
    plain = "vlen-bytes" if is_bytes else "bytes"
    _require(names in ([plain], [plain, "zstd"]), f"the codec list {names}")
    _require(codecs[0].get("configuration", {}).get("endian") != "big", "big-endian data")
    dtype = None if is_bytes else np.dtype(str(meta["data_type"]))
    _require(len(shape) == 1 if dtype is None else dtype.kind in "biuf", f"the type {dtype}")
    crc = index_codecs == ["bytes", "crc32c"]
    return _Layout(
        shape,
        dtype,
        fill=None if dtype is None else float(meta["fill_value"]),
        file_rows=file_shape[0],
        chunk_rows=chunk_shape[0],
        zstd="zstd" in names,
        index_bytes=0 if index_codecs is None else 16 * chunks + 4 * crc,
        index_crc=crc,
    )


def _require(supported: bool, what: str) -> None:
    if not supported:
        raise ValueError(f"{what} is not part of the episode format")
