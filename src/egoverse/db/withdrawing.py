"""Withdrawing episodes or a demonstrator: the files go, and the content may not come back."""

from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import sqlalchemy as sa
from filelock import FileLock

from egoverse.db import cached_frames, holding, inbox, ledger, maps, records, uploads
from egoverse.db.bundles import Bundle
from egoverse.db.catalog import insert_new, rows_of
from egoverse.db.egodb import EgoDB
from egoverse.db.manifest import EPISODES
from egoverse.db.rows import check_id
from egoverse.db.tables import (
    episodes,
    jobs,
    likeness,
    raw_files,
    revisions,
    texts,
    tokens,
    withdrawals,
)
from egoverse.errors import EgoVerseError, UsageError
from egoverse.progress import progress

_SCRUBBED: dict[str, object] = {
    **dict.fromkeys(("operator", "task_description", "scene", "zarr_processing_error"), ""),
    **dict.fromkeys(("zarr_processed_path", "zarr_mp4_path"), ""),
    "objects": [],
    "tags": [],
    "segments": None,
    "about_id": 0,
    "annotation_id": 0,
}


@dataclass
class Withdrawn:
    episodes: list[str]
    elsewhere: list[str] = field(default_factory=list)
    """Addresses in a registry's bucket, which are its owners' to delete."""
    shared: list[str] = field(default_factory=list)
    """Episodes that remain, and whose raw files or uncut footage include what was withdrawn."""
    backups: list[str] = field(default_factory=list)
    """Folders that were out of reach or busy, and hold it until their next backup."""


def affected(db: EgoDB, ids: Sequence[str] = (), operator: str | None = None) -> list[str]:
    """The episodes that `withdraw` would take."""
    db.check_store()
    ids = [db.row(id)["episode_hash"] for id in ids]
    with db.catalog.read() as connection:
        if operator is not None:
            _check_known(connection, db, operator)
        return _affected(connection, db, ids, operator)


def withdraw(
    db: EgoDB, ids: Sequence[str] = (), operator: str | None = None, reason: str = ""
) -> Withdrawn:
    """This cannot be undone. Pieces go with their unit. If it is cut short, run it again."""
    ids = affected(db, ids, operator)
    people = [db.hash_operator(operator)] if operator else []
    report = db.catalog.write(lambda c: _mark(c, _affected(c, db, ids, operator), people, reason))
    ledger.note(db.stores.own, entries := ledger.in_catalog(db))
    report.backups = [
        folder for folder, backup in ledger.backups(db).items() if not _pass_on(backup, entries)
    ]
    for folder in uploads.unfinished(db, operator) if operator else ():
        db.stores.own.delete_below(folder)
    erase(db)
    return report


def replay(db: EgoDB) -> None:
    """Repeat the withdrawals and revocations that the store's ledger has and the catalog lacks."""
    if entries := ledger.missed(db):
        db.catalog.write(partial(take_in, entries))
    erase(db)


def take_in(entries: ledger.Entries, connection: sa.Connection) -> None:
    """An episode that came after the backup gets a row too, by which its content is refused."""

    def named(wanted: str) -> list[str]:
        return [name for kind, name in entries if kind == wanted]

    rows = [
        {"episode_hash": id, "content_hash": content or None, "source": source}
        for (kind, id), (content, source) in entries.items()
        if kind == "episode"
    ]
    insert_new(connection, episodes, rows)
    _mark(connection, named("episode"), named("operator"), "")
    live = tokens.update().where(tokens.c.id.in_(named("token")), tokens.c.revoked_at.is_(None))
    connection.execute(live, {"revoked_at": datetime.now(UTC)})


def withdrawn_ids(db: EgoDB) -> set[str]:
    w = withdrawals.c
    return {name for (name,) in db.catalog.rows(sa.select(w.name).where(w.kind == "episode"))}


def erase(db: EgoDB) -> None:
    """Delete whatever is left of all that was withdrawn."""
    store, gone = db.stores.own, withdrawn_ids(db)
    for key, bundle in inbox.unregistered(db):
        if bundle and _is_refused(db, bundle):
            holding.erase_unheld(db, [*bundle.keys, key])
    if not gone:
        return
    cached_frames.erase(gone)
    maps.erase(db, gone)
    for id in progress(sorted(gone.intersection(store.folders(EPISODES))), "Deleting"):
        store.delete_below(f"{EPISODES}/{check_id(id)}")
    theirs = sa.select(withdrawals.c.name).where(withdrawals.c.kind == "episode")
    held = db.catalog.rows(sa.select(raw_files.c.key).where(raw_files.c.episode_hash.in_(theirs)))
    holding.erase_unheld(db, sorted({key for (key,) in held}))

    def forget(connection: sa.Connection) -> None:
        for table in (raw_files, revisions):
            its = table.delete().where(table.c.episode_hash == sa.bindparam("id"))
            connection.execute(its, [{"id": id} for id in gone])

    db.catalog.write(forget)


