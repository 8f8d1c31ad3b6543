"""Where jobs run: in this process, in a pool of processes, or on a Ray cluster."""

import logging
import multiprocessing
import os
import signal
import threading
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from dataclasses import replace
from typing import Any

from tqdm import tqdm

from egoverse.db.faults import UnavailableError
from egoverse.db.processing import Fault, Job, Product, forget_shared_files, run_job
from egoverse.extras import needs_extra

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
        self._pools: dict[ProcessPoolExecutor, Future[Product | Fault]] = {}
        self._alive, self._keep_alive = multiprocessing.Pipe(duplex=False)

    @property
    def slots(self) -> int:
        return self._workers

    def submit(self, job: Job) -> "Future[Product | Fault]":
        for pool in [pool for pool, last in self._pools.items() if last.done()]:
            with suppress(BrokenProcessPool):
                self._pools[pool] = pool.submit(_run_limited, job)
                return self._pools[pool]
            del self._pools[pool]
        pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _follow, (self._alive,))
        self._pools[pool] = pool.submit(_run_limited, job)
        return self._pools[pool]

    def close(self) -> None:
        self._keep_alive.close()
        for pool in self._pools:
            pool.shutdown(cancel_futures=True)
        self._alive.close()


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


def _follow(alive: Any) -> None:
    """End with the parent, however it ends. Ctrl-C is for the parent to handle."""

    def watch() -> None:
        alive.poll(None)
        forget_shared_files()
        os._exit(0)

    tqdm.set_lock(threading.RLock())  # its default is a semaphore, which `_exit` would leak
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
