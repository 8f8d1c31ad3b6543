"""A phone's video or a rig's pair, as the pinhole frames that the tracker works on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from egoverse.episode.video_read import Video, usual_rate
from egoverse.errors import DataError
from egoverse.tracking import features
from egoverse.tracking.following import Frame
from egoverse.tracking.imu import Imu
from egoverse.tracking.optics import WORKING_SIDE, Optics, Rectifier, resized, shrunk

MIN_SIDE_PX = 120
_RATES = (1, 1000)


def _frame_times(videos: tuple[Video, ...]) -> np.ndarray:
    """The times that the videos share, from the first frame on."""
    times, *others = (video.times_s() for video in videos)
    name = videos[0].path.name
    if min(videos[0].size_wh) < MIN_SIDE_PX:
        raise DataError(
            f"the video {name} is under {MIN_SIDE_PX} pixels high or wide: too small to track"
        )
    if not (np.diff(times) > 0).all():
        raise DataError(f"the video {name} has two frames with one time")
    if len(times) < 2:
        raise DataError(f"the video {name} is a single picture")
    if not _RATES[0] <= (rate := usual_rate(times)) <= _RATES[1]:
        raise DataError(
            f"the video {name} has {rate:g} frames a second, and tracking needs "
            f"{_RATES[0]} to {_RATES[1]:,}"
        )
    for video, other in zip(videos[1:], others, strict=True):
        if video.size_wh != videos[0].size_wh or len(other) != len(times):
            raise DataError(
                f"the two videos differ: {name} has {len(times)} frames of {videos[0].size_wh}, "
                f"and {video.path.name} has {len(other)} of {video.size_wh}"
            )
        if (apart := np.abs(other - other[0] - times + times[0]).max()) > 0.005:
            raise DataError(
                f"the two videos are not in step: their frames are up to {apart:.3f} s apart"
            )
    return times - times[0]


@dataclass(frozen=True)
class Footage:
    videos: tuple[Video, ...]
    times_s: np.ndarray
    rectifier: Rectifier
    imu: Imu | None = None
    """With `T_imu_camera` for the rectified camera."""
    readout_s: tuple[float, float] = (0.0, 0.0)
    """How long a rolling shutter takes from left to right, and from top to bottom."""
    self_calibrated: tuple[str, ...] = ()
    """The parts of the camera that were found from the video itself."""

    @classmethod
    def single(cls, video: Video, lens: Optics) -> Self:
        times_s = _frame_times((video,))
        return cls((video,), times_s, Rectifier.single(lens, shrunk(video.size_wh, WORKING_SIDE)))

    @classmethod
    def pair(
        cls,
        videos: tuple[Video, Video],
        lenses: Sequence[Optics],
        T_left_right: np.ndarray,
        imu: Imu | None,
    ) -> Self:
        times_s, size = _frame_times(videos), shrunk(videos[0].size_wh, WORKING_SIDE)
        rectifier = Rectifier.pair(lenses[0], lenses[1], T_left_right, size)
        if imu:
            T_imu_rectified = imu.T_imu_camera.copy()
            T_imu_rectified[:3, :3] @= rectifier.R_left_rectified
            imu = replace(imu, T_imu_camera=T_imu_rectified)
        return cls(videos, times_s, rectifier, imu)

    def matrix(self, size_wh: tuple[int, int]) -> np.ndarray:
        return resized(self.rectifier.K, self.rectifier.size_wh, size_wh)

    @property
    def corner_matrix(self) -> np.ndarray:
        """For the grey pictures in which corners are followed."""
        return self.matrix(shrunk(self.rectifier.size_wh, features.LONG_SIDE))

    def frames(self) -> Iterator[Frame]:
        streams = [video.frames(self.rectifier.size_wh) for video in self.videos]
        for index in range(len(self.times_s)):
            shown = [next(stream, None) for stream in streams]
            pictures = tuple(item[1] for item in shown if item)
            if len(pictures) < len(streams):
                name = self.videos[shown.index(None)].path.name
                raise DataError(
                    f"the video {name} is damaged: "
                    f"only {index} of its {len(self.times_s)} frames decode"
                )
            yield Frame(self.rectifier(pictures))
