"""Which episodes of a large pool are worth opening. Labels set the order, and nothing else."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from egoverse.db import Selection

_ROUNDS = 4
_GROUPS = ("task", "task_description", "scene", "lab", "operator")


def survey(
    pool: Selection,
    robot: Selection,
    limit: int,
    examine: Callable[[np.ndarray], Sequence[float]],
    seed: int,
) -> None:
    """Pass at most `limit` positions in `pool` to `examine`, which scores them.

    The first round takes episodes whose labels resemble the robot's, and some of every task label.
    Later rounds go where the scores were good, so a wrong or missing label is found out.
    """
    if len(pool) <= limit:
        examine(np.arange(len(pool)))
        return
    groups = [np.unique(pool.column(name), return_inverse=True)[1] for name in _GROUPS]
    shuffled = np.random.default_rng(seed).permutation(len(pool))
    scores = np.full(len(pool), np.nan)

    def take(count: int, *priorities: np.ndarray) -> None:
        left = shuffled[np.isnan(scores[shuffled])]
        chosen = left[np.lexsort([-priority[left] for priority in priorities[::-1]])[:count]]
        scores[chosen] = examine(chosen)

    share = limit // (2 * _ROUNDS)
    hints = _hints(pool, robot)
    take(limit - (2 * _ROUNDS - 1) * share, hints)
    take(2 * share, -_turns(groups[0], shuffled))
    for count in (share, 2 * share, 2 * share):
        take(count, np.mean([_expected(group, scores) for group in groups], axis=0), hints)


def _hints(pool: Selection, robot: Selection) -> np.ndarray:
    """For each episode, how many of its labels are in the robot's words."""
    hints = np.zeros(len(pool))
    for name in ("task", "task_description", "scene", "lab"):
        known = _words(" ".join(set(robot.column(name))))
        labels, group = np.unique(pool.column(name), return_inverse=True)
        shared = [len(words & known) / max(len(words), 1) for words in map(_words, labels)]
        hints += (2 if name == "task" else 1) * np.array(shared)[group]
    return hints


def _words(text: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", text.casefold()))


def _turns(group: np.ndarray, order: np.ndarray) -> np.ndarray:
    """How many episodes of its group come before each one in `order`."""
    by_group = order[np.argsort(group[order], kind="stable")]
    turns = np.empty(len(group), int)
    turns[by_group] = np.arange(len(group)) - np.searchsorted(group[by_group], group[by_group])
    return turns


def _expected(group: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The mean score of each episode's group so far, drawn towards the mean of all."""
    seen = ~np.isnan(scores)
    sums = np.bincount(group, np.where(seen, scores, 0)) + scores[seen].mean()
    return (sums / (np.bincount(group, seen) + 1))[group]
