"""The changes to the catalog that bring an episode in. Each runs inside `Catalog.write`."""

import itertools
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from egoverse import formats
from egoverse.db import manifest, rows
from egoverse.db.bundles import Bundle
from egoverse.db.catalog import insert_new
from egoverse.db.processing import Product
from egoverse.db.tables import REGISTRY, episodes, jobs, likeness, raw_files, revisions, withdrawals
from egoverse.embodiments import Embodiment
from egoverse.episode.quality import MIN_SHARED_KEYS
from egoverse.errors import DataError, UsageError

ID_FORMAT = "%Y-%m-%d-%H-%M-%S-%f"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_DECADE_US = 3652 * 86_400 * 10**6
_NO_FILES = {"zarr_processed_path": "", "zarr_mp4_path": ""}


class WithdrawnError(DataError):
    """The recording, or its demonstrator, was withdrawn and may not come back."""


def get(connection: sa.Connection, episode_id: str) -> rows.Row | None:
    return _first(connection, episodes.select().where(episodes.c.episode_hash == episode_id))


def update(connection: sa.Connection, episode_id: str, **values: Any) -> None:
    statement = episodes.update().where(episodes.c.episode_hash == episode_id)
    connection.execute(statement, {**values, "updated_at": datetime.now(UTC)})


def known(connection: sa.Connection, bundle: Bundle) -> rows.Row | None:
    """The row that already holds this content. Refuses what was withdrawn."""
    same = episodes.c.content_hash == bundle.content_hash
    row = _first(connection, episodes.select().where(same))
    namesake = row or (get(connection, bundle.id) if bundle.id else None)
    if namesake and not row and _was_stored_as(connection, namesake, bundle.content_hash):
        row = namesake
    if namesake and namesake["is_deleted"] and (row or namesake["source"] == REGISTRY):
        raise WithdrawnError(f"it is episode {namesake['episode_hash']}, which was withdrawn")
    gone = (withdrawals.c.kind == "operator") & (withdrawals.c.name == bundle.metadata.operator)
    if (
        not row
        and bundle.metadata.operator
        and _first(connection, withdrawals.select().where(gone))
    ):
        raise WithdrawnError("its demonstrator has withdrawn")
    return row


def _was_stored_as(connection: sa.Connection, row: rows.Row, checksum: str) -> bool:
    """Whether an upload is a synced copy of this episode, and not what was first added."""
    its = (revisions.c.episode_hash == row["episode_hash"]) & (revisions.c.checksum == checksum)
    return row["checksum"] == checksum or bool(_first(connection, revisions.select().where(its)))


def choose_id(connection: sa.Connection, bundle: Bundle) -> str:
    """The first of the bundle's possible ids that no other content has."""
    for attempt in itertools.count():
        id = rows.check_id(_candidate(bundle, attempt))
        other = get(connection, id)
        if not other or (id == bundle.id and other["source"] == REGISTRY):
            return id
    raise AssertionError


def _candidate(bundle: Bundle, attempt: int) -> str:
    """Digits that the recording's own time leaves open come from its content."""
    if bundle.id and not attempt:
        return rows.clean(bundle.id)
    digest = manifest.digest_of([bundle.content_hash, attempt])
    moment = bundle.recorded_at
    if bundle.id:
        moment = None
        with suppress(ValueError):
            moment = datetime.strptime(bundle.id, ID_FORMAT)
        if not moment:
            return f"{rows.clean(bundle.id)}-{digest[:8]}"
    if moment is None:
        moment = _EPOCH + timedelta(microseconds=int(digest, 16) % _DECADE_US)
    elif attempt or bundle.part or not moment.microsecond:
        moment = moment.replace(microsecond=int(digest, 16) % 10**6)
    return (moment.astimezone(UTC) if moment.tzinfo else moment).strftime(ID_FORMAT)


def described(bundle: Bundle) -> rows.Row:
    extra, body = bundle.metadata.extra, bundle.embodiment
    row = rows.from_metadata(bundle.metadata) | rows.from_extra(extra)
    row["embodiment"] = Embodiment.parse(body or str(extra.get("embodiment", ""))).name
    rows.check_sizes(row)
    return row


