import json
import sys
from collections.abc import Iterable
from typing import Any

import click

from egoverse.cli.filters import where_option
from egoverse.cli.output import json_option, plain, print_table
from egoverse.errors import check_choice

_SHOWN = "episode_hash,task,lab,embodiment,scene,num_frames,status"
_PAGE = 100


@click.command("ls")
@where_option
@click.option("--count", is_flag=True, help="Print only how many there are.")
@click.option("--limit", type=click.IntRange(1, 2**31), help=f"[default: {_PAGE}; all with --json]")
@click.option("--after", default="", metavar="ID", help="Continue after this episode.")
@click.option("--columns", metavar="A,B", help="The columns to show.")
@json_option
def command(
    conditions: tuple[str, ...],
    count: bool,
    limit: int | None,
    after: str,
    columns: str | None,
    as_json: bool,
) -> None:
    """List the catalog's episodes, in order of id. Withdrawn ones are left out."""
    from egoverse.db import EgoDB
    from egoverse.db.filters import parse_where
    from egoverse.db.tables import COLUMNS

    db, filters = EgoDB(), parse_where(conditions)
    asked = [name.strip() for name in (columns or _SHOWN).split(",")]
    names = list(COLUMNS) if as_json and not columns else asked
    for name in names:
        check_choice("column", name, COLUMNS)
    if count:
        click.echo(found := db.count(filters))
    elif as_json:
        rows = db.rows(filters, limit=limit, after=after)
        found = _stream_json({name: row[name] for name in names} for row in rows)
    else:
        page = list(db.rows(filters, limit=limit or _PAGE, after=after))
        if found := len(page):
            print_table(names, [[_cell(row, name) for name in names] for row in page])
        if found == (limit or _PAGE) and (total := db.count(filters)) > found:
            hint = f"continue with --after {page[-1]['episode_hash']}, or raise --limit"
            click.echo(f"{found:,} of {total:,} episodes; {hint}", err=True)
    if not found and not after:
        click.echo(plain(db.explain_empty(filters)), err=True)


def _stream_json(rows: Iterable[dict[str, Any]]) -> int:
    count = 0
    for count, row in enumerate(rows, 1):
        sys.stdout.write(("[\n" if count == 1 else ",\n") + json.dumps(row))
    click.echo("\n]" if count else "[]")
    return count


def _cell(row: dict[str, Any], name: str) -> object:
    value = row[name]
    if name == "status" and value == "ready":
        return "rejected" if row["review"] == "rejected" else "rollout" if row["is_eval"] else value
    if isinstance(value, list):
        return ", ".join(map(str, value))
    if value is None or (name == "num_frames" and value < 0):
        return ""
    return f"{value:.4g}" if isinstance(value, float) else value
