"""Confidence intervals for the scores of rollouts.

Scores are shaped (rollouts,), or (training seeds, rollouts) with every seed on the same rollouts.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from egoverse.errors import UsageError

ALPHA = 0.05


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float
    rollouts: int = 0
    seeds: int = 1
    """With one, the interval describes these checkpoints, and not the method that trained them."""

    def __format__(self, spec: str) -> str:
        return f"{self.value:{spec}} ({self.low:{spec}} to {self.high:{spec}})"


def mean_interval(
    scores: ArrayLike, possible: ArrayLike | None = None, *, bounded: bool = True
) -> Estimate:
    """The mean score. With `possible`, one for each rollout: all points over all possible points.

    `bounded` scores run from 0 to 1, or to the best one if it is higher. An error is not bounded.
    """
    raw = as_table(scores, bounded)
    table = normalise(raw, possible)
    values = table.mean(axis=0)
    limits = (0.0, max(1.0, float(table.max()))) if bounded else None
    low, high = bounds(values, [table], limits)(ALPHA)
    return Estimate(float(values.mean()), low, high, table.shape[1], len(table))


def as_table(scores: ArrayLike, bounded: bool) -> np.ndarray:
    table = np.atleast_2d(np.asarray(scores, float))
    if table.ndim != 2 or not table.size or not np.isfinite(table).all():
        raise UsageError("scores must be finite, and shaped (rollouts,) or (seeds, rollouts)")
    if bounded and table.min() < 0:
        raise UsageError(f"a score cannot be negative, but one is {table.min():g}")
    if not bounded and table.shape[1] < 2:
        raise UsageError("an interval needs at least two scores")
    return table


def normalise(points: np.ndarray, possible: ArrayLike | None) -> np.ndarray:
    """Values whose mean is the ratio of the sums, and whose spread is that ratio's."""
    if possible is None:
        return points
    most = np.broadcast_to(np.asarray(possible, float), points.shape[1:])
    scale = most.mean() or 1.0
    ratio = points.mean() / scale
    return ratio + (points - ratio * most) / scale


def bounds(
    values: np.ndarray, tables: list[np.ndarray], limits: tuple[float, float] | None
) -> Callable[[float], tuple[float, float]]:
    """The interval of the mean of `values`, one for each rollout, as a function of the error rate.

    The margins for the choice of rollouts and for the seeds behind `tables` add in squares, each
    with its own Student quantile. Pooled degrees of freedom would cover too little at three seeds.
    """
    mean, (spread, freedom, noise) = float(values.mean()), _between_seeds(tables)
    floor, ceiling = limits or (-np.inf, np.inf)
    floor, ceiling = min(floor, mean), max(ceiling, mean)  # a mean of equal scores may round past

    def at(alpha: float) -> tuple[float, float]:
        if len(values) < 2:
            return floor, ceiling
        t = -special.stdtrit(len(values) - 1, alpha / 2)
        if limits:
            low, high = _within(values, limits, special.ndtr(-t))
        else:
            low, high = mean + np.array([-t, t]) * values.std(ddof=1) / np.sqrt(len(values))
        seeds = np.sqrt(max(special.stdtrit(freedom, alpha / 2) ** 2 * spread - t**2 * noise, 0))
        below, above = np.hypot(np.maximum([mean - low, high - mean], 0), seeds)
        return float(max(mean - below, floor)), float(min(mean + above, ceiling))

    return at


def padded_moments(values: np.ndarray, limits: tuple[float, float]) -> tuple[float, float]:
    """Mean and variance with half a rollout at each limit: 20 failures do not prove a zero."""
    padded, weights = np.r_[values, limits], np.r_[np.ones(len(values)), 0.5, 0.5]
    mean = np.average(padded, weights=weights)
    return float(mean), float(np.average((padded - mean) ** 2, weights=weights))


def _within(values: np.ndarray, limits: tuple[float, float], tail: float) -> tuple[float, float]:
    """A beta curve fitted to the Bayesian bootstrap; for successes and failures, Jeffreys' own."""
    mean, variance = padded_moments(values, limits)
    floor, span = limits[0], limits[1] - limits[0]
    share = np.clip((mean - floor) / span, 1e-6, 1 - 1e-6)
    count = max(share * (1 - share) * span**2 * (len(values) + 2) / variance - 1, 1)
    a, b = share * count, (1 - share) * count
    low, high = special.betaincinv(a, b, tail), special.betainccinv(a, b, tail)
    return floor + span * low, floor + span * high


def _between_seeds(tables: list[np.ndarray]) -> tuple[float, float, float]:
    """The mean's variance between seeds, its degrees of freedom (Welch's, for two tables), and
    the part of it that the variance between rollouts holds too."""
    tables = [table for table in tables if len(table) > 1]
    spread = np.array([table.mean(axis=1).var(ddof=1) / len(table) for table in tables])
    if not spread.any():
        return 0.0, 1.0, 0.0
    freedom = np.array([len(table) - 1 for table in tables])
    noise = sum(_residual(table) / table.size for table in tables)
    welch = spread.sum() ** 2 / (spread**2 / freedom).sum()
    return float(spread.sum()), float(welch if freedom.min() > 1 else 1), noise


def _residual(table: np.ndarray) -> float:
    """The variance that neither the seed nor the rollout explains."""
    rest = table - table.mean(axis=0) - table.mean(axis=1, keepdims=True) + table.mean()
    return float((rest**2).sum() / max((len(table) - 1) * (table.shape[1] - 1), 1))
