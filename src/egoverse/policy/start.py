"""Where a run starts: from nothing, from a pretrained checkpoint, or where it stopped."""

import logging
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from egoverse.policy import run_folder
from egoverse.policy.checkpoint import Checkpoint
from egoverse.policy.config import TrainConfig
from egoverse.policy.corpus import Corpus
from egoverse.policy.costs import check_disk
from egoverse.policy.language import TextEncoder
from egoverse.policy.learner import Learner
from egoverse.policy.memory import check_memory
from egoverse.policy.model import Batch, Model
from egoverse.policy.ranks import Ranks
from egoverse.policy.run_folder import TRAINING, WEIGHTS
from egoverse.policy.spec import Spec
from egoverse.policy.transfer import Pretrained, frozen_names
from egoverse.policy.vision import ResNet, pretrained_weights
from egoverse.processes import usable_cores

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Start:
    checkpoint: Checkpoint
    """For a new run it has no history, and is on disk only while other ranks read it."""
    corpus: Corpus
    model: Model
    text: TextEncoder | None

    @classmethod
    def new(cls, config: TrainConfig, run: Path, ranks: Ranks, measure: bool = True) -> "Start":
        """Without `measure`, no statistics or caches are made: the result is only fit to time."""
        earlier = Pretrained(config) if config.init else None
        corpus = Corpus.choose(config)
        mixture = corpus.mixture
        mixture.check_ranks(ranks.size)
        pictures = sum(mixture.batch_sizes[n] * len(d.cameras) for n, d in mixture.datasets.items())
        check_memory(config.model, pictures // ranks.size, ranks.device)
        trained_on = corpus.trained_on(earlier.trained_on() if earlier else {})
        corpus = corpus.holding_out_none_of(trained_on)
        text = earlier.checkpoint.text_encoder() if earlier else None
        if not text and (encoder := config.model.language.encoder):
            text = TextEncoder(encoder)
        datasets = mixture.datasets.values()
        specs = tuple(Spec.of(dataset, text.width if text else 0) for dataset in datasets)
        torch.default_generator.manual_seed(config.seed)
        model = Model(config.model, specs)
        copied = earlier.copy_into(model, specs) if earlier else set()
        imagenet = _start_resnets(model, config.model.vision.weights, copied)
        frozen = frozen_names(model, config.freeze, copied if earlier else imagenet)
        check_disk(config, run, corpus, model, frozen, text)
        if measure:  # the long work, after all that can be refused
            if config.preset == "paper" and ranks.device.type == "cpu":
                log.warning("the paper preset takes weeks on a CPU; --preset small takes minutes")
            log.info("Reading the poses and measuring their statistics")
            specs = tuple(
                replace(spec, stats=dataset.stats(config.model.relative))
                for spec, dataset in zip(specs, datasets, strict=True)
            )
            if earlier:
                earlier.check_heads(model, specs, frozen)
                specs = tuple(map(earlier.keep_statistics, specs))
            for spec in specs:
                model.adapters[spec.name].normalise_by(spec.stats)
        facts = trained_on, frozen, mixture.groups, corpus.front_cameras()
        return cls(
            Checkpoint(run_folder.handover(run), config, specs, [], *facts), corpus, model, text
        )

    @classmethod
    def resume(cls, checkpoint: Checkpoint, config: TrainConfig, ranks: Ranks) -> "Start":
        corpus = Corpus.resume(checkpoint)
        corpus.mixture.check_ranks(ranks.size)
        model, text = checkpoint.model(), checkpoint.text_encoder()
        return cls(replace(checkpoint, config=config), corpus, model, text)

    def learner(self, ranks: Ranks) -> Learner:
        checkpoint = self.checkpoint
        learner = Learner(checkpoint.config, self.model, ranks, set(checkpoint.frozen))
        if checkpoint.history:
            with checkpoint.tensors(TRAINING) as tensors:
                learner.restore_training(tensors)
        return learner

    def loader(self, ranks: Ranks) -> Iterator[Mapping[str, Batch]]:
        """This rank's batches, from the checkpoint's step on."""
        config, on_gpu = self.checkpoint.config, ranks.device.type == "cuda"
        workers = min(8, usable_cores()) * on_gpu if config.workers is None else config.workers
        return self.corpus.mixture.loader(
            *(config.seed, self.checkpoint.step, workers, ranks.rank, ranks.size),
            pin_memory=on_gpu,
            transform=self.text.add_to if self.text else None,
        )

    def write(self, checkpoint: Checkpoint, files: Mapping[str, Mapping[str, Tensor]]) -> None:
        checkpoint.write({**self.corpus.pins, **self.corpus.carried}, files, self.text)


def share(start: Start | None, config: TrainConfig, ranks: Ranks) -> Start:
    """Give every rank the leader's start, through a checkpoint, so that all is made once.

    Each machine's first rank fills that machine's frame cache before its others read it.
    """
    with ranks.together():
        if start:
            start.corpus.mixture.prepare()
            if ranks.size > 1 and not start.checkpoint.history:
                shutil.rmtree(start.checkpoint.folder, ignore_errors=True)
                start.write(start.checkpoint, {WEIGHTS: start.model.state_dict()})
    folder = ranks.gather(start and str(start.checkpoint.folder.absolute()))[0]
    for first_on_machine in (True, False):
        with ranks.together():
            if not start and (ranks.local_rank == 0) == first_on_machine:
                start = Start.resume(Checkpoint.open(folder), config, ranks)
                start.corpus.mixture.prepare()
    assert start
    if ranks.leads and not start.checkpoint.history:
        shutil.rmtree(folder, ignore_errors=True)
    return start


def _start_resnets(model: Model, source: str | None, copied: set[str]) -> set[str]:
    """Give ImageNet's weights to the ResNets that have no others. Returns their tensors' names."""
    fresh = {
        name: module
        for name, module in model.named_modules()
        if isinstance(module, ResNet) and f"{name}.conv1.weight" not in copied
    }
    if not (fresh and source):
        return set()
    weights = pretrained_weights(source)
    for resnet in fresh.values():
        resnet.start_from(weights)
    return {f"{name}.{key}" for name, resnet in fresh.items() for key in resnet.state_dict()}
