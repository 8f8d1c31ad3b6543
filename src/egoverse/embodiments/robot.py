"""A robot as data: its arms, hands, cameras and limits.

The robot frame has x forward, y left and z up. A *joint vector* holds, for each arm (left first),
its joints and then its hand: one gripper opening from 0 to 1, or the finger joints. A neck's
joints come last.
"""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from egoverse.config import Config, read_yaml
from egoverse.embodiments.layout import ActionLayout, Rotation
from egoverse.embodiments.names import SIDES, Embodiment
from egoverse.errors import UsageError, check_choice
from egoverse.geometry import cameras, poses
from egoverse.paths import is_file, user_path

BUILT_IN = Path(__file__).with_name("robots")
PRESETS = ("a", "b", "c")
FRONT = "front_1"
SIMULATED = "simulated"
"""The driver that needs no hardware."""

Vector = tuple[float, float, float]
Metres = Annotated[float, Field(ge=-100, le=100)]
Names = Annotated[tuple[str, ...], Field(min_length=1, max_length=256)]
Pixels = Annotated[int, Field(ge=1, le=8000)]


class Placement(Config):
    """A pose as in a URDF, with the angles in degrees."""

    xyz: tuple[Metres, Metres, Metres] = (0, 0, 0)
    rpy_deg: Vector = (0, 0, 0)

    @property
    def pose(self) -> np.ndarray:
        return poses.join(np.array(self.xyz), poses.quat_from_euler(np.radians(self.rpy_deg[::-1])))

    @property
    def matrix(self) -> np.ndarray:
        return poses.to_matrix(self.pose)

    @staticmethod
    def from_pose(pose: np.ndarray) -> "Placement":
        """Rounded to 0.01 mm and 0.001 degrees."""
        from scipy.spatial.transform import Rotation as Turn  # late: it takes 0.2 s to import

        angles = Turn.from_quat(pose[3:], scalar_first=True).as_euler("xyz", degrees=True)
        return Placement(xyz=pose[:3].round(5).tolist(), rpy_deg=angles.round(3).tolist())


class LinkFrame(Placement):
    """A frame fixed to a link of the model."""

    link: str


class Gripper(Config):
    width_m: float = Field(gt=0, le=2)
    """The gap between the jaws at an opening of 1."""


class Fingers(Config):
    """A dexterous hand: its driven joints, and the five tips from the thumb on."""

    joints: Names
    tips: tuple[LinkFrame, LinkFrame, LinkFrame, LinkFrame, LinkFrame]


class Chain(Config):
    """Some joints of a model. All its other joints stay at zero."""

    model: str
    """`arx5`, `g1`, or a URDF or MJCF file, relative to the config."""
    joints: Names
    home: tuple[float, ...]
    mount: Placement = Placement()
    """The model's root in the robot frame. Episodes store poses relative to it."""

    @model_validator(mode="after")
    def _one_value_for_each_joint(self) -> Self:
        if not len(self.home) == len(self.joints) == len(set(self.joints)):
            raise ValueError("`joints` must be distinct, and `home` needs one value for each")
        return self


class Arm(Chain):
    tool: LinkFrame
    """The frame of the arm's poses: z along the approach, y out of the palm."""
    grasp_m: Metres = 0.0
    """How far along the tool's z objects are held. The workspace limits this point."""
    gripper: Gripper | None = None
    fingers: Fingers | None = None

    @model_validator(mode="after")
    def _one_hand(self) -> Self:
        if (self.gripper is None) == (self.fingers is None):
            raise ValueError("an arm needs either `gripper` or `fingers`")
        return self


class Neck(Chain):
    """The joints that move the front camera."""

    link: str


class Camera(Config):
    size: tuple[Pixels, Pixels]
    """Width and height."""
    intrinsics: tuple[PositiveFloat, PositiveFloat, float, float] | None = None
    """fx, fy, cx, cy at that size, for an undistorted picture."""
    parent: Literal["robot", "neck", "left", "right"] = "robot"
    """What `pose` is relative to: the robot frame, the neck's link, or that side's tool."""
    pose: Placement = Placement()
    device: int | str | None = None
    """What OpenCV opens on a real robot, such as 0 or `/dev/video2`."""

    def matrix(self, size: tuple[int, int] | None = None) -> np.ndarray | None:
        """The intrinsics of the whole picture, brought to `size`."""
        if self.intrinsics is None:
            return None
        return cameras.rescale(cameras.pinhole(*self.intrinsics), self.size, size or self.size)


class Limits(Config):
    workspace: tuple[Vector, Vector]
    """The lowest and the highest corner of a box in the robot frame."""
    tool_m_s: PositiveFloat = 0.6
    tool_rad_s: PositiveFloat = 2.5
    joint_rad_s: PositiveFloat = 3.0
    gripper_per_s: PositiveFloat = 4.0
    lag_rad: PositiveFloat = 0.5
    """A real arm's joint this far from its command is blocked or unpowered, and ends the run."""

    @model_validator(mode="after")
    def _corners_in_order(self) -> Self:
        if not np.less(*self.workspace).all():
            raise ValueError("the workspace's first corner must be below its second on every axis")
        return self


class Driver(Config):
    """The `Robot` class that talks to the hardware."""

    name: str
    """`arx5`, `simulated`, or a class of your own as `package.module:Class`."""
    options: dict[str, Any] = Field(default_factory=dict)


