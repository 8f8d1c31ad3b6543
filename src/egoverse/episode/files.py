"""Where an episode's bytes come from."""

import os
import stat
from dataclasses import dataclass
from typing import Protocol

from egoverse.errors import DataError

MAX_JSON_MIB, MAX_FILE_MIB = 16, 2000
"""For a file that is read whole."""


class Files(Protocol):
    """The files of one episode, by relative name. Implementations can be pickled.

    A file that does not exist raises `FileNotFoundError`.
    """

    @property
    def location(self) -> str:
        """The episode's path or address, for messages."""

    def read(self, name: str) -> bytes: ...

    def read_range(self, name: str, start: int, length: int) -> bytes:
        """Up to `length` bytes from `start`."""

    def read_tail(self, name: str, length: int) -> bytes:
        """The last `length` bytes, or the whole of a shorter file."""

    def stamp(self, name: str) -> str:
        """Text that changes when the file does: the key for anything derived from it."""


@dataclass(frozen=True, slots=True)
class LocalFiles:
    """An episode's folder. It calls `os` directly, as every training sample passes through here."""

    location: str

    def read(self, name: str) -> bytes:
        descriptor, size = self._open(name)
        try:
            if size >> 20 >= (limit := MAX_JSON_MIB if name.endswith(".json") else MAX_FILE_MIB):
                raise DataError(f"{name} is past the limit of {limit} MiB")
            return os.pread(descriptor, size, 0)
        finally:
            os.close(descriptor)

    def read_range(self, name: str, start: int, length: int) -> bytes:
        descriptor, _ = self._open(name)
        try:
            return os.pread(descriptor, length, start)
        finally:
            os.close(descriptor)

    def read_tail(self, name: str, length: int) -> bytes:
        descriptor, size = self._open(name)
        try:
            return os.pread(descriptor, min(size, length), max(size - length, 0))
        finally:
            os.close(descriptor)

    def stamp(self, name: str) -> str:
        status = os.stat(f"{self.location}/{name}")  # noqa: PTH116
        return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{self.location}/{name}"

    def _open(self, name: str) -> tuple[int, int]:
        """A descriptor, and the file's size."""
        descriptor = os.open(f"{self.location}/{name}", os.O_RDONLY | os.O_NONBLOCK)
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            os.close(descriptor)
            raise DataError(f"{name} is not a file")
        return descriptor, status.st_size
