"""The running statistics by which observations are standardised."""

import numpy as np
import pytest
from gymnasium import spaces
from toys import TWO, Collect, Walk, config, weights_after

from rollscope.config import ModelConfig
from rollscope.networks.normalizer import RobustNormalizer
from rollscope.policies.actor_critic import ActorCriticPolicy
from rollscope.spaces import Spaces


def robust_normalizer(features):
    return RobustNormalizer(is_measurement=np.ones(features, bool), is_raw=np.zeros(features, bool), dtype=np.float64)


def test_the_normaliser_holds_the_exact_moments_of_what_was_trained_on():
    seen = Collect()
    weights = weights_after(config(Walk, seen, envs=3, steps=40, env_config={"centre": 1000}), 3)

    observed = np.concatenate([batch.obs for batch in seen.batches]).astype(float)
    assert weights["normalizer.obs.count"] == 120
    assert weights["normalizer.obs.mean"] == pytest.approx(observed.mean(0), rel=1e-12)
    assert weights["normalizer.obs.variance"] == pytest.approx(observed.var(0), rel=1e-9)


def test_the_normaliser_gives_standard_scores_in_any_unit():
    scores = np.random.default_rng(0).normal(size=(300, 1))
    units = [1e-9, 1, 1e9, 1]
    offsets = [0, 0, 0, 1e9]
    rows = scores * units + offsets
    normalizer = robust_normalizer(4)

    for batch in np.split(rows, 3):
        normalizer.update(np.split(batch, 2))

    expected = (scores - scores.mean()) / scores.std()
    np.testing.assert_allclose(normalizer.apply(rows), np.tile(expected, 4), atol=1e-5)


@pytest.mark.parametrize("constant", [0.0, 0.1, 0.5, 1e9 / 3])
def test_a_feature_that_never_varied_changes_no_output_when_it_moves(constant):
    space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
    policy = ActorCriticPolicy(Spaces(space, TWO), ModelConfig())
    for size in (7, 100, 33):
        batch = policy.observations.encode([[varying, constant] for varying in range(size)])
        policy.fit_input_scaling(batch, np.arange(size))

    stored = policy.observations.encode([[5, constant], [5, constant + 0.001], [5, -1e6], [6, constant]])
    first, nudged, moved, other = policy.prepare(stored)["vector"].tolist()

    assert first == nudged == moved
    assert first != other


def test_a_feature_that_starts_to_vary_in_mid_run_is_faded_in():
    normalizer = robust_normalizer(1)
    for _ in range(100):
        normalizer.update([np.full((50, 1), 0.5)])

    scores = []
    for _ in range(20):
        normalizer.update([np.full((50, 1), 0.501)])
        scores.append(normalizer.apply(np.array([[0.501]])).item())

    # Its plain standard score would start at 10.
    assert scores[0] < 0.11
    assert scores[-1] > 0.9
    assert max(scores) < 1


@pytest.mark.parametrize(("far_rows", "deviation"), [(1, 1.05), (1000, 3e5)])
def test_one_wild_reading_does_not_flatten_a_feature_but_a_real_move_is_followed(far_rows, deviation):
    rng = np.random.default_rng(0)
    normalizer = robust_normalizer(1)
    normalizer.update([rng.normal(size=(9000, 1))])
    rows = rng.normal(size=(1000, 1))
    rows[:far_rows] = 1e6

    normalizer.update([rows])

    assert 1 / normalizer.gain[0] == pytest.approx(deviation, rel=0.03)
