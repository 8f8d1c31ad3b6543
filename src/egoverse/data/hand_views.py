"""What a wrist camera might see of a person's hand, cut from the front picture."""

from collections.abc import Callable

import cv2
import numpy as np

from egoverse.embodiments import SIDES, hand
from egoverse.episode import Episode, keys
from egoverse.geometry import cameras, poses

CAMERAS = {f"{side}_wrist": side for side in SIDES}
VERSION = 1

_WIDTH_M, _ASPECT = 0.24, 0.75
"""Of the view, at the distance of the hand."""
_PINCH_AT = np.array([0.5, 0.62])
"""Where a wrist camera's picture has its jaws' tips."""


def can_cut(episode: Episode, camera: str) -> bool:
    needed = (f"{CAMERAS.get(camera)}.obs_keypoints", keys.HEAD)
    fronted = keys.FRONT in episode.cameras and episode.intrinsics() is not None
    return fronted and all(key in episode for key in needed)


def cutter(episode: Episode, camera: str, size: int) -> Callable[[int], np.ndarray]:
    """Each frame's square view, around the pinch and turned half way to where the hand points.

    It is black where the hand is behind the camera. A lost hand's view stays where it last was.
    """
    points, K = episode.keypoints(CAMERAS[camera]).values, episode.intrinsics()
    assert K is not None
    ends = np.stack([points[:, hand.TIPS[:2]], points[:, hand.PALM_POINTS[:2]]]).mean(axis=2)
    seen = poses.apply(poses.inverse(episode[keys.HEAD]), ends)
    pinch, back = cameras.project(K, seen)
    with np.errstate(invalid="ignore", divide="ignore"):
        up = poses.unit(poses.unit(pinch - back) + np.array([0, -1]))
        step = _WIDTH_M * K[0, 0] / seen[0, :, 2] / size
    axes = step[:, None, None] * np.stack([up[:, ::-1] * (-1, 1), -_ASPECT * up], axis=-1)
    origins = pinch - 0.5 - axes @ (size * _PINCH_AT - 0.5)
    warps = np.concatenate([axes, origins[..., None]], axis=-1)

    def cut(frame: int) -> np.ndarray:
        if not np.isfinite(warps[frame]).all():
            return np.zeros((size, size, 3), np.uint8)
        flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
        picture = episode.image(frame)
        return cv2.warpAffine(picture, warps[frame], (size, size), None, flags, cv2.BORDER_REFLECT)

    return cut
