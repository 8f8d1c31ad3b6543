import json
import random

import pytest

from egoverse.db import add, select, sync
from egoverse.db.egodb import OPERATOR_KEY
from egoverse.db.filters import parse_where
from egoverse.errors import UsageError
from tests.db.helpers import fill, ids, make_zarr

SEGMENTS = json.dumps([{"label": "Pick up the 100% cup", "start_seconds": 0, "end_seconds": 1}])
ROWS = [
    {
        "task": "fold_clothes",
        "embodiment": "aria_bimanual",
        "objects": '{"pink cup",bag}',
        "num_frames": 100,
    },
    {
        "task": "cup_on_saucer",
        "lab": "eth",
        "rig_name": "mecka",
        "objects": "cup",
        "segments": SEGMENTS,
    },
    {
        "task": "Café, Größe",
        "embodiment": "eva_right_arm",
        "created_at": "2026-03-14 23:30:00-02:00",
    },
    {
        "task": "x'; DROP TABLE episodes; --",
        "lab": "eth",
        "num_frames": 900,
        "scene": "1",
        "task_description": "Lift\nthe cup",
    },
    {"is_eval": True},
    {"is_deleted": True},
    {"zarr_processed_path": ""},
]
CASES = {
    (): [0, 1, 2, 3],
    ("lab=eth",): [1, 3],
    ("lab=eth,rl2", "num_frames>100"): [1, 2, 3],
    ("lab=eth", "lab=nowhere"): [1, 3],
    ("lab!=eth",): [0, 2],
    ("num_frames=100..300",): [0, 1, 2],
    ("num_frames>=300", "num_frames<900"): [1, 2],
    ("duration_s=20..",): [3],
    ("embodiment=human",): [0, 1, 3],
    ("embodiment=ARIA_bimanual",): [0],
    ("robot_name=eva",): [2],
    ("objects=cup",): [1],
    ("objects=Pink Cup",): [0],
    ("search=cup",): [0, 1, 3],
    ("search=saucer CUP",): [1],
    ("search=GRÖSSE",): [2],
    ("annotation=the 100% cup",): [1],
    ("task=Cafe\u0301, Größe",): [2],
    ("task=x'; DROP TABLE episodes; --",): [3],
    ("task~_on_",): [1],
    ("task~on_",): [1],
    ("task~CAFÉ",): [2],
    ("task~CUP",): [1],
    ("task_description~cup",): [3],
    ("scene~1",): [3],
    ("objects~up",): [0, 1],
    ("objects~a",): [0],
    ("lab~T",): [1, 3],
    ("lab~L2", "is_deleted=true"): [5],
    ("episode_hash~003",): [3],
    ("zarr_processed_path~/E0001",): [1],
    ("objects=",): [2, 3],
    ("annotation=",): [0, 2, 3],
    ("annotation!=",): [1],
    ("scene=1",): [3],
    ("scene=",): [0, 1, 2],
    ("created_at=2026-03-15",): [2],
    ("is_eval=true",): [4],
    ("is_eval=true,false", "lab=rl2"): [0, 2, 4],
    ("is_deleted=yes",): [5],
    ("teleports!=3", "lab=eth"): [1, 3],
}
ERRORS = [
    ({"tsak": "fold"}, "nearest columns are 'task'"),
    ({"task": "fold_cloths"}, "nearest values of task are 'fold_clothes'"),
    ({"task": "fold_clothes", "lab": "eth"}, "with the other filters.*'rl2'"),
    ({"task": "fold"}, "left out unless a filter asks.*is_eval"),
    ({"task": []}, "no episode matches"),
    ({"annotation": "pick%cup"}, "pick up the 100% cup"),
    ({"objects": {"contains": "cup bag"}}, "no episode matches"),
    ({"objects": {"contains": "p%c"}}, "no episode matches"),
    ({"lab": {"contains": "e_h"}}, "no episode matches"),
    ({"scene": {"contains": "cup"}}, "no episode matches"),
    ({"objects": "pink"}, "nearest are 'pink cup'"),
    ({"num_frames": {"min": 1000}}, "runs from 100 to 900"),
    ({"left_tracked": {"min": 0.5}}, "was not measured"),
    ({"num_frames": "many"}, "must be a number"),
    ({"num_frames": 1e300}, "no episode matches"),
    ({"num_frames": {"minimum": 1}}, "unknown comparison.*'min'"),
    ({"is_eval": "maybe"}, "true or false"),
    ({"scene": 1.10}, "in quotes"),
    ({"scene": False}, "must be text"),
    ({"task": [["nested"]]}, "must be text"),
    ({"status": "unprocessed"}, "no files to read"),
    ({"lab": list(map(str, range(40_000)))}, "limit of 20,000"),
    ("lab=rl2", "must map columns"),
]


