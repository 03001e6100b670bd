"""`Catalog` and `PPOCatalog`, which choose a module's parts. A program's subclass may replace any of them."""

from collections.abc import Mapping
from typing import Any

from gymnasium import spaces as gym

from rollscope.errors import ConfigError
from rollscope.rllib.data.model_keys import MODEL_DEFAULTS, MODEL_RENAMED, lstm_inputs
from rollscope.rllib.data.unsupported import Partial, refuse
from rollscope.rllib.models.action_distribution import TorchDiagGaussian, distribution_class_for
from rollscope.rllib.models.encoder_configs import (
    ActorCriticEncoderConfig,
    CNNEncoderConfig,
    FreeLogStdMLPHeadConfig,
    MLPEncoderConfig,
    MLPHeadConfig,
    ModelConfig,
    RecurrentEncoderConfig,
)

_OWN_PART = "Build that part in your own setup()."


class _LackingEncoderConfig(ModelConfig):
    """Refuses only when it is built, since many catalogs put an encoder of their own in its place."""

    def __init__(self, what: str, cure: str, width: int) -> None:
        self._what = what
        self._cure = cure
        self._width = width

    @property
    def output_dims(self) -> tuple[int]:
        return (self._width,)

    def build(self, framework: str = "torch") -> Any:
        refuse(f"{self._what} in a module or Learner of your own", self._cure)


class Catalog(Partial):
    """Chooses an encoder for the observations, and a distribution for the actions."""

    def __init__(self, observation_space: Any, action_space: Any, model_config_dict: Mapping[str, Any]) -> None:
        self.observation_space = observation_space
        self.action_space = action_space
        settings = MODEL_DEFAULTS | dict(model_config_dict)
        # Subclasses read the heads' settings by the names of either era.
        for later, former in MODEL_RENAMED.items():
            settings[later] = settings[former] = settings.get(later, settings[former])
        self._model_config_dict: dict[str, Any] = settings
        self._determine_components_hook()

    def _determine_components_hook(self) -> None:
        self._encoder_config = self._get_encoder_config(
            observation_space=self.observation_space,
            action_space=self.action_space,
            model_config_dict=self._model_config_dict,
        )
        self.latent_dims = self._encoder_config.output_dims

    @classmethod
    def _get_encoder_config(
        cls, observation_space: Any, model_config_dict: Mapping[str, Any], action_space: Any = None, **_: Any
    ) -> ModelConfig:
        settings = MODEL_DEFAULTS | dict(model_config_dict)
        if not settings["use_lstm"]:
            return _feed_forward_config(observation_space, settings)
        if lstm_inputs(settings) or _has_initializer(settings, "lstm"):
            what = "an LSTM with initialisers, or with the previous action or reward,"
            return _LackingEncoderConfig(what, _OWN_PART, settings["lstm_cell_size"])
        return RecurrentEncoderConfig(
            input_dims=observation_space.shape,
            hidden_dim=settings["lstm_cell_size"],
            tokenizer_config=cls.get_tokenizer_config(observation_space, settings),
        )

    @classmethod
    def get_tokenizer_config(cls, observation_space: Any, model_config_dict: Mapping[str, Any]) -> ModelConfig:
        """Describe the encoder that comes before an LSTM."""
        settings = {**model_config_dict, "use_lstm": False}
        return cls._get_encoder_config(observation_space=observation_space, model_config_dict=settings)

    def build_encoder(self, framework: str = "torch") -> Any:
        """Return what turns a batch into features."""
        return self._encoder_config.build(framework=framework)

    def get_action_dist_cls(self, framework: str = "torch") -> Any:
        """Return the class of the action distribution."""
        if "_action_dist_class_fn" in vars(self):
            return self._action_dist_class_fn(framework=framework)
        return self._get_dist_cls_from_action_space(action_space=self.action_space, framework=framework)

    @classmethod
    def _get_dist_cls_from_action_space(cls, action_space: Any, *, framework: str | None = None) -> Any:
        return distribution_class_for(action_space)


def _has_initializer(settings: Mapping[str, Any], layer: str) -> bool:
    return any(value for key, value in settings.items() if key.startswith(layer) and key.endswith("_initializer"))


