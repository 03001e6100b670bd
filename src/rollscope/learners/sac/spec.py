"""SAC as the trainer and the workers see it."""

from gymnasium import spaces as gym

from rollscope.callbacks.batch_editor import AdvantageFn
from rollscope.config import Config
from rollscope.errors import ConfigError, brief
from rollscope.learners.sac.learner import SAC
from rollscope.learners.schedules import first_step_at_zero
from rollscope.policies.network import NetworkPolicy
from rollscope.policies.squashed_gaussian import SquashedGaussianPolicy
from rollscope.spaces import ActionCodec, Spaces


class SACSpec:
    """The `AlgorithmSpec` of SAC, with one policy's changes to the `model` and `sac` settings."""

    policy_kind = SquashedGaussianPolicy.kind
    advantage_fn: AdvantageFn | None = None

    def __init__(self, config: Config, policy_name: str) -> None:
        self._model = config.model_for(policy_name)
        self._sac = config.sac_for(policy_name)
        self._anchor_steps = config.imitate.anchor_steps

    def make_policy(self, spaces: Spaces, seed: int, device: str) -> SquashedGaussianPolicy:
        _require_bounded_boxes(spaces.action)
        if not self._model.scale_actions:
            raise ConfigError("SAC's actions run from -1 to 1, so it needs model.scale_actions. Leave that on.")
        policy = SquashedGaussianPolicy(spaces, self._model, seed, device)
        for fed in policy.layout.inputs:
            if fed.holds_ids:
                raise ConfigError(
                    f"SAC's critics have no embedding for the ids in {fed.field.name}. To feed them as measurements, "
                    "set model.inputs to 'vector' for that field. Otherwise use algorithm = 'ppo'."
                )
        return policy

    def make_learner(self, policy: NetworkPolicy) -> SAC:
        assert isinstance(policy, SquashedGaussianPolicy)
        return SAC(policy, self._sac, self._anchor_steps)

    def last_learning_step(self) -> float:
        return first_step_at_zero(self._sac.lr)


def _require_bounded_boxes(space: gym.Space) -> None:
    actions = ActionCodec(space)
    if actions.bounded_box.all():
        return
    if actions.mask_size == 0:
        cure = "Give every action two finite bounds, or use algorithm = 'ppo'."
    elif actions.size == 1:
        cure = "Use algorithm = 'dqn' or 'ppo'."
    else:
        cure = "Use algorithm = 'ppo'."
    raise ConfigError(f"SAC needs Box actions with bounds, and the action space is {brief(space)}. {cure}")
