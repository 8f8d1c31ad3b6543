"""A recording in the store: its raw files, and a sidecar that lists them with its metadata.

A file is stored under its SHA-256, in pieces, so a broken upload resumes where it stopped.
"""

import hashlib
import os
import threading
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import datetime
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Literal, Self

import pydantic
from pydantic_core import PydanticSerializationError

from egoverse.config import Config
from egoverse.db import manifest
from egoverse.db.details import Details
from egoverse.db.store import Store
from egoverse.episode import Metadata, episode_id
from egoverse.errors import DataError
from egoverse.formats import ZARR, Recording
from egoverse.progress import progress

INBOX, BUNDLES, RAW = "inbox", "bundles", "raw"
PIECE_BYTES = 32 << 20
_UPLOADS = 8
"""To a bucket, at a time. Each holds a piece in memory, and a disk gains nothing from so many."""


class RawFile(Config):
    name: str
    size: int = pydantic.Field(ge=0, le=1 << 40)
    sha256: str = pydantic.Field(pattern="^[0-9a-f]{64}$")
    key: str = ""
    """Where it lies whole, if another program uploaded it."""


class Bundle(Config):
    version: Literal[1] = 1
    format: str
    files: tuple[RawFile, ...] = pydantic.Field(min_length=1, fail_fast=True)
    part: str = ""
    options: dict[str, Any] = pydantic.Field(default_factory=dict)
    recorded_at: datetime | None = None
    embodiment: str = ""
    metadata: Metadata
    given: tuple[str, ...] = ()
    """The fields of `metadata` that its uploader stated."""
    id: str = ""
    """The id that it came with, if any."""
    attachments: tuple[str, ...] = ()
    """Keys of other objects that belong to it, and that no converter reads."""
    spans: tuple[dict[str, Any], ...] | None = None
    """Annotations that people have edited, which replace those of a new conversion."""

    @pydantic.model_validator(mode="after")
    def _can_be_stored(self) -> Self:
        manifest.check_names(file.name for file in self.files)
        if self.recorded_at and not 1900 < self.recorded_at.year < 3000:
            raise ValueError(f"it cannot have been recorded in the year {self.recorded_at.year}")
        try:
            self.model_dump_json()
        except PydanticSerializationError:
            raise ValueError(
                "a name or text is not UTF-8, or a value is nested too deeply"
            ) from None
        return self

    @property
    def blurs_faces(self) -> bool:
        return self.options.get("blur_faces") is True

    @classmethod
    def of(
        cls, recording: Recording, files: Iterable[RawFile], details: Details, **rest: Any
    ) -> Self:
        names = ("format", "part", "options", "recorded_at", "embodiment")
        values = {name: getattr(recording, name) for name in names}
        values |= {"metadata": details.over(recording.metadata), "given": tuple(details.given())}
        values["id"] = episode_id(recording.root.absolute()) if recording.format == ZARR else ""
        return cls.parse({**values, "files": tuple(files), **rest}, recording.path)

    def with_metadata(self, **fields: Any) -> Self:
        return self.model_copy(update={"metadata": replace(self.metadata, **fields)})

    @cached_property
    def content_hash(self) -> str:
        """The same for the same recording, whatever its files are called."""
        digests = {file.name: file.sha256 for file in self.files}
        if self.format == ZARR:
            return manifest.digest_of(digests)
        names = self.recording(Path()).identity_files
        return manifest.digest_of([sorted(digests[name] for name in names), self.part])

    @property
    def keys(self) -> list[str]:
        """Every object that it needs, or that should go when it goes."""
        pieces = [key for file in self.files for key in self.pieces(file)]
        return list(dict.fromkeys([*pieces, *self.attachments, self.sidecar_key(BUNDLES)]))

    def pieces(self, file: RawFile) -> dict[str, int]:
        """The size of each object that holds some of `file`, in order. Only parts share them."""
        if file.key:
            return {file.key: file.size}
        folder = f"{RAW}/{'shared' if self.part else self.content_hash}/{file.sha256}"
        starts = enumerate(range(0, file.size, PIECE_BYTES))
        return {f"{folder}/{n}": min(PIECE_BYTES, file.size - at) for n, at in starts}

    def sidecar_key(self, folder: str) -> str:
        return f"{folder}/{self.content_hash}.json"

    def recording(self, root: Path) -> Recording:
        names = tuple(file.name for file in self.files)
        facts = self.part, self.recorded_at, self.embodiment, self.metadata, self.options
        return Recording(self.format, root, names, *facts)

    def save(self, store: Store, folder: str) -> None:
        store.put(self.sidecar_key(folder), self.model_dump_json(indent=1).encode())
        store.flush([self.sidecar_key(folder)])


class Uploader:
    """Hashes and stores each file once, however many recordings share it. Threads may share it."""

    def __init__(self, store: Store) -> None:
        self._store, self._pool = store, ThreadPoolExecutor(_UPLOADS if store.access else 2)
        self._locks: dict[object, threading.Lock] = defaultdict(threading.Lock)
        self._measure = cache(lambda path, _stamp: manifest.measure(path))
        self._stored: set[str] = set()
        self._bar = progress(None, "Uploading", unit="B", unit_scale=True)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        self._bar.close()

    def entry(self, root: Path, name: str) -> manifest.Entry:
        with self._locks[root / name]:
            return self._measure(root / name, manifest.stamp(root, [name]))

    def measure(self, root: Path, name: str) -> RawFile:
        entry = self.entry(root, name)
        return RawFile(name=name, size=entry.size, sha256=entry.sha256)

    def upload(self, root: Path, bundle: Bundle, *, again: bool = False) -> None:
        """Store the pieces that are missing or, with `again`, all of them."""
        files = [file for file in bundle.files if not file.key]
        stamps = [manifest.stamp(root, [file.name]) for file in files]
        for file in files:
            if self.measure(root, file.name) != file:
                raise changed(root / file.name)
        puts = [
            self._pool.submit(self._put, root / file.name, stamp, index, key, size, again)
            for file, stamp in zip(files, stamps, strict=True)
            for index, (key, size) in enumerate(bundle.pieces(file).items())
        ]
        self._store.flush([put.result() for put in puts])

    def _put(self, path: Path, stamp: str, index: int, key: str, size: int, again: bool) -> str:
        with self._locks[key]:
            if key in self._stored:
                return key
            if again or (meta := self._store.head(key)) is None or meta["size"] != size:
                with path.open("rb") as source:
                    data = os.pread(source.fileno(), size, index * PIECE_BYTES)
                if manifest.stamp(path.parent, [path.name]) != stamp:
                    raise changed(path)
                self._store.put(key, data)
            self._stored.add(key)
            self._bar.update(size)
        return key


def changed(path: Path) -> DataError:
    return DataError(f"{path} changed while it was being added; add it again once it is complete")


def download(store: Store, bundle: Bundle, file: RawFile, path: Path) -> None:
    """Join a file's pieces, and check them."""
    path.parent.mkdir(parents=True, exist_ok=True)
    digest = hashlib.sha256()
    damaged = DataError(f"the stored {file.name} fails its checksum; add the recording again")
    with path.open("wb") as out:
        try:
            for key in bundle.pieces(file):
                for block in store.stream(key):
                    digest.update(block)
                    out.write(block)
                    if out.tell() > file.size:
                        raise damaged
        except FileNotFoundError:
            raise DataError(f"the store has lost {file.name}; add the recording again") from None
    if digest.hexdigest() != file.sha256:
        raise damaged
