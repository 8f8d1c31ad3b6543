"""A run's curves and pictures, in TensorBoard and optionally in Weights & Biases."""

import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import cv2
from torch.utils.tensorboard import SummaryWriter

from egoverse.atomic import write_text
from egoverse.errors import UsageError
from egoverse.extras import needs_extra
from egoverse.paths import exists
from egoverse.policy.config import TrainConfig


class Dashboards:
    def __init__(self, run: Path, config: TrainConfig, step: int) -> None:
        """TensorBoard forgets what a killed run logged after `step`."""
        self._wandb = _open_wandb(run, config) if config.wandb else None
        self._board = SummaryWriter(str(run / "tensorboard"), purge_step=step + 1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self._board.close()
        if self._wandb:
            self._wandb.finish(int(kind is not None))

    def numbers(self, step: int, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            self._board.add_scalar(name, value, step)
        if self._wandb:
            self._wandb.log({"step": step, **values})

    def picture(self, step: int, name: str, path: Path) -> None:
        self._board.add_image(
            name, cv2.imread(str(path), cv2.IMREAD_COLOR_RGB), step, dataformats="HWC"
        )
        if self._wandb:
            import wandb

            self._wandb.log({"step": step, name: wandb.Image(str(path))})


def _open_wandb(run: Path, config: TrainConfig) -> Any:
    with needs_extra("wandb"):
        import wandb

    if not exists(identity := run / "wandb-id"):
        write_text(identity, secrets.token_hex(8))
    entity, _, project = str(config.wandb).rpartition("/")
    try:
        session = wandb.init(
            entity=entity or None,
            project=project,
            dir=run,
            id=identity.read_text(encoding="utf-8"),
            name=run.absolute().name,
            config=config.model_dump(mode="json"),
            resume="allow",
            allow_val_change=True,
        )
    except wandb.Error as error:
        raise UsageError(f"Weights & Biases: {error}. To do without: --set wandb=null") from error
    session.define_metric("*", step_metric="step")  # its own steps cannot go back on resuming
    return session
