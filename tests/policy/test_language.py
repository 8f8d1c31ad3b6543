import shutil

import numpy as np
import pytest
import torch
import transformers

from egoverse.data import EgoVerseDataset
from egoverse.episode import Span
from egoverse.errors import DataError, UsageError
from egoverse.policy import Policy, train
from egoverse.policy.checkpoint import Checkpoint
from egoverse.policy.language import TextEncoder
from egoverse.policy.ranks import Ranks
from egoverse.policy.start import Start
from egoverse.study.offline import evaluate
from tests.conftest import require
from tests.factories import make_episode
from tests.policy import tiny

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "go", "left", "right"]


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoder")
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    torch.manual_seed(0)
    config = transformers.BertConfig(vocab_size=len(WORDS), intermediate_size=16, **sizes)
    transformers.BertModel(config).save_pretrained(folder)
    transformers.BertTokenizer(vocab={w: n for n, w in enumerate(WORDS)}).save_pretrained(folder)
    return folder


def test_samples_carry_the_task_and_the_shortest_span(tmp_path):
    spans = [Span("greifen ü", 2, 4), Span("whole", 1, 6), Span(" ", 0, 8), Span("late", 7, 8)]
    make_episode(tmp_path / "a", frames=8, spans=spans, task_description="Fold the shirt")
    make_episode(tmp_path / "b", frames=2, task="stack_cups")
    dataset = EgoVerseDataset(tmp_path, mode="total", cameras=[], language=True)
    (batch,) = dataset.loader(10, workers=1, shuffle=False)
    assert batch["task_description"] == ["Fold the shirt"] * 8 + ["stack cups"] * 2
    first = ["", "whole", "greifen ü", "greifen ü", "whole", "whole", "", "late"]
    assert batch["annotation"] == [*first, "", ""] and dataset[3]["annotation"] == "greifen ü"


def test_a_text_is_encoded_once_whatever_its_batch(encoder):
    text, calls = TextEncoder(encoder), []
    text._model.register_forward_hook(lambda *_: calls.append(1))
    both = text.encode(["go left", "go right right", "go left"], ["", "go left", ""])
    assert len(calls) == 2 and not both[0, 1].any() and torch.equal(both[0, 0], both[1, 1])
    assert torch.equal(TextEncoder(encoder).encode(["go left"], [""])[0], both[0])


def test_an_encoder_no_longer_reads_its_files_once_loaded(encoder, tmp_path):
    """On NFS, a mapped file that another machine removes kills its reader."""
    text = TextEncoder(shutil.copytree(encoder, tmp_path / "copy"))
    with (tmp_path / "copy" / "model.safetensors").open("r+b") as file:
        file.write(bytes((encoder / "model.safetensors").stat().st_size))
    assert torch.equal(*(own.encode(["go left"], [""]) for own in (text, TextEncoder(encoder))))


def test_t5_encodes_without_its_decoder_and_again_from_its_copy(encoder, tmp_path):
    sizes = {"d_model": 16, "d_kv": 4, "d_ff": 16, "num_layers": 1, "num_heads": 2}
    transformers.T5Model(transformers.T5Config(vocab_size=8, **sizes)).save_pretrained(tmp_path)
    transformers.AutoTokenizer.from_pretrained(encoder).save_pretrained(tmp_path)
    (text := TextEncoder(tmp_path)).save(tmp_path / "copy")
    first, again = (own.encode(["go"], ["left"]) for own in (text, TextEncoder(tmp_path / "copy")))
    assert first.shape == (1, 2, 16) and torch.equal(first, again)


def test_a_published_encoder_gives_its_documented_similarities():
    try:
        text = TextEncoder("sentence-transformers/all-MiniLM-L6-v2")
    except UsageError as error:
        require(False, str(error))
    sentences = [
        "The weather is lovely today.",
        "It's so sunny outside!",
        "He drove to the stadium.",
    ]
    vectors = text.encode(sentences, [""] * 3)[:, 0]
    assert (vectors @ vectors[0]).tolist() == pytest.approx([1, 0.6660, 0.1046], abs=1e-3)


