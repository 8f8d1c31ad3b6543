"""Samples by frame number, from any number of episodes, at a cost that does not grow with them.

The first sample from an episode reads its poses and its pictures' offsets, converts them, and
writes a row for each frame to a scratch file. Every sample then takes one read of that file and one
read for each picture. Memory holds a few numbers an episode, and no file stays open but that one.
"""

import logging
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from egoverse.data import contacts as contact_points
from egoverse.data import texts, threads
from egoverse.data.frame_cache import ENTRY, FrameCache
from egoverse.data.hand_views import can_cut
from egoverse.data.motion import Motion
from egoverse.data.scratch import Scratch
from egoverse.db import Selection
from egoverse.embodiments import Embodiment
from egoverse.episode import Episode, EpisodeError, keys, pictures
from egoverse.episode.reader import blame
from egoverse.episode.zarr_read import LOCATION, read_item
from egoverse.errors import DataError, UsageError
from egoverse.progress import progress

log = logging.getLogger(__name__)

Batch = dict[str, Any]
"""Samples stacked along a first axis. `episode` and texts are lists; the rest are tensors."""


_NO_CAMERA = 2**63
_EAGER_EPISODES, _EAGER_FRAMES = 20_000, 10_000_000
_REPORTED_EMPTY = 20


class Window(NamedTuple):
    """The scratch rows from a sample's frame to the end of its chunk."""

    episode: int
    frame: int
    usable: bool
    """Whether any of its actions is valid."""
    rows: bytes


