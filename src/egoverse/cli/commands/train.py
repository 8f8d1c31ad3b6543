from pathlib import Path

import click

_FOLDER = click.Path(file_okay=False, path_type=Path)


@click.command("train")
@click.argument("config", required=False, type=click.Path(path_type=Path))
@click.option("--out", required=True, type=_FOLDER, help="The run's folder.")
@click.option("--preset", help="paper (the default; for a GPU) or small (minutes on a CPU).")
@click.option("--data", help="A folder of episodes or a pin. Default: the configured EgoDB.")
@click.option("--steps", type=int, help="End after this many steps in all.")
@click.option("--minutes", type=float, help="End after this much training in all.")
@click.option("--init", metavar="RUN", help="Fine-tune: take the model and its weights from RUN.")
@click.option(
    "--freeze", metavar="PARTS", help="Of vision, batch_norm, stems, trunk and heads, with commas."
)
@click.option("--estimate", is_flag=True, help="Only say how much time and disk it would take.")
@click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="KEY=VALUE",
    help="Any key of the config, such as model.image_size=96.",
)
def command(
    config: Path | None, out: Path, settings: tuple[str, ...], estimate: bool, **options: object
) -> None:
    """Train a policy, or resume the run in --out.

    With no CONFIG, co-trains on every embodiment in the data. Ctrl-C saves and stops. For
    several GPUs, start it with torchrun or srun.
    """
    from egoverse.policy.resolve import resolve

    resolved = resolve(out, config, options, settings)
    click.echo("Loading PyTorch", err=True)
    from egoverse import policy

    if estimate:
        policy.estimate(resolved, out)
    else:
        click.echo(policy.train(resolved, out))
