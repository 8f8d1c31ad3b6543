import json

import cv2
import numpy as np
import pytest

from egoverse import formats
from egoverse.bench import quality as bench
from egoverse.episode import EpisodeWriter, Span, open_episode
from egoverse.episode.quality import assess, near_duplicates
from egoverse.geometry import poses
from tests.factories import make_episode, signals

PALMS = ("left.obs_ee_pose", "right.obs_ee_pose")
NAMES = ("obs_ee_pose", "obs_wrist_pose", "obs_keypoints")


def report(tmp_path, edit=None, name="e", frames=120, **options):
    return assess(
        open_episode(make_episode(tmp_path / f"{name}.zarr", frames=frames, edit=edit, **options)),
        pictures=False,
    )


def found(report):
    return {(f.check, f.severity): f.frames for f in report.findings}


@pytest.fixture(scope="module")
def real(samples, tmp_path_factory):
    out = tmp_path_factory.mktemp("real") / "e.zarr"
    formats.convert(next(formats.discover([samples / "egodex/basic_pick_and_place"])), out)
    return open_episode(out)


def test_a_real_episode_is_clean(real):
    result = assess(real)
    assert result.findings == []
    assert (result.figures.active_hand, result.figures.mobility) == ("right", "static")
    assert result.figures.left_in_view == 1 > result.figures.right_in_view


@pytest.mark.parametrize("fault", bench.FAULTS)
def test_faults_in_a_real_episode_are_found(real, fault, tmp_path):
    dice = bench.Dice(np.random.default_rng(5))
    assert all(bench.is_found(real, fault, dice, tmp_path) for _ in range(4))


def test_no_published_episode_is_rejected(samples, cli):
    rows = json.loads(cli("validate", samples / "published", "--json", "--no-pictures").stdout)
    assert [row["ok"] for row in rows] == [True] * 5
    assert [(f["check"], f["frames"]) for f in rows[1]["findings"]] == [("time_gap", [[120, 121]])]
    assert rows[4]["figures"]["left_tracked"] == pytest.approx(1 - 20 / 136, abs=1e-3)


