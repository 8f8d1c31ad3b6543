import json
import tracemalloc

import av
import cv2
import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

from egoverse import EpisodeWriter, Metadata, open_episode
from egoverse.episode import Span, pictures
from egoverse.errors import DataError, UsageError
from egoverse.geometry import poses
from tests.factories import make_episode, picture, signals
from tests.published import HUMAN, published_path

JPEG = pictures.encode(picture(0, (8, 8)))


def test_zarr_python_reads_what_we_write(tmp_path):
    spans = [Span("plié le t-shirt", 0, 500)]
    path = make_episode(tmp_path / "a.zarr", frames=130, spans=spans, objects=("pink cup",))
    group = zarr.open_group(path, mode="r")
    for key, values in signals("human_bimanual", np.arange(130) / 30).items():
        assert group[key].shape[0] == 200
        assert_allclose(group[key][:130], values, atol=1e-12)
    jpegs = group["images.front_1"][:]
    assert jpegs[199] == jpegs[129] == pictures.encode(picture(129))
    assert json.loads(group["annotations"][:][0]) == {
        "text": "plié le t-shirt",
        "start_idx": 0,
        "end_idx": 130,
    }
    assert np.shape(group.attrs["intrinsics"]["front_1"]) == (3, 4)
    assert (group.attrs["schema_version"], group.attrs["objects"]) == (1, ["pink cup"])


def test_our_arrays_are_laid_out_as_the_published_ones(tmp_path, samples):
    theirs = published_path(samples, HUMAN)
    ours = make_episode(tmp_path / "a.zarr", frames=173, spans=[Span("a", 0, 1)] * 2)
    for key in ("images.front_1", "annotations", "left.obs_keypoints"):
        expected = (theirs / key / "zarr.json").read_text().replace("float32", "float64")
        expected = expected.replace('"checksum": false', '"checksum": true')
        assert json.loads((ours / key / "zarr.json").read_text()) == json.loads(expected)


@settings(max_examples=12)
@given(seed=st.integers(0, 2**32 - 1), frames=st.sampled_from([1, 100, 101, 2300]))
def test_missing_rows_are_stored_as_the_last_good_one_with_a_mask(tmp_path_factory, seed, frames):
    rng, path = np.random.default_rng(seed), tmp_path_factory.mktemp("a") / "a.zarr"
    truth = signals("human_left_arm", np.arange(frames) / 30)["left.obs_ee_pose"]
    valid = np.ones(frames, bool)
    for start in (0, *rng.integers(frames, size=2)):
        valid[start : start + rng.integers(frames // 2 + 1)] = False
    valid[rng.integers(frames)] = True
    with EpisodeWriter(path, "human_left_arm", 30, preview=False) as writer:
        for rows in np.array_split(np.where(valid[:, None], truth, np.nan), 3):
            writer.add_rows("left.obs_ee_pose", rows)
        for _ in range(frames):
            writer.add_image("front_1", JPEG)
    expected, last = [], truth[valid][0]
    for row, good in zip(truth, valid, strict=True):
        expected.append(last := row if good else last)
    assert_allclose(zarr.open_group(path, mode="r")["left.obs_ee_pose"][:frames], expected)
    assert_array_equal(open_episode(path, as_stored=True).valid("left.obs_ee_pose"), valid)


def test_eva_tools_are_stored_as_the_published_left_product(tmp_path):
    path = make_episode(tmp_path / "a.zarr", "eva_bimanual", 5)
    given = signals("eva_bimanual", np.arange(5) / 30)["left.cmd_ee_pose"]
    stored = zarr.open_group(path, mode="r")["left.cmd_ee_pose"][:5]
    M = np.array([[0, 0, 1], [-1, 0, 0], [0, -1, 0]])
    R_hardware = Rotation.from_quat(given[:, 3:], scalar_first=True).as_matrix() @ M.T
    assert_allclose(poses.quat_to_matrix(stored[:, 3:]), M @ R_hardware, atol=1e-12)
    assert_allclose(open_episode(path)["left.cmd_ee_pose"], given, atol=1e-12)


def test_metadata_times_and_breaks_come_back(tmp_path):
    facts = {"task": "debug", "scene": "küche", "is_eval": True, "extra": {"a": [1]}, "lab": "eth"}
    times = 1.7e9 + np.array([0, 0.04, 0.07])
    episode = open_episode(make_episode(tmp_path / "a", frames=3, times=times, breaks=[2], **facts))
    assert episode.metadata == Metadata(**facts)
    assert_allclose(episode.times_s, [0, 0.04, 0.07], atol=1e-6)
    assert episode.breaks == (2,)


def test_the_preview_is_h264_with_every_frame_in_its_colours(tmp_path):
    make_episode(tmp_path / "a.zarr", frames=40, size=(65, 47), preview=True)
    with av.open(tmp_path / "a.mp4") as video:
        frames = list(video.decode(video=0))
        assert (video.streams.video[0].codec_context.name, frames[0].format.name) == (
            "h264",
            "yuv420p",
        )
    assert [round(frame.time * 30) for frame in frames] == list(range(40))
    assert np.abs(frames[30].to_ndarray(format="rgb24")[9, 9] - (120.0, 0, 90)).max() < 6


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda w: w.add_rows("obs_head_pose", [poses.IDENTITY] * 2), "unequal lengths.*has 2"),
        (lambda w: w.add_rows("obs_head_pose", np.ones((1, 6))), "not 7 values"),
        (lambda w: w.add_rows("obs_head_pose", np.ones((1, 7))), "quaternion of length 2"),
        (lambda w: w.add_image("front_1", b"not a picture"), "frame 1: not a JPEG"),
        (lambda w: w.add_image("front_1", picture(0)), "size changes"),
        (lambda w: w.add_image("front_1", np.zeros((8, 8, 3))), "uint8"),
        (lambda w: w.add_times([2, 1]), "backwards"),
    ],
)
def test_a_failed_write_names_the_cause_and_leaves_nothing(tmp_path, write, cause):
    with (
        pytest.raises(DataError, match=f"episode a.*{cause}"),
        EpisodeWriter(tmp_path / "a.zarr", "human_bimanual", 30) as writer,
    ):
        writer.add_image("front_1", JPEG)
        assert not (tmp_path / "a.zarr").exists()
        write(writer)
    assert not list(tmp_path.iterdir())


