"""A 3 x 3 convolution as 36 products over 4 x 4 tiles, with a quarter of the multiplications.

This is Winograd's F(4 x 4, 3 x 3), at the points 0, 1, -1, 2, -2 and infinity. cuDNN has it for
GPUs; on a CPU, PyTorch convolves directly.
"""

from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

_POINTS = np.array([0, 1, -1, 2, -2])
_POWERS = _POINTS[:, None] ** np.arange(4)
_OTHERS = [np.poly(np.delete(_POINTS, i)) for i in range(5)]
_DIVISORS = np.array([np.polyval(p, x) for p, x in zip(_OTHERS, _POINTS, strict=True)])
_FILTER = np.vstack([_POWERS[:, :3] / _DIVISORS[:, None], [0, 0, 1]])

INPUT = np.array([[*p[::-1], 0] for p in _OTHERS] + [np.poly(_POINTS)[::-1]], np.float32)
OUTPUT = np.ascontiguousarray(np.vstack([_POWERS, [0, 0, 0, 1]]).T, np.float32)
FILTER = np.kron(_FILTER, _FILTER).astype(np.float32)
"""From a filter's nine values to its 36 planes."""

_FROM_INPUT, _TO_OUTPUT, _FROM_FILTER = map(
    torch.from_numpy, (np.kron(INPUT, INPUT), np.kron(OUTPUT, OUTPUT), FILTER)
)
_MIN_CHANNELS = 64  # with fewer, the transforms cost what the products save
_TILES_AT_ONCE = 192  # which keeps their planes in the cache


class Conv3x3(nn.Conv2d):
    """Trains by tiles where that is faster: wide, unstrided, and in float32 on a CPU."""

    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__(inputs, outputs, 3, stride, 1, bias=False)
        self.tiled = stride == 1 and inputs >= _MIN_CHANNELS

    def forward(self, maps: Tensor) -> Tensor:
        plain = maps.is_cpu and maps.dtype == torch.float32 and not torch.compiler.is_compiling()
        if self.tiled and self.training and plain and not torch.is_autocast_enabled("cpu"):
            return _Tiled.apply(maps.permute(0, 2, 3, 1), self.weight).permute(0, 3, 1, 2)
        return super().forward(maps)


class _Tiled(torch.autograd.Function):
    """Pictures are (B, H, W, C), and planes (36, tiles, C)."""

    @staticmethod
    def forward(saved: Any, pixels: Tensor, weight: Tensor) -> Tensor:
        taps = weight.permute(2, 3, 0, 1).reshape(9, -1)
        filters = (_FROM_FILTER @ taps).view(36, *weight.shape[:2])
        saved.save_for_backward(pixels, filters)
        out = pixels.new_empty(*pixels.shape[:3], len(weight))
        for part, into in _parts(pixels, out):
            tiles = _TO_OUTPUT @ (_planes(part, _FROM_INPUT) @ filters.mT).flatten(1)
            _assemble(tiles, into)
        return out

    @staticmethod
    def backward(saved: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        pixels, filters = saved.saved_tensors
        by_pixel, by_filter = pixels.new_empty(pixels.shape), torch.zeros_like(filters)
        for part, change, into in _parts(pixels, gradient, by_pixel):
            planes = _planes(change, _TO_OUTPUT.T)
            by_filter.baddbmm_(planes.mT, _planes(part, _FROM_INPUT))
            _assemble(_FROM_INPUT.T @ (planes @ filters).flatten(1), into)
        by_tap = (_FROM_FILTER.T @ by_filter.flatten(1)).view(3, 3, *filters.shape[1:])
        return by_pixel, by_tap.permute(2, 3, 0, 1)


def _parts(*batches: Tensor) -> "zip[tuple[Tensor, ...]]":
    down, across = _grid(batches[0])
    count = -(-_TILES_AT_ONCE // (down * across))
    return zip(*(batch.split(count) for batch in batches), strict=True)


def _grid(pixels: Tensor) -> tuple[int, int]:
    return -(-pixels.shape[1] // 4), -(-pixels.shape[2] // 4)


def _planes(pixels: Tensor, transform: Tensor) -> Tensor:
    """Transform each tile: with its border of one pixel, if `transform` takes 36 values."""
    (_, height, width, channels), border = pixels.shape, int(transform.shape[1] == 36)
    margins = (0, 0, border, border + -width % 4, border, border + -height % 4)
    side, padded = 4 + 2 * border, F.pad(pixels, margins) if any(margins) else pixels
    tiles = padded.unfold(1, side, 4).unfold(2, side, 4).permute(4, 5, 0, 1, 2, 3)
    return (transform @ tiles.reshape(side * side, -1)).view(36, -1, channels)


def _assemble(tiles: Tensor, into: Tensor) -> None:
    """Put (16, ...) tiles side by side, or add up (36, ...) ones, whose borders overlap."""
    (count, height, width, channels), (down, across) = into.shape, _grid(into)
    border = int(len(tiles) == 36)
    side = 4 + 2 * border
    tiles = tiles.view(side, side, count, down, across, channels).permute(2, 3, 0, 4, 1, 5)
    if border:
        whole = into.new_zeros(count, down + 1, 4, across + 1, 4, channels)
        for y, x in product((0, 1), repeat=2):
            part = tiles[:, :, 4 * y : 4 * y + 4, :, 4 * x : 4 * x + 4]
            whole[:, y : y + down, : 4 - 2 * y, x : x + across, : 4 - 2 * x].add_(part)
        tiles = whole
    pixels = tiles.flatten(3, 4).flatten(1, 2)
    into.copy_(pixels[:, border : border + height, border : border + width])
