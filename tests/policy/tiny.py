"""A policy small enough to train in a test."""

from dataclasses import replace

import numpy as np
import torch
from safetensors.torch import load_file

from egoverse.policy import synthetic
from egoverse.policy.config import TrainConfig, merge
from egoverse.policy.learner import Learner
from egoverse.policy.model import Model
from egoverse.policy.ranks import Ranks
from tests.factories import make_episode

CAMERAS = ("front_1", "left_wrist", "right_wrist")
TINY = {
    "preset": "small",
    "steps": 4,
    "log_every": 2,
    "precision": "fp32",
    "dataset": {"batch_size": 4, "mode": "total", "cache": False},
    "model": {
        "image_size": 16,
        "chunk_steps": 4,
        "vision": {"width": 4, "stages": 1, "weights": None},
        "stem": {"image_queries": 1, "heads": 2, "head_width": 4},
        "trunk": {"width": 32, "blocks": 1, "mlp_width": 32, "context_tokens": 2},
        "decoder": {"width": 64, "blocks": 1, "mlp_width": 64, "steps_per_token": 2},
    },
    "optimizer": {"warmup_steps": 2},
}


def config(**changes):
    return TrainConfig.parse(merge(TINY, changes))


def batch(spec, count=3):
    noise = torch.randn(count, 1, spec.steps, spec.layout.width)
    return synthetic.batch(spec, count) | {"noise": noise, "clock": torch.rand(count, 1)}


def learner(**changes):
    """With every kind of layer and input."""
    random = {
        "dropout": 0.1,
        "trunk": {"blocks": 2, "drop_path": 0.1},
        "vision": {"max_pool": True},
    }
    own = config(model=random, **changes)
    specs = [replace(synthetic.spec(name, own.model), text_width=4) for name in ("human", "eva")]
    specs[1] = replace(specs[1], cameras=specs[1].cameras[:2])
    batches = {spec.name: synthetic.batch(spec, 2) for spec in specs}
    return Learner(own, Model(own.model, specs), Ranks()), batches


def weights(checkpoint, file="weights.safetensors"):
    return load_file(checkpoint / file)


def observation(count=2):
    rng = np.random.default_rng(0)
    images = {name: rng.integers(0, 256, (count, 30, 40, 3), np.uint8) for name in CAMERAS}
    return images, rng.normal(size=(count, 20))


def at_step(monkeypatch, number, action):
    """Call `action` with the batches of one zero-based step, before they are learnt from."""
    step = Learner.step

    def hooked(self, batches, index, rate):
        if index == number:
            action(batches)
        return step(self, batches, index, rate)

    monkeypatch.setattr(Learner, "step", hooked)


def corpus(folder):
    """People in the scenes `a` and `b`, and a robot with its right arm only."""
    for seed, scene in enumerate("aab"):
        make_episode(folder / f"human{seed}.zarr", frames=40, seed=seed, scene=scene)
    make_episode(folder / "robot.zarr", "eva_right_arm", frames=40, seed=5, scene="a")
    return folder
