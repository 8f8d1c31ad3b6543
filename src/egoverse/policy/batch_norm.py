"""Batch normalisation over the samples of all ranks. PyTorch's own runs on GPUs alone."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn


class _MeanOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, values: Tensor) -> Tensor:
        return _mean(values)

    @staticmethod
    def backward(_: Any, gradient: Tensor) -> Tensor:
        return _mean(gradient)


def _mean(values: Tensor) -> Tensor:
    share = (values / dist.get_world_size()).contiguous()
    dist.all_reduce(share)
    return share


class BatchNorm(nn.BatchNorm2d):
    ranks = 1
    """How many processes, with equal batches, share the statistics."""

    def forward(self, maps: Tensor) -> Tensor:
        if self.ranks == 1 or not self.training:
            return super().forward(maps)
        variance, mean = torch.var_mean(maps.float(), (0, 2, 3), correction=0)
        mean = mean.double()  # or the difference below would cancel
        mean, square = _MeanOverRanks.apply(torch.stack([mean, variance + mean**2]))
        mean, variance = mean.float(), (square - mean**2).float()
        count = self.ranks * maps.numel() // self.num_features
        assert self.running_mean is not None and self.running_var is not None and self.momentum
        with torch.no_grad():
            self.get_buffer("num_batches_tracked").add_(1)
            self.running_mean.lerp_(mean, self.momentum)
            self.running_var.lerp_(variance * (count / (count - 1)), self.momentum)
        scale = self.weight * (variance + self.eps).rsqrt()
        shift = self.bias - mean * scale
        return torch.addcmul(shift[:, None, None], maps, scale[:, None, None]).to(maps.dtype)
