"""The scores of rollouts on real robots. Only a lab's members see its results."""

from typing import Annotated, Literal, Self

import sqlalchemy as sa
from pydantic import AfterValidator, Field, model_validator

from egoverse.config import Config
from egoverse.db import access, rows
from egoverse.db.access import EVERY_LAB, OWNER, User
from egoverse.db.egodb import EgoDB
from egoverse.db.remote import RemoteDB
from egoverse.db.tables import results
from egoverse.errors import UsageError

MAX_ROLLOUTS = 10_000
"""On one sheet."""


def _name(text: str) -> str:
    name = " ".join(rows.clean(text).split())
    if not (name.isprintable() and 0 < len(name) <= rows.MAX_NAME):
        raise ValueError(f"a name has 1 to {rows.MAX_NAME} printable characters")
    return name


Name = Annotated[str, AfterValidator(_name)]
Metric = Literal["normalised_score", "success_rate"]
_Text = Annotated[str, Field(max_length=4000), AfterValidator(rows.clean)]
_Whole = Annotated[int, Field(ge=0, le=100_000)]


class Result(Config):
    rollout: _Whole
    planned: _Whole
    """Rollouts on its sheet."""
    task: Name
    protocol: Name
    """A hash of the task's rules."""
    metric: Metric
    robot: Name
    method: Name
    method_rank: _Whole
    """Its place among the sheet's methods, as the lab listed them."""
    start: _Whole
    """Rollouts of one sheet with the same start are paired."""
    domain: Name
    scene: Name
    objects: tuple[Name, ...] = Field(max_length=1000)
    stages: dict[Name, _Whole] = Field(max_length=100)
    possible: _Whole = Field(ge=1)
    success: bool | None
    stopped: _Text = ""
    failure: _Text = ""
    notes: _Text = ""

    @model_validator(mode="after")
    def _has_score(self) -> Self:
        if self.metric == "success_rate" and self.success is None:
            raise ValueError("a success rate needs 'success'")
        return self

    @property
    def points(self) -> int:
        return sum(self.stages.values())

    @property
    def score(self) -> float:
        if self.metric == "success_rate":
            return float(bool(self.success))
        return self.points / self.possible


class Recorded(Result):
    lab: str
    sheet: str


class Scores(Config):
    """The scored rollouts of one sheet."""

    lab: Name
    sheet: Name
    results: tuple[Result, ...] = Field(max_length=MAX_ROLLOUTS)

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        numbers = {result.rollout for result in self.results}
        turns = {(result.start, rows.fold(result.method)) for result in self.results}
        if min(len(numbers), len(turns)) < len(self.results):
            raise ValueError("a rollout is given twice")
        return self


def record(db: EgoDB, scores: Scores, *, replace: bool = False, by: User = OWNER) -> dict[str, int]:
    """Add what is new. Only with `replace` does a recorded value change or a rollout go.

    Returns how many rollouts were `added`, `changed` and `removed`, and how many are `recorded`.
    """
    if isinstance(db, RemoteDB):
        return db.client.call(f"/api/results?replace={replace}", scores.model_dump())
    by.require("contributor", scores.lab)
    sheet = {"lab": scores.lab, "sheet": scores.sheet}
    given = {result.rollout: sheet | result.model_dump(mode="json") for result in scores.results}

    def change(connection: sa.Connection) -> dict[str, int]:
        found = connection.execute(results.select().filter_by(**sheet))
        old = {row.rollout: row._asdict() for row in found}
        new = given if replace else old | given
        changed = [number for number in given if old.get(number, given[number]) != given[number]]
        if not replace:
            for number in changed:
                _check_kept(old[number], given[number])
        counts = {
            "added": len(new.keys() - old.keys()),
            "changed": len(changed),
            "removed": len(old.keys() - new.keys()),
        }
        if new != old:
            connection.execute(results.delete().filter_by(**sheet))
            if new:
                connection.execute(results.insert(), list(new.values()))
            what = ", ".join(f"{verb} {count}" for verb, count in counts.items() if count)
            access.record(connection, by, f"{what} results", scores.lab, scores.sheet)
        return counts | {"recorded": len(new)}

    return db.catalog.write(change)


def read(db: EgoDB, by: User = OWNER) -> list[Recorded]:
    """All that one may see."""
    if isinstance(db, RemoteDB):
        found = db.client.call("/api/results")
    else:
        statement = results.select().order_by(*results.primary_key)
        if not by.may("viewer", EVERY_LAB):
            statement = statement.where(results.c.lab.in_(by.labs()))
        found = [row._asdict() for row in db.catalog.rows(statement)]
    return [Recorded.parse(row, db) for row in found]


def _check_kept(old: dict, new: dict) -> None:
    """An older copy of a sheet must not undo a correction."""
    for name, value in old.items():
        if value not in ("", new[name]):
            raise UsageError(
                f"rollout {old['rollout']} is recorded with {name} {value!r:.200}, but the sheet "
                f"has {new[name]!r:.200}. If the sheet is right, use --replace"
            )
