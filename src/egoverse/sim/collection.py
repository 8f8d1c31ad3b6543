"""Demonstrations by scripted robots and simulated people, added to an EgoDB."""

import itertools
import logging
import shutil
import tempfile
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from egoverse.db import EgoDB, add
from egoverse.embodiments import HUMAN
from egoverse.errors import DataError, UsageError, check_choice
from egoverse.progress import progress
from egoverse.sim.expert import record_robot
from egoverse.sim.parallel import in_order
from egoverse.sim.people import TRACKERS, record_person
from egoverse.sim.robots import ROBOTS
from egoverse.sim.stage import RATE_HZ
from egoverse.sim.trials import Trial

log = logging.getLogger(__name__)

FRAME_RATES = (30, 15, 10, 6)
MAX_MINUTES = 100_000
_BATCH = 32


@dataclass(frozen=True)
class Collected:
    episodes: tuple[str, ...]
    seconds: float
    failed: int
    """Attempts that did not complete the task, and were not kept."""
    next_seed: int
    """Where to start for further episodes."""


def collect(
    who: str,
    first: Trial,
    minutes: float,
    db: EgoDB | None = None,
    *,
    fps: int = RATE_HZ,
    workers: int = 1,
    tracker: str = "good",
) -> Collected:
    """Record robot `a`, robot `b` or `human` on seeds from `first` on, for at least `minutes`.

    A seed always gives the same episode, so repeating or extending a call adds only what is new.
    """
    check_choice("demonstrator", who, (*ROBOTS, HUMAN))
    check_choice("frame rate", fps, FRAME_RATES)
    check_choice("tracker", tracker, TRACKERS)
    if not 0 < minutes <= MAX_MINUTES:
        raise UsageError(f"minutes must be above 0 and up to {MAX_MINUTES:,}, not {minutes}")
    if who != HUMAN and (first.domain != "in" or first.scene_number) and first.split == "train":
        raise UsageError("robots train in the domain 'in' alone, or no test would be out of domain")
    if who != HUMAN and (first.person_number is not None or tracker != "good"):
        raise UsageError("a tracker or a person can be chosen for 'human' alone")
    db = db or EgoDB()
    db.check_store()
    trials = (replace(first, seed=seed) for seed in itertools.count(first.seed))
    ids, waiting, seconds, tried = [], [], 0.0, 0
    record = partial(_record, who, fps, tracker)
    with (
        tempfile.TemporaryDirectory(prefix="egoverse-sim-") as folder,
        closing(in_order(partial(record, Path(folder)), trials, workers)) as results,
        progress(None, f"Collecting ({who})", total=round(60 * minutes), unit="s") as bar,
    ):
        while seconds < 60 * minutes:
            path, length_s = next(results)
            waiting += [path] * bool(length_s)
            bar.update(min(round(seconds + length_s), bar.total or 0) - round(seconds))
            seconds, tried = seconds + length_s, tried + 1
            if len(waiting) == _BATCH or seconds >= 60 * minutes:
                ids += _store(waiting, db)
                waiting = []
    log.info("Collected %d episodes of %s, %.1f minutes", len(ids), who, seconds / 60)
    return Collected(tuple(ids), seconds, tried - len(ids), first.seed + tried)


def _record(who: str, fps: int, tracker: str, folder: Path, trial: Trial) -> tuple[Path, float]:
    name = f"{trial.name}-{who}-{fps}fps" + f"-{tracker}" * (tracker != "good")
    path = folder / name / f"{name}.zarr"
    record = partial(record_person, tracker=tracker) if who == HUMAN else partial(record_robot, who)
    return path, record(trial, path, RATE_HZ // fps)


def _store(paths: list[Path], db: EgoDB) -> list[str]:
    results = add(paths, db)
    for path in paths:
        shutil.rmtree(path.parent)
    for result in results:
        if not result.ok:
            raise DataError(f"{Path(result.path).name} is {result.status}: {result.message}")
    return [result.episode_hash for result in results]
