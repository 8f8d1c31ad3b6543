"""The statistics that LeRobot normalises by."""

from collections import defaultdict
from typing import Any

import numpy as np

QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
_MAX_POOLED_ROWS = 100_000

Stats = dict[str, np.ndarray]


def describe(values: np.ndarray) -> Stats:
    """Of (N, D) values in which NaN is masked. A column with no value counts as zeros."""
    values = np.where(np.isnan(values).all(axis=0), 0.0, values.astype(np.float64))
    ordered, count = np.sort(values, axis=0), (~np.isnan(values)).sum(axis=0)
    columns = np.arange(values.shape[1])
    ranks = {"min": 0.0, "max": 1.0, **QUANTILES}
    stats = {
        name: ordered[np.round(q * (count - 1)).astype(int), columns] for name, q in ranks.items()
    }
    return stats | {"mean": np.nanmean(values, axis=0), "std": np.nanstd(values, axis=0)}


def as_json(stats: Stats, count: int, image: bool) -> dict[str, Any]:
    shaped = {name: value.reshape(3, 1, 1) if image else value for name, value in stats.items()}
    return {name: value.tolist() for name, value in shaped.items()} | {"count": [count]}


class Pool:
    """The whole dataset's statistics: exact extremes, and the rest from an even sample of rows."""

    def __init__(self, total_rows: int) -> None:
        self._share = _MAX_POOLED_ROWS / total_rows
        self._random = np.random.default_rng(0)
        self._rows: defaultdict[str, list[np.ndarray]] = defaultdict(list)
        self._extremes: dict[str, tuple[np.ndarray, np.ndarray]] = {}

    def add(self, name: str, values: np.ndarray) -> None:
        kept = self._random.random(len(values)) < self._share
        kept[0] |= name not in self._rows
        self._rows[name].append(values[kept])
        low, high = self._extremes.get(name, (values[0], values[0]))
        self._extremes[name] = (
            np.fmin(low, np.fmin.reduce(values)),
            np.fmax(high, np.fmax.reduce(values)),
        )

    def describe(self, name: str) -> Stats:
        low, high = np.nan_to_num(np.array(self._extremes[name], np.float64))
        return describe(np.concatenate(self._rows[name])) | {"min": low, "max": high}
