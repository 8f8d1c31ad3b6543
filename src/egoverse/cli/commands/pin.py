from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from egoverse.cli.filters import where_option
from egoverse.cli.output import json_option, plain, print_json, print_table
from egoverse.paths import exists

if TYPE_CHECKING:
    from egoverse.db import Query, Selection

_LIKE_OPTIONS = ("like", "with_robot", "model", "examine")


@click.command("pin")
@click.argument("source", required=False, type=click.Path(exists=True, path_type=Path))
@where_option
@click.option("--hours", type=float, help="Draw at most this much footage.")
@click.option(
    "--balance",
    multiple=True,
    type=click.Choice(["operator", "scene", "lab"]),
    help="Share the hours equally; repeat it for combinations.",
)
@click.option(
    "--hold-out",
    multiple=True,
    metavar="KEY=A,B",
    help="Keep these operators, scenes or labs for validation; KEY=20% keeps a share of them.",
)
@click.option(
    "--like",
    type=click.Path(exists=True, path_type=Path),
    metavar="ROBOT",
    help="Choose the human hours that suit this robot data: a pin, a filter file or a folder.",
)
@click.option("--with-robot", is_flag=True, help="With --like: pin the robot's episodes too.")
@click.option("--model", help="With --like: a DINO model's hub name or folder.")
@click.option(
    "--examine",
    type=click.IntRange(1),
    help="With --like: open at most this many episodes. Default: 8 times the hours, or 2,000.",
)
@click.option("--seed", type=int, default=0, show_default=True, help="Of the draw.")
@click.option("--out", required=True, type=click.Path(dir_okay=False, path_type=Path))
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
@json_option
def command(
    source: Path | None,
    conditions: tuple[str, ...],
    hold_out: tuple[str, ...],
    out: Path,
    force: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Freeze a selection in a file, for 'sync', 'train --data' or EgoVerseDataset.

    It draws from the catalog, or from SOURCE: a filter file, a folder or another pin.
    """
    from egoverse.db import Query, select
    from egoverse.db.filters import parse_where
    from egoverse.db.query import parse_hold_out

    if exists(out) and not force:
        raise click.ClickException(
            f"{out} exists, and may be the only record of a selection; use --force"
        )
    like = {name: options.pop(name) for name in _LIKE_OPTIONS}
    values = {"filters": parse_where(conditions), "hold_out": parse_hold_out(hold_out), **options}
    query = Query.parse(values, "pin")
    if like["like"]:
        selection, more = _pin_like(source, query, out, as_json, **like)
    elif any(like.values()):
        raise click.UsageError("--with-robot, --model and --examine need --like")
    else:
        selection, more = select(source, query), {}
    selection.save(out)
    held = selection.take(selection.column("held_out"))
    if as_json:
        sizes = {"episodes": len(selection), "hours": selection.hours, "held_out": len(held)}
        print_json(sizes | more)
    else:
        apart = f", of which {len(held):,} ({_time(held)}) are held out" * bool(len(held))
        why = f". {more['why']} says why" if more else ""
        click.echo(
            f"Pinned {len(selection):,} episodes, {_time(selection)}{apart}{why}",
            err=True,
        )
        counts = Counter(selection.column("embodiment").tolist()).most_common()
        click.echo(plain(", ".join(f"{count:,} {name}" for name, count in counts)), err=True)


def _time(selection: "Selection") -> str:
    hours = selection.hours
    return f"{hours:,.2f} hours" if hours >= 0.1 else f"{60 * hours:.1f} minutes"


def _pin_like(
    source: Path | None, query: "Query", out: Path, as_json: bool, **options: Any
) -> tuple["Selection", dict[str, Any]]:
    from egoverse.db import select
    from egoverse.study.likeness.choosing import check_joinable, choose, with_robot

    if query.hours is None or query.balance:
        raise click.UsageError("--like needs --hours, and shares them out itself: no --balance")
    robot = select(options.pop("like"))
    pool = select(source, query.model_copy(update={"hours": None}))
    if joined := options.pop("with_robot"):
        check_joinable(robot, pool)
    choice = choose(robot, pool, query.hours, seed=query.seed, **options)
    why, totals = out.with_name(f"{out.stem}.why.csv"), choice.totals()
    choice.explain(why)
    if not as_json:
        rows = [(name, f"{t['episodes']:,}", f"{t['hours']:,.2f}") for name, t in totals.items()]
        print_table(("verdict", "episodes", "hours"), rows)
    more = {"verdicts": totals, "warnings": choice.warnings, "why": str(why)}
    return with_robot(choice.selection, robot) if joined else choice.selection, more
