"""Backups beside other work, and each kind of loss. The operator's journey loses both servers."""

import shutil
import subprocess
from contextlib import closing, suppress

import pytest

from egoverse.db import EgoDB, access, add, backup, select, tables
from egoverse.db.backup import back_up, restore
from egoverse.db.daemon import run_pass
from egoverse.db.editing import Edit, edit, publish
from egoverse.db.fsck import fsck
from egoverse.db.results import Scores, record
from egoverse.db.views import View
from egoverse.db.withdrawing import withdraw
from egoverse.errors import EgoVerseError, UsageError
from tests.db.helpers import (
    RESULT,
    assert_readable,
    fill,
    ids,
    keys,
    make_demo,
    make_zarr,
    rerun_unshared,
    tree,
)

CHUNK = "obs_head_pose/c/0/0"


@pytest.fixture
def to(tmp_path):
    return tmp_path / "copia ñ"


def lose_catalog(db, request, monkeypatch):
    db.close()
    if db.stores.own.access:
        monkeypatch.setenv("EGOVERSE_DB", request.getfixturevalue("postgres").new_database())
    for path in db.home.glob("catalog.sqlite*"):
        path.unlink()
    request.addfinalizer((new := EgoDB()).close)
    return new


def test_every_row_comes_back_on_either_database(db, to, tmp_path, monkeypatch):
    monkeypatch.setenv("PGTZ", "Asia/Kolkata")
    add([make_demo(tmp_path / "a.hdf5"), make_zarr(tmp_path / "b.zarr")], operator="Ada")
    fill(db, [{"created_at": "2026-07-27 23:38:37+00:00"}])
    assert back_up(db, to).files == len(keys(db)) and back_up(db, to).files == 0
    before = tree(to)
    with closing(EgoDB(tmp_path / "laptop")) as laptop:
        assert restore(to, laptop).episodes == 3 and tree(to) == before
        assert all(laptop.row(id) == db.row(id) for id in ids(select(db)))
        assert laptop.row("e0000")["created_at"] == "2026-07-27T23:38:37+00:00"
        assert_readable(select(laptop, {"operator": "Ada"}))


def test_a_backup_of_a_system_in_use(db, to, tmp_path, monkeypatch):
    add([make_demo(tmp_path / "a.hdf5"), make_zarr(tmp_path / "b.zarr")], operator="Ada")
    add(make_zarr(tmp_path / "queued.zarr", 1), upload_only=True)
    with monkeypatch.context() as patch:
        patch.setattr("egoverse.db.daemon.drain", lambda *_: ())
        run_pass(db)
    copy, reports = backup.copy_objects, []

    def after_the_rows_were_read(*args):
        if not reports:
            reports.append(withdraw(db, operator="Ada"))
            run_pass(db)  # it deletes the queued upload's raw files
            add(make_demo(tmp_path / "late.hdf5", 2))
        return copy(*args)

    monkeypatch.setattr(backup, "copy_objects", after_the_rows_were_read)
    assert not back_up(db, to).problems and reports[0].backups == [str(to)]
    with closing(EgoDB(tmp_path / "new")) as new:
        restore(to, new)
        assert ids(select(new)) == ids(select(db)) and not fsck(new, deep=True)
        assert keys(new) == keys(db)


def test_a_store_that_outlives_its_catalog(cli, db, to, tmp_path, request, monkeypatch):
    add(make_zarr(tmp_path / "old.zarr"), operator="Ada")
    access.set_role(db, access.OWNER, "eve", "rl2", "admin")
    token = access.issue_token(db, access.OWNER, "eve")["token"]
    back_up(db, to)
    away = to.rename(tmp_path / "away")
    later = [make_demo(tmp_path / "raw.hdf5"), make_zarr(tmp_path / "ready.zarr", 1)]
    add(later, task="later", operator="Bo")
    add(gone := make_zarr(tmp_path / "gone.zarr", 2), operator="Ada")
    assert "out of reach" in cli("withdraw", "--operator", "Ada", "--yes").stderr
    cli("user", "remove", "eve", "--lab", "rl2")
    select().save(pin := tmp_path / "pin.json")
    before = keys(db)

    db = lose_catalog(db, request, monkeypatch)
    monkeypatch.setattr("egoverse.db.fsck.ORPHAN_AGE", -backup.fsck.ORPHAN_AGE)
    assert "egoverse restore" in cli("fsck", "--delete-orphans", status=1).stderr
    cli("restore", away)
    run_pass(db)
    assert ids(select(pin)) == ids(select(db, {"task": "later", "operator": "Bo"})) == ids(select())
    assert keys(db) == before and not fsck(db, deep=True) and not access.identify(db, token)
    assert "was withdrawn" in add(gone, operator="Bo")[0].message


