"""Finding the frames in which a tracked hand or head teleports.

Speed is no sign of a fault: a quick reach covers 12 cm a frame. A teleport is a step that neither
the step before it nor the one after it explains. Where poses were interpolated to the frames'
times, it is spread over two steps.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from egoverse.episode.runs import segments
from egoverse.episode.signal import Signal
from egoverse.geometry.resampling import max_gap_s

if TYPE_CHECKING:
    from egoverse.episode.reader import Episode

MIN_JUMP_M = 0.06
_JUMP_M_PER_S2 = MIN_JUMP_M * 30**2
"""Below 30 fps, honest steps differ more: the limit grows with the square of the time step."""
_MIN_PART_M = 0.008
"""Each of two steps holds at least this much of a jump that is spread over both."""
_MAX_SPREAD_S = 0.082
"""Two longer steps can hold a whole reach."""
_MAX_EXCURSION_S = 3.0


class Jump(NamedTuple):
    before: int
    after: int
    """The tracked frames on each side of it."""
    offset: np.ndarray
    """The part of the step that is unexplained."""


def find_jumps(episode: "Episode", pose: Signal) -> list[Jump]:
    positions = pose.values[:, :3] if pose.valid.all() else pose.values[pose.valid, :3]
    if len(positions) < 3:
        return []
    steps = positions[1:] - positions[:-1]
    changes = np.abs(steps[1:] - steps[:-1])
    if changes.max() < MIN_JUMP_M / 2 / 3**0.5:
        return []  # nearly every hand ends here, without its times being read

    frames = np.flatnonzero(pose.valid)
    times = episode.times_s[frames]
    dt = np.maximum(times[1:] - times[:-1], 0.5 / episode.fps)  # clocks can stamp in bursts
    joined = dt <= max_gap_s(episode.fps)
    if episode.breaks:
        pieces = segments(episode.breaks, frames)
        joined &= pieces[1:] == pieces[:-1]
    velocity = np.where(joined[:, None], steps / dt[:, None], np.nan)
    low, high = _explained(velocity)
    offsets = (velocity - np.minimum(np.maximum(velocity, low), high)) * dt[:, None]
    limit = np.maximum(MIN_JUMP_M, _JUMP_M_PER_S2 * dt**2)
    inner = np.concatenate([[False], joined[:-2] & joined[2:], [False]])
    limit[~inner] *= 1.2  # a step with neighbours on one side only is less well predicted
    found = np.flatnonzero(np.einsum("ij,ij->i", offsets, offsets) > limit**2)
    spread = _spread_jumps(velocity, dt, limit)
    jumps = [Jump(int(frames[i]), int(frames[i + 2]), offset) for i, offset in spread.items()]
    jumps += [
        Jump(int(frames[i]), int(frames[i + 1]), offsets[i])
        for i in found
        if i not in spread and i - 1 not in spread
    ]
    return sorted(jumps, key=lambda jump: jump.before)


def _spread_jumps(velocity: np.ndarray, dt: np.ndarray, limit: np.ndarray) -> dict[int, np.ndarray]:
    """The offsets of pairs of steps that stand out together from calm motion, by first step."""
    edge = np.full((4, 3), np.nan)
    padded = np.concatenate([edge, velocity, edge])
    before, first, second, after = (padded[n : n + len(dt)] for n in range(3, 7))
    usual = (before + after) / 2
    parts = (first - usual) * dt[:, None], (second - usual) * np.roll(dt, -1)[:, None]
    offsets = parts[0] + parts[1]
    changes = _length(padded[1:] - padded[:-1])
    over_three = changes[1:] + changes[:-1]
    # The calmer side counts, since the return may lie on the other.
    unrest = np.fmin(over_three[1:-5], over_three[6:]) + 2 * _length(after - before)
    shared = np.minimum(*(np.einsum("ij,ij->i", part, offsets) for part in parts))
    found = (_length(offsets) > limit + unrest * dt) & (shared > _MIN_PART_M * _length(offsets))
    found &= dt + np.roll(dt, -1) < _MAX_SPREAD_S
    return {int(i): offsets[i] for i in np.flatnonzero(found)}


def _length(vectors: np.ndarray) -> np.ndarray:
    return np.linalg.norm(vectors, axis=1)


def _explained(velocity: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The range of each step's two neighbours; at the end of a stretch, of the next two."""
    edge = np.full((2, 3), np.nan)
    padded = np.concatenate([edge, velocity, edge])
    before, after = padded[1:-3], padded[3:-1]
    first = np.where(np.isnan(before), padded[4:] + 0 * after, before)
    second = np.where(np.isnan(after), padded[:-4] + 0 * before, after)
    return np.fmin(first, second), np.fmax(first, second)


def impossible_frames(episode: "Episode", values: np.ndarray, jumps: Sequence[Jump]) -> np.ndarray:
    """(T,): the frames between a jump and its return, and those around a jump that has none."""
    times_s, margin = episode.times_s, max_gap_s(episode.fps) / 2
    impossible, lone = np.zeros(len(times_s), bool), set(range(len(jumps)))
    returns = [
        (times_s[jumps[i + 1].before] - times_s[jumps[i].after], i)
        for i in range(len(jumps) - 1)
        if jumps[i].offset @ jumps[i + 1].offset < 0
    ]
    paired: set[int] = set()
    for away_s, i in sorted(returns):
        if away_s <= _MAX_EXCURSION_S and not paired & {i, i + 1}:
            paired |= {i, i + 1}
            impossible[jumps[i].before + 1 : jumps[i + 1].after] = True
            if np.linalg.norm(jumps[i].offset + jumps[i + 1].offset) < MIN_JUMP_M:
                lone -= {i, i + 1}
    for i in lone:
        # Either side may be the true one. The hole is too long to bridge, so no chunk crosses it.
        start, after, _ = jumps[i]
        while start and (values[start - 1] == values[start]).all():
            start -= 1  # a frozen tracker has caught up: what it showed was stale
        first = np.searchsorted(times_s, times_s[jumps[i].before] - margin)
        last = np.searchsorted(times_s, times_s[after] + margin)
        impossible[min(start + 1, first) : last] = True
    return impossible
