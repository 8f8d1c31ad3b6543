import cv2
import h5py
import numpy as np
import pytest
import yaml
from scipy.linalg import expm
from scipy.spatial.transform import Rotation

from egoverse.embodiments.kinematics import Kinematics
from egoverse.embodiments.robot import load_robot, robot_file
from egoverse.episode import open_episode, pictures
from egoverse.episode.quality import assess
from egoverse.errors import DataError
from egoverse.formats import discover, screws
from egoverse.geometry import poses
from tests.clips import matrices, number_of, numbered

M = np.array([[0, 0, 1], [-1, 0, 0], [0, -1, 0]])
VALUES = np.random.default_rng(0).uniform(0.15, 0.95, (8, 14)).astype(np.float32)
RAW = np.array([numbered(frame) for frame in range(8)])


def save(path, arrays):
    with h5py.File(path, "w") as file:
        for name, rows in arrays.items():
            if rows is not None:
                file[name] = rows
    return path


def eva(path, values=VALUES, **changes):
    names = [
        f"{group}/{kind}" for group in ("observations", "actions") for kind in ("joints", "eepose")
    ]
    cameras = {
        f"observations/images/{c}": RAW for c in ("front_img_1", "right_wrist_img", "front_depth")
    }
    return save(path, dict.fromkeys(names, values) | cameras | changes)


def test_the_eva_layout(tmp_path, convert):
    large = np.array([numbered(frame, (960, 720)) for frame in range(8)])
    episode = convert(
        eva(tmp_path / "1767436408514.hdf5", **{"observations/images/front_img_1": large})
    )
    assert (episode.embodiment.name, episode.cameras) == (
        "eva_bimanual",
        ("front_1", "right_wrist"),
    )
    assert (episode.image_size(), number_of(episode.image(5))) == ((640, 480), 5)
    hardware = Rotation.from_euler("ZYX", VALUES[:, 10:13]).as_matrix()
    on_disk = open_episode(episode.files, as_stored=True)
    for key in ("right.obs_ee_pose", "right.cmd_ee_pose"):
        assert np.allclose(matrices(episode[key])[:, :3, :3], hardware @ M, atol=1e-6)
        assert np.allclose(matrices(on_disk[key])[:, :3, :3], M @ hardware, atol=1e-6)
        assert np.allclose(episode[key][:, :3], VALUES[:, 7:10])
    assert np.allclose(episode["left.cmd_gripper"][:, 0], VALUES[:, 6])
    assert episode.camera_pose("left").values[0, 2] == pytest.approx(0.5732, abs=1e-4)
    assert assess(episode).findings == []


def test_an_unused_arm_idle_rows_and_grippers_in_metres(tmp_path, convert):
    values = VALUES.copy()
    values[:, :7], values[:, 13] = 0, np.linspace(-0.018, 0.08, 8)
    commands = values.copy()
    commands[2] = 0
    fractions = np.where(commands != 0, VALUES, 0)
    episode = convert(
        eva(
            tmp_path / "a.hdf5", values, **{"actions/joints": commands, "actions/eepose": fractions}
        )
    )
    assert (episode.embodiment.name, "left.obs_joints" in episode) == ("eva_right_arm", False)
    assert np.allclose(episode["right.obs_gripper"][:, 0], np.linspace(0, 1, 8), atol=1e-6)
    for name in ("cmd_ee_pose", "cmd_gripper", "cmd_joints"):
        assert np.flatnonzero(~episode.valid(f"right.{name}")).tolist() == [2]


def test_a_gripper_that_stays_nearly_closed_is_not_in_metres(tmp_path, convert):
    values = VALUES.copy()
    values[:, 6::7] = 0.05
    assert np.allclose(convert(eva(tmp_path / "a.hdf5", values))["left.obs_gripper"], 0.05)


def test_absent_poses_come_from_forward_kinematics(tmp_path, convert):
    episode = convert(
        eva(tmp_path / "a.hdf5", **{"observations/eepose": None, "actions/eepose": None})
    )
    robot = load_robot("a")
    tools = poses.compose(poses.inverse(robot.mounts), Kinematics(robot).forward(VALUES).poses)
    assert np.allclose(matrices(episode["right.cmd_ee_pose"]), matrices(tools[:, 1]), atol=1e-6)


