"""Counts come from arrays in the server's memory. The database is their oracle."""

import json
import random
import sqlite3
from collections import Counter
from contextlib import closing

import pytest

from egoverse.db import EgoDB, access, composition, facets, queue, records, row_arrays
from egoverse.db.census import Census
from egoverse.db.filters import LISTED, USABLE, parse_where
from egoverse.db.views import View
from egoverse.db.withdrawing import withdraw
from tests.db.helpers import fill
from tests.db.test_filters import CASES, ROWS
from tests.web.helpers import add_episode, token_for

CONDITIONS = (
    *(condition for case in CASES for condition in case),
    *("left_tracked>=0.9", "left_tracked!=0.9", "teleports<1", "jitter_mm>2", "review!=rejected"),
    *("published=true", "published!=true", "lab>eth", "embodiment!=aria", "episode_hash=e0003"),
)


def test_any_filter_counts_the_rows_that_it_lists(db, monkeypatch):
    monkeypatch.setattr(row_arrays, "_NEARBY", 5)
    rng, census = random.Random(0), Census(db)
    view = View(db, access.User("ada", {"rl2": "viewer"}))
    assert composition.composition(census.seen_by(view), {})["labs"] == []
    rows = []
    for turn in range(4):  # new ids fall between the old ones, and are longer
        ids = (f"e{n:04d}{'é' * turn}" for n in range(12))
        fill(db, new := [{**rng.choice(ROWS), "episode_hash": id} for id in ids])
        rows += new
        for row in rng.sample(rows, 10):
            values = {
                "published": rng.random() < 0.5,
                "review": rng.choice(["", "rejected"]),
                "left_tracked": rng.choice([None, 0.3 * 3, 0.9, 1]),
                "teleports": rng.choice([None, 0, 3]),
                "jitter_mm": rng.choice([None, 1, 3]),
            }
            db.catalog.write(lambda c, id=row["episode_hash"], v=values: records.update(c, id, **v))
        seen = census.seen_by(view)
        assert facets.states(seen) == queue.status(view)["episodes"]
        for conditions in ([], *([one] for one in CONDITIONS), *CASES):
            filters = parse_where(conditions)
            found = seen.rows.columns["episode_hash"][seen.matching(filters, LISTED)]
            listed = [row["episode_hash"].encode() for row in view.rows(filters)]
            assert found.tolist() == listed, conditions
            after = rng.choice(["", "e0003", "e0005é", "e0007" + "z" * 30])
            assert seen.page(filters, 4, after)[0] == list(view.rows(filters, limit=4, after=after))
            assert facets.measure(seen, filters)["episodes"] == view.count({**USABLE, **filters})


def test_counts_follow_at_once_what_another_process_changes(db, connect, tmp_path):
    fill(db, [{"lab": "rl2"}, {"lab": "eth", "task": "stir"}, {"lab": "eth", "task": "stir"}])
    ada = connect(db, token_for(db, "ada", rl2="viewer"))

    def tasks(**filters):
        listed = ada.get("/api/episodes", params=filters).json()["episodes"]
        counted = {
            v["value"]: v["count"] for v in ada.get("/api/facets/task", params=filters).json()
        }
        assert counted == Counter(row["task"] for row in listed)
        board = ada.get("/api/dashboard", params=filters).json()
        assert ada.get("/api/selection", params=filters).json()["listed"] == len(listed)
        assert board["totals"].get("episodes", 0) == len(listed)
        return counted

    with closing(EgoDB()) as other:
        bo = connect(other, token_for(other, "bo", eth="admin"))
        assert (tasks(), tasks(search="stir")) == ({"fold": 1}, {})
        bo.post("/api/publish", json={"published": True})
        assert (tasks(), tasks(search="stir")) == ({"fold": 1, "stir": 2}, {"stir": 2})
        bo.patch("/api/episodes/e0001", json={"fields": {"task": {"old": "stir", "new": "mix"}}})
        assert (tasks(), tasks(search="stir")) == ({"fold": 1, "stir": 1, "mix": 1}, {"stir": 1})
        bo.post("/api/publish", json={"published": False})
        withdraw(other, ["e0000"])
        add_episode(other, tmp_path, "new", task="wave")
        assert tasks() == {"wave": 1}
        access.set_role(other, access.OWNER, "ada", "eth", "viewer")
        access.set_role(other, access.OWNER, "ada", "rl2", None)
        assert tasks() == {"stir": 1, "mix": 1}


def test_counts_follow_a_restored_backup(embedded, home):
    census, view = Census(embedded), View(embedded, access.OWNER)
    fill(embedded, [{}])
    with closing(sqlite3.connect(home / "catalog.sqlite")) as live:
        live.backup(backup := sqlite3.connect(":memory:"))
        fill(embedded, [{}, {}])
        assert facets.states(census.seen_by(view)) == {"ready": 2}
        backup.backup(live)
    assert facets.states(census.seen_by(view)) == {"ready": 1}


def test_verbs_and_distinct_values(embedded, connect):
    def said(*labels):
        return json.dumps([{"label": x, "start_seconds": 0, "end_seconds": 1} for x in labels])

    both = said("The left hand picks up a sock", "2. Then fold_it", "the", "thenceforth wait")
    rows = [
        {"task": "fold_socks", "segments": both, "scene": "attic"},
        {"task": "fold_socks", "segments": both, "lab": "eth", "scene": "attic"},
        {"task": "iron_shirts", "segments": said("Fold it", "fold it", "fold a sleeve")},
        {"task": "", "segments": said("stir"), "scene": "cellar"},
    ]
    fill(embedded, rows)
    client = connect(embedded, token_for(embedded, "ada", **{"*": "viewer"}))
    board = client.get("/api/dashboard").json()
    assert [(c["category"], c["tasks"], c["verbs"]) for c in board["categories"]] == [
        ("Laundry", 2, [["fold", 4], ["picks", 2], ["thenceforth", 2]]),
        ("Other", 0, [["stir", 1]]),
    ]
    assert [(lab["lab"], lab["tasks"], lab["scenes"]) for lab in board["labs"]] == [
        ("rl2", 2, 2),
        ("eth", 1, 1),
    ]
    assert board["totals"]["hours"] == pytest.approx(40 / 3600)
    found = client.get("/api/facets/task?containing=FOLD so").json()
    assert found == [{"value": "fold_socks", "count": 2}]
