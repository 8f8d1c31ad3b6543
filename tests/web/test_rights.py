"""Nobody sees or changes more than their roles allow, by any route."""

import re

import pytest
import sqlalchemy as sa

from egoverse.db import access, add, facets, tables
from egoverse.db.withdrawing import withdraw
from egoverse.episode import Span
from egoverse.web.app import PAGES
from tests.db.helpers import make_bad_demo, tree
from tests.web.helpers import add_episode, token_for

HIDDEN = "hidden-1"
FACETS = (*facets.COLUMNS, "quality")


@pytest.fixture
def labs(db, tmp_path):
    """Everything about the lab `zulu` contains that word."""
    said = {name: f"zulu {name}" for name in ("task", "scene", "license", "task_description")}
    add_episode(db, tmp_path, HIDDEN, 1, spans=[Span("zulu span", 0, 9)], lab="zulu", **said)
    add(make_bad_demo(tmp_path / "zulu.hdf5"), db, lab="zulu")
    add_episode(db, tmp_path, "ours-1", 2, lab="eth", operator="Ada", scene="kitchen")
    return db


def requests_for(client, db, token_id=""):
    """A valid request to each route that the application has, aimed at the hidden episode."""
    path = db.row(HIDDEN)["zarr_processed_path"]
    question, ids = {"filters": {}}, {"ids": [row["episode_hash"] for row in db.rows()]}
    video = {"name": "a.mp4", "size": 9, "details": {"lab": "zulu"}}
    bodies = {
        **dict.fromkeys(("/api/search", "/api/count", "/api/pin"), question),
        **dict.fromkeys(("/api/excerpt", "/api/outcomes"), ids),
        "/api/alias": {"name": "Ada"},
        "/api/publish": {"published": True},
        "/api/episodes/{id}": {"fields": {"task": {"old": "zulu task", "new": "mine"}}},
        "/api/uploads": {"key": "a" * 16, "video": video},
        "/api/uploads/{key}/{index}": {},
        "/api/roles": {"user_name": "eve", "lab": "zulu", "role": "admin"},
        "/api/tokens": {"user_name": "zed"},
        "/api/results": {"lab": "zulu", "sheet": "s", "results": []},
        "/api/login": {"token": "ego_wrong"},
    }
    queries = {
        "file": {"key": f"{path}/zarr.json"},
        "files": {"key": path},
        "publish": {"lab": "zulu"},
    }
    for route, methods in client.app.openapi()["paths"].items():
        id = token_id if "tokens" in route else HIDDEN
        key = "a" * 16 if "uploads" in route else "obs_head_pose"
        for method in methods:
            for name in FACETS if "{name}" in route else ("",):
                url = route.format(id=id, name=name, camera="front_1", frame=0, key=key, index=0)
                body = bodies[route] if method in ("post", "put", "patch") else None
                yield (
                    method,
                    route,
                    {"url": url, "json": body, "params": queries.get(route.split("/")[-1])},
                )
    yield "get", "", {"url": "/api/openapi.json"}


def snapshot(db):
    return [db.catalog.rows(table.select()) for table in tables.schema.sorted_tables]


def test_every_route_refuses_strangers_and_hides_another_lab(labs, connect):
    member, outsider = token_for(labs, "zed", zulu="admin"), token_for(labs, "eve", eth="admin")
    (members_id,) = [
        t["id"] for t in access.list_tokens(labs, access.OWNER) if t["user_name"] == "zed"
    ]
    revoked = access.issue_token(labs, access.OWNER, "zed")
    assert connect(labs, revoked["token"]).get("/api/me").json()["roles"] == {"zulu": "admin"}
    access.revoke_token(labs, access.OWNER, revoked["id"])
    every, before = list(requests_for(connect(labs), labs, members_id)), snapshot(labs)
    assert len(every) > 35

    for client in (connect(labs), connect(labs, "ego_guess"), connect(labs, revoked["token"])):
        for method, _, request in every:
            assert client.request(method, **request).status_code == 401, request
        assert {client.get(page.format(id=HIDDEN)).status_code for page in PAGES} == {401}

    client = connect(labs, outsider)
    for method, route, request in every:
        answer = client.request(method, **request)
        if "{id}" in route:
            assert answer.status_code == 404, request
        elif answer.is_success and route:
            assert not re.search("zulu|zed|hidden|fail", answer.text), request
    assert snapshot(labs) == before

    client = connect(labs, member)  # so those refusals were about rights, not about bad requests
    for method, route, request in sorted(every, key=lambda request: request[0] == "delete")[:-1]:
        if not route.endswith("login"):
            assert client.request(method, **request).status_code < 400, request


