import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import pytest

from egoverse import formats
from egoverse.db import EgoDB, add, leases, select, uploads
from egoverse.db.daemon import run_pass
from egoverse.db.fsck import fsck
from egoverse.db.leases import Leases
from egoverse.db.processing import Fault, Job, run_job
from egoverse.db.queue import reprocess, status
from egoverse.db.runners import PoolRunner, Runner
from egoverse.db.withdrawing import withdraw
from egoverse.errors import MissingExtraError
from egoverse.formats import Unreadable, Waiting, robot_hdf5
from egoverse.web.server import Server
from egoverse.web.site import Site
from tests.db.helpers import (
    assert_readable,
    fill,
    ids,
    keys,
    make_bad_demo,
    make_demo,
    make_zarr,
    rerun_unshared,
    stored_tree,
    tree,
)

MS, ID = "1767436408514", "2026-01-03-10-33-28-514000"


@pytest.fixture
def queued(db, tmp_path, monkeypatch):
    """The id of one job that no worker has touched."""
    with monkeypatch.context() as patch:
        patch.setattr("egoverse.db.adding._convert", lambda *_: None)
        return add(make_demo(tmp_path / "demo.hdf5"))[0].episode_hash


def test_an_upload_needs_no_catalog_and_a_worker_does_the_rest(cli, db, tmp_path):
    make_demo(tmp_path / "in/a.hdf5")
    make_bad_demo(tmp_path / "in/bad.hdf5")
    path = make_zarr(tmp_path / "in/b.zarr")
    keyless = EgoDB(tmp_path / "laptop", database="no such database", store=db.stores.root)
    assert {r.status for r in add(tmp_path / "in", keyless, upload_only=True, lab="eth")} == {
        "uploaded"
    }
    assert json.loads(cli("worker", "--json").stdout) == {"registered": 3, "done": 2, "failed": 1}
    assert len(select(None, {"lab": "eth"})) == 2 and not keys(db, "inbox")
    assert stored_tree(db, db.row("b")["zarr_processed_path"]) == tree(path)
    [problem] = json.loads(cli("status", "--json").stdout)["problems"]
    assert problem["state"] == "failed" and db.row(problem["episode_hash"])["zarr_processing_error"]
    add([path, tmp_path / "in/a.hdf5"], upload_only=True)
    assert not run_pass(db) and len(keys(db, "raw")) == 2 and not fsck(db)


def test_an_incomplete_or_damaged_bundle_is_not_registered(db, tmp_path, caplog):
    add(make_demo(tmp_path / "a.hdf5"), upload_only=True)
    store, [piece], [sidecar] = db.stores.own, keys(db, "raw"), keys(db, "inbox")
    data, bundle = store.get(piece), json.loads(store.get(sidecar))
    store.put(piece, data[:-1])
    store.put("inbox/junk.json", b"{")
    bundle["files"][0]["name"] = "../outside.hdf5"
    store.put("inbox/escaping.json", json.dumps(bundle).encode())
    assert not run_pass(db)
    assert all(
        text in caplog.text for text in ("not completely", "not valid JSON", "inside a folder")
    )
    store.put(piece, data[:-1] + b"!")
    assert run_pass(db)["failed"] == 1 and "checksum" in status(db)["problems"][0]["error"]
    assert add(tmp_path / "a.hdf5")[0].ok
    assert {p.key for p in fsck(db, deep=True)} == {"inbox/junk.json", "inbox/escaping.json"}


def test_the_references_layout(db, tmp_path):
    store = db.stores.own
    sidecar = {
        "embodiment": "eva",
        "episode_hash": int(MS),
        "operator": "Ada",
        "lab": "rl2",
        "task": "fold",
        "scene": 1,
        "objects": ["cup"],
    }
    store.put(f"raw_v2/eva/{MS}.hdf5", make_demo(tmp_path / "a.hdf5"))
    assert not run_pass(db)
    fill(db, [{"episode_hash": "2026-01-03-10-33-28-516000"}])
    for ms in (MS, "1767436408515", "1767436408516"):
        store.put(f"raw_v2/eva/{ms}_metadata.json", json.dumps(sidecar).encode())
        if ms != MS:
            store.put(f"raw_v2/eva/{ms}.hdf5", b"not HDF5")
    before = stored_tree(db, "raw_v2")
    assert run_pass(db) == {"registered": 2, "done": 1, "failed": 1}
    assert ids(select(None, {"operator": "Ada", "scene": 1, "objects": "cup"})) == [ID]
    assert not run_pass(db) and stored_tree(db, "raw_v2") == before and not fsck(db, deep=True)
    assert add(tmp_path / "a.hdf5")[0].episode_hash == ID
    withdraw(db, [ID])
    assert not [key for key in keys(db) if MS in key]


