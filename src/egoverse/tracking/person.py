"""The wearer's hands: their shape and size, and then their motion."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from egoverse.embodiments.hand import NUM_KEYPOINTS, TIPS
from egoverse.episode.video_read import usual_rate
from egoverse.geometry import poses
from egoverse.geometry.resampling import max_gap_s, resample
from egoverse.tracking import evidence, hand_fit, skeleton
from egoverse.tracking.evidence import MIRROR, Evidence, Noise
from egoverse.tracking.survey import Survey

HAND_LENGTHS_M = (0.12, 0.25)
BLOCK_FRAMES = 450
_MARGIN_FRAMES, _BLEND_FRAMES = 45, 15
_SAMPLE_RUNS, _SAMPLE_FRAMES = 8, 20
_MIN_SIGHTINGS = 4
_JUMP_RAD_PER_S = 5.0
"""A step that differs by this from the one before and the one after is no motion: a cut, say."""
_MAX_MISFIT = 0.5
_JOINT_HEIGHT_M = 0.012
"""How far above the table the keypoints of a flat hand are: half its thickness."""
_FLAT, _STILL_M = 0.1, 0.004
_MIN_TOUCHES = 2

Scale = Literal["stereo", "board", "hand_length", "average_hand"]


@dataclass(frozen=True)
class Person:
    shape: np.ndarray
    noise: Noise
    scale: Scale
    """Where the hand's size comes from."""

    @property
    def length_m(self) -> float:
        return skeleton.hand_length(self.shape)


ANYONE = Person(
    skeleton.with_length(skeleton.PROPORTIONS, skeleton.AVERAGE_HAND_M), Noise(), "average_hand"
)


def _as_right(survey: Survey, side: int, start: int, end: int) -> np.ndarray:
    sightings = survey.sightings(side, start, end)
    return sightings if side else evidence.mirrored(sightings)


