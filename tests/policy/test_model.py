import pytest
import timm
import torch

from egoverse.errors import UsageError
from egoverse.policy import synthetic
from egoverse.policy.augment import DRAWS, augment
from egoverse.policy.config import IMAGENET, AugmentConfig, ModelConfig, VisionConfig
from egoverse.policy.decoder import Decoder, flow_times
from egoverse.policy.encoder import Stem
from egoverse.policy.model import Model
from egoverse.policy.vision import ResNet, pretrained_weights
from tests.conftest import require
from tests.policy import tiny


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def build(**changes):
    config = tiny.config(model=changes).model
    specs = {name: synthetic.spec(name, config) for name in ("human", "eva")}
    model = Model(config, list(specs.values())).eval()
    for adapter in model.adapters.values():
        adapter.trained.fill_(True)
    return model, specs, {name: tiny.batch(spec) for name, spec in specs.items()}


def losses(model, batches):
    torch.manual_seed(1)
    return model(batches)


def test_the_paper_preset_has_the_published_size():
    config = ModelConfig()
    with torch.device("meta"):
        model = Model(config, [synthetic.spec(name, config, "euler") for name in ("human", "eva")])
    mask_inputs = (12 + 14) * 256  # our stems also read the state's mask
    assert sum(p.numel() for p in model.parameters()) == 56_282_766 + mask_inputs


@pytest.mark.parametrize("name", ["human", "eva"])
@pytest.mark.parametrize("heads", ["shared", "separate"])
def test_every_input_changes_the_output(name, heads):
    model, specs, batches = build(heads=heads, relative=False)
    batch, noise = batches[name], batches[name]["actions"]
    before = model.predict(name, batch, noise)
    changes = [{f"images.{c}": 255 - batch[f"images.{c}"]} for c in specs[name].cameras]
    changes += [{"state": batch["state"] + step} for step in torch.eye(specs[name].layout.width)]
    for change in changes:
        assert (model.predict(name, batch | change, noise) - before).abs().max() > 1e-5


def test_only_the_front_camera_is_shared():
    model, _, batches = build()
    assert set(model.encoder.cameras) == {"shared/front_1", "eva/left_wrist", "eva/right_wrist"}
    model({"human": batches["human"]})["human"].backward()
    learning = {
        key for key, stem in model.encoder.cameras.items() if stem.project.bias.grad is not None
    }
    assert learning == {"shared/front_1"}


def test_columns_line_up_through_a_shared_head():
    """A head that has learnt a person's chunk gives the robot the same values by name."""
    model, specs, batches = build(relative=False)
    head, seen = model.heads["human"], []
    assert head is model.heads["eva"]
    names = {name: spec.layout.columns for name, spec in specs.items()}
    worth = {column: float(number + 1) for number, column in enumerate(names["eva"])}
    for name, batch in batches.items():
        batch["actions"][:] = torch.tensor([worth[column] for column in names[name]])
    head.errors = lambda context, actions, active, *_: seen.append((actions, active)) or actions
    model(batches)
    ((actions, active),) = seen
    person, robot = actions[0], actions[-1]
    assert torch.equal(person[:, active[0]], robot[:, active[0]])
    assert sorted(robot[0, ~active[0]]) == [worth["left.gripper"], worth["right.gripper"]]

    head.sample = lambda context, noise, active: robot.expand_as(noise)
    for name, batch in batches.items():
        assert torch.equal(model.predict(name, batch, batch["actions"]), batch["actions"])


def test_the_decoder_sees_the_same_columns_in_training_and_inference():
    model, _, batches = build(decoder={"steps_per_token": 1})
    batch, inputs = batches["human"], []
    batch["state_mask"][:, :9] = False
    model.heads["human"].embed.register_forward_pre_hook(lambda _, given: inputs.append(given[0]))
    model({"human": batch})
    model.predict("human", batch, torch.randn_like(batch["actions"]))
    used = {tuple(values.flatten(0, 1).any(0).tolist()) for values in inputs}
    assert len(inputs) > 2 and len(used) == 1 and sum(used.pop()) == 9


def test_masked_values_reach_neither_the_loss_nor_the_gradient():
    model, _, batches = build()
    robot = batches["eva"]
    robot["mask"][0, 2:] = robot["mask"][1, :, :10] = robot["state_mask"][1, :10] = False
    before = losses(model, batches)
    robot["actions"][~robot["mask"]] = robot["state"][~robot["state_mask"]] = torch.nan
    after = losses(model, batches)
    assert after == before
    sum(after.values()).backward()
    assert all(p.grad.isfinite().all() for p in model.parameters())


def test_the_loss_is_each_embodiments_mean_over_its_valid_values():
    model, _, batches = build(relative=False)
    model.heads["eva"].errors = lambda context, actions, active, *_: actions**2 + 1
    for batch in batches.values():
        batch["mask"][0, 1:] = False
    for name, loss in model(batches).items():
        valid = batches[name]["actions"][batches[name]["mask"]]
        assert loss.item() == pytest.approx((valid**2 + 1).mean().item(), rel=1e-5)


def test_one_pass_for_all_equals_a_pass_for_each():
    model, _, batches = build()
    seen = {name: model.adapters[name].observe(b, b["state_mask"]) for name, b in batches.items()}
    for name, context in model.encoder(seen).items():
        torch.testing.assert_close(context, model.encoder({name: seen[name]})[name])


