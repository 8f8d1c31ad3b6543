"""What an episode's poses say: how soundly it was tracked, and how like the robot's it moves."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from egoverse.db import Selection
from egoverse.embodiments import SIDES
from egoverse.episode import Episode, keys
from egoverse.episode.activity import tracked_sides
from egoverse.episode.quality import assess
from egoverse.errors import DataError
from egoverse.geometry import poses
from egoverse.study.likeness.cache import Arrays, cached
from egoverse.study.likeness.strokes import strokes

FAULTS = {
    "teleport": "jumps",
    "jitter": "jitter",
    "frozen": "a frozen pose",
    "bones": "bones that change in length",
    "swapped": "swapped hands",
    "palm_axes": "a turned palm",
}
"""The quality checks whose frames hold wrong values."""

_KEY = "motion 1"
_RESTING_SHARE = 0.1
_MATCHED = 0.5


@dataclass(frozen=True)
class Movement:
    directions: np.ndarray
    """(N, D): its strokes, as unit vectors."""
    travel_m: np.ndarray
    together_m: float
    lost: np.ndarray
    """For each hand, the share of frames without it."""
    faulty: np.ndarray
    """For each hand, the share of frames with any of `FAULTS`, then with each."""

    @classmethod
    def of(cls, selection: Selection, index: int) -> "Movement":
        found = cached(selection, index, _KEY, _measure)
        shapes = found["shapes"].astype(np.float32)
        directions = poses.unit(shapes.reshape(len(shapes), int(np.prod(shapes.shape[1:]))))
        together_m = float(found["together_m"])
        return cls(directions, found["travel_m"], together_m, found["lost"], found["faulty"])


def _measure(episode: Episode) -> Arrays:
    findings = assess(episode, pictures=False).findings
    if errors := [finding.message for finding in findings if finding.severity == "error"]:
        raise DataError(errors[0])
    lost = np.ones(len(SIDES))
    flags = np.zeros((len(SIDES), len(FAULTS), len(episode)), bool)
    for side in tracked_sides(episode):
        seen = episode.valid(f"{side}.obs_ee_pose") & episode.camera_pose(side).valid
        lost[SIDES.index(side)] = 1 - seen.mean()
        for finding in findings:
            if finding.check in FAULTS and (keys.split(finding.key)[0] or side) == side:
                for start, end in finding.frames:
                    flags[SIDES.index(side), list(FAULTS).index(finding.check), start:end] = True
    shapes, travel_m, together_m = strokes(episode)
    return {
        "shapes": shapes.astype(np.float16),
        "travel_m": travel_m,
        "together_m": np.array(together_m),
        "lost": lost,
        "faulty": np.column_stack([flags.any(axis=1).mean(axis=1), flags.mean(axis=2)]),
    }


class Repertoire:
    """The strokes of a robot's episodes, each of which has some."""

    def __init__(self, movements: Sequence[Movement]) -> None:
        self.movements = movements
        self._directions = np.concatenate([m.directions for m in movements])
        self._counts = np.array([len(m.directions) for m in movements])
        travel = np.sum([m.travel_m for m in movements], axis=0)
        self.working = travel > _RESTING_SHARE * travel.sum()
        """For each hand, whether the robot works with it."""

    def likeness(self, movement: Movement) -> float:
        """From 0 to 1: high if it does only what the robot does, and all that the robot does.

        A task can be done in several ways, such as from either side, so the second part looks at
        the half of the robot's episodes that fit best.
        """
        if not len(movement.directions):
            return 0.0
        fit = self._fit(movement)
        recalled = np.add.reduceat(fit.max(axis=0), np.cumsum(self._counts) - self._counts)
        best = np.argsort(-recalled / self._counts)
        best = best[: np.searchsorted(np.cumsum(self._counts[best]), self._counts.sum() / 2) + 1]
        recall = recalled[best].sum() / self._counts[best].sum()
        return float(np.sqrt(fit.max(axis=1).mean() * recall))

    def differences(self, people: Sequence[Movement]) -> list[str]:
        """How these people's strategy differs from the robot's, if it does."""
        theirs, ours = [], np.zeros(len(self._directions))
        for fit in map(self._fit, people):
            theirs.append(np.mean(fit.max(axis=1) < _MATCHED))
            ours = np.maximum(ours, fit.max(axis=0))
        (left, both), (our_left, our_both) = map(_use_of_hands, (people, self.movements))
        unmade, unseen = np.median(theirs), np.mean(ours < _MATCHED)
        found = {
            f"the left hand does {left:.0%} of their work and {our_left:.0%} of the robot's": abs(
                left - our_left
            ),
            f"both hands move at once for {both:.0%} of their work and {our_both:.0%} of the "
            "robot's": abs(both - our_both),
            f"the robot never makes {unmade:.0%} of their strokes": unmade,
            f"they never make {unseen:.0%} of the robot's strokes": unseen,
        }
        return [text for text, size in found.items() if size > 0.25]

    def _fit(self, movement: Movement) -> np.ndarray:
        """The share of each of its strokes that each of the robot's explains."""
        return np.maximum(movement.directions @ self._directions.T, 0) ** 2


def _use_of_hands(movements: Sequence[Movement]) -> tuple[float, float]:
    """The shares of all travel that the left hand makes, and that both make at once."""
    travel = np.sum([m.travel_m for m in movements], axis=0)
    return travel[0] / travel.sum(), 2 * sum(m.together_m for m in movements) / travel.sum()
