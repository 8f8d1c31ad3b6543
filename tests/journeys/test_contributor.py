"""docs/guides/contributor.md, against a server that tracks real footage."""

import json
import os
import re
import shutil
import unicodedata
from itertools import islice
from types import SimpleNamespace

import av
import h5py
import numpy as np
import pytest
from playwright.sync_api import expect

from egoverse.db import EgoDB, select
from tests.clips import write_clip
from tests.installed import install
from tests.journeys.guide import ONE_THREAD, TIME_LIMIT_S, Guide, running
from tests.tracking.conftest import model_folder, networks  # noqa: F401
from tests.web.conftest import browser, visit  # noqa: F401

pytestmark = pytest.mark.timeout(TIME_LIMIT_S)

LAB, NAME, TASK, FILE = "Zürich 实验室", "Zoë Ñandú", "dévisser le 盖子", "vidéo 视频 1.MOV"
COLOURS = {"left": [0x3C, 0xAA, 0xFF], "right": [0xFF, 0x96, 0x28]}
CENTRE_OF = """(canvas, colour) => {
    const {data, width} = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    let count = 0, x = 0, y = 0;
    for (let i = 0; i < data.length / 4; i++)
        if (data[4 * i + 3] && colour.every((value, c) => Math.abs(data[4 * i + c] - value) < 9))
            count++, (x += i % width), (y += Math.floor(i / width));
    return [x / count / width, y / count / width];
}"""


def as_on_a_mac(text):
    return unicodedata.normalize("NFD", text)


@pytest.fixture
def server(networks, cli, tmp_path):  # noqa: F811
    cli("user", "add", as_on_a_mac(NAME), "--lab", as_on_a_mac(LAB), "--role", "contributor")
    token = cli("token", "create", NAME).stdout.strip()
    command = [install(tmp_path / "server", "web", "track") / "egoverse", "web", "--port", "0"]
    with running(command, cwd=tmp_path, env=os.environ | ONE_THREAD) as process:
        yield SimpleNamespace(url=process.stdout.readline().partition("/login")[0], token=token)
    assert process.returncode == 0


def assert_hands_drawn(page, truth, frame):
    """Where the headset tracked them. Its points miss its own pictures by up to half a hand."""
    page.get_by_label("Action chunk").uncheck()
    page.evaluate(f"location.hash = 'frame={frame}'")
    expect(page.locator(".overlay")).to_have_attribute("data-frame", str(frame))
    with h5py.File(truth) as file:
        joints, K = file["transforms"], file["camera/intrinsic"][:]
        for side, colour in COLOURS.items():
            names = [n for n in joints if re.match(f"{side}(Hand|.*(Knuckle|Base|Tip))$", n)]
            world = np.array([joints[name][frame, :, 3] for name in names])
            pixels = K @ np.linalg.solve(joints["camera"][frame], world.T)[:3]
            pixels = pixels[:2] / pixels[2]
            true = pixels[:, pixels[1] < 1080].mean(axis=1) / 1920
            drawn = page.locator(".overlay").evaluate(CENTRE_OF, colour)
            assert np.linalg.norm(drawn - true) < 0.08, side  # of the picture's width


def test_a_video_from_the_command_line_and_one_from_a_phone(server, visit, samples, tmp_path):  # noqa: F811
    first, second = samples / "egodex/add_remove_lid/0.mp4", samples / "egodex/open_close/1.mp4"
    words = {"IMG_0001.MOV": f"'{as_on_a_mac(FILE)}'", "open_jar": f"'{as_on_a_mac(TASK)}'"}
    login = {"https://egodb.example.org": server.url, "ego_...": server.token}
    guide = Guide("contributor", tmp_path, {**words, **login, "Your Name": NAME})
    guide.env = {name: value for name, value in guide.env.items() if "EGOVERSE" not in name}
    guide.env["HOME"] = os.fspath(tmp_path)
    guide.shell("! python -c 'import torch' && python -c 'import egoverse'")
    shutil.copy(first, guide.folder / as_on_a_mac(FILE))

    upload = guide.block("Upload from the command line", 1)
    said = guide.shell(f"exec 2>&1\n{upload}")
    assert "1 ready" in said and re.search(r"left hand was tracked in (9\d|100)%", said)
    page = visit(server, "")
    page.goto(re.search(r"http\S+/episodes/\S+", said)[0])
    page.get_by_label("Token").fill(server.token)
    page.keyboard.press("Enter")
    assert_hands_drawn(page, first.with_suffix(".hdf5"), 10)
    expect(page.locator("dd").get_by_text("hand length")).to_be_visible()

    page.get_by_role("button", name="Add span").click()
    page.keyboard.type(as_on_a_mac("visser à fond "))  # a phone's keyboard adds the space
    page.keyboard.press("Enter")
    expect(page.get_by_text("Revision 2", exact=True)).to_be_visible()
    expect(page.locator(".span")).to_have_count(1)
    page.locator(".span").click()
    page.get_by_label("Text").fill("拧开盖子")
    page.get_by_label("Text").dispatch_event("keydown", {"key": "Enter", "isComposing": True})
    page.get_by_label("Until").fill("75")
    page.get_by_role("button", name="Save 1 change").click()
    expect(page.get_by_text("Revision 3", exact=True)).to_be_visible()
    (row,) = json.loads(guide.shell(f"{upload.splitlines()[0]}\n{guide.block('Correct a span')}"))
    assert (row["task"], row["lab"], row["revision"]) == (TASK, LAB, 3)
    assert row["segments"] == [{"label": "拧开盖子", "start_seconds": 10 / 30, "end_seconds": 2.5}]

    with av.open(second) as video:  # a moment in which the head is still
        still = [
            f.to_ndarray(width=960, height=540, format="rgb24")
            for f in islice(video.decode(video=0), 15)
        ]
    phone = visit(server, server.token, "phone")
    phone.goto("/contribute")
    for label, text in {"Task name": "open", "Demonstrator": NAME, "Scene": "厨房"}.items():
        phone.get_by_label(label).fill(text)
    phone.get_by_label("Choose a file").set_input_files(write_clip(tmp_path / "开 é.mp4", still))
    phone.get_by_label("Hand length").fill("17.2")
    phone.get_by_role("button", name="Upload").click()
    expect(phone.locator(".uploads")).to_contain_text("head turns too little", timeout=300_000)
    phone.get_by_label("Focal length").fill("368.3")
    phone.get_by_role("button", name="Upload").click()
    expect(phone.get_by_text("Ready")).to_be_visible(timeout=300_000)
    phone.get_by_role("link", name="Open the episode").first.click()
    assert_hands_drawn(phone, second.with_suffix(".hdf5"), 7)

    stored = select(EgoDB(), {"operator": NAME})
    episodes = {one.metadata.scene: one for one in map(stored.open, range(len(stored)))}
    made = {scene: one.metadata.extra["tracking"] for scene, one in episodes.items()}
    assert {
        s: (m["intrinsics"], m["hand_length_m"], m["faces_blurred"]) for s, m in made.items()
    } == {
        "kitchen": ("self_calibration", 0.178, True),
        "厨房": ("focal_length", 0.172, False),
    }
    assert [(s.text, s.start, s.end) for s in episodes["kitchen"].annotations] == [
        ("拧开盖子", 10, 75)
    ]
