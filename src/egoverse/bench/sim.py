"""The simulator: how fast it collects, and how reliable its experts are."""

import tempfile
from contextlib import closing
from dataclasses import replace
from itertools import product

from egoverse import sim
from egoverse.bench.measure import Figure, cpu_seconds
from egoverse.db import EgoDB
from egoverse.embodiments import HUMAN
from egoverse.processes import usable_cores
from egoverse.sim.robots import ROBOTS
from egoverse.sim.tasks import TASKS


def run(minutes: float, rollouts: int) -> list[Figure]:
    speeds = [_collection(who, task, minutes) for task, who in product(TASKS, (*ROBOTS, HUMAN))]
    return speeds + [_expert(robot, task, rollouts) for task, robot in product(TASKS, ROBOTS)]


def _collection(who: str, task: str, minutes: float) -> Figure:
    """Seconds of kept demonstration for each CPU second, from physics to catalog row, at 30 fps."""
    first, made = sim.Trial(task, "train", 0), []
    with tempfile.TemporaryDirectory() as home, closing(EgoDB(home)) as db:
        warm = sim.collect(who, first, 1e-3, db)  # compiles the renderer and makes the catalog
        first = replace(first, seed=warm.next_seed)
        spent = cpu_seconds(lambda: made.append(sim.collect(who, first, minutes, db)))
    note = f"{len(made[0].episodes)} episodes, and {made[0].failed} failed attempts"
    return Figure(f"collect {task}, {who}", made[0].seconds / spent, "x real time", note)


def _expert(robot: str, task: str, rollouts: int) -> Figure:
    trials = [sim.Trial(task, "test", seed) for seed in range(rollouts)]
    result = sim.rollout(None, trials, robot=robot, workers=usable_cores())
    points = [row["points"] for row in result["rollouts"]]
    note = f"of {rollouts} test seeds; {result['mean_points']:.1f} points, at least {min(points)}"
    return Figure(f"expert {task}, {robot}", 100 * result["success_rate"], "% success", note)
