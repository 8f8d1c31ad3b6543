"""The human hours most likely to help a robot: an aligned anchor, and a diverse remainder."""

import logging
import math
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from egoverse.db import Selection
from egoverse.db.selection import FIELDS
from egoverse.errors import DataError, UsageError
from egoverse.progress import progress
from egoverse.study.likeness.dino import Dino
from egoverse.study.likeness.judging import Judge, humans
from egoverse.study.likeness.motion import Movement, Repertoire
from egoverse.study.likeness.verdicts import TAKEN, Choice, Verdict

log = logging.getLogger(__name__)

ANCHOR_SHARE = 0.2
"""The paper's best mixture: 2 aligned hours in 10."""

_ROBOT_EPISODES = 48
_ALIGNED_SCENE, _SCENE_SIZE = 0.8, 112


def choose(
    robot: Selection,
    pool: Selection,
    hours: float,
    *,
    model: str | Path | None = None,
    examine: int | None = None,
    seed: int = 0,
) -> Choice:
    """At most `hours` of the pool's human episodes, for co-training with the robot's.

    Held-out episodes of the pool stay in the selection, on top of the hours. `model` is as for
    `Dino`. `examine` limits how many episodes are opened; by default it follows from `hours`.
    """
    if not 0 < hours < math.inf:
        raise UsageError(f"hours must be above 0, not {hours}")
    robot, repertoire = _read_robot(robot)
    dino = Dino(model, _SCENE_SIZE)
    judge = Judge(pool, repertoire)
    judge.examine(robot, hours, examine, seed)
    fit = judge.on_task()
    warnings = judge.strategy_warnings(robot, fit)
    views = judge.look(fit, robot, dino)
    if not views:
        left = Counter(v.verdict for v in judge.verdicts).most_common()
        counts = ", ".join(f"{count:,} {verdict}" for verdict, count in left)
        raise UsageError(
            ". ".join([f"no episode of the pool is fit to take ({counts})", *warnings])
        )
    warnings += _spend([judge.verdicts[i] for i in views], np.array([*views.values()]), hours)
    taken = pool.take([v.verdict in (*TAKEN, "held out") for v in judge.verdicts])
    spent = sum(v.seconds for v in judge.verdicts if v.verdict in TAKEN) / 3600
    if not spent:
        raise UsageError(f"{hours:g} hours are less than any episode that is fit to take")
    if spent < 0.99 * hours and not any(v.verdict == "spare" for v in judge.verdicts):
        unopened = sum(v.verdict == "not examined" for v in judge.verdicts)
        more = f"; {unopened:,} episodes were not examined, so raise --examine" * bool(unopened)
        warnings.append(f"only {spent:.3g} of the {hours:g} hours are fit to take{more}")
    for warning in warnings:
        log.warning("%s", warning)
    like: dict[str, Any] = {"robot": dict(robot.origin), "model": Path(dino.name).name}
    origin = {**pool.origin, "hours": hours, "like": like}
    return Choice(replace(taken, origin=origin), judge.verdicts, warnings)


def check_joinable(robot: Selection, pool: Selection) -> None:
    if (robot.stores is None) != (pool.stores is None):
        raise UsageError("one pin cannot hold episodes of both a folder and a catalog")


def with_robot(chosen: Selection, robot: Selection) -> Selection:
    """One selection to co-train on."""
    check_joinable(robot, chosen)
    parts = (chosen, robot.take(~humans(robot)))
    columns = {n: np.concatenate([p.column(n) for p in parts]) for n in (*FIELDS, "held_out")}
    order = np.argsort(columns["episode_hash"])
    return replace(chosen, columns={name: values[order] for name, values in columns.items()})


def _read_robot(selection: Selection) -> tuple[Selection, Repertoire]:
    """Some of its episodes, spread evenly, and their strokes."""
    robot = selection.take(~humans(selection) & ~selection.column("held_out"))
    if not len(robot):
        raise UsageError("the selection to be like holds no robot episodes to train on")
    if len(tasks := set(robot.column("task")) - {""}) > 1:
        log.warning("the robot's episodes are of %d tasks; choose for one at a time", len(tasks))
    robot = robot.take(np.linspace(0, len(robot) - 1, _ROBOT_EPISODES).round().astype(int))
    movements = []
    for index in progress(range(len(robot)), "Reading the robot"):
        try:
            movements.append(Movement.of(robot, index))
        except DataError as error:
            name = robot.column("episode_hash")[index]
            raise DataError(f"the robot's episode {name} cannot be compared: {error}") from None
    if not (moving := [m for m in movements if len(m.directions)]):
        raise UsageError("the robot hardly moves in its episodes, so nothing can be like them")
    return robot, Repertoire(moving)


def _spend(fit: list[Verdict], views: np.ndarray, hours: float) -> list[str]:
    """Mark the anchor, then the episodes that look least like any taken so far. Gives warnings."""
    scene, seconds = np.array([v.scene for v in fit]), np.array([v.seconds for v in fit])
    merit = np.array([(v.motion or 0) * (v.tracking or 0) for v in fit])
    free, novelty, left_s = np.ones(len(fit), bool), np.ones(len(fit)), 3600 * hours + 1e-6
    aligned = scene >= max(_ALIGNED_SCENE, scene.max() - 0.1)
    anchor_s = 0.0
    while (free := free & (seconds <= left_s)).any():
        if anchor_s < ANCHOR_SHARE * 3600 * hours and (free & aligned).any():
            # Scenes differ by little near the top, so they count for more than merit.
            best = int(np.argmax(np.where(free & aligned, merit * scene**4, -1)))
            fit[best].rule(
                "anchor", "its scene and its motion are among the nearest to the robot's"
            )
            anchor_s += seconds[best]
        else:
            best = int(np.argmax(np.where(free, merit**2 * novelty, -1)))
            fit[best].rule(
                "diverse", f"it is on task, and {novelty[best]:.2f} from any view before"
            )
        free[best], left_s = False, left_s - seconds[best]
        novelty = np.minimum(novelty, np.maximum(1 - views @ views[best], 0))
    for verdict, distance in zip(fit, novelty, strict=True):
        if verdict.verdict == "spare":
            verdict.reason = (
                f"it is on task, but the hours ran out; {distance:.2f} from a taken view"
            )
    if seconds[aligned].sum() >= ANCHOR_SHARE * 3600 * hours / 2:
        return []
    return [
        f"only {anchor_s / 60:.3g} minutes are aligned with the robot's scene (the nearest scores "
        f"{scene.max():.2f}, and {_ALIGNED_SCENE} counts). Diverse data helped little without such "
        "an anchor in the paper; record people at the robot's table"
    ]
