"""What an experiment's config says: pools of episodes, cells that draw on them, and the tests."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import Field, NonNegativeInt

from egoverse.config import Config, read_yaml
from egoverse.errors import UsageError, check_choice
from egoverse.paths import is_file, user_path
from egoverse.policy.config import TrainConfig, merge
from egoverse.policy.resolve import setting

SHIPPED = Path(__file__).with_name("designs")
MAX_CELLS, MAX_EXTENDS = 1000, 50

Hours = Annotated[float, Field(gt=0, le=1e6)]
Count = Annotated[int, Field(ge=1, le=10_000)]
Column = Literal["operator", "scene", "lab"]
_ONE_OR_MORE = pydantic.BeforeValidator(lambda value: [value] if isinstance(value, str) else value)


class Simulated(Config):
    """Episodes that the simulator records: `hours` for each pair of a scene and a person."""

    who: str = "human"
    hours: Hours
    task: str = "object_in_container"
    split: str = "train"
    domain: str = "in"
    scenes: tuple[NonNegativeInt, ...] = ()
    people: tuple[NonNegativeInt, ...] = ()
    tracker: str = "good"
    fps: int = 10


class Pool(Config):
    source: str | None = None
    """A folder of episodes, a pin or a filter file; null is the configured EgoDB."""
    filters: dict[str, Any] = Field(default_factory=dict)
    simulate: tuple[Simulated, ...] = ()

    @pydantic.model_validator(mode="after")
    def _one_origin(self) -> Self:
        if self.source and self.simulate:
            raise ValueError("a pool has a source or is simulated, not both")
        return self


class Draw(Config):
    """Part of a pool. Each combination of the chosen members gets the same time."""

    hours: Hours | None = None
    """Null takes the whole pool."""
    hours_per_scene: Hours | None = None
    operators: Count | None = None
    scenes: Count | None = None
    labs: Count | None = None
    like: str | None = None
    """A pool of robot episodes: choose as `pin --like` does, instead of at random."""

    @property
    def counts(self) -> dict[Column, int]:
        named: dict[Column, int | None]
        named = {"lab": self.labs, "scene": self.scenes, "operator": self.operators}
        return {column: count for column, count in named.items() if count}

    @property
    def total_hours(self) -> float | None:
        return self.hours_per_scene * (self.scenes or 1) if self.hours_per_scene else self.hours

    @pydantic.model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.hours_per_scene and (self.hours or not self.scenes):
            raise ValueError("hours_per_scene goes with scenes, and replaces hours")
        if (self.counts or self.like) and not self.total_hours:
            raise ValueError("operators, scenes, labs and like share out a budget, so give hours")
        if self.like and self.counts:
            raise ValueError("like chooses the operators, scenes and labs itself")
        return self


class HeldOut(Config):
    """The episodes that Avg-MSE is measured on. No cell trains on them."""

    pool: str = "held_out"
    unseen: Annotated[tuple[Column, ...], _ONE_OR_MORE] = ()
    """Training also leaves out every episode that shares one of these with them."""
    same: Annotated[tuple[Column, ...], _ONE_OR_MORE] = ()
    """Training keeps to their values of these, and has all of them."""
    frames: Count = 100
    """For each episode."""

    @pydantic.model_validator(mode="after")
    def _consistent(self) -> Self:
        if both := set(self.unseen) & set(self.same):
            raise ValueError(f"{min(both)} is in both unseen and same; 'same: []' clears that list")
        return self


class Rollouts(Config):
    task: str = "object_in_container"
    split: str = "valid"
    domains: Annotated[tuple[str, ...], Field(min_length=1), _ONE_OR_MORE] = ("in", "out")
    rollouts: Count = 50
    """In each domain."""


@dataclass(frozen=True)
class Cell:
    group: str
    """Its key in the config."""
    point: Mapping[str, float]
    """Its value of each setting that the config lists several of."""
    draws: Mapping[str, Draw]
    """By pool."""

    @property
    def name(self) -> str:
        where = ", ".join(f"{key}={value:g}" for key, value in self.point.items())
        return f"{self.group} ({where})" if where else self.group


class Design(Config):
    name: str = Field(pattern=r"^[^/\\.\x00][^/\\\x00]{0,99}$")
    """Of its report's folder; by default the config file's."""
    question: str = ""
    scale: float = Field(default=1.0, gt=0, le=1000)
    """Multiplies every number of hours."""
    seeds: int = Field(default=3, ge=1, le=100)
    train: dict[str, Any] = Field(default_factory=dict)
    """A training config, without its data and seed."""
    pools: dict[str, Pool] = Field(default_factory=dict)
    cells: dict[str, dict[str, dict[str, Any] | None] | None] = Field(min_length=1)
    """Null removes a cell of the design that this one extends."""
    baseline: str | None = None
    """The cell that the others are compared with; by default the first."""
    held_out: HeldOut | None = None
    simulator: Rollouts | None = None

    def expand(self) -> list[Cell]:
        """One cell for each combination of the values in lists."""
        cells: list[Cell] = []
        for group, draws in self.cells.items():
            if draws is None:
                continue
            given = {pool: dict(draw or {}) for pool, draw in draws.items()}
            axes = [(p, k) for p, draw in given.items() for k in draw if isinstance(draw[k], list)]
            if empty := [f"{pool}.{key}" for pool, key in axes if not given[pool][key]]:
                raise UsageError(f"cells.{group}.{empty[0]}: the list is empty")
            for values in itertools.product(*(given[pool][key] for pool, key in axes)):
                cells.append(_cell(group, given, dict(zip(axes, values, strict=True))))
                if len(cells) > MAX_CELLS:
                    raise UsageError(f"the design has more than {MAX_CELLS:,} cells")
        return cells

    @pydantic.model_validator(mode="after")
    def _consistent(self) -> Self:
        cells = self.expand()
        names = [cell.name for cell in cells]
        if not cells or len(set(names)) < len(names):
            raise ValueError(f"the cells must be at least one, and all different: {names[:20]}")
        if self.baseline is not None:
            check_choice("baseline", self.baseline, names)
        used = {self.held_out.pool} if self.held_out else set()
        for cell in cells:
            used |= {*cell.draws, *(draw.like for draw in cell.draws.values() if draw.like)}
        if missing := sorted(used - self.pools.keys()):
            raise ValueError(
                f"say which of your episodes are {', '.join(map(repr, missing))}, in a config "
                f"with 'extends: DESIGN' and 'pools: {{{missing[0]}: {{filters: {{task: NAME}}}}}}'"
            )
        self._check_training()
        self._check_split({pool for cell in cells for pool in cell.draws})
        return self

    def _check_split(self, trained: set[str]) -> None:
        split = self.simulator.split if self.simulator else None
        for name in sorted(trained):
            if split != "train" and any(part.split == split for part in self.pools[name].simulate):
                raise ValueError(f"cells train on {name!r}, which records the rollouts' own split")

    def _check_training(self) -> None:
        config = TrainConfig.parse(self.train, "train")
        if config.minutes is not None:
            raise ValueError("cells compare only at equal steps: give train.steps, not minutes")
        parts = [self.train, self.train.get("dataset"), *self.train.get("embodiments", {}).values()]
        chosen = {"seed", "data", "source", "filters", "mode", "holdout"}
        if own := sorted(chosen & {key for part in parts for key in part or ()}):
            raise ValueError(f"train: the pools and cells decide {', '.join(own)}; remove it")


def shipped() -> list[str]:
    paths = SHIPPED.rglob("[!_]*.yaml")
    return sorted(path.relative_to(SHIPPED).with_suffix("").as_posix() for path in paths)


def load(config: str | Path, settings: Sequence[str] = ()) -> Design:
    """A config file, or a shipped design by name, under `key.key=value` settings."""
    path = _find(str(config), Path())
    return Design.parse(
        reduce(merge, map(setting, settings), _inherit(path, itertools.count())), config
    )


def _find(name: str, folder: Path) -> Path:
    for path in (folder / user_path(name), SHIPPED / f"{name}.yaml"):
        if is_file(path):
            return path
    raise UsageError(f"{name!r} is neither a file nor one of the designs {', '.join(shipped())}")


def _inherit(path: Path, count: Iterator[int]) -> dict[str, Any]:
    if next(count) > MAX_EXTENDS:
        raise UsageError(
            f"{path}: configs extend each other in a circle, or over {MAX_EXTENDS} times in all"
        )
    values = {"name": path.stem} | read_yaml(path)
    pools = values.get("pools")
    for pool in pools.values() if isinstance(pools, dict) else ():
        if isinstance(pool, dict) and isinstance(pool.get("source"), str):
            pool["source"] = str((path.parent / user_path(pool["source"])).absolute())
    bases = values.pop("extends", None) or []
    names = bases if isinstance(bases, list) else [bases]
    inherited = [_inherit(_find(str(name), path.parent), count) for name in names]
    return reduce(merge, [*inherited, values])


def _cell(
    group: str, given: Mapping[str, Mapping[str, Any]], point: Mapping[tuple[str, str], Any]
) -> Cell:
    if not given:
        raise UsageError(f"the cell {group!r} draws on no pool")
    draws = {
        pool: Draw.parse(
            {key: point.get((pool, key), value) for key, value in draw.items()},
            f"cells.{group}.{pool}",
        )
        for pool, draw in given.items()
    }
    several = len({pool for pool, _ in point}) > 1
    values = {f"{pool}.{key}" if several else key: getattr(draws[pool], key) for pool, key in point}
    if not all(isinstance(value, int | float) for value in values.values()):
        raise UsageError(f"cells.{group}: a list holds numbers alone")
    return Cell(group, values, draws)
