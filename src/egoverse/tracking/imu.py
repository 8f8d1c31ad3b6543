"""An inertial unit's samples."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.integrate import cumulative_trapezoid

from egoverse.errors import DataError

GRAVITY = 9.81
_MAX_GAP_S = 0.1
_MAX_OFFSET_S = 0.5
_MAX_RAD_PER_S, _MAX_M_PER_S2 = 70, 32 * GRAVITY


@dataclass(frozen=True)
class Imu:
    times_s: np.ndarray
    """On the video's clock."""
    gyro: np.ndarray
    """(N, 3), in radians a second."""
    accel: np.ndarray
    """(N, 3), in metres a second squared, gravity included."""
    T_imu_camera: np.ndarray
    """4 x 4, for the left camera."""

    def check(self, start_s: float, end_s: float) -> None:
        """Refuse samples that cannot be those of a video of this span."""
        times = self.times_s
        if len(times) < 2 or not (np.diff(times) > 0).all():
            raise DataError("the IMU table needs at least two rows, with rising times")
        if times[0] > start_s + _MAX_OFFSET_S or times[-1] < end_s - _MAX_OFFSET_S:
            raise DataError(
                f"the IMU table covers {times[0]:.2f} to {times[-1]:.2f} s, "
                f"but the video runs from {start_s:.2f} to {end_s:.2f} s"
            )
        if (gap := np.diff(times)).max() > _MAX_GAP_S:
            raise DataError(
                f"the IMU table has no rows for {gap.max():.2f} s after {times[gap.argmax()]:.2f} s"
            )
        sizes = np.abs(np.hstack([self.gyro / _MAX_RAD_PER_S, self.accel / _MAX_M_PER_S2]))
        if len(wild := np.flatnonzero((sizes > 1).any(axis=1))):
            raise DataError(
                f"the IMU table has a value beyond any IMU's range at {times[wild[0]]:.2f} s: "
                "it is damaged, or not in rad/s and m/s^2"
            )
        if abs((usual := np.median(np.linalg.norm(self.accel, axis=1))) / GRAVITY - 1) > 0.2:
            raise DataError(
                f"the IMU's accelerations are about {usual:.3g}: "
                "they must be in m/s^2, with gravity"
            )

    def steps(self, start_s: float, end_s: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The mean acceleration, the mean rate and the length of each step between two times."""
        first, last = np.searchsorted(self.times_s, (start_s, end_s))
        edges = np.unique([start_s, *self.times_s[first:last], end_s])
        near, middles = slice(max(first - 1, 0), last + 1), (edges[1:] + edges[:-1]) / 2
        samples = np.hstack([self.accel[near], self.gyro[near]])
        means = np.stack([np.interp(middles, self.times_s[near], c) for c in samples.T], axis=1)
        return means[:, :3], means[:, 3:], np.diff(edges)

    def synchronised(self, spans_s: np.ndarray, turns: np.ndarray) -> "Imu":
        """With the clock at which the gyroscope best matches the camera, or an error if none does.

        `turns` are the camera's own rotation vectors over the short (N, 2) `spans_s`.
        """
        near = self.times_s < spans_s.max(initial=0) + 2 * _MAX_OFFSET_S
        times, rates = self.times_s[near], self.gyro[near] @ self.T_imu_camera[:3, :3]
        angles = cumulative_trapezoid(rates, times, axis=0, initial=0)
        if len(turns) < 10:
            return self

        def felt(offset_s: float) -> np.ndarray:
            ends = [np.interp(spans_s + offset_s, times, angle) for angle in angles.T]
            return np.diff(ends, axis=2)[..., 0].T / np.diff(spans_s)

        def varying(rates: np.ndarray) -> float:  # a constant is the gyroscope's bias
            return float(np.median(np.linalg.norm(rates - np.median(rates, axis=0), axis=1)))

        seen = turns / np.diff(spans_s)
        offsets = np.arange(-_MAX_OFFSET_S, _MAX_OFFSET_S, 0.001)
        misses = [varying(felt(offset) - seen) for offset in offsets]
        if min(misses) > max(0.3 * varying(seen), np.radians(1)):
            raise DataError(
                "the gyroscope does not agree with the video: check that its rates are in rad/s, "
                f"that T_cam_imu is right, and that the clocks are within {_MAX_OFFSET_S} s"
            )
        if varying(felt(0) - seen) < 1.2 * min(misses) or min(misses) > 0.3 * varying(seen):
            return self  # no better, or the head is too still to tell
        return replace(self, times_s=self.times_s - offsets[np.argmin(misses)])
