import click

from egoverse.cli.output import json_option, print_figures


@click.command("like")
@click.option("--minutes", default=12.0, type=click.FloatRange(2, 600), show_default=True)
@click.option("--seed", default=5000, type=click.IntRange(0), show_default=True)
@click.option("--model", help="A DINO model's hub name or folder.")
@json_option
def command(minutes: float, seed: int, model: str | None, as_json: bool) -> None:
    """What 'pin --like' makes of each kind of episode in a simulated pool without labels."""
    from egoverse.bench.like import run

    print_figures(run(minutes, seed, model), as_json)
