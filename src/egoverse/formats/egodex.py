"""Apple's EgoDex: `<task>/<n>.hdf5` with tracked joints, beside the video `<n>.mp4`."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from egoverse.embodiments import SIDES
from egoverse.episode import EpisodeWriter, Metadata, Span, calibration, keys
from egoverse.episode.names import slug
from egoverse.episode.video_read import open_video, stored_size
from egoverse.errors import DataError
from egoverse.formats import hdf5
from egoverse.formats.hands import BLOCK_FRAMES, add_hand
from egoverse.formats.source import Recording, counted
from egoverse.geometry import cameras, poses
from egoverse.paths import is_file

if TYPE_CHECKING:
    import h5py

NAME = "egodex"
VERSION = 1

_FPS = 30
_EMBODIMENT = "human_bimanual"
_CAMERA = "transforms/camera"
JOINTS = (
    "Hand",
    *(
        finger + joint
        for finger in ("Thumb", "IndexFinger", "MiddleFinger", "RingFinger", "LittleFinger")
        for joint in ("Knuckle", "IntermediateBase", "IntermediateTip", "Tip")
    ),
)


def find(path: Path, options: Mapping[str, Any]) -> Iterator[Recording]:
    if path.suffix.lower() not in hdf5.SUFFIXES or not is_file(path):
        return
    with hdf5.open_hdf5(path) as file:
        if _CAMERA not in file:
            return
        metadata = _metadata(file.attrs, path.parent.name)
    video = path.with_suffix(".mp4")
    if not is_file(video):
        raise DataError(f"its video {video.name} is missing")
    try:  # the capture session's start, whose time zone is not stated
        moment = datetime.strptime(metadata.recording, "%Y-%m-%d_%H-%M-%S").replace(tzinfo=UTC)
    except ValueError:
        moment = None
    yield Recording(NAME, path.parent, (path.name, video.name), "", moment, _EMBODIMENT, metadata)


def convert(recording: Recording, out: Path, metadata: Metadata) -> None:
    video = open_video(recording.root / recording.files[1])
    size = stored_size(video.size_wh)
    with hdf5.open_hdf5(recording.path) as file:
        head = _rows(file, _CAMERA, None, (4, 4))
        if (shown := len(video.times_s())) != len(head):
            raise DataError(
                f"unequal lengths: {video.path.name} has {shown} frames, "
                f"but {recording.path.name} has {len(head)} poses"
            )
        K = calibration.check_intrinsics(hdf5.numbers(file, "camera/intrinsic")[:4])
        intrinsics = {keys.FRONT: cameras.rescale(K, video.size_wh, size)}
        with EpisodeWriter(out, _EMBODIMENT, _FPS, metadata, intrinsics) as writer:
            for start in range(0, len(head), BLOCK_FRAMES):
                writer.add_rows(keys.HEAD, _camera_poses(head[start : start + BLOCK_FRAMES], start))
            for side in SIDES:
                _add_side(writer, file, side, len(head))
            for picture in counted(video.pictures(size), len(head)):
                writer.add_image(keys.FRONT, picture)
            if instruction := _instruction(file.attrs):
                writer.add_span(Span(instruction, 0, len(head)))


def _camera_poses(T: np.ndarray, start: int) -> np.ndarray:
    """NaN where the matrix holds no rotation at all."""
    with np.errstate(all="ignore"):
        T = T.astype(np.float64)
        R = T[:, :3, :3]
        lost = ~R.any(axis=(1, 2)) | ~np.isfinite(T).all(axis=(1, 2))
        rigid = (np.abs(R @ R.mT - np.eye(3)).max(axis=(1, 2)) < 0.05) & (np.linalg.det(R) > 0)
    if len(odd := np.flatnonzero(~rigid & ~lost)):
        raise DataError(f"{_CAMERA} is not a rigid transform at frame {start + odd[0]}")
    T[lost] = np.eye(4)
    return np.where(lost[:, None], np.nan, poses.from_matrix(T))


def _add_side(writer: EpisodeWriter, file: "h5py.File", side: str, frames: int) -> None:
    def joints(group: str, shape: tuple[int, ...]) -> list["h5py.Dataset"]:
        return [_rows(file, f"{group}/{side}{joint}", frames, shape) for joint in JOINTS]

    transforms = joints("transforms", (4, 4))
    confidences = joints("confidences", ()) if "confidences" in file else None
    for start in range(0, frames, BLOCK_FRAMES):
        block, detected = slice(start, start + BLOCK_FRAMES), None
        if confidences:
            confidence = np.stack([rows[block] for rows in confidences], axis=1)
            writer.add_rows(f"{side}.obs_confidence", confidence)
            detected = confidence > 0  # no higher: fingertips fall to 0.2 in an honest grasp
        points = np.stack([rows[block][:, :3, 3] for rows in transforms], axis=1)
        add_hand(writer, side, points, detected)


def _rows(
    file: "h5py.File", name: str, frames: int | None, shape: tuple[int, ...]
) -> "h5py.Dataset":
    rows = hdf5.dataset(file, name)
    if rows.shape[1:] != shape or rows.dtype.kind != "f":
        raise DataError(f"{name} has rows of {rows.shape[1:]} {rows.dtype}, not {shape} floats")
    if frames not in (None, len(rows)):
        raise DataError(f"unequal lengths: {_CAMERA} has {frames} rows, but {name} has {len(rows)}")
    return rows


def _text(value: Any) -> str:
    text = (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip()
    return "" if text == "None" else text


def _instruction(attrs: Mapping[str, Any]) -> str:
    backward = (
        _text(attrs.get("llm_type")) == "reversible"
        and _text(attrs.get("which_llm_description")) == "2"
    )
    names = ("llm_description2", "description2") if backward else ("llm_description", "description")
    return next(filter(None, (_text(attrs.get(name)) for name in names)), "")


def _metadata(attrs: Mapping[str, Any], folder: str) -> Metadata:
    task = _text(attrs.get("task")) or folder
    return Metadata(
        task=slug(task.lower()),
        task_description=_instruction(attrs),
        lab="egodex",
        scene=_text(attrs.get("environment")),
        objects=tuple(filter(None, map(_text, np.ravel(attrs.get("llm_objects", ()))))),
        rig="vision_pro",
        license="CC BY-NC-ND 4.0",
        recording=_text(attrs.get("session_name")).removesuffix(".mov"),
    )
