from pathlib import Path

import click

from egoverse.cli.output import json_option, print_json


@click.command()
@click.argument("video", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    help="[default: calibration.yaml beside VIDEO]",
)
@json_option
def command(video: Path, out: Path | None, as_json: bool) -> None:
    """Find a camera's lens from a video of the printed board.

    `egoverse robot board` makes the board. Film it for half a minute with the settings that you
    record with: near, tilted every way, and in each corner of the picture. A calibration.yaml
    applies to the videos in its folder.
    """
    from egoverse.formats.tracked import calibrate

    found = calibrate(video, out)
    if as_json:
        print_json(found)
    else:
        click.echo(
            f"{found['file']}: focal length {found['fx']:.1f} px at "
            f"{found['width']} x {found['height']}, from {found['views']} views that fit "
            f"to {found['error_px']:.2f} px"
        )
