"""How one task is set up, varied and scored."""

import hashlib
import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from egoverse.config import Config
from egoverse.db.results import Metric, Name
from egoverse.errors import UsageError, check_choice
from egoverse.formats.tables import column_name
from egoverse.paths import exists, user_path

BEFORE_POINTS = (
    "rollout",
    "start",
    "domain",
    "scene",
    "objects",
    "positions",
    "rotation",
    "policy",
)
AFTER_POINTS = ("stopped", "failure", "notes")
"""A sheet's columns, around those of the protocol's points."""

Count = Annotated[int, Field(ge=1, le=1000)]
Degrees = Annotated[int, Field(ge=-180, le=180)]
_TERMINATION = ("stuck", "unsafe behaviour", "unable to continue")
_FOLDER = Path(__file__).with_name("protocols")


class Point(Config):
    text: Name
    most: Count | None = 1
    """In one rollout. None: as often as time allows."""


class Layout(Config):
    items: dict[Name, Literal["anywhere", "left", "right"]] = Field(min_length=1, max_length=12)
    order: Literal["near_to_far", "left_to_right"] | None = None


class Rotation(Config):
    within: Degrees = Field(0, ge=0)
    one_of: tuple[Degrees, ...] = ()

    @model_validator(mode="after")
    def _one_rule(self) -> Self:
        if self.within and self.one_of:
            raise ValueError("give 'within' or 'one_of', not both")
        return self


class Block(Config):
    positions: Count
    scene: Name = "in-domain table"
    layout: Name | None = None
    """None: the only one."""


class Domain(Config):
    objects: Literal["seen", "unseen"]
    sets: Count | None = None
    """Sets of objects, drawn once, which share each block in turn. None: one for each position."""
    crossed: bool = False
    """Each of the sets is tried at every position."""
    blocks: tuple[Block, ...] = Field(min_length=1)

    @model_validator(mode="after")
    def _shares(self) -> Self:
        if self.crossed and not self.sets:
            raise ValueError("'crossed' needs a number of 'sets'")
        if not self.crossed and any(block.positions % (self.sets or 1) for block in self.blocks):
            raise ValueError(f"{self.sets} sets cannot share each block's positions equally")
        return self

    @property
    def starts(self) -> int:
        return sum(block.positions for block in self.blocks) * ((self.crossed and self.sets) or 1)


class Protocol(Config):
    task: Name
    setup: str = Field("", max_length=2000)
    seconds: Count | None = None
    termination: tuple[Name, ...] = Field(_TERMINATION, max_length=100)
    metric: Metric
    points: dict[Name, Point] = Field(min_length=1, max_length=20)
    success: tuple[Name, ...] = ()
    """The points that a successful rollout earns in full."""
    failure_modes: tuple[Name, ...] = Field((), max_length=100)
    objects_per_set: Count = 1
    rotation_deg: Rotation | None = None
    layouts: dict[Name, Layout] = Field(min_length=1)
    domains: dict[Name, Domain] = Field(min_length=1)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if re.search(r"[\x00-\x08\v\f\x0e-\x1f]", self.setup):  # a workbook cannot hold these
            raise ValueError("setup holds a control character")
        columns = [*BEFORE_POINTS, *AFTER_POINTS, "", *map(column_name, self.points)]
        if len(set(columns)) < len(columns):
            taken = ", ".join(BEFORE_POINTS + AFTER_POINTS)
            raise ValueError(f"the points need distinct names, other than {taken}")
        if self.metric == "success_rate" and not self.success:
            raise ValueError("a success rate needs 'success', the points that make one")
        for name in self.success:
            check_choice("point", name, [key for key, point in self.points.items() if point.most])
        for block in (block for domain in self.domains.values() for block in domain.blocks):
            if block.layout or len(self.layouts) > 1:
                check_choice("layout", block.layout, self.layouts)
        return self

    @property
    def possible(self) -> int | None:
        """The most points in a rollout, if the protocol sets a limit."""
        limits = [point.most or 0 for point in self.points.values()]
        return sum(limits) if all(limits) else None

    @property
    def fingerprint(self) -> str:
        """Results are comparable if this is the same. Wording does not count."""
        wording = {"setup": True, "failure_modes": True, "points": {"__all__": {"text"}}}
        rules = self.model_dump_json(exclude=wording, exclude_defaults=True)  # type: ignore[arg-type]
        return hashlib.sha256(rules.encode()).hexdigest()[:8]


def load_protocol(name: str) -> Protocol:
    """One of the paper's tasks, or a YAML file."""
    shipped = {path.stem: path for path in sorted(_FOLDER.glob("*.yaml"))}
    path = shipped.get(name.casefold().replace("-", "_"), user_path(name))
    if not exists(path):
        raise UsageError(f"{name!r} is neither a protocol file nor one of {', '.join(shipped)}")
    return Protocol.load(path)
