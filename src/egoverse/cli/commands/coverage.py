from dataclasses import asdict, astuple, fields
from pathlib import Path

import click

from egoverse.cli.filters import where_option
from egoverse.cli.output import json_option, plain, print_json, print_table

_SHOWN_GAPS = 4
_READ = "episode_hash recording lab task embodiment scene objects operator duration_s"


@click.command()
@click.option("--lab", help="Only this lab.")
@where_option
@click.option("--protocol", "path", type=Path, help="Your own protocol, in place of the paper's.")
@json_option
def command(lab: str | None, conditions: tuple[str, ...], path: Path | None, as_json: bool) -> None:
    """Compare each lab's human data with the collection protocol of the flagship tasks."""
    from egoverse.db import EgoDB
    from egoverse.db.filters import USABLE, parse_where
    from egoverse.episode import protocol
    from egoverse.progress import progress

    rules = protocol.Protocol.load(path or protocol.BUILT_IN)
    db, filters = EgoDB(), {**parse_where(conditions), **({"lab": lab} if lab else {})}
    if not db.count(filters):
        raise click.ClickException(plain(db.explain_empty(filters)))
    usable = db.values(_READ.split(), {**USABLE, **filters})
    report = protocol.coverage(progress(usable, "Reading", unit=" episodes"), rules)
    if as_json:
        print_json([asdict(line) for line in report])
    elif not report:
        click.echo("No human episodes match.")
    else:
        rows = [(*astuple(line)[:-1], _summary(line.gaps)) for line in report]
        print_table([field.name for field in fields(protocol.Coverage)], rows)


def _summary(gaps: tuple[str, ...]) -> str:
    more = [f"and {len(gaps) - _SHOWN_GAPS} more (see --json)"] * (len(gaps) > _SHOWN_GAPS)
    return "; ".join([*gaps[:_SHOWN_GAPS], *more]) or "none"
