"""A selection of episodes as training samples."""

import logging
import operator
import os
from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from numbers import Integral
from typing import Any, get_args

import cv2
import numpy as np
import torch
from torch.utils.data import Dataset

from egoverse import db
from egoverse.data import stats, threads
from egoverse.data.hand_views import CAMERAS as VIEWS
from egoverse.data.hand_views import can_cut
from egoverse.data.loader import Loader
from egoverse.data.motion import Frame, Motion
from egoverse.data.reader import Batch, SampleReader
from egoverse.data.splits import Mode, SplitBy, split
from egoverse.embodiments import SIDES, ActionLayout, Embodiment, Hand, Rotation
from egoverse.episode import Episode, keys
from egoverse.errors import UsageError, check_choice, nearest

log = logging.getLogger(__name__)

MAX_STEPS, MAX_WINDOW_S, MAX_IMAGE_SIZE = 10_000, 600, 4096
_PROBES = 16


def families(selection: db.Selection) -> list[str]:
    """The embodiments of a selection, with all human rigs as `human`, which comes first."""
    found = {Embodiment.parse(name) for name in set(selection.column("embodiment").tolist())}
    return list(
        dict.fromkeys(e.family for e in sorted(found, key=lambda e: (not e.is_human, e.name)))
    )


class EgoVerseDataset(Dataset):
    """One sample for each frame of one embodiment's episodes. docs/samples.md has the details.

    A sample is a dict: `images.<camera>` (uint8, 3 x H x W), `state` (D), `actions` (steps x D,
    unnormalised, in the camera frame of the sample's time), `mask` and `state_mask` (true where
    valid), `episode` and `frame`. `layout.columns` names the D columns.

    Args:
        source: None for the configured EgoDB, or a folder of episodes, a pin or a `Selection`.
        filters: Catalog columns and the values wanted.
        embodiment: A family such as `human` or `eva`, or one variant such as `eva_right_arm`.
            None takes the selection's only family.
        mode: A side of the split, both (`total`), or a share of the train side (`percent`).
        window_s: The time that a chunk spans; by default 1 s for people and 1.5 s for robots.
        grasp: Give people a gripper column, from the distance between thumb and index finger.
        image_size: The side of the square that the whole picture is resized to; None as stored.
        cameras: None for all of them.
        mask_cameras: Let any episode lack any of `cameras`: its picture is black, and
            `image_mask` says so. Without it, this holds only if a probed episode lacks one.
        language: Add `task_description`, and `annotation`: the shortest span over the frame.
        contacts: Add `contacts`: where in the front picture each hand next grasps and lets go.
        hand_views: Give people `left_wrist` and `right_wrist` cameras, cut from the front picture
            around each hand. It turns `cache` on.
        cache: Keep a training-size copy of the pictures on local disk.
        as_stored: Skip the conversion to our conventions.
        fingertips: Use the wrist and five fingertips; by default, for robots that store them.
        frame: `base` leaves a robot's poses in the frame that they are stored in.
        split_by: What the hash that decides an episode's side is taken of.
        holdout: Filters that name the valid side, in place of the hash.
        turn_left_palm: See `open_episode`.
    """

    def __init__(
        self,
        source: str | os.PathLike[str] | db.Selection | None = None,
        filters: Mapping[str, Any] | None = None,
        embodiment: str | None = None,
        mode: Mode = "train",
        *,
        valid_ratio: float = 0.2,
        percent: float = 0.1,
        window_s: float | None = None,
        steps: int = 100,
        rotation: Rotation = "6d",
        grasp: bool = False,
        image_size: int | None = 224,
        cameras: Sequence[str] | None = None,
        cache: bool = False,
        as_stored: bool = False,
        fingertips: bool | None = None,
        frame: Frame = "camera",
        split_by: SplitBy = "episode",
        holdout: Mapping[str, Any] | None = None,
        turn_left_palm: bool = False,
        mask_cameras: bool = False,
        language: bool = False,
        contacts: bool = False,
        hand_views: bool = False,
    ) -> None:
        check_count("steps", steps, 1, MAX_STEPS)
        check_choice("frame", frame, get_args(Frame))
        if image_size is not None:
            check_count("image_size", image_size, 1, MAX_IMAGE_SIZE)
        elif cache or hand_views:
            raise UsageError("cache and hand_views keep resized pictures, and need an image_size")
        if window_s is not None and not 0 < window_s <= MAX_WINDOW_S:
            raise UsageError(f"window_s must be above 0 and up to {MAX_WINDOW_S}, not {window_s}")

        everything = db.select(source, filters)
        self.embodiment, own, self.skipped = _one_embodiment(everything, embodiment)
        if self.embodiment.is_human and frame == "base":
            raise UsageError("people have no base frame; use frame='camera'")
        held_out = _held_out(everything, holdout)
        pool = everything.take(own)
        self.selection = split(
            pool, mode, valid_ratio, percent, split_by, None if held_out is None else held_out[own]
        )

        probes = _probe(pool)
        self.hand_views = hand_views = hand_views and self.embodiment.is_human
        offered = [
            {*p.cameras, *(c for c in VIEWS if hand_views and can_cut(p, c))} for p in probes
        ]
        self.cameras = _cameras(offered, cameras, mask_cameras, probes[0].id)
        self.layout = ActionLayout(rotation, _hand(probes, grasp, fingertips))
        self.window_s = window_s or self.embodiment.window_s
        self.steps, self.image_size, self.frame = steps, image_size, frame
        self.reader = SampleReader(
            self.selection,
            Motion(self.embodiment.is_human, self.layout, self.window_s, steps, frame),
            self.cameras,
            image_size,
            cache=cache or hand_views,
            mask_images=mask_cameras or any(set(self.cameras) - own for own in offered),
            language=language,
            contacts=contacts,
            hand_views=hand_views,
            as_stored=as_stored,
            turn_left_palm=turn_left_palm,
        )
        self._stats: dict[bool, stats.Stats] = {}

    def __repr__(self) -> str:
        skipped = f"; skipped {_counts(self.skipped)}" if self.skipped else ""
        episodes = f"{len(self.selection):,} {self.embodiment.name} episodes"
        return f"<EgoVerseDataset: {len(self):,} samples from {episodes}{skipped}>"

    def __len__(self) -> int:
        return len(self.reader)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self.__getitems__([operator.index(index)])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[dict[str, Any]]:
        """What a `DataLoader` calls for each batch."""
        batch = self.batch(indices)
        batch["frame"] = batch["frame"].tolist()
        for camera in self.cameras:
            batch[keys.IMAGES + camera] = map(_planar, batch[keys.IMAGES + camera])
        return [dict(zip(batch, parts, strict=True)) for parts in zip(*batch.values(), strict=True)]

    @cached_property
    def episode_ids(self) -> list[str]:
        return self.reader.ids.tolist()

    def episode(self, episode_id: str) -> Episode:
        return self.reader.open(self._number(episode_id))

    def indices(self, episode_id: str) -> range:
        """The indices of an episode's frames."""
        number = self._number(episode_id)
        return range(*self.reader.bounds[number : number + 2].tolist())

    def sample(self, episode_id: str, frame: int) -> dict[str, Any]:
        indices = self.indices(episode_id)
        if not 0 <= frame < len(indices):
            raise IndexError(
                f"episode {episode_id} has frames 0 to {len(indices) - 1}, not {frame}"
            )
        return self[indices[frame]]

    def batch(self, indices: Sequence[int] | np.ndarray) -> Batch:
        """Exactly these samples, stacked. Pictures are B x 3 x H x W, channels last in memory."""
        wanted, count = np.asarray(indices), len(self)
        if wanted.ndim != 1 or not len(wanted) or wanted.dtype.kind not in "iu":
            raise UsageError(f"a batch takes a list of whole numbers, not {indices!r:.80}")
        wanted = wanted.astype(np.int64)
        if len(outside := wanted[(wanted < -count) | (wanted >= count)]):
            raise IndexError(f"the dataset has {count} samples, so none at {outside[0]}")
        return self.reader.batch(self.reader.windows(wanted % count))

    def loader(
        self,
        batch_size: int = 32,
        workers: int = 0,
        *,
        shuffle: bool = True,
        seed: int | None = None,
        drop_last: bool = False,
        start_method: str | None = None,
    ) -> Loader:
        """The fastest way through the samples that have a valid action.

        Without a `seed`, the order comes from PyTorch's global generator. `start_method` is how
        workers start: `fork`, as on Linux by default, `spawn` or `forkserver`.
        """
        check_count("batch_size", batch_size, 1)
        check_count("workers", workers, 0)
        if seed is None:
            seed = int(torch.randint(2**62, ()))
        self.reader.prepare()
        order = seed if shuffle else None
        return Loader(self.reader, batch_size, workers, order, drop_last, start_method)

    def stats(self, relative: bool = False) -> stats.Stats:
        """Percentiles of each column; with `relative`, the actions' are of `actions - state`."""
        if relative not in self._stats:
            self._stats[relative] = stats.measure(self.reader, relative)
        return self._stats[relative]

    def _number(self, episode_id: str) -> int:
        ids = self.reader.ids
        number = bisect_left(ids, episode_id)
        if number == len(ids) or ids[number] != episode_id:
            near = nearest(episode_id, ids[max(number - 50, 0) : number + 50], 3)
            raise UsageError(
                f"episode {episode_id!r} is not in this dataset (is it on the other side of the "
                f"split? mode='total' has both); nearest: {near}"
            )
        return number


