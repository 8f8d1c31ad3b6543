"""Slow, scripted motion: to a joint vector, and along a recorded episode."""

import numpy as np

from egoverse.control.follower import at_times
from egoverse.control.interfaces import (
    JointTarget,
    Observation,
    RobotError,
    Target,
    Teleoperator,
)
from egoverse.embodiments.kinematics import Kinematics, Tools
from egoverse.episode import Episode
from egoverse.errors import UsageError
from egoverse.geometry import poses
from egoverse.geometry.resampling import MAX_HOLE_S

MAX_START_ERROR_M = 0.01


class MoveTo(Teleoperator):
    """Finishes once the command has reached `joints`. It goes straight there, in joint space."""

    def __init__(self, joints: np.ndarray) -> None:
        self._joints = joints
        self._last: np.ndarray | None = None

    def target(self, observation: Observation) -> JointTarget:
        left = np.abs(observation.command - self._joints).max()
        self.finished = bool(left < 1e-6)
        stuck = self._last is not None and np.abs(observation.command - self._last).max() < 1e-7
        if stuck and not self.finished:
            raise RobotError(
                "the way to the start leaves the workspace: check that the config's workspace "
                "holds the start, or move the arms closer to it"
            )
        self._last = observation.command
        return JointTarget(self._joints)


class Replay(Teleoperator):
    """Plays an episode's commanded tool poses at `speed` of their pace, from the joints `start`.

    Poses go through inverse kinematics, as a policy's do. An arm that the episode lacks stays at
    `joints`. `errors_m` has, for each tick, the worst distance of a tool from the recording.
    """

    def __init__(
        self, episode: Episode, kinematics: Kinematics, joints: np.ndarray, speed: float = 0.25
    ) -> None:
        config = kinematics.robot
        if not 0 < speed <= 1:
            raise UsageError(f"the speed must be above 0 and up to 1, not {speed}")
        if episode.embodiment.family != config.family:
            raise UsageError(
                f"episode {episode.id} is of {episode.embodiment.family!r}, not {config.family!r}"
            )
        self._speed = speed
        self._arms = [
            (i, side)
            for i, side in enumerate(config.sides)
            if f"{side}.cmd_ee_pose" in episode and episode.valid(f"{side}.cmd_ee_pose").any()
        ]
        if not self._arms:
            raise UsageError(f"episode {episode.id} has no commands for this robot's arms")
        gaps_s = np.minimum(np.diff(episode.times_s, prepend=0), MAX_HOLE_S)
        self._times_s = np.cumsum(gaps_s)
        self.duration_s = self._times_s[-1] / speed
        self.errors_m: list[float] = []
        self.start = self._prepare(episode, kinematics, joints.copy())

    def _prepare(self, episode: Episode, kinematics: Kinematics, joints: np.ndarray) -> np.ndarray:
        config, held = kinematics.robot, np.concatenate(kinematics.forward(joints), axis=-1)
        self._rows = np.tile(held, (len(episode), 1, 1))
        for i, side in self._arms:
            self._rows[:, i, :7] = poses.compose(config.mounts[i], episode[f"{side}.cmd_ee_pose"])
            if not episode.valid(hand := f"{side}.cmd_{config.layout.hand}").any():
                raise UsageError(f"episode {episode.id} has no value of {hand} to replay")
            self._rows[:, i, 7:] = episode[hand]
            at, key = kinematics.arm_joints[i], f"{side}.cmd_joints"
            fits = key in episode and episode[key][0].shape == joints[at].shape
            joints[at] = episode[key][0] if fits else kinematics.home[at]
        self._necks = None
        if config.neck and "obs_head_joints" in episode:
            self._necks = episode["obs_head_joints"]
            if self._necks[0].shape != joints[kinematics.neck_joints].shape:
                raise UsageError(f"episode {episode.id} has other neck joints than this robot")
            joints[kinematics.neck_joints] = self._necks[0]
        first = Tools(self._rows[0, :, :7], self._rows[0, :, 7:])
        joints = kinematics.inverse(first, joints)
        if (
            error_m := _distance(kinematics.forward(joints).poses, first.poses)
        ) > MAX_START_ERROR_M:
            raise UsageError(
                f"episode {episode.id} starts {error_m:.2f} m out of the robot's reach"
            )
        return np.clip(joints, kinematics.lower, kinematics.upper)

    def target(self, observation: Observation) -> Target:
        time_s = observation.time_s * self._speed
        self.finished = time_s >= self._times_s[-1]
        row = at_times(self._times_s, self._rows, np.array([time_s]))[0]
        self.errors_m.append(_distance(observation.tools.poses, row[:, :7]))
        frame = np.searchsorted(self._times_s, time_s, "right") - 1
        return Target(row[:, :7], row[:, 7:], None if self._necks is None else self._necks[frame])


def _distance(a: np.ndarray, b: np.ndarray) -> float:
    return float(np.linalg.norm(a[:, :3] - b[:, :3], axis=1).max())
