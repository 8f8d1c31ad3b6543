"""What the policy server makes of one observation. docs/serving.md lists the keys."""

import time
from typing import Any

import numpy as np

from egoverse.control import Chunk, Target, protocol
from egoverse.control.follower import at_times
from egoverse.control.limiter import Limiter
from egoverse.episode.pictures import MAX_PIXELS
from egoverse.errors import EgoVerseError, UsageError
from egoverse.policy.serving import RobotPolicy


def _is_padded(rgb: np.ndarray, size: tuple[int, int]) -> bool:
    """Whether it has the black bars that openpi's `resize_with_pad` gives a picture of `size`."""
    ratio = max(size[0] / rgb.shape[1], size[1] / rgb.shape[0])
    for lines, length in ((rgb, size[1]), (rgb.swapaxes(0, 1), size[0])):
        bar = (len(lines) - int(length / ratio)) // 2
        if bar > 0 and lines[bar].any() and not (lines[:bar].any() or lines[-bar:].any()):
            return True
    return False


class Responder:
    """Checks an observation, and answers with a chunk at the robot's control rate."""

    def __init__(self, policy: RobotPolicy) -> None:
        self._policy, self._robot = policy, policy.robot
        robot, spec = policy.robot, policy.spec
        self._times_s = (
            np.arange(int(spec.window_s * robot.control_hz + 1e-6) + 1) / robot.control_hz
        )
        self.expected = (
            f"expected the keys 'state' ({len(robot.joint_names)} numbers: "
            f"{', '.join(robot.joint_names)}) and 'images' (a map of "
            f"{', '.join(map(repr, policy.cameras))} to H x W x 3 uint8 RGB pictures)"
        )
        if spec.text_width:
            self.expected += ", with the instruction as the text 'prompt'"
        self.metadata = {
            "embodiment": robot.embodiment,
            "joint_names": robot.joint_names,
            "tool_columns": robot.layout.columns,
            "rotation": robot.rotation,
            "moving": [side for side, on in zip(robot.sides, policy.moving, strict=True) if on],
            "cameras": policy.cameras,
            "image_size": spec.image_size,
            "control_hz": robot.control_hz,
            "action_horizon": len(self._times_s),
            "language": bool(spec.text_width),
            "prompt": policy.prompt,
            "geometry": protocol.geometry(policy.kinematics),
        }

    def warm_up(self) -> None:
        size = self._policy.spec.image_size
        images = dict.fromkeys(self._policy.cameras, np.zeros((size, size, 3), np.uint8))
        prompt = self._policy.prompt or "move"
        self.answer({"state": self._policy.kinematics.home, "images": images, "prompt": prompt})

    def answer(self, observation: dict[str, Any]) -> dict[str, Any]:
        joints, images = self._state(observation), self._images(observation)
        start_s = time.perf_counter()
        chunk = self._policy.plan(joints, images, *self._texts(observation))
        timing = {"infer_ms": 1000 * (time.perf_counter() - start_s)}
        rows, robot = self._rows(chunk, joints), self._robot
        T_base_tool = robot.in_bases(rows[..., :7])
        reply = {
            "tool_actions": robot.encode(T_base_tool, rows[..., 7:]),
            "times_s": self._times_s,
            "policy_timing": timing,
        }
        if observation.get("solve_joints") is not False:
            reply["actions"] = self._joint_commands(rows, joints)
        return reply

    def _rows(self, chunk: Chunk, joints: np.ndarray) -> np.ndarray:
        held = self._policy.kinematics.forward(joints)
        return at_times(chunk.times_s, chunk.rows(held), self._times_s)

    def _joint_commands(self, rows: np.ndarray, joints: np.ndarray) -> np.ndarray:
        """What our own loop would command, so that other clients get the same limits."""
        if not np.isfinite(rows).all():
            raise EgoVerseError("the policy's actions are not finite")
        limiter, commands = Limiter(self._policy.kinematics, joints), []
        for row in rows:
            limiter.follow(Target(row[:, :7], row[:, 7:]))
            commands.append(limiter.joints)
        return np.array(commands, np.float32)

    def _state(self, observation: dict[str, Any]) -> np.ndarray:
        kinematics = self._policy.kinematics
        if "state" not in observation:
            raise UsageError(f"there is no 'state' among {list(observation)!r:.200}")
        try:
            joints = np.asarray(observation["state"])
        except ValueError:
            raise UsageError("'state' is not an array") from None
        if joints.dtype.kind not in "fiu" or joints.shape != kinematics.home.shape:
            raise UsageError(f"'state' has shape {joints.shape} and type {joints.dtype}")
        if misfits := kinematics.misfits(joints):
            raise UsageError(f"'state' has {misfits}")
        return joints.astype(np.float64)

    def _texts(self, observation: dict[str, Any]) -> list[str | None]:
        texts = {key: observation.get(key) for key in ("prompt", "annotation")}
        for key, text in texts.items():
            if self._policy.spec.text_width and not isinstance(text, str | None):
                raise UsageError(f"{key!r} is a {type(text).__name__}, not text")
        return list(texts.values()) if self._policy.spec.text_width else []

    def _images(self, observation: dict[str, Any]) -> dict[str, np.ndarray]:
        images = observation.get("images", {})
        if not isinstance(images, dict):
            raise UsageError("'images' is not a map")
        for camera in self._policy.cameras:
            if not isinstance(rgb := images.get(camera), np.ndarray):
                raise UsageError(f"'images' has no array {camera!r} among {list(images)!r:.200}")
            shaped = rgb.ndim == 3 and rgb.shape[2] == 3 and 0 < rgb.size <= 3 * MAX_PIXELS
            if not shaped or rgb.dtype != np.uint8:
                raise UsageError(f"the picture {camera!r} has shape {rgb.shape}, type {rgb.dtype}")
            size = self._robot.cameras[camera].size
            if observation.get("resized") is not True and _is_padded(rgb, size):
                raise UsageError(
                    f"the picture {camera!r} is padded with black, as training's were not: "
                    "send it without `resize_with_pad`"
                )
        return {camera: images[camera] for camera in self._policy.cameras}
