import json
import shutil

import av
import numpy as np
import pytest
import yaml

from egoverse import EgoVerseDataset, formats
from egoverse.episode import Span, find_episodes, open_episode
from egoverse.errors import DataError, UsageError
from egoverse.formats import lerobot_meta
from egoverse.formats.lerobot_export import export_lerobot
from tests.clips import number_of, numbered, write_clip
from tests.factories import make_episode


def table(root):
    files = sorted(root.glob("data/*/*.parquet"))
    parts = [lerobot_meta.parquet().read_table(file).to_pydict() for file in files]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def writable_copy(source, target):
    for path in filter(lambda path: path.is_file(), source.rglob("*")):
        (copy := target / path.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)
    return target


def test_real_v21_lists_episodes_that_it_lacks(samples, tmp_path):
    root = writable_copy(samples / "lerobot/v21_franka", tmp_path / "franka")
    good, bad = formats.discover([root])
    assert "lists episodes that it lacks (0, 1, 3)" in bad.reason
    assert good.metadata.task_description.startswith("Move the potato")
    pose = {"source": ["state.eef_position", "state.eef_quaternion"], "rotation": "wxyz"}
    signals = {
        "right.obs_ee_pose": pose,
        "right.cmd_gripper": {"source": "action.gripper_close", "closed": 1, "open": -1},
    }
    mapping = {
        "format": "lerobot",
        "embodiment": "franka",
        "cameras": {"front_1": "video.ego_view"},
        "signals": signals,
    }
    (root / "egoverse.yaml").write_text(yaml.safe_dump(mapping))
    formats.convert(next(formats.discover([root])), tmp_path / "e.zarr")
    episode = open_episode(tmp_path / "e.zarr")
    assert (episode.embodiment.name, len(episode), episode.annotations[0].end) == (
        "franka_right_arm",
        398,
        398,
    )
    rows = lerobot_meta.parquet().read_table(good.path, columns=["state.eef_position"])
    assert np.allclose(episode["right.obs_ee_pose"][:, :3], rows[0].to_pylist())


def test_real_v30_tables(samples, tmp_path, refusal):
    root = writable_copy(samples / "lerobot/v30_aloha", tmp_path / "aloha")
    assert "the video videos/observation.images.top/chunk-000/file-000.mp4 is missing" in refusal(
        root
    )
    video = root / "videos/observation.images.top/chunk-000/file-000.mp4"
    write_clip(video, 1000, times=np.arange(1000) / 50, size=(32, 32))
    second = list(formats.discover([root]))[1]
    formats.convert(second, tmp_path / "e.zarr")
    episode, rows = open_episode(tmp_path / "e.zarr"), table(root)
    assert (episode.embodiment.name, episode.fps, len(episode)) == ("aloha_bimanual", 50, 500)
    assert np.allclose(
        episode["right.cmd_joints"], rows["action"][rows["episode_index"] == 1, 7:13]
    )
    assert [number_of(episode.image(frame)) for frame in (0, 499)] == [500 % 30, 999 % 30]
    assert episode.valid("left.obs_ee_pose").all()
    write_clip(video, 600, times=np.arange(600) / 50, size=(32, 32))
    with pytest.raises(DataError, match=r"episode 1 has 500 rows, but .* has 100 frames"):
        formats.convert(second, tmp_path / "short.zarr")


@pytest.fixture
def people(tmp_path):
    def lose(values):
        values["left.obs_ee_pose"][10:25] = np.nan

    spans = [Span("fold", 0, 40), Span("pinch", 5, 9)]
    make_episode(
        tmp_path / "in/a.zarr", frames=40, edit=lose, spans=spans, operator="private", license="CC0"
    )
    make_episode(tmp_path / "in/b.zarr", "human_right_arm", 61, fps=60, seed=1, size=(96, 72))
    make_episode(
        tmp_path / "in/c.zarr", frames=30, seed=2, times=np.arange(30) / 30 + (np.arange(30) >= 12)
    )
    return tmp_path / "in"


