"""The list of an episode's files with their checksums.

Zarr reads a lost chunk file as zeros, so only such a list can show that a copy is whole.
"""

import hashlib
import json
import os
from array import array
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import xxhash

from egoverse.errors import DataError

VERSION = 1
MAX_BYTES = 64 << 20
"""Of a manifest or a head. No more of one is read."""
EPISODES = "episodes"
"""The store's folder of processed episodes."""


class Entry(NamedTuple):
    size: int
    sha256: str
    xxh3: str = ""
    """For checking a transfer, which SHA-256 would slow to half its rate."""
    etag: str = ""
    """For a file in somebody else's bucket, whose checksums are not known."""


def measure(path: str | Path) -> Entry:
    strong, fast = hashlib.sha256(), xxhash.xxh3_128()
    with Path(path).open("rb") as file:
        while block := file.read(1 << 18):
            strong.update(block)
            fast.update(block)
        return Entry(file.tell(), strong.hexdigest(), fast.hexdigest())


def digest_of(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def file_names(folder: str | Path, prefix: str = "") -> list[str]:
    """Every file below `folder`, in order, without hidden ones such as `.DS_Store`."""
    names = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name[0] == ".":
                continue
            if entry.is_dir():
                names += file_names(entry.path, f"{prefix}{entry.name}/")
            else:
                names.append(prefix + entry.name)
    return sorted(names)


def stamp(folder: str | Path, names: Iterable[str]) -> str:
    """Text that changes when any of these files is written or removed."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            found = [os.stat(name, dir_fd=descriptor) for name in names]
        finally:
            os.close(descriptor)
    except (FileNotFoundError, NotADirectoryError):
        return ""
    facts = [status.st_size for status in found] + [status.st_mtime_ns for status in found]
    return hashlib.sha256(array("q", facts)).hexdigest()[:24]


def check_names(names: Iterable[str]) -> None:
    """Names that others wrote must stay inside the folder that they are copied to."""
    for name in names:
        parts = (text := name.encode(errors="replace")).split(b"/")
        if {b"", b".", b".."} & set(parts) or b"\0" in text:
            raise DataError(f"{name!r:.200} is not the name of a file inside a folder")
        if len(text) > 255 and (len(text) > 1000 or max(map(len, parts)) > 255):
            raise DataError(f"{name!r:.80} is too long for the name of a file")


@dataclass(frozen=True)
class Manifest:
    files: Mapping[str, Entry]
    preview: Entry | None = None

    @classmethod
    def of(cls, folder: Path) -> Self:
        return cls({name: measure(folder / name) for name in file_names(folder)})

    @classmethod
    def parse(cls, data: bytes, checksum: str = "") -> Self:
        """With the catalog's `checksum`, only the manifest that has it."""
        try:
            stored = json.loads(data)
            if stored["version"] != VERSION:
                raise ValueError(f"version {stored['version']!r} needs a newer egoverse")
            check_names(stored["files"])
            files = {name: _entry(*entry) for name, entry in stored["files"].items()}
            manifest = cls(files, None if stored["preview"] is None else _entry(*stored["preview"]))
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise DataError(f"its manifest cannot be read: {error!s:.200}") from None
        if checksum and manifest.checksum != checksum:
            raise DataError("its manifest in the store does not match the catalog's checksum")
        return manifest

    def dump(self) -> bytes:
        files = {name: entry[:3] for name, entry in self.files.items()}
        preview = self.preview and self.preview[:3]
        return json.dumps({"version": VERSION, "files": files, "preview": preview}).encode()

    @property
    def checksum(self) -> str:
        """Of the episode's files, without its preview."""
        return digest_of({name: entry.sha256 for name, entry in self.files.items()})

    @property
    def digest(self) -> str:
        """Of all that it says. It names the revision's folder."""
        return digest_of(self.dump().decode())[:16]

    @property
    def size(self) -> int:
        return sum(entry.size for entry in self.files.values())


def _entry(size: int, sha256: str, xxh3: str) -> Entry:
    if type(size) is not int or size < 0 or len(sha256 + xxh3) != 96 or type(xxh3) is not str:
        raise ValueError("it lists a file without a size and two checksums")
    return Entry(size, sha256, xxh3)


def manifest_key(episode_key: str) -> str:
    return episode_key.rpartition("/")[0] + "/manifest.json"


def revision_folder(key: str) -> str:
    """`episodes/<id>/<revision's digest>`."""
    return "/".join(key.split("/")[:3])
