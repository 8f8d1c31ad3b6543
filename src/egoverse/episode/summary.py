"""What an episode holds, as plain data."""

from dataclasses import asdict
from typing import Any

from egoverse.episode import keys
from egoverse.episode.reader import Episode
from egoverse.episode.runs import frame_ranges


def summarize(episode: Episode) -> dict[str, Any]:
    """Metadata, cameras, spans, and each key with its frame, unit and missing frames."""
    return {
        "id": episode.id,
        "location": episode.files.location,
        "embodiment": episode.embodiment.name,
        "frames": episode.num_frames,
        "fps": episode.fps,
        "seconds": float(episode.times_s[-1] + 1 / episode.fps),
        **asdict(episode.metadata),
        "cameras": [_camera(episode, name) for name in episode.cameras],
        "keys": [_key(episode, key) for key in episode.keys],
        "annotations": [asdict(span) for span in episode.annotations],
        "breaks": list(episode.breaks),
    }


def _camera(episode: Episode, name: str) -> dict[str, Any]:
    (width, height), K = episode.image_size(name), episode.intrinsics(name)
    intrinsics = None if K is None else K.tolist()
    return {"name": name, "width": width, "height": height, "intrinsics": intrinsics}


def _key(episode: Episode, key: str) -> dict[str, Any]:
    info, extrinsics = keys.info(key), episode.attrs.get("extrinsics")
    shared_base = episode.embodiment.family == "yam" or (
        isinstance(extrinsics, dict) and keys.FRONT in extrinsics
    )
    per_arm = not shared_base and keys.HEAD not in episode
    return {
        "key": key,
        "shape": list(episode[key].shape),
        "frame": keys.frame_name(key, episode.embodiment, per_arm=per_arm),
        "unit": info.unit,
        "meaning": info.meaning,
        "valid_frames": int(episode.valid(key).sum()),
        "missing": frame_ranges(~episode.valid(key)),
    }
