"""Bringing recordings into an EgoDB."""

import logging
import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import sqlalchemy as sa

from egoverse import formats
from egoverse.db import bundles, manifest, receipts, records
from egoverse.db.bundles import BUNDLES, INBOX, Bundle, Uploader
from egoverse.db.catalog import rows_of
from egoverse.db.details import Details, read_batch
from egoverse.db.egodb import EgoDB
from egoverse.db.faults import UnavailableError
from egoverse.db.processing import Fault, Product, publish
from egoverse.db.queue import retry_now
from egoverse.db.runners import PoolRunner, Runner
from egoverse.db.scratch import scratch
from egoverse.db.tables import episodes, jobs
from egoverse.db.working import Original, drain
from egoverse.errors import DataError, UsageError
from egoverse.formats import ZARR, Recording, Unreadable
from egoverse.progress import progress, ticking

if TYPE_CHECKING:
    from egoverse.db.remote import RemoteDB

log = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Added:
    """What became of one recording."""

    path: str
    status: str
    """`ready`, `rejected`, `failed`, `waiting`, `queued`, `split`, or `uploaded` for the worker."""
    episode_hash: str = ""
    new: bool = True
    """False if the same content was there already."""
    message: str = ""

    @property
    def ok(self) -> bool:
        return self.status not in ("failed", "rejected", "queued")


def add(
    paths: PathLike | Iterable[PathLike],
    db: EgoDB | None = None,
    *,
    table: PathLike | None = None,
    mapping: PathLike | None = None,
    upload_only: bool = False,
    workers: int = 0,
    **details: Any,
) -> list[Added]:
    """Store, convert, validate and register every recording in `paths`. A bad one stops no other.

    `details` are the fields of `Details`, such as `task=`, and `table` is a CSV of them by file.
    `upload_only` leaves the rest to a worker, and needs no catalog. `workers` is the number of
    processes that convert; with 0, this one does.
    """
    db, given = db or EgoDB(), Details.parse(details, "metadata")
    places = [paths] if isinstance(paths, str | os.PathLike) else paths
    found = list(formats.discover([Path(p) for p in places], Path(mapping) if mapping else None))
    recordings = [item for item in found if isinstance(item, Recording)]
    said = read_batch(Path(table), recordings, given) if table else [given] * len(recordings)
    unread = [item for item in found if isinstance(item, Unreadable)]
    failed = [Added(str(item.path), "failed", message=item.reason) for item in unread]
    if db.remote:
        from egoverse.db.remote_adding import send

        return send(cast("RemoteDB", db).client, recordings, said, not upload_only) + failed
    if recordings and not upload_only:
        db.check_store()
    with closing(_Intake(db, upload_only)) as intake:
        stored = intake.take_all(recordings, said)
    if not upload_only:
        _convert(db, intake.originals, workers)
        stored = _with_outcomes(db, stored)
        db.catalog.analyze_if_grown()
    return stored + failed


def shown_path(recording: Recording) -> str:
    path = recording.root if recording.format == ZARR else recording.path
    return f"{path} ({recording.part})" if recording.part else str(path)


def add_pieces(unit_id: str, paths: Sequence[Path], db: EgoDB | None = None) -> list[str]:
    """Put the episodes cut from a unit in its place, all or none, and return their ids.

    They take its metadata. It keeps its files, and leaves selections, as do any earlier pieces.
    """
    db = db or EgoDB()
    db.check_store()
    unit = db.row(unit_id)
    names = ("operator", "lab", "task", "scene", "objects", "license", "is_eval", "robot_name")
    details = Details.parse({name: unit[name] for name in names if unit[name]}, unit_id)
    made = []
    with closing(_Intake(db, False)) as intake:
        for path in progress(paths, "Storing pieces"):
            piece = next(formats.discover([path]))
            if isinstance(piece, Unreadable) or piece.format != ZARR:
                raise DataError(f"{path} is not a readable episode")
            same = {"operator": unit["operator"], "recording": unit["recording"] or unit_id}
            bundle = intake.bundle(piece, details).with_metadata(**same)
            made.append((bundle, *intake.store_episode(path, bundle)))

    def swap(connection: sa.Connection) -> list[str]:
        if (row := records.get(connection, unit_id)) is None or row["is_deleted"]:
            raise records.WithdrawnError(f"episode {unit_id} was withdrawn")
        family = (episodes.c.episode_hash == unit_id) | (episodes.c.parent == unit_id)
        connection.execute(episodes.update().where(family), {"status": "split"})
        ids = [records.enter(connection, *piece, parent=unit_id) for piece in made]
        for id in ids:
            if id is None:
                raise UnavailableError("another upload took a piece's id; split the unit again")
            records.update(connection, id, status="ready")
        return [id for id in ids if id]

    if not made:
        raise UsageError(f"episode {unit_id} cannot be replaced by no pieces")
    return db.catalog.write(swap)


