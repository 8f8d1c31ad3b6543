import re
import shutil

import numpy as np
import pytest
import torch

from egoverse.errors import UsageError
from egoverse.policy import Policy, train
from egoverse.policy.checkpoint import Checkpoint
from egoverse.policy.ranks import Ranks
from egoverse.policy.resolve import resolve
from egoverse.policy.start import Start
from tests.factories import make_episode
from tests.policy import tiny


@pytest.fixture(scope="module")
def people(data, tmp_path_factory):
    return train(tiny.config(data=data, embodiments={"human": {}}), tmp_path_factory.mktemp("run"))


@pytest.mark.parametrize("heads", ["shared", "separate"])
def test_fine_tuning_starts_as_the_pretrained_policy(data, people, tmp_path, heads):
    """With a robot beside it, other columns in its head, another name and other statistics."""
    own = {"eva": {}, "human_bimanual": {"filters": {"scene": "b"}}}
    config = tiny.config(data=data, embodiments=own, init=str(people), model={"heads": heads})
    start = Start.new(config, tmp_path, Ranks())
    start.model.adapters["human_bimanual"].trained.fill_(True)
    images, state = tiny.observation()
    before, after = (
        policy.predict("human", images, state[:, :18] / 10, seed=0)
        for policy in (Policy.load(people), Policy(start.model, start.checkpoint.specs, "cpu"))
    )
    np.testing.assert_allclose(after, before, atol=1e-5)


@pytest.mark.parametrize(
    ("parts", "kept"),
    [
        ("vision,trunk", r"front_1\.resnet|encoder\.(blocks|context)"),
        ("batch_norm", r"front_1\.resnet.*\.bn"),
        ("stems,heads", r"front_1\.(stem|project)|decoder0\.(blocks|table|embed\.bias)"),
    ],
)
def test_frozen_parts_stay_through_a_resume_and_new_ones_learn(
    data, people, tmp_path, cli, parts, kept
):
    source = shutil.copytree(people, tmp_path / "source")
    command = ["train", "--out", tmp_path / "run", "--init", source, "--freeze", parts]
    command += ["--data", data, "--set", "embodiments.eva={mode: total, batch_size: 2}"]
    cli(*command, "--steps", 1)
    shutil.rmtree(source)
    cli(*command, "--steps", 3)
    first, last = map(tiny.weights, sorted((tmp_path / "run" / "checkpoints").iterdir()))
    same = {name for name in last if torch.equal(first[name], last[name])}
    assert {n for n in same if "trained" not in n} == {n for n in last if re.search(kept, n)}
    pretrained = tiny.weights(people)
    assert all(torch.equal(last[name], pretrained[name]) for name in last if re.search(kept, name))


def test_a_head_is_not_frozen_for_an_arm_that_it_never_learnt(data, tmp_path):
    right = train(tiny.config(data=data, embodiments={"eva": {}}, steps=1), tmp_path / "right")
    make_episode(tmp_path / "both" / "a.zarr", "eva_bimanual", frames=20)
    tuning = {"embodiments": {"eva": {}}, "init": str(right), "freeze": "heads"}
    with pytest.raises(UsageError, match=r"never learnt left\.x"):
        Start.new(tiny.config(data=str(tmp_path / "both"), **tuning), tmp_path / "run", Ranks())
    same_arm = Start.new(tiny.config(data=data, **tuning), tmp_path / "run", Ranks())
    assert "decoder0.out.weight" in same_arm.checkpoint.frozen


def test_other_actions_than_pretrainings_are_named(data, people, tmp_path, caplog):
    caplog.set_level("WARNING", "egoverse")
    for own, said in (({}, 0), ({"rotation": "quat", "window_s": 0.5}, 1)):
        config = tiny.config(data=data, embodiments={"human": own}, init=str(people))
        Start.new(config, tmp_path, Ranks(), measure=False)
        assert caplog.text.count("not 0.5; rotation 6d, not quat") == len(caplog.records) == said


def test_fine_tuning_keeps_the_form_of_the_actions_unless_told(data, tmp_path, cli):
    form = {"dataset": {"rotation": "quat"}, "embodiments": {"human": {"window_s": 0.5}}}
    first = str(train(tiny.config(data=data, steps=1, **form), tmp_path / "first"))

    def forms(*settings):
        config = resolve(tmp_path / "run", None, {"init": first, "data": data}, settings)
        return [(config.options(n).rotation, config.options(n).window_s) for n in ("human", "eva")]

    assert forms() == forms("embodiments.human=null") == [("quat", 0.5), ("quat", None)]
    assert forms("dataset.window_s=2") == [("quat", 2), ("quat", 2)]
    assert forms("embodiments.human.rotation=6d")[0] == ("6d", 0.5)
    (file := tmp_path / "tune.yaml").write_text("dataset: {mode: total, batch_size: 2}")
    for steps in (1, 2):
        command = ["train", file, "--init", first, "--data", data, "--out", tmp_path / "run"]
        assert "relearn" not in cli(*command, "--steps", steps).stderr
    assert list(Policy.load(tmp_path / "run").specs) == ["human", "eva"]


def test_episodes_of_pretraining_never_count_as_held_out(data, people, tmp_path):
    robot = train(tiny.config(data=data, embodiments={"eva": {}}, init=str(people)), tmp_path / "a")
    own = {"human": {"mode": "train", "holdout": {"scene": "b"}}}
    again = Checkpoint.open(
        train(tiny.config(data=data, embodiments=own, init=str(robot)), tmp_path)
    )
    assert again.selection("human", "valid") is None and "human2" in again.trained_on["human"]


def test_what_cannot_be_carried_over_is_refused(data, people, tmp_path):
    everything = {"freeze": "vision,stems,trunk,heads", "embodiments": {"human": {}}}
    for changes, message in [
        ({"init": str(people), "model": {"relative": False}}, "relative True, not False"),
        ({"init": str(people), **everything}, "nothing to train"),
        ({"init": str(tmp_path / "absent")}, "holds no checkpoint"),
        ({"freeze": ["vision"]}, "nothing in 'vision' is pretrained"),
        ({"freeze": "trunks"}, "'trunk'"),
    ]:
        with pytest.raises(UsageError, match=message):
            train(tiny.config(data=data, **changes), tmp_path)
