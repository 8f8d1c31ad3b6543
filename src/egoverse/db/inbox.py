"""Registering the complete bundles that appear in the store, in our layout or the reference's."""

import json
import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial

import sqlalchemy as sa

from egoverse import formats
from egoverse.db import manifest, records
from egoverse.db.bundles import BUNDLES, INBOX, Bundle, RawFile
from egoverse.db.catalog import rows_of
from egoverse.db.details import Details
from egoverse.db.egodb import EgoDB
from egoverse.db.faults import UnavailableError
from egoverse.db.holding import erase_unheld, unheld
from egoverse.db.processing import UNRECOGNISED, Fault, recognise
from egoverse.db.scratch import scratch
from egoverse.db.tables import REGISTRY, episodes, raw_files
from egoverse.errors import DataError, UsageError
from egoverse.progress import progress

log = logging.getLogger(__name__)

REFERENCE_RAW = "raw_v2"
MAX_SIDECAR_BYTES = 16 << 20
_REFERENCE_NAME = re.compile(r"(.*?)/(?:mps_(\d{13})_vrs/.+|(\d{13})(?:[._][^/]+))")
_MAIN_SUFFIXES = (".vrs", ".hdf5")


def collect(db: EgoDB) -> Iterator[str]:
    """Yield the id of each bundle that is newly registered. The rest are left for a later pass."""
    store = db.stores.own
    steps = {meta["path"]: partial(take_sidecar, db, meta["path"]) for meta in store.list(INBOX)}
    for stem, sizes in _reference_bundles(db).items():
        steps[stem] = partial(_take_reference, db, stem, sizes)
    for name, step in progress(steps.items(), "Registering"):
        try:
            if id := step():
                yield id
        except FileNotFoundError:
            pass  # another worker took it
        except UnavailableError:
            raise
        except Exception as error:  # noqa: BLE001 - one bundle must not stop the others
            log.warning("%s/%s is not registered: %s", store.url, name, Fault.of(error).message)


def unregistered(db: EgoDB) -> Iterator[tuple[str, Bundle | None]]:
    """The sidecars that the catalog has not taken in, with None for one that cannot be read."""
    waiting, stored = ([meta["path"] for meta in db.stores.own.list(f)] for f in (INBOX, BUNDLES))
    for key in (*waiting, *unheld(db, stored)):
        try:
            yield key, read_sidecar(db, key)
        except (DataError, UsageError):
            yield key, None
        except FileNotFoundError:
            pass  # a worker took it


def read_sidecar(db: EgoDB, key: str) -> Bundle:
    said = _read_json(db, key)
    if isinstance(said, dict) and said.get("version", 1) != 1:
        raise DataError(f"its sidecar has version {said['version']!r:.20}: upgrade egoverse")
    return Bundle.parse(said, "its sidecar")


def _read_json(db: EgoDB, key: str) -> object:
    if len(data := db.stores.own.get(key, (0, MAX_SIDECAR_BYTES + 1))) > MAX_SIDECAR_BYTES:
        raise DataError(f"its sidecar is larger than {MAX_SIDECAR_BYTES >> 20} MiB")
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise DataError(f"its sidecar is not valid JSON: {error}") from None


def take_sidecar(db: EgoDB, key: str) -> str:
    store, bundle = db.stores.own, read_sidecar(db, key)
    if bundle.attachments or any(file.key for file in bundle.files):
        raise DataError("its sidecar names objects that are not its own")
    if bundle.format != formats.ZARR:
        formats.get_source(bundle.format)
    for file in bundle.files if _is_needed(db, bundle) else ():
        for piece, piece_size in bundle.pieces(file).items():
            if (meta := store.head(piece)) is None or meta["size"] != piece_size:
                raise DataError(f"{file.name} is not completely uploaded")
    id = _register(db, bundle)
    store.delete({key} - {bundle.sidecar_key(BUNDLES)})
    return id


