"""A right hand with rigid bones and hinged fingers. A left hand is its mirror image.

The palm's frame has the wrist at its origin, z along the fingers and y out of the palm. Each digit
has five angles: spread, bend and twist at its base, then the bends of its two other joints.
docs/tracking.md gives the source of each number.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

AVERAGE_HAND_M = 0.185
"""From the wrist's crease to the tip of the middle finger, over adults of both sexes."""
NUM_ANGLES = 25
NUM_MOTIONS = 6 + NUM_ANGLES
"""A step of a pose: the wrist's shift, the palm's turn, and the angles."""

_BASES = [
    (-0.047, 0.055, 0.092),
    (-0.110, 0.037, 0.508),
    (0.000, 0.000, 0.504),
    (0.103, 0.010, 0.467),
    (0.199, 0.037, 0.403),
]
_BONES = [
    (0.300, 0.180, 0.118),
    (0.196, 0.132, 0.115),
    (0.220, 0.147, 0.129),
    (0.205, 0.140, 0.126),
    (0.160, 0.106, 0.112),
]
PROPORTIONS = np.concatenate([np.ravel(_BASES), np.ravel(_BONES)])
"""A shape, in hand lengths: where each digit starts, then its three bones."""

LOWER = np.radians([(-80, -20, -110, -20, -25), *[(-30, -30, -15, -5, -10)] * 4]).ravel()
UPPER = np.radians([(10, 70, -20, 75, 85), *[(30, 95, 15, 115, 85)] * 4]).ravel()
USUAL = np.radians([(-35, 25, -65, 20, 20), *[(0, 45, 0, 55, 37)] * 4]).ravel()

_AXES = np.array([(0.0, 1, 0), (-1, 0, 0), (0, 0, 1), (-1, 0, 0), (-1, 0, 0)])
_PIVOTS = (0, 0, 0, 1, 2)
"""The keypoint of its digit about which each angle turns."""


def _usual_precision() -> np.ndarray:
    """Angles stay near the usual ones, a finger bends as a whole, and neighbours bend alike."""
    angle = np.eye(NUM_ANGLES).reshape(5, 5, -1)
    spreads = np.radians([(20, 20, 15, 25, 30), *[(12, 40, 5, 45, 35)] * 4])
    rows = [
        angle / spreads[..., None],
        (angle[1:, 4] - 2 / 3 * angle[1:, 3]) / np.radians(12),
        np.diff(angle[1:, (1, 3)], axis=0) / np.radians(20),
    ]
    stacked = np.concatenate([row.reshape(-1, NUM_ANGLES) for row in rows])
    return stacked.T @ stacked


USUAL_PRECISION = _usual_precision()


def hand_length(shape: np.ndarray) -> float:
    return float(np.linalg.norm(shape[6:9]) + shape[21:24].sum())


def with_length(shape: np.ndarray, length_m: float) -> np.ndarray:
    return shape * length_m / hand_length(shape)


@dataclass(frozen=True)
class Postures:
    """The hand in each of N frames."""

    wrist: np.ndarray
    R: np.ndarray
    """(N, 3, 3): the palm's axes."""
    angles: np.ndarray

    def moved(self, step: np.ndarray) -> "Postures":
        """After an (N, NUM_MOTIONS) step, and within the joints' limits."""
        turn = Rotation.from_rotvec(step[:, 3:6]).as_matrix()
        angles = np.clip(self.angles + step[:, 6:], LOWER, UPPER)
        return Postures(self.wrist + step[:, :3], turn @ self.R, angles)


class Skeleton:
    """The keypoints of postures, and their derivatives."""

    def __init__(self, postures: Postures, shape: np.ndarray) -> None:
        count, self._R = len(postures.wrist), postures.R
        turns = postures.angles.reshape(count, 5, 5, 1) * _AXES
        local = Rotation.from_rotvec(turns.reshape(-1, 3)).as_matrix().reshape(count, 5, 5, 3, 3)
        frames = [postures.R[:, None]]
        for joint in range(5):
            frames.append(frames[-1] @ local[:, :, joint])
        self._axes = np.stack([f @ axis for f, axis in zip(frames[1:], _AXES, strict=True)], 2)
        self._bones = np.stack([frame[..., 2] for frame in frames[3:]], axis=2)
        bases = postures.wrist[:, None] + shape[:15].reshape(5, 3) @ postures.R.mT
        steps = [bases[:, :, None], self._bones * shape[15:].reshape(5, 3, 1)]
        self._digits = np.cumsum(np.concatenate(steps, axis=2), axis=2)
        self.points = np.hstack([postures.wrist[:, None], self._digits.reshape(count, 20, 3)])
        """(N, 21, 3)"""

    def by_motion(self) -> np.ndarray:
        """(N, 21, 3, NUM_MOTIONS)"""
        J = np.zeros((*self.points.shape, NUM_MOTIONS))
        J[..., :3] = np.eye(3)
        J[..., 3:6] = np.cross(np.eye(3), (self.points - self.points[:, :1])[:, :, None]).mT
        for joint, pivot in enumerate(_PIVOTS):
            arms = self._digits[:, :, pivot + 1 :] - self._digits[:, :, pivot, None]
            swings = np.cross(self._axes[:, :, joint, None], arms)
            for digit in range(5):
                J[:, 4 * digit + pivot + 2 : 4 * digit + 5, :, 6 + 5 * digit + joint] = swings[
                    :, digit
                ]
        return J

    def by_shape(self) -> np.ndarray:
        """(N, 21, 3, 30)"""
        J = np.zeros((*self.points.shape, len(PROPORTIONS)))
        for digit in range(5):
            first, end = 4 * digit + 1, 4 * digit + 5
            J[:, first:end, :, 3 * digit : 3 * digit + 3] = self._R[:, None]
            for bone in range(3):
                J[:, first + bone + 1 : end, :, 15 + 3 * digit + bone] = self._bones[
                    :, digit, None, bone
                ]
        return J
