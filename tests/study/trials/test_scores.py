import csv
import json
import random

import openpyxl
import pytest

from egoverse.db import access, results
from egoverse.errors import DataError
from egoverse.study.trials.key import key_path
from egoverse.study.trials.scores import read_scores
from egoverse.web.site import Site
from tests.study.trials.helpers import bagging, filled, make_key, save_rows
from tests.web.helpers import token_for

EMPTY = {"opened": None, "bagged": None}


@pytest.fixture
def sheet(tmp_path):
    return filled(tmp_path, make_key(), bagging)


@pytest.fixture
def score(cli, tmp_path):
    def run(rows, *options):
        said = cli("study", "score", save_rows(tmp_path / "copy.xlsx", rows), "--json", *options)
        return tuple(
            json.loads(said.stdout)[k] for k in ("added", "changed", "removed", "recorded")
        )

    return run


def test_each_score_reaches_its_method_and_start(db, cli, sheet):
    assert "co-trained" not in cli("study", "score", sheet[0]).output
    found = results.read(db)
    assert len({(r.method, r.start) for r in found}) == 80
    assert all(r.stages == bagging(r.method, r.start) and r.possible == 4 for r in found)


def test_scoring_again_adds_only_what_is_new(db, cli, sheet, score, tmp_path):
    rows = sheet[1]
    assert score(rows[:30] + [row | EMPTY for row in rows[30:]]) == (30, 0, 0, 30)
    assert score([row | EMPTY for row in rows[:30]] + rows[30:]) == (50, 0, 0, 80)
    assert score(rows) == (0, 0, 0, 80) and len(access.read_log(db, access.OWNER, 9)) == 2
    rows[0]["failure"] = "Wrong  Order"
    assert score(rows) == (0, 1, 0, 80) and results.read(db)[0].failure == "wrong order"

    corrected = [rows[0] | {"opened": 0}, *rows[1:70]]
    stale = save_rows(tmp_path / "stale.xlsx", corrected)
    assert "use --replace" in cli("study", "score", stale, status=1).output
    assert results.read(db)[0].stages["opened"] == 1
    assert score(corrected, "--replace") == (0, 1, 10, 70)
    assert score([row | EMPTY for row in rows[1:]], "--replace") == (0, 0, 70, 0)


@pytest.mark.parametrize(
    ("delimiter", "number"),
    [(",", "{}"), (";", "{},00"), ("\t", " {}.0 "), (",", "{},0"), (";", "'{}")],
)
def test_a_sorted_csv_of_any_locale_reads_as_the_workbook(sheet, tmp_path, delimiter, number):
    path, rows = sheet
    rows[3]["notes"] = 'slow; "très",\nlent'
    clean, columns = read_scores(save_rows(path, rows))[1], sorted(rows[0])
    random.Random(0).shuffle(rows)
    with (tmp_path / "a.csv").open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter)
        writer.writerows([["Table 1"], [name.title() for name in columns], []])
        for row in rows:
            writer.writerow(number.format(v) if type(v := row[c]) is int else v for c in columns)
    assert read_scores(tmp_path / "a.csv")[1] == clean and len(clean.results) == 80


def test_other_pages_titles_and_totals_are_passed_over(sheet, caplog):
    path, clean = sheet[0], read_scores(sheet[0])[1]
    book = openpyxl.load_workbook(path)
    book.active.append(["Total", *[None] * 6, 80, 120])
    book.active.insert_rows(1, 2)
    book.active["A1"] = "Table 1"
    book.create_sheet("Export Summary", 0).append(["This document was exported from Numbers."])
    book.save(path)
    assert read_scores(path)[1] == clean and "line 84 names no rollout" in caplog.text


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"bagged": 4}, "line 7: bagged is '4'"),
        ({"bagged": 0.5}, "whole number"),
        ({"bagged": -1}, "whole number"),
        ({"bagged": "yes"}, "whole number"),
        ({"opened": False}, "whole number"),
        ({"bagged": None}, "nothing for bagged"),
        ({**EMPTY, "failure": "dropped it"}, "nothing for opened, bagged"),
        ({"start": 9}, "only some columns sorted"),
        ({"policy": "Alfa"}, "only some columns sorted"),
        ({"rollout": None}, "not a rollout's id"),
    ],
)
def test_a_doubtful_row_records_nothing(embedded, cli, sheet, cells, message):
    path, rows = sheet
    rows[5] |= cells
    assert message in cli("study", "score", save_rows(path, rows), status=1).output
    assert not results.read(embedded)


def test_a_repeated_row_counts_once_unless_it_differs(sheet):
    path, rows = sheet
    assert len(read_scores(save_rows(path, [*rows, rows[0]]))[1].results) == 80
    with pytest.raises(DataError, match="appears twice"):
        read_scores(save_rows(path, [*rows, rows[0] | {"opened": "No"}]))


def test_success_follows_each_tasks_rule(tmp_path):
    for task, expected in (("cup_on_saucer", [0, 1, 1]), ("fold_clothes", [0, 0, 1])):
        key, points = make_key(task, methods=["m"]), {1: (1, 1, 0), 2: (1, 0, 1), 3: (1, 1, 1)}
        cells = {i: dict(zip(key.plan.protocol.points, p, strict=True)) for i, p in points.items()}
        path, _ = filled(tmp_path, key, lambda _, start, cells=cells: cells.get(start, {}))
        assert [result.score for result in read_scores(path)[1].results] == expected


def test_a_wrong_or_missing_key_or_file_is_named(cli, sheet, tmp_path):
    path, other = sheet[0], tmp_path / "other.json"
    moved = key_path(path.stem).rename(tmp_path / "moved.json")
    make_key().save(other)
    (tmp_path / "a.numbers").touch()
    (tmp_path / "cut.xlsx").write_bytes(path.read_bytes()[:999])
    for arguments, message in [
        ([path], "name it with --key"),
        ([path, "--key", other], "with its own key"),
        ([path, "--key", path], "not a trial sheet's key"),
        ([tmp_path / "a.numbers"], "Export To"),
        ([tmp_path / "cut.xlsx"], "cannot be read as a workbook"),
    ]:
        assert message in cli("study", "score", *arguments, status=1).output
    cli("study", "score", path, "--key", moved)


def test_a_server_keeps_results_within_their_lab(db, serve, connect, cli, sheet, monkeypatch):
    roles = {"ada": {"rl2": "contributor"}, "vic": {"rl2": "viewer"}, "eve": {"eth": "admin"}}
    tokens = {name: token_for(db, name, **labs) for name, labs in roles.items()}
    monkeypatch.setenv("EGOVERSE_URL", serve(Site(db)).url)

    def run(name, *arguments, status=0):
        monkeypatch.setenv("EGOVERSE_TOKEN", tokens[name])
        return cli("study", *arguments, status=status).output

    assert "80 added" in run("ada", "score", sheet[0])
    assert "nothing new" in run("ada", "score", sheet[0])
    for name in ("vic", "eve"):
        assert "needs the role contributor" in run(name, "score", sheet[0], "--replace", status=1)
    assert "co-trained is better" in run("vic", "report")
    assert "no results that you may see" in run("eve", "report", status=1)

    own = {"lab": "eth", "sheet": sheet[0].stem, "results": []}
    answer = connect(db, tokens["eve"]).post("/api/results?replace=true", json=own)
    assert answer.json()["removed"] == 0 and len(results.read(db)) == 80
    assert access.read_log(db, access.OWNER, 1)[0]["author"] == "ada"
    assert "80 removed" in run(
        "ada", "score", save_rows(sheet[0], [sheet[1][0] | EMPTY]), "--replace"
    )
