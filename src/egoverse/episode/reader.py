"""One episode, read in place."""

import math
import os
from functools import cached_property
from types import TracebackType
from typing import Any

import numpy as np

from egoverse.embodiments import Embodiment
from egoverse.episode import attributes, calibration, keys, pictures, plausible, variants
from egoverse.episode.files import Files, LocalFiles
from egoverse.episode.json_text import parse_json
from egoverse.episode.keys import FRONT
from egoverse.episode.metadata import Metadata, Span
from egoverse.episode.published_masks import published_masks
from egoverse.episode.signal import Signal, hold, measured
from egoverse.episode.zarr_read import MAX_ARRAY_BYTES, ZarrArray, read_item
from egoverse.errors import DataError, UsageError, nearest
from egoverse.paths import user_path

_TRUSTED_FRAMES = 100_000
"""An array of zeros needs no file, so a greater length is believed only if the pictures show it."""


class EpisodeError(DataError):
    """A fault of a stored episode. The message names the episode."""


class NoCameraPoseError(EpisodeError):
    """The episode is whole, but was recorded without a head pose or extrinsics."""


class blame:
    """A context that gives each `DataError` inside it the episode and the part at fault."""

    __slots__ = ("_episode_id", "_part")

    def __init__(self, episode_id: str, part: str = "") -> None:
        self._episode_id, self._part = episode_id, part

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        if isinstance(error, DataError) and not isinstance(error, EpisodeError):
            where = f", {self._part}" if self._part else ""
            raise EpisodeError(f"episode {self._episode_id}{where}: {error}") from None


def episode_id(location: str | os.PathLike[str]) -> str:
    """The id that an episode's folder name gives it."""
    return os.fspath(location).rstrip("/").rpartition("/")[2].removesuffix(".zarr")


def open_episode(
    source: str | os.PathLike[str] | Files, *, as_stored: bool = False, turn_left_palm: bool = False
) -> "Episode":
    """Open an episode's folder, of any published variant. Arrays are read on first use.

    `as_stored` turns off the conversion to our conventions. `turn_left_palm` turns the left hand
    half around its fingers, as some of the published training configs do for Mecka's episodes; it
    leaves alone an episode that is known to come from another rig.
    """
    if isinstance(source, str | os.PathLike):
        source = LocalFiles(os.path.abspath(user_path(source)))  # noqa: PTH100
    return Episode(source, episode_id(source.location), as_stored, turn_left_palm)


