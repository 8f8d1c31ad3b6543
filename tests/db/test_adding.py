import json
import os
import re
import shutil

import pytest

from egoverse.db import EgoDB, add, add_pieces, bundles, find_episode, select, sync
from egoverse.db.daemon import run_pass
from egoverse.db.details import parse_list
from egoverse.db.faults import UnavailableError
from egoverse.db.fsck import fsck
from egoverse.db.store import Store
from egoverse.db.withdrawing import withdraw
from egoverse.episode import open_episode
from egoverse.errors import UsageError
from tests.db.helpers import (
    FRAMES,
    assert_readable,
    fill,
    ids,
    keys,
    make_bad_demo,
    make_demo,
    make_zarr,
    stored_tree,
    tree,
)


def test_a_raw_recording_is_stored_converted_and_registered(cli, db, tmp_path):
    make_demo(tmp_path / "in/1767436408514.hdf5")
    before = tree(tmp_path)
    flags = ("--task", "fold", "--lab", "rl2", "--operator", "Ada Example", "--objects", "cup, bag")
    cli("add", tmp_path / "in", *flags, "--tag", "pilot")
    [row] = json.loads(
        cli("ls", "--json", "--where", "operator=ada  example", "--where", "tags=pilot").stdout
    )
    assert row["episode_hash"] == "2026-01-03-10-33-28-514000"
    assert (row["task"], row["objects"], row["embodiment"]) == (
        "fold",
        ["cup", "bag"],
        "eva_bimanual",
    )
    assert (row["num_frames"], row["status"], row["time_gaps"]) == (FRAMES, "ready", 0)
    assert re.fullmatch("op_[0-9a-f]{16}", row["operator"])
    assert row["operator"] != EgoDB(tmp_path / "other").hash_operator("Ada Example")
    everything = stored_tree(db, "")
    assert (
        before["in/1767436408514.hdf5"] in everything.values()
        and tree(tmp_path / "in").items() <= {k[3:]: v for k, v in before.items()}.items()
    )
    assert not any(
        b"ada" in data.lower() and b"example" in data.lower() for data in everything.values()
    )
    assert everything[db.row(row["episode_hash"])["zarr_mp4_path"]][4:8] == b"ftyp"
    assert find_episode(row["episode_hash"]).metadata.task == "fold"
    assert_readable(db)


def test_an_episode_is_taken_byte_for_byte_under_its_own_id(db, tmp_path):
    path = make_zarr(tmp_path / "prise n° 1 #2 100%.zarr")
    [added] = add(path, task="wipe")
    assert (added.episode_hash, added.status) == ("prise n° 1 #2 100%", "ready")
    assert stored_tree(db, db.row(added.episode_hash)["zarr_processed_path"]) == tree(path)
    assert select().open(0).metadata.task == "wipe"
    assert_readable(db)


def test_the_same_content_is_one_episode_and_the_same_time_is_two(db, tmp_path):
    first = make_demo(tmp_path / "a/1767436408514.hdf5", 1)
    [one] = add(first, task="fold")
    [again] = add(shutil.copy(first, tmp_path / "renamed.hdf5"), task="wipe")
    assert (again.episode_hash, again.new) == (one.episode_hash, False) and "task" in again.message
    [other] = add(make_demo(tmp_path / "b/1767436408514.hdf5", 2))
    assert (
        other.episode_hash != one.episode_hash and other.episode_hash[:19] == one.episode_hash[:19]
    )
    twins = add([make_zarr(tmp_path / f"{n}/take.zarr", n) for n in (1, 2)])
    assert twins[0].episode_hash == "take" and twins[1].episode_hash.startswith("take-")
    assert not add(shutil.copytree(tmp_path / "1/take.zarr", tmp_path / "copy.zarr"))[0].new
    assert db.count() == 4


def test_an_id_depends_on_the_recording_alone(tmp_path):
    path = make_demo(tmp_path / "demo_0.hdf5")
    [here] = add(path, EgoDB(tmp_path / "here"))
    os.utime(moved := path.rename(tmp_path / "demo_9.hdf5"), (0, 0))
    assert add(moved, EgoDB(tmp_path / "there"))[0].episode_hash == here.episode_hash
    assert re.fullmatch(r"\d{4}(-\d\d){5}-\d{6}", here.episode_hash)


