"""People's edits. Each is a new revision, made on top of whatever is the latest one.

An edit says what it replaces. So two edits of different things both hold, and the later of two
edits of one thing is refused instead of overwriting the other.
"""

import threading
from functools import partial
from typing import Any, Literal

import pydantic
import sqlalchemy as sa

from egoverse.config import Config
from egoverse.db import access, ledger, narrowing, records, respan, revising, rows
from egoverse.db.details import Details
from egoverse.db.egodb import iso_time
from egoverse.db.filters import LISTED, Filters, Where
from egoverse.db.manifest import EPISODES
from egoverse.db.processing import quick_findings
from egoverse.db.span_changes import MAX_SPANS, ConflictError, SpanChange, changed_spans
from egoverse.db.tables import REGISTRY, REVIEWS, episodes, jobs, revisions, withdrawals
from egoverse.db.views import View
from egoverse.episode import Episode
from egoverse.errors import UsageError, check_choice

Field = Literal[
    "task", "task_description", "lab", "operator", "scene", "objects", "tags", "license", "review"
]
_FILES = ("checksum", "zarr_processed_path", "zarr_mp4_path")
_turns = [threading.Lock() for _ in range(64)]


class FieldChange(Config):
    old: str | list[str]
    new: str | list[str]


class Edit(Config):
    fields: dict[Field, FieldChange] = pydantic.Field(default_factory=dict)
    spans: tuple[SpanChange, ...] = pydantic.Field((), max_length=MAX_SPANS)


def edit(view: View, episode_id: str, change: Edit) -> int:
    """Returns the episode's revision afterwards."""
    with _turns[hash(episode_id) % len(_turns)]:  # spares the copies of a lost race
        while (revision := _attempt(view, view.live_row(episode_id), change)) is None:
            pass
    return revision


def history(view: View, row: rows.Row) -> list[dict[str, Any]]:
    """Newest first. Who changed what is for the episode's own lab to see."""
    r, inside = revisions.c, view.user.may("viewer", row["lab"])
    statement = revisions.select().where(r.episode_hash == row["episode_hash"])
    return [
        {
            "revision": found.revision,
            "created_at": iso_time(found.created_at),
            "author": found.author if inside else "",
            "reason": found.reason if inside or not found.author else "edited",
        }
        for found in view.catalog.rows(statement.order_by(r.revision.desc()))
    ]


def publish(view: View, filters: Filters, published: bool) -> int:
    """Show or hide the matching episodes of the labs that the user administers."""
    user, e = view.user, episodes.c
    if not (labs := user.labs("admin")):
        raise access.ForbiddenError(f"publishing needs the role admin, which {user.name} lacks")
    wanted = Where(filters, LISTED, view.operator_alias).clause & (e.published != published)
    if access.EVERY_LAB not in labs:
        wanted &= e.lab.in_(labs)

    def change(connection: sa.Connection) -> tuple[int, ledger.Entries]:
        hidden: ledger.Entries = {}
        by_lab = sa.select(e.lab, sa.func.count(), sa.func.min(e.episode_hash)).group_by(e.lab)
        found = connection.execute(by_lab.where(wanted)).all()
        connection.execute(narrowing.publishing(published).where(wanted))
        for lab, count, first in found:
            subject = first if count == 1 else f"{count:,} episodes from {first} on"
            access.record(connection, user, "published" if published else "hid", lab, subject)
            if not published and count == 1:
                hidden |= narrowing.record(connection, "episode", first)
            elif not published:
                hidden |= narrowing.record(connection, "lab", lab)
        return sum(count for _, count, _ in found), hidden

    changed, hidden = view.whole.catalog.write(change)
    ledger.spread(view.whole, hidden)
    return changed


