"""An episode as the page shows it."""

from dataclasses import asdict
from functools import lru_cache
from typing import Any

import cv2
import numpy as np

from egoverse.db import respan
from egoverse.db.rows import Row, clean
from egoverse.db.stores import Stores
from egoverse.embodiments import SIDES, hand
from egoverse.episode import Episode, keys, pictures
from egoverse.episode.reader import NoCameraPoseError
from egoverse.errors import DataError, UsageError
from egoverse.geometry.resampling import max_gap_s

TIMES, CAMERA_POSE = "times_s", "camera_pose"
_THUMBNAIL_WIDTH = 384


def open_row(stores: Stores, row: Row, *, keep: bool = True) -> Episode:
    """With `keep`, what it reads stays in memory for the next requests."""
    if not (path := row["zarr_processed_path"]):
        raise UsageError(f"episode {row['episode_hash']} is {row['status']}, and has no files yet")
    return (_open if keep else _open.__wrapped__)(
        stores, path, row["checksum"], row["episode_hash"]
    )


@lru_cache(maxsize=16)
def _open(stores: Stores, path: str, checksum: str, id: str) -> Episode:
    return Episode(stores.files(path, checksum), id)


def describe(row: Row, episode: Episode) -> dict[str, Any]:
    """It reads no signal, so the first frame need not wait for them."""
    spans = respan.current(row, episode)
    return {
        "frames": episode.num_frames,
        "fps": episode.fps,
        "window_s": episode.embodiment.window_s,
        "max_gap_s": max_gap_s(episode.fps),
        "bones": hand.BONES,
        "breaks": episode.breaks,
        "cameras": [_camera(episode, name) for name in episode.cameras],
        "signals": [{"key": key, **asdict(keys.info(key))} for key in episode.keys],
        "spans": [{"text": s.text, "start": s.start, "end": s.end} for s in spans],
        "tracking": _tracking(episode.metadata.extra.get("tracking")),
    }


def _tracking(facts: object) -> dict[str, Any] | None:
    """How it was made from a video. Whoever uploads an episode may have put anything there."""
    if not isinstance(facts, dict) or not isinstance(notes := facts.get("notes"), list):
        return None
    sources = {name: clean(str(facts.get(name, ""))) for name in ("intrinsics", "hand_scale")}
    blurred = facts.get("faces_blurred") is True
    return {**sources, "faces_blurred": blurred, "notes": [clean(str(n)) for n in notes[:20]]}


def _camera(episode: Episode, name: str) -> dict[str, Any]:
    width, height = episode.image_size(name)
    try:
        K = episode.intrinsics(name)
    except DataError:  # the findings say so, and the pictures still show
        K = None
    return {"name": name, "width": width, "height": height, "K": None if K is None else K.tolist()}


def signal(episode: Episode, key: str) -> np.ndarray:
    """(T, N) little-endian float32, with NaN for what is masked."""
    side, name = keys.split(key)
    if key == TIMES:
        return episode.times_s.astype("<f4")
    try:
        wants_camera = side in SIDES and name == CAMERA_POSE
        values, valid = episode.camera_pose(side) if wants_camera else episode.signal(key)
    except NoCameraPoseError:
        return np.full((episode.num_frames, 7), np.nan, "<f4")
    grouped = values.reshape(*valid.shape, -1)
    return np.where(valid[..., None], grouped, np.nan).astype("<f4")


def thumbnail(episode: Episode) -> bytes:
    if not episode.cameras:
        raise FileNotFoundError
    camera = keys.FRONT if keys.FRONT in episode.cameras else episode.cameras[0]
    jpeg = episode.jpeg(episode.num_frames // 2, camera)
    width, height = pictures.jpeg_size(jpeg)
    if width <= _THUMBNAIL_WIDTH:
        return jpeg
    size = _THUMBNAIL_WIDTH, max(height * _THUMBNAIL_WIDTH // width, 1)
    small = cv2.resize(pictures.decode(jpeg), size, interpolation=cv2.INTER_AREA)
    return pictures.encode(small, 80, "420")
