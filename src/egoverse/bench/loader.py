"""The loader against the yardstick Y: full-size JPEG decodes a CPU-second."""

import os
import statistics
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import chain, islice, repeat
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import simplejpeg
import torch
from torch.utils.data import DataLoader

from egoverse.bench import footage
from egoverse.bench.measure import Figure, cpu_seconds, peak_bytes
from egoverse.data import EgoVerseDataset
from egoverse.episode import open_episode
from egoverse.progress import progress

_BATCH, _FEW, _ROUNDS = 32, 100, 4


def run(paths: Iterable[Path], episodes: int, samples: int) -> list[Figure]:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        os.environ["EGOVERSE_CACHE"] = str(work / "cache")
        stored = footage.store_footage(paths, work / "footage")
        few, many = (
            footage.repeat(stored, n, work / f"{i}") for i, n in enumerate((_FEW, episodes))
        )
        figures = chain(_speeds(stored, few, many, samples), _memory(few), _memory(many))
        return list(progress(figures, "Measuring", unit="figure"))


class _Yardstick:
    def __init__(self, episodes: list[Path]) -> None:
        opened = [open_episode(path) for path in episodes]
        jpegs = [episode.jpeg(frame) for episode in opened for frame in range(len(episode))]
        self._jpegs = jpegs[:: max(len(jpegs) // 150, 1)]

    def rate(self) -> float:
        def decode() -> None:
            for jpeg in self._jpegs:
                simplejpeg.decode_jpeg(jpeg)

        return len(self._jpegs) / cpu_seconds(decode)

    def figure(self, name: str, count: int, work: Callable[[], object], rounds: int = 1) -> Figure:
        """The median over `rounds` of `work`, which makes `count` samples, each with its own Y."""
        rates = [(count / cpu_seconds(work), self.rate()) for _ in range(rounds)]
        note = f"{statistics.median(rate for rate, _ in rates):,.0f} a CPU-second"
        return Figure(name, statistics.median(rate / y for rate, y in rates), "Y", note)

    def stream(self, name: str, loader: Iterable[Any], samples: int) -> Figure:
        batches, count = chain.from_iterable(repeat(loader)), max(samples // _BATCH // _ROUNDS, 1)
        next(batches)  # loads the compiled kernels
        return self.figure(name, count * _BATCH, lambda: _drain(islice(batches, count)), _ROUNDS)


def _speeds(stored: list[Path], few: Path, many: Path, samples: int) -> Iterator[Figure]:
    y = _Yardstick(stored)
    yield Figure("Y: full-size decodes", y.rate(), "a CPU-second")
    for folder in (few, many):
        size = f"{len(os.listdir(folder)):,} episodes"  # noqa: PTH208
        dataset = _dataset(folder)
        plain = DataLoader(dataset, _BATCH, shuffle=True)
        yield y.stream(f"ds[i] in a DataLoader, from a cold start, {size}", plain, samples)
        yield y.stream(f"loader, {size}", dataset.loader(_BATCH, drop_last=True), samples)
        yield y.stream(f"ds[i] in a DataLoader, {size}", plain, samples)
        chunks = _dataset(folder, cameras=[]).loader(_BATCH, drop_last=True)
        yield y.stream(f"chunks without images, {size}", chunks, 10 * samples)
    cached = _dataset(stored[0].parent, cache=True).loader(_BATCH, drop_last=True)
    yield y.stream("loader with cache=True", cached, 4 * samples)
    _dataset(stored[0], cameras=[]).stats()
    dataset = _dataset(few, cameras=[])
    yield y.figure("statistics, with reading the poses", len(dataset), dataset.stats)
    dataset = _dataset(many)
    seconds = cpu_seconds(dataset.loader) / len(dataset.selection)
    yield Figure("indexing an episode, once", 1e3 * seconds, "ms")


def _memory(folder: Path) -> Iterator[Figure]:
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        episodes, peak_mb, files = process.submit(_use, folder).result()
    yield Figure(f"peak memory, {episodes:,} episodes", peak_mb, "MB", f"{files} open files")


def _use(folder: Path) -> tuple[int, float, int]:
    dataset = _dataset(folder)
    _drain(islice(dataset.loader(_BATCH), 20))
    files = len(os.listdir("/dev/fd"))  # noqa: PTH208
    return len(dataset.selection), peak_bytes() / 1e6, files


def _dataset(folder: Path, **options: Any) -> EgoVerseDataset:
    return EgoVerseDataset(folder, mode="total", **options)


def _drain(batches: Iterable[Any]) -> None:
    for _ in batches:
        pass
