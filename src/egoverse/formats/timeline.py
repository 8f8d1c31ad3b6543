"""Bringing a table of any rate and length to the times of a video's frames."""

from collections.abc import Iterable, Iterator

import numpy as np

from egoverse.errors import DataError
from egoverse.geometry import poses
from egoverse.geometry.resampling import resample

_GAP_S = (0.05, 0.25)
"""Samples are joined across a little more than their usual step, within these limits."""
_SNAP_S = 0.02


class Series:
    """Blocks of rows, each a time in seconds and then values, read as far as they are needed.

    With `pose`, the first seven values are a pose. NaN marks a value that was not measured.
    """

    def __init__(self, name: str, blocks: Iterator[np.ndarray], width: int, pose: bool = False):
        self.name, self._blocks, self._pose = name, blocks, pose
        self._rows = np.empty((0, 1 + width))
        self._first, self._last, self._least_step = np.inf, -np.inf, np.inf

    def at(self, times_s: np.ndarray, fps: float) -> np.ndarray:
        """The values at rising times, later than those of any earlier call; NaN where unknown."""
        parts = [self._rows]
        while self._last < times_s[-1] + _GAP_S[1] and (block := self._next()) is not None:
            parts.append(block[block[:, 0] > times_s[0] - 2 * _GAP_S[1]])
        rows = np.concatenate(parts)
        self._rows = rows[rows[:, 0] > times_s[-1] - 2 * _GAP_S[1]]
        if not len(rows):
            return np.full((len(times_s), rows.shape[1] - 1), np.nan)
        times, values = rows[:, 0], rows[:, 1:]
        step = np.median(np.diff(times)) if len(times) > 1 else 0.0
        gap = float(np.clip(1.75 * step, *_GAP_S))
        with np.errstate(invalid="ignore"):
            mixed, known = resample(times, values, times_s, pose=self._pose, max_gap_s=gap)
        mixed[~known] = np.nan
        # At the ends of a tracked stretch, a sample from within the same frame stands in.
        nearest = np.searchsorted((times[1:] + times[:-1]) / 2, times_s)
        close = np.abs(times[nearest] - times_s) <= min(_SNAP_S, 0.45 / fps)
        return np.where(np.isnan(mixed) & close[:, None], values[nearest], mixed)

    def misfit(self, times_s: np.ndarray) -> str:
        """Why the table cannot be on the frames' clock, if so. Reads it to its end."""
        while self._next() is not None:
            pass
        start, end = times_s[0], times_s[-1]
        overlap = min(self._last, end) - max(self._first, start)
        outside = max(start - self._first, self._last - end)
        shorter = min(end - start, self._last - self._first)
        apart = overlap < -_SNAP_S or (overlap < shorter / 2 and outside > 1.0)
        sparse = outside > 1.0 and _GAP_S[1] < self._least_step < np.inf
        if self.is_empty or not (apart or sparse):
            return ""
        unit = f", in steps of {self._least_step:.3g} s (are its times in seconds?)" * int(sparse)
        return (
            f"{self.name} covers {self._first:.2f} to {self._last:.2f} s{unit}, but the frames "
            f"cover {start:.2f} to {end:.2f} s"
        )

    @property
    def is_empty(self) -> bool:
        return self._first > self._last

    def _next(self) -> np.ndarray | None:
        if (block := next((rows for rows in self._blocks if len(rows)), None)) is None:
            return None
        times = np.concatenate([[self._last], block[:, 0]])
        if len(blank := np.flatnonzero(~np.isfinite(block[:, 0]))):
            before = times[blank[0]]
            where = f"after {before:.3f} s" if np.isfinite(before) else "at its start"
            raise DataError(f"{self.name} has a row without a time, {where}")
        steps = np.diff(times)
        if len(back := np.flatnonzero(steps < 0)):
            raise DataError(
                f"{self.name} is not in order of time: {times[back[0] + 1]:.3f} s "
                f"comes after {times[back[0]]:.3f} s"
            )
        self._first, self._last = min(self._first, times[1]), times[-1]
        self._least_step = steps[steps > 0].min(initial=self._least_step)
        if self._pose:
            self._check_poses(block)
        return block

    def _check_poses(self, block: np.ndarray) -> None:
        norms = np.linalg.norm(block[:, 4:8], axis=1)
        lost = ~(norms > 1e-3) | ~np.isfinite(block[:, 1:4]).all(axis=1)
        if len(odd := np.flatnonzero(~lost & (np.abs(norms - 1) > 0.05))):
            raise DataError(
                f"{self.name} has a quaternion of length {norms[odd[0]]:.3g} "
                f"at {block[odd[0], 0]:.3f} s"
            )
        block[:, 4:8] = poses.unit(block[:, 4:8])
        block[lost, 1:] = np.nan


def check_overlap(parts: Iterable[Series], times_s: np.ndarray, advice: str) -> None:
    """Refuse a table if none of its parts, such as its two hands, fits the frames' clock."""
    misfits = {series: series.misfit(times_s) for series in parts}
    if (found := [text for series, text in misfits.items() if not series.is_empty]) and all(found):
        raise DataError(f"{found[0]}: {advice}")


class Segments:
    """Numbers the worlds that a tracker reports, since it starts a new one when it resets."""

    def __init__(self) -> None:
        self._name: str | None = None
        self._count, self._current = 0, np.nan

    def number(self, name: str) -> float:
        self._count += name != self._name
        self._name = name
        return self._count

    def split(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The poses of (N, 8) rows that end in a world's number, and where a new world begins."""
        number = np.where(rows[:, 7] % 1 == 0, rows[:, 7], np.nan)  # else it mixes two worlds
        latest = np.fmax.accumulate(np.concatenate([[self._current], number]))
        self._current = latest[-1]
        pose = np.where(np.isnan(number)[:, None], np.nan, rows[:, :7])
        return pose, np.flatnonzero(np.diff(latest) > 0)
