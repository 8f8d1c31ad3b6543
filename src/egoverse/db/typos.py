"""Mistyped values in a list or an exclusion, which would change a selection without emptying it."""

import logging
import re
from collections.abc import Callable, Mapping
from difflib import get_close_matches

import sqlalchemy as sa

from egoverse.db.tables import COLUMNS
from egoverse.errors import UsageError

log = logging.getLogger(__name__)

NAMES = ("lab", "task", "scene", "operator", "license", "rig_name")
_CANDIDATES, _COMPARED, _ALIKE = 20_000, 20, 0.8


def check(
    connection: sa.Connection, named: Mapping[str, set[str]], alias: Callable[[str], str]
) -> None:
    """Refuse a value that no episode has, if one looks like it. Any other may be a precaution."""
    for key, values in named.items():
        column = COLUMNS[key]
        stored = {value: alias(value) if key == "operator" else value for value in values}
        distinct = sa.select(column).distinct()
        present = set(connection.scalars(distinct.where(column.in_({*values, *stored.values()}))))
        found = {value for value in values if {value, stored[value]} & present}
        absent = values.difference(found, *map(_parts, found))
        if not (typed := sorted(v for v in absent if "," not in v or not _parts(v) <= values)):
            continue
        others = set(connection.scalars(distinct.limit(_CANDIDATES))) - values
        by_spelling = {_spelling(other): other for other in sorted(others)}
        for value in typed[:_COMPARED]:
            digits = re.findall(r"\d", value)  # scene_7 is no slip for scene_1
            rivals = [other for other in by_spelling if re.findall(r"\d", other) == digits]
            if alike := get_close_matches(_spelling(value), rivals, 1, _ALIKE):
                raise UsageError(
                    f"no episode has the {key} {value!r}, but some have "
                    f"{by_spelling[alike[0]]!r}; correct the value, or take it out of the filter"
                )
        log.warning("no episode has the %s %s", key, ", ".join(map(repr, typed[:_COMPARED])))


def _parts(text: str) -> set[str]:
    """`--where` gives a text with commas both whole and in parts."""
    return {part.strip() for part in text.split(",")} - {""}


def _spelling(text: str) -> str:
    return re.sub(r"[\W_]", "", text.casefold())
