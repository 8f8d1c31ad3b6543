import json
import shutil
import sys

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from egoverse import formats
from egoverse.episode.quality import assess
from egoverse.errors import DataError
from egoverse.formats import aria_mps, aria_vrs
from egoverse.formats.timeline import Segments
from egoverse.geometry import cameras, poses
from tests.clips import matrices, write_csv

pytestmark = pytest.mark.aria

START_US = 87551170813


@pytest.fixture
def aria(samples):
    return samples / "aria"


@pytest.fixture
def take(aria, tmp_path):
    """A Gen 1 recording, with its trajectory where MPS puts it."""
    (tmp_path / "take/mps_a_vrs/slam").mkdir(parents=True)
    (tmp_path / "take/a.vrs").symlink_to(aria / "gen1_with_trajectory/recording.vrs")
    shutil.copyfile(
        aria / "gen1_with_trajectory/closed_loop_trajectory.csv",
        tmp_path / "take/mps_a_vrs/slam/closed_loop_trajectory.csv",
    )
    return tmp_path / "take"


def retimed(source, target):
    """A row of a real MPS file, repeated at the times of the frames."""
    header, *lines = source.read_text().splitlines()
    rows = [[START_US + 33327 * n, *lines[1].split(",")[1:]] for n in range(6)]
    return rows, lambda: write_csv(target, header, rows)


def test_gen2_keypoints_land_on_the_hands(aria, convert, capfd):
    episode = convert(aria / "gen2")
    assert capfd.readouterr() == ("", "")
    assert (len(episode), episode.fps, episode.metadata.rig) == (3, 10, "aria_gen2")
    assert episode.valid("obs_eye_gaze").all()
    assert episode["left.obs_confidence"].min() > 0.9
    rgb, T = episode.image(2).astype(int), poses.inverse(episode["obs_head_pose"][2])
    # The right hand is at the picture's edge, which the pinhole stretches threefold.
    for side, least, slack in (("left", 20, 5), ("right", 6, 21)):
        points, seen = (part[2] for part in episode.keypoints(side))
        pixels = cameras.project(episode.intrinsics(), poses.apply(T, points[seen]))
        u, v = pixels[((pixels >= 0) & (pixels < (640, 480))).all(axis=1)].astype(int).T
        skin = cv2.dilate(
            np.uint8(rgb[..., 0] > np.maximum(1.5 * rgb[..., 1], 50)), np.ones((slack, slack))
        )
        assert len(u) >= least
        assert skin[v, u].mean() >= 0.9 > 4 * skin.mean()
    figures = assess(episode).figures
    assert (figures.swapped_share, figures.wrong_units) == (0, False)


def test_gen1_agrees_with_the_makers_tools(take, convert):
    from projectaria_tools.core import calibration, data_provider, mps

    episode = convert(take)
    provider = data_provider.create_vrs_data_provider(str(take / "a.vrs"))
    lens = provider.get_device_calibration().get_camera_calib("camera-rgb")
    raw = provider.get_image_data_by_index(provider.get_stream_id_from_label("camera-rgb"), 3)[0]
    pinhole = calibration.get_linear_camera_calibration(
        480, 640, 266.5086, "rgb", lens.get_transform_device_camera()
    )
    theirs = np.rot90(calibration.distort_by_calibration(raw.to_numpy_array(), pinhole, lens), -1)
    assert np.abs(episode.image(3).astype(int) - theirs).mean() < 4
    upright = calibration.rotate_camera_calib_cw90deg(pinhole).get_transform_device_camera()
    path = mps.read_closed_loop_trajectory(str(next(take.rglob("*.csv"))))
    expected = [(pose.transform_world_device @ upright).to_matrix() for pose in path]
    assert episode.valid("obs_head_pose").all()  # though the first pose comes 97 us late
    assert np.allclose(matrices(episode["obs_head_pose"]), expected, atol=1e-3)


