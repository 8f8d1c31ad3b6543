"""The two kinds of features that a map can show, for every so many frames of an episode."""

from functools import cached_property
from pathlib import Path

import numpy as np
import sqlalchemy as sa

from egoverse.db import EgoDB, Selection
from egoverse.db.catalog import rows_of
from egoverse.db.tables import episodes
from egoverse.embodiments import HUMAN, Embodiment
from egoverse.episode import Episode
from egoverse.errors import UsageError
from egoverse.extras import needs_extra
from egoverse.geometry import poses
from egoverse.study.likeness.cache import Arrays, cached
from egoverse.study.likeness.dino import Dino

with needs_extra("study"):
    from egoverse.policy.checkpoint import Checkpoint
    from egoverse.policy.inference import Policy

_BATCH = 32


class Pictures:
    """DINO's class token of the front picture, at unit length."""

    def __init__(self, model: str | Path | None = None) -> None:
        self._dino = Dino(model)
        self.title = f"{Path(self._dino.name).name} features"

    def of(self, selection: Selection, index: int, step: int) -> Arrays:
        """`frames`, and a row of `features` for each."""

        def make(episode: Episode) -> Arrays:
            frames = range(0, len(episode), step)
            features = poses.unit(self._dino(episode, frames)[:, 0])
            return {"frames": np.array(frames), "features": features.astype(np.float16)}

        return cached(selection, index, f"pictures 1 {step} {self._dino.key}", make)


class Contexts:
    """The tokens that a policy's decoder is conditioned on, as one long row."""

    def __init__(self, run: str | Path) -> None:
        self.checkpoint = Checkpoint.open(run)
        self._key = self.checkpoint.weights_digest()
        tokens = self.checkpoint.config.model.trunk.context_tokens
        self.title = f"A policy's {tokens} context tokens"

    @cached_property
    def _policy(self) -> Policy:
        return Policy.of(self.checkpoint, exact=True)

    def own_people(self) -> list[Selection]:
        """The run's human episodes, on both sides of its split."""
        names = [s.name for s in self.checkpoint.specs if Embodiment.parse(s.name).is_human]
        if not names:
            raise UsageError(f"the policy was trained on no {HUMAN} episodes; name a source")
        pins = (self.checkpoint.selection(n, side) for n in names for side in ("train", "valid"))
        return [pin for pin in pins if pin is not None]

    def trained_on(self) -> dict[str, str]:
        """Each episode's demonstrator. Those of pretraining count if the catalog has them."""
        found: dict[str, str] = {}
        if self.checkpoint.config.init:
            ids, e = sorted(set().union(*self.checkpoint.trained_on.values())), episodes.c
            live = sa.select(e.episode_hash, e.operator).where(~e.is_deleted)
            with EgoDB().read_about(ids) as connection:
                found = {row[0]: row[1] for row in rows_of(connection, live, e.episode_hash, ids)}
        for spec in self.checkpoint.specs:
            if (pin := self.checkpoint.selection(spec.name, "train")) is not None:
                found.update(zip(pin.column("episode_hash"), pin.column("operator"), strict=True))
        return found

    def of(self, selection: Selection, index: int, step: int) -> Arrays:
        """As for `Pictures`. A frame without any hand or tool is left out."""

        def make(episode: Episode) -> Arrays:
            spec = self._policy.spec(episode.embodiment.name)
            dataset, frames, rows = spec.dataset(selection.take([index])), [], []
            for start in range(0, len(episode), _BATCH * step):
                batch = dataset.batch(np.arange(start, len(episode), step)[:_BATCH])
                seen = batch["state_mask"].any(dim=1).numpy()
                frames.append(batch["frame"].numpy()[seen])
                tokens = self._policy.context(spec.name, batch)
                rows.append(tokens.reshape(len(tokens), -1)[seen])
            return {"frames": np.concatenate(frames), "features": np.concatenate(rows)}

        return cached(selection, index, f"contexts 1 {step} {self._key}", make)
