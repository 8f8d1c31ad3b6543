"""Training through Winograd's convolution. cuDNN has it; on a CPU, PyTorch convolves directly."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from egoverse.policy.fast import winograd

_FILTER = torch.from_numpy(winograd.FILTER)
_GRADIENT = np.ascontiguousarray(np.pad(winograd.OUTPUT.T, ((0, 0), (1, 1))))
"""The output's transform backwards, for tiles that come with a border."""
_MIN_CHANNELS = 64  # with fewer, the transforms cost what the products save
_MAX_THREADS = 4  # the transforms use one
_TILES_AT_ONCE = 192  # which keeps their planes in the cache


class Conv3x3(nn.Conv2d):
    """Trains by tiles where that is faster: wide, unstrided, and in float32 on a few CPU cores."""

    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__(inputs, outputs, 3, stride, 1, bias=False)
        self.tiled = stride == 1 and inputs >= _MIN_CHANNELS

    def forward(self, maps: Tensor) -> Tensor:
        if (
            (self.tiled and self.training and not torch.compiler.is_compiling())
            and (maps.is_cpu and maps.dtype == torch.float32)
            and (torch.get_num_threads() <= _MAX_THREADS and not torch.is_autocast_enabled("cpu"))
        ):
            pixels = maps.permute(0, 2, 3, 1).contiguous()
            return _Tiled.apply(pixels, self.weight).permute(0, 3, 1, 2)
        return super().forward(maps)


class _Tiled(torch.autograd.Function):
    """Pictures are (B, H, W, C), and planes (36, tiles, C)."""

    @staticmethod
    def forward(saved: Any, pixels: Tensor, weight: Tensor) -> Tensor:
        saved.save_for_backward(pixels, weight)
        return _convolve(pixels, _filters(weight, _FILTER).mT)

    @staticmethod
    def backward(saved: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        (pixels, weight), gradient = saved.saved_tensors, gradient.contiguous()
        by_plane = weight.new_empty(36, *weight.shape[:2])
        for number, (part, change) in enumerate(zip(*map(_parts, (pixels, gradient)), strict=True)):
            planes = _planes(change, _GRADIENT).mT, _planes(part, winograd.INPUT)
            by_plane.baddbmm_(*planes, beta=min(number, 1))
        by_tap = (_FILTER.T @ by_plane.flatten(1)).view(3, 3, *weight.shape[:2])
        return _convolve(gradient, _filters(weight, _FILTER.flip(1))), by_tap.permute(2, 3, 0, 1)


def _filters(weight: Tensor, transform: Tensor) -> Tensor:
    """(36, outputs, inputs)."""
    return (transform @ weight.permute(2, 3, 0, 1).reshape(9, -1)).view(36, *weight.shape[:2])


def _convolve(pixels: Tensor, filters: Tensor) -> Tensor:
    out = pixels.new_empty(*pixels.shape[:3], filters.shape[2])
    for part, into in zip(_parts(pixels), _parts(out), strict=True):
        winograd.from_planes((_planes(part, winograd.INPUT) @ filters).numpy(), into.numpy())
    return out


def _parts(pixels: Tensor) -> tuple[Tensor, ...]:
    return pixels.split(-(-_TILES_AT_ONCE // _tiles(pixels)))


def _tiles(pixels: Tensor) -> int:
    return -(-pixels.shape[1] // 4) * -(-pixels.shape[2] // 4)


def _planes(pixels: Tensor, transform: np.ndarray) -> Tensor:
    planes = pixels.new_empty(36, len(pixels) * _tiles(pixels), pixels.shape[3])
    winograd.to_planes(pixels.detach().numpy(), transform, planes.numpy())
    return planes
