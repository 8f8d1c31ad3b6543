"""What a trainer that reads no mask gets from episodes that lack something."""

import json

import numpy as np
import pytest

from egoverse import EgoVerseDataset
from egoverse.episode import open_episode
from egoverse.formats.lerobot_export import export_lerobot
from tests.factories import make_episode, signals
from tests.formats.test_lerobot import table
from tests.published import write_published

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.UnstableSpecificationWarning")

VECTORS = ("observation.state", "action")


def robot(path, without=(), embodiment="eva_bimanual"):
    def edit(values):
        for key in [key for key in values if key.endswith("ee_pose")]:
            values[key.replace("ee_pose", "joints")] = values[key][:, :6]
        for key in without:
            del values[key]

    return open_episode(make_episode(path, embodiment, 8, edit=edit, camera_names=["front_1"]))


@pytest.mark.parametrize(
    ("without", "joints"),
    [
        (["left.obs_gripper", "left.cmd_gripper"], False),
        (["left.obs_gripper", "left.cmd_gripper"], True),
        (["left.obs_joints", "left.cmd_joints"], True),
        (["left.obs_ee_pose", "left.cmd_ee_pose"], False),
        (["right.cmd_gripper"], False),
    ],
)
def test_an_arm_that_lacks_what_others_have_is_left_out(tmp_path, caplog, without, joints):
    episodes = [robot(tmp_path / "a.zarr"), robot(tmp_path / "b.zarr", without)]
    export_lerobot(episodes, tmp_path / "out", joints=joints)
    assert f"episode b has no {min(without)}" in caplog.text
    rows = table(tmp_path / "out")
    assert len(rows["index"]) == 8
    assert all(rows[f"valid.{name}"].all() for name in VECTORS)


def test_a_key_outside_the_state_is_not_missed(tmp_path):
    episodes = [robot(tmp_path / "a.zarr"), robot(tmp_path / "b.zarr", ["left.obs_joints"])]
    export_lerobot(episodes, tmp_path / "out")
    assert len(table(tmp_path / "out")["index"]) == 16


@pytest.mark.parametrize("joints", [False, True])
def test_a_gripper_that_is_only_commanded_is_in_the_action(tmp_path, joints):
    episode = robot(tmp_path / "a.zarr", ["right.obs_gripper"], "eva_right_arm")
    export_lerobot([episode], tmp_path / "out", joints=joints)
    assert np.allclose(table(tmp_path / "out")["action"][:, -1:], episode["right.cmd_gripper"])


@pytest.mark.parametrize("others", [[], ["eva_bimanual"]])
def test_the_statistics_normalise_an_absent_arm(tmp_path, others):
    names = ["eva_right_arm", *others]
    export_lerobot([robot(tmp_path / name, (), name) for name in names], out := tmp_path / "out")
    rows, stats = table(out), json.loads((out / "meta/stats.json").read_text())
    for name in VECTORS:
        mean, std = (np.array(stats[name][key]) for key in ("mean", "std"))
        assert np.abs((rows[name] - mean) / (std + 1e-8)).max() < 4  # as LeRobot does


def test_a_hand_that_is_masked_throughout_is_zeros(tmp_path):
    arrays = signals("human_bimanual", np.arange(40) / 30)
    arrays["left.obs_ee_pose"] = arrays["obs_head_pose"]  # Mecka's mark for a lost hand
    episode = open_episode(write_published(tmp_path / "a", "mecka_bimanual", arrays))
    export_lerobot([episode], tmp_path / "out")
    assert not table(tmp_path / "out")["action"][:, :9].any()


def test_a_short_hole_is_bridged_as_in_training_but_not_at_a_break(tmp_path):
    def blink(values):
        values["left.obs_ee_pose"][[3, 8, 9, 10, 20]] = np.nan

    episode = open_episode(make_episode(tmp_path / "in/a.zarr", frames=25, edit=blink, breaks=[20]))
    export_lerobot([episode], tmp_path / "out")
    rows = table(tmp_path / "out")
    assert np.bincount(rows["episode_index"]).tolist() == [20, 4]
    assert np.flatnonzero(~rows["valid.signals.left.obs_ee_pose"]).tolist() == [3, 8, 9, 10]
    dataset = EgoVerseDataset(tmp_path / "in", mode="total", cameras=[], steps=31)
    for frame in range(19):
        sample = dataset.sample("a", frame)
        assert np.allclose(rows["observation.state"][frame], sample["state"], atol=1e-5)
        assert np.allclose(rows["action"][frame], sample["actions"][1], atol=1e-5)


def test_the_action_of_a_single_row_is_in_the_camera_frame(tmp_path):
    episode = open_episode(make_episode(tmp_path / "a.zarr", frames=6, breaks=[5]))
    export_lerobot([episode], tmp_path / "out")
    rows = table(tmp_path / "out")
    assert np.allclose(rows["action"][-1], rows["observation.state"][-1])
