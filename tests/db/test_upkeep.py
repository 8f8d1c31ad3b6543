"""Withdrawal and fsck."""

import json
from dataclasses import replace
from datetime import timedelta

import pytest

from egoverse import formats
from egoverse.db import add, add_pieces, find_episode, select, sync, tables
from egoverse.db.daemon import run_pass
from egoverse.db.fsck import fsck
from egoverse.db.withdrawing import withdraw
from egoverse.errors import DataError
from egoverse.settings import cache_dir
from tests.db.helpers import assert_readable, fill, ids, keys, make_demo, make_zarr


def test_a_withdrawn_demonstrator_is_gone_everywhere(cli, db, tmp_path, caplog):
    raw = make_demo(tmp_path / "raw.hdf5")
    theirs = add([raw, make_zarr(tmp_path / "unit.zarr")], operator="Ada", scene="her kitchen")
    add_pieces("unit", [make_zarr(tmp_path / "piece.zarr", 1)])
    add(make_zarr(tmp_path / "kept.zarr", 2), operator="Bo")
    select().save(pin := tmp_path / "pin.json")
    sync(pin, to := tmp_path / "to")
    select(to).save(checkpoint := tmp_path / "checkpoint.json")
    add(make_demo(tmp_path / "late.hdf5", 3), operator="ada", upload_only=True)

    cli("withdraw", "--operator", "ADA", input="n\n", status=1)
    assert len(select()) == 3
    assert (
        len(json.loads(cli("withdraw", "--operator", "ADA", "--yes", "--json").stdout)["episodes"])
        == 3
    )
    assert not keys(db, "inbox")
    for source in (None, pin, to, checkpoint):
        assert ids(select(source)) == ["kept"]
    assert (
        set(select(pin).lost) == {theirs[0].episode_hash, "piece"}
        and "piece (withdrawn on" in caplog.text
    )
    assert len(sync(pin, to).removed) == 2 and [p.name for p in to.glob("*.zarr")] == ["kept.zarr"]
    assert ids(select(checkpoint)) == ["kept"]
    with pytest.raises(DataError, match="withdrawn"):
        find_episode("unit")

    assert not run_pass(db)
    assert all("kept" in key or "private" in key for key in keys(db)) and not fsck(db)
    assert "kitchen" not in str(
        db.catalog.rows(tables.texts.select()) + db.catalog.rows(tables.episodes.select())
    )
    assert "was withdrawn" in add(raw, operator="Bo")[0].message
    assert "has withdrawn" in add(make_zarr(tmp_path / "new.zarr", 4), operator="Ada")[0].message
    assert fill(db, [{"operator": "Ada"}]).new == 0
    assert "no episode has" in cli("withdraw", "--operator", "Adda", "--yes", status=1).stderr


def test_an_import_does_not_bring_back_a_withdrawn_episode(db):
    fill(db, [{}, {}])
    assert withdraw(db, ["e0000"]).elsewhere == ["s3://elsewhere/e0000.zarr"]
    fill(db, [{"task": "renamed"}, {}])
    assert ids(select()) == ["e0001"]


def test_a_demonstrator_whose_only_upload_still_waits_can_withdraw(db, tmp_path):
    add(make_demo(tmp_path / "a.hdf5"), operator="Ada", upload_only=True)
    assert not withdraw(db, operator="Ada").episodes and keys(db) == ["private/operator.key"]


def test_a_demonstrator_is_withdrawn_under_each_spelling(db):
    fill(db, [{"operator": name} for name in ("Ada", "ada", "Adam")])
    assert withdraw(db, operator="ADA").episodes == ["e0000", "e0001"]


def test_a_withdrawal_empties_the_frame_cache(embedded, tmp_path, monkeypatch):
    from egoverse import EgoVerseDataset

    def cached():
        return len(list(cache_dir("frames").iterdir()))

    add([make_zarr(tmp_path / f"{name}.zarr", seed) for seed, name in enumerate("abc")])
    sync(embedded, to := tmp_path / "to")
    monkeypatch.setenv("EGOVERSE_CACHE", str(tmp_path / "here"))
    EgoVerseDataset(to, mode="total", image_size=16, cache=True).loader()
    withdraw(embedded, ["a"])
    assert cached() == 2
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("EGOVERSE_CACHE", str(tmp_path / "there"))
        withdraw(embedded, ["b"])
    assert cached() == 2
    sync(embedded, to)
    assert cached() == 1


def test_a_pin_that_lost_everything_still_empties_its_folder(embedded, tmp_path):
    add(make_zarr(tmp_path / "a.zarr"))
    select().save(pin := tmp_path / "pin.json")
    sync(pin, to := tmp_path / "to")
    withdraw(embedded, ["a"])
    with pytest.raises(DataError, match="every episode of the pin is lost"):
        sync(pin, to)
    assert not list(to.glob("*.zarr"))


def test_withdrawing_a_running_job_leaves_nothing(db, tmp_path, monkeypatch):
    convert = formats.convert

    def meanwhile(recording, out, metadata):
        convert(recording, out, metadata)
        withdraw(db, [out.stem])

    monkeypatch.setattr(formats, "convert", meanwhile)
    add(make_demo(tmp_path / "a.hdf5"))
    assert keys(db) == ["private/operator.key"] and db.count() == 0


def test_a_shared_raw_file_goes_with_its_last_episode(db, tmp_path, monkeypatch):
    [whole] = formats.discover([make_demo(tmp_path / "a.hdf5")])
    monkeypatch.setattr(formats, "discover", lambda *_: [replace(whole, part=n) for n in "01"])
    add(tmp_path, upload_only=True)
    run_pass(db)
    first, second = ids(select())
    assert withdraw(db, [first]).shared == [second] and len(keys(db, "raw")) == 1
    withdraw(db, [second])
    assert not keys(db, "raw")


def test_fsck_finds_each_fault_and_repair_leads_back_to_health(cli, db, tmp_path, monkeypatch):
    paths = [
        *(make_demo(tmp_path / f"{n}.hdf5", n) for n in range(2)),
        make_zarr(tmp_path / "z.zarr"),
    ]
    lost = add(paths[0])[0].episode_hash
    before = set(keys(db, "raw"))
    rawless, rotten = (added.episode_hash for added in add(paths[1:]))
    cli("fsck", "--deep")
    store = db.stores.own
    store.delete(
        [
            f"{db.row(lost)['zarr_processed_path']}/left.obs_ee_pose/c/0/0",
            *set(keys(db, "raw")) - before,
        ]
    )
    key = f"{db.row(rotten)['zarr_processed_path']}/obs_head_pose/c/0/0"
    store.put(key, bytes(len(store.get(key))))
    store.put("episodes/stray/0000/file", b"left behind")

    def found(*flags, status=1):
        problems = json.loads(cli("fsck", "--json", *flags, status=status).stdout)
        return {(problem["kind"], problem["episode_hash"]) for problem in problems}

    assert (shallow := found("--delete-orphans")) == {
        ("damaged", lost),
        ("raw damaged", rawless),
        ("orphan", ""),
    }
    assert found("--deep", "--repair") == shallow | {("damaged", rotten)}
    assert ids(select()) == [rawless]
    run_pass(db)
    assert all(added.ok for added in add(paths[1:]))
    monkeypatch.setattr("egoverse.db.fsck.ORPHAN_AGE", timedelta(seconds=-60))
    found("--delete-orphans", status=0)
    assert not found("--deep", status=0) and len(select()) == 3
    assert_readable(db)
