"""What is missing from an episode that others wrote, beyond the marks in a key's own values.

Zarr writes no file for an array of zeros, so a lost file looks the same as one. Such an array is
believed only where another key agrees with it.
"""

from typing import TYPE_CHECKING

import numpy as np

from egoverse.episode import keys

if TYPE_CHECKING:
    from egoverse.episode.reader import Episode

_STILL_M, _CLOSED = 0.05, 0.1


def published_masks(episode: "Episode", key: str, values: np.ndarray) -> list[np.ndarray]:
    (side, name), masks = keys.split(key), list[np.ndarray]()
    tool = f"{side}.{'cmd' if name.startswith('cmd') else 'obs'}_ee_pose"
    if not values.any() and not _zeros_are_confirmed(episode, key, tool):
        masks.append(np.zeros(len(values), bool))
    if name.endswith(("gripper", "joints")) and tool in episode.features:
        masks.append(episode.stored(tool).valid)  # an idle arm is zeros in every key
    if side and keys.info(key).kind == "pose" and keys.HEAD in episode.features:
        # Mecka turns all-zero landmarks into a hand at the camera.
        with np.errstate(invalid="ignore"):
            apart = np.abs(values[:, :3] - episode.stored(keys.HEAD).values[:, :3])
            masks.append(~(apart < 1e-6).all(axis=1))
    return masks


def _zeros_are_confirmed(episode: "Episode", key: str, tool: str) -> bool:
    side, name = keys.split(key)
    if name in ("obs_joints", "cmd_joints") and tool in episode.features:
        positions, valid = episode.stored(tool)
        return bool(valid.any() and np.ptp(positions[valid, :3], axis=0).max() <= _STILL_M)
    twin = f"{side}.{'obs' if name == 'cmd_gripper' else 'cmd'}_gripper"
    if name in ("obs_gripper", "cmd_gripper") and twin in episode.features:
        return bool((episode.numbers(twin) <= _CLOSED).all())
    return False
