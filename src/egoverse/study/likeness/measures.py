"""How much of a feature space each group of frames covers, and how far the groups overlap.

Both come from distances between the features. Those in a UMAP mean little.
"""

import numpy as np

NEIGHBOURS = 5
MAX_REGIONS, _FRAMES_PER_REGION = 100, 20


def distances(features: np.ndarray) -> np.ndarray:
    """(N, N): Euclidean, between the rows."""
    centred = features.astype(np.float32)
    centred -= centred.mean(axis=0)  # float32 would lose small differences beside a large mean
    squares = centred @ centred.T
    lengths = squares.diagonal().copy()
    squares *= -2
    squares += lengths
    squares += lengths[:, None]
    return np.sqrt(np.maximum(squares, 0, out=squares), out=squares)


def regions(apart: np.ndarray) -> np.ndarray:
    """Each frame's region. They are of about one size, however many frames lie in each."""
    centres = [int(apart.sum(axis=1).argmin())]
    nearest = apart[centres[0]]
    while len(centres) < np.clip(len(apart) // _FRAMES_PER_REGION, 2, MAX_REGIONS):
        centres.append(int(nearest.argmax()))
        nearest = np.minimum(nearest, apart[centres[-1]])
    return apart[centres].argmin(axis=0)


def coverage(region: np.ndarray, members: np.ndarray) -> float:
    """The share of the regions in which a group, given as a mask, has a frame."""
    return len(np.unique(region[members])) / len(np.unique(region))


def to_episodes(apart: np.ndarray, owner: np.ndarray) -> np.ndarray:
    """(N, episodes): from each frame to the nearest frame of each episode but its own.

    `owner` numbers each frame's episode: 0, 1 and so on, in order.
    """
    nearest = np.minimum.reduceat(apart, np.flatnonzero(np.diff(owner, prepend=-1)), axis=1)
    nearest[np.arange(len(owner)), owner] = np.inf
    return nearest


def overlap(nearest: np.ndarray, owner: np.ndarray, group: np.ndarray) -> float | None:
    """How far a group, given as a mask of episodes, mixes with the rest: from 0 to 1.

    It is the share of outsiders among the episodes nearest to its frames, over the share that
    chance would give. Whole episodes count, since frames of one are always alike. None without a
    second episode or a second group.
    """
    if group.all() or group.sum() < 2:
        return None
    count, inside = min(NEIGHBOURS, group.sum() - 1, (~group).sum()), group[owner]
    neighbours = np.argpartition(nearest[inside], count - 1, axis=1)[:, :count]
    chance = np.sum(~inside) / (len(owner) - np.bincount(owner)[owner[inside]])
    return min(float(np.mean(~group[neighbours]) / chance.mean()), 1.0)