def test_dark_and_blurred_frames(real, tmp_path):
    with EpisodeWriter(tmp_path / "e.zarr", "human", 30, preview=False) as writer:
        for frame in range(20):
            rgb = real.image(frame)
            blurred = cv2.blur(rgb, (21, 1)) if frame % 2 else cv2.GaussianBlur(rgb, (0, 0), 4)
            writer.add_image("front_1", rgb // 12 if frame < 4 else blurred if frame >= 15 else rgb)
    result = assess(open_episode(tmp_path / "e.zarr"))
    assert found(result)["dark", "warning"] == ((0, 4),)
    assert found(result)["blurred", "warning"] == ((15, 20),)
    assert (result.figures.dark_share, result.figures.blurred_share) == (0.2, 0.25)


@pytest.mark.parametrize("embodiment", ["human_bimanual", "eva_bimanual"])
@pytest.mark.parametrize("scale", [100, 1000])
def test_wrong_units_are_rejected(tmp_path, embodiment, scale):
    def edit(values):
        for key, rows in values.items():
            rows[:, : 3 if key.endswith("pose") else None] *= 1 if "gripper" in key else scale

    result = report(tmp_path, edit, embodiment=embodiment)
    assert result.rejected
    assert result.figures.wrong_units is True


def test_joints_in_degrees_are_rejected(tmp_path):
    def edit(values):
        values["left.obs_joints"] = np.full((120, 6), 45.0)

    assert ("units", "error") in found(report(tmp_path, edit, embodiment="eva_bimanual"))


@pytest.mark.parametrize("keypoints", [True, False])
@pytest.mark.parametrize(
    ("start", "end", "severity"), [(30, 50, "warning"), (0, 20, "warning"), (0, 120, "error")]
)
def test_swaps_are_found_by_the_paths_alone(tmp_path, keypoints, start, end, severity):
    def edit(values):
        for name in NAMES:
            left, right = values[f"left.{name}"][start:end], values[f"right.{name}"][start:end]
            left[:], right[:] = right.copy(), left.copy()
        if not keypoints:
            del values["left.obs_keypoints"], values["right.obs_keypoints"]

    assert found(report(tmp_path, edit))["swapped", severity] == ((start, end),)


@pytest.mark.parametrize("fault", ["swap", "world", "camera"])
def test_long_swaps_and_freezes_are_masked(tmp_path, fault):
    def edit(values):
        head, left, right = (values[k] for k in ("obs_head_pose", *PALMS))
        if fault == "swap":
            left[40:160], right[40:160] = right[40:160].copy(), left[40:160].copy()
        else:  # to the end, so that no jump gives it away
            fixed = poses.compose(head[40:], poses.compose(poses.inverse(head[39]), left[39]))
            left[40:] = left[39] if fault == "world" else fixed

    episode = open_episode(make_episode(tmp_path / "e.zarr", frames=400, size=(16, 16), edit=edit))
    left, right = episode.valid("left.obs_keypoints"), episode.valid("right.obs_ee_pose")
    end = 160 if fault == "swap" else 400
    assert left[:35].all() and not left[40:end].any() and left[end + 5 :].all()
    assert right[40:160].any() == (fault != "swap") and right[165:].all()


def test_crossed_arms_are_not_a_swap(real, tmp_path):
    motion = bench.Motion.of(real)
    motion.hands[:, 0] += poses.rotate(motion.head[0, 3:], np.array([1.0, 0, 0]))
    assert assess(motion.write(tmp_path / "e.zarr")).figures.swapped_share == 0


def test_palm_axes_that_contradict_the_keypoints(tmp_path):
    def edit(values):
        pose = values["left.obs_ee_pose"]
        pose[:, 3:] = poses.quat_multiply(pose[:, 3:], np.array([0.0, 0, 0, 1]))

    result = report(tmp_path, edit)
    assert found(result) == {("palm_axes", "error"): ((0, 120),)}
    assert result.figures.palm_error_deg == pytest.approx(180, abs=1)


def test_changing_bones(tmp_path):
    def edit(values):
        points = values["left.obs_keypoints"].reshape(-1, 21, 3)
        points[10:25] = points[10:25, :1] + 1.25 * (points[10:25] - points[10:25, :1])

    assert found(report(tmp_path, edit)) == {("bones", "warning"): ((10, 25),)}


def test_a_hand_frozen_in_the_camera_frame(tmp_path):
    def edit(values):
        head, palm = values["obs_head_pose"], values["left.obs_ee_pose"]
        palm[40:60] = poses.compose(head[40:60], poses.compose(poses.inverse(head[40]), palm[40]))

    assert found(report(tmp_path, edit))["frozen", "warning"] == ((41, 60),)


def test_quick_scrubbing_is_not_jitter(tmp_path):
    def edit(values):
        values["left.obs_ee_pose"][:, 0] += 0.04 * np.sin(2 * np.pi * 5 * np.arange(120) / 30)

    assert report(tmp_path, edit).findings == []


def test_idle_share_active_hand_and_mobility(tmp_path):
    def rest(values):
        for key, rows in values.items():
            rows[0 if key.startswith("left") else 60 :] = rows[60]

    def walk(values):
        for rows in values.values():
            rows[:, :: 3 if rows.shape[1] == 63 else 7] += np.linspace(0, 3, 120)[:, None]

    resting = report(tmp_path, rest, "a", embodiment="eva_bimanual").figures
    assert (resting.active_hand, resting.mobility) == ("right", "static")
    assert resting.idle_share == pytest.approx(0.5, abs=0.06)
    assert report(tmp_path, walk, "b").figures.mobility == "mobile"
    extra = {"mobility": "static", "active_hand": "Left", "tags": ["wet"]}
    given = report(tmp_path, walk, "c", extra=extra, spans=[Span("x", 0, 9, {"tags": ["spill"]})])
    assert (given.figures.mobility, given.figures.active_hand) == ("static", "left")
    assert given.tags == ("wet", "spill")


def test_near_duplicates(real, tmp_path):
    """The same take trimmed, or in another world; and not another take of the same motion."""
    prints = {"real": assess(real, pictures=False).fingerprint}
    T = poses.join(np.array([3.0, 1, 2]), poses.unit(np.array([1.0, 2, 3, 4])))
    for name in ("trimmed", "moved", "other"):
        motion = bench.Motion.of(real)
        if name == "trimmed":
            motion.keep(slice(8, -8))
        elif name == "moved":
            motion.head, motion.hands = poses.compose(T, motion.head), poses.apply(T, motion.hands)
        else:
            motion.hands += 0.015
        prints[name] = assess(motion.write(tmp_path / f"{name}.zarr")).fingerprint
    assert list(near_duplicates(prints)) == [("trimmed", "real"), ("moved", "real")]


@pytest.mark.parametrize("frames", [1, 2, 3, 20])
def test_short_and_untracked_episodes(tmp_path, frames):
    def edit(values):
        for key in signals("human_bimanual", np.zeros(1)):
            values[key][:] = np.nan if key.startswith("left") else values[key]

    result = report(tmp_path, edit, frames=frames)
    assert (result.figures.left_tracked, result.figures.right_tracked) == (0, 1)
    assert not result.rejected


def test_validate_names_each_fault_and_goes_on(tmp_path, cli):
    def jump(values):
        values["left.obs_ee_pose"][30:33, 1] += 0.2

    make_episode(tmp_path / "a.zarr", frames=90, edit=jump)
    make_episode(tmp_path / "b.zarr", frames=90)
    shard = make_episode(tmp_path / "c.zarr", seed=3) / "images.front_1/c/0"
    data = shard.read_bytes()
    shard.write_bytes(data[:3000] + bytes(400) + data[3400:])
    (make_episode(tmp_path / "d.zarr") / "zarr.json").write_text("{")
    text = cli("validate", tmp_path, tmp_path / "none", status=1).stdout
    assert "the left hand jumps by up to 20 cm; these frames are masked (frames 30-32)" in text
    assert f"it repeats the motion of {tmp_path / 'a.zarr'}" in text
    assert "images.front_1, frame" in text
    assert "zarr.json is damaged" in text
    assert "5 checked, 3 rejected" in text
    cli("validate", tmp_path / "a.zarr")


@pytest.mark.parametrize(
    ("tag", "located"),
    [
        (b"Exif\0\0II*\0\x08\0\0\0\x01\0\x25\x88" + bytes(14), True),
        (b"Exif\0\0MM\0*\0\0\0\x08\0\x01\x88\x25" + bytes(14), True),
        (b"http://ns.adobe.com/xap/1.0/\0<exif:GPSLatitude>48,51N", True),
        (b"Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\x88\x25" + bytes(12), False),
        (b"Exif\0\0MM", False),
    ],
)
def test_an_episode_whose_pictures_give_a_place_is_rejected(tmp_path, monkeypatch, tag, located):
    segment = b"\xff\xe1" + (len(tag) + 2).to_bytes(2, "big") + tag
    episode = open_episode(make_episode(tmp_path / "e.zarr", frames=5))
    tagged = episode.jpeg(0)[:2] + segment + episode.jpeg(0)[2:]
    monkeypatch.setattr(type(episode), "jpeg", lambda *_: tagged)
    report = assess(episode)
    assert report.rejected == located
    assert any("where it was taken" in f.message for f in report.findings) == located