def stated(bundle: Bundle) -> rows.Row:
    """The columns that its uploader gave."""
    return {n: v for n, v in described(bundle).items() if n in bundle.given and n != "embodiment"}


def ignored(row: rows.Row, bundle: Bundle) -> str:
    """A note for a second upload that states other metadata."""
    names = [name for name, value in stated(bundle).items() if value != row[name]]
    return f"it keeps the {', '.join(names)} that it was first added with" if names else ""


def create(connection: sa.Connection, episode_id: str, bundle: Bundle, parent: str = "") -> None:
    """A new row. An imported one of that id becomes ours, and keeps what was not stated anew."""
    ours = {"source": bundle.format, "content_hash": bundle.content_hash, "parent": parent}
    if old := get(connection, episode_id):
        keep_imported_revision(connection, old)
        update(connection, episode_id, **ours, **stated(bundle))
        return
    row = {"episode_hash": episode_id, **described(bundle), **ours, "status": "queued"}
    rows.index_texts(connection, [row])
    connection.execute(episodes.insert(), row)


def keep_imported_revision(connection: sa.Connection, row: rows.Row) -> None:
    """Before another revision follows an imported one, note it for the pins that name it."""
    names = ("episode_hash", "revision", "zarr_processed_path", "zarr_mp4_path")
    revision = {name: row[name] for name in names} | {"reason": "imported"}
    insert_new(connection, revisions, [revision] if row["revision"] else [])


def improves(connection: sa.Connection, row: rows.Row, bundle: Bundle) -> Bundle | None:
    """What to convert, if a second upload brings more files, another mapping or another try."""
    job = _first(connection, jobs.select().where(jobs.c.episode_hash == row["episode_hash"]))
    if job is None:
        return bundle if row["status"] == "failed" else None
    if row["content_hash"] != bundle.content_hash:  # a copy of what its raw files gave
        return None
    old = Bundle.parse(job["bundle"])
    more = {file.sha256 for file in bundle.files} - {file.sha256 for file in old.files}
    remapped = bundle.options and bundle.options != old.options
    if not (more or remapped or "failed" in (job["state"], row["status"])):
        return None
    if bundle.blurs_faces and not old.blurs_faces:
        _check_uncut(connection, row["episode_hash"])
    fewer = not more and len(bundle.files) < len(old.files)
    kept = {"files": old.files} if fewer else {}
    said = {"metadata": old.metadata, "spans": old.spans} if row["revision"] else {}
    return bundle.model_copy(update={**kept, **said, "options": bundle.options or old.options})


def _check_uncut(connection: sa.Connection, episode_id: str) -> None:
    pieces = episodes.select().where(episodes.c.parent == episode_id, ~episodes.c.is_deleted)
    if piece := _first(connection, pieces):
        raise UsageError(
            f"the pieces cut from episode {episode_id}, such as {piece['episode_hash']}, would "
            "still show its faces. Withdraw them first, and split it again once it is blurred"
        )


def register(connection: sa.Connection, bundle: Bundle) -> tuple[str, bool]:
    """Enter a stored bundle and queue its job. Returns its id, and whether anything changed."""
    if row := known(connection, bundle):
        id, better = row["episode_hash"], improves(connection, row, bundle)
        if better is None:
            if bundle.format != formats.ZARR:
                hold(connection, id, bundle)
            return id, False
        bundle = better
        if not row["revision"]:
            fresh = described(bundle)
            rows.index_texts(connection, [fresh])
            update(connection, id, **fresh)
    else:
        id = choose_id(connection, bundle)
        create(connection, id, bundle)
    queue(connection, id, bundle)
    return id, True


def enter(
    connection: sa.Connection, bundle: Bundle, id: str, product: Product, parent: str = ""
) -> str | None:
    """Register a stored episode. None: other content has taken its id meanwhile."""
    if row := known(connection, bundle):
        if not row["revision"] or row["status"] == "failed":
            connection.execute(jobs.delete().where(jobs.c.episode_hash == row["episode_hash"]))
            commit(connection, row["episode_hash"], product, "added again")
        return row["episode_hash"]
    if choose_id(connection, bundle) != id:
        return None
    create(connection, id, bundle, parent)
    commit(connection, id, product, "added")
    return id


