"""The processes of one run, as torchrun or Slurm's srun started them."""

import atexit
import json
import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from egoverse.errors import EgoVerseError

log = logging.getLogger(__name__)

_TORCHRUN = ("RANK", "WORLD_SIZE", "LOCAL_RANK")
# The step's count: a batch script has SLURM_NTASKS too, but is one process.
_SRUN = ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID")
_PATIENCE = timedelta(days=7)  # for statistics and caches; a rank that dies is noticed at once


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    hosts: Any = None
    """A process group for values on the CPU, which never waits for a GPU."""

    @classmethod
    def launched(cls, environment: Mapping[str, str] = os.environ) -> "Ranks":
        """What the launcher says. torchrun comes first, since srun may have started it."""
        for names in (_TORCHRUN, _SRUN):
            if all(name in environment for name in names):
                return cls(*(int(environment[name]) for name in names))
        return cls()

    @classmethod
    def join(cls, run: Path) -> "Ranks":
        """Wait for the others. Under srun they meet in a file in `run`, so no address is needed."""
        ranks = cls.launched()
        if ranks.size == 1:
            return ranks
        if ranks.device.type == "cuda":
            torch.cuda.set_device(ranks.device)
        if not dist.is_initialized():
            if ranks.leads:
                log.info("Waiting until all %d processes of this launch have started", ranks.size)
            backend = "nccl" if ranks.device.type == "cuda" else "gloo"
            store = _store(run, ranks.size)
            dist.init_process_group(backend, store=store, world_size=ranks.size, rank=ranks.rank)
            atexit.register(dist.destroy_process_group)
        return replace(ranks, hosts=_hosts())

    @property
    def leads(self) -> bool:
        """Whether this is the process that prepares the run, logs and saves."""
        return self.rank == 0

    @property
    def device(self) -> torch.device:
        if not torch.cuda.is_available():
            return torch.device("cpu")
        # Slurm may show each task its own GPU alone.
        return torch.device("cuda", self.local_rank % torch.cuda.device_count())

    def highest(self, *values: float) -> list[float]:
        """Each value's maximum over the ranks."""
        tensor = torch.tensor(values, dtype=torch.float64)
        if self.size > 1:
            dist.all_reduce(tensor, dist.ReduceOp.MAX, self.hosts)
        return tensor.tolist()

    def total(self, values: Tensor) -> Tensor:
        """The sum over the ranks, on the device."""
        values = values.clone()
        if self.size > 1:
            dist.all_reduce(values)
        return values

    def gather(self, value: Any) -> list[Any]:
        """Every rank's value, sent as JSON."""
        if self.size == 1:
            return [value]
        text = json.dumps(value).encode()
        (longest,) = self.highest(len(text))
        own = torch.frombuffer(bytearray(text.ljust(int(longest))), dtype=torch.uint8)
        parts = [torch.empty_like(own) for _ in range(self.size)]
        dist.all_gather(parts, own, self.hosts)
        return [json.loads(part.numpy().tobytes()) for part in parts]

    @contextmanager
    def together(self) -> Iterator[None]:
        """All ranks leave the block at once. If one fails in it, all do, with its message."""
        try:
            yield
        except (EgoVerseError, OSError) as error:
            self.gather(f"rank {self.rank}: {error}")
            raise
        if fault := next(filter(None, self.gather(None)), None):
            raise EgoVerseError(fault)


def _store(run: Path, size: int) -> dist.Store | None:
    """None is the store that torchrun's variables name."""
    if all(name in os.environ for name in _TORCHRUN):
        return None
    launch = (
        os.environ.get(f"SLURM_{name}", "0") for name in ("JOB_ID", "STEP_ID", "RESTART_COUNT")
    )
    run.mkdir(parents=True, exist_ok=True)
    return dist.FileStore(str(run / f".ranks-{'-'.join(launch)}"), size)


@cache
def _hosts() -> Any:
    return dist.new_group(backend="gloo", timeout=_PATIENCE)
