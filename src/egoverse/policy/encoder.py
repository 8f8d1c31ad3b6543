"""Observations to context tokens: one stem per input, then the shared trunk."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from egoverse.episode.keys import FRONT
from egoverse.policy.config import ModelConfig, TrunkConfig
from egoverse.policy.layers import Attention, linear, mlp, sinusoids, split_heads
from egoverse.policy.spec import Spec
from egoverse.policy.vision import ResNet

_TEXT_GAIN = 4.0  # instructions that differ in a word have close unit vectors


@dataclass(frozen=True)
class Observation:
    """One embodiment's batch, as the stems take it."""

    pictures: Mapping[str, Tensor]
    """(B, 3, H, W) in 0..255, by camera."""
    state: Tensor
    """(B, 2 D): the normalised state, then its mask."""
    language: Tensor | None = None
    """(B, 2, text width): the task description, then the annotation."""


class LanguageStem(nn.Module):
    """Both texts to one vector. Added to a picture's features, it steers where queries look."""

    def __init__(self, text_width: int, width: int) -> None:
        super().__init__()
        self.first, self.last = linear(2 * text_width, width), linear(width, width)
        with torch.no_grad():
            self.first.weight[:, text_width:] = 0  # no effect unless training has annotations

    def forward(self, vectors: Tensor) -> Tensor:
        return self.last(F.silu(self.first(_TEXT_GAIN * vectors.flatten(1))))[:, None]

    def mute(self) -> None:
        """Start without effect, beside weights that never had language."""
        nn.init.zeros_(self.last.weight)


