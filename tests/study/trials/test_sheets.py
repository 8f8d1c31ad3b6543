"""The counts and rules here are read from the paper's appendix J, not from the protocol files."""

import json
import re
import zipfile
from collections import Counter
from pathlib import Path

import openpyxl
import pytest
from scipy import stats

from egoverse.errors import UsageError
from egoverse.study.trials.key import Key
from egoverse.study.trials.protocol import load_protocol
from egoverse.study.trials.sheet import write_sheet
from tests.study.trials.helpers import SEEN, UNSEEN, make_key, read_rows

SHEET = ("study", "sheet", "fold-clothes", "--lab", "rl2", "--robot", "A", "--seen", "red")
SHEET += ("--seen", "blue", "--unseen", "grey", "--method", "baseline", "--method", "cotrained")
seeds = pytest.mark.parametrize("seed", range(3))


def domains(task, seed, **choices):
    starts = make_key(task, seed=seed, **choices).starts
    assert [s.domain for s in starts] == ["in_domain"] * 20 + ["out_of_domain"] * 20
    assert ["unseen" in s.scene for s in starts] == [False] * 30 + [True] * 10
    return starts[:20], starts[20:]


def objects(starts):
    return {name for start in starts for name in start.objects}


@seeds
def test_object_in_container(seed):
    inside, outside = domains("object_in_container", seed, possible=9)
    assert len(objects(inside[:10])) == len(objects(inside[10:])) == len(objects(outside)) == 1
    assert len(objects(inside) & set(SEEN)) == 2 and objects(outside) < set(UNSEEN)
    assert len({str(s.cells) for s in inside}) == 20
    assert all(s.cells["object"][1] < s.cells["container"][1] for s in inside + outside)


@seeds
def test_cup_on_saucer(seed):
    inside, outside = domains("cup_on_saucer", seed)
    for starts in (inside, outside[:10], outside[10:]):
        assert sum(s.cells["cup"] < "D" for s in starts) == len(starts) / 2
        assert all((s.cells["cup"] < "D") != (s.cells["saucer"] < "D") for s in starts)
        assert len(objects(starts)) > 2 and objects(starts) <= set(SEEN)
    turns = [s.rotation_deg for s in inside + outside]
    assert -30 <= min(turns) < -20 and 20 < max(turns) <= 30


@seeds
def test_bag_grocery(seed):
    inside, outside = domains("bag_grocery", seed)
    assert objects(inside) == set(SEEN) and objects(outside) == set(UNSEEN)
    for start in inside + outside:
        bag, *columns = (cell[0] for cell in start.cells.values())
        assert bag < "D" and columns == ["D", "E", "F"] and len(set(start.objects)) == 3
    sets = [objects(outside[i : i + 5]) for i in range(0, 20, 5)]
    assert sets[0] == sets[2] != sets[1] == sets[3] and len(sets[0]) == len(sets[1]) == 3
    assert len({s.objects for s in outside}) > 4


@seeds
def test_fold_clothes(seed):
    inside, outside = domains("fold_clothes", seed)
    places = Counter((s.cells["shirt"], s.rotation_deg) for s in inside)
    assert list(places.values()) == [2] * 10 and len(objects(inside) & set(SEEN)) == 2
    assert len({(s.cells["shirt"], s.objects) for s in inside}) == 20
    assert len(objects(outside)) == 1 and objects(outside) < set(UNSEEN)
    assert {s.rotation_deg for s in inside + outside} == {0, 30, -30}


@pytest.mark.parametrize(
    ("task", "possible", "metric", "success", "seconds", "fingerprint"),
    [
        ("object_in_container", None, "normalised_score", 0, 40, "137c21c7"),
        ("cup_on_saucer", 3, "success_rate", 1, None, "dd467d65"),
        ("bag_grocery", 4, "normalised_score", 0, None, "6fb3e84b"),
        ("fold_clothes", 3, "success_rate", 3, None, "747f3133"),
    ],
)
def test_scoring_rules(task, possible, metric, success, seconds, fingerprint):
    rules = load_protocol(task)
    assert (rules.possible, rules.metric, rules.seconds) == (possible, metric, seconds)
    assert len(rules.success) == success and len(rules.termination) == 3
    assert rules.fingerprint == fingerprint  # a change would part new results from recorded ones


