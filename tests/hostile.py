"""Files that are well formed but declare too much, or the wrong thing, and their refusals."""

import json
import os
import struct
import zlib

import google_crc32c
import h5py
import numpy as np
import pyarrow
import zstandard
from pyarrow import parquet

from egoverse.episode import pictures
from tests.clips import numbered

ROOT, JPEGS = "a.zarr/zarr.json", "a.zarr/images.front_1/c/0"
SPANS, HEAD = "a.zarr/annotations/c/0", "a.zarr/obs_head_pose/c/0/0"
FRONT, NOTES = "observations/images/front_img_1", "set/meta/egoverse.jsonl"
TABLE = "set/data/chunk-000/episode_000000.parquet"
JPEG = pictures.encode(numbered(0))
HUGE_JPEG = JPEG.replace(struct.pack(">HH", 48, 64), struct.pack(">HH", 60_000, 60_000), 1)
MERGES = "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(40))


def replace(old, new):
    def damage(path):
        path.write_text(path.read_text().replace(old, new))

    return damage


def write(text):
    return lambda path: path.write_text(text)


def attributes(**changes):
    def damage(path):
        group = json.loads(path.read_text())
        path.write_text(json.dumps(group | {"attributes": group["attributes"] | changes}))

    return damage


def longer(frames):
    """Every array and the episode declare so many frames."""

    def damage(path):
        attributes(total_frames=frames)(path)
        for array in set(path.parent.glob("*/zarr.json")) - {path.parent / "annotations/zarr.json"}:
            meta = json.loads(array.read_text())
            array.write_text(json.dumps(meta | {"shape": [frames, *meta["shape"][1:]]}))

    return damage


def shard(raw, chunks=1, entry=None):
    """Each chunk is `raw()`, and the index has a true checksum."""

    def damage(path):
        stored = zstandard.compress(raw())
        index = struct.pack("<QQ", *entry or (0, len(stored))) * chunks
        path.write_bytes(stored + index + struct.pack("<I", google_crc32c.value(index)))

    return damage


def items(*texts):
    return lambda: (
        struct.pack("<I", len(texts))
        + b"".join(struct.pack("<I", len(text)) + text for text in texts)
    )


def empty_items(count):
    return lambda: struct.pack("<I", count) + bytes(4 * count)


def pipe(path):
    path.unlink()
    os.mkfifo(path)


def dataset(name, change=None, **options):
    """Replaces a dataset; `change` gets its old values."""

    def damage(path):
        with h5py.File(path, "a") as file:
            old = file.pop(name)[:]
            file.create_dataset(name, data=change and change(old), **options)

    return damage


def half_written(path):
    with h5py.File(path, "a") as file:
        old = file.pop(FRONT)[:]
        file.create_dataset(FRONT, old.shape, old.dtype, chunks=(1, *old.shape[1:]))[:4] = old[:4]


def garble_a_layout(path):
    """One letter of a stream's description, after which the VRS library asks for 3 GB."""
    data = path.read_bytes()
    path.write_bytes(data[:6221] + b"\x92" + data[6222:])


def link_loop(path):
    with h5py.File(path, "a") as file:
        del file[FRONT]
        file[FRONT] = h5py.SoftLink(f"/{FRONT}")


def encoded(picture):
    rows = np.tile(np.frombuffer(picture, np.uint8), (8, 1))
    return dataset("observations/images/cam_high", lambda _: rows)


