"""The tasks. Each is a layout, a score and a script."""

from egoverse.sim.tasks.base import Reach, Task
from egoverse.sim.tasks.cup_on_saucer import CupOnSaucer
from egoverse.sim.tasks.object_in_container import ObjectInContainer
from egoverse.sim.tasks.pick_named import PickNamed

TASKS: dict[str, type[Task]] = {
    "object_in_container": ObjectInContainer,
    "cup_on_saucer": CupOnSaucer,
    "pick_named": PickNamed,
}

__all__ = ["TASKS", "Reach", "Task"]
