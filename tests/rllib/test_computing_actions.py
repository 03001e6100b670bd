"""The units in which the algorithm and its policies give actions."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from rllib.kit import Steps, small, train

from rollscope import rllib
from rollscope.rllib import (
    PPO,
)


def test_algorithm_maps_actions_onto_bounds_and_the_policy_does_not():
    space = gymnasium.spaces.Dict(push=gymnasium.spaces.Box(10, 20, (2,)), gear=gymnasium.spaces.Discrete(3, start=1))
    algorithm, _ = train(small(actions=space))

    action = algorithm.compute_single_action(np.zeros(1), explore=False)
    raw = algorithm.get_policy().compute_single_action(np.zeros(1), explore=False)[0]

    assert space.contains(action) and action["gear"] == raw["gear"]
    np.testing.assert_allclose(action["push"], 15 + 5 * raw["push"], rtol=1e-6)


def test_action_helpers_agree_with_what_the_algorithm_sends():
    box = spaces.Box(0, 10, (2,))
    algorithm = PPO(small(Steps, actions=spaces.Dict(gear=spaces.Discrete(3), push=box)))
    algorithm.set_weights({"default_policy": {"policy_head.bias": np.array([0, 0, 9, 0.5, -3, 0, 0])}})
    policy, obs = algorithm.get_policy(), np.zeros(1)
    raw = policy.compute_single_action(obs, explore=False)[0]

    for action in (
        rllib.unsquash_action(raw, policy.action_space_struct),
        algorithm.compute_action(obs, explore=False),
    ):
        assert rllib.flatten_to_single_ndarray(action) == pytest.approx([2, 7.5, 0])
    assert rllib.normalize_action(np.array([7.5, 0]), box) == pytest.approx([0.5, -1])
    clipped = algorithm.compute_action(obs, explore=False, unsquash_action=False, clip_action=True)
    assert clipped["push"] == pytest.approx([0.5, 0])
    algorithm.stop()
