"""Whole jobs on a robot: go to the start slowly, run, and record."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from egoverse.control.interfaces import Robot, RobotError, Teleoperator, read_image
from egoverse.control.loop import LoopReport, run_loop
from egoverse.control.recorder import Recorder
from egoverse.control.replay import MoveTo
from egoverse.embodiments.robot import RobotConfig
from egoverse.episode import Metadata
from egoverse.errors import UsageError

CAREFUL_SPEED = 0.25
"""The share of the speed limits at which a robot goes to its start."""
SETTLE_S = 0.5
"""An arm trails its command. A run that began before it arrived would pull it back."""
MAX_RECORDED_FPS = 60


def require_calibration(config: RobotConfig) -> None:
    """Actions are in the camera's frame, so a guessed camera pose puts them in the wrong place."""
    if missing := config.uncalibrated:
        raise UsageError(
            f"the front camera is not calibrated for the {missing[0]} arm: "
            f"run `egoverse robot calibrate CONFIG --arm {missing[0]}`, or try without "
            "hardware: --simulated"
        )


def new_episode_path(folder: Path) -> Path:
    """Named by the time in UTC, as published episodes are."""
    return folder / f"{datetime.now(UTC):%Y-%m-%d-%H-%M-%S-%f}.zarr"


def run_from(
    start: np.ndarray,
    robot: Robot,
    source: Teleoperator,
    seconds: float = math.inf,
    *,
    until: Callable[[], bool] = lambda: False,
    speed: float = 1.0,
    path: Path | None = None,
    metadata: Metadata | None = None,
) -> LoopReport:
    """Move slowly to the joint vector `start`, then `run_loop`, recording to `path` if given."""
    _check_proportions(robot)
    every = math.ceil(robot.config.control_hz / MAX_RECORDED_FPS)
    with Recorder(path, robot, metadata, every=every) if path else nullcontext() as recorder:
        run_loop(robot, MoveTo(start), until=until, speed=min(speed, CAREFUL_SPEED))
        robot.wait_until(robot.now() + SETTLE_S)
        if until():
            return LoopReport()
        return run_loop(robot, source, seconds, recorder=recorder, until=until, speed=speed)


def _check_proportions(robot: Robot) -> None:
    """A picture of another shape is a crop, which neither the intrinsics nor a policy fit."""
    for name, camera in robot.config.cameras.items():
        height, width, _ = read_image(robot, name).shape
        if not math.isclose(width / height, camera.size[0] / camera.size[1], rel_tol=0.01):
            raise RobotError(
                f"the camera {name} gives {(width, height)}, not the config's {camera.size}"
            )
