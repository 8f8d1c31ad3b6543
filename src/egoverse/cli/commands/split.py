from pathlib import Path
from tempfile import TemporaryDirectory

import click

from egoverse.cli.output import json_option, print_json, print_table
from egoverse.paths import exists, user_path


@click.command()
@click.argument("name", metavar="EPISODE")
@click.option("--spans", type=Path, help="A CSV file with a start and an end for each piece.")
@click.option("--annotations", is_flag=True, help="A piece for each of the episode's own spans.")
@click.option(
    "--idle",
    "idle_s",
    type=click.FloatRange(0.2, 600),
    default=1.5,
    show_default=True,
    help="Otherwise, cut at pauses of so many seconds.",
)
@click.option("--out", type=Path, help="Write the pieces to this folder, not to the catalog.")
@click.option("--dry-run", is_flag=True, help="Only show the pieces.")
@json_option
def command(
    name: str,
    spans: Path | None,
    annotations: bool,
    idle_s: float,
    out: Path | None,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Cut a dataset unit into its demonstrations.

    EPISODE is an id or a folder. In the catalog, the pieces take the unit's place in selections,
    and the unit keeps its files.
    """
    from egoverse import db, settings
    from egoverse.episode import split
    from egoverse.formats.spans import read_spans

    if spans and annotations:
        raise click.UsageError("give --spans or --annotations, not both")
    if exists(user_path(name)) and not (out or dry_run):
        raise click.UsageError("an episode's folder needs --out, for its pieces")
    episode = db.find_episode(name)
    if spans:
        pieces = read_spans(spans, episode.times_s, episode.fps)
    else:
        pieces = list(episode.annotations) if annotations else split.between_idle(episode, idle_s)
    if out and not dry_run:
        split.split_episode(episode, pieces, user_path(out))
    elif not dry_run:
        with TemporaryDirectory(dir=settings.cache_dir("split")) as scratch:
            db.add_pieces(name, split.split_episode(episode, pieces, Path(scratch, "pieces")))
    columns = ("episode", "start_frame", "end_frame", "text")
    rows = [
        (split.piece_id(episode, span), span.start, span.end, span.text)
        for span in split.pieces_of(pieces)
    ]
    if as_json:
        print_json([dict(zip(columns, row, strict=True)) for row in rows])
    else:
        print_table(columns, rows)
