"""The plan of one evaluation, with the secret of which policy is which method."""

import hashlib
import re
import secrets
from collections import Counter
from itertools import product
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from egoverse import settings
from egoverse.atomic import atomic
from egoverse.config import Config
from egoverse.db.results import MAX_ROLLOUTS, Name
from egoverse.db.rows import fold
from egoverse.errors import UsageError
from egoverse.paths import user_path
from egoverse.study.trials.protocol import Count, Protocol
from egoverse.study.trials.starts import Start, draw_starts

_CODES = ("Bravo", "Delta", "Echo", "Golf", "Kilo", "Lima", "Oscar", "Romeo", "Tango", "Zulu")
_LETTERS = "bcdfghjkmnpqrstvwxz"
"""With no digit or vowel, no spreadsheet takes a rollout's id for a number or a date."""
ROLLOUT_ID = re.compile(rf"([{_LETTERS}]{{8}})-(\d{{1,6}})")
_MAX_KEY_BYTES = 64 << 20
_Cells = Annotated[int, Field(ge=2, le=26)]


class Plan(Config):
    """What a lab chooses."""

    protocol: Protocol
    lab: Name
    robot: Name
    methods: tuple[Name, ...] = Field(min_length=1, max_length=len(_CODES))
    seen: tuple[Name, ...] = ()
    unseen: tuple[Name, ...] = ()
    possible: Count | None = None
    grid: tuple[_Cells, _Cells] = (6, 4)
    repeats: Count = 1
    seed: int = Field(default_factory=lambda: secrets.randbits(48), ge=0)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for names in (self.methods, self.seen + self.unseen):
            if twice := [name for name, n in Counter(map(fold, names)).items() if n > 1]:
                raise ValueError(f"{twice[0]!r} is named twice")
        task, fixed = self.protocol.task, self.protocol.possible
        if fixed and self.possible not in (None, fixed):
            raise ValueError(f"{task} has {fixed} possible points; leave out --possible")
        if not (fixed or self.possible):
            raise ValueError(
                f"the points of {task} have no limit, so its normalised score needs --possible: "
                "the most points that this robot can earn in a rollout, as under teleoperation"
            )
        starts = self.repeats * sum(domain.starts for domain in self.protocol.domains.values())
        if starts * len(self.methods) > MAX_ROLLOUTS:
            raise ValueError(f"a sheet holds up to {MAX_ROLLOUTS:,} rollouts")
        return self

    @property
    def most_points(self) -> int:
        return self.protocol.possible or self.possible or 0


class Key(Config):
    version: Literal[1] = 1
    sheet: str
    policies: dict[str, str]
    """Methods, by their codes on the sheet."""
    plan: Plan
    starts: tuple[Start, ...]
    rollouts: tuple[tuple[int, str], ...]
    """In order: the number of a start, from 1, and the code of a policy."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        count = len(self.starts) * len(self.policies)
        turns = product(range(1, len(self.starts) + 1), sorted(self.policies))
        if sorted(self.policies.values()) != sorted(self.plan.methods):
            raise ValueError("its policies are not its plan's methods")
        if len(self.rollouts) != count or sorted(self.rollouts) != list(turns):
            raise ValueError("its rollouts are not each policy on each start")
        return self

    @classmethod
    def read(cls, path: Path) -> Self:
        with user_path(path).open("rb") as file:
            text = file.read(_MAX_KEY_BYTES)
        try:
            return cls.model_validate_json(text)
        except ValueError:
            raise UsageError(
                f"{path} is not a trial sheet's key, is damaged, or needs a newer egoverse"
            ) from None

    def save(self, path: Path) -> None:
        with atomic(path) as draft:
            draft.touch(0o600)
            draft.write_text(self.model_dump_json(indent=1) + "\n", encoding="utf-8")

    def rollout_id(self, number: int) -> str:
        return f"{self.sheet}-{number:0{len(str(len(self.rollouts)))}}"


def key_path(sheet: str) -> Path:
    return settings.home() / "trial-keys" / f"{sheet}.json"


def draw(plan: Plan) -> Key:
    """All follows from the seed but the sheet's id, so that a second session replaces no result."""
    rng = np.random.default_rng(plan.seed)
    starts = [
        start
        for name, domain in plan.protocol.domains.items()
        for _ in range(plan.repeats)
        for start in draw_starts(
            plan.protocol, name, sorted(getattr(plan, domain.objects)), plan.grid, rng
        )
    ]
    # Labs that share a seed share their starts, but one lab's key must not give away another's.
    salt = hashlib.sha256(repr((plan.lab, plan.robot, plan.protocol.task)).encode()).digest()
    rng, count = np.random.default_rng([plan.seed, *salt]), len(plan.methods)
    codes = [_CODES[i] for i in rng.permutation(len(_CODES))[:count]]
    orders: list[list[int]] = []
    while len(orders) < len(starts):  # in a Latin square, each method takes each turn once
        square = np.add.outer(rng.permutation(count), rng.permutation(count)) % count
        orders += rng.permutation(count)[square].tolist()
    return Key(
        sheet="".join(secrets.choice(_LETTERS) for _ in range(8)),
        policies=dict(sorted(zip(codes, plan.methods, strict=True))),
        plan=plan,
        starts=tuple(starts),
        rollouts=tuple((i + 1, codes[k]) for i in range(len(starts)) for k in orders[i]),
    )
