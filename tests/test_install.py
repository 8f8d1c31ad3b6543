"""`pip install git+URL`, which sees only what git holds, and builds it in another folder."""

import os
import shutil
import subprocess
import sys

from tests.conftest import require
from tests.installed import ROOT

SOURCE = ROOT / "src"


def files(folder):
    found = (path for path in (folder / "egoverse").rglob("*") if path.is_file())
    return {path.relative_to(folder) for path in found if "__pycache__" not in path.parts}


def test_installing_from_a_git_url(tmp_path):
    """From a new repository of these files, so that it tests them, committed or not."""
    require(shutil.which("git"), "git is not installed")
    repository, site = tmp_path / "repository", tmp_path / "site"
    shutil.copytree(SOURCE, repository / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in (".gitignore", "LICENSE", "README.md", "pyproject.toml"):
        shutil.copy(ROOT / name, repository)
    names = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    names |= {"GIT_CONFIG_GLOBAL": os.devnull, "PYTHONPATH": str(site)}

    def run(*command, cwd=tmp_path):
        return subprocess.check_output(command, cwd=cwd, env=names, text=True)

    author = ("-c", "user.name=test", "-c", "user.email=test@example.org")
    for step in (["init"], ["add", "."], [*author, "commit", "--message", "All"]):
        run("git", *step, cwd=repository)
    pip = (sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--target", site)
    run(*pip, "--no-deps", "--no-index", "--no-build-isolation", f"git+{repository.as_uri()}")

    assert files(site) == files(repository / "src")
    assert {".css", ".html", ".js", ".xml", ".yaml"} <= {path.suffix for path in files(site)}
    assert str(site) in run(sys.executable, "-c", "import egoverse; print(egoverse.__file__)")
    assert run(site / "bin/egoverse", "ls", "--count") == "0\n"  # it sets a catalog up
