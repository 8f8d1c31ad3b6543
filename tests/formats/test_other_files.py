"""An upload is converted on a server, whose other files it must not bring into an episode."""

import json
import sys
from types import SimpleNamespace

import h5py
import numpy as np
import pytest

from egoverse import extras, formats
from egoverse.errors import DataError, EgoVerseError
from egoverse.formats import aria_vrs, hdf5

ROWS = np.arange(8, dtype=np.uint8)


@pytest.mark.parametrize("name", ["link", "group/rows", "soft", "stored", "virtual"])
def test_an_hdf5_array_must_lie_in_its_own_file(tmp_path, name):
    other, raw, upload = (str(tmp_path / file) for file in ("other.h5", "raw", "upload.h5"))
    ROWS.tofile(raw)
    with h5py.File(other, "w") as file:
        file["rows"] = ROWS
    with h5py.File(upload, "w") as file:
        file["link"] = h5py.ExternalLink(other, "rows")
        file["group"] = h5py.ExternalLink(other, "/")
        file["soft"] = h5py.SoftLink("/group/rows")
        file.create_dataset("stored", ROWS.shape, ROWS.dtype, external=[(raw, 0, ROWS.nbytes)])
        layout = h5py.VirtualLayout(ROWS.shape, ROWS.dtype)
        layout[:] = h5py.VirtualSource(other, "rows", ROWS.shape)
        file.create_virtual_dataset("virtual", layout)
    with hdf5.open_hdf5(tmp_path / "upload.h5") as file:
        assert np.array_equal(file[name], ROWS)  # the library itself follows it
        with pytest.raises(DataError, match=r"not an array stored in|has no dataset"):
            hdf5.dataset(file, name)


@pytest.mark.parametrize("table", ["poses", "keypoints", "frames", "annotations"])
def test_options_cannot_name_a_table_in_another_folder(tmp_path, table):
    (tmp_path / "a.mp4").touch()
    options = {table: {"file": "../other.csv"}}
    recording = formats.Recording("tracked_video", tmp_path, ("a.mp4",), options=options)
    with pytest.raises(EgoVerseError, match=rf"{table}\.file"):
        formats.convert(recording, tmp_path / "e.zarr")


@pytest.mark.aria
def test_a_list_of_vrs_chunks_is_not_followed(samples, tmp_path):
    chunks = {"chunks": [str(samples / "aria/gen2/recording.vrs")], "filename": "a" * 200}
    (tmp_path / "a.vrs").write_text(json.dumps(chunks))
    with pytest.raises(DataError, match="not an Aria recording"):
        aria_vrs.Vrs(tmp_path / "a.vrs")


@pytest.mark.parametrize(("minor", "advice"), [(12, "pip install"), (14, "on Python 3.12")])
def test_without_the_aria_library_the_advice_suits_the_python(monkeypatch, tmp_path, minor, advice):
    monkeypatch.setitem(sys.modules, "projectaria_tools.core", None)
    monkeypatch.setattr(extras, "sys", SimpleNamespace(version_info=(3, minor), executable="py"))
    (tmp_path / "a.vrs").write_bytes(b"VisionRe" + bytes(100))
    with pytest.raises(EgoVerseError, match=advice):
        aria_vrs.Vrs(tmp_path / "a.vrs")
