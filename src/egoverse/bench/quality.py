"""How many faults the quality checks find, when these are put into real episodes."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from egoverse import formats
from egoverse.bench.measure import Figure, cpu_seconds
from egoverse.embodiments import SIDES
from egoverse.episode import Episode, EpisodeWriter, keys, open_episode, pictures, plausible
from egoverse.episode.quality import Report, assess
from egoverse.errors import UsageError
from egoverse.formats.hands import add_hand
from egoverse.geometry import poses
from egoverse.progress import progress

_MIN_S = 3.0


@dataclass
class Motion:
    fps: float
    times_s: np.ndarray
    head: np.ndarray
    hands: np.ndarray
    """(T, 2, 21, 3), NaN where lost."""

    @staticmethod
    def of(episode: Episode) -> "Motion":
        sides = [episode.keypoints(side) for side in SIDES]
        hands = np.stack([np.where(seen[..., None], p, np.nan) for p, seen in sides], axis=1)
        return Motion(episode.fps, episode.times_s.copy(), episode[keys.HEAD].copy(), hands)

    def keep(self, rows: np.ndarray | slice) -> None:
        self.times_s, self.head, self.hands = self.times_s[rows], self.head[rows], self.hands[rows]

    def write(self, path: Path) -> Episode:
        """As an episode with blank pictures."""
        blank = pictures.encode(np.zeros((8, 8, 3), np.uint8))
        with EpisodeWriter(path, "human_bimanual", self.fps, preview=False) as writer:
            writer.add_times(self.times_s)
            writer.add_rows(keys.HEAD, self.head)
            for index, side in enumerate(SIDES):
                add_hand(writer, side, self.hands[:, index])
            for _ in self.times_s:
                writer.add_image(keys.FRONT, blank)
        return open_episode(path)


@dataclass
class Dice:
    """Half of all faults have the smallest size that must be found."""

    random: np.random.Generator

    def size(self, low: float, high: float) -> float:
        return low if self.random.random() < 0.5 else self.random.uniform(low, high)

    def frames(self, motion: Motion, low_s: float, high_s: float = 1.4) -> slice:
        count = int(np.ceil(self.size(low_s, high_s) * motion.fps))
        start = int(self.random.integers(1, len(motion.times_s) - count))
        return slice(start, start + count)

    def jump(self) -> np.ndarray:
        return poses.unit(self.random.normal(size=3)) * self.size(0.08, 0.26)


def _jump_and_return(motion: Motion, side: int, dice: Dice) -> slice:
    frames = dice.frames(motion, 1e-3, 1.0)
    motion.hands[frames, side] += dice.jump()
    return frames


def _lasting_jump(motion: Motion, side: int, dice: Dice) -> slice:
    frames = dice.frames(motion, 1e-3, 1e-3)
    motion.hands[frames.start :, side] += dice.jump()
    return frames


def _jitter(motion: Motion, side: int, dice: Dice) -> slice:
    frames, rms = dice.frames(motion, 0.5), dice.size(0.01, 0.03)
    shape = (frames.stop - frames.start, 1, 3)
    motion.hands[frames, side] += dice.random.normal(0, rms / 3**0.5, shape)
    return frames


def _freeze(motion: Motion, side: int, dice: Dice) -> slice:
    frames = dice.frames(motion, 0.5)
    motion.hands[frames, side] = motion.hands[frames.start, side]
    return frames


def _swap(motion: Motion, side: int, dice: Dice) -> slice:
    frames = dice.frames(motion, 0.5)
    motion.hands[frames] = motion.hands[frames, ::-1].copy()
    return frames


def _time_gap(motion: Motion, side: int, dice: Dice) -> slice:
    frames = dice.frames(motion, 0.25)
    motion.keep(np.delete(np.arange(len(motion.times_s)), frames))
    return slice(frames.start, frames.start + 1)


def _lost_hand(motion: Motion, side: int, dice: Dice) -> slice:
    frames = dice.frames(motion, 0.25)
    motion.hands[frames, side] = np.nan
    return frames


FAULTS: dict[str, tuple[str, Callable[[Motion, int, Dice], slice]]] = {
    "jump and return, 8 to 26 cm": ("teleport", _jump_and_return),
    "lasting jump, 8 to 26 cm": ("teleport", _lasting_jump),
    "jitter, 1 to 3 cm RMS": ("jitter", _jitter),
    "freeze, from 0.5 s": ("frozen", _freeze),
    "swap, from 0.5 s": ("swapped", _swap),
    "gap in time, from 0.25 s": ("time_gap", _time_gap),
    "lost hand, from 0.25 s": ("lost", _lost_hand),
}
"""The check that must find each fault, and what injects it and returns its frames."""


def is_found(episode: Episode, fault: str, dice: Dice, scratch: Path) -> bool:
    """Whether the right check names the right hand and at least half of the fault's frames."""
    (check, inject), motion, side = FAULTS[fault], Motion.of(episode), int(dice.random.integers(2))
    frames, path = inject(motion, side, dice), scratch / "faulty.zarr"
    named = np.zeros(len(motion.times_s), bool)
    for finding in assess(motion.write(path), pictures=False).findings:
        if finding.check == check and keys.split(finding.key)[0] in ("", SIDES[side]):
            for start, end in finding.frames:
                named[start:end] = True
    shutil.rmtree(path)
    return bool(named[frames].mean() >= 0.5)


