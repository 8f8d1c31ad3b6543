"""A tracked video's tables of camera poses and keypoints, as series on the frames' clock."""

from collections.abc import Iterator
from itertools import batched
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field, PositiveFloat

from egoverse.config import Config
from egoverse.embodiments import SIDES
from egoverse.embodiments.hand import NUM_KEYPOINTS
from egoverse.errors import DataError
from egoverse.formats.tables import Table, open_table
from egoverse.formats.timeline import Segments

_SECONDS = {
    stem + suffix: scale
    for stem in ("time", "timestamp")
    for suffix, scale in {"": 1, "_s": 1, "_ms": 1e-3, "_us": 1e-6, "_ns": 1e-9}.items()
}
_METRES = {"m": 1.0, "cm": 0.01, "mm": 0.001}
_POSE = ("x", "y", "z", "qw", "qx", "qy", "qz")
_HANDS = {"left": 0, "l": 0, "0": 0, "0.0": 0, "right": 1, "r": 1, "1": 1, "1.0": 1}
_KNOWN = (*_SECONDS, "frame", *_POSE, "hand", "joint", "left_0_x", "right_0_x")


class TableFile(Config):
    file: str = Field(pattern=r"^[^/\\]+$")
    columns: dict[str, str] = Field(default_factory=dict)
    """The table's own names, by ours."""


class TrackFile(TableFile):
    unit: Literal["m", "cm", "mm"] = "m"
    offset_s: float = 0.0
    """What this table's clock shows when the frames' clock shows zero."""
    rate: PositiveFloat = 1.0
    """The seconds that this table's clock counts in one second of the frames' clock."""


class Poses(TrackFile):
    file: str = Field(default="poses.csv", pattern=r"^[^/\\]+$")
    axes: Literal["opencv", "opengl", "flu"] = "opencv"
    """The camera's: right-down-forward, right-up-back, or forward-left-up."""


class Keypoints(TrackFile):
    file: str = Field(default="keypoints.csv", pattern=r"^[^/\\]+$")
    frame: Literal["world", "camera"] = "world"
    """`camera` is the frame of the pose table, with its `axes`."""


def frame_times(root: Path, spec: TableFile, count: int) -> np.ndarray:
    """The time of each of a video's frames, from a table with a row for each."""
    with open_table(root / spec.file, _KNOWN, spec.columns) as table:
        name = table.first_of(*_SECONDS)
        times = np.concatenate([np.empty((0, 1)), *table.numbers([name])])[:, 0] * _SECONDS[name]
    if len(times) != count:
        raise DataError(f"unequal lengths: {spec.file} has {len(times)} rows for {count} frames")
    if not (np.diff(times, prepend=-np.inf) > 0).all():
        raise DataError(f"the times in {spec.file} must rise from row to row")
    return times


def pose_rows(
    root: Path, spec: Poses, times_s: np.ndarray, worlds: Segments
) -> Iterator[np.ndarray]:
    """Blocks of time, pose and the number of its world."""
    with open_table(root / spec.file, _KNOWN, spec.columns) as table:
        clock = table.first_of(*_SECONDS, "frame")
        named = ["segment"] * ("segment" in table.columns)
        for block in table.numbers([clock, *_POSE, *named], {"segment": worlds.number}):
            block = _on_clock(block, clock, spec, times_s)
            block[:, 1:4] *= _METRES[spec.unit]
            yield block if named else np.pad(block, ((0, 0), (0, 1)))


def egomotion_rows(root: Path, spec: Poses, times_s: np.ndarray) -> Iterator[np.ndarray]:
    """The same from Mecka's `egomotion.txt`, which has no header and a line for each frame."""
    frame = 0
    with (root / spec.file).open(encoding="utf-8-sig", errors="replace") as file:
        lines = (line for line in file if line.strip() and not line.startswith("#"))
        for chunk in batched(lines, 1000):
            try:
                pose = np.loadtxt(chunk, usecols=(1, 2, 3, 10, 7, 8, 9), ndmin=2)
            except ValueError as error:
                raise DataError(f"{spec.file} needs 11 numbers a line: {error}") from None
            frames, frame = frame + np.arange(len(pose)), frame + len(pose)
            yield _on_clock(np.c_[frames, pose, 0 * frames], "frame", spec, times_s)


