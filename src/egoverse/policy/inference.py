"""A trained policy: observations in, action chunks out, as NumPy arrays in physical units."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from egoverse.embodiments import SIDES, Embodiment
from egoverse.episode import pictures
from egoverse.episode.keys import IMAGES
from egoverse.errors import UsageError
from egoverse.policy.checkpoint import Checkpoint
from egoverse.policy.graphs import Graphed, Inputs
from egoverse.policy.language import TextEncoder
from egoverse.policy.model import Batch, Model
from egoverse.policy.spec import Spec

log = logging.getLogger(__name__)

_BYTE_TOLERANCE = 0.006
MAX_PROMPT = 10_000

Seed = int | Sequence[int] | np.ndarray | None
Text = str | Sequence[str] | None


class Policy:
    def __init__(
        self,
        model: Model,
        specs: Sequence[Spec],
        device: str | None = None,
        exact: bool = False,
        text: TextEncoder | None = None,
    ) -> None:
        """`device` is PyTorch's name for one; by default a GPU where there is one.

        Unless `exact`, `model` is changed to run in integers where that is faster, and on a GPU
        a single observation runs as a CUDA graph. `text` is for a model that takes language.
        """
        try:
            self.device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
            self.model = model.eval().requires_grad_(False).to(self.device)
        except (RuntimeError, AssertionError) as error:
            raise UsageError(f"cannot run on the device {device!r}: {error}") from None
        self.specs = {spec.name: spec for spec in specs}
        self.text = text
        self._graphs: dict[str, Graphed] | None = None
        if self.device.type == "cuda" and not exact:
            self._graphs = {}
        self.quantized = not exact and _gains_from_integers(model, self.device)
        if self.quantized:
            self._quantize()

    @classmethod
    def load(cls, run: str | Path, device: str | None = None, exact: bool = False) -> "Policy":
        """A run's newest checkpoint, or one named checkpoint. Nothing else is read or fetched."""
        return cls.of(Checkpoint.open(run), device, exact)

    @classmethod
    def of(cls, checkpoint: Checkpoint, device: str | None = None, exact: bool = False) -> "Policy":
        return cls(checkpoint.model(), checkpoint.specs, device, exact, checkpoint.text_encoder())

    def spec(self, embodiment: str) -> Spec:
        """By family (`eva`) or by variant (`eva_bimanual`)."""
        wanted = Embodiment.parse(embodiment)
        for name, spec in self.specs.items():
            own = Embodiment.parse(name)
            if own.includes(wanted) or wanted.includes(own):
                return spec
        raise UsageError(f"this policy knows {', '.join(self.specs)}, and not {embodiment!r}")

    def sides(self, embodiment: str) -> tuple[str, ...]:
        """The arms that training saw. The policy holds any other still."""
        seen = self.model.adapters[self.spec(embodiment).name].trained.view(2, -1).any(1)
        return tuple(side for side, trained in zip(SIDES, seen, strict=True) if trained)

    def predict(
        self,
        embodiment: str,
        images: Mapping[str, Any],
        state: np.ndarray,
        state_mask: np.ndarray | None = None,
        seed: Seed = None,
        prompt: Text = None,
        annotation: Text = None,
    ) -> np.ndarray:
        """(B, steps, D) actions, spread evenly over the `window_s` that starts at the observation.

        `images` has uint8 RGB (B, H, W, 3) pictures of any size for each of the spec's cameras,
        and `state` is (B, D). Without the B axis in them, the result has none either. A column
        whose state is masked, or that training never saw, holds the state. `seed` fixes the
        noise; with one for each row, a row's noise does not depend on the others.

        A policy trained with language needs the task as `prompt`, and may be told the present
        step as `annotation`: one text, or one for each row. Any other policy ignores both.
        """
        spec = self.spec(embodiment)
        state, state_mask = _checked_state(spec, state, state_mask)
        single = state.ndim == 1
        batch: dict[str, Any] = {
            "state": torch.from_numpy(np.atleast_2d(state)),
            "state_mask": torch.from_numpy(np.atleast_2d(state_mask)),
        }
        for camera in spec.cameras:
            if camera not in images:
                raise UsageError(
                    f"{spec.name} needs the images {list(spec.cameras)}, not {[*images]}"
                )
            frames = [images[camera]] if single else images[camera]
            batch[IMAGES + camera] = _stack(camera, frames, len(batch["state"]), spec.image_size)
        if self.text:
            batch["task_description"] = _texts("prompt", prompt, len(batch["state"]))
            batch["annotation"] = _texts("annotation", annotation, len(batch["state"]))
            if not all(text.strip() for text in batch["task_description"]):
                raise UsageError("this policy follows instructions, so it needs a prompt")
        chunks = self.predict_batch(spec.name, batch, seed)
        return chunks[0] if single else chunks

    @torch.inference_mode()
    def predict_batch(self, embodiment: str, batch: Batch, seed: Seed = None) -> np.ndarray:
        """`predict` for a batch of the spec's own dataset."""
        spec = self.spec(embodiment)
        inputs = self._inputs(spec, batch)
        inputs["noise"] = _noise(seed, len(batch["state"]), (spec.steps, spec.layout.width))

        def work(inputs: Inputs) -> Tensor:
            return self.model.predict(spec.name, inputs, inputs["noise"])

        if self._graphs is None or len(batch["state"]) > 1:
            return work({key: value.to(self.device) for key, value in inputs.items()}).cpu().numpy()
        if spec.name not in self._graphs:
            self._graphs[spec.name] = Graphed(work, inputs, self.device)
        return self._graphs[spec.name](inputs).cpu().numpy()

    @torch.inference_mode()
    def context(self, embodiment: str, batch: Batch) -> np.ndarray:
        """(B, context_tokens, width): what the decoder is conditioned on in `predict_batch`."""
        spec = self.spec(embodiment)
        name, inputs = (
            spec.name,
            {k: x.to(self.device) for k, x in self._inputs(spec, batch).items()},
        )
        adapter = self.model.adapters[name]
        observation = adapter.observe(inputs, inputs["state_mask"] & adapter.trained)
        return self.model.encoder({name: observation})[name].float().cpu().numpy()

    def _inputs(self, spec: Spec, batch: Batch) -> dict[str, Tensor]:
        keys = ["state", "state_mask", *(IMAGES + camera for camera in spec.cameras)]
        if self.text:
            batch, keys = self.text.add_to(batch), [*keys, "language"]
        return {key: batch[key] for key in keys}

    def _quantize(self) -> None:
        """8-bit layers stay only where they agree with 16-bit ones, for these very weights."""
        from egoverse.policy.fast.layers import quantize, use_bytes

        quantize(self.model)
        fine = self._probe()
        use_bytes(self.model, True)
        if (difference := np.abs(self._probe() - fine).max()) > _BYTE_TOLERANCE:
            use_bytes(self.model, False)
            log.info("Predicting in 16 bits: 8 would move actions by %.1f%%", 100 * difference)

    def _probe(self) -> np.ndarray:
        """Actions for a plain observation of each embodiment, in units of each column's range."""
        chunks = []
        for spec in self.specs.values():
            images = dict.fromkeys(spec.cameras, np.full((8, 8, 3), 128, np.uint8))
            chunk = self.predict(spec.name, images, spec.stats.state.centre, seed=0, prompt="move")
            chunks.append((chunk / (2 * spec.stats.actions.scale)).ravel())
        return np.concatenate(chunks)


