import json
import multiprocessing
import os
import shutil
from concurrent.futures import ProcessPoolExecutor

import pytest

from egoverse.db import Query, add, select, streaming, sync
from egoverse.db.store import Store
from egoverse.episode.keys import FORMAT_ATTRIBUTE
from egoverse.errors import DataError, UsageError
from tests.db.helpers import assert_readable, ids, keys, make_zarr, tree

CHUNK = "obs_head_pose/c/0/0"


@pytest.fixture
def added(db, tmp_path):
    for seed, name in enumerate("abc"):
        add(
            make_zarr(tmp_path / f"in/{name}.zarr", seed, task=""),
            task="wipe",
            scene=name,
            operator=name,
        )
    return tmp_path / "in"


@pytest.fixture
def requests(monkeypatch):
    """The keys that were read from any store."""
    seen = []
    for name in ("get", "stream"):
        real = getattr(Store, name)
        monkeypatch.setattr(
            Store, name, lambda s, key, *a, real=real: seen.append(key) or real(s, key, *a)
        )
    streaming.cache.reset()
    return seen


def episodes_in(folder):
    return {name: data for name, data in tree(folder).items() if not name.startswith(".")}


def test_a_synced_folder_trains_with_the_database_down(cli, added, tmp_path, monkeypatch, requests):
    from egoverse import EgoVerseDataset

    select(None, Query(hold_out={"operator": "c"})).save(pin := tmp_path / "pin.json")
    cli("sync", pin, "--to", to := tmp_path / "to")
    assert episodes_in(to) == tree(added)
    requests.clear()
    assert (
        json.loads(cli("sync", pin, "--to", to, "--json").stdout)["fetched"] == 0 == len(requests)
    )
    monkeypatch.setenv("EGOVERSE_DB", f"postgresql://nobody@/none?host={tmp_path}")
    monkeypatch.setenv("EGOVERSE_STORE", str(tmp_path / "gone"))
    moved = to.rename(tmp_path / "moved")
    dataset = EgoVerseDataset(moved, {"task": "wipe"}, image_size=16)
    assert dataset.episode_ids == ["a", "b"] and dataset[0]["mask"].any()
    assert EgoVerseDataset(moved, holdout={"scene": "b"}).episode_ids == ["a"]
    with pytest.raises(UsageError):
        EgoVerseDataset(moved, {"scene": ["a", "b"]}, mode="valid")


def test_only_what_is_lost_or_damaged_is_fetched_again(db, added, tmp_path):
    sync(db, to := tmp_path / "to")
    (to / "a.zarr" / CHUNK).unlink()
    (to / "b.zarr" / CHUNK).write_bytes(bytes((added / "b.zarr" / CHUNK).stat().st_size))
    os.utime(to / "b.zarr" / CHUNK, (1, 1))
    rotten, was = to / "c.zarr" / CHUNK, (to / "c.zarr" / CHUNK).stat()
    rotten.write_bytes(bytes(was.st_size))
    os.utime(rotten, ns=(was.st_atime_ns, was.st_mtime_ns))
    assert sync(db, to).fetched_bytes == sum(
        (added / f"{n}.zarr" / CHUNK).stat().st_size for n in "ab"
    )
    assert sync(db, to, verify=True).fetched_bytes == was.st_size
    assert episodes_in(to) == tree(added)


def test_damage_in_the_store_never_reaches_the_folder(cli, db, added, tmp_path):
    store = db.stores.own
    store.delete(key for key in keys(db) if key.endswith("head.bin"))
    lost, rotten = (f"{db.row(id)['zarr_processed_path']}/{CHUNK}" for id in "ab")
    store.delete([lost])
    store.put(rotten, bytes(len(store.get(rotten))))
    (file := tmp_path / "filters.yaml").write_text("task: wipe")
    said = cli("sync", file, "--to", to := tmp_path / "to", status=1).stderr
    assert "not in the store" in said and "fails its checksum" in said
    assert [path.name for path in to.glob("*.zarr")] == ["c.zarr"]
    with pytest.raises(UsageError, match="has not finished"):
        select(to)
    sync(select(db, {"scene": "c"}), to)
    assert ids(select(to)) == ["c"]


