"""Checks against what a body can be: its size, its bones, its palms and which hand is which."""

import numpy as np

from egoverse.embodiments import hand
from egoverse.episode import keys
from egoverse.episode.activity import tracked_sides
from egoverse.episode.plausible import SWAP_S, exchanged_frames, hands_apart, in_camera
from egoverse.episode.quality.figures import Notes, as_tracked
from egoverse.episode.reader import Episode
from egoverse.episode.runs import lasting
from egoverse.episode.signal import Signal
from egoverse.geometry import poses

HAND_LENGTH_M = (0.08, 0.35)
MAX_REACH_M = 5.0
PALM_ERROR_RAD = np.radians(60)
_MEAN_BONE_CHANGE_M, _ONE_BONE_CHANGE_M = 0.004, 0.02
_CURL_M = 0.015
_PARENTS, _CHILDREN = np.transpose(hand.BONES)
_MIDDLE_FINGER = slice(8, 12)


def check_units(episode: Episode, notes: Notes) -> None:
    before = len(notes.findings)

    def refuse(key: str, flags: np.ndarray, message: str) -> None:
        notes.flag("units", flags, f"{key}: {message}", key, "error")

    for key in episode.keys:
        (side, name), (values, valid) = keys.split(key), as_tracked(episode, key)
        if name == "obs_keypoints":
            lengths = _bone_lengths(values, valid)[:, _MIDDLE_FINGER].sum(axis=1)
            usual = _median(lengths)
            if usual < HAND_LENGTH_M[0] or usual > HAND_LENGTH_M[1]:
                refuse(key, np.isfinite(lengths), f"the hand is {usual:.3g} long: not in metres")
        elif name == "obs_ee_pose" and side:
            palm = in_camera(episode, side)
            if palm is None and episode.embodiment.is_human:
                continue
            positions, valid = palm or Signal(values[:, :3], valid)
            if (usual := _median(np.linalg.norm(positions[valid], axis=1))) > MAX_REACH_M:
                origin = "its base" if palm is None else "the camera"
                message = f"it is {usual:.3g} from {origin}: not in metres, or in another frame"
                refuse(key, valid, message)
        elif keys.info(key).unit == "rad" and name.endswith("joints"):
            large = np.abs(values.reshape(len(values), -1)).max(axis=1) > 4 * np.pi
            refuse(key, valid & large, "angles of over two turns: not in radians")
        elif name in ("obs_gripper", "cmd_gripper"):
            refuse(key, valid & (np.abs(values[:, 0] - 0.5) > 1), "not from 0 (closed) to 1 (open)")
    notes.measure("wrong_units", len(notes.findings) > before)


def _median(values: np.ndarray) -> float:
    known = values[np.isfinite(values)]
    return float(np.median(known)) if len(known) else np.nan


def _points(values: np.ndarray, valid: np.ndarray) -> np.ndarray:
    return np.where(valid[..., None], values.reshape(*valid.shape, 3), np.nan)


def _bone_lengths(values: np.ndarray, valid: np.ndarray) -> np.ndarray:
    points = _points(values, valid)
    return np.linalg.norm(points[:, _PARENTS] - points[:, _CHILDREN], axis=-1)


def check_hands(episode: Episode, notes: Notes) -> None:
    sides = [side for side in tracked_sides(episode) if f"{side}.obs_keypoints" in episode]
    points = {side: as_tracked(episode, f"{side}.obs_keypoints") for side in sides}
    curls = {side: _curl(_points(*points[side]), side) for side in sides}
    swapped = _swapped(episode, list(curls.values()))
    notes.measure("swapped_share", swapped.mean())
    mostly = swapped.sum() > len(episode) / 2
    message = "left and right are swapped"
    notes.flag("swapped", swapped, message, severity="error" if mostly else "warning")
    for side in sides:
        _check_bones(notes, side, points[side])
        _check_palm(episode, notes, side, _points(*points[side]), swapped)


def _check_bones(notes: Notes, side: str, points: Signal) -> None:
    lengths = _bone_lengths(*points)
    changes = np.abs(lengths - [_median(bone) for bone in lengths.T])
    known = np.isfinite(changes)
    if known.any():
        notes.measure("bone_change_mm", 1e3 * changes[known].mean())
        changes = np.nan_to_num(changes)
        odd = changes.sum(axis=1) > _MEAN_BONE_CHANGE_M * known.sum(axis=1)
        odd |= changes.max(axis=1) > _ONE_BONE_CHANGE_M
        message = f"the {side} hand's bones change in length by up to {1e3 * changes.max():.0f} mm"
        notes.flag("bones", odd, message, f"{side}.obs_keypoints")


def _check_palm(
    episode: Episode, notes: Notes, side: str, points: np.ndarray, swapped: np.ndarray
) -> None:
    key = f"{side}.obs_ee_pose"
    pose, valid = as_tracked(episode, key)
    angles = np.asarray(poses.quat_angle(pose[:, 3:], hand.palm_pose(points, side)[:, 3:]))
    angles[~valid | swapped] = np.nan
    if np.isfinite(usual := _median(angles)):
        notes.measure("palm_error_deg", np.degrees(usual))
        message = (
            f"the {side} palm's axes are up to {np.degrees(np.nanmax(angles)):.0f} degrees from "
            "its keypoints'; z must run along the fingers, and y out of the palm"
        )
        odd, mostly = angles > PALM_ERROR_RAD, usual > PALM_ERROR_RAD
        notes.flag("palm_axes", odd, message, key, "error" if mostly else "warning")


def _curl(points: np.ndarray, side: str) -> np.ndarray:
    """How far the tips lie in front of the palm: below zero for the wrong side."""
    T_palm_world = poses.inverse(hand.palm_pose(points, side))
    return poses.apply(T_palm_world[:, None], points[:, hand.TIPS])[..., 1].mean(axis=1)


def _swapped(episode: Episode, curls: list[np.ndarray]) -> np.ndarray:
    """The fingers decide where they are bent, and the hands' paths elsewhere."""
    swapped = exchanged_frames(episode)
    swapped = swapped if swapped.any() else _on_the_wrong_sides(episode)
    if curls:
        least = np.fmin.reduce(curls)
        swapped = (swapped & ~(least > _CURL_M)) | (least < -_CURL_M)
    return lasting(swapped, SWAP_S * episode.fps)


def _on_the_wrong_sides(episode: Episode) -> np.ndarray:
    """The frames with both hands, if the left one is nearly always on the right."""
    apart, both = hands_apart(episode)
    both = both & (len(tracked_sides(episode)) == 2)
    return both & (np.sum(apart[both, 0] < -0.05) > 0.9 * both.sum())