def test_training_drops_half_the_annotations_and_no_task():
    learner, _ = tiny.learner()
    torch.manual_seed(0)
    batch = {"actions": torch.zeros(400, 4, 18), "language": torch.ones(400, 2, 4)}
    task, annotation = learner.inputs("human", batch)["language"].mean((0, 2))
    assert task == 1 and 0.4 < annotation < 0.6


def moving(sign):
    """The same state and pictures, so only words tell. They repeat, to sway a random encoder."""

    def edit(values):
        for kind in ("obs", "cmd"):
            values[f"right.{kind}_ee_pose"][:] = [0, 0, 0.4, 1, 0, 0, 0]
            values[f"right.{kind}_gripper"][:] = 0.5
        values["right.cmd_ee_pose"][:, 0] = 0.1 * sign

    return edit


@pytest.mark.parametrize("source", ["prompt", "annotation"])
def test_words_decide_the_motion_from_a_checkpoint_alone(encoder, tmp_path, source):
    for word, sign in (("left", -1), ("right", 1)):
        words = {"task_description": f"{word} " * 8}
        if source == "annotation":
            words = {"task_description": "go", "spans": [Span(f"{word} " * 8, 0, 12)]}
        path, options = (
            tmp_path / "data" / word,
            {"edit": moving(sign), "camera_names": ["front_1"]},
        )
        make_episode(path, "eva_right_arm", 12, **options, **words)
    copy = shutil.copytree(encoder, tmp_path / "encoder")
    model = {"language": {"encoder": str(copy), "annotation_dropout": 0}}
    options = {"data": str(tmp_path / "data"), "model": model, "dataset": {"batch_size": 16}}
    train(tiny.config(steps=1, **options), tmp_path / "run")
    shutil.rmtree(copy)
    last = train(tiny.config(steps=100, **options), tmp_path / "run")
    assert {file.suffix for file in last.rglob("*.*")} == {".json", ".yaml", ".safetensors"}
    policy = Policy.load(last)
    sample = policy.spec("eva").dataset(Checkpoint.open(last).selection("eva", "train"))[0]
    images = {"front_1": [sample["images.front_1"].permute(1, 2, 0).numpy()] * 2}
    state, texts = (
        np.stack([sample["state"]] * 2),
        {"prompt": "go", source: ["left " * 8, "right " * 8]},
    )
    chunks = policy.predict("eva", images, state, sample["state_mask"], 0, **texts)
    assert chunks[:, 0, 10] == pytest.approx([-0.1, 0.1], abs=0.04)
    assert evaluate(last, frames=2)["position_mm"] < 50
    for prompt, message in ((None, "needs a prompt"), (3, "must be text"), ("a" * 10**5, "longer")):
        with pytest.raises(UsageError, match=message):
            policy.predict("eva", images, state, prompt=prompt)
    (last / "text_encoder" / "tokenizer.json").unlink()
    with pytest.raises(DataError, match=r"text_encoder/tokenizer\.json is missing or damaged"):
        Policy.load(last)


def test_adding_language_leaves_a_pretrained_policy_as_it_was(data, encoder, tmp_path):
    first = train(tiny.config(data=data, steps=1, embodiments={"eva": {}}), tmp_path)
    config = tiny.config(data=data, init=str(first), model={"language": {"encoder": str(encoder)}})
    start = Start.new(config, tmp_path / "next", Ranks())
    start.model.adapters["eva"].trained[10:] = True
    before, after = (
        policy.predict("eva", *tiny.observation(), seed=0, prompt="go")
        for policy in (
            Policy.load(first),
            Policy(start.model, start.checkpoint.specs, text=start.text),
        )
    )
    np.testing.assert_allclose(after, before, atol=1e-5)
