"""The whole policy network, from raw samples to the co-training loss or to action chunks."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from egoverse.data import Stats
from egoverse.policy.config import ModelConfig
from egoverse.policy.decoder import Decoder
from egoverse.policy.encoder import Encoder, Observation, join
from egoverse.policy.spec import Spec

Batch = Mapping[str, Any]
"""`images.<camera>`, `state`, `state_mask`, and for a model with language its vectors `language`.

To train, also `actions` and `mask`, and the `noise` and `clock` of `Decoder.errors`.
"""

_STATE_LIMIT = 5.0  # a dimension that was constant in training can normalise to any size


def valid(batch: Batch) -> Tensor:
    """The actions that the loss covers."""
    return batch["mask"] & batch["state_mask"][:, None]


def contact_loss(attention: Tensor, contacts: Tensor) -> Tensor:
    """The cross-entropy of the first four maps of `attention` (B, heads, queries, cells).

    Each of the dataset's `contacts` is spread over its four nearest cells; an unknown one is free.
    """
    places = contacts.flatten(1, 2)
    maps = attention.transpose(1, 2).flatten(1, 2)[:, : places.shape[1]].float()
    side, known = round(maps.shape[-1] ** 0.5), places.isfinite().all(-1)
    at = (places.nan_to_num(0.5) * side - 0.5).clamp(0, side - 1)
    x, y = (1 - (at[..., None] - torch.arange(side, device=at.device)).abs()).relu().unbind(-2)
    errors = -((y[..., :, None] * x[..., None, :]).flatten(-2) * (maps + 1e-20).log()).sum(-1)
    return (errors * known).sum() / known.sum().clamp(min=1)


class Adapter(nn.Module):
    """Between one embodiment's own values and the normalised columns of its head."""

    places: Tensor
    state_centre: Tensor
    state_scale: Tensor
    action_centre: Tensor
    action_scale: Tensor
    trained: Tensor
    """Which of the embodiment's columns the loss has ever covered."""

    def __init__(self, spec: Spec, head_columns: Sequence[str], relative: bool) -> None:
        super().__init__()
        self.cameras, self.relative, self.head_width = spec.cameras, relative, len(head_columns)
        places = torch.tensor([head_columns.index(name) for name in spec.layout.columns])
        self.register_buffer("places", places, persistent=False)
        self.register_buffer("trained", torch.zeros(len(places), dtype=torch.bool))
        self.normalise_by(spec.stats)

    def normalise_by(self, stats: Stats) -> None:
        for kind, quantiles in (("state", stats.state), ("action", stats.actions)):
            for part in ("centre", "scale"):
                values = torch.tensor(getattr(quantiles, part), dtype=torch.float32)
                self.register_buffer(f"{kind}_{part}", values, persistent=False)

    def observe(self, batch: Batch, active: Tensor) -> Observation:
        state = (batch["state"] - self.state_centre) / self.state_scale
        state = torch.where(active, state.clamp(-_STATE_LIMIT, _STATE_LIMIT), 0)
        pictures = {camera: batch[f"images.{camera}"] for camera in self.cameras}
        return Observation(pictures, torch.cat([state, active], -1), batch.get("language"))

    def to_head(self, values: Tensor) -> Tensor:
        wide = values.new_zeros(*values.shape[:-1], self.head_width)
        return wide.index_copy(-1, self.places, values)

    def encode(self, actions: Tensor, mask: Tensor, state: Tensor) -> Tensor:
        """A masked step repeats the last valid one, as a sampled chunk would run on smoothly."""
        if self.relative:
            actions = actions - state[:, None]
        values = torch.where(mask, (actions - self.action_centre) / self.action_scale, 0)
        steps = torch.arange(mask.shape[1], device=mask.device)[:, None]
        return self.to_head(values.gather(1, (steps * mask).cummax(1).values))

    def decode(self, chunk: Tensor, state: Tensor) -> Tensor:
        actions = chunk[..., self.places] * self.action_scale + self.action_centre
        return actions + state[:, None] if self.relative else actions


class Model(nn.Module):
    """A column takes part only where its state is valid, which inference knows too."""

    def __init__(self, config: ModelConfig, specs: Sequence[Spec]) -> None:
        super().__init__()
        self.encoder = Encoder(config, specs)
        self.adapters: dict[str, Adapter] = {}
        self.heads: dict[str, Decoder] = {}
        self.shared_head = config.heads == "shared"
        self._served = [[s.name for s in specs]] if self.shared_head else [[s.name] for s in specs]
        for names in self._served:
            group = [spec for spec in specs if spec.name in names]
            columns = sorted({column for spec in group for column in spec.layout.columns})
            decoder = Decoder(config, columns)
            self.add_module(f"decoder{len(self.heads)}", decoder)
            for spec in group:
                adapter = Adapter(spec, columns, config.relative)
                self.add_module(f"adapter{len(self.adapters)}", adapter)
                self.adapters[spec.name], self.heads[spec.name] = adapter, decoder
        self.to(memory_format=torch.channels_last)

    def forward(
        self, batches: Mapping[str, Batch], contacts: Mapping[str, float] | None = None
    ) -> dict[str, Tensor]:
        """Each embodiment's mean loss over its valid values, with its weight of `contact_loss`."""
        observations, targets, masks = {}, {}, {}
        for name, batch in batches.items():
            adapter, known = self.adapters[name], batch["state_mask"]
            mask = valid(batch)
            adapter.trained.logical_or_(mask.flatten(0, 1).any(0))
            observations[name] = adapter.observe(batch, known)
            actions = adapter.encode(batch["actions"], mask, batch["state"])
            active, noise, masks[name] = map(adapter.to_head, (known, batch["noise"], mask))
            targets[name] = actions, active, noise, batch["clock"]
        (context, attention), losses = self.encoder.encode(observations), {}
        for served in self._served:
            if not (names := [name for name in served if name in batches]):
                continue
            parts = zip(*[(context[name], *targets[name]) for name in names], strict=True)
            errors = self.heads[names[0]].errors(*[join(list(part)) for part in parts])
            errors = errors.split([len(masks[name]) for name in names])
            for name, error in zip(names, errors, strict=True):
                losses[name] = (error * masks[name]).sum() / masks[name].sum().clamp(min=1)
        for name, maps in attention.items():
            if contacts:
                losses[name] = losses[name] + contacts[name] * contact_loss(
                    maps, batches[name]["contacts"]
                )
        return losses

    def predict(self, name: str, batch: Batch, noise: Tensor) -> Tensor:
        """Unnormalised chunks from `noise` (B, steps, D); a column left out holds its state."""
        adapter, state = self.adapters[name], batch["state"]
        active = batch["state_mask"] & adapter.trained
        context = self.encoder({name: adapter.observe(batch, active)})[name]
        chunk = self.heads[name].sample(context, adapter.to_head(noise), adapter.to_head(active))
        return torch.where(active[:, None], adapter.decode(chunk, state), state[:, None])
