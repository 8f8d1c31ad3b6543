"""A LeRobot dataset, v2.1 or v3.0: one recording for each of its episodes."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from egoverse.config import Config
from egoverse.episode import Metadata, Span, attributes
from egoverse.episode.video_read import open_video, stored_size
from egoverse.episode.zarr_read import MAX_ROWS
from egoverse.errors import DataError, UsageError, nearest
from egoverse.formats import lerobot_meta, mapped, robot_layouts
from egoverse.formats.columns import Block, RobotMapping
from egoverse.formats.hands import BLOCK_FRAMES
from egoverse.formats.lerobot_meta import ACTION, STATE, Listed, reading
from egoverse.formats.mapping import MAPPING_FILE
from egoverse.formats.source import Recording, Unreadable
from egoverse.paths import is_dir, is_file

NAME = "lerobot"
VERSION = 1

log = logging.getLogger(__name__)

_UNMAPPED = "lerobot."
_BOOKKEEPING = ("timestamp", "frame_index", "episode_index", "index", "task_index")


class Plan(Config):
    """All that conversion needs from the dataset's metadata, which changes as it grows."""

    mapping: RobotMapping
    length: int = Field(le=MAX_ROWS)
    tasks: dict[int, str]
    videos: dict[str, tuple[int, Annotated[float, Field(ge=0, lt=1e7)]]]
    """By feature: which of the recording's files, and where the episode starts in it."""
    spans: list[tuple[str, int, int, dict[str, Any]]] | None = None
    """From our own exports. Otherwise each run of one task is a span."""


class _Said(Config):
    metadata: Metadata


def find(path: Path, options: Mapping[str, Any]) -> Iterator[Recording | Unreadable]:
    if not is_dir(path) or (info := lerobot_meta.read_info(path)) is None:
        return
    lacking: dict[int, str] = {}
    with reading("its metadata"):
        notes = lerobot_meta.read_notes(path)
        mapping = _mapping(info, options, next(iter(notes.values()))["mapping"] if notes else None)
        if any(key.startswith(_UNMAPPED) for key in mapping.signals):
            log.warning(
                "%s: its columns are kept under their own names. To train on it, say in %s "
                "which of them hold the poses",
                path.name,
                MAPPING_FILE,
            )
        videos = [
            key for key in mapping.cameras.values() if info["features"][key]["dtype"] == "video"
        ]
        count = 0
        for count, listed in enumerate(lerobot_meta.list_episodes(path, info, videos), 1):  # noqa: B007
            files = (listed.data, *(file for file, _ in listed.videos.values()))
            if lost := [name for name in files if not is_file(path / name)]:
                lacking[listed.index] = lost[0]
            elif notes is None:
                yield _recording(path, files, listed, mapping, None)
            elif note := notes.get(listed.index):
                yield _recording(
                    path, files, listed, _mapping(info, options, note["mapping"]), note
                )
            else:
                raise DataError(f"{lerobot_meta.OURS} has no line for episode {listed.index}")
        if not count or count < info.get("total_episodes", 0):
            total = info.get("total_episodes", 0)
            yield Unreadable(path, f"it counts {total} episodes, but meta/episodes lists {count}")
    if lacking:
        shown = ", ".join(map(str, islice(lacking, 10))) + ", ..." * (len(lacking) > 10)
        first = next(iter(lacking.values()))
        kind = "video" if first.endswith(".mp4") else "file"
        reason = f"it lists episodes that it lacks ({shown}): the {kind} {first} is missing"
        yield Unreadable(path, reason)


def _mapping(info: Mapping[str, Any], options: Mapping[str, Any], ours: Any) -> RobotMapping:
    features = info["features"]
    cameras = robot_layouts.name_cameras(
        key
        for key, feature in features.items()
        if feature["dtype"] in ("video", "image")
        and not (feature.get("info") or {}).get("is_depth_map")
    )
    if not cameras:
        raise DataError("it has no camera")
    family, width = str(info.get("robot_type") or "robot"), features.get(STATE, {}).get("shape")
    preset: dict[str, Any] = {"embodiment": family}
    if "signals" not in options and family == "aloha" and width == [14]:
        action = ACTION if ACTION in features else None
        preset = robot_layouts.own_rig(robot_layouts.aloha(STATE, action, 14, cameras), options)
    elif "signals" not in options:
        preset["signals"] = {
            _UNMAPPED + key: key
            for key, feature in features.items()
            if feature["dtype"].startswith(("float", "int", "uint", "bool"))
            and key not in _BOOKKEEPING
            and attributes.is_key(key)
        }
    preset |= {"cameras": cameras, "fps": info["fps"], "times": "timestamp"}
    mapping = mapped.resolve(options, ours or preset)
    for name in (*mapping.cameras.values(), *mapping.arrays):
        if name not in features:
            raise UsageError(f"the dataset has no {name!r}; nearest: {nearest(name, features)}")
    return mapping


def _recording(
    root: Path, files: tuple[str, ...], listed: Listed, mapping: RobotMapping, note: Any
) -> Recording:
    values = {
        "mapping": mapping,
        "length": listed.length,
        "tasks": listed.tasks,
        "videos": {key: (files.index(file), start) for key, (file, start) in listed.videos.items()},
        "spans": note and note["spans"],
    }
    plan = Plan.parse(values, f"the metadata of episode {listed.index}")
    metadata = Metadata(
        task_description=next(iter(plan.tasks.values()), ""), rig=mapping.embodiment
    )
    if note:
        metadata = _Said.parse({"metadata": note["metadata"]}, lerobot_meta.OURS).metadata
    options = plan.model_dump(mode="json", exclude_defaults=True)
    return Recording(NAME, root, files, str(listed.index), metadata=metadata, options=options)