def test_bad_recordings_are_named_and_stop_no_other(cli, db, tmp_path):
    make_demo(tmp_path / "good.hdf5")
    make_bad_demo(tmp_path / "pictures.hdf5")
    (tmp_path / "cut.hdf5").write_bytes((tmp_path / "good.hdf5").read_bytes()[:999])
    (make_zarr(tmp_path / "lost.zarr") / "obs_head_pose/c/0/0").unlink()
    results = json.loads(cli("add", tmp_path, "--workers", 0, "--json", status=1).stdout)
    by_name = {result["path"].rpartition("/")[2]: result for result in results}
    assert by_name.pop("good.hdf5")["status"] == "ready"
    assert [bool(r["message"]) for r in by_name.values() if r["status"] == "failed"] == [True] * 3
    assert "obs_head_pose" in by_name["lost.zarr"]["message"]
    assert len(select()) == 1 and by_name["pictures.hdf5"]["episode_hash"] in cli("status").stdout


def test_an_episode_that_fails_the_quality_checks_is_kept_but_left_out(embedded, tmp_path):
    def millimetres(values):
        for key, rows in values.items():
            rows[:, : 63 if "keypoints" in key else 3] *= 1000

    results = add(
        [make_zarr(tmp_path / "mm.zarr", edit=millimetres), make_zarr(tmp_path / "m.zarr", 1)]
    )
    assert {r.episode_hash: r.status for r in results} == {"mm": "rejected", "m": "ready"}
    assert ids(select()) == ["m"]
    assert ids(select(None, {"review": "rejected", "wrong_units": True})) == ["mm"]


def test_a_near_duplicate_is_noted(db, tmp_path):
    for name, seed, task in (("first", 1, "a"), ("other", 2, "a"), ("copy", 1, "b")):
        add(make_zarr(tmp_path / f"{name}.zarr", seed, frames=150, size=(16, 16), task=task))
    assert [row["duplicate_of"] for row in db.rows()] == ["first", "", ""]
    add(make_zarr(tmp_path / "theirs.zarr", 1, frames=150, size=(16, 16), task="c", lab="eth"))
    assert db.row("theirs")["duplicate_of"] == ""


def test_a_wrong_embodiment_fails_until_it_is_corrected(embedded, tmp_path):
    path = make_demo(tmp_path / "demo.hdf5")
    assert "described as aria" in add(path, embodiment="aria", task="typo")[0].message
    assert add(path, embodiment="eva", task="fold")[0].ok
    assert select().column("task").tolist() == ["fold"]


def test_a_broken_upload_resumes_with_the_missing_pieces(db, tmp_path, monkeypatch):
    monkeypatch.setattr(bundles, "PIECE_BYTES", 10_000)
    path, put, sent = make_demo(tmp_path / "demo.hdf5"), Store.put, []

    def flaky(store, key, *args, **options):
        if key.startswith("raw/"):
            sent.append(key)
            if key.endswith("/5") and sent.count(key) == 1:
                raise UnavailableError("the line dropped")
        put(store, key, *args, **options)

    monkeypatch.setattr(Store, "put", flaky)
    with pytest.raises(UnavailableError):
        add(path)
    assert db.count() == 0
    assert add(path)[0].ok
    assert len(sent) == len(keys(db, "raw")) + 1 > 10


def test_a_file_that_is_still_being_written_is_refused(embedded, tmp_path, monkeypatch):
    path, upload = make_demo(tmp_path / "demo.hdf5"), bundles.Uploader.upload

    def grow(*args, **options):
        with path.open("ab") as file:
            file.write(b"more")
        upload(*args, **options)

    monkeypatch.setattr(bundles.Uploader, "upload", grow)
    assert "changed while" in add(path)[0].message and embedded.count() == 0


def test_metadata_from_a_csv_and_from_prompts(cli, embedded, tmp_path):
    for seed, name in enumerate(("mon/0.hdf5", "tue/0.hdf5", "tue/1.hdf5", "wed/5.hdf5")):
        make_demo(tmp_path / "in" / name, seed)
    table = tmp_path / "batch.csv"
    table.write_text("file,task\n0.hdf5,fold\n")
    assert "may be" in cli("add", tmp_path / "in", "--metadata", table, status=1).stderr
    table.write_text("file,opertor\nmon,Ada\n")
    assert "may be 'operator'" in cli("add", tmp_path / "in", "--metadata", table, status=1).stderr
    table.write_text("file,operator\ntue,Ada\ntue/l.hdf5,Bo\n")
    assert "no 'tue/l.hdf5'" in cli("add", tmp_path / "in", "--metadata", table, status=1).stderr
    table.write_text(
        '\ufeffFile;Task;Objects;Is Eval;notes\nmon\\0.hdf5;a;"cup;bag";;\ntue;b;;;\n1;c;;TRUE;\n'
    )
    said = cli(
        "add", tmp_path / "in", "--metadata", table, "--lab", "eth", "--workers", 0, status=1
    ).stderr
    assert "5.hdf5: the metadata table has no row" in said and "'notes' is not used" in said
    cli("add", tmp_path / "in/wed", "--ask", "--lab", "rl2", input="Ada\nd\n\n\n\njar\nn\n")
    assert sorted((r["task"], r["lab"], r["objects"], r["is_eval"]) for r in embedded.rows()) == [
        ("a", "eth", ["cup", "bag"], False),
        ("b", "eth", [], False),
        ("c", "eth", [], True),
        ("d", "rl2", ["jar"], False),
    ]


