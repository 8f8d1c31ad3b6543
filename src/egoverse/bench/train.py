"""Training speed beside a plain eager baseline of the same model, on made-up episodes."""

import os
import tempfile
import time
from collections.abc import Callable, Mapping
from copy import deepcopy
from itertools import count, product
from pathlib import Path

import cv2
import numpy as np
import torch

from egoverse.bench.measure import Figure
from egoverse.bench.predict import gpu_figures
from egoverse.embodiments import SIDES, Embodiment
from egoverse.episode import EpisodeWriter, Metadata, keys, pictures
from egoverse.geometry import cameras
from egoverse.policy.config import TrainConfig
from egoverse.policy.costs import WARM_UP_STEPS
from egoverse.policy.fast.tiled import Conv3x3
from egoverse.policy.learner import Learner, Objective
from egoverse.policy.model import Batch
from egoverse.policy.ranks import Ranks
from egoverse.policy.start import Start
from egoverse.policy.vision import ResNet
from egoverse.progress import progress

_FRAMES, _PICTURES, _SIZE = 200, 8, (640, 480)
_RATE = 1e-4


def measure(preset: str, steps: int | None) -> list[Figure]:
    """In wall time, on a GPU where there is one, for a person and a three-camera robot."""
    ranks = Ranks()
    steps = steps or (200 if ranks.device.type == "cuda" else 2 if preset == "paper" else 20)
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        os.environ["EGOVERSE_CACHE"] = str(work / "cache")
        values = {
            "dataset": {"mode": "total", "cache": True},
            "model": {"vision": {"weights": None}},
        }
        config = TrainConfig.parse({"preset": preset, "data": str(work / "episodes"), **values})
        for embodiment in ("human_bimanual", "eva_bimanual"):
            _write_episode(work / "episodes" / f"{embodiment}.zarr", embodiment)
        figures = _speeds(Start.new(config, work / "run", ranks), ranks, steps)
    return figures + (gpu_figures(None) if preset == "paper" else [])


def _speeds(start: Start, ranks: Ranks, steps: int) -> list[Figure]:
    loader, device, numbers = start.loader(ranks), ranks.device, count()
    batches, waits = next(loader), []
    samples = sum(start.corpus.mixture.batch_sizes.values())
    warm_up = WARM_UP_STEPS if device.type == "cuda" else 1

    def rate(what: str, step: Callable[[], object], warm_up: int = warm_up) -> float:
        for number in progress(range(warm_up + steps), what):
            if number == warm_up:
                began = _clock(device)
            step()
        return samples * steps / (_clock(device) - began)

    def loaded() -> None:
        began = time.perf_counter()
        batches = next(loader)
        waits.append(time.perf_counter() - began)
        learner.step(batches, next(numbers), _RATE)

    learner = start.learner(ranks)
    inputs = {name: learner.inputs(name, batch) for name, batch in batches.items()}
    plain = {
        name: rate(f"Eager, {name}", _plain_step(learner, inputs, name == "bf16"))
        for name in ("fp32", "bf16")[: 1 + learner.bf16]
    }
    alone = rate("Model alone", lambda: learner.step(inputs, next(numbers), _RATE))
    whole = rate("End to end", loaded, 0)
    where = torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"
    how = f"{where}, {'bf16' if learner.bf16 else 'fp32'}{', compiled' * learner.compiled}"
    unit = "samples a second"
    return [
        *(Figure(f"plain eager, {name}", speed, unit) for name, speed in plain.items()),
        Figure("model alone", alone, unit, how),
        Figure("end to end", whole, unit, "from cached frames"),
        *(Figure(f"against plain {name}", alone / speed, "times") for name, speed in plain.items()),
        Figure("waiting for data", 100 * sum(waits) * whole / (samples * steps), "%"),
    ]


def _plain_step(learner: Learner, inputs: Mapping[str, Batch], bf16: bool) -> Callable[[], float]:
    """PyTorch's defaults: channels first, a pass for each embodiment, the loss read each step."""
    model = deepcopy(learner.model).to(memory_format=torch.contiguous_format)
    for module in model.modules():
        if isinstance(module, ResNet):
            module.conv1.register_forward_pre_hook(lambda _, given: given[0].contiguous())
        elif isinstance(module, Conv3x3):
            module.tiled = False
    objective = Objective(model, learner.config.augment, bf16)
    optimizer = torch.optim.AdamW(model.parameters(), _RATE)

    def step() -> float:
        loss = torch.cat([objective({name: batch}) for name, batch in inputs.items()]).sum()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), learner.config.optimizer.clip_norm)
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return step


def _clock(device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()


def _write_episode(path: Path, name: str) -> None:
    """Hands that circle, and pictures with detail at every scale, which decode as real ones do."""
    rng, human = np.random.default_rng(0), Embodiment.parse(name).is_human
    waves = 0.1 * np.sin(np.arange(_FRAMES)[:, None] / 15 + np.arange(3))
    poses = np.c_[waves, np.tile([1.0, 0, 0, 0], (_FRAMES, 1))]
    K, mounts = (
        cameras.pinhole(270, 270, 320, 240),
        dict.fromkeys(() if human else SIDES, np.eye(4)),
    )
    with EpisodeWriter(path, name, 30, Metadata(), {keys.FRONT: K}, mounts, False) as writer:
        if human:
            writer.add_rows(keys.HEAD, poses)
        for side, kind in product(SIDES, ("obs",) if human else ("obs", "cmd")):
            writer.add_rows(f"{side}.{kind}_ee_pose", poses[::-1] + 0.4 * np.eye(7)[2])
            if not human:
                writer.add_rows(f"{side}.{kind}_gripper", 0.5 + waves[:, :1])
        scales = [(2**n, 2**n, 3) for n in range(2, 9)]
        layers = (
            [cv2.resize(rng.random(shape), _SIZE) for shape in scales] for _ in range(_PICTURES)
        )
        jpegs = [pictures.encode((255 * np.mean(own, 0)).astype(np.uint8)) for own in layers]
        for camera in (keys.FRONT, *(f"{side}_wrist" for side in mounts)):
            for frame in range(_FRAMES):
                writer.add_image(camera, jpegs[frame % _PICTURES])
