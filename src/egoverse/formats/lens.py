"""A camera's calibration as a partner writes it, and removing its distortion."""

from collections.abc import Callable
from typing import Any, Literal, Self

import cv2
import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from egoverse.config import Config
from egoverse.episode.pictures import MAX_SIDE_PX
from egoverse.errors import DataError
from egoverse.geometry import cameras


class Pinhole(Config):
    """For an upright picture of this size."""

    width: int = Field(gt=0, le=MAX_SIDE_PX)
    height: int = Field(gt=0, le=MAX_SIDE_PX)
    fx: PositiveFloat
    fy: PositiveFloat
    cx: float
    cy: float

    def matrix(self, size_wh: tuple[int, int]) -> np.ndarray:
        """The intrinsics of the whole picture, brought to another size."""
        if abs(self.width * size_wh[1] / (self.height * size_wh[0]) - 1) > 0.02:
            raise DataError(
                f"the calibration is for pictures of {self.width} x {self.height}, but these "
                f"have the shape of {size_wh[0]} x {size_wh[1]} when upright"
            )
        K = cameras.pinhole(self.fx, self.fy, self.cx, self.cy)
        return cameras.rescale(K, (self.width, self.height), size_wh)


def pinhole_fields(K: np.ndarray, size_wh: tuple[int, int]) -> dict[str, Any]:
    """A camera matrix as the fields of a `Pinhole`."""
    (fx, _, cx), (_, fy, cy), _ = K.tolist()
    return {"width": size_wh[0], "height": size_wh[1], "fx": fx, "fy": fy, "cx": cx, "cy": cy}


class Lens(Pinhole):
    model: Literal["pinhole", "fisheye"] = "pinhole"
    distortion: tuple[float, ...] = ()
    """As in OpenCV: k1, k2, p1, p2 and up to k6 for a pinhole; k1 to k4 for a fisheye."""

    @model_validator(mode="after")
    def _known_length(self) -> Self:
        lengths = (4,) if self.model == "fisheye" else (0, 4, 5, 8)
        if len(self.distortion) not in lengths:
            raise ValueError(
                f"a {self.model} lens has {' or '.join(map(str, lengths))} distortion values"
            )
        return self

    def undistorter(self, size_wh: tuple[int, int]) -> Callable[[np.ndarray], np.ndarray] | None:
        """What makes pictures of that size fit `matrix`; None if they already do."""
        if self.model == "pinhole" and not any(self.distortion):
            return None
        K, D = self.matrix(size_wh), np.array(self.distortion)
        module = cv2.fisheye if self.model == "fisheye" else cv2
        maps = module.initUndistortRectifyMap(K, D, np.eye(3), K, size_wh, cv2.CV_16SC2)
        return lambda rgb: cv2.remap(rgb, maps[0], maps[1], cv2.INTER_LINEAR)
