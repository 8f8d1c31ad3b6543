"""The robot's end of `egoverse serve`."""

import os
import socket
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import Any, Self

import numpy as np
import pydantic

from egoverse.control import protocol
from egoverse.control.follower import Link
from egoverse.control.interfaces import Chunk, ChunkPolicy, Observation, RobotError
from egoverse.embodiments.kinematics import Kinematics
from egoverse.episode import pictures
from egoverse.errors import UsageError
from egoverse.extras import needs_extra
from egoverse.geometry import poses

with needs_extra("robot"):
    from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
    from websockets.protocol import State
    from websockets.sync.client import connect

_MAX_CHUNK_S = 600


class _Served(pydantic.BaseModel):
    """What this client needs of a server's metadata."""

    embodiment: str
    joint_names: list[str]
    rotation: str
    geometry: list[float]
    cameras: list[str]
    image_size: int = pydantic.Field(ge=1, le=4096, strict=True)
    moving: list[str]
    language: bool
    prompt: str | None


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
            if isinstance(error, ConnectionRefusedError):
                why = "nothing listens there; start `egoverse serve`, or name another --server"
            raise RobotError(f"cannot reach the policy server at {self._url}: {why}") from None
        self.metadata = self._receive()

    def _check(self, kinematics: Kinematics) -> None:
        config, geometry = self._config, protocol.geometry(kinematics)
        try:
            served = _Served.model_validate(self.metadata)
        except pydantic.ValidationError as error:
            key = error.errors()[0]["loc"][0]
            raise RobotError(
                f"{self._url} is not `egoverse serve`: its metadata has no usable {key!r}"
            ) from None
        if served.joint_names != list(config.joint_names):
            raise UsageError(
                f"{self._url} serves {served.embodiment!r} with the joints "
                f"{served.joint_names}, but this robot has {list(config.joint_names)}"
            )
        if not (
            (served.embodiment, served.rotation) == (config.embodiment, config.rotation)
            and set(served.cameras) <= set(config.cameras)
            and len(served.geometry) == len(geometry)
            and np.allclose(served.geometry, geometry, atol=1e-4)
        ):
            raise UsageError(
                f"{self._url} has another config or calibration of this robot: "
                "restart it with this config file as --robot"
            )
        if self.prompt and not served.language:
            raise UsageError(f"the policy at {self._url} was trained without language: no --prompt")
        if served.language and not (self.prompt or served.prompt or "").strip():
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
        try:
            return protocol.unpack(reply)
        except UsageError as error:
            raise RobotError(f"from the policy server at {self._url}, {error}") from None

    def plan(self, joints: np.ndarray, images: dict[str, np.ndarray]) -> Chunk:
        size = self.metadata["image_size"]
        small = {camera: pictures.resize(images[camera], size) for camera in self.cameras}
        observation = {"state": joints, "images": small, "prompt": self.prompt}
        reply = self.infer(observation | {"resized": True, "solve_joints": False})
        times_s, actions = reply.get("times_s"), reply.get("tool_actions")
        if not _is_chunk(times_s, actions, self._config.layout.width):
            raise RobotError(
                f"the policy server at {self._url} sent no `tool_actions` of "
                f"{self._config.layout.width} columns at rising `times_s`"
            )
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


def _is_chunk(times_s: Any, actions: Any, width: int) -> bool:
    return bool(
        all(isinstance(part, np.ndarray) and part.dtype.kind == "f" for part in (times_s, actions))
        and times_s.ndim == 1
        and actions.shape == (len(times_s), width)
        and len(times_s)
        and times_s[0] == 0
        and (np.diff(times_s) > 0).all()
        and times_s[-1] <= _MAX_CHUNK_S
    )
