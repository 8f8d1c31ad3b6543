import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from egoverse.control import Recorder, RobotError, run_loop
from egoverse.control.replay import MoveTo, Replay
from egoverse.control.session import run_from
from egoverse.embodiments.robot import load_robot
from egoverse.episode import Metadata, open_episode
from egoverse.errors import UsageError
from egoverse.geometry import poses
from tests.control.standins import IdealRobot, Script, SlowRobot, Sway, calibrated, write_config
from tests.factories import make_episode


def record(path, name, seconds=1.0, simulated=False, **options):
    robot = IdealRobot(load_robot(name))
    robot.simulated = simulated
    with Recorder(path, robot, Metadata(task="sway"), preview=False, **options) as recorder:
        run_loop(robot, Sway(robot.config), seconds, recorder=recorder)
    return robot, open_episode(path)


@pytest.mark.parametrize("name", "abc")
def test_an_episode_holds_what_was_seen_and_sent(cli, tmp_path, name):
    robot, episode = record(tmp_path / "e.zarr", name)
    k, config, sent = robot.kinematics, robot.config, np.array(robot.sent)
    assert (episode.embodiment.name, episode.cameras) == (config.embodiment, tuple(config.cameras))
    assert np.allclose(episode.times_s, np.arange(30) / 30)
    assert np.allclose(episode["right.cmd_joints"], sent[:, k.arm_joints[1]])
    assert np.allclose(episode["right.obs_joints"][1:], sent[:-1, k.arm_joints[1]])
    assert np.allclose(episode[f"right.cmd_{config.layout.hand}"], robot.path().hands[:, 1])
    in_robot = poses.compose(config.mounts[1], episode["right.cmd_ee_pose"])
    assert np.allclose(poses.to_matrix(in_robot), poses.to_matrix(robot.path().poses[:, 1]))
    assert np.allclose(episode.intrinsics(), config.cameras["front_1"].matrix((32, 24)))
    assert (np.ptp(episode.camera_pose("right").values, axis=0).max() > 0.01) == (name == "c")
    cli("validate", tmp_path / "e.zarr")


def test_a_lower_frame_rate_takes_fewer_pictures(tmp_path):
    robot, episode = record(tmp_path / "e.zarr", "a", every=3, cameras=("front_1",))
    assert (episode.fps, len(episode), robot.pictures) == (10, 10, 10)


def test_writing_in_the_background_gives_the_same_episode(tmp_path):
    _, direct = record(tmp_path / "direct.zarr", "c", 7, simulated=True)
    _, behind = record(tmp_path / "behind.zarr", "c", 7)
    assert len(behind) == 210 and behind.jpeg(209) == direct.jpeg(209)
    assert all(np.array_equal(behind[key], direct[key]) for key in direct.keys)


def test_a_fault_keeps_the_recording_and_a_discard_leaves_nothing(tmp_path):
    robot = IdealRobot(load_robot("a"))

    def fail(observation):
        if observation.time_s >= 0.5:
            raise RobotError("cable out")

    with pytest.raises(RobotError), Recorder(tmp_path / "kept.zarr", robot) as recorder:
        run_loop(robot, Script(fail), recorder=recorder)
    with Recorder(tmp_path / "gone.zarr", robot) as recorder:
        run_loop(robot, Script(fail), 0.2, recorder=recorder)
        recorder.discard()
    episode = open_episode(tmp_path / "kept.zarr")
    assert len(episode) == 15 and episode.metadata.extra["fault"] == "cable out"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["kept.mp4", "kept.zarr"]


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError("port gone"), KeyError("bug")])
def test_no_error_loses_a_real_robots_recording(tmp_path, error):
    robot = IdealRobot(load_robot("a"))

    def fail(observation):
        if observation.time_s >= 0.5:
            raise error

    with pytest.raises(type(error)), Recorder(tmp_path / "e.zarr", robot) as recorder:
        run_loop(robot, Script(fail), recorder=recorder)
    episode = open_episode(tmp_path / "e.zarr")
    assert len(episode) == 15 and episode.metadata.extra["fault"]


