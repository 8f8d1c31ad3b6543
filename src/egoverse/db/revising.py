"""Storing the files of a revision that has other spans."""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from egoverse.db import heads, manifest, respan, rows
from egoverse.db.egodb import EgoDB
from egoverse.db.fetching import Fetcher, read_manifest
from egoverse.db.manifest import Manifest
from egoverse.db.processing import make_preview, put_episode, revision_stem
from egoverse.db.scratch import scratch
from egoverse.db.store import Store
from egoverse.episode import Episode, LocalFiles, Span, keys, preview_path


def store_spans(db: EgoDB, row: rows.Row, episode: Episode, spans: Sequence[Span]) -> rows.Row:
    """Returns the columns that name the new files."""
    db.check_store()
    with scratch(db.home / "scratch") as folder:
        if row["checksum"]:
            respan.write_spans(episode, spans, folder)
            files, columns = _revise(db.stores.own, row, folder)
        else:
            files, columns = _adopt(db, row, spans, folder)
    episode.annotations = tuple(spans)
    said = {"segments": rows.segments(episode), "checksum": files.checksum}
    return {**columns, **said, "size_bytes": files.size}


def _revise(store: Store, row: rows.Row, folder: Path) -> tuple[Manifest, rows.Row]:
    """Each revision is a whole episode: a folder links to unchanged files, and a bucket copies."""
    source, fresh = row["zarr_processed_path"], Manifest.of(folder).files
    old = read_manifest(store, source, row["checksum"])
    replaced = ("zarr.json", keys.ANNOTATIONS)
    same = {name: entry for name, entry in old.files.items() if name.split("/")[0] not in replaced}
    files = dict(sorted({**same, **fresh}.items()))
    new = replace(old, files=files)
    stem = revision_stem(row["episode_hash"], new)
    puts: dict[str, Path | bytes] = {f"{stem}.zarr/{name}": folder / name for name in fresh}
    puts[manifest.manifest_key(stem)] = new.dump()
    links = {f"{stem}.zarr/{name}": f"{source}/{name}" for name in same}
    links[f"{stem}.mp4"] = row["zarr_mp4_path"]
    if store.access and (head := heads.read(store, source, row["checksum"])):
        puts[heads.head_key(stem)] = heads.pack(folder, new, {**head.whole, **head.tails})
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(store.copy, links.values(), links))
        list(pool.map(store.put, puts, puts.values()))
    store.flush([*links, *puts])
    return new, {"zarr_processed_path": f"{stem}.zarr", "zarr_mp4_path": f"{stem}.mp4"}


def _adopt(
    db: EgoDB, row: rows.Row, spans: Sequence[Span], folder: Path
) -> tuple[Manifest, rows.Row]:
    """A registry's bucket is not ours to write to, so its episode is first copied to our store."""
    id, path = row["episode_hash"], folder / "episode.zarr"
    Fetcher(*db.stores.locate(row["zarr_processed_path"]), "", threading.Event()).fill(path)
    if row["zarr_mp4_path"]:
        store, key = db.stores.locate(row["zarr_mp4_path"])
        with suppress(FileNotFoundError), preview_path(path).open("wb") as file:
            file.writelines(store.stream(key))
    episode = Episode(LocalFiles(str(path)), id)
    preview, lengths = make_preview(episode, path, folder), rows.from_content(episode)
    respan.write_spans(episode, spans, path)
    files = replace(Manifest.of(path), preview=manifest.measure(preview))
    del lengths["embodiment"]
    return files, lengths | put_episode(db.stores.own, id, path, preview, files)
