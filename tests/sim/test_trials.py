import hashlib
import itertools

import numpy as np
import pytest

from egoverse.errors import UsageError
from egoverse.sim import VERSION, Trial
from egoverse.sim.robots import ROBOTS
from egoverse.sim.tasks import Reach

TASK = "object_in_container"


def members(split, domain):
    trials = [Trial(TASK, split, seed, domain) for seed in range(150)]
    return (
        {trial.scene.name for trial in trials},
        {prop.name for trial in trials for prop in trial.props.values()},
        {trial.person.name for trial in trials},
    )


def test_no_member_is_in_two_pools():
    pools = [("train", "in"), ("train", "diverse"), ("valid", "unseen"), ("test", "unseen")]
    found = [members(*pool) for pool in pools]
    assert [tuple(map(len, sets)) for sets in found] == [(1, 8, 4), (16, 48, 16), *[(8, 16, 4)] * 2]
    for one, other in itertools.combinations(found, 2):
        assert not any(a & b for a, b in zip(one, other, strict=True))


def test_out_of_domain_is_the_papers():
    """Objects that only people handled; half on the robot's table, and half on unseen ones."""
    scenes, objects, _ = members("test", "out")
    assert objects <= members("train", "diverse")[1]
    assert scenes == {"scene-00"} | members("test", "unseen")[0]
    assert (
        sum(Trial(TASK, "test", seed, "out").scene.name == "scene-00" for seed in range(20)) == 10
    )


def test_splits_share_no_layout():
    places = [
        tuple(Trial(TASK, split, seed).layout(Reach())["object"])
        for split in ("train", "valid", "test")
        for seed in range(50)
    ]
    assert len(set(places)) == 150


def test_a_pair_of_seeds_differs_in_the_instruction_alone():
    for seed, domain in itertools.product(range(0, 20, 2), ("in", "out")):
        pair = [Trial("pick_named", "test", seed + odd, domain) for odd in (0, 1)]
        first, second = (
            {trial.props[role].name: tuple(pose) for role, pose in trial.layout(Reach()).items()}
            for trial in pair
        )
        assert first == second and len(first) == 2 and pair[0].scene == pair[1].scene
        assert pair[0].instruction == f"Pick up the {pair[1].props['other'].label}"
        assert pair[0].instruction != pair[1].instruction


def test_layouts_follow_the_protocol():
    layouts = [Trial(TASK, "test", seed).layout(Reach()) for seed in range(300)]
    assert all(layout["object"][0] < layout["container"][0] for layout in layouts)
    xy = np.array([pose[:2] for layout in layouts for pose in layout.values()])
    assert np.ptp(xy, axis=0) == pytest.approx((0.4, 0.6), abs=0.01)
    cups = [Trial("cup_on_saucer", "test", seed).layout(Reach()) for seed in range(20)]
    assert all(layout["cup"][1] * layout["saucer"][1] < 0 for layout in cups)
    assert sum(layout["cup"][1] > 0 for layout in cups) == 10


@pytest.mark.parametrize(
    ("tasks", "expected"),
    [([TASK, "cup_on_saucer"], "1461cd1c3b6d"), (["pick_named"], "c263461708ec")],
)
def test_the_environments_are_frozen(tasks, expected):
    """If this fails, scores stop being comparable: undo the change, or raise `VERSION`."""
    digest = hashlib.sha256()
    for task, domain, seed in itertools.product(tasks, ("in", "out", "unseen"), range(8)):
        trial = Trial(task, "test", seed, domain)
        numbers = [*trial.scene.table.first, *trial.scene.light.towards, trial.person.pace]
        for _, reach in ROBOTS.values():
            numbers += [value for pose in trial.layout(reach).values() for value in pose]
        for prop in trial.props.values():
            numbers += [prop.radius, prop.height, prop.mass, *prop.colour]
        digest.update(np.round(np.array(numbers) * 1e5).astype("<i8").tobytes())
    assert (VERSION, digest.hexdigest()[:12]) == (1, expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("cup", "train", 0), "cup_on_saucer"),
        ((TASK, "validation", 0), "'valid'"),
        ((TASK, "train", 0, "out"), "reserved"),
        ((TASK, "train", 0, "diverse", 17), "scene 0 to 16"),
        ((TASK, "train", 0, "diverse", None, 20), "person 0 to 19"),
    ],
)
def test_bad_trials_are_refused(arguments, message):
    with pytest.raises(UsageError, match=message):
        Trial(*arguments)
