"""A design's results so far, as a page, spreadsheets and JSON."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from egoverse.atomic import write_text
from egoverse.policy.config import TrainConfig
from egoverse.study import charts
from egoverse.study.experiments.design import Design
from egoverse.study.experiments.jobs import OFFLINE
from egoverse.study.experiments.plan import Run
from egoverse.study.experiments.results import Result, Row, raw_rows, summarise
from egoverse.study.pages import write_page
from egoverse.study.spreadsheets import write_csv

TITLES = {
    OFFLINE: "Held out",
    "in": "In domain",
    "out": "Out of domain",
    "diverse": "People's scenes and objects",
    "unseen": "Unseen scenes and objects",
}


def write_report(design: Design, runs: Sequence[Run], out: Path) -> dict[str, Any]:
    """Into `out/reports/NAME`. Returns what its `report.json` holds."""
    cells, raw, folder = design.expand(), raw_rows(runs), out / "reports" / design.name
    baseline = design.baseline or cells[0].name
    results = {test: summarise(cells, baseline, test, rows) for test, rows in raw.items()}
    tables = {
        "results": [_flat(result) for found in results.values() for result in found],
        "runs": [_run_row(run, design, out) for run in runs],
        "episodes": raw.get(OFFLINE),
        "rollouts": [row for test, rows in raw.items() if test != OFFLINE for row in rows],
    }
    for name, rows in tables.items():
        path = folder / f"{name}.csv"
        write_csv(path, rows) if rows else path.unlink(missing_ok=True)
    write_page(
        folder / "report.html",
        "experiments/report.html",
        design=design,
        training=TrainConfig.parse(design.train),
        baseline=baseline,
        results=results,
        titles=TITLES,
        offline=OFFLINE,
        still=np.mean([row["still_avg_mse"] for row in raw[OFFLINE]]) if OFFLINE in raw else None,
        charts=list(_charts(results, baseline)),
        runs=tables["runs"],
        pools=_used(runs),
        files=[f"{name}.csv" for name, rows in tables.items() if rows],
    )
    report = {
        "page": str(folder / "report.html"),
        "design": design.model_dump(mode="json", exclude_defaults=True),
        "baseline": baseline,
        "results": tables["results"],
        "runs": tables["runs"],
    }
    write_text(folder / "report.json", json.dumps(report, indent=2) + "\n")
    return report


def _used(runs: Sequence[Run]) -> list[str]:
    return list(dict.fromkeys(pool for run in runs for pool in run.minutes))


def _run_row(run: Run, design: Design, out: Path) -> Row:
    minutes = {f"{pool}_minutes": round(run.minutes.get(pool, 0), 2) for pool in design.pools}
    if design.held_out:
        minutes.pop(f"{design.held_out.pool}_minutes")
    folder = run.job.folder.relative_to(out).as_posix()
    row = {"cell": run.cell.name, "training_seed": run.seed, "finished": run.job.finished}
    return {**row, **minutes, "folder": folder}


def _flat(result: Result) -> Row:
    estimate = asdict(result.estimate)
    estimate["samples"] = estimate.pop("rollouts")
    gap = asdict(result.difference) if result.difference else {}
    return {
        "cell": result.cell.name,
        "test": result.test,
        "metric": "avg_mse" if result.test == OFFLINE else "score",
        **estimate,
        "difference": gap.get("value"),
        **{f"difference_{end}": gap.get(end) for end in ("low", "high")},
        "p": result.p,
    }


def _charts(results: dict[str, list[Result]], baseline: str) -> Iterator[tuple[str, Any]]:
    """Bars for single cells; for a grid, lines along its first setting, and with two a heat map."""
    rolled_out = [r for test, found in results.items() if test != OFFLINE for r in found]
    top = max((result.estimate.high for result in rolled_out), default=0)
    for test, found in results.items():
        title = TITLES[test]
        metric, end = ("Avg-MSE", 0.0) if test == OFFLINE else ("Normalised score", top)
        if singles := {r.cell.name: r.estimate for r in found if not r.cell.point}:
            yield title, charts.bars_across(singles, metric, end=end, muted=baseline)
        grids = defaultdict(list)
        for result in (result for result in found if result.cell.point):
            # Groups with one list share a chart; with more, each needs its own.
            axis, *others = result.cell.point
            grids[axis, result.cell.group if others else None].append(result)
        for (axis, group), members in grids.items():
            heading = f"{title}: {group}" if group and len(grids) > 1 else title
            yield from _grid(heading, members, axis, metric)


def _grid(title: str, members: list[Result], axis: str, metric: str) -> Iterator[tuple[str, Any]]:
    lines: dict[str, dict[float, Any]] = defaultdict(dict)
    for result in sorted(members, key=lambda r: list(r.cell.point.values())[1:]):
        (_, x), *others = result.cell.point.items()
        series = ", ".join(f"{_words(key)} {value:g}" for key, value in others)
        lines[series or result.cell.group][x] = result.estimate
    xs, label = sorted({x for line in lines.values() for x in line}), _words(axis)
    yield title, charts.lines(lines, label, metric, log_x=xs[-1] >= 8 * xs[0])
    if len(lines) > 2:
        rows = {name: {f"{x:g}": line.get(x) for x in xs} for name, line in lines.items()}
        yield f"{title} ({metric})", charts.heat_map(rows, label, "")


def _words(key: str) -> str:
    return key.replace("_", " ").replace(".", " ").capitalize()
