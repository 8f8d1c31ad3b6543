"""An EgoDB as one user sees it.

Each query on a view starts with `WITH episodes AS (the rows that this user may see)`, which hides
the table of that name. So no count, facet, pin or hint can tell of another lab's episodes.
"""

import copy
from functools import lru_cache
from typing import Any

import sqlalchemy as sa

from egoverse.db import rows
from egoverse.db.access import EVERY_LAB, NotFoundError, User
from egoverse.db.egodb import EgoDB, as_json
from egoverse.db.tables import COLUMNS, episodes

_OPTION = "egoverse_visible"


class View(EgoDB):
    """It only reads. Changes go through `whole`, after a check of the user's role."""

    def __init__(self, db: EgoDB, user: User) -> None:
        self.whole, self.user = db, user
        self.home, self.stores, self.catalog = db.home, db.stores, db.catalog
        if EVERY_LAB not in user.roles:
            engine = db.catalog.engine
            _watch(engine)
            self.catalog = copy.copy(db.catalog)
            visible = _visible(tuple(user.labs()), engine.dialect.name)
            self.catalog.engine = engine.execution_options(**{_OPTION: visible})

    def __repr__(self) -> str:
        return f"that {self.user.name} sees"

    def operator_alias(self, name: str) -> str:
        """A mere viewer cannot test whether a name is a demonstrator's."""
        return self.whole.operator_alias(name) if self.user.labs("contributor") else name

    def live_row(self, episode_id: str) -> rows.Row:
        """An episode that is hidden, withdrawn or unknown gives one and the same error."""
        wanted = (episodes.c.episode_hash == rows.clean(episode_id)) & ~episodes.c.is_deleted
        if found := self.catalog.rows(sa.select(*COLUMNS.values()).where(wanted)):
            return as_json(found[0])
        raise NotFoundError(f"there is no episode {episode_id!r:.200}")


@lru_cache(maxsize=16)
def _watch(engine: sa.Engine) -> None:
    if not sa.event.contains(engine, "before_execute", _restrict):
        sa.event.listen(engine, "before_execute", _restrict, retval=True)


def _restrict(connection: sa.Connection, statement: Any, many: Any, values: Any, _: Any) -> Any:
    if visible := connection.get_execution_options().get(_OPTION):
        if not isinstance(statement, sa.Select):
            raise TypeError("a view only runs SELECT")
        statement = statement.add_cte(*visible)
    return statement, many, values


@lru_cache(maxsize=1024)
def _visible(labs: tuple[str, ...], dialect: str) -> tuple[sa.CTE, ...]:
    def shadow(name: str, condition: sa.ColumnElement[bool]) -> sa.CTE:
        table = sa.text(f"main.{name}" if dialect == "sqlite" else name)
        kept = sa.select(sa.text("*")).select_from(table).where(condition)
        return kept.cte(name).prefix_with("NOT MATERIALIZED")

    theirs = sa.column("lab", sa.Text).in_(labs)
    # The queue of a published episode, with its errors, is still its own lab's affair.
    same = sa.literal_column("episodes.episode_hash") == sa.literal_column("jobs.episode_hash")
    own_job = sa.select(1).select_from(sa.text("episodes")).where(same, theirs).exists()
    return shadow("episodes", theirs | sa.column("published", sa.Boolean)), shadow("jobs", own_job)
