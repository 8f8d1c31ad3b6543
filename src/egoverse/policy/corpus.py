"""The data of a training run: chosen by its config at first, and by its pins on resuming."""

import logging
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from egoverse import db
from egoverse.data import EgoVerseDataset, EmptySplitError, Group, Mixture, families, recordings
from egoverse.data.hand_views import CAMERAS as VIEWS
from egoverse.db.pins import locate
from egoverse.embodiments import Embodiment
from egoverse.episode.keys import FRONT, HEAD
from egoverse.episode.reader import NoCameraPoseError
from egoverse.errors import DataError, UsageError
from egoverse.policy.checkpoint import Checkpoint, Side
from egoverse.policy.config import DataConfig, TrainConfig
from egoverse.policy.manifest import FrontCamera
from egoverse.policy.metrics import spread

log = logging.getLogger(__name__)

_CALIBRATIONS_SOUGHT = 32


@dataclass(frozen=True)
class Corpus:
    mixture: Mixture
    pins: Mapping[tuple[str, Side], db.Selection]
    """The episodes of each embodiment and side. An empty side is left out."""
    carried: Mapping[tuple[str, Side], bytes] = field(default_factory=dict)
    """A resumed run's pins, which go into its next checkpoints unless they lost an episode."""

    @classmethod
    def choose(cls, config: TrainConfig) -> "Corpus":
        """Reads a few episodes, and no more."""
        found: dict[str, db.Selection] = {}

        def select(options: DataConfig) -> db.Selection:
            if (key := repr((options.source, options.filters))) not in found:
                found[key] = db.select(options.source or config.data, options.filters)
            return found[key]

        wanted = config.embodiments or dict.fromkeys(
            families(select(config.dataset)), config.dataset
        )
        datasets, groups = {}, {}
        pins: dict[tuple[str, Side], db.Selection] = {}
        for name, (dataset, valid) in _split_all(config, wanted, select).items():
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
        if unscored := [
            name
            for name in datasets
            if (name, "valid") not in pins and config.options(name).mode != "total"
        ]:
            log.warning(
                "the split holds out no %s episode to evaluate on; raise dataset.valid_ratio, or "
                "name some with --set 'dataset.holdout={scene: NAME}'",
                " or ".join(unscored),
            )
        return cls(_mix(config, datasets, groups), pins)

    @classmethod
    def resume(cls, checkpoint: Checkpoint) -> "Corpus":
        """Only the episodes that it trains on must be as they were."""
        datasets, config = {}, checkpoint.config
        pins: dict[tuple[str, Side], db.Selection] = {}
        carried: dict[tuple[str, Side], bytes] = {}
        for spec in checkpoint.specs:
            for side in ("train", "valid"):
                if (pin := checkpoint.pin(spec.name, side)) is None:
                    continue
                carried[spec.name, side] = checkpoint.pin_file(spec.name, side).read_bytes()
                try:
                    pins[spec.name, side] = locate(pin)
                    if pins[spec.name, side].lost:
                        del carried[spec.name, side]
                except DataError as error:
                    if side == "train":
                        raise
                    log.warning("%s trains on without validation: %s", spec.name, error)
            extras = config.options(spec.name).cache, bool(config.sharing.contacts)
            datasets[spec.name] = spec.dataset(pins[spec.name, "train"], *extras)
        return cls(_mix(config, datasets, checkpoint.groups), pins, carried)

    def front_cameras(self) -> dict[str, list[FrontCamera]]:
        """See `Checkpoint.front_cameras`."""
        return {
            name: _front_cameras(dataset.selection)
            for name, dataset in self.mixture.datasets.items()
            if not dataset.embodiment.is_human and dataset.frame == "camera"
        }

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
    config: TrainConfig,
    wanted: Mapping[str, DataConfig],
    select: Callable[[DataConfig], db.Selection],
) -> dict[str, tuple[EgoVerseDataset, db.Selection | None]]:
    """Robots come first, since people need views for those wrist cameras alone that robots have."""
    people = [name for name in wanted if Embodiment.parse(name).is_human]
    made = {
        name: _split(config, name, own, select(own))
        for name, own in wanted.items()
        if name not in people
    }
    wrists = {camera for dataset, _ in made.values() for camera in dataset.cameras} & VIEWS.keys()
    for name in people:
        options = wanted[name]
        if config.sharing.hand_views and made and options.cameras is None:
            options = options.model_copy(update={"cameras": [FRONT, *sorted(wrists)]})
        made[name] = _split(config, name, options, select(options))
    return {name: made[name] for name in wanted}


def _split(
    config: TrainConfig, name: str, options: DataConfig, selection: db.Selection
) -> tuple[EgoVerseDataset, db.Selection | None]:
    side = partial(
        EgoVerseDataset,
        selection,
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


def _front_cameras(selection: db.Selection) -> list[FrontCamera]:
    """The distinct ones, with that of the last episode last."""
    found: dict[str, FrontCamera] = {}
    for number in (*spread(len(selection), _CALIBRATIONS_SOUGHT), len(selection) - 1):
        episode, camera = selection.open(number), {}
        for side in () if HEAD in episode else episode.embodiment.sides:
            with suppress(NoCameraPoseError):
                camera[side] = episode.camera_pose(side).values[0].round(6).tolist()
        if camera:
            found[repr(camera)] = found.pop(repr(camera), camera)
    return list(found.values())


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
