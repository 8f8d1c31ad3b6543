"""The built wheel in an environment of its own, as `pip install 'egoverse[EXTRAS]'` leaves it."""

import subprocess
import sys
import sysconfig
import venv
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]


def install(folder, *extras):
    """Returns the environment's `bin`. What the extras require is linked in, with no network."""
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", "--quiet"]
    options = ["--no-deps", "--no-index", "--no-compile"]
    subprocess.run([*pip, *options, *folder.glob("*.whl")], check=True)
    (own,) = metadata.distributions(path=[str(site)])
    for package in _required(own, extras):
        for name in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            if not (site / name).exists():
                (site / name).symlink_to(package.locate_file(name))
    return folder / "bin"


def _required(own, extras):
    wanted, seen = [("egoverse", extra) for extra in ("", *extras)], set()
    while wanted:
        name, extra = key = wanted.pop()
        if key in seen:
            continue
        seen.add(key)
        package = own if name == "egoverse" else metadata.distribution(name)
        for need in map(Requirement, package.requires or []):
            if not need.marker or need.marker.evaluate({"extra": extra}):
                wanted += [(canonicalize_name(need.name), part) for part in ("", *need.extras)]
    return [metadata.distribution(name) for name in {name for name, _ in seen} - {"egoverse"}]
