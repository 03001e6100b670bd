"""PPO as the trainer and the workers see it."""

import functools
import math

from rollscope.callbacks.batch_editor import AdvantageFn
from rollscope.config import Config
from rollscope.learners.ppo.advantages import gae
from rollscope.learners.ppo.learner import PPO
from rollscope.policies.actor_critic import ActorCriticPolicy
from rollscope.policies.network import NetworkPolicy
from rollscope.spaces import Spaces


class PPOSpec:
    """The `AlgorithmSpec` of PPO, with one policy's changes to the `model` and `ppo` settings."""

    def __init__(self, config: Config, policy_name: str) -> None:
        self._model = config.model_for(policy_name)
        self._ppo = config.ppo_for(policy_name)
        self.advantage_fn: AdvantageFn | None = functools.partial(
            gae, gamma=self._ppo.gamma, gae_lambda=self._ppo.gae_lambda
        )

    def make_policy(self, spaces: Spaces, seed: int, device: str) -> ActorCriticPolicy:
        return ActorCriticPolicy(spaces, self._model, seed, device)

    def make_learner(self, policy: NetworkPolicy) -> PPO:
        assert isinstance(policy, ActorCriticPolicy)
        return PPO(policy, self._ppo)

    def last_learning_step(self) -> float:
        schedule = self._ppo.lr
        # A rate that is 0 throughout is taken to be meant.
        if not isinstance(schedule, tuple) or all(rate == 0 for _, rate in schedule):
            return math.inf
        end = math.inf
        for env_step, rate in reversed(schedule):
            if rate != 0:
                break
            end = env_step
        return end
