"""Overlapping the waits of a remote store."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache

_REQUESTS_AT_ONCE = 96
_LOCKS = 4096


def requests() -> ThreadPoolExecutor:
    """This process's pool for work that waits on the network and starts no further such work."""
    return _state(os.getpid())[0]


def lock_for(number: int) -> threading.Lock:
    """One of this process's locks, always the same for a number."""
    return _state(os.getpid())[1][number % _LOCKS]


@cache
def _state(pid: int) -> tuple[ThreadPoolExecutor, list[threading.Lock]]:
    """By process, since a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(_REQUESTS_AT_ONCE), [threading.Lock() for _ in range(_LOCKS)]


def ahead[T, R](work: Callable[[T], R], items: Iterable[T], depth: int) -> Iterator[R]:
    """`map`, with up to `depth` results being made in threads before they are asked for."""
    if not depth:
        yield from map(work, items)
        return
    pool = ThreadPoolExecutor(depth)
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            while pending and (len(pending) > depth or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
