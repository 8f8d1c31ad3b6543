"""An episode's motion as strokes, which compare between a person and a robot.

A stroke is a fixed length of path, so pace drops out. It holds how far each hand has moved, turned
and closed since the stroke began, in the camera's axes of that moment, so the offset between a palm
and a tool drops out too. A hand that is absent and a hand that rests give the same stroke.
"""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation

from egoverse.embodiments import SIDES, hand
from egoverse.episode import Episode, Signal
from egoverse.episode.activity import tracked_sides
from egoverse.geometry import poses
from egoverse.geometry.resampling import max_gap_s, resample

MAX_STROKES = 128
POINTS = 5
SHAPE = (POINTS, len(SIDES), 7)
"""At each point, for each hand: travel, rotation vector and grip, all weighted to be metres."""

_RATE_HZ, _SMOOTH_S = 20, 0.08
_LENGTH_M, _STRIDE_M = 0.3, 0.04
_M_PER_RAD, _M_PER_GRIP = 0.1, 0.08
_TREMOR_M_PER_S = 0.03
_LEAST_GRIP_RANGE = 0.3


class Strokes(NamedTuple):
    shapes: np.ndarray
    """(N, *SHAPE), at most `MAX_STROKES`, spread evenly along the episode's path."""
    travel_m: np.ndarray
    """Of each hand."""
    together_m: float
    """Of both hands at once: at each moment, the lesser of the two."""


def strokes(episode: Episode) -> Strokes:
    """No stroke crosses a break or a jump in time. An episode in which nothing moves has none."""
    gaps = np.flatnonzero(np.diff(episode.times_s) > max_gap_s(episode.fps)) + 1
    pieces = np.split(np.arange(len(episode)), sorted({*episode.breaks, *gaps.tolist()}))
    hands = {side: _hand(episode, side) for side in tracked_sides(episode)}
    shapes, steps = [np.empty((0, *SHAPE))], [np.zeros((1, len(SIDES)))]
    for frames in pieces:
        times = episode.times_s[frames]
        at = np.arange(times[0], times[-1], 1 / _RATE_HZ)
        if len(at) > POINTS:
            paths = np.stack([_path(hands.get(side), frames, times, at) for side in SIDES], axis=1)
            steps.append(_steps(paths))
            shapes.append(_cut(paths, steps[-1].max(axis=1)))
    found, moved = np.concatenate(shapes), np.concatenate(steps)
    kept = np.linspace(0, len(found) - 1, min(len(found), MAX_STROKES)).round().astype(int)
    return Strokes(found[kept].astype(np.float32), moved.sum(axis=0), moved.min(axis=1).sum())


def _hand(episode: Episode, side: str) -> Signal:
    """(T, 12): the pose, the grip, and the camera's rotation."""
    pose, valid = episode.signal(f"{side}.obs_ee_pose")
    camera, seen = episode.camera_pose(side)
    grip = np.zeros((len(episode), 1))
    if f"{side}.obs_gripper" in episode:
        grip = episode[f"{side}.obs_gripper"]
    elif f"{side}.obs_keypoints" in episode:
        grip = hand.grasp(episode.keypoints(side).values)
    low, high = np.percentile(grip, (5, 95))
    grip = grip / max(high - low, _LEAST_GRIP_RANGE)
    return Signal(np.hstack([pose, grip, camera[:, 3:]]).astype(np.float64), valid & seen)


def _path(hand: Signal | None, frames: np.ndarray, times: np.ndarray, at: np.ndarray) -> np.ndarray:
    """The same columns at the times `at`, smoothed, with losses bridged."""
    if hand is None or not (valid := hand.valid[frames]).any():
        return np.tile(np.r_[poses.IDENTITY, 0, poses.IDENTITY[3:]], (len(at), 1))
    values = hand.values[frames][valid]
    for quats in (values[:, 3:7], values[:, 8:]):
        flips = np.sum(quats[1:] * quats[:-1], axis=1) < 0
        quats[1:] *= np.cumprod(np.where(flips, -1, 1))[:, None]
    path, _ = resample(times[valid], values, at)
    path = gaussian_filter1d(path, _SMOOTH_S * _RATE_HZ, axis=0, mode="nearest")
    path[:, 3:7], path[:, 8:] = poses.unit(path[:, 3:7]), poses.unit(path[:, 8:])
    return path


def _change(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """(..., 7): from one row of a path to another, in the first one's camera axes."""
    turn = poses.quat_multiply(end[..., 3:7], poses.quat_inverse(start[..., 3:7]))
    vector = Rotation.from_quat(turn.reshape(-1, 4), scalar_first=True).as_rotvec()
    to_camera = poses.quat_inverse(start[..., 8:])
    parts = (
        poses.rotate(to_camera, end[..., :3] - start[..., :3]),
        poses.rotate(to_camera, _M_PER_RAD * vector.reshape(*turn.shape[:-1], 3)),
        _M_PER_GRIP * (end[..., 7:8] - start[..., 7:8]),
    )
    return np.concatenate(parts, axis=-1)


def _steps(paths: np.ndarray) -> np.ndarray:
    """(T - 1, 2): each hand's progress, less what a tracker's noise would add."""
    lengths = np.linalg.norm(_change(paths[:-1], paths[1:]), axis=-1)
    return np.maximum(lengths - _TREMOR_M_PER_S / _RATE_HZ, 0)


def _cut(paths: np.ndarray, steps: np.ndarray) -> np.ndarray:
    along = np.r_[0, np.cumsum(steps)]
    starts = np.arange(0, along[-1] - _LENGTH_M, max(_STRIDE_M, along[-1] / MAX_STROKES))
    if not len(starts):
        return np.empty((0, *SHAPE))
    marks = starts[:, None] + np.linspace(0, _LENGTH_M, POINTS + 1)
    points, _ = resample(along, paths.reshape(len(paths), -1), marks.ravel())
    points = points.reshape(*marks.shape, *paths.shape[1:])
    points[..., 3:7], points[..., 8:] = poses.unit(points[..., 3:7]), poses.unit(points[..., 8:])
    return _change(points[:, :1], points[:, 1:])