def hand_rows(root: Path, spec: Keypoints, times_s: np.ndarray, side: str) -> Iterator[np.ndarray]:
    """Blocks of time, 63 coordinates and a confidence, which is NaN where none is given."""
    with open_table(root / spec.file, _KNOWN, spec.columns) as table:
        clock = table.first_of(*_SECONDS, "frame")
        layout = table.first_of("joint", "left_0_x", "right_0_x")
        for block in (_long if layout == "joint" else _wide)(table, clock, side):
            points = block[:, 1:-1].reshape(len(block), NUM_KEYPOINTS, 3) * _METRES[spec.unit]
            points[~points.any(axis=2) | (block[:, -1:] <= 0)] = np.nan  # marks of a lost point
            block[:, 1:-1] = points.reshape(len(block), -1)
            yield _on_clock(block, clock, spec, times_s)


def _wide(table: Table, clock: str, side: str) -> Iterator[np.ndarray]:
    """A row for each time, with columns such as `left_0_x`."""
    if f"{side}_0_x" in table.columns:
        names = [f"{side}_{joint}_{axis}" for joint in range(NUM_KEYPOINTS) for axis in "xyz"]
        rated = [f"{side}_confidence"] * (f"{side}_confidence" in table.columns)
        for block in table.numbers([clock, *names, *rated]):
            yield block if rated else np.c_[block, np.full(len(block), np.nan)]


def _long(table: Table, clock: str, side: str) -> Iterator[np.ndarray]:
    """A row for each point. The last time of a block may go on in the next."""

    def hand(text: str) -> float:
        if (number := _HANDS.get(text.strip().lower())) is None:
            raise DataError(f"{table.where}: the hand is {text!r}, not left (0) or right (1)")
        return number

    names = [clock, "hand", "joint", "x", "y", "z"]
    names += ["confidence"] * ("confidence" in table.columns)
    pending = np.empty((0, len(names)))
    for block in table.numbers(names, {"hand": hand}):
        rows = np.concatenate([pending, block[block[:, 1] == SIDES.index(side)]])
        starts = np.flatnonzero(rows[1:, 0] != rows[:-1, 0]) + 1
        rows, pending = np.split(rows, [starts[-1] if len(starts) else 0])
        if len(pending) > NUM_KEYPOINTS:
            break
        if len(rows):
            yield _gather(table, rows)
    if len(pending):
        yield _gather(table, pending)


def _gather(table: Table, rows: np.ndarray) -> np.ndarray:
    if not (known := np.isin(rows[:, 2], np.arange(NUM_KEYPOINTS))).all():
        raise DataError(f"{table.path} has the joint {rows[~known][0, 2]:g}; they run from 0 to 20")
    sample = np.cumsum(np.diff(rows[:, 0], prepend=rows[0, 0]) != 0)
    sample -= sample[0]
    slots = sample * NUM_KEYPOINTS + rows[:, 2].astype(int)
    if (counts := np.bincount(slots)).max() > 1:
        time = rows[slots == counts.argmax()][0, 0]
        raise DataError(f"{table.path} gives a joint of one hand twice at {time:g}")
    points = np.full((sample[-1] + 1, NUM_KEYPOINTS, 3), np.nan)
    points.reshape(-1, 3)[slots] = rows[:, 3:6]
    times, confidence = np.empty(len(points)), np.full(len(points), np.nan)
    times[sample] = rows[:, 0]
    if rows.shape[1] > 6:
        points.reshape(-1, 3)[slots[rows[:, 6] <= 0]] = np.nan
        confidence = np.bincount(sample, np.maximum(rows[:, 6], 0)) / np.bincount(sample)
    return np.c_[times, points.reshape(len(points), -1), confidence]


def _on_clock(block: np.ndarray, clock: str, spec: TrackFile, times_s: np.ndarray) -> np.ndarray:
    if clock != "frame":
        block[:, 0] = (block[:, 0] * _SECONDS[clock] - spec.offset_s) / spec.rate
        return block
    frames = block[:, 0]
    # Trackers often write a row or two past the last frame.
    if len(odd := frames[~((frames >= 0) & (frames < len(times_s) + 2))]):
        raise DataError(
            f"unequal lengths: {spec.file} has frame {odd[0]:g}, "
            f"but the video has frames 0 to {len(times_s) - 1}"
        )
    block = block[frames < len(times_s)]
    block[:, 0] = times_s[block[:, 0].astype(int)]
    return block
