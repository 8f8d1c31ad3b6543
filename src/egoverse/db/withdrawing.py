"""Withdrawing episodes or a demonstrator: the files go, and the content may not come back."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial

import sqlalchemy as sa

from egoverse.db import cached_frames, maps, uploads
from egoverse.db.catalog import insert_new, rows_of
from egoverse.db.egodb import EgoDB
from egoverse.db.manifest import EPISODES
from egoverse.db.rows import check_id
from egoverse.db.tables import episodes, jobs, likeness, raw_files, revisions, texts, withdrawals
from egoverse.errors import UsageError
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


def affected(db: EgoDB, ids: Sequence[str] = (), operator: str | None = None) -> list[str]:
    """The episodes that `withdraw` would take."""
    for id in ids:
        db.row(id)
    with db.catalog.read() as connection:
        return _affected(connection, db, ids, operator)


def withdraw(
    db: EgoDB, ids: Sequence[str] = (), operator: str | None = None, reason: str = ""
) -> Withdrawn:
    """This cannot be undone. Pieces go with their unit. If it is cut short, run it again."""
    db.check_store()
    affected(db, ids, operator)
    report = db.catalog.write(partial(_mark, db, ids, operator, reason))
    for folder in uploads.unfinished(db, operator) if operator else ():
        db.stores.own.delete_below(folder)
    erase(db, report.episodes)
    return report


def erase(db: EgoDB, ids: Sequence[str] = ()) -> None:
    """Delete the files of these withdrawn episodes, and of any that an earlier run left."""
    gone = sa.select(withdrawals.c.name).where(withdrawals.c.kind == "episode")
    pending = set(ids)
    for table in (raw_files, revisions):
        left = sa.select(table.c.episode_hash).where(table.c.episode_hash.in_(gone)).distinct()
        pending |= {id for (id,) in db.catalog.rows(left)}

    def forget(id: str, connection: sa.Connection) -> None:
        for table in (raw_files, revisions):
            connection.execute(table.delete().where(table.c.episode_hash == id))

    cached_frames.erase(pending)
    maps.erase(db, pending)
    for id in progress(sorted(pending), "Deleting"):
        db.stores.own.delete_below(f"{EPISODES}/{check_id(id)}")
        held = db.catalog.rows(sa.select(raw_files.c.key).where(raw_files.c.episode_hash == id))
        erase_unheld(db, [key for (key,) in held])
        db.catalog.write(partial(forget, id))


def erase_unheld(db: EgoDB, keys: Sequence[str]) -> None:
    """Delete those of these raw objects that no remaining episode needs."""
    with db.catalog.read() as connection:
        needed = {key for key, _ in rows_of(connection, _live_raw(), raw_files.c.key, keys)}
    db.stores.own.delete(key for key in keys if key not in needed)


def _live_raw() -> sa.Select[str, str]:
    r, e = raw_files.c, episodes.c
    withdrawn = sa.exists().where(e.episode_hash == r.episode_hash, e.is_deleted)
    return sa.select(r.key, r.episode_hash).where(~withdrawn)


def _affected(
    connection: sa.Connection, db: EgoDB, ids: Sequence[str], operator: str | None
) -> list[str]:
    e, found = episodes.c, set(ids)
    if operator is not None:
        if not operator.strip():
            raise UsageError("name the demonstrator to withdraw")
        hashed = db.hash_operator(operator)
        # A registry's plain names come in any capitalisation, which the hash ignores.
        spellings = connection.scalars(sa.select(e.operator).distinct())
        same = [name for name in spellings if db.hash_operator(name) == hashed]
        theirs = connection.scalars(sa.select(e.episode_hash).where(e.operator.in_(same))).all()
        before = (withdrawals.c.kind == "operator") & (withdrawals.c.name == hashed)
        known = theirs or connection.scalar(sa.select(sa.exists().where(before)))
        if not known and not uploads.unfinished(db, operator):
            raise UsageError(f"no episode has the demonstrator {operator!r}")
        found.update(theirs)
    newest = list(found)
    while newest:
        pieces = {
            row[0] for row in rows_of(connection, sa.select(e.episode_hash), e.parent, newest)
        }
        newest = list(pieces - found)
        found |= pieces
    return sorted(found)


def _mark(
    db: EgoDB, ids: Sequence[str], operator: str | None, reason: str, connection: sa.Connection
) -> Withdrawn:
    e, ids = episodes.c, _affected(connection, db, ids, operator)
    facts = sa.select(e.zarr_processed_path, e.parent, e.about_id, e.annotation_id)
    old = list(rows_of(connection, facts, e.episode_hash, ids))
    names = [("episode", id) for id in ids]
    names += [("operator", db.hash_operator(operator))] if operator else []
    insert_new(
        connection, withdrawals, [{"kind": k, "name": n, "reason": reason} for k, n in names]
    )
    if not ids:
        return Withdrawn([])
    each = [{"id": id} for id in ids]
    scrub = episodes.update().values(**_SCRUBBED, is_deleted=True, updated_at=datetime.now(UTC))
    for change in (scrub, jobs.delete(), likeness.delete()):
        connection.execute(change.where(change.table.c.episode_hash == sa.bindparam("id")), each)
    unused = [~sa.exists().where(e[name] == texts.c.id) for name in ("about_id", "annotation_id")]
    said = [{"text": text} for text in {text for row in old for text in row[2:]}]
    connection.execute(
        texts.delete().where(texts.c.id == sa.bindparam("text"), texts.c.id != 0, *unused), said
    )
    keys = [
        row[0]
        for row in rows_of(connection, sa.select(raw_files.c.key), raw_files.c.episode_hash, ids)
    ]
    shared = {id for _, id in rows_of(connection, _live_raw(), raw_files.c.key, keys)}
    shared |= {row.parent for row in old} - {"", *ids}
    earlier = rows_of(
        connection, sa.select(revisions.c.zarr_processed_path), revisions.c.episode_hash, ids
    )
    elsewhere = sorted({row[0] for row in (*old, *earlier) if row[0].startswith("s3://")})
    return Withdrawn(ids, elsewhere, sorted(shared))
