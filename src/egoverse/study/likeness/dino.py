"""DINO features of pictures."""

import logging
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from egoverse.episode import Episode
from egoverse.errors import UsageError
from egoverse.extras import needs_extra
from egoverse.paths import user_path

log = logging.getLogger(__name__)

DEFAULT = "facebook/dinov2-small"
DINOV3 = tuple(f"facebook/dinov3-vit{size}16-pretrain-lvd1689m" for size in "lbs")
"""Gated on the hub, so they are used only if they are on this machine. The first is the paper's."""

_WEIGHTS = "model.safetensors"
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
        stamps = [(f.resolve(), f.stat().st_size, f.stat().st_mtime_ns) for f in files]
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
        return np.concatenate(found)

    @cached_property
    def _model(self) -> Any:
        with needs_extra("study"):
            import torch
            import transformers

        transformers.utils.logging.disable_progress_bar()
        try:
            kind = transformers.AutoConfig.from_pretrained(self._folder).model_type
            if not kind.startswith(("dinov2", "dinov3_vit")):
                raise ValueError(f"it is a {kind} model")
            model = transformers.AutoModel.from_pretrained(self._folder, dtype=torch.float32)
        except (OSError, ValueError) as error:
            raise UsageError(f"{self.name} is no DINOv2 or DINOv3 transformer: {error}") from None
        return model.to("cuda" if torch.cuda.is_available() else "cpu").eval()


def _find(name: str) -> Path:
    """The model's folder. The hub is asked only for a model that is not here yet."""
    from huggingface_hub import errors, snapshot_download, try_to_load_from_cache

    if (folder := user_path(name)).is_dir():
        return folder
    try:
        cached = [try_to_load_from_cache(name, file) for file in ("config.json", _WEIGHTS)]
        if all(isinstance(path, str) for path in cached):
            return Path(str(cached[0])).parent
        log.info("Fetching %s", name)
        return Path(snapshot_download(name, allow_patterns=["config.json", "*.safetensors"]))
    except (OSError, errors.HFValidationError) as error:
        cause = str(error).partition("\n")[0]
        raise UsageError(
            f"{name} is no folder, and the model hub does not give it: {cause}"
        ) from None
