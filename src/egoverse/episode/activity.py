"""What the poses say about the work: idle stretches, the active hand, static or mobile."""

from collections.abc import Mapping
from typing import Any, Literal, get_args

import numpy as np

from egoverse.embodiments import hand
from egoverse.episode import keys
from egoverse.episode.reader import Episode
from egoverse.errors import check_choice
from egoverse.geometry import poses

ActiveHand = Literal["left", "right", "both", "none"]
Mobility = Literal["static", "mobile"]

IDLE_S = 1.0
_STILL_M, _STILL_RAD, _STILL_GRIP = 0.02, 0.25, 0.15
_ACTIVE_REACH_M = 0.05
_ACTIVE_SHARE = 0.25
"""A hand that travels less than this share of the other's path is resting."""
_MOBILE_M = 1.0
"""Leaning and standing up move the head less than this."""


def tracked_sides(episode: Episode) -> list[str]:
    return [side for side in episode.embodiment.sides if f"{side}.obs_ee_pose" in episode]


def idle_frames(episode: Episode, min_s: float = IDLE_S) -> np.ndarray:
    """(T,): the frames of stretches of `min_s` in which no hand is seen to move, turn or grasp."""
    width = max(round(min_s * episode.fps), 2)
    if len(episode) < width:
        return np.zeros(len(episode), bool)
    still = np.ones(len(episode) - width + 1, bool)
    for side in tracked_sides(episode):
        motion = _scaled_motion(episode, side)
        reach = _running(np.fmax, motion, width) - _running(np.fmin, motion, width)
        still &= ~(reach > 1).any(axis=1)
    return _running(np.logical_or, np.pad(still, width - 1), width)


def _running(combine: np.ufunc, rows: np.ndarray, width: int) -> np.ndarray:
    """Each window of `width` rows, combined. Windows double, so their width hardly costs time."""
    covered = 1
    while step := min(covered, width - covered):
        rows, covered = combine(rows[:-step], rows[step:]), covered + step
    return rows


def _scaled_motion(episode: Episode, side: str) -> np.ndarray:
    """Columns in which a change of more than 1 is movement; NaN where not measured."""
    pose, valid = episode.signal(f"{side}.obs_ee_pose")
    axes = poses.quat_to_matrix(pose[:, 3:])[..., 1:].reshape(-1, 6)
    columns = [pose[:, :3] / _STILL_M, axes / _STILL_RAD]
    if f"{side}.obs_gripper" in episode:
        columns.append(episode[f"{side}.obs_gripper"] / _STILL_GRIP)
    elif f"{side}.obs_keypoints" in episode:
        columns.append(hand.grasp(episode.keypoints(side).values) / (2 * _STILL_GRIP))
    return np.where(valid[:, None], np.hstack(columns), np.nan)


def active_hand(episode: Episode, start: int = 0, end: int | None = None) -> str | None:
    """Which hands work in these frames. A value in the metadata wins for the whole episode."""
    if (start, end) == (0, None) and (given := _given(episode, "active_hand", ActiveHand)):
        return given
    travel = {side: _travel_m(episode, side, slice(start, end)) for side in tracked_sides(episode)}
    if not travel:
        return None
    active = [side for side, path in travel.items() if path > _ACTIVE_SHARE * max(travel.values())]
    return "both" if len(active) == 2 else next(iter(active), "none")


def _travel_m(episode: Episode, side: str, frames: slice) -> float:
    pose, valid = episode.signal(f"{side}.obs_ee_pose")
    positions = pose[frames, :3][valid[frames]]
    if not len(positions) or np.linalg.norm(np.ptp(positions, axis=0)) < _ACTIVE_REACH_M:
        return 0.0
    strides = positions[:: max(min(round(episode.fps / 4), len(positions) - 1), 1)]
    lengths = np.linalg.norm(np.diff(strides, axis=0), axis=1)
    return float(lengths[lengths > _STILL_M / 2].sum())  # shorter ones are tracking noise


def mobility(episode: Episode) -> str | None:
    """`mobile` if the head moves more than a metre. A value in the metadata wins."""
    if given := _given(episode, "mobility", Mobility):
        return given
    if keys.HEAD not in episode:
        return None if episode.embodiment.is_human else "static"
    pose, valid = episode.signal(keys.HEAD)
    for frames in np.split(np.arange(len(episode)), episode.breaks):
        positions = pose[frames[valid[frames]], :3]
        if len(positions) and np.linalg.norm(np.ptp(positions, axis=0)) > _MOBILE_M:
            return "mobile"
    return "static" if valid.any() else None


def tags(episode: Episode) -> tuple[str, ...]:
    """The free tags of the episode and of its spans."""
    return tags_in(episode.metadata.extra, *(span.extra for span in episode.annotations))


def tags_in(*extras: Mapping[str, Any]) -> tuple[str, ...]:
    found: list[object] = []
    for extra in extras:
        given = extra.get("tags") or []
        found += given if isinstance(given, list | tuple) else [given]
    return tuple(dict.fromkeys(map(str, found)))


def _given(episode: Episode, name: str, choices: object) -> str:
    given = str(episode.metadata.extra.get(name) or "").lower()
    if not given and name == "active_hand":
        used = str(episode.attrs.get("hand_used", "")).lower()  # Scale's attribute
        return used if used in get_args(choices) else ""
    if given:
        check_choice(name, given, get_args(choices))
    return given
