"""Damaged copies of a small recording in every format, each read in a process with tight limits.

`python -m tests.damage FOLDER SEEDS [SOURCE...]` prints what became of each, as lines of JSON.
The tests use a few seeds; use hundreds after changing a reader.
"""

import hashlib
import json
import os
import re
import resource
import shutil
import signal
import sys
import traceback
import warnings
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet  # noqa: F401 - imported once, before any fork

from egoverse import formats
from egoverse.bench.recordings import Maker
from egoverse.episode import Span, open_episode
from egoverse.episode.quality import assess
from egoverse.episode.summary import summarize
from egoverse.errors import DataError, EgoVerseError
from egoverse.formats.lerobot_export import export_lerobot
from tests.clips import numbered, write_clip, write_csv
from tests.conftest import SAMPLES
from tests.factories import make_episode, signals
from tests.hostile import HOSTILE
from tests.published import write_published

FRAMES = 8
CPU_S, MEMORY = 20, 1 << 30
SPANS = [Span("fold", 0, 5), Span("lift", 2, 8)]
TOKENS = [b"0", b"-1", b"1e999", b"1e-300", b"9" * 12, b"9" * 400, b"null", b"true", b"[]", b"{}"]
TOKENS += [b'""', b'"x"', b"NaN", b"0.5", b'"\\ud83d"', b"[" * 600 + b"]" * 600]


def maker(folder):
    episode = open_episode(make_episode(folder / ".source.zarr", frames=FRAMES, spans=SPANS))
    return episode, Maker(episode, [numbered(n) for n in range(FRAMES)], FRAMES)


def human(folder):
    def lose(values):
        values["left.obs_ee_pose"][3] = np.nan

    times = np.arange(FRAMES) / 30
    make_episode(
        folder / "a.zarr", "human_left_arm", FRAMES, times=times, spans=SPANS, edit=lose, breaks=[4]
    )


def published(folder, embodiment, sharded):
    arrays = signals(embodiment, np.arange(FRAMES) / 30)
    spans = [{"text": "fold", "start_idx": 0, "end_idx": 5}]
    lens = {"w": 128, "h": 96, "fl_x": 60, "fl_y": 62, "cx": 64, "cy": 48}
    write_published(
        folder / "a.zarr", embodiment, arrays, sharded=sharded, spans=spans, intrinsics=lens
    )


def tracked(folder):
    maker(folder)[1].tracked_video(folder)
    write_csv(folder / "frames.csv", "time", np.arange(FRAMES)[:, None] / 30)
    write_csv(folder / "annotations.csv", "start,end,text", [(0, 0.1, "fold"), (0.1, 0.2, "lift")])


def mecka(folder):
    episode = maker(folder)[0]
    write_clip(folder / "video.avi", FRAMES, codec="mjpeg")
    head, blank = episode["obs_head_pose"], np.zeros((FRAMES, 3))
    rows = np.c_[range(FRAMES), head[:, :3], blank, np.roll(head[:, 3:], -1, axis=1)]
    np.savetxt(folder / "egomotion.txt", rows, "%.6f")
    points = episode.keypoints("left").values
    rows = [(n, 0, joint, *points[n, joint]) for n in range(FRAMES) for joint in range(21)]
    write_csv(folder / "hands.csv", "frame,hand_index,landmark_index,world_x,world_y,world_z", rows)
    lens = {"w": 64, "h": 48, "fl_x": 30, "fl_y": 31, "cx": 32, "cy": 24}
    (folder / "episode.json").write_text(json.dumps({"id": "abc", "intrinsics": lens}))


def mapped(folder):
    maker(folder)[1].aloha(folder)
    pose = {"source": "action[0:6]", "rotation": "ypr", "scale": 0.5}
    lens = {"width": 64, "height": 48, "fx": 30, "fy": 31, "cx": 32, "cy": 24}
    mapping = {"format": "robot_hdf5", "embodiment": "ur5", "fps": 20, "bgr": True}
    mapping |= {"signals": {"left.obs_ee_pose": pose}, "intrinsics": {"front_1": lens}}
    mapping |= {"extrinsics": {"left": np.eye(4).tolist()}}
    (folder / "egoverse.yaml").write_text(json.dumps(mapping))


def lerobot(folder, version, ours):
    export_lerobot([maker(folder)[0]], folder / "set", version)
    for unread in ("README.md", "meta/stats.json", "meta/episodes_stats.jsonl"):
        (folder / "set" / unread).unlink(missing_ok=True)
    if not ours:
        (folder / "set/meta/egoverse.jsonl").unlink()


def aria(folder, name):
    for path in (SAMPLES / "aria" / name).iterdir():
        shutil.copyfile(path, folder / path.name)


SOURCES = {
    "human": human,
    "published_eva": partial(published, embodiment="eva_left_arm", sharded=True),
    "published_aria": partial(published, embodiment="aria_left_arm", sharded=False),
    "egodex": lambda folder: maker(folder)[1].egodex(folder),
    "eva": lambda folder: maker(folder)[1].eva(folder),
    "aloha": lambda folder: maker(folder)[1].aloha(folder),
    "mapped": mapped,
    "tracked": tracked,
    "mecka": mecka,
    "lerobot_v3": partial(lerobot, version="v3.0", ours=True),
    "lerobot_v2": partial(lerobot, version="v2.1", ours=False),
    "aria_gen1": partial(aria, name="gen1_with_trajectory"),
    "aria_gen2": partial(aria, name="gen2"),
}


