import os
import shutil
import subprocess
import sys

from egoverse.db import EgoDB
from tests.factories import make_episode


def test_after_a_command_the_catalog_is_whole_in_its_one_file(tmp_path):
    command = [sys.executable, "-m", "egoverse", "add", make_episode(tmp_path / "a.zarr", frames=5)]
    subprocess.run(command, env=os.environ | {"EGOVERSE_HOME": str(tmp_path / "home")}, check=True)
    (tmp_path / "copy").mkdir()
    shutil.copy(tmp_path / "home/catalog.sqlite", tmp_path / "copy")
    assert EgoDB(tmp_path / "copy").count() == 1


def test_a_command_that_loaded_triton_ends_quietly():
    script = "import torch._dynamo; from egoverse.cli import main; main(['ls', '--count'])"
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert ended.stdout == "0\n" and "leaked" not in ended.stderr
