"""Some columns of every row as arrays, and the rows among them that a filter's SQL would keep."""

import operator
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, reduce
from typing import Any

import numpy as np
import sqlalchemy as sa
from sqlalchemy.sql import elements, operators

from egoverse.db.egodb import EgoDB
from egoverse.db.tables import episodes

_COMPARISONS = (operator.eq, operator.ne, operator.ge, operator.gt, operator.le, operator.lt)
_MEMBERSHIPS = (operators.in_op, operators.not_in_op)
_KEPT_MASKS = 32
_NEARBY = 1 << 15
_EVERY = slice(None)


@dataclass(frozen=True)
class RowArrays:
    """They are in order of id, and never change. A null is NaN."""

    db: EgoDB
    columns: Mapping[str, np.ndarray] = field(default_factory=dict)
    names: Mapping[str, np.ndarray] = field(default_factory=dict)
    """A text column holds indices into its entry here."""
    _kept: Callable[[str], tuple[threading.Lock, list[np.ndarray]]] = field(
        default_factory=lambda: lru_cache(_KEPT_MASKS)(lambda _: (threading.Lock(), []))
    )

    def updated(self, rows: dict[str, np.ndarray], names: Mapping[str, np.ndarray]) -> "RowArrays":
        """With these rows, which are new or replace those of the same id. It empties `rows`."""
        ids = rows.pop("episode_hash")
        old = self.columns.get("episode_hash", ids[:0])
        added = np.sort(ids[old.searchsorted(ids) == old.searchsorted(ids, "right")], kind="stable")
        gaps = old.searchsorted(added)
        every = np.insert(old.astype(np.result_type(old, ids), copy=False), gaps, added)
        columns, places = {"episode_hash": every}, every.searchsorted(ids)
        while rows:
            name, values = rows.popitem()
            columns[name] = np.insert(self.columns.get(name, values[:0]), gaps, 0)
            columns[name][places] = values
        return RowArrays(self.db, columns, names)

    def first(self, clause: Any, limit: int, after: str) -> list[str] | None:
        """The next matching ids. None if the clause needs other columns."""
        ids = self.columns["episode_hash"]
        if not all(map(self._holds, _tests(clause))):
            return None
        cut = np.array(after.encode(), ids.dtype)  # a longer text would make it convert every id
        start, found = int(ids.searchsorted(cut, "right")), list[bytes]()
        for part in slice(start, start + _NEARBY), slice(start + _NEARBY, None):
            if len(found) < limit:
                found += ids[part][np.flatnonzero(self.mask(clause, part))[:limit]].tolist()
        return [id.decode() for id in found[:limit]]

    def mask(self, clause: Any, part: slice = _EVERY) -> np.ndarray:
        """Plain tests of these columns are done here, and any other by the database."""
        while isinstance(clause, elements.Grouping):
            clause = clause.element
        if isinstance(clause, elements.BooleanClauseList):
            join: Any = operator.and_ if clause.operator is operator.and_ else operator.or_
            return reduce(join, (self.mask(inner, part) for inner in clause.clauses))
        if self._holds(clause):
            name = clause.left.name
            values = self.columns[name][part]
            passed = _test(self.names.get(name, values), clause.operator, clause.right)
            if passed is not None:
                return passed.take(values) if name in self.names else passed
        return self._remembered(clause)[part]

    def _holds(self, test: Any) -> bool:
        column = getattr(test, "left", None)
        return (
            isinstance(column, sa.Column) and column.name in self.columns and not column.primary_key
        )

    def _remembered(self, clause: Any) -> np.ndarray:
        """A page asks for ten counts at once, with one and the same search."""
        compiled = clause.compile(self.db.catalog.engine)
        lock, kept = self._kept(f"{compiled} {compiled.params!r}")
        with lock:
            if not kept:
                kept.append(self._ask(clause))
            return kept[0]

    def _ask(self, clause: Any) -> np.ndarray:
        if self._holds(clause) and isinstance(clause.right, sa.ScalarSelect):
            name = clause.left.name
            query: Any = clause.right.element
            if name in self.names:
                wanted = [value for (value,) in self.db.catalog.rows(query)]
                inside = np.isin(self.names[name], wanted).take(self.columns[name])
            else:  # the texts of a search
                inside = _among(
                    self.columns[name], np.fromiter(map(int, self._lines(query)), np.int64)
                )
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


def _tests(clause: Any) -> Iterator[Any]:
    if isinstance(clause, elements.Grouping | elements.BooleanClauseList):
        for inner in clause.get_children():
            yield from _tests(inner)
    else:
        yield clause


def _among(digests: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """`np.isin`, which sorts, for just those whose last bits leave a doubt."""
    last = (1 << 22) - 1
    possible = np.zeros(last + 1, bool)
    possible[wanted & last] = True
    inside = possible.take(digests & last)
    inside[inside] = np.isin(digests[inside], wanted)
    return inside


def _test(values: np.ndarray, test: Any, other: Any) -> np.ndarray | None:
    """None for a test that is not a plain one."""
    if isinstance(other, elements.Null):
        return np.isnan(values) if test is operators.is_ else None
    if isinstance(other, elements.True_ | elements.False_):
        other = sa.literal(isinstance(other, elements.True_))
    if not isinstance(other, sa.BindParameter) or test not in _COMPARISONS + _MEMBERSHIPS:
        return None
    wanted: Any = other.value
    if test in _COMPARISONS:
        return test(values, wanted)
    if values.dtype == object:
        inside = np.fromiter(map(set(wanted).__contains__, values), np.bool)
    else:
        inside = np.isin(values, wanted)
    return inside if test is operators.in_op else ~inside
