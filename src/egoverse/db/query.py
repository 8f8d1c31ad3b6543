"""What to select: filters, a budget in hours, and a hold-out."""

import hashlib
import heapq
import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
import pydantic

from egoverse.config import Config, read_yaml
from egoverse.db.rows import clean
from egoverse.db.selection import Selection
from egoverse.errors import UsageError, nearest

log = logging.getLogger(__name__)

Group = Literal["operator", "scene", "lab"]
Share = Annotated[float, pydantic.Field(gt=0, lt=1, strict=True)]


class Query(Config):
    """The content of a filter file."""

    filters: dict[str, Any] = pydantic.Field(default_factory=dict)
    hours: float | None = pydantic.Field(default=None, gt=0)
    """At most this much footage, held-out episodes apart."""
    balance: tuple[Group, ...] = ()
    """Share the hours equally among the values of these columns, or their combinations."""
    hold_out: dict[Group, Share | tuple[str, ...]] = pydantic.Field(default_factory=dict)
    """By column: the values whose episodes are for validation, or a share of all its values."""
    seed: int = 0

    @pydantic.field_validator("balance", mode="before")
    @classmethod
    def _one_or_more(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @pydantic.field_validator("hold_out", mode="before")
    @classmethod
    def _lists(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        return {key: [v] if isinstance(v, str | int) else v for key, v in value.items()}

    @pydantic.model_validator(mode="after")
    def _balance_needs_hours(self) -> Self:
        if self.balance and self.hours is None:
            raise ValueError("balance shares out a budget, so it needs hours")
        return self

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Without a `filters` key, the columns may stand at the top level."""
        values = read_yaml(path)
        if not values:
            raise UsageError(f"{path} is empty; to select every episode, write 'filters: {{}}'")
        if "filter_lambdas" in values:
            raise UsageError(f"{path}: filters never run code; write 'filters: {{task: NAME}}'")
        if "filters" not in values:
            columns = [key for key in values if key not in cls.model_fields]
            values["filters"] = {key: values.pop(key) for key in columns}
        return cls.parse(values, path)

    def draw(self, matches: Selection, alias: Callable[[str], str] = str) -> Selection:
        """Apply the hold-out and the budget to the episodes that match the filters."""
        held = matches.column("held_out").copy()
        for column, wanted in self.hold_out.items():
            values = matches.column(column)
            names = self._held_values(column, wanted, set(values) - {""}, alias)
            held |= np.fromiter((value in names for value in values), bool, len(values))
        if self.hold_out and held.all():
            raise UsageError("the hold-out takes every episode, and leaves none to train on")
        marked = matches.with_columns(held_out=held)
        if self.hours is None:
            return marked
        return marked.take([*self._spend(marked, self.hours * 3600), *np.flatnonzero(held)])

    def _held_values(
        self,
        column: str,
        wanted: float | tuple[str, ...],
        present: set[str],
        alias: Callable[[str], str],
    ) -> set[str]:
        if isinstance(wanted, float):
            names = {name for name in present if self._rank(f"{column} {name}") < wanted}
            if not names:
                raise UsageError(
                    f"a share of {wanted:g} holds out none of the {len(present)} values of "
                    f"{column}; raise it, or name the values"
                )
            return names
        names = set()
        for name in map(clean, wanted):
            if not (found := {name, alias(name) if column == "operator" else name} & present):
                have = nearest(name, present)
                raise UsageError(f"cannot hold out {column} {name!r}; the selection has {have}")
            names |= found
        return names

    def _spend(self, matches: Selection, budget_s: float) -> list[int]:
        """Give the next episode to the group that has least, so a larger budget only adds."""
        ids, seconds = matches.column("episode_hash"), matches.column("duration_s").tolist()
        columns = [matches.column(name) for name in self.balance]
        free = np.flatnonzero(~matches.column("held_out")).tolist()
        groups: dict[tuple[str, ...], list[int]] = defaultdict(list)
        for index in sorted(free, key=lambda index: self._rank(ids[index]), reverse=True):
            groups[tuple(column[index] for column in columns)].append(index)
        turns = sorted((0.0, self._rank(repr(group)), group) for group in groups)
        chosen, spent, had = [], 0.0, dict.fromkeys(groups, 0.0)
        fair = 0.99 * budget_s / max(len(groups), 1)
        while turns:
            _, rank, group = heapq.heappop(turns)
            index = groups[group][-1]
            if spent + seconds[index] > budget_s + 1e-6:
                break
            chosen.append(groups[group].pop())
            spent += seconds[index]
            had[group] += seconds[index]
            if groups[group]:
                heapq.heappush(turns, (had[group], rank, group))
        if not chosen:
            raise UsageError(f"{self.hours:g} hours are less than the first episode drawn")
        if len(chosen) == len(free) and spent < 0.99 * budget_s:
            log.warning("only %.3g of the %g hours asked for exist", spent / 3600, self.hours)
        elif short := [group for group, left in groups.items() if not left and had[group] < fair]:
            log.warning(
                "%d of %d groups ran out; the others made up the hours", len(short), len(groups)
            )
        return chosen

    def _rank(self, name: str) -> float:
        """A place from 0 to 1 that no other episode or group can change."""
        return int.from_bytes(hashlib.sha256(f"{self.seed} {name}".encode()).digest()[:8]) / 2**64


def parse_hold_out(options: Iterable[str]) -> dict[str, Any]:
    """A hold-out from `KEY=A,B` and `KEY=20%`."""
    wanted: dict[str, Any] = {}
    for option in options:
        key, _, value = option.partition("=")
        share = re.fullmatch(r"(\d+(?:\.\d+)?)%", value)
        if not value or (key in wanted and (share or isinstance(wanted[key], float))):
            raise UsageError(
                f"{option!r} is not one hold-out, such as scene=lab,office or operator=20%"
            )
        wanted[key] = float(share[1]) / 100 if share else [*wanted.get(key, ()), *value.split(",")]
    return wanted
