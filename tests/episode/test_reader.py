import json
import shutil

import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

from egoverse import open_episode
from egoverse.embodiments import SIDES, hand
from egoverse.episode import check_format, find_episodes
from egoverse.errors import EgoVerseError
from egoverse.geometry import cameras, poses
from tests.factories import make_episode, signals
from tests.published import (
    ARIA,
    EVA_AUGUST,
    EVA_MARCH,
    HUMAN,
    MECKA,
    edit_attributes,
    published_path,
    write_published,
)

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.UnstableSpecificationWarning")

M = np.array([[0, 0, 1], [-1, 0, 0], [0, -1, 0]])
TIMES = np.arange(40) / 30
MANO_TO_ARIA = [4, 8, 12, 16, 20, 0, 2, 3, 5, 6, 7, 9, 10, 11, 13, 14, 15, 17, 18, 19, 9]


def matrices(pose):
    return Rotation.from_quat(np.array(pose[:, 3:]), scalar_first=True).as_matrix()


@pytest.mark.parametrize("name", [ARIA, MECKA, HUMAN, EVA_MARCH, EVA_AUGUST])
def test_stored_values_equal_zarr_pythons(samples, name):
    path = published_path(samples, name)
    episode, group = open_episode(path, as_stored=True), zarr.open_group(path, mode="r")
    assert episode.id == name
    for key in episode.keys:
        assert_array_equal(episode[key], group[key][: len(episode)])
    for camera in episode.cameras:
        jpegs = group[f"images.{camera}"][: len(episode)].tolist()
        assert [episode.jpeg(frame, camera) for frame in range(len(episode))] == jpegs
    assert not [f for f in check_format(open_episode(path)) if f.severity == "error"]


@pytest.mark.parametrize("name", [ARIA, MECKA, HUMAN])
def test_keypoints_land_on_the_green_dots_and_agree_with_the_palm(samples, name):
    episode = open_episode(published_path(samples, name))
    rgb = episode.image(30).astype(int)
    for side in SIDES:
        points, seen = (part[30] for part in episode.keypoints(side))
        points_cam = poses.apply(poses.inverse(episode["obs_head_pose"][30]), points[seen])
        x, y = cameras.project(episode.intrinsics(), points_cam).round().astype(int).T
        assert (rgb[y, x, 1] > rgb[y, x, 0] + 60).all()
        bones = [np.linalg.norm(points[a] - points[b]) for a, b in hand.BONES if a and a != 1]
        assert max(bones) < 0.05
        palm = hand.palm_pose(points, side)
        assert poses.quat_angle(palm[3:], episode[f"{side}.obs_ee_pose"][30, 3:]) < 0.1


def test_the_peculiarities_of_the_published_samples(samples):
    aria, mecka, eva = (open_episode(published_path(samples, n)) for n in (ARIA, MECKA, EVA_AUGUST))
    assert aria.embodiment.name == mecka.embodiment.name == "human_bimanual"
    assert np.flatnonzero(~aria.valid("obs_eye_gaze")).tolist() == [7, 8]
    assert aria.times_s[120] - aria.times_s[119] == pytest.approx(2.903, abs=1e-3)
    assert not aria.keypoints("left").valid[:, 1].any()
    for key in ("left.obs_ee_pose", "left.obs_keypoints"):
        assert np.flatnonzero(~mecka.valid(key)).tolist() == list(range(40, 60))
        assert_array_equal(mecka[key][59], mecka[key][39])
    assert mecka.annotations[-1].end == len(mecka)
    assert mecka.metadata.task == ""
    assert not eva.valid("right.cmd_ee_pose").any()
    assert not eva.valid("right.cmd_gripper").any()
    assert eva.valid("left.cmd_gripper").all()


@pytest.mark.parametrize("name", [EVA_MARCH, EVA_AUGUST])
def test_eva_tools_turn_from_a_left_product_to_a_right_one(samples, name):
    path, key = published_path(samples, name), "left.cmd_ee_pose"
    stored, ours = open_episode(path, as_stored=True)[key], open_episode(path)[key]
    assert_allclose(matrices(ours), M.T @ matrices(stored) @ M, atol=1e-9)
    assert_array_equal(ours[:, :3], stored[:, :3])


def test_unsharded_arrays_and_inclusive_spans(tmp_path):
    arrays = signals("human_bimanual", np.arange(130) / 30)
    spans = [{"text": "wipe", "start_idx": 3, "end_idx": 9, "level": "low"}]
    path = write_published(tmp_path / "a", "scale_bimanual", arrays, sharded=False, spans=spans)
    episode = open_episode(path)
    assert_allclose(episode["left.obs_ee_pose"], arrays["left.obs_ee_pose"])
    assert abs(int(episode.image(50)[0, 0, 0]) - 200) < 3
    assert [(s.text, s.start, s.end, s.extra) for s in episode.annotations] == [
        ("wipe", 3, 10, {"level": "low"})
    ]
    assert open_episode(path, as_stored=True).annotations[0].end == 9


