"""docs/guides/researcher.md, from the built wheel."""

import json
import shutil
import socket
import time

import numpy as np
import pytest

from egoverse.bench.servers import free_port
from egoverse.control.client import RemotePolicy
from egoverse.embodiments.kinematics import Kinematics
from egoverse.embodiments.robot import load_robot
from egoverse.episode import open_episode
from egoverse.geometry import poses
from tests.factories import picture
from tests.journeys.guide import TIME_LIMIT_S, Guide
from tests.journeys.robot_files import write_demonstration

pytestmark = pytest.mark.timeout(TIME_LIMIT_S)


def wait_for(server, port):
    while server.poll() is None:
        with socket.socket() as probe:
            if not probe.connect_ex(("127.0.0.1", port)):
                return
        time.sleep(0.2)
    raise AssertionError("the server ended")


def test_from_robot_files_to_a_running_policy(tmp_path, samples):
    port = free_port()
    quick = ["model.vision.weights=null", "model.image_size=16", "dataset.batch_size=4"]
    steps = " --set ".join(["--steps 60", "optimizer.warmup_steps=5", *quick])
    swaps = {"8000": port, "--steps 1500": steps, "--seconds 10": "--seconds 4"}
    guide = Guide("researcher", tmp_path, swaps)
    folder = guide.folder
    shutil.copytree(samples / "published", folder / "published")
    for seed in range(8):
        name = f"{1767436408514 + 60_000 * seed}.hdf5"  # the time gives its id, and so its side
        write_demonstration(folder / "robot/día 1 示范" / name, seed)

    assert "FAILED" not in guide.run("Describe the robot")
    assert (folder / "preflight.jpg").stat().st_size > 1000

    listed = guide.run("Add")
    assert listed.count("mylab") == 8 and listed.count("human_bimanual") == 3

    guide.run("Select")
    pins = [json.loads((folder / f"{name}.json").read_text()) for name in ("robot", "people")]
    assert [len(pin["episodes"]) for pin in pins] == [8, 3]

    checkpoint = folder / guide.run("Co-train").strip()
    facts = json.loads((checkpoint / "checkpoint.json").read_text())
    first, last = facts["history"][0], facts["history"][-1]
    assert last["step"] == 60
    assert all(last["loss"][name] < first["loss"][name] for name in ("eva", "human"))
    robot = load_robot(folder / "robot.yaml")
    kinematics = Kinematics(robot)
    camera = poses.compose(poses.inverse(robot.mounts), kinematics.front_camera(kinematics.home))
    (trained_with,) = facts["front_cameras"]["eva"]
    assert np.allclose(
        poses.to_matrix(np.array([*trained_with.values()])), poses.to_matrix(camera), atol=1e-5
    )

    table = guide.run("Evaluate").splitlines()
    *_, error_mm, still_mm = [row for row in table if row.split()[:2] == ["eva", "held"]][
        -1
    ].split()
    assert float(error_mm) < float(still_mm) / 2
    assert (folder / "run/eval/eva-held_out.png").exists()

    with guide.serve("Serve and run") as server:
        wait_for(server, port)
        with RemotePolicy(f"127.0.0.1:{port}", kinematics, timeout_s=TIME_LIMIT_S) as policy:
            seen = dict.fromkeys(policy.cameras, picture(0))
            plan = policy.infer({"state": kinematics.home, "images": seen})["actions"]
        rollout = open_episode(folder / guide.run("Serve and run", 1).strip())
    assert rollout.metadata.is_eval and "fault" not in rollout.metadata.extra
    assert plan[-1, 0] > 0.05 and plan[-1, 7] < -0.05  # outwards, as demonstrated
    # The loop runs in real time, and rightly holds still if a busy machine makes the chunks late.
    left, right = (rollout[f"{side}.obs_joints"][-1, 0] for side in ("left", "right"))
    assert left > -0.05 and right < 0.05
