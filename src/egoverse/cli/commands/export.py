from pathlib import Path

import click

from egoverse.cli.filters import where_option


@click.command()
@where_option
@click.option("--data", help="A folder of episodes or a pin, in place of the catalog.")
@click.option(
    "--format", "kind", required=True, type=click.Choice(["lerobot-v3", "lerobot-v2.1", "rerun"])
)
@click.option("--out", required=True, type=Path, help="A new or empty folder.")
@click.option(
    "--fps", type=click.IntRange(1, 1000), help="LeRobot's one rate. Default: the lowest selected."
)
@click.option("--joints", is_flag=True, help="LeRobot's state and action are joints, not poses.")
@click.option(
    "--keep-masked", is_flag=True, help="Keep frames with a missing value, which LeRobot trains on."
)
def command(
    conditions: tuple[str, ...],
    data: str | None,
    kind: str,
    out: Path,
    fps: int | None,
    joints: bool,
    keep_masked: bool,
) -> None:
    """Write a selection as a LeRobot dataset, or as Rerun recordings."""
    from egoverse.db import select
    from egoverse.db.filters import parse_where
    from egoverse.formats.lerobot_export import export_lerobot

    if kind == "rerun" and (fps or joints or keep_masked):
        raise click.UsageError("--fps, --joints and --keep-masked apply to LeRobot only")
    selection = select(data, parse_where(conditions))
    episodes = map(selection.open, range(len(selection)))
    if kind == "rerun":
        from egoverse.formats.rerun_export import export_rerun

        export_rerun(episodes, out)
    else:
        version = "v3.0" if kind == "lerobot-v3" else "v2.1"
        export_lerobot(episodes, out, version, fps=fps, joints=joints, keep_masked=keep_masked)
    click.echo(f"Wrote {out}, from a selection of {len(selection):,} episodes", err=True)
