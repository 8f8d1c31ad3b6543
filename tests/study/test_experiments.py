import csv
import glob
import json
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
import yaml

from egoverse import db
from egoverse.errors import UsageError
from egoverse.policy.checkpoint import Checkpoint
from egoverse.policy.config import merge
from egoverse.sim import Trial
from egoverse.sim.rollouts import attempt
from egoverse.sim.tasks.object_in_container import ObjectInContainer
from egoverse.study.experiments.design import Draw, load
from egoverse.study.experiments.pools import Pools
from egoverse.study.offline import evaluate
from tests.conftest import isolate
from tests.db.helpers import rerun_unshared
from tests.factories import make_episode
from tests.policy.tiny import TINY, at_step

HOUR = 3600
TRAIN = {**TINY, "dataset": {"batch_size": 4, "cache": False}}
DESIGN = {
    "extends": "demonstrators",
    "question": "<b>Who?</b>",
    "scale": 4 / (2 * HOUR),  # four episodes of a second
    "seeds": 2,
    "train": TRAIN,
    "pools": {"people": {}, "held_out": {"filters": {"operator": "z", "scene": "desk"}}},
    "cells": {"2 h": {"people": {"operators": [1, 2]}}},
}


def record(folder, operator, count, scene="desk", first=0):
    made = []
    for n in range(first, first + count):
        seed, path = (
            ord(operator) * 100 + len(scene) * 10 + n,
            folder / f"{scene}{operator}{n}.zarr",
        )
        made.append(make_episode(path, frames=30, seed=seed, operator=operator, scene=scene))
    assert all(result.ok for result in db.add(made))


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """A home to copy."""
    folder = tmp_path_factory.mktemp("recorded")
    with pytest.MonkeyPatch.context() as patch:
        isolate(patch, folder / "home")
        for operator, count in (("p", 4), ("q", 2), ("z", 3)):
            record(folder, operator, count)
        record(folder, "p", 4, "kitchen")
    return folder / "home"


@pytest.fixture
def config(tmp_path, home, recorded):
    shutil.copytree(recorded, home, dirs_exist_ok=True)

    def write(**changes):
        (tmp_path / "lab.yaml").write_text(yaml.safe_dump(merge(DESIGN, changes), sort_keys=False))
        return tmp_path / "lab.yaml"

    return write


def study(cli, config, out, *more):
    return json.loads(cli("study", "run", config, "--out", out, "--json", *more).stdout)


