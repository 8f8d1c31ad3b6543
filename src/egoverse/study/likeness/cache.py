"""Arrays derived from one episode, kept between runs.

They lie in the frame cache under the episode's prefix, so a withdrawal erases them with its frames.
"""

import hashlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from zipfile import BadZipFile

import numpy as np

from egoverse.atomic import atomic
from egoverse.db import Selection, cached_frames, pins
from egoverse.episode import Episode
from egoverse.settings import cache_dir

Arrays = Mapping[str, np.ndarray]


def cached(selection: Selection, index: int, key: str, make: Callable[[Episode], Arrays]) -> Arrays:
    """`make(episode)`, once for each revision of the episode. `key` names all else that it uses."""
    episode_id = selection.column("episode_hash")[index]
    digest = hashlib.sha256(repr((episode_id, _revision(selection, index), key)).encode())
    path = cache_dir("frames") / f"{cached_frames.prefix(episode_id)}{digest.hexdigest()[:26]}.npz"
    damaged = (BadZipFile, EOFError, ValueError)
    with suppress(FileNotFoundError, *damaged), path.open("rb") as file:
        return dict(np.load(file))
    arrays = make(selection.open(index))
    with atomic(path, durable=False) as draft:
        np.savez(draft, allow_pickle=False, **arrays)
    return arrays


def _revision(selection: Selection, index: int) -> str:
    if selection.stores is None:
        stamp = selection.files(index).stamp("zarr.json")
        return stamp + pins.fingerprint(selection.column("zarr_processed_path")[index])
    return selection.column("checksum")[index] or selection.files(index).stamp("zarr.json")
