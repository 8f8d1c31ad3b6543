"""Where in the front picture each hand will next grasp, and next let go.

These are places of things, so they mean the same for a person and for a robot.
"""

from functools import cache

import numpy as np

from egoverse.embodiments import SIDES, hand
from egoverse.embodiments.robot import PRESETS, load_robot
from egoverse.episode import Episode, keys
from egoverse.episode.reader import NoCameraPoseError
from egoverse.episode.runs import segments
from egoverse.geometry import cameras, poses

KEY = "contacts"
SHAPE = (len(SIDES), 2, 2)
"""By side; the grasp, then the release; x and y as shares of the picture. NaN where unknown."""

HORIZON_S = 4.0
_SHUT, _OPEN = 0.65, 0.8
"""Of the way from an episode's narrowest opening to its widest. In between, nothing changes."""
_LEAST_TRAVEL = 0.2


def next_contacts(episode: Episode) -> np.ndarray:
    """(frames, *SHAPE). No contact is looked for past a break or `HORIZON_S`."""
    found = np.full((len(episode), *SHAPE), np.nan, np.float32)
    if keys.FRONT not in episode.cameras or (K := episode.intrinsics()) is None:
        return found
    frames, times = np.arange(len(episode)), episode.times_s
    segment = segments(episode.breaks, frames)
    for number, side in enumerate(SIDES):
        try:
            grip, camera = _grip(episode, side), episode.camera_pose(side)
        except NoCameraPoseError:
            continue
        if grip is None or not grip[2].any():
            continue
        points, opening, valid = grip
        for kind, (events, seen) in enumerate(_events(opening, valid, segment)):
            now = frames[frames <= events.max(initial=-1)]
            coming = np.searchsorted(events, now)
            then = events[coming]
            near = (times[then] - times[now] <= HORIZON_S) & (segment[then] == segment[now])
            now, then = (part[near & seen[coming] & camera.valid[now]] for part in (now, then))
            points_cam = poses.apply(poses.inverse(camera.values[now]), points[then])
            place = cameras.project(K, points_cam) / episode.image_size()
            inside = ((place >= 0) & (place <= 1)).all(axis=1)
            found[now[inside], number, kind] = place[inside]
    return found


def _grip(episode: Episode, side: str) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """The point between the fingers, their opening, and where both are known."""
    if episode.embodiment.is_human:
        if f"{side}.obs_keypoints" not in episode:
            return None
        points, seen = episode.keypoints(side)
        tips = hand.TIPS[:2]
        both = seen[:, tips[0]] & seen[:, tips[1]]
        return points[:, tips].mean(axis=1), hand.grasp(points)[:, 0], both
    names = [f"{side}.cmd_{kind}" for kind in ("gripper", "fingertips")]
    if f"{side}.obs_ee_pose" not in episode or not (
        name := next(filter(episode.__contains__, names), "")
    ):
        return None
    (tool, known), (values, commanded) = map(episode.signal, (f"{side}.obs_ee_pose", name))
    if name.endswith("gripper"):
        offset, opening = np.array([0, 0, _reach_m(episode.embodiment.family)]), values[:, 0]
    else:
        thumb, index = values[:, :3], values[:, 3:6]
        offset, opening = (
            (thumb + index) / 2,
            np.linalg.norm(thumb - index, axis=1) / hand.GRASP_OPEN_M,
        )
    return poses.apply(tool, offset), opening, known & commanded


def _events(
    opening: np.ndarray, valid: np.ndarray, segment: np.ndarray
) -> list[tuple[np.ndarray, np.ndarray]]:
    """The frames at which the hand has shut, then opened; each with whether that was seen."""
    low, high = np.quantile(opening[valid], (0.05, 0.95))
    share = (opening - low) / max(high - low, 1e-9)
    clear = valid & ((share < _SHUT) | (share > _OPEN)) & (high - low >= _LEAST_TRAVEL)
    at = np.flatnonzero(clear)
    shut = share[at] < _SHUT
    seen = (np.diff(segment[at]) == 0) & (np.diff(np.cumsum(~valid)[at]) == 0)
    changes = (shut[1:] & ~shut[:-1], ~shut[1:] & shut[:-1])
    return [(at[1:][change], seen[change]) for change in changes]


@cache
def _reach_m(family: str) -> float:
    """From the tool's origin to its fingertips. Only the built-in robots are known to differ."""
    robots = (robot for robot in map(load_robot, PRESETS) if robot.family == family)
    return next((robot.arm(robot.sides[0]).grasp_m for robot in robots), 0.0)
