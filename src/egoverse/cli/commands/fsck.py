import click

from egoverse.cli.output import json_option, print_json, print_table

_FIELDS = ("kind", "episode_hash", "key", "message")


@click.command("fsck")
@click.option("--deep", is_flag=True, help="Read every byte, and check its checksum.")
@click.option("--imported", is_flag=True, help="Also look for imported episodes in their buckets.")
@click.option("--repair", is_flag=True, help="Queue what can be redone, and set the rest aside.")
@click.option("--delete-orphans", is_flag=True, help="Delete orphans that are over a day old.")
@json_option
def command(deep: bool, imported: bool, repair: bool, delete_orphans: bool, as_json: bool) -> None:
    """Compare the catalog with the store. Anything worse than an orphan gives exit status 1."""
    from egoverse.db import EgoDB, fsck

    db = EgoDB()
    db.catalog.check(deep)
    problems = fsck.fsck(db, deep=deep, imported=imported)
    if as_json:
        print_json([{name: getattr(problem, name) for name in _FIELDS} for problem in problems])
    else:
        print_table((), [(p.kind, p.episode_hash or p.key, p.message) for p in problems])
    serious = sum(problem.kind != "orphan" for problem in problems)
    click.echo(f"{serious:,} problems, {len(problems) - serious:,} orphans", err=True)
    if delete_orphans:
        fsck.delete_orphans(db, problems)
    if repair and serious:
        fsck.repair(db, problems)
        click.echo("Now run 'egoverse worker'; 'egoverse status' lists what to add again", err=True)
    if serious:
        raise SystemExit(1)