def test_a_worker_that_lacks_an_extra_leaves_the_upload_for_another(db, tmp_path, monkeypatch):
    def lacking(*_):
        raise MissingExtraError("this needs an extra")

    db.stores.own.put(f"raw_v2/eva/{MS}.hdf5", make_demo(tmp_path / "a.hdf5"))
    db.stores.own.put(f"raw_v2/eva/{MS}_metadata.json", b"{}")
    with monkeypatch.context() as patch:
        patch.setattr(robot_hdf5, "find", lacking)
        assert not run_pass(db)
    assert run_pass(db) == {"registered": 1, "done": 1}


def test_a_passing_fault_is_retried_and_a_lasting_one_recorded(db, queued, monkeypatch):
    convert, calls = formats.convert, []

    def flaky(*args):
        calls.append(args)
        if len(calls) <= leases.MAX_FAULTS + 2:
            raise OSError("the disk hiccuped")
        convert(*args)

    monkeypatch.setattr(formats, "convert", flaky)
    assert run_pass(db) == {"failed": 1} and len(calls) == leases.MAX_FAULTS
    assert not run_pass(db, eager=False) and "hiccuped" in db.row(queued)["zarr_processing_error"]
    assert run_pass(db) == {"failed": 1} and len(calls) == leases.MAX_FAULTS + 1
    assert reprocess(db, failed=True) == [queued]
    assert run_pass(db) == {"done": 1} and db.row(queued)["zarr_processing_error"] == ""


@pytest.mark.parametrize("program", ["worker", "web"])
def test_a_restart_takes_up_what_failed_for_a_missing_extra(
    cli, embedded, tmp_path, monkeypatch, program
):
    def lacking(*_):
        raise MissingExtraError("this needs an extra")

    def stop(_seconds):
        raise SystemExit

    add(make_demo(tmp_path / "a.hdf5"), upload_only=True)
    with monkeypatch.context() as patch:
        patch.setattr(formats, "convert", lacking)
        assert run_pass(embedded)["failed"] == 1
    if program == "worker":
        monkeypatch.setattr("egoverse.db.runners.PoolRunner", lambda _: Runner())
        monkeypatch.setattr("egoverse.cli.commands.worker.time", SimpleNamespace(sleep=stop))
        cli("worker", "--every", 60)
    else:
        passed = threading.Event()
        monkeypatch.setattr(uploads, "sweep", lambda _: passed.set())  # it follows the first pass
        with Server(Site(embedded, converts=True)).in_background(Runner()):
            passed.wait()
    assert embedded.count({"status": "ready"}) == 1


def test_a_lease_excludes_others_until_it_runs_out(db, queued, monkeypatch):
    with Leases(db.catalog) as slow, Leases(db.catalog) as other:
        [(_, bundle)] = slow.claim("queued", 5)
        assert not other.claim("queued", 5) and status(db)["jobs"] == {"running": 1}
        clock = leases.now
        monkeypatch.setattr(leases, "now", lambda c: clock(c) + leases.LEASE_S + 1)
        assert other.claim("queued", 5)
        assert slow.finish(queued, Fault("too late", passing=False)) == "lost"
        assert other.finish(queued, run_job(Job(queued, bundle, db.stores.own))) == "done"
    assert db.row(queued)["revision"] == 1


def test_a_better_converter_makes_a_revision_and_pins_keep_the_old_one(
    cli, db, queued, tmp_path, monkeypatch
):
    run_pass(db)
    select().save(pin := tmp_path / "pin.json")
    assert not reprocess(db, outdated=True)
    cli("reprocess", queued)
    assert run_pass(db) == {"done": 1} and db.row(queued)["revision"] == 1
    convert = formats.convert
    monkeypatch.setattr(robot_hdf5, "VERSION", robot_hdf5.VERSION + 1)
    monkeypatch.setattr(
        formats, "convert", lambda r, out, m: convert(r, out, replace(m, extra={"v": 2}))
    )
    cli("reprocess", "--outdated")
    assert len(select()) == 1
    run_pass(db)
    assert db.row(queued)["revision"] == 2 and select().open(0).metadata.extra["v"] == 2
    assert "v" not in select(pin).open(0).metadata.extra and not fsck(db)


