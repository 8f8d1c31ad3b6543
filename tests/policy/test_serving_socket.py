import http.client
import importlib.util
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import msgpack
import numpy as np
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from egoverse.control import ChunkFollower, RobotError, protocol, run_loop
from egoverse.control.client import RemotePolicy
from egoverse.embodiments.kinematics import Kinematics
from egoverse.embodiments.robot import load_robot
from egoverse.episode import open_episode, pictures
from egoverse.errors import UsageError
from egoverse.geometry import poses
from egoverse.policy.serving import RobotPolicy
from egoverse.policy.serving_socket import PolicyServer, check_host
from tests.conftest import require
from tests.control.standins import IdealRobot, PatientRobot, calibrated, write_config

CONFIG = calibrated(load_robot("a"))
KINEMATICS = Kinematics(CONFIG)
PICTURE = np.random.default_rng(0).integers(0, 255, (48, 64, 3), np.uint8)
GOOD = {"state": KINEMATICS.home, "images": {"front_1": PICTURE}}
KEY = "a key for these tests"


class Drift:
    """Stands in for a trained policy: both tools move 3 cm to the picture's right."""

    text_width = 0

    def __init__(self):
        self.specs = {}
        self.spoil, self.gate = 0, threading.Event()
        self.gate.set()

    def spec(self, name):
        fields = {"cameras": ("front_1",), "image_size": 16, "window_s": 1.5, "frame": "camera"}
        return SimpleNamespace(
            name=name, layout=CONFIG.layout, text_width=self.text_width, **fields
        )

    def sides(self, name):
        return "left", "right"

    def predict(self, name, images, state, mask, seed, *texts):
        self.gate.wait()
        self.images, self.texts = images, texts
        return state + np.outer(np.linspace(0, 0.03, 100), np.tile(np.eye(7)[0], 2)) + self.spoil


@pytest.fixture
def drift():
    return Drift()


@pytest.fixture
def server(drift):
    with PolicyServer(RobotPolicy(drift, CONFIG), port=0) as server:
        yield server


@pytest.fixture
def client(server):
    with RemotePolicy(server.url, KINEMATICS, timeout_s=60) as client:
        yield client


def test_the_prompt_comes_from_the_request_or_else_the_server(drift):
    drift.text_width = 8
    with PolicyServer(RobotPolicy(drift, CONFIG, prompt="fold"), port=0) as server:
        for prompt, heard in ((None, "fold"), ("stack", "stack")):
            with RemotePolicy(server.url, KINEMATICS, timeout_s=60, prompt=prompt) as client:
                client.plan(GOOD["state"], GOOD["images"])
            assert drift.texts == (heard, None)
        with RemotePolicy(server.url, KINEMATICS, timeout_s=60) as client:
            client.infer(GOOD | {"prompt": "wipe", "annotation": "reach"})
            assert drift.texts == ("wipe", "reach")
            with pytest.raises(RobotError, match="'prompt' is a list"):
                client.infer(GOOD | {"prompt": ["wipe"]})


@pytest.mark.parametrize(
    ("width", "prompt", "message"),
    [(8, None, "give it a --prompt"), (0, "fold", "without language")],
)
def test_a_robot_never_starts_with_a_prompt_missing_or_unheard(drift, width, prompt, message):
    drift.text_width = width
    server = PolicyServer(RobotPolicy(drift, CONFIG), port=0)
    with server, pytest.raises(UsageError, match=message):
        RemotePolicy(server.url, KINEMATICS, timeout_s=60, prompt=prompt)


