"""Confidence intervals, against simulations and independent formulas."""

import itertools
import math

import numpy as np
import pytest
import scipy.stats

from rollscope.evaluation import intervals


@pytest.mark.slow
@pytest.mark.parametrize("is_paired", [True, False])
@pytest.mark.parametrize("episodes", [5, 10, 20])
def test_the_interval_on_success_rates_holds_the_truth_nine_times_in_ten_or_more(is_paired, episodes):
    for trained_rate, baseline_rate in itertools.product([0.03, 0.3, 0.5, 0.9, 0.97], [0, 0.1, 0.5, 0.95]):
        rng = np.random.default_rng(0)
        covered = 0
        for _ in range(200):
            trained = (rng.random(episodes) < trained_rate).astype(float).tolist()
            baseline = (rng.random(episodes) < baseline_rate).astype(float).tolist()
            if is_paired:
                stats = intervals.paired(trained, baseline, lower_is_better=False)
            else:
                stats = intervals.unpaired(trained, baseline)
            if stats["ci_low"] <= trained_rate - baseline_rate <= stats["ci_high"]:
                covered += 1

        assert covered >= 180, (trained_rate, baseline_rate)


def test_the_interval_on_wins_and_losses_is_bonett_and_prices_in_any_unit():
    # Seven pairs are won, one is lost and two are tied.
    trained = [50] * 7 + [0, 0, 50]
    baseline = [0] * 7 + [50, 0, 50]
    won = (7 + 1) / (10 + 2)
    lost = (1 + 1) / (10 + 2)
    margin = scipy.stats.norm.ppf(0.975) * math.sqrt((won + lost - (won - lost) ** 2) / (10 + 2))

    stats = intervals.paired(trained, baseline, lower_is_better=False)

    assert stats["ci_low"] == pytest.approx(50 * (won - lost - margin))
    assert stats["ci_high"] == pytest.approx(50 * (won - lost + margin))


def test_the_unpaired_interval_is_welchs_with_whole_degrees_of_freedom():
    trained = [3.0, 5.5, 4.0, 9.0, 7.5]
    baseline = [1.0, 2.5, 2.0, 1.5]
    welch = scipy.stats.ttest_ind(trained, baseline, equal_var=False)
    difference = np.mean(trained) - np.mean(baseline)
    margin = scipy.stats.t.ppf(0.975, math.floor(welch.df)) * difference / welch.statistic

    stats = intervals.unpaired(trained, baseline)

    assert stats["ci_low"] == pytest.approx(difference - margin)
    assert stats["ci_high"] == pytest.approx(difference + margin)


@pytest.mark.parametrize("degrees_of_freedom", [1, 2, 3, 10, 99])
def test_the_critical_t_is_scipys(degrees_of_freedom):
    assert intervals.t_critical(degrees_of_freedom) == pytest.approx(scipy.stats.t.ppf(0.975, degrees_of_freedom))
