"""The parts that a catalog builds for a module: encoders and heads.

Layers are attributes under RLlib's names, which programs reach into.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from rollscope.rllib.models.initializers import get_initializer_fn
from rollscope.rllib.models.layers import get_activation_fn

# The keys of what an encoder returns.
ENCODER_OUT = "encoder_out"
ACTOR = "actor"
CRITIC = "critic"


class Model:
    """A part of a module, built from a `ModelConfig`. A subclass defines `_forward`."""

    def __init__(self, config: Any) -> None:
        self.config = config

    def get_initial_state(self) -> Any:
        """Return the recurrent state at the start of an episode."""
        return {}

    def _forward(self, inputs: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define _forward.")


class Encoder(Model):
    """A part that turns a batch into features, under `encoder_out`."""


class TorchModel(nn.Module, Model):
    """The base of a part that is written in torch."""

    framework = "torch"

    def __init__(self, config: Any) -> None:
        nn.Module.__init__(self)
        Model.__init__(self, config)

    def forward(self, inputs: Any, **kwargs: Any) -> Any:
        return self._forward(inputs, **kwargs)

    def get_num_parameters(self) -> tuple[int, int]:
        """Return how many numbers are trained, and how many are frozen."""
        total = sum(parameter.numel() for parameter in self.parameters())
        trained = sum(parameter.numel() for parameter in self.parameters() if parameter.requires_grad)
        return trained, total - trained


class TorchMLP(nn.Module):
    """Dense layers, in `mlp`. The keywords are the fields of `MLPConfig`, with `output_` for `output_layer_`."""

    def __init__(
        self, *, input_dim: int, hidden_layer_dims: Sequence[int], output_dim: int | None = None, **options: Any
    ) -> None:
        super().__init__()
        options = {"hidden_layer_activation": "relu"} | options
        layers = []
        width = input_dim
        for size in hidden_layer_dims or ():
            layers += _dense_layer(width, size, _with_prefix("hidden_layer_", options))
            width = size
        if output_dim is not None:
            own = _with_prefix("output_", options) | _with_prefix("output_layer_", options)
            layers += _dense_layer(width, output_dim, own)
        self.mlp = nn.Sequential(*layers)

    def forward(self, x: Tensor) -> Tensor:
        return self.mlp(x)


def _with_prefix(prefix: str, options: Mapping[str, Any]) -> dict[str, Any]:
    return {name.removeprefix(prefix): value for name, value in options.items() if name.startswith(prefix)}


def _dense_layer(inputs: int, outputs: int, options: Mapping[str, Any]) -> list[nn.Module]:
    """Return a linear layer, and any normalisation and activation after it."""
    linear = nn.Linear(inputs, outputs, bias=options.get("use_bias", True))
    for part, parameter in (("weights", linear.weight), ("bias", linear.bias)):
        fill = get_initializer_fn(options.get(f"{part}_initializer"))
        if fill and parameter is not None:
            fill(parameter, **options.get(f"{part}_initializer_config") or {})
    layers: list[nn.Module] = [linear]
    if options.get("use_layernorm"):
        layers.append(nn.LayerNorm(outputs, eps=1e-3))
    if activation_class := get_activation_fn(options.get("activation")):
        layers.append(activation_class())
    return layers


class FeedForwardEncoder(TorchModel, Encoder):
    """Passes the observations through `net`."""

    def __init__(self, config: Any, net: nn.Module) -> None:
        super().__init__(config)
        self.net = net

    def _forward(self, inputs: Any, **kwargs: Any) -> dict[str, Any]:
        return {ENCODER_OUT: self.net(inputs["obs"].float())}


class ImageNet(nn.Module):
    """Convolutions over images of shape (height, width, channels), with any leading axes."""

    def __init__(self, layers: nn.Module) -> None:
        super().__init__()
        self.cnn = layers

    def forward(self, images: Tensor) -> Tensor:
        rows = images.reshape(-1, *images.shape[-3:]).permute(0, 3, 1, 2)
        return self.cnn(rows).reshape(*images.shape[:-3], -1)


class LSTMEncoder(TorchModel, Encoder):
    """An LSTM over observations of shape [sequences, steps, ...], after any `tokenizer`."""

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        first = config.tokenizer_config
        self.tokenizer = None if first is None else first.build(framework="torch")
        (inputs,) = config.input_dims if first is None else first.output_dims
        self.lstm = nn.LSTM(inputs, config.hidden_dim, config.num_layers, bias=config.use_bias, batch_first=True)

    def get_initial_state(self) -> dict[str, Tensor]:
        return {part: torch.zeros(self.config.num_layers, self.config.hidden_dim) for part in "hc"}

    def _forward(self, inputs: Any, **kwargs: Any) -> dict[str, Any]:
        features = inputs["obs"].float()
        if self.tokenizer is not None:
            rows = self.tokenizer({"obs": features.flatten(0, 1)})[ENCODER_OUT]
            features = rows.unflatten(0, features.shape[:2])
        # RLlib's state has the batch first and the layer second, and torch's the other way round.
        state = tuple(inputs["state_in"][part].transpose(0, 1).contiguous() for part in "hc")
        features, (hidden, cell) = self.lstm(features, state)
        return {ENCODER_OUT: features, "state_out": {"h": hidden.transpose(0, 1), "c": cell.transpose(0, 1)}}


class MLPHead(TorchModel):
    """From features to outputs. With `log_std`, the log deviations are parameters, and follow the outputs of `net`."""

    def __init__(self, config: Any, net: nn.Module, free_log_stds: int = 0) -> None:
        super().__init__(config)
        self.net = net
        self.log_std = nn.Parameter(torch.zeros(free_log_stds)) if free_log_stds else None

    def _forward(self, inputs: Any, **kwargs: Any) -> Tensor:
        outputs = self.net(inputs)
        if self.log_std is not None:
            outputs = torch.cat([outputs, self.log_std.expand_as(outputs)], dim=-1)
        if not self.config.clip_log_std:
            return outputs
        means, log_stds = outputs.chunk(2, dim=-1)
        limit = self.config.log_std_clip_param
        return torch.cat([means, log_stds.clamp(-limit, limit)], dim=-1)


class ActorCriticEncoder(Encoder):
    """One `encoder` for both heads, or an `actor_encoder` and a `critic_encoder`."""

    framework = "torch"

    def __init__(self, config: Any) -> None:
        Model.__init__(self, config)
        build = config.base_encoder_config.build
        if config.shared:
            self.encoder = build(framework=self.framework)
        else:
            self.actor_encoder = build(framework=self.framework)
            self.critic_encoder = build(framework=self.framework)

    def get_initial_state(self) -> dict[str, Any]:
        if self.config.shared:
            return _initial_state(self.encoder)
        state = _initial_state(self.actor_encoder)
        return {ACTOR: state, CRITIC: _initial_state(self.critic_encoder)} if state else {}

    def _forward(self, inputs: Any, **kwargs: Any) -> dict[str, Any]:
        if self.config.shared:
            outputs = self.encoder(inputs, **kwargs)
            return {**outputs, ENCODER_OUT: dict.fromkeys((ACTOR, CRITIC), outputs[ENCODER_OUT])}
        by_head = {}
        for head, encoder in ((ACTOR, self.actor_encoder), (CRITIC, self.critic_encoder)):
            own_state = {"state_in": inputs["state_in"][head]} if inputs.get("state_in") else {}
            by_head[head] = encoder({**inputs, **own_state}, **kwargs)
        return {key: {head: outputs[key] for head, outputs in by_head.items()} for key in by_head[ACTOR]}


def _initial_state(encoder: Any) -> dict[str, Any]:
    # A program's config may build a plain torch module.
    return encoder.get_initial_state() if hasattr(encoder, "get_initial_state") else {}


class TorchActorCriticEncoder(TorchModel, ActorCriticEncoder):
    """The encoder of PPO's default module."""

    def __init__(self, config: Any) -> None:
        TorchModel.__init__(self, config)
        ActorCriticEncoder.__init__(self, config)