@pytest.mark.parametrize("name", ["b", "c"])
def test_screws_agree_with_the_model(name):
    robot = load_robot(name)
    arm, joints = robot.arm("left"), VALUES[:, : len(robot.arm("left").joints)]
    expected = np.array([Kinematics(robot).arms[0].pose(row) for row in joints[:2]])
    found = poses.compose(arm.mount.pose, screws.measure(arm).forward(joints[:2]))
    assert np.allclose(matrices(found), matrices(expected), atol=1e-6)


def viperx(joints):
    """By the product of exponentials, from the twists in Trossen's manual."""
    twists = [(0, 0, 1, 0, 0, 0), (0, 1, 0, -0.12705, 0, 0), (0, 1, 0, -0.42705, 0, 0.05955)]
    twists += [(1, 0, 0, 0, 0.42705, 0), (0, 1, 0, -0.42705, 0, 0.35955), (1, 0, 0, 0, 0.42705, 0)]
    T = np.eye(4)
    for (a, b, c, x, y, z), angle in zip(twists, joints, strict=True):
        T = T @ expm(angle * np.array([[0, -c, b, x], [c, 0, -a, y], [-b, a, 0, z], [0, 0, 0, 0]]))
    return T @ np.block([[M, np.array([[0.536494], [0], [0.42705]])], [np.eye(4)[3]]])


def test_aloha_with_padded_jpegs(tmp_path, convert):
    jpegs = [pictures.encode(rgb, 50, "420") for rgb in RAW]
    tagged = [jpeg[:2] + b"\xff\xe1\0\x0bExif\0\0GPS" + jpeg[2:] for jpeg in jpegs]
    rows = np.array([np.frombuffer(jpeg.ljust(2000, b"\0"), np.uint8) for jpeg in tagged])
    cameras = {f"observations/images/cam_{name}": rows for name in ("high", "left_wrist", "low")}
    path = save(
        tmp_path / "episode_0.hdf5", {"observations/qpos": VALUES, "action": VALUES, **cameras}
    )
    episode = convert(path)
    assert (episode.embodiment.name, episode.fps) == ("aloha_bimanual", 50)
    assert set(episode.cameras) == {"front_1", "left_wrist", "cam_low"}
    assert [episode.jpeg(frame) for frame in range(8)] == jpegs
    assert np.allclose(
        matrices(episode["right.obs_ee_pose"]), [viperx(row[7:13]) for row in VALUES], atol=1e-6
    )
    (tmp_path / "egoverse.yaml").write_text("format: robot_hdf5\nbgr: true\n")
    assert number_of(convert(path).image(6)[..., ::-1]) == 6


def test_one_arm_with_raw_frames(tmp_path, convert):
    episode = convert(
        save(
            tmp_path / "a.h5", {"observations/qpos": VALUES[:, :7], "observations/images/top": RAW}
        )
    )
    assert (episode.embodiment.name, number_of(episode.image(7))) == ("aloha_right_arm", 7)


