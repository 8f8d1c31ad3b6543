"""Lift the one of two objects that the instruction names. One arm."""

from typing import ClassVar

import numpy as np

from egoverse.geometry import poses
from egoverse.sim.families import Prop
from egoverse.sim.motion import Goal, attitude, length
from egoverse.sim.tasks.base import Reach, Task

_SIDE = "right"
_YAW_DEG = 25
_LIFTED_M, _CARRIED_M = 0.08, 0.14
_IN_VIEW, _APART_M = ((0.2, -0.3), (0.41, -0.1)), 0.11
"""Both objects start in the part of the workspace that the wrist camera sees from home."""


class PickNamed(Task):
    """One point, which is success. Lifting the other object ends the attempt without it."""

    ROLES: ClassVar = {"named": "object", "other": "object"}
    SIDES = (_SIDE,)
    INSTRUCTION = "Pick up the {named}"
    SECONDS = 10.0
    MAX_POINTS = 1
    PAIRED = True

    @staticmethod
    def layout(
        rng: np.random.Generator, seed: int, reach: Reach, props: dict[str, Prop]
    ) -> dict[str, np.ndarray]:
        while True:
            places = np.array([reach.draw(rng, _SIDE) for _ in range(2)])
            seen = np.all((places > _IN_VIEW[0]) & (places < _IN_VIEW[1]))
            if seen and length(places[0] - places[1]) > _APART_M:
                break
        turns = poses.quat_from_euler(rng.uniform(-np.pi, np.pi, (2, 1)) * (1, 0, 0))
        first, second = np.c_[places, np.zeros(2), turns][:: -1 if seed % 2 else 1]
        return {"named": first, "other": second}

    @property
    def success(self) -> bool:
        return bool(self.events)

    @property
    def demonstrated(self) -> bool:
        return self.success

    @property
    def over(self) -> bool:
        return super().over or self._lifted("other")

    def judge(self) -> None:
        if self._lifted("named") and not self.success:
            self._award("picked")

    def goals(self) -> dict[str, Goal]:
        world = self.world
        facing = attitude(world.style.lean_deg, 0, 0, _YAW_DEG)
        if world.holds(_SIDE, "named"):
            return {_SIDE: Goal(np.r_[world.hand(_SIDE)[:2], _CARRIED_M], facing, 0)}
        return {_SIDE: self._grasp(_SIDE, world.centre("named"), facing, 0.085)}

    def _lifted(self, role: str) -> bool:
        return self._held(role) and self.world.centre(role)[2] > _LIFTED_M
