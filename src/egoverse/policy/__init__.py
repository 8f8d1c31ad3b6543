"""The model, training, checkpoints, inference and serving."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from egoverse.extras import needs_extra

if TYPE_CHECKING:
    from egoverse.policy.checkpoint import read_history
    from egoverse.policy.config import TrainConfig
    from egoverse.policy.inference import Policy
    from egoverse.policy.training import estimate, train

__all__ = ["Policy", "TrainConfig", "estimate", "read_history", "train"]

_MODULES = {
    "Policy": "inference",
    "TrainConfig": "config",
    "estimate": "training",
    "read_history": "checkpoint",
    "train": "training",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with needs_extra("train"):
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
