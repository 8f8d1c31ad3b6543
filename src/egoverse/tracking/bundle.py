"""Bundle adjustment over the latest keyframes, on GTSAM.

A head that only turns shows no depth. Every point therefore has a weak prior on the logarithm of
its distance, and takes part from its first frame: turning and moving are one case, with no
initialisation to fail.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from egoverse.extras import needs_extra
from egoverse.geometry import cameras, poses
from egoverse.tracking.features import Corners
from egoverse.tracking.views import rays_of

with needs_extra("track"):
    import gtsam
    from gtsam.symbol_shorthand import L, X

PIXEL_SIGMA = 0.5
SPEED_SIGMA = 0.05
"""How fast a seated head moves, in distances to the scene a second. The prior's tails are long."""
_LOG_RANGE_SIGMA, _SLOPE = 0.7, 1.2
_OUTLIER_PX = 1.5
_LOSS = gtsam.noiseModel.mEstimator.Cauchy(1.5)
_SPEED_LOSS = gtsam.noiseModel.mEstimator.Huber(1.0)
_POINT = np.dtype(
    [
        ("id", np.int64),
        ("xyz", float, 3),
        ("origin", float, 3),  # from where it was first seen, and at what supposed distance
        ("range", float),
        ("information", float, (3, 3)),  # what keyframes that have left the window said
        ("pull", float, 3),
    ]
)


def pixel_noise(root: np.ndarray) -> Any:
    return gtsam.noiseModel.Robust(
        _LOSS, gtsam.noiseModel.Gaussian.SqrtInformation(root / PIXEL_SIGMA, False)
    )


def optimise(graph: Any, values: Any, steps: int, tolerance: float = 1e-3) -> Any:
    settings = gtsam.LevenbergMarquardtParams()
    settings.setMaxIterations(steps)
    settings.setRelativeErrorTol(tolerance)
    settings.setlambdaInitial(1e-2)
    return gtsam.LevenbergMarquardtOptimizer(graph, values, settings).optimize()


def in_camera(T_world_camera: np.ndarray, points: np.ndarray) -> np.ndarray:
    return (points - T_world_camera[:3, 3]) @ T_world_camera[:3, :3]


@dataclass
class Keyframe:
    frame: int
    time_s: float
    T_world_camera: np.ndarray
    """4 x 4."""
    corners: Corners
    factors: dict[int, Any] = field(default_factory=dict)
    """By corner."""


