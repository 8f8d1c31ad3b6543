"""Copying one episode from a store into a folder, with every file checked."""

import hashlib
import os
import threading
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import xxhash

from egoverse.db import heads
from egoverse.db.manifest import MAX_BYTES, Entry, Manifest, check_names, file_names, manifest_key
from egoverse.db.store import Store
from egoverse.errors import DataError
from egoverse.paths import exists


def read_manifest(store: Store, key: str, checksum: str) -> Manifest:
    return Manifest.parse(store.get(manifest_key(key), (0, MAX_BYTES)), checksum)


def expected_files(store: Store, key: str, checksum: str) -> Mapping[str, Entry]:
    """From its manifest or, for an episode that others wrote, from a listing."""
    if checksum:
        return read_manifest(store, key, checksum).files
    listed = {meta["path"].removeprefix(f"{key}/"): meta for meta in store.list(key)}
    if "zarr.json" not in listed:
        raise DataError(f"{store.url}/{key} holds no episode")
    # Some tools mark each folder with an empty object.
    folders = {name.rsplit("/", up)[0] for name in listed for up in range(1, name.count("/") + 1)}
    names = [name for name in listed if name not in folders and name != key]
    check_names(names)
    return {
        name: Entry(listed[name]["size"], "", etag=listed[name]["e_tag"] or "") for name in names
    }


def holds(path: str | Path, entry: Entry) -> bool:
    """Whether a local file is known to be this one. Most ETags are an MD5; the rest never match."""
    try:
        with open(path, "rb") as file:  # noqa: PTH123
            if os.fstat(file.fileno()).st_size != entry.size:
                return False
            digest = hashlib.file_digest(file, "sha256" if entry.sha256 else "md5").hexdigest()
    except FileNotFoundError:
        return False
    return digest == (entry.sha256 or entry.etag.strip('"'))


class Fetcher:
    """One episode's files in a store."""

    def __init__(self, store: Store, key: str, checksum: str, stop: threading.Event) -> None:
        self._store, self._key, self._stop = store, key, stop
        head = heads.read(store, key, checksum)
        self._small = head.whole if head else {}
        self.files = head.manifest.files if head else expected_files(store, key, checksum)

    def fill(self, folder: Path) -> int:
        """Make `folder` hold just these files, keeping what it has. Returns the bytes fetched."""
        files = self.files
        present = set(file_names(folder)) if exists(folder) else set()
        kept = {name for name in present if name in files and holds(folder / name, files[name])}
        for name in present - kept:
            (folder / name).unlink()
        for inner in sorted({inner for name in files for inner in _folders(name)}):
            (folder / inner).mkdir(exist_ok=True)
        missing = [name for name in files if name not in kept]
        for name in missing:
            with open(f"{folder}/{name}", "wb") as file:  # noqa: PTH123
                file.writelines([self._small[name]] if name in self._small else self._checked(name))
        return sum(files[name].size for name in missing)

    def _checked(self, name: str) -> Iterator[Any]:
        key, entry = f"{self._key}/{name}", self.files[name]
        digest, size = xxhash.xxh3_128(), 0
        for block in self._store.stream(key, entry.etag):
            if self._stop.is_set():
                raise InterruptedError
            if (size := size + len(block)) > entry.size:
                break
            digest.update(block)
            yield block
        if size != entry.size or (entry.sha256 and digest.hexdigest() != entry.xxh3):
            raise DataError(
                f"{self._store.url}/{key} fails its checksum; run 'egoverse fsck --deep'"
            )


@lru_cache(maxsize=4096)
def _folders(name: str) -> tuple[str, ...]:
    parts = name.split("/")
    return tuple("/".join(parts[:depth]) for depth in range(len(parts)))
