"""Checkpoints of this and earlier releases, whole and damaged."""

import json
import os
import shutil

import numpy as np
import pytest
import torch
import yaml

from egoverse.db import pins
from egoverse.errors import DataError
from egoverse.policy import Policy, manifest, read_history
from egoverse.policy.checkpoint import Checkpoint
from tests.factories import make_episode
from tests.policy import specimen, tiny

SPECIMENS = [specimen.FOLDER / f"checkpoint-{n + 1}" for n in range(manifest.VERSION)]
FILES = sorted(file.name for file in SPECIMENS[-1].iterdir())
DAMAGE = {
    "empty": lambda path: path.write_bytes(b""),
    "cut": lambda path: os.truncate(path, path.stat().st_size * 2 // 3),
    "missing": lambda path: path.unlink(),
    "a picture": lambda path: path.write_bytes(b"\x89PNG\r\n\x1a\n" + bytes(range(256))),
    "huge": lambda path: os.truncate(path, 1 << 36),
    "declared huge": lambda path: path.write_bytes((1 << 60).to_bytes(8, "little") + b"{}"),
    "nested": lambda path: path.write_text("[" * 100_000),
}


@pytest.fixture(scope="module")
def episodes(tmp_path_factory):
    specimen.write_episodes(folder := tmp_path_factory.mktemp("specimen"))
    return folder


@pytest.fixture
def saved(request, episodes, tmp_path):
    """A specimen as the checkpoint of `mi día [1] 数据/`, beside its episodes."""
    shutil.copytree(episodes, tmp_path / "episodes")
    folder = tmp_path / "mi día [1] 数据/checkpoints/step-000000020"
    shutil.copytree(getattr(request, "param", SPECIMENS[-1]), folder)
    for path in folder.glob("*-?.json"):  # another JPEG library may give other bytes
        pin = json.loads(path.read_text())
        for row in pin["episodes"]:
            at = pin["columns"].index("zarr_processed_path")
            row[at] = str(tmp_path / row[at])
            row[pin["columns"].index("fingerprint")] = pins.fingerprint(row[at])
        path.write_text(json.dumps(pin))
    return folder


def edit(folder, change):
    values = json.loads((folder / "checkpoint.json").read_text())
    change(values)
    (folder / "checkpoint.json").write_text(json.dumps(values))


@pytest.mark.parametrize("folder", SPECIMENS, ids=lambda folder: folder.name)
def test_a_specimen_predicts_what_it_did(folder):
    stored, chunks = json.loads(folder.with_suffix(".json").read_text()), specimen.predict(folder)
    assert list(chunks) == list(stored) == ["human", "eva"]
    for name, chunk in chunks.items():
        np.testing.assert_allclose(chunk, stored[name], atol=2e-5)


@pytest.mark.parametrize("saved", SPECIMENS, indirect=True, ids=lambda folder: folder.name)
def test_a_specimen_trains_on_and_is_scored(saved, cli):
    run, before = saved.parents[1], tiny.weights(saved)
    cli("train", "--out", run, "--steps", 21)
    last = Checkpoint.open(run).folder
    assert [row["step"] for row in read_history(run)] == [10, 20, 21]
    assert tiny.weights(last, "training.safetensors")["step/encoder.context"] == 21
    moved = (tiny.weights(last)["encoder.context"] - before["encoder.context"]).abs().max()
    assert 0 < moved < 0.01
    assert json.loads((last / "checkpoint.json").read_text())["version"] == manifest.VERSION
    assert json.loads(cli("eval", run, "--json", "--frames", 2).stdout)["held_out"]["episodes"] == 1


@pytest.mark.parametrize("command", [["train", "--out"], ["eval"], ["serve", "--port=0"]])
def test_a_newer_version_is_refused_before_its_unknown_keys(saved, cli, command):
    edit(saved, lambda values: values.update(version=manifest.VERSION + 1, embodiments=None))
    (saved / "config.yaml").write_text("a_later_key: 1\n")
    assert "newer egoverse" in cli(*command, saved.parents[1], status=1).stderr


@pytest.mark.parametrize("version", [None, "1", 0])
def test_a_checkpoint_without_a_version_is_refused(saved, version):
    edit(saved, lambda values: values.update(version=version))
    with pytest.raises(DataError, match=r"checkpoint\.json: .* not a format version"):
        Checkpoint.open(saved)


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("file", FILES)
def test_each_damaged_file_is_named(saved, cli, file, damage):
    DAMAGE[damage](saved / file)
    said = cli("train", "--out", saved.parents[1], "--steps", 21, status=1).stderr
    assert file in said.partition("Error: ")[2]


@pytest.mark.parametrize("file", ["weights.safetensors", "config.yaml"])
def test_a_change_that_would_still_load_is_noticed(saved, file):
    earlier = shutil.copytree(saved, saved.with_name("step-000000010"))
    data = (saved / file).read_bytes()
    changed = data.replace(b"euler_steps: 2", b"euler_steps: 3")
    (saved / file).write_bytes(data[:-64] + bytes(64) if changed == data else changed)
    with pytest.raises(DataError, match=rf"{file} .*not the file that was saved.*{earlier.name}"):
        Policy.load(saved)
    edit(saved, lambda values: values["files"].pop(file))
    assert Policy.load(saved).specs


@pytest.mark.parametrize(
    "change",
    [
        lambda m: m.update(embodiments=[]),
        lambda m: m.update(history=[{"step": -1}]),
        lambda m: m.update(trained_on={}),
        lambda m: m.update(front_cameras={"eva": [{"right": [0]}]}),
        lambda m: m["embodiments"][0].update(image_size=10**9),
        lambda m: m["embodiments"][0].update(steps=10**9),
        lambda m: m["embodiments"][0].update(window_s=1e12),
        lambda m: m["embodiments"][0].update(cameras=list(map(str, range(10**4)))),
        lambda m: m["embodiments"][0].update(text_width=10**12),
        lambda m: m["embodiments"][0]["layout"].update(rotation="quat"),
        lambda m: m["embodiments"][0]["stats"].pop("state"),
        lambda m: m["embodiments"][0]["stats"]["state"].update(q01=[0]),
        lambda m: m["embodiments"][0]["stats"]["actions"].update(q99=[torch.nan] * 18),
        lambda m: m["embodiments"][0]["stats"]["actions"].update(q99=[-9] * 18),
    ],
)
def test_impossible_facts_and_statistics_are_refused(saved, change):
    edit(saved, change)
    with pytest.raises(DataError, match=r"checkpoint\.json is missing or damaged"):
        Checkpoint.open(saved)


def test_a_model_larger_than_its_weights_is_never_built(saved):
    config = yaml.safe_load((saved / "config.yaml").read_text())
    config["model"]["decoder"].update(blocks=128, mlp_width=32768, mlp_layers=128)
    (saved / "config.yaml").write_text(yaml.safe_dump(config))
    edit(saved, lambda values: values.pop("files"))
    with pytest.raises(DataError, match="describes a larger model"):
        Policy.load(saved)


def test_only_a_changed_training_episode_stops_a_resume(saved, cli, tmp_path):
    run, held = saved.parents[1], tmp_path / "episodes/held.zarr"
    held.rename(tmp_path / "elsewhere")
    assert "without validation" in cli("train", "--out", run, "--steps", 21).stderr
    assert "--data" in cli("eval", run, status=1).stderr
    (tmp_path / "elsewhere").rename(held)
    assert Checkpoint.open(run).selection("human", "valid").column("episode_hash") == ["held"]
    shutil.rmtree(tmp_path / "episodes/person.zarr")
    make_episode(tmp_path / "episodes/person.zarr", frames=20, seed=7)
    assert "person" in cli("train", "--out", run, "--steps", 22, status=1).stderr
