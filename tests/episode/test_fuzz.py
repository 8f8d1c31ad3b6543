"""Our own parsers against changed bytes, with zarr-python and Pillow as the oracles."""

import io
import json
import struct

import google_crc32c
import numpy as np
import pytest
import zarr
import zstandard
from PIL import Image

from egoverse.episode import LocalFiles, open_episode, pictures
from egoverse.episode.jpeg_tags import has_location, strip_tags
from egoverse.episode.zarr_read import ZarrArray, read_item
from egoverse.errors import DataError
from tests.factories import make_episode

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.UnstableSpecificationWarning")

ROWS = 12
VALUES = [0, 1, 2, 3, 4, 6, 12, 24, -1, 0.5, True, None, "", "NaN", "big", "start", "v2", "."]
VALUES += ["int64", "uint8", "float32", "bool", ">f8", "zstd", "bytes", "gzip", [], [4], [2, 3], {}]


def change_metadata(path, rng):
    meta = json.loads(path.read_text())
    slots, pending = [], [meta]
    for node in pending:
        for key in node if isinstance(node, dict) else range(len(node)):
            slots.append((node, key))
            pending += [node[key]] * isinstance(node[key], dict | list)
    node, key = slots[rng.integers(len(slots))]
    node[key] = VALUES[rng.integers(len(VALUES))]
    path.write_text(json.dumps(meta))


def change_shard(path, chunks, rng):
    """One entry of its index, or a chunk's bytes before compression. The checksum stays true."""
    data = path.read_bytes()
    body, tail = data[: -16 * chunks - 4], data[-16 * chunks - 4 : -4]
    index, at = np.frombuffer(tail, "<u8").reshape(-1, 2).copy(), rng.integers(chunks)
    offset, length = index[at].tolist()
    if rng.random() < 0.5:
        choices = [0, 1, length + 1, 2 * length, 2**32 + length, 2**63, 2**64 - 1, len(data)]
        which = [0, 1, slice(2)][rng.integers(3)]
        index[at, which] = index[at - 1, which] if rng.random() < 0.3 else choices[rng.integers(8)]
    else:
        packed = body[offset : offset + 4] == zstandard.FRAME_HEADER
        raw = bytearray((zstandard.decompress if packed else bytes)(body[offset : offset + length]))
        place = rng.integers(9)
        raw[place : place + rng.choice([0, 1, 1, 1, 4])] = bytes([rng.choice([0, 1, 2, 255])])
        stored = zstandard.compress(raw) if packed else bytes(raw)
        index[at], body = (len(body), len(stored)), body + stored
    tail = index.tobytes()
    path.write_bytes(body + tail + struct.pack("<I", google_crc32c.value(tail)))


def read_ours(folder, numeric):
    files = LocalFiles(str(folder))
    array = ZarrArray(files, "a")
    rows = array.shape[0]
    if numeric:
        return array.read(rows).astype(float).tolist()
    items = array.read_items()
    assert items == [read_item(files, "a", place) for place in array.locate(rows).tolist()]
    return items


@pytest.mark.parametrize("numeric", [True, False])
@pytest.mark.parametrize("packed", [True, False])
def test_a_changed_array_is_refused_or_read_as_zarr_python_does(
    tmp_path, numeric, packed, runs=150
):
    rng, extra = np.random.default_rng(0), (3,) * numeric
    values = (
        rng.random((ROWS, 3)) if numeric else np.array([b"%d" % n**9 for n in range(ROWS)], "O")
    )
    zarr.create_array(
        tmp_path / "a",
        shape=values.shape,
        dtype=float if numeric else zarr.dtype.VariableLengthBytes(),
        chunks=(2, *extra),
        shards=(6, *extra),
        compressors="auto" if packed else None,
    )[:] = values
    meta, shard = tmp_path / "a/zarr.json", tmp_path / ("a/c/1" + "/0" * numeric)
    whole, compared = {path: path.read_bytes() for path in (meta, shard)}, 0
    for run in range(runs):
        for path, data in whole.items():
            path.write_bytes(data)
        change_metadata(meta, rng) if run % 2 else change_shard(shard, 3, rng)
        try:
            ours = read_ours(tmp_path, numeric)
        except DataError:
            continue
        try:
            theirs = zarr.open_array(tmp_path / "a", mode="r")[:]
        except Exception:  # noqa: BLE001 - a field that we do not need, or else nothing is changed
            theirs = values[: len(ours)]
        np.testing.assert_equal(ours, (theirs.astype(float) if numeric else theirs).tolist())
        compared += 1
    assert compared > runs / 20


def test_no_changed_byte_of_our_own_arrays_gives_another_value(tmp_path):
    path = make_episode(tmp_path / "a.zarr", "human_left_arm", frames=2)

    def read():
        episode = open_episode(path)
        return episode["obs_head_pose"].tolist(), episode.jpeg(0), episode.jpeg(1)

    expected, refused = read(), 0
    for file in (path / "obs_head_pose/c/0/0", path / "images.front_1/c/0"):
        whole = file.read_bytes()
        for at in range(0, len(whole), 5):
            file.write_bytes(whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :])
            try:
                assert read() == expected
            except DataError:
                refused += 1
        file.write_bytes(whole)
    assert refused > 400


def segment(marker, body):
    return bytes([0xFF, marker]) + struct.pack(">H", len(body) + 2) + body


def saved(**options):
    file, rgb = io.BytesIO(), np.random.default_rng(0).integers(256, size=(32, 48, 3), dtype="u1")
    Image.fromarray(rgb).save(file, "JPEG", **options)
    return file.getvalue()


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 1}])
def test_a_place_is_found_and_removed_wherever_a_decoder_allows_it(options):
    exif = Image.Exif()
    exif.get_ifd(0x8825)[2] = (33.0, 46.0, 32.0)
    jpeg, tag = saved(**options), segment(0xE1, exif.tobytes())
    assert not has_location(jpeg)
    for at in (2, jpeg.rindex(b"\xff\xda"), len(jpeg) - 2, len(jpeg)):
        tagged = jpeg[:at] + tag + jpeg[at:]
        assert np.array_equal(pictures.decode(tagged), pictures.decode(jpeg))
        assert has_location(tagged)
        assert strip_tags(tagged) == jpeg


def test_a_changed_jpeg_is_refused_or_keeps_its_pixels_without_its_tags(runs=1500):
    rng, decoded = np.random.default_rng(0), 0
    wholes = [saved(comment="a", progressive=bool(n), exif=b"Exif\0\0II*\0\x08") for n in (0, 1)]
    for run in range(runs):
        jpeg = bytearray(wholes[run % 2])
        for at in (len(jpeg) * rng.random(rng.integers(1, 3)) ** 3).astype(int):
            jpeg[at] = rng.choice([0, 0xFF, 0xD8, 0xD9, 0xE1, rng.integers(256)])
        try:
            has_location(jpeg := bytes(jpeg))
            stripped, rgb = strip_tags(jpeg), pictures.decode(jpeg)
        except DataError:
            continue
        assert np.array_equal(pictures.decode(stripped), rgb)
        decoded += 1
    assert decoded > runs / 10
