import csv
import json
import shutil
from collections import Counter

import numpy as np
import pytest

from egoverse import sim
from egoverse.db import EgoDB, add, select
from egoverse.db.remote import RemoteDB
from egoverse.db.runners import Runner
from egoverse.db.withdrawing import withdraw
from egoverse.errors import UsageError
from egoverse.settings import cache_dir
from egoverse.study.likeness.choosing import choose
from egoverse.study.likeness.dino import Dino
from egoverse.study.likeness.motion import Movement, Repertoire
from egoverse.study.likeness.survey import survey
from egoverse.web.server import Server
from egoverse.web.site import Site
from tests.study.likeness.acting import act

EPISODE_H = 3.6 / 3600


def shake(rows):
    points = rows["right.obs_keypoints"]
    points += np.random.default_rng(0).normal(0, 0.006, points.shape)


def lose(side):
    def edit(rows):
        for key in (f"{side}.obs_keypoints", f"{side}.obs_ee_pose"):
            rows[key][20:60] = np.nan

    return edit


def robot_doing(folder, script):
    for seed in range(3):
        act(folder / f"robot{seed}.zarr", script, seed=seed, robot=True, task="bag")
    return folder


@pytest.fixture(scope="module")
def robot(tmp_path_factory):
    return robot_doing(tmp_path_factory.mktemp("robot"), "insert")


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    """Names tell the truth. Task labels are wrong or missing, and no scene has a label."""
    folder, seeds = tmp_path_factory.mktemp("pool"), iter(range(10, 99))
    for scene, count in (("lab", 4), ("kitchen", 8), ("office", 1), ("garage", 1)):
        for i in range(count):
            act(
                folder / f"{scene}-{i}.zarr",
                "insert",
                seed=next(seeds),
                scene=scene,
                operator=scene,
            )
    for name, script, edit in (
        ("wiping", "wipe", None),
        ("resting", "rest", None),
        ("shaky", "insert", shake),
        ("lost", "insert", lose("right")),
        ("idle_hand_lost", "insert", lose("left")),
    ):
        task = "bag" if name == "shaky" else "wipe"
        act(
            folder / f"{name}.zarr", script, seed=next(seeds), scene="kitchen", edit=edit, task=task
        )
    return folder


def verdicts(choice):
    return {v.episode: v for v in choice.verdicts}


def test_it_takes_an_anchor_and_each_other_scene_and_says_why_not_the_rest(robot, pool, dino):
    choice = choose(select(robot), select(pool), 4 * EPISODE_H, model=dino)
    found = verdicts(choice)
    taken = choice.selection.column("episode_hash")
    assert {
        id.partition("-")[0].replace("idle_hand_lost", "kitchen"): found[id].verdict for id in taken
    } == {
        "lab": "anchor",
        **dict.fromkeys(("kitchen", "office", "garage"), "diverse"),
    }
    assert [found[id].verdict for id in ("wiping", "resting")] == ["off task"] * 2
    assert [found[id].verdict for id in ("shaky", "lost")] == ["poor tracking"] * 2
    assert "right hand is lost in 56%" in found["lost"].reason
    assert "bones" in found["shaky"].reason
    assert found["idle_hand_lost"].tracking == 1
    assert all(v.reason for v in choice.verdicts)
    assert not choice.warnings


def test_likeness_ignores_pace_frame_rate_world_and_tool_axes(robot, tmp_path):
    robots = select(robot)
    repertoire = Repertoire([Movement.of(robots, i) for i in range(3)])
    for fps in (10, 60):
        person = select(act(tmp_path / f"{fps}.zarr", "insert", seed=fps, fps=fps))
        assert repertoire.likeness(Movement.of(person, 0)) > 0.9

    def backwards(rows):
        rows.update({key: values[::-1] for key, values in rows.items()})

    undone = select(act(tmp_path / "undone.zarr", "insert", edit=backwards))
    assert repertoire.likeness(Movement.of(undone, 0)) < 0.75


def test_it_warns_where_people_open_the_bag_with_both_hands_and_the_robot_does_not(
    robot, dino, tmp_path
):
    for seed in range(4):
        act(tmp_path / "people" / f"{seed}.zarr", "open, then insert", seed=seed + 10, task="bag")
    people = select(tmp_path / "people")
    (warning,) = choose(select(robot), people, 0.01, model=dino).warnings[:1]
    assert warning.startswith("strategy mismatch")
    assert "both hands move at once" in warning and "0% of the robot's" in warning

    alike = select(robot_doing(tmp_path / "alike", "open, then insert"))
    assert not choose(alike, people, people.hours, model=dino).warnings


