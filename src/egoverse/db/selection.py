"""A set of episodes, as a few arrays."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import batched
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from egoverse.db.stores import Stores
from egoverse.errors import check_choice
from egoverse.paths import user_path

if TYPE_CHECKING:
    from egoverse.episode import Episode, Files

FIELDS: dict[str, Any] = {
    "episode_hash": object,
    "revision": np.int64,
    "checksum": object,
    "zarr_processed_path": object,
    "embodiment": object,
    "num_frames": np.int64,
    "duration_s": np.float64,
    "operator": object,
    "scene": object,
    "lab": object,
    "task": object,
    "recording": object,
    "license": object,
    "task_description": object,
}
_SAID = ("task", "task_description", "lab", "operator", "scene", "license")
_UNIQUE = ("episode_hash", "checksum", "zarr_processed_path")


@dataclass(frozen=True, eq=False, repr=False)
class Selection:
    """Episodes in order of id. Text columns are arrays of `str` objects. It can be pickled."""

    columns: Mapping[str, np.ndarray]
    stores: Stores | None = None
    """Where a catalog's paths lead. None for a folder's episodes, whose paths are absolute."""
    origin: Mapping[str, Any] = field(default_factory=dict)
    """How it was chosen, for the reader of its pin."""
    lost: Mapping[str, str] = field(default_factory=dict)
    """Why each episode that its pin names is no longer in it."""
    _fingerprints: dict[str, str] = field(default_factory=dict)

    @classmethod
    def from_rows(cls, rows: Iterable[Sequence[Any]], **facts: Any) -> Self:
        """From rows of `FIELDS`, in any order."""
        lists: dict[str, list[Any]] = {name: [] for name in FIELDS}
        shared: dict[str, str] = {}
        for batch in batched(rows, 2000):
            for name, values in zip(FIELDS, zip(*batch, strict=True), strict=True):
                repeats = FIELDS[name] is object and name not in _UNIQUE
                lists[name] += map(shared.setdefault, values, values) if repeats else values
        ids = lists["episode_hash"]
        order = np.array(sorted(range(len(ids)), key=ids.__getitem__), np.intp)
        columns = {name: np.array(lists[name], kind)[order] for name, kind in FIELDS.items()}
        return cls({**columns, "held_out": np.zeros(len(ids), bool)}, **facts)

    def __len__(self) -> int:
        return len(self.columns["episode_hash"])

    def __repr__(self) -> str:
        return f"<Selection: {len(self):,} episodes, {self.hours:.3g} hours>"

    @property
    def hours(self) -> float:
        return float(self.columns["duration_s"].sum() / 3600)

    @property
    def remote(self) -> bool:
        """Whether any read goes over the network."""
        stores, paths = self.stores, self.columns["zarr_processed_path"]
        return stores is not None and any("://" in stores.address(p) for p in paths)

    def column(self, name: str) -> np.ndarray:
        if name not in self.columns:
            check_choice("column of a selection", name, self.columns)
        return self.columns[name]

    def with_columns(self, **columns: np.ndarray) -> Self:
        return replace(self, columns={**self.columns, **columns})

    def take(self, indices: ArrayLike) -> Self:
        """The episodes at these positions, or where a mask is true; still in order of id."""
        indices = np.asarray(indices)
        mask = np.zeros(len(self), bool)
        mask[indices if indices.size else []] = True
        return replace(self, columns={name: values[mask] for name, values in self.columns.items()})

    def files(self, index: int) -> "Files":
        path = self.columns["zarr_processed_path"][index]
        return (self.stores or _NO_STORES).files(path, self.columns["checksum"][index])

    def open(self, index: int, as_stored: bool = False, turn_left_palm: bool = False) -> "Episode":
        """The episode, with the catalog's id, and its task, lab, licence and so on where known."""
        from egoverse.episode import Episode

        episode_id = self.columns["episode_hash"][index]
        episode = Episode(self.files(index), episode_id, as_stored, turn_left_palm)
        known = {name: value for name in _SAID if (value := self.columns[name][index])}
        episode.metadata = replace(episode.metadata, **known)
        return episode

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a pin, from which `select` gives these episodes again or says what changed."""
        from egoverse.db import pins

        pins.write(self, user_path(path), self._fingerprints)


_NO_STORES = Stores("")
