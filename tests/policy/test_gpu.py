import numpy as np
import pytest
import torch

from egoverse.policy import Policy, read_history, train
from tests.policy import tiny

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(scope="module", autouse=True)
def _device():
    """In place of the fixture that hides the GPU."""


def test_a_step_on_a_gpu_is_a_cuda_graph_and_never_waits():
    own, batches = tiny.learner(precision="auto")
    batches = {name: {k: x.pin_memory() for k, x in b.items()} for name, b in batches.items()}
    for step in range(4):
        own.step(batches, step, 1e-3)
    torch.cuda.set_sync_debug_mode("error")
    try:
        reports = [own.step(batches, step, 0.0) for step in (4, 5, 4)]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert own.compiled and not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]
    torch.testing.assert_close(reports[0], reports[2], atol=1e-2, rtol=1e-2)
    assert not torch.equal(reports[0], reports[1])


def test_a_gpu_trains_compiled_as_eager_and_predicts_as_a_cpu(data, tmp_path):
    runs = [train(tiny.config(data=data, compile=on), tmp_path / str(on)) for on in (True, False)]
    compiled, eager = (read_history(run)[-1]["loss"] for run in runs)
    assert compiled == pytest.approx(eager, rel=0.02)
    policies, (images, state) = (
        [Policy.load(runs[0], d) for d in ("cuda", "cpu")],
        tiny.observation(),
    )
    for row in (0, 1):
        single = {camera: pictures[row] for camera, pictures in images.items()}
        chunks = [policy.predict("eva", single, state[row], seed=row) for policy in policies]
        np.testing.assert_allclose(*chunks, atol=1e-2)
    train(tiny.config(data=data, init=str(runs[0])), tmp_path / "beside the policy's graph")
