import gymnasium
import mujoco
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from egoverse.control import run_loop
from egoverse.errors import UsageError
from egoverse.sim import Trial
from egoverse.sim.expert import Expert
from egoverse.sim.motion import Goal, attitude
from egoverse.sim.robots import SimulatedRobot

OBJECT, CUP, PICK = "object_in_container", "cup_on_saucer", "pick_named"


def names(robot):
    return [name for name, _ in robot.task.events]


def put(robot, role, position, wxyz=(1, 0, 0, 0)):
    """Drop a prop somewhere, and let a second pass."""
    joint = robot.data.joint(robot.model.body(role).jntadr[0])
    joint.qpos, joint.qvel = np.r_[position, wxyz], 0
    for _ in range(30):
        robot.wait_until(robot.now() + 1 / 30)


@pytest.mark.parametrize("name", ["a", "b"])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("task", "events"),
    [
        (OBJECT, ["placed", "emptied"] * 2),
        (CUP, ["picked", "handed over", "placed"]),
        (PICK, ["picked"]),
    ],
)
def test_the_expert_earns_each_point_in_turn(name, seed, task, events):
    robot = SimulatedRobot(name, Trial(task, "valid", seed, "diverse"))
    run_loop(robot, Expert(robot), 18, until=lambda: len(names(robot)) == len(events))
    assert names(robot) == events
    assert robot.task.success
    assert robot.task.over == (task != OBJECT)


def test_lifting_the_other_object_ends_the_attempt_without_a_point():
    robot = SimulatedRobot("a", Trial(PICK, "valid", 0))
    named, other = (robot.world.position(role).copy() for role in ("named", "other"))
    robot.task.goals = lambda: {
        "right": Goal(np.r_[other[:2], 0.15], facing, 0)
        if robot.world.holds("right", "other")
        else robot.task._grasp("right", robot.world.centre("other"), facing, 0.085)
    }
    facing = attitude(robot.world.style.lean_deg, 0, 0, 25)
    assert run_loop(robot, Expert(robot), 5, until=lambda: robot.task.over).seconds < 4
    assert not robot.task.events and np.allclose(robot.world.position("named"), named, atol=0.01)


def test_only_friction_holds_an_object():
    robot = SimulatedRobot("a", Trial(OBJECT, "valid", 1))
    assert (robot.model.eq_type == mujoco.mjtEq.mjEQ_JOINT).all()
    for jaw in ("right.jaw1", "right.jaw2"):
        robot.model.geom(jaw).friction[0] = 1e-3
    run_loop(robot, Expert(robot), 8)
    assert names(robot) == []


def test_an_object_scores_in_the_bowl_once_and_not_for_leaving_it_unpoured():
    robot = SimulatedRobot("a", Trial(OBJECT, "valid", 1))
    put(robot, "container", (0.4, 0.2, 0))
    put(robot, "object", (0.4, 0.08, 0.02))
    assert names(robot) == []
    for _ in range(2):
        put(robot, "object", (0.4, 0.2, 0.06))
        put(robot, "object", (0.25, 0.2, 0.02))
    assert names(robot) == ["placed"]
    assert not robot.task.over
    put(robot, "object", (1.2, 0, 0))
    assert robot.task.over


def test_an_object_under_an_upturned_bowl_scores_nothing():
    robot = SimulatedRobot("a", Trial(OBJECT, "valid", 1))
    put(robot, "object", (0.3, 0.2, 0))
    put(robot, "container", (0.3, 0.2, 0.06), (0, 1, 0, 0))
    assert names(robot) == []


def test_a_cup_must_stand_upright_on_the_saucer():
    robot = SimulatedRobot("a", Trial(CUP, "valid", 0))
    put(robot, "saucer", (0.62, 0, 0))
    put(robot, "cup", (0.62, 0, 0.115), (0, 1, 0, 0))
    put(robot, "cup", (0.62, 0.12, 0.005))
    assert names(robot) == []
    put(robot, "cup", (0.62, 0.01, 0.015))
    assert names(robot) == ["placed"]


@pytest.mark.filterwarnings("ignore:.*symmetric and normalized")
@pytest.mark.parametrize(("name", "robot"), [("ObjectInContainer", "a"), ("CupOnSaucer", "b")])
def test_gymnasium_accepts_the_environments(name, robot):
    env = gymnasium.make(f"egoverse.sim.env:egoverse/{name}-v1", robot=robot).unwrapped
    check_env(env)
    with pytest.raises(UsageError, match=r"right\.gripper"):
        env.step(np.full(env.action_space.shape, np.nan))


def test_the_environment_replays_the_control_loop():
    robot, commands = SimulatedRobot("a", Trial(CUP, "valid", 4)), []
    send = robot.command
    robot.command = lambda joints: (commands.append(joints), send(joints))
    run_loop(robot, Expert(robot), 10, until=lambda: robot.task.over)
    env = gymnasium.make("egoverse.sim.env:egoverse/CupOnSaucer-v1", split="valid")
    assert "saucer" in env.reset(seed=4)[1]["instruction"]
    seen, rewards, ended, _, infos = zip(*map(env.step, commands), strict=True)
    assert (sum(rewards), sum(ended), infos[-1]["is_success"]) == (3, 1, True)
    assert (seen[-1]["images.left_wrist"] == robot.image("left_wrist")).all()


def test_a_cup_that_passes_by_way_of_the_table_is_not_handed_over(monkeypatch):
    robot = SimulatedRobot("a", Trial(CUP, "valid", 0))
    run_loop(robot, Expert(robot), 10, until=lambda: bool(names(robot)))
    giver = next(side for side in ("left", "right") if robot.world.holds(side, "cup"))
    put(robot, "cup", (0.62, 0.12, 0.005))
    monkeypatch.setattr(robot.world, "holds", lambda side, role: side != giver)
    put(robot, "cup", (0.62, 0.12, 0.3))
    assert names(robot) == ["picked"]
