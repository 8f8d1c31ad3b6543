"""Checking that an episode is whole and follows the format."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from egoverse.episode import keys
from egoverse.episode.reader import Episode
from egoverse.episode.runs import frame_ranges
from egoverse.errors import EgoVerseError
from egoverse.progress import progress

_MAX_PICTURE_FAULTS = 5


@dataclass(frozen=True)
class Finding:
    """An error makes an episode unusable. A warning is something that its user should know."""

    severity: Literal["error", "warning"]
    check: str
    message: str
    key: str = ""
    frames: tuple[tuple[int, int], ...] = ()
    """Half-open ranges."""


def check_format(episode: Episode, *, decode: bool = True) -> list[Finding]:
    """Read every array and, with `decode`, every picture."""
    checks: list[Callable[[], Iterator[Finding]]] = [
        partial(_check_contents, episode),
        partial(_check_time, episode),
        *(partial(_check_signal, episode, key) for key in episode.keys),
        *(partial(_check_camera, episode, camera, decode) for camera in episode.cameras),
        *(partial(_check_side, episode, side) for side in episode.embodiment.sides),
    ]
    findings: list[Finding] = []
    for check in checks:
        try:
            findings.extend(check())
        except EgoVerseError as error:
            findings.append(_fault(episode, error))
    return list(dict.fromkeys(findings))


def _fault(episode: Episode, error: Exception, frame: int | None = None) -> Finding:
    message = str(error).removeprefix(f"episode {episode.id}").lstrip(",: ")
    return Finding(
        "error", "format", message, frames=() if frame is None else ((frame, frame + 1),)
    )


def _check_contents(episode: Episode) -> Iterator[Finding]:
    if keys.FRONT not in episode.cameras:
        yield Finding("error", "format", "it has no images.front_1")
    elif episode.intrinsics() is None:
        yield Finding("warning", "calibration", "the front camera has no intrinsics")
    if not any(f"{side}.obs_ee_pose" in episode for side in episode.embodiment.sides):
        yield Finding("warning", "format", "it has no hand or tool poses, so it gives no samples")
    for span in episode.annotations:
        if span.start == span.end:
            yield Finding("warning", "annotations", f"the span {span.text!r} covers no frame")


def _check_time(episode: Episode) -> Iterator[Finding]:
    _ = episode.breaks
    steps = np.diff(episode.times_s)
    if len(steps) and not 0.8 < (usual := float(np.median(steps))) * episode.fps < 1.25:
        message = f"frames are {usual:.4f} s apart, which contradicts {episode.fps:g} fps"
        yield Finding("warning", "time", message, keys.TIMESTAMPS)


def _check_signal(episode: Episode, key: str) -> Iterator[Finding]:
    episode.signal(key)
    if keys.info(key).kind == "pose":
        values, valid = episode.stored(key)
        odd = valid & (np.abs(np.linalg.norm(values[:, 3:].astype(float), axis=1) - 1) > 1e-2)
        if odd.any():
            message = f"{key}: {odd.sum()} quaternions are not of unit length"
            yield Finding("error", "format", message, key, frame_ranges(odd))
        if not valid.any():
            message = (
                f"{key}: no frame has a value; either it was never tracked or its file is lost"
            )
            yield Finding("error" if key == keys.HEAD else "warning", "missing", message, key)
    elif key.endswith("gripper") and not episode.is_ours:
        values, valid = episode.stored(episode.source_key(key))
        tool = key.removesuffix("gripper") + "ee_pose"
        if not values.any() and (valid.any() or (tool in episode and episode.valid(tool).any())):
            closed = "either it never opened or both of the gripper's files are lost"
            why = closed if valid.any() else "its file may be lost, so it is masked"
            yield Finding("warning", "missing", f"{key}: every value is 0; {why}", key)


def _check_side(episode: Episode, side: str) -> Iterator[Finding]:
    if f"{side}.obs_ee_pose" in episode:
        try:
            episode.camera_pose(side)
        except EgoVerseError as error:
            recorded = keys.HEAD in episode or episode.attrs.get("extrinsics")
            message = _fault(episode, error).message
            yield Finding("error" if recorded else "warning", "calibration", message)


def _check_camera(episode: Episode, camera: str, decode: bool) -> Iterator[Finding]:
    episode.picture_locations(camera)
    width, height = episode.image_size(camera)
    faults = 0
    frames = range(len(episode)) if decode else (0, len(episode) - 1)
    for frame in progress(frames, f"Decoding {camera}", unit="frame") if decode else frames:
        try:
            shape = episode.image(frame, camera).shape
            if shape != (height, width, 3):
                raise EgoVerseError(
                    f"{keys.IMAGES}{camera}, frame {frame}: the picture is "
                    f"{shape[1]} x {shape[0]}, but the features say {width} x {height}"
                )
        except EgoVerseError as error:
            yield _fault(episode, error, frame)
            faults += 1
            if faults == _MAX_PICTURE_FAULTS:
                break
    episode.intrinsics(camera)
