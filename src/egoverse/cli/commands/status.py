from typing import TYPE_CHECKING, Any

import click

from egoverse.cli.output import json_option, print_json, print_table

if TYPE_CHECKING:
    from egoverse.db import EgoDB


@click.command("status")
@json_option
def command(as_json: bool) -> None:
    """Show the processing queue, what failed, and the latest backups."""
    from egoverse.db import EgoDB, ledger
    from egoverse.db.queue import status

    db = EgoDB()
    report = status(db) | {"backups": ledger.backup_times(db)}
    if as_json:
        print_json(report)
    else:
        _show(db, report)
    db.check_store(pair=False)


def _show(db: "EgoDB", report: dict[str, Any]) -> None:
    lines = [("Catalog", str(db)), ("Store", db.stores.root)]
    for name in ("episodes", "jobs"):
        counts = ", ".join(f"{count:,} {state}" for state, count in report[name].items())
        lines.append((name.capitalize(), counts or "none"))
    backups = [f"{folder}, {time or 'unfinished'}" for folder, time in report["backups"].items()]
    print_table((), lines + [("Backup", backup) for backup in backups or ["none"]])
    if report["problems"]:
        click.echo()
        print_table(("episode", "state", "reason"), [list(p.values()) for p in report["problems"]])
