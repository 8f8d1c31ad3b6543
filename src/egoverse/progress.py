"""Progress bars on standard error."""

import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm


def progress(items: Iterable[Any] | None, what: str, **options: Any) -> "tqdm[Any]":
    """A bar that appears on a terminal once the work has lasted a second. Options are tqdm's."""
    return tqdm(items, desc=what, **{"delay": 1.0, "disable": None, "leave": False, **options})


@contextmanager
def ticking(what: str, **options: Any) -> Iterator[Any]:
    """A bar whose clock runs on during one long step, such as hashing a large file."""
    done = threading.Event()

    def tick() -> None:
        while not done.wait(0.5):
            bar.update(0)

    with progress(None, what, miniters=0, **options) as bar, ThreadPoolExecutor(1) as clock:
        clock.submit(tick)
        try:
            yield bar
        finally:
            done.set()
