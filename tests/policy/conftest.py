import pytest

from tests.policy import tiny


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    return str(tiny.corpus(tmp_path_factory.mktemp("data")))


@pytest.fixture(scope="module", autouse=True)
def _device():
    """Only a CPU repeats a run exactly."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("torch.cuda.is_available", lambda: False)
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        yield
