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
from egoverse.episode.runs import frame_ranges
from egoverse.episode.split import cuts, extrinsics
from egoverse.errors import UsageError
from egoverse.formats.lerobot_gaps import JOINT_PARTS, seen_sides, side_keys, whole_frames
from egoverse.progress import progress

log = logging.getLogger(__name__)

_MAX_PIECE_S = 1000
"""Past this, LeRobot's float32 timestamps come near its tolerance of 0.1 ms."""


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
    parts: dict[str, int]
    """The widths of the signals that state and action are made of, by their `obs_` names."""
    keep_masked: bool


@dataclass(frozen=True)
class _Offer:
    """What one episode can give to a trainer that reads no mask."""

    id: str
    pieces: list[Piece]
    sides: list[str]
    keys: tuple[str, ...]

    def lacks(self, needed: list[str]) -> list[str]:
        return [key for key in needed if keys.split(key)[0] in self.sides and key not in self.keys]


def make_plan(
    episodes: Iterable[Episode], fps: int | None, joints: bool, keep_masked: bool
) -> Plan:
    whole, offers = list[Piece](), list[_Offer]()
    families, rates, placed = Counter[str](), set(), set()
    sizes: defaultdict[str, Counter[tuple[int, int]]] = defaultdict(Counter)
    widths: defaultdict[str, set[int]] = defaultdict(set)
    for episode in progress(episodes, "Planning", unit="episode"):
        families[episode.embodiment.family] += 1
        rates.add(max(round(episode.fps), 1))
        whole += _pieces(episode, np.ones(len(episode), bool))
        measured = _pieces(episode, whole_frames(episode, joints))
        offers.append(_Offer(episode.id, measured, seen_sides(episode), episode.keys))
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
    family, parts = next(iter(families)), _parts(kept, joints)
    space = "joints" if joints else _space(placed, family)
    needed = [key for key in kept if key.replace("cmd_", "obs_") in parts]
    pieces = whole if keep_masked or space == "none" else _instead_of(whole, offers, needed)
    return Plan(pieces, family, fps or min(rates), cameras, kept, space, parts, keep_masked)


def _parts(widths: dict[str, int], joints: bool) -> dict[str, int]:
    def having(*parts: str) -> dict[str, int]:
        names = [key for side in SIDES for key in side_keys(side, parts) if key in widths]
        return {key.replace("cmd_", "obs_"): widths[key] for key in names}

    if joints:
        return having(*JOINT_PARTS)
    return having("ee_pose") | (having("gripper") or having("fingertips"))


def _instead_of(whole: list[Piece], offers: list[_Offer], needed: list[str]) -> list[Piece]:
    measured = [piece for offer in offers if not offer.lacks(needed) for piece in offer.pieces]
    total, left = (sum(piece.end - piece.start for piece in part) for part in (whole, measured))
    hint = "--keep-masked exports them, for a trainer that reads the valid.* columns"
    if short := next((offer for offer in offers if offer.lacks(needed)), None):
        hint = f"episode {short.id} has no {short.lacks(needed)[0]}, which others have; {hint}"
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
