"""Project Aria glasses, Gen 1 and Gen 2: a VRS file, with MPS output or on-device tracking."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from egoverse.embodiments import SIDES
from egoverse.episode import EpisodeWriter, Metadata, Signal, keys, variants
from egoverse.episode.video_read import usual_rate
from egoverse.errors import DataError
from egoverse.formats import aria_mps, aria_vrs
from egoverse.formats.aria_mps import GAZE, HANDS, SLAM
from egoverse.formats.hands import BLOCK_FRAMES, add_hand
from egoverse.formats.source import Recording, Unreadable, Waiting, counted, time_in_name
from egoverse.formats.timeline import Segments, Series, check_overlap
from egoverse.geometry import poses
from egoverse.paths import is_file

NAME = "aria"
VERSION = 1

_EMBODIMENT = "human_bimanual"
_PROBES_PER_BLOCK = 20
_MAX_PROBE_S = 0.12
_TURNING_RAD_S = 0.1


def find(path: Path, options: Mapping[str, Any]) -> Iterator[Recording]:
    if path.suffix.lower() != ".vrs" or not is_file(path):
        return
    vrs = aria_vrs.Vrs(path)
    recording = Recording(
        NAME,
        path.parent,
        (path.name,),
        recorded_at=time_in_name(path) or vrs.recorded_at,
        embodiment=_EMBODIMENT,
        metadata=Metadata(rig=f"aria_gen{vrs.generation}"),
        options={"on_device": vrs.has_poses},
    )
    yield _with_mps(recording)


def _with_mps(recording: Recording) -> Recording:
    found = aria_mps.find_files(recording.path).values()
    names = (path.relative_to(recording.root).as_posix() for path in found)
    return replace(recording, files=(recording.files[0], *names))


def _mps_files(recording: Recording) -> dict[str, Path]:
    paths = [recording.root / name for name in recording.files[1:]]
    return {f: path for f, names in aria_mps.FILES.items() for path in paths if path.name in names}


def waits_for(recording: Recording) -> str:
    tracked = recording.options.get("on_device") or SLAM in _mps_files(recording)
    return "" if tracked else aria_mps.PROGRAM


def run_step(batch: Sequence[Recording]) -> list[Recording | Waiting | Unreadable]:
    trouble = aria_mps.request([recording.path for recording in batch])
    return [_outcome(recording, trouble) for recording in batch]


def _outcome(recording: Recording, trouble: str) -> Recording | Waiting | Unreadable:
    """Each recording is judged by its own files, since a batch can end half done."""
    vrs = recording.path
    if failure := aria_mps.failure(vrs, SLAM):
        return Unreadable(vrs, f"MPS could not track the head: its status is {failure}")
    found = aria_mps.find_files(vrs)
    for feature in (SLAM, HANDS):
        done = feature in found and aria_mps.status(vrs, feature)
        if not done and not aria_mps.failure(vrs, feature):
            return Waiting(trouble or f"MPS has not delivered {feature}")
    if GAZE in found and not aria_mps.status(vrs, GAZE):
        found[GAZE].unlink()  # a download that was cut short
    return _with_mps(recording)


def convert(recording: Recording, out: Path, metadata: Metadata) -> None:
    vrs, mps = aria_vrs.Vrs(recording.path), _mps_files(recording)
    if SLAM not in mps and not vrs.has_poses:
        raise DataError(
            f"{recording.path.name} has no trajectory; `egoverse worker` asks MPS for one, or put "
            f"the folder {aria_mps.output_folder(recording.path).name} beside it"
        )
    stamps = vrs.stamps_ns()
    times = stamps / 1e9
    fps = usual_rate(times)
    fps = round(fps) if abs(fps - round(fps)) < 0.01 * fps else fps
    tracking = {
        f: "mps" if f in mps else "on_device" for f in (SLAM, HANDS) if f in mps or vrs.has_poses
    }
    metadata = replace(metadata, extra={**metadata.extra, "tracking": tracking})
    with EpisodeWriter(out, _EMBODIMENT, fps, metadata, {keys.FRONT: aria_vrs.K}) as writer:
        writer.add_rows(keys.TIMESTAMPS, stamps)
        _add_tracks(writer, vrs, mps, times)
        for rgb in map(vrs.rectifier(), counted(vrs.raw_pictures(), len(times))):
            writer.add_image(keys.FRONT, rgb)


def _add_tracks(
    writer: EpisodeWriter, vrs: aria_vrs.Vrs, mps: Mapping[str, Path], times: np.ndarray
) -> None:
    def name(feature: str) -> str:
        return mps[feature].name if feature in mps else f"the on-device {feature}"

    worlds, T_device_camera = Segments(), vrs.T_device_camera
    rows = aria_mps.pose_rows(mps[SLAM], worlds) if SLAM in mps else vrs.pose_rows(worlds)
    series = {SLAM: Series(name(SLAM), rows, 8, pose=True)}
    if HANDS in mps or vrs.has_hands:
        rows = aria_mps.hand_rows(mps[HANDS]) if HANDS in mps else vrs.hand_rows()
        series[HANDS] = Series(name(HANDS), map(_mark_lost, rows), 128)
    if GAZE in mps or vrs.has_gaze:
        rows = aria_mps.gaze_rows(mps[GAZE]) if GAZE in mps else vrs.gaze_rows()
        series[GAZE] = Series(name(GAZE), rows, 3)

    agreed: list[bool] = []
    for start in range(0, len(times), BLOCK_FRAMES):
        shown = times[start : start + BLOCK_FRAMES]
        block = {feature: s.at(shown, writer.fps) for feature, s in series.items()}
        T_world_device, resets = worlds.split(block[SLAM])
        if SLAM in mps:
            agreed += _turns_agree(vrs, shown, T_world_device)
        writer.add_rows(keys.HEAD, poses.compose(T_world_device, T_device_camera))
        for frame in resets:
            writer.add_break(start + frame)
        if HANDS in block:
            _add_hands(writer, T_world_device, block[HANDS])
        if GAZE in block:
            writer.add_rows("obs_eye_gaze", block[GAZE])
    for feature in mps:
        check_overlap([series[feature]], times, "it is from another recording")
    if len(agreed) >= 3 and sum(agreed) < len(agreed) / 2:
        raise DataError(
            f"{name(SLAM)} turns as the gyroscope does at only {sum(agreed)} of {len(agreed)} "
            "moments: it is from another recording"
        )
    if series[SLAM].is_empty:
        raise DataError(f"{series[SLAM].name} has no rows")


def _turns_agree(vrs: aria_vrs.Vrs, times: np.ndarray, T_world_device: np.ndarray) -> list[bool]:
    """At some moments when either shows a turn: whether the trajectory follows the gyroscope.

    Device clocks start near zero, so times alone cannot tell two recordings apart.
    """
    steps = np.diff(times)
    usable = np.flatnonzero((steps > 0) & (steps < _MAX_PROBE_S))
    at = usable[:: max(len(usable) // _PROBES_PER_BLOCK, 1)]
    turns = poses.compose(poses.inverse(T_world_device[at]), T_world_device[at + 1])[:, 3:]
    tracked = 2 * np.sign(turns[:, :1]) * turns[:, 1:] / steps[at, None]
    within = times[at, None] + steps[at, None] * np.array([1, 3, 5]) / 6
    measured = vrs.angular_velocity(within.ravel()).reshape(-1, 3, 3).mean(axis=1)
    speed = np.linalg.norm([tracked, measured], axis=2).max(axis=0)
    close = np.linalg.norm(tracked - measured, axis=1) < speed / 2
    return close[speed > _TURNING_RAD_S].tolist()


def _mark_lost(rows: np.ndarray) -> np.ndarray:
    hands = rows[:, 1:].reshape(len(rows), 2, 64)
    return np.c_[rows[:, 0], np.where(hands[..., :1] >= 0, hands, np.nan).reshape(len(rows), -1)]


def _add_hands(writer: EpisodeWriter, T_world_device: np.ndarray, rows: np.ndarray) -> None:
    for side, hand in zip(SIDES, np.split(rows, 2, axis=1), strict=True):
        landmarks = poses.apply(T_world_device[:, None], hand[:, 1:].reshape(len(hand), -1, 3))
        seen = np.isfinite(landmarks).all(axis=2)
        add_hand(writer, side, *variants.aria_to_mano(Signal(landmarks, seen)))
        writer.add_rows(f"{side}.obs_aria_keypoints", landmarks)
        writer.add_rows(f"{side}.obs_confidence", hand[:, :1])
