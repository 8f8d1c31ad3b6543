from pathlib import Path
from typing import Any

import click

from egoverse.cli.output import json_option, print_json, print_table


@click.command("run")
@click.argument("config")
@click.option(
    "--out",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The study's folder. Designs in one folder share their runs.",
)
@click.option("--scale", help="Multiply every number of hours, as in 0.25.")
@click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="KEY=VALUE",
    help="Any key of the config, such as train.steps=5000.",
)
@click.option("--cell", "cells", multiple=True, help="Run only this cell for now; repeat it.")
@click.option(
    "--seeds",
    type=click.IntRange(0),
    help="Run only the first seeds for now. 0 draws the data, and reports.",
)
@click.option("--workers", type=click.IntRange(1, 4096), help="Default: one for each GPU, or core.")
@click.option("--ray", metavar="ADDRESS", help="Run on a Ray cluster whose nodes all see --out.")
@json_option
def command(
    config: str,
    out: Path,
    scale: str | None,
    settings: tuple[str, ...],
    as_json: bool,
    **options: Any,
) -> None:
    """Train and score every cell of an experiment, or continue it.

    CONFIG is a YAML file that extends a design, or a simulated design such as sim/mixtures.
    """
    from egoverse.study.experiments.design import load

    design = load(config, [*settings, *[f"scale={scale}"] * (scale is not None)])

    from egoverse.study.experiments.runner import run_study

    report = run_study(design, out, **options)
    if as_json:
        print_json(report)
        return
    header = ("cell", "test", "metric", "seeds", "mean (95%)", f"against {report['baseline']}")
    rows = [
        (
            *(row[key] for key in header[:4]),
            _range(row, "value", ""),
            _range(row, "difference", "difference_"),
        )
        for row in report["results"]
    ]
    print_table(header * bool(rows), rows)
    click.echo(report["page"])


def _range(row: dict[str, Any], key: str, prefix: str) -> str:
    numbers = (row[key], row[f"{prefix}low"], row[f"{prefix}high"])
    spec = "+" * bool(prefix) + (".2f" if row["metric"] == "score" else ".3g")
    return "" if row[key] is None else "{0:{3}} ({1:{3}} to {2:{3}})".format(*numbers, spec)
