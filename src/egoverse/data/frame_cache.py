"""Training-size copies of an episode's pictures on local disk, kept between runs."""

import hashlib
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from egoverse.atomic import atomic
from egoverse.data import hand_views
from egoverse.db import cached_frames
from egoverse.episode import Episode, LocalFiles, keys, pictures
from egoverse.errors import UsageError
from egoverse.settings import cache_dir

ENTRY = np.dtype([("offset", "<u8"), ("length", "<u8"), ("name", "<u8")])
"""Where one cached picture lies."""

_QUALITY, _SUBSAMPLING = 90, "420"
_BYTES_PER_PIXEL = 0.4  # a generous estimate for real footage
_DEFAULT_LIMIT_GB = 100


class FrameCache:
    """One file for each episode, camera and size: JPEGs, then their lengths.

    The least recently used files go when the folder passes its limit.
    """

    def __init__(self, size: int, pictures_needed: int) -> None:
        self._size, self._folder = size, cache_dir("frames")
        self._files = LocalFiles(str(self._folder))
        self._limit = _limit_bytes()
        self._until_trim = 0.0
        needed = bytes_needed(size, pictures_needed)
        free = shutil.disk_usage(self._folder).free
        if needed > self._limit or (needed > free and needed > free + self._trim()):
            raise UsageError(
                f"cache=True needs about {needed / 1e9:,.1f} GB in {self._folder}, which may hold "
                f"{self._limit / 1e9:g} GB and has {free / 1e9:,.1f} GB free. Select less, or set "
                "EGOVERSE_FRAME_CACHE_GB or EGOVERSE_CACHE"
            )

    def locate(self, episode: Episode, camera: str) -> np.ndarray:
        """An `ENTRY` for each frame. Makes the copy unless it is there.

        A wrist camera that the episode lacks is cut from its front pictures.
        """
        stored = camera if camera in episode.cameras else keys.FRONT
        episode.picture_locations(stored)  # names a missing file
        stamps = [episode.files.stamp("zarr.json"), episode.picture_stamp(stored)]
        view = camera if camera == stored else (camera, hand_views.VERSION)
        identity = repr((stamps, view, self._size, _QUALITY, _SUBSAMPLING))
        digest = hashlib.blake2b(identity.encode(), digest_size=5).hexdigest()
        name = int(cached_frames.prefix(episode.id) + digest, 16)
        lengths = self._lengths(name, len(episode))
        if lengths is None:
            lengths = self._write(name, episode, camera)
        entries = np.empty(len(episode), ENTRY)
        entries["offset"], entries["length"] = np.cumsum(lengths) - lengths, lengths
        entries["name"] = name
        return entries

    def read(self, entry: tuple[int, ...]) -> bytes:
        """A JPEG. Raises `FileNotFoundError` if its file was removed; `locate` makes it again."""
        offset, length, name = entry
        return self._files.read_range(f"{name:016x}", offset, length)

    def discard(self, entry: tuple[int, ...]) -> None:
        """Remove the file that holds a damaged picture."""
        (self._folder / f"{entry[-1]:016x}").unlink(missing_ok=True)

    def _lengths(self, name: int, frames: int) -> np.ndarray | None:
        """None unless the file is there and whole."""
        path = self._folder / f"{name:016x}"
        try:
            os.utime(path)
            tail, size = self._files.read_tail(path.name, 4 * frames), path.stat().st_size
        except FileNotFoundError:
            return None
        if len(tail) != 4 * frames:
            return None
        lengths = np.frombuffer(tail, "<u4")
        return lengths if lengths.sum() + len(tail) == size else None

    def _write(self, name: int, episode: Episode, camera: str) -> np.ndarray:
        if self._until_trim <= 0:
            self._trim()
            self._until_trim = self._limit / 100
        lengths = np.empty(len(episode), "<u4")
        small: Callable[[int], np.ndarray] = partial(episode.image, camera=camera, size=self._size)
        if camera not in episode.cameras:
            small = hand_views.cutter(episode, camera, self._size)
        with (
            atomic(self._folder / f"{name:016x}", durable=False) as draft,
            draft.open("wb") as file,
        ):
            for frame in range(len(episode)):
                lengths[frame] = file.write(pictures.encode(small(frame), _QUALITY, _SUBSAMPLING))
            file.write(lengths.tobytes())
        self._until_trim -= int(lengths.sum())
        return lengths

    def _trim(self) -> int:
        """Keep the newest files that fit the limit, and return their size."""
        found: list[tuple[int, int, Path]] = []
        for path in self._folder.iterdir():
            with suppress(FileNotFoundError):
                status = path.stat()
                found.append((status.st_mtime_ns, status.st_size, path))
        total = sum(size for _, size, _ in found)
        for _, size, path in sorted(found):
            if total <= self._limit:
                break
            path.unlink(missing_ok=True)
            total -= size
        return total


def bytes_needed(size: int, count: int) -> float:
    return count * size * size * _BYTES_PER_PIXEL


def _limit_bytes() -> float:
    text = os.environ.get("EGOVERSE_FRAME_CACHE_GB") or _DEFAULT_LIMIT_GB
    with suppress(ValueError):
        if float(text) > 0:
            return float(text) * 1e9
    raise UsageError(f"EGOVERSE_FRAME_CACHE_GB must be a number above 0, not {text!r}")
