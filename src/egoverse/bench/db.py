"""EgoDB at a consortium's size, on servers that the benchmark starts on this machine."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, islice, repeat
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any

from egoverse import formats
from egoverse.bench import catalog, corpus, footage
from egoverse.bench.delay import delayed
from egoverse.bench.measure import Figure, peak_bytes, status_bytes, wall_seconds
from egoverse.bench.servers import Minio, Postgres
from egoverse.db import EgoDB, records, select, streaming, sync
from egoverse.db.bundles import Bundle, Uploader
from egoverse.db.details import Details
from egoverse.errors import UsageError
from egoverse.extras import needs_extra

_ROUNDS, _BATCH, _DELAY_S = 3, 32, 0.03


def run(paths: Sequence[Path], parts: Sequence[str], scale: float) -> Iterator[Figure]:
    if not (Postgres.find() and Minio.find() and shutil.which("s5cmd")):
        raise UsageError("this benchmark needs PostgreSQL's programs, minio and s5cmd on the PATH")
    with ExitStack() as stack:
        bench = _Bench(paths, scale, stack)
        for part in parts:
            yield from getattr(bench, part)()


class _Bench:
    def __init__(self, paths: Sequence[Path], scale: float, stack: ExitStack) -> None:
        self._paths, self._scale, self._stack = paths, scale, stack
        self._work = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self._postgres, self._minio = stack.enter_context(Postgres()), stack.enter_context(Minio())

    def queries(self) -> Iterator[Figure]:
        for name, served in (("SQLite", False), ("PostgreSQL", True)):
            db, _ = self._new(served)
            catalog.fill(db, self._scaled(1_000_000))
            yield from catalog.time_queries(db, name)

    def dataset(self) -> Iterator[Figure]:
        count = self._scaled(100_000)
        for name, served in (("SQLite and a folder", False), ("PostgreSQL and MinIO", True)):
            db, environment = self._new(served)
            corpus.populate(db, self._footage, self._scaled(100), count)
            runs = []
            for _ in range(_ROUNDS):
                with ProcessPoolExecutor(1, get_context("spawn")) as process:
                    runs.append(process.submit(_first_batch, environment).result())
            seconds, megabytes = map(median, zip(*runs, strict=True))
            yield Figure(
                f"first batch of {count:,} episodes, {name}",
                seconds,
                "s",
                f"{megabytes:.0f} MB more",
            )

    def sync(self) -> Iterator[Figure]:
        long = corpus.relength(self._footage[0], self._scaled(3000), self._work / "long.zarr")
        for name, sources, copies in (
            ("short", self._footage, self._scaled(300)),
            ("long", [long], 32),
        ):
            db, environment = self._new(True)
            corpus.populate(db, sources, copies)
            select(db).save(pin := self._work / "pin.json")
            to, size = self._work / "synced", sum(row["size_bytes"] for row in db.rows()) / 1e6
            theirs = ["s5cmd", "--endpoint-url", self._minio.access.endpoint, "--log", "error"]
            theirs += ["cp", f"{db.stores.root}/episodes/*.zarr/*", str(to)]
            rates = []
            for command in (_egoverse("sync", pin, "--to", to), theirs) * _ROUNDS:
                os.sync()
                rates.append(size / wall_seconds(partial(_call, [command], environment)))
                shutil.rmtree(to)
            ours, peer = median(rates[::2]), median(rates[1::2])
            note = f"{ours:,.0f} against {peer:,.0f} MB/s; {size:,.0f} MB"
            yield Figure(f"cold sync of {copies} {name} episodes", ours / peer, "x s5cmd", note)

    def resync(self) -> Iterator[Figure]:
        count, (db, environment) = self._scaled(10_000), self._new(False)
        corpus.populate(
            db, [corpus.relength(self._footage[0], 2, self._work / "tiny.zarr", 16)], 1, count
        )
        select(db).save(pin := self._work / "many.json")
        sync(pin, to := self._work / "resynced", db)
        again = partial(_call, [_egoverse("sync", pin, "--to", to)], environment)
        os.sync()
        seconds = median(wall_seconds(again) for _ in range(_ROUNDS))
        files = sum(len(names) for _, _, names in os.walk(to))
        yield Figure(
            f"sync with nothing to do, {count:,} episodes", seconds, "s", f"{files:,} files"
        )

    def stream(self) -> Iterator[Figure]:
        (db, _), count = self._new(True), self._scaled(300)
        corpus.populate(db, self._footage, count)
        sync(db, self._work / "local")
        with delayed(self._minio.port, _DELAY_S) as port:
            access = replace(self._minio.access, endpoint=f"http://127.0.0.1:{port}")
            far = replace(select(db), stores=replace(db.stores, access=access))
            sources = (select(self._work / "local"), far)
            _rates(sources[0], 1)  # loads the compiled kernels
            rates = [_rates(source, self._scaled(100)) for source in sources * _ROUNDS]
        for index, name in enumerate(("from a cold start", "once the poses are read")):
            local, remote = (median(rate[index] for rate in rates[side::2]) for side in (0, 1))
            note = f"{remote:,.0f} against {local:,.0f} samples a second; {count} episodes"
            yield Figure(f"streaming, 30 ms a request, {name}", remote / local, "x local", note)

    def workers(self) -> Iterator[Figure]:
        found = [r for r in formats.discover(self._paths) if isinstance(r, formats.Recording)]
        if len(cpus := sorted(os.sched_getaffinity(0))) < 2 or not (
            raw := [r for r in found if r.format != formats.ZARR]
        ):
            raise UsageError("comparing workers needs two CPUs and raw recordings")
        count, seconds = 2 * self._scaled(10), []
        for workers in (1, 2):
            db, environment = self._new(True)
            _queue(db, list(islice(chain.from_iterable(repeat(raw)), count)))
            commands = [
                ["taskset", "-c", str(cpu), *_egoverse("worker", "--workers", 1)]
                for cpu in cpus[:workers]
            ]
            seconds.append(wall_seconds(partial(_call, commands, environment)))
            if db.count({"status": "ready"}) != count:
                raise UsageError("some of the recordings could not be converted")
        note = f"{seconds[1]:.1f} against {seconds[0]:.1f} s for {count} recordings"
        yield Figure(
            "two workers against one, each on its own CPU", seconds[0] / seconds[1], "x", note
        )

    @cached_property
    def _footage(self) -> list[Path]:
        if not self._paths:
            raise UsageError("all but the queries need FOOTAGE: real recordings or episodes")
        return footage.store_footage(self._paths, self._work / "footage")

    def _scaled(self, count: int) -> int:
        return max(round(count * self._scale), 1)

    def _new(self, served: bool) -> tuple[EgoDB, dict[str, str]]:
        """An empty EgoDB, and the variables that lead another process to it."""
        home = tempfile.mkdtemp(dir=self._work)
        database = self._postgres.new_database() if served else ""
        store = self._minio.new_bucket() if served else ""
        db = EgoDB(home, database=database, store=store, access=self._minio.access)
        names = {"EGOVERSE_HOME": home, "EGOVERSE_DB": database, "EGOVERSE_STORE": store}
        return self._stack.enter_context(closing(db)), self._minio.over_environment(names)


def _egoverse(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "egoverse", *map(str, arguments)]


def _call(commands: list[list[str]], environment: dict[str, str]) -> None:
    processes = [subprocess.Popen(c, env=environment, stderr=subprocess.PIPE) for c in commands]
    for process in processes:
        said = process.communicate()[1].decode()
        if process.returncode:
            raise UsageError(f"{process.args!r} failed: {said[-1000:]}")


def _queue(db: EgoDB, recordings: list[formats.Recording]) -> None:
    """A different `part` makes each repeat a job of its own."""
    with closing(Uploader(db.stores.own)) as uploader:
        for number, recording in enumerate(recordings):
            files = [uploader.measure(recording.root, name) for name in recording.files]
            bundle = Bundle.of(recording, files, Details(), part=recording.part or str(number))
            uploader.upload(recording.root, bundle)
            db.catalog.write(partial(records.register, bundle=bundle))


def _dataset_class() -> Callable[..., Any]:
    with needs_extra("train"):
        import torch

        from egoverse.data import EgoVerseDataset
    torch.set_num_threads(1)
    return EgoVerseDataset


def _first_batch(environment: dict[str, str]) -> tuple[float, float]:
    """Seconds and peak megabytes, counted from the end of the imports."""
    os.environ.clear()
    os.environ.update(environment)
    dataset = _dataset_class()
    before, start = status_bytes("VmRSS"), time.perf_counter()
    batches = iter(dataset(mode="total").loader(_BATCH))
    next(batches)
    return time.perf_counter() - start, (peak_bytes() - before) / 1e6


def _rates(source: Any, count: int) -> tuple[float, float]:
    """Samples a second over the first `count` batches of a new dataset, and over the next."""
    streaming.cache.reset()
    start = time.perf_counter()
    batches = iter(_dataset_class()(source, mode="total").loader(_BATCH, seed=0))
    rates = []
    for _ in range(2):
        samples = sum(len(batch["frame"]) for batch in islice(batches, count))
        rates.append(samples / (time.perf_counter() - start))
        start = time.perf_counter()
    batches.close()
    return rates[0], rates[1]
