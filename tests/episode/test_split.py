import json

import numpy as np
import pytest

from egoverse import EgoVerseDataset
from egoverse.episode import Span, find_episodes, open_episode, protocol, split
from egoverse.errors import UsageError
from tests.clips import write_csv
from tests.factories import make_episode, signals


def unit(path, **options):
    """Three demonstrations of 2 s, with pauses of 2 s between them."""
    moving = np.arange(300) // 60 % 2 == 0

    def edit(values):
        values.update(signals("human_bimanual", 2 * np.cumsum(moving) / 30))

    return make_episode(path, frames=300, edit=edit, **options)


def test_a_unit_is_cut_at_its_pauses(tmp_path):
    spans = split.between_idle(open_episode(unit(tmp_path / "u.zarr")), 1.5)
    assert (
        np.abs(
            [(s.start, s.end) for s in spans] - np.array([(0, 66), (114, 186), (234, 300)])
        ).max()
        < 5
    )


def test_pieces_keep_everything_and_no_chunk_leaves_one(tmp_path, cli):
    spans = [Span("fold", 0, 200), Span("smooth", 130, 150, {"tags": ["slow"]})]
    whole = open_episode(unit(tmp_path / "u.zarr", spans=spans, breaks=[140], license="CC0"))
    table = write_csv(
        tmp_path / "s.csv",
        "Start,End,Label,Active hand",
        [(0, 2, "one", "Left"), ("0:04", "0:06", "two", "")],
    )
    cli("split", tmp_path / "u.zarr", "--spans", table, "--out", tmp_path / "out")
    first, second = map(open_episode, find_episodes(tmp_path / "out"))
    assert (len(first), first.metadata.extra["active_hand"]) == (60, "left")
    assert second.id == "u_000120-000180"
    assert second.jpeg(5) == whole.jpeg(125)
    assert np.allclose(second["left.obs_keypoints"], whole["left.obs_keypoints"][120:180])
    assert second.annotations == (
        Span("two", 0, 60),
        Span("fold", 0, 60),
        Span("smooth", 10, 30, {"tags": ["slow"]}),
    )
    assert (second.breaks, second.metadata.recording, second.metadata.license) == (
        (20,),
        "u",
        "CC0",
    )
    mask = EgoVerseDataset(tmp_path / "out", mode="total", cameras=[]).sample(first.id, 45)["mask"]
    assert np.asarray(mask)[:, 0].mean() == pytest.approx(14 / 30, abs=0.02)


def test_published_episodes_are_split_in_our_conventions(samples, tmp_path):
    for path in find_episodes(samples / "published"):
        whole = open_episode(path)
        piece = open_episode(*split.split_episode(whole, [Span("", 38, 44)], tmp_path / whole.id))
        for key in whole.keys:
            valid = whole.signal(key).valid[38:44]
            assert (piece.signal(key).valid == valid).all(), key
            rows = valid.reshape(6, -1).any(axis=1)
            assert np.allclose(piece[key][rows], whole[key][38:44][rows], atol=1e-6), key
        assert np.allclose(
            piece.camera_pose("left").values, whole.camera_pose("left").values[38:44], atol=1e-6
        )


def test_nothing_is_written_over(tmp_path):
    episode = open_episode(make_episode(tmp_path / "u.zarr"))
    with pytest.raises(UsageError, match="already exists"):
        split.split_episode(episode, [Span("", 0, 9)], tmp_path)


def test_splitting_in_the_catalog_and_its_coverage(tmp_path, cli):
    facts = {"scene": "kitchen", "operator": "a", "objects": ("shirt", "towel")}
    cli("add", unit(tmp_path / "u.zarr", **facts))
    pieces = [row["episode"] for row in json.loads(cli("split", "u", "--json").stdout)]
    assert list(EgoVerseDataset(mode="total", cameras=[]).episode_ids) == pieces
    assert len(pieces) == 3
    lines = {
        line["task"]: line for line in json.loads(cli("coverage", "--lab", "rl2", "--json").stdout)
    }
    assert len(lines) == 6
    assert [lines["fold_clothes"][k] for k in ("scenes", "objects", "demonstrators", "units")] == [
        1,
        2,
        1,
        1,
    ]
    assert "scenes: 1, not 8 to 12" in cli("coverage").stdout


def test_a_lab_that_follows_the_protocol_has_no_gaps():
    def row(number, **changes):
        facts = {"embodiment": "aria_bimanual", "lab": "eth", "task": "Cup-on-Saucer"}
        facts |= {"scene": f"s{number % 8}", "operator": f"p{number % 3}", "objects": ["cup"]}
        return {**facts, "episode_hash": str(number), "recording": "", "duration_s": 280, **changes}

    def cups(rows):
        return protocol.coverage(rows, protocol.Protocol.load(protocol.BUILT_IN))[1]

    rows = [row(number) for number in range(16)]
    assert cups([*rows, row(99, embodiment="eva_bimanual")]) == protocol.Coverage(
        "eth", "cup_on_saucer", 8, 1, 3, 16, 74.7, ()
    )
    more = [row(100 + number, scene="s0", operator="") for number in range(9)]
    assert cups(rows + more).gaps == (
        "units in scene s0: 11, not 1 to 10",
        "episodes with no operator: 9",
    )


def test_spans_of_the_same_frames_give_one_piece_with_each_text(tmp_path, cli):
    table = write_csv(tmp_path / "s.csv", "start,end,text", [(0, 1, "fold"), (0, 1, "plier")])
    path, out = make_episode(tmp_path / "u.zarr"), tmp_path / "out"
    (row,) = json.loads(cli("split", path, "--spans", table, "--out", out, "--json").stdout)
    piece = open_episode(out / f"{row['episode']}.zarr")
    assert [span.text for span in piece.annotations] == ["fold", "plier"]
