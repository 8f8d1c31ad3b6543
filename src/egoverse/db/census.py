"""The columns that get counted, as arrays in memory.

A database takes seconds to group a million rows, and these take milliseconds.
Each row notes the turn of the transaction that last wrote it. Before each use, the arrays take in
the rows of later turns, so a count is never older than its request, whoever changed the catalog.
"""

import threading
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import sqlalchemy as sa

from egoverse.db.access import EVERY_LAB
from egoverse.db.catalog import latest_turn
from egoverse.db.egodb import EgoDB
from egoverse.db.filters import LISTED, Clause, Filters, Where
from egoverse.db.row_arrays import RowArrays
from egoverse.db.rows import Row
from egoverse.db.tables import episodes
from egoverse.db.verbs import Verbs
from egoverse.db.views import View
from egoverse.progress import progress

_NAMED = (
    "day task lab embodiment rig_name scene operator license status review zarr_processing_error"
)
_FIGURES = "left_tracked right_tracked teleports time_gaps blurred_share dark_share"
_KINDS: dict[str, Any] = {
    **dict.fromkeys(_NAMED.split(), np.int32),
    **dict.fromkeys(("is_deleted", "is_eval", "published"), bool),
    **dict.fromkeys(("num_frames", "size_bytes", "about_id", "annotation_id"), np.int64),
    **dict.fromkeys(("duration_s", *_FIGURES.split()), np.float64),
}
_PUBLISHED = episodes.c.published == sa.true()


@dataclass(frozen=True)
class Seen:
    """The census as one user may count it."""

    view: View
    rows: RowArrays
    verbs: Verbs

    def matching(self, filters: Filters, defaults: Filters) -> np.ndarray:
        """A mask of the rows that `view.rows` would give."""
        return self.rows.mask(self._clause(filters, defaults))

    def page(self, filters: Filters, limit: int, after: str) -> tuple[list[Row], str]:
        """What `view.rows` gives, and the `after` of the next page, if there may be one."""
        ids = self.rows.first(self._clause(filters, LISTED), limit, after)
        if ids is None:
            found = list(self.view.rows(filters, limit=limit, after=after))
            ids = [row["episode_hash"] for row in found]
        else:
            found = self.view.rows_by_id(ids)
        return found, ids[-1] if len(ids) == limit else ""

    def neighbours(self, filters: Filters, episode_id: str) -> dict[str, Any]:
        ids, id = (
            self.rows.columns["episode_hash"][self.matching(filters, LISTED)],
            episode_id.encode(),
        )
        before, after = ids[: ids.searchsorted(id)], ids[ids.searchsorted(id, "right") :]
        return {
            "previous": before[-1].decode() if len(before) else "",
            "next": after[0].decode() if len(after) else "",
            "place": len(before) + 1 if len(before) + len(after) < len(ids) else 0,
            "count": len(ids),
        }

    def _clause(self, filters: Filters, defaults: Filters) -> Clause:
        wanted, user = Where(filters, defaults, self.view.operator_alias).clause, self.view.user
        if EVERY_LAB in user.roles:
            return wanted
        return wanted & (episodes.c.lab.in_(user.labs()) | _PUBLISHED)


class Census:
    _turn: int
    _rows: RowArrays

    def __init__(self, db: EgoDB) -> None:
        self._db, self._lock, self._verbs = db, threading.Lock(), Verbs(db)
        self._forget()

    def seen_by(self, view: View) -> Seen:
        return Seen(view, self.refresh(), self._verbs)

    def refresh(self) -> RowArrays:
        with self._db.catalog.read() as connection:
            if latest_turn(connection) == self._turn:
                return self._rows
        with self._lock, self._db.catalog.read() as connection:
            turn = latest_turn(connection)
            if turn < self._turn:  # a backup was restored
                self._forget()
            if turn > self._turn:
                changed = self._read(connection)
                names = {name: np.array(list(codes), object) for name, codes in self._codes.items()}
                self._rows, self._turn = self._rows.updated(changed, names), turn
            return self._rows

    def _forget(self) -> None:
        self._codes: dict[str, Any] = {
            name: defaultdict(count().__next__) for name in _NAMED.split()
        }
        self._turn, self._rows = -1, RowArrays(self._db)

    def _read(self, connection: sa.Connection) -> dict[str, np.ndarray]:
        e = episodes.c
        on_sqlite = connection.dialect.name == "sqlite"
        day = sa.func.date(e.created_at if on_sqlite else sa.func.timezone("UTC", e.created_at))
        columns = (e[name] if name != "day" else sa.cast(day, sa.Text) for name in _KINDS)
        untyped = map(partial(sa.type_coerce, type_=sa.types.NullType()), columns)
        statement = sa.select(e.episode_hash, *untyped).execution_options(yield_per=1000)
        result = connection.execute(
            statement.where(e.turn > self._turn) if self._turn >= 0 else statement
        )
        ids, buffers = [np.zeros(0, np.bytes_)], {name: bytearray() for name in _KINDS}
        for batch in progress(result.partitions(), "Counting", unit=" rows", unit_scale=1000):
            first, *others = zip(*batch, strict=True)
            ids.append(np.array(list(map(str.encode, first))))
            for (name, kind), values in zip(_KINDS.items(), others, strict=True):
                if name in self._codes:
                    values = tuple(map(self._codes[name].__getitem__, values))
                buffers[name].extend(np.array(values, kind).data)
        arrays = {name: np.frombuffer(buffers[name], kind) for name, kind in _KINDS.items()}
        return {"episode_hash": np.concatenate(ids), **arrays}
