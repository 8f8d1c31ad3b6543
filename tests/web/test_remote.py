"""With EGOVERSE_URL and a token, and no other key."""

import json
import os

import numpy as np
import pytest

from egoverse import EgoVerseDataset
from egoverse.db import EgoDB, access, add, client, editing, select, uploads
from egoverse.db.fsck import fsck
from egoverse.db.views import View
from egoverse.db.withdrawing import withdraw
from egoverse.errors import EgoVerseError
from egoverse.web.site import Site
from tests.db.helpers import fill, keys, make_bad_demo, make_demo, make_zarr, tree
from tests.web.helpers import add_episode, token_for


@pytest.fixture
def become(serve, monkeypatch, tmp_path):
    """`become(db, token)` leaves this process's environment with nothing but the token."""

    def switch(db, token, converts=True):
        server = serve(Site(db, converts=converts))
        db.check_store()
        for name in [name for name in os.environ if name.startswith(("EGOVERSE_", "AWS_"))]:
            if name != "AWS_EC2_METADATA_DISABLED":
                monkeypatch.delenv(name)
        for name, value in {"HOME": tmp_path / "client", "URL": server.url, "TOKEN": token}.items():
            monkeypatch.setenv(f"EGOVERSE_{name}", str(value))
        return server

    return switch


@pytest.fixture
def sent(monkeypatch):
    """The method and target of each request."""
    log, send = [], client.Client.send

    def noting(self, method, target, *more, **options):
        log.append((method, target))
        return send(self, method, target, *more, **options)

    monkeypatch.setattr(client.Client, "send", noting)
    return log


def test_add_ls_pin_sync_and_the_dataset(db, become, cli, sent, tmp_path):
    add_episode(db, tmp_path, "theirs", 9, lab="eth")
    become(db, token_for(db, "ada", rl2="contributor"))
    ours = [make_zarr(tmp_path / f"in/z{n}.zarr", n, scene=f"s{n}") for n in range(2)]
    make_demo(tmp_path / "in/demo.hdf5"), make_bad_demo(tmp_path / "in/bad.hdf5")
    added = json.loads(cli("add", tmp_path / "in", "--operator", "Ada", "--json", status=1).stdout)
    assert [one["status"] for one in added] == ["failed", "ready", "ready", "ready"]
    again = cli("add", ours[0], "--task", "other").stderr
    assert "already there" in again and "keeps the task" in again and not keys(db, uploads.UPLOADS)

    rows = json.loads(cli("ls", "--json", "--where", "operator=ada").stdout)
    assert rows == list(db.rows({"lab": "rl2"})) and len(rows) == 4
    assert (
        cli("ls", "--count").stdout == "4\n"
        and "theirs" not in cli("ls", "--where", "lab=eth").output
    )
    assert "EGOVERSE_URL" in cli("fsck", status=1).stderr

    pin, folder = tmp_path / "pin.json", tmp_path / "synced"
    cli("pin", "--where", "embodiment=human", "--hold-out", "scene=s1", "--out", pin)
    assert select(pin, db=db).column("held_out").tolist() == [False, True]
    cli("sync", pin, "--to", folder)
    assert tree(folder / "z0.zarr") == tree(ours[0])
    assert json.loads(cli("sync", pin, "--to", folder, "--json").stdout)["fetched"] == 0
    local = EgoVerseDataset(ours[0], mode="total")[3]
    for far in (
        EgoVerseDataset(pin),
        EgoVerseDataset(pin, {"scene": "s0"}),
        EgoVerseDataset(filters={"scene": "s0"}, mode="total"),
    ):
        assert all(np.array_equal(far[3][key], local[key]) for key in local)

    presigned = {method for method, target in sent if "X-Amz-Signature" in target}
    assert presigned == ({"GET", "PUT"} if db.stores.own.access else set())
    assert not (tmp_path / "client/catalog.sqlite").exists()
    assert {problem.kind for problem in fsck(db, deep=True)} <= {"orphan"}
    withdraw(db, ["z1"])
    assert len(select(folder)) == 1
    assert json.loads(cli("sync", pin, "--to", folder, "--json").stdout)["removed"] == ["z1"]


