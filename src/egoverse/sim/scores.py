"""`scores.json`, which holds the result of a set of rollouts."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field

from egoverse.atomic import write_text
from egoverse.episode.json_text import parse_json
from egoverse.errors import DataError, UsageError
from egoverse.paths import exists
from egoverse.sim.trials import Trial

SCORES = "scores.json"
_MAX_BYTES = 128 << 20
_Points = Annotated[int, Field(ge=0, le=100_000)]


class _Rollout(BaseModel):
    seed: int
    scene: str
    points: _Points
    possible: _Points
    success: bool
    objects: list[str]


class _Scores(BaseModel, extra="allow"):
    robot: str
    split: str
    domain: str
    rollouts: list[_Rollout]


def write_scores(folder: Path, result: Mapping[str, Any]) -> None:
    write_text(folder / SCORES, json.dumps(result, indent=2) + "\n")


def read_scores(folder: Path, seeds: Sequence[int] | None = None) -> dict[str, Any]:
    """Without each rollout's events, time and video. With `seeds`, it must be of exactly those."""
    with (path := folder / SCORES).open("rb") as file:
        text = file.read(_MAX_BYTES)
    try:
        scores = _Scores.model_validate(parse_json(text))
        if seeds is not None and [row.seed for row in scores.rollouts] != list(seeds):
            raise ValueError
    except ValueError:
        raise DataError(
            f"{path} is damaged; delete it, and the same command makes it again"
        ) from None
    return scores.model_dump()


def check_replaceable(folder: Path, settings: Mapping[str, Any], trials: Sequence[Trial]) -> None:
    """Earlier scores give way only to the same rollouts, or to more of them."""
    if not exists(folder / SCORES):
        return
    old = read_scores(folder)
    done = {(row["seed"], row["scene"]) for row in old["rollouts"]}
    if not (settings.items() <= old.items() and done <= {(t.seed, t.scene.name) for t in trials}):
        raise UsageError(
            f"{folder / SCORES} holds other results: choose another --out, or delete it"
        )
