"""A folder with a video, its calibration, and tables of camera poses, keypoints and spans."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from egoverse.config import Config
from egoverse.embodiments import SIDES
from egoverse.episode import EpisodeWriter, Metadata, keys, video_read
from egoverse.episode.names import composed
from egoverse.errors import DataError
from egoverse.formats import mecka, track_tables
from egoverse.formats.hands import BLOCK_FRAMES, add_hand
from egoverse.formats.lens import Lens
from egoverse.formats.mapping import parse_mapping
from egoverse.formats.source import Recording, counted
from egoverse.formats.spans import read_spans
from egoverse.formats.timeline import Segments, Series, check_overlap
from egoverse.formats.track_tables import Keypoints, Poses, TableFile
from egoverse.geometry import poses
from egoverse.paths import is_dir, is_file

NAME = "tracked_video"
VERSION = 1

_EMBODIMENT = "human_bimanual"
_CALIBRATION = "calibration.yaml"
_OPTIONAL = {
    "frames": TableFile(file="frames.csv"),
    "annotations": TableFile(file="annotations.csv"),
}
_T_AXES_OPENCV = {
    "opencv": poses.IDENTITY,
    "opengl": np.array([0, 0, 0, 0, 1.0, 0, 0]),
    "flu": np.array([0, 0, 0, 0.5, -0.5, 0.5, -0.5]),
}
_CLOCK_ADVICE = "it is from another recording, or its clock needs frames.csv or an offset_s"


class Layout(Config):
    rig: str = ""
    video: str = Field("*", pattern=r"^[^/\\]+$")
    """A pattern that one video in the folder matches."""
    calibration: Lens | None = None
    """For folders without a calibration.yaml of their own."""
    poses: Poses = Poses()
    keypoints: Keypoints = Keypoints()
    frames: TableFile | None = _OPTIONAL["frames"]
    annotations: TableFile | None = _OPTIONAL["annotations"]


def find(path: Path, options: Mapping[str, Any]) -> Iterator[Recording]:
    if not is_dir(path):
        return
    preset, metadata = mecka.preset(path) if is_file(path / mecka.POSES) else ({}, Metadata())
    layout = parse_mapping(Layout, options, preset)
    layout = _as_on_disk(layout, path)
    tables = [layout.poses.file, layout.keypoints.file]
    lost = [name for name in tables if not is_file(path / name)]
    if len(lost) == len(tables):
        return
    if lost:
        raise DataError(f"its table {lost[0]} is missing")
    video = _only_video(path, layout.video)
    changes: dict[str, Any] = {}
    if is_file(path / _CALIBRATION):
        changes["calibration"] = Lens.load(path / _CALIBRATION)
    elif layout.calibration is None:
        raise DataError(f"its {_CALIBRATION} is missing")
    for name in _OPTIONAL:
        if (table := getattr(layout, name)) and is_file(path / table.file):
            tables.append(table.file)
        elif table and name in options:
            raise DataError(f"its table {table.file} is missing")
        else:
            changes[name] = None
    yield Recording(
        NAME,
        path,
        (video.name, *tables),
        recorded_at=video_read.open_video(video).recorded_at,
        embodiment=_EMBODIMENT,
        metadata=replace(metadata, rig=layout.rig),
        options=layout.model_copy(update=changes).model_dump(mode="json"),
    )


def _as_on_disk(layout: Layout, folder: Path) -> Layout:
    """With each table's name spelled as its file's is."""
    tables = {name: t for name, t in layout if isinstance(t, TableFile) and not t.file.isascii()}
    files = {composed(path.name): path.name for path in folder.iterdir()} if tables else {}
    for name, table in tables.items():
        tables[name] = table.model_copy(
            update={"file": files.get(composed(table.file), table.file)}
        )
    return layout.model_copy(update=tables)


def _only_video(folder: Path, pattern: str) -> Path:
    videos = [
        path
        for path in sorted(folder.glob("[!.]*"))
        if path.suffix.lower() in video_read.SUFFIXES
        and (path.name == pattern or fnmatchcase(composed(path.name), composed(pattern)))
    ]
    if not videos:
        raise DataError("its video is missing")
    if len(videos) > 1:
        names = ", ".join(video.name for video in videos[:5])
        raise DataError(f"it has several videos ({names}); name one as `video` in a mapping file")
    return videos[0]


def convert(recording: Recording, out: Path, metadata: Metadata) -> None:
    layout, root = parse_mapping(Layout, recording.options), recording.root
    if (lens := layout.calibration) is None:
        raise DataError("it has no calibration")
    video = video_read.open_video(recording.path)
    times = video.times_s()
    times = (
        track_tables.frame_times(root, layout.frames, len(times))
        if layout.frames
        else times - times[0]
    )
    fps = video_read.usual_rate(times)
    keep = video.is_jpeg and not video.quarter_turns and lens.undistorter(video.size_wh) is None
    size = video.size_wh if keep else video_read.stored_size(video.size_wh)
    with EpisodeWriter(out, _EMBODIMENT, fps, metadata, {keys.FRONT: lens.matrix(size)}) as writer:
        writer.add_times(times - times[0])
        _add_tracks(writer, root, layout, times)
        if table := layout.annotations:
            for span in read_spans(root / table.file, times, fps, table.columns):
                if not span.text:
                    raise DataError(f"{table.file} has a span with no text, at frame {span.start}")
                spaced = span.text.replace("_", " ") if layout.rig == mecka.RIG else span.text
                writer.add_span(replace(span, text=spaced))
        undistort = lens.undistorter(size)
        pictures = (
            (undistort(rgb) for _, rgb in video.frames(size)) if undistort else video.pictures(size)
        )
        for picture in counted(pictures, len(times)):
            writer.add_image(keys.FRONT, picture)


def _add_tracks(writer: EpisodeWriter, root: Path, layout: Layout, times: np.ndarray) -> None:
    worlds, spec = Segments(), layout.keypoints
    if layout.poses.file == mecka.POSES:
        rows = track_tables.egomotion_rows(root, layout.poses, times)
    else:
        rows = track_tables.pose_rows(root, layout.poses, times, worlds)
    head = Series(layout.poses.file, rows, 8, pose=True)
    hands = {s: Series(spec.file, track_tables.hand_rows(root, spec, times, s), 64) for s in SIDES}
    for start in range(0, len(times), BLOCK_FRAMES):
        block = times[start : start + BLOCK_FRAMES]
        T_world_body, resets = worlds.split(head.at(block, writer.fps))
        writer.add_rows(keys.HEAD, poses.compose(T_world_body, _T_AXES_OPENCV[layout.poses.axes]))
        for frame in resets:
            writer.add_break(start + frame)
        for side, series in hands.items():
            values = series.at(block, writer.fps)
            points = values[:, :-1].reshape(len(block), -1, 3)
            if spec.frame == "camera":
                points = poses.apply(T_world_body[:, None], points)
            add_hand(writer, side, points)
            writer.add_rows(f"{side}.obs_confidence", values[:, -1:])
    check_overlap([head], times, _CLOCK_ADVICE)
    check_overlap(hands.values(), times, _CLOCK_ADVICE)
    if head.is_empty:
        raise DataError(f"{head.name} has no rows")
