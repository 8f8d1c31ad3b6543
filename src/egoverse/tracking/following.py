"""Finding hands, and following each from frame to frame."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count, cycle

import numpy as np

from egoverse.geometry import cameras, poses
from egoverse.tracking import features
from egoverse.tracking.detector import HandDetector, Reading, rough_range_m, spread
from egoverse.tracking.optics import Rectifier
from egoverse.tracking.views import View, facing, rays_of

MIN_SCORE = 0.5
_SURE_SCORE = 0.8
"""A new hand must be read this well, once plain and once mirrored."""
_LOOK_BACK_FRAMES = 12
_RETRY_FRAMES = 6
_SEARCH_EVERY = 30
"""With two hands in view, a search this often finds the wearer's if one of them is false."""
MAX_HANDS = 3
_TURN_RAD, _ZOOM = 0.15, 0.08
_SLOW_RATE_HZ, _SLOW_RADII = 15, 0.4
"""A hand is read only this often while it moves less than this between readings."""


@dataclass
class Frame:
    pictures: tuple[np.ndarray, ...]
    """One RGB picture, or a rectified pair."""
    hands: dict[int, Reading] = field(default_factory=dict)
    """By the number of their track."""
    second_rays: dict[int, np.ndarray] = field(default_factory=dict)
    """The same hands in the right picture of a pair."""

    def greys(self, K: np.ndarray) -> tuple[np.ndarray, ...]:
        """What odometry takes: a grey picture with this `K`, its background, and a pair's other."""
        left, *right = map(features.grey, self.pictures)
        hands = [cameras.project(K, hand.rays) for hand in self.hands.values()]
        return left, features.background(left.shape, hands), *right


@dataclass
class _Track:
    number: int
    last: Reading
    drift: np.ndarray
    missed: int = 0
    age: int = 0
    """The frames since `last`."""
    steady: bool = False
    """Whether its speed is known, and its last reading was sure."""


