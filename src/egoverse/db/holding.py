"""Raw objects in the store, which must outlive every episode that holds them."""

from collections.abc import Iterator, Sequence

import sqlalchemy as sa

from egoverse.db.catalog import rows_of
from egoverse.db.egodb import EgoDB
from egoverse.db.tables import episodes, raw_files


def holders(connection: sa.Connection, keys: Sequence[str]) -> Iterator[sa.Row]:
    """Each of these keys with each episode that holds it and is not withdrawn."""
    r, e = raw_files.c, episodes.c
    withdrawn = sa.exists().where(e.episode_hash == r.episode_hash, e.is_deleted)
    return rows_of(connection, sa.select(r.key, r.episode_hash).where(~withdrawn), r.key, keys)


def unheld(db: EgoDB, keys: Sequence[str]) -> list[str]:
    with db.catalog.read() as connection:
        needed = {key for key, _ in holders(connection, keys)}
    return [key for key in keys if key not in needed]


def erase_unheld(db: EgoDB, keys: Sequence[str]) -> None:
    db.stores.own.delete(unheld(db, keys))
