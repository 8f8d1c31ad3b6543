"""Comparing the catalog with the store."""

import hashlib
import logging
from collections.abc import Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import batched, chain, groupby
from typing import TYPE_CHECKING, Literal

import sqlalchemy as sa

from egoverse.db import inbox, ledger, narrowing, receipts, records, withdrawing
from egoverse.db.bundles import BUNDLES, RAW, Bundle
from egoverse.db.egodb import EgoDB
from egoverse.db.fetching import expected_files, read_manifest
from egoverse.db.manifest import EPISODES, manifest_key, revision_folder
from egoverse.db.store import Store
from egoverse.db.tables import REGISTRY, episodes, jobs, raw_files, revisions
from egoverse.errors import DataError, UsageError
from egoverse.progress import progress

if TYPE_CHECKING:
    from obstore import ObjectMeta

log = logging.getLogger(__name__)

ORPHAN_AGE = timedelta(days=1)
"""Younger objects may belong to an upload or a job that is still running."""
_THREADS = 16


@dataclass(frozen=True)
class Problem:
    kind: Literal["damaged", "raw damaged", "forgotten", "not erased", "unregistered", "orphan"]
    """An orphan, which a killed upload or job leaves behind, costs space and nothing else."""
    episode_hash: str
    key: str
    message: str = ""
    objects: tuple[str, ...] = field(default=(), repr=False)
    """What `delete_orphans` would delete."""
    faulty: tuple[str, ...] = field(default=(), repr=False)
    """The objects that are damaged or missing."""


def fsck(db: EgoDB, *, deep: bool = False, imported: bool = False) -> list[Problem]:
    """Check names and sizes and, with `deep`, every checksum. It changes nothing.

    With `imported`, also list each imported episode in its registry's bucket.
    """
    db.check_store()
    problems = [
        Problem("forgotten", name * (kind == "episode"), name, f"the catalog lacks its {what}")
        for kind, name in ledger.missed(db)
        for what in ["withdrawal" if kind in ("episode", "operator") else "revocation"]
    ]
    with ThreadPoolExecutor(_THREADS) as pool:
        problems += [*_check_revisions(db, deep, pool), *_check_raw(db, deep, pool)]
        if imported:
            e = episodes.c
            live = (
                (e.source == REGISTRY) & (e.checksum == "") & (e.status == "ready") & ~e.is_deleted
            )
            found = db.catalog.rows(sa.select(e.episode_hash, e.zarr_processed_path).where(live))
            checks = (partial(_check_imported, db, *row) for row in found)
            problems += _run(pool, checks, "Checking imported episodes")
    return problems


def repair(db: EgoDB, problems: Collection[Problem]) -> None:
    """Finish withdrawals, register strays, and redo or set aside damaged episodes."""
    if any(problem.kind in ("forgotten", "not erased") for problem in problems):
        withdrawing.replay(db)
        db.catalog.write(partial(narrowing.repeat, ledger.missed(db)))
    for problem in progress(problems, "Repairing"):
        if problem.kind in ("damaged", "raw damaged"):
            db.catalog.write(partial(_set_aside, problem))
        elif problem.kind == "unregistered":
            register = _take_episode if problem.key.startswith(EPISODES) else inbox.take_sidecar
            try:
                register(db, problem.key)
            except FileNotFoundError:
                pass  # withdrawn just now
            except (DataError, UsageError) as error:
                log.warning("%s is not registered: %s", problem.key, error)


def delete_orphans(db: EgoDB, problems: Iterable[Problem]) -> None:
    """Those that are orphans still: a long check gives an upload the time to take one up."""
    doomed = {key for problem in problems for key in problem.objects}
    db.stores.own.delete(key for problem in fsck(db) for key in problem.objects if key in doomed)


def _take_episode(db: EgoDB, receipt: str) -> None:
    store, id = db.stores.own, receipt.split("/")[1]
    bundle, product = receipts.read(store, receipt)
    key, checksum = product.columns["zarr_processed_path"], product.columns["checksum"]
    sizes = {meta["path"]: meta["size"] for meta in store.list(revision_folder(key))}
    if problem := _check_revision(store, id, key, checksum, sizes, True):
        raise DataError(problem.message)
    bundle = bundle.model_copy(update={"id": id})
    try:
        if db.catalog.write(lambda c: records.enter(c, bundle, id, product)) != id:
            store.delete([receipt])  # it has another id now, so these files are an orphan
    except records.WithdrawnError:
        store.delete_below(f"{EPISODES}/{id}")


def _set_aside(problem: Problem, connection: sa.Connection) -> None:
    """A failed job, or a failed row, is what lets a second `add` store the files again."""
    id, advice = problem.episode_hash, f"{problem.message}; add the recording again"
    job, row = jobs.c.episode_hash == id, records.get(connection, id)
    if problem.kind == "raw damaged":
        connection.execute(jobs.update().where(job), {"state": "failed", "error": advice})
    elif row and row["zarr_processed_path"] == problem.key and row["source"] != REGISTRY:
        records.update(connection, id, status="failed", zarr_processing_error=advice)
        if bundle := connection.scalar(sa.select(jobs.c.bundle).where(job)):
            records.queue(connection, id, Bundle.parse(bundle, id))


def _run(pool: ThreadPoolExecutor, checks: Iterator[partial], what: str) -> Iterator[Problem]:
    with progress(None, what) as bar:
        for batch in batched(checks, 500):
            yield from filter(None, pool.map(lambda check: check(), batch))
            bar.update(len(batch))


