"""From the settings of RLlib's DQN and SAC to the core's.

RLlib takes one round of steps from every env, and then makes one update, unless `training_intensity` says otherwise.
The core keeps that ratio, and takes several rounds at a time.
"""

from collections.abc import Mapping
from typing import Any

from rollscope.errors import brief
from rollscope.rllib.config.algorithm_config import AlgorithmConfig
from rollscope.rllib.config.epsilon import epsilon_schedule
from rollscope.rllib.config.keys import ALGORITHM
from rollscope.rllib.data.api_stack import Stack, is_early
from rollscope.rllib.data.unsupported import refuse, warn

# The most steps that are sampled with weights which are waiting for their updates, unless one round has more.
_MAX_BATCH_STEPS = 50
# The one value that each may have, and the way forward for any other.
_REFUSED = {
    "num_atoms": (1, "Set num_atoms=1: Q-values are not distributional here."),
    "before_learn_on_batch": (None, "Edit rewards in on_postprocess_trajectory."),
    "burn_in_len": (0, "Recurrent networks are trained by PPO only."),
    "twin_q": (True, "SAC always has two critics here."),
    "_use_beta_distribution": (False, "SAC's policy is a squashed Gaussian here."),
    "_deterministic_loss": (False, "Remove it."),
    "parameter_noise": (False, "Explore by epsilon."),
    "per_worker_exploration": (False, "All workers explore with one epsilon here."),
    "soft_q": (False, "Explore by epsilon."),
    "use_state_preprocessor": (False, "Give the layers in policy_model and Q_model."),
}
# The steps that each env of RLlib 1's DQN takes between updates, unless the config says otherwise.
_EARLY_DQN_FRAGMENT = 4
# The first releases' names in `policy_model` and `Q_model`.
_LAYER_KEYS = {"hidden_layer_sizes": "fcnet_hiddens", "hidden_activation": "fcnet_activation"}
# Former top-level names of what is now in `replay_buffer_config`.
_BUFFER_KEYS = {"buffer_size": "capacity", "prioritized_replay_alpha": "alpha", "prioritized_replay_beta": "beta"}


def algorithm_of(config: AlgorithmConfig) -> str:
    """Return the core's name for a config's algorithm."""
    name: str = config.get(ALGORITHM, "ppo")
    return name


def _round_steps(config: AlgorithmConfig) -> int:
    fragment = config.rollout_fragment_length
    if fragment == "auto":
        is_early_dqn = is_early() and algorithm_of(config) == "dqn"
        fragment = max(config.n_step, _EARLY_DQN_FRAGMENT) if is_early_dqn else config.n_step
    return int(fragment * config.num_envs_per_env_runner * max(config.num_env_runners, 1))