def _attempt(view: View, row: rows.Row, change: Edit) -> int | None:
    """None: another revision came first."""
    view.user.require("admin" if "review" in change.fields else "contributor", row["lab"])
    if not row["revision"]:
        raise UsageError(f"episode {row['episode_hash']} is {row['status']}, with nothing to edit")
    values = _new_values(view, row, change)
    notes = [f"{name}: {row[name]!r:.80} to {value!r:.80}" for name, value in values.items()]
    kept, findings = None, None
    if change.spans:
        episode = Episode(
            view.stores.files(row["zarr_processed_path"], row["checksum"]), row["episode_hash"]
        )
        before = respan.current(row, episode)
        if (spans := changed_spans(before, change.spans, episode.num_frames)) != before:
            findings = None if row["checksum"] else quick_findings(episode)
            values |= revising.store_spans(view.whole, row, episode, spans)
            kept = respan.in_seconds(spans, episode.fps)
            notes.append(f"spans: {len(change.spans)} changed")
    if not values:
        return int(row["revision"])
    commit = partial(_commit, view.user, row, values, kept, findings, "; ".join(notes))
    revision, moved = view.whole.catalog.write(commit)
    if revision is None and view.whole.row(row["episode_hash"])["is_deleted"]:  # since the copy
        view.stores.own.delete_below(f"{EPISODES}/{row['episode_hash']}")
    ledger.spread(view.whole, moved)
    return revision


def _new_values(view: View, row: rows.Row, change: Edit) -> rows.Row:
    said: dict[str, Any] = {name: field.new for name, field in change.fields.items()}
    review = {"review": said.pop("review")} if "review" in said else {}
    check_choice("review", review.get("review", ""), REVIEWS)
    values = Details.parse(said, "the edit").model_dump(mode="json", exclude_none=True) | review
    if "operator" in values:
        values["operator"] = view.whole.hash_operator(values["operator"])
    if "task_description" in values:
        values["task_description"] = rows.clean(values["task_description"])
    values = {name: value for name, value in values.items() if value != row[name]}
    for name, field in change.fields.items():
        if name in values and field.old != row[name]:
            raise ConflictError(f"somebody else has changed its {name} to {row[name]!r:.200}")
    for lab in (row["lab"], values["lab"]) if "lab" in values else ():
        view.user.require("admin", lab)
    rows.check_sizes(values)
    return values


def _commit(
    user: access.User,
    seen: rows.Row,
    values: rows.Row,
    spans: tuple[dict[str, Any], ...] | None,
    findings: list[dict[str, Any]] | None,
    reason: str,
    connection: sa.Connection,
) -> tuple[int | None, ledger.Entries]:
    id, r = seen["episode_hash"], revisions.c
    row = records.get(connection, id)
    if not row or row["is_deleted"] or row["revision"] != seen["revision"]:
        return None, {}
    gone = sa.exists().where(withdrawals.c.kind == "operator")
    if connection.scalar(sa.select(gone.where(withdrawals.c.name == values.get("operator", "")))):
        raise records.WithdrawnError("that demonstrator has withdrawn")
    if spans is not None:
        _keep_for_reprocessing(connection, id, spans)
    merged = row | values | {"revision": row["revision"] + 1}
    rows.index_texts(connection, [merged])
    latest = sa.select(r.findings).where(r.episode_hash == id).order_by(r.revision.desc())
    revision = {name: merged[name] for name in ("episode_hash", "revision", *_FILES)}
    findings = findings or connection.scalar(latest) or []
    revision |= {"findings": findings, "reason": reason, "author": user.name}
    if row["source"] == REGISTRY:
        records.keep_imported_revision(connection, row)
        values = values | {"edited": " ".join(sorted({*row["edited"].split(), *values}))}
    connection.execute(revisions.insert(), revision)
    values = values | {name: merged[name] for name in ("revision", "about_id", "annotation_id")}
    if "review" in values and row["status"] == "ready":
        values["zarr_processing_error"] = ""  # which marks the decision as a person's
    records.update(connection, id, **values)
    action = values.get("review") or "edited"
    access.record(connection, user, action, row["lab"], f"{id}, revision {merged['revision']}")
    # A restore would take it back to its old lab, out of reach of what the new one hides.
    moved = "lab" in values and row["published"]
    return int(merged["revision"]), narrowing.record(connection, "episode", id) if moved else {}


def _keep_for_reprocessing(connection: sa.Connection, id: str, spans: object) -> None:
    its = jobs.c.episode_hash == id
    if job := connection.execute(sa.select(jobs.c.state, jobs.c.bundle).where(its)).first():
        if job.state in ("queued", "waiting"):
            raise ConflictError("it is being converted again; save your spans when that is done")
        connection.execute(jobs.update().where(its), {"bundle": {**job.bundle, "spans": spans}})