def _feed_forward_config(space: Any, settings: Mapping[str, Any]) -> ModelConfig:
    axes = len(space.shape) if isinstance(space, gym.Box) else 0
    hidden = list(settings["fcnet_hiddens"] or ())
    if axes == 1:
        return _dense_config(space.shape[0], hidden, settings)
    if axes == 3 and settings["conv_filters"] and not _has_initializer(settings, "conv"):
        return CNNEncoderConfig(
            input_dims=space.shape,
            cnn_filter_specifiers=settings["conv_filters"],
            cnn_activation=settings["conv_activation"],
        )
    cure = "Set conv_filters, with no initialiser." if axes == 3 else "Flatten it."
    return _LackingEncoderConfig(f"the default encoder for {space}", f"{cure} Or: {_OWN_PART}", (hidden or [256])[-1])


def _dense_config(inputs: int, hidden: list[int], settings: Mapping[str, Any]) -> ModelConfig:
    options = {"activation": settings["fcnet_activation"], "use_layernorm": settings["fcnet_use_layernorm"]}
    for part, name in (("weights", "weights"), ("weights", "kernel"), ("bias", "bias")):
        key = f"fcnet_{name}_initializer"
        if settings.get(key):
            options[f"{part}_initializer"] = settings[key]
            options[f"{part}_initializer_config"] = settings.get(f"{key}_kwargs") or settings.get(f"{key}_config")
    # The last of `fcnet_hiddens` is the encoder's output layer, and is like the others.
    for_both = {f"{layer}_layer_{name}": value for layer in ("hidden", "output") for name, value in options.items()}
    *first, last = hidden or [inputs]
    return MLPEncoderConfig(input_dims=(inputs,), hidden_layer_dims=first, output_layer_dim=last, **for_both)


def require_gaussian(action_distribution_cls: type, framework: str = "torch", no_error: bool = False) -> bool:
    """Say whether a distribution is the diagonal Gaussian. Unless `no_error`, raise if it is not."""
    is_gaussian = issubclass(action_distribution_cls, TorchDiagGaussian)
    if not (is_gaussian or no_error):
        raise ConfigError("free_log_std needs a Box of actions with one axis. Remove it for other actions.")
    return is_gaussian


class PPOCatalog(Catalog):
    """Builds the three parts of PPO's default module."""

    def __init__(self, observation_space: Any, action_space: Any, model_config_dict: Mapping[str, Any]) -> None:
        super().__init__(observation_space, action_space, model_config_dict)
        settings = self._model_config_dict
        self.actor_critic_encoder_config = ActorCriticEncoderConfig(
            base_encoder_config=self._encoder_config, shared=settings["vf_share_layers"]
        )
        self.pi_and_vf_head_hiddens = settings["head_fcnet_hiddens"]
        self.pi_and_vf_head_activation = settings["head_fcnet_activation"]
        self.pi_head_config: Any = None
        self.vf_head_config = MLPHeadConfig(output_layer_dim=1, **self._head_layers())

    def _head_layers(self) -> dict[str, Any]:
        return {
            "input_dims": self.latent_dims,
            "hidden_layer_dims": self.pi_and_vf_head_hiddens,
            "hidden_layer_activation": self.pi_and_vf_head_activation,
            "hidden_layer_use_layernorm": self._model_config_dict["head_fcnet_use_layernorm"],
        }

    def build_actor_critic_encoder(self, framework: str = "torch") -> Any:
        """Return what turns a batch into the features of both heads."""
        return self.actor_critic_encoder_config.build(framework=framework)

    def build_pi_head(self, framework: str = "torch") -> Any:
        """Return what turns features into distribution inputs."""
        settings = self._model_config_dict
        distribution = self.get_action_dist_cls(framework=framework)
        is_gaussian = require_gaussian(distribution, no_error=not settings["free_log_std"])
        config_class = FreeLogStdMLPHeadConfig if settings["free_log_std"] else MLPHeadConfig
        self.pi_head_config = config_class(
            output_layer_dim=distribution.required_input_dim(space=self.action_space, model_config=settings),
            clip_log_std=is_gaussian,
            log_std_clip_param=settings["log_std_clip_param"],
            **self._head_layers(),
        )
        return self.pi_head_config.build(framework=framework)

    def build_vf_head(self, framework: str = "torch") -> Any:
        """Return what turns features into a value."""
        return self.vf_head_config.build(framework=framework)
