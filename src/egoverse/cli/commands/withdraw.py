from dataclasses import asdict

import click

from egoverse.cli.output import json_option, plain, print_json


@click.command("withdraw")
@click.argument("ids", nargs=-1, metavar="[EPISODE]...")
@click.option("--operator", help="Withdraw this demonstrator, and all of their episodes.")
@click.option("--reason", default="", help="Kept in the catalog.")
@click.option("--yes", is_flag=True, help="Do not ask for confirmation.")
@json_option
def command(
    ids: tuple[str, ...], operator: str | None, reason: str, yes: bool, as_json: bool
) -> None:
    """Delete episodes from the store and its backups for good, and refuse them from then on.

    Selections and pins leave them out at once. A synced folder deletes them at its next sync.
    """
    from egoverse.db import EgoDB
    from egoverse.db.withdrawing import affected, withdraw

    if not ids and operator is None:
        raise click.UsageError("name episodes, or give --operator")
    db = EgoDB()
    if not yes:
        count = len(affected(db, ids, operator))
        question = f"Delete the raw and processed files of {count:,} episodes? It cannot be undone."
        click.confirm(question, abort=True, err=True)
    report = withdraw(db, ids, operator, reason)
    if as_json:
        print_json(asdict(report))
    click.echo(f"Withdrew {len(report.episodes):,} episodes", err=True)
    for left, what in (
        (report.elsewhere, "episodes lie in a registry's bucket, whose owners must delete them"),
        (report.shared, "episodes remain whose raw files or uncut footage include these"),
        (report.backups, "backups are busy or out of reach; run 'egoverse backup' on each"),
    ):
        if left:
            click.echo(plain(f"Warning: {len(left):,} {what}, such as {left[0]}"), err=True)