def test_an_episode_waits_for_an_outside_step(db, tmp_path, monkeypatch):
    batches = []

    def run_step(batch):
        batches.append(len(batch))
        return [outcome(recording) for recording in batch]

    def outcome(recording):
        if recording.path.stem == "2":
            return Unreadable(recording.path, "the service cannot track it")
        if recording.path.stem == "1" and len(batches) == 1:
            return Waiting("the service is busy")
        (recording.root / "poses.csv").write_text("t,x")
        return replace(recording, files=(*recording.files, "poses.csv"))

    monkeypatch.setattr(
        robot_hdf5, "waits_for", lambda r: "" if r.files[1:] else "tracker", raising=False
    )
    monkeypatch.setattr(robot_hdf5, "run_step", run_step, raising=False)
    monkeypatch.setattr(formats.Recording, "identity_files", property(lambda r: r.files[:1]))
    paths = [make_demo(tmp_path / f"{n}.hdf5", n) for n in range(3)]
    assert {(r.status, r.message) for r in add(paths)} == {("waiting", "waiting for tracker")}
    assert run_pass(db) == {"done": 1, "waiting": 1, "failed": 1}
    assert {p["error"] for p in status(db)["problems"]} == {
        "the service is busy",
        "the service cannot track it",
    }
    assert run_pass(db) == {"done": 1} and batches == [3, 1]
    assert [r.status for r in add(paths[:2])] == ["ready"] * 2 and not fsck(db, deep=True)


class Poison:
    """Ends the process that receives it, as a decoder's segmentation fault would."""

    workspace = None

    def __reduce__(self):
        return os._exit, (139,)


def test_a_crash_costs_only_its_own_job(embedded, tmp_path):
    class Poisoned(PoolRunner):
        def submit(self, job):
            return super().submit(Poison() if job.bundle.files[0].name == "1.hdf5" else job)

    add([make_demo(tmp_path / f"{n}.hdf5", n) for n in range(3)], upload_only=True)
    with closing(Poisoned(2)) as runner:
        assert run_pass(embedded, runner) == {"registered": 3, "done": 2, "failed": 1}
    assert "process died" in status(embedded)["problems"][0]["error"]


def test_a_scheduled_worker_takes_later_uploads_and_stops_on_a_signal(embedded, tmp_path):
    command = [sys.executable, "-m", "egoverse", "worker", "--every", "0.2", "--workers", "1"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as worker:
        try:
            for n in range(2):
                add(make_demo(tmp_path / f"{n}.hdf5", n), upload_only=True)
                assert any(line.startswith("1 done") for line in worker.stderr)
        finally:
            worker.send_signal(signal.SIGTERM)
        assert "Traceback" not in worker.stderr.read()
    assert len(select()) == 2


def test_two_ray_nodes(request, tmp_path, monkeypatch):
    if rerun_unshared(request, "--net", "ip link set lo up"):  # Ray probes outside addresses
        return
    from ray.cluster_utils import Cluster

    db = request.getfixturevalue("served")
    add(
        [
            make_bad_demo(tmp_path / "bad.hdf5"),
            *(make_demo(tmp_path / f"{n}.hdf5", n) for n in range(5)),
        ],
        upload_only=True,
    )
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    cluster = Cluster()
    try:
        with monkeypatch.context() as patch:
            patch.delenv("EGOVERSE_DB")
            for node in ("a", "b"):
                patch.setenv("EGOVERSE_CACHE", str(tmp_path / node))
                cluster.add_node(
                    num_cpus=1,
                    object_store_memory=80 << 20,
                    include_dashboard=False,
                    node_ip_address="127.0.0.1",
                )
        command = [sys.executable, "-m", "egoverse", "worker", "--ray", cluster.address, "--json"]
        counts = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    finally:
        cluster.shutdown()
    assert counts == {"registered": 6, "done": 5, "failed": 1}
    assert (tmp_path / "a/scratch").is_dir() and (tmp_path / "b/scratch").is_dir()
    assert_readable(db)
