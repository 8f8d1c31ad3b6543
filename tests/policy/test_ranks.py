import random
import shutil
import signal
import socket
import subprocess
import sys

import numpy as np
import pytest
import torch

from egoverse.policy import Policy, read_history, train
from egoverse.policy.ranks import Ranks
from egoverse.policy.run_folder import TRAINING, WEIGHTS, checkpoints
from tests.factories import make_episode
from tests.policy import launches, tiny
from tests.policy.launches import srun

RANDOM = {"dropout": 0.1, "trunk": {"blocks": 2, "drop_path": 0.2}}


def curve(run):
    return np.array([list(row["loss"].values()) for row in read_history(run)])


def assert_identical(one, other):
    for file in (WEIGHTS, TRAINING):
        torch.testing.assert_close(
            tiny.weights(one, file), tiny.weights(other, file), atol=0, rtol=0
        )


@pytest.fixture(scope="module")
def alone(data, tmp_path_factory):
    """Its robots have different arms, so the ranks' numbers of valid values differ."""
    folder = tmp_path_factory.mktemp("alone")
    shutil.copytree(data, folder / "data")
    make_episode(folder / "data" / "both.zarr", "eva_bimanual", frames=30, seed=7)
    own = {"human": {"weight": 0.3}, "eva": {"cache": True}}
    config = tiny.config(data=str(folder / "data"), embodiments=own, steps=12, log_every=1)
    return config, train(config, folder / "run")


def test_two_ranks_learn_what_one_does(alone, tmp_path):
    config, expected = alone
    first, second = srun(2, config, tmp_path, (launches.refuse_statistics,))
    assert first == second == checkpoints(tmp_path)[0]
    np.testing.assert_allclose(curve(tmp_path), curve(expected), rtol=1e-4)
    torch.testing.assert_close(tiny.weights(first), tiny.weights(expected), atol=1e-3, rtol=1e-3)
    assert [path.name for path in first.parent.iterdir()] == [first.name]


def test_torchrun_starts_the_command(alone, tmp_path, monkeypatch):
    config, expected = alone
    (tmp_path / "config.yaml").write_text(config.model_dump_json())
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    launcher = (
        f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    )
    command = [sys.executable, *f"{launcher} -m egoverse train config.yaml --out run".split()]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("on 2 x cpu") == 1 and "Warning" not in result.stderr
    np.testing.assert_allclose(curve(tmp_path / "run"), curve(expected), rtol=1e-4)


def test_a_batch_script_is_one_process_and_torchrun_outranks_srun():
    script = {"SLURM_NTASKS": "8", "SLURM_PROCID": "0", "SLURM_LOCALID": "0"}
    step = script | {"SLURM_STEP_NUM_TASKS": "2", "SLURM_PROCID": "1"}
    torchrun = step | {"RANK": "13", "WORLD_SIZE": "16", "LOCAL_RANK": "5"}
    assert [*map(Ranks.launched, (script, step, torchrun))] == [
        Ranks(),
        Ranks(1, 2),
        Ranks(13, 16, 5),
    ]


def test_a_signal_to_one_rank_saves_and_all_resume_exactly(data, tmp_path):
    config = tiny.config(data=data, dataset={"batch_size": 6}, steps=5, model=RANDOM)
    whole = srun(3, config, tmp_path / "whole")[0]
    mishap = (launches.signal_at_step, 2, signal.SIGTERM, False)
    assert srun(3, config, tmp_path / "broken", mishap) == ["KeyboardInterrupt()"] * 3
    assert read_history(tmp_path / "broken")[-1]["step"] == 3
    assert_identical(srun(3, config, tmp_path / "broken")[0], whole)


def test_a_signal_that_also_ends_the_loaders_workers_still_saves(data, tmp_path):
    mishap = (launches.signal_at_step, 2, signal.SIGTERM, True)
    assert srun(1, tiny.config(data=data, workers=1), tmp_path, mishap) == ["KeyboardInterrupt()"]
    assert read_history(tmp_path)[-1]["step"] == 3


def test_a_killed_run_starts_again_while_its_workers_linger(data, tmp_path):
    config, mishap = tiny.config(data=data, workers=1), (launches.signal_at_step, 2, 9, False)
    assert srun(1, config, tmp_path, mishap) == [None]
    assert train(config.model_copy(update={"workers": 0}), tmp_path).name.endswith("4")


def test_a_run_killed_again_and_again_reaches_the_same_weights(data, tmp_path):
    config = tiny.config(data=data, steps=14, save_minutes=0, model=RANDOM)
    run, rng, torn = tmp_path / "run", random.Random(0), 0
    for _ in range(20):
        mishap = (
            launches.die_at_file_operation,
            rng.randrange(1, 100),
            run / "checkpoints/.partial",
        )
        if last := srun(1, config, run, mishap)[0]:
            break
        torn += any(run.glob("checkpoints/.partial-*"))
        for folder in checkpoints(run):
            assert Policy.load(folder).specs and tiny.weights(folder, TRAINING)
    assert torn >= 3
    assert_identical(last, srun(1, config, tmp_path / "whole")[0])
    assert sorted(last.parent.iterdir()) == checkpoints(run)


@pytest.mark.parametrize("size", [1, 2])
def test_a_batch_that_cannot_be_read_loses_no_step(data, tmp_path, size):
    config = tiny.config(data=data, steps=5)
    for message in srun(size, config, tmp_path / "broken", (launches.lose_pictures_at_step, 2)):
        assert "the disk has gone" in message
    assert read_history(tmp_path / "broken")[-1]["step"] == 3
    assert_identical(*(srun(size, config, tmp_path / run)[0] for run in ("broken", "whole")))


def test_every_rank_stops_for_one_ranks_fault(data, tmp_path):
    config = tiny.config(data=data, save_minutes=0)
    for message in srun(2, config, tmp_path / "a", (launches.spoil_at_step, 2, "eva")):
        assert "eva loss of step 3, on robot," in message and "0002 is intact" in message
    for message in srun(2, tiny.config(data=data, dataset={"batch_size": 3}), tmp_path / "b"):
        assert "3 human samples does not divide among 2 ranks" in message
