"""Taking in the consortium's `app.episodes` table. Its episodes stay where they lie."""

import ast
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache, lru_cache, partial
from itertools import batched
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from egoverse.db import rows
from egoverse.db.catalog import create_engine, explained, rows_of, shown
from egoverse.db.credentials import published_database, published_settings
from egoverse.db.details import parse_list
from egoverse.db.egodb import EgoDB
from egoverse.db.filters import typed
from egoverse.db.manifest import check_names, digest_of
from egoverse.db.tables import REGISTRY, episodes, revisions, withdrawals
from egoverse.embodiments import Embodiment
from egoverse.errors import DataError, UsageError
from egoverse.formats.tables import open_table
from egoverse.paths import is_file, user_path
from egoverse.progress import progress

FPS = 30
"""The registry does not state a rate, so its hours assume the usual one."""
_BATCH = 5000
_REQUIRED = ("episode_hash", "lab", "task", "embodiment")
_TEXTS = (
    "operator",
    "lab",
    "task",
    "task_description",
    "scene",
    "robot_name",
    "rig_name",
    "license",
    "zarr_processing_error",
)
_DEFAULTS = {"is_deleted": False, "is_eval": False, "eval_success": True, "eval_score": -1.0}
_TIMES = ("created_at", "updated_at")
_PATHS = ("zarr_processed_path", "zarr_mp4_path")
_READ = ("episode_hash", "embodiment", "num_frames", *_TEXTS, *_DEFAULTS, *_TIMES, *_PATHS)

Line = tuple[str, Mapping[str, Any]]


@dataclass
class Imported:
    new: int = 0
    changed: int = 0
    unchanged: int = 0
    kept: int = 0
    """Rows left alone, as the episode was added here or withdrawn here."""
    pruned: int = 0
    refused: dict[str, str] = field(default_factory=dict)


def import_registry(
    source: str | None, db: EgoDB | None = None, *, prune: bool = False, publish: bool = False
) -> Imported:
    """From a CSV, a database's address, or (None) the database of `~/.egoverse_env`. Repeatable.

    With `prune`, imported episodes that `source` no longer lists are marked as deleted, unless a
    row was refused. With `publish`, every user sees the new ones, and not only their own lab.
    """
    db, report, seen = db or EgoDB(), Imported(), dict[str, str]()
    if db.catalog.rows(withdrawals.select().where(withdrawals.c.kind == "operator").limit(1)):
        db.check_store()  # only its key tells their names
    from_file = source is not None and "://" not in source
    lines = (
        _csv_lines(Path(str(source))) if from_file else _sql_lines(source or published_database())
    )
    found = progress(_parse_all(lines, seen, report), "Importing", unit=" rows")
    for batch in batched(found, _BATCH):
        counts = db.catalog.write(partial(_merge, db, batch, publish))
        for name, count in counts.items():
            setattr(report, name, getattr(report, name) + count)
    if prune and seen and not report.refused:
        report.pruned = db.catalog.write(partial(_prune, seen))
    if report.new or report.changed:
        db.catalog.analyze()
    return report


def _csv_lines(path: Path) -> Iterator[Line]:
    with open_table(user_path(path), known=(*_REQUIRED, *_TEXTS)) as table:
        table.require(*_REQUIRED)
        for line in table.records(whole=True):
            numbers = {name: line.get(name, "") for name in ("num_frames", "eval_score")}
            spelled = {
                n: table.number(t) for n, t in numbers.items() if "," in t or not t.isascii()
            }
            yield table.where, {**line, **spelled}


