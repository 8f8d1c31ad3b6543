"""The robot's end of `egoverse serve`."""

import os
import socket
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import Any, Self

import numpy as np
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.protocol import State
from websockets.sync.client import connect

from egoverse.control import protocol
from egoverse.control.follower import Link
from egoverse.control.interfaces import Chunk, ChunkPolicy, Observation, RobotError
from egoverse.embodiments.kinematics import Kinematics
from egoverse.episode import pictures
from egoverse.errors import UsageError
from egoverse.geometry import poses


class RemotePolicy(ChunkPolicy, Link):
    """A served policy: `plan` waits for it, and as a `Link` it is asked in the background.

    It refuses a server whose robot differs from the one of `kinematics`. `key` defaults to
    `EGOVERSE_POLICY_KEY`. A server that is silent for `timeout_s` counts as lost. `prompt` is
    the instruction for a policy trained with language, and may be changed at any time.
    """

    def __init__(
        self,
        url: str,
        kinematics: Kinematics,
        key: str | None = None,
        timeout_s: float = 5.0,
        prompt: str | None = None,
    ) -> None:
        self._url = url if "://" in url else f"ws://{url}"
        self._config, self.timeout_s = kinematics.robot, timeout_s
        self.prompt, self._loss = prompt, "the connection closed"
        with ExitStack() as stack:
            self._worker = stack.enter_context(ThreadPoolExecutor(1, "policy"))
            self._open(stack, key or os.environ.get(protocol.KEY_VARIABLE))
            self._check(kinematics)
            self._stack = stack.pop_all()
        self.cameras = tuple(self.metadata["cameras"])
        self._answer: Future[Chunk] = Future()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def _open(self, stack: ExitStack, key: str | None) -> None:
        try:
            opening = connect(
                self._url,
                additional_headers={"Authorization": f"Api-Key {key}"} if key else None,
                compression=None,
                proxy=None,
                open_timeout=self.timeout_s,
                close_timeout=1,
                max_size=protocol.MAX_MESSAGE_BYTES,
            )
            self._socket = stack.enter_context(opening)
        except (OSError, ValueError, WebSocketException) as error:
            denied = isinstance(error, InvalidStatus) and error.response.status_code == 401
            why = f"set {protocol.KEY_VARIABLE} to its key" if denied else error
            raise RobotError(f"cannot reach the policy server at {self._url}: {why}") from None
        self.metadata = self._receive()

    def _check(self, kinematics: Kinematics) -> None:
        config, served = self._config, self.metadata
        if served.get("joint_names") != list(config.joint_names):
            raise UsageError(
                f"{self._url} serves {served.get('embodiment')!r} with the joints "
                f"{served.get('joint_names')}, but this robot has {list(config.joint_names)}"
            )
        same = served["embodiment"], served["rotation"]
        if same != (config.embodiment, config.rotation) or not np.allclose(
            served["geometry"], protocol.geometry(kinematics), atol=1e-4
        ):
            raise UsageError(
                f"{self._url} has another config or calibration of this robot: "
                "restart it with this config file as --robot"
            )
        if self.prompt and not served.get("language"):
            raise UsageError(f"the policy at {self._url} was trained without language: no --prompt")
        if served.get("language") and not (self.prompt or served["prompt"] or "").strip():
            raise UsageError(f"the policy at {self._url} follows instructions: give it a --prompt")

    def infer(self, observation: dict[str, Any]) -> dict[str, Any]:
        """One raw exchange, as in openpi's client."""
        # With the cable out, sending blocks once the system's buffer is full.
        (watchdog := threading.Timer(self.timeout_s, self._cut)).start()
        try:
            with suppress(ConnectionClosed):  # receiving reports it
                self._socket.send(protocol.pack(observation))
        finally:
            watchdog.cancel()
        return self._receive()

    def _cut(self) -> None:
        self._loss = f"no answer in {self.timeout_s:g} s"
        with suppress(OSError):
            self._socket.socket.shutdown(socket.SHUT_RDWR)

    def _receive(self) -> dict[str, Any]:
        try:
            reply = self._socket.recv(self.timeout_s)
        except (OSError, WebSocketException) as error:
            if isinstance(error, TimeoutError):
                self._cut()  # a late answer must never pass for the next one
            raise self._lost() from None
        if isinstance(reply, str):
            raise RobotError(f"the policy server refused: {reply}")
        return protocol.unpack(reply)

    def plan(self, joints: np.ndarray, images: dict[str, np.ndarray]) -> Chunk:
        size = self.metadata["image_size"]
        small = {camera: pictures.resize(images[camera], size) for camera in self.cameras}
        observation = {"state": joints, "images": small, "prompt": self.prompt}
        reply = self.infer(observation | {"resized": True, "solve_joints": False})
        T_base_tool, hands = (
            part[:, self._config.rows] for part in self._config.layout.decode(reply["tool_actions"])
        )
        T_robot_tool = poses.compose(self._config.mounts, T_base_tool)
        moving = tuple(side in self.metadata["moving"] for side in self._config.sides)
        return Chunk(reply["times_s"], T_robot_tool, hands, moving)

    def request(self, observation: Observation) -> None:
        images = {camera: observation.image(camera) for camera in self.cameras}
        self._answer = self._worker.submit(self.plan, observation.joints, images)

    def poll(self, time_s: float) -> Chunk | None:
        if self._answer.done():
            answer, self._answer = self._answer, Future()
            return answer.result()
        if self._socket.state is not State.OPEN:
            raise self._lost()
        return None

    def _lost(self) -> RobotError:
        return RobotError(f"lost the policy server at {self._url}: {self._loss}")
