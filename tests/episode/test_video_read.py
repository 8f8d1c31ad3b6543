import os
from pathlib import Path

import av
import numpy as np
import pytest

from egoverse.episode.jpeg_tags import strip_tags
from egoverse.episode.pictures import encode
from egoverse.episode.video_read import open_video, stored_size, usual_rate
from egoverse.errors import DataError
from tests.clips import number_of, numbered, write_clip
from tests.factories import make_episode


def test_frames_come_with_their_true_times(tmp_path):
    times = np.cumsum(np.random.default_rng(0).choice([0.02, 0.03, 0.1], 25)) - 0.02
    video = open_video(write_clip(tmp_path / "a.mp4", 25, times=times - times[0]))
    frames = list(video.frames())
    assert np.allclose(video.times_s(), times - times[0], atol=1e-3)
    assert np.allclose([time for time, _ in frames], video.times_s())
    assert [number_of(rgb) for _, rgb in frames] == list(range(25))
    assert number_of(next(video.frames(start_s=frames[17][0] - 0.005))[1]) == 17


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_rotation_tag_turns_the_picture(tmp_path, turns):
    rgb = np.zeros((48, 64, 3), np.uint8)
    rgb[:24, :32] = 255
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        stream = container.add_stream("libx264", rate=30, width=64, height=48)
        stream.set_display_rotation(90 * turns)  # anticlockwise
        container.mux(stream.encode(av.VideoFrame.from_ndarray(rgb, "rgb24")) + stream.encode())
    video, upright = open_video(tmp_path / "a.mp4"), np.rot90(rgb, turns)
    assert video.size_wh == upright.shape[1::-1]
    assert np.abs(next(video.frames())[1].astype(int) - upright).mean() < 5


def test_a_tag_that_is_not_utf8_is_no_fault(tmp_path):
    path = write_clip(tmp_path / "a.mp4", 3)
    clip = path.read_bytes()
    assert b"VideoHandler" in clip
    path.write_bytes(clip.replace(b"VideoHandler", b"Vid\xe9oHandler").replace(b"Lavf", b"L\xe4vf"))
    assert len(list(open_video(path).frames())) == 3


def test_real_phone_files(samples):
    turned = open_video(samples / "phone/rotated.mov")
    assert (turned.size_wh, turned.recorded_at.year) == ((320, 568), 2013)
    assert [rgb.shape for _, rgb in turned.frames((32, 56))] == [(56, 32, 3)] * 66
    assert np.ptp(np.diff(open_video(samples / "phone/variable_rate.mov").times_s())) > 0.01


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.mp4", {}), ("a.mp4", {"movflags": "faststart"}), ("a.mkv", {}), ("a.avi", {})],
)
@pytest.mark.parametrize("share", [0.5, 0.8])
def test_a_truncated_file_is_named_as_such(tmp_path, name, options, share):
    noise = list(np.random.default_rng(0).integers(0, 255, (30, 48, 64, 3), np.uint8))
    path = write_clip(tmp_path / name, noise, **options)
    assert len(list(open_video(path).frames())) == 30
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(DataError, match=f"{name} is truncated"):
        list(open_video(path).frames())


def test_a_file_cut_between_two_frames(tmp_path):
    path = write_clip(tmp_path / "a.mp4", 30, movflags="faststart")
    with av.open(str(path)) as container:
        cut = [packet.pos for packet in container.demux(video=0)][20]
    path.write_bytes(path.read_bytes()[:cut])
    with pytest.raises(DataError, match="truncated"):
        open_video(path).times_s()


def test_a_playlist_is_not_followed(tmp_path):
    write_clip(tmp_path / "other.mp4")
    (tmp_path / "a.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    with pytest.raises(DataError, match="is not an MP4"):
        open_video(tmp_path / "a.mp4")


def test_hdr_is_brought_to_ordinary_colours(tmp_path):
    with av.open(str(tmp_path / "a.mkv"), "w") as container:
        stream = container.add_stream("ffv1", rate=30, width=64, height=48, pix_fmt="yuv420p10le")
        frame = av.VideoFrame.from_ndarray(np.full((48, 64, 3), (170, 110, 110), np.uint8), "rgb24")
        frame = frame.reformat(format="yuv420p10le")
        for tagged in (frame, stream.codec_context):
            tagged.color_trc, tagged.color_primaries, tagged.colorspace = 18, 9, 9  # HLG, BT.2020
        container.mux(stream.encode(frame) + stream.encode())
    red, green, _ = next(open_video(tmp_path / "a.mkv").frames())[1][24, 32].astype(int)
    assert red - green > 75  # the wide gamut's red is stronger than the same numbers in BT.709


def test_rates_and_sizes():
    assert usual_rate(np.delete(np.arange(100) / 60, [10, 11, 50])) == 60
    assert usual_rate(np.arange(100) * 1001 / 30000) == 29.97
    assert [stored_size(s) for s in [(1920, 1080), (960, 720), (320, 568)]] == [
        (640, 360),
        (640, 480),
        (320, 568),
    ]


def test_jpeg_tags_are_removed_and_nothing_else():
    jpeg, exif = encode(numbered(3)), b"Exif\0\0GPS 33.77 N \xff\xd9"
    tagged = jpeg[:2] + b"\xff\xe1" + (len(exif) + 2).to_bytes(2, "big") + exif + jpeg[2:]
    assert strip_tags(tagged + b"\0\0trailer") == strip_tags(jpeg) == jpeg


@pytest.mark.parametrize("name", ["z.mp4", "z_video.mp4"])
def test_an_added_episodes_own_preview_loses_its_place_and_sound(samples, tmp_path, cli, name):
    make_episode(tmp_path / "in/z.zarr", frames=5)
    (tmp_path / "in/z.mp4").unlink(missing_ok=True)
    (tmp_path / "in" / name).write_bytes((samples / "phone/rotated.mov").read_bytes())
    assert b"111.1111" in (tmp_path / "in" / name).read_bytes()
    cli("add", tmp_path / "in/z.zarr")
    (stored,) = Path(os.environ["EGOVERSE_HOME"]).rglob("*.mp4")
    assert b"111.1111" not in stored.read_bytes()
    with av.open(str(stored)) as video:
        assert [stream.type for stream in video.streams] == ["video"]
        assert sum(1 for _ in video.decode(video=0)) == 66