@pytest.mark.parametrize("kind", ["lerobot-v3", "lerobot-v2.1"])
def test_an_export_holds_the_loaders_values_and_comes_back(people, tmp_path, cli, kind):
    out = tmp_path / "out"
    said = cli("export", "--data", people, "--format", kind, "--out", out, "--keep-masked").stderr
    assert "use the column valid.action" in said
    rows, info = table(out), json.loads((out / "meta/info.json").read_text())
    assert np.bincount(rows["episode_index"]).tolist() == [40, 31, 12, 18]
    assert (info["fps"], info["total_frames"], rows["index"].tolist()) == (
        30,
        101,
        list(range(101)),
    )
    dataset = EgoVerseDataset(people, mode="total", cameras=[], steps=31)
    for row, name, frame in [(3, "a", 3), (45, "b", 10), (85, "c", 14)]:
        sample = {key: np.asarray(value) for key, value in dataset.sample(name, frame).items()}
        valid = rows["valid.observation.state"][row]
        assert (valid == sample["state_mask"]).all()
        assert np.allclose(rows["observation.state"][row][valid], sample["state"][valid], atol=1e-5)
        assert np.allclose(rows["action"][row][valid], sample["actions"][1][valid], atol=1e-5)
    assert np.flatnonzero(~rows["valid.action"][:40, 0]).tolist() == [*range(9, 24), 39]
    stats = json.loads((out / "meta/stats.json").read_text())["action"]
    assert stats["mean"][0] == pytest.approx(
        rows["action"][rows["valid.action"][:, 0], 0].mean(), abs=1e-6
    )
    assert not any(b"private" in path.read_bytes() for path in out.rglob("*.*") if path.is_file())

    for number, recording in enumerate(formats.discover([out])):
        formats.convert(recording, tmp_path / f"back/{number}.zarr")
    back, source = (
        list(map(open_episode, find_episodes(tmp_path / "back"))),
        open_episode(people / "a.zarr"),
    )
    for key in source.keys:
        assert np.allclose(back[0][key], source[key], atol=1e-6)
        assert (back[0].valid(key) == source.valid(key)).all()
    assert (back[0].annotations, back[0].metadata.license) == (source.annotations, "CC0")
    assert back[1].embodiment.name == "human_right_arm"
    assert np.allclose(back[1].intrinsics(), source.intrinsics())
    assert abs(int(back[3].image(2)[0, 0, 0]) - 4 * 14) <= 3


def test_frames_with_a_missing_value_are_cut_out(people, tmp_path, cli):
    def lose_head(values):
        values["obs_head_pose"][[0, 6, 8]] = np.nan

    make_episode(people / "d.zarr", frames=12, seed=3, edit=lose_head)
    out = tmp_path / "out"
    said = cli("export", "--data", people, "--format", "lerobot-v3", "--out", out).stderr
    assert "left out 19 of 143 frames" in said
    notes = map(json.loads, (out / "meta/egoverse.jsonl").read_text().splitlines())
    assert [(note["episode"], *note["frames"]) for note in notes] == [
        *[("a", 0, 10), ("a", 25, 40), ("b", 0, 61)],
        *[("c", 0, 12), ("c", 12, 30), ("d", 1, 6), ("d", 9, 12)],
    ]
    rows = table(out)
    last = np.diff(rows["episode_index"], append=-1) != 0
    both_hands = rows["episode_index"] != 2
    assert rows["valid.observation.state"][both_hands].all()
    assert rows["valid.action"][both_hands & ~last].all()
    palms = open_episode(people / "a.zarr")["left.obs_ee_pose"]
    assert np.allclose(rows["signals.left.obs_ee_pose"][10:25], palms[25:], atol=1e-6)


def test_a_robot_exports_its_commands(tmp_path):
    def joints(values):
        for role, value in (("obs", 0.25), ("cmd", 0.5)):
            values[f"right.{role}_joints"] = np.full((60, 6), value)

    episode = open_episode(make_episode(tmp_path / "r.zarr", "eva_right_arm", edit=joints))
    export_lerobot([episode], tmp_path / "poses")
    assert np.allclose(
        table(tmp_path / "poses")["action"][:, 10:13], episode["right.cmd_ee_pose"][:, :3]
    )
    export_lerobot([episode], tmp_path / "joints", "v2.1", joints=True)
    assert np.allclose(
        table(tmp_path / "joints")["action"],
        np.c_[np.full((60, 6), 0.5), episode["right.cmd_gripper"]],
    )
    with av.open(str(next((tmp_path / "poses").rglob("*.mp4")))) as video:
        assert sum(packet.is_keyframe for packet in video.demux(video=0)) >= 30


def test_an_export_that_cannot_be_made_leaves_nothing(people, tmp_path):
    make_episode(people / "r.zarr", "eva_bimanual")
    with pytest.raises(UsageError, match=r"one embodiment.*human \(3\), eva \(1\)"):
        export_lerobot(map(open_episode, find_episodes(people)), tmp_path / "out")
    with pytest.raises(UsageError, match="already exists"):
        export_lerobot([open_episode(people / "a.zarr")], people)
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


