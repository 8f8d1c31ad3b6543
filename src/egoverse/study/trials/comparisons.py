"""Methods against each other on the same starts, and labs against each other."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from egoverse.progress import progress
from egoverse.study import statistics
from egoverse.study.statistics import ALPHA, Estimate

ALL_LABS = "All labs"
SMALLEST = 0.1
"""Rollouts are counted for the difference that was seen, but for none smaller than this."""

Cells = Mapping[tuple[str, str, str], Mapping[tuple[str, int], float]]
"""By lab, domain and method: the score on each start of each sheet."""


@dataclass(frozen=True)
class Comparison:
    """`first` less `second`. They are methods `within` a lab, or labs `within` a method or gain."""

    domain: str
    within: str
    first: str
    second: str
    difference: Estimate
    p: float
    p_adjusted: float
    ahead: str | None
    """Which is better, if the rollouts can tell."""
    rollouts_needed: int | None = None
    to_find: float | None = None
    """The true difference that `rollouts_needed` of each would show four times in five."""


def compare(
    cells: Cells, pairs: Sequence[tuple[str, str]]
) -> tuple[list[Comparison], list[Comparison]]:
    """The comparisons of `pairs` of methods, and those of labs. Each list is adjusted as one."""
    paired: dict[tuple[str, str, str, str], np.ndarray] = {}
    unpaired = []
    labs, domains, methods = (list(dict.fromkeys(names)) for names in zip(*cells, strict=True))
    for domain in domains:
        for a, b in progress(pairs, "Pairing"):
            found = {
                lab: scores
                for lab in labs
                if (scores := _shared(cells, (lab, domain, a), (lab, domain, b))).size
            }
            paired |= {(domain, lab, a, b): scores for lab, scores in found.items()}
            if len(found) > 1:
                paired[domain, ALL_LABS, a, b] = np.hstack(list(found.values()))
            gains = {
                lab: (both[0] - both[1], statistics.paired_interval(*both))
                for lab, both in found.items()
            }
            unpaired.append((domain, f"Gain of {a} over {b}", gains))
        for method in methods:
            ran = {lab: [*cells.get((lab, domain, method), {}).values()] for lab in labs}
            means = {lab: (np.array(s), statistics.mean_interval(s)) for lab, s in ran.items() if s}
            unpaired.append((domain, method, means))
    return _between_methods(paired), _between_labs(unpaired)


def _shared(cells: Cells, *names: tuple[str, str, str]) -> np.ndarray:
    a, b = (cells.get(name, {}) for name in names)
    return np.array([(a[start], b[start]) for start in a if start in b]).T


def _between_methods(paired: Mapping[tuple[str, str, str, str], np.ndarray]) -> list[Comparison]:
    ps = [statistics.paired_test(a, b) for a, b in progress(paired.values(), "Testing")]
    adjusted_ps = progress(statistics.holm(ps), "Comparing methods")
    found = []
    for (names, (a, b)), p, adjusted in zip(paired.items(), ps, adjusted_ps, strict=True):
        gap = statistics.paired_interval(a, b)
        ahead, needed, size = _ahead(names, gap, adjusted), None, None
        if ahead is None:
            size = max(round(abs(gap.value), 2), SMALLEST)
            needed = statistics.rollouts_needed(a - b, size, ALPHA / len(ps))
            needed = 10 * math.ceil(max(needed, len(a) + 1) / 10)
        found.append(Comparison(*names, gap, p, adjusted, ahead, needed, size))
    return found


def _between_labs(
    groups: Sequence[tuple[str, str, Mapping[str, tuple[np.ndarray, Estimate]]]],
) -> list[Comparison]:
    jobs = {
        (domain, within, first, second): (labs[first], labs[second])
        for domain, within, labs in groups
        for first, second in combinations(labs, 2)
    }
    ps = [statistics.unpaired_test(a[0], b[0]) for a, b in progress(jobs.values(), "Comparing")]
    found = []
    for (names, (a, b)), p, adjusted in zip(jobs.items(), ps, statistics.holm(ps), strict=True):
        gap = statistics.unpaired_interval(a[1], b[1])
        found.append(Comparison(*names, gap, p, adjusted, _ahead(names, gap, adjusted)))
    return found


def _ahead(names: Sequence[str], gap: Estimate, p_adjusted: float) -> str | None:
    return None if p_adjusted > ALPHA else names[2] if gap.value > 0 else names[3]
