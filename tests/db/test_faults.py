"""Kills, restarts, a full disk and races. Each ends with every upload there exactly once."""

import itertools
import os
import random
import shutil
import subprocess
import threading
from contextlib import suppress

import pytest

from egoverse import formats
from egoverse.db import EgoDB, add, select, sync
from egoverse.db.daemon import run_pass
from egoverse.db.fsck import fsck
from egoverse.db.queue import status
from egoverse.db.store import Store
from egoverse.errors import EgoVerseError
from tests.db import victims
from tests.db.helpers import (
    assert_readable,
    make_bad_demo,
    make_demo,
    make_zarr,
    rerun_unshared,
    stored_tree,
    tree,
)

KILLS = 17
"""For each of three programs on each of two backends: 102 in all."""


def kill_repeatedly(work, prepare, check):
    """The first run counts the lines; each later one dies at a random one of them."""
    rng, kills = random.Random(work.__name__), 0
    _, lines = victims.finish(victims.start(work, *prepare(), die_at=-1))
    while kills < KILLS:
        kills += not victims.finish(victims.start(work, *prepare(), die_at=rng.randrange(lines)))
        check()


def assert_nothing_broken(db):
    """Whatever the catalog names is whole, by its checksums."""
    assert {problem.kind for problem in fsck(db, deep=True)} <= {"orphan", "unregistered"}


def assert_each_once(db, count):
    assert db.count() == db.count({"status": "ready", "revision": 1}) == count
    assert {problem.kind for problem in fsck(db, deep=True)} <= {"orphan"}
    assert_readable(db)


def recordings(folder):
    for n in itertools.count():
        yield (
            make_zarr(folder / f"{n}.zarr", n) if n % 3 == 2 else make_demo(folder / f"{n}.hdf5", n)
        )


def remembering(db):
    """A check that reads each episode in full when it first shows as ready."""
    seen = set()

    def check():
        ready = {row["episode_hash"] for row in db.rows({"status": "ready"})}
        assert ready >= seen
        if ready - seen:
            assert_readable(select(db, {"episode_hash": sorted(ready - seen)}))
        seen.update(ready)

    return check


def test_killing_add(db, tmp_path):
    new = recordings(tmp_path)
    kill_repeatedly(victims.adding, lambda: [[next(new)]], remembering(db))
    assert_nothing_broken(db)
    assert all(added.ok for added in add(tmp_path))
    assert_each_once(db, len(list(tmp_path.iterdir())))
    assert not list((db.home / "scratch").glob("*/"))


def test_killing_a_worker(db, tmp_path):
    def upload():
        if not list(db.stores.own.list("inbox")) and not db.count({"status": "queued"}):
            assert add(next(new), upload_only=True)[0].ok
        return []

    new = recordings(tmp_path)
    kill_repeatedly(victims.working, upload, remembering(db))
    run_pass(db)
    assert_each_once(db, len(list(tmp_path.iterdir())))


def test_killing_sync(db, tmp_path):
    add([make_zarr(tmp_path / f"in/{n}.zarr", n) for n in range(3)])
    to, rng, damaged = tmp_path / "to", random.Random(0), set()

    def spoil():
        for folder in to.glob("*.zarr"):
            if rng.random() < 0.7:
                shutil.rmtree(folder)
            else:
                (folder / "obs_head_pose/c/0/0").unlink(missing_ok=True)
                damaged.add(folder.name)
        return [to]

    def check():
        for folder in to.glob("*.zarr"):
            found, expected = tree(folder), tree(tmp_path / "in" / folder.name)
            if folder.name in damaged:
                found.setdefault("obs_head_pose/c/0/0", expected["obs_head_pose/c/0/0"])
            assert found == expected
        damaged.intersection_update(folder.name for folder in to.glob("*.zarr"))

    kill_repeatedly(victims.syncing, spoil, check)
    assert not sync(db, to).failed
    damaged.clear()
    check()
    assert len(select(to)) == 3 and not (to / ".egoverse/partial").exists()


