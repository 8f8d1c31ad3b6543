"""Reading an episode in a store: in a bucket, by range requests through a bounded cache.

A file that is read whole is checked against the episode's manifest.
"""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import xxhash

from egoverse.db import heads
from egoverse.db.manifest import MAX_BYTES, Entry, Manifest, manifest_key
from egoverse.db.store import Store
from egoverse.episode import LocalFiles
from egoverse.errors import DataError

CACHE_BYTES = 128 << 20
"""For each process."""
_ENTRY_BYTES = 400


class _Cache:
    """Drops what was used longest ago."""

    def __init__(self) -> None:
        self.reset()
        os.register_at_fork(after_in_child=self.reset)

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._items: OrderedDict[Any, bytes] = OrderedDict()
        self.size = 0

    def get(self, key: Any) -> bytes | None:
        with self._lock:
            if key in self._items:
                self._items.move_to_end(key)
            return self._items.get(key)

    def put(self, key: Any, data: bytes) -> None:
        with self._lock:
            if key not in self._items and len(data) < CACHE_BYTES // 8:
                self._items[key] = data
                self.size += len(data) + _ENTRY_BYTES
            while self.size > CACHE_BYTES:
                self.size -= len(self._items.popitem(last=False)[1]) + _ENTRY_BYTES


cache = _Cache()


@dataclass(frozen=True, slots=True)
class StoredFiles(LocalFiles):
    """`episode.Files` for a store that is a folder."""

    checksum: str

    def read(self, name: str) -> bytes:
        return _checked(self, name, lambda size: self.read_tail(name, size))

    def read_manifest(self) -> bytes:
        folder, _, name = manifest_key(self.location).rpartition("/")
        return LocalFiles(folder).read_tail(name, MAX_BYTES)


@dataclass(frozen=True, slots=True)
class RemoteFiles:
    """`episode.Files` for a bucket. Any number of threads may read at once."""

    store: Store
    key: str
    checksum: str = ""

    @property
    def location(self) -> str:
        return f"{self.store.url}/{self.key}"

    def read(self, name: str) -> bytes:
        if name == "zarr.json" and cache.get(self._entry(name, None)) is None:
            self._read_head()
        return self._read(name, None)

    def read_manifest(self) -> bytes:
        if (data := cache.get(self._entry("", "manifest"))) is None:
            data = self.store.get(manifest_key(self.key), (0, MAX_BYTES))
            cache.put(self._entry("", "manifest"), data)
        return data

    def read_range(self, name: str, start: int, length: int) -> bytes:
        return self._read(name, (start, start + length)) if length else b""

    def read_tail(self, name: str, length: int) -> bytes:
        if (whole := cache.get(self._entry(name, None))) is not None:
            return whole[max(len(whole) - length, 0) :]
        if len(tail := cache.get(self._entry(name, "tail")) or b"") >= length:
            return tail[len(tail) - length :]
        return self._read(name, length)

    def stamp(self, name: str) -> str:
        if self.checksum:
            return f"{self.checksum}/{name}"
        return f"{self.store.etag(f'{self.key}/{name}')}:{self.location}/{name}"

    def _entry(self, name: str, span: object) -> tuple[object, ...]:
        return self.store, self.key, name, span

    def _read_head(self) -> None:
        if head := heads.read(self.store, self.key, self.checksum):
            cache.put(self._entry("", "manifest"), head.manifest.dump())
            for span, parts in ((None, head.whole), ("tail", head.tails)):
                for name, data in parts.items():
                    cache.put(self._entry(name, span), data)

    def _read(self, name: str, span: tuple[int, int] | int | None) -> bytes:
        key = self._entry(name, span)
        if (data := cache.get(key)) is None:
            get = partial(self.store.get, f"{self.key}/{name}")
            if span is None and self.checksum:
                data = _checked(self, name, lambda size: get((0, size)))
            else:
                data = get(span)
            cache.put(key, data)
        return data


def _checked(files: StoredFiles | RemoteFiles, name: str, read: Callable[[int], bytes]) -> bytes:
    """Zarr takes a missing chunk for zeros, so only one never written may be "not found"."""
    if (entry := _entries(files).get(name)) is None:
        raise FileNotFoundError(f"{files.location}/{name} is not in the store")
    try:
        data = read(entry.size + 1)  # enough to see that it has grown
    except FileNotFoundError:
        raise DataError(f"the store has lost {name}; run 'egoverse fsck'") from None
    if xxhash.xxh3_128_hexdigest(data) != entry.xxh3:
        raise DataError(f"{name} fails its checksum; run 'egoverse fsck --deep'")
    return data


@lru_cache(maxsize=256)
def _entries(files: StoredFiles | RemoteFiles) -> Mapping[str, Entry]:
    try:
        return Manifest.parse(files.read_manifest(), files.checksum).files
    except FileNotFoundError:
        raise DataError(f"{files.location} is not in the store: withdrawn, or lost") from None
