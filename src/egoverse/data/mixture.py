"""Batches with a set number of samples from each of several datasets."""

import itertools
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from egoverse.data import threads
from egoverse.data.dataset import EgoVerseDataset, check_count
from egoverse.data.loader import REMOTE_BATCHES_AHEAD, in_workers
from egoverse.data.reader import Batch, Window
from egoverse.data.shuffle import shuffled
from egoverse.data.stats import no_valid_samples
from egoverse.errors import UsageError

_MAX_REDRAWS = 20_000
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)

Transform = Callable[[Batch], Batch]


class Group(NamedTuple):
    """Some of a dataset's episodes, by id, and their weight among its samples."""

    episodes: Sequence[str]
    weight: float


class Mixture:
    """Co-training data, such as `Mixture({"human": people, "eva": robot})` for 16 + 16 a step.

    Each dataset is drawn uniformly over its valid frames, and starts again when it runs out.
    One that has `groups` is drawn from those by their weights, and uniformly within each.
    """

    def __init__(
        self,
        datasets: Mapping[str, EgoVerseDataset],
        batch_sizes: int | Mapping[str, int] = 16,
        groups: Mapping[str, Sequence[Group]] | None = None,
    ) -> None:
        if not isinstance(batch_sizes, Mapping):
            batch_sizes = dict.fromkeys(datasets, batch_sizes)
        if not datasets or set(batch_sizes) != set(datasets):
            raise UsageError(
                f"a mixture needs datasets and a batch size for each: got the datasets "
                f"{list(datasets)} and sizes for {list(batch_sizes)}"
            )
        for name, size in batch_sizes.items():
            check_count(f"the batch size of {name}", size, 1)
        self.datasets, self.batch_sizes = dict(datasets), dict(batch_sizes)
        self.groups = {name: list(own) for name, own in (groups or {}).items()}
        self._grouped = {name: _Grouped(datasets[name], own) for name, own in self.groups.items()}

    def check_ranks(self, count: int) -> None:
        for name, size in self.batch_sizes.items():
            if size % count:
                raise UsageError(
                    f"a batch of {size} {name} samples does not divide among {count} ranks"
                )

    def prepare(self) -> None:
        """Read the poses and fill the frame cache now."""
        for dataset in self.datasets.values():
            dataset.reader.prepare()

    def loader(
        self,
        seed: int = 0,
        start_step: int = 0,
        workers: int = 0,
        rank: int = 0,
        world_size: int = 1,
        start_method: str | None = None,
        pin_memory: bool = False,
        transform: Transform | None = None,
    ) -> Iterator[dict[str, Batch]]:
        """An endless stream of `{name: batch}`.

        Step k depends only on `seed` and k, so a run resumes exactly from `start_step`. The batch
        sizes are global: each of `world_size` ranks gets an equal, disjoint part of every one.
        `transform` changes each batch, in the worker that made it.
        """
        check_count("workers", workers, 0)
        check_count("start_step", start_step, 0)
        if not 0 <= rank < world_size:
            raise UsageError(f"rank {rank} is not one of {world_size}")
        self.check_ranks(world_size)
        self.prepare()
        share = partial(self._share, seed, start_step, rank, world_size, transform)
        return in_workers(share, workers, start_method, pin_memory)

    def _share(
        self,
        seed: int,
        start_step: int,
        rank: int,
        world_size: int,
        transform: Transform | None,
        worker: int,
        workers: int,
    ) -> Iterator[dict[str, Batch]]:
        def batches(step: int) -> dict[str, Batch]:
            drawn = {}
            for name, size in self.batch_sizes.items():
                positions = np.arange(step * size, (step + 1) * size).reshape(world_size, -1)
                drawn[name] = self._draw(name, positions[rank], seed)
            return drawn

        remote = any(dataset.reader.remote for dataset in self.datasets.values())
        steps = itertools.count(start_step + worker, workers)
        for drawn in threads.ahead(batches, steps, REMOTE_BATCHES_AHEAD * remote):
            yield {name: transform(batch) for name, batch in drawn.items()} if transform else drawn

    def _draw(self, name: str, positions: np.ndarray, seed: int) -> Batch:
        """A position whose frame has nothing valid draws again, from an unrelated order."""
        reader = self.datasets[name].reader
        found: dict[int, Window] = {}
        slots = np.arange(len(positions))
        for attempt in range(_MAX_REDRAWS):
            keys = seed, zlib.crc32(name.encode()), attempt
            if name in self._grouped:
                indices = self._grouped[name].frames(positions[slots], *keys)
            else:
                indices = shuffled(positions[slots], len(reader), *keys)
            windows = reader.windows(indices)
            found |= dict(zip(slots.tolist(), windows, strict=True))
            slots = slots[[not window.usable for window in windows]]
            if not len(slots):
                return reader.batch(list(found.values()))
        raise no_valid_samples(reader)


class _Grouped:
    def __init__(self, dataset: EgoVerseDataset, groups: Sequence[Group]) -> None:
        numbers = {episode: number for number, episode in enumerate(dataset.episode_ids)}
        bounds, weights = dataset.reader.bounds, np.array([group.weight for group in groups], float)
        if not len(groups) or not np.all(np.isfinite(weights) & (weights > 0)):
            raise UsageError(f"groups need weights above 0, not {weights.tolist()}")
        self._limits = np.cumsum(weights)[:-1] / weights.sum()
        self._members: list[tuple[np.ndarray, np.ndarray]] = []
        for number, group in enumerate(groups, 1):
            own = np.array([numbers[id] for id in group.episodes if id in numbers], np.int64)
            if not len(own):
                raise UsageError(f"group {number} has no episode of {dataset}")
            # Where its episodes end among its own frames, and among the dataset's.
            self._members.append((np.cumsum(np.diff(bounds)[own]), bounds[own + 1]))

    def frames(self, positions: np.ndarray, *keys: int) -> np.ndarray:
        """Multiples of the golden ratio spread evenly, so any stretch is close to the weights."""
        turns = (positions.astype(np.uint64) * _GOLDEN) / 2**64
        chosen, frames = np.searchsorted(self._limits, turns, "right"), np.empty_like(positions)
        for group in np.unique(chosen).tolist():
            own_ends, ends = self._members[group]
            own = shuffled(positions[chosen == group], own_ends[-1], *keys, group)
            episodes = np.searchsorted(own_ends, own, "right")
            frames[chosen == group] = own - own_ends[episodes] + ends[episodes]
        return frames
