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


def overlap(apart: np.ndarray, episodes: np.ndarray, members: np.ndarray) -> float | None:
    """The share of a group's frames that another group comes as near to as its own episodes do.

    That is, as near as the fifth nearest of them. Whole episodes count, since frames of one are
    always alike. `episodes` numbers each frame's. None without another episode or another group.
    """
    own = np.flatnonzero(members)
    own = own[np.argsort(episodes[own], kind="stable")]
    _, starts, which = np.unique(episodes[own], return_index=True, return_inverse=True)
    if members.all() or len(starts) < 2:
        return None
    rows = apart[own]
    to_episodes = np.minimum.reduceat(rows[:, own], starts, axis=1)
    to_episodes[np.arange(len(own)), which] = np.inf
    radius = np.sort(to_episodes, axis=1)[:, min(NEIGHBOURS, len(starts) - 1) - 1]
    return float(np.mean(rows.min(axis=1, where=~members, initial=np.inf) <= radius))
