"""Some columns of every row as arrays, and the rows among them that a filter's SQL would keep."""

import operator
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np
import sqlalchemy as sa
from sqlalchemy.sql import elements, operators

from egoverse.db.egodb import EgoDB
from egoverse.db.tables import episodes

_COMPARISONS = (operator.eq, operator.ne, operator.ge, operator.gt, operator.le, operator.lt)
_MEMBERSHIPS = (operators.in_op, operators.not_in_op)
_KEPT_MASKS = 32


@dataclass(frozen=True)
class RowArrays:
    """They are in order of id, and never change. A null is NaN."""

    db: EgoDB
    columns: Mapping[str, np.ndarray] = field(default_factory=dict)
    names: Mapping[str, np.ndarray] = field(default_factory=dict)
    """A text column holds indices into its entry here."""
    _masks: dict[str, np.ndarray] = field(default_factory=dict)
    _asking: threading.Lock = field(default_factory=threading.Lock)

    def updated(
        self, batches: Sequence[dict[str, np.ndarray]], names: Mapping[str, np.ndarray]
    ) -> "RowArrays":
        """With these rows, which are new or replace those of the same id."""
        ids = np.concatenate([batch.pop("episode_hash") for batch in batches])
        old = self.columns.get("episode_hash", ids[:0])
        added = np.sort(ids[old.searchsorted(ids) == old.searchsorted(ids, "right")], kind="stable")
        gaps = old.searchsorted(added)
        every = np.insert(old.astype(np.result_type(old, ids), copy=False), gaps, added)
        columns, places = {"episode_hash": every}, every.searchsorted(ids)
        for name in list(batches[0]):
            values = np.concatenate([batch.pop(name) for batch in batches])
            columns[name] = np.insert(self.columns.get(name, values[:0]), gaps, 0)
            columns[name][places] = values
        return RowArrays(self.db, columns, names)

    def mask(self, clause: Any) -> np.ndarray:
        """Plain tests of these columns are done here, and any other part by the database."""
        while isinstance(clause, elements.Grouping):
            clause = clause.element
        if isinstance(clause, elements.BooleanClauseList):
            join = operator.and_ if clause.operator is operator.and_ else operator.or_
            return reduce(join, map(self.mask, clause.clauses))
        if clause.compare(sa.and_(sa.true())):
            return np.ones(len(self.columns["episode_hash"]), bool)
        column = getattr(clause, "left", None)
        if isinstance(column, sa.Column) and column.name in self.columns.keys() - {"episode_hash"}:
            values = self.columns[column.name]
            passed = _test(self.names.get(column.name, values), clause.operator, clause.right)
            if passed is not None:
                return passed.take(values) if column.name in self.names else passed
        return self._remembered(clause)

    def _remembered(self, clause: Any) -> np.ndarray:
        """A page asks for ten counts at once, with one and the same search."""
        compiled = clause.compile(self.db.catalog.engine)
        key = f"{compiled} {compiled.params!r}"
        with self._asking:
            if key not in self._masks:
                if len(self._masks) == _KEPT_MASKS:
                    del self._masks[next(iter(self._masks))]
                self._masks[key] = self._ask(clause)
            return self._masks[key]

    def _ask(self, clause: Any) -> np.ndarray:
        if isinstance(getattr(clause, "right", None), sa.ScalarSelect):  # the texts of a search
            found = np.array(self._lines(clause.right.element), np.bytes_).astype(np.int64)
            inside = np.isin(self.columns[clause.left.name], found)
            return inside if clause.operator is operators.in_op else ~inside
        ids = self.columns["episode_hash"]
        found = np.array(self._lines(sa.select(episodes.c.episode_hash).where(clause)), np.bytes_)
        places = np.minimum(ids.searchsorted(found), len(ids) - 1)
        mask = np.zeros(len(ids), bool)
        mask[places[ids[places] == found]] = True
        return mask

    def _lines(self, statement: sa.Select) -> list[bytes]:
        """One column of a result, fetched as one text, which is many times faster."""
        joined = sa.func.aggregate_strings(sa.cast(statement.subquery().c[0], sa.Text), "\n")
        return (self.db.catalog.rows(sa.select(joined))[0][0] or "").encode().splitlines()


def _test(values: np.ndarray, test: Any, other: Any) -> np.ndarray | None:
    """None for a test that is not a plain one."""
    if isinstance(other, elements.Null):
        return np.isnan(values) if test is operators.is_ else None
    if isinstance(other, elements.True_ | elements.False_):
        other = sa.literal(isinstance(other, elements.True_))
    if not isinstance(other, sa.BindParameter) or test not in _COMPARISONS + _MEMBERSHIPS:
        return None
    if test in _COMPARISONS:
        return test(values, other.value)
    if values.dtype == object:
        inside = np.fromiter(map(set(other.value).__contains__, values), bool)
    else:
        inside = np.isin(values, other.value)
    return inside if test is operators.in_op else ~inside