def batch_steps(config: AlgorithmConfig) -> int:
    """Return the steps of one of the core's iterations: whole rounds, which add up to those of one of RLlib's."""
    round_steps = _round_steps(config)
    rounds_per_iteration = max(-(-int(config.min_sample_timesteps_per_iteration or 0) // round_steps), 1)
    most_rounds = max(_MAX_BATCH_STEPS // round_steps, 1)
    return round_steps * max(count for count in range(1, most_rounds + 1) if rounds_per_iteration % count == 0)


def check(config: AlgorithmConfig) -> None:
    """Refuse what the core's DQN and SAC cannot follow."""
    for name, (allowed, cure) in _REFUSED.items():
        if config.get(name) not in (allowed, None):
            refuse(f"{name}={brief(config[name])}", cure)
    if not isinstance(config.n_step, int):
        refuse(f"n_step={brief(config.n_step)}", "Give one number.")
    buffer = config.replay_buffer_config or {}
    if buffer.get("replay_mode", "independent") != "independent" or (buffer.get("replay_sequence_length") or 1) > 1:
        refuse(f"replay_buffer_config={brief(buffer)}", "Each policy draws single steps from a buffer of its own.")
    kind = buffer.get("type")
    if (isinstance(kind, type) and not getattr(kind, "_is_stand_in", False)) or "Reservoir" in str(kind):
        refuse(f"the replay buffer {getattr(kind, '__name__', kind)}", "Use a plain or a prioritised one.")


def _updates_per_step(config: AlgorithmConfig) -> float:
    round_steps = _round_steps(config)
    if not config.training_intensity:
        return 1 / round_steps
    # RLlib counts the algorithm's own worker here, and rounds to whole updates or whole rounds.
    counted_steps = round_steps / max(config.num_env_runners, 1) * (config.num_env_runners + 1)
    updates = config.training_intensity * counted_steps / config.total_train_batch_size
    return float((round(updates) if updates >= 1 else 1 / round(1 / updates)) / round_steps)


def _warmup_steps(config: AlgorithmConfig) -> int:
    buffer = config.replay_buffer_config or {}
    return int(buffer.get("learning_starts", config.num_steps_sampled_before_learning_starts))


def _shared(config: AlgorithmConfig, stack: Stack) -> dict[str, Any]:
    given = config.replay_buffer_config or {}
    buffer = {_BUFFER_KEYS.get(key, key): value for key, value in given.items()}
    buffer |= {new: config[old] for old, new in _BUFFER_KEYS.items() if config.get(old) is not None}
    prioritized = buffer.get("prioritized_replay", config.get("prioritized_replay"))
    if buffer.get("type") is not None:
        prioritized = "Prioritized" in str(getattr(buffer["type"], "__name__", buffer["type"]))
    elif prioritized is None:
        prioritized = stack.new or algorithm_of(config) == "dqn"
    beta = buffer.get("beta", 0.4)
    if prioritized and config.final_prioritized_replay_beta not in (beta, None):
        warn(f"final_prioritized_replay_beta has no effect, here or from RLlib 1 on. Beta stays at {beta}.")
    return {
        "minibatch": config.total_train_batch_size,
        "gamma": config.gamma,
        "n_steps": config.n_step,
        "buffer_steps": int(buffer["capacity"]),
        "warmup_steps": _warmup_steps(config),
        "updates_per_step": _updates_per_step(config),
        "scale_rewards": False,
        "prioritized": bool(prioritized),
        "priority_alpha": buffer.get("alpha", 0.6),
        "priority_beta": beta,
        "max_grad_norm": config.grad_clip,
    }


def _updates_between_targets(config: AlgorithmConfig) -> int:
    return max(round(config.target_network_update_freq * _updates_per_step(config)), 1)


def dqn_settings(config: AlgorithmConfig, stack: Stack) -> dict[str, Any]:
    """Return the core's `dqn` section."""
    if config.td_error_loss_fn not in ("huber", "mse"):
        refuse(f"td_error_loss_fn={config.td_error_loss_fn!r}", "Use 'huber' or 'mse'.")
    return _shared(config, stack) | {
        "lr": config.lr_schedule or config.lr,
        "adam_eps": config.adam_epsilon,
        "epsilon": epsilon_schedule(config, stack),
        "target_every": _updates_between_targets(config),
        "tau": config.tau,
        "double": bool(config.double_q),
        "huber_limit": 1.0 if config.td_error_loss_fn == "huber" else None,
    }


def sac_settings(config: AlgorithmConfig, stack: Stack) -> dict[str, Any]:
    """Return the core's `sac` section."""
    # The core acts at random until learning starts, and no longer.
    if (config.exploration_config or {}).get("random_timesteps", 0) > _warmup_steps(config):
        refuse("random_timesteps after learning starts", "Raise num_steps_sampled_before_learning_starts to it.")
    if stack.new and stack.pinned and not config.normalize_actions:
        refuse(
            "normalize_actions=False for SAC on the new API stack", "Remove it: SAC's actions span the env's bounds."
        )
    defaults = type(config).own_defaults
    old_rates = [config.optimization[f"{part}_learning_rate"] for part in ("actor", "critic", "entropy")]
    reads_old_rates = not stack.new or (not stack.pinned and config.optimization != defaults["optimization"])
    new_rates = [config.actor_lr, config.critic_lr, config.alpha_lr]
    if not stack.pinned and new_rates != [defaults[f"{part}_lr"] for part in ("actor", "critic", "alpha")]:
        reads_old_rates = False
    actor_lr, critic_lr, temperature_lr = old_rates if reads_old_rates else new_rates
    settings = _shared(config, stack) | {
        "lr": actor_lr,
        "critic_lr": critic_lr,
        "temperature_lr": temperature_lr,
        "tau": config.tau,
        "target_every": _updates_between_targets(config),
        "temperature": config.initial_alpha,
        "target_entropy": None if config.target_entropy in ("auto", None) else config.target_entropy,
    }
    if not stack.new or config.q_model_config != defaults["q_model_config"]:
        settings |= _critic_settings(_with_later_keys(config.q_model_config))
    return settings


def _with_later_keys(model: Mapping[str, Any]) -> dict[str, Any]:
    """Return `policy_model` or `Q_model` with today's keys. A former key wins, since the other holds its default."""
    renamed = {later: model[former] for former, later in _LAYER_KEYS.items() if model.get(former) is not None}
    return {key: value for key, value in model.items() if key not in _LAYER_KEYS} | renamed


def _critic_settings(model: Mapping[str, Any]) -> dict[str, Any]:
    if model.get("custom_model"):
        refuse("a custom model in q_model_config", "SAC's critics are built in. Give them fcnet_hiddens.")
    activation = model["fcnet_activation"]
    later_layers = model.get("post_fcnet_hiddens") or ()
    is_mixed = later_layers and model.get("post_fcnet_activation", activation) not in (None, activation)
    if activation not in ("tanh", "relu") or is_mixed:
        refuse(f"the activations of q_model_config={brief(model)}", "Give all the critics' layers tanh, or all relu.")
    return {"critic_hidden": [*(model["fcnet_hiddens"] or ()), *later_layers], "critic_activation": activation}


def model_changes(config: AlgorithmConfig, stack: Stack) -> dict[str, Any]:
    """Return the model settings that an algorithm takes from its own keys, over those in `model`."""
    if algorithm_of(config) == "dqn":
        q_head = {"dueling": bool(config.dueling), "hiddens": list(config.hiddens or ())}
        if config.noisy and stack.new:
            refuse(
                "noisy=True on the new API stack", "Remove it, or choose the old stack with api_stack(False, False)."
            )
        return {"vf_share_layers": True, "_q_head": q_head | ({"sigma0": config.sigma0} if config.noisy else {})}
    is_changed = config.policy_model_config != type(config).own_defaults["policy_model_config"]
    if config.model.get("custom_model"):
        refuse("a custom_model for SAC", "Give the policy's network as policy_model_config={'custom_model': ...}.")
    return {
        "vf_share_layers": True,
        "free_log_std": False,
        **(_with_later_keys(config.policy_model_config) if is_changed or not stack.new else {}),
    }
