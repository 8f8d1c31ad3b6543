"""A frozen text encoder, which turns each distinct text into a vector once."""

import os
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from egoverse.data.texts import KEYS
from egoverse.errors import UsageError
from egoverse.extras import needs_extra
from egoverse.paths import user_path

MAX_TOKENS = 256
_REMEMBERED = 50_000


class TextEncoder:
    """The mean of a text's token vectors, at unit length. Empty text is zeros.

    It runs on the CPU, one text at a time, so that a vector never depends on the batch.
    """

    def __init__(self, name: str | Path) -> None:
        """`name` is a model on Hugging Face, or a folder. Its weights must be safetensors."""
        os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # loader workers are forked
        with needs_extra("language"):
            import transformers

        transformers.logging.disable_progress_bar()
        self._vectors: OrderedDict[str, np.ndarray] = OrderedDict()
        source = str(user_path(name))
        try:
            self._model, report = transformers.AutoModel.from_pretrained(
                source,
                use_safetensors=True,
                dtype=torch.float32,
                output_loading_info=True,
                trust_remote_code=False,
            )
            if lacking := [key for key in report["missing_keys"] if "pooler" not in key]:
                raise ValueError(f"it has no weights for {min(lacking)}")
            for tensor in (*self._model.parameters(), *self._model.buffers()):
                tensor.data = tensor.data.clone()  # it maps a file that the run will remove
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(
                source, trust_remote_code=False
            )
            if len(self._tokenizer) <= len(self._tokenizer.all_special_ids):
                raise ValueError("it has no vocabulary")
            self.width = len(self._embed("pick up the cup"))
        except Exception as error:  # the hub's client and each kind of model have their own
            raise UsageError(
                f"cannot use {source!r} as a text encoder "
                f"({type(error).__name__}: {error!s:.300}). "
                "model.language.encoder is a name on Hugging Face, or a folder with its files"
            ) from error

    @property
    def bytes(self) -> int:
        return sum(parameter.nbytes for parameter in self._model.parameters())

    def encode(self, tasks: Sequence[str], annotations: Sequence[str]) -> Tensor:
        """(B, 2, width): each sample's task description, then its annotation."""
        rows = [[*map(self._vector, pair)] for pair in zip(tasks, annotations, strict=True)]
        return torch.from_numpy(np.array(rows))

    def add_to(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        """A dataset's batch, with its texts' vectors as `language`."""
        return {**batch, "language": self.encode(*(batch[key] for key in KEYS))}

    def save(self, folder: Path) -> None:
        self._model.save_pretrained(folder)
        self._tokenizer.save_pretrained(folder)

    def _vector(self, text: str) -> np.ndarray:
        if not (text := text.strip()):
            return np.zeros(self.width, np.float32)
        vector = self._vectors.pop(text, None)
        self._vectors[text] = vector = self._embed(text) if vector is None else vector
        if len(self._vectors) > _REMEMBERED:
            self._vectors.popitem(last=False)
        return vector

    @torch.no_grad()
    def _embed(self, text: str) -> np.ndarray:
        model, longest = self._model, min(MAX_TOKENS, self._tokenizer.model_max_length)
        tokens = self._tokenizer(text, truncation=True, max_length=longest, return_tensors="pt")
        encoder = model.get_encoder() if model.config.is_encoder_decoder else model
        mean = encoder(input_ids=tokens["input_ids"]).last_hidden_state[0].mean(0)
        return (mean / mean.norm()).numpy()
