"""What keeps a long video's memory flat and both cores busy."""

import sys
import tempfile
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Lock

import numpy as np

from egoverse.episode.pictures import opencv_on_one_thread
from egoverse.extras import needs_extra


@contextmanager
def libraries_on_one_thread() -> Iterator[None]:
    """The stages run side by side. On such small arrays, OpenCV's and BLAS's threads only spin.

    Python's threads take shorter turns too, or each stage would wait long after every small call.
    """
    with needs_extra("track"):
        from threadpoolctl import threadpool_limits

    turn_s = sys.getswitchinterval()
    sys.setswitchinterval(3e-4)
    try:
        with opencv_on_one_thread(), threadpool_limits(1):
            yield
    finally:
        sys.setswitchinterval(turn_s)


def ahead[T](items: Iterator[T], count: int) -> Generator[T, None, None]:
    """`items`, of which a thread makes up to `count` before they are asked for."""
    pool = ThreadPoolExecutor(1)
    try:
        pending = deque(pool.submit(next, items, None) for _ in range(count))
        while (item := pending.popleft().result()) is not None:
            pending.append(pool.submit(next, items, None))
            yield item
    finally:
        pool.shutdown(cancel_futures=True)


class Spool:
    """Records that wait in a temporary file. Threads may read at once."""

    def __init__(self, dtype: np.dtype) -> None:
        self._dtype, self._count, self._lock = dtype, 0, Lock()
        self._file = tempfile.TemporaryFile()  # noqa: SIM115

    def __len__(self) -> int:
        return self._count

    def append(self, record: np.ndarray) -> None:
        with self._lock:
            self._file.seek(self._count * self._dtype.itemsize)
            self._file.write(record.tobytes())
            self._count += 1

    def read(self, start: int, count: int = 1) -> np.ndarray:
        with self._lock:
            self._file.seek(start * self._dtype.itemsize)
            return np.frombuffer(self._file.read(count * self._dtype.itemsize), self._dtype)

    def close(self) -> None:
        self._file.close()
