"""Drawing the starting conditions that a protocol asks for."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from string import ascii_uppercase

import numpy as np

from egoverse.config import Config
from egoverse.errors import UsageError
from egoverse.study.trials.protocol import Domain, Layout, Protocol, Rotation

_TRIES = 20_000


class Start(Config):
    domain: str
    scene: str
    objects: tuple[str, ...]
    cells: dict[str, str]
    """By item: a letter for the column from the robot's left, then the row from the robot."""
    rotation_deg: int | None


def draw_starts(
    protocol: Protocol,
    name: str,
    pool: Sequence[str],
    grid: tuple[int, int],
    rng: np.random.Generator,
) -> Iterator[Start]:
    """The starts of the domain `name`, with objects from `pool`, on `grid` columns and rows."""
    domain, size = protocol.domains[name], protocol.objects_per_set
    sets = _draw_sets(domain, size, pool, rng)
    for block in domain.blocks:
        layout = protocol.layouts[block.layout or next(iter(protocol.layouts))]
        for i, cells in enumerate(_draw_positions(layout, block.positions, grid, rng)):
            rotation = _draw_rotation(protocol.rotation_deg, rng)
            if domain.crossed:
                tried = sets
            else:
                tried = [sets[i * len(sets) // block.positions] if sets else pool]
            for objects in tried:
                yield Start(
                    domain=name,
                    scene=block.scene,
                    objects=tuple(objects[k] for k in rng.permutation(len(objects))[:size]),
                    cells=cells,
                    rotation_deg=rotation,
                )


def _draw_sets(
    domain: Domain, size: int, pool: Sequence[str], rng: np.random.Generator
) -> list[Sequence[str]]:
    least = size
    while math.comb(least, size) < (domain.sets or 1):
        least += 1
    if len(pool) < least:
        raise UsageError(
            f"this protocol needs --{domain.objects} for at least {least} "
            f"object{'s' * (least > 1)}, but has {len(pool)}"
        )
    sets: dict[Sequence[str], None] = {}
    while len(sets) < (domain.sets or 0):
        sets[tuple(pool[k] for k in sorted(rng.permutation(len(pool))[:size]))] = None
    return list(sets)


def _draw_positions(
    layout: Layout, count: int, grid: tuple[int, int], rng: np.random.Generator
) -> list[dict[str, str]]:
    """Uniform over the layout's arrangements, none twice, and no two items in a cell."""
    (columns, rows), half = grid, grid[0] // 2
    spans = {"anywhere": (0, columns), "left": (0, half), "right": (columns - half, columns)}
    first, end = np.array([spans[side] for side in layout.items.values()]).T
    found: dict[tuple[str, ...], None] = {}
    for _ in range(_TRIES + 100 * count):
        xs = rng.integers(first, end, size=len(first)).tolist()
        ys = rng.integers(rows, size=len(first)).tolist()
        cells = tuple(f"{ascii_uppercase[x]}{y + 1}" for x, y in zip(xs, ys, strict=True))
        rising = {"left_to_right": xs, "near_to_far": ys, None: ()}[layout.order]
        if len(set(cells)) == len(cells) and all(a < b for a, b in pairwise(rising)):
            found[cells] = None
        if len(found) == count:
            return [dict(zip(layout.items, cells, strict=True)) for cells in found]
    raise UsageError(
        f"found no {count} different positions for {', '.join(layout.items)} on a grid of "
        f"{columns} columns and {rows} rows; give a finer --grid"
    )


def _draw_rotation(rule: Rotation | None, rng: np.random.Generator) -> int | None:
    if rule is None:
        return None
    return int(rng.choice(rule.one_of or np.arange(-rule.within, rule.within + 1)))
