from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from egoverse.cli.output import json_option, plain, print_json, print_table

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_ASKED = ("operator", "lab", "task", "embodiment", "robot_name", "scene", "objects")


@click.command("add")
@click.argument("paths", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--task", help="The task's name, such as fold_clothes.")
@click.option("--task-description", help="The task, in a sentence.")
@click.option("--lab")
@click.option("--operator", help="The demonstrator. Only a keyed hash of the name is stored.")
@click.option("--scene")
@click.option("--objects", multiple=True, help="Names, with commas between them.")
@click.option("--embodiment", help="Such as human_bimanual; checked against the recording.")
@click.option("--robot-name")
@click.option("--license")
@click.option("--is-eval", is_flag=True, default=None, help="Rollouts, not demonstrations.")
@click.option("--tag", "tags", multiple=True, help="A free tag; may be repeated.")
@click.option("--active-hand", type=click.Choice(["left", "right", "both", "none"]))
@click.option("--mobility", type=click.Choice(["static", "mobile"]))
@click.option("--ask", is_flag=True, help="Prompt for the metadata that no option gives.")
@click.option("--metadata", "table", type=_FILE, help="A CSV with a row of metadata for each file.")
@click.option("--mapping", type=_FILE, help="A YAML file that describes a lab's own layout.")
@click.option("--upload-only", is_flag=True, help="Leave the rest to 'egoverse worker'.")
@click.option("--workers", type=click.IntRange(0), help="Converting processes.  [default: CPUs]")
@json_option
def command(
    paths: tuple[Path, ...], ask: bool, workers: int | None, as_json: bool, **options: Any
) -> None:
    """Store, convert, validate and register recordings or episodes.

    PATHS are files or folders, and are never changed. Adding the same content again does nothing,
    so a run that was cut short can simply be repeated.
    """
    from egoverse.db import EgoDB, add
    from egoverse.processes import usable_cores

    for name in ("objects", "tags"):
        options[name] = ",".join(options[name]) or None
    if ask:
        _prompt(options)
    given = {name: value for name, value in options.items() if value is not None}
    db = EgoDB()
    results = add(paths, db, workers=usable_cores() if workers is None else workers, **given)
    if not results:
        raise click.ClickException("found no recordings or episodes there")
    if as_json:
        print_json([asdict(result) for result in results])
    else:
        print_table((), [(r.episode_hash or "-", r.status, r.path) for r in results])
    for result in results:
        if result.message:
            click.echo(plain(f"{result.path}: {result.message}"), err=True)
    counts = Counter(r.status if r.new or r.status != "ready" else "already there" for r in results)
    summary = ", ".join(f"{count:,} {status}" for status, count in counts.items())
    where = f", in {db.stores.root}" if any(result.ok for result in results) else ""
    click.echo(plain(summary + where), err=True)
    if not all(result.ok for result in results):
        raise SystemExit(1)


def _prompt(options: dict[str, Any]) -> None:
    click.echo("Leave an answer empty to keep what each recording says.", err=True)
    for name in _ASKED:
        if options[name] is None:
            label = name.replace("_", " ").capitalize()
            options[name] = click.prompt(label, "", show_default=False, err=True) or None
    if not options["is_eval"]:
        options["is_eval"] = click.confirm("Are these a policy's rollouts?", err=True) or None
