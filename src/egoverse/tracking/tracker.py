"""From footage to stored pictures, a head path and two hands."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from egoverse.embodiments import SIDES
from egoverse.episode.video_read import stored_size
from egoverse.errors import DataError
from egoverse.geometry.board import Board
from egoverse.progress import progress
from egoverse.tracking import depth, features, person, scale
from egoverse.tracking.detector import HandDetector, MediaPipeHands
from egoverse.tracking.faces import FaceBlurrer
from egoverse.tracking.footage import Footage
from egoverse.tracking.person import Person
from egoverse.tracking.survey import Survey

VERSION = 2
_LISTED_LOSSES = 5


@dataclass(frozen=True)
class Result:
    head: np.ndarray
    """(N, 7) `T_world_camera`, NaN where tracking is lost."""
    wearer: Person | None
    facts: dict[str, Any]
    """How it was made and what went wrong, as JSON values."""


class Tracker:
    """Take all of `pictures`, then `solve`, then the `hands`; and `close` it."""

    def __init__(
        self, footage: Footage, board: Board, detector: HandDetector | None = None
    ) -> None:
        self._detector, self._board = detector or MediaPipeHands(), board
        self._footage, self.survey = footage, Survey(footage)
        self.size_wh = stored_size(footage.rectifier.size_wh)

    def pictures(
        self, blur_faces: bool = False, on_depth: Callable[[np.ndarray], None] | None = None
    ) -> Iterator[np.ndarray]:
        """Each frame as it is to be stored. A pair's depth maps go to `on_depth`."""
        blurrer = FaceBlurrer() if blur_faces else None
        stored = self._stored(on_depth)
        return blurrer.blurred(stored) if blurrer else stored

    def solve(self, hand_length_m: float | None = None) -> Result:
        odometry = self.survey.odometry
        if not odometry.stretches:
            cause = (
                "it shows too little texture"
                if odometry.blank.mean() > 0.5
                else "it is too short, or too blurred"
            )
            raise DataError(
                f"the head cannot be tracked in {self._footage.videos[0].path.name}: {cause}"
            )
        wearer = person.measure(self.survey, hand_length_m)
        length_m = (wearer or person.ANYONE).length_m
        head, by_board = scale.head_path(self.survey, length_m, self._board)
        hands = wearer.scale if wearer else "none"
        source = "stereo" if self._footage.rectifier.baseline_m else "board" if by_board else hands
        facts = {
            "version": VERSION,
            "detector": self._detector.name,
            "self_calibrated": list(self._footage.self_calibrated),
            "scale": source,
            "hand_scale": hands,
            "hand_length_m": round(length_m, 4) if wearer else None,
            "notes": list(self._notes(head, source, hands)),
        }
        return Result(head, wearer, facts)

    def hands(self, result: Result) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        """A side, its next (n, 21, 3) keypoints in the world (NaN if lost), and confidences."""
        wearer = result.wearer or person.ANYONE
        left, right = (person.blocks(self.survey, wearer, result.head, side) for side in (0, 1))
        total = -(-len(result.head) // person.BLOCK_FRAMES)
        with ThreadPoolExecutor(2) as pool:
            for _ in progress(range(total), "fitting hands"):
                for side, block in zip(SIDES, pool.map(next, (left, right)), strict=True):
                    yield side, block[0], block[1]

    def close(self) -> None:
        self.survey.close()

    def _stored(self, on_depth: Callable[[np.ndarray], None] | None) -> Iterator[np.ndarray]:
        focal_px, baseline_m = self._footage.corner_matrix[0, 0], self._footage.rectifier.baseline_m
        for frame in self.survey.run(self._detector, self._board):
            if on_depth:
                left, right = map(features.grey, frame.pictures)
                on_depth(depth.depth_mm(left, right, focal_px, baseline_m))
            yield cv2.resize(frame.pictures[0], self.size_wh, interpolation=cv2.INTER_AREA)

    def _notes(self, head: np.ndarray, source: str, hands: str) -> Iterator[str]:
        if hands == "none":
            yield "no hands were found, so both are masked throughout"
        if source == "none":
            yield "with no hands and no board, the size of the head's moves is unknown"
        if source == "board" and hands not in ("board", "none"):
            yield f"no hand lay flat by the board, so the hands' size comes from: {hands}"
        edges = np.flatnonzero(np.diff(np.isnan(head[:, 0]), prepend=False, append=False))
        losses = edges.reshape(-1, 2)
        for start, end in losses[:_LISTED_LOSSES]:
            blank = self.survey.odometry.blank[start:end].any()
            cause = "too little texture" if blank else "a cut, or a turn too fast to follow"
            span_s = self.survey.times_s[[start, end - 1]]
            yield f"tracking is lost and masked from {span_s[0]:.2f} to {span_s[1]:.2f} s: {cause}"
        if len(losses) > _LISTED_LOSSES:
            yield f"tracking is lost {len(losses) - _LISTED_LOSSES} more times"
