"""The flow-matching decoder. Time runs from 1, pure noise, to 0, the action chunk."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from egoverse.policy.config import ModelConfig
from egoverse.policy.layers import Attention, linear, mlp, sinusoids


class DecoderBlock(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        width = config.decoder.width
        self.attend = Attention(width, config.decoder.heads, config.dropout)
        self.self_norm, self.cross_norm, self.mlp_norm = (nn.LayerNorm(width) for _ in range(3))
        self.to_qkv, self.self_out = linear(width, 3 * width), linear(width, width)
        self.from_context = linear(config.trunk.width, width)
        self.to_query, self.to_key_value = linear(width, width), linear(width, 2 * width)
        self.cross_out = linear(width, width)
        self.mlp = mlp(width, config.decoder.mlp_width, config.decoder.mlp_layers)

    def remember(self, context: Tensor) -> Tensor:
        return self.to_key_value(self.from_context(context))

    def forward(self, tokens: Tensor, memory: Tensor) -> Tensor:
        """`tokens` (B * draws, N, width) read the keys and values in `memory` (B, M, 2 width)."""
        query, key, value = self.to_qkv(self.self_norm(tokens)).chunk(3, -1)
        tokens = tokens + self.self_out(self.attend(query, key, value))
        query = self.to_query(self.cross_norm(tokens)).view(len(memory), -1, tokens.shape[-1])
        key, value = memory.chunk(2, -1)
        tokens = tokens + self.cross_out(self.attend(query, key, value)).view_as(tokens)
        return tokens + self.mlp(self.mlp_norm(tokens))


class Decoder(nn.Module):
    """Columns that are not `active` enter as zeros, here alone, in training and sampling alike."""

    def __init__(self, config: ModelConfig, columns: Sequence[str]) -> None:
        super().__init__()
        self.columns = tuple(columns)
        self.config = decoder = config.decoder
        values, half = decoder.steps_per_token * len(columns), decoder.width // 2
        self.embed = linear(values, half)
        tokens = config.chunk_steps // decoder.steps_per_token
        self.table = nn.Parameter(sinusoids(torch.arange(tokens), half, 4, 4 * tokens))
        self.blocks = nn.ModuleList(DecoderBlock(config) for _ in range(decoder.blocks))
        self.out = linear(decoder.width, values)
        with torch.no_grad():
            self.out.weight *= 0.1

    def remember(self, context: Tensor) -> list[Tensor]:
        """Each block's keys and values, which serve every draw and every Euler step."""
        return [block.remember(context) for block in self.blocks]  # type: ignore[operator]

    def forward(self, noisy: Tensor, time: Tensor, active: Tensor, memory: list[Tensor]) -> Tensor:
        """The output for `noisy` (B, draws, steps, C) at `time` (B, draws); `active` is (B, C)."""
        values = (noisy * active[:, None, None]).reshape(time.numel(), len(self.table), -1)
        tokens = self.embed(values) + self.table
        clock = sinusoids(time.reshape(-1, 1), tokens.shape[-1], 0.004, 4.0)
        tokens = torch.cat([tokens, clock.expand_as(tokens)], -1)
        for block, keys_and_values in zip(self.blocks, memory, strict=True):
            tokens = block(tokens, keys_and_values)
        return self.out(tokens).view(noisy.shape).float()

    def errors(
        self, context: Tensor, actions: Tensor, active: Tensor, noise: Tensor, clock: Tensor
    ) -> Tensor:
        """The flow-matching error of each value of `actions` (B, steps, C).

        `noise` (B, draws, steps, C) is normal, and `clock` (B, draws) uniform.
        """
        actions, time = actions[:, None].expand_as(noise), flow_times(clock, self.config.time_bias)
        noisy = torch.lerp(actions, noise, time[..., None, None])
        target = noise - actions if self.config.output == "velocity" else actions
        error = self(noisy, time, active, self.remember(context)) - target
        error = (error.square() if self.config.loss == "squared" else error.abs()).mean(1)
        along = torch.linspace(0, 1, error.shape[1], device=error.device)[:, None]
        weights = self.config.last_step_weight**along
        return error * (weights / weights.mean())

    def sample(self, context: Tensor, noise: Tensor, active: Tensor) -> Tensor:
        """Carry `noise` (B, steps, C) to a chunk by Euler steps."""
        memory, chunk, steps = self.remember(context), noise[:, None], self.config.euler_steps
        for left in range(steps, 0, -1):
            time = left / steps
            output = self(chunk, chunk.new_full(chunk.shape[:2], time), active, memory)
            velocity = output if self.config.output == "velocity" else (chunk - output) / time
            chunk = chunk - velocity / steps
        return chunk[:, 0]


def flow_times(uniform: Tensor, bias: float) -> Tensor:
    """Beta(bias, 1), kept off zero."""
    return 0.001 + 0.999 * uniform ** (1 / bias)
