"""What the phone and the stereo rig share: tracking footage into an episode."""

import logging
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field

from egoverse.config import Config
from egoverse.episode import EpisodeWriter, Metadata, keys, preview_path
from egoverse.episode.video_read import usual_rate
from egoverse.errors import UsageError
from egoverse.formats.hands import add_hand
from egoverse.formats.lens import Lens
from egoverse.paths import exists
from egoverse.tracking.optics import Optics

if TYPE_CHECKING:
    from egoverse.tracking.footage import Footage

log = logging.getLogger(__name__)

EMBODIMENT = "human_bimanual"
DEPTH = "obs_depth_mm"
_PLAINLY_HANDS = 150
"""Frames with hands, after which a video that needs a focal length is not followed to its end."""


class Settings(Config):
    hand_length_m: float | None = Field(default=None, ge=0.12, le=0.25)
    """From the wrist's crease to the tip of the middle finger."""
    board_square_m: float | None = Field(default=None, ge=0.005, le=1)
    """If the board was not printed at its own size."""
    blur_faces: bool = False


def optics(lens: Lens, video_wh: tuple[int, int]) -> Optics:
    """The calibration, if it fits the shape of a video's pictures."""
    lens.matrix(video_wh)
    size = lens.width, lens.height
    return Optics(size, lens.matrix(size), lens.distortion, lens.model == "fisheye")


def write_tracked(
    footage: "Footage",
    intrinsics: str,
    settings: Settings,
    out: Path,
    metadata: Metadata,
    depth: bool = False,
) -> None:
    """`intrinsics` says where the footage's lens came from."""
    from egoverse.geometry.board import Board
    from egoverse.tracking.streams import libraries_on_one_thread
    from egoverse.tracking.tracker import Tracker

    name, fps = footage.videos[0].path.name, usual_rate(footage.times_s)
    board = Board(square_m=settings.board_square_m or Board.square_m)
    preview = not exists(preview_path(out))  # clip.zarr's is clip.mp4, which may be the video
    with (
        libraries_on_one_thread(),
        closing(Tracker(footage, board)) as tracker,
        EpisodeWriter(out, EMBODIMENT, fps, metadata, preview=preview) as writer,
    ):
        on_depth = (lambda picture: writer.add_rows(DEPTH, picture[None])) if depth else None
        for picture in tracker.pictures(settings.blur_faces, on_depth):
            writer.add_image(keys.FRONT, picture)
            if intrinsics == "assumed" and tracker.survey.frames_with_hands > _PLAINLY_HANDS:
                raise _needs_focal_length(name)
        result = tracker.solve(settings.hand_length_m)
        if intrinsics == "assumed" and result.wearer:
            raise _needs_focal_length(name)
        writer.add_times(footage.times_s)
        writer.add_rows(keys.HEAD, result.head)
        for frame in np.flatnonzero(np.diff(np.isnan(result.head[:, 0]))):
            writer.add_break(int(frame) + 1)
        for side, points, confidence in tracker.hands(result):
            add_hand(writer, side, points)
            writer.add_rows(f"{side}.obs_confidence", confidence)
        facts = {"intrinsics": intrinsics, "faces_blurred": settings.blur_faces, **result.facts}
        if not preview:
            facts["preview"] = False
        if intrinsics == "assumed":
            facts["notes"].append(
                "the head turns too little to show the focal length, so one is assumed"
            )
        writer.intrinsics = {keys.FRONT: footage.matrix(tracker.size_wh)}
        writer.metadata = replace(metadata, extra={**metadata.extra, "tracking": facts})
    for note in facts["notes"]:
        log.warning("%s: %s", name, note)


def _needs_focal_length(name: str) -> UsageError:
    return UsageError(
        f"the head turns too little in {name} to show the focal length, on which the hands' "
        "distance depends. Start a recording by looking around, or give the focal length: on the "
        "Contribute page, as `track --focal-px`, or for `add` in an egoverse.yaml beside the video "
        "with the lines 'format: phone_video' and 'focal_px: PIXELS'"
    )
