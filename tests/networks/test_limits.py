"""A policy that is too large is refused, and one that fits wastes little memory."""

import tracemalloc

import numpy as np
import pytest
from gymnasium import spaces
from toys import Counter, config, train

import rollscope as rs


@pytest.mark.parametrize(
    ("spaces_by_name", "model", "message"),
    [
        ({"observation_space": spaces.Discrete(10**11)}, {}, "100,000,000,000 numbers.*observation space"),
        ({"action_space": spaces.Discrete(10**11)}, {}, "100,000,000,000 numbers.*action space"),
        ({}, {"hidden": [1_000_000, 1_000_000]}, "Lower model.hidden"),
        ({}, {"recurrent": True, "memory": 1_000_000}, "Lower model.memory"),
        ({"observation_space": spaces.Box(0, 1, (64, 64))}, {"conv": [[10**6, 1, 1]]}, "model.conv fewer channels"),
    ],
)
def test_a_policy_that_cannot_fit_in_memory_is_refused_by_name(spaces_by_name, model, message):
    with pytest.raises(rs.ConfigError, match=message):
        rs.Trainer(config(type("Huge", (Counter,), spaces_by_name), model=model))


@pytest.mark.slow
@pytest.mark.parametrize(("obs_size", "action_count"), [(40_000, 2), (1, 40_000)])
def test_a_wide_batch_takes_a_small_multiple_of_its_own_memory(obs_size, action_count):
    steps = 512
    obs = np.ones(obs_size, np.float32)

    class Wide(Counter):
        observation_space = spaces.Box(0, 1, obs.shape)
        action_space = spaces.Discrete(action_count)

        def reset(self, *, seed=None, options=None):
            return obs, {}

        def step(self, action):
            return obs, float(action % 2), False, False, {}

    tracemalloc.start()
    try:
        train(config(Wide, steps=steps, replay={"keep": "none"}), 2)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    batch_bytes = 4 * max(obs_size, action_count) * steps
    assert peak_bytes < 6 * batch_bytes
