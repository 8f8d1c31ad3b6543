"""The hand model and its fit, on readings that are made from known hands."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from egoverse.bench import takes
from egoverse.bench.track_errors import aligned_errors_m, in_camera, keypoint_errors_m
from egoverse.embodiments import SIDES, hand
from egoverse.geometry import poses
from egoverse.tracking import person, sides, skeleton
from egoverse.tracking.detector import Reading
from egoverse.tracking.evidence import SIGHTING, ranges_m
from egoverse.tracking.following import MAX_HANDS, Follower, Frame
from egoverse.tracking.optics import Optics, Rectifier
from egoverse.tracking.views import View, facing

SHAPE = skeleton.with_length(skeleton.PROPORTIONS, 0.185)


def sightings(points, side, baseline_m=0.0, noise=1.0):
    """Readings with the detector's kinds of error: of each point, of size and of depth."""
    random, found = np.random.default_rng(side), np.zeros(len(points), SIGHTING)
    for camera in (0, 1):
        rays = poses.unit(points - (camera * baseline_m, 0, 0))
        centre = rays.mean(axis=1, keepdims=True)
        size = (
            1
            + noise
            * (random.normal(0, 0.02, len(rays)) + 0.04 * np.sin(np.arange(len(rays)) / 2))[
                :, None, None
            ]
        )
        found["rays"][:, camera] = poses.unit(
            centre + size * (rays - centre) + noise * random.normal(0, 0.005, rays.shape)
        )
    if not baseline_m:
        found["rays"][:, 1] = np.nan
    depth = np.matvec(points, poses.unit(points.mean(axis=1)))
    found["relief"] = (
        depth / depth.mean(axis=1, keepdims=True) - 1 + noise * random.normal(0, 0.015, depth.shape)
    )
    found["shape"] = points - points.mean(axis=1, keepdims=True)
    found["frame"], found["inside"], found["score"] = np.arange(len(points)), True, 0.95
    found["rightness"] = (0.05, 0.95)[side]
    return found


def scene(frames, length_m=0.185, baseline_m=0.0, seen=slice(None)):
    """The head, both true hands in the world, and a survey of them."""
    times_s = np.arange(frames) / 30
    head = poses.from_matrix(takes.head_path(5)(times_s))
    true = [takes.hand_motion(times_s, side, 5, length_m) for side in SIDES]
    read = [sightings(in_camera(head, true[side]), side, baseline_m)[seen] for side in (0, 1)]
    slots = np.full((frames, 2), -1)
    slots[seen] = 0
    survey = SimpleNamespace(
        times_s=times_s,
        slots=slots,
        boards={},
        odometry=SimpleNamespace(poses=head),
        footage=SimpleNamespace(rectifier=SimpleNamespace(baseline_m=baseline_m)),
        sightings=lambda side, a, b: read[side][
            (read[side]["frame"] >= a) & (read[side]["frame"] < b)
        ],
    )
    return head, true, survey


def fitted(survey, head, side, length_m=None):
    wearer = person.measure(survey, length_m)
    return wearer, *map(
        np.concatenate, zip(*person.blocks(survey, wearer, head, side), strict=True)
    )


def test_derivatives_match_finite_differences():
    random = np.random.default_rng(0)
    angles = random.uniform(skeleton.LOWER + 0.01, skeleton.UPPER - 0.01, (3, 25))
    postures = skeleton.Postures(
        random.normal(size=(3, 3)), Rotation.random(3, rng=random).as_matrix(), angles
    )
    model, step = skeleton.Skeleton(postures, SHAPE), 1e-6
    moved = [
        skeleton.Skeleton(postures.moved(np.tile(d, (3, 1))), SHAPE).points
        for d in step * np.eye(31)
    ]
    grown = [skeleton.Skeleton(postures, SHAPE + d).points for d in step * np.eye(30)]
    for changed, J in ((moved, model.by_motion()), (grown, model.by_shape())):
        assert np.allclose((np.stack(changed, -1) - model.points[..., None]) / step, J, atol=1e-5)


def test_the_model_is_a_right_hand_that_curls_out_of_its_palm():
    usual = skeleton.Postures(np.zeros((1, 3)), np.eye(3)[None], skeleton.USUAL[None])
    points = skeleton.Skeleton(usual, SHAPE).points[0]
    assert poses.quat_angle(hand.palm_pose(points, "right")[3:], poses.IDENTITY[3:]) < 0.15
    assert (points[hand.TIPS, 1] > 0.03).all()


@pytest.mark.parametrize("mirror", [False, True])
def test_a_crop_shows_each_ray_where_it_says(mirror):
    K, picture = (
        np.array([[300.0, 0, 320], [0, 300, 180], [0, 0, 1]]),
        np.zeros((360, 640, 3), np.uint8),
    )
    picture[299:302, 569:572] = 255
    view = View(facing(np.array([0.7, 0.3, 1]), np.array([0.3, 1, 0])), 0.2).varied(
        0.2, 1.1, mirror
    )
    crop = view.crop(picture, K, 224)[..., 0].astype(float)
    spot = (np.indices(crop.shape) * crop).sum(axis=(1, 2))[::-1] / crop.sum()
    ray = view.rays((spot + 0.5) / 224)
    assert np.allclose((K @ ray)[:2] / ray[2], (570, 300), atol=0.1)


