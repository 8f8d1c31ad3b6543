import csv
import json
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

from egoverse.study.trials.comparisons import compare
from egoverse.study.trials.protocol import load_protocol
from tests.study.trials.helpers import bagging, filled, make_key


@pytest.fixture
def run(cli, tmp_path):
    def score(outcome, task="bag_grocery", **choices):
        key = make_key(task, **choices)
        cli("study", "score", filled(tmp_path, key, outcome)[0])
        return key

    return score


@pytest.fixture
def report(cli):
    return lambda *options: json.loads(cli("study", "report", "--json", *options).stdout)["tasks"]


def placing(**successes):
    """Each method succeeds on its first so many starts of each domain."""

    def outcome(method, start):
        placed = int((start - 1) % 20 < successes[method])
        failure = None if placed else "dropped the cup"
        return {"picked_up": 1, "handed_over": placed, "placed": placed, "failure": failure}

    return outcome


def test_twenty_rollouts_tell_a_large_gap_but_not_a_small_one(cli, run, report):
    run(placing(a=5, b=9, c=18), "cup_on_saucer", methods=list("abc"))
    (task,) = report()
    assert [cell["score"]["value"] for cell in task["cells"]] == [0.25, 0.45, 0.9] * 2
    assert task["cells"][0]["failures"] == {"dropped the cup": 15}
    small, large, middle = task["between_methods"][:3]
    assert (small["first"], small["second"], small["difference"]["value"]) == ("b", "a", 0.2)
    assert small["p"] == pytest.approx(stats.binomtest(4, 4).pvalue)
    assert large["p_adjusted"] == pytest.approx(6 * stats.binomtest(13, 13).pvalue)
    assert (small["ahead"], large["ahead"], middle["ahead"]) == (None, "c", "c")
    assert 40 < small["rollouts_needed"] < 120 and large["rollouts_needed"] is None
    assert "20 rollouts of each cannot tell them apart" in cli("study", "report").stdout
    pairs = [(c["first"], c["second"]) for c in report("--baseline", "C")[0]["between_methods"]]
    assert pairs == [("a", "c"), ("b", "c")] * 2


def test_labs_are_pooled_and_their_gains_compared(run, report):
    run(bagging)
    run(bagging, lab="eth", robot="B", methods=["Co-trained", "Robot_only"][::-1])  # no gain
    (task,) = report()
    inside = [c for c in task["between_methods"] if c["domain"] == "in_domain"]
    assert len(task["methods"]) == 2
    assert {c["within"]: c["difference"]["value"] for c in inside} == {
        "eth, robot B": 0,
        "rl2, robot A": 0.5,
        "All labs": 0.25,
    }
    assert [c["ahead"] for c in task["between_labs"][:3]] == ["rl2, robot A", None, "rl2, robot A"]
    assert not report("--lab", "eth")[0]["between_labs"]


def test_only_rollouts_of_one_sheet_and_start_are_paired(cli, run, report, tmp_path):
    run(lambda method, start: bagging(method, start) if start < 4 or method == "robot only" else {})
    key = run(lambda method, start: bagging(method, start) if method == "co-trained" else {})
    (only,) = report("--out", tmp_path)[0]["between_methods"]
    assert only["difference"]["rollouts"] == 3 and only["ahead"] is None
    assert "only 43 of its 80" in (tmp_path / "report.html").read_text()
    assert not report("--sheet", key.sheet, "--out", tmp_path)[0]["between_methods"]
    assert "try 'rl2'" in cli("study", "report", "--lab", "rl3", status=1).output


def test_other_rules_are_kept_apart_but_other_wording_is_not(run, report, tmp_path):
    rules = load_protocol("bag_grocery").model_dump()
    run(bagging)
    run(bagging, protocol=rules | {"setup": "Ein Beutel", "failure_modes": ["zerrissen"]})
    run(bagging, protocol=rules | {"seconds": 9})
    assert sorted(task["cells"][0]["score"]["rollouts"] for task in report()) == [20, 40]


def test_endless_points_are_normalised_by_the_labs_own_limit(run, report):
    run(lambda *_: {"placed": 3, "emptied": 2}, "object_in_container", possible=10)
    run(lambda *_: {"placed": 3, "emptied": 2}, "object_in_container", possible=4, lab="ucsd")
    cells = report()[0]["cells"]
    assert {(c["mean_points"], c["score"]["value"]) for c in cells} == {(5, 0.5), (5, 1.25)}


def test_one_robots_scores_out_of_different_limits_are_not_averaged(run, report):
    for possible in (10, 5):
        run(lambda *_: {"placed": 3, "emptied": 2}, "object_in_container", possible=possible)
    scores = {(c["lab"].partition(" (")[2], c["score"]["value"]) for c in report()[0]["cells"]}
    assert scores == {("out of 10)", 0.5), ("out of 5)", 1)}


def test_the_files_agree_and_keep_text_as_text(run, report, tmp_path):
    odd = "=A1<script src=x>"
    words = dict.fromkeys(("failure", "notes", "stopped"), odd)
    for lab in (odd, "eth"):
        run(lambda *turn: bagging(*turn) | words, lab=lab, methods=[odd, "co-trained"])
    tasks = report("--out", out := tmp_path / "out")
    assert json.loads((out / "report.json").read_text())["tasks"] == tasks
    page = (out / "report.html").read_text()
    assert "<script" not in page and "=A1&lt;script" in page and "http" not in page
    tables = {}
    for path in out.glob("*.csv"):
        tables[path.stem] = rows = list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))
        assert not any(cell.startswith("=") for row in rows for cell in row.values())
    assert [float(row["value"]) for row in tables["scores"]] == [0.375, 0.875] * 4
    assert len(tables["rollouts"]) == 160 and len(tables["comparisons"]) == 6 + 6
    assert sum(int(row["count"]) for row in tables["failures"]) == 2 * 160


def test_equal_methods_seldom_give_any_finding():
    rng, false = np.random.default_rng(0), []
    for _ in range(300):
        cells = {
            ("lab", domain, method): dict(enumerate(rng.binomial(4, ease) / 4))
            for domain, ease in (("in", rng.beta(3, 2, 20)), ("out", rng.beta(1, 2, 20)))
            for method in "abc"
        }
        found = compare(cells, ["ba", "ca", "cb"])[0]
        false.append((any(c.ahead for c in found), any(c.p <= 0.05 for c in found)))
    adjusted, plain = np.mean(false, axis=0)
    print(f"\nany false finding among six: {adjusted:.3f}, unadjusted {plain:.3f}")
    assert adjusted <= 0.05 < plain


def test_it_needs_neither_torch_nor_the_simulator():
    imports = ", ".join(f"egoverse.study.trials.{name}" for name in ("sheet", "scores", "report"))
    code = f"import sys, {imports}; sys.exit('torch' in sys.modules or 'mujoco' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
