"""`TorchRLModule`, and PPO's default module for programs that derive from it or reach into it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from gymnasium import spaces as gym
from torch import Tensor, nn

from rollscope.networks.distributions import ActionDistribution
from rollscope.rllib.data.model_keys import MODEL_DEFAULTS, MODEL_RENAMED, lstm_inputs
from rollscope.rllib.data.preprocessing import to_numpy
from rollscope.rllib.data.unsupported import Partial, refuse
from rollscope.rllib.models.layers import get_activation_fn
from rollscope.rllib.models.rl_module import RLModule, ValueFunctionAPI

# The keys of what the default encoder returns.
ENCODER_OUT = "encoder_out"
ACTOR = "actor"
CRITIC = "critic"


class TorchRLModule(nn.Module, RLModule):
    """Subclass it for a network of your own. PPO needs `action_dist_inputs` from it, and `compute_values`."""

    _shown_as = "TorchRLModule"
    framework = "torch"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        nn.Module.__init__(self)
        RLModule.__init__(self, *args, **kwargs)

    def forward(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        return self.forward_train(batch, **kwargs)

    def _forward_inference(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        with torch.no_grad():
            return self._forward(batch, **kwargs)

    def _forward_exploration(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        with torch.no_grad():
            return self._forward(batch, **kwargs)

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return {name: to_numpy(tensor).copy() for name, tensor in self.state_dict().items()}

    def set_state(self, state: Mapping[str, Any]) -> None:
        self.load_state_dict({name: torch.as_tensor(value) for name, value in state.items()})


def _layers(width: int, sizes: Sequence[int], activation: str | None) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for size in sizes:
        layers.append(nn.Linear(width, size))
        if activation_class := get_activation_fn(activation, "torch"):
            layers.append(activation_class())
        width = size
    return layers


class _Encoder(nn.Module):
    """From a batch to features, under `encoder_out`: dense layers, and then perhaps an LSTM."""

    def __init__(self, inputs: int, settings: Mapping[str, Any]) -> None:
        super().__init__()
        hidden = list(settings["fcnet_hiddens"] or ())
        self.net = nn.Sequential(*_layers(inputs, hidden, settings["fcnet_activation"]))
        self.width = hidden[-1] if hidden else inputs
        self.lstm: nn.LSTM | None = None
        if settings["use_lstm"]:
            self.lstm = nn.LSTM(self.width, settings["lstm_cell_size"], batch_first=True)
            self.width = settings["lstm_cell_size"]

    def get_initial_state(self) -> dict[str, Tensor]:
        if self.lstm is None:
            return {}
        return {"h": torch.zeros(1, self.width), "c": torch.zeros(1, self.width)}

    def forward(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        features = self.net(batch["obs"].float())
        if self.lstm is None:
            return {ENCODER_OUT: features}
        # RLlib's state has the batch first and the layer second, and torch's the other way round.
        state = tuple(batch["state_in"][part].transpose(0, 1).contiguous() for part in "hc")
        features, (hidden, cell) = self.lstm(features, state)
        return {ENCODER_OUT: features, "state_out": {"h": hidden.transpose(0, 1), "c": cell.transpose(0, 1)}}


class _ActorCriticEncoder(nn.Module):
    """One `encoder` for both heads, or an `actor_encoder` and a `critic_encoder`."""

    def __init__(self, inputs: int, settings: Mapping[str, Any]) -> None:
        super().__init__()
        self._is_shared = bool(settings["vf_share_layers"])
        if self._is_shared:
            self.encoder = _Encoder(inputs, settings)
        else:
            self.actor_encoder = _Encoder(inputs, settings)
            self.critic_encoder = _Encoder(inputs, settings)

    def get_initial_state(self) -> dict[str, Any]:
        if self._is_shared:
            return self.encoder.get_initial_state()
        state = self.actor_encoder.get_initial_state()
        return {ACTOR: state, CRITIC: self.critic_encoder.get_initial_state()} if state else {}

    def forward(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        if self._is_shared:
            outputs = self.encoder(batch)
            return outputs | {ENCODER_OUT: dict.fromkeys((ACTOR, CRITIC), outputs[ENCODER_OUT])}
        states = batch.get("state_in") or {}
        encoders = {ACTOR: self.actor_encoder, CRITIC: self.critic_encoder}
        by_head = {head: encoder({**batch, "state_in": states.get(head)}) for head, encoder in encoders.items()}
        return {key: {head: outputs[key] for head, outputs in by_head.items()} for key in by_head[ACTOR]}


class _FreeLogStdHead(nn.Module):
    """Means from a head, followed by log deviations that do not depend on the observation."""

    def __init__(self, means: nn.Module, count: int) -> None:
        super().__init__()
        self.net = means
        self.log_std = nn.Parameter(torch.zeros(count))

    def forward(self, features: Tensor) -> Tensor:
        means = self.net(features)
        return torch.cat([means, self.log_std.expand_as(means)], dim=-1)


class PPOCatalog(Partial):
    """Builds the three parts of the default module. A subclass may replace any of them."""

    def __init__(self, observation_space: Any, action_space: Any, model_config_dict: Mapping[str, Any]) -> None:
        self.observation_space = observation_space
        self.action_space = action_space
        self._model_config_dict = dict(model_config_dict)
        renamed = {MODEL_RENAMED.get(key, key): value for key, value in model_config_dict.items()}
        self._settings: dict[str, Any] = MODEL_DEFAULTS | renamed
        hidden = self._settings["fcnet_hiddens"]
        width = hidden[-1] if hidden else math.prod(observation_space.shape or ())
        self.latent_dims = (self._settings["lstm_cell_size"] if self._settings["use_lstm"] else width,)

    def build_actor_critic_encoder(self, framework: str = "torch") -> nn.Module:
        """Return what turns a batch into the features of both heads."""
        space = self.observation_space
        cure = "Build that part in your own setup()."
        if not (isinstance(space, gym.Box) and len(space.shape) == 1):
            refuse(f"the default encoder for {space} in a module or Learner of your own", f"Flatten it. Or: {cure}")
        for key, value in self._model_config_dict.items():
            if value and (
                key.endswith("_initializer") or lstm_inputs({**MODEL_DEFAULTS, "use_lstm": True, key: value})
            ):
                refuse(f"{key} in a module or Learner of your own", cure)
        return _ActorCriticEncoder(space.shape[0], self._settings)

    def build_pi_head(self, framework: str = "torch") -> nn.Module:
        """Return what turns features into distribution inputs."""
        outputs = ActionDistribution(self.action_space).input_size
        if self._settings["free_log_std"] and isinstance(self.action_space, gym.Box):
            return _FreeLogStdHead(self._head(outputs // 2), outputs // 2)
        return self._head(outputs)

    def build_vf_head(self, framework: str = "torch") -> nn.Module:
        """Return what turns features into a value."""
        return self._head(1)

    def _head(self, outputs: int) -> nn.Module:
        sizes = [self.latent_dims[0], *(self._settings["post_fcnet_hiddens"] or ())]
        hidden_layers = _layers(sizes[0], sizes[1:], self._settings["post_fcnet_activation"])
        return nn.Sequential(*hidden_layers, nn.Linear(sizes[-1], outputs))


class DefaultPPOTorchRLModule(TorchRLModule, ValueFunctionAPI):
    """An `encoder`, and the heads `pi` and `vf`. Where it is named as it is, the core's faster network stands in."""

    _shown_as = "DefaultPPOTorchRLModule"

    @property
    def catalog(self) -> Any:
        """Builds the parts, for the spaces that the module has at present."""
        return (self.catalog_class or PPOCatalog)(self.observation_space, self.action_space, self.model_config)

    def setup(self) -> None:
        catalog = self.catalog
        self.encoder = catalog.build_actor_critic_encoder(framework="torch")
        self.pi = catalog.build_pi_head(framework="torch")
        self.vf = catalog.build_vf_head(framework="torch")

    def get_initial_state(self) -> Any:
        encoder: Any = getattr(self, "encoder", None)
        return encoder.get_initial_state() if hasattr(encoder, "get_initial_state") else {}

    def _forward(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        encoded = self.encoder(batch)
        outputs = {"action_dist_inputs": self.pi(encoded[ENCODER_OUT][ACTOR])}
        return outputs | {key: encoded[key] for key in ("state_out",) if key in encoded}

    def _forward_train(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        encoded = self.encoder(batch)
        features = encoded[ENCODER_OUT]
        outputs = {"action_dist_inputs": self.pi(features[ACTOR]), "embeddings": features[CRITIC]}
        return outputs | {key: encoded[key] for key in ("state_out",) if key in encoded}

    def compute_values(self, batch: dict[str, Any], embeddings: Tensor | None = None) -> Tensor:
        """Return the value of each observation."""
        if embeddings is None:
            embeddings = self.encoder(batch)[ENCODER_OUT][CRITIC]
        values: Tensor = self.vf(embeddings)
        return values.squeeze(-1)
