"""The keys of the `model` setting: their defaults, their other names, and those that are refused."""

from collections.abc import Mapping
from typing import Any

# The constant that programs import. PPO starts from other values: see MODEL_DEFAULTS.
CATALOG_DEFAULTS: dict[str, Any] = {
    "fcnet_hiddens": [256, 256],
    "fcnet_activation": "tanh",
    "post_fcnet_hiddens": [],
    "post_fcnet_activation": "relu",
    "conv_filters": None,
    "conv_activation": "relu",
    "free_log_std": False,
    "no_final_linear": False,
    "vf_share_layers": True,
    "use_lstm": False,
    "max_seq_len": 20,
    "lstm_cell_size": 256,
    "lstm_use_prev_action": False,
    "lstm_use_prev_reward": False,
    "lstm_use_prev_action_reward": -1,
    "custom_model": None,
    "custom_model_config": {},
    "_disable_preprocessor_api": False,
    "_disable_action_flattening": False,
    "dim": 84,
    "framestack": True,
    "grayscale": False,
    "zero_mean": True,
    "log_std_clip_param": 20.0,
    "custom_action_dist": None,
    "custom_preprocessor": None,
    "encoder_latent_dim": None,
    "always_check_shapes": False,
    "_time_major": False,
    "_use_default_native_models": -1,
    "use_attention": False,
    "attention_num_transformer_units": 1,
    "attention_dim": 64,
    "attention_num_heads": 1,
    "attention_head_dim": 32,
    "attention_memory_inference": 50,
    "attention_memory_training": 50,
    "attention_position_wise_mlp_dim": 32,
    "attention_init_gru_gate_bias": 2.0,
    "attention_use_n_prev_actions": 0,
    "attention_use_n_prev_rewards": 0,
    **{
        f"{layers}_{part}_initializer{suffix}": None
        for layers in ("fcnet", "post_fcnet", "lstm", "conv", "conv_transpose")
        for part in ("kernel" if layers.startswith("conv") else "weights", "bias")
        for suffix in ("", "_config")
    },
}


MODEL_RENAMED = {
    "head_fcnet_hiddens": "post_fcnet_hiddens",
    "head_fcnet_activation": "post_fcnet_activation",
    "custom_options": "custom_model_config",
}


# Refused when true.
MODEL_REFUSED = {
    "use_attention": "Set use_lstm, or write the attention in a TorchModelV2.",
    "fcnet_use_layernorm": "Write the network as a TorchModelV2.",
    "head_fcnet_use_layernorm": "Write the network as a TorchModelV2.",
    "custom_action_dist": "The distribution follows from the action space. Mask logits in the model instead.",
    "custom_preprocessor": "Change observations in an env wrapper.",
    "_time_major": "Transpose inside forward_rnn.",
    "grayscale": "Wrap the env in gymnasium.wrappers.GrayscaleObservation.",
}


# Model keys that begin like this matter only with a refused one, or only to other algorithms.
MODEL_INERT = ("attention_", "fusionnet_", "num_framestacks", "uses_new_env_runners")


MODEL_DEFAULTS = dict.fromkeys(MODEL_REFUSED, False) | CATALOG_DEFAULTS | {"vf_share_layers": False}


def lstm_inputs(model: Mapping[str, Any]) -> list[str]:
    """Return which of "action" and "reward" the LSTM of `use_lstm` gets from the previous step."""
    # Early releases had one setting for both, and left -1 in it once it was split.
    both = model.get("lstm_use_prev_action_reward") is True
    return [
        part for part in ("action", "reward") if model.get("use_lstm") and (both or model.get(f"lstm_use_prev_{part}"))
    ]