class Follower:
    """Successive crops of a hand differ in mirroring, roll and zoom.

    The network's errors then differ from frame to frame, so smoothing averages them out at no cost.
    """

    def __init__(self, detector: HandDetector, camera: Rectifier, fps: float | None = None) -> None:
        """Without `fps`, every hand is read in every frame."""
        K, size_wh, baseline_m = camera.K, camera.size_wh, camera.baseline_m
        self._stride = round((fps or 0) / _SLOW_RATE_HZ)
        self._detector, self._K, self._size_wh, self._baseline_m = detector, K, size_wh, baseline_m
        self._tracks: list[_Track] = []
        self._numbers, self._index = count(), 0
        self._wide_views = cycle(_wide_views(K, size_wh))
        self._ranges: dict[int, float | None] = {}
        self._random = np.random.default_rng(0)

    def follow(self, frames: Iterable[Frame]) -> Iterator[Frame]:
        """The frames with their hands. They lag, so that a new hand can be followed backwards."""
        recent: deque[Frame] = deque()
        for self._index, frame in enumerate(frames):
            self._continue(frame)
            if len(frame.hands) < 2 or self._index % _SEARCH_EVERY == 0:
                self._search(frame, recent)
            recent.append(frame)
            if len(recent) > _LOOK_BACK_FRAMES:
                yield self._with_second_view(recent.popleft())
        yield from map(self._with_second_view, recent)

    def _continue(self, frame: Frame) -> None:
        for track in sorted(self._tracks, key=lambda track: (track.missed, -track.last.score)):
            last, track.age = track.last, track.age + 1
            expected = poses.unit(last.rays + track.drift * (track.age - track.missed))
            slow = np.linalg.norm(track.drift) * self._stride < _SLOW_RADII * spread(last.rays)
            if track.steady and slow and track.age < self._stride:
                frame.hands[track.number] = last._replace(rays=expected, carried=True)
                continue
            mirror = bool(np.linalg.det(last.view.R_camera_view) > 0)
            reading = self._read(frame.pictures[0], expected, mirror ^ (track.missed % 2 == 1))
            if reading and _is_new(reading, frame):
                moved = (reading.rays - last.rays).mean(axis=0) / track.age
                track.last, track.drift = reading, (track.drift + moved) / 2
                track.missed, track.age, track.steady = 0, 0, reading.score > _SURE_SCORE
                frame.hands[track.number] = reading
            else:
                track.missed, track.drift, track.steady = track.missed + 1, track.drift / 2, False
        self._tracks = [track for track in self._tracks if track.missed <= _RETRY_FRAMES]

    def _search(self, frame: Frame, recent: deque[Frame]) -> None:
        rgb = frame.pictures[0]
        views = self._detector.search(rgb, self._K, next(self._wide_views))
        for view in [view for view in views if not _holds_known(view, frame)][:2]:
            first = self._detector.read(rgb, self._K, view)
            if first.score < MIN_SCORE or len(frame.hands) == MAX_HANDS:
                continue
            plain = self._read(rgb, first.rays, False, _SURE_SCORE)
            found = (
                plain and _is_new(plain, frame) and self._read(rgb, plain.rays, True, _SURE_SCORE)
            )
            if found and _is_new(found, frame):
                track = _Track(next(self._numbers), found, np.zeros(3))
                self._tracks = [t for t in self._tracks if not _same(t.last, found)] + [track]
                frame.hands[track.number] = found
                self._look_back(track, recent)

    def _look_back(self, track: _Track, recent: deque[Frame]) -> None:
        rays = track.last.rays
        for age, frame in enumerate(reversed(recent)):
            reading = self._read(frame.pictures[0], rays, age % 2 == 1)
            if not reading or not _is_new(reading, frame) or len(frame.hands) == MAX_HANDS:
                return
            frame.hands[track.number], rays = reading, reading.rays

    def _with_second_view(self, frame: Frame) -> Frame:
        """Both crops of a pair are alike, so that the network's errors cancel in the disparity."""
        for number, hand in frame.hands.items() if self._baseline_m else ():
            if hand.carried:
                continue
            R, distance = hand.view.R_camera_view, self._ranges.get(number)
            for _ in range(1 if distance else 2):
                distance = distance or float(rough_range_m(hand.rays, hand.shape))
                axes = facing(R[:, 2] * distance - (self._baseline_m, 0, 0), R[:, 1])
                view = View(axes * (np.sign(np.linalg.det(R)), 1, 1), hand.view.reach)
                second = self._detector.read(frame.pictures[1], self._K, view)
                distance = (
                    self._triangulated(hand.rays, second.rays)
                    if second.score >= MIN_SCORE
                    else None
                )
            self._ranges[number] = distance
            if distance:
                frame.second_rays[number] = second.rays
        self._ranges = {number: self._ranges.get(number) for number in frame.hands}
        return frame

    def _triangulated(self, left: np.ndarray, right: np.ndarray) -> float | None:
        """The hand's distance, if these can be two views of one hand."""
        across, down = np.median(left[:, :2] / left[:, 2:] - right[:, :2] / right[:, 2:], axis=0)
        if across < self._baseline_m / 2 or abs(down) > 0.3 * spread(left):
            return None
        return float(self._baseline_m / across / left[:, 2].mean())

    def _read(
        self, rgb: np.ndarray, rays: np.ndarray, mirror: bool, min_score: float = MIN_SCORE
    ) -> Reading | None:
        turn, zoom = self._random.uniform(-1, 1, 2)
        view = self._detector.frame(rays).varied(turn * _TURN_RAD, 1 + zoom * _ZOOM, mirror)
        if not 0 < view.reach < 2:
            return None
        reading = self._detector.read(rgb, self._K, view)
        pixels = cameras.project(self._K, reading.rays)
        inside = ((pixels >= 0) & (pixels < self._size_wh)).all(axis=1).mean()
        usable = inside > 1 / 3 and np.isfinite(pixels).all()
        return reading if usable and reading.score >= min_score else None


def _wide_views(K: np.ndarray, size_wh: tuple[int, int]) -> list[View]:
    """Where to search in turn: hands are small in a wide picture, and mostly in its lower part."""
    down, size = np.array([0.0, 1, 0]), np.array(size_wh)
    reach = float(np.sin(np.arctan(size.max() / 2 / K[0, 0])))
    spots = [(0.3, 0.7, 0.6), (0.7, 0.7, 0.6), (0.5, 0.5, 1.2), (0.5, 0.75, 0.6)]
    spots += [(0.15, 0.7, 0.5), (0.85, 0.7, 0.5), (0.5, 0.35, 0.7)]
    return [View(facing(rays_of(K, size * (x, y)), down), share * reach) for x, y, share in spots]


def _same(a: Reading, b: Reading) -> bool:
    """Two hands can overlap, but their keypoints do not then coincide."""
    apart = np.linalg.norm(a.rays - b.rays, axis=1).mean()
    return bool(apart < 0.6 * max(spread(a.rays), spread(b.rays)))


def _is_new(reading: Reading, frame: Frame) -> bool:
    return not any(_same(reading, other) for other in frame.hands.values())


def _holds_known(view: View, frame: Frame) -> bool:
    axis = view.R_camera_view[:, 2]
    return any(
        np.linalg.norm(hand.rays.mean(axis=0) - axis) < 0.7 * spread(hand.rays)
        for hand in frame.hands.values()
    )
