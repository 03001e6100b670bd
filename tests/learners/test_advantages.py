"""Advantages and value targets, against plain sums."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from learners.batches import LIVES, make_batch
from toys import Collect, Counter, config, vector

import rollscope as rs
from rollscope.batch import TERMINATED
from rollscope.learners.ppo.advantages import gae


@pytest.mark.slow
@given(LIVES, st.floats(0, 1), st.floats(0, 1))
def test_gae_equals_a_brute_force_sum(lives, gamma, gae_lambda):
    batch = make_batch(lives, np.random.default_rng(0))
    values = batch.outputs["value"][batch.rows]
    next_values = np.where(batch.end == TERMINATED, 0.0, batch.outputs["value"][batch.successor])
    errors = batch.reward / 2.0 + gamma * next_values - values
    expected = np.zeros(len(batch))
    for start in range(len(batch)):
        for later in range(start, len(batch)):
            if batch.life[later] == batch.life[start]:
                expected[start] += (gamma * gae_lambda) ** (later - start) * errors[later]

    advantages, value_targets = gae(batch, reward_scale=2.0, gamma=gamma, gae_lambda=gae_lambda)

    np.testing.assert_allclose(advantages, expected, atol=1e-9)
    np.testing.assert_allclose(value_targets, expected + values, atol=1e-9)


@pytest.mark.parametrize(
    ("terminated", "truncated", "target"), [(False, True, 1 + 0.9 * 20), (True, False, 1), (True, True, 1)]
)
def test_the_last_target_bootstraps_from_the_final_observation_only_if_truncated(terminated, truncated, target):
    class OneStep(Counter):
        def reset(self, *, seed=None, options=None):
            return vector(100), {}

        def step(self, action):
            return vector(20), 1.0, terminated, truncated, {}

    seen = Collect()
    model = {"hidden": [], "normalize_obs": False}
    with rs.Trainer(config(OneStep, seen, model=model, ppo={"gamma": 0.9, "scale_rewards": False})) as trainer:
        # The value of an observation is then the observation itself.
        trainer.set_weights("default", {"value_head.weight": [[1.0]], "value_head.bias": [0.0]})
        result = trainer.train()

    assert seen.batches[0].value_targets == pytest.approx([target] * 10)
    assert result["train/return/mean"] == 1
