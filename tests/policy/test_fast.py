import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from egoverse.policy import inference, synthetic
from egoverse.policy.fast import attention, layers
from egoverse.policy.fast.product import HAS_BYTES
from egoverse.policy.model import Model
from tests.policy import tiny


@pytest.fixture(autouse=True)
def _seeded_without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def error(ours, expected):
    return float((torch.as_tensor(ours) - expected).abs().max() / expected.abs().max())


@pytest.mark.parametrize("rows", [1, 7, 133])
@pytest.mark.parametrize("size", [1e-4, 1, 300])
def test_dense_chains_match_pytorch(rows, size):
    parts = [nn.LayerNorm(40), nn.Linear(40, 64), nn.GELU(), nn.Linear(64, 96), nn.SiLU()]
    model = nn.Sequential(*parts, nn.Linear(96, 32, bias=False))
    parts[0].weight.normal_(std=3), parts[0].bias.normal_()
    values, dense = size * torch.randn(rows, 40), layers.Dense(list(model), HAS_BYTES)
    assert error(dense(values), model(values)) < 2e-3
    layers.use_bytes(dense, True)
    assert error(dense(values), model(values)) < 0.05


@pytest.mark.parametrize("coarse", [False, HAS_BYTES])
@pytest.mark.parametrize("sign", [-1, 1])
def test_the_largest_sums_do_not_overflow(coarse, sign):
    model = nn.Sequential(nn.SiLU(), nn.Linear(4096, 32))
    model[1].weight.fill_(sign)
    values, dense = torch.full((4, 4096), 50.0), layers.Dense(list(model), coarse)
    layers.use_bytes(dense, coarse)
    assert error(dense(values), model(values)) < 0.02


@pytest.mark.parametrize(
    ("inputs", "kernel", "stride"), [(3, 7, 2), (32, 3, 1), (8, 3, 2), (8, 1, 2)]
)
@pytest.mark.parametrize("size", [(1, 1), (7, 9), (16, 16)])
def test_convolutions_and_pooling_match_pytorch(inputs, kernel, stride, size):
    conv, maps = nn.Conv2d(inputs, 32, kernel, stride, kernel // 2), torch.randn(2, inputs, *size)
    assert error(layers.Conv(conv)(maps), conv(maps)) < 3e-3
    assert torch.equal(layers.MaxPool()(maps), F.max_pool2d(maps, 3, 2, 1))


@pytest.mark.parametrize(("queries", "keys"), [(1, 1), (10, 64), (100, 129)])
def test_attention_matches_pytorch(queries, keys):
    parts = [2 * torch.randn(count, 64) for count in (queries, keys, keys)]
    heads = F.scaled_dot_product_attention(*(p.view(-1, 2, 32).transpose(0, 1) for p in parts))
    ours = attention.attend(*(part.numpy() for part in parts), 2)
    assert error(ours, heads.transpose(0, 1).flatten(1)) < 5e-3


@pytest.mark.parametrize("tolerance", [0, 0.006])
def test_a_quantized_policy_stays_within_a_hundredth_of_the_range(monkeypatch, tolerance):
    sizes = {
        "image_size": 48,
        "relative": False,
        "vision": {"width": 32, "stages": 2, "max_pool": True},
        "trunk": {"width": 64, "heads": 2, "blocks": 2},
        "decoder": {"heads": 2, "mlp_layers": 3, "output": "velocity"},
    }
    config = tiny.config(model=sizes).model
    spec = synthetic.spec("eva", config)
    model, batch = Model(config, [spec]), tiny.batch(spec)
    model({"eva": batch})  # moves the batch norms' statistics off their start
    monkeypatch.setattr(inference, "_gains_from_integers", lambda *_: True)
    monkeypatch.setattr(inference, "_BYTE_TOLERANCE", tolerance)
    exact = inference.Policy(copy.deepcopy(model), [spec], "cpu", exact=True)
    fast = inference.Policy(model, [spec], "cpu")
    kinds = {type(module) for module in model.modules()}
    assert {layers.Conv, layers.Trunk, layers.Decode, layers.MaxPool} <= kinds
    mlp = model.heads["eva"].blocks[0].mlp
    assert (mlp.layers is mlp.coarse) == bool(HAS_BYTES and tolerance)
    chunks = [policy.predict_batch("eva", batch, 0) for policy in (exact, fast)]
    assert 0 < np.abs(chunks[0] - chunks[1]).max() / 2 < (0.01 if tolerance else 0.001)
