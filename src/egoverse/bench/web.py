"""The web app on a catalog of a million rows: its pages in Chromium, and many clients at once."""

import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from urllib.parse import urlencode

import numpy as np

from egoverse.bench import catalog
from egoverse.bench.measure import Figure, wall_seconds
from egoverse.bench.servers import Postgres
from egoverse.db import EgoDB, access, add, records
from egoverse.db.client import Client
from egoverse.episode import EpisodeWriter, Metadata, pictures
from egoverse.errors import UsageError
from egoverse.extras import needs_extra
from egoverse.geometry import cameras, poses

CLIENTS = 20
LONG = "five-minutes"
LISTS: tuple[dict[str, str], ...] = (
    {},
    {"lab": "microagi"},
    {"lab": "mecka"},
    {"task": "task_{n}", "where": "lab=microagi,rl2"},
    {"operator": "op_{n}"},
    {"scene": "scene_{n}"},
    {"embodiment": "human", "where": "num_frames=300..1500"},
    {"where": "left_tracked>=0.9"},
    {"search": "fold"},
    {"annotation": "pick up cup {n}"},
)
"""Each visit draws its own `n`, so that a search is seldom one that the server remembers."""
OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
"""Chromium's arguments, which keep it on this machine."""
_NOTE_TIME = """
window.noted = {};
new MutationObserver(() => {
  for (const target of %s) if (document.querySelector(target)) noted[target] ??= performance.now();
}).observe(document, {subtree: true, childList: true, attributes: true});
"""
_PAGES = {
    "/": {"browse page usable": ".card", "browse page, every count": "aside:not(:has(.skeleton))"},
    f"/episodes/{LONG}": {
        "first frame of five minutes": ".picture[data-frame]",
        "its overlay": ".overlay",
    },
}


def find_chromium() -> str | None:
    return shutil.which("chromium") or shutil.which("chromium-browser")


def run(rows: int, postgres: bool, seconds: float) -> Iterator[Figure]:
    if not find_chromium() or (postgres and not Postgres.find()):
        raise UsageError("this needs chromium on the PATH and, for --postgres, PostgreSQL")
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="egoverse-")))
        database = stack.enter_context(Postgres()).new_database() if postgres else ""
        with closing(EgoDB(home, database=database)) as db:
            token = prepare(db, rows)
        yield from measure(home, database, token, seconds)


def prepare(db: EgoDB, rows: int) -> str:
    """Returns the token of a user whose labs hold nine rows in ten, so that rights cost time."""
    catalog.fill(db, rows)
    add(_long_episode(db.home / f"{LONG}.zarr"), db)
    for lab in ("microagi", "mecka", "rl2"):
        access.set_role(db, access.OWNER, "reader", lab, "viewer")
    return access.issue_token(db, access.OWNER, "reader")["token"]


def measure(home: Path, database: str, token: str, seconds: float) -> Iterator[Figure]:
    start = time.perf_counter()
    with _server(home, database) as url:
        yield Figure("starting the server", time.perf_counter() - start, "s")
        client = Client(url, token)
        client.call("/api/me")
        for pause_s in (0, 0.5):
            yield _time_lists(client, seconds, pause_s)
        yield from _time_pages(url, token)
        dashboard = partial(wall_seconds, lambda: client.call("/api/dashboard"))
        yield Figure("the first dashboard", 1e3 * dashboard(), "ms")
        with closing(EgoDB(home, database=database)) as db:
            db.catalog.write(partial(records.update, episode_id=LONG, scene="elsewhere"))
        yield Figure("the dashboard after an edit", 1e3 * dashboard(), "ms")


def _time_lists(client: Client, seconds: float, pause_s: float) -> Figure:
    with ThreadPoolExecutor(CLIENTS) as pool:
        ask = partial(_keep_asking, client, time.monotonic() + seconds, pause_s)
        times = 1e3 * np.concatenate(list(pool.map(ask, range(CLIENTS))))
    name = f"95% of lists, {CLIENTS} clients pausing {pause_s:g} s"
    note = f"median {np.median(times):.0f} ms, of {len(times):,} requests"
    return Figure(name, float(np.quantile(times, 0.95)), "ms", note)


def _keep_asking(client: Client, until: float, pause_s: float, seed: int) -> list[float]:
    """The first three pages of one list after another, with pauses of this mean."""
    rng, times = random.Random(seed), []
    while time.monotonic() < until:
        n, after = rng.randrange(240), ""
        filters = {key: value.format(n=n) for key, value in rng.choice(LISTS).items()}
        for _ in range(3):
            time.sleep(rng.uniform(0, 2 * pause_s))
            start = time.perf_counter()
            after = client.call(
                f"/api/episodes?{urlencode({**filters, 'limit': 36, 'after': after})}"
            )["next"]
            times.append(time.perf_counter() - start)
    return times


def _time_pages(url: str, token: str) -> Iterator[Figure]:
    """Three visits to each, with an empty browser cache, timed by the browser."""
    with needs_extra("dev"):
        from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium(), args=OFFLINE)
        for path, marks in _PAGES.items():
            visits = []
            for _ in range(3):
                with browser.new_context(base_url=url) as context:
                    context.request.post("/api/login", data={"token": token})
                    page = context.new_page()
                    page.add_init_script(_NOTE_TIME % list(marks.values()))
                    page.goto(path)
                    page.wait_for_function(
                        f"() => Object.keys(noted).length === {len(marks)}", timeout=0
                    )
                    visits.append(page.evaluate("noted"))
            for name, target in marks.items():
                times = [visit[target] for visit in visits]
                yield Figure(name, median(times), "ms", f"the first visit: {times[0]:.0f} ms")


@contextmanager
def _server(home: Path, database: str) -> Iterator[str]:
    """It has no keys, and its HOME hides any, so the rows' made-up bucket is never asked."""
    command = [sys.executable, "-m", "egoverse", "web", "--port", "0", "--no-worker"]
    names = {"PATH": os.environ["PATH"], "HOME": str(home), "EGOVERSE_HOME": str(home)}
    with subprocess.Popen(
        command, env={**names, "EGOVERSE_DB": database}, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            assert process.stdout
            yield process.stdout.readline().partition("/login")[0]
        finally:
            process.send_signal(signal.SIGINT)


def _long_episode(path: Path) -> Path:
    """9,000 frames of 640 x 480 with two hands. One picture repeats, to save making them."""
    frames, rng = 9000, np.random.default_rng(0)
    jpeg = pictures.encode(rng.integers(60, 200, (60, 80, 3), np.uint8).repeat(8, 0).repeat(8, 1))
    sway = 0.05 * np.sin(np.arange(frames)[:, None] / (20, 30, 40))
    still, K = np.tile(poses.IDENTITY[3:], (frames, 1)), cameras.pinhole(266, 266, 320, 240)
    with EpisodeWriter(
        path, "human_bimanual", 30, Metadata(lab="rl2"), {"front_1": K}, preview=False
    ) as out:
        out.add_rows("obs_head_pose", poses.join(0.1 * sway, still))
        for side, x in (("left", -0.15), ("right", 0.15)):
            palm = sway + np.array([x, 0.1, 0.45])
            points = palm[:, None] + rng.uniform(-0.05, 0.05, (21, 3))
            out.add_rows(f"{side}.obs_ee_pose", poses.join(palm, still))
            out.add_rows(f"{side}.obs_keypoints", points.reshape(frames, 63))
        for _ in range(frames):
            out.add_frame({"images.front_1": jpeg})
    return path
