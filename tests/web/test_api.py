"""Counts against plain Python, uploads' limits, bad input, and plain folders."""

import random
from collections import Counter
from datetime import timedelta

import pytest
import yaml
from fastapi.testclient import TestClient

from egoverse import formats
from egoverse.db import quotas, select, uploads
from egoverse.db.bundles import Bundle, RawFile
from egoverse.db.details import Details
from egoverse.db.withdrawing import withdraw
from egoverse.web import guard
from egoverse.web.app import create_app
from egoverse.web.folder_site import folder_site
from egoverse.web.site import Site
from tests.db.helpers import fill, keys, make_demo, make_zarr, tree
from tests.web.helpers import add_episode, token_for

KEY = "ab" * 8
TASKS = {
    "fold_clothes": "Laundry",
    "cup_on_saucer": "Cooking",
    "packing, boxes": "Logistics",
    "juggle": "Other",
}


def test_facets_pages_and_the_dashboard_agree_with_the_rows(db, connect, tmp_path):
    rng = random.Random(0)
    choices = {
        "task": list(TASKS),
        "lab": ["rl2", "eth", "zulu"],
        "scene": "abc",
        "operator": "wxyz",
    }
    rows = [{name: rng.choice(values) for name, values in choices.items()} for _ in range(90)]
    for row in rows:
        row |= {
            "num_frames": rng.randrange(30, 900),
            "created_at": f"2026-03-1{rng.randrange(4)} 23:30:00+00",
        }
    fill(db, rows)
    rows = [row for row in rows if row["lab"] != "zulu"]
    client = connect(db, token_for(db, "ada", rl2="viewer", eth="viewer"))
    query = {"task": ["packing, boxes", "juggle"], "where": "num_frames>=300"}
    long = [row for row in rows if row["num_frames"] >= 300]
    wanted = [row for row in long if row["task"] in query["task"]]

    for name, among in (("task", long), ("scene", wanted)):
        found = client.get(f"/api/facets/{name}", params=query).json()
        assert {one["value"]: one["count"] for one in found} == Counter(row[name] for row in among)
    page, ids = {"next": ""}, []
    while (
        page := client.get(
            "/api/episodes", params={**query, "limit": 7, "after": page["next"]}
        ).json()
    )["episodes"]:
        ids += [row["episode_hash"] for row in page["episodes"]]
        if not page["next"]:
            break
    selection = client.get("/api/selection", params=query).json()
    assert len(set(ids)) == selection["episodes"] == len(wanted)
    assert selection["hours"] == pytest.approx(sum(row["num_frames"] for row in wanted) / 108_000)
    (tmp_path / "pin.json").write_bytes(client.get("/api/pin", params=query).content)
    assert select(tmp_path / "pin.json", db=db).column("episode_hash").tolist() == ids
    assert db.count(
        yaml.safe_load(selection["config"])["filters"] | {"lab": ["rl2", "eth"]}
    ) == len(ids)

    board = client.get("/api/dashboard").json()
    assert {lab["lab"]: lab["episodes"] for lab in board["labs"]} == Counter(
        row["lab"] for row in rows
    )
    assert {c["category"]: c["episodes"] for c in board["categories"]} == Counter(
        TASKS[row["task"]] for row in rows
    )
    for day, count, scenes in zip(
        *map(board["growth"].get, ("day", "episodes", "scenes")), strict=True
    ):
        so_far = [row for row in rows if row["created_at"][:10] <= day]
        assert (count, scenes) == (len(so_far), len({row["scene"] for row in so_far}))
    for lab, series in zip(board["labs"], board["growth_by_lab"], strict=True):
        days = [row["created_at"][:10] for row in rows if row["lab"] == lab["lab"]]
        assert series["episodes"] == [sum(d <= day for d in days) for day in board["growth"]["day"]]
    near = client.get(f"/api/episodes/{ids[1]}/neighbours", params=query).json()
    assert near == {"previous": ids[0], "next": ids[2], "place": 2, "count": len(ids)}
    grid = board["matrix"]
    cell = [
        r["num_frames"]
        for r in rows
        if (r["operator"], r["scene"]) == (grid["demonstrators"][1], grid["scenes"][2])
    ]
    assert grid["hours"][1][2] == pytest.approx(sum(cell) / 108_000)
    add_episode(db, tmp_path, "said")
    laundry = next(
        c for c in client.get("/api/dashboard").json()["categories"] if c["category"] == "Laundry"
    )
    assert dict(laundry["verbs"]) == {"pick": 1, "fold": 1}


def test_bad_requests_get_a_message(db, connect, tmp_path):
    add_episode(db, tmp_path, "e1")
    client = connect(db, token_for(db, "ada", rl2="admin"))
    episode = (
        "frames/front_1/30",
        "frames/front_1/-1",
        "frames/%00/0",
        "signals/images.front_1",
        "signals/x",
    )
    queries = (
        "tsak=x",
        "where=((",
        "limit=0",
        "num_frames=many",
        "status=lost",
        "where=lab%3Da&lab=b",
    )
    for path in (
        *(f"episodes/e1/{p}" for p in episode),
        *(f"episodes?{q}" for q in queries),
        "episodes/%00",
        "facets/checksum",
    ):
        answer = client.get(f"/api/{path}")
        assert 400 <= answer.status_code < 500 and isinstance(answer.json()["detail"], str), path
    assert client.post("/api/publish?limit=1", json={"published": True}).status_code == 400


