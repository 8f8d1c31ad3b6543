import pytest

from tests.policy import tiny


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    return str(tiny.corpus(tmp_path_factory.mktemp("data")))
