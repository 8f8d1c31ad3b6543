"""A training run: its budget, its log, and when it saves."""

import logging
import math
import shlex
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import filelock
import torch
from torch import Tensor

from egoverse.errors import EgoVerseError, UsageError
from egoverse.paths import exists, user_path
from egoverse.policy import run_folder, synthetic
from egoverse.policy.checkpoint import Checkpoint
from egoverse.policy.config import TrainConfig
from egoverse.policy.costs import WARM_UP_STEPS, say_time, seconds_a_step
from egoverse.policy.dashboards import Dashboards
from egoverse.policy.interrupts import deferred_interrupt
from egoverse.policy.learner import learning_rate
from egoverse.policy.model import Batch
from egoverse.policy.ranks import Ranks
from egoverse.policy.resolve import check_resumable
from egoverse.policy.run_folder import TRAINING, WEIGHTS
from egoverse.policy.start import Start, share
from egoverse.policy.validation import validate
from egoverse.progress import progress

log = logging.getLogger(__name__)

_PACED_STEPS = 10


class DivergedError(EgoVerseError):
    """The loss or the weights stopped being finite."""


def train(config: TrainConfig, out: str | Path) -> Path:
    """Train into the folder `out`, or continue the run there. Returns the last checkpoint.

    Under torchrun or srun, every process calls it.
    """
    run = user_path(out)
    with _ranks(run) as ranks, ExitStack() as stack:
        start = finished = boards = None
        with ranks.together():
            if ranks.leads:
                stack.enter_context(_exclusive(run))
                last = _last(run, config)
                if last and _done(config, last.step, last.seconds) >= 1:
                    log.info("%s has finished, at step %d; raise --steps to go on", run, last.step)
                    finished = str(last.folder)
                else:
                    boards = stack.enter_context(Dashboards(run, config, last.step if last else 0))
                    start = (
                        Start.resume(last, config, ranks) if last else Start.new(config, run, ranks)
                    )
        if finished := ranks.gather(finished)[0]:
            return Path(finished)
        return _Run(run, share(start, config, ranks), ranks, boards).finish()


