"""Writing an episode in the latest published form, streaming and atomically."""

import json
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from egoverse.atomic import atomic
from egoverse.embodiments import Embodiment
from egoverse.episode import attributes, calibration, keys, pictures, variants
from egoverse.episode.attributes import MAX_FPS, MIN_FPS
from egoverse.episode.column import Column
from egoverse.episode.jpeg_tags import strip_tags
from egoverse.episode.metadata import Metadata, Span
from egoverse.episode.names import composed
from egoverse.episode.reader import Episode, blame, episode_id
from egoverse.episode.video_write import write_video
from egoverse.episode.zarr_read import MAX_ROWS, MAX_SPANS
from egoverse.episode.zarr_write import ShardWriter
from egoverse.errors import DataError, UsageError
from egoverse.paths import exists, user_path
from egoverse.progress import progress


def preview_path(episode: Path) -> Path:
    """The MP4 beside an episode's folder."""
    return episode.with_name(f"{episode_id(episode)}.mp4")


def write_preview(episode: Episode, path: Path) -> None:
    """Make the preview of an episode that lacks one."""
    with write_video(path, episode.fps) as append:
        for frame in progress(range(len(episode)), "Making a preview", unit="frame"):
            append(episode.image(frame))


@dataclass
class _Camera:
    shard: ShardWriter
    size_wh: tuple[int, int]


