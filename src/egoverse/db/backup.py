"""Backups. One is an embedded EgoDB in a folder, so it restores to a laptop or to servers."""

import logging
import os
import platform
import shutil
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import sqlalchemy as sa

from egoverse.atomic import atomic
from egoverse.db import fsck, holding, ledger, narrowing, receipts, withdrawing
from egoverse.db.bundles import BUNDLES
from egoverse.db.catalog import fact, rows_of
from egoverse.db.copying import copy_object, copy_objects, copy_rows
from egoverse.db.egodb import CATALOG_FILE, CATALOG_ID, OPERATOR_KEY, EgoDB
from egoverse.db.faults import UnavailableError
from egoverse.db.fsck import Problem
from egoverse.db.manifest import revision_folder
from egoverse.db.scratch import locked, scratch
from egoverse.db.tables import episodes, facts, results, revisions, schema
from egoverse.errors import DataError, UsageError
from egoverse.paths import exists, is_file, user_path

log = logging.getLogger(__name__)

_ROUNDS = 4
_TAKEN = "taken"
"""The fact that says when a backup's rows were read."""
_ORIGIN = "origin"
"""The fact that says where the EgoDB stood that made the backups."""


@dataclass
class Copied:
    episodes: int = 0
    taken: str = ""
    """When the catalog's rows were read."""
    files: int = 0
    size_bytes: int = 0
    problems: list[Problem] = field(default_factory=list)
    """What is damaged or missing in the copy, as it is in the source."""


def back_up(db: EgoDB, to: str | os.PathLike[str], *, verify: bool = False) -> Copied:
    """Bring the backup in the folder `to` up to date, while `db` stays in use.

    The one before stays whole until this one is. `verify` reads every checksum of the copy.
    """
    db.check_store()
    folder, report, extra = user_path(to).resolve(), Copied(), set[str]()
    _claim(db, folder)
    with (
        locked(folder / ".lock", f"Waiting for another backup into {folder}"),
        scratch(folder / ".drafts") as home,
        closing(EgoDB(home, store=folder / "store")) as draft,
    ):
        if is_file(folder / CATALOG_FILE):
            with suppress(DataError), closing(EgoDB(folder)) as old:  # a damaged one is replaced
                _check_not_behind(db, old, folder)

        def copy(again: set[str]) -> None:
            nonlocal extra
            report.taken = datetime.now(UTC).isoformat(timespec="seconds")
            draft.catalog.write(partial(copy_rows, db.catalog))
            extra = _copy_files(db, draft, again, report)
            ledger.note(draft.stores.own, ledger.in_catalog(db))
            withdrawing.replay(draft)

        _until_settled(copy, draft, verify, report)
        report.episodes = draft.count()
        _set_fact(draft, _TAKEN, report.taken)
        draft.catalog.analyze()
        unneeded = _unneeded(draft, extra)
        draft.close()
        _replace_catalog(home, folder)
        draft.stores.own.delete(unneeded)
    _set_fact(db, ledger.BACKUP + str(folder), report.taken)
    return report


def restore(source: str | os.PathLike[str], db: EgoDB, *, verify: bool = False) -> Copied:
    """Fill an empty catalog, an empty store or both from a backup, which is only read.

    Later withdrawals and revocations hold. If it is cut short, run it again.
    """
    folder, report = user_path(source).resolve(), Copied()
    if not is_file(folder / CATALOG_FILE) or not is_file(folder / "store" / OPERATOR_KEY):
        raise UsageError(f"{folder} holds no finished backup; 'egoverse backup' makes one")
    with scratch(db.home / "scratch") as home, closing(EgoDB(home, store=folder / "store")) as old:
        for name in (CATALOG_FILE, f"{CATALOG_FILE}-wal"):  # opening may migrate it
            with suppress(FileNotFoundError):
                shutil.copyfile(folder / name, home / name)
        old.check_store(pair=False)
        old.catalog.check(deep=verify)
        if not (lost := _check_target(old, db)):
            _check_not_behind(db, old, folder)
        report.taken = _fact(old, _TAKEN) if lost else ""
        uploads = _uploaded_since(db, report.taken)
        in_place = _fact(old, _ORIGIN) == _place(db)
        later = ledger.in_store(old.stores.own) | ledger.in_store(db.stores.own)

        def load(connection: sa.Connection) -> None:
            copy_rows(old.catalog, connection)
            withdrawing.take_in(later, connection)
            narrowing.repeat(later, connection)
            if not in_place:  # it may be for practice, and a withdrawal there is not meant
                connection.execute(facts.delete().where(facts.c.name.startswith(ledger.BACKUP)))

        def copy(again: set[str]) -> None:
            _copy_files(old, db, again, report)
            if lost and not again:
                db.catalog.write(load)
            ledger.note(db.stores.own, ledger.in_catalog(db))
            withdrawing.replay(db)

        _until_settled(copy, db, verify, report)
    fsck.repair(db, [*fsck.fsck(db), *uploads])  # what the store got since the backup
    if report.taken and in_place:
        _set_fact(db, ledger.BACKUP + str(folder), report.taken)
    elif report.taken:
        log.info("This copy stands elsewhere. If it replaces the original, run 'egoverse backup'")
    db.catalog.analyze()
    report.episodes = db.count()
    return report


def _until_settled(
    copy: Callable[[set[str]], None], copied: EgoDB, verify: bool, report: Copied
) -> None:
    """Copy again while the faults change: in use, a store may drop what the rows still named."""
    again: set[str] = set()
    for _ in range(_ROUNDS):
        copy(again)
        found = fsck.fsck(copied, deep=verify)
        report.problems = [p for p in found if p.kind in ("damaged", "raw damaged")]
        faulty = {key for problem in report.problems for key in problem.faulty}
        if faulty <= again:
            break
        again = faulty


