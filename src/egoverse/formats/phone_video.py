"""A plain video from a head-worn camera, which the tracker turns into an episode."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import PositiveFloat

from egoverse.episode import Metadata
from egoverse.episode.video_read import SUFFIXES, Video, open_video
from egoverse.errors import EgoVerseError, UsageError
from egoverse.formats import from_pixels
from egoverse.formats.lens import Lens
from egoverse.formats.mapping import parse_mapping
from egoverse.formats.source import Recording
from egoverse.paths import is_file
from egoverse.tracking.optics import Optics

if TYPE_CHECKING:
    from egoverse.tracking.footage import Footage

NAME = "phone_video"
VERSION = 2

CALIBRATION = "calibration.yaml"
_USUAL_FOCAL = 0.45
"""Of the picture's longer side: between a phone's ultrawide lens and its main one."""


class Settings(from_pixels.Settings):
    focal_px: PositiveFloat | None = None
    calibration: Lens | None = None
    """With neither, a calibration.yaml beside the video applies, or else self-calibration."""


def find(path: Path, options: Mapping[str, Any]) -> Iterator[Recording]:
    if path.suffix.lower() in SUFFIXES and is_file(path):
        yield describe(path, options)


def describe(path: Path, options: Mapping[str, Any]) -> Recording:
    settings = parse_mapping(Settings, options)
    if settings.focal_px and settings.calibration:
        raise UsageError("give a focal length or a calibration, not both")
    beside, video = path.with_name(CALIBRATION), open_video(path)
    origin = options.get("origin", "the settings")
    if not (settings.focal_px or settings.calibration) and is_file(beside):
        settings = settings.model_copy(update={"calibration": Lens.load(beside)})
        origin = beside
    elif is_file(beside) and is_file(Path(origin)):
        raise UsageError(f"both {origin} and {beside} give the lens; keep one of them")
    try:
        _lens(video, settings)  # a wrong one is refused before the video is uploaded
    except EgoVerseError as error:
        raise UsageError(f"{origin}: {error}") from None
    return Recording(
        NAME,
        path.parent,
        (path.name,),
        recorded_at=video.recorded_at,
        embodiment=from_pixels.EMBODIMENT,
        metadata=Metadata(rig="phone"),
        options=settings.model_dump(mode="json", exclude_defaults=True),
    )


def convert(recording: Recording, out: Path, metadata: Metadata) -> None:
    settings = parse_mapping(Settings, recording.options)
    footage, intrinsics = calibrated(open_video(recording.path), settings)
    from_pixels.write_tracked(footage, intrinsics, settings, out, metadata)


def calibrated(video: Video, settings: Settings) -> tuple["Footage", str]:
    """The footage, and where its intrinsics come from."""
    from egoverse.tracking.footage import Footage
    from egoverse.tracking.rehearsal import self_calibrated

    footage = Footage.single(video, _lens(video, settings))
    if settings.calibration:
        return self_calibrated(footage, ["rolling_shutter"]), "calibration"
    flaws = ["centre", "distortion", "rolling_shutter"]
    if settings.focal_px:
        return self_calibrated(footage, flaws), "focal_length"
    footage = self_calibrated(footage, ["focal_length", *flaws])
    return footage, "self_calibration" if footage.self_calibrated else "assumed"


def _lens(video: Video, settings: Settings) -> Optics:
    if settings.calibration:
        return from_pixels.optics(settings.calibration, video.size_wh)
    return Optics.ideal(video.size_wh, settings.focal_px or _USUAL_FOCAL * max(video.size_wh))