def test_the_client_loses_an_episode_when_it_is_made_private(db, become, cli, tmp_path):
    add_episode(db, tmp_path, "ours", 1)
    add_episode(db, tmp_path, "theirs", 2, lab="eth")
    owner, pin = View(db, access.OWNER), tmp_path / "pin.json"
    span = editing.Edit.parse({"spans": [{"new": {"text": "wave", "start": 1, "end": 5}}]})
    editing.edit(owner, "theirs", span)  # in a bucket, its files now lie in two revisions
    editing.publish(owner, {"lab": "eth"}, True)
    become(db, token_for(db, "ada", rl2="viewer"))
    cli("pin", "--out", pin)
    cli("sync", pin, "--to", tmp_path / "before")
    assert len(select(tmp_path / "before").open(1).annotations) == 3
    assert EgoVerseDataset(pin, mode="total").sample("theirs", 3)["frame"] == 3

    editing.publish(owner, {"lab": "eth"}, False)
    assert cli("ls", "--count").stdout == "1\n"
    assert list(EgoVerseDataset(mode="total").episode_ids) == ["ours"]
    for command in (("sync", pin, "--to", tmp_path / "after"), ("inspect", "theirs")):
        assert "theirs" in cli(*command, status=1).stderr
    with pytest.raises(EgoVerseError, match="not in this catalog"):
        EgoVerseDataset(pin)
    assert not (tmp_path / "after").exists()
    assert "needs the role contributor" in cli("add", tmp_path / "ours.zarr", status=1).output


def test_a_forked_loader_reads_through_the_server(embedded, become, tmp_path):
    add_episode(embedded, tmp_path, "e1", frames=8, spans=())
    become(embedded, token_for(embedded, "ada", rl2="viewer"))
    batches = EgoVerseDataset(mode="total").loader(batch_size=4, workers=1)
    assert sorted(int(frame) for batch in batches for frame in batch["frame"]) == list(range(8))


def test_an_imported_episode_comes_from_its_own_bucket(
    served, minio, become, cli, monkeypatch, tmp_path
):
    bucket, path = minio.new_bucket(), make_zarr(tmp_path / "source.zarr")
    store, _ = served.stores.locate(f"{bucket}/x")
    for name, data in tree(path).items():
        store.put(f"other/name.zarr/{name}", data)
    fill(served, [{"zarr_processed_path": f"{bucket}/other/name.zarr", "num_frames": 12}])
    become(served, token_for(served, "ada", rl2="viewer"))
    assert select().open(0).image(3).shape == (48, 64, 3)
    cli("pin", "--out", tmp_path / "pin.json")
    cli("sync", tmp_path / "pin.json", "--to", tmp_path / "synced")
    assert tree(tmp_path / "synced/e0000.zarr") == tree(path)


def test_an_upload_resumes(embedded, become, sent, monkeypatch, tmp_path):
    become(embedded, token_for(embedded, "ada", rl2="contributor"), converts=False)
    monkeypatch.setattr(uploads, "PIECE_BYTES", 20_000)
    demo, send = make_demo(tmp_path / "demo.hdf5"), client.Client.send

    def breaking(self, method, target, *more, **options):
        if method == "PUT" and target.endswith("/2"):
            raise KeyboardInterrupt
        return send(self, method, target, *more, **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(client.Client, "send", breaking)
        add(demo)
    assert embedded.count() == 0
    assert [one.status for one in add(demo)] == ["uploaded"]
    puts = [target for method, target in sent if method == "PUT"]
    assert len(puts) == len(set(puts)) == -(-demo.stat().st_size // 20_000)


def test_an_upload_cannot_touch_another_lab(embedded, become, tmp_path):
    theirs = add_episode(embedded, tmp_path, "theirs", lab="eth")
    fill(embedded, [{"lab": "eth"}])
    before = list(embedded.rows())
    become(embedded, token_for(embedded, "ada", rl2="contributor"))
    namesake = make_zarr(tmp_path / "e0000.zarr", 5)
    results = [
        *add([theirs, namesake], lab="rl2"),
        *add(make_zarr(tmp_path / "z.zarr", 6), lab="eth"),
    ]
    assert {(one.status, one.episode_hash) for one in results} == {("failed", "")}
    assert list(embedded.rows()) == before


def test_a_bad_token_or_address_gets_a_message(embedded, become, cli, monkeypatch):
    become(embedded, token_for(embedded, "ada", rl2="viewer"))
    assert EgoDB().count() == 0
    access.set_role(embedded, access.OWNER, "ada", "rl2", None)
    with pytest.raises(EgoVerseError, match="wrong or revoked"):
        EgoDB().count()
    monkeypatch.delenv("EGOVERSE_TOKEN")
    assert "set EGOVERSE_TOKEN" in cli("ls", status=1).stderr