def test_a_mismatch_is_named_even_when_it_rules_out_the_episodes(robot, dino, tmp_path):
    for seed in range(4):
        act(tmp_path / f"{seed}.zarr", "wipe", seed=seed, task="bag")
    with pytest.raises(UsageError, match=r"\(4 off task\).*mismatch.*labelled as the robot's task"):
        choose(select(robot), select(tmp_path), 1, model=dino)


def test_it_warns_of_a_missing_anchor_and_of_missing_hours(robot, pool, dino):
    choice = choose(select(robot), select(pool, {"operator": "kitchen"}), 1, model=dino)
    assert choice.totals() == {"diverse": {"episodes": 8, "hours": pytest.approx(8 * EPISODE_H)}}
    assert "only 0 minutes are aligned" in choice.warnings[0]
    assert "only 0.008 of the 1 hours" in choice.warnings[1]


def test_pictures_are_read_only_for_episodes_that_can_be_taken_and_only_once(
    robot, pool, dino, monkeypatch
):
    seen, original = Counter(), Dino.__call__
    monkeypatch.setattr(Dino, "__call__", lambda m, e, f: seen.update([e.id]) or original(m, e, f))
    first, again = (choose(select(robot), select(pool), 0.005, model=dino) for _ in range(2))
    assert first.verdicts == again.verdicts
    assert set(seen.values()) == {1} and len(seen) == 3 + 15
    assert not {"wiping", "shaky"} & set(seen)


def test_a_damaged_episode_or_cache_file_stops_nothing(robot, pool, dino, tmp_path):
    copy = shutil.copytree(pool, tmp_path / "pool")
    before = choose(select(robot), select(copy), 0.005, model=dino)
    for file in cache_dir("frames").iterdir():
        file.write_bytes(file.read_bytes()[:40])
    assert choose(select(robot), select(copy), 0.005, model=dino).verdicts == before.verdicts
    for name, key in (("lab-0", "right.obs_ee_pose"), ("lab-1", "images.front_1")):
        for file in (copy / f"{name}.zarr" / key / "c").rglob("*"):
            if file.is_file():
                file.write_bytes(b"broken")
    found = verdicts(choose(select(robot), select(copy), 0.005, model=dino))
    assert [found[f"lab-{i}"].verdict for i in range(2)] == ["unusable"] * 2


@pytest.mark.parametrize("label", ["bag", "", "misnamed"])
def test_a_survey_of_a_large_pool_finds_the_task_under_any_label(robot, label):
    """One task in 200 is the robot's, so as many opened at random would hold 10 of its 500."""
    rng, count = np.random.default_rng(0), 100_000
    task = rng.permutation(count) % 200
    names = np.array([label, *(f"task {i}" for i in range(1, 200))], object)
    columns = {name: np.full(count, "", object) for name in select(robot).columns}
    pool = select(robot).with_columns(**columns | {"task": names[task]})
    opened = []

    def examine(positions):
        opened.extend(positions)
        return np.where(task[positions] == 0, 0.8, rng.uniform(0.2, 0.5, len(positions)))

    survey(pool, select(robot), 2000, examine, 0)
    assert len(set(opened)) == len(opened) == 2000
    assert (task[opened] == 0).sum() == 500


