"""What the checkpoints in specimens/ were made from.

For a new format version, run `python -m tests.policy.specimen`. Never replace an older one.
"""

import json
import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np

from egoverse.policy import Policy, manifest, train
from tests.factories import make_episode
from tests.policy import tiny

FOLDER = Path(__file__).with_name("specimens")
MODEL = {
    "chunk_steps": 2,
    "stem": {"heads": 1},
    "trunk": {"width": 4, "heads": 1, "mlp_width": 4, "context_tokens": 1},
    "decoder": {"width": 4, "heads": 1, "mlp_width": 4, "steps_per_token": 1},
}


def write_episodes(folder):
    make_episode(folder / "person.zarr", frames=20, scene="a")
    make_episode(folder / "held.zarr", frames=20, seed=1, scene="b")
    make_episode(folder / "robot.zarr", "eva_right_arm", 20, seed=2, camera_names=["front_1"])


def predict(checkpoint):
    policy = Policy.load(checkpoint)
    rgb = (np.arange(16 * 16 * 3) % 251).astype(np.uint8).reshape(16, 16, 3)
    states = {name: np.linspace(0, 0.5, spec.layout.width) for name, spec in policy.specs.items()}
    return {n: policy.predict(n, {"front_1": rgb}, state, seed=0) for n, state in states.items()}


def make():
    target = FOLDER / f"checkpoint-{manifest.VERSION}"
    own = {"human": {"mode": "train", "holdout": {"scene": "b"}}, "eva": {}}
    with tempfile.TemporaryDirectory() as work, chdir(work):
        write_episodes(Path("episodes"))
        config = tiny.config(data="episodes", embodiments=own, model=MODEL, steps=20, log_every=10)
        shutil.copytree(train(config, "run"), target)
    for pin in [*target.glob("train-*.json"), *target.glob("valid-*.json")]:
        pin.write_text(pin.read_text().replace(f"{work}/", ""))
    chunks = {
        name: chunk.astype(float).round(6).tolist() for name, chunk in predict(target).items()
    }
    target.with_suffix(".json").write_text(json.dumps(chunks) + "\n")


if __name__ == "__main__":
    make()
