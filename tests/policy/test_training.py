import os
import shutil
import signal
import sys
from types import SimpleNamespace

import filelock
import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from egoverse.errors import UsageError
from egoverse.policy import Policy, TrainConfig, checkpoint, estimate, read_history, train
from egoverse.policy.config import OptimizerConfig
from egoverse.policy.learner import learning_rate
from egoverse.policy.resolve import resolve
from egoverse.policy.run_folder import KEPT, checkpoints, newest
from egoverse.policy.training import DivergedError
from tests.factories import make_episode
from tests.policy import tiny
from tests.policy.tiny import at_step, observation


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    train(tiny.config(data=data), folder)
    return folder


def test_an_interrupted_run_reaches_the_same_weights(data, tmp_path, monkeypatch):
    source = shutil.copytree(data, tmp_path / "data")
    random = {"dropout": 0.1, "trunk": {"blocks": 2, "drop_path": 0.2}}
    config = tiny.config(data=str(source), steps=6, model=random)
    whole = train(config, tmp_path / "whole")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        at_step(patch, 2, lambda _: os.kill(os.getpid(), signal.SIGINT))
        train(config, tmp_path / "broken")
    assert read_history(tmp_path / "broken")[-1]["step"] == 3
    make_episode(source / "later.zarr", seed=9)
    resumed = train(config, tmp_path / "broken")
    for file in ("weights.safetensors", "training.safetensors"):
        torch.testing.assert_close(
            load_file(resumed / file), load_file(whole / file), atol=0, rtol=0
        )


def test_a_failed_save_leaves_the_last_checkpoint(data, tmp_path, monkeypatch):
    config = tiny.config(data=data, steps=3, save_minutes=0)
    last = train(config, tmp_path)
    assert len(checkpoints(tmp_path)) == KEPT

    def full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr("safetensors.torch.save_file", full)
    with pytest.raises(OSError):
        train(config.model_copy(update={"steps": 5}), tmp_path)
    assert newest(tmp_path) == last and Policy.load(tmp_path).specs


def test_a_loss_that_is_not_finite_names_its_episodes(data, tmp_path, monkeypatch):
    at_step(monkeypatch, 2, lambda batches: batches["eva"]["actions"].fill_(torch.inf))
    with pytest.raises(DivergedError, match=r"eva loss of step 3, on robot,.*0002 is intact"):
        train(tiny.config(data=data, save_minutes=0), tmp_path)


def test_a_gradient_that_is_not_finite_names_its_own_step(data, tmp_path, monkeypatch):
    clip = torch.nn.utils.clip_grad_norm_

    def spoiled(parameters, *args, **options):
        next(iter(parameters)).grad.fill_(torch.inf)
        return clip(parameters, *args, **options)

    at_step(
        monkeypatch, 2, lambda _: monkeypatch.setattr("torch.nn.utils.clip_grad_norm_", spoiled)
    )
    with pytest.raises(DivergedError, match=r"gradient of step 3, on human\d.*robot,.*Nothing was"):
        train(tiny.config(data=data), tmp_path)


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [("cosine", [1, 0.8682, 0.1]), ("linear", [1, 0.775, 0.1]), ("constant", [1, 1, 1])],
)
def test_schedules(schedule, rates):
    config = OptimizerConfig(learning_rate=1, warmup_steps=4, schedule=schedule)
    assert [learning_rate(config, 9, done) for done in (0, 0.25, 1)] == pytest.approx(rates, 1e-4)
    assert learning_rate(config, 0, 0) == 0.25


def test_validation_draws_held_out_episodes_and_leaves_the_run_as_it_is(
    data, tmp_path, monkeypatch
):
    logged, opened = [], []
    session = SimpleNamespace(log=logged.append, define_metric=lambda *_, **__: 0, finish=int)
    wandb = SimpleNamespace(init=lambda **options: opened.append(options) or session, Image=str)
    monkeypatch.setitem(sys.modules, "wandb", wandb)
    own = {"human": {"mode": "train", "holdout": {"scene": "b"}}, "eva": {}}
    plain = train(tiny.config(data=data, embodiments=own), tmp_path / "plain")
    config = tiny.config(data=data, embodiments=own, validate_every=2, wandb="lab/folding")
    looked = train(config, tmp_path / "run")
    torch.testing.assert_close(tiny.weights(looked), tiny.weights(plain), atol=0, rtol=0)
    board = EventAccumulator(str(tmp_path / "run" / "tensorboard")).Reload()
    assert [event.step for event in board.Images("held_out/human")] == [2, 4]
    error = board.Scalars("held_out_position_mm/human")[-1].value
    assert {"step": 4, "held_out_position_mm/human": pytest.approx(error)} in logged
    assert (tmp_path / "run" / "validation" / "human-held_out.png").exists()
    train(config.model_copy(update={"steps": 5}), tmp_path / "run")
    assert opened[0]["id"] == opened[1]["id"] and opened[0]["entity"] == "lab"


