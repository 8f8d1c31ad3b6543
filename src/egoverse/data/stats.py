"""Normalisation: the 1st and 99th percentile of each column go to -1 and 1."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from egoverse.data.quantiles import MAX_ROWS, Selector
from egoverse.data.reader import SampleReader
from egoverse.data.shuffle import shuffled
from egoverse.errors import DataError
from egoverse.progress import progress

MAX_FRAMES = 1_000_000
"""Larger selections are represented by this many of their frames, drawn uniformly."""
MIN_SCALE = 1e-3

_BLOCK = 256


@dataclass(frozen=True, eq=False)
class Quantiles:
    """One value for each column, over every valid entry. A column with none has zeros."""

    minimum: np.ndarray
    q01: np.ndarray
    q99: np.ndarray
    maximum: np.ndarray

    @property
    def centre(self) -> np.ndarray:
        return ((self.q01 + self.q99) / 2).astype(np.float32)

    @property
    def scale(self) -> np.ndarray:
        """Half the range between the percentiles.

        Where they all but coincide, as for a gripper that rarely closes, it is the distance to the
        furthest value, and never under `MIN_SCALE`.
        """
        half = (self.q99 - self.q01) / 2
        furthest = np.maximum(self.maximum - self.centre, self.centre - self.minimum)
        return np.where(half < MIN_SCALE, np.maximum(furthest, MIN_SCALE), half).astype(np.float32)

    def normalize(self, values: Any) -> np.ndarray:
        return (np.asarray(values) - self.centre) / self.scale

    def denormalize(self, values: Any) -> np.ndarray:
        return np.asarray(values) * self.scale + self.centre


@dataclass(frozen=True, eq=False)
class Stats:
    state: Quantiles
    actions: Quantiles

    def __getitem__(self, name: str) -> Quantiles:
        return {"state": self.state, "actions": self.actions}[name]

    def to_dict(self) -> dict[str, dict[str, list[float]]]:
        return {
            part.name: {
                f.name: getattr(self[part.name], f.name).tolist() for f in fields(Quantiles)
            }
            for part in fields(self)
        }

    @classmethod
    def from_dict(cls, values: Mapping[str, Mapping[str, Any]]) -> "Stats":
        """The inverse of `to_dict`."""
        parts = {}
        for part in fields(cls):
            rows = [values[part.name][level.name] for level in fields(Quantiles)]
            if len(set(map(len, rows))) != 1 or not _in_order(table := np.array(rows, float)):
                raise ValueError(f"the statistics of the {part.name} are not finite and in order")
            parts[part.name] = Quantiles(*table)
        return cls(**parts)


def _in_order(table: np.ndarray) -> bool:
    return bool(
        (np.abs(table) <= np.finfo(np.float32).max).all() and (table[1:] >= table[:-1]).all()
    )


def measure(reader: SampleReader, relative: bool) -> Stats:
    """Exact percentiles over all samples and all their steps, in two passes and fixed memory."""
    count = min(len(reader), MAX_FRAMES, MAX_ROWS // reader.motion.steps)
    indices = np.arange(count)
    if count < len(reader):
        indices = np.sort(shuffled(indices, len(reader), 0))
    state, actions = (Selector(reader.motion.layout.width, (0, 0.01, 0.99, 1)) for _ in range(2))
    with progress(None, "Statistics", total=2 * count, unit="frame") as bar:
        for first_pass in (True, False):
            usable = False
            for start in range(0, count, _BLOCK):
                windows = reader.windows(indices[start : start + _BLOCK])
                usable = usable or any(window.usable for window in windows)
                block = reader.motion_of(windows)
                if relative:
                    block["actions"] -= block["state"][:, None]
                    block["mask"] &= block["state_mask"][:, None]
                state.add(block["state"], block["state_mask"])
                actions.add(block["actions"], block["mask"])
                bar.update(len(windows))
            if not usable:
                raise no_valid_samples(reader)
            if first_pass:
                state.next_pass()
                actions.next_pass()
    return Stats(Quantiles(*state.result()), Quantiles(*actions.result()))


def no_valid_samples(reader: SampleReader) -> DataError:
    return DataError(
        f"no frame of the {len(reader.ids)} selected episodes, such as {reader.ids[0]}, has a "
        "camera pose and a hand or tool pose; `egoverse validate` says what they lack"
    )
