"""People and robots who act out the same scripts, each at their own pace and in their own frame."""

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.spatial.transform import Rotation

from egoverse.episode import EpisodeWriter, Metadata
from egoverse.geometry import poses
from tests.factories import flat_hand

# Each hand's waypoints, in centimetres from where it starts, in the camera's axes.
_REST = [(0, 0, 0)]
_INSERT = [(15, 10, 10), (15, -10, 10), (-12, -12, 15), (-12, 8, 15), (-12, -10, 15), (0, 0, 0)]
_OPEN = [(-12, 0, 15), (-12, -18, 15), (12, -18, 15), (12, 5, 15), (-8, -10, 5), (0, 0, 0)]
SCRIPTS = {
    "insert": (_REST * 7, _REST + _INSERT),
    "open, then insert": (
        _REST + [(-x, y, z) for x, y, z in _OPEN * 2] + _REST * 6,
        _REST + _OPEN * 2 + _INSERT,
    ),
    "wipe": (_REST * 7, [(0, 0, 12 * (-1) ** i) for i in range(7)]),
    "rest": (_REST * 7, _REST * 7),
}
COLOURS = {
    "lab": (230, 30, 30),
    "kitchen": (30, 230, 30),
    "office": (30, 30, 230),
    "garage": (20, 220, 220),
}


def act(path, script, *, seed=0, robot=False, scene="lab", fps=20, edit=None, **metadata):
    """A robot takes three times as long, with its tool at right angles to a palm."""
    rng, beat_s = np.random.default_rng(seed), 1.8 if robot else 0.6
    beats = len(SCRIPTS[script][0])
    times = np.arange(0, (beats - 1) * beat_s, 1 / fps)
    T_world_camera = poses.join(rng.normal(size=3), poses.unit(rng.normal(size=4)))
    held = Rotation.from_euler("x", 90 * robot, degrees=True).as_quat(scalar_first=True)
    rows = {} if robot else {"obs_head_pose": np.tile(T_world_camera, (len(times), 1))}
    for side, points in zip(("left", "right"), SCRIPTS[script], strict=True):
        points = np.array(points) / 100 * rng.uniform(0.85, 1.15, 3)
        places = PchipInterpolator(np.arange(beats) * beat_s, points)(times)
        places += rng.normal((0.15 if side == "right" else -0.15, 0.1, 0.4), 2e-4, places.shape)
        pose = poses.compose(T_world_camera, poses.join(places, np.tile(held, (len(times), 1))))
        rows[f"{side}.obs_ee_pose"] = pose
        if robot:
            rows[f"{side}.cmd_ee_pose"] = pose
            rows[f"{side}.obs_gripper"] = rows[f"{side}.cmd_gripper"] = np.ones((len(times), 1))
        else:
            keypoints = poses.apply(pose[:, None], flat_hand(side))
            rows[f"{side}.obs_keypoints"] = keypoints.reshape(-1, 63)
    if edit:
        edit(rows)
    extrinsics = dict.fromkeys(("left", "right") * robot, poses.to_matrix(T_world_camera))
    embodiment = "yam_bimanual" if robot else "human_bimanual"
    with EpisodeWriter(path, embodiment, fps, Metadata(**metadata), {}, extrinsics) as writer:
        for key, values in rows.items():
            writer.add_rows(key, values)
        colour = np.add(COLOURS[scene], rng.integers(-8, 8, 3))
        for _ in times:
            writer.add_image("front_1", np.full((16, 16, 3), colour, np.uint8))
    return path