@pytest.mark.parametrize("form", ["xyzw", "wxyz", "ypr", "rpy", "rotvec"])
def test_a_labs_own_layout(tmp_path, convert, form):
    turn = Rotation.from_rotvec(VALUES[:, 3:6])
    stored = {
        "xyzw": turn.as_quat(),
        "wxyz": turn.as_quat(scalar_first=True),
        "ypr": turn.as_euler("ZYX", degrees=True),
        "rpy": turn.as_euler("xyz", degrees=True),
        "rotvec": turn.as_rotvec(degrees=True),
    }[form]
    times = np.array([0, 50, 100, 150, 250, 300, 350, 400]) + 10**12
    path = save(tmp_path / "a.hdf5", {"tcp": 1000 * VALUES[:, :4], "turn": stored, "ms": times})
    with h5py.File(path, "a") as file:
        pngs = file.create_dataset("rgb", (8,), h5py.vlen_dtype(np.uint8))
        for frame, rgb in enumerate(RAW):
            pngs[frame] = cv2.imencode(".png", rgb[..., ::-1])[1].ravel()
    pose = {
        "source": ["tcp[0:3]", "turn"],
        "rotation": form,
        "scale": 0.001,
        "degrees": True,
        "tool_rpy_deg": [0, 0, 90],
    }
    signals = {
        "left.obs_ee_pose": pose,
        "left.obs_gripper": {"source": "tcp[3]", "closed": 1000, "open": 0},
    }
    mapping = {
        "format": "robot_hdf5",
        "embodiment": "ur5",
        "cameras": {"front_1": "rgb"},
        "signals": signals,
    }
    (tmp_path / "m.yaml").write_text(
        yaml.safe_dump(mapping | {"times": {"source": "ms", "scale": 0.001}})
    )
    episode = convert(path, tmp_path / "m.yaml")
    assert (episode.embodiment.name, episode.fps, number_of(episode.image(4))) == (
        "ur5_left_arm",
        20,
        4,
    )
    assert np.allclose(episode.times_s, (times - times[0]) / 1000, atol=1e-6)
    T = matrices(episode["left.obs_ee_pose"])
    assert np.allclose(
        T[:, :3, :3], (turn * Rotation.from_euler("z", np.pi / 2)).as_matrix(), atol=1e-6
    )
    assert np.allclose(
        np.c_[T[:, :3, 3], 1 - episode["left.obs_gripper"]], VALUES[:, :4], atol=1e-6
    )


def test_a_robots_config_gives_poses_and_calibration(tmp_path, convert):
    (tmp_path / "mine.yaml").write_text(robot_file("b").read_text())
    lines = "format: robot_hdf5\nrobot: mine.yaml\nfps: 30\ncameras: {front_1: rgb}\n"
    lines += "signals:\n  right.obs_joints: q[0:6]\n"
    (tmp_path / "egoverse.yaml").write_text(lines)
    episode = convert(save(tmp_path / "a.hdf5", {"q": VALUES, "rgb": RAW}))
    kinematics = Kinematics(load_robot("b"))
    camera = kinematics.front_camera(kinematics.home)[1]
    expected = poses.compose(poses.inverse(camera), kinematics.arms[1].pose(VALUES[0, :6]))
    found = poses.compose(
        poses.inverse(episode.camera_pose("right").values), episode["right.obs_ee_pose"]
    )
    assert np.allclose(found[0, :3], expected[:3], atol=1e-6)
    assert (episode.embodiment.name, episode.intrinsics() is None) == (
        "arx5_shoulder_right_arm",
        False,
    )


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("signals: {left.obs_joints: qq}", "no dataset 'qq'; nearest: 'q'"),
        ("signals: {left.obs_ee_pose: q}", "needs a `rotation`"),
        ("signals: {left.obs_joint: q}", "not one of our signals"),
        ("signals: {obs_joints: q}", "needs a side"),
        ("signals: {left.obs_joints: short}", "unequal lengths"),
        ("signals: {}\nfsp: 3", "unknown key 'fsp'; nearest: 'fps'"),
        ("", "neither Eva's nor ALOHA's layout"),
    ],
)
def test_a_mapping_that_does_not_fit_is_named(tmp_path, refusal, lines, message):
    (tmp_path / "egoverse.yaml").write_text(
        f"format: robot_hdf5\nembodiment: x\ncameras: {{front_1: rgb}}\n{lines}"
    )
    assert message in refusal(
        save(tmp_path / "a.hdf5", {"q": VALUES, "short": VALUES[1:], "rgb": RAW})
    )


def test_an_undecodable_frame_is_named(tmp_path, convert):
    arrays = {"observations/qpos": VALUES, "observations/images/top": np.ones((8, 99), np.uint8)}
    with pytest.raises(DataError, match="front_1, frame 0"):
        convert(save(tmp_path / "a.hdf5", arrays))


