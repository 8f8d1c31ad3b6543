"""Ruling out the episodes of a pool that would not help a robot."""

from collections.abc import Iterator

import numpy as np

from egoverse.data import threads
from egoverse.db import Selection
from egoverse.embodiments import SIDES, Embodiment
from egoverse.episode import Episode
from egoverse.errors import DataError, UsageError
from egoverse.geometry import poses
from egoverse.progress import progress
from egoverse.study.likeness.cache import Arrays, cached
from egoverse.study.likeness.dino import Dino
from egoverse.study.likeness.motion import FAULTS, Movement, Repertoire
from egoverse.study.likeness.survey import survey
from egoverse.study.likeness.verdicts import Verdict

_LEAST_EXAMINED, _EXAMINED_PER_TAKEN = 2000, 8
_MAX_LOST, _MAX_FAULTY = 0.4, 0.2
_LEAST_MOTION, _OF_THE_BEST = 0.5, 0.8
_PEERS, _REMOTE_AT_ONCE = 200, 32
_SCENE_FRAMES = 3


def humans(selection: Selection) -> np.ndarray:
    return np.array([Embodiment.parse(n).is_human for n in selection.column("embodiment")], bool)


class Judge:
    """Holds a verdict for each episode. The cheap tests come first."""

    def __init__(self, pool: Selection, repertoire: Repertoire) -> None:
        self._pool, self._repertoire = pool, repertoire
        columns = (pool.column(name).tolist() for name in ("episode_hash", "duration_s"))
        self.verdicts = list(map(Verdict, *columns))

    def examine(self, robot: Selection, hours: float, limit: int | None, seed: int) -> None:
        human, held = humans(self._pool), self._pool.column("held_out")
        for index in np.flatnonzero(~human):
            self.verdicts[index].rule("not human", "it is a robot's")
        for index in np.flatnonzero(human & held):
            self.verdicts[index].rule("held out", "it is kept for validation, on top of the hours")
        if not len(free := np.flatnonzero(human & ~held)):
            raise UsageError("the pool holds no human episodes to choose from")
        pool = self._pool.take(free)
        needed = len(pool) * min(hours / max(pool.hours, 1e-9), 1)
        limit = limit or max(_LEAST_EXAMINED, round(_EXAMINED_PER_TAKEN * needed))
        depth = _REMOTE_AT_ONCE * pool.remote
        with progress(None, "Reading poses", total=min(limit, len(pool))) as bar:

            def scores(positions: np.ndarray) -> list[float]:
                found = []
                for score in threads.ahead(self._score, free[positions], depth):
                    found.append(score)
                    bar.update()
                return found

            survey(pool, robot, limit, scores, seed)

    def _score(self, index: int) -> float:
        verdict, working = self.verdicts[index], self._repertoire.working
        try:
            movement = Movement.of(self._pool, index)
        except (DataError, FileNotFoundError) as error:
            verdict.rule("unusable", str(error))
            return 0.0
        verdict.motion = self._repertoire.likeness(movement)
        verdict.rule("spare", "")
        # A hand that is never seen is a matter of strategy, not of tracking.
        hands = np.flatnonzero(working & (movement.lost < 1)).tolist()
        flaws = movement.lost[hands] + movement.faulty[hands, 0]
        verdict.tracking = max(1 - float(flaws.max(initial=0)), 0)
        if reasons := [reason for hand in hands for reason in _flaws(movement, hand)]:
            verdict.rule("poor tracking", "; ".join(reasons))
            return 0.0
        return verdict.motion

    def on_task(self) -> list[int]:
        """Those that are left once the ones that move unlike the robot are ruled out.

        How near people can come to a robot depends on both, so the pool's best set the bar.
        """
        sound = {i: v.motion or 0.0 for i, v in enumerate(self.verdicts) if v.verdict == "spare"}
        best = sorted(sound.values())[-5:]
        bar = max(_LEAST_MOTION, _OF_THE_BEST * float(np.median(best or [0])))
        for index, motion in sound.items():
            if motion < bar:
                reason = f"its motion's likeness to the robot's is {motion:.2f}, under {bar:.2f}"
                self.verdicts[index].rule("off task", reason)
        return [index for index, motion in sound.items() if motion >= bar]

    def strategy_warnings(self, robot: Selection, fit: list[int]) -> list[str]:
        """About the episodes that are fit to take, and about those that claim the robot's task.

        Another strategy looks like another task, so only the labels can tell of the second kind.
        """
        tasks, labels = set(robot.column("task")) - {""}, self._pool.column("task")
        off = [i for i, v in enumerate(self.verdicts) if v.verdict == "off task"]
        left, kept = ([i for i in some if labels[i] in tasks] for some in (off, fit))
        suspects = {"that move most like the robot": fit}
        if len(left) > 3 * len(kept):
            suspects["that are labelled as the robot's task, but were left out as unlike it"] = left
        warnings = []
        for which, indices in suspects.items():
            people = (Movement.of(self._pool, i) for i in indices[:: len(indices) // _PEERS + 1])
            moving = [movement for movement in people if len(movement.directions)]
            if moving and (differences := self._repertoire.differences(moving)):
                warnings.append(
                    f"strategy mismatch: in the {len(indices):,} human episodes {which}, "
                    f"{'; '.join(differences)}. Co-training on another strategy can lower a "
                    "robot's score; record people who work as the robot does"
                )
        return warnings

    def look(self, indices: list[int], robot: Selection, dino: Dino) -> dict[int, np.ndarray]:
        """Score the scenes of these episodes, and give each one's view."""
        if not indices:
            return {}
        own = [_view(robot, i, dino) for i in progress(range(len(robot)), "Looking at the robot")]
        views, robot_views = {}, np.array(own)
        for index in progress(indices, "Looking at scenes"):
            try:
                views[index] = _view(self._pool, index, dino)
            except (DataError, FileNotFoundError) as error:
                self.verdicts[index].rule("unusable", str(error))
            else:
                nearest = np.sort(robot_views @ views[index])[-3:]
                self.verdicts[index].scene = float(np.clip(nearest.mean(), 0, 1))
        return views


def _flaws(movement: Movement, hand: int) -> Iterator[str]:
    lost, (faulty, *kinds) = movement.lost[hand], movement.faulty[hand]
    if lost > _MAX_LOST:
        yield f"the {SIDES[hand]} hand is lost in {lost:.0%} of the frames"
    if faulty > _MAX_FAULTY:
        fault = list(FAULTS.values())[np.argmax(kinds)]
        yield f"the {SIDES[hand]} hand is wrong in {faulty:.0%} of the frames, mostly by {fault}"


def _view(selection: Selection, index: int, dino: Dino) -> np.ndarray:
    """A unit vector for what an episode shows. Arms sway the patches less than the class token."""

    def make(episode: Episode) -> Arrays:
        frames = (np.arange(_SCENE_FRAMES) + 0.5) / _SCENE_FRAMES * len(episode)
        patches = dino(episode, frames.astype(int).tolist())[:, 1]
        return {"view": poses.unit(poses.unit(patches).mean(axis=0))}

    return cached(selection, index, f"view 1 {dino.key}", make)["view"]
