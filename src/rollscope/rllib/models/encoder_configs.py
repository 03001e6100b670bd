"""`ModelConfig` and its subclasses: each describes an encoder or a head, and builds it."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import torch

from rollscope.rllib.data.unsupported import refuse
from rollscope.rllib.models.encoders import (
    FeedForwardEncoder,
    ImageNet,
    LSTMEncoder,
    MLPHead,
    TorchActorCriticEncoder,
    TorchMLP,
)
from rollscope.rllib.models.stock_models import convolutions


@dataclass
class ModelConfig:
    """Subclass it, and define `build` and `output_dims`, to give a catalog a part of your own."""

    input_dims: Any = None
    always_check_shapes: bool = False

    def build(self, framework: str = "torch") -> Any:
        """Return a new part."""
        raise NotImplementedError(f"{type(self).__name__} must define build(framework).")

    @property
    def output_dims(self) -> Any:
        """The shape of one row of the part's output."""
        return None


@dataclass
class MLPConfig(ModelConfig):
    """Hidden layers that are all alike, and perhaps an output layer."""

    hidden_layer_dims: Sequence[int] = (256, 256)
    hidden_layer_use_bias: bool = True
    hidden_layer_activation: Any = "relu"
    hidden_layer_use_layernorm: bool = False
    hidden_layer_weights_initializer: Any = None
    hidden_layer_weights_initializer_config: Any = None
    hidden_layer_bias_initializer: Any = None
    hidden_layer_bias_initializer_config: Any = None
    output_layer_dim: int | None = None
    output_layer_use_layernorm: bool = False
    output_layer_use_bias: bool = True
    output_layer_activation: Any = "linear"
    output_layer_weights_initializer: Any = None
    output_layer_weights_initializer_config: Any = None
    output_layer_bias_initializer: Any = None
    output_layer_bias_initializer_config: Any = None
    clip_log_std: bool = False
    log_std_clip_param: float = 20.0

    @property
    def output_dims(self) -> tuple[int]:
        return (int(self.output_layer_dim or self.hidden_layer_dims[-1]),)

    def _net(self, outputs: int | None) -> TorchMLP:
        options = {field.name: getattr(self, field.name) for field in fields(MLPConfig) if "_layer_" in field.name}
        return TorchMLP(input_dim=self.input_dims[0], output_dim=outputs, **options)


@dataclass
class MLPEncoderConfig(MLPConfig):
    """Dense layers from a batch to its features."""

    def build(self, framework: str = "torch") -> FeedForwardEncoder:
        return FeedForwardEncoder(self, self._net(self.output_layer_dim))


@dataclass
class MLPHeadConfig(MLPConfig):
    """Dense layers from features to outputs."""

    def build(self, framework: str = "torch") -> MLPHead:
        return MLPHead(self, self._net(self.output_layer_dim))


@dataclass
class FreeLogStdMLPHeadConfig(MLPConfig):
    """A head whose second half of outputs are parameters."""

    def build(self, framework: str = "torch") -> MLPHead:
        means = self.output_dims[0] // 2
        return MLPHead(self, self._net(means), free_log_stds=means)


@dataclass
class CNNEncoderConfig(ModelConfig):
    """Convolutions, each given as [channels, kernel, stride] and perhaps "valid", with their output flattened."""

    cnn_filter_specifiers: Any = ((16, (4, 4), 2), (32, (4, 4), 2), (64, (8, 8), 2))
    cnn_activation: Any = "relu"
    cnn_use_bias: bool = True
    cnn_use_layernorm: bool = False
    flatten_at_end: bool = True

    def _layers(self) -> Any:
        if self.cnn_use_layernorm or not (self.cnn_use_bias and self.flatten_at_end):
            refuse("cnn_use_layernorm, cnn_use_bias=False or flatten_at_end=False", "Write that encoder in torch.")
        settings = {"conv_filters": self.cnn_filter_specifiers, "conv_activation": self.cnn_activation}
        return convolutions(tuple(self.input_dims), settings | {"_pads_last_filter": True})

    @property
    def output_dims(self) -> tuple[int]:
        # On this device, layers take no memory and draw no random numbers.
        with torch.device("meta"):
            return (self._layers().width,)

    def build(self, framework: str = "torch") -> FeedForwardEncoder:
        return FeedForwardEncoder(self, ImageNet(self._layers().module))


@dataclass
class RecurrentEncoderConfig(ModelConfig):
    """An LSTM, after the encoder that `tokenizer_config` describes."""

    recurrent_layer_type: str = "lstm"
    hidden_dim: Any = None
    num_layers: int = 1
    batch_major: bool = True
    use_bias: bool = True
    max_seq_len: int | None = None
    tokenizer_config: Any = None

    @property
    def output_dims(self) -> tuple[int]:
        return (self.hidden_dim,)

    def build(self, framework: str = "torch") -> LSTMEncoder:
        if self.recurrent_layer_type != "lstm" or not self.batch_major:
            refuse("a RecurrentEncoderConfig for anything but a batch-major LSTM", "Write that encoder in torch.")
        return LSTMEncoder(self)


@dataclass
class ActorCriticEncoderConfig(ModelConfig):
    """One encoder for both heads, or one for each. Every copy of a module keeps its critic here."""

    base_encoder_config: Any = None
    shared: bool = True
    inference_only: bool = False

    def build(self, framework: str = "torch") -> TorchActorCriticEncoder:
        return TorchActorCriticEncoder(self)