def test_an_estimate_writes_nothing_and_is_near_the_true_size(run, data, tmp_path, caplog):
    caplog.set_level("INFO", "egoverse")
    config = tiny.config(data=data, steps=1, model={"trunk": {"mlp_width": 8192}})
    assert estimate(config, tmp_path / "run") > 0 and not (tmp_path / "run").exists()
    said = float(caplog.text.partition("Disk: ")[2].split()[0])
    written = sum(file.stat().st_size for file in train(config, tmp_path / "run").iterdir())
    assert said == pytest.approx((KEPT + 1) * written / 1e6, 0.05) and "Time: about" in caplog.text


def test_an_estimate_covers_every_way_of_sharing(data, tmp_path):
    sharing = {"contacts": 0.1, "hand_views": True, "surfaces": 0.5}
    config = tiny.config(data=data, sharing=sharing, model={"stem": {"image_queries": 2}})
    assert estimate(config, tmp_path) > 0


def test_a_run_that_cannot_fit_its_disk_does_not_start(data, tmp_path, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(UsageError, match="checkpoints need"):
        train(tiny.config(data=data), tmp_path)


def test_the_history_and_tensorboard_agree(run):
    history = read_history(run)
    logged = EventAccumulator(str(run / "tensorboard")).Reload().Scalars("loss/total")
    assert [row["step"] for row in history] == [event.step for event in logged] == [2, 4]
    assert logged[-1].value == pytest.approx(
        history[-1]["loss"]["human"] + history[-1]["loss"]["eva"]
    )


def test_a_time_budget_ends_the_run(data, tmp_path):
    train(tiny.config(data=data, steps=None, minutes=1e-9), tmp_path)
    assert read_history(tmp_path)[-1]["step"] == 1


def test_each_embodiment_has_its_own_options(data, tmp_path, monkeypatch):
    own = {
        "human": {"batch_size": 2, "filters": {"scene": "b"}, "grasp": True},
        "eva": {"rotation": "quat", "cameras": ["left_wrist"], "window_s": 0.5},
    }
    seen = {}
    at_step(monkeypatch, 0, seen.update)
    policy = Policy.load(train(tiny.config(data=data, embodiments=own, steps=1), tmp_path))
    assert seen["human"]["episode"] == ["human2"] * 2 and len(seen["eva"]["episode"]) == 4
    robot = policy.spec("eva_right_arm")
    assert (robot.layout.width, robot.cameras, robot.window_s) == (16, ("left_wrist",), 0.5)
    assert policy.spec("aria_bimanual").layout.hand == "gripper"


def test_a_camera_that_only_held_out_episodes_have_does_not_stop_a_resume(tmp_path):
    make_episode(tmp_path / "data" / "a", "eva_bimanual", 5, camera_names=["front_1"])
    make_episode(tmp_path / "data" / "b", "eva_bimanual", 5)
    data, split = str(tmp_path / "data"), {"mode": "train", "holdout": {"episode_hash": "b"}}
    for steps in (1, 2):
        train(tiny.config(data=data, dataset=split, steps=steps), tmp_path / "run")
    assert [row["step"] for row in read_history(tmp_path / "run")] == [1, 2]
    with pytest.raises(UsageError, match="unknown camera 'front'"):
        train(tiny.config(data=data, dataset={"cameras": ["front"]}), tmp_path / "typo")


def test_an_empty_config_file_is_refused(tmp_path):
    (tmp_path / "config.yaml").touch()
    with pytest.raises(UsageError, match="is empty"):
        resolve(tmp_path / "run", tmp_path / "config.yaml", {})


def test_a_run_is_never_continued_as_another(run, data):
    assert train(tiny.config(data=data), run) == newest(run)
    with pytest.raises(UsageError, match=r"model\.image_size 16, not 32"):
        train(tiny.config(data=data, model={"image_size": 32}), run)
    with filelock.FileLock(run / ".lock"), pytest.raises(UsageError, match="another process"):
        train(tiny.config(data=data), run)


def test_the_command_resumes_from_the_stored_config(run, tmp_path, cli):
    copy = shutil.copytree(run, tmp_path / "run")
    assert cli("train", "--out", copy, "--steps", 5).stdout.strip().endswith("step-000000005")


def test_a_setting_that_every_embodiment_overrides_is_refused(tmp_path):
    file, own = tmp_path / "config.yaml", {"human": {"filters": {"lab": "a"}}, "eva": {}}
    file.write_text(tiny.config(embodiments=own).model_dump_json())
    with pytest.raises(UsageError, match=r"set embodiments\.human\.batch_size"):
        resolve(tmp_path / "run", file, {}, ["dataset.batch_size=8"])
    config = resolve(tmp_path / "run", file, {}, ["dataset.filters.scene=b", "dataset.cache=false"])
    assert config.options("human").filters == {"lab": "a", "scene": "b"}


def test_options_override_the_file_and_the_file_the_preset(tmp_path):
    file = tmp_path / "config.yaml"
    file.write_text("preset: small\nsteps: 9\nseed: 3\noptimizer: {learning_rate: 1e-3}\n")
    settings = ["model.image_size=96", "dataset.filters.scene=010", "model.vision.weights=null"]
    config = resolve(tmp_path / "run", file, {"minutes": 2.0, "data": None}, settings)
    assert (config.steps, config.minutes, config.seed) == (None, 2, 3)
    assert (config.model.image_size, config.model.vision.weights) == (96, None)
    assert config.dataset.filters == {"scene": "010"}
    assert config.model.relative and config.optimizer.learning_rate == 1e-3
    assert TrainConfig.parse(config.model_dump(mode="json")) == config


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"model": {"image_sise": 3}}, "nearest: 'image_size'"),
        ({"embodiments": {"eva": {"camera": []}}}, "embodiments.eva: unknown key 'camera'"),
        ({"embodiments": {"human": None, "aria": None}}, "one family twice"),
        ({"preset": "smal"}, "choose from 'small'"),
        ({"steps": None}, "never end"),
        ({"model": {"trunk": {"heads": 7}}}, "multiple"),
    ],
)
def test_bad_configs_are_refused(values, message):
    with pytest.raises(UsageError, match=message):
        TrainConfig.parse(values)


