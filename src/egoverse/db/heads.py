"""One object that holds an episode's manifest, its small files and the ends of its large ones.

Opening an episode reads a dozen small files, one after another. From a bucket, this makes it one
request. It is a copy, which any reader can do without.
"""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from egoverse.db.manifest import MAX_BYTES, Manifest
from egoverse.db.store import Store
from egoverse.errors import DataError
from egoverse.paths import exists

_SMALL_BYTES, _PART_BYTES = 32 << 10, 1 << 20


class Head(NamedTuple):
    manifest: Manifest
    whole: Mapping[str, bytes]
    tails: Mapping[str, bytes]


def head_key(episode_key: str) -> str:
    return episode_key.rpartition("/")[0] + "/head.bin"


def pack(folder: Path, manifest: Manifest, known: Mapping[str, bytes] | None = None) -> bytes:
    """Two lines of JSON, then the bytes. Poses count as small; keypoints and pictures do not.

    The parts that are `known` from an earlier head need no file in `folder`.
    """
    small, parts = min(max(_SMALL_BYTES, manifest.size // 200), _PART_BYTES), []
    for name, (size, *_) in manifest.files.items():
        if known is not None and not exists(folder / name):
            parts.append(known.get(name, b""))
            continue
        kept = size if size <= small else min(size // 500 + 8192, _PART_BYTES)
        with (folder / name).open("rb") as file:
            file.seek(size - kept)
            parts.append(file.read(kept))
    return b"\n".join(
        [manifest.dump(), json.dumps(list(map(len, parts))).encode(), b"".join(parts)]
    )


def read(store: Store, episode_key: str, checksum: str) -> Head | None:
    """None unless it is there and sound. A shard's index carries a checksum of its own."""
    if not (checksum and store.access):
        return None
    try:
        listing, lengths, data = store.get(head_key(episode_key), (0, MAX_BYTES)).split(b"\n", 2)
        manifest, whole, tails, end = Manifest.parse(listing, checksum), {}, {}, 0
        for (name, entry), length in zip(manifest.files.items(), json.loads(lengths), strict=True):
            part = data[end : (end := end + length)]
            if length < entry.size:
                tails[name] = part
            elif hashlib.sha256(part).hexdigest() == entry.sha256:
                whole[name] = part
    except (FileNotFoundError, DataError, ValueError, TypeError, RecursionError):
        return None
    return Head(manifest, whole, tails) if end == len(data) else None