def estimate(config: TrainConfig, out: str | Path) -> float:
    """Log the disk and time that `train` would take, without training. Returns seconds a step."""
    run = user_path(out)
    with _ranks(run) as ranks:
        with ranks.together():
            last = _last(run, config)
            start = (
                Start.resume(last, config, ranks)
                if last
                else Start.new(config, run, ranks, measure=False)
            )
        sizes, contacts = start.corpus.mixture.batch_sizes, bool(config.sharing.contacts)
        batches = {
            spec.name: synthetic.batch(spec, sizes[spec.name] // ranks.size, contacts)
            for spec in start.checkpoint.specs
        }
        learner = start.learner(ranks)
        pace = seconds_a_step(learner, batches, 20 if learner.device.type == "cuda" else 3)
        say_time(config, start.checkpoint.step, start.checkpoint.seconds, pace)
        return pace


def _last(run: Path, config: TrainConfig) -> Checkpoint | None:
    if not run_folder.newest(run):
        return None
    last = Checkpoint.open(run)
    check_resumable(last.config, config, run)
    return last


def _done(config: TrainConfig, step: int, seconds: float) -> float:
    """The share of the budget that is spent."""
    by_steps = step / config.steps if config.steps else 0
    return max(by_steps, seconds / 60 / config.minutes if config.minutes else 0)


class _Run:
    """Every rank takes the same decisions. The leader, which has the `boards`, writes."""

    def __init__(self, folder: Path, start: Start, ranks: Ranks, boards: Dashboards | None) -> None:
        self.folder, self.start, self.ranks, self.boards = folder, start, ranks, boards
        self.learner, self.config = start.learner(ranks), start.checkpoint.config
        self.history = list(start.checkpoint.history)
        self.step, self.seconds = start.checkpoint.step, start.checkpoint.seconds
        # Losses wait on the device until they are logged, so that a step never waits for it.
        self._pending: list[tuple[Tensor, list[list[str]]]] = []
        self._rate = self._warm_at = 0.0
        self._saved = self.step, self.seconds

    def finish(self) -> Path:
        config, total = self.config, None if self.config.minutes else self.config.steps
        self._announce()
        loader = self.start.loader(self.ranks)
        started = time.monotonic() - self.seconds
        shown = {"total": total, "initial": self.step, "disable": None if self.boards else True}
        with progress(None, "Training", unit="step", **shown) as bar, deferred_interrupt() as asked:
            while True:
                batches, fault = _next(loader, asked)
                wanted = asked.is_set() or fault is not None
                self.seconds, stop = self.ranks.highest(time.monotonic() - started, wanted)
                if stop:
                    self._stop(fault)
                done = self._learn(batches)
                bar.update()
                if self.step % config.log_every == 0:
                    bar.set_postfix_str(f"{min(done, 1):.0%}, loss {self._log()}", False)
                if done >= 1 or self.seconds - self._saved[1] >= 60 * config.save_minutes:
                    self._save(announce=done >= 1 or bool(bar.disable))
                if config.validate_every and self.step % config.validate_every == 0:
                    self._validate()
                if done >= 1:
                    return run_folder.checkpoint(self.folder, self.step)

    def _stop(self, fault: Exception | None) -> NoReturn:
        """Between two steps, for a signal or for a batch that some rank could not read."""
        self._save(announce=True)
        with self.ranks.together():
            if fault:
                raise fault
        log.info("To go on: egoverse train --out %s", shlex.quote(str(self.folder)))
        raise KeyboardInterrupt

    def _announce(self) -> None:
        learner, ranks = self.learner, self.ranks
        if self.step:
            log.info("Resuming %s from step %d", self.folder, self.step)
        learning = sum(p.numel() for p in learner.model.parameters() if p.requires_grad) / 1e6
        where = f"{ranks.size} x " * (ranks.size > 1) + learner.device.type
        how = ("bf16" if learner.bf16 else "fp32") + ", compiled" * learner.compiled
        log.info(
            "Training %.1fM parameters (%s) on %s, %s", learning, self.config.preset, where, how
        )

    def _learn(self, batches: Mapping[str, Batch]) -> float:
        """One step. Returns the share of the budget that is then spent."""
        config, taken = self.config, self.step - self.start.checkpoint.step
        if taken == WARM_UP_STEPS:
            self._warm_at = self.seconds
        elif taken == WARM_UP_STEPS + _PACED_STEPS:
            say_time(config, self.step, self.seconds, (self.seconds - self._warm_at) / _PACED_STEPS)
        self._rate = learning_rate(
            config.optimizer, self.step, _done(config, self.step, self.seconds)
        )
        report = self.learner.step(batches, self.step, self._rate)
        self._pending.append((report, [batch["episode"] for batch in batches.values()]))
        self.step += 1
        return _done(config, self.step, self.seconds)

    def _log(self) -> str:
        """Check and record the steps since the last call."""
        if self._pending:
            names = list(self.learner.model.adapters)
            reports = self.ranks.total(torch.stack([report for report, _ in self._pending])).cpu()
            for row, column in (~reports.isfinite()).nonzero()[:1].tolist():
                parts = self._pending[row][1][column : column + 1] or self._pending[row][1]
                everyone = self.ranks.gather([episode for part in parts for episode in part])
                episodes = ", ".join(sorted({episode for part in everyone for episode in part}))
                what = f"{names[column]} loss" if column < len(names) else "gradient"
                step = self.step - len(reports) + row + 1
                raise self._diverged(f"the {what} of step {step}, on {episodes},")
            self._pending.clear()
            *losses, norm = reports.mean(0).tolist()
            self._record(dict(zip(names, losses, strict=True)), norm / self.ranks.size)
        return ", ".join(f"{name} {loss:.4f}" for name, loss in self.history[-1]["loss"].items())

    def _record(self, losses: dict[str, float], norm: float) -> None:
        row = {"step": self.step, "seconds": self.seconds, "learning_rate": self._rate}
        self.history.append(row | {"loss": losses})
        if self.boards:
            total = math.fsum(self.config.options(name).weight * losses[name] for name in losses)
            curves = {f"loss/{name}": loss for name, loss in {"total": total, **losses}.items()}
            self.boards.numbers(self.step, curves | {"learning_rate": self._rate, "gradient": norm})

    def _save(self, announce: bool) -> None:
        if self.step == self._saved[0]:
            return
        losses, weights = self._log(), self.learner.weights()
        with self.ranks.together():
            if self.ranks.leads:
                if not all(tensor.isfinite().all() for tensor in weights.values()):
                    raise self._diverged(f"a weight after step {self.step}")
                folder = run_folder.checkpoint(self.folder, self.step)
                self.start.write(
                    replace(self.start.checkpoint, folder=folder, history=self.history),
                    {WEIGHTS: weights, TRAINING: self.learner.training_state()},
                )
                run_folder.prune(self.folder)
        self._saved = self.step, self.seconds
        if announce:
            log.info("Saved step %d, loss %s", self.step, losses)

    def _validate(self) -> None:
        self._log()
        weights = self.learner.weights()
        with self.ranks.together():
            if self.boards:
                validate(self.start, weights, self.step, self.folder / "validation", self.boards)

    def _diverged(self, what: str) -> DivergedError:
        good = run_folder.newest(self.folder)
        return DivergedError(
            f"{what} is not finite. Check the data with `egoverse validate`, or lower "
            "optimizer.learning_rate. "
            + (
                f"{good} is intact, and --init starts a changed run from it"
                if good
                else "Nothing was saved"
            )
        )


def _next(loader: Iterator[Any], interrupted: threading.Event) -> tuple[Any, Exception | None]:
    """The batches, or else the fault, which must wait until the run has saved."""
    try:
        return None if interrupted.is_set() else next(loader), None
    except (EgoVerseError, OSError, RuntimeError, EOFError) as error:
        # After a signal, it says only that the signal also reached the loader's workers.
        return None, None if interrupted.is_set() else error


@contextmanager
def _ranks(run: Path) -> Iterator[Ranks]:
    """Only the leader speaks, and the caller's random numbers are left as they were."""
    if exists(run / run_folder.MANIFEST):
        raise UsageError(f"{run} is one checkpoint; name the folder of its run")
    ranks, messages = Ranks.join(run), logging.getLogger("egoverse")
    level = messages.level
    messages.setLevel(level if ranks.leads else logging.ERROR)
    try:
        with torch.random.fork_rng(devices=[]):
            yield ranks
    except (MemoryError, torch.OutOfMemoryError) as error:
        raise UsageError(
            f"out of memory ({error!s:.200}); lower batch_size or model.image_size"
        ) from None
    finally:
        messages.setLevel(level)


@contextmanager
def _exclusive(run: Path) -> Iterator[None]:
    run.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(run / ".lock")
    try:
        held = lock.acquire(timeout=3)  # a killed run's workers may take a moment to end
    except filelock.Timeout:
        raise UsageError(f"another process is training in {run}") from None
    with held:
        yield
