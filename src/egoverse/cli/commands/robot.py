import math
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from egoverse.cli.output import json_option, print_json, print_table
from egoverse.errors import EgoVerseError, UsageError
from egoverse.paths import exists

if TYPE_CHECKING:
    from egoverse.control import Robot, Teleoperator
    from egoverse.embodiments.robot import RobotConfig

_file = click.Path(dir_okay=False, path_type=Path)
_prompt = click.option("--prompt", help="The instruction, for a policy trained with language.")
_folder = click.Path(file_okay=False, path_type=Path)
_episode = click.Path(exists=True, file_okay=False, path_type=Path)
_share = click.FloatRange(0, 1, min_open=True)


def _load(context: click.Context, _: click.Parameter, name: str) -> "RobotConfig":
    from egoverse.embodiments.robot import SIMULATED, Driver, load_robot

    config = load_robot(name)
    if context.meta.get("simulated"):
        return config.model_copy(update={"driver": Driver(name=SIMULATED)})
    return config


_config = click.argument("config", callback=_load)
_simulated = click.option(
    "--simulated",
    is_flag=True,
    is_eager=True,  # so that CONFIG is loaded after it
    expose_value=False,
    callback=lambda context, _, given: context.meta.update(simulated=given),
    help="Use no hardware: the joints follow their commands, and the pictures are drawn.",
)


def _job_options(function: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option("--operator", default=""),
        click.option("--scene", default=""),
        click.option("--lab", default=""),
        click.option("--task", default="", help="This and the next three label the episode."),
        click.option("--speed", type=_share, default=1.0, help="A share of the speed limits."),
        click.option("--seconds", type=click.FloatRange(0), help="Default: until Ctrl-C."),
    ):
        function = option(function)
    return function


@contextmanager
def _driving(config: "RobotConfig") -> Iterator[tuple["Robot", Callable[[], bool]]]:
    """The connected robot, and whether it was told to stop. It holds still until it is released."""
    from egoverse.control.drivers import connect

    stop = threading.Event()
    with connect(config) as robot, ExitStack() as handlers:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            handlers.callback(signal.signal, number, signal.signal(number, lambda *_: stop.set()))
        try:
            yield robot, stop.is_set
        except (EgoVerseError, OSError) as error:
            click.ClickException(str(error)).show()
            raise SystemExit(1) from None
        finally:
            if sys.stdin.isatty() and not config.simulated:
                # The handlers stay, so a second Ctrl-C drops no arm.
                click.echo("The arms may sag. Support them, then press Enter.", err=True)
                sys.stdin.readline()


def _job(
    robot: "Robot",
    source: "Teleoperator",
    stopped: Callable[[], bool],
    out: Path | None,
    seconds: float | None,
    speed: float,
    **labels: Any,
) -> None:
    from egoverse.control.session import new_episode_path, run_from
    from egoverse.episode import Metadata

    path, limit_s = out and new_episode_path(out), math.inf if seconds is None else seconds
    click.echo("Moving home, then starting. Ctrl-C stops the robot.", err=True)
    try:
        done = run_from(
            robot.kinematics.home,
            robot,
            source,
            limit_s,
            until=stopped,
            speed=speed,
            path=path,
            metadata=Metadata(**labels),
        )
    finally:
        if path and exists(path):
            click.echo(path)
    click.echo(f"Ran for {done.seconds:.1f} s; held still in {done.held} ticks.", err=True)


@click.group("robot")
def command() -> None:
    """Set up and drive a real robot. CONFIG is a robot's YAML file, or a, b or c."""


@command.command()
@click.argument("preset", type=click.Choice(["a", "b", "c"], case_sensitive=False))
@click.option("--out", type=_file, required=True)
def init(preset: str, out: Path) -> None:
    """Copy the config of one of the paper's robots, to edit for your own."""
    from egoverse.atomic import write_text
    from egoverse.embodiments.robot import robot_file

    if exists(out):
        raise UsageError(f"{out} already exists")
    write_text(out, robot_file(preset).read_text(encoding="utf-8"))
    click.echo(out)


@command.command()
@_config
@json_option
def show(config: "RobotConfig", as_json: bool) -> None:
    """Load a config and its models, and list its joints and where home puts the tools."""
    from egoverse.embodiments.kinematics import Kinematics

    k = Kinematics(config)
    ranges = zip(config.joint_names, k.lower, k.home, k.upper, strict=True)
    joints = {name: [float(v) if math.isfinite(v) else None for v in row] for name, *row in ranges}
    tools = dict(zip(config.sides, k.forward(k.home).poses.round(4).tolist(), strict=True))
    if as_json:
        return print_json({"embodiment": config.embodiment, "joints": joints, "home": tools})
    click.echo(
        f"{config.embodiment}: {config.layout.width} action values at {config.control_hz} Hz"
    )
    print_table(("joint", "lowest", "home", "highest"), ((n, *row) for n, row in joints.items()))
    return print_table((), ((f"{side} tool at home", pose) for side, pose in tools.items()))


@command.command()
@click.option("--out", type=_file, default="board.svg", show_default=True)
def board(out: Path) -> None:
    """Write the calibration board, to print in landscape and glue to something flat."""
    from egoverse.atomic import write_text
    from egoverse.geometry.board import Board

    if out.suffix.lower() != ".svg":
        raise UsageError(f"the board is an SVG picture, so {out} must end in .svg")
    write_text(out, Board().svg())
    click.echo(out)


