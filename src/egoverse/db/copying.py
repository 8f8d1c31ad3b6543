"""Copying a catalog's rows and a store's objects to another, of either kind."""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING

import sqlalchemy as sa

from egoverse.atomic import atomic
from egoverse.db import tables
from egoverse.db.catalog import Catalog
from egoverse.db.manifest import check_names
from egoverse.db.store import Store
from egoverse.progress import progress

if TYPE_CHECKING:
    from obstore import ObjectMeta

_THREADS, _BATCH = 16, 2000
_REWRITTEN = ("bundles/", "inbox/", "maps/")
"""Any other object never changes, so a source that differs from its copy is damaged."""


def copy_rows(source: Catalog, target: sa.Connection) -> None:
    """Replace every row of `target` with those that `source` has at one moment."""
    with source.snapshot() as connection, progress(None, "Copying rows", unit=" rows") as bar:
        for table in tables.schema.sorted_tables:
            target.execute(table.delete())
            for index in table.indexes:  # building one afterwards is several times faster
                index.drop(target)
            found = connection.execute(table.select(), execution_options={"yield_per": _BATCH})
            for batch in found.partitions():
                names = batch[0]._fields
                target.execute(table.insert(), [dict(zip(names, r, strict=True)) for r in batch])
                bar.update(len(batch))
            for index in table.indexes:
                index.create(target)
    target.execute(tables.jobs.update().where(tables.jobs.c.holder != ""), {"holder": "", "due": 0})
    for table in (tables.changes, tables.offers) if target.dialect.name == "postgresql" else ():
        counter = sa.func.pg_get_serial_sequence(table.name, "id")
        target.execute(sa.select(sa.func.setval(counter, sa.func.max(table.c.id))))


def copy_objects(
    source: Store, target: Store, again: Collection[str]
) -> tuple[list[int], set[str]]:
    """Copy what `target` lacks, and the objects in `again`. One store is a folder.

    Returns the size of each object copied, and the keys that only `target` has.
    """
    extra = {meta["path"]: meta["last_modified"] for meta in target.list("")}

    def is_wanted(meta: "ObjectMeta") -> bool:
        key = meta["path"]
        if key.startswith("uploads/") or (key.startswith("raw_v2") and not meta["size"]):
            return False  # unfinished, or a folder's marker
        if (had := extra.pop(key, None)) is None or key in again:
            return True
        return key.startswith(_REWRITTEN) and meta["last_modified"] > had

    wanted, sizes = filter(is_wanted, source.list("")), list[int]()
    with (
        ThreadPoolExecutor(_THREADS) as pool,
        progress(None, "Copying files", unit="B", unit_scale=True) as bar,
    ):
        for batch in batched(wanted, _BATCH):
            keys, done = [meta["path"] for meta in batch], []
            copies = pool.map(partial(copy_object, source, target), keys)
            for meta, copied in zip(batch, copies, strict=True):
                bar.update(meta["size"])
                done += [meta] * copied
            target.flush(meta["path"] for meta in done)
            sizes += (meta["size"] for meta in done)
    return sizes, set(extra)


def copy_object(source: Store, target: Store, key: str) -> bool:
    """False if it is gone."""
    check_names([key])
    try:
        if target.access:
            target.put(key, Path(source.url, key))
        else:
            with atomic(Path(target.url, key), durable=False) as draft, draft.open("wb") as file:
                file.writelines(source.stream(key))
    except FileNotFoundError:
        return False
    return True