@pytest.mark.parametrize(
    "text",
    [
        '{"pink, cup",bag}',
        '["pink, cup", "bag"]',
        "['pink, cup', 'bag']",
        '"pink, cup", bag,',
        '{"pink, cup",NULL,bag}',
    ],
)
def test_the_spellings_of_a_list(text):
    assert parse_list(text) == ("pink, cup", "bag")


def test_adding_an_imported_episode_keeps_the_registrys_metadata(db, tmp_path):
    fill(db, [{"task": "cup_on_saucer", "lab": "mecka"}])
    select().save(pin := tmp_path / "pin.json")
    add(make_zarr(tmp_path / "e0000.zarr", task=""), scene="kitchen")
    assert fill(db, [{"task": "renamed"}]).kept == 1
    [row] = db.rows()
    assert (row["task"], row["lab"], row["scene"], row["revision"]) == (
        "cup_on_saucer",
        "mecka",
        "kitchen",
        2,
    )
    assert select(pin).column("zarr_processed_path")[0] == "s3://elsewhere/e0000.zarr"
    assert_readable(db)


def test_pieces_take_their_units_place(db, tmp_path):
    add(make_zarr(tmp_path / "unit.zarr"), task="wipe", operator="Ada")
    select().save(pin := tmp_path / "pin.json")
    pieces = [make_zarr(tmp_path / f"unit-{n}.zarr", n) for n in (1, 2, 3)]
    assert add_pieces("unit", pieces[:2]) == ids(select(None, {"operator": "ada", "task": "wipe"}))
    assert add_pieces("unit", pieces[1:]) == ids(select()) == ["unit-2", "unit-3"]
    assert set(select().column("recording")) == {"unit"} and ids(select(pin)) == ["unit"]


def test_a_shared_catalog_refuses_another_store(served, tmp_path, monkeypatch):
    add(make_zarr(tmp_path / "a.zarr"))
    monkeypatch.delenv("EGOVERSE_STORE")
    with pytest.raises(UsageError, match="not the store of the catalog"):
        add(make_zarr(tmp_path / "b.zarr", 1))
    assert served.count() == 1


def test_real_recordings(embedded, samples):
    results = add(
        [samples / "egodex/add_remove_lid", samples / "published/692ea696727c13b350cb7c8e"]
    )
    assert [result.status for result in results] == ["ready"] * 2
    [row] = embedded.rows({"annotation": "lid", "right_tracked": {"min": 0.9}})
    assert (row["task"], row["num_frames"]) == ("add_remove_lid", 94)


@pytest.mark.parametrize("upload_only", [False, True])
def test_a_name_inside_an_episode_is_stored_as_its_hash(db, tmp_path, upload_only):
    before = tree(path := make_zarr(tmp_path / "a.zarr", operator="Ada Example"))
    add(path, upload_only=upload_only)
    run_pass(db)
    select(None, {"operator": ["Ada Example"]}).save(pin := tmp_path / "pin.json")
    sync(pin, to := tmp_path / "to")
    everywhere = [*stored_tree(db, "").values(), *tree(to).values(), pin.read_bytes()]
    assert not any(b"example" in data.lower() for data in everywhere)
    assert open_episode(to / "a.zarr").metadata.operator == db.hash_operator("Ada Example")
    assert {name for name, _ in tree(to / "a.zarr").items() ^ before.items()} == {"zarr.json"}
    assert tree(path) == before and not add(path)[0].new and not fsck(db, deep=True)


def test_a_synced_copy_is_the_same_episode_even_once_it_is_withdrawn(embedded, tmp_path):
    add([make_demo(tmp_path / "raw.hdf5"), make_zarr(tmp_path / "a.zarr", operator="Ada")])
    sync(embedded, to := tmp_path / "to")
    before = list(embedded.rows())
    assert [added.new for added in add(to)] == [False] * 2
    add(to, upload_only=True)
    assert not run_pass(embedded) and list(embedded.rows()) == before and not fsck(embedded)
    withdraw(embedded, ids(select()))
    assert ["was withdrawn" in added.message for added in add(to)] == [True] * 2