def test_a_camera_that_changes_its_size_ends_the_recording_and_keeps_it(tmp_path):
    robot = IdealRobot(load_robot("a"))

    def switch(observation):
        robot.size = (32, 24) if observation.time_s < 0.5 else (64, 48)

    with (
        pytest.raises(RobotError, match="sizes changed"),
        Recorder(tmp_path / "e.zarr", robot) as r,
    ):
        run_loop(robot, Script(switch), 1, recorder=r)
    assert len(open_episode(tmp_path / "e.zarr")) == 15


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_signal_stops_the_robot_and_keeps_the_recording(cli, tmp_path, monkeypatch, name):
    monkeypatch.setenv("TEST_SIGNAL", name)
    before = signal.getsignal(signal.Signals[name])
    file = write_config(tmp_path / "robot.yaml", calibrated(load_robot("a")), IdealRobot)
    args = "--teleoperator", "tests.control.standins:Signalled", "--seconds", 2, "--out", tmp_path
    assert len(open_episode(cli("robot", "record", file, *args).stdout.strip())) == 16
    assert signal.getsignal(signal.Signals[name]) == before


def test_on_a_terminal_only_enter_releases_the_arms(tmp_path):
    file = write_config(tmp_path / "robot.yaml", calibrated(load_robot("a")), IdealRobot)
    args = "--teleoperator", "tests.control.standins:Sway", "--seconds", "0", "--out", tmp_path
    keyboard, terminal = pty.openpty()
    command = [sys.executable, "-m", "egoverse", "robot", "record", file, *args]
    root = Path(__file__).parents[2]
    with subprocess.Popen(command, stdin=terminal, stderr=subprocess.PIPE, cwd=root) as process:
        try:
            assert any(b"press Enter" in line for line in process.stderr)
            process.send_signal(signal.SIGINT)
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.5)
        finally:
            os.write(keyboard, b"\n")
    os.close(keyboard), os.close(terminal)
    assert process.returncode == 0


def test_a_run_starts_once_the_arm_has_arrived():
    robot = SlowRobot(load_robot("a"), np.zeros(14))
    run_from(home := robot.kinematics.home, robot, Script(lambda _: None), 0.2)
    assert np.abs(robot.sent[-1] - home).max() < 1e-3


def test_a_camera_of_other_proportions_is_refused_before_the_robot_moves():
    robot = IdealRobot(load_robot("a"), size=(64, 36))
    with pytest.raises(RobotError, match=r"front_1 gives \(64, 36\)"):
        run_from(robot.kinematics.home, robot, Script(lambda _: None), 1)
    assert not robot.sent


def test_a_fast_loop_is_recorded_at_a_cameras_rate(tmp_path):
    robot = IdealRobot(load_robot("a").model_copy(update={"control_hz": 200}))
    run_from(robot.kinematics.home, robot, Script(lambda _: None), 0.2, path=tmp_path / "e.zarr")
    episode = open_episode(tmp_path / "e.zarr")
    assert (episode.fps, len(episode)) == (50, 10)


def test_replay_at_full_pace_still_goes_to_its_start_slowly(tmp_path):
    original, episode = record(tmp_path / "e.zarr", "a")
    robot = IdealRobot(original.config, np.zeros(14))
    replay = Replay(episode, robot.kinematics, robot.joints, speed=1)
    run_from(replay.start, robot, replay)
    approach = np.array(robot.sent[: -len(replay.errors_m)])
    assert np.abs(np.diff(approach[:, :6], axis=0)).max() <= 0.25 * 3 / 30 + 1e-9
    assert np.allclose(approach[-1], original.sent[0], atol=1e-3)


@pytest.mark.parametrize("name", "ac")
def test_replay_goes_to_the_start_and_repeats_the_path_slowly(tmp_path, name):
    original, episode = record(tmp_path / "e.zarr", name)
    k = original.kinematics
    robot = IdealRobot(original.config, np.clip(k.home + 0.15, k.lower, k.upper))
    robot.size = np.array(robot.config.cameras["front_1"].size) // 20
    replay = Replay(episode, k, robot.joints, speed=0.25)
    run_from(replay.start, robot, replay, speed=0.25)
    assert len(replay.errors_m) == pytest.approx(4 * 29 + 1, abs=1) and max(replay.errors_m) < 3e-3
    for ours, theirs in zip(robot.path(), original.path(), strict=True):
        assert np.allclose(ours[-1], theirs[-1], atol=2e-3)
    assert np.abs(np.diff(robot.sent, axis=0)).max() <= 0.25 * 4 / 30 + 1e-9


