from pathlib import Path

import click

from egoverse.cli.output import json_option, print_figures
from egoverse.extras import needs_extra


@click.command("predict")
@click.argument("run", required=False, type=click.Path(path_type=Path))
@click.option("--repeats", type=click.IntRange(min=1), default=10, show_default=True)
@json_option
def command(run: Path | None, repeats: int, as_json: bool) -> None:
    """Time one prediction on one CPU core, and on a GPU where there is one.

    With no RUN, for the paper preset with three cameras and random weights.
    """
    with needs_extra("train"):
        from egoverse.bench.predict import measure

    print_figures(measure(run, repeats), as_json)
