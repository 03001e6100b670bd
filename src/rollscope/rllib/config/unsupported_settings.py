"""Settings that RLlib would follow and the core cannot. Each is refused by name, with the way forward."""

from typing import Any

from rollscope.errors import brief
from rollscope.rllib.config import off_policy_translation
from rollscope.rllib.config.algorithm_config import AlgorithmConfig
from rollscope.rllib.config.keys import REFUSED
from rollscope.rllib.config.off_policy_translation import algorithm_of
from rollscope.rllib.config.own_learner import has_own_learner
from rollscope.rllib.data.api_stack import Stack
from rollscope.rllib.data.unsupported import refuse, warn

# The core applies these to all policies alike.
_ONE_FOR_ALL_POLICIES = ("normalize_actions", "clip_actions", "clip_rewards")
# Evaluation plays the very policies that are trained, and these are part of a policy.
_PART_OF_A_POLICY = ("normalize_actions", "clip_actions", "observation_filter", "model", "model_config")
# When false, each of these keeps some of the workers' observation statistics apart.
_FILTER_SHARING = (
    *("update_worker_filter_stats", "use_worker_filter_stats", "synchronize_filter", "synchronize_filters"),
    *("merge_env_runner_states", "broadcast_env_runner_states"),
)


def check_lacking_parts(config: AlgorithmConfig) -> None:
    """Refuse the settings, of an algorithm or of one policy, that ask for a part which is lacking."""
    for name, (allowed, cure) in REFUSED.items():
        value = getattr(config, name)
        if value != allowed and (value or allowed):
            refuse(f"{name.rstrip('_')}={brief(value)}", cure)
    if algorithm_of(config) != "ppo":
        off_policy_translation.check(config)
    exploration = config.exploration_config or {}
    kind = exploration.get("type", "StochasticSampling")
    starts_at_random = exploration.get("random_timesteps") and algorithm_of(config) != "sac"
    is_usual = getattr(kind, "__name__", kind) == "StochasticSampling" and not starts_at_random
    if not is_usual and algorithm_of(config) != "dqn":
        refuse(
            f"exploration_config={brief(exploration)}", "The policy is sampled; see entropy_coeff or target_entropy."
        )
    if config.grad_clip and config.grad_clip_by != "global_norm":
        refuse(f"grad_clip_by={config.grad_clip_by!r}", "Clip by 'global_norm'.")


def check_run(config: AlgorithmConfig, stack: Stack) -> None:
    """Refuse what cannot be followed in the settings of a whole run."""
    if config.export_native_model_files:
        refuse("export_native_model_files=True", "Save policy.model.state_dict() from on_train_result.")
    if config.off_policy_estimation_methods:
        refuse("off_policy_estimation_methods", "Evaluate in an env, with evaluation_interval.")
    if stack.new and has_own_learner(config) and algorithm_of(config) != "ppo":
        refuse(f"a Learner or schedulers of your own for {algorithm_of(config).upper()}", "Only PPO has those here.")
    by_steps = config.evaluation_duration_unit == "timesteps"
    if stack.new and by_steps and not config.evaluation_force_reset_envs_before_iteration:
        refuse("evaluation_force_reset_envs_before_iteration=False", "Remove it, or evaluate by 'episodes'.")
    if not config.shuffle_batch_per_epoch:
        _check_unshuffled(config, stack)


def _check_unshuffled(config: AlgorithmConfig, stack: Stack) -> None:
    if not stack.new:
        warn("shuffle_batch_per_epoch=False has no effect on the old API stack, here or in RLlib.")
    elif config.minibatch_size and config.minibatch_size < config.total_train_batch_size / (config.num_learners or 1):
        refuse("shuffle_batch_per_epoch=False", "Remove it: each epoch shuffles its minibatches.")


def check_policy(policy_id: str, own: AlgorithmConfig, run: AlgorithmConfig, *, is_filtered: bool) -> None:
    """Refuse what cannot be followed in one policy's settings."""
    check_lacking_parts(own)
    for name in _differing(own, run, _ONE_FOR_ALL_POLICIES):
        refuse(f"{name} for one policy ({policy_id!r})", "Set it for all policies, or do that work in an env wrapper.")
    for name in _FILTER_SHARING if is_filtered else ():
        if getattr(own, name) is False:
            refuse(f"{name}=False with MeanStdFilter", "Remove it: all workers share one policy's statistics.")


def check_evaluation(evaluation: AlgorithmConfig, training: AlgorithmConfig) -> None:
    """Refuse an `evaluation_config` that would change the policies themselves."""
    for name in _differing(evaluation, training, _PART_OF_A_POLICY):
        refuse(f"changing {name} in evaluation_config", "Remove it there: evaluation plays the trained policies.")


def _differing(one: Any, other: Any, names: tuple[str, ...]) -> list[str]:
    # Settings may hold arrays, which cannot be compared with `!=`.
    return [name for name in names if repr(getattr(one, name)) != repr(getattr(other, name))]
