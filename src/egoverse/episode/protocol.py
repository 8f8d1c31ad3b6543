"""The flagship tasks and their collection protocol, and how far a lab's data covers it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any, Literal

from pydantic import PositiveFloat

from egoverse.config import Config
from egoverse.embodiments import Embodiment
from egoverse.episode.names import slug

BUILT_IN = Path(__file__).with_name("protocol.yaml")

Range = tuple[int, int]
Row = Mapping[str, Any]


class Task(Config):
    arms: Literal[1, 2]
    instruction: str


class Protocol(Config):
    unit_minutes: PositiveFloat
    demonstrations_per_unit: Range
    workspace_cm: Range
    scenes_per_task: Range
    units_per_scene: Range
    objects_per_task: Range
    demonstrators: Range
    tasks: dict[str, Task]


@dataclass(frozen=True)
class Coverage:
    """One lab's human demonstrations of one task."""

    lab: str
    task: str
    scenes: int
    objects: int
    demonstrators: int
    units: int
    """Recordings. The pieces of one that was split count once."""
    minutes: float
    gaps: tuple[str, ...]
    """Where it departs from the protocol."""


def coverage(rows: Iterable[Row], protocol: Protocol) -> list[Coverage]:
    """For each lab among these catalog rows, every task of the protocol."""
    labs: defaultdict[str, defaultdict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    wanted = {_slug(task) for task in protocol.tasks}
    for row in rows:
        if Embodiment.parse(row["embodiment"]).is_human:
            tasks = labs[row["lab"]]
            if _slug(row["task"]) in wanted:
                tasks[_slug(row["task"])].append(row)
    return [
        _cover(lab, task, labs[lab][_slug(task)], protocol)
        for lab in sorted(labs)
        for task in protocol.tasks
    ]


def _slug(task: str) -> str:
    return slug(task.lower())


def _cover(lab: str, task: str, rows: list[Row], protocol: Protocol) -> Coverage:
    minutes: defaultdict[str, float] = defaultdict(float)
    scene_of = {}
    for row in rows:
        unit = row["recording"] or row["episode_hash"]
        minutes[unit] += max(row["duration_s"] or 0, 0) / 60
        scene_of[unit] = row["scene"]
    per_scene = Counter(filter(None, scene_of.values()))
    objects = {name.casefold() for row in rows for name in row["objects"]}
    people = {row["operator"] for row in rows} - {""}
    gaps = [
        *_outside("scenes", len(per_scene), protocol.scenes_per_task),
        *_outside("objects", len(objects), protocol.objects_per_task),
        *_outside("demonstrators", len(people), protocol.demonstrators),
    ]
    for scene, units in sorted(per_scene.items()):
        gaps += _outside(f"units in scene {scene}", units, protocol.units_per_scene)
    for column in ("scene", "operator"):
        if blank := sum(not row[column] for row in rows):
            gaps.append(f"episodes with no {column}: {blank}")
    if rows and not 0.5 <= (usual := median(minutes.values())) / protocol.unit_minutes <= 2:
        gaps.append(f"minutes in a unit: {usual:.1f}, not about {protocol.unit_minutes:g}")
    counts = len(per_scene), len(objects), len(people), len(minutes)
    total = round(sum(minutes.values()), 1)
    return Coverage(lab, task, *counts, total, tuple(gaps) if rows else ("not started",))


def _outside(what: str, count: int, allowed: Range) -> list[str]:
    low, high = allowed
    return [] if low <= count <= high else [f"{what}: {count}, not {low} to {high}"]
