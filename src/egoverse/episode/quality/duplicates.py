"""Finding the same motion twice: an episode converted again, trimmed, or moved to another world.

Two takes of one task look alike, but their hands never pass through the same poses. So the
fingerprint is a MinHash of the cells of pose space that the hands visit, seen from the camera.
Its keys go into an ordinary index, so a look-up does not grow with the catalog.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from egoverse.episode.activity import tracked_sides
from egoverse.episode.plausible import in_camera
from egoverse.episode.reader import Episode

NUM_KEYS = 16
MIN_SHARED_KEYS = 4
_CELL_M = 0.01
_LAG_S = 0.5
_MIN_CELLS = 20


def fingerprint(episode: Episode) -> tuple[int, ...]:
    """`NUM_KEYS` signed 64-bit keys; none if the hands barely move."""
    lag = max(round(_LAG_S * episode.fps), 1)
    hashes = [np.empty(0, np.uint64)]
    for side in tracked_sides(episode):
        positions, valid = in_camera(episode, side) or episode.signal(f"{side}.obs_ee_pose")
        cells = np.floor(positions[:, :3] / _CELL_M).astype(np.int64).view(np.uint64)
        # A cell holds where the hand is and where it was, so that crossing paths do not match.
        moves = np.hstack([cells[lag:], cells[:-lag]])[valid[lag:] & valid[:-lag]]
        moves = moves[(moves[:, :3] != moves[:, 3:]).any(axis=1)]
        combined = np.full(len(moves), side == "left", np.uint64)
        for column in moves.T:
            combined = _mix(combined + column)
        hashes.append(combined)
    visited = np.unique(np.concatenate(hashes))
    if len(visited) < _MIN_CELLS:
        return ()
    seeds = _mix(np.arange(2 * NUM_KEYS, dtype=np.uint64))
    lowest = np.array([_mix(visited ^ seed).min() for seed in seeds])
    return tuple((_mix(lowest[::2]) + lowest[1::2]).view(np.int64).tolist())


def near_duplicates(fingerprints: Mapping[str, Sequence[int]]) -> Iterator[tuple[str, str]]:
    """Each episode that repeats an earlier one, with that one."""
    index: defaultdict[int, list[str]] = defaultdict(list)
    for name, own in fingerprints.items():
        shared = Counter(other for key in own for other in index[key]).most_common(1)
        if shared and shared[0][1] >= MIN_SHARED_KEYS:
            yield name, shared[0][0]
        else:
            for key in own:
                index[key].append(name)


def _mix(x: np.ndarray) -> np.ndarray:
    """SplitMix64. Keys are stored, so they may depend on no library's version."""
    x = x + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))