def _sql_lines(url: str | sa.URL) -> Iterator[Line]:
    engine = create_engine(url)
    is_sqlite = engine.dialect.name == "sqlite"
    if is_sqlite and not is_file(Path(engine.url.database or "")):
        raise UsageError(f"{engine.url.database} does not exist")
    name = "episodes" if is_sqlite else "app.episodes"
    try:
        with explained(engine), engine.connect() as connection:
            connection.exec_driver_sql(
                "PRAGMA query_only = ON" if is_sqlite else "SET TRANSACTION READ ONLY"
            )
            if not sa.inspect(connection).has_table("episodes", None if is_sqlite else "app"):
                raise UsageError(f"the database {shown(engine)} has no table {name}")
            query = sa.text(f"SELECT * FROM {name}").execution_options(yield_per=_BATCH)
            result = connection.execute(query)
            if lacking := set(_REQUIRED) - set(result.keys()):
                raise UsageError(f"the table {name} has no column {min(lacking)}")
            for line in result.mappings():
                yield f"row {line.get('episode_hash')!r:.80}", dict(line)
    finally:
        engine.dispose()


def _parse_all(lines: Iterator[Line], seen: dict[str, str], report: Imported) -> Iterator[rows.Row]:
    bucket = published_settings().get("BUCKET", "rldb").removeprefix("s3://").strip("/")
    for where, line in lines:
        try:
            row = _parse(line, bucket)
            if row["episode_hash"] not in seen:
                seen[row["episode_hash"]] = row["content_hash"]
                yield row
            elif seen[row["episode_hash"]] != row["content_hash"]:
                raise DataError(f"an earlier row says otherwise about {row['episode_hash']}")
        except (DataError, UsageError) as error:
            report.refused[where] = str(error)


def _parse(line: Mapping[str, Any], bucket: str) -> rows.Row:
    """A row of either the March or the latest form."""
    text = {n: "" if (cell := line.get(n)) is None else rows.clean(str(cell)) for n in _READ}
    if not (text["lab"] or text["task"] or text["embodiment"]):
        raise DataError(f"{text['episode_hash']!r:.80} has no lab, task or embodiment")
    row: rows.Row = {name: text[name] for name in _TEXTS}
    row |= {name: _value(name, text[name], default) for name, default in _DEFAULTS.items()}
    row |= {name: _address(text[name], bucket) for name in _PATHS}
    frames = _value("num_frames", text["num_frames"], -1)
    if not isinstance(frames, int) or frames < -1:
        raise DataError(f"num_frames is {frames}, not a count")
    body, robot = Embodiment.parse(text["embodiment"]), Embodiment.parse(row["robot_name"])
    row |= {
        "episode_hash": rows.check_id(text["episode_hash"]),
        "embodiment": robot.name if not body.arms and robot.family == body.family else body.name,
        "rig_name": row["rig_name"] or body.rig or robot.rig,
        "objects": list(parse_list(line.get("objects"))),
        "segments": _segments(line.get("segments")),
        "num_frames": frames,
        "duration_s": max(frames, 0) / FPS,
        "status": "ready" if row["zarr_processed_path"] and frames else "unprocessed",
        "source": REGISTRY,
    }
    rows.check_sizes(row)
    times = {name: _value(name, text[name], None) for name in _TIMES}
    row["content_hash"] = f"{REGISTRY}:{digest_of([*row.values(), *map(str, times.values())])[:24]}"
    return row | {name: moment or datetime.now(UTC) for name, moment in times.items()}


@lru_cache(maxsize=4096)
def _value(name: str, text: str, default: Any) -> Any:
    return default if text.lower() in ("", "nan", "null", "n/a") else typed(name, text)


def _address(path: str, bucket: str) -> str:
    """Always in a bucket: a registry can never point at this machine's own files."""
    if not path:
        return ""
    if not path.startswith("s3://"):
        if "://" in path:
            raise DataError(f"{path!r:.200} is not an s3:// address")
        path = f"s3://{bucket}/{path.lstrip('/')}"
    check_names([path.removeprefix("s3://").rstrip("/")])
    return path.rstrip("/")