def test_replay_refuses_another_robots_episode(tmp_path):
    _, episode = record(tmp_path / "e.zarr", "a", 0.1)
    with pytest.raises(UsageError, match="is of 'eva'"):
        Replay(episode, IdealRobot(load_robot("b")).kinematics, np.zeros(14))


def test_replay_refuses_a_masked_gripper_which_would_close(tmp_path):
    def lose(values):
        values["left.cmd_gripper"][:] = np.nan

    episode = open_episode(make_episode(tmp_path / "e.zarr", "eva_bimanual", 3, edit=lose))
    with pytest.raises(UsageError, match=r"no value of left\.cmd_gripper"):
        Replay(episode, IdealRobot(load_robot("a")).kinematics, np.zeros(14))


def test_a_start_beyond_the_workspace_is_an_error_and_not_a_hang():
    robot = IdealRobot(load_robot("a"))
    with pytest.raises(RobotError, match="leaves the workspace"):
        run_loop(robot, MoveTo(robot.kinematics.home + 2.5 * np.eye(14)[0]))


def test_record_and_replay_from_the_command_line(cli, tmp_path):
    file, out = tmp_path / "robot.yaml", tmp_path / "demos"
    args = "robot", "record", file, "--teleoperator", "tests.control.standins:Sway", "--out", out
    write_config(file, load_robot("a"), IdealRobot)
    assert "robot calibrate" in cli(*args, status=1).stderr
    write_config(file, calibrated(load_robot("a")), IdealRobot, start=[0.0] * 14)
    path = Path(cli(*args, "--seconds", 1, "--task", "sway").stdout.strip())
    episode = open_episode(path)
    assert (len(episode), episode.metadata.task, episode.metadata.is_eval) == (30, "sway", False)
    assert np.allclose(episode["left.obs_joints"][0], load_robot("a").arm("left").home)
    assert "Followed to" in cli("robot", "replay", file, path).stdout


@pytest.mark.parametrize(
    ("driver", "message"),
    [
        (None, "no `driver`"),
        ({"name": "nowhere:Robot"}, "cannot load"),
        ({"name": "egoverse.control:Robot"}, "not a complete subclass"),
        ({"name": "arx5", "options": {"lft": "can0"}}, "lft"),
    ],
)
def test_a_bad_driver_is_named(cli, tmp_path, driver, message):
    config = load_robot("a")
    file = write_config(
        tmp_path / "robot.yaml", config.parse(config.model_dump() | {"driver": driver})
    )
    assert message in cli("robot", "check", file, status=1).stderr


@pytest.mark.parametrize("name", "ac")
def test_a_simulated_driver_needs_no_calibration_and_makes_no_training_data(cli, tmp_path, name):
    options = ["--teleoperator", f"{Sway.__module__}:Sway", "--seconds", 0.1, "--task", "plié 折"]
    made = cli("robot", "record", name, "--simulated", *options, "--out", tmp_path / "día 数据")
    episode = open_episode(made.stdout.strip())
    assert (episode.metadata.is_eval, episode.metadata.task) == (True, "plié 折")
    assert (
        "--simulated" in cli("robot", "record", name, *options, "--out", tmp_path, status=1).stderr
    )


@pytest.mark.parametrize("size", [0, 50, 1 << 36])
@pytest.mark.parametrize("file", ["zarr.json", "right.cmd_ee_pose/c/0/0"])
def test_a_damaged_recording_is_never_replayed(cli, tmp_path, file, size):
    record(path := tmp_path / "take.zarr", "a", 0.1)
    os.truncate(path / file, size)
    said = cli("robot", "replay", "a", path, "--simulated", status=1).stderr
    assert "episode take" in said and "Moving" not in said
