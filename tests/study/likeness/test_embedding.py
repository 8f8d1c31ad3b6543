import csv
import json
from collections import Counter

import huggingface_hub
import numpy as np
import pytest
import torch
import transformers

from egoverse.db import EgoDB, add, maps, select
from egoverse.db.withdrawing import withdraw
from egoverse.episode import EpisodeWriter, Metadata, open_episode
from egoverse.errors import UsageError
from egoverse.policy import train
from egoverse.policy.inference import Policy
from egoverse.settings import cache_dir
from egoverse.study.likeness import dino as dinos
from egoverse.study.likeness import measures
from egoverse.study.likeness.embedding import embed
from egoverse.study.likeness.features import Contexts, Pictures
from tests.conftest import require
from tests.policy import tiny
from tests.study.likeness.acting import act

MARKUP = "=<b>&"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Three episodes of 72 frames in each scene. The lab `one` has two of the scenes."""
    folder = tmp_path_factory.mktemp("episodes")
    for seed, scene in enumerate(["lab", "kitchen", "office"] * 3):
        lab = MARKUP if scene == "office" else "one"
        path = folder / scene / f"{scene}{seed}.zarr"
        act(path, "insert", seed=seed, scene=scene, lab=lab, operator=scene)
    return folder


def read(path):
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_the_command_maps_every_15th_frame_and_a_withdrawal_erases_it(folder, dino, cli, tmp_path):
    add(folder, db := EgoDB())
    options = ("--by", "source", "--by", "demonstrator", "--share", "All", "--json")
    said = cli("study", "embed", "--model", dino, "--out", tmp_path, *options)
    groups = json.loads(said.stdout)["groups"]
    sizes = [(g["name"], g["episodes"], g["frames"]) for g in groups[:2]]
    assert sizes == [(f"human, {MARKUP}", 3, 15), ("human, one", 6, 30)]
    assert [g["overlap"] for g in groups[2:]] == [0, 0, 0]
    points = read(tmp_path / "points.csv")
    assert Counter(p["frame"] for p in points) == dict.fromkeys(("0", "15", "30", "45", "60"), 9)
    apart = measures.distances(np.array([(float(p["x"]), float(p["y"])) for p in points]))
    scenes = np.array([p["episode"][:-1] for p in points])
    assert (scenes[np.argsort(apart)[:, :8]] == scenes[:, None]).all()
    page = (tmp_path / "embeddings.html").read_text()
    assert "=&lt;b&gt;&amp;" in page and MARKUP not in page and "<img" not in page

    assert maps.visible(db) == ["All"] and len(list(cache_dir("frames").iterdir())) == 9
    withdraw(db, operator="office")
    assert not list(db.stores.own.list(maps.MAPS))
    assert len(list(cache_dir("frames").iterdir())) == 6


def test_each_file_is_a_source_and_a_sample_is_even_over_them(folder, dino, cli, tmp_path):
    cli("pin", folder, "--where", "lab=one", "--out", tmp_path / "many.json")
    sources = (tmp_path / "many.json", folder / "office")
    cli(
        "study", "embed", *sources, "--model", dino, "--out", tmp_path, "--every", 3, "--points", 24
    )
    groups = read(tmp_path / "groups.csv")
    assert [(g["name"], g["frames"]) for g in groups] == [("many", "12"), ("office", "12")]
    assert {int(p["frame"]) % 3 for p in read(tmp_path / "points.csv")} == {0}


def test_a_second_map_needs_no_model(folder, dino, monkeypatch):
    first = embed([select(folder)], Pictures(dino))
    monkeypatch.setattr(dinos.Dino, "__call__", None)
    assert embed([select(folder)], Pictures(dino)) == first


def test_the_command_refuses_what_it_cannot_do(folder, dino, cli, tmp_path):
    def refusal(*args):
        return cli("study", "embed", "--model", dino, "--out", tmp_path, *args, status=1).stderr

    assert "unknown grouping 'training'" in refusal(folder, "--by", "training")
    assert "a map needs 10 frames" in refusal(folder, "--every", 100)
    assert "points from 10 to 10,000" in refusal(folder, "--points", 10**6)
    assert "a map's name" in refusal(folder, "--share", "a/b")
    assert "not in the catalog" in refusal(folder, "--share", "mine")
    assert not list(tmp_path.iterdir())


def test_a_policys_map_has_the_tokens_that_its_decoder_gets(folder, cli, tmp_path):
    add(folder, db := EgoDB())
    cli("pin", "--where", "lab=one", "--out", pin := tmp_path / "pin.json")
    train(tiny.config(dataset={"source": str(pin)}), run := tmp_path / "run")
    one = select(db).take([0])
    policy, given = Policy.load(run), []
    policy.model.encoder.register_forward_hook(lambda _m, _in, out: given.append(out["human"]))
    policy.predict_batch("human", policy.spec("human").dataset(one).batch([0, 15, 30, 45, 60]))
    assert Contexts(run).of(one, 0, 15)["features"] == pytest.approx(given[0].flatten(1).numpy())

    own = cli("study", "embed", "--run", run, "--out", tmp_path, "--json")
    assert [g["episodes"] for g in json.loads(own.stdout)["groups"]] == [3, 3, 6]
    options = ("--where", "operator=office", "--by", "training", "--share", "new")
    cli("study", "embed", "--run", run, "--out", tmp_path, *options)
    assert [g["name"] for g in read(tmp_path / "groups.csv")] == ["new demonstrators"]
    withdraw(db, ["lab0"])  # it has no point in the map, but the policy learnt from it
    assert not list(db.stores.own.list(maps.MAPS))


def test_a_policys_map_knows_its_pretraining_and_a_folders_names(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(f"{embed.__module__}._layout", lambda apart, _: apart[:, :2])
    add(folder, db := EgoDB())
    init = None
    for scene in ("lab", "kitchen"):
        select(db, {"operator": scene}).save(pin := tmp_path / f"{scene}.json")
        init = str(train(tiny.config(dataset={"source": str(pin)}, init=init), tmp_path / scene))
    found = embed([select(folder)], Contexts(init), ["training"])
    sizes = {group.name: group.episodes for group in found.groupings["training"].groups}
    assert sizes == {"demonstrators trained on": 6, "new demonstrators": 3}
    assert found.trained_on == select(db, {"lab": "one"}).column("episode_hash").tolist()


@pytest.fixture
def episode(tmp_path):
    path, rng = tmp_path / "e.zarr", np.random.default_rng(0)
    with EpisodeWriter(path, "human_bimanual", 30, Metadata()) as writer:
        blocks = rng.integers(0, 255, (7, 7, 3), np.uint8)
        writer.add_image("front_1", blocks.repeat(32, axis=0).repeat(32, axis=1))
    return open_episode(path)


def test_dinov2_gives_what_its_makers_own_pipeline_does(episode):
    try:
        processor = transformers.AutoImageProcessor.from_pretrained(dinos.DEFAULT)
        ours = dinos.Dino(dinos.DEFAULT)(episode, [0])[0]
    except (OSError, UsageError) as error:
        require(False, f"{dinos.DEFAULT} cannot be fetched: {error}")
    inputs = processor(episode.image(0), do_resize=False, return_tensors="pt")
    with torch.inference_mode():
        theirs = transformers.AutoModel.from_pretrained(dinos.DEFAULT)(**inputs)
    assert ours[0] == pytest.approx(theirs.pooler_output[0].numpy(), abs=1e-3)
    assert ours[1] == pytest.approx(theirs.last_hidden_state[0, 1:].mean(0).numpy(), abs=1e-3)


def test_dinov3_is_the_default_where_it_is_present(episode, tmp_path, monkeypatch):
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
    config = transformers.DINOv3ViTConfig(**sizes, num_attention_heads=2, num_register_tokens=4)
    transformers.DINOv3ViTModel(config).save_pretrained(folder := tmp_path / "v3")

    def look_up(name, file):
        return str(folder / file) if name == dinos.DINOV3[1] else None

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", look_up)
    model = dinos.Dino()
    assert model.name == dinos.DINOV3[1]
    assert model(episode, [0]).shape == (1, 2, 32)
