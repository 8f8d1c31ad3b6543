"""One numeric key on its way to disk."""

import math
import tempfile
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from egoverse.embodiments.hand import NUM_KEYPOINTS
from egoverse.episode import keys
from egoverse.episode.signal import Signal, hold, measured
from egoverse.episode.zarr_write import CHUNK_ROWS, ShardWriter
from egoverse.errors import DataError

_BLOCK_ROWS = 10 * CHUNK_ROWS


class Column:
    """Rows wait in a temporary file, since a missing first row takes a value that comes later."""

    def __init__(
        self, key: str, folder: Path, to_disk: Callable[[np.ndarray], np.ndarray] | None
    ) -> None:
        self._key, self._folder, self._to_disk = key, folder, to_disk
        self._info = keys.info(key)
        self._spool = tempfile.TemporaryFile(dir=folder.parent)  # noqa: SIM115
        self._record = np.dtype([])
        self.rows = 0

    def append(self, rows: np.ndarray, valid: ArrayLike | None) -> None:
        if rows.ndim == 0 or rows.dtype.kind not in "biuf" or 0 in rows.shape[1:]:
            raise DataError(f"rows of numbers are expected, not {rows!r:.80}")
        width = self._info.width
        if width and math.prod(rows.shape[1:]) != width:
            raise DataError(f"a row has shape {rows.shape[1:]}, not {width} values")
        if width:
            scalar = self._key in (keys.TIMESTAMPS, keys.FRAME_VALID)
            rows = rows.reshape(len(rows)) if scalar else rows.reshape(len(rows), width)
        if not self.rows:
            self._record = self._record_for(rows)
        expected = self._record["values"]
        if rows.shape[1:] != expected.shape or not np.can_cast(
            rows.dtype, expected.base, "same_kind"
        ):
            raise DataError(
                f"rows change from {expected.shape} {expected.base} "
                f"to {rows.shape[1:]} {rows.dtype} at frame {self.rows}"
            )
        records = np.empty(len(rows), self._record)
        records["values"], records["valid"] = rows, True
        if (
            rows.dtype.kind in "iu"
            and expected.base.kind in "iu"
            and (records["values"] != rows).any()
        ):
            raise DataError(f"a value after frame {self.rows} does not fit {expected.base}")
        if valid is not None:
            mask = np.asarray(valid, bool)
            if mask.shape not in ((len(rows),), records["valid"].shape):
                raise DataError(f"{len(rows)} rows come with a mask of shape {mask.shape}")
            records["valid"].T[...] = mask.T
        self._spool.write(records.tobytes())
        self.rows += len(rows)

    def finish(self) -> dict[str, Any]:
        """Write the array, and its validity if any row is missing. Returns their features."""
        starts = range(0, self.rows, _BLOCK_ROWS)
        carry, complete = self._block(0), True
        for start in starts:
            block = self._block(start)
            complete &= bool(block.valid.all())
            carry = self._first_good(_stack(carry, block))

        values, valid = self._record["values"], self._record["valid"]
        with closing(ShardWriter(self._folder, values.base, values.shape)) as shard:
            for start in starts:
                both = _stack(carry, self._block(start))
                held = hold(self._key, both)
                carry = Signal(held[-1:], carry.valid)
                shard.add_rows(self._to_disk(held[1:]) if self._to_disk else held[1:])
            shard.finish()
        features = {self._key: _feature(values)}
        if not complete:
            key = keys.VALID + self._key
            with closing(
                ShardWriter(self._folder.with_name(key), valid.base, valid.shape)
            ) as shard:
                for start in starts:
                    shard.add_rows(self._block(start).valid)
                shard.finish()
            features[key] = _feature(valid)
        return features

    def close(self) -> None:
        self._spool.close()

    def _record_for(self, rows: np.ndarray) -> np.dtype:
        dtype = rows.dtype.newbyteorder("<")
        if self._key == keys.TIMESTAMPS:
            dtype = np.dtype(np.int64)
        elif self._info.unit != "not stated" and self._key != keys.FRAME_VALID:
            dtype = np.dtype(np.float64)
        mask_shape = (NUM_KEYPOINTS,) if self._info.kind == "keypoints" else ()
        return np.dtype([("values", dtype, rows.shape[1:]), ("valid", bool, mask_shape)])

    def _block(self, start: int) -> Signal:
        self._spool.seek(start * self._record.itemsize)
        records = np.frombuffer(self._spool.read(_BLOCK_ROWS * self._record.itemsize), self._record)
        values = records["values"].copy()
        valid = records["valid"] & measured(self._key, values)
        if self._info.kind == "pose":
            norm = np.linalg.norm(np.where(valid[:, None], values[:, 3:], 0.5), axis=1)
            if len(odd := np.flatnonzero(np.abs(norm - 1) > 0.05)):
                raise DataError(
                    f"{self._key} at frame {start + odd[0]} has a quaternion of length "
                    f"{norm[odd[0]]:.3g}; poses are x, y, z, qw, qx, qy, qz"
                )
            values[:, 3:] /= norm[:, None]
        return Signal(values, valid)

    def _first_good(self, signal: Signal) -> Signal:
        return Signal(hold(self._key, signal)[:1], np.any(signal.valid, 0, keepdims=True))


def _stack(first: Signal, rest: Signal) -> Signal:
    """`rest` after the first row of `first`."""
    return Signal(*(np.concatenate([a[:1], b]) for a, b in zip(first, rest, strict=True)))


def _feature(row: np.dtype) -> dict[str, Any]:
    names = [f"dim_{axis}" for axis in range(len(row.shape))]
    return {"dtype": row.base.name, "shape": list(row.shape), "names": names}
