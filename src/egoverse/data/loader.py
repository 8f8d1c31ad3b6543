"""Shuffled passes over a dataset, in this process or in workers."""

import multiprocessing
import os
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import batched, chain
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from egoverse.data import threads
from egoverse.data.reader import Batch, SampleReader
from egoverse.data.shuffle import shuffled
from egoverse.data.stats import no_valid_samples
from egoverse.errors import EgoVerseError

REMOTE_BATCHES_AHEAD = 4

Share = Callable[[int, int], Iterator[Any]]
"""Makes the part of a stream that is worker i's, of n."""


@dataclass
class Loader:
    """Each iteration is one pass, in a new order, over every frame that has a valid action."""

    reader: SampleReader
    batch_size: int
    workers: int
    seed: int | None
    """None keeps the frames in order."""
    drop_last: bool
    start_method: str | None
    epoch: int = 0

    def __iter__(self) -> Iterator[Batch]:
        self.epoch += 1
        batches, empty = partial(self._share, self.epoch), True
        for batch in in_workers(batches, self.workers, self.start_method):
            empty = False
            yield batch
        if empty and not self.drop_last:
            raise no_valid_samples(self.reader)

    def _share(self, epoch: int, worker: int, workers: int) -> Iterator[Batch]:
        reader, size = self.reader, self.batch_size
        blocks: Iterator[np.ndarray] = (
            np.arange(start, min(start + size, len(reader)))
            for start in range(worker * size, len(reader), workers * size)
        )
        if (seed := self.seed) is not None:
            blocks = (shuffled(block, len(reader), seed, epoch) for block in blocks)
        depth = REMOTE_BATCHES_AHEAD * reader.remote
        windows = chain.from_iterable(threads.ahead(reader.windows, blocks, depth))
        usable = (window for window in windows if window.usable)
        groups = batched(usable, size)
        kept = (group for group in groups if len(group) == size or not self.drop_last)
        return threads.ahead(reader.batch, kept, depth)


def in_workers(
    share: Share, workers: int, start_method: str | None, pin_memory: bool = False
) -> Iterator[Any]:
    """The whole stream, taking from each worker process in turn; with none, from this one."""
    if not workers:
        return share(0, 1)
    loader = DataLoader(
        _Shares(share),
        batch_size=None,
        num_workers=workers,
        pin_memory=pin_memory,
        multiprocessing_context=start_method or _usual_start_method(),
        generator=torch.Generator(),  # or starting the workers would advance the global one
    )
    return map(_raise_faults, loader)


def _usual_start_method() -> str | None:
    """Not Python 3.14's default, a fork server, which reruns a script and imports PyTorch anew."""
    default = multiprocessing.get_all_start_methods()[0]
    method = multiprocessing.get_start_method(allow_none=True) or default
    return "fork" if method == default == "forkserver" else None


def _raise_faults(item: Any) -> Any:
    if isinstance(item, Exception):
        raise item
    return item


def _end_with_parent() -> None:
    """PyTorch's own watch is slow, and misses a killed parent behind a fork server."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(0)


@dataclass
class _Shares(IterableDataset):
    share: Share

    def __iter__(self) -> Iterator[Any]:
        worker = get_worker_info()
        assert worker is not None
        threading.Thread(target=_end_with_parent, daemon=True).start()
        try:
            yield from self.share(worker.id, worker.num_workers)
        except (EgoVerseError, OSError) as error:
            yield error  # raised here, PyTorch would put a traceback in its message