def test_a_checkpoint_is_complete_on_its_own(run, tmp_path):
    alone = shutil.copytree(newest(run), tmp_path / "alone")
    assert {file.suffix for file in alone.iterdir()} == {".json", ".yaml", ".safetensors"}
    chunks = [Policy.load(path).predict("eva", *observation(), seed=1) for path in (run, alone)]
    np.testing.assert_array_equal(*chunks)


def test_an_absent_checkpoint_is_refused(tmp_path):
    with pytest.raises(UsageError, match="holds no checkpoint"):
        Policy.load(tmp_path)


@pytest.mark.parametrize(
    "sizes",
    [
        {"model": {"decoder": {"mlp_width": 32768, "mlp_layers": 128, "blocks": 128}}},
        {"model": {"image_size": 2048}, "dataset": {"batch_size": 65536}},
    ],
)
def test_what_no_memory_could_hold_is_refused_before_it_is_made(data, tmp_path, sizes):
    with pytest.raises(UsageError, match=r"would take over [\d,]+ GB"):
        train(tiny.config(data=data, **sizes), tmp_path)


def test_a_rows_prediction_does_not_depend_on_its_batch(run):
    policy, (images, state) = Policy.load(run), observation()
    both = policy.predict("eva", images, state, seed=[5, 6])
    alone = policy.predict("eva", {name: rgb[1] for name, rgb in images.items()}, state[1], seed=6)
    np.testing.assert_allclose(alone, both[1], atol=1e-5)
    assert not np.array_equal(both, policy.predict("eva", images, state, seed=[6, 5]))


def test_an_arm_that_training_never_saw_is_held_and_ignored(run):
    policy, (images, state) = Policy.load(run), observation()
    assert policy.sides("eva") == ("right",)
    chunks = policy.predict("eva", images, state, seed=0)
    np.testing.assert_allclose(chunks[..., :10] - state[:, None, :10], 0, atol=1e-6)
    state[:, :10] += 1
    np.testing.assert_array_equal(
        policy.predict("eva", images, state, seed=0)[..., 10:], chunks[..., 10:]
    )


def test_live_pictures_give_what_the_datasets_give(run):
    policy = Policy.load(run)
    dataset = policy.spec("eva").dataset(checkpoint.Checkpoint.open(run).selection("eva", "train"))
    batch, episode = dataset.batch([7]), dataset.episode("robot")
    images = {camera: [episode.image(7, camera)] for camera in tiny.CAMERAS}
    live = policy.predict("eva", images, batch["state"].numpy(), batch["state_mask"].numpy(), 0)
    np.testing.assert_allclose(live, policy.predict_batch("eva", batch, 0), atol=1e-3)


def test_bad_observations_say_what_is_expected(run):
    policy, (images, state) = Policy.load(run), observation()
    for arguments, message in [
        (("yam", images, state), "knows human, eva"),
        (("eva", {"front_1": images["front_1"]}, state), "needs the images.*right_wrist"),
        (("eva", images | {"front_1": images["front_1"] / 255}, state), "must be uint8"),
        (("eva", images, state[:, :14]), "20 numbers"),
        (("eva", images, state[:1]), "2 pictures for 1 rows"),
        (("eva", images, state * np.nan), "not finite"),
        (("eva", images, state, np.ones(3, bool)), "state_mask"),
    ]:
        with pytest.raises(UsageError, match=message):
            policy.predict(*arguments)