def test_uploads_are_limited_and_checked(embedded, connect, tmp_path):
    client = connect(embedded, token_for(embedded, "ada", rl2="contributor"))

    def offer(name, size):
        return client.post(
            "/api/uploads", json={"key": KEY, "video": {"name": name, "size": size, "details": {}}}
        )

    assert offer("a.mp4", uploads.MAX_BYTES + 1).status_code == 413
    assert offer("a.exe", 5).status_code == 400
    assert offer("a.mp4", 2 * uploads.PIECE_BYTES).is_success
    assert (
        client.put(f"/api/uploads/{KEY}/0", content=bytes(uploads.PIECE_BYTES + 1)).status_code
        == 413
    )
    assert (
        client.put(
            f"/api/uploads/{KEY}/0", content=iter([bytes(guard.MAX_BODY_BYTES + 1)])
        ).status_code
        == 413
    )
    escape = f"../../../../{tmp_path}/escaped.mp4"
    client.put(offer(escape, 5).json()["missing"][0]["url"], content=b"hello")
    assert offer(escape, 5).status_code == 422 and not list(tmp_path.iterdir())

    (recording,) = formats.discover([make_demo(tmp_path / "demo.hdf5")])
    claimed = RawFile(name="demo.hdf5", size=5, sha256="0" * 64)
    bundle = Bundle.of(recording, [claimed], Details()).model_dump(mode="json")
    client.put(f"/api/uploads/{KEY}/0", content=b"hello")
    for lie in ({"name": "../demo.hdf5"}, {"key": "private/operator.key"}, {}):
        files = [bundle["files"][0] | lie]
        answer = client.post(
            "/api/uploads", json={"key": KEY, "bundles": [bundle | {"files": files}]}
        )
        assert answer.status_code in (400, 422)
    assert embedded.count() == 0 and keys(embedded) == ["private/operator.key"]


def test_a_users_uploads_of_a_day_are_limited(db, samples, monkeypatch):
    video = (samples / "phone/rotated.mov").read_bytes()
    app = create_app(Site(db, limits=uploads.Limits(daily_bytes=2 * len(video))))
    ada, bo = (
        TestClient(
            app, headers={"Authorization": f"Bearer {token_for(db, name, rl2='contributor')}"}
        )
        for name in ("ada", "bo")
    )

    def offer(client, letter, more=0):
        said = {"name": "a.mov", "size": len(video) + more, "details": {}}
        return client.post("/api/uploads", json={"key": letter * 16, "video": said})

    first = f"/api/uploads/{'a' * 16}/0"
    assert ada.put(first, content=video).status_code == 413  # it was not offered
    assert offer(ada, "a").is_success and offer(ada, "b").is_success
    refused = offer(ada, "c")
    assert refused.status_code == 413 and "in 24 hours" in refused.text
    assert offer(ada, "b", 1).status_code == 413 and offer(bo, "c").is_success
    assert ada.put(first, content=video + b"more").status_code == 413
    assert ada.put(first, content=video).is_success and offer(ada, "a").json()["added"]
    assert ada.put(first, content=video).status_code == offer(ada, "c").status_code == 413
    monkeypatch.setattr(quotas, "_DAY", timedelta())
    assert offer(ada, "c").is_success


def test_a_withdrawal_takes_that_demonstrators_unfinished_uploads(db, connect, tmp_path):
    client = connect(db, token_for(db, "ada", rl2="contributor"))
    (recording,) = formats.discover([make_demo(tmp_path / "demo.hdf5")])
    claimed = RawFile(name="demo.hdf5", size=5, sha256="0" * 64)
    bundle = Bundle.of(recording, [claimed], Details(operator="BO")).model_dump(mode="json")
    video = {"name": "a.mp4", "size": 5}
    offers = {
        b"video": {"key": "a" * 16, "video": video | {"details": {"operator": "Bo"}}},
        b"robot": {"key": "b" * 16, "bundles": [bundle]},
        b"other": {"key": "c" * 16, "video": video | {"details": {"operator": "Cy"}}},
    }

    def held():
        return {db.stores.own.get(key) for key in keys(db, uploads.UPLOADS)} - {b""}

    for content, offer in offers.items():
        assert client.post("/api/uploads", json=offer).json()["missing"]
        client.put(f"/api/uploads/{offer['key']}/0", content=content)
    assert held() == set(offers)
    withdraw(db, operator="bo")
    assert held() == {b"other"}
    for content in (b"video", b"robot"):  # pieces that were on their way
        client.put(f"/api/uploads/{offers[content]['key']}/0", content=content)
        assert "has withdrawn" in client.post("/api/uploads", json=offers[content]).text
    assert held() == {b"other"}


def test_a_plain_folder_is_shown_and_never_changed(tmp_path, home):
    folder = tmp_path / "episodes"
    make_zarr(folder / "a.zarr", preview=True), make_zarr(folder / "b.zarr", 1, task="wave")
    before, site = tree(folder), folder_site(folder, home)
    client = TestClient(create_app(site), headers={"Authorization": f"Bearer {site.owner_token}"})
    assert [
        row["episode_hash"] for row in client.get("/api/episodes?search=wave").json()["episodes"]
    ] == ["b"]
    assert [client.get(f"/api/episodes/{id}/video").status_code for id in "ab"] == [200, 404]
    assert client.get("/api/episodes/b/findings").is_success
    assert client.patch("/api/episodes/a", json={}).status_code == 403
    (tmp_path / "pin.json").write_bytes(client.get("/api/pin?task=wave").content)
    assert select(tmp_path / "pin.json").open(0).id == "b" and tree(folder) == before
