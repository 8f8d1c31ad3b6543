"""One run's work, wherever it is done: train, then score. Each finished part is a file."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
from pydantic import BaseModel, Field, FiniteFloat

from egoverse.atomic import write_text
from egoverse.errors import DataError
from egoverse.paths import exists
from egoverse.policy import run_folder
from egoverse.policy.config import TrainConfig
from egoverse.study.experiments.design import Rollouts
from egoverse.study.experiments.pools import digest

OFFLINE = "held out"
_TRAINED, _VIDEOS = "trained.json", 2
_MAX_RESULT_BYTES = 64 << 20


class _Episode(BaseModel):
    episode: str
    avg_mse: FiniteFloat
    still_avg_mse: FiniteFloat
    position_mm: FiniteFloat


class _OfflineFile(BaseModel):
    episodes: list[_Episode] = Field(min_length=1)


@dataclass(frozen=True)
class Offline:
    name: str
    pin: Path
    frames: int


@dataclass(frozen=True)
class Job:
    folder: Path
    config: TrainConfig
    offline: Offline | None
    simulator: Rollouts | None

    @property
    def finished(self) -> bool:
        return all(exists(path) for path in (self.folder / _TRAINED, *self._files().values()))

    def results(self) -> dict[str, dict[str, Any]]:
        """What a report needs: of `evaluate` under `OFFLINE`, and of `rollout` by domain."""
        found = {}
        for test, path in self._files().items():
            if self.simulator and test != OFFLINE:
                from egoverse.sim import read_scores

                found[test] = read_scores(path.parent, range(self.simulator.rollouts))
            else:
                found[test] = _read_offline(path)
        return found

    def __call__(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(self.folder / ".study.lock"):  # another design may share the run
            if not exists(self.folder / _TRAINED):
                self._train()
            if self.offline and not exists(path := self._files()[OFFLINE]):
                self._score(self.offline, path)
            for domain, path in self._files().items():
                if self.simulator and not exists(path):
                    self._roll_out(self.simulator, domain, path.parent)

    def _files(self) -> dict[str, Path]:
        files = {}
        if self.offline:
            files[OFFLINE] = self.folder / f"offline-{self.offline.name}.json"
        if test := self.simulator:
            from egoverse.sim import SCORES, VERSION

            name = digest(VERSION, test.task, test.rollouts)[:8]
            for domain in test.domains:
                files[domain] = self.folder / f"{test.split}-{domain}-{name}" / SCORES
        return files

    def _train(self) -> None:
        from egoverse.policy import train

        last = run_folder.newest(self.folder)  # its own config, in case the study has been moved
        config = TrainConfig.load(last / run_folder.CONFIG) if last else self.config
        write_text(self.folder / _TRAINED, json.dumps(train(config, self.folder).name))

    def _score(self, test: Offline, path: Path) -> None:
        from egoverse.study.offline import evaluate

        result = evaluate(self.folder, test.pin, frames=test.frames, episodes=None)
        write_text(path, json.dumps(result))

    def _roll_out(self, test: Rollouts, domain: str, out: Path) -> None:
        from egoverse import sim

        trials = [sim.Trial(test.task, test.split, seed, domain) for seed in range(test.rollouts)]
        robot = sim.robot_for(self.config.embodiments, trials[0])
        expert = self.folder.with_name(f"expert-{robot}") / out.name
        expert.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(expert / ".lock"):
            if not exists(expert / sim.SCORES):
                sim.rollout(None, trials, expert, robot=robot)
        rows = sim.read_scores(expert, range(test.rollouts))["rollouts"]
        possible = [row["possible"] for row in rows]
        sim.rollout(self.folder, trials, out, robot=robot, videos=_VIDEOS, possible=possible)


def _read_offline(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        text = file.read(_MAX_RESULT_BYTES)
    try:
        return _OfflineFile.model_validate_json(text).model_dump()
    except ValueError:
        raise DataError(
            f"{path} is damaged; delete it, and the same command makes it again"
        ) from None