def _copy_files(source: EgoDB, target: EgoDB, again: set[str], report: Copied) -> set[str]:
    sizes, extra = copy_objects(source.stores.own, target.stores.own, again)
    report.files, report.size_bytes = report.files + len(sizes), report.size_bytes + sum(sizes)
    return extra


def _claim(db: EgoDB, folder: Path) -> None:
    """From now on withdrawals reach this folder."""
    backup, name = EgoDB(folder), ledger.BACKUP + str(folder)
    if folder.is_relative_to(Path(db.stores.root).resolve()) or folder == db.home.resolve():
        raise UsageError(f"{folder} is part of this EgoDB; a backup needs a folder of its own")
    if (taken := _fact(db, name)) and not exists(folder):
        raise UsageError(
            f"{folder} had a backup on {taken[:10]}, and is gone: is its disk mounted? To start "
            "a new backup there, make the folder"
        )
    if not backup.store_owner() and _is_unused(db):
        raise UsageError(
            f"{db} has no episodes or results to back up. For a shared EgoDB, set EGOVERSE_DB "
            "and EGOVERSE_STORE"
        )
    folder.mkdir(parents=True, exist_ok=True)
    if (owner := backup.store_owner()) not in ("", _fact(db, "id")):
        raise UsageError(f"{folder} holds a backup of another catalog than {db}")
    files = (path for path in folder.rglob("[!.]*") if is_file(path))
    if not owner and any(files):
        raise UsageError(f"{folder} is neither empty nor a backup")
    if not owner:
        with suppress(OSError):  # some shares have no modes
            folder.chmod(0o700)  # it gets the key, and raw files
    copy_object(db.stores.own, backup.stores.own, CATALOG_ID)
    _set_fact(db, _ORIGIN, _place(db))
    _set_fact(db, name, _fact(db, name))


def _place(db: EgoDB) -> str:
    access = db.stores.own.access
    return f"{platform.node()} {access.endpoint if access else ''} {db.stores.root}"


def _is_unused(db: EgoDB) -> bool:
    """Like the embedded EgoDB that a nightly job gets if it lacks the settings."""
    is_embedded = db.catalog.engine.dialect.name == "sqlite"
    return is_embedded and not any(
        db.catalog.rows(t.select().limit(1)) for t in (episodes, results)
    )


def _check_not_behind(db: EgoDB, backup: EgoDB, folder: Path) -> None:
    """Rows are never deleted, and revisions only grow, so a catalog with fewer has lost some."""
    numbers = sa.select(episodes.c.episode_hash, episodes.c.revision)
    kept = backup.catalog.rows(numbers.where(~episodes.c.is_deleted))
    live = {row.episode_hash: row.revision for row in db.catalog.rows(numbers)}
    if behind := [id for id, revision in kept if live.get(id, -1) < revision]:
        raise UsageError(
            f"the catalog {db} lacks {len(behind):,} episodes or their latest revisions, such as "
            f"{behind[0]}, which {folder} has. To get them back, restore to an empty database; "
            "to go on without them, back up to a new folder"
        )


def _uploaded_since(db: EgoDB, taken: str) -> list[Problem]:
    """With second uploads of what the backup knows, as one may have asked to blur its faces."""
    sidecars = db.stores.own.list(BUNDLES) if taken else ()
    newer = (meta for meta in sidecars if meta["last_modified"] > datetime.fromisoformat(taken))
    return [Problem("unregistered", "", meta["path"]) for meta in newer]


def _replace_catalog(draft: Path, folder: Path) -> None:
    # Closing moves the rows from the log to the file, and SQLite says nothing if that fails.
    if exists(draft / f"{CATALOG_FILE}-wal"):
        raise UnavailableError(f"cannot finish the catalog in {folder}: is its disk full?")
    for suffix in ("-wal", "-shm"):
        Path(folder, CATALOG_FILE + suffix).unlink(missing_ok=True)
    with atomic(folder / CATALOG_FILE) as path:
        (draft / CATALOG_FILE).rename(path)


def _check_target(old: EgoDB, db: EgoDB) -> bool:
    """Whether the catalog is lost. Nothing that belongs to another EgoDB is overwritten."""
    if db.store_key() not in (b"", old.store_key()):
        raise UsageError(
            f"{db.stores.root} has another EgoDB's {OPERATOR_KEY}. Stop the web app and the "
            "workers, and restore to an empty store"
        )
    if _fact(db, "id") == _fact(old, "id"):
        return False
    for table in schema.sorted_tables:
        if table is not facts and db.catalog.rows(table.select().limit(1)):
            raise UsageError(f"the catalog {db} is in use; restore to an empty database")
    return True


def _unneeded(backup: EgoDB, gone: set[str]) -> list[str]:
    """Of the objects that the store no longer has, those that it did not merely lose."""
    ids = sorted({key.split("/")[1] for key in gone if key.startswith("episodes/")})
    paths = sa.select(revisions.c.zarr_processed_path)
    with backup.catalog.read() as connection:
        found = rows_of(connection, paths, revisions.c.episode_hash, ids)
        named = {revision_folder(path) for (path,) in found}
    keys = [k for k in gone if revision_folder(k).removesuffix(receipts.SUFFIX) not in named]
    return holding.unheld(backup, [key for key in keys if not key.startswith("private/")])


def _fact(db: EgoDB, name: str) -> str:
    with db.catalog.read() as connection:
        return fact(connection, name) or ""


def _set_fact(db: EgoDB, name: str, value: str) -> None:
    def change(connection: sa.Connection) -> None:
        connection.execute(facts.delete().where(facts.c.name == name))
        connection.execute(facts.insert(), {"name": name, "value": value})

    db.catalog.write(change)
