"""Stand-ins for the model's heavy layers. A sample's result never depends on its batch."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from egoverse.policy.decoder import DecoderBlock
from egoverse.policy.encoder import TrunkBlock
from egoverse.policy.fast import attention, kernels, winograd
from egoverse.policy.fast.packing import Packed, pack_bytes, pack_words, settle
from egoverse.policy.fast.product import COLUMNS, HAS_BYTES
from egoverse.policy.layers import Attention
from egoverse.policy.vision import Residual, ResNet

_STEPS: dict[type, int] = {nn.LayerNorm: kernels.NORM, nn.GELU: kernels.GELU, nn.SiLU: kernels.SILU}


class Dense(nn.Module):
    """A chain of linear layers, each with the norm or activation that comes before it."""

    def __init__(self, parts: list[nn.Module], coarse: bool = False) -> None:
        """With `coarse`, layers that follow an activation are kept in 8 bits as well."""
        super().__init__()
        layers = [
            (before, part)
            for before, part in zip([None, *parts], parts, strict=False)
            if isinstance(part, nn.Linear)
        ]
        self.layers = self.fine = [_layer(before, layer, False) for before, layer in layers]
        self.coarse = [_layer(before, layer, True) for before, layer in layers] if coarse else []

    def forward(self, values: Tensor) -> Tensor:
        rows = self.rows(np.ascontiguousarray(values.numpy()).reshape(-1, values.shape[-1]))
        return torch.from_numpy(rows).view(*values.shape[:-1], -1)

    def rows(self, rows: np.ndarray) -> np.ndarray:
        for layer in self.layers:
            rows = kernels.linear(rows, *layer)
        return rows


def _layer(before: nn.Module | None, layer: nn.Linear, coarse: bool) -> tuple[object, ...]:
    weight: Tensor = layer.weight
    bias: Tensor = torch.zeros(len(weight)) if layer.bias is None else layer.bias
    step, epsilon = _STEPS.get(type(before), kernels.PLAIN), 0.0
    if isinstance(before, nn.LayerNorm):
        weight, bias, epsilon = weight * before.weight, bias + weight @ before.bias, before.eps
    if coarse and step in (kernels.GELU, kernels.SILU):
        return (step, epsilon, kernels.LIFT), *settle(pack_bytes(weight, bias))
    return (step, epsilon, 0.0), *settle(pack_words(weight[:, None], bias))


class Conv(nn.Module):
    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.convolve: Callable[[np.ndarray], np.ndarray]
        if conv.kernel_size == (3, 3) and conv.stride == (1, 1):
            spread = torch.from_numpy(winograd.FILTER) @ conv.weight.reshape(-1, 9).T
            planes = [
                pack_words(plane, conv.bias if number == winograd.BIAS_PLANE else None)
                for number, plane in enumerate(spread.view(36, conv.out_channels, 1, -1))
            ]
            limits, weights, affine = zip(*planes, strict=True)
            packed = Packed(limits[0], np.stack(weights), np.stack(affine))
            self.convolve = partial(winograd.convolve, **settle(packed)._asdict())
        else:
            packed = pack_words(conv.weight.permute(0, 2, 3, 1).flatten(2), conv.bias)
            self.convolve = partial(
                kernels.convolve, stride=conv.stride[0], **settle(packed)._asdict()
            )

    def forward(self, maps: Tensor) -> Tensor:
        results = [self.convolve(one) for one in maps.permute(0, 2, 3, 1).contiguous().numpy()]
        return _batch(results).permute(0, 3, 1, 2)


class Trunk(nn.Module):
    """A `TrunkBlock` in NumPy, since PyTorch's small operations cost too much here."""

    def __init__(self, block: TrunkBlock) -> None:
        super().__init__()
        self.heads, self.spare = block.attend.heads, block.spare[0].numpy()
        self.to_qkv, self.out = Dense([block.attention_norm, block.to_qkv]), Dense([block.out])
        self.mlp = Dense([block.mlp_norm, *block.mlp])

    def forward(self, tokens: Tensor, shapes: Sequence[tuple[int, int]]) -> Tensor:
        ends = np.cumsum([length for count, length in shapes for _ in range(count)])
        results = [self._one(sequence) for sequence in np.split(tokens.numpy(), ends[:-1])]
        return torch.from_numpy(np.concatenate(results))

    def _one(self, tokens: np.ndarray) -> np.ndarray:
        qkv, width = self.to_qkv.rows(tokens), tokens.shape[1]
        key_value = np.concatenate([qkv[:, width:], self.spare])
        tokens = tokens + self.out.rows(_attend(qkv[:, :width], key_value, self.heads))
        return tokens + self.mlp.rows(tokens)


