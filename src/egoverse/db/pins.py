"""Pins: selections frozen in a JSON file."""

import hashlib
import json
import logging
import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import sqlalchemy as sa

from egoverse.atomic import atomic
from egoverse.db import journal
from egoverse.db.catalog import rows_of
from egoverse.db.egodb import EgoDB
from egoverse.db.manifest import file_names
from egoverse.db.rows import clean
from egoverse.db.selection import FIELDS, Selection
from egoverse.db.tables import REGISTRY, episodes, revisions, withdrawals
from egoverse.errors import DataError, UsageError
from egoverse.paths import is_dir
from egoverse.progress import progress

log = logging.getLogger(__name__)

MARK, VERSION = "egoverse_pin", 1
MAX_BYTES = 2 << 30
_HEAD_BYTES, _TAIL_BYTES = 4 << 20, 16 << 10
_TYPES = {object: (str,), np.int64: (int,), np.float64: (int, float)}


def write(selection: Selection, path: Path, fingerprints: dict[str, str]) -> None:
    """`fingerprints` remembers a folder's, from one save to the next."""
    with atomic(path) as draft, draft.open("w", encoding="utf-8") as file:
        file.writelines(text(selection, fingerprints))


def text(selection: Selection, fingerprints: dict[str, str]) -> Iterator[str]:
    """The pin in parts, with one episode a line."""
    columns = {name: selection.column(name).tolist() for name in (*FIELDS, "held_out")}
    if selection.stores is None:
        folders = columns["zarr_processed_path"]
        for folder in progress([f for f in folders if f not in fingerprints], "Pinning"):
            fingerprints[folder] = fingerprint(folder)
        columns["fingerprint"] = [fingerprints[folder] for folder in folders]
    head = {MARK: VERSION, "origin": selection.origin, "hours": selection.hours}
    yield json.dumps({**head, "columns": list(columns)}, default=str)[:-1] + ', "episodes": ['
    rows = progress(zip(*columns.values(), strict=True), "Writing", total=len(selection))
    lines, joint = map(json.dumps, rows), "\n"
    for some in batched(lines, 2000):
        yield joint + ",\n".join(some)
        joint = ",\n"
    yield "\n]}\n"


def read(path: Path) -> Selection | None:
    """The pin as it was written, or None if the file is not one."""
    with path.open("rb") as file:
        data = file.read(_HEAD_BYTES)
        if f'"{MARK}"'.encode() not in data.replace(b"\0", b""):  # UTF-16 too
            return None
        if (size := path.stat().st_size) > MAX_BYTES:
            raise UsageError(f"{path} is larger than {MAX_BYTES >> 30} GiB: not a pin")
        if size > _HEAD_BYTES and b"}" not in os.pread(file.fileno(), 4096, size - 4096):
            raise DataError(f"the pin {path} is damaged: it is cut short")
        data += file.read()
    try:
        pin = json.loads(data)
        del data
        if pin[MARK] > VERSION:
            raise UsageError(f"{path} is a pin of version {pin[MARK]}; it needs a newer egoverse")
        return parse(pin)
    except UsageError:
        raise
    except KeyError as error:
        raise DataError(f"the pin {path} is damaged: it lacks {error}") from None
    except (ValueError, TypeError, IndexError, OverflowError, RecursionError) as error:
        raise DataError(f"the pin {path} is damaged: {error!s:.200}") from None


def load(path: Path) -> Selection:
    """`read`, for a file that was written as a pin. What is left of one could pass for filters."""
    if (pin := read(path)) is None:
        raise DataError(f"the pin {path} is damaged: it is not a pin")
    return pin


def parse(pin: Mapping[str, Any]) -> Selection:
    if not pin["episodes"]:
        raise ValueError("it lists no episodes")
    rows = sorted(pin["episodes"], key=lambda row: row[0])
    columns = dict(zip(pin["columns"], zip(*rows, strict=True), strict=True))
    kinds = {**FIELDS, "held_out": bool} | (
        {"fingerprint": object} if "fingerprint" in columns else {}
    )
    for name, kind in kinds.items():
        if not set(map(type, columns[name])) <= set(_TYPES.get(kind, (bool,))):
            raise ValueError(f"a value of {name} has the wrong type")
    if len(set(columns["episode_hash"])) != len(rows):
        raise ValueError("it lists an episode twice")
    if not all(map(str.isprintable, columns["episode_hash"] + columns["checksum"])):
        raise ValueError("an id or a checksum is not printable")
    arrays = {name: np.array(columns[name], kind) for name, kind in kinds.items()}
    lengths = arrays["num_frames"], arrays["duration_s"]
    if not all(((values >= 0) & (values < 2**31)).all() for values in lengths):
        raise ValueError("it gives an episode an impossible length")
    return Selection(arrays, origin=dict(pin["origin"]))