def _is_refused(db: EgoDB, bundle: Bundle) -> bool:
    with suppress(records.WithdrawnError), db.catalog.read() as connection:
        records.known(connection, bundle)
        return False
    return True


def _pass_on(backup: EgoDB | None, entries: ledger.Entries) -> bool:
    """Whether its files are gone. Once it has the note, no restore brings them back."""
    if backup is None:
        return False
    try:
        ledger.note(backup.stores.own, entries)
        with FileLock(Path(backup.home, ".lock"), blocking=False), closing(backup):
            replay(backup)
    except (EgoVerseError, OSError):
        return False
    return True


def _check_known(connection: sa.Connection, db: EgoDB, operator: str) -> None:
    """Refuse a name that is nowhere, as it may be mistyped."""
    hashed, w = db.hash_operator(operator), withdrawals.c
    waiting = (bundle.metadata.operator for _, bundle in inbox.unregistered(db) if bundle)
    if not (
        _episodes_by(connection, db, operator)
        or connection.scalar(sa.select(sa.exists().where(w.kind == "operator", w.name == hashed)))
        or uploads.unfinished(db, operator)
        or hashed in waiting
    ):
        raise UsageError(f"no episode has the demonstrator {operator!r}")


def _episodes_by(connection: sa.Connection, db: EgoDB, operator: str) -> list[str]:
    if not (hashed := db.hash_operator(operator)):
        raise UsageError("name the demonstrator to withdraw")
    found, e = list[str](), episodes.c
    for half in (e.is_deleted == sa.false(), e.is_deleted == sa.true()):  # each is indexed
        # A registry's plain names come in any capitalisation, which the hash ignores.
        spellings = connection.scalars(sa.select(e.operator).where(half).distinct())
        same = [name for name in spellings if db.hash_operator(name) == hashed]
        found += connection.scalars(sa.select(e.episode_hash).where(half, e.operator.in_(same)))
    return found


def _affected(
    connection: sa.Connection, db: EgoDB, ids: Sequence[str], operator: str | None
) -> list[str]:
    e = episodes.c
    found = {*ids, *(() if operator is None else _episodes_by(connection, db, operator))}
    pieces = connection.execute(sa.select(e.episode_hash, e.parent).where(e.parent != "")).all()
    while more := {id for id, parent in pieces if parent in found} - found:
        found |= more
    return sorted(found)


def _mark(
    connection: sa.Connection, ids: Sequence[str], people: Sequence[str], reason: str
) -> Withdrawn:
    names = [*(("episode", id) for id in ids), *(("operator", name) for name in people)]
    insert_new(
        connection, withdrawals, [{"kind": k, "name": n, "reason": reason} for k, n in names]
    )
    if not ids:
        return Withdrawn([])
    e, each = episodes.c, [{"id": id} for id in ids]
    facts = sa.select(e.zarr_processed_path, e.parent, e.about_id, e.annotation_id)
    old = list(rows_of(connection, facts, e.episode_hash, ids))
    scrub = episodes.update().values(**_SCRUBBED, is_deleted=True, updated_at=datetime.now(UTC))
    for change in (scrub, jobs.delete(), likeness.delete()):
        connection.execute(change.where(change.table.c.episode_hash == sa.bindparam("id")), each)
    _drop_texts(connection, {text for row in old for text in row[2:]} - {0})
    held = rows_of(connection, sa.select(raw_files.c.key), raw_files.c.episode_hash, ids)
    shared = {id for _, id in holding.holders(connection, [key for (key,) in held])}
    shared |= {row.parent for row in old} - {"", *ids}
    earlier = rows_of(
        connection, sa.select(revisions.c.zarr_processed_path), revisions.c.episode_hash, ids
    )
    elsewhere = sorted({row[0] for row in (*old, *earlier) if row[0].startswith("s3://")})
    return Withdrawn(list(ids), elsewhere, sorted(shared))


def _drop_texts(connection: sa.Connection, ids: set[int]) -> None:
    """Those that no other episode has too."""
    e = episodes.c
    for column in (e.about_id, e.annotation_id):
        live = sa.select(column).where(e.is_deleted == sa.false()).distinct()
        ids -= {id for (id,) in rows_of(connection, live, column, list(ids))}
        ids -= set(connection.scalars(sa.select(column).where(e.is_deleted == sa.true())))
    if ids:
        unused = texts.delete().where(texts.c.id == sa.bindparam("text"))
        connection.execute(unused, [{"text": id} for id in ids])
