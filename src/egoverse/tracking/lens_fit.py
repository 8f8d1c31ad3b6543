"""Bundle adjustment of a few seconds of video, with the lens and the shutter among the unknowns.

GTSAM has no factor for a rolling shutter, so this is Gauss-Newton on SciPy's sparse matrices.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial.transform import Rotation

from egoverse.geometry import poses
from egoverse.tracking.features import Corners, row_times_s
from egoverse.tracking.views import rays_of

PARTS = {"focal_length": [0], "centre": [1, 2], "distortion": [3, 4], "rolling_shutter": [5, 6]}
"""Places in a fit's values: the logarithm of a factor; a shift and two radial terms, with half the
picture's diagonal as the unit; and the seconds in which its width and its height are read out."""
PRIOR = np.array([1.0, 0.03, 0.03, 0.1, 0.1, 0.02, 0.02])
_MAX_VIEWS, _MIN_VIEWS = 50, 3
_PIXEL_SIGMA, _CLOSENESS_SIGMA, _SPEED_SIGMA, _ACCELERATION_SIGMA = 0.5, 0.5, 0.3, 1.0
"""The unit of length is the usual distance to the scene."""
_OVERCONFIDENCE = 4
"""A corner's errors last from frame to frame, so the solver's doubts are this much too small."""


class LensFit(NamedTuple):
    values: np.ndarray
    covariance: np.ndarray

    @property
    def focal_sigma(self) -> float:
        return float(np.sqrt(self.covariance[0, 0]))

    def shows(self, part: str) -> bool:
        """Whether this part differs from an ideal camera's by well over its doubt."""
        at = PARTS[part]
        return bool(
            self.values[at] @ np.linalg.solve(self.covariance[at][:, at], self.values[at]) > 16
        )


