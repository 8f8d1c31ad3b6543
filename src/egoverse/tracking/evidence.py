"""What the detector saw of one hand, as weighted residuals of a hand model."""

from dataclasses import dataclass

import numpy as np

from egoverse.embodiments.hand import NUM_KEYPOINTS
from egoverse.geometry import poses
from egoverse.tracking.detector import rough_range_m, spread
from egoverse.tracking.views import facing

SIGHTING = np.dtype(
    [
        ("frame", np.int64),
        ("rays", np.float32, (2, NUM_KEYPOINTS, 3)),  # by camera; NaN where it had no reading
        ("inside", bool, (2, NUM_KEYPOINTS)),
        ("shape", np.float32, (NUM_KEYPOINTS, 3)),
        ("relief", np.float32, NUM_KEYPOINTS),
        ("score", np.float32),
        ("rightness", np.float32),
        ("carried", bool),
    ]
)
MIRROR = np.array([-1.0, 1, 1])
_OUTSIDE_WEIGHT = 0.3
"""For a keypoint beyond the picture's edge, which the detector can only guess."""
_CARRIED_WEIGHT, _MAX_STRIDE = 0.2, 4
_SURENESS = 1.3 / np.ravel(
    [1.6, 2, 1.3, 1, 1, 1, 1, 1, 1.2, 1.1, 1.2, 1.4, 1.8, 1.3, 1.4, 1.9, 2.5, 1.8, 1.8, 2.1, 2.6]
)
"""By keypoint. A wearer sees the thumb and index finger, and they hide the others."""
_OUTLIER_SIGMAS = 2.4
"""Cauchy's loss is 95% efficient at this width."""


def mirrored(sightings: np.ndarray) -> np.ndarray:
    """As a mirror would show them: a left hand becomes a right one."""
    other = sightings.copy()
    other["rays"] *= MIRROR
    other["shape"] *= MIRROR
    other["rightness"] = 1 - other["rightness"]
    return other


def ranges_m(sightings: np.ndarray, length_m: float) -> np.ndarray:
    """Each one's distance by apparent size alone, for a hand of this length. Good to a tenth."""
    shape = sightings["shape"].astype(np.float64)
    own_m = np.linalg.norm(np.diff(shape[:, (0, 9, 10, 11, 12)], axis=1), axis=2).sum(axis=1)
    return rough_range_m(sightings["rays"][:, 0].astype(np.float64), shape) * length_m / own_m


@dataclass(frozen=True)
class Noise:
    """The detector's errors. The defaults serve where a video is too short to measure them."""

    across_m: float = 0.004
    along_m: float = 0.010
    size: float = 0.08
    """The share by which a whole reading is too large or small."""

    @classmethod
    def measure(cls, sightings: np.ndarray, length_m: float) -> "Noise":
        """From how readings differ from one to the next, as their crops differ on purpose."""
        sightings = sightings[~sightings["carried"]]
        steps = np.diff(sightings["frame"])
        steady = (steps[1:] == steps[:-1]) & (steps[1:] > 0) & (steps[1:] <= _MAX_STRIDE)
        if steady.sum() < 10:
            return cls()

        def jitter(values: np.ndarray) -> float:
            return 1.48 * float(np.median(np.abs(np.diff(values, 2, axis=0)[steady]))) / 6**0.5

        rays, distance = sightings["rays"][:, 0], np.median(ranges_m(sightings, length_m))
        offsets = (rays - rays.mean(axis=1, keepdims=True))[..., :2]
        # Some error is shared by every crop: as much again, and of size more, on rendered hands.
        return cls(
            max(2**0.5 * jitter(offsets) * distance, 0.001),
            max(2**0.5 * jitter(sightings["relief"]) * distance, 0.003),
            max(2.5 * jitter(np.log(spread(rays))), 0.02),
        )


