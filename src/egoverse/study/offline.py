"""Offline evaluation: predicted chunks against recorded ones, beside hands that stay still."""

import logging
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from egoverse import db
from egoverse.data import Batch, EgoVerseDataset, recordings
from egoverse.db.pins import locate
from egoverse.embodiments import Embodiment
from egoverse.errors import DataError, UsageError
from egoverse.policy.checkpoint import Checkpoint
from egoverse.policy.inference import Policy
from egoverse.policy.metrics import chunk_errors, spread
from egoverse.policy.model import valid
from egoverse.policy.sheets import write_sheet
from egoverse.progress import progress

log = logging.getLogger(__name__)

HELD_OUT, TRAINED_ON = "held_out", "trained_on"
METRICS = ("avg_mse", "still_avg_mse", "position_mm", "still_position_mm")

_BATCH = 32
_PICTURED_EPISODES, _PICTURED_FRAMES = 5, 4


@dataclass(frozen=True)
class _Part:
    """One embodiment's episodes on one side of the split."""

    split: str
    dataset: EgoVerseDataset
    available: int


def evaluate(
    run: str | Path,
    source: str | Path | db.Selection | None = None,
    *,
    frames: int | None = 100,
    episodes: int | None = 200,
    pictures: Path | None = None,
    seed: int = 0,
) -> dict[str, Any]:
    """Score a checkpoint on its own pinned episodes, or on those of `source`.

    Up to `episodes` of each embodiment and split, and `frames` of each, are taken at even spacing;
    None takes all. The top-level metrics are the mean over the held-out episodes or, where there
    are none, over those trained on; `split` says which. docs/training.md lists the keys.
    """
    checkpoint = Checkpoint.open(run)
    parts = list(_parts(checkpoint, source, episodes))
    policy = Policy.of(checkpoint, exact=True)
    if pictures:
        pictures.mkdir(parents=True, exist_ok=True)  # fail now, and not after the work
    rows, groups, sheets = [], [], []
    with progress(None, "Evaluating", total=sum(len(p.dataset.selection) for p in parts)) as bar:
        for part in parts:
            label = {"embodiment": part.dataset.embodiment.name, "split": part.split}
            scored = []
            for episode in part.dataset.episode_ids:
                if scores := _score(policy, part.dataset, episode, frames, seed):
                    scored.append({"episode": episode, **label, **scores})
                else:
                    log.warning("episode %s is left out: no valid action in the frames", episode)
                bar.update()
            if scored:
                rows += scored
                groups.append({**label, **_mean(scored), "available": part.available})
            if scored and pictures:
                sheets += _picture(policy, part, [row["episode"] for row in scored], pictures, seed)
    if not rows:
        raise DataError("no episode has a valid action to compare with")
    sides = {side: [row for row in rows if row["split"] == side] for side in (HELD_OUT, TRAINED_ON)}
    if not sides[HELD_OUT]:
        log.warning("no episode is held out, so these errors say nothing of new episodes")
    split = HELD_OUT if sides[HELD_OUT] else TRAINED_ON
    return {
        **{metric: _mean(sides[split])[metric] for metric in METRICS},
        "split": split,
        "step": checkpoint.step,
        **{side: _mean(found) if found else None for side, found in sides.items()},
        "groups": groups,
        "episodes": rows,
        "pictures": sheets,
    }


def _parts(
    checkpoint: Checkpoint, source: str | Path | db.Selection | None, limit: int | None
) -> Iterator[_Part]:
    given, matched = None if source is None else db.select(source), 0
    for spec in checkpoint.specs:
        if given is None:
            trained, held = _own_episodes(checkpoint, spec.name)
        else:
            own, names = Embodiment.parse(spec.name), given.column("embodiment").tolist()
            wanted = np.array([own.includes(Embodiment.parse(name)) for name in names])
            # A registry's row may not name the recording that the episode's own files do.
            aliases = [recordings(given), given.column("episode_hash").tolist()]
            seen = np.isin(aliases, checkpoint.trained_on[spec.name]).any(axis=0)
            trained, held = (given.take(np.flatnonzero(wanted & side)) for side in (seen, ~seen))
        for split, selection in ((TRAINED_ON, trained), (HELD_OUT, held)):
            if selection is not None and len(selection):
                matched += len(selection)
                chosen = selection.take(spread(len(selection), limit))
                yield _Part(split, spec.dataset(chosen), len(selection))
    known = ", ".join(spec.name for spec in checkpoint.specs)
    if not matched:
        raise UsageError(f"{source} has no episode of an embodiment that the policy knows: {known}")
    if given is not None and (others := len(given) - matched):
        log.warning("%d episodes are left out: the policy knows only %s", others, known)


def _own_episodes(checkpoint: Checkpoint, name: str) -> list[db.Selection | None]:
    pins = [checkpoint.pin(name, side) for side in ("train", "valid")]
    try:
        return [None if pin is None else locate(pin) for pin in pins]
    except DataError as error:
        raise DataError(
            f"{error}. To score episodes as they are now, name them with --data"
        ) from None


def _predict(
    policy: Policy, dataset: EgoVerseDataset, episode: str, limit: int | None, seed: int
) -> Iterator[tuple[Batch, np.ndarray]]:
    """A frame's noise depends on the seed, the episode and the frame, and nothing else."""
    indices = dataset.indices(episode)
    frames = spread(len(indices), limit)
    for start in range(0, len(frames), _BATCH):
        batch = dataset.batch(indices.start + frames[start : start + _BATCH])
        keys = (f"{seed} {episode} {frame}" for frame in batch["frame"].tolist())
        seeds = [zlib.crc32(key.encode(errors="surrogateescape")) for key in keys]
        yield batch, policy.predict_batch(dataset.embodiment.name, batch, seeds)


def _score(
    policy: Policy, dataset: EgoVerseDataset, episode: str, limit: int | None, seed: int
) -> dict[str, Any] | None:
    totals, counts, frames = dict.fromkeys(METRICS, 0.0), dict.fromkeys(METRICS, 0), 0
    for batch, predicted in _predict(policy, dataset, episode, limit, seed):
        actions, still = batch["actions"].numpy(), batch["state"].numpy()[:, None]
        mask = valid(batch).numpy()
        frames += int(mask.any(axis=(1, 2)).sum())
        for prefix, guess in (("", predicted), ("still_", still)):
            names = (f"{prefix}avg_mse", f"{prefix}position_mm")
            for name, errors in zip(names, chunk_errors(guess, actions, mask), strict=True):
                totals[name] += float(errors.sum())
                counts[name] += errors.size
    if not all(counts.values()):
        return None
    return {"frames": frames, **{name: totals[name] / counts[name] for name in METRICS}}


def _mean(rows: Sequence[dict[str, Any]]) -> dict[str, Any]:
    means = {metric: float(np.mean([row[metric] for row in rows])) for metric in METRICS}
    return {**means, "episodes": len(rows)}


def _picture(
    policy: Policy, part: _Part, episodes: list[str], folder: Path, seed: int
) -> list[str]:
    rows = [
        next(_predict(policy, part.dataset, episodes[number], _PICTURED_FRAMES, seed))
        for number in spread(len(episodes), _PICTURED_EPISODES)
    ]
    path = write_sheet(part.dataset, rows, folder, part.split)
    return [str(path)] if path else []
