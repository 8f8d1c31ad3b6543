"""Whatever a request holds, it is served or refused with a message."""

import hashlib
import json
import os
import random
from urllib.parse import quote

import pytest

from egoverse import formats
from egoverse.db.daemon import run_pass
from egoverse.db.fsck import fsck
from tests.db.helpers import make_demo
from tests.web.helpers import add_episode, token_for

SHARE = float(os.environ.get("FUZZ_SHARE", "0.06"))
"""Of all the requests, how many are sent. Set it to 1 after changing a route."""
WORDS = ["", "\0", "..", "/a/../../b", "é" * 300, "'; --", "-1", "9" * 30, "nan", "1e999"]
WORDS += ["0001-01-01T00:00:00+23:00", "*"]
VALUES = [*WORDS, "\ud800", None, True, -1, 2**31, 10**400, float("nan"), [], {}, [[0]], {"a": {}}]
VALUES += [json.loads("[" * 400 + "]" * 400)]
RANGES = ["bytes=", "bytes=5-1", "bytes=-0", "bytes=1-2,1-2", f"bytes={'9' * 5000}-", "bytes=²-"]


@pytest.fixture
def client(db, connect, tmp_path):
    add_episode(db, tmp_path, "e1")
    return connect(db, token_for(db, "ada", **{"*": "admin"}))


def each_changed(value):
    """Copies in which one part, or the whole, is replaced."""
    yield from VALUES
    for key, part in value.items() if isinstance(value, dict) else ():
        yield from ({**value, key: other} for other in each_changed(part))
    if isinstance(value, list) and value:
        yield from ([other] for other in each_changed(value[0]))
        yield 2 * value


def some(cases):
    rng = random.Random(0)
    return [case for case in cases if rng.random() < SHARE]


def send(client, method, url, body=None, **headers):
    content = body if isinstance(body, bytes | None) else json.dumps(body)
    headers["Content-Type"] = "application/json"
    answer = client.request(method, url, content=content, headers=headers)
    assert answer.status_code < 500, answer.text
    assert answer.status_code < 400 or "Range" in headers or answer.json()["detail"].strip()
    return answer


def test_odd_bodies(client):
    span = {"text": "fold it", "start": 10, "end": 24}
    fields = {name: {"old": "", "new": "x"} for name in ("scene", "operator", "review")}
    fields |= {"review": {"old": "", "new": "accepted"}, "objects": {"old": [], "new": ["cup"]}}
    filters = {"task": ["a"], "num_frames": {"min": 1}, "created_at": {"max": "2030-01-01"}}
    details = {"lab": "rl2", "objects": ["cup"], "operator": "Bo", "eval_score": 1}
    video = {"name": "a.mp4", "size": 9, "details": details, "settings": {"focal_px": 500}}
    routes = {
        "POST /api/search": {"filters": filters | {"annotation": "a"}, "limit": 1, "after": ""},
        "POST /api/count": {"filters": filters},
        "POST /api/pin": {"filters": {"lab": "rl2"}},
        "POST /api/excerpt": {"ids": ["e1"]},
        "POST /api/outcomes": {"ids": ["e1"]},
        "POST /api/alias": {"name": "Bo"},
        "POST /api/publish": {"published": True},
        "PATCH /api/episodes/e1": {"spans": [{"old": span, "new": span}]},
        "PATCH /api/episodes/e1?": {"fields": fields},
        "POST /api/uploads": {"key": "a" * 16, "video": video},
        "PUT /api/roles": {"user_name": "bo", "lab": "eth", "role": "admin"},
        "POST /api/tokens": {"user_name": "ada", "label": "x"},
        "POST /api/results": {"lab": "rl2", "sheet": "s", "results": []},
        "POST /api/login": {"token": "ego_wrong"},
    }
    for route, good in routes.items():
        broken = b"", b"{", b"\xff\xfe", b"[" * 100_000, b"9" * 5000
        for body in some([*each_changed(good), *broken]):
            send(client, *route.split(), body)
    assert client.get("/api/episodes/e1").json()["content"]["frames"] == 30


