"""The head's path, from one camera or from a rectified pair with an IMU."""

from collections.abc import Callable
from dataclasses import dataclass, field

import cv2
import numpy as np

from egoverse.geometry import cameras, poses, resampling
from egoverse.tracking import bundle, features
from egoverse.tracking.bundle import Bundle, Keyframe, in_camera
from egoverse.tracking.features import NO_CORNERS, Corners, CornerTracker
from egoverse.tracking.imu import Imu
from egoverse.tracking.inertial import Inertial
from egoverse.tracking.views import rays_of

MIN_CORNERS = 12
_WINDOW, _INERTIAL_WINDOW = (8, 0.29), (10, 0.19)
"""How many keyframes, and the seconds between them. An IMU needs more to know its velocity."""
_MIN_KEPT = 0.7
"""Losing more of a keyframe's corners than this leaves calls for the next one."""
_FAR_OFF_PX = 20.0
"""Smaller misses may be parallax, so bundle adjustment is left to judge them."""
_MAX_JOLT = 70.0
"""In radians a second squared. A harder one is a cut within one scene, or a knock."""
_MAX_BLIND_S = 0.5
"""For how long an IMU may carry the pose alone."""
_MIN_STRETCH_S, _MIN_STRETCH_FRAMES = 0.3, 4


@dataclass
class Stretch:
    """Frames tracked without a break, with an origin (and, for one camera, a unit) of their own."""

    start: int
    end: int
    down: np.ndarray = field(default_factory=lambda: np.zeros(3))
    """A multiple of gravity's direction, or zero where that is unknown."""


