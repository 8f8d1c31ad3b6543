"""Filters as SQL. They are data: nothing in one is ever evaluated.

A filter maps a column to a value, a list of values, or a mapping of comparisons.
"""

import math
import operator
import re
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from functools import cache
from numbers import Integral
from typing import Any

import sqlalchemy as sa

from egoverse.db import rows, searching, typos
from egoverse.db.tables import COLUMNS, MEASURES, REVIEWS, STATUSES, episodes, texts
from egoverse.errors import UsageError, check_choice, nearest

Filters = Mapping[str, Any]
Clause = sa.ColumnElement[bool]

LISTED: Filters = {"is_deleted": False}
"""What `ls` shows, unless its filters name these columns."""
USABLE: Filters = {**LISTED, "is_eval": False, "review": {"not": "rejected"}, "status": "ready"}
"""What a selection takes, unless its filters name these columns."""

MAX_VALUES = 20_000
_KEYS = sorted({*COLUMNS, *searching.KEYS} - {"segments"})
_ORDERS = {"min": operator.ge, "max": operator.le, "above": operator.gt, "below": operator.lt}
_SIGNS = {">=": "min", "<=": "max", ">": "above", "<": "below", "!=": "not", "~": "contains"}
_TRUTHS = {"true": True, "t": True, "yes": True, "y": True, "1": True, "1.0": True}
_TRUTHS |= {"false": False, "f": False, "no": False, "n": False, "0": False, "0.0": False}
_ARMS = ("", "_bimanual", "_left_arm", "_right_arm")
_NEIGHBOURS = 3000


def parse_where(conditions: Iterable[str]) -> dict[str, Any]:
    """Filters from `KEY=A,B`, `KEY!=A`, `KEY>=N`, `KEY=LOW..HIGH` and `KEY~TEXT`."""
    filters: dict[str, dict[str, Any]] = {}
    for condition in conditions:
        match = re.fullmatch(r"\s*([\w-]+)\s*(>=|<=|!=|==?|[<>~])(.*)", condition, re.DOTALL)
        if not match:
            raise UsageError(f"{condition!r} is not a condition such as lab=rl2 or num_frames>=100")
        key, test, value = match[1].replace("-", "_"), _SIGNS.get(match[2], "in"), match[3].strip()
        tests, is_text = filters.setdefault(key, {}), _kind(key) is str
        if test == "in" and not is_text and ".." in value:
            new = {k: v for k, v in zip(("min", "max"), value.split("..", 1), strict=True) if v}
        elif test in ("in", "not"):
            whole = [value] if is_text and "," in value else []  # a value may hold a comma itself
            tests[test] = [*tests.get(test, []), *whole, *filter(None, value.split(","))] or [""]
            continue
        else:
            new = {test: value}
        if new.keys() & tests.keys():
            raise UsageError(f"{condition!r} repeats an earlier condition on {key}")
        tests |= new
    return {key: t["in"] if set(t) == {"in"} else t for key, t in filters.items()}


def typed(key: str, value: Any) -> Any:
    """A value as a user typed it, in its column's type."""
    kind, text = _kind(key), rows.clean(str(value))
    try:
        if kind is bool:
            return _TRUTHS[text.lower()]
        if kind is datetime:
            moment = datetime.fromisoformat(text)
            return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
        if kind is not str and math.isfinite(number := float(text)):
            return int(number) if number.is_integer() and abs(number) < 2**31 else number
        if kind is str and isinstance(value, str | Integral) and not isinstance(value, bool):
            return text
    except (KeyError, ValueError, OverflowError):
        pass
    wanted = {bool: "true or false", datetime: "a date such as 2026-03-14", str: "text, in quotes"}
    raise UsageError(f"{key} must be {wanted.get(kind, 'a number')}, not {value!r:.80}")


