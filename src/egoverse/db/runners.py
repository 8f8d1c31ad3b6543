"""Where jobs run: in this process, in a pool of processes, or on a Ray cluster."""

import logging
import os
import signal
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from egoverse.db.faults import UnavailableError
from egoverse.db.processing import Fault, Job, Product, forget_shared_files, run_job
from egoverse.db.scratch import sweep
from egoverse.extras import needs_extra
from egoverse.processes import process_pool

TIME_LIMIT_S = 6 * 3600
"""A job's process is ended after this long."""


class Runner:
    """Runs each job at once, in this process."""

    @property
    def slots(self) -> int:
        return 1

    def submit(self, job: Job) -> "Future[Product | Fault]":
        future: Future[Product | Fault] = Future()
        future.set_result(run_job(job))
        return future

    def close(self) -> None:
        forget_shared_files()


class PoolRunner(Runner):
    """A pool of one process for each slot, so that a crash costs only the job that caused it."""

    def __init__(self, workers: int) -> None:
        self._workers = workers
        self._pools: dict[ProcessPoolExecutor, tuple[ExitStack, Future[Product | Fault]]] = {}
        self._workspaces: set[Path | None] = set()

    @property
    def slots(self) -> int:
        return self._workers

    def submit(self, job: Job) -> "Future[Product | Fault]":
        self._workspaces.add(job.workspace)
        for pool in [pool for pool, (_, last) in self._pools.items() if last.done()]:
            stack, _ = self._pools.pop(pool)
            with suppress(BrokenProcessPool):
                return self._start(job, pool, stack)
            stack.close()
        stack = ExitStack()
        return self._start(job, stack.enter_context(process_pool(1)), stack)

    def close(self) -> None:
        for stack, _ in list(self._pools.values()):
            stack.close()
        for workspace in filter(None, self._workspaces):
            sweep(workspace)

    def _start(
        self, job: Job, pool: ProcessPoolExecutor, stack: ExitStack
    ) -> "Future[Product | Fault]":
        self._pools[pool] = stack, (future := pool.submit(_run_limited, job))
        return future


class RayRunner(Runner):
    """One job for each of the cluster's CPUs. Its nodes need the store, but not the catalog."""

    def __init__(self, address: str, workers: int | None = None) -> None:
        self._ray, self._workers = join_ray(address), workers
        options: Any = {"num_cpus": 1, "max_retries": 0, "scheduling_strategy": "SPREAD"}
        self._task = self._ray.remote(**options)(_run_limited)

    @property
    def slots(self) -> int:
        """One more than can run, which is what makes an autoscaler add a node."""
        return self._workers or int(self._ray.cluster_resources().get("CPU", 0)) + 1

    def submit(self, job: Job) -> "Future[Product | Fault]":
        return self._task.remote(replace(job, workspace=None, original=None)).future()

    def close(self) -> None:
        self._ray.shutdown()


def join_ray(address: str) -> Any:
    """The `ray` module, connected to a running cluster."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    with needs_extra("ray"):
        import ray
    try:
        ray.init(address, logging_level=logging.WARNING, log_to_driver=False)
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise UnavailableError(f"cannot join the Ray cluster at {address}: {error}") from None
    return ray


def _run_limited(job: Job) -> Product | Fault:
    signal.alarm(TIME_LIMIT_S)
    try:
        return run_job(job)
    finally:
        signal.alarm(0)