def convert(recording: Recording, out: Path, metadata: Metadata) -> None:
    plan = Plan.parse(recording.options, "the episode's plan")
    tasks = [block["task_index"].ravel() for block in _blocks(recording, ["task_index"])]
    if (rows := sum(map(len, tasks))) != plan.length or not rows:
        raise DataError(
            f"unequal lengths: episode {recording.part} is listed with {plan.length} frames, "
            f"but {recording.files[0]} holds {rows} of them"
        )
    footage = {
        camera: _video(recording, plan, key) if key in plan.videos else _images(recording, key)
        for camera, key in plan.mapping.cameras.items()
    }
    spans = _task_spans(plan, np.concatenate(tasks)) if plan.spans is None else plan.spans
    mapped.write_episode(
        out,
        plan.mapping,
        metadata,
        lambda: _blocks(recording, plan.mapping.arrays),
        footage,
        [Span(*span) for span in spans],
    )


def _task_spans(plan: Plan, tasks: np.ndarray) -> list[tuple[str, int, int, dict[str, Any]]]:
    starts = np.flatnonzero(np.diff(tasks, prepend=-1)).tolist()
    runs = zip(starts, [*starts[1:], len(tasks)], strict=True)
    return [(plan.tasks[tasks[a]], a, b, {}) for a, b in runs if tasks[a] in plan.tasks]


def _batches(recording: Recording, names: Sequence[str], rows: int) -> Iterator[Any]:
    """The episode's rows of these columns. Its file may hold other episodes too."""
    index, total = int(recording.part), 0
    with lerobot_meta.open_parquet(recording.root, recording.files[0]) as file:
        if lost := [name for name in names if name not in file.schema_arrow.names]:
            raise DataError(f"{recording.files[0]} has no column {lost[0]!r}")
        column, groups = [c.path for c in file.schema].index("episode_index"), []
        for group in range(file.num_row_groups):
            seen = file.metadata.row_group(group).column(column).statistics
            if seen is None or not seen.has_min_max or seen.min <= index <= seen.max:
                groups.append(group)
        wanted = list({*names, "episode_index"})
        lerobot_meta.check_size(file, recording.files[0], groups, wanted)
        for batch in file.iter_batches(rows, groups, wanted, use_threads=False) if groups else ():
            own = np.flatnonzero(_numbers(batch["episode_index"], "episode_index") == index)
            if (total := total + len(own)) > MAX_ROWS:
                raise DataError(f"episode {index} has over {MAX_ROWS:,} rows")
            if len(own):
                yield batch.slice(own[0], own[-1] + 1 - own[0])
            elif total:
                return


def _blocks(recording: Recording, names: Sequence[str]) -> Iterator[Block]:
    for batch in _batches(recording, names, BLOCK_FRAMES):
        with reading(recording.files[0]):
            block = {name: _numbers(batch[name], name).reshape(len(batch), -1) for name in names}
        yield block


def _numbers(column: Any, name: str) -> np.ndarray:
    column = getattr(column, "storage", column)
    while hasattr(column, "value_lengths"):
        if column.null_count or len(column.value_lengths().unique()) > 1:
            raise ValueError(f"the rows of {name} differ in length")
        column = column.flatten()
    values = column.to_numpy(zero_copy_only=False)
    if values.dtype.kind not in "biuf" or not values.size:
        raise ValueError(f"{name} does not hold numbers")
    return values


def _images(recording: Recording, key: str) -> Iterator[bytes]:
    for batch in _batches(recording, [key], 16):
        for image in batch[key].to_pylist():
            if not isinstance(image, dict) or not image.get("bytes"):
                raise DataError(f"the pictures of {key} are not stored in {recording.files[0]}")
            yield image["bytes"]


def _video(recording: Recording, plan: Plan, key: str) -> Iterator[np.ndarray]:
    """The frame at each row's timestamp. A file with one frame for each row is taken in order."""
    (file, start_s), slack_s = plan.videos[key], 0.5 / (plan.mapping.fps or 30)
    video = open_video(recording.root / recording.files[file])
    size = stored_size(video.size_wh)
    if not start_s and len(video.times_s()) == plan.length:
        yield from (rgb for _, rgb in video.frames(size))
        return
    stamps = [block["timestamp"].ravel() for block in _blocks(recording, ["timestamp"])]
    wanted = start_s + np.concatenate(stamps, dtype=np.float64)
    if not (np.abs(wanted) < 1e7).all():
        raise DataError("some of its rows have no times")
    frames = chain(video.frames(size, wanted[0] - slack_s), repeat((np.inf, np.empty(0))))
    (time_s, rgb), following = next(frames), next(frames)
    for row, wanted_s in enumerate(wanted):
        while abs(following[0] - wanted_s) < abs(time_s - wanted_s):
            (time_s, rgb), following = following, next(frames)
        if not abs(time_s - wanted_s) <= slack_s:
            raise DataError(
                f"unequal lengths: episode {recording.part} has {plan.length} rows, but "
                f"{recording.files[file]} has {row} frames from {start_s:g} s on, "
                f"and none at {wanted_s:.3f} s"
            )
        yield rgb
