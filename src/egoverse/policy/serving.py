"""A trained policy on a particular robot: the frames and units on both sides of `predict`."""

import logging
from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from egoverse.control import Chunk, ChunkPolicy
from egoverse.embodiments import Embodiment
from egoverse.embodiments.kinematics import Kinematics
from egoverse.embodiments.robot import PRESETS, Placement, RobotConfig, load_robot
from egoverse.errors import UsageError
from egoverse.extras import needs_extra
from egoverse.geometry import poses
from egoverse.policy.manifest import FrontCamera

if TYPE_CHECKING:
    from egoverse.policy import Policy
    from egoverse.policy.spec import Spec

log = logging.getLogger(__name__)

_SAME_PLACE_M, _SAME_TURN_DEG = 0.015, 2.0
"""Two calibrations of a camera that has not moved agree better than this."""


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
        self.spec = spec = _spec(policy, robot)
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

    @classmethod
    def load(
        cls, run: str | Path, robot: RobotConfig | None = None, prompt: str | None = None
    ) -> "RobotPolicy":
        """Without `robot`, the built-in one, with the calibration of its training episodes."""
        with needs_extra("train"):
            from egoverse.policy.checkpoint import Checkpoint
            from egoverse.policy.inference import Policy

        policy = Policy.of(checkpoint := Checkpoint.open(run))
        if prompt and not policy.text:
            raise UsageError(f"{run} was trained without language, so it cannot follow a prompt")
        config = robot or default_robot(policy)
        cameras = checkpoint.front_cameras.get(_spec(policy, config).name, [])
        if cameras and not config.neck and robot:
            _compare_cameras(robot, cameras)
        elif cameras and not config.neck:
            config = _as_trained(config, cameras)
        served = cls(policy, config, prompt=prompt)
        moving = compress(config.sides, served.moving)
        if served.spec.frame == "camera" and set(moving) & set(config.uncalibrated):
            log.warning(
                "the front camera's pose is nominal, which is right for a simulated robot alone; "
                "for real hardware, serve a calibrated config"
            )
        return served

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


def _spec(policy: "Policy", robot: RobotConfig) -> "Spec":
    return policy.specs.get(robot.embodiment) or policy.spec(robot.family)


def _as_trained(robot: RobotConfig, cameras: Sequence[FrontCamera]) -> RobotConfig:
    measured = {
        side: Placement.from_pose(np.array(pose))
        for camera in cameras
        for side, pose in camera.items()
        if side in robot.sides
    }
    placed = robot.model_copy(update={"calibration": measured})
    if not all(_near(*_shift(placed, camera)) for camera in cameras):
        raise UsageError(
            "the training episodes differ in their calibration, so they do not say where your "
            "front camera is; name your robot's config with --robot"
        )
    log.info("The front camera's pose is that of the training episodes")
    return placed


def _compare_cameras(robot: RobotConfig, cameras: Sequence[FrontCamera]) -> None:
    shifts = [_shift(robot, camera) for camera in cameras]
    if not any(_near(*shift) for shift in shifts):
        metres, degrees = min(shifts)
        log.warning(
            "this config's front camera is %.0f mm and %.1f degrees from the training episodes'. "
            "If it has not moved, one of the two calibrations is wrong. Robot files take a "
            "config's from `robot:` in a mapping file",
            *(1000 * metres, degrees),
        )


def _shift(robot: RobotConfig, camera: FrontCamera) -> tuple[float, float]:
    """In metres and degrees, for the arm that has most of each."""
    kinematics, shifts = Kinematics(robot), [(0.0, 0.0)]
    own = kinematics.extrinsics(kinematics.home)
    for side, pose in zip(robot.sides, own, strict=True):
        other = np.array(camera.get(side, pose))
        turn = np.degrees(poses.quat_angle(pose[3:], other[3:]))
        shifts.append((float(np.linalg.norm(pose[:3] - other[:3])), float(turn)))
    metres, degrees = map(max, zip(*shifts, strict=True))
    return metres, degrees


def _near(metres: float, degrees: float) -> bool:
    return metres <= _SAME_PLACE_M and degrees <= _SAME_TURN_DEG
