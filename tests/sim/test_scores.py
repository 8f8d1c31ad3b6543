import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from egoverse import sim
from egoverse.errors import DataError, UsageError
from egoverse.policy.run_folder import MANIFEST, WEIGHTS
from egoverse.sim.rollouts import Outcome
from tests.policy import specimen

TRIALS = [sim.Trial("pick_named", "valid", 0)]


@pytest.fixture(autouse=True)
def no_physics(monkeypatch, tmp_path):
    def pair(load, robot, replan_s, job):
        return Outcome(job[0].seed, job[0].scene.name, (), 0, False, (), 1.0), 1

    monkeypatch.setattr("egoverse.sim.rollouts._pair", pair)
    monkeypatch.chdir(tmp_path)


def test_a_checkpoint_is_known_by_its_weights_however_its_path_is_spelt(tmp_path):
    run = shutil.copytree(specimen.FOLDER / "checkpoint-1", tmp_path / "run")
    for path in (Path("run"), run):
        first = sim.rollout(path, TRIALS, tmp_path, robot="a")
    (run / WEIGHTS).write_bytes(b"trained again")
    (run / MANIFEST).write_text(
        json.dumps(json.loads((run / MANIFEST).read_text()) | {"files": {}})
    )
    with pytest.raises(UsageError, match="holds other results"):
        sim.rollout(run, TRIALS, tmp_path, robot="a")
    assert sim.read_scores(tmp_path)["weights"] == first["weights"]


def test_the_same_seeds_in_another_scene_replace_nothing(tmp_path):
    sim.rollout(None, TRIALS, tmp_path)
    with pytest.raises(UsageError, match="holds other results"):
        sim.rollout(None, [replace(TRIALS[0], scene_number=3)], tmp_path)


@pytest.mark.parametrize(
    "text", ["", "[]", '{"rollouts": [{}]}', pytest.param("[" * 10**5, id="deep")]
)
def test_damaged_scores_are_named_and_kept(tmp_path, text):
    (tmp_path / "scores.json").write_text(text)
    with pytest.raises(DataError, match=r"scores\.json is damaged"):
        sim.rollout(None, TRIALS, tmp_path)
    assert (tmp_path / "scores.json").read_text() == text
