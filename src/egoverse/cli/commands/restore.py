from pathlib import Path

import click

from egoverse.cli.commands.backup import conclude, verify_option
from egoverse.cli.output import json_option


@click.command("restore")
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@verify_option
@json_option
def command(folder: Path, verify: bool, as_json: bool) -> None:
    """Bring back a lost catalog, a lost store or both from the backup in FOLDER.

    Stop the web app and the workers first. What was withdrawn or revoked since stays so.
    """
    from egoverse.db import EgoDB
    from egoverse.db.backup import restore

    report = restore(folder, db := EgoDB(), verify=verify)
    since = f", from the backup of {report.taken}" if report.taken else ""
    conclude(report, f"The catalog {db} has {report.episodes:,} episodes{since}", as_json)