def test_every_mark_for_missing_data_becomes_a_mask(tmp_path):
    arrays = signals("human_bimanual", TIMES)
    palm, points = arrays["left.obs_ee_pose"], arrays["left.obs_keypoints"]
    palm[1], palm[2], palm[3], palm[4] = 0, 1e9, np.nan, poses.IDENTITY
    palm[5], points[5] = arrays["obs_head_pose"][5], np.tile(arrays["obs_head_pose"][5, :3], 21)
    points[7, 12:15] = 0
    arrays["obs_frame_valid"] = np.arange(40) != 9
    episode = open_episode(write_published(tmp_path / "a", "human_bimanual", arrays))
    assert np.flatnonzero(~episode.valid("left.obs_ee_pose")).tolist() == [1, 2, 3, 4, 5, 9]
    assert np.flatnonzero(~episode.valid("left.obs_keypoints")).tolist() == [5, 9]
    assert np.flatnonzero(~episode.keypoints("left").valid[7]).tolist() == [4]
    assert_allclose(episode["left.obs_ee_pose"][:6], np.tile(palm[0], (6, 1)))


@pytest.mark.parametrize("name", ["aria_bimanual", "human_bimanual"])
def test_old_aria_hands_get_our_order_and_axes(tmp_path, name):
    truth = signals("human_bimanual", TIMES)
    arrays = {**truth, "obs_eye_gaze": np.ones((40, 3))}
    for side in SIDES:
        points = truth[f"{side}.obs_keypoints"].reshape(40, 21, 3)
        arrays[f"{side}.obs_keypoints"] = points[:, MANO_TO_ARIA].reshape(40, 63)
    for key, turn in (("left.obs_ee_pose", 6), ("right.obs_wrist_pose", 5)):
        arrays[key] = poses.compose(truth[key], np.eye(7)[turn])
    episode = open_episode(write_published(tmp_path / "a", name, arrays))
    for key in ("left.obs_ee_pose", "right.obs_ee_pose", "right.obs_wrist_pose"):
        assert_allclose(matrices(episode[key]), matrices(truth[key]), atol=1e-9)
    assert_allclose(episode["left.obs_keypoints"][:, 6:], truth["left.obs_keypoints"][:, 6:])


def test_a_later_rig_with_gaze_keeps_its_mano_order(tmp_path):
    arrays = {**signals("human_bimanual", TIMES), "obs_eye_gaze": np.ones((40, 3))}
    episode = open_episode(write_published(tmp_path / "a", "human_bimanual", arrays))
    assert_array_equal(episode["left.obs_keypoints"], arrays["left.obs_keypoints"])


def test_the_left_palm_turns_only_when_asked(samples):
    path, key = published_path(samples, MECKA), "left.obs_ee_pose"
    turned = matrices(open_episode(path, turn_left_palm=True)[key])
    assert_allclose(turned, matrices(open_episode(path)[key]) * (-1, -1, 1), atol=1e-9)
    aria = published_path(samples, ARIA)
    assert_array_equal(open_episode(aria, turn_left_palm=True)[key], open_episode(aria)[key])


def test_a_gripper_whose_file_is_lost_is_masked_where_its_twin_moves(tmp_path):
    path = write_published(tmp_path / "a", "eva_bimanual", signals("eva_bimanual", 3 * TIMES))
    assert not check_format(open_episode(path))
    shutil.rmtree(path / "left.cmd_gripper" / "c")
    assert [(f.severity, f.key) for f in check_format(open_episode(path))] == [
        ("warning", "left.cmd_gripper")
    ]
    assert not open_episode(path).valid("left.cmd_gripper").any()
    shutil.rmtree(path / "left.obs_gripper" / "c")
    assert open_episode(path).valid("left.cmd_gripper").all()  # it may have stayed closed


@pytest.mark.parametrize("key", ["left.obs_gripper", "right.gripper", "obs_eye_gaze", "force"])
def test_a_lost_array_that_no_other_key_confirms_is_masked(tmp_path, key):
    arrays = {k: v for k, v in signals("eva_bimanual", TIMES).items() if "gripper" not in k}
    for name in ("left.obs_gripper", "left.cmd_gripper", "right.gripper", "force"):
        arrays[name] = np.ones((40, 1))
    path = write_published(tmp_path / "a", "eva_bimanual", arrays | {"obs_eye_gaze": np.eye(40, 3)})
    assert open_episode(path).valid(key).all()
    shutil.rmtree(path / key / "c")
    assert not open_episode(path).valid(key).any()