class RobotConfig(Config):
    family: str = Field(pattern=r"^[a-z0-9][a-z0-9_-]*$")
    """The embodiment that its episodes carry, and that a policy is asked for."""
    rotation: Rotation = "6d"
    """How this robot's action vectors write rotations."""
    control_hz: float = Field(30, ge=5, le=500)
    arms: dict[Literal["left", "right"], Arm] = Field(min_length=1)
    neck: Neck | None = None
    cameras: dict[Annotated[str, Field(pattern=r"^\w[\w .-]*$")], Camera] = Field(max_length=16)
    limits: Limits
    calibration: dict[Literal["left", "right", "neck"], Placement] = Field(default_factory=dict)
    """The measured front camera, in each arm's base or on the neck's link. Overrides its `pose`."""
    driver: Driver | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        body = Embodiment.parse(self.family)
        if body.is_human or body.arms:
            raise ValueError(f"{self.family!r} cannot name a robot family; use a name like `eva`")
        if len({arm.fingers is None for arm in self.arms.values()}) > 1:
            raise ValueError("both arms need the same kind of hand")
        parent = "neck" if self.neck else "robot"
        if FRONT not in self.cameras or self.cameras[FRONT].parent != parent:
            raise ValueError(f"`cameras` needs {FRONT}, with `parent: {parent}`")
        if self.neck and any(arm.mount != self.neck.mount for arm in self.arms.values()):
            raise ValueError("with a neck, the arms and the neck must share one `mount`")
        if stray := set(self.calibration) - set(["neck"] if self.neck else self.arms):
            raise ValueError(f"`calibration` has {min(stray)}, which does not fit this robot")
        return self

    @property
    def sides(self) -> tuple[str, ...]:
        return tuple(side for side in SIDES if side in self.arms)

    def arm(self, side: str) -> Arm:
        check_choice("arm", side, self.sides)
        return self.arms["left" if side == "left" else "right"]

    @property
    def embodiment(self) -> str:
        """Such as `eva_bimanual`."""
        return self.family + ("_bimanual" if len(self.arms) == 2 else f"_{self.sides[0]}_arm")

    @property
    def layout(self) -> ActionLayout:
        fingers = self.arm(self.sides[0]).fingers
        return ActionLayout(self.rotation, "fingertips" if fingers else "gripper")

    @property
    def joint_names(self) -> tuple[str, ...]:
        """The entries of a joint vector, such as `left.joint1` and `left.gripper`."""
        names = []
        for side in self.sides:
            arm = self.arm(side)
            hand = arm.fingers.joints if arm.fingers else ("gripper",)
            names += [f"{side}.{name}" for name in (*arm.joints, *hand)]
        return (*names, *(f"neck.{name}" for name in (self.neck.joints if self.neck else ())))

    @property
    def mounts(self) -> np.ndarray:
        """(arms, 7): `T_robot_base` of each arm."""
        return np.array([self.arm(side).mount.pose for side in self.sides])

    @property
    def simulated(self) -> bool:
        return self.driver is not None and self.driver.name == SIMULATED

    @property
    def uncalibrated(self) -> list[str]:
        """The arms for which the front camera's pose is only nominal, and may be wrong."""
        if self.simulated:
            return []
        return [side for side in self.sides if not {side, "neck"} & set(self.calibration)]

    @property
    def rows(self) -> list[int]:
        """Where the arms are among an action vector's two sides."""
        return [SIDES.index(side) for side in self.sides]

    def in_bases(self, pose: np.ndarray) -> np.ndarray:
        """(..., arms, 7) poses of the robot frame, each in its arm's base."""
        return poses.compose(poses.inverse(self.mounts), pose)

    def encode(
        self, pose: np.ndarray, hands: np.ndarray, layout: ActionLayout | None = None
    ) -> np.ndarray:
        """Action vectors from (..., arms, 7) poses and hands. A missing arm is the identity."""
        both = np.zeros((*pose.shape[:-2], len(SIDES), 7 + hands.shape[-1]))
        both[..., :7] = poses.IDENTITY
        both[..., self.rows, :] = np.concatenate([pose, hands], axis=-1)
        return (layout or self.layout).encode(both[..., :7], both[..., 7:])

    def only(self, side: str) -> Self:
        """This robot with one arm, and without the other's wrist camera."""
        arm, other = self.arm(side), SIDES[side == "left"]
        kept = {name: camera for name, camera in self.cameras.items() if camera.parent != other}
        measured = {name: pose for name, pose in self.calibration.items() if name != other}
        update = {"arms": {side: arm}, "cameras": kept, "calibration": measured}
        return self.model_copy(update=update)


def robot_file(name: str | Path) -> Path:
    """The config of robot `a`, `b` or `c`, or the given file."""
    if str(name).lower() in PRESETS:
        return BUILT_IN / f"{str(name).lower()}.yaml"
    if not is_file(path := user_path(name)):
        raise UsageError(f"{name} is neither a robot config file nor one of {', '.join(PRESETS)}")
    return path


def load_robot(name: str | Path) -> RobotConfig:
    """Robot `a`, `b` or `c` of the paper, or a config file."""
    path = robot_file(name)
    robot = RobotConfig.parse(read_yaml(path), path)

    def located(chain: Chain) -> Chain:
        if not Path(chain.model).suffix:
            return chain
        model = path.absolute().parent / user_path(chain.model)
        return chain.model_copy(update={"model": str(model)})

    arms = {side: located(arm) for side, arm in robot.arms.items()}
    return robot.model_copy(update={"arms": arms, "neck": robot.neck and located(robot.neck)})