@pytest.mark.parametrize("dropout", [0, 0.3])
def test_the_folded_stem_equals_plain_attention(dropout):
    stem = Stem(tiny.config(model={"dropout": dropout}).model, 5, 3, False).double()
    torch.nn.init.normal_(stem.mlp[2].bias)
    query, features, results = torch.randn(1, 2, 3, 4).double(), torch.randn(2, 7, 5).double(), []
    for attend in (stem._attend, stem._attend_folded):
        torch.manual_seed(1)
        results.append(attend(query, features))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("output", ["velocity", "actions"])
def test_the_true_field_has_no_loss_and_leads_to_the_actions(output):
    config = tiny.config(model={"decoder": {"output": output, "euler_steps": 10}}).model
    decoder, actions, times = Decoder(config, "abcde"), torch.randn(2, 4, 5), []

    def truth(noisy, time, active, memory):
        times.append(time[0, 0].item())
        clean = actions[:, None].expand_as(noisy)
        return clean if output == "actions" else (noisy - clean) / time[..., None, None]

    decoder.forward, context = truth, torch.zeros(2, 2, 32)
    torch.testing.assert_close(decoder.sample(context, torch.randn(2, 4, 5), None), actions)
    assert times == pytest.approx([n / 10 for n in range(10, 0, -1)])
    assert (
        decoder.errors(context, actions, None, torch.randn(2, 1, 4, 5), torch.rand(2, 1)).max()
        < 1e-4
    )


def test_early_steps_weigh_more_and_the_mean_loss_is_kept():
    decoder = Decoder(tiny.config(model={"decoder": {"last_step_weight": 0.125}}).model, "abcde")
    decoder.forward = lambda noisy, *_: torch.zeros_like(noisy)
    errors = decoder.errors(
        torch.zeros(1, 2, 32), torch.ones(1, 4, 5), None, torch.randn(1, 1, 4, 5), torch.rand(1, 1)
    )
    torch.testing.assert_close(errors[0, :, 0], torch.tensor([8.0, 4, 2, 1]) * 4 / 15)


def test_times_are_beta_distributed():
    from scipy import stats

    times = flow_times(torch.rand(20_000), 1.5)
    assert stats.kstest(times, stats.beta(1.5, 1).cdf).statistic < 0.01


def test_the_resnet_equals_timms_with_imagenet_weights():
    try:
        weights = pretrained_weights(IMAGENET)
    except UsageError as error:
        require(False, str(error))
    ours, theirs = ResNet(VisionConfig()).eval(), timm.create_model("resnet18").eval()
    ours.start_from(weights)
    theirs.load_state_dict(weights)
    pictures, facts = torch.rand(1, 3, 70, 70), theirs.pretrained_cfg
    mean, std = (torch.tensor(facts[key]).view(3, 1, 1) for key in ("mean", "std"))
    expected = theirs.forward_features((pictures - mean) / std)
    torch.testing.assert_close(ours(255 * pictures), expected, atol=1e-3, rtol=1e-3)
    assert ours.side(70) == expected.shape[-1]


def test_weights_come_from_a_file_or_fail_with_the_way_out(tmp_path):
    from safetensors.torch import save_file

    whole, narrow = ResNet(VisionConfig(stages=2)), ResNet(VisionConfig(stages=2, width=8))
    save_file(whole.state_dict(), tmp_path / "model.safetensors")
    weights = pretrained_weights(str(tmp_path / "model.safetensors"))
    narrow.start_from(weights)
    assert torch.equal(narrow.conv1.weight, whole.conv1.weight[:8])
    with pytest.raises(UsageError, match="not a ResNet-18"):
        ResNet(VisionConfig(stages=3)).start_from(weights)
    with pytest.raises(UsageError, match="weights=null"):
        pretrained_weights(str(tmp_path / "absent.safetensors"))


NONE = dict.fromkeys(AugmentConfig.model_fields, 0)


def augmented(pictures, config):
    return augment(pictures, config, torch.rand(len(pictures), DRAWS))


def test_each_picture_gets_its_own_crop():
    pictures = torch.zeros(64, 3, 20, 20, dtype=torch.uint8)
    pictures[:, 1, 10, 10] = 200
    assert (augmented(pictures, AugmentConfig(**NONE)) - pictures).abs().max() < 1e-3
    found = (augmented(pictures, AugmentConfig(**NONE | {"crop": 0.1})) > 100).nonzero()
    assert found[:, 0].tolist() == list(range(64)) and set(found[:, 1].tolist()) == {1}
    assert set(found[:, 2].tolist()) == set(found[:, 3].tolist()) == {8, 9, 10, 11, 12}


@pytest.mark.parametrize("kind", ["brightness", "contrast", "saturation", "hue"])
def test_colour_jitter_spans_what_torchvisions_does(kind):
    from torchvision.transforms.v2 import functional

    picture = torch.randint(70, 180, (1, 3, 32, 32), dtype=torch.uint8)
    ours = augmented(picture.expand(200, -1, -1, -1), AugmentConfig(**NONE | {kind: 0.1}))
    furthest = getattr(functional, f"adjust_{kind}")(picture / 255, 0.1 + (kind != "hue")) * 255
    sizes = (ours - picture).abs().mean((1, 2, 3)) / (furthest - picture).abs().mean()
    assert sizes.min() < 0.1 and 0.85 < sizes.max() < (1.3 if kind == "hue" else 1.1)  # not in HSV