def _gains_from_integers(model: Model, device: torch.device) -> bool:
    """The integer kernels use one x86 core, and small layers are not worth their overhead."""
    return (
        device.type == "cpu"
        and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
        and torch.get_num_threads() <= 2
        and sum(parameter.numel() for parameter in model.parameters()) >= 10_000_000
    )


def _checked_state(spec: Spec, state: Any, mask: Any) -> tuple[np.ndarray, np.ndarray]:
    expected = f"the state of {spec.name} is {spec.layout.width} numbers {spec.layout.columns}"
    try:
        state = np.array(state, np.float32)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{expected}: {error}") from None
    if state.ndim not in (1, 2) or state.shape[-1] != spec.layout.width or not state.size:
        raise UsageError(f"{expected}, or rows of them; got the shape {state.shape}")
    if mask is not None and np.shape(mask) not in (state.shape, state.shape[-1:]):
        raise UsageError(f"state_mask has the shape {np.shape(mask)}, and the state {state.shape}")
    mask = np.full(state.shape, True if mask is None else mask, bool)
    if not np.isfinite(state[mask]).all():
        raise UsageError("the state is not finite; mark a missing value in state_mask")
    return state, mask


def _texts(what: str, given: Text, count: int) -> list[str]:
    texts = [given or ""] * count if isinstance(given, str | None) else given
    if not isinstance(texts, Sequence) or not all(isinstance(text, str) for text in texts):
        raise UsageError(f"the {what} must be text, not {given!r:.80}")
    if len(texts) != count:
        raise UsageError(f"got {len(texts)} of {what} for {count} rows of state")
    if max(map(len, texts)) > MAX_PROMPT:
        raise UsageError(f"the {what} is longer than {MAX_PROMPT:,} characters")
    return [text.encode(errors="replace").decode() for text in texts]


def _stack(camera: str, frames: Any, count: int, size: int) -> Tensor:
    if len(frames) != count:
        raise UsageError(f"{camera} has {len(frames)} pictures for {count} rows of state")
    stacked = np.empty((count, size, size, 3), np.uint8)
    for frame, out in zip(map(np.asarray, frames), stacked, strict=True):
        if frame.dtype != np.uint8 or frame.ndim != 3 or frame.shape[2] != 3 or not frame.size:
            raise UsageError(
                f"a picture of {camera} must be uint8 (H, W, 3), not {frame.dtype} {frame.shape}"
            )
        pictures.resize(np.ascontiguousarray(frame), size, out)
    return torch.from_numpy(stacked).permute(0, 3, 1, 2)


def _noise(seed: Seed, count: int, shape: tuple[int, int]) -> Tensor:
    if seed is None or isinstance(seed, int | np.integer):
        noise = np.random.default_rng(seed).standard_normal((count, *shape), np.float32)
    elif len(seed) == count:
        noise = np.stack(
            [np.random.default_rng(s).standard_normal(shape, np.float32) for s in seed]
        )
    else:
        raise UsageError(f"got {len(seed)} seeds for {count} rows of state")
    return torch.from_numpy(noise)
