"""Work in several processes, which end when their parent does."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def process_pool(workers: int, **environment: str) -> Iterator[ProcessPoolExecutor]:
    """Workers that keep to one core unless `environment` says otherwise.

    They leave Ctrl-C to this process, and end at once when the block does, or this process.
    """
    alive, keep_alive = multiprocessing.Pipe(duplex=False)
    start = (alive, {"OMP_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "1", **environment})
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start, start)
    try:
        yield pool
    finally:
        keep_alive.close()
        pool.shutdown(cancel_futures=True)
        alive.close()


def in_order[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item], workers: int
) -> Generator[Result, None, None]:
    """`map`, in `workers` processes if above one. It works only a little ahead of its reader."""
    if workers <= 1:
        yield from map(work, items)
        return
    pending: deque[Future[Result]] = deque()
    with process_pool(workers) as pool:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _start(alive: Any, environment: dict[str, str]) -> None:
    def watch() -> None:
        alive.poll(None)
        os._exit(0)

    os.environ.update(environment)  # PyTorch, if the work needs it, is imported later
    tqdm.set_lock(threading.RLock())  # its default is a semaphore, which `_exit` would leak
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
