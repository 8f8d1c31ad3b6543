"""Filters on text. Most read the table of distinct texts, which `rows.index_texts` fills."""

import re
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql import visitors
from sqlalchemy.sql.functions import FunctionElement

from egoverse.db import rows
from egoverse.db.tables import episodes, texts

KEYS = {"annotation": "annotation_id"} | dict.fromkeys(("search", *rows.LIST_MARKS), "about_id")
"""The filters that have no plain column, and the column that points at their text."""
MAX_PATTERNS = 200
_FEW = 2000

_folded = texts.c.folded


def has(key: str, values: list[str]) -> sa.ColumnElement[bool]:
    """`search` needs each word, `annotation` the phrase, and `objects` or `tags` a whole name.

    An empty value asks for episodes that have no annotations, objects or tags.
    """
    options = []
    for value in values:
        whole = rows.marked(key, value) if key in rows.LIST_MARKS else rows.fold(value)
        parts = whole.split()[:MAX_PATTERNS] if key == "search" else [whole]
        if value or key == "search":
            options.append(sa.and_(sa.true(), *map(_holds, parts)))
        else:
            options.append(~_holds(whole[0]) if whole else _folded == "")
    return _pointing(KEYS[key], sa.or_(sa.false(), *options))


def contains(key: str, part: str) -> sa.ColumnElement[bool]:
    """Part of one column, ignoring case."""
    if key not in (*KEYS, *rows.ABOUT):
        return _lab_like(part) if key == "lab" else _ilike(episodes.c[key], part)
    if key in ("search", "annotation"):
        return has(key, [part])
    part = rows.fold(f".{part}.")[1:-1]  # an underscore at either end counts
    if mark := rows.LIST_MARKS.get(key):
        text = _after(_folded, mark)
        inside = text.like(f"%{_escaped(part)}%{mark}%", escape="/")
    else:
        text = _folded
        for _ in range(rows.ABOUT.index(key)):
            text = _after(text, "\n")
        inside = _Position(text, part).between(1, _Position(text.concat("\n"), "\n"))
    return _pointing("about_id", _holds(part) & inside)


def resolved(connection: sa.Connection, clause: sa.ColumnElement[bool]) -> sa.ColumnElement[bool]:
    """The clause with the ids of the texts that it matches, where those are few.

    Queries that share it then read no text again, and the planner knows how rare their rows are.
    """

    def listed(element: Any, **_: Any) -> Any:
        if isinstance(getattr(element, "right", None), sa.ScalarSelect):
            ids = connection.scalars(element.right.element.limit(_FEW + 1)).all()
            return element if len(ids) > _FEW else element.operator(element.left, ids)
        return None

    return visitors.replacement_traverse(clause, {}, listed)


def _ilike(text: Any, part: str) -> sa.ColumnElement[bool]:
    """Lowering each row is slow, so a part's other characters are looked for first."""
    pattern = f"%{_escaped(part.encode().lower().decode())}%"  # ASCII alone, as databases do it
    rough = re.sub("[a-z]", "_", pattern)
    tests = [text.like(rough, escape="/")] if rough.strip("%_") else []
    tests += [_Like(text, pattern).as_comparison(1, 2)] if rough != pattern else []
    return sa.and_(sa.true(), *tests)


def _lab_like(part: str) -> sa.ColumnElement[bool]:
    """There are few labs, so this hops through their index from each name to the next."""
    e = episodes.alias().c
    first = sa.select(e.lab).where(e.is_deleted == sa.false()).order_by(e.lab).limit(1)
    live = sa.select(first.scalar_subquery().label("lab")).cte(recursive=True, nesting=True)
    following = first.where(e.lab > live.c.lab).scalar_subquery()
    live = live.union_all(sa.select(following).where(live.c.lab.is_not(None)))
    every = sa.union(sa.select(live), sa.select(e.lab).where(e.is_deleted == sa.true()))
    name = every.subquery().c.lab
    return episodes.c.lab.in_(sa.select(name).where(name.is_not(None), _ilike(name, part)))


def _escaped(part: str) -> str:
    return re.sub("[/%_]", r"/\g<0>", part)


def _holds(part: str) -> sa.ColumnElement[bool]:
    return _folded.contains(part, autoescape=True)


def _after(text: Any, mark: str) -> Any:
    return sa.func.substr(text, _Position(text, mark) + 1, type_=sa.Text)


def _pointing(column: str, wanted: sa.ColumnElement[bool]) -> sa.ColumnElement[bool]:
    return episodes.c[column].in_(sa.select(texts.c.id).where(wanted))


class _Position(FunctionElement[int]):
    """Where a text first holds a part, from 1; or 0."""

    type = sa.Integer()
    inherit_cache = True


@compiles(_Position)
def _position(element: _Position, compiler: Any, **options: Any) -> str:
    name = "instr" if compiler.dialect.name == "sqlite" else "strpos"
    return f"{name}({compiler.process(element.clauses, **options)})"


class _Like(FunctionElement[bool]):
    """`ilike` for a lower-case pattern. SQLite's LIKE ignores case without a copy of each row."""

    inherit_cache = True


@compiles(_Like)
def _like(element: _Like, compiler: Any, **options: Any) -> str:
    text, pattern = (compiler.process(part, **options) for part in element.clauses)
    text = text if compiler.dialect.name == "sqlite" else f"lower({text})"
    return f"({text} LIKE {pattern} ESCAPE '/')"
