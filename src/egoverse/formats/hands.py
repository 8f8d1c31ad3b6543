"""The signals that every human source derives from hand keypoints."""

import numpy as np

from egoverse.embodiments import hand
from egoverse.episode import EpisodeWriter
from egoverse.episode.signal import SENTINEL
from egoverse.geometry import poses

BLOCK_FRAMES = 1000
"""Sources convert this many frames at a time, so that memory does not grow with length."""


def add_hand(
    writer: EpisodeWriter, side: str, points_world: np.ndarray, valid: np.ndarray | None = None
) -> None:
    """Append (N, 21, 3) MANO keypoints, with the palm and wrist poses that follow from them.

    A point that was not measured is NaN, or false in the (N, 21) `valid`.
    """
    with np.errstate(invalid="ignore"):
        points_world = np.where(np.abs(points_world) < SENTINEL, points_world, np.nan).astype(float)
    seen = np.isfinite(points_world).all(axis=-1) & points_world.any(axis=-1)
    if valid is not None:
        seen &= valid
    palm_seen = seen[:, hand.PALM_POINTS].all(axis=1)
    with np.errstate(invalid="ignore"):
        palm = hand.palm_pose(points_world, side)
    wrist = poses.join(points_world[:, hand.WRIST], palm[:, 3:])
    writer.add_rows(f"{side}.obs_keypoints", points_world, seen)
    writer.add_rows(f"{side}.obs_ee_pose", palm, palm_seen)
    writer.add_rows(f"{side}.obs_wrist_pose", wrist, palm_seen)
