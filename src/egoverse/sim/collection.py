"""Demonstrations by scripted robots and simulated people, added to an EgoDB."""

import itertools
import logging
import re
import shutil
import tempfile
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from egoverse.db import EgoDB, add
from egoverse.embodiments import HUMAN
from egoverse.episode.pictures import opencv_on_one_thread
from egoverse.errors import DataError, UsageError, check_choice
from egoverse.processes import in_order
from egoverse.progress import progress
from egoverse.sim.expert import record_robot
from egoverse.sim.people import TRACKERS, record_person
from egoverse.sim.robots import ROBOTS
from egoverse.sim.stage import RATE_HZ
from egoverse.sim.trials import Trial

log = logging.getLogger(__name__)

FRAME_RATES = (30, 15, 10, 6)
MAX_MINUTES = 100_000
_BATCH = 32
_WORTH_WORKERS_S = 120
"""Less than this is recorded before workers would have started."""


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
    suffix = f"-{who}-{fps}fps" + f"-{tracker}" * (tracker != "good")
    known = _already_there(first, suffix, db)
    trials, ahead = itertools.tee(replace(first, seed=n) for n in itertools.count(first.seed))
    new = (trial for trial in ahead if trial.name + suffix not in known)
    if 60 * minutes - sum(known.values()) < _WORTH_WORKERS_S:
        workers = 1
    ids, waiting, seconds, tried = [], [], 0.0, 0
    with tempfile.TemporaryDirectory(prefix="egoverse-sim-") as folder:
        record = partial(_record, who, fps, tracker, Path(folder), suffix)
        with (
            closing(in_order(record, new, workers)) as results,
            progress(None, f"Collecting ({who})", total=round(60 * minutes), unit="s") as bar,
        ):
            while seconds < 60 * minutes:
                name = next(trials).name + suffix
                path, length_s = (None, known[name]) if name in known else next(results)
                ids += [name] * bool(length_s)
                waiting += [path] if path and length_s else []
                bar.update(min(round(seconds + length_s), bar.total or 0) - round(seconds))
                seconds, tried = seconds + length_s, tried + 1
                if waiting and (len(waiting) == _BATCH or seconds >= 60 * minutes):
                    _store(waiting, db)
                    waiting = []
    log.info("Collected %d episodes of %s, %.1f minutes", len(ids), who, seconds / 60)
    return Collected(tuple(ids), seconds, tried - len(ids), first.seed + tried)


def _already_there(first: Trial, suffix: str, db: EgoDB) -> dict[str, float]:
    """The seconds of each episode that this collection would record, and the EgoDB has."""
    before, after = first.name.split(f"-{first.seed:05}", 1)
    own = re.compile(rf"{re.escape(before)}-(\d+){re.escape(after + suffix)}")
    wanted = {"episode_hash": {"contains": after + suffix}, "status": "ready", "lab": "sim"}
    return {
        row["episode_hash"]: row["duration_s"]
        for row in db.rows(wanted)
        if (match := own.fullmatch(row["episode_hash"])) and int(match[1]) >= first.seed
    }


def _record(
    who: str, fps: int, tracker: str, folder: Path, suffix: str, trial: Trial
) -> tuple[Path, float]:
    name = trial.name + suffix
    path = folder / name / f"{name}.zarr"
    record = partial(record_person, tracker=tracker) if who == HUMAN else partial(record_robot, who)
    with opencv_on_one_thread():
        return path, record(trial, path, RATE_HZ // fps)


def _store(paths: list[Path], db: EgoDB) -> None:
    results = add(paths, db)
    for path in paths:
        shutil.rmtree(path.parent)
    for result in results:
        if not result.ok:
            raise DataError(f"{Path(result.path).name} is {result.status}: {result.message}")
