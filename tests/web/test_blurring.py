"""A video that is uploaded again with its faces blurred. The tracker is a stand-in."""

from contextlib import closing

import pytest

from egoverse.db import EgoDB, add, add_pieces, select
from egoverse.db.backup import back_up, restore
from egoverse.db.daemon import run_pass
from egoverse.db.fsck import fsck
from egoverse.db.withdrawing import withdraw
from egoverse.formats import phone_video
from tests.clips import write_clip
from tests.db.helpers import ids, keys, make_zarr
from tests.web.helpers import token_for


@pytest.fixture
def upload(monkeypatch, tmp_path):
    def track(recording, out, metadata):
        facts = dict(recording.options)
        facts["faces_blurred"] = facts.pop("blur_faces", False)
        make_zarr(out, extra={"tracking": facts})

    def send(settings=""):
        (video.parent / "egoverse.yaml").write_text(f"format: phone_video\n{settings}\n")
        (added,) = add(video, lab="rl2")
        return added

    video = write_clip(tmp_path / "videos/clip.mp4")
    monkeypatch.setattr(phone_video, "convert", track)
    return send


def test_no_viewer_can_read_the_unblurred_revision(db, upload, connect, tmp_path):
    add(make_zarr(tmp_path / "other.zarr", 1))
    id, viewer = upload().episode_hash, connect(db, token_for(db, "eve", rl2="viewer"))
    first = db.row(id)
    select().save(before := tmp_path / "before.json")

    def status():
        params = {"key": first["zarr_mp4_path"]}
        return viewer.get(f"/api/episodes/{id}/file", params=params).status_code

    assert status() in (200, 307)
    assert upload("blur_faces: true").status == "ready" and status() == 404
    assert not keys(db, first["zarr_processed_path"]) and not fsck(db, deep=True)
    assert ids(pinned := select(before)) == ["other"] and "blurred" in pinned.lost[id]

    select().save(blurred := tmp_path / "blurred.json")
    upload("blur_faces: true\nhand_length_m: 0.17")
    assert db.row(id)["revision"] == 3 and len(select(blurred)) == 2 and not fsck(db)


def test_pieces_that_show_the_faces_must_go_first(embedded, upload, tmp_path):
    pieces = add_pieces(upload().episode_hash, [make_zarr(tmp_path / "piece.zarr", 1)])
    assert "Withdraw them first" in upload("blur_faces: true").message
    withdraw(embedded, pieces)
    assert upload("blur_faces: true").ok


def test_a_restore_does_not_undo_it(embedded, upload, tmp_path):
    first = embedded.row(upload().episode_hash)
    back_up(embedded, tmp_path / "backup")
    upload("blur_faces: true")
    with closing(EgoDB(tmp_path / "new", store=embedded.stores.root)) as new:
        restore(tmp_path / "backup", new)
        run_pass(new)
        assert select(new).open(0).metadata.extra["tracking"]["faces_blurred"]
        assert not keys(new, first["zarr_processed_path"]) and not fsck(new, deep=True)
