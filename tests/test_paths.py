import os
import re
from pathlib import Path

import pytest

import egoverse
from egoverse import formats
from tests import damage
from tests.factories import make_episode


def test_a_tilde_is_the_home_or_part_of_a_name(cli, tmp_path, monkeypatch):
    make_episode(tmp_path / "~draft.zarr", frames=8)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("~draft.zarr", "~/~draft.zarr"):
        assert "human_bimanual" in cli("inspect", name).output
    assert "~nobody here" in cli("validate", "~nobody here/e.zarr", status=1).output


def test_an_address_is_not_taken_for_a_folder(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli("add", make_episode(tmp_path / "a.zarr", frames=8))
    cli("pin", "--out", "pin.json")
    for command in (["backup"], ["sync", "pin.json", "--to"], ["pin", "--out"]):
        assert "an address" in cli(*command, "s3://bucket/x", status=1).stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.zarr", "pin.json"]


@pytest.mark.parametrize("named", [False, True])
def test_a_forbidden_recording_is_not_taken_for_none(tmp_path, monkeypatch, named):
    for name in ("closed", "open"):
        (tmp_path / name).mkdir()
        damage.SOURCES["egodex"](tmp_path / name)
    stat = os.stat

    def refusing(path, **options):  # root may read everything, whatever the mode
        if "/closed/" in str(path):
            raise PermissionError(13, "Permission denied", str(path))
        return stat(path, **options)

    paths = sorted(tmp_path.rglob("*.hdf5")) if named else [tmp_path]
    monkeypatch.setattr(os, "stat", refusing)
    *refused, found = formats.discover(paths)
    assert found.format == "egodex"
    assert refused and all("Permission denied" in item.reason for item in refused)


def test_no_module_asks_path_itself_whether_a_file_is_there():
    lenient = re.compile(r"(?<!\bsa)(?<!\be)(?<!\bentry)(?<!theirs\))\.(exists|is_file|is_dir)\(\)")
    modules = Path(egoverse.__file__).parent.rglob("*.py")
    assert [module.name for module in modules if lenient.search(module.read_text())] == []
