"""A quick look at held-out episodes during a run."""

import logging
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from torch import Tensor

from egoverse.data import EgoVerseDataset
from egoverse.errors import EgoVerseError
from egoverse.policy.dashboards import Dashboards
from egoverse.policy.inference import Policy
from egoverse.policy.metrics import chunk_errors, spread
from egoverse.policy.model import Model, valid
from egoverse.policy.sheets import write_sheet
from egoverse.policy.start import Start

log = logging.getLogger(__name__)

_EPISODES, _FRAMES, _PICTURED = 16, 4, 3


def validate(
    start: Start, weights: Mapping[str, Tensor], step: int, folder: Path, boards: Dashboards
) -> None:
    """The same frames and noise each time. A fault in them never stops the training."""
    pins, specs = start.corpus.pins, start.checkpoint.specs
    if not (held_out := [spec for spec in specs if (spec.name, "valid") in pins]):
        return
    model = Model(start.checkpoint.config.model, specs)
    model.load_state_dict(weights)
    device = str(start.model.encoder.context.device)
    policy = Policy(model, specs, device, exact=True, text=start.text)
    for spec in held_out:
        pin = pins[spec.name, "valid"]
        try:
            _look(policy, spec.dataset(pin.take(spread(len(pin), _EPISODES))), step, folder, boards)
        except (EgoVerseError, OSError) as error:
            log.warning("cannot validate %s at step %d: %s", spec.name, step, error)


def _look(
    policy: Policy, dataset: EgoVerseDataset, step: int, folder: Path, boards: Dashboards
) -> None:
    name, rows, errors = dataset.embodiment.name, [], []
    for seed, episode in enumerate(dataset.episode_ids):
        frames = dataset.indices(episode)
        batch = dataset.batch(frames.start + spread(len(frames), _FRAMES))
        predicted = policy.predict_batch(name, batch, seed)
        rows.append((batch, predicted))
        errors.append(chunk_errors(predicted, batch["actions"].numpy(), valid(batch).numpy())[1])
    if len(distances := np.concatenate(errors)):
        boards.numbers(step, {f"held_out_position_mm/{name}": float(distances.mean())})
    pictured = [rows[number] for number in spread(len(rows), _PICTURED)]
    if path := write_sheet(dataset, pictured, folder, "held_out"):
        boards.picture(step, f"held_out/{name}", path)
