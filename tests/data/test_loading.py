import pickle
import shutil
import subprocess
import sys
from collections import Counter
from itertools import islice

import numpy as np
import psutil
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import chisquare
from torch.utils.data import DataLoader

from egoverse import EgoVerseDataset, Mixture, db
from egoverse.data import EmptySplitError, Stats
from egoverse.data.quantiles import Selector
from egoverse.data.shuffle import shuffled
from egoverse.errors import DataError, UsageError
from tests.factories import make_episode


def lose_head(values):
    values["obs_head_pose"][:10] = np.nan


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Human frames: 20 valid of 30, 60 and 20. Robot frames: 25."""
    path = tmp_path_factory.mktemp("episodes")
    make_episode(path / "a", frames=30, edit=lose_head)
    make_episode(path / "b", frames=60, seed=1)
    make_episode(path / "c", frames=20, seed=2, fps=60)
    make_episode(path / "r", "eva_right_arm", 25, seed=3)
    return path


VALID_FRAMES = [
    (n, f)
    for n, start, end in (("a", 10, 30), ("b", 0, 60), ("c", 0, 20))
    for f in range(start, end)
]


def dataset(folder, embodiment="human", **options):
    return EgoVerseDataset(
        folder, None, embodiment, **{"mode": "total", "image_size": 16, **options}
    )


def names(batches):
    return [pair for b in batches for pair in zip(b["episode"], b["frame"].tolist(), strict=True)]


@pytest.mark.parametrize(
    ("workers", "start"), [(0, None), (2, "fork"), (1, "spawn"), (1, "forkserver")]
)
def test_a_pass_gives_each_valid_frame_once_and_equals_indexing(folder, workers, start):
    ds = dataset(folder)
    batches = list(ds.loader(16, workers, seed=0, start_method=start))
    assert sorted(names(batches)) == VALID_FRAMES != names(batches)
    assert sum(len(batch["frame"]) != 16 for batch in batches) <= max(workers, 1)
    for i, name in enumerate(names(batches[:1])):
        for key in ("images.front_1", "actions", "mask", "state"):
            assert torch.equal(batches[0][key][i], ds.sample(*name)[key])


def test_a_script_with_workers_needs_no_main_guard(folder, tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import sys, egoverse\n"
        "ds = egoverse.EgoVerseDataset(sys.argv[1], embodiment='human', mode='total')\n"
        "print(sum(len(batch['frame']) for batch in ds.loader(16, workers=2)))\n"
    )
    assert int(subprocess.check_output([sys.executable, script, folder])) == len(VALID_FRAMES)


def test_each_pass_has_a_new_order_that_follows_from_the_seed(folder):
    ds = dataset(folder, cameras=[])
    loader = ds.loader(seed=5)
    assert names(loader) == names(ds.loader(seed=5)) != names(loader)
    assert names(ds.loader(shuffle=False)) == VALID_FRAMES
    assert len(names(ds.loader(drop_last=True))) == 96


def test_a_plain_dataloader_and_a_pickled_copy_work(folder):
    ds = dataset(folder)
    ds.loader()
    copy = pickle.loads(pickle.dumps(ds))
    batch = next(iter(DataLoader(copy, 4, sampler=[109, 0, 50, 7], num_workers=1)))
    assert names([batch]) == [("c", 19), ("a", 0), ("b", 20), ("a", 7)]
    assert torch.equal(batch["images.front_1"][0], ds[-1]["images.front_1"])
    with pytest.raises(IndexError):
        ds[110]


@given(count=st.integers(1, 3000), seed=st.integers(0, 2**40))
def test_the_shuffle_is_a_permutation_in_every_pass(count, seed):
    for order in shuffled(np.arange(2 * count), count, seed).reshape(2, count):
        assert sorted(order) == list(range(count))


def test_the_shuffle_is_uniform_at_any_size():
    orders = Counter(map(tuple, shuffled(np.arange(4 * 12_000), 4, 0).reshape(-1, 4).tolist()))
    assert len(orders) == 24 and chisquare(list(orders.values())).pvalue > 1e-3
    parts = shuffled(np.arange(20_001), 722_000_000, 0) // 72_200_000
    assert chisquare(np.bincount(10 * parts[:-1] + parts[1:], minlength=100)).pvalue > 1e-3


def test_a_mixture_keeps_its_ratio_and_is_uniform_over_valid_frames(folder):
    mixture = Mixture({name: dataset(folder, name, cameras=[]) for name in ("human", "eva")})
    steps = list(islice(mixture.loader(), 300))
    assert {(len(s["human"]["frame"]), len(s["eva"]["frame"])) for s in steps} == {(16, 16)}
    counts = Counter(names(step["human"] for step in steps))
    assert sorted(counts) == VALID_FRAMES
    assert chisquare(list(counts.values())).pvalue > 0.01


def test_a_step_is_the_same_after_a_resume_in_workers_and_over_ranks(folder):
    mixture = Mixture({"human": dataset(folder, cameras=[])}, {"human": 6})

    def steps(count, **options):
        return [names([step["human"]]) for step in islice(mixture.loader(3, **options), count)]

    whole = steps(30)
    assert steps(5, start_step=25, workers=2) == whole[25:]
    halves = [steps(30, rank=rank, world_size=2) for rank in (0, 1)]
    assert [first + second for first, second in zip(*halves, strict=True)] == whole


def test_a_dataset_with_nothing_valid_says_so(tmp_path):
    ds = dataset(make_episode(tmp_path / "a", frames=5, edit=lose_head))
    for use in (ds.stats, lambda: list(ds.loader()), lambda: next(Mixture({"a": ds}, 1).loader())):
        with pytest.raises(DataError, match="no frame of the 1 selected episodes"):
            use()


def test_files_do_not_stay_open(tmp_path):
    path = make_episode(tmp_path / ".a", frames=2)
    for number in range(200):
        (tmp_path / f"{number}.zarr").symlink_to(path)
    ds = dataset(tmp_path)
    before = psutil.Process().num_fds()
    assert len(names(ds.loader())) == 400
    assert psutil.Process().num_fds() <= before


def test_the_cache_is_reused_follows_its_source_and_survives_removal(tmp_path, home):
    def green(ds):
        return int(ds[1]["images.front_1"][1, 0, 0])

    path = make_episode(tmp_path / "a", frames=3, seed=2)
    ds = dataset(path, cache=True)
    assert green(ds) == pytest.approx(32, abs=3)
    (file,) = (home / "cache" / "frames").iterdir()
    inode = file.stat().st_ino
    assert green(dataset(path, cache=True)) == green(ds) and file.stat().st_ino == inode
    shutil.rmtree(file.parent)
    assert green(ds) == pytest.approx(32, abs=3)
    shutil.rmtree(path)
    make_episode(path, frames=3, seed=9)
    assert green(dataset(path, cache=True)) == pytest.approx(144, abs=3)


@pytest.mark.parametrize("opened", [False, True])
@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: bytes(len(data) - 12) + data[-12:],
        lambda data: data[:-12] + b"\xff" * 12,
    ],
    ids=["empty", "cut", "a hole", "huge lengths"],
)
def test_a_damaged_cache_is_made_again(tmp_path, home, damage, opened):
    ds = dataset(make_episode(tmp_path / "día 数据", frames=3), cache=True)
    whole = ds.batch([0, 1, 2])["images.front_1"]
    (file,) = (home / "cache" / "frames").iterdir()
    file.write_bytes(damage(file.read_bytes()))
    ds = ds if opened else dataset(tmp_path, cache=True)
    assert torch.equal(ds.batch([0, 1, 2])["images.front_1"], whole)


def test_the_cache_stays_near_its_limit(folder, home, monkeypatch):
    for limit in ("nan", "much", "0.00005"):
        monkeypatch.setenv("EGOVERSE_FRAME_CACHE_GB", limit)
        with pytest.raises(UsageError, match="EGOVERSE_FRAME_CACHE_GB"):
            dataset(folder, cache=True, image_size=224)
    for size in range(8, 20):
        dataset(folder / "c", cache=True, image_size=size).loader()
    sizes = [file.stat().st_size for file in (home / "cache" / "frames").iterdir()]
    assert 1 < len(sizes) < 12 and sum(sizes) <= 50_000 + max(sizes)


@given(seed=st.integers(0, 2**32 - 1), rows=st.integers(1, 400))
def test_selected_quantiles_equal_numpys(seed, rows):
    rng = np.random.default_rng(seed)
    values = (rng.normal(size=(rows, 3)) * (1, 1e-6, 1e4)).round(8).astype(np.float32)
    values[:, 0] = values[:, 0].round()
    mask = rng.random((rows, 3)) < 0.8
    mask[0] = True
    selector = Selector(3, (0, 0.01, 0.99, 1))
    selector.add(values, mask)
    selector.next_pass()
    selector.add(values, mask)
    for column, found in enumerate(selector.result().T):
        expected = np.quantile(values[mask[:, column], column].astype(float), (0, 0.01, 0.99, 1))
        assert_allclose(found, expected, rtol=1e-9, atol=1e-15)


@pytest.mark.parametrize("relative", [False, True])
def test_statistics_pool_all_valid_values(folder, relative):
    ds = dataset(folder, cameras=[])
    batch, stats = ds.batch(range(len(ds))), Stats.from_dict(ds.stats(relative).to_dict())
    batch["actions"] -= relative * batch["state"][:, None]
    for found, values, mask in (
        (stats.state, batch["state"], batch["state_mask"]),
        (stats.actions, batch["actions"], batch["mask"]),
    ):
        pooled = np.where(mask, values, np.nan).reshape(-1, 18)
        expected = np.nanquantile(pooled, (0.01, 0.99), axis=0)
        assert_allclose([found.q01, found.q99], expected, atol=1e-6)
        assert_allclose(found.normalize(expected), np.outer((-1, 1), np.ones(18)), atol=1e-3)


def test_constant_rare_and_absent_columns_normalise_sanely(tmp_path):
    def edit(values):
        values["right.obs_gripper"][:] = values["right.cmd_gripper"][:] = 1
        values["right.cmd_gripper"][0] = 0

    ds = dataset(make_episode(tmp_path / "a", "eva_right_arm", edit=edit), "eva", cameras=[])
    batch = ds.batch(range(len(ds)))
    for key in ("state", "actions"):
        scaled = ds.stats()[key].normalize(batch[key])
        assert np.isfinite(scaled).all() and np.abs(scaled[..., 19]).max() <= 1
        assert_allclose(ds.stats()[key].denormalize(scaled), batch[key], atol=1e-6)


@pytest.fixture(scope="module")
def crowd(tmp_path_factory):
    path = tmp_path_factory.mktemp("crowd")
    for i in range(60):
        recording = f"take{i % 4}" if i >= 44 else ""
        make_episode(path / f"e{i:02}", frames=1, operator=f"p{i % 12}", recording=recording)
    return path


def ids(source, mode, **options):
    return set(EgoVerseDataset(source, mode=mode, cameras=[], **options).episode_ids)


def test_sides_are_disjoint_stable_and_keep_recordings_together(crowd):
    train, valid = ids(crowd, "train"), ids(crowd, "valid")
    assert train | valid == ids(crowd, "total") and not train & valid and 4 < len(valid) < 24
    early = [f"e{i:02}" for i in range(30)]
    assert ids(crowd, "valid", filters={"episode_hash": early}) == valid.intersection(early)
    half = ids(crowd, "valid", valid_ratio=0.5)
    assert all((f"e{i}" in half) == (f"e{i + 4}" in half) for i in range(44, 56))


def test_percent_draws_nested_subsets_of_train(crowd):
    small, large = (ids(crowd, "percent", percent=share) for share in (0.1, 0.5))
    assert small < large < ids(crowd, "train")
    assert len(large) == len(ids(crowd, "train")) // 2


def test_people_can_be_held_out_by_hash_or_by_name(crowd):
    valid = ids(crowd, "valid", split_by="operator", valid_ratio=0.5)
    people = {int(name[1:]) % 12 for name in valid}
    assert len(valid) == 5 * len(people) < 60
    assert ids(crowd, "valid", holdout={"operator": "p3"}) == {
        *("e03", "e15", "e27", "e39", "e51"),
        *("e47", "e55", "e59"),  # cut from the same recording as e51
    }
    with pytest.raises(UsageError, match="cannot split by scene"):
        ids(crowd, "train", split_by="scene")
    with pytest.raises(EmptySplitError, match="the valid side is empty"):
        ids(crowd, "valid", valid_ratio=0)


def test_a_holdout_takes_every_piece_of_its_recordings(crowd):
    pieces = {"e44", "e48", "e52", "e56"}
    assert ids(crowd, "valid", holdout={"episode_hash": "e48"}) == pieces
    assert not ids(crowd, "train", holdout={"episode_hash": "e48"}) & pieces


def test_a_filter_never_moves_an_episode_of_a_pin_to_the_valid_side(crowd, tmp_path):
    db.select(crowd, db.Query(hold_out={"operator": ["p3"]})).save(tmp_path / "pin.json")
    others = {"episode_hash": [f"e{i:02}" for i in range(44) if i % 12 != 3]}
    assert ids(crowd, "valid", filters=others)
    assert ids(tmp_path / "pin.json", "train", filters=others) == set(others["episode_hash"])
    with pytest.raises(EmptySplitError):
        ids(tmp_path / "pin.json", "valid", filters=others)


def test_a_workers_fault_arrives_as_it_was_raised(tmp_path):
    ds = dataset(make_episode(tmp_path / "a", frames=3))
    loader = ds.loader(workers=1)
    (tmp_path / "a" / "images.front_1" / "c" / "0").unlink()
    with pytest.raises(DataError, match=r"^episode a, images.front_1, frame \d: .* is missing$"):
        list(loader)


def test_a_row_of_another_embodiment_than_its_files_is_refused(folder):
    robot = db.select(folder / "r")
    mislabelled = robot.with_columns(embodiment=np.array(["human_right_arm"], object))
    with pytest.raises(DataError, match="episode r is eva_right_arm, but its row says human"):
        dataset(mislabelled)[0]


def test_a_mask_is_not_taken_for_indices(folder):
    with pytest.raises(UsageError, match="whole numbers"):
        dataset(folder).batch(np.arange(110) > 50)
