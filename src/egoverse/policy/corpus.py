"""The data of a training run: chosen by its config at first, and by its pins on resuming."""

import logging
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from egoverse import db
from egoverse.data import EgoVerseDataset, EmptySplitError, Group, Mixture, families, recordings
from egoverse.data.hand_views import CAMERAS as VIEWS
from egoverse.embodiments import Embodiment
from egoverse.episode.keys import FRONT
from egoverse.errors import UsageError
from egoverse.policy.checkpoint import Checkpoint, Pins, Side
from egoverse.policy.config import DataConfig, TrainConfig

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Corpus:
    mixture: Mixture
    pins: Pins

    @classmethod
    def choose(cls, config: TrainConfig) -> "Corpus":
        """Reads a few episodes, and no more."""
        wanted = config.embodiments
        if not wanted:
            everything = db.select(config.dataset.source or config.data, config.dataset.filters)
            wanted = dict.fromkeys(families(everything), config.dataset)
        datasets, groups = {}, {}
        pins: dict[tuple[str, Side], db.Selection] = {}
        for name, (dataset, valid) in _split_all(config, wanted).items():
            options = wanted[name]
            name = dataset.embodiment.name
            datasets[name], pins[name, "train"] = dataset, dataset.selection
            if valid is not None:
                pins[name, "valid"] = valid
            if options.groups:
                groups[name] = _groups(name, dataset.selection, options)
            log.info(
                "%s: %s frames of %s episodes to train on, %s episodes held out",
                *(name, f"{len(dataset):,}", f"{len(dataset.selection):,}", len(valid or ())),
            )
        return cls(_mix(config, datasets, groups), pins)

    @classmethod
    def resume(cls, checkpoint: Checkpoint) -> "Corpus":
        datasets, config = {}, checkpoint.config
        pins: dict[tuple[str, Side], db.Selection] = {}
        for spec in checkpoint.specs:
            for side in ("train", "valid"):
                if (selection := checkpoint.selection(spec.name, side)) is not None:
                    pins[spec.name, side] = selection
            extras = config.options(spec.name).cache, bool(config.sharing.contacts)
            datasets[spec.name] = spec.dataset(pins[spec.name, "train"], *extras)
        return cls(_mix(config, datasets, checkpoint.groups), pins)

    def trained_on(self, earlier: Mapping[str, Iterable[str]]) -> dict[str, list[str]]:
        """See `Checkpoint.trained_on`. `earlier` is the same for pretraining, by family."""
        seen = dict(earlier)
        for name in self.mixture.datasets:
            pin = self.pins[name, "train"]
            before = seen.pop(Embodiment.parse(name).family, ())
            seen[name] = {*before, *recordings(pin), *pin.column("episode_hash")}
        return {name: sorted(episodes) for name, episodes in seen.items()}

    def holding_out_none_of(self, trained_on: Mapping[str, list[str]]) -> "Corpus":
        """Pretraining may have split the episodes in another way."""
        pins = dict(self.pins)
        for name in self.mixture.datasets:
            if (valid := pins.pop((name, "valid"), None)) is None:
                continue
            seen, ids = set(trained_on[name]), valid.column("episode_hash")
            unseen = [seen.isdisjoint(pair) for pair in zip(recordings(valid), ids, strict=True)]
            if lost := unseen.count(False):
                log.warning("%s: %d episodes are not held out: pretraining used them", name, lost)
            if any(unseen):
                pins[name, "valid"] = valid.take(unseen)
        return replace(self, pins=pins)


def _split_all(
    config: TrainConfig, wanted: Mapping[str, DataConfig]
) -> dict[str, tuple[EgoVerseDataset, db.Selection | None]]:
    """Robots come first, since people need views for those wrist cameras alone that robots have."""
    people = [name for name in wanted if Embodiment.parse(name).is_human]
    made = {name: _split(config, name, own) for name, own in wanted.items() if name not in people}
    wrists = {camera for dataset, _ in made.values() for camera in dataset.cameras} & VIEWS.keys()
    for name in people:
        options = wanted[name]
        if config.sharing.hand_views and made and options.cameras is None:
            options = options.model_copy(update={"cameras": [FRONT, *sorted(wrists)]})
        made[name] = _split(config, name, options)
    return {name: made[name] for name in wanted}


def _split(
    config: TrainConfig, name: str, options: DataConfig
) -> tuple[EgoVerseDataset, db.Selection | None]:
    side = partial(
        EgoVerseDataset,
        db.select(options.source or config.data, options.filters),
        embodiment=name,
        steps=config.model.chunk_steps,
        image_size=config.model.image_size,
        language=bool(config.model.language.encoder),
        contacts=bool(config.sharing.contacts),
        hand_views=config.sharing.hand_views,
        **options.model_dump(
            exclude={"batch_size", "weight", "groups", "source", "filters", "mode"}
        ),
    )
    # Each dataset would say that it skips the other embodiments, though the run takes them.
    notices = logging.getLogger(EgoVerseDataset.__module__)
    level = notices.level
    notices.setLevel(logging.WARNING)
    try:
        if options.cameras:
            side(mode="total", cache=False)  # refuses a mistyped camera, which would be masked
        dataset, valid = side(mode=options.mode, mask_cameras=True), None
        if options.mode != "total":
            with suppress(EmptySplitError):
                valid = side(mode="valid", cache=False).selection
    except EmptySplitError as error:
        raise EmptySplitError(f"{name}: {error} (--set dataset.mode=total)") from None
    finally:
        notices.setLevel(level)
    return dataset, valid


def _groups(name: str, selection: db.Selection, options: DataConfig) -> list[Group]:
    """An episode belongs to the first group that it matches."""
    left, groups = selection, []
    for number, group in enumerate(options.groups, 1):
        try:
            if not len(left):
                raise UsageError("the groups before it take every episode")
            ids = db.select(left, group.filters).column("episode_hash").tolist()
        except UsageError as error:
            raise UsageError(f"{name}, group {number}: {error}") from None
        groups.append(Group(ids, group.weight))
        taken = set(ids)
        left = left.take(np.array([id not in taken for id in left.column("episode_hash")]))
    if len(left):
        raise UsageError(
            f"{name}: {len(left):,} episodes, such as {left.column('episode_hash')[0]}, are in no "
            "group. Filter them out, or end with a group that has no filters"
        )
    return groups


def _mix(
    config: TrainConfig, datasets: dict[str, EgoVerseDataset], groups: Mapping[str, list[Group]]
) -> Mixture:
    return Mixture(datasets, {name: config.options(name).batch_size for name in datasets}, groups)
