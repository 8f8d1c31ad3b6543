"""The learned part of hand tracking, behind an interface that another network can fill."""

from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import logit

from egoverse.embodiments.hand import NUM_KEYPOINTS, TIPS
from egoverse.geometry import poses
from egoverse.tracking import models
from egoverse.tracking.views import View


class Reading(NamedTuple):
    """One hand, in the camera's axes."""

    rays: np.ndarray
    """(21, 3): the unit direction of each keypoint."""
    shape: np.ndarray
    """(21, 3): the keypoints about their mean, in metres for a typical hand."""
    relief: np.ndarray
    """(21,): how much farther each keypoint is than their mean, as a share of its distance."""
    score: float
    """How likely it is that there is a hand."""
    rightness: float
    """How likely it is that this is a right hand."""
    view: View
    growth: float = 1.0
    """How much larger the hand is likely to be than `rays` and `relief` show it."""
    carried: bool = False
    """Whether it is an earlier frame's reading, moved on at the hand's speed."""


def spread(points: np.ndarray) -> np.ndarray:
    """The root mean square radius of (..., 21, 3) points. For rays, that is in radians."""
    return np.sqrt(points.var(axis=-2).sum(axis=-1))


def rough_range_m(rays: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """How far away a hand of this `shape` looks as large as `rays` say."""
    axis = poses.unit(rays.mean(axis=-2, keepdims=True))
    return spread(shape - (shape * axis).sum(axis=-1, keepdims=True) * axis) / spread(rays)


class HandDetector(Protocol):
    name: str
    """Recorded in the episode."""

    def search(self, rgb: np.ndarray, K: np.ndarray, view: View) -> list[View]:
        """A close view of each thing in a wide `view` that may be a hand, best first."""

    def read(self, rgb: np.ndarray, K: np.ndarray, view: View) -> Reading:
        """The hand in a close view."""

    def frame(self, rays: np.ndarray) -> View:
        """The close view in which a hand with these keypoints is best read."""


def _undo_slides(slides: dict[int, tuple[int, float]]) -> np.ndarray:
    matrix = np.eye(NUM_KEYPOINTS)
    for point, (towards, share) in slides.items():
        matrix[point, (point, towards)] = 1 - share, share
    return np.linalg.inv(matrix)


class MediaPipeHands:
    """The palm and landmark networks. Unexplained numbers are those of the makers' graphs."""

    name = "mediapipe_hands_full"
    to_anatomy = _undo_slides({0: (9, 0.15), 1: (2, 0.45)} | {tip: (tip - 1, 0.2) for tip in TIPS})
    """The network puts these keypoints this share of the way to a neighbour."""
    _SURE_LOG_ODDS, _SHRINKAGE, _MOST_SHRINKAGE = 5.6, 0.04, 0.16
    """The less sure the network is of a hand, the smaller it draws it: by this share for each unit
    of log odds below those of a hand in plain view. A wearer's hands hide much of themselves."""
    _DEPTH_GAIN = 1 / 0.4
    _STEADY_POINTS = (0, 1, 2, 3, 5, 6, 9, 10, 13, 14, 17, 18)

    def __init__(self) -> None:
        self._palms = models.BoxNetwork(models.PALM, [(8, 2), (16, 6)])
        self._landmarks = models.Network(models.LANDMARKS)

    def search(self, rgb: np.ndarray, K: np.ndarray, view: View) -> list[View]:
        size, found = self._palms.size, []
        # Below the makers' 0.5, since `read` has the last word.
        for centre, extent, wrist, _, knuckle, *_ in self._palms.boxes(
            view.crop(rgb, K, size), 0.3
        ):
            along = (
                (knuckle - wrist) / max(np.linalg.norm(knuckle - wrist), 1e-6) * extent.max() / 2
            )
            across = along[::-1] * (1, -1)
            rays = view.rays((centre + np.array([along, -along, across, -across])) / size)
            if along.any():
                found.append(View.around(rays, rays[0] - rays[1], 2.6, 0.5))
        return found

    def read(self, rgb: np.ndarray, K: np.ndarray, view: View) -> Reading:
        size, R = self._landmarks.size, view.R_camera_view
        points, score, rightness, metric = self._landmarks(view.crop(rgb, K, size))
        shape = self.to_anatomy @ metric.reshape(-1, 3) @ R.T
        points = self.to_anatomy @ points.reshape(-1, 3) / size
        # The depth beside the pixels is far better than that of the metric shape.
        relief = (points[:, 2] - points[:, 2].mean()) * self._DEPTH_GAIN * 2 * view.reach
        doubt = self._SURE_LOG_ODDS - logit(score[0])
        return Reading(
            view.rays(points[:, :2]),
            shape - shape.mean(axis=0),
            relief,
            float(score[0]),
            float(rightness[0] if np.linalg.det(R) > 0 else 1 - rightness[0]),
            view,
            float(np.exp(np.clip(self._SHRINKAGE * doubt, 0, self._MOST_SHRINKAGE))),
        )

    def frame(self, rays: np.ndarray) -> View:
        rays = np.linalg.solve(self.to_anatomy, rays)
        up = (rays[5] + 2 * rays[9] + rays[13]) / 4 - rays[0]
        return View.around(rays[self._STEADY_POINTS, :], up, 2.0, 0.1)