def test_the_real_openpi_client(drift, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    require(importlib.util.find_spec("openpi_client"), "pip install --no-deps openpi-client")
    from openpi_client.action_chunk_broker import ActionChunkBroker
    from openpi_client.websocket_client_policy import WebsocketClientPolicy

    with PolicyServer(RobotPolicy(drift, CONFIG), port=0, key=KEY) as server:
        client = WebsocketClientPolicy(server.url, api_key=KEY)
        assert client.get_server_metadata()["action_horizon"] == 46
        first = client.infer({**GOOD, "prompt": "ignored", "step": np.int64(3)})
        with pytest.raises(RuntimeError, match="expected the keys 'state'"):
            client.infer({"observation/state": KINEMATICS.home})
        broker = ActionChunkBroker(client, 46)
        steps = [broker.infer(GOOD) for _ in range(47)]
        client._ws.close()

    assert first["actions"].shape == first["tool_actions"].shape == (46, 14)
    assert set(first["server_timing"]) == set(first["policy_timing"]) == {"infer_ms"}
    assert set(steps[0]["server_timing"]) == {"infer_ms", "prev_total_ms"}
    assert np.array_equal([step["actions"] for step in steps[:46]], first["actions"])
    moved = np.diff(KINEMATICS.forward(first["actions"][[0, -1]]).poses[..., :3], axis=0)[0]
    right = poses.quat_to_matrix(KINEMATICS.front_camera(KINEMATICS.home)[:, 3:])[..., 0]
    assert np.allclose(moved, 0.03 * right, atol=2e-4)


@pytest.mark.parametrize("size", [(224, 224), (100, 300), (225, 225)])
def test_a_picture_that_openpi_padded_is_refused(client, size):
    require(importlib.util.find_spec("openpi_client"), "pip install --no-deps openpi-client")
    from openpi_client.image_tools import resize_with_pad

    with pytest.raises(RobotError, match="padded with black"):
        client.infer(GOOD | {"images": {"front_1": resize_with_pad(PICTURE, *size)}})
    for fine in (pictures.resize(PICTURE, 224), np.zeros((224, 224, 3), np.uint8)):
        assert "actions" in client.infer(GOOD | {"images": {"front_1": fine}})


def test_a_camera_with_black_bars_of_its_own_is_served(client):
    barred = np.pad(PICTURE[6:-6], ((6, 6), (0, 0), (0, 0)))  # once square, it looks padded
    assert np.isfinite(client.plan(KINEMATICS.home, {"front_1": barred}).poses).all()


def array(dtype, data, shape):
    return {b"__ndarray__": True, b"dtype": dtype, b"data": data, b"shape": shape}


BAD = [
    ({"images": GOOD["images"]}, "no 'state'"),
    ({"state": KINEMATICS.home}, "no array 'front_1'"),
    (GOOD | {"state": np.zeros(12)}, "shape (12,)"),
    (GOOD | {"state": KINEMATICS.home[None]}, "shape (1, 14)"),
    (GOOD | {"state": [[1], [2, 3]]}, "not an array"),
    (GOOD | {"state": ["x"] * 14}, "type <U1"),
    (GOOD | {"state": np.degrees(KINEMATICS.home)}, "left.joint2 at 68.7"),
    (GOOD | {"state": KINEMATICS.home * np.nan}, "at nan"),
    (GOOD | {"images": PICTURE}, "not a map"),
    (GOOD | {"images": {"cam_high": PICTURE}}, "among ['cam_high']"),
    (GOOD | {"images": {"front_1": PICTURE.transpose(2, 0, 1)}}, "shape (3, 48, 64)"),
    (GOOD | {"images": {"front_1": PICTURE / 255}}, "float64"),
    (GOOD | {"images": {"front_1": PICTURE[:0]}}, "shape (0, 64, 3)"),
    (GOOD | {"state": array("|O", bytes(8), [1])}, "not msgpack"),
    (GOOD | {"state": array("<f8", bytes(8), [14])}, "not msgpack"),
    (GOOD | {"state": [[0]] * 300}, "more than 256"),
    (msgpack.packb([1]), "not a map"),
    (b"\xc1", "not msgpack"),
    ("hello", "text"),
]


def test_a_bad_observation_names_the_keys_and_the_server_goes_on(server):
    with connect(server.url, proxy=None) as connection:
        connection.recv()
        for message, fault in BAD:
            connection.send(protocol.pack(message) if isinstance(message, dict) else message)
            reply = connection.recv()
            assert fault in reply and "'state' (14 numbers" in reply and "'front_1'" in reply
        connection.send(protocol.pack(GOOD | {"state": KINEMATICS.home.tolist()}))
        assert protocol.unpack(connection.recv())["actions"].shape == (46, 14)


def test_a_damaged_message_is_refused_or_read_whole():
    rng, whole = np.random.default_rng(0), protocol.pack(GOOD | {"images": {"a": PICTURE[:1, :1]}})
    declared = [bytes([kind]) + b"\xff" * 4 for kind in (0xC6, 0xC9, 0xDB, 0xDD, 0xDF)]
    arrays = [
        msgpack.packb({b"__ndarray__": True, b"data": b"", b"dtype": dtype, b"shape": shape})
        for dtype, shape in (("f8", [1 << 40]), ("f8,,(", [0]), ("O", [0]), ("V0", [1 << 40]))
    ]
    for message in [*(whole[:n] for n in range(len(whole))), *declared, *arrays, b"\x91" * 10**5]:
        with pytest.raises(UsageError):
            protocol.unpack(message)
    for _ in range(2000):
        changed = np.frombuffer(whole, np.uint8).copy()
        changed[rng.integers(len(whole), size=2)] = rng.integers(256, size=2)
        with suppress(UsageError):
            assert isinstance(protocol.unpack(changed.tobytes()), dict)


@pytest.mark.parametrize(
    "change",
    [{"geometry": None}, {"geometry": [0.0]}, {"image_size": 10**9}, {"cameras": ["top"]}],
)
def test_the_client_refuses_metadata_that_it_cannot_use(server, change):
    server._responder.metadata |= change
    with pytest.raises((RobotError, UsageError), match=r"metadata|another config"):
        RemotePolicy(server.url, KINEMATICS, timeout_s=60)


def test_the_client_refuses_a_reply_that_is_no_chunk(server, client):
    good = client.infer(GOOD)
    for change in (
        {"tool_actions": None},
        {"tool_actions": good["tool_actions"][:, :7]},
        {"times_s": good["times_s"][:-1]},
        {"times_s": good["times_s"] * 1e12},
        {"times_s": good["times_s"] * 0},
    ):
        server._responder.answer = lambda _, change=change: good | change
        with pytest.raises(RobotError, match="sent no `tool_actions`"):
            client.plan(GOOD["state"], GOOD["images"])


def test_a_failing_policy_gives_no_commands_and_no_traceback(client, drift):
    for drift.spoil, message in ((np.nan, "not finite"), ("bug", "its log has the cause")):
        with pytest.raises(RobotError, match=message):
            client.infer(GOOD)
    drift.spoil = 0
    assert np.isfinite(client.infer(GOOD)["actions"]).all()


@pytest.mark.parametrize("key", [None, "", "short"])
@pytest.mark.parametrize("host", ["0.0.0.0", "", "::", "192.0.2.1", "gpu-box"])
def test_a_host_off_loopback_needs_a_key(host, key):
    with pytest.raises(UsageError, match="EGOVERSE_POLICY_KEY"):
        check_host(host, key)


def test_serve_refuses_before_it_opens_a_socket(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it listened"))
    assert "EGOVERSE_POLICY_KEY" in cli("serve", tmp_path, "--host", "0.0.0.0", status=1).stderr
    with pytest.raises(UsageError, match="EGOVERSE_POLICY_KEY"):
        PolicyServer(RobotPolicy(Drift(), CONFIG), "0.0.0.0")


def test_a_key_is_checked_and_health_needs_none(drift, monkeypatch):
    with PolicyServer(RobotPolicy(drift, CONFIG), port=0, key=KEY) as server:
        for key in (None, KEY + "!"):
            with pytest.raises(RobotError, match="set EGOVERSE_POLICY_KEY"):
                RemotePolicy(server.url, KINEMATICS, key, timeout_s=60)
        monkeypatch.setenv("EGOVERSE_POLICY_KEY", KEY)
        with RemotePolicy(server.url, KINEMATICS, timeout_s=60) as client:
            assert client.cameras == ("front_1",)
        health = http.client.HTTPConnection(server.url.removeprefix("ws://"))
        health.request("GET", "/healthz")
        assert health.getresponse().read() == b"OK\n"
        with pytest.raises(UsageError, match="cannot listen"):
            PolicyServer(RobotPolicy(drift, CONFIG), port=health.port)


def test_a_web_page_cannot_connect(server):
    with pytest.raises(InvalidStatus, match="403"), connect(server.url, origin="null", proxy=None):
        pass


def test_the_client_gets_the_plan_that_the_policy_gives_in_process(client, drift):
    remote = client.plan(KINEMATICS.home, GOOD["images"])
    assert np.array_equal(drift.images["front_1"], pictures.resize(PICTURE, 16))
    local = RobotPolicy(drift, CONFIG).plan(KINEMATICS.home, GOOD["images"])
    ends = [poses.to_matrix(chunk.poses[[0, -1]]) for chunk in (remote, local)]
    assert np.allclose(*ends, atol=1e-5) and remote.times_s[-1] == local.times_s[-1] == 1.5


@pytest.mark.parametrize(
    ("config", "message"),
    [(load_robot("a"), "calibration"), (load_robot("b"), "config"), (load_robot("c"), "joints")],
)
def test_the_client_refuses_a_server_of_another_robot(server, config, message):
    with pytest.raises(UsageError, match=message):
        RemotePolicy(server.url, Kinematics(config), timeout_s=60)


def test_a_lost_connection_stops_the_robot_in_mid_chunk(server, client):
    robot, source = IdealRobot(CONFIG), ChunkFollower(client, 30, replan_s=10)

    def step_the_server():
        if len(robot.sent) == 1:
            client._answer.result()
        if len(robot.sent) == 10:
            server.close()

    with pytest.raises(RobotError, match="lost the policy server"):
        run_loop(robot, source, 5, until=step_the_server)
    assert len(robot.sent) == 10 and not np.array_equal(*robot.sent[-2:])


def test_a_silent_server_never_blocks_the_loop_and_counts_as_lost(client, drift):
    robot = PatientRobot(CONFIG)
    drift.gate.clear()
    client.timeout_s = 0.5
    try:
        with pytest.raises(RobotError, match=r"lost the policy server.*no answer in 0\.5 s"):
            run_loop(robot, ChunkFollower(client, 30))
        drift.gate.set()
        with pytest.raises(RobotError, match="lost the policy server"):  # and not the late answer
            client.infer(GOOD)
    finally:
        drift.gate.set()
    assert robot.sent and not np.ptp(robot.sent, axis=0).any()


def test_a_connection_that_takes_no_more_bytes_counts_as_lost(server):
    """A relay passes the greeting on and then nothing, as with a pulled cable."""
    with (
        socket.create_server(("127.0.0.1", 0)) as relay,
        socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2]))) as far,
        ThreadPoolExecutor(1) as pool,
    ):
        url = f"127.0.0.1:{relay.getsockname()[1]}"
        opening = pool.submit(RemotePolicy, url, KINEMATICS, timeout_s=60)
        with relay.accept()[0] as near:
            far.sendall(near.recv(1 << 16))
            far.settimeout(0.05)
            while not opening.done():
                with suppress(TimeoutError):
                    near.sendall(far.recv(1 << 16))
            client = opening.result()
            client.timeout_s = 0.3
            asking = pool.submit(client.infer, {"large": np.zeros(32 << 20, np.uint8)})
            with pytest.raises(RobotError, match="lost the policy server"):
                asking.result(60)
            client.__exit__()


def test_check_and_run_from_the_command_line(cli, server, tmp_path, monkeypatch):
    def ask_and_wait(client, observation, ask=RemotePolicy.request):
        """The robot's clock stands still meanwhile, so no load makes a chunk late."""
        ask(client, observation)
        client._answer.result()

    monkeypatch.setattr(RemotePolicy, "request", ask_and_wait)
    file = write_config(tmp_path / "robot.yaml", CONFIG, IdealRobot)
    args = "robot", "check", file, "--server", server.url, "--out", tmp_path / "seen.jpg"
    assert "policy's latency" in cli(*args, status=1).stdout

    args = "robot", "run", file, "--server", server.url, "--seconds", 6, "--out", tmp_path
    episode = open_episode(Path(cli(*args).stdout.strip()))
    assert episode.metadata.is_eval and len(episode) == 180
    assert np.diff(episode["left.cmd_ee_pose"][[0, -1], 1]) < -0.005

    server.close()
    assert "cannot reach" in cli(*args, status=1).stderr
