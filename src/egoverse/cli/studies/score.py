from pathlib import Path

import click

from egoverse.cli.output import json_option, print_json

_PATH = click.Path(exists=True, path_type=Path)


@click.command("score")
@click.argument("sheet", type=_PATH)
@click.option("--key", "key_file", type=_PATH, help="Default: where 'study sheet' put it.")
@click.option("--replace", is_flag=True, help="Also change or remove what is recorded from it.")
@json_option
def command(sheet: Path, key_file: Path | None, replace: bool, as_json: bool) -> None:
    """Record a filled or partly filled sheet in EgoDB. It reveals no method.

    SHEET is a workbook (.xlsx, .xls, .ods) or a CSV file.
    """
    from egoverse.db import EgoDB, results
    from egoverse.study.trials.scores import read_scores

    key, scores = read_scores(sheet, key_file)
    counts = results.record(EgoDB(), scores, replace=replace)
    if as_json:
        print_json({"sheet": key.sheet, "planned": len(key.rollouts), **counts})
    else:
        news = [
            f"{counts[what]:,} {what}" for what in ("added", "changed", "removed") if counts[what]
        ]
        click.echo(
            f"Sheet {key.sheet}: {counts['recorded']:,} of {len(key.rollouts):,} rollouts are "
            f"recorded ({', '.join(news) or 'nothing new'})",
            err=True,
        )
    if kept := counts["recorded"] - len(scores.results):
        click.echo(
            f"{kept:,} of them have no score in this file; --replace removes those", err=True
        )
