import base64
import io
import json
import os
import re

import av
import pytest

from egoverse.sim import Trial
from egoverse.sim.rollouts import attempt, summarise
from egoverse.study.demo import Plan, run_demo


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    out = tmp_path_factory.mktemp("demo")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EGOVERSE_DB", users := f"sqlite:///{out}/users-own.db")
        run_demo(out, Plan(0.1, 0.2, 0.1, rollouts=2, videos=1, split="valid"))
        assert os.environ["EGOVERSE_DB"] == users
    return out


def test_the_report_scores_the_policy_against_the_expert(demo):
    report = json.loads((demo / "report.json").read_text())
    rows = report["rollouts"]
    assert rows[1]["possible"] == attempt("a", Trial("object_in_container", "valid", 1)).points > 9
    assert report["score"] == sum(r["points"] for r in rows) / sum(r["possible"] for r in rows)
    assert report["seconds"] >= sum(report["stage_seconds"].values()) > 1
    assert [group["episodes"] for group in report["data"].values()] == [2, 1, 1]
    assert sorted(path.name for path in demo.iterdir()) == [
        *("egodb", "report.html", "report.json", "rollouts", "run")
    ]


def test_the_page_holds_all_that_it_shows(demo):
    page = (demo / "report.html").read_text()
    addresses = re.findall(r'(?:src|href|poster)="([^"]*)"', page)
    assert all(address.startswith(("data:", "#")) for address in addresses)
    videos = [a.partition(",")[2] for a in addresses if a.startswith("data:video")]
    assert len(videos) == 1 + 4
    with av.open(io.BytesIO(base64.b64decode(videos[0]))) as film:
        assert sum(1 for _ in film.decode(video=0)) > 10
    assert re.findall(r"</i>([a-z]+)\w*</span>", page) == ["eva", "human"]


def test_the_rollout_command_repeats_the_demos_rollout(demo, cli, tmp_path):
    options = ["--rollouts", 1, "--seed", 1, "--videos", 0, "--out", tmp_path, "--json"]
    scores = json.loads(cli("sim", "rollout", demo / "run", *options).stdout)
    assert scores == json.loads((tmp_path / "scores.json").read_text())
    assert scores["rollouts"] == json.loads((demo / "report.json").read_text())["rollouts"][1:]


def test_a_policy_is_refused_for_another_robot_or_for_arms_that_it_lacks(demo, cli):
    rollout = ["sim", "rollout", demo / "run", "--workers", 1]
    assert "arx5_shoulder" in cli(*rollout, "--robot", "b", status=1).output
    assert "left arm" in cli(*rollout, "--task", "cup_on_saucer", status=1).output


def test_a_second_demo_keeps_the_first(demo, cli):
    assert "another --out" in cli("demo", "--out", demo, status=1).output


@pytest.mark.parametrize("name", ["egodb", "rollouts", "report.html", "report.json"])
def test_the_demo_neither_replaces_nor_trains_on_what_it_finds(cli, tmp_path, name):
    (tmp_path / name).touch()
    assert f"already holds {name}:" in cli("demo", "--out", tmp_path, status=1).output
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_an_interrupted_demo_starts_again_and_loses_nothing(cli, tmp_path, monkeypatch):
    def interrupt(db, plan):
        assert "another demo is running" in cli("demo", "--out", tmp_path, status=1).output
        assert not (tmp_path / "run").exists()
        (tmp_path / "run").mkdir()
        raise KeyboardInterrupt

    monkeypatch.setattr("egoverse.study.demo._collect", interrupt)
    for _ in range(3):
        assert "Aborted" in cli("demo", "--out", tmp_path, status=1).output
    kept = sorted(path.parent.name for path in tmp_path.glob("*/run"))
    assert kept == ["interrupted-1", "interrupted-2"]


def test_ctrl_c_within_a_demonstration_is_no_error_of_the_robots(cli, monkeypatch):
    def interrupt(expert, observation):
        raise KeyboardInterrupt

    monkeypatch.setattr("egoverse.sim.expert.Expert.target", interrupt)
    assert cli("sim", "collect", "a", "--minutes", 0.1, status=1).output.strip() == "Aborted!"


def test_rollouts_never_replace_the_scores_of_another_test(cli, tmp_path):
    rollout = ["sim", "rollout", "expert", "--task", "pick_named", "--out", tmp_path]
    rollout += ["--videos", 0, "--workers", 1, "--rollouts"]
    cli(*rollout, 1)
    cli(*rollout, 2)
    scores = (tmp_path / "scores.json").read_text()
    for other in ([1], [2, "--seed", 1], [2, "--domain", "out"], [2, "--robot", "b"]):
        assert "holds other results" in cli(*rollout, *other, status=1).output
    assert (tmp_path / "scores.json").read_text() == scores


def test_a_bad_time_is_refused_before_any_work(cli, tmp_path):
    assert "minutes" in cli("demo", "--out", tmp_path, "--minutes", "nan", status=1).output
    assert not any(tmp_path.iterdir())


def test_the_summary_pools_points():
    rows = [
        {"points": 1, "possible": 10, "success": False, "events": [("placed", 3)]},
        {"points": 0, "possible": 14, "success": False, "events": []},
        {"points": 11, "possible": 12, "success": True, "events": [("placed", 2)]},
    ]
    summary = summarise(rows)
    assert [summary[key] for key in ("score", "success_rate", "placement_rate")] == pytest.approx(
        [12 / 36, 1 / 3, 2 / 3]
    )
    assert 0 <= summary["score_interval"][0] < 1 / 3 < summary["score_interval"][1] < 1.1
