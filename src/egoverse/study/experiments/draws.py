"""A cell's share of a pool: who and where, then which episodes."""

import hashlib
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from egoverse.db import Query, Selection
from egoverse.errors import UsageError
from egoverse.study.experiments.design import Column, Draw

_SLACK = 0.99
"""Two hours as people record them are a few seconds short."""
_NAMED = 4

Members = tuple[str, ...]
"""One value of each of a draw's columns, such as a scene and an operator."""


class ShortfallError(UsageError):
    """The data cannot fill a design."""


def choose(pool: Selection, draw: Draw, scale: float, seed: int) -> Selection:
    """The episodes of the members that `draw` takes, or how many minutes they lack.

    Members that have enough come in the seed's order, so that a larger draw holds a smaller one's.
    """
    if draw.total_hours is None:
        return pool
    counts = draw.counts
    need_s = 3600 * draw.total_hours * scale / math.prod(counts.values())
    columns = [pool.column(column).tolist() for column in counts]
    owners = list(zip(*columns, strict=True)) if columns else [()] * len(pool)
    seconds: dict[Members, float] = defaultdict(float)
    for members, duration in zip(owners, pool.column("duration_s").tolist(), strict=True):
        if all(members):
            seconds[members] += duration
    chosen = _members(seconds, list(counts.values()), need_s, seed)
    wanted = {members: seconds.get(members, 0.0) for members in itertools.product(*chosen)}
    short = {members: need_s - have for members, have in wanted.items() if have < _SLACK * need_s}
    absent = math.prod(counts.values()) - len(wanted)
    if short or absent:
        few = [
            f"it has {len(names)} of {count} {column}s"
            for (column, count), names in zip(counts.items(), chosen, strict=True)
            if len(names) < count
        ]
        few += [f"{' with '.join(m)} lacks {s / 60:.1f}" for m, s in short.items() if m][:_NAMED]
        few += [f"{len(short) - _NAMED} more lack some"] * (len(short) > _NAMED)
        minutes = (sum(short.values()) + absent * need_s) / 60
        raise ShortfallError(f"{minutes:.1f} minutes" + f" ({'; '.join(few)})" * bool(few))
    return pool.take([members in wanted for members in owners])


def spend(chosen: Selection, draw: Draw, scale: float, seed: int) -> Selection:
    """Whole episodes at random, up to the draw's hours, shared equally among its members."""
    if draw.total_hours is None:
        return chosen
    hours, columns = min(draw.total_hours * scale, chosen.hours), tuple(draw.counts)
    drawn = Query(hours=hours, balance=columns, seed=seed).draw(chosen)
    if len(_combinations(drawn, columns)) < len(_combinations(chosen, columns)):
        raise UsageError(
            f"{60 * hours:.1f} minutes are too few for an episode of each of "
            f"{len(_combinations(chosen, columns))} {' and '.join(columns)} values; raise the scale"
        )
    return drawn


def union(parts: Sequence[Selection]) -> Selection:
    columns = {name: np.concatenate([p.column(name) for p in parts]) for name in parts[0].columns}
    _, first = np.unique(columns["episode_hash"], return_index=True)
    return Selection({name: values[first] for name, values in columns.items()}, parts[0].stores)


def _combinations(selection: Selection, columns: Sequence[Column]) -> set[Members]:
    return set(zip(*map(selection.column, columns), strict=True))


def _members(
    seconds: Mapping[Members, float], counts: Sequence[int], need_s: float, seed: int
) -> list[list[str]]:
    """Column by column, the values that can fill most of their combinations with the others."""
    chosen = []
    for at, count in enumerate(counts):
        shares: dict[str, list[float]] = defaultdict(list)
        for members, have in seconds.items():
            shares[members[at]].append(min(have / (_SLACK * need_s), 1))
        others = math.prod(counts) // count
        filled = Counter({name: sum(sorted(own)[-others:]) for name, own in shares.items()})
        order = sorted(filled, key=lambda name: (-filled[name], _rank(seed, name)))
        chosen.append(sorted(order[:count]))
        seconds = {members: have for members, have in seconds.items() if members[at] in chosen[-1]}
    return chosen


def _rank(seed: int, name: str) -> bytes:
    return hashlib.sha256(f"{seed} {name}".encode(errors="surrogateescape")).digest()
