"""Against SciPy, exact enumeration and simulation. With -s, the tests print what they measure."""

import itertools
import math
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from egoverse.errors import UsageError
from egoverse.study.statistics import (
    holm,
    mean_interval,
    paired_interval,
    paired_test,
    rollouts_needed,
    unpaired_interval,
    unpaired_test,
)


def ends(estimate):
    return pytest.approx((estimate.low, estimate.high))


def covers(estimate, truth):
    return estimate.low <= truth <= estimate.high


def wins_and_losses(wins, losses, n=20):
    return np.arange(n) < wins, np.arange(n) >= n - losses


def simulate(rng, seeds, starts, skill, seed_sd, points):
    """Scores, and their true mean. Starts vary in difficulty with a deviation of 0.5."""
    chance = special.ndtr(skill + seed_sd * rng.normal(size=(seeds, 1)) + starts)
    truth = special.ndtr(skill / np.sqrt(1.25 + seed_sd**2))
    return rng.binomial(points, chance) / points, truth


def test_unbounded_intervals_are_students():
    a, b = np.random.default_rng(0).normal(size=(2, 12))
    alone, paired = stats.ttest_1samp(a, 0), stats.ttest_rel(a, b)
    assert alone.confidence_interval() == ends(mean_interval(a, bounded=False))
    assert paired.confidence_interval() == ends(paired_interval(a, b, bounded=False))


def test_seeds_alone_give_welchs_test():
    a, b = [0.5, 0.61, 0.7], [0.2, 0.22, 0.31, 0.26]
    tables = np.repeat(np.c_[a], 9, axis=1), np.repeat(np.c_[b], 9, axis=1)
    welch = stats.ttest_ind(a, b, equal_var=False)
    assert welch.confidence_interval() == ends(paired_interval(*tables, bounded=False))
    assert paired_test(*tables, bounded=False) == pytest.approx(welch.pvalue)


def test_successes_give_jeffreys_interval_at_students_level():
    tail = stats.norm.sf(stats.t.isf(0.025, 19))
    assert stats.beta(7.5, 13.5).interval(1 - 2 * tail) == ends(mean_interval(np.arange(20) < 7))
    assert mean_interval(np.zeros(20)).high > 0.1 and mean_interval(np.ones(20)).low < 0.9


def test_points_over_possible_points_match_a_bootstrap():
    rng = np.random.default_rng(0)
    possible = rng.integers(2, 20, 400)
    points = rng.binomial(possible, rng.beta(2, 3, 400))
    found = mean_interval(points, possible)
    peer = stats.bootstrap(
        (points, possible), lambda a, b, axis: a.sum(axis) / b.sum(axis), paired=True, rng=rng
    )
    assert found.value == pytest.approx(points.sum() / possible.sum())
    assert (found.low, found.high) == pytest.approx(peer.confidence_interval, abs=0.002)


def test_a_policy_may_beat_the_expert():
    rng = np.random.default_rng(0)
    runs = [mean_interval(rng.binomial(16, 0.78, 20), [12] * 20) for _ in range(200)]
    assert np.mean([covers(run, 16 * 0.78 / 12) for run in runs]) > 0.94


def test_exact_coverage_of_twenty_successes_and_failures():
    counts, rates = np.arange(21), np.linspace(0.01, 0.99, 197)
    found = [mean_interval(np.arange(20) < k) for k in counts]
    alone = [stats.binom.pmf(counts, 20, p) @ [covers(e, p) for e in found] for p in rates]
    cases = [(w, lost, 20 - w - lost) for w in range(21) for lost in range(21 - w)]
    found = [paired_interval(*wins_and_losses(*case[:2])) for case in cases]
    paired = [
        stats.multinomial.pmf(cases, 20, [a, b, 1 - a - b]) @ [covers(e, a - b) for e in found]
        for a, b in itertools.combinations_with_replacement(np.arange(0.01, 0.98, 0.02), 2)
        if a + b < 0.99
    ]
    for coverage in (alone, paired):
        print(f"\ncoverage: mean {np.mean(coverage):.3f}, least {min(coverage):.3f}")
        assert 0.95 < np.mean(coverage) < 0.97 and min(coverage) > 0.9


@pytest.mark.parametrize(
    ("seeds", "rollouts", "points", "skills", "seed_sds"),
    [
        ((1, 1), 20, 4, (0, 0), (0, 0)),
        ((1, 1), 20, 4, (-1, -2), (0, 0)),
        ((3, 3), 50, 1, (0, 0), (0, 0)),
        ((3, 3), 50, 1, (0, 0), (0.3, 0.3)),
        ((3, 3), 50, 10, (0, 0), (0.3, 0.3)),
        ((3, 3), 50, 10, (0, -2), (0.8, 0)),
        ((2, 5), 50, 10, (0, 0), (0.5, 0.1)),
    ],
)
def test_simulated_coverage_and_false_findings(seeds, rollouts, points, skills, seed_sds):
    rng, runs = np.random.default_rng(1), []
    for _ in range(1000):
        starts = 0.5 * rng.normal(size=rollouts)
        (a, mean_a), (b, mean_b) = (
            simulate(rng, seeds[i], starts, skills[i], seed_sds[i], points) for i in (0, 1)
        )
        right = covers(mean_interval(a), mean_a), covers(paired_interval(a, b), mean_a - mean_b)
        runs.append((*right, mean_a == mean_b and paired_test(a, b) <= 0.05))
    alone, paired, false = np.mean(runs, axis=0)
    print(f"\n{seeds=} {points=} {skills=} {seed_sds=}: {alone:.3f} {paired:.3f} false {false:.3f}")
    assert min(alone, paired) > 0.92 and false <= 0.05


