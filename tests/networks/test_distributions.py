"""Sampling and masking. The distributions' gradients are tested with PPO's loss."""

import numpy as np
import pytest
import scipy.stats
from gymnasium import spaces

from rollscope.networks.distributions import ActionDistribution


def test_samples_follow_the_softmax_and_the_normal():
    distribution = ActionDistribution(spaces.Tuple([spaces.Discrete(3), spaces.Box(-9, 9, (1,))]))
    rows = 40_000
    probabilities = [0.2, 0.3, 0.5]
    mean = 2.0
    std = 3.0
    inputs = np.tile(np.float32([*np.log(probabilities), mean, np.log(std)]), (rows, 1))

    choices, reals = distribution.sample(inputs, distribution.noise(np.random.default_rng(0), rows)).T

    assert np.bincount(choices.astype(int)) / rows == pytest.approx(probabilities, abs=0.01)
    assert scipy.stats.kstest(reals, "norm", (mean, std)).pvalue > 0.01


@pytest.mark.parametrize(("legal", "entropy"), [([7, 4321], np.log(2)), ([7], 0.0)])
def test_a_mask_over_5000_actions_gives_exact_probabilities_and_finite_gradients(legal, entropy):
    distribution = ActionDistribution(spaces.Discrete(5000))
    inputs = distribution.mask(np.zeros((1, 5000), "f"), np.isin(np.arange(5000), legal)[None])

    terms = distribution.terms(inputs, np.float32([[7]]), inputs)

    assert np.exp(terms.log_prob) == pytest.approx(1 / len(legal))
    assert terms.entropy() == pytest.approx(entropy)
    assert np.isfinite(terms.backward(np.ones(1), 1.0, 1.0)).all()
