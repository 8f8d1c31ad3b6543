"""Runs a design's jobs: in this process, in several, or on a Ray cluster."""

import itertools
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from contextlib import ExitStack, contextmanager, redirect_stderr
from pathlib import Path
from typing import Any

from egoverse.db.runners import join_ray
from egoverse.errors import EgoVerseError, UsageError, check_choice
from egoverse.paths import is_dir, user_path
from egoverse.processes import process_pool, usable_cores
from egoverse.progress import progress
from egoverse.settings import EGODB_SETTINGS
from egoverse.study.experiments.design import Design
from egoverse.study.experiments.jobs import Job
from egoverse.study.experiments.plan import Run, plan
from egoverse.study.experiments.report import write_report

log = logging.getLogger(__name__)


Slot = Callable[[Job], "futures.Future[None]"]
"""Starts a job, once its last has ended."""


def run_study(
    design: Design,
    out: Path,
    *,
    cells: Sequence[str] = (),
    seeds: int | None = None,
    workers: int | None = None,
    ray: str | None = None,
) -> dict[str, Any]:
    """Train and score what is not yet done, and report on all that is.

    `cells` and `seeds` limit this call to some cells, and to the first seeds.
    """
    out, known = user_path(out).absolute(), design.expand()
    for name in cells:
        check_choice("cell", name, {part for cell in known for part in (cell.name, cell.group)})
    runs = plan(design, out, workers or usable_cores())
    chosen = [r for r in runs if not cells or {r.cell.name, r.cell.group} & set(cells)]
    wanted = [run for run in chosen if seeds is None or run.seed < seeds]
    waiting = list({run.job.folder: run for run in wanted if not run.job.finished}.values())
    report, failures = write_report(design, runs, out), []
    if waiting:
        log.info("%d of %d runs to do; %s follows them", len(waiting), len(wanted), report["page"])
        with _slots(len(waiting), workers, ray) as slots:
            for run, error in progress(_finish(waiting, slots), "Runs", total=len(waiting)):
                name = f"{run.cell.name}, seed {run.seed}"
                if error:
                    cause = error if isinstance(error, EgoVerseError | OSError) else repr(error)
                    failures.append(f"\n  {name} ({run.job.folder}): {cause}")
                log.info("%s %s", "Failed:" if error else "Finished", name)
                report = write_report(design, runs, out)
    if failures:
        raise EgoVerseError(
            f"{len(failures)} of {len(waiting)} runs failed, and the report lacks them:"
            + "".join(failures)
        )
    return report


def _finish(runs: list[Run], slots: list[Slot]) -> Iterator[tuple[Run, BaseException | None]]:
    waiting, idle = iter(runs), list(slots)
    busy: dict[futures.Future[None], tuple[Run, Slot]] = {}
    while True:
        for run in itertools.islice(waiting, len(idle)):
            slot = idle.pop()
            busy[slot(run.job)] = run, slot
        if not busy:
            return
        for done in futures.wait(busy, return_when=futures.FIRST_COMPLETED).done:
            run, slot = busy.pop(done)
            idle.append(slot)
            error = done.exception()
            yield run, getattr(error, "cause", error)  # Ray wraps it, traceback and all


@contextmanager
def _slots(jobs: int, workers: int | None, ray: str | None) -> Iterator[list[Slot]]:
    """By default one for each GPU or, with none, for each core."""
    with ExitStack() as stack:
        if ray:
            yield [_on_ray(ray, stack)] * min(workers or jobs, jobs)
            return
        import torch

        gpus = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
        gpus = (gpus if gpus[0] else [*map(str, range(1024))])[: torch.cuda.device_count()]
        count = min(workers or len(gpus) or usable_cores(), jobs)
        threads = str(max(usable_cores() // count, 1))
        devices = itertools.islice(itertools.cycle(gpus or [""]), count)
        yield [_here] if count == 1 else [_in_a_process(stack, threads, gpu) for gpu in devices]


def _here(job: Job) -> "futures.Future[None]":
    future: futures.Future[None] = futures.Future()
    try:
        job()
        future.set_result(None)
    except Exception as error:  # noqa: BLE001 - such as a full GPU; the other runs go on
        future.set_exception(error)
    return future


def _in_a_process(stack: ExitStack, threads: str, gpu: str) -> Slot:
    """A new process for each job, so that a crash costs that job alone."""
    last = stack.enter_context(ExitStack())

    def start(job: Job) -> "futures.Future[None]":
        last.close()
        pool = last.enter_context(
            process_pool(1, OMP_NUM_THREADS=threads, CUDA_VISIBLE_DEVICES=gpu)
        )
        return pool.submit(_elsewhere, job, {})

    return start


def _on_ray(address: str, stack: ExitStack) -> Slot:
    ray = join_ray(address)
    stack.callback(ray.shutdown)
    gpus = int("GPU" in ray.cluster_resources())
    task = ray.remote(num_cpus=1, num_gpus=gpus, max_calls=1, scheduling_strategy="SPREAD")(
        _elsewhere
    )
    settings = {name: os.environ[name] for name in EGODB_SETTINGS if name in os.environ}
    return lambda job: task.remote(job, settings).future()


def _elsewhere(job: Job, settings: dict[str, str]) -> None:
    if not is_dir(out := job.folder.parents[1]):
        raise UsageError(f"every node must see {out}, and one does not")
    os.environ.update(settings)
    job.folder.mkdir(parents=True, exist_ok=True)
    with (
        (job.folder / "log.txt").open("a", buffering=1, encoding="utf-8") as file,
        redirect_stderr(file),
    ):
        logging.getLogger("egoverse").setLevel(logging.INFO)
        logging.getLogger("egoverse").addHandler(logging.StreamHandler(file))
        job()
