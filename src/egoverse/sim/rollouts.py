"""A checkpoint, or the scripted expert, in closed loop."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np

from egoverse.control import ChunkFollower, LocalLink, Teleoperator, run_loop
from egoverse.embodiments import Embodiment
from egoverse.episode.keys import FRONT
from egoverse.episode.video_write import write_video
from egoverse.errors import UsageError
from egoverse.intervals import mean_interval
from egoverse.paths import user_path
from egoverse.processes import in_order
from egoverse.progress import progress
from egoverse.sim.expert import Expert
from egoverse.sim.robots import ROBOTS, SimulatedRobot, robot_config
from egoverse.sim.scores import check_replaceable, write_scores
from egoverse.sim.stage import RATE_HZ
from egoverse.sim.trials import VERSION, Trial

if TYPE_CHECKING:
    from egoverse.policy import Policy

LATENCY_S = 1 / RATE_HZ
"""How long a prediction takes on the simulator's clock, whatever it takes on the machine's."""
REPLAN_S, BLEND_S = 0.2, 0.07
_VIDEO_WH, _VIDEO_EVERY = (400, 300), 3


@dataclass(frozen=True)
class Outcome:
    seed: int
    scene: str
    objects: tuple[str, ...]
    points: int
    success: bool
    events: tuple[tuple[str, float], ...]
    """What earned each point, and at which second."""
    seconds: float


def attempt(
    robot_name: str,
    trial: Trial,
    policy: "Policy | None" = None,
    video: Path | None = None,
    replan_s: float = REPLAN_S,
) -> Outcome:
    """A policy gets pictures, joints and the instruction; with none, the expert acts."""
    robot = SimulatedRobot(robot_name, trial)
    driver = _follower(policy, robot, trial, replan_s) if policy else Expert(robot)
    task, ticks = robot.task, 0
    with ExitStack() as stack:
        show = video and stack.enter_context(write_video(video, RATE_HZ / _VIDEO_EVERY))

        def until() -> bool:
            nonlocal ticks
            if show and ticks % _VIDEO_EVERY == 0:
                show(_video_frame(robot))
            ticks += 1
            return task.over

        seconds = run_loop(robot, driver, task.SECONDS, until=until).seconds
    objects = tuple(prop.name for prop in trial.props.values())
    events = tuple(task.events)
    return Outcome(
        trial.seed, trial.scene.name, objects, len(events), task.success, events, seconds
    )


def rollout(
    run: Path | None,
    trials: Sequence[Trial],
    out: Path | None = None,
    *,
    robot: str | None = None,
    videos: int = 0,
    replan_s: float = REPLAN_S,
    workers: int = 1,
    possible: Sequence[int] | None = None,
) -> dict[str, Any]:
    """Score a run's checkpoint, or the expert if `run` is None, on trials of one kind.

    The result is also written to `out` as `scores.json`, beside videos of the first trials.
    `possible`, from an earlier result on these trials, saves running the expert again.
    """
    if len({(trial.task_name, trial.split, trial.domain) for trial in trials}) != 1:
        raise UsageError("rollouts need at least one trial, all of one task, split and domain")
    if not replan_s >= 0:
        raise UsageError(f"replan_s must be 0 or more, not {replan_s}")
    first = trials[0]
    checkpoint, weights, robot = (
        _checkpoint(run, robot, first) if run else (None, None, robot or "a")
    )
    settings = {
        "simulator_version": VERSION,
        "checkpoint": checkpoint and str(checkpoint),
        "weights": weights,
        "robot": robot,
        "task": first.task_name,
        "split": first.split,
        "domain": first.domain,
        "replan_s": replan_s,
    }
    if out := out and user_path(out):
        check_replaceable(out, settings, trials)
        out.mkdir(parents=True, exist_ok=True)
    films = [out / f"{t.name}.mp4" if out and i < videos else None for i, t in enumerate(trials)]
    workers = min(workers, len(trials))
    load = partial(_load, checkpoint, "cpu" if workers > 1 else None) if checkpoint else None
    work = partial(_pair, load, robot, replan_s)
    known: Sequence[int | None] = possible or [first.task.MAX_POINTS] * len(trials)
    pairs = in_order(work, zip(trials, films, known, strict=True), workers)
    try:
        rows = [
            {**asdict(outcome), "possible": most, "video": film and film.name}
            for (outcome, most), film in zip(
                progress(pairs, "Rollouts", total=len(trials)), films, strict=True
            )
        ]
    finally:
        _load.cache_clear()  # another policy may be trained into the same folder
    result = {**settings, **summarise(rows), "rollouts": rows}
    if out:
        write_scores(out, result)
    return result


def summarise(rows: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """The score is all points over all possible points, with its 95% interval."""
    points, possible = (np.array([row[key] for row in rows]) for key in ("points", "possible"))
    estimate = mean_interval(points, possible)
    placed = [any(name == "placed" for name, _ in row["events"]) for row in rows]
    return {
        "score": float(points.sum() / max(possible.sum(), 1)),
        "score_interval": [estimate.low, estimate.high],
        "success_rate": float(np.mean([row["success"] for row in rows])),
        "placement_rate": float(np.mean(placed)),
        "mean_points": float(points.mean()),
        "mean_possible": float(possible.mean()),
    }


def robot_for(embodiments: Iterable[str], trial: Trial) -> str:
    """The one simulated robot that a policy for these embodiments drives."""
    families = {Embodiment.parse(name).family for name in embodiments}
    known = [name for name in ROBOTS if robot_config(name, trial.task.SIDES).family in families]
    if len(known) != 1:
        raise UsageError(
            f"rollouts need one robot, {' or '.join(ROBOTS)}{' (--robot)' * bool(known)}; "
            f"the policy knows {', '.join(sorted(families))}"
        )
    return known[0]


def _pair(
    load: Callable[[], "Policy"] | None,
    robot: str,
    replan_s: float,
    job: tuple[Trial, Path | None, int | None],
) -> tuple[Outcome, int]:
    """An outcome, and the points possible: for an endless task, the expert's on the same seed."""
    trial, video, known = job
    outcome = attempt(robot, trial, load() if load else None, video, replan_s)
    if known is not None:
        return outcome, known
    return outcome, (attempt(robot, trial) if load else outcome).points


def _checkpoint(run: Path, robot: str | None, trial: Trial) -> tuple[Path, str, str]:
    """Its folder, its weights' digest and its robot. Training may go on, so it is found once."""
    from egoverse.policy.checkpoint import Checkpoint

    checkpoint = Checkpoint.open(run)
    robot = robot or robot_for([spec.name for spec in checkpoint.specs], trial)
    return checkpoint.folder.resolve(), checkpoint.weights_digest(), robot


@lru_cache(maxsize=1)
def _load(checkpoint: Path, device: str | None) -> "Policy":
    from egoverse.policy import Policy

    return Policy.load(checkpoint, device)


def _follower(
    policy: "Policy", robot: SimulatedRobot, trial: Trial, replan_s: float
) -> Teleoperator:
    from egoverse.policy.serving import RobotPolicy

    seed = int(trial.rng("policy").integers(1 << 31))
    planner = RobotPolicy(policy, robot.config, seed, trial.instruction)
    if not all(planner.moving):
        side = robot.config.sides[planner.moving.index(False)]
        raise UsageError(f"{trial.task_name} needs the {side} arm, which the policy never moved")
    return ChunkFollower(LocalLink(planner, LATENCY_S), RATE_HZ, replan_s, BLEND_S)


def _video_frame(robot: SimulatedRobot) -> np.ndarray:
    """The front camera, with the wrist cameras in its lower corners and the score above."""
    frame, (width, height) = robot.picture(FRONT, _VIDEO_WH), _VIDEO_WH
    inset_wh = width * 3 // 10, height * 3 // 10
    for side, left in zip(robot.config.sides, (4, width - inset_wh[0] - 4), strict=False):
        inset = robot.picture(f"{side}_wrist", inset_wh)
        inset[(0, -1), :] = inset[:, (0, -1)] = 255
        frame[-4 - inset_wh[1] : -4, left : left + inset_wh[0]] = inset
    frame[:24, :150] //= 3
    text = f"{robot.now():4.1f} s   points: {len(robot.task.events)}"
    cv2.putText(frame, text, (6, 17), cv2.FONT_HERSHEY_SIMPLEX, 0.45, (255,) * 3, 1, cv2.LINE_AA)
    return frame
