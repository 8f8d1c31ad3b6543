"""Uploads by people who hold no keys to the store.

An upload is offered again and again. The answer lists the pieces that are still missing, and once
none is, the files are checked and registered. Until then they lie apart, under their uploader's
name, so that nobody can claim or overwrite another's files by naming their checksum.
"""

import re
import threading
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import pydantic
import sqlalchemy as sa

from egoverse import formats
from egoverse.config import Config
from egoverse.db import access, manifest, quotas, records, rows
from egoverse.db.access import EVERY_LAB, ForbiddenError, User
from egoverse.db.bundles import BUNDLES, Bundle, Uploader
from egoverse.db.details import Details
from egoverse.db.egodb import EgoDB
from egoverse.db.quotas import TooLargeError
from egoverse.db.scratch import scratch
from egoverse.db.tables import REGISTRY, withdrawals
from egoverse.episode.video_read import SUFFIXES
from egoverse.errors import DataError, UsageError
from egoverse.formats import phone_video

UPLOADS = "uploads"
PIECE_BYTES = 8 << 20
MAX_BYTES = 50 << 30
KEPT = timedelta(days=7)
KEY = "^[0-9a-f]{16,64}$"
_PIECES_PER_ANSWER = 256
_turns: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()
"""An offer that a proxy's timeout made its client repeat waits for the first one's check."""


@dataclass(frozen=True)
class Limits:
    upload_bytes: int = MAX_BYTES
    daily_bytes: int = quotas.DAILY_BYTES
    """For each user, in any 24 hours."""


class Video(Config):
    name: str = pydantic.Field(max_length=1000)
    """Only its suffix is used."""
    size: int = pydantic.Field(gt=0, le=1 << 40)
    details: Details
    settings: phone_video.Settings = phone_video.Settings()


class Offer(Config):
    """Recordings that the uploader's own egoverse has described, or one plain video."""

    key: str = pydantic.Field(pattern=KEY)
    """The same whenever these files are offered, and different for any others."""
    bundles: tuple[Bundle, ...] = pydantic.Field((), fail_fast=True)
    video: Video | None = None

    @property
    def sizes(self) -> dict[str, int]:
        """Of its files, by name."""
        if self.video:
            return {_video_name(self.video.name): self.video.size}
        return {file.name: file.size for bundle in self.bundles for file in bundle.files}


def piece_key(user: User, key: str, index: int) -> str:
    return f"{_folder(user, key)}/{index}"


def put_piece(db: EgoDB, user: User, key: str, index: int, data: bytes) -> None:
    size = quotas.offered(db, user, _folder(user, key))
    if len(data) > min(PIECE_BYTES, size - index * PIECE_BYTES) or not data:
        raise TooLargeError("this piece is no part of an upload that was offered")
    db.stores.own.put(piece_key(user, key, index), data)


def receive(db: EgoDB, user: User, offer: Offer, limits: Limits) -> dict[str, Any]:
    """The `missing` pieces of the files, joined in order of name; or else what was `added`."""
    if bool(offer.bundles) == bool(offer.video):
        raise UsageError("an upload offers either bundles or a video")
    if (total := sum(offer.sizes.values())) > (max_bytes := limits.upload_bytes):
        raise TooLargeError(f"{total / 2**30:,.1f} GiB is past the limit of {max_bytes / 2**30:g}")
    db.check_store()
    if offer.video:
        _lab(user, offer.video.details.lab or "")
    bundles = [_admitted(db, user, bundle) for bundle in offer.bundles]
    store, folder = db.stores.own, _folder(user, offer.key)
    with _turns.setdefault(folder, threading.Lock()):
        operators = _demonstrators(db, offer, folder)
        known = [_known(db, user, bundle) for bundle in bundles]
        if known and all(known):
            return {"missing": [], "missing_bytes": 0, "added": known}
        quotas.reserve(db, user, folder, total, limits.daily_bytes)
        have = {meta["path"]: meta["size"] for meta in store.list(folder)}
        pieces = [
            {"index": index, "start": start, "size": min(PIECE_BYTES, total - start)}
            for index, start in enumerate(range(0, total, PIECE_BYTES))
        ]
        if missing := [p for p in pieces if have.get(f"{folder}/{p['index']}") != p["size"]]:
            for operator in operators:
                store.put(f"{folder}/{_mark(operator)}", b"")
            left = sum(piece["size"] for piece in missing)
            return {"missing": missing[:_PIECES_PER_ANSWER], "missing_bytes": left, "added": []}
        added = _finish(db, user, offer, bundles, len(pieces))
    return {"missing": [], "missing_bytes": 0, "added": added}


def _finish(db: EgoDB, user: User, offer: Offer, bundles: list[Bundle], pieces: int) -> list[Any]:
    """After any refusal but that of a bad file, the pieces stay for a corrected offer."""
    store, folder = db.stores.own, _folder(user, offer.key)
    with scratch(db.home / "scratch") as root, closing(Uploader(store)) as uploader:
        try:
            blocks = (block for n in range(pieces) for block in store.stream(f"{folder}/{n}"))
            _split(blocks, offer.sizes, root)
            if video := offer.video:
                (name,) = offer.sizes
                found = phone_video.describe(root / name, video.settings.model_dump())
                files = [uploader.measure(root, name)]
                bundles = [_admitted(db, user, Bundle.of(found, files, video.details))]
            added = [_register(db, user, uploader, root, bundle) for bundle in bundles]
        except DataError as error:
            store.delete_below(folder)
            raise DataError(str(error).replace(f"{root}/", "")) from None
    store.delete_below(folder)
    quotas.close(db, user, folder)
    return added


