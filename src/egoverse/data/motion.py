"""An episode's poses as the table that `geometry.chunks` cuts samples from."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Literal

import numpy as np

from egoverse.embodiments import SIDES, ActionLayout, hand
from egoverse.episode import Episode, EpisodeError, Signal, keys
from egoverse.episode.reader import NoCameraPoseError
from egoverse.episode.runs import segments
from egoverse.episode.signal import hold
from egoverse.geometry import chunks, poses
from egoverse.geometry.resampling import max_gap_s

Frame = Literal["camera", "base"]

_CAMERAS_AT, _TRACKS_AT = (1, 8), 15  # each arm can have its own base, so each side has a camera


@dataclass(frozen=True)
class Motion:
    """What the state and the actions of a sample are."""

    human: bool
    layout: ActionLayout
    window_s: float
    steps: int
    frame: Frame = "camera"

    @property
    def width(self) -> int:
        """The table's columns."""
        return _TRACKS_AT + len(self._roles) * len(SIDES) * sum(n + 1 for n in self._widths)

    def lay(self, episode: Episode, table: np.ndarray) -> np.ndarray:
        """Fill the first `width` columns of `table`. Returns which frames have a valid action."""
        times, gap_s = episode.times_s, max_gap_s(episode.fps)
        segment = segments(episode.breaks, np.arange(len(times)))
        table[:-1, 0] = times[1:] - times[:-1]
        for number, side in enumerate(SIDES):
            signals = [s for role in self._roles for s in self._signals(episode, role, side)]
            camera, seen = self._camera(episode, side, any(valid.any() for _, valid in signals))
            origin = np.append(camera[0, :3], np.zeros(4))  # float32 is precise only near it
            table[:, _CAMERAS_AT[number] :][:, :7] = camera - origin
            tracks = (self._tracks[role].reshape(2, -1, 4)[number].tolist() for role in self._roles)
            for (column, pose, _, _), (values, valid) in zip(chain(*tracks), signals, strict=True):
                values = np.subtract(values, origin if pose else 0.0, dtype=np.float64, order="C")
                track = (values, np.array(valid), bool(pose), segment, gap_s)
                chunks.lay_track(times, *track, table, column)
                table[~seen, column] = -1
        return np.asarray((table[:, self._tracks[self._roles[-1]][:, 0]] >= 0).any(axis=1))

    def why_empty(self, episode: Episode) -> str:
        """The cause, for an episode in which no frame has a valid action."""
        if self.frame == "camera" and keys.HEAD not in episode:
            if self.human:
                return f"it has no {keys.HEAD}"
            if not all(self._camera(episode, s, True).valid[0] for s in episode.embodiment.sides):
                return "it has no extrinsics, which only frame='base' can do without"
        return "no frame has both a camera pose and a hand or tool pose"

    def rows_needed(self, episode: Episode) -> int:
        """The most rows that one chunk reads."""
        times = episode.times_s
        ends = np.searchsorted(times, times + self.window_s, "right")
        return int((ends - np.arange(len(times))).max()) + 1

    def cut(self, table: np.ndarray, starts: np.ndarray) -> dict[str, np.ndarray]:
        """States, action chunks and their masks, for the samples at `starts[:-1]`."""
        state, state_mask = self._cut(table, starts, "obs", np.zeros(1))
        actions, mask = self._cut(table, starts, self._roles[-1], self._offsets_s)
        return {
            "state": state[:, 0],
            "actions": actions,
            "mask": mask,
            "state_mask": state_mask[:, 0],
        }

    def _cut(
        self, table: np.ndarray, starts: np.ndarray, role: str, offsets_s: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        shape = (len(starts) - 1, len(offsets_s), self.layout.width)
        values, mask = np.empty(shape, np.float32), np.empty(shape, bool)
        rotation = chunks.ROTATIONS[self.layout.rotation]
        chunks.sample_tracks(table, starts, self._tracks[role], offsets_s, rotation, values, mask)
        return values, mask

    @cached_property
    def _offsets_s(self) -> np.ndarray:
        return np.linspace(0, self.window_s, self.steps)

    @property
    def _roles(self) -> tuple[str, ...]:
        """A person's actions are their later states; a robot's are its commands."""
        return ("obs",) if self.human else ("obs", "cmd")

    @property
    def _widths(self) -> tuple[int, ...]:
        return (7, self.layout.hand_width) if self.layout.hand_width else (7,)

    @cached_property
    def _tracks(self) -> dict[str, np.ndarray]:
        outputs = (self.layout.width // 2 - self.layout.hand_width, self.layout.hand_width)
        tracks, column = {}, _TRACKS_AT
        for role in self._roles:
            rows, at = [], 0
            for camera in _CAMERAS_AT:
                for part, width in enumerate(self._widths):
                    rows.append((column, 0 if part else camera, at, outputs[part]))
                    column, at = column + 1 + width, at + outputs[part]
            tracks[role] = np.array(rows, np.int64)
        return tracks

    def _camera(self, episode: Episode, side: str, needed: bool) -> Signal:
        """The pose of the frame that a side's samples are in."""
        if self.frame == "base" or not needed:
            return Signal(poses.IDENTITY[None], np.ones(len(episode), bool))
        try:
            camera = episode.camera_pose(side)
        except NoCameraPoseError:
            return Signal(poses.IDENTITY[None], np.zeros(len(episode), bool))
        return Signal(hold(keys.HEAD, camera), camera.valid)

    def _signals(self, episode: Episode, role: str, side: str) -> Iterator[Signal]:
        """One side's pose, then its hand's values if the layout has any."""
        kind, pose_key = self.layout.hand, f"{side}.{role}_ee_pose"
        if role == "cmd" and pose_key not in episode and f"{side}.obs_ee_pose" in episode:
            raise EpisodeError(f"episode {episode.id} has no {pose_key}, which holds its actions")
        if self.human and kind == "fingertips":
            points, seen = _keypoints(episode, side)
            wrist = hand.wrist_pose(points, side)
            valid = seen[:, hand.PALM_POINTS].all(axis=1) & np.isfinite(wrist).all(axis=1)
            yield Signal(wrist, valid)
            yield Signal(hand.fingertips(points, wrist), valid & seen[:, hand.TIPS].all(axis=1))
            return
        yield _or_absent(episode, pose_key, 7)
        if self.human and kind == "gripper":
            points, seen = _keypoints(episode, side)
            yield Signal(hand.grasp(points), seen[:, hand.TIPS[0]] & seen[:, hand.TIPS[1]])
        elif kind != "none":
            yield _or_absent(episode, f"{side}.{role}_{kind}", self.layout.hand_width)


def _or_absent(episode: Episode, key: str, width: int) -> Signal:
    if key in episode:
        return episode.signal(key)
    return Signal(np.zeros((len(episode), width)), np.zeros(len(episode), bool))


def _keypoints(episode: Episode, side: str) -> Signal:
    if f"{side}.obs_keypoints" in episode:
        # Which point is the thumb's tip is no convention to turn off: always take MANO order.
        converted = Episode(episode.files, episode.id) if episode.as_stored else episode
        return converted.keypoints(side)
    shape = (len(episode), hand.NUM_KEYPOINTS)
    return Signal(np.zeros((*shape, 3)), np.zeros(shape, bool))
