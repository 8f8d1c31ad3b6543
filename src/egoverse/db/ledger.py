"""Withdrawals and rights taken away, noted outside the catalog so that no restore undoes them.

The notes lie in the store and in each backup, and hold no name: only ids and hashes.
"""

import json
import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import sqlalchemy as sa

from egoverse.db.catalog import fact
from egoverse.db.egodb import CATALOG_ID, EgoDB
from egoverse.db.manifest import digest_of
from egoverse.db.store import Store
from egoverse.db.tables import episodes, facts, tokens, withdrawals
from egoverse.errors import DataError, EgoVerseError

log = logging.getLogger(__name__)

LEDGER, VERSION = "private/ledger", 1
BACKUP = "backup "
"""With a folder after it, the name of the fact that says when it last got a backup."""
NARROWED = "narrowed"
_MAX_BYTES = 128 << 20

Entries = dict[tuple[str, str], tuple[str, str]]
"""By kind (`episode`, `operator`, `token` or `NARROWED`) and name: an episode's content hash and
source, or what was narrowed."""


def in_catalog(db: EgoDB) -> Entries:
    w, e = withdrawals.c, episodes.c
    withdrawn = sa.select(w.kind, w.name, e.content_hash, e.source)
    withdrawn = withdrawn.outerjoin(episodes, e.episode_hash == w.name)
    ended = sa.select(tokens.c.id).where(tokens.c.revoked_at.is_not(None))
    found = {(k, n): (c or "", s or "") for k, n, c, s in db.catalog.rows(withdrawn)}
    found |= revoked(id for (id,) in db.catalog.rows(ended))
    with db.catalog.read() as connection:
        return found | narrowed(connection)


def revoked(token_ids: Iterable[str]) -> Entries:
    return {("token", id): ("", "") for id in token_ids}


def narrowed(connection: sa.Connection) -> Entries:
    found = connection.execute(facts.select().where(facts.c.name.startswith(f"{NARROWED} ")))
    return {(NARROWED, name.split()[1]): tuple(json.loads(value)) for name, value in found}


def in_store(store: Store) -> Entries:
    return {key: value for meta in store.list(LEDGER) for key, value in _read(store, meta["path"])}


def missed(db: EgoDB) -> Entries:
    """What the store has noted and the catalog, being older, has not."""
    noted, known = in_store(db.stores.own), in_catalog(db)
    issued = {id for (id,) in db.catalog.rows(sa.select(tokens.c.id))}
    return {
        (kind, name): value
        for (kind, name), value in noted.items()
        if (kind, name) not in known and (kind != "token" or name in issued)
    }


def note(store: Store, entries: Entries) -> None:
    """Add those that it lacks."""
    new = dict(entries)
    for meta in store.list(LEDGER):
        with suppress(DataError):
            for key, _ in _read(store, meta["path"]):
                new.pop(key, None)
    _write(store, new)


def spread(db: EgoDB, entries: Entries) -> None:
    """Note new entries in the store and the backups. A right goes even while the store is down."""
    for holder in (db, *filter(None, backups(db).values())) if entries else ():
        try:
            if holder is db:
                db.check_store()
            _write(holder.stores.own, entries)
        except (EgoVerseError, OSError) as error:
            log.warning("until the next 'egoverse backup', a restore may undo this: %s", error)


def backup_times(db: EgoDB) -> dict[str, str]:
    """By folder. A first backup that has not finished has no time."""
    found = db.catalog.rows(facts.select().where(facts.c.name.startswith(BACKUP)))
    return {name.removeprefix(BACKUP): time for name, time in sorted(found)}


def backups(db: EgoDB) -> dict[str, EgoDB | None]:
    """By folder; None for one that this machine cannot reach."""
    with db.catalog.read() as connection:
        id = fact(connection, "id")
    found: dict[str, EgoDB | None] = dict.fromkeys(backup_times(db))
    for folder in found:
        with suppress(OSError):
            if Path(folder, "store", CATALOG_ID).read_text(errors="replace") == id:
                found[folder] = EgoDB(folder, create=False)
    return found


def _write(store: Store, entries: Entries) -> None:
    if lines := sorted([*key, *value] for key, value in entries.items()):
        name = f"{LEDGER}/{digest_of(lines)[:32]}.json"
        store.put(name, json.dumps({"version": VERSION, "entries": lines}).encode())
        store.flush([name])


def _read(store: Store, key: str) -> Iterator[tuple[tuple[str, str], tuple[str, str]]]:
    try:
        stored = json.loads(store.get(key, (0, _MAX_BYTES)))
        if stored["version"] != VERSION:
            raise ValueError(f"version {stored['version']!r} needs a newer egoverse")
        if key != f"{LEDGER}/{digest_of(stored['entries'])[:32]}.json":
            raise ValueError("it fails its checksum")
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise DataError(
            f"{store.url}/{key}, a record of withdrawals, cannot be read: {error}. "
            "Delete it only if the catalog is at least as new"
        ) from None
    return (((kind, name), (content, source)) for kind, name, content, source in stored["entries"])