def sweep(db: EgoDB) -> None:
    """Delete the pieces of uploads that were given up."""
    store, edge = db.stores.own, datetime.now(UTC) - KEPT
    store.delete([meta["path"] for meta in store.list(UPLOADS) if meta["last_modified"] < edge])
    quotas.forget(db, edge)


def unfinished(db: EgoDB, operator: str) -> list[str]:
    """The folders that hold pieces of this demonstrator's recordings."""
    mark = _mark(db.hash_operator(operator))
    paths = (meta["path"].rpartition("/") for meta in db.stores.own.list(UPLOADS))
    return [folder for folder, _, name in paths if name == mark]


def _mark(operator: str) -> str:
    """The name of an empty object beside the pieces, by which a withdrawal finds them."""
    return f"by-{manifest.digest_of([operator])[:32]}"


def _demonstrators(db: EgoDB, offer: Offer, folder: str) -> set[str]:
    """Their hashes. If one has withdrawn, the pieces that came since are deleted."""
    names = [bundle.metadata.operator for bundle in offer.bundles]
    names += [offer.video.details.operator or ""] if offer.video else []
    hashes, w = set(map(db.hash_operator, names)) - {""}, withdrawals.c
    if db.catalog.rows(sa.select(w.name).where(w.kind == "operator", w.name.in_(hashes))):
        db.stores.own.delete_below(folder)
        raise records.WithdrawnError("its demonstrator has withdrawn")
    return hashes


def _folder(user: User, key: str) -> str:
    return f"{UPLOADS}/{manifest.digest_of([user.name, user.within, key])[:32]}"


def _video_name(name: str) -> str:
    suffix = re.sub(r".*(?=\.)", "", name, flags=re.DOTALL).lower()
    if suffix not in SUFFIXES:
        raise UsageError(f"a video's name ends in one of {', '.join(sorted(SUFFIXES))}")
    return f"video{suffix}"


def _lab(user: User, stated: str) -> str:
    labs = user.labs("contributor")
    if not (lab := rows.clean(stated)) and labs and EVERY_LAB not in labs:
        if len(labs) > 1:
            raise UsageError(f"name the lab: {user.name} contributes to {', '.join(labs)}")
        return labs[0]
    user.require("contributor", lab)
    return lab


def _admitted(db: EgoDB, user: User, bundle: Bundle) -> Bundle:
    if bundle.attachments or bundle.spans is not None or any(file.key for file in bundle.files):
        raise UsageError("an upload may name only its own files")
    if bundle.format != formats.ZARR:
        formats.get_source(bundle.format)
    lab, operator = _lab(user, bundle.metadata.lab), db.hash_operator(bundle.metadata.operator)
    bundle = bundle.with_metadata(lab=lab, operator=operator)
    records.described(bundle)
    return bundle


def _check_owner(connection: Any, user: User, bundle: Bundle) -> rows.Row | None:
    """The row that holds this content. An upload must not change another lab's row."""
    row = records.known(connection, bundle)
    namesake = records.get(connection, rows.clean(bundle.id)) if bundle.id else None
    taken = row or (namesake if namesake and namesake["source"] == REGISTRY else None)
    if taken and not user.may("contributor", taken["lab"]):
        raise ForbiddenError("another lab has added this recording")
    return row


def _known(db: EgoDB, user: User, bundle: Bundle) -> dict[str, Any] | None:
    with db.catalog.read() as connection:
        row = _check_owner(connection, user, bundle)
        if row and not records.improves(connection, row, bundle):
            return {
                "episode_hash": row["episode_hash"],
                "new": False,
                "message": records.ignored(row, bundle),
            }
    return None


def _split(blocks: Iterator[bytes], sizes: dict[str, int], root: Path) -> None:
    rest = memoryview(b"")
    for name, left in sorted(sizes.items()):
        try:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            file = (root / name).open("xb")
        except (FileExistsError, NotADirectoryError):
            raise DataError(f"{name!r} cannot be both a file and a folder") from None
        with file:
            while left:
                if not (rest := rest or memoryview(next(blocks, b""))):
                    raise DataError("a piece changed while it was checked; upload it again")
                written = file.write(rest[:left])
                rest, left = rest[written:], left - written


def _register(db: EgoDB, user: User, uploader: Uploader, root: Path, bundle: Bundle) -> Any:
    if known := _known(db, user, bundle):
        return known
    uploader.upload(root, bundle, again=not bundle.part)  # it checks each file's SHA-256 first
    bundle.save(db.stores.own, BUNDLES)

    def enter(connection: Any) -> dict[str, Any]:
        _check_owner(connection, user, bundle)
        id, new = records.register(connection, bundle)
        access.record(connection, user, "uploaded", bundle.metadata.lab, id)
        row = records.get(connection, id)
        return {"episode_hash": id, "new": new, "message": row and records.ignored(row, bundle)}

    return db.catalog.write(enter)