def rewrite(change):
    return lambda path: path.write_bytes(change(path.read_bytes()))


PLAIN = {
    "empty": rewrite(lambda data: b""),
    "half": rewrite(lambda data: data[: len(data) // 2]),
    "web page": rewrite(lambda data: b"<!DOCTYPE html>\n<title>404 Not Found</title>\n"),
    "zeros": rewrite(lambda data: bytes(len(data))),
}
"""What failed downloads and copies leave."""


def mutate(data, rng):
    """Text has one value replaced by a troublesome one. Other files have some bytes changed."""
    if data.isascii():
        values = list(re.finditer(rb'-?\d[\d.e-]*|"[^"]*"(?!:)|\[[^][]*\]|\{[^{}]*\}', data))
        found = values[rng.integers(len(values))]
        return data[: found.start()] + TOKENS[rng.integers(len(TOKENS))] + data[found.end() :]
    changed = bytearray(data)
    for _ in range(rng.integers(1, 6)):
        at = int(rng.choice([1, -1]) * len(data) * rng.random() ** 3)  # headers and indexes
        changed[at] = rng.choice([0, 0x7F, 0xFF, rng.integers(256)])
    return bytes(changed)


def take(folder, out):
    """Convert, validate, inspect and export. Returns a digest of all that the episode holds."""
    found = list(formats.discover([folder]))
    for item in found:
        if isinstance(item, formats.Unreadable):
            assert not item.reason.startswith("unexpected"), item.reason
            raise DataError(f"{item.path.name}: {item.reason}")
    path = found[0].root
    if found[0].format != formats.ZARR:
        if formats.waits_for(found[0]):
            raise DataError("it waits for MPS")
        formats.convert(found[0], path := out / "a.zarr")
    episode = open_episode(path)
    report = assess(episode)
    json.dumps(asdict(report), allow_nan=False)
    if faults := [f.message for f in report.findings if f.check == "format" and report.rejected]:
        raise DataError(faults[0])
    summary = summarize(episode) | {"location": ""}
    digest = hashlib.sha256(json.dumps(summary, allow_nan=False).encode())
    for part in (*map(episode.__getitem__, episode.keys), *map(episode.jpeg, range(len(episode)))):
        digest.update(bytes(part))
    if found[0].format == formats.ZARR:
        export_lerobot([episode], out / "export")
    return digest.hexdigest()


def confined(work):
    """How `work` ends in a child process: `read`, `refused` or `crashed`, and with what."""
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (used + 4 * MEMORY,) * 2)
            resource.setrlimit(resource.RLIMIT_CPU, (CPU_S,) * 2)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            signal.alarm(12 * CPU_S)
            outcome = "read", work()
        except EgoVerseError as error:
            outcome = "refused", str(error)
        except BaseException:  # noqa: BLE001 - it is reported
            outcome = "crashed", traceback.format_exc(-3)
        os.write(writing, json.dumps(outcome).encode())
        os._exit(0)
    os.close(writing)
    with os.fdopen(reading) as pipe:
        said = pipe.read()
    _, status, usage = os.wait4(child, 0)
    if status or 1024 * usage.ru_maxrss > MEMORY:
        return "crashed", f"status {status}, {usage.ru_maxrss >> 10} MB, {usage.ru_utime:.0f} s"
    return tuple(json.loads(said))


def cases(source, folder, seeds):
    """The name, the file and the damage of each."""
    names = (path.relative_to(folder) for path in sorted(folder.rglob("*")) if path.is_file())
    files = [str(name) for name in names if not name.parts[0].startswith(".")]
    alike = {"a.zarr/" + key for key in ("left.obs_wrist_pose", "left.cmd_ee_pose", "left.obs_k")}
    files = [file for file in files if not file.startswith(tuple(alike))]
    yield from ((name, file, damage) for file in files for name, damage in PLAIN.items())
    yield from ((name, *case[1:3]) for name, case in HOSTILE.items() if case[0] == source)
    weights = np.array([1 + 9 * (file == "a.zarr/zarr.json") for file in files])
    for seed in range(seeds):
        rng = np.random.default_rng(seed)
        file = str(rng.choice(files, p=weights / weights.sum()))
        yield f"seed {seed}", file, rewrite(partial(mutate, rng=rng))


def run(root, seeds, sources, use=take, cases=cases):
    clean, copy, out = root / "clean", root / "copy", root / "out"

    def attempt(file=None, damage=None):
        for folder in (copy, out):
            shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(clean, copy, ignore=shutil.ignore_patterns(".*"))
        if damage:
            damage(copy / file)
        return confined(partial(use, copy, out))

    for source in sources:
        clean.mkdir(parents=True)
        assert confined(partial(SOURCES[source], clean)) == ("read", None)
        whole = attempt()
        assert whole[0] == "read", whole
        for name, file, damage in cases(source, clean, seeds):
            end, said = outcome = attempt(file, damage)
            end = "same" if outcome == whole else end
            print(json.dumps([source, name, file, end, said]), flush=True)
        shutil.rmtree(clean)


if __name__ == "__main__":
    warnings.simplefilter("error", RuntimeWarning)
    formats.sources()
    run(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3:] or SOURCES)
