"""Fitting a selection to LeRobot, which has one rate, one set of columns and no gaps in time."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np

from egoverse.embodiments import SIDES
from egoverse.embodiments.names import HUMAN
from egoverse.episode import Episode, Files, Metadata, keys
from egoverse.episode.activity import tracked_sides
from egoverse.episode.runs import frame_ranges, lasting
from egoverse.episode.split import cuts, extrinsics
from egoverse.errors import UsageError
from egoverse.progress import progress

log = logging.getLogger(__name__)

_MAX_PIECE_S = 1000
"""Past this, LeRobot's float32 timestamps come near its tolerance of 0.1 ms."""
JOINT_PARTS = ("joints", "hand_joints", "gripper")
_POSE_PARTS = ("ee_pose", "gripper", "fingertips")


@dataclass(frozen=True)
class Piece:
    """Frames of one episode that follow on from each other. It becomes one LeRobot episode."""

    files: Files
    id: str
    metadata: Metadata
    start: int
    end: int
    span_s: float

    def open(self) -> Episode:
        episode = Episode(self.files, self.id)
        episode.metadata = self.metadata
        return episode

    def length(self, fps: int) -> int:
        return round(self.span_s * fps) + 1

    def frames(self, episode: Episode, fps: int) -> tuple[np.ndarray, np.ndarray]:
        """The nearest frame to each row's time, and whether it is near enough to be that time's."""
        times = episode.times_s[self.start : self.end]
        wanted = times[0] + np.arange(self.length(fps)) / fps
        nearest = np.searchsorted((times[1:] + times[:-1]) / 2, wanted)
        return self.start + nearest, np.abs(times[nearest] - wanted) < 0.75 / episode.fps


@dataclass(frozen=True)
class Plan:
    pieces: list[Piece]
    family: str
    fps: int
    cameras: dict[str, tuple[int, int]]
    """Width and height, by name."""
    widths: dict[str, int]
    """Of each signal that some episode has."""
    space: str
    """Of state and action: poses in the `camera` or each arm's `base`, `joints`, or `none`."""


def make_plan(
    episodes: Iterable[Episode], fps: int | None, joints: bool, keep_masked: bool
) -> Plan:
    whole, measured = list[Piece](), list[Piece]()
    families, rates, placed = Counter[str](), set(), set()
    sizes: defaultdict[str, Counter[tuple[int, int]]] = defaultdict(Counter)
    widths: defaultdict[str, set[int]] = defaultdict(set)
    for episode in progress(episodes, "Planning", unit="episode"):
        families[episode.embodiment.family] += 1
        rates.add(max(round(episode.fps), 1))
        whole += _pieces(episode, np.ones(len(episode), bool))
        measured += _pieces(episode, _measured(episode, joints))
        for camera in episode.cameras:
            sizes[camera][episode.image_size(camera)] += 1
        for key in episode.keys:
            if key not in (keys.TIMESTAMPS, keys.FRAME_VALID):
                widths[key].add(keys.info(key).width or episode[key][0].size)
        if tracked_sides(episode):
            placed.add(
                keys.HEAD in episode or set(tracked_sides(episode)) <= set(extrinsics(episode))
            )
    if len(families) != 1:
        have = ", ".join(f"{name} ({count})" for name, count in families.most_common()) or "none"
        raise UsageError(f"a LeRobot dataset holds one embodiment; filter on one of {have}")

    cameras = {
        c: _even(seen.most_common(1)[0][0])
        for c, seen in sizes.items()
        if seen.total() == families.total()
    }
    kept = {key: min(seen) for key, seen in sorted(widths.items()) if len(seen) == 1}
    if dropped := [*(sizes.keys() - cameras.keys()), *(widths.keys() - kept.keys())]:
        log.warning("left out, since the episodes differ in them: %s", ", ".join(sorted(dropped)))
    if len(rates) > 1 and not fps:
        log.info("The episodes' rates differ, so all are brought to %d fps", min(rates))
    if joints and not any(f"{side}.obs_joints" in kept for side in SIDES):
        raise UsageError("the selection has no joints; leave out --joints to export its poses")
    family = next(iter(families))
    space = "joints" if joints else _space(placed, family)
    pieces = whole if keep_masked or space == "none" else _instead_of(whole, measured)
    return Plan(pieces, family, fps or min(rates), cameras, kept, space)


def _measured(episode: Episode, joints: bool) -> np.ndarray:
    """(T,): the frames with a whole state and action. An arm that is never seen is not missed."""
    masks = []
    for side in SIDES:
        parts = JOINT_PARTS if joints else _POSE_PARTS
        names = [f"{side}.{role}_{part}" for part in parts for role in ("obs", "cmd")]
        own = [episode.valid(name) for name in names if name in episode]
        if names[0] in episode and np.any(own):
            masks += own
    if not masks or (not joints and episode.embodiment.is_human and keys.HEAD not in episode):
        return np.zeros(len(episode), bool)
    if not joints and keys.HEAD in episode:
        masks.append(episode.valid(keys.HEAD))
    return lasting(np.all(masks, axis=0), min(2, len(episode)))


def _instead_of(whole: list[Piece], measured: list[Piece]) -> list[Piece]:
    total, left = (sum(piece.end - piece.start for piece in part) for part in (whole, measured))
    hint = "--keep-masked exports them, for a trainer that reads the valid.* columns"
    if not left:
        raise UsageError(f"every frame lacks part of its state or action; {hint}")
    if left < total:
        lacking = f"{total - left:,} of {total:,} frames"
        log.warning("left out %s, which lack part of their state or action; %s", lacking, hint)
    return measured


def _space(placed: set[bool], family: str) -> str:
    """People's worlds have nothing in common, so one without a head pose is masked instead."""
    if not placed:
        return "none"
    if all(placed) or family == HUMAN:
        return "camera"
    if any(placed):
        log.warning("some episodes have no extrinsics, so all poses are in their arm's base")
    return "base"


def _even(size: tuple[int, int]) -> tuple[int, int]:
    return size[0] + size[0] % 2, size[1] + size[1] % 2


def _pieces(episode: Episode, wanted: np.ndarray) -> list[Piece]:
    times = episode.times_s
    too_long = np.flatnonzero(np.diff(times // _MAX_PIECE_S)) + 1
    edges = sorted({*chain(*frame_ranges(wanted)), *cuts(episode), *too_long.tolist()})
    return [
        Piece(episode.files, episode.id, episode.metadata, a, b, float(times[b - 1] - times[a]))
        for a, b in pairwise(edges)
        if wanted[a]
    ]