class LensProblem:
    """Each point is a direction and a closeness from its first view, so it may be at infinity."""

    def __init__(
        self, K: np.ndarray, times_s: np.ndarray, path: np.ndarray, corners: Sequence[Corners]
    ) -> None:
        """For each frame of an unbroken stretch: its time, its pose and its corners."""
        turns, few = (
            Rotation.from_quat(path[:, 3:], scalar_first=True),
            slice(None, None, -(-len(path) // _MAX_VIEWS)),
        )
        steps = (turns[:-1].inv() * turns[1:]).as_rotvec()
        spins = np.gradient(np.cumsum(np.vstack([[0, 0, 0], steps]), axis=0), times_s, axis=0)
        view = np.repeat(np.arange(len(corners[few])), [len(c.ids) for c in corners[few]])
        seen = Corners(*map(np.concatenate, zip(*corners[few], strict=True)))
        _, point, counts = np.unique(seen.ids, return_inverse=True, return_counts=True)
        kept = counts[point] >= _MIN_VIEWS
        self._K, self._seen, self._view = K, seen.where(kept), view[kept]
        _, first, self._point = np.unique(self._seen.ids, return_index=True, return_inverse=True)
        self._anchor, self._spins = self._view[first][self._point], spins[few][self._view]
        self._R, self._origins = turns[few].as_matrix(), path[few, :3].copy()
        self._rays = np.matvec(self._R[self._view[first]], rays_of(K, self._seen.pixels[first]))
        self._closeness, self._lens = np.ones(len(first)), np.zeros(len(PRIOR))
        self._smoothness = _smoothness(times_s[few])

    def solve(self, sigmas: np.ndarray, steps: int) -> LensFit:
        """Carry on from the last result, with this prior on the lens. A sigma of 0 means none."""
        prior, size = (_OVERCONFIDENCE / (sigmas + 1e-9)) ** 2, len(sigmas)
        for _ in range(steps):
            errors, by_camera, by_point = self._linearised()
            inverse, pull = self._point_blocks(errors, by_point)
            mixed = by_camera.T @ by_point
            H = (by_camera.T @ by_camera - mixed @ inverse @ mixed.T).toarray()
            g = by_camera.T @ errors - mixed @ (inverse @ pull)
            H[size:, size:] += self._smoothness
            g[size:] += self._smoothness @ np.hstack([0 * self._origins, self._origins]).ravel()
            H[:size, :size] += np.diag(prior)
            g[:size] += prior * self._lens
            step = -np.linalg.solve(H, g)
            self._move(step, -(inverse @ (pull + mixed.T @ step)).reshape(-1, 4))
        covariance = np.linalg.solve(H, np.eye(len(H), size))[:size] * _OVERCONFIDENCE**2
        return LensFit(self._lens * (sigmas > 0), covariance)

    def _linearised(self) -> tuple[np.ndarray, sparse.csr_array, sparse.csr_array]:
        """Weighted errors, and their derivatives by the lens and the views, and by the points."""
        R, closeness = self._R[self._view].mT, self._closeness[self._point, None]
        moved = self._origins[self._view] - self._origins[self._anchor]
        seen = np.matvec(R, self._rays[self._point] - closeness * moved)
        lags = row_times_s(self._K, self._seen.pixels, np.eye(2))
        by_readout = np.cross(seen, self._spins)[..., None] * lags[:, None]
        seen += by_readout @ self._lens[5:]
        pixels, by_lens, by_seen = _project(self._K, self._lens, seen)
        errors = self._seen.misses(pixels)
        misses = np.linalg.norm(errors, axis=1, keepdims=True)
        width = max(1.5 * float(np.median(misses)), _PIXEL_SIGMA)
        weights = 1 / (_PIXEL_SIGMA * np.sqrt(1 + (misses / width) ** 2))
        roots = self._seen.roots * weights[..., None]
        by_seen = roots @ by_seen
        by_turn, by_ray = by_seen @ np.cross(np.eye(3), seen[:, None]), by_seen @ R
        by_shift, size = -by_ray * closeness[..., None], len(self._lens)
        columns = [
            np.tile(np.arange(size), (len(seen), 1)),
            size + 6 * self._view[:, None] + np.arange(6),
            size + 6 * self._anchor[:, None] + np.arange(3, 6),
        ]
        by_camera = np.dstack([roots @ by_lens, by_seen @ by_readout, by_turn, by_shift, -by_shift])
        by_point = np.dstack([by_ray, -np.matvec(by_ray, moved)])
        return (
            (errors * weights).ravel(),
            _rows(by_camera, np.hstack(columns), size + 6 * len(self._R)),
            _rows(by_point, 4 * self._point[:, None] + np.arange(4), 4 * len(self._rays)),
        )

    def _point_blocks(
        self, errors: np.ndarray, by_point: sparse.csr_array
    ) -> tuple[sparse.bsr_array, np.ndarray]:
        """The inverse of the points' information and their gradient, with their priors."""
        count, J = len(self._rays), by_point.data.reshape(-1, 2, 4)
        blocks = np.tile(np.diag([1, 1, 1, _CLOSENESS_SIGMA**-2]), (count, 1, 1))
        blocks[:, :3, :3] += 1e6 * self._rays[:, :, None] * self._rays[:, None]  # they stay unit
        np.add.at(blocks, self._point, J.mT @ J)
        pull = by_point.T @ errors
        pull[3::4] += (self._closeness - 1) / _CLOSENESS_SIGMA**2
        return sparse.bsr_array(
            (np.linalg.inv(blocks), np.arange(count), np.arange(count + 1))
        ), pull

    def _move(self, cameras: np.ndarray, points: np.ndarray) -> None:
        views = cameras[len(self._lens) :].reshape(-1, 6)
        self._lens += cameras[: len(self._lens)]
        self._R = self._R @ Rotation.from_rotvec(views[:, :3]).as_matrix()
        self._origins += views[:, 3:]
        self._rays = poses.unit(self._rays + points[:, :3])
        self._closeness = np.maximum(self._closeness + points[:, 3], 0.02)


def optics_of(K: np.ndarray, lens: np.ndarray) -> tuple[np.ndarray, tuple[float, ...]]:
    """A fit's values as OpenCV's matrix and distortion, given the centred `K` that it had."""
    reach, found = np.linalg.norm(K[:2, 2]), K.copy()
    found[:2, :2] *= np.exp(lens[0])
    found[:2, 2] += reach * lens[1:3]
    square = (found[0, 0] / reach) ** 2
    return found, (float(lens[3] * square), float(lens[4] * square**2), 0.0, 0.0)


def _project(
    K: np.ndarray, lens: np.ndarray, seen: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pixels, and their derivatives by the first five of the lens's values and by the points."""
    reach, depth = np.linalg.norm(K[:2, 2]), np.maximum(seen[:, 2:], 0.05)
    focal, eye = K[0, 0] * np.exp(lens[0]) / reach, np.tile(np.eye(2), (len(seen), 1, 1))
    flat = focal * seen[:, :2] / depth
    r2 = (flat**2).sum(axis=1, keepdims=True)
    gain, slope = 1 + lens[3] * r2 + lens[4] * r2**2, 2 * lens[3] + 4 * lens[4] * r2
    by_flat = gain[..., None] * eye + slope[..., None] * flat[:, :, None] * flat[:, None]
    by_lens = np.dstack([np.matvec(by_flat, flat), eye, flat * r2, flat * r2**2])
    by_seen = by_flat @ np.dstack([focal * eye, -flat]) / depth[..., None]
    return K[:2, 2] + reach * (flat * gain + lens[1:3]), reach * by_lens, reach * by_seen


def _rows(values: np.ndarray, columns: np.ndarray, width: int) -> sparse.csr_array:
    """From (N, 2, M) values and their (N, M) columns."""
    starts = np.arange(2 * len(values) + 1) * values.shape[2]
    parts = values.ravel(), np.repeat(columns, 2, axis=0).ravel(), starts
    return sparse.csr_array(parts, (2 * len(values), width))


def _smoothness(times_s: np.ndarray) -> np.ndarray:
    """The information of the views' turns and shifts: the first is fixed, and moves are gentle."""
    dt = np.diff(times_s)[:, None]
    speed = np.diff(np.eye(len(times_s)), axis=0) / dt
    rows = np.vstack([speed / _SPEED_SIGMA, np.diff(speed, axis=0) / dt[1:] / _ACCELERATION_SIGMA])
    information = np.kron(rows.T @ rows, np.diag([0.0, 0, 0, 1, 1, 1])) + np.eye(6 * len(times_s))
    information[:6, :6] += 1e8 * np.eye(6)
    return information
