"""Damaged videos, calibrations, IMU tables and models, each read in a process with tight limits.

`python -m tests.tracking.test_damaged FOLDER SEEDS` prints what became of each. Use a hundred seeds
after changing a reader.
"""

import json
import os
import shutil
import struct
import subprocess
import sys
import zipfile
from functools import partial
from pathlib import Path

import numpy as np

from egoverse import formats
from egoverse.bench import takes
from egoverse.bench.room import Room
from egoverse.formats import tracked
from egoverse.tracking import detector, models, rehearsal, tracker  # noqa: F401 - before any fork
from egoverse.tracking.optics import Optics
from tests.clips import write_clip
from tests.damage import PLAIN, confined, mutate, rewrite
from tests.installed import ROOT

LENS = "width: 200\nheight: 120\nfx: 90\nfy: 90\ncx: 100\ncy: 60\ndistortion: [0.01, 0, 0, 0]\n"
VIDEO, CALIBRATION, CHAIN = "phone/clip.mp4", "phone/calibration.yaml", "rig/camchain.yaml"
TASK, PALM = "models/hand_landmarker.task", f"models/{models.PALM.names[1]}"


def declare(box, offset, value):
    def change(data):
        at = data.rindex(box) + 4 + offset
        return data[:at] + struct.pack(">I", value) + data[at + 4 :]

    return rewrite(change)


def swap(old, new):
    return rewrite(lambda data: data.replace(old.encode(), new.encode()))


def film(frames, size=(200, 120), times=None):
    return lambda path: write_clip(path, frames, size=size, times=times)


def zipped(content):
    def write(path):
        path.with_name(models.PALM.names[1]).unlink()
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(models.PALM.names[0], content())

    return write


def spoilt_zip(path):
    zipped(lambda: bytes(range(256)) * 99)(path)
    rewrite(lambda data: data[:60] + b"\xff" * 20 + data[80:])(path)


REFUSED = {
    "four billion frames": (VIDEO, declare(b"stsz", 8, 2**32 - 1), "clip.mp4"),
    "a frame of 2 GB": (VIDEO, declare(b"stsz", 12, 2**31 - 1), "clip.mp4"),
    "one frame": (VIDEO, film(1), "single picture"),
    "a thumbnail": (VIDEO, film(9, (40, 24)), "too small"),
    "another shape": (VIDEO, film(9, (120, 200)), "calibration is for"),
    "a frame an hour": (VIDEO, film(9, times=3600 * np.arange(9)), "frames a second"),
    "millimetres": (CALIBRATION, swap("90", "2.2"), "calibration.yaml: a focal length of 2.2"),
    "a wild sample": (
        "rig/imu.csv",
        swap("\n0.100000,", "\n0.100000,1e9,0,0,0,0,9.8\n0.101,"),
        "range",
    ),
    "a huge picture": (CALIBRATION, swap("200", "9" * 400), "width"),
    "a folded lens": (CALIBRATION, swap("0.01", "-1e300"), "undistorted"),
    "a huge rig picture": (CHAIN, swap("200", "9" * 400), "camchain"),
    "a huge model": (PALM, lambda path: [os.truncate(path, n) for n in (999, 2**33)], "damaged"),
    "another model": (
        PALM,
        lambda path: shutil.copy(path.with_name(models.LANDMARKS.names[1]), path),
        "another network",
    ),
    "a model that expands": (TASK, zipped(lambda: bytes(50 << 20)), "damaged"),
    "a spoilt archive": (TASK, spoilt_zip, "damaged"),
}


def prepare(folder):
    take = takes.Take(0.4, takes.head_path(2, 10, 0.06), Room(1))
    for name in ("phone", "rig"):
        (folder / name).mkdir(parents=True)
    take.film({folder / VIDEO: (Optics.ideal((200, 120), 90.0), np.eye(4))})
    (folder / CALIBRATION).write_text(LENS)
    take.film_stereo(folder / "rig", 200)
    shutil.copytree(os.environ[models.FOLDER_VARIABLE], folder / "models")


def use(folder, part):
    os.environ[models.FOLDER_VARIABLE] = str(folder / "models")
    if part == "models":
        return detector.MediaPipeHands().name
    tracked.track(folder / ("rig" if part == "rig" else VIDEO), folder / "out.zarr")
    return json.dumps(tracked.summary(folder / "out.zarr"), allow_nan=False)


def cases(seeds):
    files = [VIDEO, CALIBRATION, CHAIN, "rig/imu.csv", "rig/right.mp4"]
    yield from ((n, file, damage) for file in (*files, PALM) for n, damage in PLAIN.items())
    yield from ((name, *case[:2]) for name, case in REFUSED.items())
    for seed in range(seeds):
        damage = rewrite(partial(mutate, rng=np.random.default_rng(seed)))
        yield f"seed {seed}", files[seed % len(files)], damage


def test_each_is_refused_with_its_cause_or_read(networks, tmp_path):
    command = [sys.executable, "-m", "tests.tracking.test_damaged", tmp_path, "5"]
    lines = subprocess.run(command, cwd=ROOT, capture_output=True, check=True).stdout.splitlines()
    assert len(lines) == len(list(cases(5)))
    for name, file, end, said in map(json.loads, lines):
        assert end == "refused" or (end == "read" and name.startswith("seed")), (name, file, said)
        assert name not in REFUSED or REFUSED[name][2] in said, (name, said)


if __name__ == "__main__":
    clean, copy = Path(sys.argv[1], "clean"), Path(sys.argv[1], "copy")
    formats.sources()
    assert confined(partial(prepare, clean)) == ("read", None)
    for name, file, damage in cases(int(sys.argv[2])):
        damage(shutil.copytree(clean, copy) / file)
        outcome = confined(partial(use, copy, file.partition("/")[0]))
        print(json.dumps([name, file, *outcome]), flush=True)
        shutil.rmtree(copy)
