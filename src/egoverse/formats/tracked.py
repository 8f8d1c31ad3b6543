"""Tracking and calibrating one video outside an EgoDB."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from egoverse.atomic import write_text
from egoverse.embodiments import SIDES
from egoverse.episode import keys, open_episode
from egoverse.episode.video_read import open_video
from egoverse.errors import UsageError
from egoverse.formats import phone_video, stereo_rig
from egoverse.formats.lens import Lens, pinhole_fields
from egoverse.formats.registry import convert, mapping_for
from egoverse.geometry.board import Board
from egoverse.paths import exists, is_dir, user_path
from egoverse.tracking.calibration import from_board


def track(path: Path, out: Path, task: str = "", settings: Mapping[str, Any] | None = None) -> None:
    """Write the episode of a phone's video or a rig's folder.

    `settings` are laid over those of an egoverse.yaml; `calibration` may name a file.
    """
    path, out, given = path.absolute(), user_path(out), dict(settings or {})
    source = stereo_rig if is_dir(path) else phone_video
    if odd := [name for name in given if name not in source.Settings.model_fields]:
        raise UsageError(f"{odd[0]} does not apply to a {source.NAME.replace('_', ' ')}")
    if exists(out):
        raise UsageError(f"{out} already exists, and episodes are never overwritten")
    if isinstance(given.get("calibration"), Path):
        given["calibration"] = Lens.load(given["calibration"])
    options = mapping_for(path if is_dir(path) else path.parent)
    options = dict(options) if options.get("format") == source.NAME else {}
    if given.keys() & {"focal_px", "calibration"}:
        options |= {"focal_px": None, "calibration": None}
    options |= {**given, "origin": "the settings"} if given else {}
    recording = next(source.find(path, options), None)
    if recording is None:
        raise UsageError(
            f"{path} is neither a video (MP4, MOV, MKV, WebM or AVI) nor a stereo rig's folder, "
            "with left.mp4, right.mp4 and camchain.yaml"
        )
    convert(recording, out, replace(recording.metadata, task=task))


def summary(path: Path) -> dict[str, Any]:
    """What a tracked episode records of its making, and the share of frames with each part."""
    episode = open_episode(path)
    parts = {"head": keys.HEAD} | {side: f"{side}.obs_ee_pose" for side in SIDES}
    return {
        "episode": str(path),
        "frames": episode.num_frames,
        **{
            f"{name}_tracked": round(float(episode.signal(key).valid.mean()), 3)
            for name, key in parts.items()
        },
        **episode.metadata.extra["tracking"],
    }


def calibrate(video: Path, out: Path | None = None) -> dict[str, Any]:
    """Write the lens that a video of the printed board shows, and say how well it fits.

    Without `out`, it goes where the other videos of that folder find it.
    """
    if out is None:
        out = video.with_name(phone_video.CALIBRATION)
        if exists(out):
            raise UsageError(f"{out} exists; name it as --out to replace it")
    if out.suffix not in (".yaml", ".yml"):
        raise UsageError(f"a calibration is a .yaml file, which {out} is not")
    optics, error_px, views = from_board(open_video(video), Board())
    distortion = tuple(round(value, 6) for value in optics.distortion)
    lens = Lens(**pinhole_fields(optics.K.round(3), optics.size_wh), distortion=distortion)
    values = lens.model_dump(mode="json")
    write_text(out, yaml.safe_dump(values, sort_keys=False, default_flow_style=None))
    return {**values, "file": str(out), "error_px": error_px, "views": views}
