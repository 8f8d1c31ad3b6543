"""The comparison as a page, as tables for a spreadsheet, and in words."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from egoverse.atomic import write_text
from egoverse.db.results import Recorded
from egoverse.progress import progress
from egoverse.study import charts
from egoverse.study.pages import write_page
from egoverse.study.spreadsheets import write_csv
from egoverse.study.statistics import ALPHA
from egoverse.study.trials.comparisons import Comparison
from egoverse.study.trials.summary import Cell, TaskSummary

VERSION = 1
_METRICS = {"success_rate": "Success rate", "normalised_score": "Normalised score"}


def as_json(tasks: Sequence[TaskSummary]) -> dict[str, Any]:
    return {"version": VERSION, "tasks": [asdict(task) for task in tasks]}


def write_report(out: Path, tasks: Sequence[TaskSummary], results: Sequence[Recorded]) -> None:
    tables: dict[str, list[dict[str, Any]]] = {"scores": [], "comparisons": [], "failures": []}
    for task in tasks:
        for name, row in _table_rows(task):
            tables[name].append({"task": task.task, "protocol": task.protocol, **row})
    tables["rollouts"] = [_rollout_row(result) for result in results]
    for name, rows in progress(tables.items(), "Writing"):
        write_csv(out / f"{name}.csv", rows)
    write_text(out / "report.json", json.dumps(as_json(tasks), indent=2) + "\n")
    versions = Counter(task.task for task in tasks)
    views = [_view(task) | {"ambiguous": versions[task.task] > 1} for task in tasks]
    write_page(out / "report.html", "trials/report.html", views=views, verdict=verdict, label=label)


def verdict(comparison: Comparison) -> str:
    """For a comparison of methods."""
    if comparison.ahead:
        return f"{comparison.ahead} is better."
    count = comparison.difference.rollouts
    why = ", given the other comparisons" * (comparison.p <= ALPHA)
    return (
        f"{count} rollout{'s' * (count > 1)} of each cannot tell them apart{why}. Finding a true "
        f"difference of {comparison.to_find:.2f} would take about {comparison.rollouts_needed:,}."
    )


def label(name: str) -> str:
    return name[:1].upper() + name[1:].replace("_", " ")


def _view(task: TaskSummary) -> dict[str, Any]:
    metric, labs = _METRICS[task.metric], sorted({cell.lab for cell in task.cells})
    # With several labs, a chart for each domain; with one, a single chart.
    panels: dict[str, dict[str, dict]] = defaultdict(dict)
    for cell in task.cells:
        names = (label(cell.domain), cell.lab)
        panel, group = names if len(labs) > 1 else names[::-1]
        panels[panel].setdefault(group, dict.fromkeys(task.methods))[cell.method] = cell.score
    wide = len(labs) > 3 or len(panels) == 1
    plots = {
        name: charts.bars(groups, metric, top=1, width=10 if wide else 5.6)
        for name, groups in progress(panels.items(), "Drawing")
    }
    tallies: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    rollouts: Counter[str] = Counter()
    for cell in task.cells:
        rollouts[cell.method] += cell.score.rollouts
        for kind, mode, count in _tallies(cell):
            tallies[kind, mode][cell.method] += count
    failures = sorted(tallies.items(), key=lambda item: (item[0][0], -item[1].total()))
    facts = {"metric": metric, "labs": labs, "rollouts": rollouts, "failures": failures}
    return {"task": task, "plots": plots, "wide": wide, **facts}


def _tallies(cell: Cell) -> Iterator[tuple[str, str, int]]:
    for kind, counts in (("failure", cell.failures), ("stopped", cell.stopped)):
        yield from ((kind, mode, count) for mode, count in counts.items())


def _table_rows(task: TaskSummary) -> Iterator[tuple[str, dict[str, Any]]]:
    for cell in task.cells:
        names = {"lab": cell.lab, "domain": cell.domain, "method": cell.method}
        means = {"mean_points": cell.mean_points, "normalised_score": cell.normalised_score}
        yield "scores", names | {"metric": task.metric} | _flat(asdict(cell.score)) | means
        for kind, mode, count in _tallies(cell):
            tally = {"kind": kind, "mode": mode, "count": count, "rollouts": cell.score.rollouts}
            yield "failures", names | tally
    for kind, found in (("methods", task.between_methods), ("labs", task.between_labs)):
        for comparison in progress(found, "Tabulating"):
            yield "comparisons", {"between": kind} | _flat(asdict(comparison))


def _flat(row: dict[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in row.items():
        flat |= value if isinstance(value, dict) else {name: value}
    flat.pop("seeds")
    return flat


def _rollout_row(result: Recorded) -> dict[str, Any]:
    row = result.model_dump(exclude={"stages", "planned", "method_rank"})
    stages = {f"points_{name}": count for name, count in result.stages.items()}
    totals = {"objects": ", ".join(result.objects), "points": result.points, "score": result.score}
    return {"lab": result.lab, "sheet": result.sheet} | row | totals | stages