def test_the_command_pins_explains_and_forgets_a_withdrawn_episode(
    robot, pool, dino, cli, tmp_path
):
    db, out = EgoDB(), tmp_path / "like.json"
    add([robot, pool], db)
    (like := tmp_path / "robot.yaml").write_text("embodiment: yam_bimanual")
    options = ("--like", like, "--hours", 3 * EPISODE_H, "--model", dino, "--out", out)
    said = cli("pin", *options, "--with-robot", "--hold-out", "operator=garage", "--json")
    totals = {name: t["episodes"] for name, t in json.loads(said.stdout)["verdicts"].items()}
    assert totals == {
        "anchor": 1,
        "diverse": 2,
        "held out": 1,
        "not human": 3,
        "off task": 2,
        "poor tracking": 2,
        "spare": 11,
    }
    with (tmp_path / "like.why.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    pinned = select(out)
    assert set(pinned.column("episode_hash")) == {row["episode"] for row in rows[:7]}
    assert pinned.column("episode_hash")[pinned.column("held_out")].tolist() == ["garage-0"]

    limited = cli("pin", *options, "--force", "--examine", 9, "--where", "task!=wipe", "--json")
    assert json.loads(limited.stdout)["verdicts"]["not examined"]["episodes"] == 15 - 9

    before = len(list(cache_dir("frames").iterdir()))
    withdraw(db, [rows[0]["episode"]])
    assert len(list(cache_dir("frames").iterdir())) == before - 2
    withdraw(db, [row["episode"] for row in rows])
    assert not list(cache_dir("frames").iterdir())


def test_the_command_refuses_what_it_cannot_do(robot, pool, dino, cli, tmp_path):
    def refusal(*args, status=1):
        return cli("pin", "--out", tmp_path / "out.json", *args, status=status).stderr

    usual = ("--hours", 1, "--model", dino)
    assert "needs --hours" in refusal(pool, "--like", robot, status=2)
    assert "need --like" in refusal(pool, "--model", dino, status=2)
    assert "no robot episodes" in refusal(pool, "--like", pool, *usual)
    assert "no human episodes" in refusal(robot, "--like", robot, *usual)
    assert "less than any episode" in refusal(pool, "--like", robot, *usual, "--hours", 1e-5)
    assert "no safetensors" in refusal(pool, "--like", robot, *usual, "--model", tmp_path)
    assert not list(tmp_path.iterdir())


def test_simulated_people_with_a_poor_tracker_or_another_task_are_left_out(dino):
    db, trial = EgoDB(), sim.Trial("object_in_container", "train", 300)
    sim.collect("a", trial, 0.6, db, fps=10)
    robot = select(db)
    kinds = {
        "anchor": sim.collect("human", trial, 0.01, db, fps=10),
        "poor tracking": sim.collect("human", trial, 0.01, db, fps=10, tracker="poor"),
        "off task": sim.collect("human", sim.Trial("cup_on_saucer", "train", 0), 0.01, db, fps=10),
    }
    found = verdicts(choose(robot, select(db), 1, model=dino))
    assert [found[made.episodes[0]].verdict for made in kinds.values()] == list(kinds)
    with pytest.raises(UsageError, match="for 'human' alone"):
        sim.collect("a", trial, 1, db, tracker="poor")


def test_real_tracking_passes_and_other_real_tasks_do_not(robot, pool, dino, samples):
    db = EgoDB()
    real = {added.episode_hash for added in add(samples / "egodex", db)}
    add(pool, db)
    found = verdicts(choose(select(robot), select(db), 1, model=dino))
    assert [(found[id].verdict, found[id].tracking) for id in real] == [("off task", 1)] * 5


def test_a_shared_egodb_gives_the_same_choice(robot, pool, dino, tmp_path, monkeypatch):
    add(pool, db := EgoDB())
    here = choose(select(robot), select(db), 0.004, model=dino)
    monkeypatch.setenv("EGOVERSE_CACHE", str(tmp_path))
    with Server(Site(db)).in_background(Runner()) as server:
        shared = select(RemoteDB(url=server.url, token=server.site.owner_token))
        assert choose(select(robot), shared, 0.004, model=dino).verdicts == here.verdicts


def test_the_like_design_draws_by_likeness_and_at_random(
    cli, robot, pool, dino, tmp_path, monkeypatch
):
    monkeypatch.setattr("egoverse.study.likeness.dino.DINOV3", ())
    monkeypatch.setattr("egoverse.study.likeness.dino.DEFAULT", dino)
    pools = (f"--set=pools.robot.source={robot}", f"--set=pools.people.source={pool}")
    cli("study", "run", "like", *pools, "--scale", 3 * EPISODE_H, "--seeds", 0, "--out", tmp_path)
    drawn = [set(select(pin).column("episode_hash")) for pin in tmp_path.glob("pins/*.json")]
    chosen = choose(select(robot), select(pool), 6 * EPISODE_H).selection
    assert len(chosen) == 6 and set(chosen.column("episode_hash")) in drawn
    assert len({frozenset(ids) for ids in drawn if len(ids) > 6}) == 3  # one for each seed