def _segments(value: Any) -> list[rows.Row] | None:
    try:
        if isinstance(value, str):
            # pandas exports a JSON column as Python would print it. Nothing in it is run.
            read = ast.literal_eval if value[:3] == "[{'" else json.loads
            value = read(value) if value.strip() else None
        spans: list[rows.Row] | None = [
            {
                **{name: float(span[name]) for name in ("start_seconds", "end_seconds")},
                "label": rows.clean(str(span["label"] or "")),
            }
            for span in value or ()
        ]
    except (
        ValueError,
        KeyError,
        TypeError,
        SyntaxError,
        RecursionError,
        MemoryError,
        OverflowError,
    ):
        spans = None
    if spans is None or not all(
        math.isfinite(s["start_seconds"] + s["end_seconds"]) for s in spans
    ):
        raise DataError(f"segments {value!r:.80} are not labels with start_seconds and end_seconds")
    return spans or None


def _merge(
    db: EgoDB, batch: Sequence[rows.Row], publish: bool, connection: sa.Connection
) -> dict[str, int]:
    e, w, ids = episodes.c, withdrawals.c, [row["episode_hash"] for row in batch]
    names = "episode_hash source content_hash revision edited zarr_processed_path num_frames"
    current = sa.select(*(e[name] for name in names.split()))
    present = {row[0]: row for row in rows_of(connection, current, e.episode_hash, ids)}
    withdrawn = sa.select(w.name).where(w.kind == "episode")
    gone = {row[0] for row in rows_of(connection, withdrawn, w.name, ids)}
    people = set(connection.scalars(sa.select(w.name).where(w.kind == "operator")))
    hashed, new, changed, kept = cache(db.hash_operator), [], [], 0
    for row in batch:
        id, old = row["episode_hash"], present.get(row["episode_hash"])
        if (
            id in gone
            or (old and old.source != REGISTRY)
            or (people and hashed(row["operator"]) in people)
        ):
            kept += 1
        elif not old:
            new.append(row | {"revision": int(row["status"] == "ready"), "published": publish})
        elif old.content_hash != row["content_hash"]:
            changed.append(_follow(connection, old, row))
    rows.index_texts(connection, [*new, *changed])
    if new:
        connection.execute(episodes.insert(), new)
    for keys in {tuple(row) for row in changed}:
        alike = [row for row in changed if tuple(row) == keys]
        connection.execute(episodes.update().where(e.episode_hash == sa.bindparam("id")), alike)
    unchanged = len(batch) - len(new) - len(changed) - kept
    return {"new": len(new), "changed": len(changed), "unchanged": unchanged, "kept": kept}


def _follow(connection: sa.Connection, old: sa.Row, row: rows.Row) -> rows.Row:
    """A row as its registry now has it, but for the columns that people have edited here."""
    id, r = old.episode_hash, revisions.c
    if old.edited:
        edited = sa.select(*(episodes.c[name] for name in old.edited.split()))
        row = row | connection.execute(edited.where(episodes.c.episode_hash == id)).one()._asdict()
    if row.get("checksum"):  # its files are ours now
        row["status"] = "ready"
    moved = old[-2:] != (row["zarr_processed_path"], row["num_frames"])
    if moved and old.edited:  # no pin may take the new files for those that it named
        gone = revisions.update().where(r.episode_hash == id, r.checksum == "")
        connection.execute(gone, {"zarr_processed_path": "", "zarr_mp4_path": ""})
    return row | {"id": id, "revision": old.revision + moved, "updated_at": datetime.now(UTC)}


def _prune(seen: Mapping[str, str], connection: sa.Connection) -> int:
    e = episodes.c
    live = connection.scalars(sa.select(e.episode_hash).where(e.source == REGISTRY, ~e.is_deleted))
    if gone := [{"id": id} for id in live if id not in seen]:
        deleted = episodes.update().values(is_deleted=True, content_hash=None)
        connection.execute(deleted.where(e.episode_hash == sa.bindparam("id")), gone)
    return len(gone)