class Stem(nn.Module):
    """Learned queries attend to an input's features."""

    def __init__(self, config: ModelConfig, inputs: int, queries: int, keypoints: bool) -> None:
        super().__init__()
        width, inner = config.trunk.width, config.stem.heads * config.stem.head_width
        self.heads, self.dropout = config.stem.heads, config.dropout
        self.mlp = nn.Sequential(linear(inputs, width), nn.SiLU(), linear(width, width))
        self.queries = nn.Parameter(torch.randn(1, queries, width))
        self.to_query = linear(width, inner, bias=False)
        self.to_key_value = linear(width, 2 * inner, bias=False)
        self.out = linear(inner, width)
        self.from_keypoints = nn.Linear(2 * self.heads, width, False) if keypoints else None

    def forward(self, features: Tensor, places: Tensor | None = None) -> Tensor:
        """(B, N, inputs), found at `places` (N, 2), to (B, queries, width)."""
        return self.look(features, places)[0]

    def look(self, features: Tensor, places: Tensor | None) -> tuple[Tensor, Tensor]:
        """The tokens, and the attention behind them: (B, heads, queries, N)."""
        query = split_heads(self.to_query(self.queries), self.heads)
        attend = self._attend_folded if self.training and features.shape[1] > 1 else self._attend
        weights, mixed = attend(query * query.shape[-1] ** -0.5, features)
        tokens = self.out(mixed.transpose(1, 2).flatten(2))
        if self.from_keypoints is not None and places is not None:
            tokens = tokens + self.from_keypoints((weights @ places).transpose(1, 2).flatten(2))
        return tokens, weights

    def _attend(self, query: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
        halves = self.to_key_value(self.mlp(features)).chunk(2, -1)
        key, value = (split_heads(half, self.heads) for half in halves)
        weights = (query @ key.mT).softmax(-1)
        return weights, F.dropout(weights, self.dropout, self.training) @ value

    def _attend_folded(self, query: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
        """The same, with no key or value made for each feature, which pays for a batch.

        Both are linear in the MLP's hidden layer. So the queries move back to that layer, and
        only what they gather there moves forward.
        """
        first, activation, last = self.mlp
        assert isinstance(last, nn.Linear)
        hidden, weight, bias = activation(first(features)), last.weight, last.bias
        to_key, to_value = self.to_key_value.weight.view(2, self.heads, -1, hidden.shape[-1])
        probes = (query[0] @ to_key).flatten(0, 1) @ weight  # a softmax ignores the bias
        weights = (probes.expand(len(hidden), -1, -1) @ hidden.mT).softmax(-1)
        kept = F.dropout(weights, self.dropout, self.training)
        gathered = torch.cat([kept @ hidden, kept.sum(-1, keepdim=True)], -1)
        to_value = to_value @ torch.cat([weight, bias[:, None]], -1)
        mixed = torch.einsum("bhqw,hdw->bhqd", gathered.unflatten(1, (self.heads, -1)), to_value)
        return weights.unflatten(1, (self.heads, -1)), mixed


class CameraStem(nn.Module):
    places: Tensor
    table: Tensor

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        width = config.trunk.width
        self.resnet = ResNet(config.vision)
        self.project = linear(self.resnet.channels, width)
        self.stem = Stem(config, width, config.stem.image_queries, config.stem.keypoints)
        side = self.resnet.side(config.image_size)
        places = torch.cartesian_prod(*[torch.arange(side) - (side - 1) / 2] * 2)
        table = sinusoids(places, width // 2, 4, 4 * side).flatten(1)
        self.register_buffer("table", table, persistent=False)
        # An even spread over the picture has a deviation of about 2, which outweighs appearance.
        self.register_buffer("places", places * (8 / side), persistent=False)

    def forward(self, pictures: Tensor, hint: Tensor | None = None) -> tuple[Tensor, Tensor]:
        cells = self.resnet(pictures).permute(0, 2, 3, 1).flatten(1, 2)
        features = self.project(cells) + self.table
        return self.stem.look(features if hint is None else features + hint, self.places)


class TrunkBlock(nn.Module):
    """Sequences of several lengths share its matrix products, packed into one list of tokens."""

    def __init__(self, config: TrunkConfig, drop_path: float) -> None:
        super().__init__()
        width, self.drop_path = config.width, drop_path
        self.attend = Attention(width, config.heads)
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width, 1e-6), nn.LayerNorm(width, 1e-6)
        self.to_qkv, self.out = linear(width, 3 * width), linear(width, width)
        self.spare = nn.Parameter(0.02 * torch.randn(1, 1, 2 * width))  # one more key and value
        self.mlp = mlp(width, config.mlp_width)

    def forward(self, tokens: Tensor, shapes: Sequence[tuple[int, int]]) -> Tensor:
        mixed = []
        for group in _unpack(self.to_qkv(self.attention_norm(tokens)), shapes):
            query, key_value = group.tensor_split([tokens.shape[-1]], -1)
            spare = self.spare.to(group.dtype).expand(len(group), 1, -1)
            key, value = torch.cat([key_value, spare], 1).chunk(2, -1)
            mixed.append(self.attend(query, key, value))
        tokens = tokens + self._drop(self.out(_pack(mixed)), shapes)
        return tokens + self._drop(self.mlp(self.mlp_norm(tokens)), shapes)

    def _drop(self, change: Tensor, shapes: Sequence[tuple[int, int]]) -> Tensor:
        if not (self.training and self.drop_path):
            return change
        kept = [
            F.dropout(change.new_ones(b, 1, 1), self.drop_path).expand(b, n, 1) for b, n in shapes
        ]
        return change * _pack(kept)


class Encoder(nn.Module):
    table: Tensor

    def __init__(self, config: ModelConfig, specs: Sequence[Spec]) -> None:
        super().__init__()
        trunk, stem = config.trunk, config.stem
        shared = {FRONT, *(camera for spec in specs if spec.hand_views for camera in spec.cameras)}
        # The front camera comes first, so that its tokens have the same places for everyone.
        self.routes = {
            spec.name: {
                camera: _key("shared" if camera in shared else spec.name, camera)
                for camera in sorted(spec.cameras, key=lambda camera: (camera != FRONT, camera))
            }
            for spec in specs
        }
        keys = sorted({key for route in self.routes.values() for key in route.values()})
        self.cameras = nn.ModuleDict({key: CameraStem(config) for key in keys})
        self.states = nn.ModuleDict()
        for spec in specs:
            inputs = 2 * spec.layout.width
            self.states[_key(spec.name, "state")] = Stem(config, inputs, stem.state_queries, False)
        self.context = nn.Parameter(0.02 * torch.randn(1, trunk.context_tokens, trunk.width))
        rates = [trunk.drop_path * i / max(trunk.blocks - 1, 1) for i in range(trunk.blocks)]
        self.blocks = nn.ModuleList(TrunkBlock(trunk, rate) for rate in rates)
        pictures = max(map(len, self.routes.values()))
        longest = trunk.context_tokens + stem.state_queries + pictures * stem.image_queries
        table = sinusoids(torch.arange(longest), trunk.width, 4, 512)
        self.register_buffer("table", table, persistent=False)
        text_width = specs[0].text_width
        self.language = LanguageStem(text_width, trunk.width) if text_width else None

    def shared_stem(self, camera: str) -> nn.Module | None:
        return dict(self.cameras).get(_key("shared", camera))

    def state_stem(self, embodiment: str) -> nn.Module:
        return self.states[_key(embodiment, "state")]

    def forward(self, observations: Mapping[str, Observation]) -> dict[str, Tensor]:
        """(B, context_tokens, width) by embodiment, in one pass through what they share."""
        return self.encode(observations)[0]

    def encode(
        self, observations: Mapping[str, Observation]
    ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """The context, and the attention over the front picture, for those that have one."""
        hints = {}
        if self.language is not None:
            hints = {name: self.language(own.language) for name, own in observations.items()}
        seen, attention = self._look(observations, hints)
        sequences = []
        for name, observation in observations.items():
            state = self.state_stem(name)(observation.state[:, None])
            pictures = [seen[name, camera] for camera in self.routes[name]]
            context = self.context + hints[name] if hints else self.context
            sequence = torch.cat([context.expand(len(state), -1, -1), state, *pictures], 1)
            sequences.append(sequence + self.table[: sequence.shape[1]])
        shapes = [(len(sequence), sequence.shape[1]) for sequence in sequences]
        tokens = _pack(sequences)
        for block in self.blocks:
            tokens = block(tokens, shapes)
        groups = zip(observations, _unpack(tokens, shapes), strict=True)
        return {name: group[:, : self.context.shape[1]] for name, group in groups}, attention

    def _look(
        self, observations: Mapping[str, Observation], hints: Mapping[str, Tensor]
    ) -> tuple[dict[tuple[str, str], Tensor], dict[str, Tensor]]:
        seen: dict[tuple[str, str], Tensor] = {}
        attention: dict[str, Tensor] = {}
        for key, stem in self.cameras.items():
            inputs = {
                (name, camera): observation.pictures[camera]
                for name, observation in observations.items()
                for camera, route in self.routes[name].items()
                if route == key
            }
            if inputs:
                hint = join([hints[name] for name, _ in inputs]) if hints else None
                tokens, weights = stem(_join_pictures(list(inputs.values())), hint)
                sizes = [len(pictures) for pictures in inputs.values()]
                seen.update(zip(inputs, tokens.split(sizes), strict=True))
                if key == _key("shared", FRONT):
                    names = [name for name, _ in inputs]
                    attention.update(zip(names, weights.split(sizes), strict=True))
        return seen, attention


def join(parts: list[Tensor]) -> Tensor:
    """Concatenate along the first axis, without copying a lone part."""
    return parts[0] if len(parts) == 1 else torch.cat(parts)


def _join_pictures(parts: list[Tensor]) -> Tensor:
    """Several times faster than `join` for pictures in channels-last memory."""
    return join([part.permute(0, 2, 3, 1) for part in parts]).permute(0, 3, 1, 2)


def _key(owner: str, part: str) -> str:
    return f"{owner}/{part}".replace(".", ":")  # a module's name cannot hold a dot


def _pack(groups: Sequence[Tensor]) -> Tensor:
    return join([group.flatten(0, 1) for group in groups])


def _unpack(tokens: Tensor, shapes: Sequence[tuple[int, int]]) -> list[Tensor]:
    groups = tokens.split([batch * length for batch, length in shapes])
    return [group.unflatten(0, shape) for group, shape in zip(groups, shapes, strict=True)]
