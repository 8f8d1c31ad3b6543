import click

from egoverse.cli.output import json_option, plain, print_json, print_table


@click.group("token")
def command() -> None:
    """Tokens, with which users log in to the web app and set EGOVERSE_TOKEN."""


@command.command()
@click.argument("user")
@click.option("--label", default="", help="What it is for, such as 'phone'.")
@json_option
def create(user: str, label: str, as_json: bool) -> None:
    """Print a new token for USER. Only its hash is stored."""
    from egoverse.db import EgoDB, access

    made = access.issue_token(EgoDB(), access.OWNER, user, label)
    if as_json:
        print_json(made)
    else:
        click.echo(made["token"])
        click.echo(f"It is shown only now. Its id is {made['id']}.", err=True)


@command.command()
@json_option
def ls(as_json: bool) -> None:
    """List the tokens."""
    from egoverse.db import EgoDB, access

    found = access.list_tokens(EgoDB(), access.OWNER)
    names = ("id", "user_name", "label", "created_at", "revoked_at")
    if as_json:
        print_json(found)
    else:
        print_table(names, [[row[name] or "" for name in names] for row in found])


@command.command()
@click.argument("token")
def revoke(token: str) -> None:
    """End a token at once. TOKEN is its id, or the token itself."""
    from egoverse.db import EgoDB, access

    id = access.token_id(db := EgoDB(), token)
    user = access.revoke_token(db, access.OWNER, id)
    click.echo(plain(f"Revoked the token {id} of {user}."), err=True)
