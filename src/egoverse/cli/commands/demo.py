import time
from pathlib import Path

import click


@click.command("demo")
@click.option("--out", default="demo", show_default=True, type=click.Path(path_type=Path))
@click.option(
    "--minutes",
    default=9.0,
    show_default=True,
    type=click.FloatRange(1, 1440),
    help="For everything. More gives a better policy.",
)
def command(out: Path, minutes: float) -> None:
    """Collect, catalog, co-train and roll out in the simulator, and write report.html.

    It needs no GPU, network or settings, and keeps its data in --out.
    """
    started = time.monotonic()

    from egoverse.processes import usable_cores
    from egoverse.study.demo import Plan, run_demo

    report = run_demo(out, Plan(minutes, workers=min(usable_cores(), 8)), started)
    click.echo(
        f"Normalised score {report['score']:.2f} over {len(report['rollouts'])} rollouts, "
        f"in {report['seconds'] / 60:.1f} minutes. Open {out / 'report.html'}"
    )