class Evidence:
    """Sightings of a right hand. `second_x` is where a second camera stands, for each or all."""

    def __init__(
        self, sightings: np.ndarray, noise: Noise, length_m: float, second_x: np.ndarray | float
    ) -> None:
        cameras = 2 if np.any(second_x) else 1
        rays = sightings["rays"][:, :cameras].astype(np.float64)
        seen = np.isfinite(rays[..., 0, 0])
        rays = np.where(seen[..., None, None], rays, rays[:, :1])
        self._origins = np.zeros((len(rays), cameras, 1, 3))
        self._origins[:, -1, 0, 0] = second_x
        self._axes = facing(rays.mean(axis=2), np.array([0.0, 1, 0]))
        turned = rays @ self._axes
        self._flat = turned[..., :2] / turned[..., 2:]

        # A hand taken for the other one is right in the picture. Its relief is then of no use,
        # but its shape is roughly the true one inside out.
        agreement, shape = 2 * sightings["rightness"].astype(np.float64) - 1, sightings["shape"]
        turned_out = (
            -np.matvec(shape, self._axes[:, 0, :, 2]) / rough_range_m(rays[:, 0], shape)[:, None]
        )
        self._relief = np.where(agreement[:, None] < 0, turned_out, sightings["relief"])
        self.trust = sightings["score"] * np.where(agreement < 0, 0.5, 0.5 + agreement / 2)
        distance = ranges_m(sightings, length_m)
        self.rough_points = rays[:, 0] * (distance[:, None] * (1 + self._relief))[..., None]

        inside = np.where(sightings["inside"][:, :cameras], 1, _OUTSIDE_WEIGHT) * seen[..., None]
        self.confidence = self.trust[:, None] * inside[:, 0]
        inside = inside * np.where(sightings["carried"], _CARRIED_WEIGHT, 1)[:, None, None]
        self._across = (self.trust * distance / noise.across_m)[:, None, None] * inside * _SURENESS
        self._along = (self.trust**2 * distance / noise.along_m)[:, None] * inside[:, 0]
        self._size = self.trust[:, None] * inside.mean(axis=2) / noise.size

    def residuals(self, points: np.ndarray, J: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For (N, 21, 3) points with derivatives (N, 21, 3, P): (N, M) and (N, M, P), whitened."""
        count, width = len(points), J.shape[-1]
        turned = (points[:, None] - self._origins) @ self._axes
        dturned = self._axes.mT[:, :, None] @ J[:, None]
        depth = np.maximum(turned[..., 2:], 0.02)
        flat = turned[..., :2] / depth
        dflat = (dturned[..., :2, :] - flat[..., None] * dturned[..., 2:, :]) / depth[..., None]
        across = np.concatenate([flat[..., None], dflat], axis=-1)
        misses, _, _ = self._compare(across[..., :1], self._across)
        weights = self._across / np.sqrt(1 + (misses**2).sum(axis=(-1, -2)) / _OUTLIER_SIGMAS**2)
        misses, size, swelling = self._compare(across, weights)

        z, dz = depth[:, 0], dturned[:, 0, :, 2]
        along = np.concatenate([z, dz], axis=-1)
        along = (
            (along - along.mean(axis=1, keepdims=True))
            * swelling[:, :1]
            / z.mean(axis=1, keepdims=True)
        )
        along[..., 0] -= self._relief
        along *= self._along[..., None]
        along /= np.sqrt(1 + (along[..., :1] / _OUTLIER_SIGMAS) ** 2)
        rows = np.concatenate([misses.reshape(count, -1, 1 + width), size, along], axis=1)
        return rows[..., 0], rows[..., 1:]

    def misfit(self, points: np.ndarray) -> np.ndarray:
        """(N,): the typical angle between a keypoint and its reading, in apparent hand radii."""
        rays = poses.unit(points) @ self._axes[:, 0]
        read = poses.unit(np.dstack([self._flat[:, 0], np.ones(points.shape[:2])]))
        return np.median(np.linalg.norm(rays - read, axis=2), axis=1) / spread(read)

    def _compare(
        self, model: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Residuals of place and form, those of size, and how much larger each reading is.

        `model` is (N, cameras, 21, 2, 1 + P): values, then derivatives. Form is compared at the
        reading's own size, so that a poor fit cannot be made to look better by moving it away.
        """
        share = weights**2 + 1e-9
        share = (share / share.sum(axis=2, keepdims=True))[..., None, None]
        read, centre = self._flat[..., None], (share * model).sum(axis=2, keepdims=True)
        form, read_form = model - centre, read - (share * read).sum(axis=2, keepdims=True)
        squares = (share * form[..., :1] * form).sum(axis=(2, 3))
        products = (share * read_form * form).sum(axis=(2, 3))
        products[..., 0] = np.maximum(products[..., 0], 0.1 * squares[..., 0])
        swelling = products[..., :1] / squares[..., :1]
        size = products / products[..., :1] - 2 * squares / squares[..., :1]
        size[..., 0] = 0  # the rest is the derivative of the swelling's logarithm
        misses = centre + swelling[:, :, None, None] * (
            form + form[..., :1] * size[:, :, None, None]
        )
        misses[..., :1] -= read
        size[..., :1] = np.log(swelling)
        size *= self._size[..., None]
        size /= np.sqrt(1 + (size[..., :1] / _OUTLIER_SIGMAS) ** 2)
        return misses * weights[..., None, None], size, swelling