def _is_needed(db: EgoDB, bundle: Bundle) -> bool:
    with suppress(records.WithdrawnError), db.catalog.read() as connection:
        row = records.known(connection, bundle)
        return not row or records.improves(connection, row, bundle) is not None
    return False


def _register(db: EgoDB, bundle: Bundle) -> str:
    bundle = bundle.with_metadata(operator=db.hash_operator(bundle.metadata.operator))
    try:
        id, changed = db.catalog.write(lambda connection: records.register(connection, bundle))
    except records.WithdrawnError as error:
        log.warning("the upload %s is deleted: %s", bundle.files[0].name, error)
        erase_unheld(db, bundle.keys)
        return ""
    if not changed and bundle.format == formats.ZARR:
        erase_unheld(db, bundle.keys)
    elif changed or not db.stores.own.head(bundle.sidecar_key(BUNDLES)):
        bundle.save(db.stores.own, BUNDLES)
    return id if changed else ""


def _reference_bundles(db: EgoDB) -> dict[str, dict[str, int]]:
    """By `folder/<ms>`: the objects of each complete bundle in which some object is new."""
    groups: dict[str, dict[str, int]] = defaultdict(dict)
    for meta in db.stores.own.list(REFERENCE_RAW):
        if meta["size"] and (match := _REFERENCE_NAME.fullmatch(meta["path"])):
            groups[f"{match[1]}/{match[2] or match[3]}"][meta["path"]] = meta["size"]
    complete = {
        stem: sizes
        for stem, sizes in groups.items()
        if f"{stem}_metadata.json" in sizes and any(stem + s in sizes for s in _MAIN_SUFFIXES)
    }
    keys, e = [key for sizes in complete.values() for key in sizes], episodes.c
    published = sa.select(e.episode_hash).where(
        e.source == REGISTRY, (e.status == "ready") | e.is_deleted
    )
    with db.catalog.read() as connection:
        held = {
            row[0] for row in rows_of(connection, sa.select(raw_files.c.key), raw_files.c.key, keys)
        }
        ids = [_reference_id(stem) for stem in complete]
        done = {row[0] for row in rows_of(connection, published, e.episode_hash, ids)}
    return {
        s: sizes
        for s, sizes in complete.items()
        if sizes.keys() - held and _reference_id(s) not in done
    }


def _reference_id(stem: str) -> str:
    moment = datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=int(stem[-13:]))
    return moment.strftime(records.ID_FORMAT)


def _take_reference(db: EgoDB, stem: str, sizes: Mapping[str, int]) -> str:
    """Its files stay where they are. They are read once here, for their format and checksums."""
    folder, sidecar = stem.rpartition("/")[0], f"{stem}_metadata.json"
    said = _read_json(db, sidecar)
    if not isinstance(said, dict):
        raise DataError("its sidecar is not a JSON object")
    given = {name: said[name] for name in Details.model_fields if said.get(name) not in (None, "")}
    details = Details.parse(given, "its sidecar")
    names = {key.removeprefix(f"{folder}/"): key for key in sizes if key != sidecar}
    manifest.check_names(names)
    with scratch(db.home / "scratch") as root:
        for name, key in names.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            with (root / name).open("wb") as file:
                file.writelines(db.stores.own.stream(key))
        main = next(stem[-13:] + suffix for suffix in _MAIN_SUFFIXES if stem + suffix in sizes)
        try:
            recording = recognise(root / main)
        except DataError:  # registered all the same, so that `status` shows the cause
            recording = formats.Recording(
                UNRECOGNISED, root, (main, *sorted(names.keys() - {main}))
            )
        measured = {name: manifest.measure(root / name) for name in recording.files}
    files = [
        RawFile(name=n, size=m.size, sha256=m.sha256, key=names[n]) for n, m in measured.items()
    ]
    others = tuple(sorted(sizes.keys() - {file.key for file in files}))
    bundle = Bundle.of(recording, files, details, id=_reference_id(stem), attachments=others)
    return _register(db, bundle)
