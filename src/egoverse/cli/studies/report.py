from pathlib import Path

import click

from egoverse.cli.output import json_option, plain, print_json, print_table
from egoverse.paths import user_path


@click.command("report")
@click.option("--task", multiple=True, help="Only this task. Repeat this or the next two for more.")
@click.option("--lab", multiple=True)
@click.option("--sheet", multiple=True, help="A sheet's id.")
@click.option(
    "--baseline", help="Compare each method with this one only, which takes fewer rollouts."
)
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), help="For HTML and CSV.")
@json_option
def command(
    baseline: str | None, out: Path | None, as_json: bool, **wanted: tuple[str, ...]
) -> None:
    """Compare methods and labs by the recorded rollouts on real robots."""
    from egoverse.db import EgoDB, results
    from egoverse.study.trials import report
    from egoverse.study.trials.summary import choose, summarise

    chosen = choose(results.read(EgoDB()), **wanted)
    tasks = summarise(chosen, baseline)
    if out:
        report.write_report(user_path(out), tasks, chosen)
    if as_json:
        print_json(report.as_json(tasks))
    for task in () if as_json else tasks:
        click.echo(plain(f"{task.task} (protocol {task.protocol})"))
        print_table(
            ("domain", "lab", "method", "rollouts", f"{task.metric} (95% interval)"),
            ((c.domain, c.lab, c.method, c.score.rollouts, f"{c.score:.2f}") for c in task.cells),
        )
        for c in task.between_methods:
            click.echo("\n" + plain(f"{c.domain}, {c.within}: {c.first} against {c.second}"))
            click.echo(plain(f"  {c.difference:+.2f}. {report.verdict(c)}"))
        click.echo()
    for sheet in (sheet for task in tasks for sheet in task.sheets):
        if sheet.scored < sheet.planned:
            done = f"{sheet.scored} of its {sheet.planned} rollouts"
            click.echo(f"Warning: sheet {sheet.sheet} has only {done} scored", err=True)
    if out:
        click.echo(f"Wrote {out / 'report.html'}, with CSV and JSON beside it", err=True)
