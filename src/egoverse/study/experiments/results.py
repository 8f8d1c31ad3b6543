"""The finished runs of a design as scores with intervals, and as raw rows."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from egoverse.errors import DataError
from egoverse.study.experiments.design import Cell
from egoverse.study.experiments.jobs import OFFLINE
from egoverse.study.experiments.plan import Run
from egoverse.study.statistics import Estimate, holm, mean_interval, paired_interval, paired_test

Row = dict[str, Any]


@dataclass(frozen=True)
class Result:
    """One cell at one test: the held-out episodes, or a domain of the simulator."""

    cell: Cell
    test: str
    estimate: Estimate
    by_seed: list[float]
    difference: Estimate | None
    """From the baseline, on the same rollouts or episodes."""
    p: float | None
    """Of no difference, adjusted for the number of cells that are compared at this test."""


def raw_rows(runs: Sequence[Run]) -> dict[str, list[Row]]:
    """By test: each rollout, or each held-out episode, of each finished run."""
    rows: dict[str, list[Row]] = defaultdict(list)
    for run in runs:
        for test, result in run.job.results().items() if run.job.finished else ():
            label = {"cell": run.cell.name, "training_seed": run.seed}
            found = result["episodes"] if test == OFFLINE else _rollouts(result)
            rows[test] += [label | row for row in found]
    return dict(rows)


def summarise(cells: Sequence[Cell], baseline: str, test: str, rows: list[Row]) -> list[Result]:
    """The cells that have rows, in order."""
    bounded = test != OFFLINE
    tables: dict[str, dict[int, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        tables[row["cell"]][row["training_seed"]].append(row)
    runs = [seed for seeds in tables.values() for seed in seeds.values()]
    if not bounded and len({tuple(row["episode"] for row in run) for run in runs}) > 1:
        raise DataError("the runs were scored on different episodes; delete their offline-*.json")
    key = "points" if bounded else "avg_mse"
    scores = {
        name: np.array([[row[key] for row in seed] for seed in seeds.values()])
        for name, seeds in tables.items()
    }
    options: Any = {"possible": [r["possible"] for r in runs[0]] if bounded else None}
    options["bounded"] = bounded
    others = [name for name in scores if name != baseline and baseline in scores]
    tests = [paired_test(scores[name], scores[baseline], **options) for name in others]
    adjusted = dict(zip(others, holm(tests), strict=True))
    return [
        Result(
            cell,
            test,
            _not_below_zero(mean_interval(own, **options)),
            [mean_interval(seed, **options).value for seed in own],
            paired_interval(own, scores[baseline], **options) if cell.name in others else None,
            adjusted.get(cell.name),
        )
        for cell in cells
        if (own := scores.get(cell.name)) is not None
    ]


def _not_below_zero(estimate: Estimate) -> Estimate:
    return replace(estimate, low=max(estimate.low, 0.0))


def _rollouts(result: Row) -> Iterator[Row]:
    for row in result["rollouts"]:
        kind = {key: result[key] for key in ("robot", "split", "domain")}
        yield kind | row | {"objects": " ".join(row["objects"])}
