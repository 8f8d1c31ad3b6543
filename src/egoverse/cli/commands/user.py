import shlex

import click

from egoverse.cli.output import json_option, plain, print_json, print_table

_LAB = click.option("--lab", required=True, help="Its name, or '*' for every lab.")


@click.group("user")
def command() -> None:
    """Who may use the web app and its API, and what they changed."""


@command.command()
@click.argument("name")
@_LAB
@click.option(
    "--role",
    type=click.Choice(["viewer", "contributor", "admin"]),
    default="viewer",
    show_default=True,
)
def add(name: str, lab: str, role: str) -> None:
    """Give NAME a role in a lab, in place of any that it had there."""
    from egoverse.db import EgoDB, access

    access.set_role(db := EgoDB(), access.OWNER, name, lab, role)
    click.echo(plain(f"{name} now has the role {role} in {lab}, in the catalog {db}."), err=True)
    click.echo(plain(f"To log in: egoverse token create {shlex.quote(name)}"), err=True)


@command.command()
@click.argument("name")
@_LAB
def remove(name: str, lab: str) -> None:
    """Take away NAME's role in a lab. With the last role, its tokens are revoked."""
    from egoverse.db import EgoDB, access

    access.set_role(EgoDB(), access.OWNER, name, lab, None)


@command.command()
@json_option
def ls(as_json: bool) -> None:
    """List each user's roles."""
    from egoverse.db import EgoDB, access

    found = access.list_roles(EgoDB(), access.OWNER)
    if as_json:
        print_json(found)
    else:
        print_table(("user", "lab", "role"), [list(row.values()) for row in found])


@command.command()
@click.option("--limit", type=click.IntRange(1, 2**31), default=100, show_default=True)
@json_option
def log(limit: int, as_json: bool) -> None:
    """List the latest uploads, edits, publications and changes of rights."""
    from egoverse.db import EgoDB, access

    found = access.read_log(EgoDB(), access.OWNER, limit)
    names = ("created_at", "author", "action", "subject", "lab")
    if as_json:
        print_json(found)
    else:
        print_table(names, [[row[name] for name in names] for row in found])
