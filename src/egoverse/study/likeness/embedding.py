"""A map of frames: a UMAP of their features, with the coverage and overlap of each group."""

import hashlib
import logging
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from egoverse.db import EgoDB, Selection, maps
from egoverse.embodiments import Embodiment
from egoverse.errors import DataError, UsageError, check_choice
from egoverse.extras import needs_extra
from egoverse.progress import progress
from egoverse.study import demonstrators
from egoverse.study.likeness import measures
from egoverse.study.likeness.cache import Arrays
from egoverse.study.likeness.features import Contexts, Pictures

log = logging.getLogger(__name__)

GROUPINGS = ("source", "demonstrator", "training", "scene", "task", "lab", "embodiment")
MIN_POINTS, MAX_POINTS = 10, 10_000
_LEAST_PER_EPISODE = 8
_UNKNOWN = "unknown"


@dataclass(frozen=True)
class _Member:
    """An episode, and its group under each of `GROUPINGS`."""

    selection: Selection
    index: int
    labels: dict[str, str]

    @property
    def id(self) -> str:
        return str(self.selection.column("episode_hash")[self.index])

    def points(self, step: int) -> int:
        return -(-int(self.selection.column("num_frames")[self.index]) // step)


def embed(
    sources: Mapping[str, Selection] | Sequence[Selection],
    features: Pictures | Contexts,
    by: Sequence[str] = (),
    *,
    every: int = 15,
    points: int = 5000,
    seed: int = 0,
    check: Callable[[set[str]], None] = lambda _: None,
) -> maps.Map:
    """Map every `every`th frame or, past `points` of them, a sample that is even over `by[0]`.

    A source without a name is an embodiment in a lab. `check` is given the ids of the episodes
    that the map will be derived from, before the work begins.
    """
    of_policy = isinstance(features, Contexts)
    by = list(dict.fromkeys(by or (("demonstrator", "training") if of_policy else ("source",))))
    for name in by:
        check_choice("grouping", name, [g for g in GROUPINGS if of_policy or g != "training"])
    if every < 1 or not MIN_POINTS <= points <= MAX_POINTS:
        raise UsageError(f"every must be from 1, and points from {MIN_POINTS} to {MAX_POINTS:,}")
    learnt = features.trained_on() if isinstance(features, Contexts) else {}
    teachers = sorted(set(learnt.values())) if "training" in by else []
    sample = _sample(_members(sources, teachers), by[0], every, points, seed)
    check({*learnt, *(member.id for member, _ in sample)})
    members, found = _features(sample, features)
    counts = [len(arrays["frames"]) for arrays in found]
    if sum(counts) < MIN_POINTS:
        raise UsageError(f"a map needs {MIN_POINTS} frames, and these episodes give {sum(counts)}")
    apart = measures.distances(np.concatenate([arrays["features"] for arrays in found]))
    if not np.isfinite(apart).all():
        raise DataError("the model gives features that are not finite")
    owner, region = np.repeat(np.arange(len(members)), counts), measures.regions(apart)
    nearest = measures.to_episodes(apart, owner)
    return maps.Map(
        title=features.title,
        episodes=[member.id for member in members],
        trained_on=sorted(learnt),
        owner=owner.tolist(),
        frame=np.concatenate([arrays["frames"] for arrays in found]).tolist(),
        groupings={
            name: _grouping([m.labels[name] for m in members], owner, nearest, region)
            for name in by
        },
        xy=_layout(apart, seed).round(3).tolist(),
    )


def _features(
    sample: list[tuple[_Member, int]], features: Pictures | Contexts
) -> tuple[list[_Member], list[Arrays]]:
    members, found = [], []
    for member, step in progress(sample, "Embedding"):
        try:
            arrays = features.of(member.selection, member.index, step)
            if not len(arrays["frames"]):
                raise DataError("no hand is tracked in its sampled frames")
        except (DataError, FileNotFoundError) as error:
            log.warning("episode %s is left out: %s", member.id, error)
        else:
            members.append(member)
            found.append(arrays)
    return members, found


def _members(
    sources: Mapping[str, Selection] | Sequence[Selection], teachers: list[str]
) -> list[_Member]:
    named = sources.items() if isinstance(sources, Mapping) else [("", s) for s in sources]
    members = []
    for source, selection in named:
        known = demonstrators.among(selection.column("operator").tolist(), teachers, EgoDB())
        columns = map(selection.column, ("operator", "scene", "task", "lab", "embodiment"))
        for index, (person, scene, task, lab, name) in enumerate(zip(*columns, strict=True)):
            family = Embodiment.parse(name).family
            training = "demonstrators trained on" if known[index] else "new demonstrators"
            origin = source or ", ".join(filter(None, (family, lab)))
            values = (origin, person, person and training, scene, task, lab, family)
            labels = {key: value or _UNKNOWN for key, value in zip(GROUPINGS, values, strict=True)}
            members.append(_Member(selection, index, labels))
    return members


def _sample(
    members: list[_Member], by: str, every: int, points: int, seed: int
) -> list[tuple[_Member, int]]:
    """Episodes, each with its step. Steps grow by doubling, so that other maps find them cached."""
    if (total := sum(member.points(every) for member in members)) <= points:
        return [(member, every) for member in members]
    most = max(points // len(members), _LEAST_PER_EPISODE)
    had: Counter[str] = Counter()
    turns = []
    for member in sorted(members, key=lambda m: hashlib.sha256(f"{seed} {m.id}".encode()).digest()):
        step = every
        while member.points(step) > most:
            step *= 2
        turns.append((had[member.labels[by]], member, step))
        had[member.labels[by]] += member.points(step)
    turns.sort(key=lambda turn: turn[0])
    fits = np.cumsum([member.points(step) for _, member, step in turns]) <= points
    log.info("Taking a sample of the %s frames; --points sets its size", f"{total:,}")
    return [(member, step) for _, member, step in turns[: fits.sum()]]


def _grouping(
    labels: list[str], owner: np.ndarray, nearest: np.ndarray, region: np.ndarray
) -> maps.Grouping:
    names, of_episode = np.unique(labels, return_inverse=True)
    groups = []
    for number, name in enumerate(names.tolist()):
        members = of_episode[owner] == number
        groups.append(
            maps.Group(
                name=name,
                episodes=int(np.sum(of_episode == number)),
                frames=int(members.sum()),
                coverage=measures.coverage(region, members),
                overlap=measures.overlap(nearest, owner, of_episode == number),
            )
        )
    return maps.Grouping(groups=groups, of_episode=of_episode.tolist())


def _layout(apart: np.ndarray, seed: int) -> np.ndarray:
    log.info("Laying out %s frames; UMAP's first use compiles for a minute", f"{len(apart):,}")
    with needs_extra("study"):
        import umap

    neighbours = min(15, len(apart) - 1)
    layout = umap.UMAP(neighbours, metric="precomputed", min_dist=0.3, random_state=seed, n_jobs=1)
    with warnings.catch_warnings(action="ignore"):  # about features of it that we do not use
        return np.asarray(layout.fit_transform(apart), np.float64)
