"""Confidence intervals, against SciPy's."""

import numpy as np
import pytest
import scipy.stats

from rollscope.evaluation import intervals


def two_samples(count):
    rng = np.random.default_rng(count)
    return rng.normal(1, 1, count).tolist(), rng.normal(0, 3, count).tolist()


@pytest.mark.parametrize("count", [2, 3, 4, 11, 200])
def test_the_paired_interval_equals_scipys(count):
    ours, theirs = two_samples(count)

    paired = intervals.paired(ours, theirs, False)

    expected = scipy.stats.ttest_rel(ours, theirs).confidence_interval()
    assert (paired["ci_low"], paired["ci_high"]) == pytest.approx(expected)


@pytest.mark.parametrize("count", [2, 3, 4, 11, 200])
def test_the_unpaired_interval_equals_welchs(count):
    ours, theirs = two_samples(count)

    unpaired = intervals.unpaired(ours, theirs)

    welch = scipy.stats.ttest_ind(ours, theirs, equal_var=False)
    standard_error = abs(unpaired["diff"] / welch.statistic)
    half_width = scipy.stats.t.ppf(0.975, int(welch.df)) * standard_error
    assert unpaired["ci_high"] - unpaired["diff"] == pytest.approx(half_width)


def test_a_tie_counts_half_a_win():
    assert intervals.paired([1, 2, 3, 4], [0, 0, 3, 9], False)["win_rate"] == 0.625
    assert intervals.paired([1, 2, 3, 4], [0, 0, 3, 9], True)["win_rate"] == 0.375