def locate(pin: Selection, db: EgoDB | None = None) -> Selection:
    """The episodes that a pin names, in their folder or in `db`, by default the configured one."""
    return in_folder(pin) if "fingerprint" in pin.columns else in_catalog(pin, db or EgoDB())


def in_catalog(pin: Selection, db: EgoDB) -> Selection:
    """Find each pinned revision. The places come from the catalog, never from the file."""
    e = episodes.c
    names = ("episode_hash", "checksum", "zarr_processed_path", "num_frames")
    pinned = list(zip(*(pin.column(name).tolist() for name in names), strict=True))
    current = sa.select(*(e[name] for name in names), e.is_deleted, e.source)
    paths, lost, absent = pin.column("zarr_processed_path").copy(), {}, {}
    ids = [id for id, *_ in pinned]
    with db.read_about(ids) as connection:
        found = {row[0]: row for row in rows_of(connection, current, e.episode_hash, ids)}
        for index, (id, checksum, path, frames) in enumerate(progress(pinned, "Finding")):
            if id not in found:
                absent[id] = "not in this catalog"
                continue
            _, checksum_now, path_now, frames_now, deleted, source = found[id]
            if deleted:
                lost[id] = _why_deleted(connection, id)
            elif checksum and checksum == checksum_now and frames != frames_now:
                absent[id] = f"it has {frames_now} frames, not {frames}"
            elif checksum == checksum_now and (
                checksum or (path == path_now and frames_now in (frames, -1))
            ):
                paths[index] = path_now
            elif older := _older_path(connection, id, checksum, path):
                paths[index] = older
            elif checksum and older is not None:
                lost[id] = "replaced by a revision with blurred faces"
            elif source == REGISTRY and path.startswith("s3://"):
                lost[id] = "replaced in its registry"
            else:
                absent[id] = "this catalog lacks the pinned revision"
    if absent:
        raise DataError(f"the pin does not fit the catalog {db}: {describe(absent)}")
    columns = {name: pin.column(name) for name in (*FIELDS, "held_out")}
    return without(
        Selection({**columns, "zarr_processed_path": paths}, db.stores, pin.origin), lost
    )


def in_folder(pin: Selection) -> Selection:
    """Check that the episodes of a folder's pin are still there, and still the same."""
    names = ("episode_hash", "zarr_processed_path", "fingerprint")
    changed, lost, journals = {}, {}, {}
    for id, folder, expected in progress(
        list(zip(*map(pin.column, names), strict=True)), "Checking"
    ):
        parent = Path(folder).parent
        if parent not in journals:
            journals[parent] = journal.read(parent).withdrawn_now()
        if id in journals[parent]:
            lost[id] = "withdrawn"
        elif not is_dir(Path(folder)):
            changed[id] = f"{folder} is gone"
        elif fingerprint(folder) != expected:
            changed[id] = f"the files in {folder} differ"
    if changed:
        raise DataError(f"episodes have changed since they were pinned: {describe(changed)}")
    return without(pin, lost)


def without(selection: Selection, lost: Mapping[str, str]) -> Selection:
    """Drop the `lost` episodes, and say so."""
    if not lost:
        return selection
    kept = selection.take([id not in lost for id in selection.column("episode_hash")])
    if not len(kept):
        raise DataError(f"every episode of the pin is lost: {describe(lost)}")
    log.warning(
        "the pin has lost %d of its %d episodes: %s", len(lost), len(selection), describe(lost)
    )
    return replace(kept, lost=lost)


def describe(reasons: Mapping[str, str], limit: int = 10) -> str:
    shown = "; ".join(f"{name} ({why})" for name, why in list(reasons.items())[:limit])
    return shown + (f"; and {len(reasons) - limit:,} more" if len(reasons) > limit else "")


def fingerprint(folder: str) -> str:
    """A digest of each file's name, size and end, where a shard's index gives each chunk's size.

    It survives a copy, and takes the same time for a long episode as for a short one.
    """
    digest = hashlib.sha256()
    for name in file_names(folder):
        descriptor = os.open(f"{folder}/{name}", os.O_RDONLY)
        try:
            size = os.lseek(descriptor, 0, os.SEEK_END)
            digest.update(os.fsencode(f"{name} {size}\n"))
            digest.update(os.pread(descriptor, _TAIL_BYTES, max(size - _TAIL_BYTES, 0)))
        finally:
            os.close(descriptor)
    return digest.hexdigest()[:32]


def _older_path(connection: sa.Connection, id: str, checksum: str, path: str) -> str | None:
    r = revisions.c
    same = r.checksum == checksum if checksum else r.zarr_processed_path == clean(path)
    return connection.scalar(sa.select(r.zarr_processed_path).where(r.episode_hash == id, same))


def _why_deleted(connection: sa.Connection, id: str) -> str:
    w = withdrawals.c
    when = connection.scalar(sa.select(w.created_at).where(w.kind == "episode", w.name == id))
    return f"withdrawn on {when:%Y-%m-%d}" if when else "deleted from its registry"
