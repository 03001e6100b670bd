"""`ModelCatalog`, and the choice between the core's own networks and a torch ModelV2."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rollscope.errors import ConfigError, import_extra, suggest
from rollscope.networks.distributions import LOG_STD_LIMIT
from rollscope.rllib.data.api_stack import Stack
from rollscope.rllib.data.model_keys import MODEL_DEFAULTS, MODEL_INERT, MODEL_REFUSED, MODEL_RENAMED, lstm_inputs
from rollscope.rllib.data.preprocessing import Preprocessor
from rollscope.rllib.data.unsupported import Lacking, Partial, describe, refuse
from rollscope.rllib.envs import registry
from rollscope.rllib.models.initializers import read_initializers

_KEYS_THAT_NEED_TORCH = ("custom_model", "conv_filters", "post_fcnet_hiddens", "no_final_linear")


class ModelCatalog(Partial):
    """Custom models by name."""

    _sealed = True

    @staticmethod
    def register_custom_model(model_name: str, model_class: type) -> None:
        """Name a TorchModelV2 subclass, for the `custom_model` setting."""
        registry.register(registry.MODELS, model_name, model_class)

    @staticmethod
    def get_preprocessor_for_space(observation_space: Any, options: Any = None, **_: Any) -> Preprocessor:
        """Return what flattens observations of a space."""
        return Preprocessor(observation_space)

    @staticmethod
    def get_preprocessor(env: Any, options: Any = None) -> Preprocessor:
        """Return what flattens an env's observations."""
        return Preprocessor(env.observation_space)

    @staticmethod
    def get_model_v2(
        obs_space: Any, action_space: Any, num_outputs: int, model_config: Any, framework: str = "torch", **options: Any
    ) -> Any:
        """Return the torch model that some model settings describe."""
        from rollscope.rllib.models.torch_adapter import build_model

        for name in ("model_interface", "default_model"):
            if options.get(name) is not None:
                refuse(f"get_model_v2({name}=...)", "Construct that model class yourself.")
        settings = _checked_settings(model_config)
        own = {key: value for key, value in options.items() if key not in ("name", "model_interface", "default_model")}
        settings["custom_model_config"] = settings["custom_model_config"] | own
        return build_model(obs_space, action_space, num_outputs, settings, options.get("name", "default_model"))

    @staticmethod
    def register_custom_action_dist(name: str, action_dist_class: type) -> None:
        """Refuse."""
        refuse("custom action distributions", MODEL_REFUSED["custom_action_dist"])

    @staticmethod
    def register_custom_preprocessor(name: str, preprocessor_class: type) -> None:
        """Refuse."""
        refuse("custom preprocessors", MODEL_REFUSED["custom_preprocessor"])


@dataclass(frozen=True)
class ModelMaker:
    """The core's `model.module` setting for a ModelV2."""

    settings: dict[str, Any]

    def __call__(self, observation_space: Any, action_space: Any, outputs: int) -> Any:
        from rollscope.rllib.models.torch_adapter import ModelModule

        return ModelModule(observation_space, action_space, outputs, self.settings)


def _checked_settings(given: dict[str, Any]) -> dict[str, Any]:
    """Return all model settings under the old stack's names, with `custom_model` as a class."""
    settings = MODEL_DEFAULTS | {MODEL_RENAMED.get(key, key): value for key, value in given.items()}
    for key, value in settings.items():
        if key in MODEL_REFUSED and value:
            refuse(f"the model setting {key}", MODEL_REFUSED[key])
        is_known = key in MODEL_DEFAULTS or "initializer" in key or key.startswith(MODEL_INERT)
        # A custom model may read any key.
        if not is_known and not settings["custom_model"]:
            raise ConfigError(f"There is no model setting {key!r}. {suggest(key, MODEL_DEFAULTS)}")
    settings["custom_model"] = _find_custom_model(settings["custom_model"])
    return settings


def _find_custom_model(given: Any) -> Any:
    """Return what the `custom_model` setting stands for, looking a name up among the registered models."""
    model = given
    if isinstance(given, str):
        model = registry.find(registry.MODELS, given)
        if model is None:
            known = suggest(given, registry.names(registry.MODELS))
            raise ConfigError(f"No custom_model is registered as {given!r}. {known} See register_custom_model.")
    if isinstance(model, type) and issubclass(model, Lacking):
        refuse(describe(model))
    return model


def _stock_model_options(model: dict[str, Any], stack: Stack) -> dict[str, Any]:
    """Return the ways in which the new stack's default module differs from the old stack's stock models."""
    options: dict[str, Any] = {}
    initializers = read_initializers(model, new_stack=stack.new)
    if initializers:
        options["_initializers"] = initializers
    if stack.new and model["conv_filters"]:
        options["_pads_last_filter"] = True
    if stack.new and model["log_std_clip_param"] < LOG_STD_LIMIT:
        options["_log_std_limit"] = model["log_std_clip_param"]
    return options


def model_settings(config: Any, stack: Stack, changes: Mapping[str, Any], *, is_first_format: bool) -> dict[str, Any]:
    """Return the core's `model` section. Only what its own networks cannot be goes through a torch ModelV2.

    `changes` are the model settings that DQN and SAC take from keys of their own.
    """
    q_head = changes.get("_q_head")
    own_changes = {key: value for key, value in changes.items() if key != "_q_head"}
    model = _checked_settings({**config.model, **config.model_config, **own_changes})
    if changes and (model["use_lstm"] or lstm_inputs(model)):
        refuse("use_lstm with DQN or SAC", "Use PPO, or stack observations.")
    if q_head and stack.new:
        # There the heads' layers are among the module's settings, and `hiddens` is not read.
        q_head = q_head | {"hiddens": list(model["post_fcnet_hiddens"] or ())}
        model["post_fcnet_hiddens"] = []
    # The stock models make discrete fields one-hot either way.
    raw = model["_disable_preprocessor_api"] or config["_disable_preprocessor_api"] or config.preprocessor_pref is None
    model["_disable_preprocessor_api"] = bool(raw and model["custom_model"])
    options = {} if model["custom_model"] or is_first_format else _stock_model_options(model, stack)
    # Nothing says beforehand whether a custom model reads prev_actions or prev_rewards.
    previous = ["action", "reward"] if model["custom_model"] or lstm_inputs(model) else []
    if q_head and (not q_head["dueling"] or "sigma0" in q_head):
        options["_q_head"] = q_head

    has_other_layers = any(model[key] for key in _KEYS_THAT_NEED_TORCH)
    has_other_activation = model["fcnet_activation"] not in ("tanh", "relu")
    if previous or options or has_other_layers or has_other_activation:
        import_extra("torch", "torch", "This model")
        return {
            "sequence_length": model["max_seq_len"],
            "module": ModelMaker(model | options | ({"_q_head": q_head} if q_head else {})),
            "previous": previous,
            "train_mode": True,
        }
    return {
        "sequence_length": model["max_seq_len"],
        "hidden": [*(model["fcnet_hiddens"] or ()), *(q_head["hiddens"] if q_head else ())],
        "activation": model["fcnet_activation"],
        # The old stack's LSTM feeds both heads, so its state is one pair of vectors.
        "share_layers": bool(model["vf_share_layers"] or (model["use_lstm"] and not stack.new)),
        "recurrent": bool(model["use_lstm"]),
        "memory": model["lstm_cell_size"],
        "state_dependent_std": not model["free_log_std"],
    }
