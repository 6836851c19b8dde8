import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays
from hypothesis.strategies import sampled_from
from scipy import special, stats

from evoharness.analysis import intervals
from evoharness.analysis.intervals import Estimate, crossfit, estimate, holm, judged, paired, rate

TASKS = 134
DIFFICULTY_SD = 1.5


def written_out(d):
    """The formula of docs/statistics.md, term by term."""
    s, t = d.shape
    a, b = t * d.mean(axis=1).var(ddof=1), s * d.mean(axis=0).var(ddof=1)
    residuals = d - d.mean(axis=1, keepdims=True) - d.mean(axis=0) + d.mean()
    e = (residuals**2).sum() / ((s - 1) * (t - 1))
    v = a + max(b - e, 0)
    df = v**2 / (a**2 / (s - 1) + (b > e) * (b**2 / (t - 1) + e**2 / ((s - 1) * (t - 1))))
    return stats.t.interval(0.95, df, d.mean(), np.sqrt(v / (s * t)))


def drawn(rng, chance, seeds, sd):
    """Wins and losses of runs that each have a luck of their own, with an SD of about `sd`."""
    luck = rng.normal(0, sd * 5.6, (seeds, 1))
    return (rng.random((seeds, len(chance))) < special.expit(chance + luck)).astype(float)


def population_rate(lift, sd):
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    return special.expit(lift + nodes * np.hypot(DIFFICULTY_SD, sd * 5.6)) @ weights / weights.sum()


def covers(found, truth):
    return found.low <= truth <= found.high


@pytest.mark.parametrize("task_effect", [0.0, 0.3])
def test_the_interval_is_the_documented_formula(task_effect):
    rng = np.random.default_rng(1)
    for _ in range(20):
        d = rng.normal(0.1, 0.2, (4, 30)) + rng.normal(0, task_effect, 30)
        found = estimate(d)
        assert (found.low, found.high) == pytest.approx(written_out(d))


@pytest.mark.parametrize(("seeds", "sd"), [(3, 0.05), (5, 0.05), (10, 0.05), (3, 0.1), (5, 0.1)])
def test_gain_intervals_cover_when_runs_vary(seeds, sd):
    rng, hits, naive = np.random.default_rng(seeds), [], []
    truth = population_rate(0.6, sd) - population_rate(0, 0)
    for _ in range(1500):
        tasks = rng.normal(0, DIFFICULTY_SD, TASKS)
        d = drawn(rng, tasks + 0.6, seeds, sd) - drawn(rng, tasks, seeds, 0)
        hits.append(covers(paired(d), truth))
        naive.append(covers(estimate(d.mean(axis=0)[None]), truth))
    assert 0.92 <= np.mean(hits) <= 0.98
    assert np.mean(naive) < 0.90, "the simulation must be one that pairing on tasks alone fails"


def test_the_gap_between_two_splits_covers():
    rng, hits = np.random.default_rng(0), []
    for _ in range(1500):
        seen, unseen = rng.normal(0, DIFFICULTY_SD, (2, TASKS))
        both = drawn(rng, np.hstack([seen + 0.6, unseen]), 5, 0.05)
        found = estimate(both[:, :TASKS], -both[:, TASKS:])
        hits.append(covers(found, population_rate(0.6, 0.05) - 0.5))
    assert 0.92 <= np.mean(hits) <= 0.98


@pytest.mark.parametrize("evolvers", [3, 7])
def test_crossfit_removes_the_bias_of_a_maximum_over_useless_evolvers(evolvers):
    rng, maxima, fitted = np.random.default_rng(evolvers), [], []
    for _ in range(1000):
        tasks = rng.normal(0, DIFFICULTY_SD, TASKS)
        base = drawn(rng, tasks, 3, 0)
        gains = np.stack([drawn(rng, tasks, 3, 0.05) - base for _ in range(evolvers)])
        maxima.append(gains.mean(axis=(1, 2)).max())
        fitted.append(estimate(crossfit(gains)))
    assert np.mean(maxima) > 0.025
    assert abs(np.mean([found.value for found in fitted])) < 0.004
    assert 0.92 <= np.mean([covers(found, 0) for found in fitted]) <= 0.98


def test_crossfit_finds_an_evolver_that_is_really_best_and_needs_two_seeds():
    gains = np.zeros((3, 2, 10))
    gains[1] = 1
    assert crossfit(gains).mean() == 1
    assert crossfit(gains[:, :1]) is None
    assert crossfit(gains[1:2, :1]).mean() == 1


def test_one_seed_gets_a_task_paired_interval_and_exact_mcnemar():
    d = np.array([[1.0] * 54 + [-1.0] * 28 + [0.0] * 418])
    found = paired(d)
    assert (found.low, found.high) == pytest.approx(
        stats.ttest_1samp(d[0], 0).confidence_interval()
    )
    assert found.p_value == pytest.approx(stats.binomtest(28, 82).pvalue)


def test_one_run_gets_wilsons_interval():
    found = rate(np.array([[1.0] * 7 + [0.0] * 13]))
    expected = stats.binomtest(7, 20).proportion_ci(method="wilson")
    assert (found.low, found.high) == pytest.approx(expected)


def test_too_little_data_gives_no_interval_rather_than_a_narrow_one():
    assert estimate(np.empty((0, 0))) == Estimate()
    assert estimate(np.array([[1.0], [0.0]])) == Estimate(0.5)
    assert estimate(np.full((2, 3), np.nan)) == Estimate()


def test_identical_arms_are_equivalent_only_on_enough_tasks():
    few, many = paired(np.zeros((5, 4))), paired(np.zeros((5, 140)))
    assert many.high == pytest.approx(stats.binomtest(0, 140).proportion_ci().high)
    assert [row["verdict"] for row in judged([few, many], 0.05)] == ["inconclusive", "equivalent"]


def test_seed_means_that_tie_by_chance_do_not_give_certainty():
    found = paired(np.array([[1.0, 0, 1, 0], [0, 1, 0, 1]]))
    assert found.low < 0 < found.value < found.high


def test_holm_steps_down_and_skips_what_was_not_tested():
    assert holm([0.04, None, 0.01, 0.03]) == pytest.approx([0.06, None, 0.03, 0.06])


def test_a_verdict_survives_holm_or_is_inconclusive():
    alone = Estimate(0.2, 0.01, 0.39, 0.04, 0.36)
    assert judged([alone], 0.05)[0]["verdict"] == "better"
    assert judged([alone, alone], 0.05)[0]["verdict"] == "inconclusive"


@given(arrays(float, array_shapes(min_dims=2, max_dims=2), elements=sampled_from([-1.0, 0, 1])))
def test_any_scores_give_a_sane_and_symmetric_answer(d):
    found, mirrored = paired(d), paired(-d)
    assert found.value == pytest.approx(d.mean())
    assert intervals.each_paired(np.stack([d, -d])) == [found, mirrored]
    if d.shape[1] > 1:
        assert -1 <= found.low <= found.value <= found.high <= 1
        assert found.low < found.high
        assert 0 <= found.p_value <= 1
        assert (mirrored.low, mirrored.p_value) == pytest.approx((-found.high, found.p_value))