def test_methods_share_each_start_and_take_turns_going_first():
    key = make_key(methods=list("abcd"), repeats=2)
    turns = [key.rollouts[i : i + 4] for i in range(0, 320, 4)]
    assert all(sorted(t) == [(i, code) for code in key.policies] for i, t in enumerate(turns, 1))
    places = Counter((place, code) for turn in turns for place, (_, code) in enumerate(turn))
    assert list(places.values()) == [20] * 16
    assert len({tuple(code for _, code in turn) for turn in turns}) > 12


def test_a_seed_fixes_all_but_the_id_and_labs_can_share_its_starts():
    one, two, elsewhere = make_key(), make_key(seen=SEEN[::-1]), make_key(lab="eth")
    assert (one.starts, one.rollouts, one.policies) == (two.starts, two.rollouts, two.policies)
    assert one.sheet != two.sheet and one.starts != make_key(seed=1).starts
    assert elsewhere.starts == one.starts and elsewhere.rollouts != one.rollouts


def test_neither_a_code_nor_a_turn_hints_at_the_method():
    keys = [make_key("fold_clothes", seed=seed) for seed in range(100)]
    for code_of in (lambda key: min(key.policies), lambda key: key.rollouts[0][1]):
        baseline = sum(key.policies[code_of(key)] == "robot only" for key in keys)
        assert stats.binomtest(baseline, 100).pvalue > 0.01


def test_only_the_key_names_methods_or_the_seed(cli, tmp_path, home):
    said = cli(*SHEET, "--out", tmp_path / "a.xlsx").output
    (path,) = home.rglob("*.json")
    key, book = Key.read(path), zipfile.ZipFile(tmp_path / "a.xlsx")
    said += "".join(book.read(name).decode() for name in book.namelist())
    assert not re.search(f"baseline|cotrained|{key.plan.seed}", said) and str(path) in said
    assert path.stat().st_mode & 0o077 == 0 and len(read_rows(tmp_path / "a.xlsx")) == 80
    again = json.loads(cli(*SHEET, "--out", tmp_path / "b.csv", "--json").stdout)
    assert Key.read(Path(again["key"])).plan.seed != key.plan.seed


def test_nothing_is_overwritten(cli, tmp_path):
    (taken := tmp_path / "a.csv").write_text("scores")
    assert "exists" in cli(*SHEET, "--out", taken, status=1).output
    assert "exists" in cli(*SHEET, "--out", tmp_path / "b.csv", "--key", taken, status=1).output
    cli(*SHEET, "--out", taken / "b.csv", "--key", tmp_path / "key.json", status=1)
    assert list(tmp_path.iterdir()) == [taken] and taken.read_text() == "scores"


def test_names_stay_text_in_a_workbook(tmp_path):
    write_sheet(
        make_key("fold_clothes", seen=["=1+1", "#REF!"], unseen=["1-2"]), tmp_path / "a.xlsx"
    )
    cells = openpyxl.load_workbook(tmp_path / "a.xlsx").active["E"][1:]
    assert {(c.value, c.data_type) for c in cells} == {("=1+1", "s"), ("#REF!", "s"), ("1-2", "s")}


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"task": "object_in_container"}, "needs --possible"),
        ({"possible": 5}, "has 4 possible"),
        ({"unseen": UNSEEN[:3]}, "--unseen for at least 4"),
        ({"unseen": ["Apple"]}, "'apple' is named twice"),
        ({"methods": ["a b", "A_b"]}, "named twice"),
        ({"grid": (4, 4)}, "finer --grid"),
        ({"repeats": 1000}, "up to 10,000"),
        ({"task": "bag"}, "neither a protocol file nor"),
    ],
)
def test_impossible_plans_name_their_cause(choices, message):
    with pytest.raises(UsageError, match=message):
        make_key(**choices)


def test_the_manuals_own_protocol(tmp_path):
    manual = (Path(__file__).parents[3] / "docs" / "evaluation.md").read_text()
    text, path = re.search(r"```yaml\n(.*?)```", manual, re.S)[1], tmp_path / "own.yaml"
    path.write_text(text)
    assert len(make_key(str(path)).rollouts) == 80
    for old, new, message in [
        ("success: [poured]", "success: [pored]", "'poured'"),
        ("  lifted:", "  Notes:", "distinct names"),
        ("sets: 2", "sets: 3", "cannot share"),
    ]:
        path.write_text(text.replace(old, new))
        with pytest.raises(UsageError, match=message):
            load_protocol(str(path))
