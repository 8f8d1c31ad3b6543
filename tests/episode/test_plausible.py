import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from egoverse import EgoVerseDataset
from egoverse.episode import Signal, open_episode, plausible, teleports
from tests.factories import make_episode

PALM = "right.obs_ee_pose"


def shifted(tmp_path, frames, by=0.1, key=PALM, **options):
    def edit(values):
        values[key][frames, 0] += by

    return open_episode(make_episode(tmp_path / "e.zarr", frames=90, edit=edit, **options))


@pytest.mark.parametrize("frames", [slice(40, 41), slice(20, 50)])
def test_an_excursion_is_masked_in_every_key_of_that_hand(tmp_path, frames):
    episode, expected = shifted(tmp_path, frames, 0.08), np.ones(90, bool)
    expected[frames] = False
    for name in ("obs_ee_pose", "obs_wrist_pose", "obs_keypoints"):
        assert (episode.valid(f"right.{name}") == expected).all()
        assert episode.valid(f"left.{name}").all()
    assert (episode[PALM][frames] == episode[PALM][frames.start - 1]).all()
    assert open_episode(tmp_path / "e.zarr", as_stored=True).valid(PALM).all()


@pytest.mark.parametrize("fps", [29, 30, 60])
@pytest.mark.parametrize("key", [PALM, "obs_head_pose"])
def test_no_chunk_crosses_a_lasting_jump(tmp_path, fps, key):
    episode = shifted(tmp_path, slice(45, None), 0.26, key, fps=fps)
    assert not episode.valid(key)[44:46].any()
    assert episode.valid(key).mean() > 0.8
    if key == PALM:
        sample = EgoVerseDataset(tmp_path, mode="total", cameras=[]).sample("e", 30)
        x, valid = (np.asarray(sample[name])[:, 9] for name in ("actions", "mask"))
        assert valid[0]
        assert np.ptp(x[valid]) < 0.15


@pytest.mark.parametrize("frame", [1, 2, 88, 89])
def test_a_jump_next_to_the_end_is_not_bridged(tmp_path, frame):
    valid = shifted(tmp_path, slice(frame, None)).valid(PALM)
    assert not (valid[:frame].any() and valid[frame:].any())
    assert valid[10:80].all()


def test_a_jump_at_a_break_or_a_gap_is_no_teleport(tmp_path):
    assert shifted(tmp_path / "a", slice(45, None), breaks=[45]).valid(PALM).all()
    times = np.arange(90) / 30 + (np.arange(90) >= 45)
    assert shifted(tmp_path / "b", slice(45, None), times=times).valid(PALM).all()


def test_a_freeze_that_ends_in_a_jump_is_masked(tmp_path):
    def edit(values):
        values[PALM][:, 0] = np.arange(90) * 0.01
        values[PALM][30:50] = values[PALM][30]

    valid = open_episode(make_episode(tmp_path / "e.zarr", frames=90, edit=edit)).valid(PALM)
    assert valid[:31].all()
    assert not valid[31:51].any()


def test_a_robot_is_never_masked(tmp_path):
    assert shifted(tmp_path, slice(40, 41), embodiment="eva_bimanual").valid(PALM).all()


class Clock:
    breaks = ()

    def __init__(self, fps):
        self.fps, self.times_s = fps, np.arange(2 * fps) / fps


def jumps(clock, x):
    values = np.c_[x, 0 * x, 0 * x]
    return teleports.find_jumps(clock, Signal(values, np.ones(len(x), bool)))


RATES = st.sampled_from([10, 15, 20, 30, 60])


@given(RATES, st.floats(0.1, 0.8), st.floats(0.25, 0.6), st.floats(0.5, 0.7))
def test_the_fastest_reaches_are_honest(fps, metres, seconds, start):
    clock = Clock(fps)
    t = np.clip((clock.times_s - start) / seconds, 0, 1)
    assert not jumps(clock, metres * (10 * t**3 - 15 * t**4 + 6 * t**5))  # up to 6 m/s


@given(RATES, st.floats(1, 6), st.floats(0, 6))
def test_shaking_is_honest(fps, hertz, phase):
    clock = Clock(fps)
    x = 0.05 * np.sin(2 * np.pi * hertz * clock.times_s + phase)
    assert not jumps(clock, x)


def test_a_strike_that_stops_dead_is_honest():
    clock = Clock(30)
    assert not jumps(clock, 20 * np.clip(clock.times_s - 1, 0, 0.2) ** 2)  # 8 m/s at the impact


@pytest.mark.parametrize("share", [0.1, 0.3, 0.5, 0.8])
@pytest.mark.parametrize("size", [0.08, 0.26])
def test_a_jump_that_was_interpolated_to_the_frames_is_masked(tmp_path, share, size):
    away = np.interp(np.arange(90) + share, np.arange(90), np.isin(np.arange(90), range(30, 40)))
    valid = shifted(tmp_path / "a", slice(None), size * away).valid(PALM)
    assert not valid[away > 0.15].any()
    assert valid[away == 0].all()
    lasting = np.clip(np.arange(90) + share - 45, 0, 1)
    assert not shifted(tmp_path / "b", slice(None), size * lasting).valid(PALM)[44:47].any()


def exchanged(tmp_path, frames, lost=slice(0), **options):
    def edit(values):
        left, right = values["left.obs_ee_pose"], values["right.obs_ee_pose"]
        left[frames], right[frames] = right[frames].copy(), left[frames].copy()
        left[lost] = np.nan

    return open_episode(
        make_episode(tmp_path / "e.zarr", frames=400, size=(16, 16), edit=edit, **options)
    )


@pytest.mark.parametrize("start", [40, 300])
def test_a_swap_that_ends_out_of_sight_costs_no_honest_frames(tmp_path, start):
    end = start + 30
    valid = exchanged(tmp_path, slice(start, end), slice(end, end + 15)).valid("right.obs_ee_pose")
    assert valid[: start - 5].all() and not valid[start:end].any() and valid[end + 15 :].all()


def test_arms_may_be_crossed_after_a_break(tmp_path):
    episode = exchanged(tmp_path, slice(300, None), breaks=[300])
    assert not plausible.exchanged_frames(episode).any()