def test_counts_and_hints_follow_publication_and_withdrawal(labs, connect):
    eve = connect(labs, token_for(labs, "eve", eth="viewer"))
    zed = connect(labs, token_for(labs, "zed", zulu="admin"))

    def seen():
        lists = [row["episode_hash"] for row in eve.get("/api/episodes").json()["episodes"]]
        counted = sum(value["count"] for value in eve.get("/api/facets/lab").json())
        assert counted == eve.get("/api/dashboard").json()["totals"]["episodes"] == len(lists)
        assert eve.get(f"/api/episodes/{HIDDEN}/video").is_success == (HIDDEN in lists)
        return lists

    assert seen() == ["ours-1"]
    for name in ("task", "annotation", "search", "episode_hash", "lab"):
        hint = eve.post("/api/count", json={"filters": {name: "zul"}}).json()
        assert (
            not hint["count"] and "zulu" not in hint["why_none"] and HIDDEN not in hint["why_none"]
        )
    assert eve.post("/api/publish", json={"published": True}).status_code == 403
    assert zed.post("/api/publish", json={"published": True}).json() == {"changed": 2}
    assert zed.post("/api/publish?status=failed", json={"published": False}).json() == {
        "changed": 1
    }
    assert seen() == [HIDDEN, "ours-1"] and not labs.row("ours-1")["published"]
    assert eve.get("/api/queue").json()["jobs"] == {} != zed.get("/api/queue").json()["jobs"]
    change = {"fields": {"task": {"old": "zulu task", "new": "x"}}}
    assert eve.patch(f"/api/episodes/{HIDDEN}", json=change).status_code == 403
    withdraw(labs, [HIDDEN])
    assert seen() == ["ours-1"]


def test_a_file_key_cannot_leave_its_episode(labs, connect):
    client = connect(labs, token_for(labs, "eve", eth="viewer"))
    ours, theirs = (labs.row(id)["zarr_processed_path"] for id in ("ours-1", HIDDEN))

    def status(key):
        return client.get("/api/episodes/ours-1/file", params={"key": key}).status_code

    assert status(f"{ours}/zarr.json") in (200, 307)
    outside = (
        "private/operator.key",
        f"{theirs}/zarr.json",
        f"{ours}/../../../../{theirs}/zarr.json",
    )
    assert {status(key) for key in (*outside, str(labs.home / "catalog.sqlite"))} <= {404, 422}


def test_a_labs_admin_cannot_reach_further_through_a_members_token(embedded, connect):
    admin = connect(embedded, token_for(embedded, "ann", eth="admin"))
    own = token_for(embedded, "bo", eth="viewer", zulu="admin")
    lent = connect(embedded, admin.post("/api/tokens", json={"user_name": "bo"}).json()["token"])
    again = connect(embedded, lent.post("/api/tokens", json={"user_name": "bo"}).json()["token"])
    assert (
        lent.get("/api/me").json()["roles"]
        == again.get("/api/me").json()["roles"]
        == {"eth": "viewer"}
    )
    assert (
        admin.put("/api/roles", json={"user_name": "ann", "lab": "*", "role": "admin"}).status_code
        == 403
    )
    for client in (lent, admin):
        for token in client.get("/api/tokens").json():
            assert token["labs"] == ["eth"]
    assert connect(embedded, own).get("/api/me").json()["roles"] == {
        "eth": "viewer",
        "zulu": "admin",
    }


def test_the_commands_keep_only_hashes_and_log_each_change(cli, embedded, connect, home):
    assert "give that name a role" in cli("token", "create", "ada", status=1).stderr
    cli("user", "add", "ada", "--lab", "rl2", "--role", "contributor")
    token = cli("token", "create", "ada", "--label", "phone").stdout.strip()
    assert not any(token.encode() in data for data in tree(home).values())
    client = connect(embedded, token)
    assert client.get("/api/me").json()["roles"] == {"rl2": "contributor"}
    assert "phone" in cli("token", "ls").stdout and "contributor" in cli("user", "ls").stdout
    cli("user", "remove", "ada", "--lab", "rl2")
    cli("user", "add", "ada", "--lab", "rl2")  # another person of that name gets no old token
    assert client.get("/api/me").status_code == 401
    actions = [
        row[0].split()[0] for row in embedded.catalog.rows(sa.select(tables.changes.c.action))
    ]
    assert (
        actions == ["made", "issued", "removed", "made"] and "removed" in cli("user", "log").stdout
    )


def test_a_name_may_be_in_any_script_but_holds_no_control_codes(cli):
    for name in ("علی\u200cمحمد", "山田\u3000花子"):
        cli("user", "add", name, "--lab", "rl2")
        assert cli("token", "create", name).stdout.startswith("ego_")
    for name in ("a\x1b[2J", "\u200c"):
        assert "printable" in cli("user", "add", name, "--lab", "rl2", status=1).stderr


def test_a_cookie_changes_nothing_from_another_page(embedded, connect):
    client = connect(embedded)
    link = client.get("/login", params={"token": token_for(embedded, "ann", eth="admin")})
    assert link.status_code == 303 and "httponly" in link.headers["set-cookie"].lower()
    page = client.get("/")
    assert (
        page.status_code == 200 and "default-src 'none'" in page.headers["content-security-policy"]
    )
    assert client.post("/api/publish", json={"published": True}).status_code == 403
    assert client.post(
        "/api/publish", json={"published": True}, headers={"X-Egoverse": "1"}
    ).is_success
