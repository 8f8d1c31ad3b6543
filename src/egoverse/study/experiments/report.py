"""A design's results so far, as a page, spreadsheets and JSON."""

import json
from collections import defaultdict
from collections.abc import Sequence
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
        charts=_charts(results),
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


def _charts(results: dict[str, list[Result]]) -> list[tuple[str, Any]]:
    """Bars for single cells; for a grid, lines along its first setting, and with two a heat map."""
    bars: dict[str, Any] = defaultdict(lambda: defaultdict(dict))
    grids: dict[tuple[str, str, str], Any] = defaultdict(lambda: defaultdict(dict))
    for test, found in results.items():
        metric = "Avg-MSE" if test == OFFLINE else "Normalised score"
        for result in found:
            if not result.cell.point:
                bars[metric][result.cell.name][TITLES[test]] = result.estimate
                continue
            (axis, x), *others = result.cell.point.items()
            series = ", ".join(f"{key}={value:g}" for key, value in others) or result.cell.group
            grids[TITLES[test], metric, axis][series][x] = result.estimate
    made = [(metric, charts.bars(groups, metric, width=10)) for metric, groups in bars.items()]
    for (title, metric, axis), lines in grids.items():
        xs = sorted({x for line in lines.values() for x in line})
        made.append((title, charts.lines(lines, axis, metric, log_x=xs[-1] >= 8 * xs[0])))
        if len(lines) > 2:
            rows = {name: {f"{x:g}": line.get(x) for x in xs} for name, line in lines.items()}
            made.append((f"{title}: {metric}", charts.heat_map(rows, axis, "")))
    return made
