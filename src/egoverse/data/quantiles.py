"""Exact quantiles of more numbers than fit in memory."""

import numpy as np
from numba import njit

MAX_ROWS = 2**32 - 1
"""What a count can hold."""

_BITS = 16
_BINS = 1 << _BITS


class Selector:
    """Finds quantiles of each column of float32 rows that are shown to it twice.

    A float's bits sort as the float does. The first pass counts the upper 16 of them, and the
    second counts the lower 16 within the few bins that hold a wanted rank.
    """

    def __init__(self, columns: int, levels: tuple[float, ...]) -> None:
        self._levels = np.array(levels)
        # In the second pass, where each bin is counted.
        self._slots: np.ndarray = np.zeros((columns, 0), np.int8)
        self._counts = np.zeros((columns, 1, _BINS), np.uint32)

    def add(self, values: np.ndarray, mask: np.ndarray) -> None:
        columns = values.shape[-1]
        bits = np.ascontiguousarray(values, np.float32).view(np.uint32).reshape(-1, columns)
        _count(bits, np.ascontiguousarray(mask).reshape(-1, columns), self._slots, self._counts)

    def next_pass(self) -> None:
        counts = self._counts[:, 0]
        self._totals = counts.sum(axis=1, dtype=np.int64)
        exact = np.maximum(self._totals - 1, 0)[:, None] * self._levels
        self._share = exact % 1
        ranks = np.concatenate([np.floor(exact), np.ceil(exact)], axis=1).astype(np.int64)
        self._bins, self._ranks = np.empty_like(ranks), ranks
        for column, row in enumerate(counts):
            below = np.concatenate([[0], np.cumsum(row, dtype=np.int64)])
            self._bins[column] = np.searchsorted(below, ranks[column], "right") - 1
            self._ranks[column] -= below[self._bins[column]]
        self._counts = np.zeros((*ranks.shape, _BINS), np.uint32)
        self._slots = np.full(counts.shape, -1, np.int8)
        for column, slot in np.ndindex(ranks.shape):
            if self._totals[column]:
                self._slots[column, self._bins[column, slot]] = slot

    def result(self) -> np.ndarray:
        """(levels, columns), interpolated as `numpy.quantile` does; 0 for an empty column."""
        keys = np.zeros(self._bins.shape, np.uint32)
        for column, slot in np.ndindex(keys.shape):
            if self._totals[column]:
                bins = self._bins[column]
                counts = self._counts[column, np.flatnonzero(bins == bins[slot])[-1]]
                lower = np.searchsorted(np.cumsum(counts), self._ranks[column, slot], "right")
                keys[column, slot] = bins[slot] << _BITS | lower
        values = np.where(keys >> 31, keys ^ 0x80000000, ~keys).view(np.float32)
        low, high = np.split(np.where(self._totals[:, None] > 0, values, 0).astype(float), 2, 1)
        return (low + self._share * (high - low)).T


@njit(cache=True, nogil=True)
def _count(bits: np.ndarray, mask: np.ndarray, slots: np.ndarray, counts: np.ndarray) -> None:
    for row in range(len(bits)):
        for column in range(bits.shape[1]):
            if not mask[row, column]:
                continue
            raw = np.int64(bits[row, column])
            key = raw ^ (0xFFFFFFFF if raw >> 31 else 0x80000000)
            if not slots.shape[1]:
                counts[column, 0, key >> _BITS] += 1
            elif slots[column, key >> _BITS] >= 0:
                counts[column, slots[column, key >> _BITS], key & (_BINS - 1)] += 1
