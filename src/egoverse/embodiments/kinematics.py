"""A whole robot's kinematics: between joint vectors and what its hands do."""

from typing import NamedTuple

import numpy as np

from egoverse.embodiments.chains import ArmChain, HandChain, JointChain
from egoverse.embodiments.robot import FRONT, LinkFrame, RobotConfig
from egoverse.errors import UsageError
from egoverse.geometry import poses

UNIT_SLACK = 0.5
"""How far past its limit a joint may read before it is taken for another unit or order."""


class Tools(NamedTuple):
    """What the hands do: one row for each arm of the robot, left first."""

    poses: np.ndarray
    """(arms, 7) in the robot frame."""
    hands: np.ndarray
    """(arms, 1) gripper openings, or (arms, 15) fingertips in the tool's frame."""


class Kinematics:
    """Not thread-safe. `arm_joints[i]`, `hand_joints[i]` and `neck_joints` slice a joint vector."""

    def __init__(self, robot: RobotConfig) -> None:
        self.robot = robot
        self.arms: list[ArmChain] = []
        self.hands: list[HandChain | None] = []
        self.arm_joints: list[slice] = []
        self.hand_joints: list[slice] = []
        columns: list[tuple[float, float, float]] = []  # lower, home, upper

        def add(chain: JointChain, home: tuple[float, ...] | np.ndarray) -> slice:
            columns.extend(zip(chain.lower, home, chain.upper, strict=True))
            return slice(len(columns) - len(home), len(columns))

        for arm in map(robot.arm, robot.sides):
            self.arms.append(ArmChain(arm))
            self.arm_joints.append(add(self.arms[-1], arm.home))
            self.hands.append(hand := HandChain(arm, arm.fingers) if arm.fingers else None)
            if hand:
                self.hand_joints.append(add(hand, np.clip(0, hand.lower, hand.upper)))
            else:
                columns.append((0, 1, 1))
                self.hand_joints.append(slice(len(columns) - 1, len(columns)))
        self._neck, self.neck_joints = None, slice(0, 0)
        if neck := robot.neck:
            self._neck = JointChain(neck, neck.joints, {"head": LinkFrame(link=neck.link)})
            self.neck_joints = add(self._neck, neck.home)
        self.lower, self.home, self.upper = np.array(columns, np.float64).T.copy()
        for name, (lower, home, upper) in zip(robot.joint_names, columns, strict=True):
            if not lower <= home <= upper:
                raise UsageError(f"{name}'s home, {home:g}, is outside {lower:g} to {upper:g}")

    def misfits(self, joints: np.ndarray, slack: float = UNIT_SLACK) -> str:
        """Names the values that are not finite, or over `slack` past their limits. Often empty."""
        ok = np.isfinite(joints) & (joints >= self.lower - slack) & (joints <= self.upper + slack)
        names = self.robot.joint_names
        return "; ".join(
            f"{names[i]} at {joints[i]:g}, not {self.lower[i]:g} to {self.upper[i]:g}"
            for i in np.flatnonzero(~ok)
        )

    def forward(self, joints: np.ndarray) -> Tools:
        """The tools of one joint vector, or of a sequence of them (with a leading axis)."""
        joints = np.asarray(joints, np.float64)
        if joints.shape[-1:] != self.home.shape:
            raise UsageError(f"a joint vector has {len(self.home)} values, not {joints.shape}")
        if joints.ndim > 1:
            return Tools(*map(np.array, zip(*map(self.forward, joints), strict=True)))
        tools = [arm.pose(joints[at]) for arm, at in zip(self.arms, self.arm_joints, strict=True)]
        hands = [
            hand.fingertips(joints[at]) if hand else joints[at]
            for hand, at in zip(self.hands, self.hand_joints, strict=True)
        ]
        return Tools(np.array(tools), np.array(hands))

    def inverse(self, tools: Tools, start: np.ndarray | None = None, steps: int = 60) -> np.ndarray:
        """The joint vector that comes closest to `tools`: near `start`, or else anywhere.

        It is always within the joint limits. Compare its `forward` to see whether it got there.
        """
        joints = np.array(self.home if start is None else start, np.float64)
        for i, (arm, hand) in enumerate(zip(self.arms, self.hands, strict=True)):
            at = self.arm_joints[i]
            if start is None:
                joints[at] = arm.search(tools.poses[i], steps)
            else:
                joints[at] = arm.solve(tools.poses[i], joints[at], steps)
            at = self.hand_joints[i]
            if hand:
                joints[at] = hand.solve(tools.hands[i], joints[at], steps)
            else:
                joints[at] = min(max(tools.hands[i, 0], 0.0), 1.0)
        return joints

    def camera_parents(self, joints: np.ndarray) -> np.ndarray:
        """(arms, 7), in the robot frame: what the front camera is calibrated against."""
        if self._neck is None:
            return self.robot.mounts
        return np.tile(self._neck.pose(joints[self.neck_joints], "head"), (len(self.arms), 1))

    def extrinsics(self, joints: np.ndarray) -> np.ndarray:
        """(arms, 7): `T_base_camera` of each arm."""
        return self.robot.in_bases(self.front_camera(joints))

    def front_camera(self, joints: np.ndarray) -> np.ndarray:
        """(arms, 7): `T_robot_camera` as each arm sees it. Rows differ by calibration alone."""
        nominal, parents = self.robot.cameras[FRONT].pose, self.camera_parents(joints)
        measured: dict[str, np.ndarray] = {k: v.pose for k, v in self.robot.calibration.items()}
        if self._neck:
            return poses.compose(parents, measured.get("neck", nominal.pose))
        return np.array(
            [
                poses.compose(parent, measured[side]) if side in measured else nominal.pose
                for side, parent in zip(self.robot.sides, parents, strict=True)
            ]
        )
