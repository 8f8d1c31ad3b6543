"""A trained policy on a particular robot: the frames and units on both sides of `predict`."""

from typing import TYPE_CHECKING

import numpy as np

from egoverse.control import Chunk, ChunkPolicy
from egoverse.embodiments import Embodiment
from egoverse.embodiments.kinematics import Kinematics
from egoverse.embodiments.robot import PRESETS, RobotConfig, load_robot
from egoverse.errors import UsageError
from egoverse.geometry import poses

if TYPE_CHECKING:
    from egoverse.policy import Policy


class RobotPolicy(ChunkPolicy):
    """Joints and raw pictures in, timed actions in the robot frame out. Not thread-safe.

    The server and simulated rollouts both use it. With a `seed`, the plans repeat exactly.
    A policy trained with language follows `prompt`, unless a plan is given its own.
    """

    def __init__(
        self,
        policy: "Policy",
        robot: RobotConfig,
        seed: int | None = None,
        prompt: str | None = None,
    ) -> None:
        self.prompt = prompt
        self.policy, self.robot, self.kinematics = policy, robot, Kinematics(robot)
        self.spec = spec = policy.specs.get(robot.embodiment) or policy.spec(robot.family)
        self.cameras = tuple(spec.cameras)
        if spec.layout.hand != robot.layout.hand:
            raise UsageError(f"the policy drives {spec.layout.hand}, not {robot.layout.hand}")
        if missing := set(self.cameras) - set(robot.cameras):
            raise UsageError(f"the policy needs the camera {min(missing)}, which the robot lacks")
        trained = policy.sides(spec.name)
        self.moving = tuple(side in trained for side in robot.sides)
        if not any(self.moving):
            raise UsageError(f"the policy was trained on the {trained[0]} arm, which is missing")
        self.reseed(seed)

    def reseed(self, seed: int | None) -> None:
        self._rng = np.random.default_rng(seed)

    def plan(
        self,
        joints: np.ndarray,
        images: dict[str, np.ndarray],
        prompt: str | None = None,
        annotation: str | None = None,
    ) -> Chunk:
        state, mask = self.state(joints)
        seed = int(self._rng.integers(1 << 31))
        texts = prompt or self.prompt, annotation
        actions = self.policy.predict(self.spec.name, images, state, mask, seed, *texts)
        return self.chunk(actions, joints)

    def state(self, joints: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The state and its mask, as the dataset would give them for these joints."""
        tools, layout = self.kinematics.forward(joints), self.spec.layout
        pose = poses.compose(poses.inverse(self._T_robot_frame(joints)), tools.poses)
        known = np.zeros((2, layout.width // 2), bool)
        known[self.robot.rows] = np.array(self.moving)[:, None]
        return self.robot.encode(pose, tools.hands, layout), known.ravel()

    def chunk(self, actions: np.ndarray, joints: np.ndarray) -> Chunk:
        """Predicted (steps, D) actions, which are in the camera frame that `joints` give."""
        pose, hands = (part[:, self.robot.rows] for part in self.spec.layout.decode(actions))
        if self.spec.layout.hand == "gripper":
            hands = np.where(np.isfinite(hands), np.clip(hands, 0, 1), np.nan)
        times_s = np.linspace(0, self.spec.window_s, len(actions))
        return Chunk(times_s, poses.compose(self._T_robot_frame(joints), pose), hands, self.moving)

    def _T_robot_frame(self, joints: np.ndarray) -> np.ndarray:
        base = self.spec.frame == "base"
        return self.robot.mounts if base else self.kinematics.front_camera(joints)


def default_robot(policy: "Policy") -> RobotConfig:
    """The one built-in robot that the policy was trained for."""
    families = {Embodiment.parse(name).family for name in policy.specs}
    found = [robot for robot in map(load_robot, PRESETS) if robot.family in families]
    if len(found) != 1:
        raise UsageError(
            f"name the robot's config with --robot; the policy knows {', '.join(sorted(families))}"
        )
    return found[0]