def measure(survey: Survey, length_m: float | None) -> Person | None:
    """From short runs of both hands, spread over the video. None if it shows no hands."""
    runs, signs = [], []
    for side in (0, 1):
        seen = np.flatnonzero(survey.slots[:, side] >= 0)[::_SAMPLE_FRAMES]
        for start in seen[:: -(-len(seen) // _SAMPLE_RUNS) or 1]:
            runs.append(_as_right(survey, side, start, start + _SAMPLE_FRAMES))
            signs += [2 * side - 1] * len(runs[-1])
    if max(map(len, runs), default=0) < _MIN_SIGHTINGS:
        return None
    sample, length = np.concatenate(runs), length_m or skeleton.AVERAGE_HAND_M
    noise, baseline_m = Noise.measure(sample, length), survey.footage.rectifier.baseline_m
    stereo = bool(np.isfinite(sample["rays"][:, 1]).any())
    read = np.flatnonzero(~sample["carried"])
    few = read[:: len(read) // 100 | 1]  # odd, as every other crop is mirrored
    shape = hand_fit.fit_shape(
        Evidence(sample[few], noise, length, baseline_m * np.array(signs)[few]),
        length,
        stereo=stereo,
    )
    person = Person(
        shape, noise, "stereo" if stereo else "hand_length" if length_m else "average_hand"
    )
    if factor := _size_on_board(survey, person):
        return Person(shape * factor, noise, "board")
    return person


def _size_on_board(survey: Survey, person: Person) -> float | None:
    """How much larger the hand is, if it lies flat and still by the board for a second or so.

    Its keypoints are cast onto the table. If it is flat, they have there the hand's proportions.
    """
    straight = skeleton.Postures(
        np.zeros((1, 3)), np.eye(3)[None], np.zeros((1, skeleton.NUM_ANGLES))
    )
    spans, touches = _spans(skeleton.Skeleton(straight, person.shape).points[0]), []
    for side in (0, 1):
        before = np.full(3, np.nan)
        for frame, T_camera_board in survey.boards.items():
            rays = survey.sightings(side, max(frame - 1, 0), frame + 3)["rays"][:, 0]
            if len(rays) < 2:
                continue
            T_board_camera = poses.inverse(T_camera_board)
            eye, down = T_board_camera[:3], poses.rotate(T_board_camera[3:], rays.mean(axis=0))
            points = eye - down * (eye[2] + _JOINT_HEIGHT_M) / down[:, 2:]
            ratios, centre = np.log(_spans(points) / spans), points.mean(axis=0)
            if ratios.std() < _FLAT and np.linalg.norm(centre - before) < _STILL_M:
                touches.append((side, frame, ratios[:4].mean(), np.linalg.norm(centre - eye)))
            before = centre
    turned, factors = survey.odometry.poses * (0, 0, 0, 1, 1, 1, 1), []
    for side, frame, longer, distance in touches[:: len(touches) // 8 + 1]:
        # Its length on the table says so, and its fitted distance. Their errors differ.
        start = max(frame - 6, 0)
        fitted = follow(survey, person, turned, side, start, frame + 7)[0][frame - start]
        factors.append(np.sqrt(np.exp(longer) * distance / np.linalg.norm(fitted.mean(axis=0))))
    factors = [f for f in factors if HAND_LENGTHS_M[0] < f * person.length_m < HAND_LENGTHS_M[1]]
    return float(np.median(factors)) if len(factors) >= _MIN_TOUCHES else None


def _spans(points: np.ndarray) -> np.ndarray:
    """From the wrist to each fingertip, along each finger, and across the knuckles."""
    starts, ends = (0, 0, 0, 0, 5, 9, 13, 17, 5), (*TIPS[1:], *TIPS[1:], 17)
    return np.linalg.norm(points[ends, :] - points[starts, :], axis=1)


def follow(
    survey: Survey, person: Person, head: np.ndarray, side: int, start: int, end: int
) -> tuple[np.ndarray, np.ndarray]:
    """One hand's keypoints in the camera's frame, NaN where it is lost, and their confidence."""
    head, times_s = head[start:end], survey.times_s[start:end]
    points, confidence = (
        np.full((len(head), NUM_KEYPOINTS, 3), np.nan),
        np.zeros((len(head), NUM_KEYPOINTS)),
    )
    mirror = np.ones(3) if side else MIRROR
    T = poses.to_matrix(head) * np.outer([*mirror, 1], [*mirror, 1])
    second_x = survey.footage.rectifier.baseline_m * mirror[0]
    kept, gap_s = np.zeros(len(head), bool), max_gap_s(usual_rate(times_s))
    for run in _runs(_as_right(survey, side, start, end), start, times_s, np.isnan(head[:, 0])):
        rows = run["frame"] - start
        span, seen = (
            slice(rows[0], rows[-1] + 1),
            Evidence(run, person.noise, person.length_m, second_x),
        )
        points[span] = hand_fit.fit_motion(
            seen, rows - rows[0], times_s[span], T[span], person.shape
        )
        misfit = seen.misfit(points[rows])
        confidence[rows] = seen.confidence / (1 + (misfit[:, None] / _MAX_MISFIT) ** 2)
        if len(fitting := times_s[rows[misfit < _MAX_MISFIT]]):
            _, bridged = resample(fitting, fitting[:, None], times_s[span], max_gap_s=gap_s)
            kept[span] = bridged
    return np.where(kept[:, None, None], points * mirror, np.nan), confidence * kept[:, None]


def _runs(
    sightings: np.ndarray, start: int, times_s: np.ndarray, lost: np.ndarray
) -> list[np.ndarray]:
    """Cut where the head is lost, or the hand is for longer than may be bridged."""
    sightings = sightings[~lost[sightings["frame"] - start]]
    rows = sightings["frame"] - start
    dt, moved = np.diff(times_s[rows]), np.diff(sightings["rays"][:, 0].mean(axis=1), axis=0)
    cuts = (dt > max_gap_s(usual_rate(times_s))) | (np.diff(np.cumsum(lost)[rows]) > 0)
    changes = np.linalg.norm(np.diff(moved / dt[:, None], axis=0), axis=1) > _JUMP_RAD_PER_S
    cuts[1:-1] |= changes[1:] & changes[:-1]
    return [
        run for run in np.split(sightings, np.flatnonzero(cuts) + 1) if len(run) >= _MIN_SIGHTINGS
    ]


def blocks(
    survey: Survey, person: Person, head: np.ndarray, side: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """One hand's keypoints in the world, and their confidence, `BLOCK_FRAMES` at a time."""
    overlap = np.zeros((0, NUM_KEYPOINTS, 3))
    for start in range(0, len(head), BLOCK_FRAMES):
        first, end = max(start - _MARGIN_FRAMES, 0), start + BLOCK_FRAMES
        points, confidence = (
            a[start - first :]
            for a in follow(survey, person, head, side, first, end + _MARGIN_FRAMES)
        )
        share = np.linspace(1, 0, _BLEND_FRAMES)[: len(overlap), None, None]
        points[: len(overlap)] += share * np.nan_to_num(overlap - points[: len(overlap)])
        overlap = points[BLOCK_FRAMES : BLOCK_FRAMES + _BLEND_FRAMES]
        yield poses.apply(head[start:end, None], points[:BLOCK_FRAMES]), confidence[:BLOCK_FRAMES]
