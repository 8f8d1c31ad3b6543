"""One optimisation step, and all the state that the next one depends on."""

import inspect
import logging
import math
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from egoverse.embodiments import Embodiment
from egoverse.episode.keys import FRONT, IMAGES
from egoverse.policy import augment
from egoverse.policy.allocator import keep_freed_memory
from egoverse.policy.batch_norm import BatchNorm
from egoverse.policy.config import AugmentConfig, OptimizerConfig, TrainConfig
from egoverse.policy.model import Batch, Model, valid
from egoverse.policy.ranks import Ranks
from egoverse.policy.surfaces import resurface

log = logging.getLogger(__name__)

_INPUTS = ("state", "state_mask", "actions", "mask", "language", "contacts", IMAGES)
_RENAMED = "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters
_KEEP_BUFFERS: dict[str, Any] = {"forward_sync_buffers" if _RENAMED else "broadcast_buffers": False}


def learning_rate(config: OptimizerConfig, step: int, done: float) -> float:
    """The rate of the zero-based `step`, with the share `done` of the budget spent."""
    done = min(done, 1)
    left = {"cosine": (1 + math.cos(math.pi * done)) / 2, "linear": 1 - done, "constant": 1}
    warm = min(1, (step + 1) / max(config.warmup_steps, 1))
    share = config.final_share + (1 - config.final_share) * left[config.schedule]
    return config.learning_rate * warm * share


def has_bf16(device: torch.device) -> bool:
    """Whether the hardware computes in bfloat16; emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def can_compile(device: torch.device) -> bool:
    """Whether torch.compile has its tools: a C++ compiler, and for a GPU also Triton."""
    try:
        torch.compile(lambda values: values + 1)(torch.zeros(2, device=device))
    except RuntimeError as error:
        cause = str(error).strip().partition("\n")[0]
        log.warning("training without torch.compile, which fails here: %s", cause)
        return False
    return True


class Objective(nn.Module):
    """From uint8 pictures to each embodiment's loss: the part that is compiled, as one graph."""

    def __init__(
        self,
        model: Model,
        changes: AugmentConfig,
        bf16: bool,
        contacts: Mapping[str, float] | None = None,
    ) -> None:
        super().__init__()
        self.model, self.changes, self.bf16 = model, changes, bf16
        self.contacts = contacts

    def forward(self, batches: Mapping[str, Batch]) -> Tensor:
        changed = {name: dict(batch) for name, batch in batches.items()}
        for name, batch in changed.items():
            for number, camera in enumerate(self.model.adapters[name].cameras):
                key, draws = IMAGES + camera, batch["changes"][:, number]
                batch[key] = augment.augment(batch[key], self.changes, draws)
                if self.contacts and camera == FRONT:
                    moved = batch["contacts"], batch[key].shape[-1], self.changes, draws
                    batch["contacts"] = augment.follow_crop(*moved)
        with torch.autocast(self.model.encoder.context.device.type, torch.bfloat16, self.bf16):
            losses = self.model(changed, self.contacts)
        return torch.stack([losses[name] for name in batches])