@dataclass(eq=False)
class EpisodeWriter:
    """A context manager: the episode appears at `path` when the block ends without an error.

    Give values in our conventions, and NaN for what was not measured. Memory does not grow with
    the episode's length. `metadata`, `intrinsics` and `extrinsics` may be set until the end.

        with EpisodeWriter("out.zarr", "human_bimanual", 30, intrinsics={"front_1": K}) as writer:
            for rgb, head, left in recording:
                writer.add_frame(
                    {"images.front_1": rgb, "obs_head_pose": head, "left.obs_ee_pose": left}
                )
    """

    path: str | os.PathLike[str]
    embodiment: str
    fps: float
    metadata: Metadata = field(default_factory=Metadata)
    intrinsics: Mapping[str, ArrayLike] = field(default_factory=dict)
    """A 3 x 3 matrix for each calibrated camera, at the stored size."""
    extrinsics: Mapping[str, ArrayLike] = field(default_factory=dict)
    """For a robot with a fixed camera: 4 x 4 `T_base_camera` by arm, or by `front_1` for both."""
    preview: bool = True
    """Whether to write the front camera as an MP4 beside the episode."""
    durable: bool = True
    """False skips waiting for the disk, for an episode that is about to be copied elsewhere."""

    def __enter__(self) -> Self:
        self._path = user_path(self.path)
        self._id = episode_id(self._path)
        self._embodiment = Embodiment.parse(self.embodiment)
        if not self._embodiment.family:
            raise UsageError("an episode needs an embodiment, such as 'human_bimanual'")
        if not MIN_FPS <= self.fps <= MAX_FPS:
            raise UsageError(f"fps must be from {MIN_FPS} to {MAX_FPS}, not {self.fps}")
        for path in (self._path, preview_path(self._path))[: 1 + self.preview]:
            if exists(path):
                raise UsageError(
                    f"{path} already exists and would be overwritten; use another name"
                )
        with blame(self._id):
            self._calibration()
        self._cameras: dict[str, _Camera] = {}
        self._columns: dict[str, Column] = {}
        self._spans: list[Span] = []
        self._breaks: set[int] = set()
        self._last_stamp = -np.inf
        with ExitStack() as stack:
            stack.callback(self._drop_lone_preview)
            self._draft = stack.enter_context(atomic(self._path, durable=self.durable))
            self._draft.mkdir()
            self._show: Callable[[np.ndarray], None] | None = None
            if self.preview:
                video = write_video(preview_path(self._path), self.fps, durable=self.durable)
                self._show = stack.enter_context(video)
            self._stack = stack.pop_all()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        if error is not None:
            self._stack.__exit__(kind, error, trace)
            return
        with self._stack, blame(self._id):
            self._finish()

    @property
    def num_frames(self) -> int:
        """How many front pictures were added."""
        return self._cameras[keys.FRONT].shard.rows if keys.FRONT in self._cameras else 0

    def add_frame(self, values: Mapping[str, Any], time_s: float | None = None) -> None:
        """Append one row to each key. An `images.*` value is H x W x 3 RGB, or JPEG bytes."""
        for key, value in values.items():
            if key.startswith(keys.IMAGES):
                self.add_image(key.removeprefix(keys.IMAGES), value)
            else:
                self.add_rows(key, np.asarray(value)[None])
        if time_s is not None:
            self.add_times([time_s])

    def add_image(self, camera: str, image: np.ndarray | bytes) -> None:
        """Append an H x W x 3 RGB picture, or a JPEG, which is stored without its tags."""
        camera = composed(camera)
        known, key = self._cameras.get(camera), keys.IMAGES + camera
        with blame(self._id, f"{key}, frame {known.shard.rows if known else 0}"):
            if not isinstance(image, np.ndarray):
                jpeg = strip_tags(bytes(image))
            elif image.dtype == np.uint8 and image.ndim == 3 and image.shape[2] == 3:
                jpeg = pictures.encode(image)
            else:
                raise DataError(
                    f"a picture must be H x W x 3 uint8, not {image.shape} {image.dtype}"
                )
            size = pictures.jpeg_size(jpeg)
            if known is None:
                known = self._cameras[camera] = _Camera(ShardWriter(self._folder(key)), size)
                self._stack.callback(known.shard.close)
            if size != known.size_wh:
                raise DataError(f"the picture size changes from {known.size_wh} to {size}")
            if self._show and camera == keys.FRONT:
                self._show(image if isinstance(image, np.ndarray) else pictures.decode(jpeg))
            known.shard.add_items([jpeg])

    def add_rows(self, key: str, rows: ArrayLike, valid: ArrayLike | None = None) -> None:
        """Append any number of rows to one key. `valid` is (N,), or (N, 21) for keypoints."""
        with blame(self._id, key := composed(key)):
            if key not in self._columns:
                eva = variants.is_eva_tool(self._embodiment.family, key)
                column = Column(key, self._folder(key), variants.eva_to_disk if eva else None)
                self._columns[key] = column
                self._stack.callback(column.close)
            self._columns[key].append(np.asarray(rows), valid)
            if key == keys.TIMESTAMPS and np.size(rows):
                self._check_order(np.ravel(rows))

    def add_times(self, times_s: ArrayLike) -> None:
        """Append frame times, on any clock. Without them, frames are 1 / fps apart."""
        stamps = np.asarray(times_s, np.float64) * 1e9
        if not (np.abs(stamps) < 9e18).all():
            raise DataError(f"episode {self._id}: frame times must be finite, and in seconds")
        self.add_rows(keys.TIMESTAMPS, np.round(stamps).astype(np.int64))

    def add_span(self, span: Span) -> None:
        if not 0 <= span.start <= span.end:
            raise DataError(f"episode {self._id}: {span} starts before frame 0 or after its end")
        self._spans.append(span)

    def add_break(self, frame: int) -> None:
        """Mark a tracker reset or a new demonstration at `frame`. No action chunk crosses it."""
        self._breaks.add(int(frame))

    def _drop_lone_preview(self) -> None:
        """It appears a moment before the episode, and would stand in the way of another try."""
        if self.preview and not exists(self._path):
            preview_path(self._path).unlink(missing_ok=True)

    def _check_order(self, stamps: np.ndarray) -> None:
        if stamps[0] < self._last_stamp or (stamps[1:] < stamps[:-1]).any():
            raise DataError("time runs backwards")
        self._last_stamp = stamps[-1]

    def _folder(self, key: str) -> Path:
        if not attributes.is_key(key) or key == keys.ANNOTATIONS or key.startswith(keys.VALID):
            raise UsageError(f"{key!r} cannot name an array of an episode")
        return self._draft / key

    def _calibration(self) -> dict[str, Any]:
        intrinsics = {
            composed(camera): np.pad(calibration.check_intrinsics(K), ((0, 0), (0, 1))).tolist()
            for camera, K in self.intrinsics.items()
        }
        extrinsics = {
            name: calibration.check_extrinsics(T).tolist() for name, T in self.extrinsics.items()
        }
        return {"intrinsics": intrinsics or None, "extrinsics": extrinsics or None}

    def _finish(self) -> None:
        frames = self.num_frames
        if not 0 < frames <= MAX_ROWS:
            raise DataError(f"it needs 1 to {MAX_ROWS:,} frames of images.front_1, not {frames}")
        lengths = {keys.IMAGES + name: camera.shard.rows for name, camera in self._cameras.items()}
        lengths |= {key: column.rows for key, column in self._columns.items()}
        if odd := [f"{key} has {rows}" for key, rows in lengths.items() if rows != frames]:
            raise DataError(f"unequal lengths: {frames} front pictures, but {', '.join(odd)}")

        features: dict[str, Any] = {}
        for column in self._columns.values():
            features |= column.finish()
        for name, camera in self._cameras.items():
            camera.shard.finish(pad=True)
            features[keys.IMAGES + name] = {
                "dtype": "jpeg",
                "shape": [*reversed(camera.size_wh), 3],
                "names": ["height", "width", "channel"],
            }
        spans = (
            replace(s, start=min(s.start, frames), end=min(s.end, frames)) for s in self._spans
        )
        features[keys.ANNOTATIONS] = write_annotations(self._draft, spans)
        breaks = sorted(frame for frame in self._breaks if 0 < frame < frames)
        attrs = {
            "embodiment": self._embodiment.family + (self._embodiment.arms or "_bimanual"),
            "total_frames": frames,
            "fps": int(self.fps) if self.fps % 1 == 0 else float(self.fps),
            "features": features,
            **self._calibration(),
            **attributes.from_metadata(self.metadata, self._id, breaks),
        }
        group = {"attributes": attrs, "zarr_format": 3, "node_type": "group"}
        (self._draft / "zarr.json").write_text(json.dumps(group, default=_plain))


def write_annotations(episode: Path, spans: Iterable[Span]) -> dict[str, Any]:
    """Write the annotations array of an episode's folder, and return its feature."""
    entries = [
        {**span.extra, "text": span.text, "start_idx": int(span.start), "end_idx": int(span.end)}
        for span in spans
    ]
    if len(entries) > MAX_SPANS:
        raise DataError(f"its {len(entries):,} spans are past the limit of {MAX_SPANS:,}")
    with closing(ShardWriter(episode / keys.ANNOTATIONS)) as shard:
        if entries:
            compact: dict[str, Any] = {"separators": (",", ":"), "ensure_ascii": False}
            texts = (json.dumps(entry, default=_plain, **compact) for entry in entries)
            shard.add_items([text.encode(errors="backslashreplace") for text in texts])
        shard.finish()
    return {"dtype": "json", "shape": [len(entries)], "names": ["json"], "format": "annotation_v1"}


def _plain(value: Any) -> Any:
    """Metadata that JSON lacks a type for, which must not cost the recording at its very end."""
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)
