"""Intrinsics and extrinsics, from each form that the attributes have had."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from egoverse.embodiments import Embodiment, published
from egoverse.episode.keys import FRONT
from egoverse.errors import DataError
from egoverse.geometry import cameras, poses

_VENDOR_FIELDS = (
    ("fl_x", "fl_y", "cx", "cy", "w", "h"),
    ("fx", "fy", "cx", "cy", "width", "height"),
)


def intrinsics(
    attrs: Mapping[str, Any], embodiment: Embodiment, camera: str, size_wh: tuple[int, int]
) -> np.ndarray | None:
    """The 3 x 3 matrix for pictures of `size_wh`, or None where nothing was recorded."""
    stored = attrs.get("intrinsics") or attrs.get("camera_intrinsics", attrs.get("intrinsics"))
    by_camera = isinstance(stored, Mapping) and "cx" not in stored
    if camera != FRONT:
        return check_intrinsics(stored[camera]) if by_camera and camera in stored else None
    rig = published.FRONT_CAMERAS.get(embodiment.rig or embodiment.family)
    if not stored and rig and "egoverse" not in attrs:
        return cameras.rescale(rig[1], rig[0], size_wh)
    if by_camera and stored:
        others = [name for name in stored if "wrist" not in name]
        named = [camera] * (camera in stored) + [name for name in others if "front" in name]
        stored = stored[(named + others)[0]] if others else None
    if stored is None:
        return None
    if isinstance(stored, Mapping) and stored:
        fields = next((names for names in _VENDOR_FIELDS if set(names) <= set(stored)), None)
        if fields is None:
            raise DataError(f"the intrinsics {dict(stored)} lack a focal length, centre or size")
        values = _numbers([stored[name] for name in fields], "intrinsics")
        if values.ndim != 1:
            raise DataError(f"the intrinsics {dict(stored)!r:.200} are not single numbers")
        *numbers, width, height = values
        K = check_intrinsics(cameras.pinhole(*numbers))
        if min(width, height) < 1:
            raise DataError(f"the intrinsics are for a picture of {width:g} x {height:g}")
        return cameras.rescale(K, (int(width), int(height)), size_wh)
    return check_intrinsics(stored)


def check_intrinsics(matrix: Any) -> np.ndarray:
    """The 3 x 3 part of a 3 x 3 or 3 x 4 camera matrix."""
    K = _numbers(matrix or [] if isinstance(matrix, Mapping) else matrix, "intrinsics")
    if not K.any():
        raise DataError("the intrinsics are empty")
    if K.shape not in ((3, 3), (3, 4)) or min(K[0, 0], K[1, 1]) <= 0 or K[2, :2].any():
        raise DataError(f"the intrinsics are not a camera matrix: {K.tolist()}")
    return K[:, :3]


def extrinsics(attrs: Mapping[str, Any], embodiment: Embodiment, side: str) -> np.ndarray | None:
    """A fixed front camera's pose in the frame of one arm's poses, or None if not recorded."""
    stored = attrs.get("extrinsics")
    if not stored and embodiment.family == published.EVA and "egoverse" not in attrs:
        stored = published.EVA_T_BASE_CAMERA
    if not stored:
        return None
    if not isinstance(stored, Mapping):
        raise DataError("the extrinsics must map an arm or a camera to a 4 x 4 matrix")
    matrix = stored.get(side, stored.get(FRONT))
    return None if matrix is None else poses.from_matrix(check_extrinsics(matrix))


def check_extrinsics(matrix: Any) -> np.ndarray:
    T = _numbers(matrix, "extrinsics")
    if (
        T.shape != (4, 4)
        or np.abs(T[:3, :3] @ T[:3, :3].T - np.eye(3)).max() > 1e-2
        or np.linalg.det(T[:3, :3]) < 0
        or np.abs(T[3] - (0, 0, 0, 1)).max() > 1e-6
    ):
        raise DataError(f"the extrinsics are not a rigid 4 x 4 transform: {T.tolist()}")
    return T


def _numbers(values: Any, what: str) -> np.ndarray:
    try:
        numbers = np.asarray(values, np.float64)
    except (TypeError, ValueError, OverflowError):
        numbers = np.array(np.nan)
    if not (np.abs(numbers) < 1e9).all():
        raise DataError(f"the {what} are not a table of finite numbers: {values!r:.200}")
    return numbers