@pytest.mark.parametrize(("wins", "losses"), [(5, 0), (6, 0), (3, 9), (4, 4), (20, 0)])
def test_successes_give_mcnemars_exact_test(wins, losses):
    exact = stats.binomtest(wins, wins + losses).pvalue
    assert paired_test(*wins_and_losses(wins, losses)) == pytest.approx(exact)


@given(st.lists(st.tuples(st.integers(0, 7), st.integers(0, 7)), min_size=1, max_size=9))
def test_the_paired_test_enumerates_every_swap(pairs):
    a, b = np.array(pairs).T
    sums = np.array(list(itertools.product((1, -1), repeat=len(a)))) @ (a - b)
    assert paired_test(a / 7, b / 7) == pytest.approx(np.mean(abs(sums) >= abs(sums[0])))
    forward, backward = paired_interval(a / 7, b / 7), paired_interval(b / 7, a / 7)
    assert -1 <= forward.low <= forward.value <= forward.high <= 1
    assert (-backward.high, -backward.low) == ends(forward)


def test_sampled_tests_match_scipys():
    rng = np.random.default_rng(3)
    a, b = rng.random(40), 0.85 * rng.random(40)
    flips = stats.permutation_test((a - b,), np.mean, permutation_type="samples", rng=rng)
    assert paired_test(a, b) == pytest.approx(flips.pvalue, abs=0.015)
    fisher = stats.fisher_exact([[13, 7], [6, 14]]).pvalue
    assert unpaired_test(np.arange(20) < 13, np.arange(20) < 6) == pytest.approx(fisher)
    assert unpaired_test(np.ones(20), np.ones(9)) == 1 and unpaired_test([1] * 9, [0] * 9) < 0.001


def test_labs_with_few_distinct_scores_get_an_exact_p_however_small():
    assert unpaired_test([1] * 20, [0] * 20) == pytest.approx(
        2 / math.comb(40, 20), rel=1e-6, abs=0
    )
    a, b = np.array([0, 1, 1, 2, 3, 3, 3]), np.array([0, 0, 0, 1, 2])

    def welch(x, y, axis):
        return abs(stats.ttest_ind(x, y, axis=axis, equal_var=False).statistic)

    with warnings.catch_warnings(action="ignore"):
        exact = stats.permutation_test((a, b), welch, alternative="greater").pvalue
    assert unpaired_test(a, b) == pytest.approx(exact)


def test_separate_labs_are_covered_and_seldom_told_apart():
    rng, runs = np.random.default_rng(2), []
    for _ in range(300):
        a, b = rng.binomial(4, 0.3, 40) / 4, rng.random(20) < 0.3  # one mean, unequal spreads
        gap = unpaired_interval(mean_interval(a), mean_interval(b))
        runs.append((covers(gap, 0), unpaired_test(a, b) <= 0.05))
    coverage, false = np.mean(runs, axis=0)
    print(f"\nbetween labs: coverage {coverage:.3f}, false {false:.3f}")
    assert coverage > 0.93 and false < 0.08


def test_holm_on_a_worked_example():
    assert holm([0.01, 0.04, 0.03, 0.005, 0.9]) == pytest.approx([0.04, 0.09, 0.09, 0.025, 0.9])
    assert holm([]) == []


@pytest.mark.parametrize(
    ("points", "a", "b", "alpha"),
    [(1, 0.7, 0.4, 0.05), (1, 0.6, 0.5, 0.05), (1, 0.3, 0.05, 0.01), (4, 0.6, 0.45, 0.01)],
)
def test_the_suggested_rollouts_find_the_difference(points, a, b, alpha):
    rng = np.random.default_rng(4)

    def run(n):
        return rng.binomial(points, a, n) / points, rng.binomial(points, b, n) / points

    needed = [rollouts_needed(np.subtract(*run(20)), a - b, alpha) for _ in range(300)]
    power = np.mean([paired_test(*run(n)) <= alpha for n in needed])
    print(f"\n{points=} {a=} {b=}: median {np.median(needed):.0f} rollouts, power {power:.2f}")
    assert 0.72 < power < 0.95


@pytest.mark.parametrize("scores", [[], [np.nan, 1], [-1, 0], np.zeros((2, 2, 2))])
def test_unusable_scores_are_refused(scores):
    with pytest.raises(UsageError):
        mean_interval(scores)


def test_one_rollout_and_identical_seeds_claim_nothing():
    assert ends(mean_interval([1])) == (0, 1) and paired_test([[1], [1]], [[0], [0]]) == 1
    assert paired_test(np.zeros((3, 50)), np.zeros((3, 50))) == 1
    with pytest.raises(UsageError, match="same rollouts"):
        paired_test([0, 1], [0, 1, 1])
