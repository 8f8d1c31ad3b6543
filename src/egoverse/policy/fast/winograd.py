"""The convolution of `policy/winograd.py`, in integers."""

import numpy as np

from egoverse.policy.fast.kernels import PLAIN, round_rows
from egoverse.policy.fast.product import ROWS, allocating_kernel, kernel, multiply
from egoverse.policy.winograd import INPUT, OUTPUT

BIAS_PLANE = 7
"""The plane of the point 1 on both axes, which adds once to every output."""


@kernel
def _mix(shares: np.ndarray, values: np.ndarray, first: int, step: int, out: np.ndarray) -> None:
    """A weighted sum of six stretches of the flat `values`, each as long as `out`."""
    a, b, c = values[first:], values[first + step :], values[first + 2 * step :]
    d, e, f = values[first + 3 * step :], values[first + 4 * step :], values[first + 5 * step :]
    p, q, r, s, t, u = shares[0], shares[1], shares[2], shares[3], shares[4], shares[5]
    for i in range(len(out)):
        out[i] = p * a[i] + q * b[i] + r * c[i] + s * d[i] + t * e[i] + u * f[i]


@kernel
def _to_tiles(padded: np.ndarray, across: int, line: np.ndarray, out: np.ndarray) -> None:
    """Transform the 6 x 6 tiles, four apart, of a flat picture into (36, tiles, C)."""
    channels = out.shape[2]
    for y in range(out.shape[1] // across):
        for i in range(6):
            _mix(INPUT[i], padded, 4 * y * len(line), len(line), line)
            for j in range(6):
                for x in range(across):
                    _mix(INPUT[j], line, 4 * x * channels, channels, out[6 * i + j, y * across + x])


@kernel
def _from_tiles(tiles: np.ndarray, half: np.ndarray, out: np.ndarray) -> None:
    """Transform a flat (36, tiles, C) back into the 4 x 4 blocks of (H, W, C)."""
    channels, plane, span = out.shape[2], len(tiles) // 36, len(half) // 6
    for y in range(len(out)):
        for j in range(6):
            _mix(
                OUTPUT[y % 4], tiles, j * plane + y // 4 * span, 6 * plane, half[j * span :][:span]
            )
        for x in range(out.shape[1]):
            _mix(OUTPUT[x % 4], half, x // 4 * channels, span, out[y, x])


@allocating_kernel
def convolve(pixels: np.ndarray, limit: int, weights: np.ndarray, affine: np.ndarray) -> np.ndarray:
    """(H, W, C) to (H, W, outputs). `weights` and `affine` stack those of the 36 planes."""
    (height, width, channels), outputs = pixels.shape, affine[0].size // 2
    down, across = -(-height // 4), -(-width // 4)
    pitch = (4 * across + 2) * channels
    padded = np.zeros((4 * down + 2) * pitch, np.float32)
    for y in range(height):
        line, source = padded[(y + 1) * pitch + channels :], pixels[y].reshape(-1)
        for i in range(len(source)):
            line[i] = source[i]
    tiles = np.empty((36, down * across, channels), np.float32)
    _to_tiles(padded, across, np.empty(pitch, np.float32), tiles)
    count = -(-down * across // ROWS) * ROWS
    inputs, units = np.empty((count, channels), np.int16), np.zeros(count, np.float32)
    starts, products = np.arange(count) * channels, np.empty((36, count, outputs), np.float32)
    for i in range(36):
        round_rows(tiles[i], (PLAIN, 0.0, 0.0), limit, padded, inputs, units)
        multiply(inputs.reshape(-1), starts, 0, units, weights[i], affine[i], products[i])
    out = np.empty((height, width, outputs), np.float32)
    _from_tiles(products.reshape(-1), np.empty(6 * across * outputs, np.float32), out)
    return out
