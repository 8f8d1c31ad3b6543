"""Checks of a real robot before it moves. Nothing here sends a command."""

import time
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from egoverse.control.calibration import front_intrinsics
from egoverse.control.interfaces import ChunkPolicy, Robot, read_image, read_joints
from egoverse.embodiments.robot import FRONT
from egoverse.episode import overlay
from egoverse.geometry import cameras, poses

JOINT_SLACK_RAD = 0.1
_YELLOW, _CYAN = (255, 220, 0), (0, 220, 255)


class Check(NamedTuple):
    name: str
    ok: bool
    detail: str


def preflight(robot: Robot, policy: ChunkPolicy | None = None) -> tuple[list[Check], np.ndarray]:
    """The checks, and every camera's picture side by side.

    The front picture shows each tool's axes and, in yellow, the line to its grasp point. With a
    `policy`, the path that it wants the grasp point to take is cyan.
    """
    config, joints = robot.config, read_joints(robot)
    images = {name: read_image(robot, name) for name in config.cameras}
    checks = [*_joint_checks(robot, joints), *_camera_checks(robot, images)]
    chunk = None
    if policy:
        start_s = time.perf_counter()
        chunk = policy.plan(joints, images)
        took_s, window_s = time.perf_counter() - start_s, chunk.times_s[-1]
        ok = bool(np.isfinite(chunk.poses).all() and np.isfinite(chunk.hands).all())
        checks.append(Check("policy's actions", ok, "finite" if ok else "not finite"))
        detail = f"{took_s:.2f} s for a chunk of {window_s:.2f} s; up to half runs without pauses"
        checks.append(Check("policy's latency", bool(took_s < window_s / 2), detail))

    rgb, K = images[FRONT].copy(), front_intrinsics(config)
    T_camera_robot = poses.inverse(robot.kinematics.front_camera(joints))
    T_camera_tool = poses.compose(T_camera_robot, robot.kinematics.forward(joints).poses)
    for i, side in enumerate(config.sides):
        reach = np.array([(0, 0, 0), (0, 0, config.arm(side).grasp_m)])
        if chunk and (not chunk.moving or chunk.moving[i]):
            path = poses.apply(T_camera_robot[i], poses.apply(chunk.poses[:, i], reach[1]))
            overlay.draw_path(rgb, K, path, _CYAN)
        overlay.draw_path(rgb, K, points := poses.apply(T_camera_tool[i], reach), _YELLOW)
        overlay.draw_axes(rgb, K, T_camera_tool[i])
        pixel = cameras.project(K, points[1])
        seen = bool((pixel >= 0).all() and (pixel < config.cameras[FRONT].size).all())
        detail = f"at pixel {pixel[0]:.0f}, {pixel[1]:.0f}" if seen else "move it into the picture"
        checks.append(Check(f"{side} tool in view", seen, detail))
    return checks, _side_by_side({**images, FRONT: rgb})


def _joint_checks(robot: Robot, joints: np.ndarray) -> Iterator[Check]:
    config, kinematics = robot.config, robot.kinematics
    misfits = kinematics.misfits(joints, JOINT_SLACK_RAD)
    yield Check("joints", not misfits, misfits or "within limits")
    low, high = config.limits.workspace
    for side, pose in zip(config.sides, kinematics.forward(joints).poses, strict=True):
        point = poses.apply(pose, np.array([0, 0, config.arm(side).grasp_m]))
        inside = bool((point >= low).all() and (point <= high).all())
        yield Check(
            f"{side} tool in workspace", inside, f"grasp point at {point.round(3).tolist()}"
        )
    missing = " and ".join(config.uncalibrated)
    fine = "not needed" if config.simulated else "measured"
    advice = f"run `egoverse robot calibrate` for {missing}" if missing else fine
    yield Check("calibration", not missing, advice)


def _camera_checks(robot: Robot, images: dict[str, np.ndarray]) -> Iterator[Check]:
    for name, rgb in images.items():
        size, expected = rgb.shape[1::-1], robot.config.cameras[name].size
        twins = [other for other in images if other != name and np.array_equal(images[other], rgb)]
        fault = ""
        if size != expected:
            fault = f"{size}, but the config says {expected}"
        elif cv2.meanStdDev(rgb)[1].max() < 2:
            fault = "the picture is blank"
        elif twins:
            fault = f"the same picture as {twins[0]}"
        yield Check(f"camera {name}", not fault, fault or f"{size[0]} x {size[1]}")


def _side_by_side(images: dict[str, np.ndarray]) -> np.ndarray:
    height, tiles = max(len(rgb) for rgb in images.values()), []
    for name, rgb in images.items():
        tile = cv2.resize(rgb, (round(rgb.shape[1] * height / len(rgb)), height))
        tile = cv2.copyMakeBorder(tile, 28, 0, 0, 0, cv2.BORDER_CONSTANT)
        tiles.append(cv2.putText(tile, name, (8, 20), 0, 0.6, (255, 255, 255), 1, cv2.LINE_AA))
    return np.hstack(tiles)