class _Intake:
    """Stores and registers recordings, several at a time."""

    def __init__(self, db: EgoDB, upload_only: bool) -> None:
        self._db, self._upload_only = db, upload_only
        self._uploader, self._pool = Uploader(db.stores.own), ThreadPoolExecutor(4)
        self.originals: dict[str, Original | None] = {}

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
        self._uploader.close()
        self._pool.shutdown()

    def take_all(self, recordings: list[Recording], said: Sequence[Details | None]) -> list[Added]:
        # Namesakes go in turn, so that the first one keeps the name on every run.
        queues: dict[object, list[int]] = {}
        for index, recording in enumerate(recordings):
            name = recording.root.name if recording.format == ZARR else index
            queues.setdefault(name, []).append(index)

        def take_queue(indices: list[int]) -> dict[int, Added]:
            return {index: self._take(recordings[index], said[index]) for index in indices}

        results: dict[int, Added] = {}
        with ticking("Storing", total=len(queues)) as bar:
            for some in self._pool.map(take_queue, queues.values()):
                results |= some
                bar.update()
        return [results[index] for index in range(len(recordings))]

    def bundle(self, recording: Recording, details: Details) -> Bundle:
        files = [self._uploader.measure(recording.root, name) for name in recording.files]
        bundle = Bundle.of(recording, files, details)
        bundle = bundle.with_metadata(operator=self._db.hash_operator(bundle.metadata.operator))
        records.described(bundle)
        return bundle

    def store_episode(self, path: Path, bundle: Bundle) -> tuple[str, Product]:
        """A finished episode goes straight to its place, with no raw copy."""
        with self._db.catalog.read() as connection:
            row = records.known(connection, bundle)
            id = row["episode_hash"] if row else records.choose_id(connection, bundle)
        files = manifest.Manifest(
            {f.name: self._uploader.entry(path, f.name) for f in bundle.files}
        )
        with scratch(self._db.home / "scratch") as folder:
            product = publish(self._db.stores.own, id, path, files, bundle.metadata, folder)
        if any(self._uploader.measure(path, file.name) != file for file in bundle.files):
            raise bundles.changed(path)
        return id, product

    def _take(self, recording: Recording, details: Details | None) -> Added:
        path = shown_path(recording)
        try:
            if details is None:
                raise DataError("the metadata table has no row for it")
            stamp = manifest.stamp(recording.root, recording.files)
            bundle = self.bundle(recording, details)
            if self._upload_only:
                self._upload(recording.root, bundle, INBOX)
                return Added(path, "uploaded")
            id, new, note = self._register(recording.root, bundle)
            self.originals[id] = (recording.root, stamp)
            return Added(path, "queued", id, new, note)
        except UnavailableError:
            raise
        except Exception as error:  # noqa: BLE001 - one recording must not stop the others
            return Added(path, "failed", message=Fault.of(error).message)

    def _register(self, root: Path, bundle: Bundle) -> tuple[str, bool, str]:
        catalog = self._db.catalog
        with catalog.read() as connection:
            row = records.known(connection, bundle)
            better = row and records.improves(connection, row, bundle)
        if row and not better:
            return row["episode_hash"], False, records.ignored(row, bundle)
        if bundle.format != ZARR:
            self._upload(root, bundle, BUNDLES, again=bool(row and row["status"] == "failed"))
            return *catalog.write(lambda connection: records.register(connection, bundle)), ""
        entered = None
        while entered is None:
            id, product = self.store_episode(root, bundle)
            receipts.keep(self._db.stores.own, bundle, product)
            entered = catalog.write(lambda db: records.enter(db, bundle, id, product))  # noqa: B023
        return entered, entered == id, ""

    def _upload(self, root: Path, bundle: Bundle, folder: str, again: bool = False) -> None:
        self._uploader.upload(root, bundle, again=again)
        bundle.save(self._db.stores.own, folder)


def _convert(db: EgoDB, originals: dict[str, Original | None], workers: int) -> None:
    queued = jobs.select().with_only_columns(jobs.c.episode_hash).where(jobs.c.state == "queued")
    with db.catalog.read() as connection:
        ids = [row[0] for row in rows_of(connection, queued, jobs.c.episode_hash, list(originals))]
    if not ids:
        return
    retry_now(db)
    runner = PoolRunner(min(workers, len(ids))) if workers and len(ids) > 1 else Runner()
    with closing(runner), ticking("Converting", total=len(ids)) as bar:
        for _, state, _ in drain(db, runner, {id: originals[id] for id in ids}):
            bar.update(state != "queued")


def outcomes(db: EgoDB, ids: Sequence[str]) -> dict[str, tuple[str, str]]:
    """The status of each of these episodes, as `Added` has it, and its message."""
    e = episodes.c
    statement = sa.select(
        e.episode_hash, e.status, e.review, e.zarr_processing_error, jobs.c.state, jobs.c.error
    )
    statement = statement.outerjoin(jobs, jobs.c.episode_hash == e.episode_hash)
    found = {}
    with db.catalog.read() as connection:
        for id, status, review, error, state, note in rows_of(
            connection, statement, e.episode_hash, ids
        ):
            status = "rejected" if review == "rejected" else status
            found[id] = (status, error) if state in (None, "done") else (state, note)
    return found


def _with_outcomes(db: EgoDB, stored: list[Added]) -> list[Added]:
    found = outcomes(db, [added.episode_hash for added in stored])

    def settled(added: Added) -> Added:
        status, message = found.get(added.episode_hash, (added.status, ""))
        return replace(added, status=status, message=message or added.message)

    return list(map(settled, stored))