class Episode:
    """Signals, pictures, calibration and annotations, cut to the episode's length.

    `episode[key]` is an array with a row for each frame. Where `episode.valid(key)` is false, the
    row repeats the last good one.
    """

    def __init__(
        self, files: Files, id: str, as_stored: bool = False, turn_left_palm: bool = False
    ) -> None:
        self.files, self.id = files, id
        self.as_stored, self.turn_left_palm = as_stored, turn_left_palm
        with blame(id):
            self.attrs = attributes.read_attributes(files)
        self.num_frames = int(self.attrs["total_frames"])
        self.fps: float = self.attrs.get("fps", 30)
        self.embodiment = Embodiment.parse(self.attrs["embodiment"])
        self.features: dict[str, dict[str, Any]] = self.attrs["features"]
        self.is_ours = keys.FORMAT_ATTRIBUTE in self.attrs
        self._stored: dict[str, Signal] = {}
        self._signals: dict[str, Signal] = {}
        self._locations: dict[str, np.ndarray] = {}
        self._sizes: dict[str, int] = {}

    def __repr__(self) -> str:
        return f"<Episode {self.id}: {self.embodiment.name}, {self.num_frames} frames>"

    def __len__(self) -> int:
        return self.num_frames

    def __contains__(self, key: str) -> bool:
        return self.source_key(key) in self.features

    def __getitem__(self, key: str) -> np.ndarray:
        return self.signal(key).values

    @cached_property
    def metadata(self) -> Metadata:
        return attributes.to_metadata(self.attrs)

    @cached_property
    def keys(self) -> tuple[str, ...]:
        """The numeric signals."""
        names = []
        for key, feature in self.features.items():
            side, name = keys.split(key)
            if side and name == "gripper" and not self.as_stored:
                names += [f"{side}.obs_gripper", f"{side}.cmd_gripper"]
            elif feature.get("dtype") not in ("jpeg", "json") and not key.startswith(keys.VALID):
                names.append(key)
        return tuple(dict.fromkeys(names))

    @cached_property
    def cameras(self) -> tuple[str, ...]:
        """Names such as `front_1` and `left_wrist`."""
        names = [key for key, feature in self.features.items() if feature.get("dtype") == "jpeg"]
        return tuple(key.removeprefix(keys.IMAGES) for key in names if key.startswith(keys.IMAGES))

    def signal(self, key: str) -> Signal:
        """A key's values, read-only, and its mask."""
        key = self.source_key(key)
        if self.as_stored:
            return self.stored(key)
        if key not in self._signals:
            stored = plausible.mask_faults(self, key, self.stored(key))
            signal = variants.convert(self, key, Signal(hold(key, stored), stored.valid))
            self._signals[key] = _frozen(signal)
        return self._signals[key]

    def valid(self, key: str) -> np.ndarray:
        """(T,): the frames in which `key` was measured; for keypoints, any of them."""
        return np.asarray(self.signal(key).valid.reshape(self.num_frames, -1).any(axis=1))

    def keypoints(self, side: str) -> Signal:
        """(T, 21, 3) points in the world, and a (T, 21) mask."""
        values, valid = self.signal(f"{side}.obs_keypoints")
        return Signal(values.reshape(*valid.shape, 3), valid)

    def stored(self, key: str) -> Signal:
        """A key's values exactly as on disk, and its mask."""
        if key not in self._stored:
            with blame(self.id, key):
                values = self.numbers(key)
                self._stored[key] = _frozen(Signal(values, self._find_valid(key, values)))
        return self._stored[key]

    @cached_property
    def times_s(self) -> np.ndarray:
        """Each frame's time since the first: from the timestamps where present, else `fps`."""
        if keys.TIMESTAMPS not in self.features:
            return np.arange(self.num_frames) / self.fps
        with blame(self.id, keys.TIMESTAMPS):
            stamps = self.numbers(keys.TIMESTAMPS).ravel()
            stamps = stamps.astype(np.float64 if stamps.dtype.kind == "f" else np.int64)
            if not (np.abs(stamps, dtype=np.float64) < 9e18).all():
                raise DataError("some of its values are not times")
            times = (stamps - stamps[0]) / 1e9
            if len(backward := np.flatnonzero(~(np.diff(times) >= 0))):
                raise DataError(f"time runs backwards at frame {backward[0] + 1}")
            if len(times) > 1 and times[-1] < 1e-2 * (len(times) - 1) / self.fps:
                raise DataError(f"{len(times)} frames span {times[-1]:g} s: lost, or not in ns")
        return times

    @property
    def duration_s(self) -> float:
        """The length of the footage, without any jumps in time."""
        return self.num_frames / self.fps

    @cached_property
    def breaks(self) -> tuple[int, ...]:
        """The frames at which tracking restarted or a new demonstration begins."""
        breaks = self.attrs.get(keys.FORMAT_ATTRIBUTE, {}).get("breaks", [])
        if not isinstance(breaks, list) or not all(
            type(frame) is int and 0 < frame < self.num_frames for frame in breaks
        ):
            raise EpisodeError(f"episode {self.id}: the breaks {breaks!r:.200} are not its frames")
        return tuple(sorted(set(breaks)))

    @cached_property
    def annotations(self) -> tuple[Span, ...]:
        """Language spans. They may overlap, leave gaps or be empty."""
        if keys.ANNOTATIONS not in self.features:
            return ()
        with blame(self.id, keys.ANNOTATIONS):
            return tuple(map(self._span, self._array(keys.ANNOTATIONS).read_items()))

    def intrinsics(self, camera: str = FRONT) -> np.ndarray | None:
        """The 3 x 3 matrix for the stored pictures, or None for an uncalibrated camera."""
        with blame(self.id, f"camera {camera}"):
            size = self.image_size(camera)
            return calibration.intrinsics(self.attrs, self.embodiment, camera, size)

    def camera_pose(self, side: str) -> Signal:
        """(T, 7): the front camera's pose in the frame that this side's poses are in."""
        if keys.HEAD in self.features:
            return self.signal(keys.HEAD)
        lacks = f"episode {self.id}: it has no"
        if self.embodiment.is_human:
            raise NoCameraPoseError(f"{lacks} {keys.HEAD}, so its hands have no camera frame")
        with blame(self.id):
            pose = calibration.extrinsics(self.attrs, self.embodiment, side)
        if pose is None:
            raise NoCameraPoseError(f"{lacks} extrinsics to put its {side} arm in the camera frame")
        return Signal(np.broadcast_to(pose, (self.num_frames, 7)), np.ones(self.num_frames, bool))

    def image_size(self, camera: str = FRONT) -> tuple[int, int]:
        """Width and height of the stored pictures."""
        with blame(self.id, key := self._image_key(camera)):
            match self.features[key].get("shape"):
                case [int(height), int(width), _]:
                    return pictures.check_size(width, height)
            return pictures.jpeg_size(self.jpeg(0, camera))

    def picture_locations(self, camera: str) -> np.ndarray:
        """Where each frame's JPEG lies, for `zarr_read.read_item`."""
        if camera not in self._locations:
            key = self._image_key(camera)
            with blame(self.id, key):
                self._locations[camera] = self._array(key).locate(self.num_frames)
        return self._locations[camera]

    def picture_stamp(self, camera: str) -> str:
        """Text that changes when the camera's pictures do."""
        return self._array(self._image_key(camera)).stamp()

    def jpeg(self, frame: int, camera: str = FRONT) -> bytes:
        if not 0 <= frame < self.num_frames:
            raise IndexError(f"episode {self.id} has frames 0 to {len(self) - 1}, not {frame}")
        key, location = keys.IMAGES + camera, self.picture_locations(camera)[frame].item()
        with blame(self.id, f"{key}, frame {frame}"):
            return bytes(read_item(self.files, key, location))

    def image(self, frame: int, camera: str = FRONT, size: int | None = None) -> np.ndarray:
        """H x W x 3 RGB; with `size`, the whole picture as a square."""
        with blame(self.id, f"{keys.IMAGES}{camera}, frame {frame}"):
            return pictures.decode(self.jpeg(frame, camera), size)

    def _array(self, key: str) -> ZarrArray:
        return ZarrArray(self.files, key, complete=self.is_ours)

    def _image_key(self, camera: str) -> str:
        if camera not in self.cameras:
            have = nearest(camera, self.cameras)
            raise UsageError(f"episode {self.id} has no camera {camera!r}; it has {have}")
        return keys.IMAGES + camera

    def source_key(self, key: str) -> str:
        """The oldest robot episodes have one gripper key for both roles."""
        side, name = keys.split(key)
        single = name in ("obs_gripper", "cmd_gripper") and key not in self.features
        return f"{side}.gripper" if single and f"{side}.gripper" in self.features else key

    def numbers(self, key: str) -> np.ndarray:
        """A key's values, read anew and with no mask."""
        if key not in self.features:
            raise UsageError(f"episode {self.id} has no {key!r}; it has {nearest(key, self.keys)}")
        if self.num_frames > _TRUSTED_FRAMES and FRONT in self.cameras:
            self.picture_locations(FRONT)
        with blame(self.id, key):
            return self._read_array(key)

    def _read_array(self, key: str) -> np.ndarray:
        array, width = self._array(key), keys.info(key).width
        if width and math.prod(array.shape[1:]) != width:
            raise DataError(f"its rows have shape {array.shape[1:]}, not {width} values")
        others = sum(self._sizes.values()) - self._sizes.get(key, 0)
        values = array.read(self.num_frames, MAX_ARRAY_BYTES - others)
        self._sizes[key] = values.nbytes
        if keys.info(key).kind != "other" and values.dtype not in (np.float32, np.float64):
            values = values.astype(np.float64)
        scalar = key in (keys.TIMESTAMPS, keys.FRAME_VALID)
        return values.reshape(self.num_frames, width) if width and not scalar else values

    def _find_valid(self, key: str, values: np.ndarray) -> np.ndarray:
        valid = measured(key, values)
        masks = []
        if keys.VALID + key in self.features:
            masks.append(self.numbers(keys.VALID + key).astype(bool))
        if keys.FRAME_VALID in self.features and keys.info(key).kind != "other":
            masks.append(self.numbers(keys.FRAME_VALID).astype(bool).ravel())
        if not self.is_ours:
            masks += published_masks(self, key, values)
        for mask in masks:
            if mask.shape not in (valid.shape, valid.shape[:1]):
                raise DataError(f"its validity array has shape {mask.shape}, not {valid.shape}")
            valid = (valid.T & mask.T).T
        return valid

    def _span(self, item: bytes) -> Span:
        try:
            entry = parse_json(item)
            text, start, end = entry.pop("text"), entry.pop("start_idx"), entry.pop("end_idx")
            start, end = int(start), int(end)
        except (ValueError, KeyError, TypeError, AttributeError):
            raise DataError(f"{item!r:.100} is not text with a start_idx and an end_idx") from None
        if not self.as_stored:
            end += self.embodiment.rig == "scale"  # that converter wrote inclusive ends
            start = min(max(start, 0), self.num_frames)
            end = min(max(end, start), self.num_frames)
        return Span("" if text is None else str(text), start, end, entry)


def _frozen(signal: Signal) -> Signal:
    for part in signal:
        part.flags.writeable = False
    return signal
