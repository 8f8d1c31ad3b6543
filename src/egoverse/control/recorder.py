"""Recording what the loop does as an episode."""

import os
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from types import TracebackType
from typing import NamedTuple, Self

import numpy as np

from egoverse.control.interfaces import Observation, Robot, RobotError
from egoverse.embodiments.kinematics import Tools
from egoverse.episode import EpisodeWriter, Metadata, keys
from egoverse.errors import UsageError
from egoverse.geometry import poses
from egoverse.geometry.resampling import MAX_HOLE_S

_BLOCK_FRAMES = 200
_MAX_PENDING = 60
"""Frames that may wait for the background writer before the loop waits too."""


class _Frame(NamedTuple):
    time_s: float
    measured: np.ndarray
    sent: np.ndarray
    seen: Tools
    commanded: Tools
    T_base_camera: np.ndarray | None


class Recorder:
    """A context manager around `run_loop`: the episode appears at `path` when the block ends.

    It is also kept after a `RobotError` and, from a real robot, after any other error or Ctrl-C,
    with the fault in its metadata. `every=3` records every third tick. `writer.metadata` may be
    replaced until the end, as with a rollout's score. For a real robot, a thread keeps encoding
    and the disk out of the loop's ticks.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        robot: Robot,
        metadata: Metadata | None = None,
        *,
        cameras: tuple[str, ...] | None = None,
        every: int = 1,
        preview: bool = True,
    ) -> None:
        self._config, self._kinematics = robot.config, robot.kinematics
        fps = self._config.control_hz / max(every, 1)
        if every < 1 or fps < 1 / MAX_HOLE_S:
            raise UsageError(f"every={every} does not give {1 / MAX_HOLE_S:g} frames a second")
        self._cameras = tuple(self._config.cameras) if cameras is None else cameras
        self._every, self._due = every, 0
        self._frames: list[_Frame] = []
        self._sizes: dict[str, tuple[int, int]] = {}
        self._discarded = False
        self._worker = None if robot.simulated else ThreadPoolExecutor(1, "recorder")
        self._pending: deque[Future[None]] = deque()
        self.writer = EpisodeWriter(
            path, self._config.embodiment, fps, metadata or Metadata(), preview=preview
        )

    def __enter__(self) -> Self:
        self.writer.__enter__()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        writer = self.writer
        if self._worker:
            self._worker.shutdown()
        # Without the thread, an error may have struck in the middle of a frame.
        whole = self._worker or isinstance(error, RobotError | None)
        if self._discarded or not self._sizes or not whole:
            error = error or RobotError("discarded")
            return writer.__exit__(type(error), error, trace)
        if error:
            extra = {**writer.metadata.extra, "fault": str(error) or type(error).__name__}
            writer.metadata = replace(writer.metadata, extra=extra)
        with ExitStack() as stack:
            stack.push(writer)
            for pending in self._pending:
                pending.result()
            self._flush()
            self._calibrate()
        return None

    def discard(self) -> None:
        """Leave no episode behind, as after a failed demonstration."""
        self._discarded = True

    def add(self, observation: Observation, command: np.ndarray, commanded: Tools) -> None:
        tick = round(observation.time_s * self._config.control_hz)
        if tick < self._due:
            return None
        self._due = tick - tick % self._every + self._every
        images = {camera: observation.image(camera) for camera in self._cameras}
        sizes = {camera: (rgb.shape[1], rgb.shape[0]) for camera, rgb in images.items()}
        if self._sizes and sizes != self._sizes:
            raise RobotError(f"the pictures' sizes changed from {self._sizes} to {sizes}")
        self._sizes = sizes
        head = self._kinematics.extrinsics(observation.joints)[0] if self._config.neck else None
        joints, tools = observation.joints, observation.tools
        frame = _Frame(observation.time_s, joints, command, tools, commanded, head)
        if not self._worker:
            return self._write(frame, images)
        images = {camera: rgb.copy() for camera, rgb in images.items()}  # a driver may reuse them
        self._pending.append(self._worker.submit(self._write, frame, images))
        while self._pending and (self._pending[0].done() or len(self._pending) > _MAX_PENDING):
            self._pending[0].result()  # a failed one stays, so that no torn episode is finished
            self._pending.popleft()
        return None

    def _write(self, frame: _Frame, images: dict[str, np.ndarray]) -> None:
        for camera, rgb in images.items():
            self.writer.add_image(camera, rgb)
        self._frames.append(frame)
        if len(self._frames) == _BLOCK_FRAMES:
            self._flush()

    def _flush(self) -> None:
        if not self._frames:
            return
        times_s, measured, sent, seen, commanded, heads = zip(*self._frames, strict=True)
        self._frames = []
        self.writer.add_times(times_s)
        self._add_arms("obs", np.array(measured), seen)
        self._add_arms("cmd", np.array(sent), commanded)
        if self._config.neck:
            self.writer.add_rows(keys.HEAD, np.array(heads))
            necks = np.array(measured)[:, self._kinematics.neck_joints]
            self.writer.add_rows("obs_head_joints", necks)

    def _add_arms(self, role: str, joints: np.ndarray, tools: tuple[Tools, ...]) -> None:
        T_robot_tool, hands = map(np.array, zip(*tools, strict=True))
        T_base_tool = self._config.in_bases(T_robot_tool)
        kinematics, hand = self._kinematics, self._config.layout.hand
        for i, side in enumerate(self._config.sides):
            rows = {"ee_pose": T_base_tool[:, i], hand: hands[:, i]}
            rows["joints"] = joints[:, kinematics.arm_joints[i]]
            if hand == "fingertips":
                rows["hand_joints"] = joints[:, kinematics.hand_joints[i]]
            for name, values in rows.items():
                self.writer.add_rows(f"{side}.{role}_{name}", values)

    def _calibrate(self) -> None:
        config = self._config
        matrices = {name: config.cameras[name].matrix(size) for name, size in self._sizes.items()}
        self.writer.intrinsics = {name: K for name, K in matrices.items() if K is not None}
        if not config.neck:
            T_base_camera = poses.to_matrix(self._kinematics.extrinsics(self._kinematics.home))
            self.writer.extrinsics = dict(zip(config.sides, T_base_camera, strict=True))
