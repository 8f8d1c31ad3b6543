"""Bringing a selection to a folder, which then needs neither the catalog nor the store."""

import os
import shutil
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from egoverse.db import cached_frames, journal, manifest, pins, rows
from egoverse.db.catalog import fact, rows_of
from egoverse.db.egodb import EgoDB, as_json
from egoverse.db.fetching import Fetcher, holds
from egoverse.db.scratch import locked
from egoverse.db.selecting import Source, select
from egoverse.db.selection import FIELDS, Selection
from egoverse.db.tables import COLUMNS, episodes
from egoverse.errors import DataError, UsageError
from egoverse.paths import exists, is_dir, is_file, user_path
from egoverse.progress import ticking

THREADS = 32
_IDENTITY = ("revision", "checksum", "zarr_processed_path")


@dataclass
class Synced:
    episodes: int
    fetched: int = 0
    fetched_bytes: int = 0
    removed: list[str] = field(default_factory=list)
    """Withdrawn episodes, and with `prune` those outside the selection."""
    others: int = 0
    """Episodes of earlier syncs that the folder still holds."""
    failed: dict[str, str] = field(default_factory=dict)
    lost: dict[str, str] = field(default_factory=dict)


def sync(
    source: Source,
    to: str | os.PathLike[str],
    db: EgoDB | None = None,
    *,
    verify: bool = False,
    prune: bool = False,
) -> Synced:
    """Fetch what the folder `to` lacks of a pin, filter file or selection.

    A file that was checked on arrival is trusted while its size and time stay the same; `verify`
    reads it again. Withdrawn episodes are deleted, and with `prune` those of other selections.
    """
    db = source if isinstance(source, EgoDB) else db or EgoDB()
    folder = user_path(to).absolute()
    try:
        selection = _resolve(source, db)
    except (UsageError, DataError):
        if is_dir(folder / journal.FOLDER):  # even a selection that lost everything withdraws
            with _lock(folder):
                _Folder(folder, db).remove_withdrawn()
        raise
    (folder / journal.FOLDER).mkdir(parents=True, exist_ok=True)
    with _lock(folder):
        return _Folder(folder, db).update(selection, verify, prune)


def _resolve(source: Source, db: EgoDB) -> Selection:
    from_file = isinstance(source, str | os.PathLike) and is_file(user_path(source))
    pin = pins.read(user_path(source)) if from_file else None  # type: ignore[arg-type]
    selection = select(source, db=db) if pin is None else pin
    if selection.stores is not None:
        return selection
    if not selection.column("revision").all():
        raise UsageError(f"{source} names a folder's episodes, not a catalog's: nothing to fetch")
    return pins.in_catalog(selection, db)


def _lock(folder: Path) -> Any:
    return locked(folder / journal.FOLDER / "lock", f"Waiting for another sync into {folder}")


