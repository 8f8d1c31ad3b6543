"""Running the jobs in the queue."""

import logging
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace
from itertools import islice
from pathlib import Path

from egoverse.db import receipts, records, unblurred
from egoverse.db.bundles import Bundle
from egoverse.db.egodb import EgoDB
from egoverse.db.faults import UnavailableError
from egoverse.db.leases import Leases
from egoverse.db.manifest import EPISODES
from egoverse.db.processing import Fault, Job, Product
from egoverse.db.runners import Runner
from egoverse.formats import ZARR

log = logging.getLogger(__name__)

_SOON_S = 5
"""A pass waits this long for a retry. Later ones are for a later pass."""
_POLL_S = 0.2
_WINDOW = 500

Original = tuple[Path, str]


def drain(
    db: EgoDB, runner: Runner, only: Mapping[str, Original | None] | None = None
) -> Iterator[tuple[str, str, str]]:
    """Run queued jobs until none is due, and yield each one's id, new state and error.

    With `only`, run just these, and wait for any that another worker is running.
    """
    pending = None if only is None else dict(only)
    running: dict[Future[Product | Fault], Job] = {}
    with Leases(db.catalog) as leases:
        while True:
            window = None if pending is None else list(islice(pending, _WINDOW))
            for id, bundle in leases.claim("queued", runner.slots - len(running), window):
                original = only[id] if only else None
                job = Job(id, bundle, db.stores.own, db.home / "scratch", original)
                if only is None:  # nobody watches a bar, and a job can take hours
                    log.info("%s: started", id)
                running[runner.submit(job)] = job
            for future in wait(running, 5, FIRST_COMPLETED).done if running else ():
                id = (job := running.pop(future)).episode_id
                state, error = _record(db, leases, id, job.bundle, future)
                if pending and state in ("done", "failed"):
                    del pending[id]
                yield id, state, error
                window = None
            if running or (pending and window is None):
                continue
            soon, elsewhere = leases.outlook(_SOON_S, window if pending is None or window else [])
            if pending and window:
                for id in set(window) - soon - elsewhere:
                    del pending[id]
            if not (soon if pending is None else pending):
                return
            leases.release_dead()
            time.sleep(_POLL_S)


def _record(
    db: EgoDB, leases: Leases, id: str, bundle: Bundle, future: "Future[Product | Fault]"
) -> tuple[str, str]:
    if crash := future.exception():
        cause = str(crash).strip().splitlines()[-1:] or [type(crash).__name__]
        message = f"its process died, as from a crash, lack of memory or the time limit: {cause[0]}"
        result: Product | Fault = Fault(message[:500], passing=True, crashed=True)
    else:
        result = future.result()
    if isinstance(result, Product) and bundle.format == ZARR:
        receipts.keep(db.stores.own, bundle, result)
    if isinstance(result, Product) and bundle.blurs_faces:
        shown = {*unblurred.showing_faces(db, id)} - {result.columns["zarr_processed_path"]}
        result = replace(result, takes_back=tuple(shown))
    try:
        state = leases.finish(id, result)
    except UnavailableError:
        raise
    except Exception as error:  # noqa: BLE001 - a result that cannot be stored stops no other
        state = leases.finish(id, result := Fault.of(error))
    if isinstance(result, Product) and state == "done":
        unblurred.erase(db, result.takes_back)
    if state == "lost":
        row = db.catalog.write(lambda connection: records.get(connection, id))
        if row and row["is_deleted"]:
            db.stores.own.delete_below(f"{EPISODES}/{id}")  # it was withdrawn while it ran
    return state, result.message if isinstance(result, Fault) else result.rejection
