"""Which frames a policy is scored on, and its errors there."""

import numpy as np


def spread(count: int, limit: int | None) -> np.ndarray:
    """The middles of up to `limit` equal parts of range(count)."""
    parts = min(count, limit or count)
    return (2 * np.arange(parts) + 1) * count // (2 * parts)


def chunk_errors(
    predicted: np.ndarray, actions: np.ndarray, mask: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The squared error of each valid value, and the distance in mm of each valid position."""
    error = np.where(mask, predicted - actions, 0).astype(np.float64)
    by_side = (*mask.shape[:-1], 2, -1)
    distances = np.linalg.norm(error.reshape(by_side)[..., :3], axis=-1)
    return error[mask] ** 2, 1000 * distances[mask.reshape(by_side)[..., :3].all(-1)]