class SampleReader:
    """Frames are numbered through the selection's episodes, in order."""

    def __init__(
        self,
        selection: Selection,
        motion: Motion,
        cameras: tuple[str, ...],
        image_size: int | None,
        *,
        cache: bool,
        mask_images: bool,
        language: bool = False,
        contacts: bool = False,
        hand_views: bool = False,
        **conventions: bool,
    ) -> None:
        """With `mask_images`, an episode may lack a camera. `conventions` are `Episode`'s."""
        self.selection, self.motion = selection, motion
        self.cameras, self.image_size, self.remote = cameras, image_size, selection.remote
        self.ids = selection.column("episode_hash")
        self.bounds = np.concatenate([[0], np.cumsum(selection.column("num_frames"))])
        self._conventions, self._mask_images = conventions, mask_images
        self._hand_views, self._cache = hand_views, None
        if cache and cameras and image_size:
            self._cache = FrameCache(image_size, len(self) * len(cameras))
        self._texts = texts.Texts(self.bounds) if language else None
        self._row = np.dtype(
            [
                ("motion", "<f4", (motion.width,)),
                ("pictures", ENTRY if self._cache else LOCATION, (len(cameras),)),
                ("texts", texts.PLACE, (len(texts.KEYS) * language,)),
                ("contacts", "<f4", contact_points.SHAPE if contacts else (0,)),
                ("usable", "<u4"),
            ]
        )
        # The scratch file starts with each episode's `rows_needed`, which is 0 until it is written.
        self._scratch = Scratch()
        self._rows_at = 4 * len(selection)
        self._needed = [0] * len(selection)
        self._empty = 0

    def __getstate__(self) -> dict[str, Any]:
        """A copy's scratch file may be a new one."""
        return vars(self) | {"_needed": [0] * len(self._needed)}

    def __len__(self) -> int:
        return int(self.bounds[-1])

    def open(self, episode: int) -> Episode:
        return Episode(self.selection.files(episode), str(self.ids[episode]), **self._conventions)

    def prepare(self) -> None:
        """Index every episode now, so that faults show at once, where that is quick or asked for.

        A remote or very large selection is indexed as it is read instead.
        """
        count = len(self.selection)
        quick = count <= _EAGER_EPISODES and len(self) <= _EAGER_FRAMES
        if self.remote or not (quick or self._cache):
            return
        depth = (os.cpu_count() or 1) if self._cache else 0
        what = "Caching frames" if self._cache else "Reading poses"
        for _ in progress(threads.ahead(self._rows_needed, range(count), depth), what, total=count):
            pass

    def windows(self, indices: np.ndarray) -> list[Window]:
        episodes = np.searchsorted(self.bounds, indices, "right") - 1
        frames, left = indices - self.bounds[episodes], self.bounds[episodes + 1] - indices
        columns = (column.tolist() for column in (indices, episodes, frames, left))
        return self._map(self._window, *columns)

    def motion_of(self, windows: Sequence[Window]) -> dict[str, np.ndarray]:
        size = self._row.itemsize
        table = np.frombuffer(b"".join([window.rows for window in windows]), "<f4")
        starts = np.cumsum([0, *(len(window.rows) // size for window in windows)])
        return self.motion.cut(table.reshape(-1, size // 4), starts)

    def batch(self, windows: Sequence[Window]) -> Batch:
        batch: Batch = {}
        heads = b"".join([window.rows[: self._row.itemsize] for window in windows])
        rows = np.frombuffer(heads, self._row)
        places = rows["pictures"]
        for camera, column in zip(self.cameras, places.T, strict=True):
            images = self._images(camera, windows, column.tolist())
            batch[keys.IMAGES + camera] = torch.from_numpy(images.transpose(0, 3, 1, 2))
        batch |= {key: torch.from_numpy(array) for key, array in self.motion_of(windows).items()}
        if self._mask_images:
            batch["image_mask"] = torch.from_numpy(places["offset"] != _NO_CAMERA)
        if self._texts:
            episodes = [window.episode for window in windows]
            for key, column in zip(texts.KEYS, rows["texts"].T, strict=True):
                batch[key] = self._texts.read(episodes, column)
        if rows["contacts"].size:
            batch[contact_points.KEY] = torch.from_numpy(rows["contacts"].copy())
        batch["episode"] = [str(self.ids[window.episode]) for window in windows]
        batch["frame"] = torch.tensor([window.frame for window in windows])
        return batch

    def _map[R](self, work: Callable[..., R], *items: Iterable[Any]) -> list[R]:
        return list((threads.requests().map if self.remote else map)(work, *items))

    def _window(self, index: int, episode: int, frame: int, left: int) -> Window:
        size = self._row.itemsize
        count = min(self._rows_needed(episode), left)
        rows = self._scratch.read(self._rows_at + index * size, count * size)
        return Window(episode, frame, rows[size - 4] != 0, rows)

    def _rows_needed(self, episode: int) -> int:
        if not self._needed[episode]:
            with threads.lock_for(episode):
                stored = int.from_bytes(self._scratch.read(4 * episode, 4), "little")
                self._needed[episode] = stored or self._index(episode)
        return self._needed[episode]

    def _index(self, number: int) -> int:
        """Write an episode's rows. Two processes may both do so: they write the same bytes."""
        episode = self.open(number)
        start, end = self.bounds[number : number + 2].tolist()
        if len(episode) != end - start:
            raise EpisodeError(
                f"episode {episode.id} has {len(episode)} frames, but its row says {end - start}"
            )
        listed = Embodiment.parse(self.selection.column("embodiment")[number])
        if episode.embodiment.family != listed.family:
            raise EpisodeError(
                f"episode {episode.id} is {episode.embodiment.name}, but its row says {listed.name}"
            )
        rows = np.zeros(len(episode), self._row)
        table = rows.view("<f4").reshape(len(rows), -1)
        rows["usable"] = usable = self.motion.lay(episode, table)
        if not usable.any():
            self._report_empty(episode)
        for camera, places in zip(self.cameras, rows["pictures"].T, strict=True):
            if camera not in episode.cameras and not (
                self._hand_views and can_cut(episode, camera)
            ):
                if not self._mask_images:
                    raise UsageError(
                        f"episode {episode.id} has no camera {camera!r}. Name the cameras that "
                        "all episodes have, or set mask_cameras=True"
                    )
                places["offset"] = _NO_CAMERA
            elif self._cache:
                places[:] = self._cache.locate(episode, camera)
            else:
                places[:] = episode.picture_locations(camera)
        if self._texts:
            self._texts.lay(number, episode, self._task(number, episode), rows["texts"])
        if rows["contacts"].size:
            rows["contacts"] = contact_points.next_contacts(episode)
        needed = self.motion.rows_needed(episode)
        self._scratch.write(self._rows_at + start * self._row.itemsize, rows.tobytes())
        self._scratch.write(4 * number, needed.to_bytes(4, "little"))
        return needed

    def _task(self, number: int, episode: Episode) -> str:
        """The catalog's description before the episode's own, and then the task's name."""
        listed, own = self.selection.column, episode.metadata
        name = (listed("task")[number] or own.task).replace("_", " ")
        return listed("task_description")[number] or own.task_description or name

    def _report_empty(self, episode: Episode) -> None:
        self._empty += 1
        if self._empty <= _REPORTED_EMPTY:
            last = "; further such episodes are not listed" * (self._empty == _REPORTED_EMPTY)
            why = self.motion.why_empty(episode)
            log.warning("episode %s gives no samples: %s%s", episode.id, why, last)

    def _images(
        self, camera: str, windows: Sequence[Window], places: list[tuple[int, ...]]
    ) -> np.ndarray:
        size = self.image_size
        jpegs = self._map(self._jpeg, [camera] * len(windows), windows, places)
        images = np.empty((len(windows), size or 0, size or 0, 3), np.uint8)
        for i, (window, jpeg) in enumerate(zip(windows, jpegs, strict=True)):
            if jpeg is None:
                images[i] = 0
                continue
            try:
                image = pictures.decode(jpeg, size, images[i] if size else None)
            except DataError:
                with self._blame(camera, window):
                    if self._cache is None:
                        raise
                    self._cache.discard(places[i])
                    pictures.decode(self._cached_again(camera, window), size, images[i])
                continue
            if size is None:
                if not images.size:
                    images = np.zeros((len(windows), *image.shape), np.uint8)
                if image.shape != images.shape[1:]:
                    raise UsageError(
                        f"episode {self.ids[window.episode]} has pictures of {image.shape}, and "
                        f"others in its batch {images.shape[1:]}; set image_size"
                    )
                images[i] = image
        return images

    def _jpeg(
        self, camera: str, window: Window, place: tuple[int, ...]
    ) -> bytes | memoryview | None:
        if place[0] == _NO_CAMERA:
            return None
        if self._cache is None:
            with self._blame(camera, window):
                return read_item(self.selection.files(window.episode), keys.IMAGES + camera, place)
        try:
            return self._cache.read(place)
        except FileNotFoundError:  # another run made room, or the user cleared the cache
            return self._cached_again(camera, window)

    def _cached_again(self, camera: str, window: Window) -> bytes:
        assert self._cache
        entries = self._cache.locate(self.open(window.episode), camera)
        return self._cache.read(entries[window.frame].item())

    def _blame(self, camera: str, window: Window) -> blame:
        return blame(str(self.ids[window.episode]), f"{keys.IMAGES}{camera}, frame {window.frame}")
