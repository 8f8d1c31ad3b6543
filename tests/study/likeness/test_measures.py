"""Coverage and overlap, on cases whose answers follow from geometry or from chance."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from egoverse.study.likeness import measures


def overlaps(first, second, frames_each=1):
    features = np.concatenate([first, second])
    owner = np.arange(len(features)) // frames_each
    nearest = measures.to_episodes(measures.distances(features), owner)
    mask = np.arange(owner[-1] + 1) < len(first) // frames_each
    return [measures.overlap(nearest, owner, group) for group in (mask, ~mask)]


def coverages(*groups):
    region = measures.regions(measures.distances(np.concatenate(groups)))
    which = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
    return [measures.coverage(region, which == i) for i in range(len(groups))]


def test_distances_survive_a_large_common_part():
    features = np.random.default_rng(0).normal(1000, 1, (50, 300)).astype(np.float32)
    assert measures.distances(features) == pytest.approx(cdist(features, features), abs=0.01)


@pytest.mark.parametrize(("ours", "theirs"), [(1000, 1000), (1500, 300)])
def test_one_distribution_overlaps_fully_whatever_the_sizes(ours, theirs):
    rng = np.random.default_rng(1)
    found = overlaps(rng.normal(size=(ours, 8)), rng.normal(size=(theirs, 8)))
    assert found == pytest.approx([1, 1], abs=0.08)


def test_like_frames_within_an_episode_do_not_hide_an_overlap():
    rng = np.random.default_rng(2)
    frames = np.repeat(rng.normal(size=(300, 8)), 8, axis=0) + rng.normal(0, 0.01, (2400, 8))
    assert overlaps(frames[:1200], frames[1200:], 8) == pytest.approx([1, 1], abs=0.08)


def test_separate_and_nested_groups():
    rng = np.random.default_rng(3)
    whole, half = rng.random((1000, 2)), rng.random((1000, 2)) * (0.5, 1)
    assert overlaps(whole, whole + 2) == [0, 0]
    # Where both lie, a third of the frames are of `whole`; chance would give a half.
    assert overlaps(whole, half) == pytest.approx([2 / 3, 2 / 3], abs=0.05)
    assert overlaps(whole, rng.random((1000, 2)) + np.array([0.7, 0])) == pytest.approx(
        [0.3, 0.3], abs=0.05
    )


@pytest.mark.parametrize("share", [0.25, 0.5, 1])
def test_coverage_is_the_share_of_the_area_and_not_of_the_frames(share):
    rng = np.random.default_rng(4)
    whole, part = rng.random((1000, 2)), rng.random((2000, 2)) * (share, 1)
    # A region that its edge cuts counts too, and ten span the square.
    assert coverages(whole, part) == pytest.approx([1, share + 0.05], abs=0.051)


def test_coverage_counts_separate_scenes():
    rng = np.random.default_rng(5)
    scenes = rng.normal(0, 10, (10, 1, 30)) + rng.normal(0, 1e-3, (10, 20, 30))
    assert coverages(*(np.concatenate(s) for s in (scenes[:1], scenes[1:4], scenes[4:]))) == [
        0.1,
        0.3,
        0.6,
    ]


def test_overlap_needs_a_second_episode_and_a_second_group():
    frames = np.random.default_rng(6).random((6, 2))
    assert overlaps(frames[:2], frames[2:] + 5, 2) == [None, 0]
    assert overlaps(frames, frames[:0], 2) == [None, None]