def test_no_restore_gives_a_right_back(cli, db, to, tmp_path, request, monkeypatch):
    def rights(db):
        held = {(row["user_name"], row["lab"]) for row in access.list_roles(db, access.OWNER)}
        return held, [row["episode_hash"] for row in db.rows({"published": True})]

    fill(db, [{"lab": lab} for lab in "aabbbccc"])
    owner, given = View(db, access.OWNER), [("eve", "a"), ("eve", "b"), ("bo", "a"), ("cy", "a")]
    for user, lab in given:
        access.set_role(db, access.OWNER, user, lab, "contributor")
    publish(owner, {}, True)
    publish(owner, {"lab": "c"}, False)  # the backup knows this, and what came of it
    publish(owner, {"lab": "c"}, True)
    back_up(db, to)
    for (user, lab), role in zip(given[1:], (None, "viewer", "admin"), strict=True):
        access.set_role(db, access.OWNER, user, lab, role)
    publish(owner, {"episode_hash": "e0000"}, False)
    publish(owner, {"episode_hash": ["e0002", "e0003"]}, False)
    edit(owner, "e0006", Edit.parse({"fields": {"lab": {"old": "c", "new": "b"}}}))
    assert "private" not in cli("withdraw", "e0007", "--yes").stderr  # it rewrites the backup
    assert not fsck(db)
    expected = {("eve", "a"), ("cy", "a")}, ["e0001", "e0005"]

    with closing(EgoDB(tmp_path / "both lost")) as new:
        restore(to, new)
        assert rights(new) == expected and not fsck(new)
    shutil.rmtree(to / "store/private/ledger")  # the store's own is enough
    db = lose_catalog(db, request, monkeypatch)
    said = cli("restore", to).stderr
    assert "bo has no role in 'a'" in said and "all of 'b' is private" in said
    assert rights(db) == expected and not fsck(db)
    access.set_role(db, access.OWNER, "bo", "a", "viewer")
    cli("restore", to)
    assert ("bo", "a") in rights(db)[0]


def test_a_catalog_restored_by_other_means_learns_of_later_withdrawals(cli, embedded, tmp_path):
    fill(embedded, [{"operator": "Ada"}, {}])
    embedded.check_store()
    access.set_role(embedded, access.OWNER, "eve", "rl2", "admin")
    with embedded.catalog.read() as connection:
        connection.exec_driver_sql("VACUUM INTO ?", (str(tmp_path / "dump"),))
    access.set_role(embedded, access.OWNER, "eve", "rl2", None)
    withdraw(embedded, operator="Ada")
    embedded.close()
    shutil.copy(tmp_path / "dump", embedded.home / "catalog.sqlite")
    assert "forgotten" in cli("fsck", "--repair", status=1).stdout
    assert ids(select()) == ["e0001"] and not fsck(embedded)
    assert not access.list_roles(embedded, access.OWNER)


def test_a_store_alone_fills_an_empty_catalog(cli, embedded, tmp_path, request, monkeypatch):
    paths = [
        make_demo(tmp_path / "a.hdf5"),
        *(make_zarr(tmp_path / f"{n}.zarr", n) for n in (0, 1)),
    ]
    add(paths, embedded, operator="Ada", upload_only=True)
    run_pass(embedded)
    withdraw(embedded, ["0"])
    before, db = ids(select(embedded)), lose_catalog(embedded, request, monkeypatch)
    db.stores.own.delete(["private/catalog.id"])
    cli("fsck", "--repair", status=1)
    run_pass(db)
    assert ids(select(db, {"operator": "Ada"})) == before and not fsck(db)
    assert "was withdrawn" in add(paths[1], db)[0].message


def test_damage_never_spreads_to_a_backup_which_mends_it(cli, db, to, tmp_path):
    add([make_zarr(tmp_path / f"{name}.zarr", seed) for seed, name in enumerate("abc")])
    back_up(db, to)
    store, good = db.stores.own, tree(to / "store")
    lost, cut, rotten = (f"{db.row(id)['zarr_processed_path']}/{CHUNK}" for id in "abc")
    store.delete([lost])
    store.put(cut, b"cut")
    store.put(rotten.replace(CHUNK, "zarr.json"), b"cut")  # so each side has a part of it right
    (to / "store" / rotten).write_bytes(bytes(len(good[rotten])))
    cli("backup", to, "--verify")
    assert tree(to / "store") == good
    cli("restore", to)
    assert not fsck(db, deep=True)
    store.delete([lost])
    (to / "store" / lost).unlink()
    assert f"{CHUNK} is missing" in cli("backup", to, status=1).stderr
    store.delete_below("private")
    assert "is not the store" in cli("backup", to, status=1).stderr


def test_a_backup_or_a_restore_that_is_cut_short(embedded, to, tmp_path, monkeypatch):
    def interrupted(work, *args):
        copy, calls = backup.copy_object, iter(range(99))
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(
                "egoverse.db.copying.copy_object", lambda *a: stop(next(calls)) or copy(*a)
            )
            work(*args)

    def stop(count):
        if count == 5:
            raise KeyboardInterrupt

    add(make_zarr(tmp_path / "a.zarr"))
    interrupted(back_up, embedded, to)
    with closing(EgoDB(tmp_path / "new")) as new:
        with pytest.raises(UsageError, match="no finished backup"):
            restore(to, new)
        back_up(embedded, to)
        add(make_zarr(tmp_path / "b.zarr", 1))
        interrupted(back_up, embedded, to)
        interrupted(restore, to, new)
        assert not new.count() and not restore(to, new).problems
        assert_readable(select(new, {"episode_hash": "a"}))


