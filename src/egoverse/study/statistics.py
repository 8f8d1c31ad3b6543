"""Comparisons of two methods' scores, shaped as `egoverse.intervals` describes."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, special

from egoverse.errors import UsageError
from egoverse.intervals import (
    ALPHA,
    Estimate,
    as_table,
    bounds,
    mean_interval,
    normalise,
    padded_moments,
)

__all__ = [
    "ALPHA",
    "POWER",
    "Estimate",
    "holm",
    "mean_interval",
    "paired_interval",
    "paired_test",
    "rollouts_needed",
    "unpaired_interval",
    "unpaired_test",
]

POWER = 0.8
_MAX_EXACT, _DRAWS = 200_000, 20_000
_TIE = 1e-9


def paired_interval(
    a: ArrayLike, b: ArrayLike, possible: ArrayLike | None = None, *, bounded: bool = True
) -> Estimate:
    """The mean of `a` less that of `b`, on the same rollouts. Their numbers of seeds may differ."""
    gaps, tables, limits = _pair(a, b, possible, bounded)
    low, high = bounds(gaps, tables, limits)(ALPHA)
    return Estimate(float(gaps.mean()), low, high, len(gaps), min(map(len, tables)))


def paired_test(
    a: ArrayLike, b: ArrayLike, possible: ArrayLike | None = None, *, bounded: bool = True
) -> float:
    """The two-sided p-value of no difference.

    With one seed each it is the sign-flip test, which for successes and failures is McNemar's
    exact one. With more, it is the error rate at which the interval reaches zero.
    """
    gaps, tables, limits = _pair(a, b, possible, bounded)
    if max(map(len, tables)) == 1:
        return _sign_flips((as_table(a, bounded) - as_table(b, bounded))[0])
    interval = bounds(gaps, tables, limits)

    def clearance(log_alpha: float) -> float:
        low, high = interval(math.exp(log_alpha))
        return max(low, -high)

    if clearance(0) <= 0:
        return 1.0
    return math.exp(-20 if clearance(-20) > 0 else optimize.brentq(clearance, -20, 0))


def unpaired_interval(a: Estimate, b: Estimate) -> Estimate:
    """`a` less `b`, for estimates from separate rollouts. Their margins add in squares."""
    gap = a.value - b.value
    low = gap - math.hypot(a.value - a.low, b.high - b.value)
    high = gap + math.hypot(a.high - a.value, b.value - b.low)
    return Estimate(gap, low, high, min(a.rollouts, b.rollouts), min(a.seeds, b.seeds))


def unpaired_test(a: ArrayLike, b: ArrayLike) -> float:
    """The two-sided p-value of equal means, from shuffling Welch's t between two samples."""
    first, second = np.ravel(a), np.ravel(b)
    if min(len(first), len(second)) < 2:
        return 1.0
    # Only how many of each distinct score fall to a side matters.
    values, counts = np.unique(np.r_[first, second], return_counts=True)
    splits, weights = _splits(counts, len(first))
    taken = np.vstack([(first[:, None] == values).sum(axis=0), splits])
    means, errors = [], []
    for side, n in ((taken, len(first)), (counts - taken, len(second))):
        means.append(side @ values / n)
        errors.append((side @ values**2 / n - means[-1] ** 2) / (n - 1))
    t = np.abs(means[0] - means[1]) / np.sqrt(errors[0] + errors[1] + _TIE)
    return min(float(weights @ (t >= t[0] * (1 - 1e-6) - 1e-6) / weights.sum()), 1.0)


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted, so that the chance of any false finding among them stays under the threshold."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    steps = np.asarray(p_values, float)[order] * np.arange(len(order), 0, -1)
    adjusted[order] = np.maximum.accumulate(steps).clip(max=1)
    return adjusted.tolist()


def rollouts_needed(gaps: ArrayLike, difference: float, alpha: float = ALPHA) -> int:
    """Rollouts of each method for the paired test to find a true `difference` four times in five.

    `gaps`, the differences seen on each rollout so far, give the spread. This is Connor's
    formula, with one more step of the score's scale since the exact test is discrete.
    """
    seen, difference = np.ravel(gaps), abs(difference)
    step = np.diff(np.unique(np.r_[0, np.abs(seen)].round(9))).min(initial=1)
    variance = max(padded_moments(seen, (-1, 1))[1], difference * (step - difference))
    spread = special.ndtri(1 - alpha / 2) * math.sqrt(variance + difference**2)
    spread += special.ndtri(POWER) * math.sqrt(variance)
    return math.ceil((spread / difference) ** 2 + step / difference)


def _pair(
    a: ArrayLike, b: ArrayLike, possible: ArrayLike | None, bounded: bool
) -> tuple[np.ndarray, list[np.ndarray], tuple[float, float] | None]:
    tables = [as_table(scores, bounded) for scores in (a, b)]
    if (counts := [table.shape[1] for table in tables])[0] != counts[1]:
        raise UsageError(f"paired scores need the same rollouts, not {counts[0]} and {counts[1]}")
    tables = [normalise(table, possible) for table in tables]
    reach = max(1.0, *(float(table.max()) for table in tables))
    gaps = tables[0].mean(axis=0) - tables[1].mean(axis=0)
    return gaps, tables, (-reach, reach) if bounded else None


def _splits(counts: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Ways to take `size` of these counts: all of them or, if they are many, a sample.

    The weights have one more entry at the front, for the way that was seen.
    """
    commonest = int(counts.argmax())
    ranges = np.minimum(counts, size) + 1
    ranges[commonest] = 1
    if math.prod(ranges.tolist()) > _DRAWS:
        draws = np.random.default_rng(0).multivariate_hypergeometric(counts, size, _DRAWS)
        return draws, np.ones(_DRAWS + 1)
    splits = np.indices(ranges.tolist()).reshape(len(counts), -1).T
    splits[:, commonest] = rest = size - splits.sum(axis=1)
    splits = splits[(rest >= 0) & (rest <= counts[commonest])]
    logs = -(special.gammaln(splits + 1) + special.gammaln(counts - splits + 1)).sum(axis=1)
    return splits, np.r_[0, np.exp(logs - logs.max())]


def _sign_flips(gaps: np.ndarray) -> float:
    """Only how many gaps of each size are positive matters, so most cases can be enumerated."""
    if not gaps.any():
        return 1.0
    gaps = (gaps / np.abs(gaps).max()).round(12)
    sizes, counts = np.unique(np.abs(gaps[gaps != 0]), return_counts=True)
    seen = abs(gaps.sum()) - _TIE
    if math.prod(int(count) + 1 for count in counts) > _MAX_EXACT:
        rng = np.random.default_rng(0)
        flips = (
            s * (2 * rng.binomial(c, 0.5, _DRAWS) - c) for s, c in zip(sizes, counts, strict=True)
        )
        return float(((np.abs(sum(flips)) >= seen).sum() + 1) / (_DRAWS + 1))
    sums = [size * np.arange(-n, n + 1, 2) for size, n in zip(sizes, counts, strict=True)]
    chances = [np.array([math.comb(n, k) / 2**n for k in range(n + 1)]) for n in counts.tolist()]
    extreme = np.abs(reduce(np.add.outer, sums)) >= seen
    return min(float(reduce(np.multiply.outer, chances)[extreme].sum()), 1.0)
