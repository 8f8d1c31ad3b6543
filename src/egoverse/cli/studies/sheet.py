from pathlib import Path
from typing import Any

import click

from egoverse.cli.output import json_option, print_json, print_table

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command("sheet")
@click.argument("task")
@click.option("--lab", required=True)
@click.option("--robot", required=True, help="Its name in reports.")
@click.option(
    "--method", "methods", multiple=True, required=True, help="Repeat it; baseline first."
)
@click.option("--seen", multiple=True, help="An object, or a pair, of the robot's data; repeat it.")
@click.option("--unseen", multiple=True, help="One that only the human data has; repeat it.")
@click.option(
    "--possible", type=int, help="The most points in a rollout, if the task has no limit."
)
@click.option("--grid", type=(int, int), default=(6, 4), show_default=True, metavar="COLUMNS ROWS")
@click.option("--repeats", default=1, show_default=True, help="Of the whole protocol, drawn anew.")
@click.option("--seed", type=int, help="Whoever knows it can unblind. Default: a secret one.")
@click.option("--out", required=True, type=_FILE, help="A .xlsx or .csv file.")
@click.option("--key", "key_out", type=_FILE, help="For the key. Default: under EGOVERSE_HOME.")
@json_option
def command(task: str, out: Path, key_out: Path | None, as_json: bool, **choices: Any) -> None:
    """Write a blinded sheet of rollouts for a real robot, and its key.

    TASK is object_in_container, cup_on_saucer, bag_grocery, fold_clothes, or a protocol file.
    """
    from egoverse.study.trials.key import Plan, draw
    from egoverse.study.trials.protocol import load_protocol
    from egoverse.study.trials.sheet import instructions, write_sheet

    given = {name: value for name, value in choices.items() if value is not None}
    key = draw(Plan.parse({"protocol": load_protocol(task), **given}, "sheet"))
    key_out = write_sheet(key, out, key_out)
    count, codes = len(key.rollouts), list(key.policies)
    if as_json:
        print_json({"sheet": key.sheet, "rollouts": count, "policies": codes, "key": key_out})
        return
    print_table((), instructions(key))
    click.echo(
        f"\nWrote {out}: {count:,} rollouts of {', '.join(codes)}.\n"
        f"Which method each one is stands in {key_out}. Keep that from the operator.",
        err=True,
    )
