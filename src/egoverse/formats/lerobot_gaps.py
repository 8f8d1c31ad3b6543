"""Which frames have a whole state and action. LeRobot applies no mask, so it must get no others."""

from collections.abc import Iterable

import numpy as np

from egoverse.embodiments import SIDES
from egoverse.episode import Episode, Signal, keys
from egoverse.episode.runs import lasting, segments
from egoverse.geometry.resampling import max_gap_s, resample

JOINT_PARTS = ("joints", "hand_joints", "gripper")
_POSE_PARTS = ("ee_pose", "gripper", "fingertips")


def side_keys(side: str, parts: Iterable[str]) -> list[str]:
    return [f"{side}.{role}_{part}" for part in parts for role in ("obs", "cmd")]


def is_seen(episode: Episode, key: str) -> bool:
    return key in episode and bool(episode.signal(key).valid.any())


def seen_sides(episode: Episode) -> list[str]:
    """An arm that is never seen is not missed."""
    parts = (*_POSE_PARTS, *JOINT_PARTS)
    return [s for s in SIDES if any(is_seen(episode, key) for key in side_keys(s, parts))]


def bridged(episode: Episode, key: str, frames: np.ndarray) -> Signal:
    """The rows at rising `frames`, with short holes interpolated as in training samples."""
    (values, valid), times, gap_s = episode.signal(key), episode.times_s, max_gap_s(episode.fps)
    rows, measured = values[frames].reshape(len(frames), -1), valid[frames]
    first, last = np.searchsorted(times, times[frames[[0, -1]]] + (-2 * gap_s, 2 * gap_s))
    known = first + np.flatnonzero(valid[first:last])
    if measured.all() or not len(known):
        return Signal(rows, measured)
    # A break becomes a gap that is too long to bridge.
    known_s, at_s = (times[f] + 2 * gap_s * segments(episode.breaks, f) for f in (known, frames))
    pose, samples = keys.info(key).kind == "pose", values[known].reshape(len(known), -1)
    filled, near = resample(known_s, samples, at_s, pose=pose, max_gap_s=gap_s)
    return Signal(np.where((near & ~measured)[:, None], filled, rows), near | measured)


def whole_frames(episode: Episode, joints: bool) -> np.ndarray:
    """(T,): where each key of the state and action that the episode has is known."""
    frames, parts = np.arange(len(episode)), JOINT_PARTS if joints else _POSE_PARTS
    names = [key for side in seen_sides(episode) for key in side_keys(side, parts)]
    masks = [bridged(episode, key, frames).valid for key in names if key in episode]
    if not masks or (not joints and episode.embodiment.is_human and keys.HEAD not in episode):
        return np.zeros(len(episode), bool)
    if not joints and keys.HEAD in episode:
        masks.append(episode.valid(keys.HEAD))
    return lasting(np.all(masks, axis=0), min(2, len(episode)))
