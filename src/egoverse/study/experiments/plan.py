"""From a design to its training runs. Nothing trains until every cell has its data."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from egoverse import db
from egoverse.data import families, recordings
from egoverse.embodiments import HUMAN, Embodiment
from egoverse.errors import UsageError
from egoverse.paths import exists
from egoverse.policy.config import TrainConfig, merge
from egoverse.progress import progress
from egoverse.study.experiments import draws
from egoverse.study.experiments.design import Cell, Design
from egoverse.study.experiments.jobs import Job, Offline
from egoverse.study.experiments.pools import Pools, contents, digest, file_digest, read_pin

_NO_EFFECT = {"workers", "log_every", "save_minutes", "validate_every", "wandb"}


@dataclass(frozen=True)
class Run:
    cell: Cell
    seed: int
    minutes: Mapping[str, float]
    """Of each pool."""
    job: Job


def plan(design: Design, out: Path, workers: int = 1) -> list[Run]:
    """Every run, seed by seed, with its data pinned under `out`.

    A run's folder is named by its data and config, so designs share the runs that they have in
    common, and a changed design never reads another's results.
    """
    pools, cells = Pools(design, out / "pins", workers), design.expand()
    _check_filled(pools, cells)
    _check_held_out(pools)
    pairs = [(cell, seed) for seed in range(design.seeds) for cell in cells]
    drawn = [_draw(pools, cell, seed) for cell, seed in progress(pairs, "Drawing")]
    _check_embodiments(design, drawn)
    offline = None
    if design.held_out and pools.held_out_pin:
        name = digest(contents(pools.held_out), design.held_out.frames)
        offline = Offline(name, pools.held_out_pin, design.held_out.frames)
    pools.keep()
    return [
        Run(
            cell,
            seed,
            {pool: 60 * part.hours for pool, part in parts.items()},
            Job(*_training(design, list(parts.values()), seed, out), offline, design.simulator),
        )
        for (cell, seed), parts in zip(progress(pairs, "Pinning"), drawn, strict=True)
    ]


def _check_filled(pools: Pools, cells: Sequence[Cell]) -> None:
    lacks = {}
    for cell in progress(cells, "Checking"):
        for pool, draw in cell.draws.items():
            try:
                for seed in range(pools.design.seeds):
                    pools.check(pool, draw, seed)
            except draws.ShortfallError as error:
                lacks[f"  {cell.name}: {pool} lacks {error}"] = cell.name
    if lacks:
        raise draws.ShortfallError(
            f"the data cannot fill {len(set(lacks.values()))} of {len(cells)} cells at a scale of "
            f"{pools.design.scale:g}. Record more, or lower --scale:\n" + "\n".join(lacks)
        )


def _check_held_out(pools: Pools) -> None:
    """The draws leave these episodes out, but first weights may have learnt from them."""
    if not pools.design.held_out:
        return
    if len(held := pools.held_out) < 2:
        raise UsageError("an interval for Avg-MSE needs at least two held-out episodes, not one")
    if init := TrainConfig.parse(pools.design.train).init:
        from egoverse.policy.checkpoint import Checkpoint

        learnt = set().union(*Checkpoint.open(init).trained_on.values())
        if seen := learnt & {*recordings(held), *held.column("episode_hash")}:
            raise UsageError(
                f"train.init: {init} was trained on held-out episodes, such as {min(seen)}"
            )


def _check_embodiments(design: Design, drawn: Sequence[Mapping[str, db.Selection]]) -> None:
    """Options for an embodiment that a cell lacks are dropped, which would hide a misspelling."""
    known = {family for parts in drawn for part in parts.values() for family in families(part)}
    for name in design.train.get("embodiments", {}):
        if Embodiment.parse(name).family not in {HUMAN, *known}:
            raise UsageError(
                f"train.embodiments names {name!r}, but the cells have {', '.join(sorted(known))}"
            )


def _draw(pools: Pools, cell: Cell, seed: int) -> dict[str, db.Selection]:
    try:
        parts = {pool: pools.draw(pool, draw, seed) for pool, draw in cell.draws.items()}
        if empty := [pool for pool, part in parts.items() if not len(part)]:
            raise UsageError(f"every episode of {empty[0]} is held out")
        everything = draws.union(list(parts.values()))
        if twice := sum(map(len, parts.values())) - len(everything):
            raise UsageError(f"its pools share {twice} episodes; filter them apart")
        _check_tests(pools, everything)
    except UsageError as error:
        raise UsageError(f"the cell {cell.name!r}: {error}") from None
    return parts


def _check_tests(pools: Pools, trained: db.Selection) -> None:
    """Refuse now what would fail, or mean something else, after training."""
    design, known = pools.design, families(trained)
    if design.held_out:
        if unknown := set(families(pools.held_out)) - set(known):
            raise UsageError(f"it would be scored on {min(unknown)} episodes, and trains on none")
        for column in design.held_out.same:
            met = pools.shares(column, pools.held_out, trained)
            if new := set(pools.held_out.column(column)[~met]):
                raise UsageError(f"it does not train on the held-out {column} {min(new)!r}")
    if design.simulator:
        from egoverse import sim

        for domain in design.simulator.domains:
            trial = sim.Trial(design.simulator.task, design.simulator.split, 0, domain)
            sim.robot_for(known, trial)


def _training(
    design: Design, parts: Sequence[db.Selection], seed: int, out: Path
) -> tuple[Path, TrainConfig]:
    by_family = defaultdict(list)
    for part in parts:
        own = [Embodiment.parse(name).family for name in part.column("embodiment")]
        for family in families(part):
            by_family[family].append(part.take([name == family for name in own]))
    given = design.train.get("embodiments", {})
    options = {Embodiment.parse(name).family: own for name, own in given.items()}
    embodiments = {}
    for family, pieces in sorted(by_family.items()):
        if len({piece.stores is None for piece in pieces}) > 1:
            raise UsageError(f"a cell's {family} pools must be all folders, or all of the EgoDB")
        data = draws.union(pieces)
        pin = out / "pins" / f"{digest(contents(data))}.json"
        if exists(pin):
            read_pin(pin)
        else:
            data.save(pin)
        embodiments[family] = merge(
            options.get(family) or {}, {"source": str(pin), "mode": "total"}
        )
    config = TrainConfig.parse(design.train | {"embodiments": embodiments, "seed": seed}, "train")
    identity = config.model_dump(mode="json", exclude_defaults=True, exclude=_NO_EFFECT)
    for own in identity["embodiments"].values():
        own["source"] = Path(own["source"]).name
    if config.init:
        from egoverse.policy.checkpoint import Checkpoint
        from egoverse.policy.run_folder import WEIGHTS

        identity["init"] = file_digest(Checkpoint.open(config.init).folder / WEIGHTS)
    return out / "runs" / digest(identity), config