class _Folder:
    def __init__(self, path: Path, db: EgoDB) -> None:
        self._path, self._db, self._journal = path, db, journal.read(path)
        self._drafts = path / journal.FOLDER / "partial"
        self._stop, self._writing = threading.Event(), threading.Lock()

    def update(self, selection: Selection, verify: bool, prune: bool) -> Synced:
        report = Synced(len(selection), lost=dict(selection.lost))
        report.removed = self.remove_withdrawn()
        wanted, have = self._entries(selection), self._journal.entries
        others = [id for id in have if id not in wanted and exists(self._place(id))]
        report.others = 0 if prune else len(others)
        for id in others if prune else ():
            self._remove(id)
            report.removed.append(id)
        missing = [id for id in wanted if verify or not self._is_current(wanted[id])]
        relabelled = {id: wanted[id] for id in wanted.keys() - missing if wanted[id] != have[id]}
        have |= relabelled
        if missing:
            self._journal.finished = False
            self._journal.rewrite()
            self._fetch_all([wanted[id] for id in missing], report)
        if missing or relabelled or report.removed or not self._journal.finished:
            self._journal.finished = not report.failed
            self._journal.rewrite()
        if not report.failed:
            shutil.rmtree(self._drafts, ignore_errors=True)
        return report

    def remove_withdrawn(self) -> list[str]:
        drafts = [path.name for path in self._drafts.glob("*")]
        ids = [*self._journal.entries, *drafts]
        with self._db.read_about(ids) as connection:
            self._journal.catalog = fact(connection, "id") or ""
            gone = sorted(journal.deleted_among(connection, ids))
        cached_frames.erase(gone)
        for id in gone:
            self._journal.append(withdrawn=id)
            self._remove(id)
        if gone:
            self._journal.rewrite()
        return gone

    def _entries(self, selection: Selection) -> dict[str, dict[str, Any]]:
        """The journal as it should be. Only rows that have changed are read whole."""
        e, have = episodes.c, self._journal.entries
        ids, changed_at = selection.column("episode_hash").tolist(), sa.cast(e.updated_at, sa.Text)
        with self._db.read_about(ids) as connection:
            found = rows_of(connection, sa.select(e.episode_hash, changed_at), e.episode_hash, ids)
            times = {row[0]: row[1] for row in found}
            stale = [id for id in ids if id not in have or have[id]["seen"] != times[id]]
            found = rows_of(connection, sa.select(*COLUMNS.values()), e.episode_hash, stale)
            fresh = {r[0]: {k: v for k, v in as_json(r).items() if v is not None} for r in found}
        entries = {}
        for *values, held in zip(
            *(selection.column(n).tolist() for n in (*FIELDS, "held_out")), strict=True
        ):
            id = rows.check_id(values[0])
            row = (fresh.get(id) or have[id]["row"]) | dict(zip(FIELDS, values, strict=True))
            row["status"] = "ready"
            entries[id] = {**have.get(id, {}), "row": row, "held_out": held, "seen": times[id]}
        return entries

    def _is_current(self, entry: dict[str, Any]) -> bool:
        row = entry["row"]
        old = self._journal.entries.get(row["episode_hash"])
        names = ("checksum",) if row["checksum"] else _IDENTITY
        if old is None or any(old["row"][name] != row[name] for name in names):
            return False
        folder = f"{self._path}/{row['episode_hash']}.zarr"
        return bool(manifest.stamp(folder, old["files"].split("\0")) == old["stamp"])

    def _fetch_all(self, entries: list[dict[str, Any]], report: Synced) -> None:
        self._drafts.mkdir(exist_ok=True)
        pool = ThreadPoolExecutor(THREADS)
        try:
            futures = {pool.submit(self._fetch, e): e["row"]["episode_hash"] for e in entries}
            with ticking("Syncing", total=len(futures)) as bar:
                for future in as_completed(futures):
                    try:
                        size = future.result()
                    except (DataError, FileNotFoundError) as error:
                        report.failed[futures[future]] = str(error)
                    else:
                        report.fetched += size > 0
                        report.fetched_bytes += size
                    bar.update()
        finally:
            self._stop.set()
            pool.shutdown(cancel_futures=True)

    def _fetch(self, entry: dict[str, Any]) -> int:
        """An episode is in its place only while it is whole."""
        row, size = entry["row"], 0
        place, draft = self._place(row["episode_hash"]), self._drafts / row["episode_hash"]
        store, key = self._db.stores.locate(row["zarr_processed_path"])
        fetcher = Fetcher(store, key, row["checksum"], self._stop)
        files = fetcher.files
        whole = exists(place) and self._inspect(place, files, row["episode_hash"])
        if not whole:
            if exists(place):
                shutil.rmtree(draft, ignore_errors=True)
                place.rename(draft)
            size = fetcher.fill(draft)
        stamp = manifest.stamp(place if whole else draft, files)
        with self._writing:
            self._journal.append(**entry | {"files": "\0".join(files), "stamp": stamp})
        if not whole:
            draft.rename(place)
        return size

    def _inspect(self, place: Path, files: Mapping[str, manifest.Entry], id: str) -> bool:
        """Whether it is whole. A folder that sync did not make may only lack files, not differ."""
        names = manifest.file_names(place)
        wrong = [
            name for name in names if name not in files or not holds(place / name, files[name])
        ]
        for name in wrong if id not in self._journal.entries else ():
            uncertain = name in files and "-" in files[name].etag
            if not (uncertain and (place / name).stat().st_size == files[name].size):
                raise DataError(f"{place} is in the way, and its {name} differs; move it elsewhere")
        return not wrong and len(names) == len(files)

    def _place(self, id: str) -> Path:
        return self._path / f"{rows.check_id(id)}.zarr"

    def _remove(self, id: str) -> None:
        draft = self._drafts / rows.check_id(id)
        shutil.rmtree(draft, ignore_errors=True)
        if id in self._journal.entries and exists(self._place(id)):
            self._drafts.mkdir(exist_ok=True)
            shutil.rmtree(self._place(id).rename(draft))
        self._journal.entries.pop(id, None)
