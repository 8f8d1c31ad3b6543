"""Each human rig and robot as data, with its kinematics."""

from typing import TYPE_CHECKING

from egoverse.embodiments.names import HUMAN, SIDES, Embodiment
from egoverse.lazy import lazy_names

if TYPE_CHECKING:
    from egoverse.embodiments.layout import ActionLayout, Hand, Rotation

__all__ = ["HUMAN", "SIDES", "ActionLayout", "Embodiment", "Hand", "Rotation"]

# These load on first use, so that a filter on an embodiment's name imports no NumPy.
__getattr__ = lazy_names(__name__, dict.fromkeys(("ActionLayout", "Hand", "Rotation"), "layout"))
