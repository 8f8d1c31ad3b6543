"""The mapping from another format's arrays to our signals, shared by HDF5 and LeRobot."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from egoverse.config import Config
from egoverse.embodiments import SIDES
from egoverse.embodiments.robot import Placement
from egoverse.episode import attributes, keys
from egoverse.errors import DataError
from egoverse.formats.lens import Pinhole
from egoverse.formats.screws import Screws, Vector
from egoverse.geometry import poses

Block = Mapping[str, np.ndarray]
"""Some frames of each array, by its name in the source."""

_SLICED = re.compile(r"(.+?)\s*\[\s*(\d+)\s*(?::\s*(\d+)\s*)?\]")
_SIDED = re.compile(r"(obs|cmd)_(ee_pose|wrist_pose|keypoints|gripper|fingertips|(hand_)?joints)")
_ROTATION_WIDTHS = {"wxyz": 4, "xyzw": 4, "ypr": 3, "rpy": 3, "rotvec": 3}


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


class Columns(Config):
    """Where one signal comes from."""

    source: Annotated[
        tuple[str, ...], BeforeValidator(_as_list), Field(min_length=1, max_length=100)
    ]
    """Arrays or their columns, such as `qpos[0:6]`, put side by side."""
    scale: float = 1.0
    """Turns the values (of a pose, the position) into metres or seconds."""
    degrees: bool = False
    rotation: Literal["wxyz", "xyzw", "ypr", "rpy", "rotvec"] | None = None
    """How a pose's rotation follows its position."""
    tool_rpy_deg: Vector = (0, 0, 0)
    """Our tool or camera axes, in the frame that the pose describes."""
    closed: float = 0.0
    open: float = 1.0
    """A gripper's readings."""
    valid: str | None = None
    """An array that is true where the row was measured."""

    @property
    def arrays(self) -> list[str]:
        matches = ((_SLICED.fullmatch(text), text) for text in (*self.source, self.valid) if text)
        return [match[1] if match else text for match, text in matches]

    def raw(self, block: Block) -> np.ndarray:
        return np.hstack([_select(block, text) for text in self.source])

    def read(self, key: str, block: Block) -> np.ndarray:
        """(N, D) values in our conventions."""
        values = self.raw(block)
        if keys.info(key).kind == "pose":
            return self._pose(key, values)
        if keys.split(key)[1] in ("obs_gripper", "cmd_gripper"):
            opening = (values - self.closed) / (self.open - self.closed)
            # A little past the ends is slack; far past them is for `validate` to refuse.
            return np.where(np.abs(opening - 0.5) <= 1, np.clip(opening, 0, 1), opening)
        return (np.radians(values) if self.degrees else values) * self.scale

    def measured(self, block: Block) -> np.ndarray | None:
        if self.valid is None:
            return None
        flags = _select(block, self.valid) > 0
        return flags[:, 0] if flags.shape[1] == 1 else flags

    def _pose(self, key: str, values: np.ndarray) -> np.ndarray:
        width = 3 + _ROTATION_WIDTHS[self.rotation or "wxyz"]
        if values.shape[1] != width:
            raise DataError(
                f"{key}: a pose in {self.rotation} has {width} columns, not {values.shape[1]}"
            )
        turn = np.radians(values[:, 3:]) if self.degrees and width == 6 else values[:, 3:]
        if self.rotation == "xyzw":
            turn = np.roll(turn, 1, axis=1)
        elif self.rotation in ("ypr", "rpy"):
            turn = poses.quat_from_euler(turn if self.rotation == "ypr" else turn[:, ::-1])
        elif self.rotation == "rotvec":
            angle = np.linalg.norm(turn, axis=1, keepdims=True)
            turn = np.hstack([np.cos(angle / 2), turn * np.sinc(angle / (2 * np.pi)) / 2])
        turn = poses.quat_multiply(turn, Placement(rpy_deg=self.tool_rpy_deg).pose[3:])
        return poses.join(values[:, :3] * self.scale, turn)


def _select(block: Block, text: str) -> np.ndarray:
    match = _SLICED.fullmatch(text)
    array = block[match[1] if match else text]
    if array.dtype.kind not in "biuf":
        raise DataError(f"{text} holds {array.dtype}, not numbers")
    values = array.reshape(len(array), -1).astype(np.float64)
    if not match:
        return values
    start, end = int(match[2]), int(match[3] or int(match[2]) + 1)
    if not start < end <= values.shape[1]:
        raise DataError(f"{text} is outside that array's {values.shape[1]} columns")
    return values[:, start:end]


def _as_columns(value: Any) -> Any:
    return {"source": value} if isinstance(value, str | list) else value


Signal = Annotated[Columns, BeforeValidator(_as_columns)]


class RobotMapping(Config):
    embodiment: str = ""
    """The robot's family, such as `eva`. The arms in use follow from the data."""
    fps: float | None = Field(None, ge=attributes.MIN_FPS, le=attributes.MAX_FPS)
    cameras: dict[str, str]
    """The source's pictures, by our camera names."""
    bgr: bool | Literal["compressed"] | None = None
    """Whether red and blue are exchanged in the pictures, or only in those that are not raw."""
    signals: dict[str, Signal] = Field(default_factory=dict)
    times: Signal | None = None
    zeros_are_missing: bool = False
    """Whether a row of zeros means that an arm was not recorded."""
    robot: str | None = None
    """`a`, `b`, `c` or a robot's config file, for poses and calibration that the data lacks."""
    kinematics: dict[str, Screws] = Field(default_factory=dict)
    intrinsics: dict[str, Pinhole] = Field(default_factory=dict)
    extrinsics: dict[Literal["left", "right", "front_1"], list[list[float]]] = Field(
        default_factory=dict
    )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if keys.FRONT not in self.cameras:
            raise ValueError(f"`cameras` needs {keys.FRONT}")
        if not self.embodiment and not self.robot:
            raise ValueError("give the robot's family as `embodiment`, or its config as `robot`")
        for key, columns in self.signals.items():
            side, name = keys.split(key)
            if name.startswith(("obs_", "cmd_")) and keys.info(key).unit == "not stated":
                raise ValueError(f"{key} is not one of our signals; docs/sources.md lists them")
            if not side and _SIDED.fullmatch(name):
                raise ValueError(f"{key} needs a side, as in {SIDES[1]}.{key}")
            if keys.info(key).kind == "pose" and not columns.rotation:
                raise ValueError(f"{key} needs a `rotation`: {', '.join(_ROTATION_WIDTHS)}")
            if columns.open == columns.closed:
                raise ValueError(f"{key}: `open` and `closed` must differ")
        return self

    @property
    def arrays(self) -> list[str]:
        """The numeric arrays that are read."""
        used = [*self.signals.values(), *filter(None, [self.times])]
        return list(dict.fromkeys(name for columns in used for name in columns.arrays))
