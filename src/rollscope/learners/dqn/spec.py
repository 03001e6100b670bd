"""DQN as the trainer and the workers see it."""

from gymnasium import spaces as gym

from rollscope.callbacks.batch_editor import AdvantageFn
from rollscope.config import Config
from rollscope.errors import ConfigError, brief
from rollscope.learners.dqn.learner import DQN
from rollscope.learners.schedules import first_step_at_zero, scheduled
from rollscope.policies.network import NetworkPolicy
from rollscope.policies.q_values import QPolicy
from rollscope.spaces import ActionCodec, Spaces


class DQNSpec:
    """The `AlgorithmSpec` of DQN, with one policy's changes to the `model` and `dqn` settings."""

    policy_kind = QPolicy.kind
    advantage_fn: AdvantageFn | None = None

    def __init__(self, config: Config, policy_name: str) -> None:
        self._model = config.model_for(policy_name)
        self._dqn = config.dqn_for(policy_name)
        self._anchor_steps = config.imitate.anchor_steps

    def make_policy(self, spaces: Spaces, seed: int, device: str) -> QPolicy:
        _require_one_choice(spaces.action)
        policy = QPolicy(spaces, self._model, seed, device)
        policy.epsilon = scheduled(self._dqn.epsilon, 0)
        return policy

    def make_learner(self, policy: NetworkPolicy) -> DQN:
        assert isinstance(policy, QPolicy)
        return DQN(policy, self._dqn, self._anchor_steps)

    def last_learning_step(self) -> float:
        return first_step_at_zero(self._dqn.lr)


def _require_one_choice(space: gym.Space) -> None:
    actions = ActionCodec(space)
    if actions.size == 1 and actions.mask_size > 0:
        return
    others = "'sac' or 'ppo'" if actions.bounded_box.all() else "'ppo'"
    raise ConfigError(
        f"DQN picks one Discrete action, and the action space is {brief(space)}. Use algorithm = {others}."
    )
