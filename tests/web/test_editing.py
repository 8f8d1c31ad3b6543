"""Edits are revisions: they reach readers and searches, spare old pins, and lose nothing."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
import zarr

from egoverse.db import add, editing, heads, select, sync
from egoverse.db.daemon import run_pass
from egoverse.db.fsck import fsck
from egoverse.db.queue import reprocess
from egoverse.db.withdrawing import withdraw
from egoverse.episode import Span, open_episode
from tests.db.helpers import fill, keys, make_demo, make_zarr, tree
from tests.published import MECKA, edit_attributes, published_path
from tests.web.helpers import SPANS, add_episode, piece, token_for

E1 = "/api/episodes/e1"


def field(name, old, new):
    return {"fields": {name: {"old": old, "new": new}}}


def test_an_edit_is_a_revision_and_an_old_pin_is_unchanged(db, connect, tmp_path):
    add_episode(db, tmp_path, "e1")
    select(db).save(tmp_path / "old.json")
    sync(select(db), tmp_path / "synced", db)
    client = connect(db, token_for(db, "ada", rl2="contributor"))
    moved = {"old": piece(SPANS[0]), "new": {"text": "lift the sleeve", "start": 2, "end": 12}}
    change = {
        **field("task", "fold_clothes", "fold_shirt"),
        "spans": [moved, {"old": piece(SPANS[1])}],
    }
    assert client.patch(E1, json=change).json() == {"revision": 2}

    new, old = select(db).open(0), select(tmp_path / "old.json", db=db).open(0)
    assert new.annotations == (Span("lift the sleeve", 2, 12, {"hand": "left"}),)
    assert (old.annotations, old.metadata.task, new.metadata.task) == (
        SPANS,
        "fold_clothes",
        "fold_shirt",
    )
    assert new.jpeg(7) == old.jpeg(7) and (new["obs_head_pose"] == old["obs_head_pose"]).all()
    assert (db.count({"annotation": "the sleeve"}), db.count({"annotation": "fold it"})) == (1, 0)
    assert db.count({"search": "shirt"}) == 1 and not fsck(db, deep=True)
    assert client.get(E1).json()["history"][0]["author"] == "ada"
    assert client.get(f"{E1}/video", headers={"Range": "bytes=4-7"}).content == b"ftyp"

    assert sync(select(db), tmp_path / "synced", db).fetched == 1
    stored = zarr.open_group(tmp_path / "synced/e1.zarr")["annotations"][:]
    assert [json.loads(item)["text"] for item in stored] == ["lift the sleeve"]


def test_a_revision_in_a_bucket_is_a_whole_episode(served, connect, tmp_path):
    source = add_episode(served, tmp_path, "e1")
    client, before = connect(served, token_for(served, "ada", rl2="contributor")), keys(served)
    for text in ("wave", "point"):
        assert client.patch(E1, json={"spans": [{"new": piece(Span(text, 1, 5))}]}).is_success
    row, new = served.row("e1"), set(keys(served)) - set(before)
    assert {f"{row['zarr_processed_path']}/{name}" for name in tree(source)} < new
    head = heads.read(served.stores.own, row["zarr_processed_path"], row["checksum"])
    sync(select(served), tmp_path / "synced", served)
    synced = tree(tmp_path / "synced/e1.zarr")
    assert all(synced[name].endswith(part) for name, part in (head.whole | head.tails).items())
    assert head.whole.keys() | head.tails.keys() == synced.keys() == tree(source).keys()

    served.stores.own.delete(key for key in new if key.endswith("head.bin"))
    assert select(served).open(0).jpeg(7) == open_episode(source).jpeg(7)
    served.stores.own.delete(key for key in new if "obs_head_pose/c" in key)
    assert row["zarr_processed_path"] in {problem.key for problem in fsck(served)}


def test_an_imported_episode_is_edited_and_later_imports_keep_that(
    served, minio, connect, tmp_path
):
    bucket, path = minio.new_bucket(), make_zarr(tmp_path / "source.zarr", spans=())
    theirs, _ = served.stores.locate(f"{bucket}/x")
    for name, data in tree(path).items():
        theirs.put(f"e1.zarr/{name}", data)
    listed = json.dumps([{"label": "reach", "start_seconds": 0, "end_seconds": 0.1}])
    row = {"episode_hash": "e1", "zarr_processed_path": f"{bucket}/e1.zarr", "num_frames": 12}
    row |= {"zarr_mp4_path": f"{bucket}/lost.mp4", "segments": listed}
    fill(served, [row])
    select(served).save(tmp_path / "old.json")
    client = connect(served, token_for(served, "ada", rl2="contributor"))
    wave = {"spans": [{"new": piece(Span("wave", 1, 5))}]}
    for change in (field("task", "fold", "greet"), field("tags", [], "fine"), wave):
        assert client.patch(E1, json=change).is_success

    fill(served, [row | {"task": "other", "scene": "attic"}])
    new, old = select(served).open(0), select(tmp_path / "old.json", db=served).open(0)
    assert (new.metadata.task, new.metadata.scene) == ("greet", "attic")
    assert (new.annotations, old.annotations) == ((Span("reach", 0, 3), Span("wave", 1, 5)), ())
    assert new.jpeg(3) == old.jpeg(3) and served.count({"tags": "fine", "annotation": "wave"}) == 1
    assert client.get(f"{E1}/video").is_success and client.get(f"{E1}/findings").is_success
    assert not fsck(served, deep=True, imported=True)
    assert len(list(theirs.list(""))) == len(tree(path))
    fill(served, [row | {"is_deleted": True}])
    assert client.get(E1).status_code == 404
    assert withdraw(served, ["e1"]).elsewhere == [f"{bucket}/e1.zarr"]
    assert not keys(served, "episodes")


def test_a_pin_notices_that_a_registry_replaced_an_edited_episode(embedded, connect, tmp_path):
    fill(embedded, [{}, {}])
    select(embedded).save(tmp_path / "pin.json")
    client = connect(embedded, token_for(embedded, "ann", rl2="admin"))
    assert client.patch("/api/episodes/e0000", json=field("review", "", "accepted")).is_success
    assert not select(tmp_path / "pin.json").lost
    fill(embedded, [{"num_frames": 200}, {}])
    assert select(tmp_path / "pin.json").lost == {"e0000": "replaced in its registry"}


def test_edits_at_once_all_hold_unless_they_change_one_thing(db, connect, tmp_path, monkeypatch):
    add_episode(db, tmp_path, "e1", spans=SPANS[:1])
    monkeypatch.setattr(editing, "_turns", [nullcontext()])  # as with several servers
    client = connect(db, token_for(db, "ada", rl2="contributor"))
    changes = [{"spans": [{"new": {"text": f"step {n}", "start": n, "end": 20}}]} for n in range(3)]
    changes += [field("scene", "", "attic"), field("objects", [], "cup, bag")]
    with ThreadPoolExecutor(5) as pool:
        revisions = list(pool.map(lambda change: client.patch(E1, json=change).json(), changes))
    assert sorted(answer["revision"] for answer in revisions) == [2, 3, 4, 5, 6]
    assert len(select(db).open(0).annotations) == len(db.row("e1")["segments"]) == 4
    assert (db.row("e1")["scene"], db.row("e1")["objects"]) == ("attic", ["cup", "bag"])

    late = client.patch(E1, json=field("scene", "", "cellar"))
    assert late.status_code == 409 and "attic" in late.json()["detail"]
    reword = [
        {"spans": [{"old": piece(SPANS[0]), "new": {**piece(SPANS[0]), "text": t}}]} for t in "ab"
    ]
    assert [client.patch(E1, json=change).status_code for change in reword] == [200, 409]


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ({"spans": [{"new": {"text": "past the end", "start": 0, "end": 31}}]}, 400),
        ({"spans": [{"new": {"text": " ", "start": 0, "end": 3}}]}, 400),
        (field("task", "fold_clothes", "x" * 201), 400),
        (field("checksum", "", "x"), 400),
        (field("review", "", "accepted"), 403),
        (field("lab", "rl2", "eth"), 403),
    ],
)
def test_a_bad_edit_changes_nothing(embedded, connect, tmp_path, change, status):
    add_episode(embedded, tmp_path, "e1", frames=30)
    client = connect(embedded, token_for(embedded, "ada", rl2="contributor", eth="admin"))
    assert client.patch(E1, json=change).status_code == status
    assert embedded.row("e1")["revision"] == 1


def test_spans_verdicts_and_names_outlast_a_new_conversion(embedded, connect, tmp_path):
    (added,) = add(make_demo(tmp_path / "demo.hdf5"), embedded, lab="rl2")
    client, id = connect(embedded, token_for(embedded, "ann", rl2="admin")), added.episode_hash
    span = {"spans": [{"new": {"text": "wave", "start": 1, "end": 5}}]}
    for change in (span, field("review", "", "rejected"), field("operator", "", "Ada")):
        assert client.patch(f"/api/episodes/{id}", json=change).is_success
    reprocess(embedded, [id])
    assert run_pass(embedded)["done"] == 1
    assert select(embedded, {"review": "rejected"}).open(0).annotations == (Span("wave", 1, 5),)
    assert embedded.row(id)["operator"] == embedded.hash_operator("ada")
    assert "Ada" not in client.get(f"/api/episodes/{id}").text


@pytest.mark.parametrize("embodiment", ["MECKA_BIMANUAL", "scale_bimanual"])
def test_published_forms_read_back_as_edited(embedded, connect, samples, tmp_path, embodiment):
    path = shutil.copytree(published_path(samples, MECKA), tmp_path / "e1")
    edit_attributes(path, embodiment=embodiment)
    add(path, embedded, lab="rl2")
    client = connect(embedded, token_for(embedded, "ada", rl2="contributor"))
    new = Span("wave", 1, 5)
    assert client.patch(E1, json={"spans": [{"new": piece(new)}]}).is_success
    found = select(embedded, {"review": ["", "rejected"]}).open(0).annotations
    assert sorted(found, key=str) == sorted([*open_episode(path).annotations, new], key=str)