class Decode(nn.Module):
    """Likewise a `DecoderBlock`, for one draw a sample."""

    def __init__(self, block: DecoderBlock) -> None:
        super().__init__()
        self.heads = block.attend.heads
        self.remember = Dense([block.from_context, block.to_key_value])
        self.to_qkv, self.self_out = Dense([block.self_norm, block.to_qkv]), Dense([block.self_out])
        self.to_query = Dense([block.cross_norm, block.to_query])
        self.cross_out = Dense([block.cross_out])
        self.mlp = Dense([block.mlp_norm, *block.mlp], coarse=HAS_BYTES)

    def forward(self, tokens: Tensor, memory: Tensor) -> Tensor:
        return _batch(list(map(self._one, tokens.numpy(), memory.numpy())))

    def _one(self, tokens: np.ndarray, memory: np.ndarray) -> np.ndarray:
        qkv, width = self.to_qkv.rows(tokens), tokens.shape[1]
        tokens = tokens + self.self_out.rows(_attend(qkv[:, :width], qkv[:, width:], self.heads))
        tokens += self.cross_out.rows(_attend(self.to_query.rows(tokens), memory, self.heads))
        tokens += self.mlp.rows(tokens)
        return tokens


def _attend(query: np.ndarray, key_value: np.ndarray, heads: int) -> np.ndarray:
    width = query.shape[1]
    return attention.attend(query, key_value[:, :width], key_value[:, width:], heads)


def _batch(results: list[np.ndarray]) -> Tensor:
    return torch.from_numpy(results[0][None] if len(results) == 1 else np.stack(results))


class MaxPool(nn.Module):
    """3 x 3 with stride 2, an axis at a time. PyTorch's own also finds the indices."""

    def forward(self, maps: Tensor) -> Tensor:
        for _ in range(2):
            pooled, between = maps[:, :, ::2].clone(), maps[:, :, 1::2]
            pooled[:, :, : between.shape[2]].clamp_(min=between)
            pooled[:, :, 1:].clamp_(min=between[:, :, : pooled.shape[2] - 1])
            maps = pooled.mT
        return maps


def quantize(module: nn.Module) -> None:
    """Change an evaluating model in place. It can then neither train, save nor leave the CPU."""
    if isinstance(module, ResNet | Residual):
        _fold(module, "conv1", "bn1")
    if isinstance(module, Residual):
        _fold(module, "conv2", "bn2")
        if len(module.downsample):
            _fold(module.downsample, "0", "1")
    for name, child in list(module.named_children()):
        if isinstance(child, nn.MaxPool2d):
            module.add_module(name, MaxPool())
        elif isinstance(child, nn.Linear) and _fits(child):
            module.add_module(name, Dense([child]))
        elif isinstance(child, TrunkBlock) and _fits(child):
            module.add_module(name, Trunk(child))
        elif isinstance(child, DecoderBlock) and _fits(child):
            module.add_module(name, Decode(child))
        else:
            quantize(child)


def use_bytes(model: nn.Module, wanted: bool) -> None:
    """Whether the decoder's MLPs, which are most of its work, run in 8 bits instead of 16."""
    for module in model.modules():
        if isinstance(module, Dense):
            module.layers = (wanted and module.coarse) or module.fine


def _fold(owner: nn.Module, conv_name: str, norm_name: str) -> None:
    conv = fuse_conv_bn_eval(getattr(owner, conv_name), getattr(owner, norm_name))
    owner.add_module(conv_name, conv if conv.out_channels % COLUMNS else Conv(conv))
    owner.add_module(norm_name, nn.Identity())


def _fits(module: nn.Module) -> bool:
    """Whether all its widths make whole tiles."""
    return not any(
        (isinstance(part, nn.Linear) and (part.out_features % COLUMNS or part.in_features % 8))
        or (isinstance(part, Attention) and part.width % (part.heads * COLUMNS))
        for part in module.modules()
    )
