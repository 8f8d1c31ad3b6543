from functools import partial
from pathlib import Path
from typing import Any

import click

from egoverse.cli.filters import where_option
from egoverse.cli.output import json_option, print_json, print_table
from egoverse.paths import user_path


@click.command("embed")
@click.argument("sources", nargs=-1, type=click.Path(exists=True, path_type=Path))
@where_option
@click.option("--out", required=True, type=click.Path(file_okay=False, path_type=Path))
@click.option("--model", help="A DINO model's hub name or folder.")
@click.option("--run", type=click.Path(path_type=Path), help="Map this policy's context tokens.")
@click.option(
    "--by",
    multiple=True,
    help="source, demonstrator, scene, task, lab, embodiment or, with --run, training. Repeat it "
    "for more pictures.",
)
@click.option("--every", default=15, show_default=True, help="Frames from one point to the next.")
@click.option("--points", default=5000, show_default=True, help="Past this many, take a sample.")
@click.option("--seed", default=0, type=click.IntRange(0, 2**31), help="Of the sample and layout.")
@click.option("--share", metavar="NAME", help="Show it in the web app too, under this name.")
@json_option
def command(
    sources: tuple[Path, ...],
    conditions: tuple[str, ...],
    out: Path,
    model: str | None,
    run: Path | None,
    share: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Map frames by their DINO features, or by a policy's, with coverage and overlap.

    SOURCES are pins, filter files or folders. The default is the catalog or, with --run, the run's
    own human episodes.
    """
    from egoverse.db import EgoDB, maps, select
    from egoverse.db.filters import parse_where
    from egoverse.study.likeness.embedding import embed
    from egoverse.study.likeness.features import Contexts, Pictures
    from egoverse.study.likeness.report import group_rows, write_report

    if run and model:
        raise click.UsageError("give --model or --run, not both")
    if share is not None:
        options["check"] = partial(maps.check_shareable, EgoDB(), share)
    features, filters = Contexts(run) if run else Pictures(model), parse_where(conditions)
    if len(sources) > 1:
        distinct = len({path.stem for path in sources}) == len(sources)
        chosen: Any = {
            path.stem if distinct else str(path): select(path, filters) for path in sources
        }
    elif isinstance(features, Contexts) and not (sources or filters):
        chosen = features.own_people()
    else:
        chosen = [select(sources[0] if sources else None, filters)]
    (out := user_path(out)).mkdir(parents=True, exist_ok=True)
    found = embed(chosen, features, **options)
    write_report(found, out)
    if share is not None:
        maps.share(EgoDB(), share, found)
    _show(group_rows(found), out / "embeddings.html", as_json)


def _show(groups: list[dict[str, Any]], report: Path, as_json: bool) -> None:
    if as_json:
        print_json({"report": report, "groups": groups})
        return
    rows = [
        [f"{x:.0%}" if isinstance(x, float) else "" if x is None else x for x in group.values()]
        for group in groups
    ]
    print_table(list(groups[0]), rows)
    click.echo(f"Wrote {report}", err=True)
