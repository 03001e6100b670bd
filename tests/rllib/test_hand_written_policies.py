"""Policies that a program writes itself, which act and do not learn."""

import numpy as np
import pytest
from rllib.kit import Pair, small, train

import rollscope as rs
from rollscope.rllib import (
    Policy,
    PolicySpec,
)


class Alternate(Policy):
    def get_initial_state(self):
        return [np.array(1)]

    def compute_actions(self, obs_batch, state_batches=None, prev_action_batch=None, **_):
        return list(state_batches[0]), [1 - state_batches[0]], {}


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_fixed_policy_plays_with_its_state_and_is_not_trained(workers):
    policies = {"a": PolicySpec(Alternate), "b": PolicySpec()}
    algorithm = (
        small(Pair, batch=8, workers=workers).multi_agent(policies=policies, policy_mapping_fn=lambda a, *_: a).build()
    )

    result = algorithm.train()

    assert [step["a"] for step in algorithm.workers.foreach_env(lambda env: env.taken)[-1][0]] == [1, 0] * 4
    assert list(result["info"]["learner"]) == ["b"] and isinstance(algorithm.get_policy("a"), Alternate)
    assert algorithm.compute_single_action(np.zeros(1), [np.array(0)], policy_id="a")[:2] == (0, [1])
    algorithm.stop()


def test_fixed_policy_that_leaves_its_space_is_an_error():
    class Wild(Policy):
        def compute_actions(self, obs_batch, **_):
            return [9] * len(obs_batch), [], {}

    with pytest.raises(rs.EnvError, match="outside Discrete"):
        train(small().multi_agent(policies={"wild": PolicySpec(Wild)}))
