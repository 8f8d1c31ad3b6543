"""Fine-tuning: what a new run takes from an earlier checkpoint, and what it freezes."""

import logging
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict, fields, replace
from itertools import compress

import numpy as np
import torch
from torch import Tensor, nn

from egoverse.data import Quantiles, Stats
from egoverse.embodiments import Embodiment
from egoverse.errors import UsageError
from egoverse.policy.checkpoint import Checkpoint
from egoverse.policy.config import Part, TrainConfig
from egoverse.policy.decoder import Decoder
from egoverse.policy.model import Model
from egoverse.policy.resolve import differences
from egoverse.policy.spec import Spec

log = logging.getLogger(__name__)

_PARTS: dict[Part, str] = {
    "vision": r"encoder\.cameras\..*\.resnet\.",
    "batch_norm": r"encoder\.cameras\..*\.resnet\..*(bn\d|downsample\.1)\.",
    "stems": r"encoder\.(cameras|states|language)\.(?!.*\.resnet\.)",
    "trunk": r"encoder\.(blocks\.|context$)",
    "heads": r"decoder\d+\.",
}
_FREE = {
    *("image_size", "heads", "dropout", "vision.weights", "trunk.drop_path"),
    *("decoder.loss", "decoder.last_step_weight", "decoder.time_bias", "decoder.noise_draws"),
    *("decoder.euler_steps", "language.annotation_dropout"),
}


