"""Training in other processes. They fork from one that has done the imports."""

import multiprocessing
import os
import signal
import sys

import pytest

from egoverse.errors import EgoVerseError
from egoverse.policy import train
from tests.policy import tiny

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["torch._dynamo", "egoverse.policy.training", "pytest"])
_STEPS = iter(range(1000))


def srun(size, config, out, mishap=None):
    """Train as `srun -n size` would. Gives each rank's result, or None where it died.

    `mishap` is a function of this module and its arguments, for the last rank to call first.
    """
    slurm = {"JOB_ID": os.getpid(), "STEP_ID": next(_STEPS), "STEP_NUM_TASKS": size}
    pipes, processes = [], []
    for rank in range(size):
        own = slurm | {"PROCID": rank, "LOCALID": rank}
        environment = os.environ | {f"SLURM_{name}": str(value) for name, value in own.items()}
        reading, writing = _CONTEXT.Pipe(duplex=False)
        arguments = (environment, config, out, mishap if rank == size - 1 else None, writing)
        processes.append(_CONTEXT.Process(target=_rank, args=arguments))
        processes[-1].start()
        pipes.append(reading)
    try:
        for process in processes:
            process.join(200)
    finally:
        for process in processes:
            process.kill()
    return [
        (p.exitcode == 0 and pipe.recv()) or None for p, pipe in zip(processes, pipes, strict=True)
    ]


def _rank(environment, config, out, mishap, pipe):
    os.setpgid(0, 0)
    multiprocessing.set_start_method(None, force=True)  # the default, as a launcher leaves it
    os.environ.update(environment, GLOO_SOCKET_IFNAME="lo0" if sys.platform == "darwin" else "lo")
    if mishap:
        mishap[0](*mishap[1:])
    try:
        pipe.send(train(config, out))
    except (EgoVerseError, OSError, KeyboardInterrupt) as error:
        pipe.send(repr(error))


def die_at_file_operation(number, folder):
    seen = []

    def count(event, arguments):
        begins = event in ("open", "os.rename", "os.mkdir") and str(folder) in str(arguments[0])
        if begins or (seen and event in ("os.remove", "os.rmdir")):
            seen.append(event)
            if len(seen) == number:
                os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(count)


def signal_at_step(number, kind, whole_group):
    """Twice, as Slurm and torchrun together do."""
    send = os.killpg if whole_group else os.kill
    tiny.at_step(pytest.MonkeyPatch(), number, lambda _: [send(os.getpid(), kind) for _ in "ab"])


def spoil_at_step(number, name):
    tiny.at_step(pytest.MonkeyPatch(), number, lambda b: b[name]["actions"].fill_(float("inf")))


def lose_pictures_at_step(number):
    patch = pytest.MonkeyPatch()

    def gone(*_):
        raise OSError("the disk has gone")

    tiny.at_step(patch, number, lambda _: patch.setattr("egoverse.data.reader.read_item", gone))


def refuse_statistics():
    pytest.MonkeyPatch().delattr("egoverse.data.stats.measure")
