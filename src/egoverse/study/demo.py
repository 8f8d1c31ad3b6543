"""The whole job on simulated data: collect, catalog, co-train, roll out, report."""

import fcntl
import itertools
import json
import logging
import os
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from egoverse import sim
from egoverse.atomic import write_text
from egoverse.db import EgoDB, Selection, select
from egoverse.errors import UsageError
from egoverse.extras import needs_extra
from egoverse.paths import exists, user_path
from egoverse.settings import EGODB_SETTINGS

with needs_extra("sim"):
    from egoverse.policy import TrainConfig, read_history, train
    from egoverse.study.demo_report import write_report

log = logging.getLogger(__name__)

TASK, ROBOT, FPS = "object_in_container", "a", 10
_OUTPUTS = ("egodb", "run", "rollouts", "report.html", "report.json")
_ROLLOUT_COST = 1.1
"""A rollout takes about as long as collecting this many minutes."""


@dataclass(frozen=True)
class Plan:
    minutes: float = 9.0
    """For everything. Training takes what collection and rollouts leave, and at least a quarter."""
    robot_minutes: float = 30.0
    human_minutes: float = 4.0
    """Half in the robot's scene, and half in others."""
    rollouts: int = 20
    videos: int = 4
    split: str = "test"
    workers: int = 1


def run_demo(out: Path, plan: Plan, started: float | None = None) -> dict[str, Any]:
    """Everything goes into `out`, with an EgoDB of its own. `started` is `time.monotonic()`'s."""
    out, marks = user_path(out).absolute(), {"start": started or time.monotonic()}
    if not plan.minutes > 0:
        raise UsageError(f"minutes must be above 0, not {plan.minutes}")
    with _claim(out), _own_egodb(out / "egodb") as db:
        log.info("1/4 Collecting demonstrations")
        data = _collect(db, plan)
        marks["collect"] = time.monotonic()

        spent = marks["collect"] - marks["start"]
        reserve = spent * _ROLLOUT_COST * plan.rollouts / (plan.robot_minutes + plan.human_minutes)
        minutes = max(plan.minutes - (spent + reserve) / 60, plan.minutes / 4)
        log.info("2/4 Co-training for %.1f minutes", minutes)
        train(training_config(minutes), out / "run")
        marks["train"] = time.monotonic()

        log.info("3/4 Rolling out %d times", plan.rollouts)
        trials = [sim.Trial(TASK, plan.split, seed) for seed in range(plan.rollouts)]
        scores = sim.rollout(
            out / "run", trials, out / "rollouts", videos=plan.videos, workers=plan.workers
        )
        marks["roll out"] = time.monotonic()

        log.info("4/4 Writing the report")
        times, history = list(marks.values()), read_history(out / "run")
        report = {
            **scores,
            "seconds": times[-1] - times[0],
            "stage_seconds": {k: marks[k] - t for k, t in zip([*marks][1:], times, strict=False)},
            "cores": plan.workers,
            "data": {name: _describe(selection) for name, selection in data.items()},
            "training_steps": history[-1]["step"],
        }
        write_report(out, report, data, history)
        report["seconds"] = time.monotonic() - marks["start"]
        write_text(out / "report.json", json.dumps(report, indent=2) + "\n")
    return report


def training_config(minutes: float) -> TrainConfig:
    return TrainConfig.parse(
        {
            "preset": "small",
            "minutes": minutes,
            "dataset": {"mode": "total"},
            "embodiments": {
                "eva": {"batch_size": 32},
                "human": {"batch_size": 8, "grasp": True},
            },
            "model": {"vision": {"weights": None}},  # the demo downloads nothing
        }
    )


def _collect(db: EgoDB, plan: Plan) -> dict[str, Selection]:
    groups = {
        "Robot A": (ROBOT, "in", plan.robot_minutes),
        "People at the robot's table": ("human", "in", plan.human_minutes / 2),
        "People elsewhere": ("human", "diverse", plan.human_minutes / 2),
    }
    data = {}
    for name, (who, domain, minutes) in groups.items():
        first = sim.Trial(TASK, "train", 0, domain)
        made = sim.collect(who, first, minutes, db, fps=FPS, workers=plan.workers)
        data[name] = select(db, {"episode_hash": list(made.episodes)})
    return data


def _describe(selection: Selection) -> dict[str, Any]:
    return {
        "episodes": len(selection),
        "minutes": 60 * selection.hours,
        "scenes": len(set(selection.column("scene"))),
        "demonstrators": len(set(selection.column("operator"))),
    }


@contextmanager
def _claim(out: Path) -> Iterator[None]:
    """A mark lies in `out` until the demo ends. What an interrupted one left is moved aside."""
    mark, taken = out / ".unfinished-demo", [name for name in _OUTPUTS if exists(out / name)]
    if taken and not exists(mark):
        raise UsageError(f"{out} already holds {', '.join(taken)}: choose another --out")
    out.mkdir(parents=True, exist_ok=True)
    with mark.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(f"another demo is running in {out}") from None
        if taken:
            places = (out / f"interrupted-{number}" for number in itertools.count(1))
            (aside := next(place for place in places if not exists(place))).mkdir()
            for name in taken:
                (out / name).rename(aside / name)
            log.info("Starting again. The interrupted demo is now in %s", aside)
        yield
        mark.unlink()


@contextmanager
def _own_egodb(home: Path) -> Iterator[EgoDB]:
    """Training reads the configured EgoDB, so configure this one for a while."""
    before = {name: os.environ.pop(name) for name in EGODB_SETTINGS if name in os.environ}
    os.environ["EGOVERSE_HOME"] = str(home)
    try:
        with closing(EgoDB()) as db:
            yield db
    finally:
        del os.environ["EGOVERSE_HOME"]
        os.environ.update(before)