def check_count(what: str, value: Any, low: int, high: int = 1 << 40) -> None:
    if not isinstance(value, Integral) or not low <= int(value) <= high:
        limit = f" and up to {high:,}" if high < 1 << 40 else ""
        raise UsageError(f"{what} must be a whole number from {low}{limit}, not {value!r}")


def _one_embodiment(
    selection: db.Selection, name: str | None
) -> tuple[Embodiment, np.ndarray, dict[str, int]]:
    """The embodiment, its episodes' positions, and how many episodes each other one has."""
    names = selection.column("embodiment").tolist()
    counts = dict(sorted(Counter(names).items()))
    found = families(selection)
    if name is None and len(found) > 1:
        raise UsageError(
            f"the selection has several embodiments ({_counts(counts)}); "
            f"choose one with embodiment={' or '.join(map(repr, found))}"
        )
    parsed = Embodiment.parse(found[0] if name is None else name)
    wanted = Embodiment(parsed.family, parsed.arms)
    skipped = {n: count for n, count in counts.items() if not wanted.includes(Embodiment.parse(n))}
    if len(skipped) == len(counts):
        raise UsageError(f"the selection has no {name!r} episodes, only {_counts(counts)}")
    if skipped:
        log.info("Taking %s episodes; skipped %s", wanted.name, _counts(skipped))
    return wanted, np.flatnonzero([n not in skipped for n in names]), skipped


