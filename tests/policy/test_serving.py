"""From recorded episodes, through training, to joint commands from the server."""

import numpy as np
import pytest

from egoverse.control import ChunkFollower, LocalLink, Recorder, run_loop
from egoverse.control.client import RemotePolicy
from egoverse.control.protocol import geometry
from egoverse.data import EgoVerseDataset
from egoverse.embodiments.kinematics import Kinematics
from egoverse.embodiments.robot import load_robot
from egoverse.episode import Metadata
from egoverse.errors import UsageError
from egoverse.geometry import poses
from egoverse.policy import Policy, TrainConfig, train
from egoverse.policy.responder import Responder
from egoverse.policy.serving import RobotPolicy, default_robot
from egoverse.policy.serving_socket import PolicyServer
from egoverse.policy.spec import Spec
from tests.control.standins import IdealRobot, Sway, calibrated
from tests.factories import make_episode
from tests.policy import tiny


def record(folder, config, seconds):
    """The joint vectors that were seen and sent, and the robot."""
    robot = IdealRobot(config)
    with Recorder(folder / "robot.zarr", robot, Metadata(task="sway"), preview=False) as recorder:
        run_loop(robot, Sway(config), seconds, recorder=recorder)
    return np.array([robot.kinematics.home, *robot.sent[:-1]]), np.array(robot.sent), robot


class Echo(Policy):
    """Predicts one sample's true actions, and keeps what it was given."""

    def __init__(self, dataset, sample, sides):
        self.specs = {dataset.embodiment.name: Spec.of(dataset, 0)}
        self.sample, self.sides = sample, lambda _: sides

    def predict(self, embodiment, images, state, state_mask, seed, *texts):
        self.given = state, state_mask
        return self.sample["actions"]


@pytest.mark.parametrize("frame", ["camera", "base"])
@pytest.mark.parametrize("name", ["a", "b", "c", "right arm of a"])
def test_serving_undoes_exactly_what_the_dataset_does(tmp_path, name, frame):
    config = calibrated(load_robot(name[-1]))
    config = config.only("right") if len(name) > 1 else config
    seen, sent, robot = record(tmp_path, config, 2.5)
    dataset = EgoVerseDataset(tmp_path, mode="total", rotation=config.rotation, frame=frame)
    echo = Echo(dataset, sample := dataset.sample("robot", 20), config.sides)
    images = {camera: robot.image(camera) for camera in config.cameras}

    reply = Responder(RobotPolicy(echo, config)).answer({"state": seen[20], "images": images})

    state, mask = echo.given
    assert (mask == np.asarray(sample["state_mask"])).all()
    assert np.allclose(state[mask], np.asarray(sample["state"])[mask], atol=1e-5)
    assert np.allclose(reply["times_s"], np.arange(46) / 30)
    served, truth = (robot.kinematics.forward(q) for q in (reply["actions"], sent[20:66]))
    assert np.allclose(poses.to_matrix(served.poses), poses.to_matrix(truth.poses), atol=2e-3)
    assert np.allclose(served.hands, truth.hands, atol=5e-3 if name != "c" else 3e-4)
    in_base = config.layout.decode(reply["tool_actions"])[0][:, config.rows]
    assert np.allclose(
        poses.compose(config.mounts, in_base)[..., :3], truth.poses[..., :3], atol=1e-4
    )


def test_an_arm_that_training_never_saw_holds_still(tmp_path):
    _, _, one_armed = record(tmp_path, load_robot("a").only("right"), 2)
    dataset = EgoVerseDataset(tmp_path, mode="total")
    robot = IdealRobot(load_robot("a"))
    policy = RobotPolicy(Echo(dataset, dataset[0], ("right",)), robot.config)
    run_loop(robot, ChunkFollower(LocalLink(policy), 30), 0.5)
    assert not np.ptp(robot.sent, axis=0)[:7].any()
    assert np.allclose(robot.sent[-1][7:], one_armed.sent[14], atol=5e-3)
    with pytest.raises(UsageError, match="right_wrist, which the robot lacks"):
        RobotPolicy(policy.policy, robot.config.only("left"))


def test_the_front_camera_is_placed_as_in_training_or_the_difference_is_named(tmp_path, caplog):
    measured, data = calibrated(nominal := load_robot("a")), tmp_path / "data"
    record(data, measured, 0.2)
    run = train(tiny.config(data=str(data), steps=1), tmp_path / "run")
    caplog.set_level("WARNING", "egoverse")
    caplog.clear()
    for given in (None, measured):
        served = RobotPolicy.load(run, given).kinematics
        assert np.allclose(geometry(served), geometry(Kinematics(measured)), atol=1e-4)
    assert not caplog.records
    RobotPolicy.load(run, nominal)
    assert "from the training episodes'" in caplog.text and "nominal" in caplog.text

    record(data / "earlier", nominal, 0.2)
    (data / "earlier/robot.zarr").rename(data / "earlier.zarr")
    run = train(tiny.config(data=str(data), steps=1), tmp_path / "two")
    with pytest.raises(UsageError, match=r"differ in their calibration.*--robot"):
        RobotPolicy.load(run)
    caplog.clear()
    assert RobotPolicy.load(run, measured).robot == measured and not caplog.records


def test_robot_c_co_trains_with_people_and_is_served_joint_commands(tmp_path):
    config, data = calibrated(load_robot("c")), tmp_path / "data"
    seen, sent, robot = record(data, config, 2)
    make_episode(data / "person.zarr")
    settings = {
        "preset": "small",
        "data": str(data),
        "steps": 250,
        "dataset": {"mode": "total", "fingertips": True},
        "embodiments": {"human": {"batch_size": 2}, "g1_inspire": {}},
        "model": {"image_size": 16, "vision": {"weights": None, "stages": 1, "width": 8}},
    }
    train(TrainConfig.parse(settings), tmp_path / "run")
    policy = Policy.load(tmp_path / "run")
    assert default_robot(policy).family == "g1_inspire"
    assert policy.spec("human").layout == policy.spec("g1_inspire").layout

    with (
        PolicyServer(RobotPolicy(policy, config, seed=0), port=0) as server,
        RemotePolicy(server.url, robot.kinematics, timeout_s=120) as client,
    ):
        images = {"front_1": robot.image("front_1")}
        commands = client.infer({"state": seen[5], "images": images})["actions"]

    k = robot.kinematics
    assert commands.shape == (46, 29)
    assert np.allclose(commands[:, k.neck_joints], seen[5, k.neck_joints])
    served, truth, still = (k.forward(q) for q in (commands, sent[5:51], seen[5]))
    tool_errors = [np.abs(t.poses[..., :3] - truth.poses[..., :3]).mean() for t in (served, still)]
    fingers = np.r_[*k.hand_joints]
    finger_errors = [np.abs(q - sent[5:51])[:, fingers].mean() for q in (commands, seen[5])]
    assert tool_errors[0] < tool_errors[1] / 3 and finger_errors[0] < finger_errors[1] / 3
