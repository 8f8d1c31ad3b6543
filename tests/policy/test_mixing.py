from collections import Counter
from itertools import islice

import numpy as np
import pytest
import torch

from egoverse.control import Recorder, run_loop
from egoverse.data import EgoVerseDataset, Group, Mixture
from egoverse.embodiments.robot import load_robot
from egoverse.episode import Metadata
from egoverse.errors import UsageError
from egoverse.policy import Policy, synthetic, train
from egoverse.policy.learner import Learner
from egoverse.policy.model import Model
from egoverse.policy.ranks import Ranks
from egoverse.policy.serving import RobotPolicy
from tests.control.standins import IdealRobot, Sway, calibrated
from tests.factories import make_episode
from tests.policy import tiny

ROBOTS = [calibrated(load_robot(name)) for name in "abc"]


@pytest.fixture(scope="module")
def everyone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("everyone")
    for seed, rig in enumerate(("aria_gen1", "aria_gen1", "iphone")):
        make_episode(folder / f"{rig}-{seed}.zarr", frames=20 + 10 * seed, seed=seed, rig=rig)
    for config in ROBOTS:
        robot, path = IdealRobot(config), folder / f"{config.family}.zarr"
        with Recorder(path, robot, Metadata(task="sway"), preview=False) as recorder:
            run_loop(robot, Sway(config), 0.3, recorder=recorder)
    return str(folder)


@pytest.mark.parametrize("heads", ["shared", "separate"])
def test_people_and_three_robots_train_together(everyone, tmp_path, heads):
    policy = Policy.load(
        train(tiny.config(data=everyone, steps=2, model={"heads": heads}), tmp_path)
    )
    assert len(set(policy.model.heads.values())) == (1 if heads == "shared" else 4)
    for config in ROBOTS:
        robot = IdealRobot(config)
        images = {camera: robot.image(camera) for camera in config.cameras}
        chunk = RobotPolicy(policy, config).plan(robot.kinematics.home, images)
        assert all(chunk.moving) and np.isfinite(chunk.poses).all()


def test_a_weight_scales_its_embodiments_gradient_alone():
    gradients = []
    for weight in (1, 0.25):
        own = {"human": {"weight": weight}, "eva": {}}
        config = tiny.config(
            embodiments=own, model={"heads": "separate"}, optimizer={"clip_norm": 1e9}
        )
        torch.manual_seed(0)
        specs = [synthetic.spec(name, config.model) for name in own]
        learner = Learner(config, Model(config.model, specs), Ranks())
        learner.step({spec.name: synthetic.batch(spec, 2) for spec in specs}, 0, 0.0)
        gradients.append(
            [learner.training_state()[f"exp_avg/decoder{n}.out.weight"] for n in (0, 1)]
        )
    (person, robot), weighted = gradients
    torch.testing.assert_close(weighted, [person / 4, robot], atol=1e-8, rtol=1e-4)


def test_groups_keep_their_weights_on_every_rank_and_reach_every_frame(everyone):
    people = EgoVerseDataset(everyone, embodiment="human", mode="total", cameras=[], steps=2)
    groups = [Group(["aria_gen1-0", "iphone-2", "withdrawn"], 3), Group(["aria_gen1-1"], 1)]
    mixture = Mixture({"human": people}, 16, {"human": groups})
    for rank in (0, 1):
        batches = [step["human"] for step in islice(mixture.loader(rank=rank, world_size=2), 200)]
        seen = Counter(
            pair for b in batches for pair in zip(b["episode"], b["frame"].tolist(), strict=True)
        )
        share = sum(n for (episode, _), n in seen.items() if episode == "aria_gen1-1") / 1600
        assert share == pytest.approx(0.25, abs=0.01) and len(seen) == len(people)


def test_a_run_weighs_rigs_and_resumes_with_them(everyone, tmp_path, monkeypatch):
    groups = [{"filters": {"rig_name": "iphone"}, "weight": 7}, {}]
    own, seen = {"human": {"batch_size": 32, "groups": groups}}, []
    tiny.at_step(monkeypatch, 1, lambda batches: seen.append(batches["human"]["episode"]))
    for steps, name in ((1, "broken"), (2, "broken"), (2, "whole")):
        train(tiny.config(data=everyone, embodiments=own, steps=steps), tmp_path / name)
    assert seen[0] == seen[1] and seen[0].count("iphone-2") == pytest.approx(28, abs=1)
    for wrong, message in (
        (groups[:1], "2 episodes.*no group"),
        (groups[::-1], "group 2: .*every"),
    ):
        with pytest.raises(UsageError, match=message):
            train(tiny.config(data=everyone, embodiments={"human": {"groups": wrong}}), tmp_path)