def _check_revisions(db: EgoDB, deep: bool, pool: ThreadPoolExecutor) -> list[Problem]:
    r, store, gone = revisions.c, db.stores.own, withdrawing.withdrawn_ids(db)
    stored = sa.select(r.episode_hash, r.zarr_processed_path, r.checksum)
    stored = stored.where(r.checksum != "", r.zarr_processed_path != "")
    found = db.catalog.rows(stored)
    expected = {
        revision_folder(key): (id, key, digest) for id, key, digest in found if id not in gone
    }
    unnamed, strays = dict[str, str](), dict[str, Problem]()

    def checks() -> Iterator[partial]:
        listing = groupby(store.list(EPISODES), lambda meta: revision_folder(meta["path"]))
        for folder, objects in listing:
            metas, id = list(objects), folder.split("/")[1]
            if folder in expected:
                sizes = {meta["path"]: meta["size"] for meta in metas}
                yield partial(_check_revision, store, *expected.pop(folder), sizes, deep)
            elif id in gone:
                yield partial(Problem, "not erased", id, folder)
            elif folder.endswith(receipts.SUFFIX):
                unnamed[folder] = id
            else:
                strays[folder] = _orphan(folder, metas)
        for row in expected.values():
            yield partial(_check_revision, store, *row, {}, deep)

    problems = list(_run(pool, checks(), "Checking episodes"))
    registered = {row[0] for row in db.catalog.rows(stored)}  # with those added meanwhile
    for key, id in unnamed.items():
        if id not in registered and (folder := key.removesuffix(receipts.SUFFIX)) in strays:
            del strays[folder]
            problems.append(Problem("unregistered", id, key, "the catalog lacks this episode"))
    return [*problems, *strays.values()]


def _check_revision(
    store: Store, id: str, key: str, checksum: str, sizes: Mapping[str, int], deep: bool
) -> Problem | None:
    try:
        manifest = read_manifest(store, key, checksum)
        if key.split("/")[2] != manifest.digest:
            raise DataError("its manifest has changed")
    except (DataError, FileNotFoundError) as error:
        return Problem("damaged", id, key, str(error), faulty=(manifest_key(key),))
    entries, faults = {f"{key}/{name}": entry for name, entry in manifest.files.items()}, {}
    if manifest.preview:
        entries[f"{key.removesuffix('.zarr')}.mp4"] = manifest.preview
    for path, entry in entries.items():
        name = path.removeprefix(f"{revision_folder(path)}/")
        try:
            _compare(store, name, {path: entry.size}, sizes, deep * entry.sha256)
        except (DataError, FileNotFoundError) as error:
            faults[path] = str(error)
    if not faults:
        return None
    return Problem("damaged", id, key, next(iter(faults.values())), faulty=tuple(faults))


def _compare(
    store: Store, name: str, pieces: Mapping[str, int], sizes: Mapping[str, int], sha256: str
) -> None:
    digest = hashlib.sha256()
    for key, size in pieces.items():
        if key not in sizes:
            raise DataError(f"{name} is missing")
        if sizes[key] != size:
            raise DataError(f"{name} has {sizes[key]:,} bytes where {size:,} are expected")
        for block in store.stream(key) if sha256 else ():
            digest.update(block)
    if sha256 and digest.hexdigest() != sha256:
        raise DataError(f"{name} fails its checksum")


def _check_raw(db: EgoDB, deep: bool, pool: ThreadPoolExecutor) -> Iterator[Problem]:
    store, gone = db.stores.own, withdrawing.withdrawn_ids(db)
    holders = db.catalog.rows(sa.select(raw_files.c.key, raw_files.c.episode_hash))
    held = {key for key, _ in holders}
    yield from (Problem("not erased", id, RAW) for id in {id for _, id in holders} & gone)
    with db.catalog.read() as connection:
        stored = connection.execute(
            sa.select(jobs.c.episode_hash, jobs.c.bundle).execution_options(yield_per=500)
        )
        bundles = ((id, Bundle.parse(bundle, id)) for id, bundle in stored)
        files = {
            next(iter(pieces)): (id, file.name, pieces, file.sha256)
            for id, bundle in bundles
            for file in bundle.files
            if (pieces := bundle.pieces(file))
        }
    sizes, strays = {}, []
    for meta in chain(store.list(RAW), store.list(inbox.REFERENCE_RAW)):
        sizes[key := meta["path"]] = meta["size"]
        strays += [meta] * (key not in held and key.startswith(f"{RAW}/"))
    for key, bundle in inbox.unregistered(db):
        held.update(bundle.keys if bundle else ())
        if key.startswith(BUNDLES) or not bundle:
            why = "the catalog lacks this upload" if bundle else "its sidecar cannot be read"
            yield Problem("unregistered", "", key, why)
    yield from (_orphan(meta["path"], [meta]) for meta in strays if meta["path"] not in held)

    def check(id: str, name: str, pieces: Mapping[str, int], sha256: str) -> Problem | None:
        try:
            _compare(store, name, pieces, sizes, deep * sha256)
        except (DataError, FileNotFoundError) as error:
            return Problem("raw damaged", id, next(iter(pieces)), str(error), faulty=tuple(pieces))
        return None

    checks = (partial(check, *file) for file in files.values())
    yield from _run(pool, checks, "Checking raw files")


def _check_imported(db: EgoDB, id: str, path: str) -> Problem | None:
    try:
        expected_files(*db.stores.locate(path), "")
    except DataError as error:
        return Problem("damaged", id, path, str(error))
    return None


def _orphan(key: str, metas: list["ObjectMeta"]) -> Problem:
    old = max(meta["last_modified"] for meta in metas) < datetime.now(UTC) - ORPHAN_AGE
    message = (
        f"{sum(meta['size'] for meta in metas):,} bytes{'' if old else ', less than a day old'}"
    )
    return Problem("orphan", "", key, message, tuple(meta["path"] for meta in metas if old))