def test_alohas_own_jpegs_need_their_colours_stated(tmp_path, convert, refusal):
    arms = {"observations/qpos": VALUES, "base_action": VALUES[:, :2], "compress_len": [[0] * 8]}
    jpegs = [cv2.imencode(".jpg", rgb)[1].tobytes().ljust(2000, b"\0") for rgb in RAW]
    rows = np.array([np.frombuffer(jpeg, np.uint8) for jpeg in jpegs])
    compressed = save(tmp_path / "a.hdf5", {**arms, "observations/images/cam_high": rows})
    raw = save(tmp_path / "b.hdf5", {**arms, "observations/images/cam_high": RAW})
    assert "`bgr: compressed`" in refusal(compressed)
    (tmp_path / "egoverse.yaml").write_text("format: robot_hdf5\nbgr: compressed\n")
    for episode in map(convert, (compressed, raw)):
        assert np.allclose(episode.image(6), RAW[6], atol=3)
        assert np.allclose(episode["base_action"], VALUES[:, :2])
    (tmp_path / "egoverse.yaml").write_text("format: robot_hdf5\nbgr: false\n")
    assert jpegs[6].startswith(convert(compressed).jpeg(6))


def test_a_pose_of_zeros_is_missing_even_beside_joints(tmp_path, convert):
    commands = VALUES.copy()
    commands[3, 7:] = 0
    episode = convert(eva(tmp_path / "a.hdf5", **{"actions/eepose": commands}))
    assert np.flatnonzero(~episode.stored("right.cmd_ee_pose").valid).tolist() == [3]


def test_other_arms_in_a_known_layout_get_none_of_its_poses_or_calibration(tmp_path, convert):
    arrays = {"observations/qpos": 3 * VALUES, "observations/images/top": RAW}
    episode = convert(save(tmp_path / "a.hdf5", arrays))
    assert ("left.obs_joints" in episode, "left.obs_ee_pose" in episode) == (True, False)
    (tmp_path / "egoverse.yaml").write_text("format: robot_hdf5\nembodiment: piper\n")
    assert "left.obs_ee_pose" not in convert(
        save(tmp_path / "a.hdf5", arrays | {"observations/qpos": VALUES})
    )
    episode = convert(eva(tmp_path / "b.hdf5"))
    assert (episode.intrinsics(), episode.attrs["extrinsics"]) == (None, None)


def test_compressed_chunks_that_span_frames_and_a_signal_named_gripper(tmp_path, convert):
    with h5py.File(save(tmp_path / "a.hdf5", {"q": VALUES}), "a") as file:
        file.create_dataset("rgb", data=RAW, chunks=(3, 20, 20, 1), compression="gzip")
    lines = "format: robot_hdf5\nembodiment: x\nfps: 30\ncameras: {front_1: rgb}\n"
    (tmp_path / "egoverse.yaml").write_text(lines + "signals:\n  gripper: q[6]\n")
    episode = convert(tmp_path / "a.hdf5")
    assert [number_of(episode.image(frame)) for frame in range(8)] == list(range(8))
    assert (episode.keys, assess(episode).rejected) == (("gripper",), False)


def test_the_user_is_told_once_whose_arms_are_assumed(tmp_path, convert, caplog):
    for name in "ab":
        save(
            tmp_path / f"{name}.hdf5", {"observations/qpos": VALUES, "observations/images/top": RAW}
        )
    assert len(list(discover([tmp_path]))) == 2 and caplog.text.count("ViperX") == 1
    for name, posed in {"aloha_bimanual": True, "aloha_agilex": False}.items():
        (tmp_path / "egoverse.yaml").write_text(f"format: robot_hdf5\nembodiment: {name}\n")
        assert ("left.obs_ee_pose" in convert(tmp_path / "a.hdf5")) == posed
    assert caplog.text.count("ViperX") == 1


def test_an_idle_arm_need_not_be_written_but_every_row_must(tmp_path, convert):
    with h5py.File(path := tmp_path / "a.hdf5", "w") as file:
        file["observations/images/top"] = RAW
        file.create_dataset("observations/qpos", (8, 14), "f4", chunks=(4, 7))[:4, 7:] = VALUES[
            :4, 7:
        ]
    assert "never written" in next(discover([path])).reason
    with h5py.File(path, "a") as file:
        file["observations/qpos"][4:, 7:] = VALUES[4:, 7:]
    assert convert(path).embodiment.name == "aloha_right_arm"