def png(side):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = chunk(b"IHDR" + struct.pack(">IIBBBBB", side, side, 1, 0, 0, 0, 0))
    rows = chunk(b"IDAT" + zlib.compress(bytes((side // 8 + 1) * side), 1))
    return b"\x89PNG\r\n\x1a\n" + header + rows + chunk(b"IEND")


def column(name, values):
    def damage(path):
        table = parquet.ParquetFile(path).read(use_threads=False)
        at = table.column_names.index(name)
        parquet.write_table(table.set_column(at, name, pyarrow.array(values)), path)

    return damage


def cut_in_a_row(path):
    path.write_text(path.read_text().rsplit(",", 2)[0][:-4])


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


HOSTILE = {
    # The source, its file, the damage, and what the refusal says.
    "a newer format": ("human", ROOT, attributes(egoverse={"format": 2}, total_frames=0), "newer"),
    "no version": ("human", ROOT, attributes(egoverse={}), "not a format version"),
    "true frames": ("human", ROOT, attributes(total_frames=True), "total_frames"),
    "no rate": ("human", ROOT, attributes(fps=1e-300), "fps is"),
    "nesting": ("human", ROOT, attributes(egoverse={"format": 1, "a": nested(600)}), "nested"),
    "a huge size": ("human", ROOT, replace("[48, 64, 3]", "[90000, 90000, 3]"), "90000"),
    "huge attributes": ("human", ROOT, lambda path: os.truncate(path, 2**33), "zarr.json.*MiB"),
    "a huge shard": ("human", HEAD, lambda path: os.truncate(path, 2**33), "c/0/0.*MiB"),
    "a pipe": ("human", HEAD, pipe, "c/0/0 is not a file"),
    "a lost chunk": ("human", HEAD, shard(bytes, entry=(2**64 - 1,) * 2), "lost"),
    "a chunk that expands": ("human", HEAD, shard(lambda: bytes(10**7)), "declares more"),
    "empty pictures": ("human", JPEGS, shard(empty_items(15_000_000), 100), "entries"),
    "empty spans": ("human", SPANS, shard(empty_items(15_000_000)), "entries"),
    "a huge picture": ("human", JPEGS, shard(items(HUGE_JPEG), 100), "60000 x 60000"),
    "a cut picture": ("human", JPEGS, shard(items(JPEG[:-20]), 100), "cannot be decoded"),
    "a PNG": ("human", JPEGS, shard(items(png(64)), 100), "not a JPEG"),
    "a deep span": ("human", SPANS, shard(items(*[b"[" * 9000] * 2)), "not text with"),
    "frames without files": ("published_aria", ROOT, longer(4_000_000), "missing"),
    "frames without shards": ("published_eva", ROOT, longer(10_000_000), "missing"),
    "unwritten poses": (
        "egodex",
        "0.hdf5",
        dataset("transforms/camera", shape=(8, 4, 4), dtype="f4"),
        "never written",
    ),
    "scaled poses": (
        "egodex",
        "0.hdf5",
        dataset("transforms/camera", lambda old: old * np.float32([3, 3, 3, 1])),
        "not a rigid",
    ),
    "unwritten pictures": ("eva", "demo_0.hdf5", half_written, "never written"),
    "a garbled layout": ("aria_gen2", "recording.vrs", garble_a_layout, "recording.vrs"),
    "a loop of links": ("eva", "demo_0.hdf5", link_loop, "demo_0.hdf5"),
    "words for joints": (
        "eva",
        "demo_0.hdf5",
        dataset("actions/joints", lambda old: old.astype("S4")),
        "not numbers",
    ),
    "wide joints": (
        "eva",
        "demo_0.hdf5",
        dataset("actions/joints", lambda _: np.zeros((8, 10**6), "u1"), compression="gzip"),
        "too large",
    ),
    "numbers for pictures": (
        "eva",
        "demo_0.hdf5",
        dataset(FRONT, lambda _: np.full(8, 10**12)),
        "neither a JPEG nor a PNG",
    ),
    "pictures of nothing": ("eva", "demo_0.hdf5", dataset(FRONT, lambda x: x[:, :0]), "empty"),
    "a strip": (
        "eva",
        "demo_0.hdf5",
        dataset(FRONT, lambda _: np.zeros((8, 70_000, 2, 3), "u1")),
        "70000",
    ),
    "a PNG that expands": ("aloha", "episode_0.hdf5", encoded(png(24_000)), "24000 x 24000"),
    "a huge JPEG": ("mapped", "episode_0.hdf5", encoded(HUGE_JPEG), "60000 x 60000"),
    "a cut JPEG": ("mapped", "episode_0.hdf5", encoded(JPEG[:-20] + bytes(99)), "frame 0"),
    "merges": ("mapped", "egoverse.yaml", write("a0: &a0 {b: 1}\n" + MERGES), "expands"),
    "a deep list": ("mapped", "egoverse.yaml", write("a: " + "[" * 200 + "]" * 200), "nested"),
    "an empty number": ("tracked", "calibration.yaml", write("a: !!float"), "not valid YAML"),
    "a cut row": ("tracked", "poses.csv", cut_in_a_row, "poses.csv, line 9.*truncated"),
    "commas": ("tracked", "frames.csv", write("time" + "," * 10**6 + "\n0" * 10**5), "columns"),
    "a timecode": ("tracked", "annotations.csv", write("start,end\n0,0:0:0:1\n"), "0:0:0:1"),
    "newer notes": ("lerobot_v3", NOTES, replace('"format": 1', '"format": 2'), "newer"),
    "odd notes": ("lerobot_v3", NOTES, replace('"extra": {}', '"extra": 5'), "extra"),
    "ragged rows": ("lerobot_v2", TABLE, column("action", [[1.0] * 7, [2.0] * 9] * 4), "differ"),
    "null rows": ("lerobot_v2", TABLE, column("action", [[1.0] * 8] * 7 + [None]), "differ"),
    "long rows": ("lerobot_v2", TABLE, column("action", [[0] * 20_000] * 8), "too large"),
    "no times": ("lerobot_v2", TABLE, column("timestamp", [np.nan] * 8), "times"),
}