@pytest.mark.parametrize("side", [0, 1])
def test_the_fit_beats_single_frames_and_keeps_its_bones(side, monkeypatch):
    monkeypatch.setattr(person, "BLOCK_FRAMES", 50)
    head, true, survey = scene(120, length_m=0.165)
    wearer, points, confidence = fitted(survey, head, side, 0.165)
    distance = np.linalg.norm(true[side].mean(axis=1) - head[:, :3], axis=1)
    single = np.abs(ranges_m(survey.sightings(side, 0, 120), 0.165) - distance).mean()
    assert wearer.scale == "hand_length"
    assert keypoint_errors_m(points, true[side]).mean() < 0.7 * single
    assert aligned_errors_m(points, true[side]).mean() < 0.004
    bones = np.linalg.norm(np.diff(points[:, hand.BONES], axis=2), axis=3)
    assert np.ptp(bones, axis=0).max() < 1e-4
    assert np.abs(np.diff(points - true[side], 2, axis=0)).max() < 0.008  # no seam between blocks
    assert ((confidence > 0.5) & (confidence < 1)).all()


@pytest.mark.parametrize("side", [0, 1])
def test_a_second_camera_measures_the_hand(side):
    head, true, survey = scene(60, length_m=0.16, baseline_m=0.06)
    wearer, points, _ = fitted(survey, head, side)
    assert (wearer.scale, wearer.length_m) == ("stereo", pytest.approx(0.16, abs=0.005))
    assert keypoint_errors_m(points, true[side]).mean() < 0.005


def test_a_slow_hand_is_read_less_often_and_a_quick_one_always():
    head, true, _ = scene(1)
    rays, fast = poses.unit(in_camera(head, true[1])[0]), np.arange(40) >= 20
    course = poses.unit(rays - np.cumsum(0.03 * fast)[:, None, None] * (1, 0, 0))
    view = View.around(rays, rays[9] - rays[0], 2, 0)
    detector = SimpleNamespace(
        search=lambda *_: [view],
        frame=lambda _: view,
        read=lambda frame, K, view: Reading(course[frame], rays, rays[:, 0], 0.9, 1, view),
    )
    camera = Rectifier.single(Optics.ideal((640, 480), 200), (640, 480))
    frames = Follower(detector, camera, 30).follow(Frame((index,)) for index in range(40))
    readings = [frame.hands[0] for frame in frames]
    carried = np.array([reading.carried for reading in readings])
    assert carried[2:20].mean() == 0.5 and not carried[24:].any()
    mirrors = [np.linalg.det(r.view.R_camera_view) for r in readings if not r.carried]
    assert np.allclose(np.add(mirrors[1:], mirrors[:-1]), 0)


def test_short_losses_are_bridged_and_long_ones_masked():
    head, true, survey = scene(100, seen=np.r_[0:20, 25:50, 70:100])
    head[85] = np.nan
    _, points, confidence = fitted(survey, head, 1)
    assert np.flatnonzero(np.isnan(points[:, 0, 0])).tolist() == [*range(50, 70), 85]
    assert keypoint_errors_m(points, true[1])[20:25].max() < 0.03
    assert not confidence[20:25].any()


def cues_of(*hands):
    """Each hand is its track numbers and its sightings."""
    cues = np.zeros((len(hands[0][1]), MAX_HANDS), sides.CUE)
    cues["track"] = -1
    for frame, row in enumerate(cues):
        tracks = [np.broadcast_to(numbers, len(cues))[frame] for numbers, _ in hands]
        row[: len(hands)] = sides.cues(tracks, np.array([seen[frame] for _, seen in hands]))
    return cues


def crossing_hands():
    head, true, _ = scene(60)
    inward = np.linspace(0, 0.3, 60)[:, None, None] * (0, 1, 0)
    return [sightings(in_camera(head, true[s] + (2 * s - 1) * inward), s) for s in (0, 1)]


def test_sides_hold_through_a_crossing_and_through_misreadings():
    left, right = crossing_hands()
    assert left["rays"][-1, 0, 0, 0] > right["rays"][-1, 0, 0, 0]
    left["rightness"][5:15], right["rightness"][50:56] = 0.99, 0.01
    assert (sides.assign(cues_of((7, right), (3, left))) == (1, 0)).all()


def test_tracks_that_trade_hands_as_they_meet_are_put_right():
    left, right = crossing_hands()
    meeting = np.linalg.norm((left["rays"] - right["rays"])[:, 0].mean(axis=1), axis=1).argmin()
    after = np.arange(60) >= meeting
    slots = sides.assign(
        cues_of((0, np.where(after, right, left)), (1, np.where(after, left, right)))
    )
    assert (slots[:, 0] == after).mean() > 0.95


def test_a_hand_out_of_reach_is_not_the_wearers():
    head, true, _ = scene(20)
    own, other = in_camera(head, true[1]), in_camera(head, true[0] + (1.0, 0, 0))
    assert (
        sides.assign(cues_of((0, sightings(other, 0)), (1, sightings(own, 1)))) == (-1, 1)
    ).all()
