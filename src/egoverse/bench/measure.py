"""Time, memory, and the record of a result."""

import resource
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    unit: str
    note: str = ""


def cpu_seconds(work: Callable[[], object]) -> float:
    """The CPU time that `work` takes, over every thread and the child processes that it ends."""
    start = _cpu_clock()
    work()
    return _cpu_clock() - start


def wall_seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def peak_bytes() -> int:
    """Of this process."""
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return status_bytes("VmHWM")  # here getrusage's peak is inherited from the parent process


def status_bytes(name: str) -> int:
    """One of Linux's figures for this process."""
    return 1024 * int(Path("/proc/self/status").read_text().partition(f"{name}:")[2].split()[0])


def _cpu_clock() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime
