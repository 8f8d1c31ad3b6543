"""Names with spaces, accents and other scripts, through every source and export."""

import json
import os
import shutil
import subprocess
import sys
import unicodedata
from functools import partial

import h5py
import pytest

import egoverse
from egoverse import formats
from egoverse.episode import Span, find_episodes, open_episode
from tests import damage
from tests.factories import make_episode

NAME = "café 折り कपड़े [1] 50%d a:b=c"
ARIA = pytest.param("aria_gen1", marks=pytest.mark.aria)
CAMERA = "caméra 左"
apart = partial(unicodedata.normalize, "NFD")


@pytest.mark.parametrize(
    "source",
    ["human", "egodex", "mapped", "tracked", "mecka", "lerobot_v3", "lerobot_v2", ARIA],
)
def test_a_folders_name_changes_nothing(request, tmp_path, source):
    folder = apart(NAME) + os.fsdecode("é".encode("latin-1"))
    if source.startswith("aria"):
        request.getfixturevalue("samples")
    (plain := tmp_path / "plain/take").mkdir(parents=True)
    damage.SOURCES[source](plain)
    shutil.copytree(plain, odd := tmp_path / folder / "take")
    assert damage.take(odd, odd.parent) == damage.take(plain, plain.parent)


def test_a_mapping_finds_names_whose_accents_are_stored_apart(tmp_path, convert):
    (take := tmp_path / "take").mkdir()
    damage.SOURCES["tracked"](take)
    (take / "video.mp4").rename(take / apart("vidéo.mp4"))
    table = (take / "poses.csv").read_text().replace("time", apart("durée"))
    (take / apart("tête.csv")).write_text(table, "utf-8")
    (take / "poses.csv").unlink()
    lines = "format: tracked_video\nvideo: vidé*\nposes: {file: tête.csv, columns: {time: durée}}"
    (take / "egoverse.yaml").write_text(lines, "utf-8")
    assert convert(take).valid("obs_head_pose").all()

    (robot := tmp_path / "robot").mkdir()
    damage.SOURCES["eva"](robot)
    with h5py.File(robot / "demo_0.hdf5", "a") as file:
        images = file["observations/images"]
        images[apart("côté")] = images["कमरा"] = images["कमरे"] = images["front_img_1"]
    assert set(convert(robot).cameras) == {"front_1", "côté", "कमरा", "कमरे"}
    lines = "format: robot_hdf5\ncameras: {front_1: observations/images/côté}"
    (robot / "egoverse.yaml").write_text(lines, "utf-8")
    assert convert(robot).cameras == ("front_1",)


def test_a_folder_names_its_task_in_any_script(tmp_path):
    (take := tmp_path / apart("Plié कपड़े")).mkdir()
    damage.SOURCES["egodex"](take)
    assert next(formats.discover([take])).metadata.task == "plié_कपड़े"


def test_the_commands_keep_names_in_a_c_locale(tmp_path, monkeypatch):
    spans = [Span(NAME, 0, 6), Span("cut \ud83d", 6, 12)]
    names = ["front_1", apart(CAMERA)]
    path = make_episode(
        tmp_path / f"{apart(NAME)}.zarr", frames=12, spans=spans, task=NAME, camera_names=names
    )
    (path / f"images.{CAMERA}").rename(path / apart(f"images.{CAMERA}"))  # as a Mac may copy it
    commands = [
        ["validate", path.name],
        ["inspect", path.name, "--video", f"{NAME}/{NAME}.mp4"],
        ["split", path.name, "--annotations", "--out", f"{NAME}/pieces"],
        ["add", path.name],
        ["export", "--where", f"task={apart(NAME)}", "--format", "rerun", "--out", f"{NAME}/rerun"],
        ["export", "--data", path.name, "--format", "lerobot-v3", "--out", f"{NAME}/v3"],
        ["export", "--format", "lerobot-v2.1", "--out", f"{NAME}/v2"],
    ]
    script = "import json, sys; from egoverse.cli import main\n"
    script += "for words in json.load(sys.stdin): main(words, standalone_mode=False)"
    monkeypatch.setenv("LC_ALL", "C")
    run = subprocess.run(
        [sys.executable, "-c", script],
        input=json.dumps(commands).encode(),
        cwd=tmp_path,
        capture_output=True,
    )
    assert run.returncode == 0, run.stderr.decode()
    assert f"[0, 6)   {NAME}" in run.stdout.decode()
    assert len(list((tmp_path / NAME).glob("rerun/*.rrd"))) == 1
    for version in ("v2", "v3"):
        out = tmp_path / NAME / f"{version}.zarr"
        formats.convert(next(formats.discover([tmp_path / NAME / version])), out)
    for episode in map(open_episode, list(find_episodes(tmp_path / NAME))[::2]):
        assert episode.cameras == ("front_1", CAMERA)
        assert episode.metadata.task == episode.annotations[0].text == NAME
    for source in (path, None):
        dataset = egoverse.EgoVerseDataset(source, mode="total", image_size=8)
        assert f"images.{CAMERA}" in dataset[0]
