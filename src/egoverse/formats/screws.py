"""An arm's forward kinematics as a few numbers, which travel with a recording.

A robot's config and model lie on the uploader's machine. They are reduced there to each joint's
axis, so that a worker needs neither those files nor MuJoCo.
"""

from typing import TYPE_CHECKING

import numpy as np

from egoverse.config import Config
from egoverse.errors import UsageError
from egoverse.geometry import poses

if TYPE_CHECKING:
    from egoverse.embodiments.robot import Arm

Vector = tuple[float, float, float]


class Screws(Config):
    """In the arm's base, with every joint at zero."""

    joints: tuple[tuple[Vector, Vector], ...]
    """From the base out: the axis and a point on it; for a slide, zeros and its direction."""
    tool: tuple[float, float, float, float, float, float, float]

    def forward(self, joints: np.ndarray) -> np.ndarray:
        """(N, 7) tool poses."""
        pose = np.array(self.tool)
        for (axis, point), value in zip(np.array(self.joints)[::-1], joints.T[::-1], strict=True):
            half = value[:, None] / 2
            if axis.any():
                turn = np.hstack([np.cos(half), np.sin(half) * axis])
                motion = poses.join(point - poses.rotate(turn, point), turn)
            else:
                motion = poses.join(value[:, None] * point, poses.IDENTITY[3:])
            pose = poses.compose(motion, pose)
        return pose


def measure(arm: "Arm") -> Screws:
    """The screws of a configured arm, found by moving each joint of its model."""
    from egoverse.embodiments.chains import ArmChain

    chain, T_base_robot = ArmChain(arm), poses.inverse(arm.mount.pose)

    def tool(joints: np.ndarray) -> np.ndarray:
        return poses.compose(T_base_robot, chain.pose(joints))

    count, joints = len(arm.joints), []
    rest = tool(np.zeros(count))
    for step in np.eye(count):
        motion = poses.compose(tool(step), poses.inverse(rest))
        shift, spin = motion[:3], motion[4:] * np.sign(motion[3])
        if np.linalg.norm(spin) < 1e-6:
            joints.append((np.zeros(3), shift))
        else:
            axis = poses.unit(spin)
            joints.append((axis, (shift + np.cross(axis, shift) / np.tan(0.5)) / 2))
    screws = Screws(joints=np.array(joints).tolist(), tool=rest.tolist())
    probe = np.linspace(0.3, 0.9, count)
    found, expected = screws.forward(probe[None])[0], tool(probe)
    if np.abs(poses.to_matrix(found) - poses.to_matrix(expected)).max() > 1e-5:
        raise UsageError("the arm's joints must be independent, and listed from the base outwards")
    return screws


VIPERX_300 = Screws(
    joints=(
        ((0, 0, 1), (0, 0, 0)),
        ((0, 1, 0), (0, 0, 0.12705)),
        ((0, 1, 0), (0.05955, 0, 0.42705)),
        ((1, 0, 0), (0, 0, 0.42705)),
        ((0, 1, 0), (0.35955, 0, 0.42705)),
        ((1, 0, 0), (0, 0, 0.42705)),
    ),
    tool=(0.536494, 0, 0.42705, 0.5, -0.5, 0.5, -0.5),
)
"""ALOHA's follower arm, from Trossen's figures, to the point between its fingers."""
VIPERX_REACH_RAD = 2.05
"""Its shoulder and elbow turn less than this either way, with some slack."""
