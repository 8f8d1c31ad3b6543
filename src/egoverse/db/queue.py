"""Looking at the job queue, and putting jobs back in it."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import sqlalchemy as sa

from egoverse.db.catalog import now
from egoverse.db.egodb import EgoDB
from egoverse.db.rows import clean
from egoverse.db.tables import episodes, jobs
from egoverse.errors import UsageError
from egoverse.progress import progress

MAX_SHOWN = 50
_UNDONE = jobs.c.state.in_(("queued", "waiting", "failed"))
_KIND = sa.case(
    (episodes.c.is_deleted, "withdrawn"),
    (episodes.c.review == "rejected", "rejected"),
    else_=episodes.c.status,
)


def status(db: EgoDB) -> dict[str, Any]:
    """How many episodes and jobs are in each state, and why some are not done."""
    with db.catalog.read() as connection:
        halves = (episodes.c.is_deleted == half for half in (sa.false(), sa.true()))
        live, deleted = (_tally(connection, _KIND, half) for half in halves)  # each is indexed
        running = _tally(connection, _job_state(connection))
        return {"episodes": live | deleted, "jobs": running, "problems": _problems(connection)}


def backlog(db: EgoDB) -> dict[str, Any]:
    """The part of `status` that is about unfinished work, and so is quick on any catalog."""
    with db.catalog.read() as connection:
        counts = _tally(connection, _job_state(connection), _UNDONE)
        return {"jobs": counts, "problems": _problems(connection)}


def _job_state(connection: sa.Connection) -> sa.Case[str]:
    j = jobs.c
    return sa.case(((j.holder != "") & (j.due > now(connection)), "running"), else_=j.state)


def _tally(connection: sa.Connection, label: Any, *among: Any) -> dict[str, int]:
    labels = sa.select(label.label("name")).where(*among).subquery()
    counted = sa.select(labels.c.name, sa.func.count()).group_by(labels.c.name)
    return {name: count for name, count in sorted(connection.execute(counted))}  # noqa: C416


def _problems(connection: sa.Connection) -> list[dict[str, str]]:
    e, j = episodes.c, jobs.c
    stuck = sa.select(j.episode_hash, _job_state(connection), j.error).where(_UNDONE, j.error != "")
    unusable = sa.select(e.episode_hash, _KIND, e.zarr_processing_error).where(
        e.zarr_processing_error != sa.literal_column("''"),  # as its partial index has it
        ~e.is_deleted,
        ~sa.exists().where(j.episode_hash == e.episode_hash, _UNDONE),
    )
    return [
        dict(zip(("episode_hash", "state", "error"), row, strict=True))
        for query in (stuck.order_by(j.state, j.episode_hash), unusable.order_by(e.episode_hash))
        for row in connection.execute(query.limit(MAX_SHOWN))
    ]


def retry_now(db: EgoDB) -> None:
    """Give each job that met a passing fault a try now, even one that has used up its tries."""
    j = jobs.c
    paused = jobs.update().where(j.state.in_(("queued", "failed")), j.holder == "", j.due > 0)
    db.catalog.write(lambda connection: connection.execute(paused, {"state": "queued", "due": 0}))


def reprocess(
    db: EgoDB, ids: Sequence[str] = (), *, failed: bool = False, outdated: bool = False
) -> list[str]:
    """Queue these episodes again; with `outdated`, those that an older converter last tried.

    Each stays usable meanwhile. A different result becomes a new revision.
    """
    from egoverse import formats
    from egoverse.db import records
    from egoverse.db.bundles import Bundle

    j, ids = jobs.c, list(map(clean, ids))
    which = [j.episode_hash.in_(ids), *([j.state == "failed"] if failed else [])]
    for name, source in formats.sources().items() if outdated else ():
        which.append(
            (j.format == name) & (j.converter < source.VERSION) & j.state.in_(("done", "failed"))
        )
    found = [id for (id,) in db.catalog.rows(sa.select(j.episode_hash).where(sa.or_(*which)))]
    for id in set(ids) - set(found):
        raise UsageError(
            f"episode {id} came as {db.row(id)['source']}, with no raw files to convert"
        )

    def queue(some: list[str], connection: sa.Connection) -> None:
        stored = sa.select(j.episode_hash, j.bundle).where(j.episode_hash.in_(some))
        for id, bundle in connection.execute(stored).all():
            records.queue(connection, id, Bundle.parse(bundle, id))

    for start in progress(range(0, len(found), 200), "Queueing", unit_scale=200):
        db.catalog.write(partial(queue, found[start : start + 200]))
    return sorted(found)
