"""The interquartile mean against SciPy's, and how often a verdict is wrong on made-up scores."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from rollscope.sweeps import statistics
from rollscope.sweeps.comparison import judge, make_group
from rollscope.sweeps.scoring import RunScore

SHAPES = {
    "normal": lambda rng, size: rng.normal(size=size),
    "skewed": lambda rng, size: rng.lognormal(size=size),
    "capped": lambda rng, size: np.minimum(rng.normal(480, 60, size), 500),
    "solves or fails": lambda rng, size: 480 * rng.integers(0, 2, size) + rng.normal(20, 2, size),
}


@pytest.mark.parametrize("seeds", [2, 3, 4, 5, 7, 10, 25])
def test_the_interquartile_mean_and_its_interval_are_scipys(seeds):
    scores = np.random.default_rng(seeds).lognormal(size=seeds)

    mean, low, high = statistics.interquartile_mean(scores.tolist())

    assert mean == pytest.approx(stats.trim_mean(scores, 0.25))
    assert [low, high] == pytest.approx(stats.mstats.trimmed_mean_ci(scores, (0.25, 0.25)))


@pytest.mark.parametrize(("seeds", "trim"), [(3, 0), (10, 0.25), (21, 0.25)])
def test_the_difference_has_scipys_interval_but_for_whole_degrees_of_freedom(seeds, trim):
    first, second = np.random.default_rng(0).normal([[1], [0]], [[1], [2]], (2, seeds))
    test = stats.ttest_ind(first, second, equal_var=False, trim=trim)

    gap, low, high = statistics.difference(first.tolist(), second.tolist())

    margin = stats.t.ppf(0.975, int(test.df)) * gap / test.statistic
    assert gap == pytest.approx(np.mean(test.confidence_interval()))
    assert [low, high] == pytest.approx([gap - margin, gap + margin])


@pytest.mark.parametrize("seeds", [4, 5, 7])
def test_with_few_seeds_the_interval_of_the_difference_still_holds_the_truth(seeds):
    pairs = np.random.default_rng(0).normal([[1], [0]], [[1], [3]], (1000, 2, seeds))

    intervals = [statistics.difference(*pair.tolist()) for pair in pairs]

    assert np.mean([low <= 1 <= high for _, low, high in intervals]) >= 0.935


def test_the_chance_of_beating_is_that_of_mann_and_whitney():
    first, second = np.random.default_rng(0).integers(0, 4, (2, 9))

    assert statistics.chance_of_beating(first, second) == pytest.approx(stats.mannwhitneyu(first, second)[0] / 81)


def is_decided(scores_by_setting):
    best, second, *_ = sorted(scores_by_setting, key=lambda scores: -statistics.interquartile_mean(scores).value)
    return statistics.beats(best, second)


@pytest.mark.slow
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("settings", [2, 8])
@pytest.mark.parametrize("seeds", [3, 5, 10])
def test_equal_settings_get_a_verdict_in_at_most_7_of_100_sweeps(seeds, settings, shape):
    sweeps = SHAPES[shape](np.random.default_rng(0), (1000, settings, seeds))

    assert sum(is_decided(sweep) for sweep in sweeps.tolist()) <= 70


def test_the_advised_seeds_mostly_give_a_verdict():
    rng = np.random.default_rng(0)
    pattern = stats.zscore(np.arange(5), ddof=1)
    more = statistics.seeds_needed((pattern + 1).tolist(), pattern.tolist())

    verdicts = [statistics.beats(*rng.normal([[1], [0]], 1, (2, 5 + more)).tolist()) for _ in range(500)]

    assert 0.65 < np.mean(verdicts) < 0.9


def verdict_on(*scores_by_setting, is_lower_better=False, conditions=({}, {})):
    groups = []
    all_scores = {}
    for name, scores, own_conditions in zip("AB", scores_by_setting, conditions, strict=False):
        by_run = {
            Path(f"{name}{seed}"): RunScore(score, "x", is_lower_better, own_conditions, 1)
            for seed, score in enumerate(scores)
        }
        groups.append(make_group(name, {}, by_run))
        all_scores |= by_run
    comparison = judge(groups, all_scores, 20, {})
    assert str(comparison).splitlines()[-1] == comparison.verdict
    assert comparison.decided == (" beats " in comparison.verdict)
    return comparison.verdict


@pytest.mark.parametrize(
    ("first", "second", "start"),
    [
        ([1, 2, 3], [11, 12, 13], "B beats A by 10 (7.733 to 12.27) over 3 seeds"),
        ([500] * 4, [38, 39, 154, 431], "A beats B by 403.5"),
        ([1, 2, 3], [2, 3, 4], "cannot tell; about "),
        ([1, 2, 3], [1.01, 2, 3], "cannot tell; even 100 more seeds would hardly"),
        ([1], [100], "cannot tell; it takes at least 3 seeds"),
        ([1, 1], [100, 100], "cannot tell; about 1 more seed would"),
        ([500] * 5, [500] * 5, "cannot tell; A and B score the same"),
    ],
)
def test_the_verdict_in_words(first, second, start):
    assert verdict_on(first, second).startswith(start)


def test_where_lower_is_better_the_lower_wins():
    assert verdict_on([11, 12, 13], [1, 2, 3], is_lower_better=True).startswith("B beats A by 10 (7.733 to")


def test_scores_from_other_conditions_or_envs_give_no_verdict():
    scores = [1, 2, 3], [11, 12, 13]

    assert verdict_on(*scores, conditions=({}, {"env_config.pay": "2"})).startswith(
        "cannot tell; each is scored with its own env_config.pay. B leads A"
    )
    assert verdict_on(*scores, conditions=({"env": "a"}, {"env": "b"})).startswith("cannot tell")


@pytest.mark.parametrize(
    ("of_best", "of_second", "doubt"),
    [
        ({"failed": 7}, {}, "7 of 10 runs of B failed"),
        ({"env_steps": 100}, {"unfinished": 1}, "A is unfinished, and has trained less"),
        ({"unfinished": 3}, {"failed": 2, "unfinished": 3}, None),
    ],
)
def test_a_lead_that_may_come_from_failures_or_from_more_training_decides_nothing(of_best, of_second, doubt):
    scores = {Path(str(value)): RunScore(value, "x", False, {}, 1) for value in (1, 2, 3, 11, 12, 13)}
    low, high = dict(list(scores.items())[:3]), dict(list(scores.items())[3:])
    groups = [replace(make_group("A", {}, low), **of_second), replace(make_group("B", {}, high), **of_best)]

    comparison = judge(groups, scores, 20, {})

    assert comparison.decided == (doubt is None)
    assert comparison.verdict.startswith(f"cannot tell; {doubt}" if doubt else "B beats A")
