"""Masking what a tracker cannot have measured: teleports, freezes and exchanged hands."""

from typing import TYPE_CHECKING

import numpy as np

from egoverse.embodiments import SIDES
from egoverse.episode import keys
from egoverse.episode.runs import frame_ranges, lasting, segments
from egoverse.episode.signal import Signal
from egoverse.episode.teleports import find_jumps, impossible_frames
from egoverse.errors import DataError
from egoverse.geometry import poses

if TYPE_CHECKING:
    from egoverse.episode.reader import Episode

SWAP_S = 0.2
_FROZEN_S = 0.3
_FROZEN_STEP_M = 5e-6
"""Above float32's rounding, and far below the tremor of a resting hand."""
_FOLLOW_THE_PALM = ("obs_ee_pose", "obs_wrist_pose", "obs_keypoints")


def mask_faults(episode: "Episode", key: str, stored: Signal) -> Signal:
    """A stored signal without the frames in which its hand, or the head, is out of place."""
    side, name = keys.split(key)
    guide = f"{side}.obs_ee_pose" if side and name in _FOLLOW_THE_PALM else keys.HEAD
    if not episode.embodiment.is_human or guide not in episode.features:
        return stored
    if guide == keys.HEAD != key:
        return stored
    pose = episode.stored(guide)
    wrong = frozen_frames(episode, guide) if side else np.zeros(len(episode), bool)
    if jumps := find_jumps(episode, pose):
        wrong |= impossible_frames(episode, pose.values, jumps)
        if side:
            wrong |= exchanged_frames(episode)
    return Signal(stored.values, (stored.valid.T & ~wrong).T) if wrong.any() else stored


def frozen_frames(episode: "Episode", key: str) -> np.ndarray:
    """A tracker that has lost a hand may repeat its last pose, in the world or in the camera."""
    (pose, valid), least = episode.stored(key), max(_FROZEN_S * episode.fps, 3)

    def repeats(path: np.ndarray, known: np.ndarray) -> np.ndarray:
        still, steps = np.zeros(len(path), bool), path[1:] - path[:-1]
        still[1:] = (np.einsum("ij,ij->i", steps, steps) < _FROZEN_STEP_M**2) & known[1:]
        return lasting(still, least)

    with np.errstate(invalid="ignore", over="ignore"):
        frozen, side = repeats(pose[:, :3], valid), keys.split(key)[0]
        if side and keys.HEAD in episode.features:
            # A palm that is fixed in the camera keeps its distance, which is quicker to test.
            distances = np.linalg.norm(
                pose[:, :3] - episode.stored(keys.HEAD).values[:, :3], axis=1
            )
            if repeats(distances[:, None], valid).any() and (palm := in_camera(episode, side)):
                frozen |= repeats(*palm)
    return frozen


def exchanged_frames(episode: "Episode") -> np.ndarray:
    """At a swap, each hand goes on from where the other was. The left one is mostly on the left."""
    swapped = np.zeros(len(episode), bool)
    apart, both = hands_apart(episode)
    if not both.any():
        return swapped
    apart, frames = apart[both], np.flatnonzero(both)
    straight = np.linalg.norm(apart[1:] - apart[:-1], axis=1)
    crossed = np.linalg.norm(apart[1:] + apart[:-1], axis=1)
    unseen = np.diff(episode.times_s[both]) >= SWAP_S
    unseen |= np.diff(segments(episode.breaks, frames)) > 0
    flips = (crossed < straight / 2) & (straight > 0.1) & ~unseen
    # A swap may begin or end out of sight, so each stretch shows its own sides.
    stretch = np.cumsum(np.concatenate([[False], flips | unseen]))
    wrong_sides = (np.bincount(stretch, apart[:, 0]) < 0)[stretch]
    at_a_flip = np.pad(flips, 1)
    for start, end in frame_ranges(wrong_sides):
        swapped[frames[start:end]] = at_a_flip[start : end + 1].any()
    return swapped


def hands_apart(episode: "Episode") -> Signal:
    """(T, 3): from the left palm to the right one, in the front camera's frame."""
    if all(f"{side}.obs_ee_pose" in episode for side in SIDES):
        left, right = (in_camera(episode, side) for side in SIDES)
        if left and right:
            return Signal(right.values - left.values, left.valid & right.valid)
    return Signal(np.zeros((len(episode), 3)), np.zeros(len(episode), bool))


def in_camera(episode: "Episode", side: str) -> Signal | None:
    """(T, 3): the palm or tool in the front camera's frame; None without a camera pose."""
    try:
        camera = episode.camera_pose(side)
    except DataError:
        return None
    pose, valid = episode.stored(f"{side}.obs_ee_pose")
    valid = valid & camera.valid
    positions = np.where(valid[:, None], pose[:, :3], 0.0).astype(np.float64)
    return Signal(poses.apply(poses.inverse(camera.values), positions), valid)
