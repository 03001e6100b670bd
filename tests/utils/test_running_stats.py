"""A running mean and variance, against NumPy's."""

import numpy as np

from rollscope.utils.running_stats import RunningMeanStd


def test_moments_merged_in_parts_equal_those_of_the_whole():
    rows = np.random.default_rng(0).normal(1e6, 2, (100, 3))
    moments = RunningMeanStd((3,))

    for part in np.split(rows, [1, 1, 30]):
        moments.update(part)

    np.testing.assert_allclose(moments.mean, rows.mean(axis=0), rtol=1e-9)
    np.testing.assert_allclose(moments.variance, rows.var(axis=0), rtol=1e-9)
