"""Converting the published variants to our conventions, and the Eva tool rotation back."""

from typing import TYPE_CHECKING

import numpy as np

from egoverse.embodiments import SIDES, hand, published
from egoverse.episode import keys
from egoverse.episode.signal import Signal
from egoverse.geometry import poses

if TYPE_CHECKING:
    from egoverse.episode.reader import Episode

_HALF_TURNS = np.eye(4)  # as quaternions: no turn, then 180 degrees about x, y and z
_PROBE_FRAMES = 32


def is_eva_tool(family: str, key: str) -> bool:
    return family == published.EVA and keys.split(key)[1] in ("obs_ee_pose", "cmd_ee_pose")


def eva_to_disk(pose: np.ndarray) -> np.ndarray:
    """`R_hardware @ M` to `M @ R_hardware`."""
    return _conjugate(pose, published.EVA_TOOL)


def aria_to_mano(landmarks: Signal) -> Signal:
    """Reorder (T, 21, 3) Aria landmarks. The thumb's base, which Aria lacks, is a masked guess."""
    points, valid = (part[:, published.ARIA_TO_MANO] for part in landmarks)
    points[:, 1], valid[:, 1] = (points[:, 0] + points[:, 2]) / 2, False
    return Signal(points, valid)


def convert(episode: "Episode", key: str, stored: Signal) -> Signal:
    """A stored signal, its missing values already held, in our conventions."""
    (side, name), (values, valid) = keys.split(key), stored
    if keys.info(key).kind == "pose":
        values = poses.join(values[:, :3], poses.unit(values[:, 3:]))
    if is_eva_tool(episode.embodiment.family, key):
        return Signal(_conjugate(values, published.EVA_TOOL.T), valid)
    if name in ("obs_ee_pose", "obs_wrist_pose") and episode.embodiment.is_human:
        turn = _half_turn(episode, side, Signal(values, valid))
        if turn:
            values[:, 3:] = poses.quat_multiply(values[:, 3:], _HALF_TURNS[turn])
    elif name == "obs_keypoints" and _in_aria_order(episode, side, stored):
        points, valid = aria_to_mano(Signal(values.reshape(*valid.shape, 3), valid))
        values = points.reshape(values.shape)
    elif side and name == "gripper" and _gripper_in_metres(episode):
        closed, opened = published.EVA_GRIPPER_M
        values = np.clip((values - closed) / (opened - closed), 0.0, 1.0)
    return Signal(values, valid)


def _conjugate(pose: np.ndarray, Q: np.ndarray) -> np.ndarray:
    """Replace each rotation R by Q R Q^-1, which turns R's axis by Q."""
    turned = pose.copy()
    turned[:, 4:] = pose[:, 4:] @ Q.T
    return turned


def _is_published_aria(episode: "Episode") -> bool:
    """Later Aria episodes are named `human_*` like any other, but keep telltale keys."""
    if episode.is_ours:
        return False
    if episode.embodiment.rig:
        return episode.embodiment.rig == "aria"
    telltales = {"obs_eye_gaze", keys.TIMESTAMPS, *(f"{s}.obs_aria_keypoints" for s in SIDES)}
    found = telltales.intersection(episode.features)
    # MicroAGI stores timestamps too, so these count only at Aria's picture sizes.
    if found == {keys.TIMESTAMPS}:
        return keys.FRONT in episode.cameras and episode.image_size() in ((640, 480), (320, 240))
    return bool(found)


def _may_be_mecka(episode: "Episode") -> bool:
    rig = episode.metadata.rig
    return rig == "mecka" or not (rig or episode.is_ours or _is_published_aria(episode))


def _probe(valid: np.ndarray) -> np.ndarray:
    rows = np.flatnonzero(valid)
    return rows[:: max(len(rows) // _PROBE_FRAMES, 1)]


def _half_turn(episode: "Episode", side: str, pose: Signal) -> int:
    """Which half turn brings a hand's axes to ours.

    Aria's left and right hands disagree in some generations, and no attribute says which, so the
    keypoints decide.
    """
    if episode.turn_left_palm and side == "left" and _may_be_mecka(episode):
        return 3
    if not _is_published_aria(episode) or f"{side}.obs_keypoints" not in episode.features:
        return 0
    points, seen = episode.keypoints(side)
    rows = _probe(pose.valid & seen[:, hand.PALM_POINTS].all(axis=1))
    palm = hand.palm_pose(points[rows], side)[:, 3:]
    error = poses.quat_multiply(poses.quat_inverse(pose.values[rows, 3:]), palm)
    votes = np.nansum(error**2, axis=0)
    # Axes that are no half turn away from the keypoints' are a fault for `validate` to name.
    return int(votes.argmax()) if votes.max() > 0.75 * len(rows) else 0


def _in_aria_order(episode: "Episode", side: str, stored: Signal) -> bool:
    if not _is_published_aria(episode) or f"{side}.obs_aria_keypoints" in episode.features:
        return False
    if episode.embodiment.rig == "aria":
        return True
    # The wrong order joins points of different fingers, which makes the skeleton far longer.
    points = stored.values[_probe(np.asarray(stored.valid.all(axis=1)))].reshape(
        -1, hand.NUM_KEYPOINTS, 3
    )
    return _skeleton_length(points[:, published.ARIA_TO_MANO]) < _skeleton_length(points)


def _skeleton_length(points: np.ndarray) -> float:
    parents, children = np.transpose(hand.BONES)
    return float(np.linalg.norm(points[:, parents] - points[:, children], axis=-1).sum())


def _gripper_in_metres(episode: "Episode") -> bool:
    """The single gripper key is in metres or in 0..1. In 0..1, some gripper opens past a tenth."""
    stored = [episode.stored(f"{s}.gripper") for s in SIDES if f"{s}.gripper" in episode.features]
    readings = np.concatenate([values[valid].ravel() for values, valid in stored])
    return bool(readings.any() and readings.max() <= 0.1)