def test_an_old_gripper_in_metres_and_an_idle_arm(tmp_path):
    arrays = {k: v for k, v in signals("eva_bimanual", TIMES).items() if "gripper" not in k}
    arrays["left.gripper"] = np.linspace(-0.018, 0.08, 40)[:, None]
    arrays["right.gripper"] = np.zeros((40, 1))
    arrays["right.obs_ee_pose"][:, :3] = arrays["right.cmd_ee_pose"][:, :3] = 0
    episode = open_episode(write_published(tmp_path / "a", "eva_bimanual", arrays))
    assert_allclose(episode["left.cmd_gripper"].ravel(), np.linspace(0, 1, 40), atol=1e-9)
    assert not episode.valid("right.obs_gripper").any()


K = [[30.0, 0, 32], [0, 20, 24], [0, 0, 1]]


@pytest.mark.parametrize(
    "attrs",
    [
        {"intrinsics": K},
        {"intrinsics": {"front_img_1": [[*row, 0] for row in K], "a": np.eye(3).tolist()}},
        {"intrinsics": {"top": K}},
        {"intrinsics": {"w": 192, "h": 96, "fl_x": 90, "fl_y": 40, "cx": 96, "cy": 48}},
        {"camera_intrinsics": {"width": 64, "height": 48, "fx": 30, "fy": 20, "cx": 32, "cy": 24}},
        {"intrinsics": None, "camera_intrinsics": K},
    ],
)
def test_each_form_of_intrinsics(tmp_path, attrs):
    path = make_episode(tmp_path / "a.zarr", frames=2)
    group = json.loads((path / "zarr.json").read_text())
    del group["attributes"]["intrinsics"]
    (path / "zarr.json").write_text(json.dumps(group))
    edit_attributes(path, **attrs)
    assert_allclose(open_episode(path).intrinsics(), K)


def truncate(path):
    path.write_bytes(path.read_bytes()[:-30])


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda p: edit_attributes(p, total_frames=150), "has 100 rows, but the episode has 150"),
        (lambda p: edit_attributes(p, total_frames=10**12), "total_frames"),
        (lambda p: edit_attributes(p, intrinsics={}), "intrinsics are empty"),
        (lambda p: edit_attributes(p, intrinsics={"front_1": []}), "intrinsics are empty"),
        (lambda p: edit_attributes(p, features={"../x": {}}), "plain array names"),
        (lambda p: edit_attributes(p, egoverse={"format": 2}), "newer egoverse"),
        (lambda p: edit_attributes(p, egoverse={"format": 1, "extra": [1]}), "not a mapping"),
        (lambda p: truncate(p / "zarr.json"), "zarr.json is damaged"),
        (lambda p: truncate(p / "images.front_1/c/0"), "truncated"),
        (lambda p: truncate(p / "obs_head_pose/c/0/0"), "truncated"),
        (lambda p: (p / "images.front_1/c/0").unlink(), "images.front_1/c/0 is missing"),
        (lambda p: (p / "left.obs_ee_pose/c/0/0").unlink(), "left.obs_ee_pose/c/0/0 is missing"),
        (lambda p: shutil.rmtree(p / "obs_head_pose"), "zarr.json is missing"),
    ],
)
def test_damage_is_named_with_its_episode(tmp_path, damage, cause):
    path = make_episode(tmp_path / "broken.zarr", frames=5)
    damage(path)
    with pytest.raises(EgoVerseError, match=f"episode broken.*{cause}"):
        episode = open_episode(path)
        _ = episode.intrinsics(), episode.image(0), [episode[key] for key in episode.keys]


def test_random_damage_gives_our_error_or_a_result_and_never_a_crash(tmp_path):
    rng = np.random.default_rng(0)
    path = make_episode(tmp_path / "a.zarr", frames=3, times=np.arange(3) / 30)
    files, refused = sorted(file for file in path.rglob("*") if file.is_file()), 0
    for file in rng.choice(files, 400):
        whole = file.read_bytes()
        damaged = bytearray(whole)
        for at in rng.integers(len(whole), size=rng.integers(1, 4)):
            damaged[at] = rng.choice(list(b"0919-[]{}\xff\x00"))
        file.write_bytes(damaged)
        try:
            refused += any(f.severity == "error" for f in check_format(open_episode(path)))
        except EgoVerseError:
            refused += 1
        file.write_bytes(whole)
    assert refused > 150


def test_finding_episodes_skips_drafts_and_survives_link_loops(tmp_path):
    for name in ("b.zarr", "lab ü/a", ".partial-1.zarr", "__MACOSX/b.zarr"):
        make_episode(tmp_path / name, frames=1)
    (tmp_path / "lab ü" / "loop").symlink_to(tmp_path)
    assert list(find_episodes(tmp_path)) == [str(tmp_path / "b.zarr"), str(tmp_path / "lab ü/a")]
