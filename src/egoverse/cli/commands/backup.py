from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from egoverse.cli.output import json_option, plain, print_json

if TYPE_CHECKING:
    from egoverse.db.backup import Copied

verify_option = click.option("--verify", is_flag=True, help="Read every checksum of the copy.")


@click.command("backup")
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@verify_option
@json_option
def command(folder: Path, verify: bool, as_json: bool) -> None:
    """Copy the catalog and the store to FOLDER, while they stay in use.

    Later runs copy only the files that are new. Withdrawals reach the copy too.
    """
    from egoverse.db import EgoDB
    from egoverse.db.backup import back_up

    report = back_up(db := EgoDB(), folder, verify=verify)
    conclude(report, f"{folder} holds {report.episodes:,} episodes of {db}", as_json)


def conclude(report: "Copied", outcome: str, as_json: bool) -> None:
    if as_json:
        print_json(asdict(report))
    for problem in report.problems[:20]:
        click.echo(plain(f"Episode {problem.episode_hash}: {problem.message}"), err=True)
    copied = f"copied {report.files:,} files ({report.size_bytes / 1e6:,.1f} MB)"
    click.echo(plain(f"{outcome}; {copied}"), err=True)
    if report.problems:
        raise click.ClickException(
            f"{len(report.problems):,} files or revisions are damaged in the store and in the "
            "backup; 'egoverse fsck --repair' sets them aside"
        )
