"""Tiny recordings and registries, and checks that share no code with the product."""

import csv
import os
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np

from egoverse.db import select
from egoverse.db.egodb import CATALOG_ID
from egoverse.db.ledger import LEDGER
from egoverse.db.registry import import_registry
from tests.conftest import require
from tests.factories import make_episode, picture

FRAMES = 12
RESULT = {
    **dict.fromkeys(("task", "protocol", "robot", "method", "domain", "scene"), "é"),
    **dict.fromkeys(("rollout", "planned", "method_rank", "start", "possible"), 1),
    "metric": "success_rate",
    "objects": ["cup"],
    "stages": {"lifted": 1},
    "success": True,
}


def make_zarr(path, seed=0, **options):
    return make_episode(path, **{"frames": FRAMES, "seed": seed, **options})


def make_demo(path, seed=0):
    """A raw recording in the Eva robot's HDF5 layout."""
    path.parent.mkdir(parents=True, exist_ok=True)
    rng, times = np.random.default_rng(seed), np.arange(FRAMES)[:, None] / 30
    rows = (0.4 + 0.1 * np.sin(times * rng.uniform(1, 3, 14) + rng.uniform(0, 6, 14))).astype("f4")
    with h5py.File(path, "w") as file:
        file["observations/images/front_img_1"] = [picture(n, seed=seed) for n in range(FRAMES)]
        for name in (
            "observations/joints",
            "observations/eepose",
            "actions/joints",
            "actions/eepose",
        ):
            file[name] = rows
    return path


def make_bad_demo(path):
    """It is recognised and stored, but cannot be converted."""
    with h5py.File(make_demo(path, 999), "r+") as file:
        del file["observations/images/front_img_1"]
        file["observations/images/front_img_1"] = np.full((FRAMES, 500), 7, np.uint8)
    return path


def write_registry(path, rows):
    defaults = {"operator": "", "lab": "rl2", "task": "fold", "embodiment": "human_bimanual"}
    rows = [
        {
            "episode_hash": f"e{n:04d}",
            **defaults,
            "num_frames": 300,
            "zarr_processed_path": f"s3://elsewhere/e{n:04d}.zarr",
            **row,
        }
        for n, row in enumerate(rows)
    ]
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list({name: 0 for row in rows for name in row}))
        writer.writeheader()
        writer.writerows(rows)
    return path


def fill(db, rows):
    """Catalog rows without files."""
    db.home.mkdir(exist_ok=True)
    report = import_registry(str(write_registry(db.home / "rows.csv", rows)), db)
    assert not report.refused
    return report


def ids(selection):
    return selection.column("episode_hash").tolist()


def tree(folder):
    return {
        str(p.relative_to(folder)): p.read_bytes() for p in Path(folder).rglob("*") if p.is_file()
    }


def stored_tree(db, key):
    store = db.stores.own
    return {m["path"].removeprefix(f"{key}/"): store.get(m["path"]) for m in store.list(key)}


def keys(db, prefix=""):
    """Without the catalog's id and the ledger."""
    found = (meta["path"] for meta in db.stores.own.list(prefix))
    return sorted(key for key in found if not key.startswith((CATALOG_ID, LEDGER)))


def assert_readable(source):
    """Every array and picture of every episode that a reader would be given."""
    selection = select(source)
    for episode in map(selection.open, range(len(selection))):
        assert all(episode.valid(key).any() for key in episode.keys)
        assert [episode.image(n).shape for n in range(FRAMES)] == [(48, 64, 3)] * FRAMES


def rerun_unshared(request, flag, first="true"):
    """Run this test again in a namespace of its own. False when this is that run."""
    if os.environ.get("TEST_IS_UNSHARED"):
        return False
    user = [] if os.geteuid() == 0 else ["--map-current-user", "--keep-caps"]
    enter = ["unshare", *user, flag, "bash", "-c", f'{first} && exec "$@"', "_"]
    can = shutil.which("unshare") and subprocess.run([*enter, "true"]).returncode == 0
    require(can, f"cannot enter a namespace with unshare {flag}")
    pytest = [sys.executable, "-m", "pytest", "-qrs", "-p", "no:cacheprovider", request.node.nodeid]
    inner = {**os.environ, "TEST_IS_UNSHARED": "1"}
    run = subprocess.run(
        [*enter, *pytest], env=inner, cwd=request.config.rootpath, capture_output=True, text=True
    )
    for line in run.stdout.splitlines():
        require(not line.startswith("SKIPPED"), line.partition(": ")[2])
    assert run.returncode == 0 and "1 passed" in run.stdout, run.stdout[-6000:] + run.stderr[-2000:]
    return True
