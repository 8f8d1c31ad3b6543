"""An episode's root attributes: checking them, and their mapping to `Metadata`."""

import re
from collections.abc import Mapping
from typing import Any

from egoverse.embodiments import Embodiment
from egoverse.episode import keys
from egoverse.episode.files import Files
from egoverse.episode.json_text import parse_json
from egoverse.episode.metadata import Metadata
from egoverse.episode.zarr_read import MAX_ROWS
from egoverse.errors import DataError, EgoVerseError

MIN_FPS, MAX_FPS = 0.01, 1000
_KEY = re.compile(r"(?!\.)[^/\0\ud800-\udfff]+")


def read_attributes(files: Files) -> dict[str, Any]:
    try:
        attrs = parse_json(files.read("zarr.json"))["attributes"]
        ours = attrs.get(keys.FORMAT_ATTRIBUTE, {"format": keys.FORMAT_VERSION})
        check_version(ours.get("format") if isinstance(ours, dict) else None, keys.FORMAT_VERSION)
        frames, fps, features = attrs["total_frames"], attrs.get("fps", 30), attrs["features"]
        embodiment = attrs["embodiment"]
    except (FileNotFoundError, NotADirectoryError):
        raise DataError(f"not an episode: there is no zarr.json in {files.location}") from None
    except KeyError as error:
        raise DataError(f"not an episode: its zarr.json lacks {error}") from None
    except EgoVerseError:
        raise
    except (ValueError, TypeError, AttributeError) as error:
        raise DataError(f"its zarr.json is damaged: {error}") from None
    if type(frames) not in (int, float) or not 0 < frames <= MAX_ROWS or frames % 1:
        raise DataError(f"total_frames is {frames!r:.80}, not a count from 1 to {MAX_ROWS:,}")
    if type(fps) not in (int, float) or not MIN_FPS <= fps <= MAX_FPS:
        raise DataError(f"fps is {fps!r:.80}, not a rate from {MIN_FPS} to {MAX_FPS}")
    if not (isinstance(embodiment, str) and is_key(Embodiment.parse(embodiment).family)):
        raise DataError(f"embodiment is {embodiment!r:.80}, not a name")
    if not isinstance(features, dict) or not all(
        isinstance(feature, dict) and is_key(key) for key, feature in features.items()
    ):
        raise DataError("features must map plain array names to their descriptions")
    if not isinstance(extra := ours.get("extra", {}), dict):
        raise DataError(f"its extra metadata is {extra!r:.80}, not a mapping")
    return attrs


def check_version(version: object, known: int) -> None:
    """Call this before any other check, since a newer format may have other fields."""
    if type(version) is not int or version < 1:
        raise DataError(f"it states {version!r:.80}, which is not a format version")
    if version > known:
        raise DataError(f"it has format version {version}, which needs a newer egoverse")


def is_key(key: str) -> bool:
    """Whether a name can be an array's folder, inside the episode's."""
    return key != "zarr.json" and bool(_KEY.fullmatch(key)) and len(key.encode()) <= 240


def to_metadata(attrs: Mapping[str, Any]) -> Metadata:
    ours = attrs.get(keys.FORMAT_ATTRIBUTE, {})

    def text(*names: str) -> str:
        return next((str(attrs[name]) for name in names if attrs.get(name)), "")

    objects = attrs.get("objects") or []
    task = text("task_name")
    return Metadata(
        task="" if task == "debug" and not ours else task,  # the published writer's default
        task_description=text("task_description"),
        lab=text("lab"),
        operator=text("operator", "user_id"),
        scene=text("scene", "scene_id"),
        objects=tuple(map(str, objects if isinstance(objects, list) else [objects])),
        rig=str(ours.get("rig") or Embodiment.parse(attrs["embodiment"]).rig),
        license=text("license"),
        recording=str(ours.get("recording", "")) if ours else text("vendor_recording_id"),
        is_eval=bool(ours.get("is_eval")),
        extra=ours.get("extra", {}),
    )


def from_metadata(metadata: Metadata, episode_id: str, breaks: list[int]) -> dict[str, Any]:
    return {
        "schema_version": 1,
        "task_name": metadata.task,
        "task_description": metadata.task_description,
        "operator": metadata.operator,
        "lab": metadata.lab,
        "scene": metadata.scene or None,
        "objects": list(metadata.objects) or None,
        "vendor_recording_id": metadata.recording or episode_id,
        "license": metadata.license,
        keys.FORMAT_ATTRIBUTE: {
            "format": keys.FORMAT_VERSION,
            "conventions": keys.CONVENTIONS,
            "rig": metadata.rig,
            "recording": metadata.recording,
            "is_eval": metadata.is_eval,
            "breaks": breaks,
            "extra": dict(metadata.extra),
        },
    }
