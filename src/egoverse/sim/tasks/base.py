"""What every task provides."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from egoverse.sim.families import Prop
from egoverse.sim.motion import Goal, length
from egoverse.sim.world import World

WORKSPACE = ((0.15, -0.3), (0.55, 0.3))
"""The corners, in x and y, of the paper's 40 x 60 cm."""
DEMONSTRATION_LIMIT_S = 22.0
"""A demonstration that takes longer has failed."""


@dataclass(frozen=True)
class Reach:
    """Where the right hand can work: a disc, cut to a range of x. The left's is its mirror."""

    centre: tuple[float, float] = (0.0, 0.0)
    radius: float = np.inf
    ahead: tuple[float, float] = (-np.inf, np.inf)

    def draw(self, rng: np.random.Generator, side: str, margin: float = 0.0) -> np.ndarray:
        """A uniform point of the workspace that is `margin` inside the disc."""
        while True:
            xy = rng.uniform(*WORKSPACE)
            near = length(xy - self.centre) < self.radius - margin
            if near and self.ahead[0] < xy[0] < self.ahead[1]:
                return xy * (1, -1 if side == "left" else 1)


class Task(ABC):
    """One attempt. `judge` keeps its score; `goals` is the script that demonstrators follow."""

    ROLES: ClassVar[dict[str, str]]
    """The family of each prop."""
    SIDES: ClassVar[tuple[str, ...]]
    INSTRUCTION: ClassVar[str]
    """With a field for each role."""
    SECONDS: ClassVar[float]
    MAX_POINTS: ClassVar[int | None]
    """None if points go on until the time is up. Otherwise success ends the attempt."""
    PAIRED: ClassVar[bool] = False
    """Whether seeds 2n and 2n + 1 differ only in that the props swap roles."""

    def __init__(self, world: World) -> None:
        self.world = world
        self.events: list[tuple[str, float]] = []
        """What earned each point, and when."""

    @staticmethod
    @abstractmethod
    def layout(
        rng: np.random.Generator, seed: int, reach: Reach, props: dict[str, Prop]
    ) -> dict[str, np.ndarray]:
        """The first pose of each prop."""

    @abstractmethod
    def judge(self) -> None:
        """Call once a tick."""

    @property
    @abstractmethod
    def success(self) -> bool: ...

    @abstractmethod
    def goals(self) -> dict[str, Goal]:
        """What each hand should do. It follows from the present state, with no memory or timer."""

    @property
    def over(self) -> bool:
        """Whether the attempt is finished, or cannot go on because a prop fell off the table."""
        fallen = any(self.world.position(role)[2] < -0.1 for role in self.ROLES)
        return fallen or (self.success and self.MAX_POINTS is not None)

    @property
    def demonstrated(self) -> bool:
        """Whether a demonstration is complete: every step has been shown."""
        return len(self.events) >= 3

    def _earned(self, event: str) -> bool:
        return any(name == event for name, _ in self.events)

    def _award(self, event: str) -> None:
        self.events.append((event, round(self.world.data.time, 2)))

    def _held(self, role: str) -> bool:
        return any(self.world.holds(side, role) for side in self.SIDES)

    def _grasp(self, side: str, point: np.ndarray, wxyz: np.ndarray, clearance: float) -> Goal:
        """Go to `point` open, and close there. Once closing, a small error does not reopen."""
        slack = 0.014 if self.world.opening(side) > 0.9 else 0.018
        there = length(self.world.hand(side) - point) < slack
        return Goal(point, wxyz, float(not there), clearance * self.world.style.lift)