def test_an_episode_is_never_overwritten(tmp_path):
    path = make_episode(tmp_path / "a.zarr", frames=2)
    with pytest.raises(UsageError, match="already exists"):
        make_episode(path, frames=3)
    assert len(open_episode(path)) == 2
    (tmp_path / "clip.mp4").write_text("the user's own video")
    with pytest.raises(UsageError, match=r"clip\.mp4 already exists"):
        make_episode(tmp_path / "clip.zarr", preview=True)


def test_memory_does_not_grow_with_length(tmp_path):
    rows = signals("human_left_arm", np.arange(500) / 30)["left.obs_keypoints"]

    def peak(blocks):
        tracemalloc.start()
        with EpisodeWriter(tmp_path / str(blocks), "human_left_arm", 30, preview=False) as writer:
            for _ in range(blocks):
                writer.add_rows("left.obs_keypoints", rows)
                for _ in rows:
                    writer.add_image("front_1", JPEG)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(24) < 1.3 * peak(6)


@pytest.mark.parametrize("shape", [(480, 640), (360, 640), (1080, 1920), (96, 96), (50, 70)])
def test_stored_and_live_pictures_are_prepared_alike(shape):
    noise = np.random.default_rng(0).integers(256, size=(9, 12, 3), dtype=np.uint8)
    rgb = cv2.resize(noise, shape[::-1], interpolation=cv2.INTER_CUBIC)
    expected = cv2.resize(rgb, (96, 96), interpolation=cv2.INTER_AREA).astype(float)
    for small in (pictures.decode(pictures.encode(rgb, 95), 96), pictures.resize(rgb, 96)):
        assert np.abs(small - expected).mean() < 3


def test_metadata_that_json_has_no_type_for_does_not_cost_the_recording(tmp_path):
    extra = {"score": np.float32(0.5), "size": np.arange(2), "source": tmp_path}
    span = Span("cut \ud83d", 0, 1, {"take": np.int64(2)})
    episode = open_episode(make_episode(tmp_path / "a", frames=1, extra=extra, spans=[span]))
    assert episode.metadata.extra == {"score": 0.5, "size": [0, 1], "source": str(tmp_path)}
    assert episode.annotations == (span,)


def test_an_interrupt_after_the_preview_leaves_nothing_in_the_way(tmp_path, monkeypatch):
    def flush(path):
        if path.is_dir() and path.suffix == ".zarr":
            raise KeyboardInterrupt

    monkeypatch.setattr("egoverse.atomic._flush", flush)
    with pytest.raises(KeyboardInterrupt):
        make_episode(tmp_path / "a.zarr", frames=2, preview=True)
    assert not list(tmp_path.iterdir())