def table(out, name, design="lab"):
    with (out / "reports" / design / f"{name}.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def stamps(out):
    return {path: path.stat().st_mtime_ns for path in out.glob("runs/*/**/*.json")}


def test_a_design_is_drawn_trained_scored_and_reported(cli, config, tmp_path):
    out = tmp_path / "étude 1"
    first = study(cli, config(), out, "--workers", 1, "--seeds", 1, "--cell", "2 h (operators=2)")
    assert [run["finished"] for run in first["runs"]] == [False, True, False, False]
    done = stamps(out)
    record(tmp_path, "r", 4)  # the catalog grows, and the study's data must not
    record(tmp_path, "z", 1, first=3)

    report = study(cli, config(), out, "--workers", 1)
    assert done.items() < stamps(out).items()
    means = {}
    for run in report["runs"]:
        checkpoint = Checkpoint.open(out / run["folder"])
        assert checkpoint.config.seed == run["training_seed"]
        ids = checkpoint.selection("human", "train").column("episode_hash")
        assert sorted(name[:5] for name in ids) == (
            ["deskp"] * 4 if "=1" in run["cell"] else ["deskp"] * 2 + ["deskq"] * 2
        )
        held = db.select(None, {"episode_hash": ["deskz0", "deskz1", "deskz2"]})
        means.setdefault(run["cell"], []).append(evaluate(checkpoint.folder, held)["avg_mse"])
    one, two = report["results"]
    assert [one["value"], two["value"]] == pytest.approx(np.mean(list(means.values()), axis=1))
    assert two["difference"] == pytest.approx(two["value"] - one["value"])
    assert (two["seeds"], two["samples"], one["difference"]) == (2, 3, None)
    assert len(table(out, "episodes")) == 12
    page = (out / "reports/lab/report.html").read_text()
    assert "<svg" in page and "&lt;b&gt;Who?" in page and "4 of 4 runs" in page

    changed = study(cli, config(train={"steps": 5}), out, "--seeds", 0)
    assert changed["results"] == [] and not (out / "reports/lab/results.csv").exists()
    assert study(cli, config(train={"log_every": 1}), out)["results"] == report["results"]


def test_a_damaged_file_of_the_study_is_named_and_made_again(cli, config, tmp_path):
    out, options = tmp_path / "研究", ("--workers", 1, "--seeds", 1, "--cell", "2 h (operators=1)")
    clean, run = study(cli, config(), out, *options), ("study", "run", config(), "--out", out)
    (scores,) = out.glob("runs/*/offline-*.json")
    for path in (scores, *out.glob("pins/*")):
        whole = path.read_bytes()
        for left in (b"", whole[: len(whole) // 2], b'{"filters": {}}', b"[" * 10**5):
            path.write_bytes(left)
            assert f"{path} is damaged" in cli(*run, *options, status=1).output
        path.write_bytes(whole)
    scores.unlink()
    assert study(cli, config(), out, *options) == clean


def test_configs_that_extend_each_other_many_times_over_are_refused(cli, tmp_path):
    for n in range(9):
        (tmp_path / f"{n}.yaml").write_text(f"extends: {[f'{n + 1}.yaml'] * 10}")
    (tmp_path / "9.yaml").touch()
    said = cli("study", "run", tmp_path / "0.yaml", "--out", tmp_path, status=1)
    assert "times in all" in said.output


def test_other_data_under_the_same_names_is_another_run(cli, config, tmp_path):
    def folder(source):
        pools = {"people": {"source": source}}
        path = config(seeds=1, held_out=None, pools=pools, cells={"2 h": None, "x": {"people": {}}})
        return study(cli, path, tmp_path / "out", "--seeds", 0)["runs"][0]["folder"]

    found = []
    for seed, name in enumerate(("raw", "clean")):
        make_episode(tmp_path / name / "one.zarr", frames=30, seed=seed)
        (tmp_path / "who.yaml").write_text(f"filters: {{operator: {'pq'[seed]}}}")
        found += [folder(name), folder("who.yaml")]
    assert len(set(found)) == 4


def test_a_design_that_the_data_cannot_fill_trains_nothing(cli, config, tmp_path):
    path = config(scale=60 / (2 * HOUR), cells={"Little": {"people": {"hours": 0.1}}})
    said = cli("study", "run", path, "--out", tmp_path / "out", status=1).stderr
    assert "cannot fill 2 of 3 cells" in said and "Little" not in said
    assert "2 h (operators=1): people lacks 0.9 minutes (desk with" in said
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"cells": {"x": {"people": {}, "more": {}}}, "pools": {"more": {}}}, "share 6 episodes"),
        ({"cells": {"x": {"held_out": {}}}}, "every episode of held_out is held out"),
        ({"pools": {"people": {"filters": {"task": "fold"}}}}, "the pool 'people'"),
        ({"simulator": {"rollouts": 1}}, "rollouts need one robot"),
        ({"simulator": {"domains": ["ood"]}}, "unknown domain 'ood'"),
        ({"pools": {"held_out": {"filters": {"episode_hash": "deskz0"}}}}, "at least two held-out"),
        ({"train": {"embodiments": {"humans": {"weight": 2}}}}, "'humans', but the cells have"),
    ],
)
def test_a_design_that_would_mislead_is_refused(cli, config, tmp_path, changes, message):
    said = cli("study", "run", config(**changes), "--out", tmp_path / "out", status=1).stderr
    assert message in said and not (tmp_path / "out").exists()


