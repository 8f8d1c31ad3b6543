"""The model, training, checkpoints, inference and serving."""

from typing import TYPE_CHECKING

from egoverse.lazy import lazy_names

if TYPE_CHECKING:
    from egoverse.policy.checkpoint import read_history
    from egoverse.policy.config import TrainConfig
    from egoverse.policy.inference import Policy
    from egoverse.policy.training import estimate, train

__all__ = ["Policy", "TrainConfig", "estimate", "read_history", "train"]

_HOMES = {
    "Policy": "inference",
    "TrainConfig": "config",
    "estimate": "training",
    "read_history": "checkpoint",
    "train": "training",
}
__getattr__ = lazy_names(__name__, _HOMES, "train")