def test_nothing_of_another_egodb_is_overwritten(embedded, to, tmp_path):
    add(make_zarr(tmp_path / "in/a.zarr"))
    back_up(embedded, to)
    with closing(EgoDB(tmp_path / "other")) as other:
        fill(other, [{}])
        with pytest.raises(UsageError, match="is in use"):
            restore(to, other)
        for folder, message in {
            to: "backup of another catalog",
            tmp_path / "in": "neither empty nor a backup",
            other.home: "a folder of its own",
        }.items():
            with pytest.raises(UsageError, match=message):
                back_up(other, folder)
        other.catalog.write(lambda connection: connection.execute(tables.episodes.delete()))
        with pytest.raises(UsageError, match="another EgoDB's"):
            restore(to, other)


@pytest.mark.parametrize(
    "loss", [tables.episodes.delete(), tables.episodes.update().values(revision=0)]
)
def test_an_emptied_or_older_catalog_never_replaces_a_backup(embedded, to, tmp_path, loss):
    add(make_zarr(tmp_path / "a.zarr"))
    back_up(embedded, to)
    embedded.catalog.write(lambda c: [c.execute(s) for s in (tables.revisions.delete(), loss)])
    embedded.stores.own.delete_below("episodes")
    with pytest.raises(UsageError, match="restore to an empty database"):
        back_up(embedded, to)
    with pytest.raises(UsageError, match="restore to an empty database"):
        restore(to, embedded)
    with closing(EgoDB(tmp_path / "new")) as new:
        restore(to, new)
        assert_readable(select(new))


def test_a_damaged_backup_is_replaced(embedded, to):
    fill(embedded, [{}])
    back_up(embedded, to)
    (to / "catalog.sqlite").write_bytes(b"rot" * 4096)
    assert back_up(embedded, to).episodes == 1


def test_a_disk_that_fills_at_the_last_moment(embedded, to, tmp_path, request, monkeypatch):
    if rerun_unshared(request, "--mount"):
        return
    to.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "none", to], check=True)
    add(make_zarr(tmp_path / "a.zarr"))
    back_up(embedded, to)

    def fill_the_disk(*_):
        with suppress(OSError):
            (to / ".filler").write_bytes(bytes(8 << 20))
        return []

    monkeypatch.setattr(backup, "_unneeded", fill_the_disk)
    with pytest.raises(EgoVerseError, match="disk"):
        back_up(embedded, to)
    with closing(EgoDB(tmp_path / "new")) as new:
        restore(to, new)
        assert_readable(select(new))


def test_a_job_without_the_settings_does_not_pass_for_a_backup(cli, embedded, to, tmp_path):
    cli("user", "add", "ada", "--lab", "rl2")
    assert "EGOVERSE_DB" in cli("backup", to, status=1).stderr and not to.exists()
    record(embedded, Scores.parse({"lab": "rl2", "sheet": "s", "results": [RESULT]}))
    assert cli("backup", to)


def test_a_backup_whose_disk_is_not_mounted_is_refused(cli, embedded, to, tmp_path):
    add(make_zarr(tmp_path / "a.zarr"))
    back_up(embedded, to)
    to.rename(tmp_path / "unmounted")
    assert "mounted" in cli("backup", to, status=1).stderr and not to.exists()
    to.mkdir()
    assert back_up(embedded, to).episodes == 1


def test_commands_that_write_name_their_egodb(cli, embedded, to, tmp_path, monkeypatch):
    """In a terminal that lacks the settings, they work on the embedded one."""
    first = [("add", make_zarr(tmp_path / "a.zarr")), ("user", "add", "ada", "--lab", "rl2")]
    for command in (*first, ("backup", to), ("restore", to)):
        assert str(embedded.home) in cli(*command).stderr, command


def test_a_restore_for_practice_cannot_harm_the_backup(embedded, to, tmp_path, caplog):
    add([make_zarr(tmp_path / "a.zarr"), make_zarr(tmp_path / "b.zarr", 1)])
    back_up(embedded, to)
    before = tree(to)
    with closing(EgoDB(tmp_path / "practice")) as practice:
        restore(to, practice)
        restore(to, practice)
        withdraw(practice, ["a"])
        assert tree(to) == before and "egoverse backup" in caplog.text
        back_up(practice, to)  # it takes over after all
        withdraw(practice, ["b"])
    assert not list(to.rglob("zarr.json"))


def test_a_restore_in_place_goes_on_reaching_its_backup(db, to, tmp_path, request, monkeypatch):
    add(make_zarr(tmp_path / "a.zarr"))
    back_up(db, to)
    restore(to, db := lose_catalog(db, request, monkeypatch))
    assert not withdraw(db, ["a"]).backups and not list(to.rglob("zarr.json"))


def test_a_folder_made_by_hand_is_closed_to_other_users(embedded, to, tmp_path):
    add(make_zarr(tmp_path / "a.zarr"))
    to.mkdir(mode=0o755)
    back_up(embedded, to)
    assert not to.stat().st_mode & 0o077