def test_pictures_in_the_table_and_unmapped_columns(tmp_path, convert, refusal):
    import pyarrow

    from egoverse.episode.pictures import encode

    root, jpegs = tmp_path / "set", [encode(numbered(frame)) for frame in range(4)]
    (root / "meta").mkdir(parents=True)
    columns = {
        "image": [{"bytes": jpeg, "path": ""} for jpeg in jpegs],
        "state": np.eye(4).tolist(),
    }
    columns |= {
        "timestamp": np.arange(4) / 10,
        "episode_index": [0] * 4,
        "task_index": [0, 0, 1, 1],
    }
    lerobot_meta.parquet().write_table(pyarrow.table(columns), root / "0.parquet")
    features = {name: {"dtype": "image" if name == "image" else "float32"} for name in columns}
    info = {"codebase_version": "v2.1", "fps": 10, "chunks_size": 1000, "features": features}
    (root / "meta/info.json").write_text(
        json.dumps(info | {"data_path": "{episode_index}.parquet"})
    )
    (root / "meta/tasks.jsonl").write_text(
        '{"task_index":0,"task":"a"}\n{"task_index":1,"task":"b"}'
    )
    (root / "meta/episodes.jsonl").write_text('{"episode_index":0,"tasks":["a","b"],"length":4}')
    episode = convert(root)
    assert (episode.jpeg(3), episode.annotations) == (jpegs[3], (Span("a", 0, 2), Span("b", 2, 4)))
    assert (episode["lerobot.state"] == np.eye(4)).all()
    (root / "0.parquet").write_bytes(b"PAR1")
    with pytest.raises(DataError, match=r"0\.parquet is damaged"):
        convert(root)
    (root / "meta/info.json").write_text(
        json.dumps(info | {"data_path": "../{episode_index}.parquet"})
    )
    assert "points outside the dataset" in refusal(root)


def test_a_rerun_recording_holds_each_picture_and_hand(people, tmp_path, cli):
    from rerun.chunk import RrdReader

    make_episode(people / "r.zarr", "eva_bimanual", 5)
    cli("export", "--data", people, "--format", "rerun", "--out", tmp_path / "out")

    def counts(name):
        found = {}
        for chunk in RrdReader(tmp_path / f"out/{name}.rrd").stream():
            batch = chunk.to_record_batch()
            for column in batch.schema.names:
                key = chunk.entity_path, column
                found[key] = found.get(key, 0) + len(batch) - batch[column].null_count
        return found

    assert counts("a")["/world/camera/image", "EncodedImage:blob"] == 40
    assert counts("a")["/world/left/pose", "Arrows3D:vectors"] == 25
    assert counts("a")["/world/right/hand", "LineStrips3D:strips"] == 40
    assert counts("r")["/cameras/left_wrist", "EncodedImage:blob"] == 5


def test_frames_are_found_by_timestamp_in_a_faster_video(tmp_path, convert):
    episode = open_episode(make_episode(tmp_path / "e.zarr", frames=10, fps=10))
    export_lerobot([episode], tmp_path / "set", "v2.1")
    write_clip(next((tmp_path / "set").rglob("*.mp4")), 30)
    back = convert(tmp_path / "set")
    assert [number_of(back.image(frame)) for frame in range(10)] == list(range(0, 30, 3))


def test_a_person_without_a_head_pose_is_left_out_or_masked_and_moves_no_other(tmp_path):
    whole = open_episode(make_episode(tmp_path / "a.zarr", frames=5))
    headless = make_episode(tmp_path / "b.zarr", frames=5, edit=lambda v: v.pop("obs_head_pose"))
    export_lerobot([whole], tmp_path / "alone")
    export_lerobot([whole, open_episode(headless)], tmp_path / "one")
    assert len(table(tmp_path / "one")["index"]) == 5
    with pytest.raises(UsageError, match=r"every frame lacks .* --keep-masked"):
        export_lerobot([open_episode(headless)], tmp_path / "none")
    export_lerobot([whole, open_episode(headless)], tmp_path / "both", keep_masked=True)
    alone, both = table(tmp_path / "alone"), table(tmp_path / "both")
    assert np.array_equal(both["observation.state"][:5], alone["observation.state"])
    assert both["valid.observation.state"].any(axis=1).tolist() == [True] * 5 + [False] * 5
