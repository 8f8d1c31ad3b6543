import click

from egoverse.cli.output import json_option, print_figures
from egoverse.extras import needs_extra


@click.command("train")
@click.option("--preset", default="paper", show_default=True)
@click.option("--steps", type=click.IntRange(min=1), help="For each figure. Default: 200 on a GPU.")
@json_option
def command(preset: str, steps: int | None, as_json: bool) -> None:
    """Training speed, beside a plain eager baseline of the same model.

    It uses a GPU where there is one, and needs no data and no network.
    """
    with needs_extra("train"):
        from egoverse.bench.train import measure

    print_figures(measure(preset, steps), as_json)
