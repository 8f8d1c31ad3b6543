"""Episodes as each format version wrote them. Add to these, and never write one again.

The JSON file beside each holds what its writer was given, with null for what was masked.
"""

import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from egoverse import open_episode
from egoverse.episode import check_format, keys
from tests.clips import matrices

SPECIMENS = Path(__file__).with_name("specimens")


@pytest.mark.parametrize("name", sorted(path.stem for path in SPECIMENS.glob("*.zarr")))
def test_a_specimen_reads_as_it_was_written(name):
    episode = open_episode(SPECIMENS / f"{name}.zarr")
    given = json.loads((SPECIMENS / f"{name}.json").read_text())
    assert check_format(episode) == []
    assert (episode.embodiment.name, episode.fps) == (given["embodiment"], given["fps"])
    assert json.loads(json.dumps(asdict(episode.metadata))) == given["metadata"]
    assert list(map(asdict, episode.annotations)) == given["annotations"]
    assert list(episode.breaks) == given["breaks"]
    assert_allclose(episode.times_s, given["times_s"], atol=1e-6)
    assert_allclose(episode.intrinsics(), given["intrinsics"])
    for side, T in given["extrinsics"].items():
        assert_allclose(matrices(episode.camera_pose(side).values.copy())[0], T, atol=1e-6)
    assert list(episode.cameras) == list(given["colours"])
    for camera, colours in given["colours"].items():
        found = [episode.image(frame, camera).mean(axis=(0, 1)) for frame in range(len(episode))]
        assert_allclose(found, colours, atol=2)
    assert set(episode.keys) - {keys.TIMESTAMPS} == set(given["signals"])
    for key, rows in given["signals"].items():
        expected, (values, valid) = np.array(rows, float), episode.signal(key)
        assert_array_equal(valid.ravel(), np.isfinite(expected.reshape(valid.size, -1)).all(axis=1))
        for frame in range(1, len(episode)):
            expected[frame] = np.where(np.isnan(expected[frame]), *expected[[frame - 1, frame]])
        assert_allclose(values, expected, atol=1e-6, err_msg=key)


@pytest.mark.parametrize("kind", ["human", "eva"])
def test_todays_format_has_its_specimens(kind):
    attrs = open_episode(SPECIMENS / f"{kind}-{keys.FORMAT_VERSION}.zarr").attrs
    assert attrs["egoverse"]["format"] == keys.FORMAT_VERSION
