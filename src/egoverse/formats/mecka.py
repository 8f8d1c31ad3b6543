"""Mecka's delivery layout, as a preset of the tracked video. Its addresses are never fetched."""

from pathlib import Path
from typing import Any

from egoverse.embodiments import published
from egoverse.episode import Metadata
from egoverse.episode.files import LocalFiles
from egoverse.episode.json_text import parse_json
from egoverse.errors import DataError
from egoverse.formats.lens import pinhole_fields

POSES = "egomotion.txt"
RIG = "mecka"

_LENS = {"width": "w", "height": "h", "fx": "fl_x", "fy": "fl_y", "cx": "cx", "cy": "cy"}
_HANDS = {"hand": "hand_index", "joint": "landmark_index"} | {a: f"world_{a}" for a in "xyz"}


def preset(folder: Path) -> tuple[dict[str, Any], Metadata]:
    """The mapping, and what the episode's JSON file says."""
    documents = {path.name: _document(path) for path in sorted(folder.glob("[!.]*.json"))}
    facts = next((document for document in documents.values() if "id" in document), {})
    mapping = {
        "rig": RIG,
        "calibration": _lens(documents.get("intrinsics.json") or facts.get("intrinsics")),
        "poses": {"file": POSES, "axes": "flu"},
        # Despite their names, these columns are in the moving camera's frame.
        "keypoints": {"file": "hands.csv", "columns": _HANDS, "frame": "camera"},
        "frames": None,
    }
    objects = facts.get("objects") or []
    return mapping, Metadata(
        lab=RIG,
        operator=str(facts.get("user_id") or ""),
        scene=str(facts.get("scene_id") or ""),
        objects=tuple(map(str, objects if isinstance(objects, list) else [objects])),
        recording=str(facts.get("id") or ""),
    )


def _document(path: Path) -> dict[str, Any]:
    try:
        document = parse_json(LocalFiles(str(path.parent)).read(path.name))
    except ValueError as error:
        raise DataError(f"{path.name} cannot be read as JSON: {error}") from None
    document = document[0] if isinstance(document, list) and document else document
    return document if isinstance(document, dict) else {}


def _lens(vendor: Any) -> dict[str, Any]:
    if not vendor:
        size, K = published.FRONT_CAMERAS[RIG]
        return pinhole_fields(K, size)
    if not isinstance(vendor, dict) or not set(_LENS.values()) <= set(vendor):
        raise DataError(f"its intrinsics need the fields {', '.join(_LENS.values())}")
    distortion = [vendor.get(name) or 0 for name in ("k1", "k2", "p1", "p2")]
    return {name: vendor[theirs] for name, theirs in _LENS.items()} | {"distortion": distortion}
