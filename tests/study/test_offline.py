import json
import shutil

import cv2
import numpy as np
import pytest

from egoverse import EgoVerseDataset
from egoverse.errors import UsageError
from egoverse.policy import Policy, train
from egoverse.policy.sheets import PREDICTED, TRUE
from egoverse.study.offline import chunk_errors, evaluate
from tests.factories import make_episode
from tests.policy import tiny
from tests.published import edit_attributes


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return tiny.corpus(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    split = {"mode": "train", "holdout": {"scene": "b"}, "batch_size": 16}
    faster = {"learning_rate": 0.005}
    even = {"decoder": {"last_step_weight": 1}}  # as Avg-MSE weighs the steps
    config = tiny.config(data=str(data), dataset=split, steps=120, optimizer=faster, model=even)
    train(config, folder)
    return folder


def splits(report):
    return {row["episode"]: row["split"] for row in report["episodes"]}


def test_errors_by_hand():
    actions, predicted = np.zeros((2, 1, 2, 12))
    mask = np.ones(actions.shape, bool)
    predicted[0, 0, :2], predicted[0, 1, 3] = (0.003, 0.004), 0.1
    predicted[0, 1, 6:], mask[0, 1, 6:] = np.nan, False
    squares, distances = chunk_errors(predicted, actions, mask)
    assert squares.mean() == pytest.approx((0.005**2 + 0.1**2) / 18)
    assert distances == pytest.approx([5, 0, 0])


def test_a_trained_policy_beats_still_hands_and_both_sides_are_shown(run, cli):
    report = json.loads(cli("eval", run, "--json").stdout)
    assert splits(report) == {
        **dict.fromkeys(["human0", "human1", "robot"], "trained_on"),
        "human2": "held_out",
    }
    assert report["split"] == "held_out" and report["avg_mse"] == report["held_out"]["avg_mse"]
    for group in report["groups"]:
        if group["split"] == "trained_on":
            assert group["avg_mse"] < group["still_avg_mse"] / 2
            assert group["position_mm"] < group["still_position_mm"] / 2
    for path in report["pictures"]:
        below_legend = cv2.imread(path)[30:, :, ::-1]
        assert all((below_legend == colour).all(-1).any() for colour in (TRUE, PREDICTED))
    assert len(report["pictures"]) == 3
    assert "held out" in cli("eval", run, "--frames", 2).stdout


def test_the_metrics_follow_the_papers_formula(run, data, monkeypatch):
    monkeypatch.setattr(
        Policy, "predict_batch", lambda _, name, b, seed: b["actions"].numpy() + 0.01
    )
    report = evaluate(run, frames=None)
    assert report["avg_mse"] == pytest.approx(1e-4, rel=1e-3)
    assert report["position_mm"] == pytest.approx(10 * 3**0.5, rel=1e-3)
    dataset = EgoVerseDataset(data, {"scene": "b"}, mode="total", steps=4, cameras=[])
    batch = dataset.batch(range(len(dataset)))
    still = (batch["actions"] - batch["state"][:, None])[batch["mask"]].square().mean()
    assert report["still_avg_mse"] == pytest.approx(still.item(), rel=1e-4)


def test_other_data_is_held_out_unless_it_was_trained_on(run, data, tmp_path):
    shutil.copytree(data / "human0.zarr", tmp_path / "human0.zarr")
    edit_attributes(tmp_path / "human0.zarr", egoverse={"format": 1, "recording": "named later"})
    only_seen = evaluate(run, tmp_path, frames=4)
    assert only_seen["split"] == "trained_on" and only_seen["held_out"] is None
    make_episode(tmp_path / "new.zarr", seed=8)
    report = evaluate(run, tmp_path, frames=4)
    assert splits(report) == {"human0": "trained_on", "new": "held_out"}
    assert report["trained_on"] == only_seen["trained_on"]


def test_data_of_another_embodiment_is_refused(run, tmp_path):
    make_episode(tmp_path / "other.zarr", "yam_bimanual", frames=5)
    with pytest.raises(UsageError, match="policy knows: human, eva"):
        evaluate(run, tmp_path)


def test_a_missing_camera_and_another_robot_are_reported(run, tmp_path, caplog):
    make_episode(tmp_path / "other.zarr", "yam_bimanual", frames=5)
    make_episode(tmp_path / "bare.zarr", "eva_bimanual", frames=5, camera_names=["front_1"])
    assert splits(evaluate(run, tmp_path)) == {"bare": "held_out"}
    assert "have no right_wrist camera" in caplog.text
    assert "1 episodes are left out" in caplog.text
