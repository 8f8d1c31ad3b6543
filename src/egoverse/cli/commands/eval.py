from pathlib import Path
from typing import Any

import click

from egoverse.cli.output import json_option, print_json, print_table
from egoverse.extras import needs_extra
from egoverse.paths import user_path

_COUNT = click.IntRange(min=0)
_COLUMNS = ("Avg-MSE", "if still", "error mm", "if still")


@click.command("eval")
@click.argument("run", type=click.Path(path_type=Path))
@click.option("--data", help="A folder of episodes or a pin. Default: the run's own episodes.")
@click.option("--frames", type=_COUNT, default=100, show_default=True, help="Per episode; 0: all.")
@click.option("--episodes", type=_COUNT, default=200, show_default=True, help="Per group; 0: all.")
@click.option("--out", type=click.Path(path_type=Path), help="For pictures. Default: RUN/eval.")
@json_option
def command(
    run: Path, data: str | None, frames: int, episodes: int, out: Path | None, as_json: bool
) -> None:
    """Compare a policy's chunks with recorded ones, and with hands that stay still."""
    from egoverse.policy.run_folder import find

    click.echo(f"Loading {find(run)}", err=True)
    with needs_extra("train"):
        from egoverse.study.offline import evaluate

    pictures = user_path(out or run / "eval")
    report = evaluate(
        run, data, frames=frames or None, episodes=episodes or None, pictures=pictures
    )
    if as_json:
        print_json(report)
        return
    print_table(
        ("embodiment", "split", "episode", *_COLUMNS),
        (_cells(row, row["episode"]) for row in report["episodes"]),
    )
    click.echo()
    print_table(
        ("embodiment", "split", "episodes", *_COLUMNS),
        (_cells(row, f"{row['episodes']} of {row['available']}") for row in report["groups"]),
    )
    for path in report["pictures"]:
        click.echo(f"Drew {path}", err=True)


def _cells(row: dict[str, Any], what: str) -> list[str]:
    squares = [f"{row[key]:.6f}" for key in ("avg_mse", "still_avg_mse")]
    distances = [f"{row[key]:.1f}" for key in ("position_mm", "still_position_mm")]
    return [row["embodiment"], row["split"].replace("_", " "), what, *squares, *distances]
