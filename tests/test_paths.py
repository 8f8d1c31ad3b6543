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
