import json
import shutil

import av
import numpy as np
import pytest
import yaml
from scipy.spatial.transform import Rotation

from egoverse import EgoVerseDataset, formats, open_episode
from egoverse.bench import takes, track_errors
from egoverse.bench.room import Room
from egoverse.bench.track import errors, read_motion
from egoverse.db import previews
from egoverse.embodiments import SIDES
from egoverse.episode.quality import assess
from egoverse.episode.video_read import open_video
from egoverse.episode.video_write import write_video
from egoverse.formats import from_pixels
from egoverse.geometry import cameras, poses
from egoverse.geometry.board import Board
from egoverse.tracking.optics import Optics
from egoverse.tracking.tracker import Tracker

pytestmark = pytest.mark.usefixtures("networks")


def film(path, take, width=400, focal=170.0):
    take.film({path: (Optics.ideal((width, width * 3 // 5), focal), np.eye(4))})
    return path


def truth(take):
    head = poses.from_matrix(take.head(take.times_s))
    return track_errors.Motion(
        head, np.array([track_errors.in_camera(head, h) for h in take.hands])
    )


def working(seconds, room, length_m, rest_s=0.0, turn_deg=8):
    times_s = np.arange(round(30 * seconds)) / 30
    hands = tuple(takes.hand_motion(times_s, side, 2, length_m, rest_s) for side in SIDES)
    return takes.Take(seconds, takes.head_path(2, turn_deg, 0.03 * bool(turn_deg)), room, hands)


def track(cli, video, out, *options):
    return json.loads(cli("track", video, "--out", out, "--json", *options).stdout)


@pytest.fixture(scope="module")
def turning(tmp_path_factory):
    take = takes.Take(2, takes.head_path(3, 20), Room(1))
    return take, film(tmp_path_factory.mktemp("turning") / "turning.mp4", take)


def test_the_board_gives_head_and_hands_their_size(cli, tmp_path):
    take = working(2.5, Room(1, Board()), 0.21, rest_s=1.5)
    video = film(tmp_path / "clip.mp4", take, 960, 420.0)
    before = video.read_bytes()
    facts = track(cli, video, tmp_path / "clip.zarr", "--focal-px", 420, "--hand-length-m", 0.17)
    assert video.read_bytes() == before  # the preview would have had its name
    assert not previews.beside(tmp_path / "clip.zarr")
    assert (facts["scale"], facts["hand_scale"], facts["intrinsics"]) == (
        "board",
        "board",
        "focal_length",
    )
    assert facts["hand_length_m"] == pytest.approx(0.21, abs=0.012)
    episode, true = open_episode(tmp_path / "clip.zarr"), truth(take)
    motion = read_motion(episode)
    assert track_errors.found(motion.hands, true.hands).mean() > 0.97
    assert np.nanmean(track_errors.keypoint_errors_m(motion.hands, true.hands)) < 0.07
    assert np.nanmean(track_errors.aligned_errors_m(motion.hands, true.hands)) < 0.015
    assert track_errors.position_errors_m(motion.head, true.head).max() < 0.004
    assert not assess(episode).rejected
    assert EgoVerseDataset(tmp_path / "clip.zarr", mode="total")[5]["mask"].all()


def test_a_real_recording_is_tracked(cli, samples, tmp_path):
    (clip,) = formats.discover([samples / "egodex/insert_remove/2.hdf5"])
    formats.convert(clip, tmp_path / "true.zarr")
    facts = track(cli, clip.root / "2.mp4", tmp_path / "ours.zarr", "--focal-px", 736.63)
    assert (facts["scale"], facts["version"], facts["notes"]) == ("average_hand", 2, [])
    ours, true = (open_episode(tmp_path / f"{name}.zarr") for name in ("ours", "true"))
    assert np.allclose(ours.intrinsics(), true.intrinsics(), atol=0.6)
    motion = read_motion(ours)
    found = errors(motion, motion.hands, read_motion(true), np.ones((2, len(true)), bool), 30)
    limits = {"keypoints": 0.09, "aligned": 0.015, "displacement": 0.03, "turn": 0.6}
    assert found["found"].mean() > 0.97
    assert {
        name: np.nanmean(found[name]) < limit for name, limit in limits.items()
    } == dict.fromkeys(limits, True)
    assert not assess(ours).rejected


def test_the_focal_length_is_found_from_turning(cli, turning, tmp_path):
    take, video = turning
    facts = track(cli, video, tmp_path / "out.zarr")
    assert (facts["intrinsics"], facts["scale"], facts["left_tracked"]) == (
        "self_calibration",
        "none",
        0,
    )
    assert facts["self_calibrated"] == ["focal_length"]  # the lens has no flaws to find
    assert "no hands" in facts["notes"][0]
    episode = open_episode(tmp_path / "out.zarr")
    assert episode.intrinsics()[0, 0] == pytest.approx(170, rel=0.02)
    assert track_errors.turn_errors_deg(read_motion(episode).head, truth(take).head, 30).max() < 0.7


def test_a_real_lens_and_shutter_are_found_from_fast_turns(cli, samples, tmp_path):
    video = samples / "odometry/tum_fr1_rpy.mp4"
    facts = track(cli, video, tmp_path / "a.zarr", "--focal-px", 517)
    assert {"distortion", "rolling_shutter"} <= set(facts["self_calibrated"])
    true = np.loadtxt(video.with_suffix(".txt"))[:, (1, 2, 3, 7, 4, 5, 6)]
    head = read_motion(open_episode(tmp_path / "a.zarr")).head
    assert track_errors.turn_errors_deg(head, true, 15).mean() < 2


def test_hands_are_not_placed_by_a_guessed_focal_length(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(from_pixels, "_PLAINLY_HANDS", 5)
    monkeypatch.delattr(Tracker, "solve")  # it does not go on to the video's end
    video = film(tmp_path / "still.mp4", working(0.6, Room(1), 0.185, turn_deg=0), 640, 280.0)
    assert "--focal-px" in cli("track", video, "--out", tmp_path / "a.zarr", status=1).output
    assert list(tmp_path.iterdir()) == [video]


def test_a_cut_and_a_dark_spell_are_masked_and_named(cli, turning, tmp_path):
    frames = [rgb for _, rgb in open_video(turning[1]).frames()]
    with write_video(tmp_path / "cut.mp4", 30) as append:
        for rgb in (
            frames[:15]
            + [f[::-1].copy() for f in frames[:15]]
            + [0 * frames[0]] * 5
            + frames[40:55]
        ):
            append(rgb)
    notes = track(cli, tmp_path / "cut.mp4", tmp_path / "a.zarr", "--focal-px", 170)["notes"]
    assert "0.50 s: a cut" in notes[-2] and "1.13 s: too little texture" in notes[-1]
    episode = open_episode(tmp_path / "a.zarr")
    head, valid = episode.signal("obs_head_pose")
    assert np.flatnonzero(~valid).tolist() == [15, *range(30, 35)]
    assert {16, 35} <= set(episode.breaks)
    assert np.allclose(head[[14, 29]], head[[16, 35]])


def test_a_video_without_texture_gives_no_episode(cli, tmp_path):
    with write_video(tmp_path / "wall.mp4", 30) as append:
        for _ in range(15):
            append(np.full((240, 320, 3), 140, np.uint8))
    result = cli("track", tmp_path / "wall.mp4", "--out", tmp_path / "a.zarr", status=1)
    assert "too little texture" in result.output
    assert [path.name for path in tmp_path.iterdir()] == ["wall.mp4"]


@pytest.mark.parametrize(
    ("name", "size"), [("rotated.mov", (320, 568)), ("variable_rate.mov", None)]
)
def test_real_phone_files_keep_their_times_and_lose_sound_and_place(
    cli, samples, tmp_path, name, size
):
    video = open_video(samples / "phone" / name)
    facts = track(
        cli, video.path, tmp_path / "a.zarr", "--focal-px", 0.9 * max(video.size_wh), "--blur-faces"
    )
    episode = open_episode(tmp_path / "a.zarr")
    assert facts["left_tracked"] == facts["right_tracked"] == 0
    assert facts["head_tracked"] > 0.9 or "too little texture" in facts["notes"][-1]  # a bare wall
    assert size in (None, episode.image_size("front_1"))
    assert np.allclose(episode.times_s, video.times_s() - video.times_s()[0], atol=1e-6)
    assert not any(
        b"11.1111" in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()
    )
    with av.open(tmp_path / "a.mp4") as preview:
        assert [stream.type for stream in preview.streams] == ["video"]


def test_ten_bit_hdr_hevc_is_tracked(cli, turning, tmp_path):
    take, video = turning
    with av.open(tmp_path / "hdr.mov", "w") as file:
        stream = file.add_stream(
            "libx265", 30, {"preset": "ultrafast", "x265-params": "log-level=none"}
        )
        stream.codec_context.width, stream.codec_context.height, stream.codec_context.pix_fmt = (
            400,
            240,
            "yuv420p10le",
        )
        codec = stream.codec_context
        codec.color_trc, codec.color_primaries, codec.colorspace = 18, 9, 9
        for _, rgb in list(open_video(video).frames())[:20]:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(rgb)))
        file.mux(stream.encode())
    track(cli, tmp_path / "hdr.mov", tmp_path / "a.zarr", "--focal-px", 170)
    head = read_motion(open_episode(tmp_path / "a.zarr")).head
    assert track_errors.turn_errors_deg(head, truth(take).head[:20], 15).max() < 0.7


def test_a_board_video_calibrates_a_distorting_lens(cli, turning, tmp_path):
    lens = Optics((640, 480), cameras.pinhole(330, 330, 326, 236), (-0.12, 0.03, 0.0, 0.0))
    rays, random = takes.lens_rays(lens), np.random.default_rng(0)
    with write_video(tmp_path / "board.mp4", 4) as append:
        for _ in range(24):
            tilt = Rotation.from_rotvec(random.uniform(-0.5, 0.5, 3))
            aside = Rotation.from_rotvec(random.choice([-1, 0, 1], 3) * (0.3, 0.42, 0))
            T = np.eye(4)
            T[:3, :3] = tilt.as_matrix() @ [[0, -1, 0], [-1, 0, 0], [0, 0, -1]] @ aside.as_matrix()
            T[:3, 3] = tilt.apply([0, 0, 0.28]) + np.array([0.32, 0, 0.75])
            append(Room(1, Board()).render(rays, T)[0])
    cli("calibrate", tmp_path / "board.mp4")
    assert "exists" in cli("calibrate", tmp_path / "board.mp4", status=1).output
    found = yaml.safe_load((tmp_path / "calibration.yaml").read_text())
    assert [found[key] for key in ("fx", "cx", "cy")] == pytest.approx([330, 326, 236], abs=3)
    assert found["distortion"][0] == pytest.approx(-0.12, abs=0.02)

    take = takes.Take(0.7, takes.head_path(3, 20), Room(1))
    take.film({tmp_path / "clip.mp4": (lens, np.eye(4))})
    assert track(cli, tmp_path / "clip.mp4", tmp_path / "a.zarr")["intrinsics"] == "calibration"
    head = read_motion(open_episode(tmp_path / "a.zarr")).head
    assert track_errors.turn_errors_deg(head, truth(take).head, 20).max() < 0.3
    other = ("--out", tmp_path / "b.zarr", "--calibration", tmp_path / "calibration.yaml")
    assert (
        "calibration is for pictures of 640 x 480"
        in cli("track", turning[1], *other, status=1).output
    )
    assert (
        "seen in 0 different views"
        in cli("calibrate", turning[1], "--out", tmp_path / "c.yaml", status=1).output
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--focal-px", 13], "not in millimetres"),
        (["--focal-px", "nan"], "focal_px"),
        (["--hand-length-m", 18.5], "hand_length_m"),
        (["--depth"], "depth does not apply"),
        (["--calibration", "absent.yaml"], "cannot read"),
    ],
)
def test_bad_settings_are_named(cli, turning, tmp_path, options, message):
    assert (
        message in cli("track", turning[1], "--out", tmp_path / "a.zarr", *options, status=1).output
    )
    assert not list(tmp_path.iterdir())


def test_only_videos_that_belong_to_nothing_else_are_taken(samples, turning, tmp_path):
    for name in ("0.hdf5", "0.mp4"):
        shutil.copy(samples / "egodex/add_remove_lid" / name, tmp_path)
    shutil.copytree(samples / "published/2026-04-30-09-46-32-799264.zarr", tmp_path / "x.zarr")
    for name in ("x.mp4", "IMG_0001.MOV"):
        shutil.copy(turning[1], tmp_path / name)
    (tmp_path / "egoverse.yaml").write_text("format: phone_video\nfocal_px: 170\n")
    found = {item.format: item for item in formats.discover([tmp_path])}
    assert [found[name].files[0] for name in found] == ["0.hdf5", "zarr.json", "IMG_0001.MOV"]
    assert found["phone_video"].options == {"focal_px": 170}
    assert [item.format for item in formats.discover([tmp_path / "0.mp4"])] == ["egodex"]
    (preview,) = formats.discover([tmp_path / "x.mp4"])
    assert "belongs to" in preview.reason
    (tmp_path / "calibration.yaml").touch()
    (torn,) = formats.discover([tmp_path / "IMG_0001.MOV"])
    assert "keep one of them" in torn.reason
