"""A design's pools as selections, and each draw on them as a pin."""

import hashlib
import itertools
import json
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from egoverse import db
from egoverse.data import recordings
from egoverse.db import pins
from egoverse.errors import DataError, UsageError
from egoverse.paths import exists, is_file, user_path
from egoverse.study import demonstrators
from egoverse.study.experiments import draws
from egoverse.study.experiments.design import Column, Design, Draw, Simulated


def digest(*parts: Any) -> str:
    """A short name that changes with any part."""
    text = json.dumps(parts, sort_keys=True, default=lambda c: c.model_dump(exclude_defaults=True))
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def contents(selection: db.Selection) -> list[list[str]]:
    """Its episodes and their versions. Those of a folder or a registry may have no checksum."""
    names = ("episode_hash", "checksum", "zarr_processed_path")
    ids, checksums, paths = (selection.column(name).tolist() for name in names)
    if selection.stores is None:
        return [ids, list(map(pins.fingerprint, paths))]
    return [ids, [checksum or path for checksum, path in zip(checksums, paths, strict=True)]]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_pin(path: Path) -> db.Selection:
    try:
        return pins.load(path)
    except DataError as error:
        raise DataError(f"{error}. Restore it, or delete it to draw anew") from None


class Pools:
    """A draw is made once, and kept in `folder` under a digest of all that it follows from."""

    def __init__(self, design: Design, folder: Path, workers: int = 1) -> None:
        self.design, self._folder, self._workers = design, folder, workers
        self._db = db.EgoDB()
        self._whole: dict[str, db.Selection] = {}
        self._free: dict[str, db.Selection] = {}
        self._new: dict[Path, db.Selection] = {}

    @cached_property
    def held_out_pin(self) -> Path | None:
        rule = self.design.held_out
        return self._folder / f"{digest(self._definition(rule.pool))}.json" if rule else None

    @cached_property
    def held_out(self) -> db.Selection:
        assert self.design.held_out and self.held_out_pin
        if exists(self.held_out_pin):
            return pins.locate(read_pin(self.held_out_pin), self._db)
        self._new[self.held_out_pin] = self._select(self.design.held_out.pool)
        return self._new[self.held_out_pin]

    def check(self, pool: str, draw: Draw, seed: int) -> None:
        """Raise a `ShortfallError` unless the draw can be made. It reads no episode."""
        if not exists(self._pin(pool, draw, seed)):
            draws.choose(self._trainable(pool), draw, self.design.scale, seed)

    def draw(self, pool: str, draw: Draw, seed: int) -> db.Selection:
        pin, scale = self._pin(pool, draw, seed), self.design.scale
        if exists(pin):
            return pins.locate(read_pin(pin), self._db)
        if pin not in self._new:
            chosen = draws.choose(self._trainable(pool), draw, scale, seed)
            if draw.like and draw.hours:
                from egoverse.study.likeness.choosing import choose

                robot = self._trainable(draw.like)
                fit = choose(robot, chosen, draw.hours * scale).selection
                lacking_s = 3600 * (draw.hours * scale - fit.hours)
                if lacking_s > chosen.column("duration_s").max():
                    raise draws.ShortfallError(
                        f"{pool} lacks {lacking_s / 60:.1f} minutes that are like {draw.like}"
                    )
                self._new[pin] = fit
            else:
                self._new[pin] = draws.spend(chosen, draw, scale, seed)
        return self._new[pin]

    def shares(self, column: Column, some: db.Selection, others: db.Selection) -> np.ndarray:
        """For each episode of `some`, whether one of `others` has its operator, scene or lab."""
        own, theirs = some.column(column).tolist(), others.column(column).tolist()
        if column == "operator":
            return np.array(demonstrators.among(own, theirs, self._db))
        known = set(theirs)
        return np.array([value in known for value in own])

    def keep(self) -> None:
        """Pin the new draws, once the whole design has proved possible."""
        for pin, selection in self._new.items():
            selection.save(pin)

    def _pin(self, pool: str, draw: Draw, seed: int) -> Path:
        rule, seeded = self.design.held_out, draw.total_hours and not draw.like
        parts = (
            [self._definition(name) for name in (pool, draw.like) if name],
            rule and (self._definition(rule.pool), rule.unseen, rule.same),
            (draw, draw.total_hours and self.design.scale, seed if seeded else None),
        )
        return self._folder / f"{digest(*parts)}.json"

    def _definition(self, name: str) -> Any:
        pool = self.design.pools[name]
        if pool.source and is_file(path := user_path(pool.source)):
            return pool, file_digest(path)
        if pool.simulate:
            from egoverse.sim import VERSION

            return pool, self.design.scale, VERSION
        return pool

    def _trainable(self, name: str) -> db.Selection:
        """The pool without what it, or the design, holds out."""
        if name in self._free:
            return self._free[name]
        pool, rule = self._select(name), self.design.held_out
        keep = ~pool.column("held_out")
        if rule:
            # A registry's row may not name the recording that the episode's own files do.
            held = {*recordings(self.held_out), *self.held_out.column("episode_hash")}
            aliases = zip(recordings(pool), pool.column("episode_hash"), strict=True)
            keep &= np.array([held.isdisjoint(pair) for pair in aliases])
            for column in (*rule.unseen, *rule.same):
                if "" in self.held_out.column(column):
                    raise UsageError(f"some held-out episodes name no {column}, which {name} needs")
                among = self.shares(column, pool, self.held_out)
                # An episode that names no operator may be the held-out one's.
                keep &= among if column in rule.same else ~among & (pool.column(column) != "")
        return self._free.setdefault(name, pool.take(keep))

    def _select(self, name: str) -> db.Selection:
        if name not in self._whole:
            pool = self.design.pools[name]
            try:
                parts = [self._simulate(part) for part in pool.simulate]
                source = draws.union(parts) if parts else pool.source
                self._whole[name] = db.select(source, pool.filters, db=self._db)
            except UsageError as error:
                raise UsageError(f"the pool {name!r}: {error}") from None
        return self._whole[name]

    def _simulate(self, part: Simulated) -> db.Selection:
        from egoverse import sim

        minutes, parts = 60 * part.hours * self.design.scale, []
        options: Any = {"fps": part.fps, "workers": self._workers, "tracker": part.tracker}
        for scene, person in itertools.product(part.scenes or [None], part.people or [None]):
            # A seed fixes the layout, so each pair and tracker starts from seeds of its own.
            first = 100_000 * (1000 * (part.tracker != "good") + 30 * (scene or 0) + (person or 0))
            trial = sim.Trial(part.task, part.split, first, part.domain, scene, person)
            made = sim.collect(part.who, trial, minutes, self._db, **options)
            wanted = {"episode_hash": list(made.episodes), "is_eval": [False, True]}
            parts.append(db.select(self._db, wanted))
        return draws.union(parts)
