import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from egoverse.db import select
from egoverse.episode import open_episode
from egoverse.errors import UsageError
from egoverse.settings import cache_dir
from egoverse.study.likeness.cache import cached
from egoverse.study.likeness.dino import Dino
from tests.damage import PLAIN
from tests.factories import make_episode


def declare(**values):
    return lambda path: path.write_text(json.dumps(json.loads(path.read_text()) | values))


def weights(change):
    return lambda path: save_file(dict(change(*item) for item in load_file(path).items()), path)


CONFIG, WEIGHTS = "config.json", "model.safetensors"
DAMAGE = {
    **{f"{file}: {name}": (file, how) for file in (CONFIG, WEIGHTS) for name, how in PLAIN.items()},
    "no config": (CONFIG, lambda path: path.unlink()),
    "a list": (CONFIG, lambda path: path.write_text("[]")),
    "another kind": (CONFIG, declare(model_type="bert")),
    "deep": (CONFIG, declare(num_hidden_layers=10**9)),
    "wide": (CONFIG, declare(hidden_size=10**6)),
    "narrow": (CONFIG, declare(hidden_size=16)),
    "no patches": (CONFIG, declare(patch_size=0)),
    "another model's weights": (WEIGHTS, weights(lambda name, value: (f"x.{name}", value))),
    "not finite": (WEIGHTS, weights(lambda name, value: (name, value * np.nan))),
}


@pytest.fixture(scope="module")
def episode(tmp_path_factory):
    return make_episode(tmp_path_factory.mktemp("episodes") / "a.zarr", frames=8)


@pytest.mark.parametrize(("file", "damage"), DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_model_is_refused(dino, episode, tmp_path, file, damage):
    damage(shutil.copytree(dino, folder := tmp_path / "modèle 1") / file)
    with pytest.raises(UsageError, match="modèle 1"):
        Dino(folder)(open_episode(episode), [0])


def test_a_damaged_cache_file_is_made_again(episode):
    selection, values = select(episode.parent), np.arange(9000.0)
    cached(selection, 0, "other", lambda _: {"b": values})
    (other,) = cache_dir("frames").iterdir()
    cached(selection, 0, "own", lambda _: {"a": values})
    (own,) = set(cache_dir("frames").iterdir()) - {other}

    def reshape(shape):
        return lambda path: path.write_bytes(path.read_bytes().replace(b"(9000,), }     ", shape))

    shapes = map(reshape, (b"(1000,), }     ", b"(99999999999,)}"))
    for damage in (*PLAIN.values(), *shapes, lambda path: shutil.copy(other, path)):
        damage(own)
        assert np.array_equal(cached(selection, 0, "own", lambda _: {"a": values})["a"], values)
    assert np.array_equal(cached(selection, 0, "own", None)["a"], values)
