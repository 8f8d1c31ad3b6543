"""Writing a LeRobot dataset: v3.0, or v2.1, which openpi reads."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from egoverse.episode import Episode, Signal
from egoverse.episode.new_folder import new_folder
from egoverse.episode.video_write import write_video
from egoverse.errors import check_choice
from egoverse.formats import lerobot_columns, lerobot_meta, lerobot_stats
from egoverse.formats.lerobot_columns import IMAGES, VALID
from egoverse.formats.lerobot_index import CHUNK_FILES, PATHS, Index
from egoverse.formats.lerobot_meta import ACTION, STATE
from egoverse.formats.lerobot_plan import Piece, Plan, make_plan
from egoverse.progress import progress

log = logging.getLogger(__name__)

_FILE_S = 300
"""In v3.0, episodes share files of about this length."""
_STAT_STRIDE_PX = 64


def export_lerobot(
    episodes: Iterable[Episode],
    out: str | Path,
    version: str = "v3.0",
    *,
    fps: int | None = None,
    joints: bool = False,
    keep_masked: bool = False,
) -> None:
    """Write episodes of one embodiment into the new folder `out`, all or none.

    An episode is cut at each break and jump in time, since LeRobot's chunks would cross them.
    LeRobot applies no mask, so frames with a missing value are cut out too, unless `keep_masked`.
    """
    check_choice("LeRobot version", version, PATHS)
    lerobot_meta.parquet()  # a missing extra is named before any work
    with new_folder(out) as root:
        plan = make_plan(episodes, fps, joints, keep_masked)
        total = sum(piece.length(plan.fps) for piece in plan.pieces)
        with (
            Index(root, plan, version) as index,
            progress(None, "Exporting", total=total, unit="frame") as bar,
        ):
            writer = _Writer(root, plan, index, lerobot_stats.Pool(total), bar.update)
            for number, pieces in enumerate(_files(plan, version)):
                writer.write_file(number, pieces)
            index.finish(writer.features, writer.pooled_stats(total))
    if keep_masked and writer.masked_rows:
        log.warning(
            "%d of %d actions have a missing value, which repeats the last good one. LeRobot "
            "applies no mask by itself: use the column %s",
            writer.masked_rows,
            total,
            VALID + ACTION,
        )


def _files(plan: Plan, version: str) -> Iterator[list[Piece]]:
    group, seconds = list[Piece](), 0.0
    for piece in plan.pieces:
        if group and (version == "v2.1" or seconds + piece.span_s > _FILE_S):
            yield group
            group, seconds = [], 0.0
        group.append(piece)
        seconds += piece.length(plan.fps) / plan.fps
    yield group


class _Writer:
    def __init__(
        self,
        root: Path,
        plan: Plan,
        index: Index,
        pool: lerobot_stats.Pool,
        tick: Callable[[], Any],
    ) -> None:
        self._root, self._plan, self._index, self._pool, self._tick = root, plan, index, pool, tick
        self._episode: Episode | None = None
        self.features = {
            IMAGES + name: _video_feature(size, plan.fps) for name, size in plan.cameras.items()
        }
        self.masked_rows = 0

    def write_file(self, number: int, pieces: list[Piece]) -> None:
        """One table and one video for each camera."""
        import pyarrow

        chunk, file = divmod(number, CHUNK_FILES)
        place = {
            "chunk_index": chunk,
            "file_index": file,
            "episode_chunk": chunk,
            "episode_index": number,
        }
        data_path, video_path = PATHS[self._index.version]
        with ExitStack() as stack:
            videos = {}
            for camera in self._plan.cameras:
                path = self._root / lerobot_meta.fill(
                    video_path, video_key=IMAGES + camera, **place
                )
                videos[camera] = stack.enter_context(
                    write_video(path, self._plan.fps, keyframe_every=2, durable=False)
                )
            table, shown = None, 0
            for piece in pieces:
                columns = self._write_piece(piece, videos, (chunk, file, shown))
                rows = pyarrow.table({name: _arrow(values) for name, values in columns.items()})
                if table is None:
                    path = self._root / lerobot_meta.fill(data_path, **place)
                    table = stack.enter_context(lerobot_meta.parquet_writer(path, rows.schema))
                table.write_table(rows)
                shown += len(rows)

    def _write_piece(
        self,
        piece: Piece,
        videos: dict[str, Callable[[np.ndarray], None]],
        place: tuple[int, int, int],
    ) -> dict[str, np.ndarray]:
        plan, index = self._plan, self._index
        if self._episode is None or self._episode.files is not piece.files:
            self._episode = piece.open()
        episode = self._episode
        frames, near = piece.frames(episode, plan.fps)
        signals = lerobot_columns.columns(plan, episode, frames, near)
        texts, rows = lerobot_columns.tasks(episode, frames), np.arange(len(frames))
        columns = {name: signal.values for name, signal in signals.items()}
        columns |= {VALID + name: signal.valid for name, signal in signals.items()}
        columns |= {
            "timestamp": (rows / plan.fps).astype(np.float32),
            "frame_index": rows,
            "episode_index": np.full(len(rows), index.episodes),
            "index": index.frames + rows,
            "task_index": np.array([index.task_number(text) for text in texts]),
        }
        columns = {name: values.reshape(len(rows), -1) for name, values in columns.items()}
        for name, values in columns.items():
            names = lerobot_columns.vector_names(plan) if name in (STATE, ACTION) else None
            self.features[name] = {
                "dtype": values.dtype.name,
                "shape": [values.shape[1]],
                "names": names,
            }
        if ACTION in signals:
            used = signals[ACTION].valid[:-1, signals[ACTION].valid.any(axis=0)]
            self.masked_rows += int((~used).any(axis=1).sum())

        # LeRobot normalises every value of these two, so one left out could lie far off the scale.
        masked = signals.keys() - (() if plan.keep_masked else (STATE, ACTION))
        measured = {
            n: _masked(signals[n]) if n in masked else v.astype(np.float64)
            for n, v in columns.items()
        }
        measured |= self._write_pictures(episode, frames, videos)
        stats = {}
        for name, values in measured.items():
            self._pool.add(name, values)
            described = lerobot_stats.describe(values)
            stats[name] = lerobot_stats.as_json(described, len(rows), name.startswith(IMAGES))
        note = lerobot_columns.note(plan, episode, frames)
        index.add(len(rows), list(dict.fromkeys(texts)), place, stats, note)
        return columns

    def _write_pictures(
        self, episode: Episode, frames: np.ndarray, videos: dict[str, Callable[[np.ndarray], None]]
    ) -> dict[str, np.ndarray]:
        """Returns a sample of each camera's pixels, from 0 to 1."""
        pixels: dict[str, list[np.ndarray]] = {camera: [] for camera in videos}
        for row, frame in enumerate(frames.tolist()):
            for camera, size in self._plan.cameras.items():
                rgb = episode.image(frame, camera)
                if rgb.shape[1::-1] != size:
                    rgb = cv2.resize(rgb, size, interpolation=cv2.INTER_AREA)
                videos[camera](rgb)
                if row % 16 == 0:
                    offset = (row // 16 * 23 + _STAT_STRIDE_PX // 2) % min(_STAT_STRIDE_PX, *size)
                    grid = rgb[offset::_STAT_STRIDE_PX, offset::_STAT_STRIDE_PX]
                    pixels[camera].append(grid.reshape(-1, 3) / np.float32(255))
            self._tick()
        return {IMAGES + camera: np.concatenate(sample) for camera, sample in pixels.items()}

    def pooled_stats(self, total: int) -> dict[str, Any]:
        return {
            name: lerobot_stats.as_json(self._pool.describe(name), total, name.startswith(IMAGES))
            for name in self.features
        }


def _masked(signal: Signal) -> np.ndarray:
    values, valid = signal
    return np.where(np.repeat(valid, values.shape[1] // valid.shape[1], axis=1), values, np.nan)


def _arrow(values: np.ndarray) -> Any:
    import pyarrow

    flat, width = pyarrow.array(values.ravel()), values.shape[1]
    return flat if width == 1 else pyarrow.FixedSizeListArray.from_arrays(flat, width)


def _video_feature(size_wh: tuple[int, int], fps: int) -> dict[str, Any]:
    width, height = size_wh
    facts = {"height": height, "width": width, "codec": "h264", "pix_fmt": "yuv420p"}
    facts |= {"fps": fps, "channels": 3, "is_depth_map": False}
    return {
        "dtype": "video",
        "shape": [height, width, 3],
        "names": ["height", "width", "channels"],
        "info": {f"video.{name}": value for name, value in facts.items()} | {"has_audio": False},
    }
