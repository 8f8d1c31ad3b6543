"""Writing one Zarr v3 array as a single shard, a chunk at a time, before its length is known."""

import json
import struct
from array import array
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
import zstandard

CHUNK_ROWS = 100
"""Numeric chunks have this many rows, and every per-frame array is padded to a multiple of it."""

_LITTLE = {"name": "bytes", "configuration": {"endian": "little"}}
_ZSTD = {"name": "zstd", "configuration": {"level": 0, "checksum": True}}


class ShardWriter:
    """An array of `dtype` with rows of `row_shape`, or of byte strings where `dtype` is None."""

    def __init__(
        self, folder: Path, dtype: np.dtype | None = None, row_shape: tuple[int, ...] = ()
    ) -> None:
        self._folder, self._dtype, self._row_shape = folder, dtype, row_shape
        self._path = folder.joinpath("c", *"0" * (1 + len(row_shape)))
        self._path.parent.mkdir(parents=True)
        self._file = self._path.open("wb")
        self._index = array("Q")
        self._zstd = zstandard.ZstdCompressor(write_checksum=True)
        self._chunk_rows = 1
        self.rows = 0

    def add_rows(self, rows: np.ndarray) -> None:
        """Append numeric rows. Only the last call may leave a chunk partly filled."""
        for start in range(0, len(rows), CHUNK_ROWS):
            part = rows[start : start + CHUNK_ROWS]
            chunk = np.zeros((CHUNK_ROWS, *self._row_shape), self._dtype)
            chunk[: len(part)] = part
            self._add_chunk(chunk.tobytes(), CHUNK_ROWS)

    def add_items(self, items: list[bytes]) -> None:
        """Append one chunk of byte strings. Every chunk must hold as many."""
        parts = [struct.pack("<I", len(items))]
        for item in items:
            parts += [struct.pack("<I", len(item)), item]
        self._add_chunk(b"".join(parts), len(items))

    def finish(self, *, pad: bool = False) -> None:
        """With `pad`, the index repeats the last item up to a multiple of `CHUNK_ROWS`."""
        spare = -self.rows % CHUNK_ROWS if pad else 0
        index = (self._index + self._index[-2:] * spare).tobytes()
        self._file.write(index + struct.pack("<I", google_crc32c.value(index)))
        self._file.close()
        if not self.rows:
            self._path.unlink()
            self._path.parent.rmdir()
        (self._folder / "zarr.json").write_text(json.dumps(self._metadata(self.rows + spare)))

    def close(self) -> None:
        self._file.close()

    def _add_chunk(self, raw: bytes, rows: int) -> None:
        stored = self._zstd.compress(raw)
        self._index.extend((self._file.tell(), len(stored)))
        self._file.write(stored)
        self._chunk_rows = rows
        self.rows += rows

    def _metadata(self, rows: int) -> dict[str, Any]:
        dtype = self._dtype
        shard = {
            "chunk_shape": [self._chunk_rows, *self._row_shape],
            "codecs": [
                {"name": "vlen-bytes", "configuration": {}} if dtype is None else _LITTLE,
                _ZSTD,
            ],
            "index_codecs": [_LITTLE, {"name": "crc32c"}],
            "index_location": "end",
        }
        grid = {"chunk_shape": [max(rows, 1), *self._row_shape]}
        return {
            "shape": [rows, *self._row_shape],
            "data_type": "variable_length_bytes" if dtype is None else dtype.name,
            "chunk_grid": {"name": "regular", "configuration": grid},
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
            "fill_value": "" if dtype is None else dtype.type(0).item(),
            "codecs": [{"name": "sharding_indexed", "configuration": shard}],
            "attributes": {},
            "zarr_format": 3,
            "node_type": "array",
            "storage_transformers": [],
        }
