from tests.factories import make_episode


def test_a_tilde_is_the_home_or_part_of_a_name(cli, tmp_path, monkeypatch):
    make_episode(tmp_path / "~draft.zarr", frames=8)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("~draft.zarr", "~/~draft.zarr"):
        assert "human_bimanual" in cli("inspect", name).output
    assert "~nobody here" in cli("validate", "~nobody here/e.zarr", status=1).output