def test_eight_uploaders_race_two_workers(db, tmp_path):
    paths = [make_demo(tmp_path / f"{n}/1767436408514.hdf5", n) for n in range(4)]
    paths += [make_zarr(tmp_path / f"{n}/take.zarr", n) for n in range(3)]
    bad, done = make_bad_demo(tmp_path / "bad.hdf5"), victims.context.Event()
    workers = [victims.start(victims.working, done) for _ in range(2)]
    try:
        orders = (random.Random(n).sample([*paths, bad], 8) for n in range(8))
        uploaders = [victims.start(victims.adding, order, n % 2) for n, order in enumerate(orders)]
        results = [added for uploader in uploaders for added in victims.finish(uploader)[0]]
    finally:
        done.set()
        passes = [victims.finish(worker) for worker in workers]
    assert all(passes)
    run_pass(db)
    assert all(added.ok for added in results if added.path != str(bad))
    named = {(added.path, added.episode_hash) for added in results if added.episode_hash}
    assert len(named) == len({id for _, id in named}) == db.count() == 8
    assert db.count({"status": "ready", "revision": 1}) == 7
    assert_nothing_broken(db)
    assert_readable(db)


def restart(server):
    server.stop()
    (later := threading.Timer(0.5, server.start)).start()
    return later


@pytest.mark.parametrize("name", ["postgres", "minio"])
def test_a_server_restarts_in_the_middle_of_a_job(served, tmp_path, monkeypatch, request, name):
    add([make_demo(tmp_path / f"{n}.hdf5", n) for n in range(3)], upload_only=True)
    convert, restarts = formats.convert, []

    def crash_once(*args):
        convert(*args)
        restarts.append(None if restarts else restart(request.getfixturevalue(name)))

    monkeypatch.setattr(formats, "convert", crash_once)
    try:
        assert run_pass(served) == {"registered": 3, "done": 3}
    finally:
        restarts[0].join()
    assert_each_once(served, 3)


def test_minio_restarts_in_the_middle_of_a_download(served, minio, tmp_path, monkeypatch):
    (make_zarr(tmp_path / "a.zarr") / "large").write_bytes(random.Random(0).randbytes(40 << 20))
    add(tmp_path / "a.zarr")
    stream, restarts = Store.stream, []

    def crash_once(store, key, *args):
        for block in stream(store, key, *args):
            yield block
            if key.endswith("large") and not restarts:
                restarts.append(restart(minio))

    monkeypatch.setattr(Store, "stream", crash_once)
    try:
        assert not sync(served, tmp_path / "to").failed
    finally:
        restarts[0].join()
    assert tree(tmp_path / "to/a.zarr") == tree(tmp_path / "a.zarr")


def test_a_full_disk(request, tmp_path):
    if rerun_unshared(request, "--mount"):
        return
    (disk := tmp_path / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=24m", "none", disk], check=True)
    db, new, refusals = EgoDB(disk / "home"), recordings(tmp_path / "in"), 0
    add(next(new), db)
    for free_kb in (0, 8, 40, 100, 140, 180, 220, 260, 300, 400):
        add(next(new), db, upload_only=True)
        paths = [next(new), next(new)]
        for work in (lambda: add(paths, db), lambda: run_pass(db), lambda: sync(db, disk / "to")):  # noqa: B023
            space = os.statvfs(disk)
            (disk / "ballast").write_bytes(
                bytes(max(space.f_bavail * space.f_frsize - 1024 * free_kb, 0))
            )
            refusals += 1
            with suppress(EgoVerseError, OSError):
                work()
                refusals -= 1
            (disk / "ballast").unlink()
            assert_nothing_broken(db)
        assert all(added.ok for added in add(paths, db))
        run_pass(db)
        assert status(db)["problems"] == [] and not db.count({"status": {"not": "ready"}})
    assert refusals >= 5
    assert_each_once(db, 31)
    assert not sync(db, disk / "to").failed
    for row in db.rows():
        key = db.row(row["episode_hash"])["zarr_processed_path"]
        assert tree(disk / f"to/{row['episode_hash']}.zarr") == stored_tree(db, key)