class Odometry:
    """Give it each frame in turn, then call `finish`.

    `on_settled` gets each keyframe once it is final, with its points in the camera's frame.
    """

    def __init__(
        self,
        K: np.ndarray,
        times_s: np.ndarray,
        on_settled: Callable[[Keyframe, np.ndarray], None],
        baseline_m: float = 0.0,
        imu: Imu | None = None,
        readout_s: tuple[float, float] = (0.0, 0.0),
    ) -> None:
        self.poses = np.full((len(times_s), 7), np.nan)
        """`T_world_camera`; NaN where tracking is lost."""
        self.stretches: list[Stretch] = []
        self.blank = np.zeros(len(times_s), bool)
        """The frames with too little texture to start from."""
        self._K, self._times_s, self._on_settled = K, times_s, on_settled
        self._baseline_m, self._imu, self._readout_s = baseline_m, imu, np.array(readout_s)
        self._window, self._keyframe_s = _INERTIAL_WINDOW if imu else _WINDOW
        self._frame = -1
        self._reset()

    def add(self, picture: np.ndarray, mask: np.ndarray, right: np.ndarray | None = None) -> bool:
        """Take a grey picture, its background and a pair's right picture. True for a keyframe."""
        self._frame += 1
        (self._continue if self._bundle.keyframes else self._start)(picture, mask, right)
        return any(key.frame == self._frame for key in self._bundle.keyframes)

    @property
    def corners(self) -> Corners:
        """Those of the latest frame, where its picture shows them."""
        return self._tracker.corners

    def finish(self) -> None:
        """End the present stretch."""
        if self._bundle.keyframes:
            stretch = self.stretches[-1]
            times = self._times_s[stretch.start : stretch.end]
            if len(times) < _MIN_STRETCH_FRAMES or times[-1] - times[0] < _MIN_STRETCH_S:
                self.poses[stretch.start : stretch.end] = np.nan
                self.stretches.pop()
            else:
                while self._bundle.keyframes:
                    self._settle()
        self._reset()

    def _reset(self) -> None:
        mount = self._imu.T_imu_camera if self._imu else np.eye(4)
        self._bundle, self._tracker = (
            Bundle(self._K, self._baseline_m, mount),
            CornerTracker(self._K),
        )
        self._inertial: Inertial | None = None
        self._T, self._spin = np.eye(4), np.full((3, 1), np.nan)
        self._adjusted: dict[int, np.ndarray] = {}

    def _start(self, picture: np.ndarray, mask: np.ndarray, right: np.ndarray | None) -> None:
        self._tracker.advance(picture, mask)
        self._seen_s = self._times_s[self._frame]
        self._add_keyframe(right)
        if len(self._tracker.corners.ids) < MIN_CORNERS:
            self.blank[self._frame] = True
            self._reset()
            return
        self.poses[self._frame] = poses.IDENTITY
        self.stretches.append(Stretch(self._frame, self._frame + 1))
        if self._imu:
            self._inertial = Inertial(self._imu, self._bundle.keyframes[0])

    def _continue(self, picture: np.ndarray, mask: np.ndarray, right: np.ndarray | None) -> None:
        key, now = self._bundle.keyframes[-1], self._times_s[self._frame]
        T = self._follow(picture, mask)
        seen = len(self._tracker.corners.ids)
        if seen >= MIN_CORNERS:
            self._seen_s = now
        elif (
            self._inertial
            and key.frame > self.stretches[-1].start
            and now - self._seen_s < _MAX_BLIND_S
        ):
            T = self._inertial.predict(key, now)
        else:
            self.finish()  # this frame stays masked, and the next one starts afresh
            return
        self._T = T
        self.poses[self._frame] = poses.from_matrix(T)
        self.stretches[-1].end = self._frame + 1
        if now - key.time_s > self._keyframe_s or seen < max(
            _MIN_KEPT * len(key.corners.ids), 2 * MIN_CORNERS
        ):
            self._add_keyframe(right)

    def _follow(self, picture: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """Move the corners on, keep those that agree on a pose, and give that pose."""
        self._tracker.advance(picture, mask)
        if self._readout_s.any() and self._frame == self.stretches[-1].start + 1:
            # Only now is it known how fast the first picture turned.
            self._bundle.observe_again(self._at_once(self._bundle.keyframes[0].corners))
        T = self._T.copy()
        T[:3, :3] @= self._tracker.step.T
        corners = self._tracker.corners
        good = np.zeros(len(corners.ids), bool)
        if len(good) >= MIN_CORNERS:
            dt = self._times_s[self._frame] - self._times_s[self._frame - 1]
            a, b = self._bundle.keyframes[-2:][0], self._bundle.keyframes[-1]
            if a is not b:
                T[:3, 3] += (
                    (b.T_world_camera - a.T_world_camera)[:3, 3] * dt / (b.time_s - a.time_s)
                )
            T, misses = _locate(
                self._K, self._bundle.points(corners.ids), self._at_once(corners), T, dt
            )
            good = (misses < _FAR_OFF_PX) & (np.median(misses) < _FAR_OFF_PX / 3)
            spin = cv2.Rodrigues(self._T[:3, :3].T @ T[:3, :3])[0] / dt
            jolt = np.linalg.norm(spin - self._spin)  # NaN at a stretch's start
            good &= not jolt > _MAX_JOLT * max(dt, 1 / 30)
            self._spin = spin
        self._tracker.corners = corners.where(good)
        return T

    def _add_keyframe(self, right: np.ndarray | None) -> None:
        right = None if right is None else features.flattened(right)
        corners, keys = self._tracker.corners, self._bundle.keyframes
        key = Keyframe(self._frame, self._times_s[self._frame], self._T, NO_CORNERS)
        keys.append(key)
        if len(keys) > 1:
            depths = in_camera(self._T, self._bundle.points(corners.ids))[:, 2]
            self._bundle.observe(self._at_once(corners), self._disparities(right, corners, depths))
            if right is None:
                self._bundle.triangulate()
            graph, values = self._bundle.problem()
            if self._inertial:
                self._inertial.add_to(graph, values, keys)
            values = bundle.optimise(graph, values, 3)
            self._bundle.accept(values)
            if self._inertial:
                self._inertial.accept(values, keys)
        self._T = key.T_world_camera
        self._tracker.corners = corners.where(np.isin(corners.ids, key.corners.ids))
        self._adjusted[key.frame] = poses.from_matrix(self._T)
        self._tracker.rekey()
        new = self._tracker.corners.where(slice(len(key.corners.ids), None))
        self._bundle.observe(
            self._at_once(new), self._disparities(right, new, np.ones(len(new.ids)))
        )
        if len(keys) == self._window:
            self._settle()

    def _at_once(self, corners: Corners) -> Corners:
        """Where they would be if all of the picture were read at one moment."""
        if not self._readout_s.any() or not self._frame:
            return corners
        dt = self._times_s[self._frame] - self._times_s[self._frame - 1]
        spin, rays = cv2.Rodrigues(self._tracker.step)[0].T / dt, rays_of(self._K, corners.pixels)
        lags = features.row_times_s(self._K, corners.pixels, self._readout_s)[:, None]
        return corners._replace(pixels=cameras.project(self._K, rays - lags * np.cross(spin, rays)))

    def _disparities(
        self, right: np.ndarray | None, corners: Corners, depths: np.ndarray
    ) -> np.ndarray:
        if right is None:
            return np.full(len(depths), np.nan)
        guess = self._K[0, 0] * self._baseline_m / np.maximum(depths, 0.1)
        return self._tracker.disparities(right, corners.pixels, guess)

    def _settle(self) -> None:
        """Make the oldest keyframe final, and bend the frames after it to meet the next one."""
        a, *later = self._bundle.keyframes
        self._on_settled(a, self._bundle.seen_from(a))
        rows = slice(a.frame + 1, later[0].frame if later else self.stretches[-1].end)
        first = poses.from_matrix(a.T_world_camera)
        bent = poses.compose(
            poses.compose(first, poses.inverse(self._adjusted.pop(a.frame))), self.poses[rows]
        )
        if later:
            b = later[0]
            change = poses.compose(
                poses.from_matrix(b.T_world_camera), poses.inverse(self.poses[b.frame])
            )
            share = (self._times_s[rows] - a.time_s) / (b.time_s - a.time_s)
            bent = resampling.interpolate(
                bent, poses.compose(change, self.poses[rows]), share, pose=True
            )
        self.poses[a.frame], self.poses[rows] = first, bent
        if self._inertial:
            self.stretches[-1].down += self._inertial.down
        self._bundle.retire()


def _locate(
    K: np.ndarray, points: np.ndarray, corners: Corners, T: np.ndarray, dt: float
) -> tuple[np.ndarray, np.ndarray]:
    """The pose near `T` that sees `points` at `corners`, and by how many pixels each misses.

    Unlike plain PnP it prefers turning to moving, where the pixels cannot tell them apart.
    """
    R, origin = T[:3, :3].T, T[:3, 3]
    offsets, motion = (points - origin) @ R.T, np.zeros(6)
    reach = bundle.SPEED_SIGMA * np.median(np.linalg.norm(offsets, axis=1)) * max(dt, 0.01)
    prior = np.diag([1e-6] * 3 + [(bundle.PIXEL_SIGMA / reach) ** 2] * 3)
    for _ in range(4):
        found, J = cv2.projectPoints(offsets, motion[:3], motion[3:], K, None)
        errors = corners.misses(found.reshape(-1, 2))
        J = (corners.roots @ J[:, :6].reshape(-1, 2, 6)).reshape(-1, 6)
        misses = np.linalg.norm(errors, axis=1)
        weights = np.repeat(1 / (1 + (misses / max(np.median(misses), bundle.PIXEL_SIGMA)) ** 2), 2)
        motion -= np.linalg.solve(
            (J.T * weights) @ J + prior, J.T @ (weights * errors.ravel()) + prior @ motion
        )
    located = np.eye(4)
    located[:3, :3] = (cv2.Rodrigues(motion[:3])[0] @ R).T
    located[:3, 3] = origin - located[:3, :3] @ motion[3:]
    return located, misses