def test_first_weights_that_learnt_the_held_out_episodes_are_refused(cli, config, tmp_path):
    everyone = config(seeds=1, held_out=None, cells={"2 h": None, "all": {"people": {}}})
    (run,) = study(cli, everyone, tmp_path / "all")["runs"]
    path = config(train={"init": str(tmp_path / "all" / run["folder"])})
    said = cli("study", "run", path, "--out", tmp_path / "out", status=1).stderr
    assert "was trained on held-out episodes, such as deskz0" in said


def drawn(path):
    return Pools(load(path), path.parent / "pins").draw("people", Draw(), 0).column("episode_hash")


@pytest.mark.parametrize(("pool", "kept"), [("people", "p"), ("held_out", "pq")])
def test_a_folders_name_is_the_same_person_as_the_catalogs_hash(config, tmp_path, pool, kept):
    for name in "Zzp" if pool == "people" else "Z":
        path = tmp_path / "raw" / f"{ord(name)}-x{name}0.zarr"
        make_episode(path, frames=30, seed=ord(name), operator=name, scene="desk")
    path = config(pools={pool: {"source": "raw", "filters": {"operator": ["Z", "z", "p"]}}})
    assert {id[-2] for id in drawn(path)} == set(kept)


def test_names_are_refused_beside_hashes_whose_key_is_out_of_reach(config, tmp_path, monkeypatch):
    make_episode(tmp_path / "raw" / "a.zarr", frames=30, operator="z", scene="desk")
    path = config(pools={"people": {"source": "raw"}})
    pools = Pools(load(path), tmp_path / "pins")
    assert len(pools.held_out) == 3
    monkeypatch.setattr(db.EgoDB, "operator_alias", lambda _, name: name)
    with pytest.raises(UsageError, match="'z' is one of the hashed demonstrators"):
        pools.draw("people", Draw(), 0)


def test_a_held_out_episode_is_known_by_its_id_where_its_recording_differs(config, tmp_path):
    for name in ("deskz0", "other"):  # a registry's row names no recording, and its files do
        make_episode(tmp_path / "raw" / f"{name}.zarr", frames=30, recording=f"whole {name}")
    path = config(pools={"people": {"source": "raw"}}, held_out={"unseen": [], "same": []})
    assert drawn(path).tolist() == ["other"]


def test_ctrl_c_scores_no_half_trained_run(cli, config, tmp_path, monkeypatch):
    out, path = tmp_path / "out", config(seeds=1, cells={"2 h": {"people": {"operators": 1}}})
    with monkeypatch.context() as patch:
        at_step(patch, 1, lambda _: signal.raise_signal(signal.SIGINT))
        cli("study", "run", path, "--out", out, status=1)
    stopped = study(cli, path, out, "--seeds", 0)
    folder = out / stopped["runs"][0]["folder"]
    assert stopped["results"] == [] and Checkpoint.open(folder).history[-1]["step"] == 2
    assert study(cli, path, out)["results"] and Checkpoint.open(folder).history[-1]["step"] == 4


def test_the_other_runs_go_on_when_one_runs_out_of_memory(cli, config, tmp_path, monkeypatch):
    faults = [RuntimeError("out of memory")]

    def fail_once(_):
        if faults:
            raise faults.pop()

    at_step(monkeypatch, 0, fail_once)
    out = tmp_path / "out"
    said = cli("study", "run", config(seeds=1), "--out", out, "--workers", 1, status=1).stderr
    assert "1 of 2 runs failed" in said and "out of memory" in said
    assert [row["cell"] for row in table(out, "results")] == ["2 h (operators=2)"]


