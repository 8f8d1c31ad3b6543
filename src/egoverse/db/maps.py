"""Maps of frames, as `study embed` makes them, kept in the store for the web app.

Each point's place and each figure depends on every episode in a map. So a user sees a map whole or
not at all, and a withdrawal deletes it.
"""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Literal

import pydantic
import sqlalchemy as sa

from egoverse.db.catalog import rows_of
from egoverse.db.egodb import EgoDB
from egoverse.db.store import Store
from egoverse.db.tables import episodes
from egoverse.errors import UsageError

MAPS = "maps"


class Group(pydantic.BaseModel):
    name: str
    episodes: int
    frames: int
    coverage: float
    overlap: float | None


class Grouping(pydantic.BaseModel):
    groups: list[Group]
    of_episode: list[int]
    """Each episode's place in `groups`."""


class Map(pydantic.BaseModel):
    version: Literal[1] = 1
    title: str
    episodes: list[str]
    trained_on: list[str]
    """The episodes that shaped the features, where those are a policy's."""
    owner: list[int]
    """Each point's place in `episodes`."""
    frame: list[int]
    xy: list[tuple[float, float]]
    groupings: dict[str, Grouping]

    @property
    def derived_from(self) -> frozenset[str]:
        return frozenset([*self.episodes, *self.trained_on])


def check_shareable(db: EgoDB, name: str, ids: Collection[str]) -> None:
    if not re.fullmatch(r"\w[\w -]{0,59}", name):
        raise UsageError(
            f"a map's name is up to 60 letters, digits, - and spaces, not {name!r:.80}"
        )
    db.check_store()
    if absent := _absent(db, ids):
        raise UsageError(
            f"the map cannot be shared: {len(absent):,} of the episodes behind it, such as "
            f"{min(absent)}, are not in the catalog {db}"
        )


def share(db: EgoDB, name: str, found: Map) -> None:
    """It replaces any map of that name."""
    check_shareable(db, name, found.derived_from)
    db.stores.own.put(f"{MAPS}/{name}.json", found.model_dump_json().encode())
    erase(db, _absent(db, found.derived_from))  # withdrawn since the check


def visible(db: EgoDB) -> list[str]:
    """The names of the maps all of whose episodes `db`, which may be a user's view, shows."""
    return sorted(name for name, ids in _stored(db) if ids and not _absent(db, ids))


def read(db: EgoDB, name: str) -> Map | None:
    """None if there is no such map, or `db` may not show it."""
    if name not in dict(_stored(db)):
        return None
    found = _read(db.stores.own, f"{MAPS}/{name}.json")
    return found if found and not _absent(db, found.derived_from) else None


def erase(db: EgoDB, ids: Collection[str]) -> None:
    """Delete each map that owes anything to these episodes, or cannot be read to tell."""
    if ids:
        doomed = [name for name, its in _stored(db) if not its or not its.isdisjoint(ids)]
        db.stores.own.delete(f"{MAPS}/{name}.json" for name in doomed)


def _stored(db: EgoDB) -> Iterator[tuple[str, frozenset[str]]]:
    for meta in db.stores.own.list(MAPS):
        name = meta["path"].removeprefix(f"{MAPS}/").removesuffix(".json")
        yield name, _derived_from(db.stores.own, meta["path"], meta["e_tag"])


@lru_cache(maxsize=256)
def _derived_from(store: Store, key: str, _etag: str | None) -> frozenset[str]:
    found = _read(store, key)
    return found.derived_from if found else frozenset()


def _read(store: Store, key: str) -> Map | None:
    with suppress(FileNotFoundError, pydantic.ValidationError):
        return Map.model_validate_json(store.get(key))
    return None


def _absent(db: EgoDB, ids: Collection[str]) -> set[str]:
    live = sa.select(episodes.c.episode_hash).where(~episodes.c.is_deleted)
    with db.catalog.read() as connection:
        found = rows_of(connection, live, episodes.c.episode_hash, list(ids))
        return set(ids) - {id for (id,) in found}
