"""The one pass over the pixels: hands as they were read, the head's path and the scene."""

from collections.abc import Iterator
from contextlib import closing

import numpy as np

from egoverse.episode.video_read import usual_rate
from egoverse.geometry import board, cameras, poses
from egoverse.progress import progress
from egoverse.tracking import features, sides
from egoverse.tracking.bundle import Keyframe
from egoverse.tracking.detector import HandDetector
from egoverse.tracking.evidence import SIGHTING
from egoverse.tracking.following import MAX_HANDS, Follower, Frame
from egoverse.tracking.footage import Footage
from egoverse.tracking.odometry import Odometry
from egoverse.tracking.streams import Spool, ahead

_SCENE = np.dtype(
    [("frame", np.int64), ("count", np.int64), ("points", np.float32, (features.MAX_CORNERS, 3))]
)
_BOARD_EVERY_S = {True: 0.25, False: 0.55}
"""By whether it was just seen."""
_BOARD_MISS_PX = 1.5


class Survey:
    """Iterate over `run` to fill it, and close it after use."""

    def __init__(self, footage: Footage) -> None:
        self.footage, self.times_s = footage, footage.times_s
        self.odometry = Odometry(
            footage.corner_matrix,
            self.times_s,
            self._keep_scene,
            footage.rectifier.baseline_m,
            footage.imu,
            footage.readout_s,
        )
        self.slots = np.zeros((0, 2), np.int8)
        """For each frame, which of its sightings is the left hand and which the right, or -1."""
        self.frames_with_hands = 0
        self.boards: dict[int, np.ndarray] = {}
        """`T_camera_board` at some of the keyframes."""
        self._sightings, self._scenes = Spool(np.dtype((SIGHTING, MAX_HANDS))), Spool(_SCENE)

    def run(self, detector: HandDetector, pattern: board.Board) -> Iterator[Frame]:
        """Yield each frame as it is done with."""
        camera, look_at_s = self.footage.rectifier, -np.inf
        cues, K = np.zeros((len(self.times_s), MAX_HANDS), sides.CUE), self.footage.corner_matrix
        cues["track"] = -1
        follower = Follower(detector, camera, usual_rate(self.times_s))
        with (
            closing(ahead(self.footage.frames(), 4)) as decoded,
            closing(ahead(follower.follow(decoded), 8)) as followed,
        ):
            for index, frame in enumerate(
                progress(followed, "tracking", total=len(cues), unit="frame")
            ):
                sightings = self._keep_hands(index, frame)
                if len(sightings):
                    self.frames_with_hands += 1
                    cues[index, : len(sightings)] = sides.cues(list(frame.hands), sightings)
                is_key = self.odometry.add(*frame.greys(K))
                if is_key and not camera.baseline_m and self.times_s[index] > look_at_s:
                    self._find_board(index, frame.pictures[0], pattern)
                    look_at_s = self.times_s[index] + _BOARD_EVERY_S[index in self.boards]
                yield frame
        self.odometry.finish()
        self.slots = sides.assign(cues)

    def sightings(self, side: int, start: int, end: int) -> np.ndarray:
        """Those of the left hand (0) or the right (1) in these frames."""
        slots = self.slots[start:end, side]
        rows = np.flatnonzero(slots >= 0)
        return self._sightings.read(start, len(slots))[rows, slots[rows]]

    def scenes(self) -> Iterator[tuple[int, np.ndarray]]:
        """Each keyframe, with its points in the camera's frame and the odometry's unit."""
        for row in range(len(self._scenes)):
            frame, count, points = self._scenes.read(row)[0]
            yield int(frame), points[:count].astype(np.float64)

    def close(self) -> None:
        self._sightings.close()
        self._scenes.close()

    def _keep_hands(self, index: int, frame: Frame) -> np.ndarray:
        camera, record = self.footage.rectifier, np.zeros(MAX_HANDS, SIGHTING)
        for slot, (number, hand) in enumerate(frame.hands.items()):
            rays = np.stack([hand.rays, frame.second_rays.get(number, hand.rays * np.nan)])
            centres = rays.mean(axis=1, keepdims=True)
            rays = poses.unit(centres + hand.growth * (rays - centres))
            pixels = cameras.project(camera.K, rays)
            inside = ((pixels >= 0) & (pixels < camera.size_wh)).all(axis=-1)
            record[slot] = (
                index,
                rays,
                inside,
                hand.shape,
                hand.growth * hand.relief,
                hand.score,
                hand.rightness,
                hand.carried,
            )
        self._sightings.append(record)
        return record[: len(frame.hands)]

    def _keep_scene(self, key: Keyframe, points: np.ndarray) -> None:
        record = np.zeros((), _SCENE)
        record["frame"], record["count"], record["points"][: len(points)] = (
            key.frame,
            len(points),
            points,
        )
        self._scenes.append(record)

    def _find_board(self, index: int, rgb: np.ndarray, pattern: board.Board) -> None:
        K = self.footage.rectifier.K
        if corners := pattern.detect(rgb):
            pose = board.locate(corners, K)
            misses = cameras.project(K, poses.apply(pose, corners.points)) - corners.pixels
            if np.linalg.norm(misses, axis=1).mean() < _BOARD_MISS_PX:
                self.boards[index] = pose
