"""From a source and filters to a selection."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import sqlalchemy as sa

from egoverse.db import pins
from egoverse.db.catalog import rows_of
from egoverse.db.egodb import EgoDB
from egoverse.db.filters import USABLE, Filters, Where
from egoverse.db.rows import is_operator_hash
from egoverse.db.selection import FIELDS, Selection
from egoverse.db.tables import episodes
from egoverse.errors import DataError, UsageError
from egoverse.paths import exists, is_dir, user_path
from egoverse.progress import progress

if TYPE_CHECKING:
    from egoverse.db.query import Query
    from egoverse.db.remote import RemoteDB
    from egoverse.episode import Episode

Source = EgoDB | Selection | str | os.PathLike[str] | None


def select(
    source: Source = None, filters: "Filters | Query | None" = None, *, db: EgoDB | None = None
) -> Selection:
    """The episodes of `source` that match `filters`. Finding none is an error that says why.

    `source` is an EgoDB (None: the configured one), a folder of episodes, one episode, a pin, a
    YAML filter file or a selection. `db` is the EgoDB that a file refers to. A `Query` adds a
    budget and a hold-out to its filters.
    """
    db = source if isinstance(source, EgoDB) else db or EgoDB()
    if hasattr(filters, "draw"):
        query: Query = filters  # type: ignore[assignment]
        drawn = query.draw(select(source, query.filters, db=db), db.operator_alias)
        asked = query.model_dump(exclude_defaults=True)
        for name in {"filters", "hold_out"} & asked.keys():
            asked[name] = _without_names(asked[name], drawn, db)
        return replace(drawn, origin={**drawn.origin, **asked})
    if source is None or isinstance(source, EgoDB):
        return _from_catalog(db, filters)
    if isinstance(source, Selection):
        return _narrow(source, filters, db)
    path = user_path(source).absolute()
    if is_dir(path):
        return _from_folder(path, filters, db)
    if not exists(path):
        raise UsageError(
            f"{path} does not exist: give a folder of episodes, a pin or a filter file"
        )
    return _narrow(from_file(path, db), filters, db)


def from_file(path: Path, db: EgoDB) -> Selection:
    pin = pins.read(path)
    if pin is None:
        from egoverse.db.query import Query

        return select(db, Query.load(path))
    return pins.locate(pin, db)


def find_episode(
    id_or_path: str | os.PathLike[str], as_stored: bool = False, db: EgoDB | None = None
) -> "Episode":
    """The episode in this folder or, if there is no such folder, the catalog's with this id."""
    from egoverse.episode import open_episode

    name = os.fspath(id_or_path)
    if exists(user_path(name)):
        return open_episode(name, as_stored=as_stored)
    if "/" in name:
        raise UsageError(f"{name} does not exist")
    db = db or EgoDB()
    row = db.row(name)
    if row["is_deleted"]:
        raise DataError(f"episode {name} was withdrawn")
    if not row["zarr_processed_path"]:
        why = row["zarr_processing_error"] or "it is not converted yet"
        raise DataError(f"episode {name} is {row['status']}: {why}")
    return Selection.from_rows([[row[name] for name in FIELDS]], stores=db.stores).open(
        0, as_stored
    )


def _without_names(asked: Filters, found: Selection, db: EgoDB) -> Filters:
    """Pins and checkpoints travel, so they must not say who is behind a hash."""

    def hashed(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {test: hashed(part) for test, part in value.items()}
        if isinstance(value, str | Integral):
            return db.operator_alias(str(value))
        return list(map(hashed, value)) if isinstance(value, Iterable) else value

    if "operator" in asked and any(map(is_operator_hash, set(found.column("operator")))):
        return {**asked, "operator": hashed(asked["operator"])}
    return asked


def _matches(connection: sa.Connection, where: Where, db: EgoDB) -> Selection:
    statement = sa.select(*(episodes.c[name] for name in FIELDS)).where(where.clause)
    result = connection.execute(statement, execution_options={"yield_per": 5000})
    found = Selection.from_rows(progress(result, "Selecting", unit=" episodes"))
    if not len(found):
        raise UsageError(where.explain_empty(connection))
    if (unread := found.column("zarr_processed_path") == "").any():
        first = found.column("episode_hash")[unread][0]
        raise UsageError(
            f"{unread.sum()} matching episodes, such as {first}, have no files to read"
        )
    where.check_exclusions(found.column("operator"))
    where.check_spelling(connection)
    return replace(found, origin={"filters": _without_names(where.filters, found, db)})


def _from_catalog(db: EgoDB, filters: Filters | None) -> Selection:
    if db.remote:
        return cast("RemoteDB", db).select(filters)
    where = Where(filters, USABLE, db.operator_alias)
    with db.catalog.read() as connection:
        found = replace(_matches(connection, where, db), stores=db.stores)
    # A registry's row may have files but no frame count, which only the files can then give.
    for index in progress(np.flatnonzero(found.column("num_frames") <= 0), "Counting frames"):
        episode = found.open(index)
        found.column("num_frames")[index] = episode.num_frames
        found.column("duration_s")[index] = episode.duration_s
    return found


def _from_folder(folder: Path, filters: Filters | None, db: EgoDB) -> Selection:
    from egoverse.db.folders import FolderCatalog

    # What was synced was selected already, even if it is a rollout or was rejected since.
    where = Where(filters, USABLE, db.operator_alias, exempt=episodes.c.revision > 0)
    catalog = FolderCatalog(folder, annotations="annotation" in where.filters)
    with catalog.read() as connection:
        catalog.check_filters(where.filters)
        found = _matches(connection, where, db)
    held = np.array([id in catalog.held_out for id in found.column("episode_hash")])
    origin = {**found.origin, "folder": str(folder)}
    if catalog.held_out:  # even if the filters keep none of them
        origin["hold_out"] = "as synced"
    return replace(found.with_columns(held_out=held), origin=origin)


def _narrow(selection: Selection, filters: Filters | None, db: EgoDB) -> Selection:
    """Filter a selection by what its catalog, or its episodes' own folders, now say."""
    if not filters:
        return selection
    ids = selection.column("episode_hash").tolist()
    where, folders = Where(filters, {}, db.operator_alias), None
    where.check_exclusions(selection.column("operator"))
    if selection.stores is None:
        from egoverse.db.folders import FolderCatalog

        paths = selection.column("zarr_processed_path").tolist()
        folders = FolderCatalog(paths, annotations="annotation" in where.filters)
    with folders.read() if folders else db.read_about(ids) as connection:
        if folders:
            folders.check_filters(where.filters)
        statement = sa.select(episodes.c.episode_hash).where(where.clause)
        keep = {row[0] for row in rows_of(connection, statement, episodes.c.episode_hash, ids)}
        if not keep:
            elsewhere = connection.scalar(statement.limit(1))
            outside = f"no episode of the selection matches {where.filters!r:.200}"
            raise UsageError(outside if elsewhere else where.explain_empty(connection))
        where.check_spelling(connection)
    return selection.take([id in keep for id in ids])
