"""`add` through a web server: recordings are found and described here, and converted there."""

import logging
import os
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial
from itertools import groupby
from pathlib import Path
from typing import Any
from urllib.parse import quote

from egoverse.db import manifest
from egoverse.db.adding import Added, shown_path
from egoverse.db.bundles import Bundle, RawFile, changed
from egoverse.db.client import Client, whole
from egoverse.db.details import Details
from egoverse.db.excerpts import MAX_IDS
from egoverse.db.faults import UnavailableError
from egoverse.errors import DataError, EgoVerseError
from egoverse.formats import Recording
from egoverse.progress import ticking

log = logging.getLogger(__name__)

_THREADS = 4
_POLL_S = (0.2, 3.0)
_BUNDLES_PER_OFFER = 500
_CHECK_S = 3600
"""The server may check a large upload for this long."""


def send(
    client: Client, recordings: Sequence[Recording], said: Sequence[Details | None], wait: bool
) -> list[Added]:
    """With `wait`, return when they are converted, if the server does that itself."""
    converts = client.call("/api/me")["converts"]
    described, results = _describe(recordings, said)

    def shared(index: int) -> object:
        """Episodes that lie in one large file go together, so that it travels once."""
        largest = max(described[index].files, key=lambda file: file.size)
        return recordings[index].root, largest, index // _BUNDLES_PER_OFFER

    groups = [{index: described[index] for index in some} for _, some in groupby(described, shared)]
    total = sum(file.size for group in groups for file in _files(group.values()))
    with (
        ThreadPoolExecutor(_THREADS) as pool,
        ticking("Uploading", total=total, unit="B", unit_scale=True) as bar,
    ):
        for group in groups:
            root = recordings[min(group)].root
            try:
                outcomes = _offer(client, root, list(group.values()), pool, bar)
            except UnavailableError as error:
                raise UnavailableError(f"{error}. Repeat the command to resume") from None
            except (EgoVerseError, OSError) as error:
                outcomes = [{"status": "failed", "message": str(error)}] * len(group)
            for index, outcome in zip(group, outcomes, strict=True):
                results[index] = Added(shown_path(recordings[index]), **outcome)
    if ids := {added.episode_hash for added in results.values()} - {""}:
        page = f"episodes/{quote(min(ids), safe='')}" if len(ids) == 1 else ""
        log.info("Uploaded to %s/%s", client.url, page)
    return _settled(client, [results[index] for index in sorted(results)], wait and converts)


def _describe(
    recordings: Sequence[Recording], said: Sequence[Details | None]
) -> tuple[dict[int, Bundle], dict[int, Added]]:
    """By their places, the bundles of those that can be read, and the failures of the rest."""
    measure, described, failed = cache(manifest.measure), {}, {}
    with ticking("Reading", total=len(recordings)) as bar:
        for index, (recording, details) in enumerate(zip(recordings, said, strict=True)):
            try:
                if details is None:
                    raise DataError("the metadata table has no row for it")
                entries = {name: measure(recording.root / name) for name in recording.files}
                files = [
                    RawFile.parse(
                        {"name": name, "size": entry.size, "sha256": entry.sha256}, "a file"
                    )
                    for name, entry in entries.items()
                ]
                described[index] = Bundle.of(recording, files, details)
            except (EgoVerseError, OSError) as error:
                failed[index] = Added(shown_path(recording), "failed", message=str(error))
            bar.update()
    return described, failed


def _files(bundles: Iterable[Bundle]) -> list[RawFile]:
    by_name = {file.name: file for bundle in bundles for file in bundle.files}
    return [by_name[name] for name in sorted(by_name)]


def _offer(
    client: Client, root: Path, bundles: list[Bundle], pool: ThreadPoolExecutor, bar: Any
) -> list[dict[str, Any]]:
    files = _files(bundles)
    key = manifest.digest_of([file.sha256 for file in files])
    offer = {"key": key, "bundles": [bundle.model_dump(mode="json") for bundle in bundles]}
    end, left = bar.n + sum(file.size for file in files), None
    while True:
        answer = client.call("/api/uploads", offer, _CHECK_S)
        bar.set_description_str("Uploading", refresh=False)
        bar.update(end - answer["missing_bytes"] - bar.n)
        if not answer["missing"]:
            return [{"status": "uploaded", **added} for added in answer["added"]]
        if left is not None and answer["missing_bytes"] >= left:
            raise UnavailableError(f"the store of {client.url} loses the pieces that it is sent")
        left = answer["missing_bytes"]
        for size in pool.map(partial(_put, client, root, files), answer["missing"]):
            bar.update(size)
        bar.set_description_str("Checking", refresh=False)


def _put(client: Client, root: Path, files: list[RawFile], piece: dict[str, Any]) -> int:
    parts, start, size = [], piece["start"], piece["size"]
    for file in files:
        if (length := min(size, file.size - start)) > 0:
            with (root / file.name).open("rb") as source:
                parts.append(os.pread(source.fileno(), length, start))
            if len(parts[-1]) != length:
                raise changed(root / file.name)
            size -= length
        start = max(start - file.size, 0)
    whole(partial(client.send, "PUT", piece["url"], b"".join(parts)))
    return int(piece["size"])


def _settled(client: Client, results: list[Added], wait: bool) -> list[Added]:
    pending = sorted({added.episode_hash for added in results} - {""})
    outcomes: dict[str, dict[str, Any]] = {}
    pause_s, longest_s = _POLL_S
    with ticking("Converting on the server", total=len(pending)) as bar:
        while True:
            for start in range(0, len(pending), MAX_IDS):
                outcomes |= client.call("/api/outcomes", {"ids": pending[start : start + MAX_IDS]})
            # A queued job with a message met a fault, and may pause for an hour.
            pending = [
                id for id in pending if outcomes.get(id) == {"status": "queued", "message": ""}
            ]
            bar.update(len(outcomes) - len(pending) - bar.n)
            if not (wait and pending):
                break
            time.sleep(pause_s := min(1.1 * pause_s, longest_s))
    for id in pending:
        del outcomes[id]
    return [_with_outcome(added, outcomes.get(added.episode_hash)) for added in results]


def _with_outcome(added: Added, outcome: dict[str, Any] | None) -> Added:
    if outcome is None:
        return added
    status, message = outcome["status"], outcome["message"]
    if status == "queued":
        message = f"the server will try again, after a fault of its own: {message}"
    return replace(added, status=status, message="; ".join(filter(None, (message, added.message))))
