"""Every reader against damaged and hostile files. `tests/damage.py` makes and reads them."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from egoverse import formats
from egoverse.formats import hdf5
from tests import damage
from tests.hostile import HOSTILE

ARIA = [source for source in damage.SOURCES if source.startswith("aria")]


def fault(source, name, file, end, said):
    if end == "crashed":
        return said
    if name in HOSTILE:
        return "" if end == "refused" and re.search(HOSTILE[name][3], said) else said
    if name not in damage.PLAIN or (
        name == "half" and end == "read" and file[-3:] in ("csv", "txt")
    ):
        return ""  # a table that is cut at a row's end is a shorter table, and the rest is masked
    part = file.split("/")[1] if file.startswith("a.zarr") else Path(file).stem
    return "" if end == "refused" and part in said else said


@pytest.mark.parametrize("aria", [False, pytest.param(True, marks=pytest.mark.aria)])
def test_each_damaged_file_is_refused_by_name_within_limits(request, tmp_path, aria):
    if aria:
        request.getfixturevalue("samples")
    sources = [source for source in damage.SOURCES if (source in ARIA) == aria]
    command = [sys.executable, "-m", "tests.damage", tmp_path, "2" if aria else "8", *sources]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    outcomes = [json.loads(line) for line in run.stdout.splitlines()]
    assert [outcome for outcome in outcomes if fault(*outcome)] == []
    assert {outcome[0] for outcome in outcomes} == set(sources)
    hostile = {name for name, case in HOSTILE.items() if case[0] in sources}
    assert {outcome[1] for outcome in outcomes} >= hostile


@pytest.mark.parametrize("name", ["a newer format", "a lost chunk", "empty pictures"])
def test_each_command_names_a_damaged_episode(tmp_path, cli, name):
    source, file, spoil, cause = HOSTILE[name]
    damage.SOURCES[source](tmp_path)
    spoil(tmp_path / file)
    episode, out = tmp_path / "a.zarr", tmp_path / "out"
    for command in (
        ["add", episode],
        ["validate", episode],
        ["inspect", episode, "--video", out],
        ["split", episode, "--annotations", "--out", out],
        ["export", "--data", episode, "--format", "lerobot-v3", "--out", out],
        ["export", "--data", episode, "--format", "rerun", "--out", out],
    ):
        assert re.search(cause, cli(*command, status=1).output)
        assert [path.name for path in tmp_path.iterdir()] == ["a.zarr"]


def test_a_fault_that_no_source_foresaw_stops_no_other_recording(tmp_path, monkeypatch):
    damage.SOURCES["human"](tmp_path)
    (tmp_path / "0.hdf5").touch()
    monkeypatch.setattr(hdf5, "open_hdf5", lambda path: 1 / 0)
    bad, good = formats.discover([tmp_path])
    assert (bad.reason, good.format) == ("unexpected ZeroDivisionError: division by zero", "zarr")
