"""`DQNConfig` and `SACConfig`, with RLlib's defaults."""

from collections.abc import Mapping
from typing import Any, ClassVar

from rollscope.rllib.config.algorithm_config import AlgorithmConfig, PPOConfig
from rollscope.rllib.config.epsilon import FIRST_SETTINGS
from rollscope.rllib.config.keys import ALGORITHM

_SHARED: dict[str, Any] = {
    "num_env_runners": 0,
    "n_step": 1,
    "training_intensity": None,
    "store_buffer_in_checkpoints": False,
    "burn_in_len": 0,
    "worker_side_prioritization": False,
    # What the earliest releases had in place of `replay_buffer_config`.
    **dict.fromkeys(("buffer_size", "prioritized_replay", "prioritized_replay_alpha", "prioritized_replay_beta")),
    **dict.fromkeys(("prioritized_replay_eps", "final_prioritized_replay_beta", "beta_annealing_fraction")),
    "prioritized_replay_beta_annealing_timesteps": None,
}


class DQNConfig(AlgorithmConfig):
    """DQN's settings, with RLlib's defaults."""

    own_defaults: ClassVar[Mapping[str, Any]] = _SHARED | {
        ALGORITHM: "dqn",
        "lr": 5e-4,
        "train_batch_size": 32,
        "grad_clip": 40.0,
        "adam_epsilon": 1e-8,
        "min_sample_timesteps_per_iteration": 1000,
        "num_steps_sampled_before_learning_starts": 1000,
        "target_network_update_freq": 500,
        "tau": 1.0,
        "epsilon": [(0, 1.0), (10_000, 0.05)],
        "exploration_config": {
            "type": "EpsilonGreedy",
            "initial_epsilon": 1.0,
            "final_epsilon": 0.02,
            "epsilon_timesteps": 10_000,
        },
        "replay_buffer_config": {"capacity": 50_000},
        "evaluation_config": {"explore": False},
        "dueling": True,
        "double_q": True,
        "hiddens": [256],
        "td_error_loss_fn": "huber",
        "num_atoms": 1,
        "v_min": -10.0,
        "v_max": 10.0,
        "noisy": False,
        "sigma0": 0.5,
        "categorical_distribution_temperature": 1.0,
        "before_learn_on_batch": None,
        **dict.fromkeys((*FIRST_SETTINGS, "parameter_noise", "per_worker_exploration", "soft_q", "softmax_temp")),
    }


class SACConfig(AlgorithmConfig):
    """SAC's settings, with RLlib's defaults."""

    own_defaults: ClassVar[Mapping[str, Any]] = _SHARED | {
        ALGORITHM: "sac",
        "lr": None,
        "actor_lr": 3e-5,
        "critic_lr": 3e-4,
        "alpha_lr": 3e-4,
        "optimization": {"actor_learning_rate": 3e-4, "critic_learning_rate": 3e-4, "entropy_learning_rate": 3e-4},
        "train_batch_size": 256,
        "min_sample_timesteps_per_iteration": 100,
        "min_time_s_per_iteration": 1,
        "num_steps_sampled_before_learning_starts": 1500,
        "target_network_update_freq": 0,
        "tau": 5e-3,
        "initial_alpha": 1.0,
        "target_entropy": "auto",
        "twin_q": True,
        "q_model_config": {"fcnet_hiddens": [256, 256], "fcnet_activation": "relu"},
        "policy_model_config": {"fcnet_hiddens": [256, 256], "fcnet_activation": "relu"},
        "replay_buffer_config": {"capacity": 1_000_000},
        "_deterministic_loss": False,
        "_use_beta_distribution": False,
        "use_state_preprocessor": None,
    }


def config_class_for(settings: Mapping[str, Any]) -> type[AlgorithmConfig]:
    """Return the class of the config whose `to_dict` gave some settings."""
    classes: dict[Any, type[AlgorithmConfig]] = {"dqn": DQNConfig, "sac": SACConfig}
    return classes.get(settings.get(ALGORITHM), PPOConfig)
