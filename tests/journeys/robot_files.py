"""Demonstrations as the Eva robot's own recorder saves them."""

import h5py
import numpy as np

from tests.factories import picture

HOME = np.tile([0, 1.2, 1.15, -1.05, 0, 0, 0.5], 2)
CAMERAS = ("front_img_1", "left_wrist_img", "right_wrist_img")


def write_demonstration(path, seed, frames=60):
    """Each arm swings outwards from home, and its gripper closes."""
    rng, share = np.random.default_rng(seed), np.linspace(0, 1, frames + 1)[:, None]
    swing = np.array([0.4, 0.2, 0.1, 0, 0, 0, -0.4, -0.4, 0.2, 0.1, 0, 0, 0, -0.4])
    joints = HOME + rng.normal(0, 0.01, 14) + share * swing
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file["observations/joints"], file["actions/joints"] = joints[:-1], joints[1:]
        for camera in CAMERAS:
            file[f"observations/images/{camera}"] = [picture(n, seed=seed) for n in range(frames)]
