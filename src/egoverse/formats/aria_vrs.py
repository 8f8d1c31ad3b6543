"""A Project Aria recording, through projectaria-tools. Its location streams are never read."""

import os
import resource
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any

import cv2
import numpy as np

from egoverse.embodiments import published
from egoverse.errors import DataError
from egoverse.extras import needs_extra
from egoverse.formats.timeline import Segments
from egoverse.geometry import poses
from egoverse.paths import exists

SIZE_WH, K = published.FRONT_CAMERAS["aria"]

_RGB = "camera-rgb"
_POSES, _HANDS, _GAZE = "vio_high_frequency", "handtracking", "eyegaze"
_IMUS = ("imu-right", "imu-left")
_GEN1_RGB_UPRIGHT = np.array([[0.0, 1, 0], [-1, 0, 0], [0, 0, 1]])  # its sensor lies on its side
_GRID_PX = 8
_BLOCK_ROWS = 1000
_OUTPUT = threading.Lock()
_ROOM_BYTES, _USAGE = 512 << 20, Path("/proc/self/statm")


@contextmanager
def _quiet(log: IO[bytes] | None = None) -> Iterator[None]:
    """The library logs dozens of lines from C++, and has no switch for them."""
    with _OUTPUT, Path(os.devnull).open("wb") as nowhere, ExitStack() as stack:
        for descriptor in (1, 2):
            stack.callback(os.close, saved := os.dup(descriptor))
            stack.callback(os.dup2, saved, descriptor)
            os.dup2((log or nowhere).fileno(), descriptor)
        yield


