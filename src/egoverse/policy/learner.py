"""One optimisation step, and all the state that the next one depends on."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor

from egoverse.episode.keys import IMAGES
from egoverse.policy.allocator import keep_freed_memory
from egoverse.policy.augment import augment
from egoverse.policy.config import OptimizerConfig, TrainConfig
from egoverse.policy.model import Batch, Model


def learning_rate(config: OptimizerConfig, step: int, done: float) -> float:
    """The rate of the zero-based `step`, with the share `done` of the budget spent."""
    cosine = (1 + math.cos(math.pi * min(done, 1))) / 2
    warm = min(1, (step + 1) / max(config.warmup_steps, 1))
    return config.learning_rate * warm * (config.final_share + (1 - config.final_share) * cosine)


def has_bf16(device: torch.device) -> bool:
    """Whether the hardware computes in bfloat16; emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


class Learner:
    def __init__(self, config: TrainConfig, model: Model, accelerator: Accelerator) -> None:
        self.config, self.accelerator = config, accelerator
        self.device = accelerator.device
        if self.device.type == "cpu":
            keep_freed_memory()
        self.model = model.to(self.device).train()
        self._forward = accelerator.prepare_model(self.model)
        self._parameters = dict(model.named_parameters())
        groups: list[dict[str, Any]] = [
            {"params": [p for p in model.parameters() if p.ndim > 1]},
            {"params": [p for p in model.parameters() if p.ndim <= 1], "weight_decay": 0.0},
        ]
        options = config.optimizer
        self.optimizer = torch.optim.AdamW(
            groups, betas=options.betas, weight_decay=options.weight_decay, fused=True
        )
        auto = config.precision == "auto"
        self._bf16 = has_bf16(self.device) if auto else config.precision == "bf16"
        self._live = model.state_dict()
        self._average = {
            name: tensor.clone()
            for name, tensor in self._live.items()
            if options.average and tensor.is_floating_point()
        }

    def step(self, batches: Mapping[str, Batch], step: int, rate: float) -> Tensor:
        """Learn from one batch of each embodiment. Returns their losses, still on the device."""
        self._seed(step)
        inputs = {name: self._to_device(batch) for name, batch in batches.items()}
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self._bf16):
            by_name = self._forward(inputs)
        losses = torch.stack([by_name[name] for name in batches])
        self.accelerator.backward(losses.sum())
        options = self.config.optimizer
        torch.nn.utils.clip_grad_norm_(self._parameters.values(), options.clip_norm, foreach=True)
        for group in self.optimizer.param_groups:
            group["lr"] = rate
        self.optimizer.step()
        self.optimizer.zero_grad()
        if self._average:
            decay = min(options.average, step / (step + 10))  # forget the random start quickly
            live = [self._live[name] for name in self._average]
            torch._foreach_lerp_(list(self._average.values()), live, 1 - decay)
        return losses.detach()

    def weights(self) -> dict[str, Tensor]:
        """What a policy runs: the moving average, where one is kept."""
        return self._live | self._average

    def training_state(self) -> dict[str, Tensor]:
        """What resuming needs beyond `weights`."""
        state = {f"live/{name}": self._live[name] for name in self._average}
        for name, parameter in self._parameters.items():
            moments = self.optimizer.state[parameter]
            state |= {f"{kind}/{name}": value for kind, value in moments.items()}
        return state

    def restore_weights(self, weights: dict[str, Tensor]) -> None:
        self.model.load_state_dict(weights)
        for name, tensor in self._average.items():
            tensor.copy_(weights[name])

    def restore_training(self, state: dict[str, Tensor]) -> None:
        for name in self._average:
            self._live[name].copy_(state[f"live/{name}"])
        for name, parameter in self._parameters.items():
            if f"step/{name}" in state:
                # The fused optimiser needs moments in the same memory order as their parameter.
                self.optimizer.state[parameter] = {
                    kind: torch.empty_like(parameter).copy_(state[f"{kind}/{name}"])
                    for kind in ("exp_avg", "exp_avg_sq")
                } | {"step": state[f"step/{name}"].to(self.device, copy=True)}

    def _seed(self, step: int) -> None:
        """Noise, times, augmentation and dropout depend on nothing but the seed and the step."""
        entropy = (self.config.seed, step, self.accelerator.process_index)
        seed = int(np.random.SeedSequence(entropy).generate_state(1, np.uint64)[0])
        torch.default_generator.manual_seed(seed)
        if self.device.type != "cpu":
            torch.get_device_module(self.device).manual_seed(seed)

    def _to_device(self, batch: Batch) -> Batch:
        moved = {}
        for key, value in batch.items():
            if isinstance(value, Tensor):
                value = value.to(self.device, non_blocking=True)
                moved[key] = (
                    augment(value, self.config.augment) if key.startswith(IMAGES) else value
                )
        return moved