def hold(connection: sa.Connection, episode_id: str, bundle: Bundle) -> None:
    keys = [{"episode_hash": episode_id, "key": key} for key in bundle.keys]
    insert_new(connection, raw_files, keys)


def queue(connection: sa.Connection, episode_id: str, bundle: Bundle) -> None:
    """Replace its job. A worker that still runs the old one loses its lease."""
    step = bundle.format != formats.ZARR and formats.waits_for(bundle.recording(Path()))
    state, note = ("waiting", f"waiting for {step}") if step else ("queued", "")
    hold(connection, episode_id, bundle)
    connection.execute(jobs.delete().where(jobs.c.episode_hash == episode_id))
    job = {"format": bundle.format, "bundle": bundle.model_dump(mode="json"), "error": note}
    connection.execute(jobs.insert(), {"episode_hash": episode_id, "state": state, **job})
    show_state(connection, episode_id, state)


def show_state(connection: sa.Connection, episode_id: str, status: str, error: str = "") -> None:
    """An episode that has a revision stays usable, whatever becomes of a later job."""
    if (row := get(connection, episode_id)) and not row["revision"]:
        update(connection, episode_id, status=status, zarr_processing_error=error)


def commit(connection: sa.Connection, episode_id: str, product: Product, reason: str) -> None:
    """Make `product` the current revision. Others stay for their pins, unless it takes them."""
    row, r = get(connection, episode_id), revisions.c
    assert row is not None
    if product.takes_back:
        taken = (r.episode_hash == episode_id) & r.zarr_processed_path.in_(product.takes_back)
        connection.execute(revisions.update().where(taken).values(**_NO_FILES))
    blank = {name: value for name, value in product.described.items() if not row[name]}
    values = {name: value for name, value in blank.items() if name not in ("operator", "is_eval")}
    values |= {**product.columns, "segments": product.columns["segments"] or row["segments"]}
    if values["checksum"] == row["checksum"]:
        paths = {name: values[name] for name in _NO_FILES}
        same = (r.episode_hash == episode_id) & (r.revision == row["revision"])
        connection.execute(revisions.update().where(same), {**paths, "findings": product.findings})
    else:
        values["revision"] = row["revision"] + 1
        names = ("revision", "checksum", "zarr_processed_path", "zarr_mp4_path")
        revision = {name: values[name] for name in names}
        revision |= {"episode_hash": episode_id, "findings": product.findings, "reason": reason}
        connection.execute(revisions.insert(), revision)
    # A rejection without an error, and any acceptance, is a person's decision.
    if not row["review"] or (row["review"] == "rejected" and row["zarr_processing_error"]):
        values["review"] = "rejected" if product.rejection else ""
        values["zarr_processing_error"] = product.rejection
    else:
        values["zarr_processing_error"] = ""
    merged = row | values
    rows.check_sizes(merged)
    rows.index_texts(connection, [merged])
    values |= {name: merged[name] for name in ("about_id", "annotation_id")}
    values["duplicate_of"] = _earlier_twin(connection, merged, product.likeness)
    update(
        connection, episode_id, **values, status="split" if row["status"] == "split" else "ready"
    )


def _earlier_twin(connection: sa.Connection, row: rows.Row, keys: tuple[int, ...]) -> str:
    id = row["episode_hash"]
    connection.execute(likeness.delete().where(likeness.c.episode_hash == id))
    if not keys:
        return ""
    sharing = sa.select(likeness.c.episode_hash).where(likeness.c.key.in_(keys)).limit(5000)
    counts = Counter(connection.scalars(sharing))
    insert_new(connection, likeness, [{"key": key, "episode_hash": id} for key in keys])
    for other_id, shared in counts.most_common(20):
        other = get(connection, other_id) if shared >= MIN_SHARED_KEYS else None
        if not other or not (other["published"] or other["lab"] == row["lab"]):
            continue  # the note would show another lab's private episode
        if other["duplicate_of"] != id and _recording(other) != _recording(row):
            return other_id
    return ""


def _recording(row: rows.Row) -> str:
    return str(row["recording"] or row["episode_hash"])


def _first(connection: sa.Connection, statement: sa.Select) -> rows.Row | None:
    found = connection.execute(statement).mappings().first()
    return dict(found) if found else None
