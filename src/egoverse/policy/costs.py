"""The disk and the time that a run will take."""

import logging
import shutil
import time
from collections.abc import Collection, Mapping
from pathlib import Path
from statistics import median

from egoverse.data.frame_cache import bytes_needed
from egoverse.errors import UsageError
from egoverse.paths import exists
from egoverse.policy.config import TrainConfig
from egoverse.policy.corpus import Corpus
from egoverse.policy.language import TextEncoder
from egoverse.policy.learner import Learner
from egoverse.policy.model import Batch, Model
from egoverse.policy.run_folder import KEPT
from egoverse.progress import progress

log = logging.getLogger(__name__)

WARM_UP_STEPS = 3
"""These compile, tune kernels and record CUDA graphs."""
_PIN_BYTES = 400  # for each episode


def check_disk(
    config: TrainConfig,
    run: Path,
    corpus: Corpus,
    model: Model,
    frozen: Collection[str],
    text: TextEncoder | None,
) -> None:
    """Say what the run will write, and refuse it if its checkpoints cannot fit."""
    frozen, copies = set(frozen), 3 + bool(config.optimizer.average)  # with Adam's two moments
    sizes = [p.nbytes * (1 if name in frozen else copies) for name, p in model.named_parameters()]
    one = (
        sum(sizes) + _PIN_BYTES * sum(map(len, corpus.pins.values())) + (text.bytes if text else 0)
    )
    needed = (KEPT + 1) * one  # the oldest goes only once the next is whole
    free = shutil.disk_usage(next(path for path in (run, *run.parents) if exists(path))).free
    frames = sum(
        len(dataset) * len(dataset.cameras)
        for name, dataset in corpus.mixture.datasets.items()
        if config.options(name).cache
    )
    cache = f", and up to {_size(bytes_needed(config.model.image_size, frames))} of cached frames"
    log.info("Disk: %s of checkpoints%s", _size(needed), cache if frames else "")
    if needed > free:
        raise UsageError(f"checkpoints need {_size(needed)} in {run}, which has {_size(free)} free")


def seconds_a_step(learner: Learner, batches: Mapping[str, Batch], steps: int) -> float:
    """The median, once the learner is warm. It learns nothing."""
    times = []
    for step in progress(range(WARM_UP_STEPS + steps), "Timing"):
        start = time.perf_counter()
        learner.step(batches, step, 0.0).cpu()
        times.append(time.perf_counter() - start)
    return median(times[WARM_UP_STEPS:])


def say_time(config: TrainConfig, step: int, seconds: float, pace: float) -> None:
    """What is left of the budget after `step` and `seconds`, at `pace` seconds a step."""
    by_steps = [(config.steps - step) * pace] if config.steps else []
    left = max(min(by_steps + ([60 * config.minutes - seconds] if config.minutes else [])), 0)
    units = (("days", 86_400), ("hours", 3600), ("minutes", 60), ("seconds", 1))
    name, length = next((unit for unit in units if left >= 2 * unit[1]), units[-1])
    steps = f"{round(left / pace):,}"
    log.info("Time: about %.3g %s for %s steps, at %.3g s each", left / length, name, steps, pace)


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.0f} MB"