class Bundle:
    """Keyframes and the points that they see. The solver's poses are those of the `body`."""

    def __init__(self, K: np.ndarray, baseline_m: float, T_body_camera: np.ndarray) -> None:
        self.keyframes: list[Keyframe] = []
        self._K, self._baseline_m, self._T_body_camera = K, baseline_m, T_body_camera
        self._points = np.zeros(0, _POINT)
        numbers = (K[0, 0], K[1, 1], 0, K[0, 2], K[1, 2])
        self._mono = gtsam.Cal3_S2(*numbers)
        self._stereo = gtsam.Cal3_S2Stereo(*numbers, baseline_m)
        self._mount = gtsam.Pose3(T_body_camera)

    def points(self, ids: np.ndarray) -> np.ndarray:
        return self._points["xyz"][np.searchsorted(self._points["id"], ids)]

    def observe(self, corners: Corners, disparities: np.ndarray) -> None:
        """Add corners to the latest keyframe. A disparity is NaN where there is none."""
        key = self.keyframes[-1]
        new = ~np.isin(corners.ids, self._points["id"])
        self._add_points(corners.where(new), disparities[new])
        key.corners = Corners(*map(np.concatenate, zip(key.corners, corners, strict=True)))
        for id_, pixel, root, disparity in zip(*corners, disparities, strict=True):
            keys = X(key.frame), L(id_)
            if disparity > 0:  # its errors are left x, right x and y
                pair = gtsam.StereoPoint2(pixel[0], pixel[0] - disparity, pixel[1])
                root = np.vstack(
                    [
                        np.insert(root, 1, 0, axis=1),
                        np.linalg.norm(root[:, 0]) * np.array([2, -2, 0]),
                    ]
                )
                key.factors[id_] = gtsam.GenericStereoFactor3D(
                    pair, pixel_noise(root), *keys, self._stereo, self._mount
                )
            else:
                key.factors[id_] = gtsam.GenericProjectionFactorCal3_S2(
                    pixel, pixel_noise(root), *keys, self._mono, self._mount
                )

    def observe_again(self, corners: Corners) -> None:
        """Replace what the only keyframe of a single camera saw."""
        self._points, self.keyframes[0].corners = self._points[:0], corners.where(slice(0))
        self.observe(corners, np.full(len(corners.ids), np.nan))

    def problem(self) -> tuple[Any, Any]:
        """The factor graph and its first values, to which a caller may add."""
        graph, values = gtsam.NonlinearFactorGraph(), gtsam.Values()
        for key in self.keyframes:
            values.insert(X(key.frame), gtsam.Pose3(key.T_world_camera) * self._mount.inverse())
            for factor in key.factors.values():
                graph.add(factor)
        self.add_priors(graph, values)
        return graph, values

    def add_priors(self, graph: Any, values: Any) -> None:
        """The points, with their priors; the first pose's; and those on the head's speed."""
        noise, first = gtsam.noiseModel, X(self.keyframes[0].frame)
        graph.addPriorPose3(first, values.atPose3(first), noise.Isotropic.Sigma(6, 1e-6))
        scene = float(np.median(self._points["range"])) if len(self._points) else 1.0
        for a, b in zip(self.keyframes, self.keyframes[1:], strict=False):
            sigmas = [10.0] * 3 + [SPEED_SIGMA * scene * max(b.time_s - a.time_s, 0.03)] * 3
            still = gtsam.Pose3(), noise.Robust(_SPEED_LOSS, noise.Diagonal.Sigmas(sigmas))
            graph.add(gtsam.BetweenFactorPose3(X(a.frame), X(b.frame), *still))
        points = self._points
        for id_, xyz, mean, root in zip(
            points["id"].tolist(), points["xyz"], *_gaussians(points), strict=True
        ):
            values.insertPoint3(L(id_), xyz)
            graph.add(
                gtsam.PriorFactorPoint3(L(id_), mean, noise.Gaussian.SqrtInformation(root, False))
            )

    def accept(self, values: Any) -> None:
        """Take the solver's result, and drop the corners that disagree with it."""
        for row, id_ in enumerate(self._points["id"].tolist()):
            self._points["xyz"][row] = values.atPoint3(L(id_))
        for key in self.keyframes:
            key.T_world_camera = values.atPose3(X(key.frame)).matrix() @ self._T_body_camera
            if len(key.corners.ids):
                misses = key.corners.misses(cameras.project(self._K, self.seen_from(key)))
                misses = np.linalg.norm(misses, axis=1) / np.linalg.norm(
                    key.corners.roots[:, 1], axis=1
                )
                good = misses < np.clip(4 * np.median(misses), _OUTLIER_PX, 4 * _OUTLIER_PX)
                for id_ in key.corners.ids[~good].tolist():
                    del key.factors[id_]
                key.corners = key.corners.where(good)

    def seen_from(self, key: Keyframe) -> np.ndarray:
        return in_camera(key.T_world_camera, self.points(key.corners.ids))

    def retire(self) -> None:
        """Remove the oldest keyframe, and keep what it saw as priors on the points."""
        self._add_sight(self._points, self.keyframes.pop(0))
        in_use = [key.corners.ids for key in self.keyframes]
        self._points = self._points[np.isin(self._points["id"], np.concatenate([[], *in_use]))]

    def triangulate(self) -> None:
        """Move each point to suit the poses as they are: a robust solver would drop a new point
        whose supposed distance is wrong, though it is such points that tell a move from a turn."""
        for _ in range(2):
            points = self._points.copy()
            for key in self.keyframes:
                self._add_sight(points, key)
            step = _gaussians(points)[0] - points["xyz"]
            longest = np.linalg.norm(points["xyz"] - points["origin"], axis=1, keepdims=True) / 2
            self._points["xyz"] += (
                step * longest / np.maximum(np.linalg.norm(step, axis=1, keepdims=True), longest)
            )

    def _add_sight(self, points: np.ndarray, key: Keyframe) -> None:
        """Add what a keyframe saw to the points' priors, linearised where they now are."""
        rows = np.searchsorted(points["id"], key.corners.ids)
        R, centre = key.T_world_camera[:3, :3], key.T_world_camera[:3, 3]
        offsets = points["xyz"][rows] - centre
        distance, rays = np.linalg.norm(offsets, axis=1, keepdims=True), poses.unit(offsets)
        sigma = (
            distance[..., None] * 2 * PIXEL_SIGMA / self._K[0, 0]
        )  # the pose is not exact either
        across = (
            key.corners.roots @ R.T[:2] @ (np.eye(3) - rays[:, :, None] * rays[:, None]) / sigma
        )
        information = across.mT @ across
        seen = centre + distance * rays_of(self._K, key.corners.pixels) @ R.T
        points["information"][rows] += information
        points["pull"][rows] += np.matvec(information, seen)

    def _add_points(self, corners: Corners, disparities: np.ndarray) -> None:
        key, rays, near = self.keyframes[-1], rays_of(self._K, corners.pixels), disparities > 0
        # Small moves fit a scene and its inside-out twin alike. The true one is nearer below.
        ranges = np.exp(-_SLOPE * rays[:, 1])
        if len(key.corners.ids):  # as far as the neighbours in the picture
            apart = np.linalg.norm(corners.pixels[:, None] - key.corners.pixels, axis=2)
            known = np.linalg.norm(self.seen_from(key), axis=1)
            ranges = np.median(known[np.argsort(apart, axis=1)[:, :7]], axis=1)
            ranges = np.clip(ranges, np.median(known) / 3, np.median(known) * 3)
        ranges[near] = self._K[0, 0] * self._baseline_m / disparities[near] / rays[near, 2]
        R, centre = key.T_world_camera[:3, :3], key.T_world_camera[:3, 3]
        new = np.zeros(len(ranges), _POINT)
        new["id"], new["origin"], new["range"] = corners.ids, centre, ranges
        new["xyz"] = centre + ranges[:, None] * rays @ R.T
        self._points = np.concatenate([self._points, new])


def _gaussians(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each point's prior, as a mean and a root of its information."""
    offset = points["xyz"] - points["origin"]
    distance, ray = np.linalg.norm(offset, axis=1, keepdims=True), poses.unit(offset)
    aim = points["xyz"] - offset * np.log(distance / points["range"][:, None])
    weak = ray[:, :, None] * ray[:, None] + 0.01 * np.eye(3)
    weak /= (_LOG_RANGE_SIGMA * distance[..., None]) ** 2
    information = points["information"] + weak
    mean = np.linalg.solve(information, (points["pull"] + np.matvec(weak, aim))[..., None])
    return mean[..., 0], np.linalg.cholesky(information).mT
