"""`pin --like` on a simulated pool in which the kind of each episode is known."""

import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path

import numpy as np

from egoverse import sim
from egoverse.bench.measure import Figure, cpu_seconds
from egoverse.db import EgoDB, select
from egoverse.embodiments import HUMAN
from egoverse.study.likeness.choosing import choose
from egoverse.study.likeness.verdicts import Choice

_TASK = "object_in_container"
_POOL = {
    "on task, the robot's scene": (_TASK, "in", "good", 1),
    "on task, other scenes": (_TASK, "diverse", "good", 3),
    "poor tracker, the robot's scene": (_TASK, "in", "poor", 1),
    "poor tracker, other scenes": (_TASK, "diverse", "poor", 2),
    "cup on saucer, the robot's scene": ("cup_on_saucer", "in", "good", 1),
    "cup on saucer, other scenes": ("cup_on_saucer", "diverse", "good", 1),
    "picking up, other scenes": ("pick_named", "diverse", "good", 1),
}
"""The task, domain, tracker and tenths of the pool."""


def run(minutes: float, seed: int, model: str | Path | None) -> list[Figure]:
    """A fifth of a pool of `minutes`, like robot A's episodes of a third as long."""
    with tempfile.TemporaryDirectory() as home, closing(EgoDB(home)) as db:
        first = sim.collect("a", sim.Trial(_TASK, "train", seed), minutes / 3, db, fps=10)
        robot, seed = select(db), first.next_seed
        kinds: dict[str, str] = {}
        for kind, (task, domain, tracker, tenths) in _POOL.items():
            trial, length = sim.Trial(task, "train", seed, domain), minutes * tenths / 10
            made = sim.collect(HUMAN, trial, length, db, fps=10, tracker=tracker)
            kinds, seed = kinds | dict.fromkeys(made.episodes, kind), made.next_seed
        pool = select(db, {"episode_hash": list(kinds)})
        blank = np.full(len(pool), "", object)
        pool = pool.with_columns(task=blank, task_description=blank, scene=blank, operator=blank)
        choices: list[Choice] = []

        def pick() -> None:
            choices.append(choose(robot, pool, minutes / 300, model=model))

        first_s, again_s = cpu_seconds(pick), cpu_seconds(pick)
    figures = []
    for kind in _POOL:
        verdicts = Counter(v.verdict for v in choices[0].verdicts if kinds[v.episode] == kind)
        note = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common())
        figures.append(Figure(kind, verdicts.total(), "episodes", note))
    return [
        *figures,
        Figure("choosing", first_s, "CPU s", "; ".join(choices[0].warnings) or "no warning"),
        Figure("choosing again", again_s, "CPU s"),
    ]
