"""A 3 x 3 convolution as 36 products over 4 x 4 tiles, with a quarter of the multiplications.

This is Winograd's F(4 x 4, 3 x 3), at the points 0, 1, -1, 2, -2 and infinity.
"""

import numpy as np

from egoverse.policy.fast.kernels import PLAIN, round_rows
from egoverse.policy.fast.product import ROWS, allocating_kernel, kernel, multiply

_POINTS = np.array([0, 1, -1, 2, -2])
_POWERS = _POINTS[:, None] ** np.arange(4)
_OTHERS = [np.poly(np.delete(_POINTS, i)) for i in range(5)]
_DIVISORS = np.array([np.polyval(p, x) for p, x in zip(_OTHERS, _POINTS, strict=True)])
INPUT = np.array([[*p[::-1], 0] for p in _OTHERS] + [np.poly(_POINTS)[::-1]], np.float32)
OUTPUT = np.ascontiguousarray(np.vstack([_POWERS, [0, 0, 0, 1]]).T, np.float32)
_FILTER = np.vstack([_POWERS[:, :3] / _DIVISORS[:, None], [0, 0, 1]])

FILTER = np.kron(_FILTER, _FILTER).astype(np.float32)
"""From a filter's nine values to its 36 planes."""
BIAS_PLANE = 7
"""That of the point 1 on both axes, which adds once to every output."""


@kernel
def _mix(shares: np.ndarray, values: np.ndarray, first: int, step: int, out: np.ndarray) -> None:
    """A weighted sum of six stretches of the flat `values`, each as long as `out`."""
    a, b, c = values[first:], values[first + step :], values[first + 2 * step :]
    d, e, f = values[first + 3 * step :], values[first + 4 * step :], values[first + 5 * step :]
    p, q, r, s, t, u = shares[0], shares[1], shares[2], shares[3], shares[4], shares[5]
    for i in range(len(out)):
        out[i] = p * a[i] + q * b[i] + r * c[i] + s * d[i] + t * e[i] + u * f[i]


@allocating_kernel
def to_planes(pictures: np.ndarray, transform: np.ndarray, out: np.ndarray) -> None:
    """Transform the 6 x 6 tiles, four apart, of (B, H, W, C) into (36, tiles, C)."""
    _, height, width, channels = pictures.shape
    down, across = -(-height // 4), -(-width // 4)
    pitch = (4 * across + 2) * channels
    padded, line = np.zeros((4 * down + 2) * pitch, np.float32), np.empty(pitch, np.float32)
    for number in range(len(pictures)):
        for y in range(height):
            row, source = padded[(y + 1) * pitch + channels :], pictures[number, y].reshape(-1)
            for i in range(len(source)):
                row[i] = source[i]
        _to_tiles(padded, transform, line, out, number * down * across, down, across)


@kernel
def _to_tiles(
    padded: np.ndarray,
    transform: np.ndarray,
    line: np.ndarray,
    out: np.ndarray,
    first: int,
    down: int,
    across: int,
) -> None:
    channels = out.shape[2]
    for y in range(down):
        for i in range(6):
            _mix(transform[i], padded, 4 * y * len(line), len(line), line)
            for j in range(6):
                for x in range(across):
                    tile = out[6 * i + j, first + y * across + x]
                    _mix(transform[j], line, 4 * x * channels, channels, tile)


@allocating_kernel
def from_planes(planes: np.ndarray, out: np.ndarray) -> None:
    """Transform (36, tiles or more, C) back into the 4 x 4 blocks of (B, H, W, C)."""
    down, span = -(-out.shape[1] // 4), -(-out.shape[2] // 4) * out.shape[3]
    half = np.empty(6 * span, np.float32)
    for number in range(len(out)):
        _from_tiles(planes.reshape(-1), number * down * span, half, out[number])


@kernel
def _from_tiles(tiles: np.ndarray, first: int, half: np.ndarray, out: np.ndarray) -> None:
    channels, plane, span = out.shape[2], len(tiles) // 36, len(half) // 6
    for y in range(len(out)):
        for j in range(6):
            start = first + j * plane + y // 4 * span
            _mix(OUTPUT[y % 4], tiles, start, 6 * plane, half[j * span :][:span])
        for x in range(out.shape[1]):
            _mix(OUTPUT[x % 4], half, x // 4 * channels, span, out[y, x])


@allocating_kernel
def convolve(pixels: np.ndarray, limit: int, weights: np.ndarray, affine: np.ndarray) -> np.ndarray:
    """(H, W, C) to (H, W, outputs). `weights` and `affine` stack those of the 36 planes."""
    (height, width, channels), outputs = pixels.shape, affine[0].size // 2
    tiles = np.empty((36, -(-height // 4) * -(-width // 4), channels), np.float32)
    to_planes(pixels.reshape(1, height, width, channels), INPUT, tiles)
    count = -(-tiles.shape[1] // ROWS) * ROWS
    inputs, units = np.empty((count, channels), np.int16), np.zeros(count, np.float32)
    starts, products = np.arange(count) * channels, np.empty((36, count, outputs), np.float32)
    spare = np.empty(channels, np.float32)
    for i in range(36):
        round_rows(tiles[i], (PLAIN, 0.0, 0.0), limit, spare, inputs, units)
        multiply(inputs.reshape(-1), starts, 0, units, weights[i], affine[i], products[i])
    out = np.empty((1, height, width, outputs), np.float32)
    from_planes(products, out)
    return out[0]
