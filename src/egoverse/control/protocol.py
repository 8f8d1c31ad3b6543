"""openpi's messages: msgpack maps, in which an array is a map of its own. See docs/serving.md."""

from typing import Any

import numpy as np

from egoverse.embodiments.kinematics import Kinematics
from egoverse.errors import UsageError
from egoverse.extras import needs_extra
from egoverse.geometry import poses

with needs_extra("robot"):
    import msgpack

KEY_VARIABLE = "EGOVERSE_POLICY_KEY"
MAX_MESSAGE_BYTES = 128 << 20
MAX_ITEMS = 4096
"""In one list or map. Arrays travel as bytes, and do not count."""
MAX_CONTAINERS = 256


def pack(message: dict[str, Any]) -> bytes:
    return msgpack.packb(message, default=_from_array)


def unpack(data: bytes) -> dict[str, Any]:
    containers = 0

    def count(value: Any) -> Any:
        nonlocal containers
        if (containers := containers + 1) > MAX_CONTAINERS:
            raise ValueError(f"it has more than {MAX_CONTAINERS} lists and maps")
        return value

    try:
        message = msgpack.unpackb(
            data,
            object_hook=lambda fields: _to_array(count(fields)),
            list_hook=count,
            max_array_len=MAX_ITEMS,
            max_map_len=MAX_ITEMS,
        )
    except (
        ValueError,
        TypeError,
        KeyError,
        OverflowError,
        SyntaxError,
        msgpack.UnpackException,
    ) as error:
        raise UsageError(f"the message is not msgpack with openpi's arrays ({error})") from None
    if not isinstance(message, dict):
        raise UsageError(f"the message is a {type(message).__name__}, not a map")
    return message


def _from_array(array: np.ndarray) -> dict[bytes, Any]:
    parts = {b"data": array.tobytes(), b"dtype": array.dtype.str, b"shape": array.shape}
    return {b"__ndarray__": True, **parts}


def _to_array(fields: dict[Any, Any]) -> Any:
    if b"__npgeneric__" in fields:
        return fields[b"data"]
    if b"__ndarray__" in fields:  # frombuffer refuses object arrays
        return np.frombuffer(fields[b"data"], np.dtype(fields[b"dtype"])).reshape(fields[b"shape"])
    return fields


def geometry(kinematics: Kinematics) -> list[float]:
    """Where the hands and the front camera are in the arms' bases, at a fixed joint vector.

    A client and a server compare this, to find out that their configs or calibrations differ.
    """
    joints = np.full(len(kinematics.home), 0.3)
    tools = kinematics.forward(joints)
    frames = np.stack([tools.poses, kinematics.front_camera(joints)])
    in_bases = poses.to_matrix(kinematics.robot.in_bases(frames))
    return [*in_bases[..., :3, :].ravel().tolist(), *tools.hands.ravel().tolist()]