@contextmanager
def _growing_by(most_bytes: int) -> Iterator[None]:
    """The library allocates whatever a damaged header declares. Only Linux can stop it."""
    before = soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if exists(_USAGE):
        limit = int(_USAGE.read_text().split()[5]) * resource.getpagesize() + most_bytes
        if soft == resource.RLIM_INFINITY or limit < soft:
            resource.setrlimit(resource.RLIMIT_DATA, (limit, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)


def _open(path: Path) -> Any:
    with needs_extra("aria", last_python=(3, 12)):
        from projectaria_tools.core import data_provider

    with tempfile.TemporaryFile() as log:
        provider, room = None, _ROOM_BYTES + path.stat().st_size
        with _quiet(log), _growing_by(room), suppress(RuntimeError, ValueError, MemoryError):
            provider = data_provider.create_vrs_data_provider(os.fsencode(path))
        log.seek(0)
        # The library reads what is left of a file that was cut short, and says so only in its log.
        if b"beyond the end of the file" in log.read():
            raise DataError(f"{path.name} is truncated: its index lists records past its end")
    if provider is None:
        raise DataError(f"{path.name} is truncated, or is not an Aria recording")
    return provider


class Vrs:
    def __init__(self, path: Path) -> None:
        self._name, self._provider = path.name, _open(path)
        label_of = self._provider.get_label_from_stream_id
        with _quiet():
            self._streams = {label_of(id): id for id in self._provider.get_all_streams()}
            calibration = self._provider.get_device_calibration()
        self._camera = calibration and calibration.get_camera_calib(_RGB)
        if not self._count(_RGB) or not self._camera:
            raise DataError(f"{path.name} has no calibrated RGB frames")
        self.generation = 2 if self._provider.get_device_version().name == "Gen2" else 1
        self._R_rgb_upright = np.eye(3) if self.generation == 2 else _GEN1_RGB_UPRIGHT
        self.has_poses, self.has_hands, self.has_gaze = (
            self._count(label) > 0 for label in (_POSES, _HANDS, _GAZE)
        )

    @property
    def recorded_at(self) -> datetime | None:
        metadata = self._provider.get_metadata()
        seconds = metadata.start_time_epoch_sec if metadata else 0
        return datetime.fromtimestamp(seconds, UTC) if 1e9 < seconds < 1e10 else None

    @property
    def T_device_camera(self) -> np.ndarray:
        """The pose of the upright pinhole camera of `pictures`."""
        T = self._camera.get_transform_device_camera().to_matrix()
        T[:3, :3] = T[:3, :3] @ self._R_rgb_upright
        return poses.from_matrix(T)

    def stamps_ns(self) -> np.ndarray:
        """Each RGB frame's time on the device's clock."""
        from projectaria_tools.core.sensor_data import TimeDomain

        with _quiet():
            return np.array(
                self._provider.get_timestamps_ns(self._streams[_RGB], TimeDomain.DEVICE_TIME)
            )

    def raw_pictures(self) -> Iterator[np.ndarray]:
        for frame in range(self._count(_RGB)):
            try:
                with _quiet():
                    image, _ = self._provider.get_image_data_by_index(self._streams[_RGB], frame)
                rgb = image.to_numpy_array() if image.is_valid() else None
            except (RuntimeError, ValueError):
                rgb = None
            if rgb is None:
                raise DataError(f"{self._name} is truncated or damaged at RGB frame {frame}")
            yield rgb

    def rectifier(self) -> Callable[[np.ndarray], np.ndarray]:
        """What turns a raw picture into the published corpus's upright pinhole picture."""
        # The lens is smooth, so a coarse grid of its projections is exact to well under a pixel.
        us, vs = (np.arange(0, n + _GRID_PX, _GRID_PX) for n in SIZE_WH)
        rays = np.array([[(u, v, 1) for u in us] for v in vs]) @ np.linalg.inv(K).T
        grid = np.apply_along_axis(self._camera.project_no_checks, 2, rays @ self._R_rgb_upright.T)
        pixels = _spread(_spread(grid, SIZE_WH[1]).swapaxes(0, 1), SIZE_WH[0]).swapaxes(0, 1)
        # Sampling a much larger picture would alias, so average it down first.
        shrink = 2 ** max(int(np.log2(self._camera.get_focal_lengths()[0] / K[0, 0] / 1.5)), 0)
        xs, ys = np.ascontiguousarray((pixels.transpose(2, 0, 1) + 0.5) / shrink - 0.5, np.float32)

        def rectify(raw: np.ndarray) -> np.ndarray:
            if shrink > 1:
                raw = cv2.resize(
                    raw, None, fx=1 / shrink, fy=1 / shrink, interpolation=cv2.INTER_AREA
                )
            return cv2.remap(raw, xs, ys, cv2.INTER_LINEAR)

        return rectify

    def pose_rows(self, worlds: Segments) -> Iterator[np.ndarray]:
        """Blocks of time, `T_world_device` and the number of its world, from on-device tracking."""

        def row(pose: Any) -> list[float]:
            qw, qx, qy, qz, x, y, z = pose.transform_odometry_device.to_quat_and_translation()[0]
            x = x if pose.quality_score > 0 else np.nan
            return [x, y, z, qw, qx, qy, qz, worlds.number(pose.session_uid)]

        return self._rows(_POSES, self._provider.get_vio_high_freq_data_by_index, row)

    def hand_rows(self) -> Iterator[np.ndarray]:
        """Blocks of time, then for each hand a confidence and 21 points in the device's frame."""

        def row(hands: Any) -> np.ndarray:
            values = np.full((2, 64), -1.0)
            for slot, hand in zip(values, (hands.left_hand, hands.right_hand), strict=True):
                if hand is not None:
                    slot[0], slot[1:] = hand.confidence, np.ravel(hand.landmark_positions_device)
            return values.ravel()

        return self._rows(_HANDS, self._provider.get_hand_pose_data_by_index, row)

    def gaze_rows(self) -> Iterator[np.ndarray]:
        def row(gaze: Any) -> list[float]:
            return [gaze.yaw, gaze.pitch, gaze.depth] if gaze.combined_gaze_valid else [np.nan] * 3

        return self._rows(_GAZE, self._provider.get_eye_gaze_data_by_index, row)

    def angular_velocity(self, times_s: np.ndarray) -> np.ndarray:
        """(N, 3): the gyroscope's nearest readings in the device's frame; NaN where it has none."""
        from projectaria_tools.core.sensor_data import TimeDomain, TimeQueryOptions

        rates = np.full((len(times_s), 3), np.nan)
        label = next(filter(self._count, _IMUS), None)
        imu = label and self._provider.get_device_calibration().get_imu_calib(label)
        if not label or not imu:
            return rates
        with _quiet():
            for rate, time_s in zip(rates, times_s, strict=True):
                sample = self._provider.get_imu_data_by_time_ns(
                    self._streams[label],
                    round(time_s * 1e9),
                    TimeDomain.DEVICE_TIME,
                    TimeQueryOptions.CLOSEST,
                )
                if sample.gyro_valid and abs(sample.capture_timestamp_ns / 1e9 - time_s) < 0.01:
                    rate[:] = imu.raw_to_rectified_gyro(sample.gyro_radsec)
        return rates @ imu.get_transform_device_imu().to_matrix()[:3, :3].T

    def _rows(
        self, label: str, read: Callable[[Any, int], Any], row: Callable[[Any], Any]
    ) -> Iterator[np.ndarray]:
        stream, count = self._streams[label], self._count(label)
        for start in range(0, count, _BLOCK_ROWS):
            try:
                with _quiet():
                    samples = [
                        read(stream, i) for i in range(start, min(start + _BLOCK_ROWS, count))
                    ]
            except (RuntimeError, ValueError) as error:
                raise DataError(f"the {label} stream of {self._name} is damaged: {error}") from None
            yield np.array([[s.tracking_timestamp.total_seconds(), *row(s)] for s in samples])

    def _count(self, label: str) -> int:
        return self._provider.get_num_data(self._streams[label]) if label in self._streams else 0


def _spread(grid: np.ndarray, size: int) -> np.ndarray:
    """Linear interpolation of the first axis, from every `_GRID_PX` pixels to each."""
    cell, share = np.divmod(np.arange(size), _GRID_PX)
    return grid[cell] + (grid[cell + 1] - grid[cell]) * (share / _GRID_PX)[:, None, None]