class Pretrained:
    """The checkpoint that `init` names. Its embodiments match the new run's by family."""

    def __init__(self, config: TrainConfig) -> None:
        assert config.init
        self.checkpoint = checkpoint = Checkpoint.open(config.init)
        before = checkpoint.config.model
        free = _FREE if before.language.encoder else {*_FREE, "language.encoder"}
        if changes := differences(before, config.model, free):
            raise UsageError(
                f"{checkpoint.folder} has the model {changes}. Fine-tuning keeps the model's shape"
            )
        self._model = checkpoint.model()
        self._specs = {Embodiment.parse(spec.name).family: spec for spec in checkpoint.specs}

    def trained_on(self) -> dict[str, list[str]]:
        """By family."""
        known = self.checkpoint.trained_on.items()
        return {Embodiment.parse(name).family: episodes for name, episodes in known}

    def keep_statistics(self, spec: Spec) -> Spec:
        """Columns that the checkpoint learnt keep its normalisation, which its weights assume."""
        if (old := self._same(spec)) is None or old.window_s != spec.window_s:
            return spec
        learnt = self._model.adapters[old.name].trained.numpy()

        def merged(kind: str) -> Quantiles:
            sides = (vars(own.stats[kind]).values() for own in (old, spec))
            return Quantiles(*(np.where(learnt, *pair) for pair in zip(*sides, strict=True)))

        return replace(spec, stats=Stats(*(merged(part.name) for part in fields(Stats))))

    @torch.no_grad()
    def copy_into(self, model: Model, specs: Sequence[Spec]) -> set[str]:
        """Returns the names of the tensors that were copied whole."""
        for spec in specs:
            self._warn_of_changes(spec)
        if model.encoder.language and not self._model.encoder.language:
            model.encoder.language.mute()
        names = {module: name for name, module in model.named_modules()}
        copied = {"encoder.context"}
        model.encoder.context.copy_(self._model.encoder.context)
        for new, old in self._pairs(model, specs):
            weights = old.state_dict()
            whole = set(weights)
            if isinstance(new, Decoder) and isinstance(old, Decoder):
                weights |= _by_column(new, old)
                if not set(new.columns) <= set(old.columns):
                    whole -= {"embed.weight", "out.weight", "out.bias"}
            new.load_state_dict(weights)
            copied |= {f"{names[new]}.{key}" for key in whole}
        sizes = {name: parameter.numel() for name, parameter in model.named_parameters()}
        share = sum(sizes.get(name, 0) for name in copied) / sum(sizes.values())
        log.info("Starting from %s: %.0f%% of the weights", self.checkpoint.folder, 100 * share)
        return copied

    def check_heads(self, model: Model, specs: Sequence[Spec], frozen: Collection[str]) -> None:
        """Refuse a frozen head that has a column of these data, but never met it in training."""
        sources = dict(self._pairs(model, specs))
        names = {module: name for name, module in model.named_modules()}
        for spec in specs:
            head, state = model.heads[spec.name], spec.stats.state
            if f"{names[head]}.out.weight" not in frozen:
                continue
            learnt = {
                column
                for old in self.checkpoint.specs
                if self._model.heads[old.name] is sources[head]
                for column in compress(old.layout.columns, self._model.adapters[old.name].trained)
            }
            present = compress(spec.layout.columns, (state.minimum != 0) | (state.maximum != 0))
            if new := [column for column in present if column not in learnt]:
                raise UsageError(
                    f"freeze: {self.checkpoint.folder} never learnt {new[0]}, which these "
                    f"{spec.name} episodes have. Leave out 'heads', or its weights stay random"
                )

    def _warn_of_changes(self, spec: Spec) -> None:
        if (old := self._specs.get(Embodiment.parse(spec.name).family)) is None:
            return
        before, after = (
            {"frame": own.frame, "window_s": own.window_s} | asdict(own.layout)
            for own in (old, spec)
        )
        if changes := [f"{k} {v}, not {after[k]}" for k, v in before.items() if v != after[k]]:
            log.warning(
                "%s was pretrained with %s, so it must relearn its actions",
                *(spec.name, "; ".join(changes)),
            )

    def _pairs(self, model: Model, specs: Sequence[Spec]) -> Iterator[tuple[nn.Module, nn.Module]]:
        new, old = model.encoder, self._model.encoder
        heads: dict[nn.Module, nn.Module] = {}
        yield new.blocks, old.blocks
        if new.language and old.language:
            yield new.language, old.language
        yield from (
            (new.cameras[key], old.cameras[key]) for key in new.cameras if key in old.cameras
        )
        for spec in specs:
            for camera, key in new.routes[spec.name].items():  # a wrist that people's views trained
                if key not in old.cameras and (shared := old.shared_stem(camera)):
                    yield new.cameras[key], shared
            if known := self._specs.get(Embodiment.parse(spec.name).family):
                heads.setdefault(model.heads[spec.name], self._model.heads[known.name])
                for camera in set(spec.cameras) & set(known.cameras):
                    keys = new.routes[spec.name][camera], old.routes[known.name][camera]
                    yield new.cameras[keys[0]], old.cameras[keys[1]]
                if self._same(spec):
                    yield new.state_stem(spec.name), old.state_stem(known.name)
        if model.shared_head and not heads:
            heads[model.heads[specs[0].name]] = next(iter(self._model.heads.values()))
        yield from heads.items()

    def _same(self, spec: Spec) -> Spec | None:
        """The checkpoint's embodiment of this family, if its columns mean the same."""
        old = self._specs.get(Embodiment.parse(spec.name).family)
        return old if old and (old.layout, old.frame) == (spec.layout, spec.frame) else None


def _by_column(new: Decoder, old: Decoder) -> dict[str, Tensor]:
    """The new head's first and last layers, with the old one's values for the columns of both."""
    both = [column for column in new.columns if column in old.columns]
    into, source = ([head.columns.index(column) for column in both] for head in (new, old))
    layers, steps = {}, new.config.steps_per_token
    for key, axis in (("embed.weight", 1), ("out.weight", 0), ("out.bias", 0)):
        layers[key] = new.get_parameter(key).clone()
        target, values = (
            tensor.movedim(axis, 0).unflatten(0, (steps, -1))
            for tensor in (layers[key], old.get_parameter(key))
        )
        target[:, into] = values[:, source]
    return layers


def frozen_names(model: Model, parts: Sequence[Part], pretrained: Collection[str]) -> list[str]:
    """The `pretrained` tensors of these parts. What starts at random always learns."""
    frozen: set[str] = set()
    for part in parts:
        if not (names := [name for name in pretrained if re.match(_PARTS[part], name)]):
            raise UsageError(
                f"freeze: nothing in {part!r} is pretrained; name a run that has it with --init"
            )
        frozen.update(names)
    if frozen >= dict(model.named_parameters()).keys():
        raise UsageError("freeze leaves nothing to train")
    return sorted(frozen)
