"""Runs of frames: those that are flagged, and those between breaks."""

from collections.abc import Sequence

import numpy as np


def segments(breaks: Sequence[int], frames: np.ndarray) -> np.ndarray:
    """For each of `frames`, how many breaks have come by then."""
    return np.searchsorted(np.array(breaks, int), frames, "right")


def frame_ranges(flags: np.ndarray) -> tuple[tuple[int, int], ...]:
    """The half-open runs of true values."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    return tuple((start, end) for start, end in edges.reshape(-1, 2).tolist())


def lasting(flags: np.ndarray, frames: float) -> np.ndarray:
    """Only the runs of at least so many frames."""
    kept = np.zeros(len(flags), bool)
    for start, end in frame_ranges(flags) if np.count_nonzero(flags) >= frames else ():
        kept[start:end] = end - start >= frames
    return kept
