"""Which scene, objects and person each seed gets."""

from dataclasses import dataclass

import numpy as np

from egoverse.episode import Metadata
from egoverse.errors import UsageError, check_choice
from egoverse.sim import families
from egoverse.sim.families import Person, Prop, Scene
from egoverse.sim.tasks import TASKS, Reach, Task

VERSION = 1
"""Of the environments. Scores are comparable only within one version."""

SPLITS = ("train", "valid", "test")
DOMAINS = ("in", "diverse", "out", "unseen")

_IN_DOMAIN = {"scene": range(1), "prop": range(4), "person": range(4)}
_HUMAN_ONLY = {"scene": range(1, 17), "prop": range(4, 28), "person": range(4, 20)}
_RESERVED = {
    "valid": {"scene": range(17, 25), "prop": range(28, 36), "person": range(20, 24)},
    "test": {"scene": range(25, 33), "prop": range(36, 44), "person": range(24, 28)},
}


@dataclass(frozen=True)
class Trial:
    """One attempt at a task. Each split has its own stream of seeds, counted from 0.

    `scene_number` and `person_number` replace the members that the seed would draw.
    """

    task_name: str
    split: str
    seed: int
    domain: str = "in"
    scene_number: int | None = None
    person_number: int | None = None

    def __post_init__(self) -> None:
        check_choice("task", self.task_name, TASKS)
        check_choice("split", self.split, SPLITS)
        check_choice("domain", self.domain, DOMAINS)
        if self.split != "train":
            return
        if self.domain in ("out", "unseen"):
            raise UsageError(
                f"the domain {self.domain!r} is reserved for the splits 'valid' and 'test'"
            )
        for family, number in (("scene", self.scene_number), ("person", self.person_number)):
            if number is not None and not 0 <= number < _HUMAN_ONLY[family].stop:
                last = _HUMAN_ONLY[family][-1]
                raise UsageError(f"training may use {family} 0 to {last}, not {number}")

    @property
    def name(self) -> str:
        parts = [f"sim{VERSION}", self.task_name, self.split, self.domain, f"{self.seed:05}"]
        chosen = {"scene": self.scene_number, "person": self.person_number}
        return "-".join(
            parts + [f"{k}{number}" for k, number in chosen.items() if number is not None]
        )

    @property
    def task(self) -> type[Task]:
        return TASKS[self.task_name]

    @property
    def scene(self) -> Scene:
        number = self.scene_number
        return families.scene(self._draw("scene", "scene") if number is None else number)

    @property
    def person(self) -> Person:
        number = self.person_number
        return families.person(self._draw("person", "person") if number is None else number)

    @property
    def props(self) -> dict[str, Prop]:
        """By their role in the task. No two have the same label."""
        drawn: list[Prop] = []
        for purpose, family in self.task.ROLES.items():
            taken = [prop.label for prop in drawn]
            while (prop := families.prop(family, self._draw("prop", purpose))).label in taken:
                purpose += " again"
            drawn.append(prop)
        if self.task.PAIRED and self.seed % 2:
            drawn.reverse()
        return dict(zip(self.task.ROLES, drawn, strict=True))

    @property
    def instruction(self) -> str:
        return self.task.INSTRUCTION.format(**{k: prop.label for k, prop in self.props.items()})

    def layout(self, reach: Reach) -> dict[str, np.ndarray]:
        """The first pose of each prop."""
        return self.task.layout(self.rng("layout"), self.seed, reach, self.props)

    def rng(self, purpose: str) -> np.random.Generator:
        return families.seeded(self.task_name, self.split, self.domain, self._draws, purpose)

    def metadata(self, operator: str, rig: str) -> Metadata:
        facts = {"version": VERSION, "split": self.split, "domain": self.domain, "seed": self.seed}
        return Metadata(
            task=self.task_name,
            task_description=self.instruction,
            lab="sim",
            operator=operator,
            scene=self.scene.name,
            objects=tuple(prop.name for prop in self.props.values()),
            rig=rig,
            is_eval=self.split != "train",  # which keeps it out of training
            extra={"sim": facts},
        )

    @property
    def _draws(self) -> int:
        """The seed of everything random, which a pair shares."""
        return self.seed // 2 if self.task.PAIRED else self.seed

    def _draw(self, family: str, purpose: str) -> int:
        domain = self.domain
        if domain == "out":  # the paper's: objects that only people used, half on a new table
            domain = "diverse" if family != "scene" else "unseen" if self._draws % 2 else "in"
        pools = {"in": _IN_DOMAIN, "diverse": _HUMAN_ONLY}.get(domain) or _RESERVED[self.split]
        return int(self.rng(purpose).choice(pools[family]))