def _counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())


def _held_out(selection: db.Selection, holdout: Mapping[str, Any] | None) -> np.ndarray | None:
    """The episodes that the user or the pin holds out, if either names any."""
    pinned = selection.column("held_out")
    if holdout:
        held = set(db.select(selection, holdout).column("episode_hash").tolist())
        return pinned | [name in held for name in selection.column("episode_hash").tolist()]
    # Filters may have left none of a pin's held-out episodes; the rest still train.
    return pinned if pinned.any() or "hold_out" in selection.origin else None


def _probe(selection: db.Selection) -> list[Episode]:
    """A few episodes, with each variant among them, that say which cameras and hands there are."""
    names = selection.column("embodiment").tolist()
    spread = np.linspace(0, len(names) - 1, _PROBES).astype(int).tolist()
    numbers = sorted({*spread, *map(names.index, set(names))})
    return list(threads.ahead(selection.open, numbers, _PROBES * selection.remote))


def _cameras(
    offered: list[set[str]], wanted: Sequence[str] | None, masked: bool, example: str
) -> tuple[str, ...]:
    found = sorted(set().union(*offered))
    if wanted is None:
        return tuple(found)
    names = [wanted] if isinstance(wanted, str) else wanted
    cameras = tuple(dict.fromkeys(name.removeprefix(keys.IMAGES) for name in names))
    for camera in cameras:
        if not masked:
            check_choice("camera", camera, found)
        elif camera not in found:
            log.warning("episodes such as %s have no %s camera: it is black", example, camera)
    return cameras


def _hand(probes: list[Episode], grasp: bool, fingertips: bool | None) -> Hand:
    if probes[0].embodiment.is_human:
        return "fingertips" if fingertips else "gripper" if grasp else "none"
    stored = any(f"{side}.cmd_fingertips" in probe for probe in probes for side in SIDES)
    if fingertips and not stored:
        raise UsageError(f"{probes[0].embodiment.name} episodes store no fingertips")
    return "fingertips" if stored and fingertips is not False else "gripper"


def _planar(image: torch.Tensor) -> torch.Tensor:
    """`contiguous()` for a channels-last picture, several times faster."""
    planes = np.empty(image.shape, np.uint8)
    cv2.split(image.numpy().transpose(1, 2, 0), list(planes))
    return torch.from_numpy(planes)