def run(paths: Sequence[Path], trials: int, seed: int) -> Iterator[Figure]:
    with TemporaryDirectory() as folder:
        scratch = Path(folder)
        episodes = [e for e in _episodes(paths, scratch) if _usable(e)]
        if not episodes:
            raise UsageError(
                f"this needs recordings of {_MIN_S:g} s or more with both hands' keypoints"
            )
        dice = Dice(np.random.default_rng(seed))
        for fault in FAULTS:
            picks = progress([episodes[n % len(episodes)] for n in range(trials)], fault)
            found = sum(is_found(episode, fault, dice, scratch) for episode in picks)
            yield Figure(fault, 100 * found / trials, "% found", f"{found} of {trials}")
        yield from _clean(episodes, scratch)


def _clean(episodes: list[Episode], scratch: Path) -> Iterator[Figure]:
    reports: list[Report] = []
    seconds = cpu_seconds(lambda: reports.extend(assess(Episode(e.files, e.id)) for e in episodes))
    total = f"of {len(episodes)}"
    yield Figure("clean episodes rejected", sum(r.rejected for r in reports), "episodes", total)
    yield Figure("findings on clean episodes", sum(len(r.findings) for r in reports), "findings")
    masked = 0
    for number, episode in enumerate(episodes):
        motion = Motion.of(episode)
        motion.keep(slice(None, None, 3))
        motion.times_s = motion.times_s / 3
        fast = motion.write(scratch / f"fast-{number}.zarr")
        for key in (f"{side}.obs_ee_pose" for side in SIDES):
            masked += int((fast.stored(key).valid & ~fast.valid(key)).sum())
    yield Figure("masked at three times the speed", masked, "frames")
    yield Figure("all checks", sum(map(len, episodes)) / seconds, "frames a CPU-second")
    key = "right.obs_ee_pose"
    calls = [(episode, key, episode.stored(key)) for episode in episodes] * 200
    seconds = cpu_seconds(lambda: [plausible.mask_faults(*call) for call in calls])
    yield Figure("masking one hand of an episode", 1e6 * seconds / len(calls), "microseconds")


def _episodes(paths: Sequence[Path], scratch: Path) -> Iterator[Episode]:
    for number, found in enumerate(progress(formats.discover(paths), "Converting")):
        if isinstance(found, formats.Unreadable):
            raise UsageError(f"{found.path}: {found.reason}")
        if found.format != formats.ZARR:
            formats.convert(found, scratch / f"{number}.zarr")
        yield open_episode(
            found.root if found.format == formats.ZARR else scratch / f"{number}.zarr"
        )


def _usable(episode: Episode) -> bool:
    needed = (keys.HEAD, *(f"{side}.obs_keypoints" for side in SIDES))
    return episode.duration_s >= _MIN_S and all(key in episode for key in needed)
