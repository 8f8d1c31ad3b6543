from dataclasses import asdict
from itertools import islice

import click

from egoverse.cli.output import json_option, plain, print_json


@click.group("registry")
def command() -> None:
    """Work with the consortium's published registry."""


@command.command("import")
@click.argument("source", required=False, metavar="[CSV_OR_DATABASE_URL]")
@click.option("--prune", is_flag=True, help="Mark imported episodes that it lacks as deleted.")
@click.option("--publish", is_flag=True, help="Show the new episodes to every user of the web app.")
@json_option
def take_in(source: str | None, prune: bool, publish: bool, as_json: bool) -> None:
    """Take the app.episodes table into the catalog. Run it again to follow changes.

    Its episodes stay where they lie, and its database is only read. With no argument, that is the
    database which ~/.egoverse_env names.
    """
    from egoverse.db import EgoDB
    from egoverse.db.registry import import_registry
    from egoverse.db.tables import REGISTRY

    report = import_registry(source, db := EgoDB(), prune=prune, publish=publish)
    if as_json:
        print_json(asdict(report))
    for where, reason in islice(report.refused.items(), 20):
        click.echo(plain(f"{where}: {reason}"), err=True)
    counts = {**asdict(report), "refused": len(report.refused)}
    click.echo(", ".join(f"{n:,} {name}" for name, n in counts.items() if n) or "No rows", err=True)
    if publish and (private := db.count({"source": REGISTRY, "published": False})):
        click.echo(
            f"{private:,} imported episodes are private, as --publish takes only new ones. To "
            f"publish them, open /?source={REGISTRY} in the web app",
            err=True,
        )
    if report.refused:
        if prune:
            click.echo("Nothing is pruned while rows are refused", err=True)
        raise SystemExit(1)