class Where:
    """`filters` over `defaults`, which do not bind the rows that are `exempt`.

    `alias` gives the stored form of a demonstrator's name.
    """

    def __init__(
        self,
        filters: Filters | None,
        defaults: Filters,
        alias: Callable[[str], str] = str,
        exempt: Clause | None = None,
    ) -> None:
        if not isinstance(filters, Mapping | None):
            raise UsageError(f"filters must map columns to values, not be {filters!r:.80}")
        self.filters, self._alias, self._values = dict(filters or {}), alias, 0
        self._unhashed: list[str] = []
        self._named: dict[str, set[str]] = {}
        self._given = {key: self._clause(key, test) for key, test in self.filters.items()}
        self._implied = {k: self._clause(k, v) for k, v in defaults.items() if k not in self._given}
        implied = sa.and_(sa.true(), *self._implied.values())
        self.clause = sa.and_(
            *self._given.values(), implied if exempt is None else exempt | implied
        )

    def check_exclusions(self, operators: Iterable[str]) -> None:
        """Refuse matches among which a demonstrator who should be left out may hide."""
        if self._unhashed and any(map(rows.is_operator_hash, set(operators))):
            raise UsageError(
                f"cannot leave out the demonstrator {self._unhashed[0]!r}: these episodes have "
                "hashes, whose key is out of reach. Give the hash, such as op_cf417f7aa6818507"
            )

    def check_spelling(self, connection: sa.Connection) -> None:
        typos.check(connection, self._named, self._alias)

    def explain_empty(self, connection: sa.Connection) -> str:
        """Why nothing matches, with the nearest values that do exist."""

        def matches(*clauses: Clause) -> bool:
            halves = (episodes.c.is_deleted == half for half in (sa.false(), sa.true()))
            some = (episodes.select().where(half, *clauses) for half in halves)  # each is indexed
            return any(connection.scalar(sa.select(sa.exists(half))) for half in some)

        if not matches():
            return "there are no episodes; add some with 'egoverse add'"
        if matches(*self._given.values()):
            keys = [k for k, c in self._implied.items() if matches(~c, *self._given.values())]
            facts = "; ".join(self._existing(connection, key, self._given.values()) for key in keys)
            return f"the matching episodes are left out unless a filter asks for them: {facts}"
        so_far: list[Clause] = []
        for key in sorted(self._given, key=lambda key: matches(self._given[key])):
            if not matches(*so_far, self._given[key]):
                break
            so_far.append(self._given[key])
        others = " together with the other filters" if so_far else ""
        existing = self._existing(
            connection, key, [*so_far, self._implied.get("is_deleted", sa.true())]
        )
        return f"no episode matches {key}={self.filters[key]!r:.200}{others}; {existing}"

    def _existing(self, connection: sa.Connection, key: str, within: Iterable[Clause]) -> str:
        wanted = self.filters.get(key, "")
        wanted = str(wanted[0] if isinstance(wanted, list) and wanted else wanted)[:200]
        if key in searching.KEYS:
            used = texts.c.id.in_(sa.select(episodes.c[searching.KEYS[key]]).where(*within))
            found = connection.scalars(sa.select(texts.c.folded).where(used).limit(_NEIGHBOURS))
            lines = {line for text in found for line in text.split("\n") if line}
            lines = {
                line.strip() for line in lines if line.startswith(rows.LIST_MARKS.get(key, ""))
            }
            return f"the nearest are {nearest(wanted, {line[:80] for line in lines}, 3)}"
        column = COLUMNS["embodiment" if key == "robot_name" else key]
        if _kind(key) not in (str, bool):
            ends = sa.select(sa.func.min(column), sa.func.max(column)).where(*within)
            low, high = connection.execute(ends).one()
            return f"{key} was not measured" if low is None else f"{key} runs from {low} to {high}"
        distinct = sa.select(column).where(*within).distinct().limit(_NEIGHBOURS)
        values = list(connection.scalars(distinct))
        if len(values) == _NEIGHBOURS:
            mark = rows.clean(wanted)
            values = list(connection.scalars(distinct.where(column >= mark).order_by(column)))
            values += connection.scalars(distinct.where(column < mark).order_by(column.desc()))
        label = f"the nearest values of {key} are" if key in self.filters else f"{key} is"
        return f"{label} {nearest(wanted, values)}"

    def _clause(self, key: str, test: Any) -> Clause:
        _kind(key)
        tests = test if isinstance(test, Mapping) else {"in": test}
        return sa.and_(sa.true(), *(self._test(key, name, value) for name, value in tests.items()))

    def _test(self, key: str, test: str, value: Any) -> Clause:
        check_choice(f"comparison for {key}", test, ["in", "not", "contains", *_ORDERS])
        if test in ("in", "not"):
            many = isinstance(value, Iterable) and not isinstance(value, str | bytes)
            among = self._among(key, values := list(value) if many else [value])
            if key in typos.NAMES and (test == "not" or len(values) > 1):
                named = (typed(key, name) for name in values if name not in (None, ""))
                self._named.setdefault(key, set()).update(named)
            if (key, test) == ("operator", "not"):
                names = [typed(key, name) for name in values if name]
                plain = (name for name in names if name and not rows.is_operator_hash(name))
                self._unhashed += [name for name in plain if self._alias(name) == name]
            if test == "not" and key in MEASURES:
                return ~among | COLUMNS[key].is_(None)
            return among if test == "in" else ~among
        if test == "contains" and _kind(key) is str:
            return searching.contains(key, typed(key, value))
        if test == "contains" or key in searching.KEYS or _kind(key) is bool:
            raise UsageError(f"{key} cannot be compared with '{test}'")
        if _is_day(key, value) and test in ("max", "above"):
            value = f"{value}T23:59:59.999999"
        return _ORDERS[test](COLUMNS[key], typed(key, value))

    def _among(self, key: str, values: list[Any]) -> Clause:
        patterns = key in (*searching.KEYS, "embodiment", "robot_name") or _kind(key) is datetime
        self._values += len(values) * (2 if key == "operator" else 1)
        if self._values > MAX_VALUES or (patterns and len(values) > searching.MAX_PATTERNS):
            limit = searching.MAX_PATTERNS if patterns else MAX_VALUES
            raise UsageError(f"the filter on {key} goes past the limit of {limit:,} values")
        if _kind(key) is datetime:
            days = (self._clause(key, {"min": value, "max": value}) for value in values)
            return sa.or_(sa.false(), *days)
        values = [typed(key, "" if value is None else value) for value in values]
        if key in searching.KEYS:
            return searching.has(key, values)
        if key in ("embodiment", "robot_name"):
            named = [COLUMNS[key].in_(values)] if key == "robot_name" else []
            return sa.or_(sa.false(), *named, *map(_is_embodiment, values))
        if key == "operator":
            values += [self._alias(name) for name in values]
        for value in values if key in ("status", "review") else ():
            check_choice(key, value, STATUSES if key == "status" else REVIEWS)
        if _kind(key) is bool and len(values) == 1:  # a literal, as a partial index needs
            return COLUMNS[key] == (sa.true() if values[0] else sa.false())
        return COLUMNS[key].in_(list(dict.fromkeys(values)))


@cache
def _kind(key: str) -> type:
    if key not in _KEYS:
        raise UsageError(f"cannot filter on {key!r}; the nearest columns are {nearest(key, _KEYS)}")
    kind = None if key in searching.KEYS else COLUMNS[key].type
    if isinstance(kind, sa.Boolean | sa.DateTime):
        return kind.python_type
    return float if isinstance(kind, sa.Integer | sa.Double) else str


def _is_day(key: str, value: Any) -> bool:
    return _kind(key) is datetime and bool(re.fullmatch(r"\d{4}-\d\d-\d\d", str(value)))


def _is_embodiment(name: str) -> Clause:
    """`human` is any human, and an older name such as `aria_bimanual` also says which rig."""
    from egoverse.embodiments import Embodiment

    wanted = Embodiment.parse(name)
    names = [wanted.name] if wanted.arms else [wanted.family + arms for arms in _ARMS]
    clause, rig = episodes.c.embodiment.in_(names), episodes.c.rig_name
    return clause & (rig >= wanted.rig) & (rig <= f"{wanted.rig}~") if wanted.rig else clause
