import os
from importlib.util import find_spec
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import settings

from egoverse.cli import main

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")

SAMPLES = Path(os.environ.get("EGOVERSE_SAMPLES") or Path(__file__).parents[2] / "shared" / "data")


def require(available, reason):
    """Skip a test that lacks something; in CI, fail it."""
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def pytest_runtest_setup(item):
    if item.get_closest_marker("aria"):
        require(find_spec("projectaria_tools"), "needs the aria extra, on Python 3.12")


def isolate(patch, home):
    for name in list(os.environ):
        if name.startswith(("EGOVERSE_", "AWS_", "R2_")) and name != "EGOVERSE_SAMPLES":
            patch.delenv(name)
    patch.setenv("EGOVERSE_HOME", str(home))
    patch.setenv("EGOVERSE_MODELS", str(home))  # so that no test downloads the hand models
    patch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@pytest.fixture(scope="session", autouse=True)
def _session_home(tmp_path_factory):
    """Keeps fixtures of wider scope away from the developer's own EgoDB."""
    with pytest.MonkeyPatch.context() as patch:
        isolate(patch, tmp_path_factory.mktemp("home"))
        yield


@pytest.fixture(autouse=True)
def home(monkeypatch, tmp_path_factory):
    """An empty EGOVERSE_HOME for each test."""
    path = tmp_path_factory.mktemp("home")
    isolate(monkeypatch, path)
    return path


@pytest.fixture(scope="session")
def samples():
    """Real recordings, which their licences keep out of the repository."""
    require(SAMPLES.is_dir(), f"no sample recordings at {SAMPLES}; set EGOVERSE_SAMPLES")
    return SAMPLES


@pytest.fixture(scope="session")
def cli():
    """Runs `egoverse ARGS...` in this process and checks the exit status."""

    def run(*args, status=0, input=None):
        result = CliRunner().invoke(main, list(map(str, args)), input, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run
