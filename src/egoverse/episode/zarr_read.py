"""Reading the Zarr v3 arrays of an episode straight from their files.

zarr-python costs milliseconds a read, which is more than a whole training sample may. This reader
takes the layouts that episodes use: chunks along time only, sharded or not, zstd or no compression.
"""

import math
import re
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
from egoverse.episode.json_text import parse_json
from egoverse.episode.names import decomposed
from egoverse.errors import DataError, EgoVerseError

MAX_ARRAY_BYTES = 2 << 30
MAX_ITEM_BYTES = 256 << 20
MAX_ROWS = 10_000_000
MAX_SPANS, MAX_SPANS_BYTES = 100_000, 64 << 20
_MAX_FILES, _MAX_PICTURES_IN_CHUNK, _MAX_AXES = 100_000, 1000, 8
ABSENT = 2**64 - 1
"""A shard index's offset and length for a chunk that was not written."""

LOCATION = np.dtype(
    [("offset", "<u8"), ("length", "<u4"), ("file", "<u4"), ("item", "<u4"), ("zstd", "<u4")]
)
"""Where one row of a bytes array lies: all that `read_item` needs."""

_BYTES_TYPES = ("variable_length_bytes", "bytes")
_NUMBER_TYPES = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)")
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
            self._layout = _parse(self._metadata())
        except FileNotFoundError:
            raise DataError("it is listed in the features, but its zarr.json is missing") from None
        except EgoVerseError:
            raise  # the store's, such as missing keys
        except KeyError as error:
            raise DataError(f"its zarr.json lacks {error}") from None
        except (ValueError, TypeError, IndexError, AttributeError, OverflowError) as error:
            raise DataError(f"its zarr.json cannot be used: {error!s:.200}") from None

    @property
    def shape(self) -> tuple[int, ...]:
        return self._layout.shape

    def read(self, rows: int, max_bytes: int = MAX_ARRAY_BYTES) -> np.ndarray:
        """The first `rows` rows of a numeric array."""
        layout = self._layout
        if layout.dtype is None:
            raise DataError("it holds byte strings where numbers are expected")
        self._check_length(rows)
        row_shape = layout.shape[1:]
        row_bytes = math.prod(row_shape) * layout.dtype.itemsize
        if max(rows, layout.chunk_rows) * row_bytes > max_bytes:
            raise DataError(f"its shape {layout.shape} takes the signals past the limit of 2 GiB")
        values = np.zeros((rows, *row_shape), layout.dtype)
        if layout.fill:
            values[:] = layout.fill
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
        if self.shape[0] > MAX_SPANS:
            raise DataError(f"its {self.shape[0]:,} entries are past the limit of {MAX_SPANS:,}")
        items, room = list[bytes](), MAX_SPANS_BYTES
        for start, stored in self._chunks(self.shape[0]):
            raw = _decompress(stored, room) if self._layout.zstd else stored
            if (room := room - len(raw)) <= 0:
                raise DataError(f"its entries are past the limit of {MAX_SPANS_BYTES >> 20} MiB")
            items += map(bytes, _items(raw, self._layout.chunk_rows)[: self.shape[0] - start])
        if len(items) != self.shape[0]:
            raise DataError(f"{self.shape[0] - len(items)} of its entries are lost")
        return items

    def locate(self, rows: int) -> np.ndarray:
        """A `LOCATION` for each of the first `rows` rows of a bytes array."""
        self._check_bytes(rows)
        layout = self._layout
        if layout.chunk_rows > _MAX_PICTURES_IN_CHUNK:
            raise DataError(f"a chunk may hold {_MAX_PICTURES_IN_CHUNK} pictures at most")
        starts = range(0, rows, layout.file_rows)
        indexes = [self._read_index(start) for start in starts] if layout.index_bytes else []
        if not indexes and rows > _MAX_FILES:  # a file for each chunk: is the last one there?
            self._tail(rows - 1, 1)
        found, row = np.zeros(rows, LOCATION), np.arange(rows)
        found["file"], found["item"] = row // layout.file_rows, row % layout.chunk_rows
        found["zstd"], found["length"] = layout.zstd, MAX_ITEM_BYTES
        for start, index in zip(starts, indexes, strict=False):
            part = found[start : start + layout.file_rows]
            offsets, lengths = index[row[: len(part)] // layout.chunk_rows].T
            part["offset"] = offsets
            part["length"] = np.where((offsets < 1 << 48) & (lengths < MAX_ITEM_BYTES), lengths, 0)
        return found

    def stamp(self) -> str:
        """That of its first file."""
        return self._files.stamp(f"{self._key}/c/0")

    def _metadata(self) -> bytes:
        try:
            return self._files.read(f"{self._key}/zarr.json")
        except FileNotFoundError:
            if self._key == decomposed(self._key):
                raise
        self._key = decomposed(self._key)
        return self._metadata()

    def _read_index(self, row: int) -> np.ndarray:
        return self._index(self._tail(row, self._layout.index_bytes))

    def _tail(self, row: int, length: int) -> bytes:
        try:
            return self._files.read_tail(self._name(row), length)
        except (FileNotFoundError, NotADirectoryError):
            raise DataError(f"the file {self._name(row)} is missing") from None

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
        if len(firsts := range(0, rows, max(layout.file_rows, 1))) > _MAX_FILES:
            raise DataError(f"its {len(firsts):,} files are past the limit of {_MAX_FILES:,}")
        for first in firsts:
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
                if offset + length <= len(data):
                    yield start, data[offset : offset + length]
                elif self._complete or (offset, length) != (ABSENT, ABSENT):
                    raise DataError(f"the chunk at row {start} is lost")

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
        if length == 0:
            raise DataError("nothing is stored for it")
        whole = length == MAX_ITEM_BYTES
        stored = files.read(name) if whole else files.read_range(name, offset, length)
    except FileNotFoundError:
        if key != decomposed(key):
            return read_item(files, decomposed(key), location)
        raise DataError(f"the file {name} is missing") from None
    items = _items(_decompress(stored, MAX_ITEM_BYTES) if zstd else stored, _MAX_PICTURES_IN_CHUNK)
    if item >= len(items):
        raise DataError("nothing is stored for it")
    return items[item]


def _items(raw: bytes, most: int) -> list[memoryview]:
    """Split a `vlen-bytes` chunk: a count, then a length before each item."""
    view, items, at = memoryview(raw), [], 4
    try:
        if (count := struct.unpack_from("<I", raw)[0]) > min(most, MAX_SPANS):
            raise DataError(f"a chunk declares {count:,} entries, more than it may hold")
        for _ in range(count):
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
        return _threads.zstd.decompress(stored, limit, allow_extra_data=False)
    except zstandard.ZstdError as error:
        raise DataError(f"a chunk is damaged ({error})") from None


@lru_cache(maxsize=1024)
def _parse(text: bytes) -> _Layout:
    meta = parse_json(text)
    shape = tuple(meta["shape"])
    file_shape = chunk_shape = tuple(meta["chunk_grid"]["configuration"]["chunk_shape"])
    codecs, index_codecs = meta["codecs"], None
    if [codec["name"] for codec in codecs] == ["sharding_indexed"]:
        shard = codecs[0]["configuration"]
        chunk_shape, codecs = tuple(shard["chunk_shape"]), shard["codecs"]
        index_codecs = [codec["name"] for codec in shard["index_codecs"]]
        _require(shard.get("index_location", "end") == "end", "a shard index at the start")
        _require(index_codecs in (["bytes"], ["bytes", "crc32c"]), f"index codecs {index_codecs}")
        _require(_is_little_endian(shard["index_codecs"][0]), "a big-endian index")
    sizes = (*shape, *file_shape, *chunk_shape)
    _require(all(type(size) is int and size >= 0 for size in sizes), f"the shape {shape}")
    _require(len(shape) <= _MAX_AXES and 0 not in shape[1:], f"the shape {shape}")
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
    _require(_is_little_endian(codecs[0]), "big-endian data")
    _require(not meta.get("storage_transformers"), "a storage transformer")
    known = len(shape) == 1 if is_bytes else _NUMBER_TYPES.fullmatch(str(meta["data_type"]))
    _require(bool(known), f"the type {meta['data_type']} with the shape {shape}")
    dtype = None if is_bytes else np.dtype(meta["data_type"])
    crc = index_codecs == ["bytes", "crc32c"]
    return _Layout(
        shape,
        dtype,
        fill=None if dtype is None else _fill(meta["fill_value"], dtype),
        file_rows=file_shape[0],
        chunk_rows=chunk_shape[0],
        zstd="zstd" in names,
        index_bytes=0 if index_codecs is None else 16 * chunks + 4 * crc,
        index_crc=crc,
    )


def _is_little_endian(codec: dict[str, Any]) -> bool:
    return bool(codec.get("configuration", {}).get("endian", "little") == "little")


def _fill(value: Any, dtype: np.dtype) -> Any:
    """JSON has no NaN, so Zarr writes it as text."""
    _require(isinstance(value, int | float | str), f"the fill value {value}")
    with np.errstate(over="ignore"):
        return dtype.type(value)


def _require(supported: bool, what: str) -> None:
    if not supported:
        raise ValueError(f"{what} is not part of the episode format")
