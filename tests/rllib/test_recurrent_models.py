"""Models with state."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from rllib.kit import BOX, TWO, Steps, small, train
from torch import nn

import rollscope as rs
from rollscope.rllib import (
    DefaultCallbacks,
    FullyConnectedNetwork,
    RecurrentNetwork,
)
from rollscope.rllib.models import policy_modules


class Recall(gymnasium.Env):
    """Shows a sign, then a blank, and pays for repeating the sign."""

    observation_space, action_space = BOX, TWO

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sign, self.t = self.np_random.integers(2), 0
        return np.array([2.0 * self.sign - 1], np.float32), {}

    def step(self, action):
        self.t += 1
        return np.zeros(1, np.float32), float(self.t == 2 and action == self.sign), self.t == 2, False, {}


class Gated(RecurrentNetwork, nn.Module):
    def __init__(self, obs_space, action_space, num_outputs, model_config, name):
        nn.Module.__init__(self)
        super().__init__(obs_space, action_space, num_outputs, model_config, name)
        self.gru, self.heads = nn.GRU(1, 8, batch_first=True), nn.Linear(8, 3)

    def get_initial_state(self):
        return [np.zeros(8, np.float32)]

    def forward_rnn(self, inputs, state, seq_lens):
        features, memory = self.gru(inputs, state[0][None])
        self.out = self.heads(features)
        return self.out[..., :2], [memory[0]]

    def value_function(self):
        return self.out[..., 2].reshape(-1)


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [{"custom_model": Gated}, {"use_lstm": True}, {"use_lstm": True, "custom_model": FullyConnectedNetwork}],
    ids=["recurrent network", "use_lstm", "use_lstm around a custom model"],
)
def test_recurrent_model_learns_to_remember(model):
    config = small(Recall, batch=128).rollouts(num_envs_per_worker=16)
    config.training(lr=0.02, num_epochs=6, model={"lstm_cell_size": 8, **model})

    algorithm, _ = train(config, 8)

    for sign in (0, 1):
        state = [np.zeros(8)] * (2 if "use_lstm" in model else 1)
        _, state, _ = algorithm.compute_single_action(np.array([2.0 * sign - 1]), state)
        assert algorithm.compute_single_action(np.zeros(1), state, explore=False)[0] == sign


@pytest.mark.parametrize("actions", [TWO, spaces.MultiDiscrete([2, 3]), spaces.Box(-1, 1, (2,))])
def test_an_lstm_with_the_previous_step_computes_by_hand_what_it_sampled(actions):
    batches = []

    class Keep(DefaultCallbacks):
        def on_postprocess_trajectory(self, *, postprocessed_batch, **_):
            batches.append(postprocessed_batch.copy())

    model = {"use_lstm": True, "lstm_cell_size": 4, "lstm_use_prev_action": True, "lstm_use_prev_reward": True}
    algorithm = train(small(Steps, Keep, actions=actions).training(lr=0.0, model=model))[0]

    batch, state = batches[0], algorithm.get_policy().get_initial_state()
    for row in range(3):
        previous = {"prev_action": batch["prev_actions"][row], "prev_reward": batch["prev_rewards"][row]}
        _, state, extra = algorithm.compute_single_action(batch["obs"][row], state, **previous)
        assert extra["action_dist_inputs"] == pytest.approx(batch["action_dist_inputs"][row], abs=1e-6)
    values = [
        algorithm.compute_single_action([0], state, **previous | {"prev_reward": r})[2]["vf_preds"] for r in (0, 5)
    ]
    assert values[0] != values[1]
    with pytest.raises(rs.ConfigError, match="Pass prev_action="):
        algorithm.compute_single_action([0], state)


def test_a_state_of_many_parts_keeps_its_order():
    assert policy_modules.state_as_list(policy_modules.state_as_dict(list(range(12)))) == list(range(12))