def test_conditions_select_the_same_episodes_on_either_database(db):
    fill(db, ROWS)
    for conditions, expected in CASES.items():
        assert ids(select(db, parse_where(conditions))) == [f"e{n:04d}" for n in expected], (
            conditions
        )


@pytest.mark.parametrize("few", [0, 2000])
def test_a_page_holds_what_a_listing_does(db, monkeypatch, few):
    monkeypatch.setattr("egoverse.db.searching._FEW", few)
    fill(db, ROWS)
    for filters in map(parse_where, [*CASES, ("search!=absent",), ("search=absent",)]):
        assert list(db.rows(filters, limit=100)) == list(db.rows(filters)), filters


def test_a_bad_or_empty_filter_says_why(db):
    with pytest.raises(UsageError, match="egoverse add"):
        select(db)
    fill(db, ROWS)
    for filters, message in ERRORS:
        with pytest.raises(UsageError, match=message):
            select(db, filters)


def test_pages_and_counts_agree_with_python(db, monkeypatch):
    monkeypatch.setattr("egoverse.db.egodb._NEARBY", 20)
    rng = random.Random(0)
    rows = [
        {
            "episode_hash": f"{rng.choice('aZé_9')}{n}",
            "lab": rng.choice("aaaaaaabbc"),
            "num_frames": rng.randint(1, 99),
        }
        for n in range(300)
    ]
    fill(db, rows)
    for _ in range(12):
        labs, least = rng.sample("abc", rng.randint(1, 2)), rng.randint(0, 90)
        filters = {"lab": labs, "num_frames": {"min": least}}
        expected = sorted(
            r["episode_hash"] for r in rows if r["lab"] in labs and r["num_frames"] >= least
        )
        paged = []
        while page := list(db.rows(filters, limit=7, after=paged[-1] if paged else "")):
            paged += [row["episode_hash"] for row in page]
        assert paged == [row["episode_hash"] for row in db.rows(filters)] == expected
        assert db.count(filters) == len(expected)


def test_ls(cli, embedded):
    assert json.loads(cli("ls", "--json").stdout) == []
    fill(embedded, [*ROWS, {"task": "\x1b[31mred"}])
    assert cli("ls", "--count").stdout == "7\n"
    assert "\x1b" not in cli("ls").stdout
    [row] = json.loads(cli("ls", "--json", "--where", "objects=bag").stdout)
    assert (row["objects"], row["embodiment"]) == (["pink cup", "bag"], "human_bimanual")
    assert "2 of 7 episodes; continue with --after e0001" in cli("ls", "--limit", 2).stderr
    empty = cli("ls", "--count", "--where", "lab=ETH")
    assert empty.stdout == "0\n" and "'eth'" in empty.stderr
    assert "such as lab=rl2" in cli("ls", "--where", "lab", status=1).stderr
    assert "'task'" in cli("ls", "--columns", "tsk", status=1).stderr


def test_a_rows_own_time_finds_it(db, tmp_path):
    add(make_zarr(tmp_path / "a.zarr"))
    assert ids(select(db, {"created_at": db.row("a")["created_at"]})) == ["a"]


def test_a_folder_answers_as_the_catalog_does_or_refuses(embedded, tmp_path):
    for seed, won in enumerate((True, False)):
        make_zarr(tmp_path / f"in/{won}.zarr", seed, is_eval=True, extra={"eval_success": won})
    add(tmp_path / "in")
    sync(rollouts := select(None, {"is_eval": True}), tmp_path / "to")
    assert ids(select(tmp_path / "to")) == ids(rollouts)
    for source in (None, tmp_path / "in", tmp_path / "to"):
        assert ids(select(source, {"is_eval": True, "eval_success": True})) == ["True"]
    for filters in ({"created_at": {"min": "2020-01-01"}}, {"teleports": {"not": 3}}):
        assert len(select(tmp_path / "to", filters)) == 2
        for source in (tmp_path / "in", select(tmp_path / "in", {"is_eval": True})):
            with pytest.raises(UsageError, match="is from no catalog"):
                select(source, filters)


def test_a_name_that_cannot_be_hashed_is_not_left_in(embedded, tmp_path):
    for seed, name in enumerate(("Ada", "Bo")):
        add(make_zarr(tmp_path / f"{seed}.zarr", seed), operator=name)
    sync(embedded, to := tmp_path / "to")
    assert ids(select(to, {"operator": {"not": "Ada"}})) == ["1"]
    hashed = embedded.hash_operator("Ada")
    embedded.stores.own.delete([OPERATOR_KEY])
    for source in (None, to, select()):
        with pytest.raises(UsageError, match="cannot leave out the demonstrator 'Ada'"):
            select(source, {"operator": {"not": "Ada"}})
        assert ids(select(source, {"operator": {"not": hashed}})) == ["1"]
