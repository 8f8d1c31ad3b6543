from pathlib import Path
from typing import Any

import click

from egoverse.cli.output import json_option, print_json, print_table

_task = click.option(
    "--task",
    default="object_in_container",
    show_default=True,
    callback=lambda _context, _option, name: name.replace("-", "_"),
    help="Or cup_on_saucer, or pick_named.",
)
_domain = click.option(
    "--domain",
    default="in",
    show_default=True,
    help="Which scenes, objects and people: in, diverse (only people train there), "
    "out (the paper's out-of-domain test) or unseen.",
)
_seed = click.option("--seed", default=0, type=click.IntRange(0), help="The first of the split's.")
_workers = click.option(
    "--workers", type=click.IntRange(1, 512), help="Default: one for each core."
)


@click.group("sim")
def command() -> None:
    """Collect demonstrations and score policies in the simulator."""


@command.command()
@click.argument("who")
@_task
@click.option("--minutes", default=5.0, show_default=True, help="Of demonstrations.")
@_domain
@click.option("--split", default="train", show_default=True, help="Or valid, or test.")
@_seed
@click.option("--scene", type=click.IntRange(0), help="One scene, by number.")
@click.option("--person", type=click.IntRange(0), help="One person, by number.")
@click.option("--fps", default=30, show_default=True, help="Or 15, 10 or 6.")
@click.option("--tracker", default="good", show_default=True, help="Of people's hands; or poor.")
@_workers
@json_option
def collect(who: str, minutes: float, fps: int, workers: int | None, **options: Any) -> None:
    """Add demonstrations to the EgoDB. WHO is robot a, robot b, or human."""
    from dataclasses import asdict

    from egoverse import sim
    from egoverse.processes import usable_cores

    first = sim.Trial(*(options[k] for k in ("task", "split", "seed", "domain", "scene", "person")))
    workers, tracker = workers or usable_cores(), options["tracker"]
    made = sim.collect(who.lower(), first, minutes, fps=fps, workers=workers, tracker=tracker)
    if options["as_json"]:
        print_json(asdict(made))
    else:
        click.echo(f"For further episodes, go on with --seed {made.next_seed}")


@command.command()
@click.argument("run")
@click.option("--out", type=click.Path(path_type=Path), help="A folder for scores and videos.")
@_task
@click.option("--robot", help="a or b. Default: the one that the policy was trained for.")
@click.option("--rollouts", default=20, show_default=True, type=click.IntRange(1, 100_000))
@_domain
@click.option("--split", default="valid", show_default=True, help="Keep test for final figures.")
@_seed
@click.option("--videos", default=4, show_default=True, type=click.IntRange(0), help="In --out.")
@click.option(
    "--replan-s",
    default=0.2,
    show_default=True,
    type=click.FloatRange(0, 60),
    help="Between chunks.",
)
@_workers
@json_option
def rollout(run: str, out: Path | None, robot: str | None, as_json: bool, **options: Any) -> None:
    """Score a policy from pictures and joints alone. RUN is its folder, or the word expert."""
    from egoverse import sim
    from egoverse.processes import usable_cores

    seeds = range(options["seed"], options["seed"] + options["rollouts"])
    result = sim.rollout(
        None if run == "expert" else Path(run),
        [sim.Trial(options["task"], options["split"], seed, options["domain"]) for seed in seeds],
        out,
        robot=robot and robot.lower(),
        videos=options["videos"],
        replan_s=options["replan_s"],
        workers=options["workers"] or usable_cores(),
    )
    if as_json:
        print_json(result)
        return
    low, high = result["score_interval"]
    rows = [
        ("Normalised score", f"{result['score']:.2f} (95% interval {low:.2f} to {high:.2f})"),
        ("Points a rollout", f"{result['mean_points']:.1f} of {result['mean_possible']:.1f}"),
        ("With a placement", f"{result['placement_rate']:.0%}"),
        ("Success", f"{result['success_rate']:.0%} of {len(seeds)} rollouts"),
    ]
    print_table((), rows)