class Learner:
    """However many ranks share a batch, they compute the step of one process.

    Only dropout, contacts and surfaces differ, since they work on a rank's own part.
    """

    def __init__(
        self, config: TrainConfig, model: Model, ranks: Ranks, frozen: Collection[str] = ()
    ) -> None:
        """`frozen` names the weights and batch-norm statistics that stay as they are."""
        self.config, self.ranks, self.device = config, ranks, ranks.device
        self.model = model.to(self.device).train()
        for name, module in model.named_modules():
            if isinstance(module, BatchNorm):
                module.train(f"{name}.running_mean" not in frozen).ranks = ranks.size
        for name, parameter in model.named_parameters():
            parameter.requires_grad_(name not in frozen)
        self._parameters = {name: p for name, p in model.named_parameters() if p.requires_grad}
        groups: list[dict[str, Any]] = [
            {"params": [p for p in self._parameters.values() if p.ndim > 1]},
            {"params": [p for p in self._parameters.values() if p.ndim <= 1], "weight_decay": 0.0},
        ]
        options = config.optimizer
        self.optimizer = torch.optim.AdamW(
            groups, betas=options.betas, weight_decay=options.weight_decay, fused=True
        )
        self._live = model.state_dict()
        self._average = {
            name: tensor.clone()
            for name, tensor in self._live.items()
            if options.average and tensor.is_floating_point() and name not in frozen
        }
        weights = [config.options(name).weight for name in model.adapters]
        self._weights = torch.tensor(weights, device=self.device)
        auto = config.precision == "auto"
        self.bf16 = has_bf16(self.device) if auto else config.precision == "bf16"
        wanted = self.device.type == "cuda" if config.compile is None else config.compile
        self.compiled = wanted and can_compile(self.device)
        # An embodiment's weight is for its actions alone.
        contacts = {n: config.sharing.contacts / config.options(n).weight for n in model.adapters}
        objective = Objective(
            model, config.augment, self.bf16, contacts if config.sharing.contacts else None
        )
        self._objective = self._prepare(objective)
        people = (name for name in model.adapters if Embodiment.parse(name).is_human)
        self._people = next(
            (name for name in people if FRONT in model.adapters[name].cameras), None
        )

    def _prepare(self, objective: Objective) -> nn.Module:
        on_gpu, alone = self.device.type == "cuda", self.ranks.size == 1
        if on_gpu:
            torch.backends.cudnn.benchmark = True
        else:
            keep_freed_memory()
        if self.compiled:
            # CUDA graphs stay clear of collectives, which batch normalisation has between ranks.
            objective.compile(mode="reduce-overhead" if on_gpu and alone else None, dynamic=False)
        if alone:
            return objective
        return DistributedDataParallel(
            objective,
            # Otherwise buckets change after a process's first step, and the order of sums too.
            find_unused_parameters=not on_gpu and self.ranks.size > 2,
            **_KEEP_BUFFERS,
        )

    def step(self, batches: Mapping[str, Batch], step: int, rate: float) -> Tensor:
        """Learn from this rank's part of each embodiment's batch, without waiting for the device.

        Returns its part of each one's loss, in the model's order, and then the gradient's norm.
        """
        self._seed(step)
        inputs = {name: self.inputs(name, batches[name]) for name in self.model.adapters}
        self._seed(step, 1 + self.ranks.rank)  # for dropout and surfaces
        if self.config.sharing.surfaces and self._people:
            inputs = resurface(inputs, self._people, self.config.sharing.surfaces)
        if self.compiled:
            torch.compiler.cudagraph_mark_step_begin()
        losses = self._objective(inputs)
        if self.ranks.size > 1:  # a mean over all ranks' valid values, however they fall
            counts = torch.stack([valid(batch).sum() for batch in inputs.values()])
            losses = losses * (counts / self.ranks.total(counts).clamp(min=1))
        ((losses * self._weights).sum() * self.ranks.size).backward()
        options, parameters = self.config.optimizer, self._parameters.values()
        norm = torch.nn.utils.clip_grad_norm_(parameters, options.clip_norm, foreach=True)
        for group in self.optimizer.param_groups:
            group["lr"] = rate
        self.optimizer.step()
        self.optimizer.zero_grad()
        if self._average:
            decay = min(options.average, step / (step + 10))  # forget the random start quickly
            live = [self._live[name] for name in self._average]
            torch._foreach_lerp_(list(self._average.values()), live, 1 - decay)
        return torch.cat([losses.detach(), norm[None]])

    def inputs(self, name: str, batch: Batch) -> Batch:
        """The batch on the device, with what is random in it."""
        inputs = {
            key: value.to(self.device, non_blocking=True)
            for key, value in batch.items()
            if key.startswith(_INPUTS)
        }
        (count, *chunk), model = inputs["actions"].shape, self.config.model

        def draw(sample: Callable[..., Tensor], *shape: int) -> Tensor:
            """For the whole batch, so that a sample's numbers are the same on any rank."""
            return sample(self.ranks.size, count, *shape, device=self.device)[self.ranks.rank]

        inputs["noise"] = draw(torch.randn, model.decoder.noise_draws, *chunk)
        inputs["clock"] = draw(torch.rand, model.decoder.noise_draws)
        inputs["changes"] = draw(torch.rand, len(self.model.adapters[name].cameras), augment.DRAWS)
        if "language" in inputs:
            task, annotation = inputs["language"].unbind(1)
            kept = draw(torch.rand, 1) >= model.language.annotation_dropout
            inputs["language"] = torch.stack([task, annotation * kept], 1)
        return inputs

    def weights(self) -> dict[str, Tensor]:
        """What a policy runs: the moving average, where one is kept. Every rank must call it."""
        for adapter in self.model.adapters.values():
            adapter.trained.copy_(self.ranks.total(adapter.trained.int()) > 0)
        return self._live | self._average

    def training_state(self) -> dict[str, Tensor]:
        """What resuming needs beyond `weights`."""
        state = {f"live/{name}": self._live[name] for name in self._average}
        for name, parameter in self._parameters.items():
            moments = self.optimizer.state[parameter]
            state |= {f"{kind}/{name}": value for kind, value in moments.items()}
        return state

    def restore_training(self, state: dict[str, Tensor]) -> None:
        """Go on from `training_state`. The model must have come with that moment's `weights`."""
        for name in self._average:
            self._live[name].copy_(state[f"live/{name}"])
        for name, parameter in self._parameters.items():
            if f"step/{name}" in state:
                # The fused optimiser needs moments in the same memory order as their parameter.
                self.optimizer.state[parameter] = {
                    kind: torch.empty_like(parameter).copy_(state[f"{kind}/{name}"])
                    for kind in ("exp_avg", "exp_avg_sq")
                } | {"step": state[f"step/{name}"].to(self.device, copy=True)}

    def _seed(self, *keys: int) -> None:
        """What is random depends on nothing but the run's seed and these keys."""
        seed = int(
            np.random.SeedSequence((self.config.seed, *keys)).generate_state(1, np.uint64)[0]
        )
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)