def test_a_large_body_is_not_parsed_for_a_stranger_or_past_the_limit(embedded, connect):
    stranger, member = (
        connect(embedded, "ego_guess"),
        connect(embedded, token_for(embedded, "ada", rl2="admin")),
    )
    assert send(stranger, "POST", "/api/count", b"x" * 5000).status_code == 401
    assert send(member, "POST", "/api/count", b"x" * 5000).status_code == 400
    assert send(member, "POST", "/api/count", b"[" + b"[]," * 300_000).status_code == 413
    refused = send(member, "POST", "/api/uploads", {"key": "a" * 16, "bundles": [0] * 99})
    assert "bundles.0" in refused.text and "bundles.1" not in refused.text


def test_odd_addresses_and_ranges(client, db):
    key, cases = db.row("e1")["zarr_processed_path"], []
    good = {"id": "e1", "name": "task", "camera": "front_1", "frame": 0, "index": 0}
    for route, methods in client.app.openapi()["paths"].items():
        values = good | {"key": "a" * 16 if "uploads" in route else "obs_head_pose"}
        for method, described in methods.items():
            asked = [(p["name"], p["in"]) for p in described.get("parameters", ())]
            if ("where", "query") in asked:
                asked += [(name, "query") for name in ("task", "num_frames", "created_at", "tsak")]
            for (name, place), word in ((one, word) for one in asked for word in WORDS):
                text = quote(f"{key}/{word}" if (name, place) == ("key", "query") else word, "")
                url = route.format(**values | {name: text} if place == "path" else values)
                cases.append((method, f"{url}?{name}={text}" if place == "query" else url))
    for case in some(cases):
        send(client, *case)
    for wanted in RANGES:
        for part in ("video", f"file?key={key}/zarr.json"):
            send(client, "GET", f"/api/episodes/e1/{part}", Range=wanted.encode("latin-1"))
    whole = client.get("/api/episodes/e1/video").content
    for wanted, part in {"3-9": whole[3:10], "9-": whole[9:], "-9": whole[-9:]}.items():
        answer = client.get("/api/episodes/e1/video", headers={"Range": f"bytes={wanted}"})
        assert (answer.status_code, answer.content) == (206, part)


def test_odd_bundles_leave_the_catalog_and_the_worker_whole(db, connect, tmp_path):
    client = connect(db, token_for(db, "ada", rl2="contributor"))
    (found,) = formats.discover([make_demo(tmp_path / "demo.hdf5")])
    demo = found.path.read_bytes()
    extra = {"embodiment": "eva_bimanual", "eval_score": 1, "tags": ["a"], "robot_name": "r"}
    metadata = {"task": "t", "lab": "rl2", "operator": "Bo", "objects": ["cup"], "extra": extra}
    good = {"format": "robot_hdf5", "part": "", "options": "OPTIONS", "id": "", "given": ["task"]}
    good |= {"recorded_at": "2026-01-02T03:04:05Z", "embodiment": "", "metadata": metadata}
    good["files"] = [{"name": "demo.hdf5", "size": "SIZE", "sha256": "SUM"}]
    for number, bundle in enumerate([good, *some(each_changed(good))]):
        data = demo + b"%5d" % number
        text = json.dumps({"key": f"{number:016}", "bundles": [bundle]})
        body = text.replace('"SIZE"', str(len(data))).replace(
            '"OPTIONS"', json.dumps(found.options)
        )
        body = body.replace("SUM", hashlib.sha256(data).hexdigest()).encode()
        answer = send(client, "POST", "/api/uploads", body)
        if answer.is_success and answer.json()["missing"]:
            send(client, "PUT", f"/api/uploads/{number:016}/0", data)
            send(client, "POST", "/api/uploads", body)
    states = run_pass(db)
    for route in ("episodes?limit=2000", "dashboard", "queue", "pin"):
        send(client, "GET", f"/api/{route}")
    assert states["done"] and states.keys() <= {"done", "failed"}
    assert {problem.kind for problem in fsck(db)} <= {"orphan"}
