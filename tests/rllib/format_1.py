"""The programs that wrote the checkpoints in `fixtures/format_1/`."""

import gymnasium
import numpy as np
from rllib.kit import Pair, Steps, small

from rollscope.rllib import (
    DefaultModelConfig,
    MeanStdFilter,
    MultiRLModuleSpec,
    Policy,
    PolicySpec,
    RLModuleSpec,
)


class Board(Steps):
    observation_space = gymnasium.spaces.Box(0, 9, (5, 5, 2), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset()
        return np.zeros((5, 5, 2), np.float32), {}

    def step(self, action):
        _, *rest = super().step(action)
        return np.full((5, 5, 2), self.t, np.float32), *rest


class Stubborn(Policy):
    choice = 0

    def compute_actions(self, obs_batch, **kwargs):
        return [self.choice] * len(obs_batch), [], {}

    def get_weights(self):
        return {"choice": self.choice}

    def set_weights(self, weights):
        self.choice = weights["choice"]


def own_policy(agent, *args, **kwargs):
    return agent


def filtered(env):
    return MeanStdFilter(multi_agent=True)


def modules():
    specs = {
        "a": RLModuleSpec(model_config=DefaultModelConfig(fcnet_hiddens=[4], fcnet_activation="relu")),
        "b": RLModuleSpec(model_config={"fcnet_hiddens": [3], "fcnet_kernel_initializer": "zeros_"}),
    }
    config = small(Pair, new=True).multi_agent(policies={"a", "b"}, policy_mapping_fn=own_policy)
    config.env_runners(env_to_module_connector=filtered)
    return config.rl_module(rl_module_spec=MultiRLModuleSpec(rl_module_specs=specs))


def policies():
    listed = {"a": PolicySpec(config={"model": {"fcnet_hiddens": [4]}}), "b": PolicySpec(Stubborn)}
    return small(Pair, new=False).multi_agent(policies=listed, policy_mapping_fn=own_policy, policies_to_train=["a"])


def convolved():
    model = {"conv_filters": [[2, 3, 1], [2, 3, 1]], "conv_activation": "tanh"}
    return small(Board, new=True).rl_module(model_config=model)


def not_followed():
    """Settings that got a warning, and had no effect."""
    config = small(Board, new=True, actions=gymnasium.spaces.Box(0.5, 1, (1,)))
    config.environment(normalize_actions=False)
    return config.training(shuffle_batch_per_epoch=False, minibatch_size=3, model={"fcnet_hiddens": [2]})


CONFIGS = {make.__name__: make for make in (modules, policies, convolved, not_followed)}


def outputs(algorithm):
    """Return each policy's greedy action, and its network's outputs, for one observation."""
    answers = {}
    for name, policy in algorithm.env_runner.policy_map.items():
        obs = np.full(policy.observation_space.shape, 2, np.float32)
        action, _, extra = algorithm.compute_single_action(obs, policy_id=name, explore=False, full_fetch=True)
        parts = [action, extra.get("action_dist_inputs", []), extra.get("vf_preds", [])]
        answers[name] = np.concatenate([np.ravel(part) for part in parts]).tolist()
    return answers
