"""PPO as the trainer and the workers see it."""

import functools

from rollscope.callbacks.batch_editor import AdvantageFn
from rollscope.config import Config
from rollscope.learners.ppo.advantages import gae
from rollscope.learners.ppo.learner import PPO
from rollscope.learners.schedules import first_step_at_zero
from rollscope.policies.actor_critic import ActorCriticPolicy
from rollscope.policies.central_critic import CentralCriticPolicy
from rollscope.policies.network import NetworkPolicy
from rollscope.spaces import Spaces


class PPOSpec:
    """The `AlgorithmSpec` of PPO, with one policy's changes to the `model` and `ppo` settings."""

    policy_kind = ActorCriticPolicy.kind

    def __init__(self, config: Config, policy_name: str) -> None:
        self._model = config.model_for(policy_name)
        self._ppo = config.ppo_for(policy_name)
        self._anchor_steps = config.imitate.anchor_steps
        self.advantage_fn: AdvantageFn | None = functools.partial(
            gae, gamma=self._ppo.gamma, gae_lambda=self._ppo.gae_lambda
        )

    def make_policy(self, spaces: Spaces, seed: int, device: str) -> ActorCriticPolicy:
        policy_class = ActorCriticPolicy if self._model.critic == "own" else CentralCriticPolicy
        return policy_class(spaces, self._model, seed, device)

    def make_learner(self, policy: NetworkPolicy) -> PPO:
        assert isinstance(policy, ActorCriticPolicy)
        return PPO(policy, self._ppo, self._anchor_steps)

    def last_learning_step(self) -> float:
        return first_step_at_zero(self._ppo.lr)
