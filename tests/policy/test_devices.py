"""What makes a step fast, as far as a CPU can check it."""

import json

import pytest
import torch
import torch.distributed as dist
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from egoverse.policy.augment import augment
from egoverse.policy.batch_norm import BatchNorm
from egoverse.policy.fast.tiled import Conv3x3
from egoverse.policy.learner import Objective
from tests.policy import tiny


class NoHostValues(TorchDispatchMode):
    """Fails on what waits for a GPU or copies to it: reading values, or making them in Python."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        by_mask = "index" in function.__name__ and any(
            getattr(index, "dtype", None) == torch.bool
            for argument in args
            if isinstance(argument, list)
            for index in argument
        )
        assert torch.Tag.data_dependent_output not in function.tags, function
        assert torch.Tag.dynamic_output_shape not in function.tags or (
            function is torch.ops.aten.index.Tensor and not by_mask
        ), function
        assert function is not torch.ops.aten.lift_fresh.default and not by_mask, function
        return function(*args, **kwargs or {})


def test_neither_a_step_nor_a_prediction_reads_a_value():
    own, batches = tiny.learner()
    own.step(batches, 0, 1e-3)
    with NoHostValues():
        own.step(batches, 1, 1e-3)
        own.model.eval().predict("eva", batches["eva"], batches["eva"]["actions"])
    with NoHostValues(), pytest.raises(AssertionError):
        bool(batches["eva"]["mask"].any())


def test_every_tensor_follows_the_models_device():
    own, batches = tiny.learner()
    inputs = {name: own.inputs(name, batch) for name, batch in batches.items()}
    inputs = {name: {k: x.to("meta") for k, x in batch.items()} for name, batch in inputs.items()}
    devices = set()

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            devices.update(x.device.type for x in tree_leaves(args) if torch.is_tensor(x))
            return function(*args, **kwargs or {})

    model = own.model.to("meta")
    with Watch():
        for batch in inputs.values():
            batch["images.front_1"] = augment(
                batch["images.front_1"], own.config.augment, batch["changes"][:, 0]
            )
        sum(model(inputs).values()).backward()
        model.eval().predict("eva", inputs["eva"], inputs["eva"]["actions"])
    assert devices == {"meta"}


def test_the_objective_compiles_once_as_one_graph():
    own, batches = tiny.learner()
    graphs, objective = [], Objective(own.model, own.config.augment, bf16=True)
    objective.compile(fullgraph=True, dynamic=False, backend=lambda g, _: graphs.append(g) or g)
    for _ in range(2):
        losses = objective({name: own.inputs(name, batch) for name, batch in batches.items()})
    assert len(graphs) == 1 and losses.dtype == torch.float32 and losses.isfinite().all()
    # A CUDA graph may change only what has a fixed address, and copies the rest at every step.
    given = [node for node in graphs[0].graph.nodes if node.op == "placeholder"]
    moving = [n.name for n in given if not n.meta["tensor_dict"].get("_dynamo_static_input_type")]
    assert all(name.startswith("l_batches") for name in moving), moving


def test_batch_norm_across_ranks_compiles_and_equals_pytorchs(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        ours, theirs = BatchNorm(3), torch.nn.BatchNorm2d(3)
        ours.ranks, results = 2, []  # as if the other rank had the same batch
        ours.compile(fullgraph=True, backend="aot_eager")
        maps = (torch.randn(2, 3, 4, 4) + 30).requires_grad_()
        for norm, given in ((ours, maps), (theirs, torch.cat([maps, maps]))):
            out = norm(given)
            gradient = torch.autograd.grad(out.sin().mean(), maps)
            results.append((out[:2], gradient, norm.running_mean, norm.running_var))
        torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)
    finally:
        dist.destroy_process_group()


def test_without_a_compiler_training_goes_on_and_says_so(caplog):
    with torch._inductor.config.patch({"cpp.cxx": ("/absent/c++",), "force_disable_caches": True}):
        own, batches = tiny.learner(compile=True)
    assert not own.compiled and "without torch.compile" in caplog.text
    assert own.step(batches, 0, 1e-3).isfinite().all()


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 7, 10), (26, 8, 16)])
def test_the_tiled_convolution_equals_the_direct_one(shape):
    torch.manual_seed(0)
    conv, results = Conv3x3(64, 8), []
    maps = torch.randn(shape[0], 64, *shape[1:], requires_grad=True)
    for conv.tiled in (True, False):
        out = conv(maps)
        results.append([out, *torch.autograd.grad(out.sin().sum(), (maps, conv.weight))])
    for tiled, direct in zip(*results, strict=True):
        assert 0 < (tiled - direct).norm() < 2e-5 * direct.norm()


def test_the_benchmark_needs_no_data(cli, monkeypatch):
    monkeypatch.setenv("EGOVERSE_CACHE", "")  # so that its change is undone
    figures = json.loads(cli("bench", "train", "--preset", "small", "--steps", 1, "--json").stdout)
    values = {figure["name"]: figure["value"] for figure in figures}
    ratio = values["model alone"] / values["plain eager, fp32"]
    assert values["against plain fp32"] == pytest.approx(ratio)
    assert 0 < values["waiting for data"] < 100