def test_a_run_that_diverges_is_named(cli, config, tmp_path):
    path = config(seeds=1, train={"optimizer": {"learning_rate": 1e30}})
    said = cli("study", "run", path, "--out", tmp_path / "o", "--workers", 1, status=1).stderr
    assert "2 of 2 runs failed" in said and "2 h (operators=2), seed 0" in said
    assert "not finite" in said


def test_workers_end_with_a_killed_study_which_then_goes_on(cli, config, tmp_path):
    out, path = tmp_path / "out", config(seeds=1, train={"steps": 40, "save_minutes": 0})
    command = [sys.executable, "-m", "egoverse", "study", "run", path, "--out", out, "--workers=2"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        # Unlike pathlib, `glob` passes over a folder that is renamed meanwhile.
        while not glob.glob("runs/*/**/*.safetensors", root_dir=out, recursive=True):  # noqa: PTH207
            assert process.poll() is None
            time.sleep(0.02)
        workers = psutil.Process(process.pid).children()
        process.kill()
    while any(w.is_running() and w.status() != psutil.STATUS_ZOMBIE for w in workers):
        time.sleep(0.02)
    assert not list(out.glob("runs/*/offline*"))
    resumed = study(cli, path, out, "--workers", 1)["results"]
    unbroken = study(cli, path, tmp_path / "again", "--workers", 1)["results"]
    assert [r["value"] for r in resumed] == pytest.approx([r["value"] for r in unbroken], rel=1e-3)


def test_a_simulated_design_records_its_data_and_rolls_out(cli, tmp_path, monkeypatch):
    settings = {
        "extends": "sim/mixtures",
        "scale": 0.003,
        "seeds": 1,
        "train": merge(TRAIN, {"model": {"stem": {"image_queries": 2}}}),  # for its contacts
        "simulator": {"split": "valid", "rollouts": 1, "domains": "out"},
        "cells": dict.fromkeys(["EV 8 h", "EV 8 h + ID 2 h", "EV 2 h + ID 2 h", "ID 1 h"]),
    }
    (tmp_path / "lab.yaml").write_text(yaml.safe_dump(settings))
    study(cli, tmp_path / "lab.yaml", tmp_path / "out", "--workers", 1, "--seeds", 0)
    monkeypatch.setattr(ObjectInContainer, "SECONDS", 8.0)  # long enough for the expert to score
    report = study(cli, tmp_path / "lab.yaml", tmp_path / "out", "--workers", 1)
    alone, both = (Checkpoint.open(tmp_path / "out" / run["folder"]) for run in report["runs"])
    assert ([s.name for s in alone.specs], len(both.specs)) == (["eva"], 2)
    assert 0.2 < report["runs"][1]["aligned_minutes"] <= 0.36
    expert = attempt("a", Trial("object_in_container", "valid", 0, "out")).points
    rows = table(tmp_path / "out", "rollouts")
    assert expert > 0
    assert [(row["cell"], int(row["possible"])) for row in rows] == [
        *(("Robot only", expert), ("ID 2 h", expert))
    ]


def test_on_ray(request, tmp_path, monkeypatch):
    if rerun_unshared(request, "--net", "ip link set lo up"):  # Ray probes outside addresses
        return
    from ray.cluster_utils import Cluster

    path = request.getfixturevalue("config")(seeds=1)
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    cluster, out = Cluster(), tmp_path / "out"
    try:
        with monkeypatch.context() as patch:
            patch.setenv("EGOVERSE_HOME", str(tmp_path / "elsewhere"))
            options = {"include_dashboard": False, "node_ip_address": "127.0.0.1"}
            cluster.add_node(num_cpus=2, object_store_memory=80 << 20, **options)
        command = [sys.executable, "-m", "egoverse", "study", "run", path, "--out", out, "--json"]
        done = subprocess.run([*command, "--ray", cluster.address], stdout=-1, check=True)
    finally:
        cluster.shutdown()
    assert [run["finished"] for run in json.loads(done.stdout)["runs"]] == [True, True]
    assert len(list(out.glob("runs/*/log.txt"))) == 2