def test_mps_files_read_as_the_makers_read_them(aria):
    from projectaria_tools.core import mps

    folder = aria / "mps_files"
    for name in ("hand_tracking_results_v1.csv", "hand_tracking_results_v2.csv"):
        theirs = mps.hand_tracking.read_hand_tracking_results(str(folder / name))
        for row, result in zip(next(aria_mps.hand_rows(folder / name)), theirs, strict=True):
            for ours, hand in ((row[1:65], result.left_hand), (row[65:], result.right_hand)):
                assert (
                    ours[0] == -1
                    if hand is None
                    else np.allclose(ours[1:], np.ravel(hand.landmark_positions_device))
                )
    gaze = [(g.yaw, g.pitch) for g in mps.read_eyegaze(str(folder / "generalized_gaze.csv"))]
    assert np.allclose(
        next(aria_mps.gaze_rows(folder / "generalized_gaze.csv"))[:, 1:3], gaze, atol=1e-3
    )
    for name in (
        "closed_loop_trajectory_geo_available.csv",
        "closed_loop_trajectory_geo_missing.csv",
    ):
        path = [
            p.transform_world_device.to_matrix()
            for p in mps.read_closed_loop_trajectory(str(folder / name))
        ]
        assert np.allclose(
            matrices(next(aria_mps.pose_rows(folder / name, Segments()))[:, 1:8]), path, atol=1e-6
        )


def test_a_lost_hand_stays_masked_and_a_new_world_is_a_break(aria, take, convert):
    rows, save = retimed(
        aria / "mps_files/hand_tracking_results_v2.csv",
        take / "mps_a_vrs/hand_tracking/hand_tracking_results.csv",
    )
    rows[2][1:65] = [-1] + [0] * 63
    save()
    trajectory = next(take.rglob("closed*.csv"))
    lines = trajectory.read_text().splitlines()
    trajectory.write_text("\n".join([*lines[:5], *("x" + line for line in lines[5:])]))
    episode = convert(take)
    assert episode.stored("left.obs_ee_pose").valid.tolist() == [1, 1, 0, 1, 0, 1]
    assert episode.breaks == (5,)  # frame 4 falls between the two worlds
    device = poses.compose(
        episode["obs_head_pose"][1], poses.inverse(aria_vrs.Vrs(take / "a.vrs").T_device_camera)
    )
    landmarks = poses.apply(device, np.array(rows[1][2:65], float).reshape(21, 3))
    points, seen = episode.stored("left.obs_keypoints")
    assert np.allclose(points[1].reshape(21, 3)[[0, 4, 8, 20]], landmarks[[5, 0, 1, 4]], atol=1e-4)
    assert np.flatnonzero(~seen[1]).tolist() == [1]


@pytest.mark.parametrize(
    ("source", "name", "message"),
    [
        ("wrist_and_palm_poses_v2.csv", "wrist_and_palm_poses.csv", "obsolete MPS layout"),
        ("wrist_and_palm_poses_v3.csv", "hand_tracking_results.csv", "obsolete MPS layout"),
        ("hand_tracking_results_v2.csv", "hand_tracking_results.csv", "from another recording"),
        (
            "closed_loop_trajectory_geo_missing.csv",
            "slam/closed_loop_trajectory.csv",
            "from another recording",
        ),
    ],
)
def test_wrong_mps_files_are_named(aria, take, convert, source, name, message):
    shutil.copyfile(aria / "mps_files" / source, take / "mps_a_vrs" / name)
    with pytest.raises(DataError, match=message):
        convert(take)


@pytest.mark.parametrize("size", [0, 2000, 2_000_000, -10])
def test_a_truncated_recording_is_named(take, size, refusal):
    data = (take / "a.vrs").read_bytes()
    (take / "a.vrs").unlink()
    (take / "a.vrs").write_bytes(data[:size])
    assert "a.vrs is truncated" in refusal(take)


STAND_IN = """#!{python}
# Stands in for aria_mps. Each recording's name says how far it gets.
import json, pathlib, shutil, sys
with open({log!r}, "a") as log:
    print(json.dumps(sys.argv[1:]), file=log)
for vrs in (pathlib.Path(word) for word in sys.argv if word.endswith(".vrs")):
    states = dict(
        lost=dict(slam="ERROR"), half=dict(slam="SUCCESS"), late=dict(),
        handless=dict(slam="WARNING", hand_tracking="ERROR"),
    ).get(vrs.stem, dict(slam="SUCCESS", hand_tracking="SUCCESS"))
    for feature, status in states.items():
        folder = vrs.with_name(f"mps_{{vrs.stem}}_vrs") / feature
        shutil.copytree(pathlib.Path({results!r}, feature), folder, dirs_exist_ok=True)
        (folder / "summary.json").write_text(json.dumps(dict(status=status)))
sys.exit("the connection was lost")
"""


