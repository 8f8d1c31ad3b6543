"""DINO features of pictures."""

import json
import logging
import math
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from egoverse.episode import Episode
from egoverse.errors import UsageError
from egoverse.extras import needs_extra
from egoverse.paths import is_dir, is_file, user_path

log = logging.getLogger(__name__)

DEFAULT = "facebook/dinov2-small"
DINOV3 = tuple(f"facebook/dinov3-vit{size}16-pretrain-lvd1689m" for size in "lbs")
"""Gated on the hub, so they are used only if they are on this machine. The first is the paper's."""

_CONFIG, _WEIGHTS = "config.json", "model.safetensors"
_MEAN, _STD = np.array([(0.485, 0.456, 0.406), (0.229, 0.224, 0.225)], np.float32)
_BATCH = 16


class Dino:
    """A DINOv2 or DINOv3 model, by hub name or folder. It is loaded on first use."""

    def __init__(self, name: str | Path | None = None, size: int = 224) -> None:
        with needs_extra("study"):
            from huggingface_hub import try_to_load_from_cache

        present = (n for n in DINOV3 if isinstance(try_to_load_from_cache(n, _WEIGHTS), str))
        self.name, self.size = str(name or next(present, DEFAULT)), size
        self._folder = _find(self.name)
        files = sorted(self._folder.glob("*.safetensors"))
        if not files:
            raise UsageError(f"{self.name} holds no safetensors weights")
        if not is_file(config := self._folder / _CONFIG) or config.stat().st_size > 1 << 20:
            raise UsageError(f"{self.name} holds no {_CONFIG} of a model")
        stamps = [(f.resolve(), f.stat().st_size, f.stat().st_mtime_ns) for f in (*files, config)]
        self.key = f"dino {size} {stamps}"
        """Differs between models whose features differ."""

    def __call__(self, episode: Episode, frames: Sequence[int]) -> np.ndarray:
        """(frames, 2, width): the front picture's class token, and the mean of its patches."""
        import torch

        model, found = self._model, []
        size = self.size - self.size % model.config.patch_size
        for start in range(0, len(frames), _BATCH):
            images = np.stack([episode.image(f, size=size) for f in frames[start : start + _BATCH]])
            pixels = torch.from_numpy((images / np.float32(255) - _MEAN) / _STD).permute(0, 3, 1, 2)
            with torch.inference_mode():
                tokens = model(pixel_values=pixels.to(model.device)).last_hidden_state
                patches = tokens[:, -((size // model.config.patch_size) ** 2) :]
                found.append(torch.stack([tokens[:, 0], patches.mean(1)], 1).cpu().numpy())
        if not np.isfinite(features := np.concatenate(found)).all():
            raise UsageError(f"{self.name} gives features that are not finite")
        return features

    @cached_property
    def _model(self) -> Any:
        log.info("Loading %s", self.name)
        with needs_extra("study"):
            import torch
            import transformers

        transformers.utils.logging.disable_progress_bar()
        try:
            model, loaded = transformers.AutoModel.from_pretrained(
                self._folder,
                config=_config(self._folder, self.size),
                dtype=torch.float32,
                output_loading_info=True,
            )
            # The library would fill these in at random. Only pretraining uses the mask token.
            if lost := [name for name in loaded["missing_keys"] if "mask_token" not in name]:
                raise ValueError(f"its weights lack {min(lost)}")
        except Exception as error:  # noqa: BLE001 - a bad config can raise anything
            cause = " ".join(str(error).split())[:300]
            raise UsageError(f"{self.name} is no DINOv2 or DINOv3 transformer: {cause}") from None
        return model.to("cuda" if torch.cuda.is_available() else "cpu").eval()


def _config(folder: Path, size: int) -> Any:
    """Checked against the weights' headers, before any memory is spent on what it declares."""
    import torch
    import transformers
    from safetensors import safe_open

    stored = []
    for path in folder.glob("*.safetensors"):
        with safe_open(path, "pt") as file:
            stored += [math.prod(file.get_slice(name).get_shape()) for name in file.keys()]  # noqa: SIM118
    values = json.loads((folder / _CONFIG).read_bytes())
    if not str(kind := values.get("model_type")).startswith(("dinov2", "dinov3_vit")):
        raise ValueError(f"its model_type is {kind}")
    too_large = ValueError(f"{_CONFIG} describes a larger model than its weights hold")
    layers, labels = values.get("num_hidden_layers", 0), values.get("num_labels", 0)
    if layers > len(stored) or labels > sum(stored):
        raise too_large
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    with torch.device("meta"):
        if transformers.AutoModel.from_config(config).num_parameters() > 1.1 * sum(stored):
            raise too_large
    if not 1 <= config.patch_size <= size:
        raise ValueError(f"its patches do not fit a picture of {size} pixels")
    return config


def _find(name: str) -> Path:
    """The model's folder. The hub is asked only for a model that is not here yet."""
    from huggingface_hub import errors, snapshot_download, try_to_load_from_cache

    if is_dir(folder := user_path(name)):
        return folder
    try:
        cached = [try_to_load_from_cache(name, file) for file in (_CONFIG, _WEIGHTS)]
        if all(isinstance(path, str) for path in cached):
            return Path(str(cached[0])).parent
        log.info("Fetching %s", name)
        return Path(snapshot_download(name, allow_patterns=[_CONFIG, "*.safetensors"]))
    except (OSError, errors.HFValidationError) as error:
        cause = str(error).partition("\n")[0]
        raise UsageError(
            f"{name} is no folder, and the model hub does not give it: {cause}"
        ) from None