def test_damage_in_the_store_never_reaches_a_sample(db, tmp_path):
    """Without our mark, an episode may come from a writer that leaves out chunks of zeros."""
    for seed, name in enumerate("abc"):
        root = make_zarr(tmp_path / f"in/{name}.zarr", seed) / "zarr.json"
        group = json.loads(root.read_text())
        del group["attributes"][FORMAT_ATTRIBUTE]
        root.write_text(json.dumps(group))
    add(tmp_path / "in")
    sync(db, to := tmp_path / "to")
    (to / "c.zarr" / CHUNK).unlink()
    with pytest.raises(DataError, match=r"c\.zarr .*lost files.*sync it again"):
        select(to)

    store = db.stores.own
    store.delete(key for key in keys(db) if key.endswith("head.bin"))
    lost, swapped = (f"{db.row(id)['zarr_processed_path']}/{CHUNK}" for id in "ab")
    store.put(swapped, store.get(lost))
    store.delete([lost])
    streaming.cache.reset()
    for index, message in enumerate(("episode a.* has lost", "episode b.* fails its checksum")):
        with pytest.raises(DataError, match=message):
            select().open(index)["obs_head_pose"]
    assert select().open(2).valid("obs_head_pose").all()


def test_other_folders_are_completed_or_left_alone(db, added, tmp_path):
    to = tmp_path / "to"
    (shutil.copytree(added / "a.zarr", to / "a.zarr") / CHUNK).unlink()
    mine = tree(make_zarr(to / "b.zarr", 9))
    make_zarr(to / "own.zarr", 8)
    report = sync(db, to)
    assert list(report.failed) == ["b"] and tree(to / "b.zarr") == mine
    assert tree(to / "a.zarr") == tree(added / "a.zarr")
    only_c = select(None, {"scene": "c"})
    assert sync(only_c, to).others == 1 and sync(only_c, to, prune=True).removed == ["a"]
    assert ids(select(to)) == ["b", "c", "own"]


def test_a_synced_folders_pin_syncs_elsewhere(db, added, tmp_path):
    sync(db, tmp_path / "first")
    select(tmp_path / "first").save(pin := tmp_path / "pin.json")
    shutil.rmtree(tmp_path / "first")
    assert sync(pin, tmp_path / "second").fetched == 3
    with pytest.raises(UsageError, match="nothing to fetch"):
        sync(added, tmp_path / "third")


def test_streaming_gives_the_local_samples_with_few_requests(served, tmp_path, requests):
    from egoverse import EgoVerseDataset

    add(path := make_zarr(tmp_path / "a.zarr", frames=120))
    local, remote = (
        EgoVerseDataset(source, mode="total", image_size=16) for source in (path, None)
    )
    requests.clear()
    streaming.cache.reset()
    for index in (0, 57, 119):
        assert all(
            (local[index][key] == remote[index][key]).all() for key in ("actions", "images.front_1")
        )
    assert select().remote and len(requests) <= 1 + 3


def test_the_stream_cache_is_bounded(served, tmp_path, monkeypatch):
    add(make_zarr(tmp_path / "a.zarr"))
    monkeypatch.setattr(streaming, "CACHE_BYTES", 9000)
    streaming.cache.reset()
    assert_readable(served)
    assert 0 < streaming.cache.size <= 9000


def probe(files):
    streaming.cache.reset()
    name = "images.front_1/c/0"
    with pytest.raises(FileNotFoundError):
        files.read("absent")
    ranges = [files.read_range(name, start, 50) for start in (7, 10**9)]
    return [
        *ranges,
        files.read_tail(name, 20),
        files.read_tail(name, 10**9),
        files.store.etag(f"{files.key}/{name}"),
    ]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_worker_process_streams_after_its_parent_has(served, tmp_path, method):
    add(path := make_zarr(tmp_path / "é 1.zarr"))
    files, data = select().files(0), (path / "images.front_1/c/0").read_bytes()
    assert (here := probe(files))[:4] == [data[7:57], b"", data[-20:], data]
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        assert pool.submit(probe, files).result() == here