@pytest.fixture
def stand_in(aria, take, tmp_path, monkeypatch):
    """Returns the file in which the stand-in notes each of its command lines."""
    retimed(
        aria / "mps_files/hand_tracking_results_v2.csv",
        take / "mps_a_vrs/hand_tracking/hand_tracking_results.csv",
    )[1]()
    program, log = tmp_path / "stand_in", tmp_path / "calls"
    program.write_text(
        STAND_IN.format(python=sys.executable, log=str(log), results=str(take / "mps_a_vrs"))
    )
    program.chmod(0o755)
    monkeypatch.setenv("EGOVERSE_ARIA_MPS", str(program))
    monkeypatch.setenv("MPS_PASSWORD", "made-up")
    return log


def test_mps_runs_once_for_a_batch_that_ends_half_done(take, stand_in, tmp_path, monkeypatch):
    for name in ("good", "half", "handless", "late", "lost"):
        (tmp_path / "in" / name).mkdir(parents=True)
        (tmp_path / "in" / name / f"{name}.vrs").symlink_to(take / "a.vrs")
    batch = list(formats.discover([tmp_path / "in"]))
    assert {formats.waits_for(recording) for recording in batch} == {"aria_mps"}
    with pytest.raises(DataError, match="has no trajectory"):
        formats.convert(batch[0], tmp_path / "e.zarr")
    good, half, handless, late, lost = formats.run_step(batch)
    (call,) = map(json.loads, stand_in.read_text().splitlines())
    assert call.count("-i") == 5
    assert not {"-p", "--password", "made-up"} & set(call)
    assert (len(good.files), len(handless.files), formats.waits_for(good)) == (3, 2, "")
    assert half == late == formats.Waiting("aria_mps ended with status 1: the connection was lost")
    assert "could not track the head" in lost.reason
    monkeypatch.setenv("EGOVERSE_ARIA_MPS", str(tmp_path / "absent"))
    assert "not installed" in formats.run_step(batch[3:4])[0].reason


def test_the_worker_takes_a_recording_through_mps(take, stand_in, tmp_path, cli):
    (tmp_path / "good.vrs").symlink_to(take / "a.vrs")
    cli("add", tmp_path / "good.vrs", "--task", "stir")
    assert not stand_in.exists()
    cli("worker", "--once")
    (row,) = json.loads(cli("ls", "--json").stdout)
    assert (row["status"], row["num_frames"], row["rig_name"]) == ("ready", 6, "aria_gen1")
    assert row["left_tracked"] > 0


@pytest.mark.parametrize("source", ["reversed", "another"])
def test_a_trajectory_that_only_has_the_right_times_is_named(aria, take, convert, source):
    path = next(take.rglob("closed*.csv"))
    other = aria / "mps_files/closed_loop_trajectory_geo_missing.csv"
    header, *lines = (other if source == "another" else path).read_text().splitlines()
    rows = [line.split(",") for line in (lines[::33] if source == "another" else lines[::-1])]
    write_csv(path, header, [[r[0], START_US + 33327 * n, *r[2:]] for n, r in enumerate(rows)])
    with pytest.raises(DataError, match=r"gyroscope.*from another recording"):
        convert(take)


def test_the_gen2_gyroscope_agrees_with_its_own_tracking(aria):
    vrs = aria_vrs.Vrs(aria / "gen2/recording.vrs")
    a, b = next(vrs.pose_rows(Segments()))[[100, 110]]
    first, second = Rotation.from_quat([a[4:8], b[4:8]], scalar_first=True)
    inside, outside = vrs.angular_velocity(np.array([(a[0] + b[0]) / 2, 1.0]))
    assert np.allclose(inside, (first.inv() * second).as_rotvec() / (b[0] - a[0]), atol=0.05)
    assert np.isnan(outside).all()
