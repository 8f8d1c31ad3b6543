"""Arrays derived from one episode, kept between runs.

They lie in the frame cache under the episode's prefix, so a withdrawal erases them with its frames.
"""

import hashlib
import io
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
import xxhash

from egoverse.atomic import atomic
from egoverse.db import Selection, cached_frames, pins
from egoverse.episode import Episode
from egoverse.settings import cache_dir

Arrays = Mapping[str, np.ndarray]
_MAX_BYTES, _SEAL_BYTES = 1 << 30, 8


def cached(selection: Selection, index: int, key: str, make: Callable[[Episode], Arrays]) -> Arrays:
    """`make(episode)`, once for each revision of the episode. `key` names all else that it uses."""
    episode_id = selection.column("episode_hash")[index]
    digest = hashlib.sha256(repr((episode_id, _revision(selection, index), key)).encode())
    path = cache_dir("frames") / f"{cached_frames.prefix(episode_id)}{digest.hexdigest()[:26]}.npz"
    with suppress(FileNotFoundError):
        data = path.read_bytes() if path.stat().st_size <= _MAX_BYTES else b""
        if data[-_SEAL_BYTES:] == _seal(path, data[:-_SEAL_BYTES]):
            return dict(np.load(io.BytesIO(data)))
    arrays = make(selection.open(index))
    np.savez(packed := io.BytesIO(), allow_pickle=False, **arrays)
    with atomic(path, durable=False) as draft:
        draft.write_bytes(packed.getvalue() + _seal(path, packed.getvalue()))
    return arrays


def _seal(path: Path, data: bytes) -> bytes:
    """A file's last bytes. One that is damaged, or was another's, is made again."""
    return xxhash.xxh3_64_digest(data, xxhash.xxh3_64_intdigest(path.name.encode()))


def _revision(selection: Selection, index: int) -> str:
    if selection.stores is None:
        stamp = selection.files(index).stamp("zarr.json")
        return stamp + pins.fingerprint(selection.column("zarr_processed_path")[index])
    return selection.column("checksum")[index] or selection.files(index).stamp("zarr.json")
