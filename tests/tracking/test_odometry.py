"""The head's path, on pictures of a rendered room."""

import cv2
import numpy as np
import pytest

from egoverse.bench import takes
from egoverse.bench.room import Room
from egoverse.bench.track_errors import position_errors_m, turn_errors_deg
from egoverse.errors import DataError
from egoverse.geometry import cameras, poses
from egoverse.tracking import lens_fit
from egoverse.tracking.features import Corners
from egoverse.tracking.imu import Imu
from egoverse.tracking.odometry import Odometry
from egoverse.tracking.optics import Optics

LENS = Optics.ideal((400, 240), 170.0)
TIMES_S = np.arange(60) / 30


def pictures(path, room=1, right_m=0.0):
    rays, T = takes.lens_rays(LENS), np.eye(4)
    T[0, 3] = right_m
    return [
        cv2.cvtColor(Room(room).render(rays, at @ T)[0], cv2.COLOR_RGB2GRAY) for at in path(TIMES_S)
    ]


def run(left, right=None, **rig):
    odometry = Odometry(LENS.K, TIMES_S, lambda *_: None, **rig)
    for frame, grey in enumerate(left):
        odometry.add(grey, np.full_like(grey, 255), right and right[frame])
    odometry.finish()
    return odometry


@pytest.fixture(scope="module")
def seated():
    path = takes.head_path(1)
    return poses.from_matrix(path(TIMES_S)), pictures(path)


def test_a_head_that_only_turns_stays_in_place():
    path = takes.head_path(3, turn_deg=25, sway_m=0)
    head = run(pictures(path)).poses
    assert turn_errors_deg(head, poses.from_matrix(path(TIMES_S)), 30).max() < 0.3
    assert np.abs(head[:, :3]).max() < 0.005


def test_flicker_and_a_moving_object_do_not_move_the_head(seated):
    true, greys = seated
    thing, shown = greys[0][100:180, 150:250].T, []
    for frame, grey in enumerate(greys):
        shown.append(cv2.convertScaleAbs(grey, alpha=1 + 0.25 * np.sin(frame)))
        shown[-1][120:220, 60 + 3 * frame : 140 + 3 * frame] = thing
    head = run(shown).poses
    assert turn_errors_deg(head, true, 30).max() < 0.5
    moves = [poses.compose(poses.inverse(p[0]), p)[:, :3].ravel() for p in (head, true)]
    assert np.corrcoef(moves)[0, 1] > 0.97


@pytest.mark.parametrize("other", ["room", "view"])
def test_a_cut_is_a_masked_break(seated, other):
    true, greys = seated
    later = (
        pictures(takes.head_path(1), room=2) if other == "room" else [g[::-1].copy() for g in greys]
    )
    odometry = run(greys[:30] + later[30:])
    assert [(s.start, s.end) for s in odometry.stretches] == [(0, 30), (31, 60)]
    assert np.flatnonzero(np.isnan(odometry.poses[:, 0])).tolist() == [30]
    assert turn_errors_deg(odometry.poses[:30], true[:30], 20).max() < 0.3


@pytest.mark.parametrize("noise", [0, 3, 40])
def test_a_blank_wall_gives_no_pose(noise):
    random = np.random.default_rng(0)
    assert np.isnan(
        run(random.normal(128, noise, (20, 240, 400)).clip(0, 255).astype(np.uint8)).poses
    ).all()


def test_a_lens_and_a_rolling_shutter_are_found_from_the_corners():
    """The oracle is OpenCV's projection, from the pose at the time of each corner's own row."""
    random, path = np.random.default_rng(0), takes.head_path(3, 40)
    K, distortion, readout_s = cameras.pinhole(180, 180, 205, 113), (0.06, -0.03, 0, 0), 0.02
    world = (0, 0, 1.15) + poses.unit(random.normal(size=(500, 3))) * random.uniform(
        0.7, 2, (500, 1)
    )
    corners = []
    for time_s in TIMES_S:
        pixels = np.full((len(world), 2), 119.5)
        for _ in range(3):
            T = path(time_s + readout_s * (pixels[:, 1].clip(0, 240) / 240 - 0.5))
            seen = np.vecmat(world - T[:, :3, 3], T[:, :3, :3])
            pixels = cv2.projectPoints(seen, np.zeros(3), np.zeros(3), K, distortion)[0][:, 0]
        shown = (poses.unit(seen)[:, 2] > 0.55) & ((pixels > 0) & (pixels < (400, 240))).all(axis=1)
        pixels += random.normal(0, 0.2, pixels.shape)
        roots = np.tile(np.eye(2), (len(world), 1, 1))
        corners.append(Corners(np.arange(len(world)), pixels, roots).where(shown))
    turns = poses.from_matrix(path(TIMES_S)) * (0, 0, 0, 1, 1, 1, 1)
    fit = lens_fit.LensProblem(LENS.K, TIMES_S, turns, corners).solve(lens_fit.PRIOR, 12)
    found_K, found_distortion = lens_fit.optics_of(LENS.K, fit.values)
    assert np.allclose(found_K, K, atol=2)
    assert found_distortion == pytest.approx(distortion, abs=0.02)
    assert fit.values[5:] == pytest.approx((0, readout_s), abs=0.003)
    assert fit.shows("rolling_shutter")


def imu_of(path, late_s=0.0, gyro_unit=1.0):
    rows = takes.Take(2.2, path).imu_rows(np.eye(4))
    return Imu(rows[:, 0] + late_s, rows[:, 1:4] * gyro_unit, rows[:, 4:], np.eye(4))


def test_an_imu_finds_gravity_and_carries_the_pose_through_darkness():
    path = takes.head_path(4, 15, 0.02, 0.4)
    left, right = pictures(path), pictures(path, right_m=0.06)
    left[35:42] = right[35:42] = [np.zeros_like(left[0])] * 7
    odometry, true = run(left, right, baseline_m=0.06, imu=imu_of(path)), path(TIMES_S)
    (stretch,) = odometry.stretches
    assert position_errors_m(odometry.poses, poses.from_matrix(true)).max() < 0.02
    assert (true[0, :3, :3] @ poses.unit(stretch.down))[2] < -np.cos(np.radians(1.5))


def test_an_imu_is_set_to_the_cameras_clock_or_refused():
    path = takes.head_path(4, 15)
    spans = np.stack([TIMES_S[9:-3], TIMES_S[12:]], axis=1)
    R = [path(at)[:, :3, :3] for at in spans.T]
    turns = np.array([cv2.Rodrigues(step)[0].ravel() for step in R[0].mT @ R[1]])
    assert imu_of(path, late_s=0.12).synchronised(spans, turns).times_s[0] == pytest.approx(
        0, abs=0.003
    )
    with pytest.raises(DataError, match="rad/s"):
        imu_of(path, gyro_unit=57.3).synchronised(spans, turns)