@command.command()
@click.argument("file", metavar="CONFIG", type=click.Path(True, dir_okay=False, path_type=Path))
@click.option("--arm", type=click.Choice(["left", "right"]), required=True)
@click.option("--episode", type=_episode, help="Take the views from a recording, not live.")
@click.option("--views", "count", type=click.IntRange(8, 200), default=20, show_default=True)
def calibrate(file: Path, arm: str, episode: Path | None, count: int) -> None:
    """Measure the front camera's pose, and write it into CONFIG.

    Fix the board to the arm's gripper. Move the arm by hand, and rest it at each of many places
    and tilts. The robot gets no commands.
    """
    from egoverse.control import calibration
    from egoverse.control.hand_eye import solve_hand_eye
    from egoverse.embodiments.kinematics import Kinematics
    from egoverse.embodiments.robot import load_robot
    from egoverse.episode import open_episode
    from egoverse.geometry.board import Board

    config, views = load_robot(file), []
    K, kinematics = calibration.front_intrinsics(config), Kinematics(config)
    with ExitStack() as stack:
        if episode:
            moments = calibration.recorded_moments(open_episode(episode), kinematics, arm)
        else:
            moments = calibration.live_moments(*stack.enter_context(_driving(config)))
            click.echo("Rest the board in view, then move it on. Ctrl-C ends early.", err=True)
        for view in islice(calibration.board_views(moments, kinematics, arm, Board()), count):
            views.append(view)
            click.echo(f"View {len(views)} of {count}", err=True)
    fit = solve_hand_eye(views, K)
    calibration.save_calibration(file, arm, fit.T_parent_camera)
    click.echo(
        f"Wrote {file}: {fit.views} views agree to {fit.error_px:.2f} px, and place the camera to "
        f"{1000 * fit.uncertainty_m:.1f} mm. The board is printed at {fit.board_scale:.1%}."
    )


@command.command()
@_config
@click.option("--server", metavar="URL", help="Also ask this policy once, and draw its plan.")
@click.option("--out", type=_file, default="preflight.jpg", show_default=True)
@_prompt
@_simulated
def check(config: "RobotConfig", server: str | None, out: Path, prompt: str | None) -> None:
    """Check the robot without moving it, and draw the tools' poses on the live picture."""
    from egoverse.atomic import atomic
    from egoverse.control.client import RemotePolicy
    from egoverse.control.drivers import connect
    from egoverse.control.preflight import preflight
    from egoverse.episode import pictures

    if out.suffix.lower() not in (".jpg", ".jpeg"):
        raise UsageError(f"the picture is a JPEG, so {out} must end in .jpg")
    with connect(config) as robot, ExitStack() as stack:
        policy = None
        if server:
            policy = stack.enter_context(RemotePolicy(server, robot.kinematics, prompt=prompt))
        checks, rgb = preflight(robot, policy)
    with atomic(out) as draft:
        draft.write_bytes(pictures.encode(rgb))
    print_table((), (("ok" if ok else "FAILED", name, detail) for name, ok, detail in checks))
    click.echo(f"Look at {out}: each yellow dot must sit where that hand holds things.")
    if not all(check.ok for check in checks):
        raise SystemExit(1)


@command.command()
@_config
@click.argument("episode", type=_episode)
@click.option("--speed", type=_share, default=0.25, show_default=True, help="Of the recording's.")
@_simulated
def replay(config: "RobotConfig", episode: Path, speed: float) -> None:
    """Slowly repeat a recorded episode's tool poses, and say how closely the robot followed."""
    from egoverse.control.interfaces import read_joints
    from egoverse.control.replay import Replay
    from egoverse.control.session import run_from
    from egoverse.episode import open_episode

    recording = open_episode(episode)
    with _driving(config) as (robot, stopped):
        source = Replay(recording, robot.kinematics, read_joints(robot), speed)
        click.echo(f"Moving to the start, then replaying for {source.duration_s:.0f} s.", err=True)
        run_from(source.start, robot, source, until=stopped, speed=speed)
        if errors := source.errors_m:
            mean_mm, worst_mm = 1000 * sum(errors) / len(errors), 1000 * max(errors)
            click.echo(f"Followed to {mean_mm:.1f} mm on average, and {worst_mm:.1f} mm at worst.")


@command.command()
@_config
@click.option("--server", metavar="URL", default="ws://127.0.0.1:8000", show_default=True)
@click.option("--out", type=_folder, help="Record the rollout as an episode in this folder.")
@click.option("--replan-s", type=click.FloatRange(0), default=0.5, show_default=True)
@_prompt
@_simulated
@_job_options
def run(
    config: "RobotConfig", server: str, replan_s: float, prompt: str | None, **job: Any
) -> None:
    """Run a served policy on the robot."""
    from egoverse.control import ChunkFollower
    from egoverse.control.client import RemotePolicy
    from egoverse.control.session import require_calibration
    from egoverse.embodiments.kinematics import Kinematics

    require_calibration(config)
    with (
        RemotePolicy(server, Kinematics(config), prompt=prompt) as link,
        _driving(config) as (robot, stopped),
    ):
        _job(robot, ChunkFollower(link, config.control_hz, replan_s), stopped, is_eval=True, **job)


@command.command()
@_config
@click.option("--teleoperator", "name", metavar="MODULE:CLASS", required=True)
@click.option("--out", type=_folder, required=True, help="The folder for the new episode.")
@click.option("--uncalibrated", is_flag=True, help="To calibrate from; kept out of training.")
@_simulated
@_job_options
def record(config: "RobotConfig", name: str, uncalibrated: bool, **job: Any) -> None:
    """Record a demonstration from your own `Teleoperator` class."""
    from egoverse.control.drivers import teleoperator
    from egoverse.control.session import require_calibration

    if not uncalibrated:
        require_calibration(config)
    source = teleoperator(name, config)
    with _driving(config) as (robot, stopped):
        _job(robot, source, stopped, is_eval=uncalibrated or config.simulated, **job)
