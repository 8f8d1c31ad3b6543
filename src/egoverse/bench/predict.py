"""The time of one prediction on one CPU core and on a GPU, and what integers change in it."""

import copy
from functools import partial
from pathlib import Path
from statistics import median

import cv2
import numpy as np
import torch

from egoverse.bench.measure import Figure, cpu_seconds, wall_seconds
from egoverse.policy import synthetic
from egoverse.policy.config import ModelConfig
from egoverse.policy.inference import Policy
from egoverse.policy.model import Model
from egoverse.policy.spec import Spec
from egoverse.progress import progress

_PROMPT = "Fold the shirt"


def measure(run: Path | None = None, repeats: int = 10) -> list[Figure]:
    """For the embodiment of `run` with most cameras, or the `paper` preset with random weights."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        exact, fast = policies(run)
        spec = _most_cameras(exact)
        seconds: dict[Policy, list[float]] = {exact: [], fast: []}
        worst = 0.0
        for seed in progress(range(repeats + 1), "Predicting"):
            chunks: list[np.ndarray] = []
            for policy, times in seconds.items():
                predict = partial(
                    policy.predict, spec.name, *observation(spec, seed), seed=seed, prompt=_PROMPT
                )
                times.append(cpu_seconds(lambda p=predict, c=chunks: c.append(p())))  # type: ignore[misc]
            worst = max(
                worst, (np.abs(chunks[0] - chunks[1]) / (2 * spec.stats.actions.scale)).max()
            )
    finally:
        torch.set_num_threads(threads)
    slow_ms, fast_ms = (1000 * median(times[1:]) for times in seconds.values())
    kind = "integers" if fast.quantized else "float32: integers would not gain here"
    return [
        Figure("prediction", fast_ms, "ms", f"{len(spec.cameras)} cameras, one core, {kind}"),
        Figure("prediction in float32", slow_ms, "ms"),
        Figure("speed-up", slow_ms / fast_ms, "times"),
        Figure("largest difference", 100 * float(worst), "%", "of a column's range"),
        *gpu_figures(run),
    ]


def gpu_figures(run: Path | None) -> list[Figure]:
    """In wall time, from 640 x 480 pictures on the host to actions there. None without a GPU."""
    if not torch.cuda.is_available():
        return []
    policy = Policy.load(run, "cuda") if run else Policy(*_paper_model(), "cuda")
    spec = _most_cameras(policy)
    predict = partial(policy.predict, spec.name, *observation(spec, 0), prompt=_PROMPT)
    seconds = median(wall_seconds(predict) for _ in range(100))
    return [Figure("prediction on the GPU", 1000 * seconds, "ms", f"{len(spec.cameras)} cameras")]


def _most_cameras(policy: Policy) -> Spec:
    return max(policy.specs.values(), key=lambda spec: len(spec.cameras))


def policies(run: Path | None) -> tuple[Policy, Policy]:
    """The same weights in float32, and as they are served."""
    if run:
        return Policy.load(run, "cpu", exact=True), Policy.load(run, "cpu")
    model, specs = _paper_model()
    return Policy(copy.deepcopy(model), specs, "cpu", exact=True), Policy(model, specs, "cpu")


def _paper_model() -> tuple[Model, list[Spec]]:
    config = ModelConfig()
    specs = [synthetic.spec("eva", config, "euler")]
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = Model(config, specs)
    model.adapters["eva"].trained.fill_(True)
    return model, specs


def observation(spec: Spec, seed: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Blotchy 640 x 480 pictures, and a state within the range of training."""
    rng = np.random.default_rng(seed)
    images = {
        camera: cv2.resize(rng.integers(0, 256, (12, 16, 3), np.uint8), (640, 480))
        for camera in spec.cameras
    }
    return images, spec.stats.state.denormalize(rng.uniform(-1, 1, spec.layout.width))
