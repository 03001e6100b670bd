"""`TorchModelV2` and the stock models that custom ones are built from."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import torch
from torch import Tensor, nn

from rollscope.errors import ConfigError, brief, listing
from rollscope.rllib.data.model_keys import MODEL_DEFAULTS, lstm_inputs
from rollscope.rllib.data.preprocessing import Preprocessor
from rollscope.rllib.data.unsupported import lacking_method, refuse
from rollscope.rllib.models.layers import SlimConv2d, SlimFC, add_time_dimension, normc_initializer, same_padding
from rollscope.spaces import choices, is_one_hot, nest

_DEFAULT_FILTERS = ([16, 4, 2], [32, 4, 2], [64, 3, 2, "same"])


class InputDict(dict[str, Any]):
    """What `forward` and `custom_loss` get."""

    is_training = property(lambda self: self.get("is_training", False))

    def __missing__(self, key: str) -> Any:
        refuse(
            f"input_dict[{key!r}] in a model",
            f"It has {listing(self, limit=20)}. Put any other value in the observation.",
        )


def _preprocessor(space: Any) -> Preprocessor:
    # Cached on the space, which cannot be a dict's key, since a model asks at every step.
    attributes = vars(space)
    if "_preprocessor" not in attributes:
        attributes["_preprocessor"] = Preprocessor(space)
    return attributes["_preprocessor"]


def restore_original_dimensions(obs: Any, obs_space: Any, tensorlib: Any = None) -> Any:
    """Turn flat observations back into the dicts and tuples of their space. Discrete fields stay one-hot."""
    original = getattr(obs_space, "original_space", obs_space)
    if isinstance(obs, Mapping | tuple | list) or not isinstance(
        original, gymnasium.spaces.Dict | gymnasium.spaces.Tuple
    ):
        return obs
    fields = []
    for field, span in _preprocessor(obs_space).spans():
        one_hot = is_one_hot(field.space)
        fields.append(obs[..., span] if one_hot else obs[..., span].reshape((*obs.shape[:-1], *field.space.shape)))
    return nest(original, iter(fields))


def leaves_of(value: Any) -> list[Tensor]:
    """Return the tensors of nested dicts and tuples, in order."""
    if isinstance(value, Mapping | tuple | list):
        return [leaf for each in (value.values() if isinstance(value, Mapping) else value) for leaf in leaves_of(each)]
    return [value]


class ModelV2:
    """Define `forward`, which returns distribution inputs and state, and `value_function` for that same batch."""

    def __init__(
        self,
        obs_space: Any,
        action_space: Any,
        num_outputs: Any,
        model_config: Any,
        name: str,
        framework: str = "torch",
    ) -> None:
        self.obs_space = obs_space
        self.action_space = action_space
        self.num_outputs = num_outputs
        self.model_config = model_config
        self.name = name
        self.framework = framework
        self.time_major = False
        self.view_requirements: dict[str, Any] = {}
        self.tower_stats: dict[str, Any] = {}

    def forward(self, input_dict: Any, state: list[Tensor], seq_lens: Any) -> tuple[Tensor, list[Tensor]]:
        """Return distribution inputs of shape [rows, num_outputs], and the next state."""
        raise ConfigError(f"{type(self).__name__} must define forward(input_dict, state, seq_lens).")

    def value_function(self) -> Tensor:
        """Return the values, shape [rows], for the latest `forward`."""
        raise ConfigError(f"{type(self).__name__} must define value_function(), which PPO trains.")

    def get_initial_state(self) -> list[Any]:
        """Return the state at the start of an agent's life, with no batch axis."""
        return []

    def custom_loss(self, policy_loss: Any, loss_inputs: Any) -> Any:
        """Return `policy_loss`, a list of tensors, with any loss of your own added."""
        return policy_loss

    def metrics(self) -> dict[str, Any]:
        """Return stats for `info/learner/<policy>/model`."""
        return {}

    def __call__(self, input_dict: Any, state: Any = None, seq_lens: Any = None) -> tuple[Tensor, list[Tensor]]:
        given = InputDict(input_dict)
        obs = input_dict["obs"]
        if not self.model_config.get("_disable_preprocessor_api"):
            given["obs"] = restore_original_dimensions(obs, self.obs_space)
        if isinstance(obs, Mapping | tuple | list):
            given["obs_flat"] = torch.cat([leaf.reshape(len(leaf), -1) for leaf in leaves_of(obs)], dim=1)
        else:
            given["obs_flat"] = obs.reshape(len(obs), -1) if obs.ndim > 2 else obs
        state = [] if state is None else state
        answer = self.forward(given, state, seq_lens)
        if not isinstance(answer, tuple | list) or len(answer) != 2:
            raise ConfigError(f"{type(self).__name__}.forward should return (outputs, state), not {brief(answer)}.")
        self._last_output = answer[0]
        return answer[0], list(answer[1] or state)

    def from_batch(self, train_batch: Any, is_training: bool = True) -> tuple[Tensor, list[Tensor]]:
        """Run on a batch's observations."""
        return self({"obs": torch.as_tensor(train_batch["obs"]), "is_training": is_training})

    def last_output(self) -> Tensor:
        """Return the outputs of the latest call."""
        return self._last_output

    def is_time_major(self) -> bool:
        """Say that sequences have their batch axis first."""
        return False

    context = lacking_method("ModelV2.context")
    import_from_h5 = lacking_method("ModelV2.import_from_h5")


class TorchModelV2(ModelV2):
    """Derive from this and then `nn.Module`, and call both constructors."""

    def __init__(self, obs_space: Any, action_space: Any, num_outputs: Any, model_config: Any, name: str) -> None:
        if not isinstance(self, nn.Module):
            raise ConfigError(f"{type(self).__name__} must derive from nn.Module too: (TorchModelV2, nn.Module).")
        ModelV2.__init__(self, obs_space, action_space, num_outputs, model_config, name)

    def variables(self: Any, as_dict: bool = False) -> Any:
        """Return the parameters, as a list or by name."""
        return dict(self.named_parameters()) if as_dict else list(self.parameters())

    def trainable_variables(self: Any, as_dict: bool = False) -> Any:
        """Return the parameters that need gradients."""
        named = {name: each for name, each in self.named_parameters() if each.requires_grad}
        return named if as_dict else list(named.values())


class DQNTorchModel(TorchModelV2, nn.Module):
    """The base that many masking models have. PPO uses none of DQN's heads, so their settings do nothing."""

    def __init__(
        self, obs_space: Any, action_space: Any, num_outputs: Any, model_config: Any, name: str, **head_settings: Any
    ) -> None:
        nn.Module.__init__(self)
        TorchModelV2.__init__(self, obs_space, action_space, num_outputs, model_config, name)

    get_q_value_distributions = lacking_method("DQNTorchModel.get_q_value_distributions")
    get_state_value = lacking_method("DQNTorchModel.get_state_value")


class RecurrentNetwork(TorchModelV2):
    """Define `forward_rnn` and `get_initial_state`."""

    def forward(self, input_dict: Any, state: list[Tensor], seq_lens: Any) -> tuple[Tensor, list[Tensor]]:
        seq_lens = torch.ones(len(state[0])) if seq_lens is None else seq_lens
        inputs = add_time_dimension(input_dict["obs_flat"].float(), seq_lens=seq_lens)
        outputs, state = self.forward_rnn(inputs, state, seq_lens)
        return outputs.reshape(-1, self.num_outputs), state

    def forward_rnn(self, inputs: Any, state: list[Tensor], seq_lens: Any) -> tuple[Tensor, list[Tensor]]:
        """Return outputs of shape [sequences, steps, num_outputs], and the state after the last step."""
        raise ConfigError(f"{type(self).__name__} must define forward_rnn(inputs, state, seq_lens).")


def _dense(size: int, widths: Sequence[int], activations: Sequence[Any]) -> tuple[nn.Sequential, int]:
    pairs = zip(itertools.pairwise([size, *widths]), activations, strict=False)
    layers = [SlimFC(before, after, normc_initializer(), activation) for (before, after), activation in pairs]
    return nn.Sequential(*layers), widths[-1] if widths else size


class FullyConnectedNetwork(TorchModelV2, nn.Module):
    """The `fcnet_` and `post_fcnet_` layers, with a value branch. With `num_outputs` None it returns its features."""

    def __init__(self, obs_space: Any, action_space: Any, num_outputs: Any, model_config: Any, name: str) -> None:
        nn.Module.__init__(self)
        TorchModelV2.__init__(self, obs_space, action_space, num_outputs, model_config, name)
        settings: dict[str, Any] = MODEL_DEFAULTS | dict(model_config)
        self._settings = settings
        self._hidden_layers, width = self._body(settings)
        self._value_branch_separate = None if settings["vf_share_layers"] else self._body(settings)[0]
        self._value_branch = SlimFC(width, 1, normc_initializer(0.01))
        free = num_outputs // 2 if num_outputs and settings["free_log_std"] else 0
        self._log_std = nn.Parameter(torch.zeros(free)) if free else None
        self.num_outputs = num_outputs or width
        self._logits = None
        if num_outputs and settings["no_final_linear"]:
            self._logits = SlimFC(width, num_outputs - free, normc_initializer(), settings["fcnet_activation"])
        elif num_outputs:
            self._logits = SlimFC(width, num_outputs - free, normc_initializer(0.01))

    def _body(self, settings: Mapping[str, Any]) -> tuple[nn.Module, int]:
        first = list(settings["fcnet_hiddens"] or ())
        last = list(settings["post_fcnet_hiddens"] or ())
        activations = [settings["fcnet_activation"]] * len(first) + [settings["post_fcnet_activation"]] * len(last)
        shape = self.obs_space.shape
        return _dense(
            _preprocessor(self.obs_space).size if shape is None else math.prod(shape), first + last, activations
        )

    def fcnet_layers(self) -> list[nn.Module]:
        """Return the layers that `fcnet_hiddens` describes, of both branches."""
        count = len(self._settings["fcnet_hiddens"] or ())
        bodies = [body for body in (self._hidden_layers, self._value_branch_separate) if body is not None]
        return [layer for body in bodies for layer in list(body.children())[:count]]

    def forward(self, input_dict: Any, state: list[Tensor], seq_lens: Any) -> tuple[Tensor, list[Tensor]]:
        self._last_flat_in = input_dict["obs_flat"].float().reshape(len(input_dict["obs_flat"]), -1)
        self._features = self._hidden_layers(self._last_flat_in)
        outputs = self._logits(self._features) if self._logits else self._features
        if self._log_std is not None:
            outputs = torch.cat([outputs, self._log_std.expand(len(outputs), -1)], dim=1)
        return outputs, state

    def value_function(self) -> Tensor:
        separate = self._value_branch_separate
        return self._value_branch(self._features if separate is None else separate(self._last_flat_in)).squeeze(1)


class _Pictures(nn.Module):
    """Convolves each field of a flat observation that has shape (height, width, channels), and passes on the rest."""

    def __init__(self, space: Any, settings: Mapping[str, Any]) -> None:
        super().__init__()
        self._fields = [(field.space, span) for field, span in _preprocessor(space).spans()]
        self.stacks = nn.ModuleList()
        self.size = 0
        for field, span in self._fields:
            stack, size = (
                self._stack(field.shape, settings) if len(field.shape) == 3 else (None, span.stop - span.start)
            )
            self.stacks.append(stack or nn.Identity())
            self.size += size

    @staticmethod
    def _stack(shape: tuple[int, ...], settings: Mapping[str, Any]) -> tuple[nn.Module, int]:
        size = shape[:2]
        channels = shape[2]
        layers = []
        filters: Any = settings["conv_filters"] or _DEFAULT_FILTERS
        for place, (out, kernel, stride, *mode) in enumerate(filters, 1):
            padding: Any
            padding, after = same_padding(size, kernel, stride)
            kernels, strides = (each if isinstance(each, Sequence) else (each, each) for each in (kernel, stride))
            unpadded = tuple((n - k) // s + 1 for n, k, s in zip(size, kernels, strides, strict=True))
            # The old stack leaves its last filter unpadded, and the new one only those that say "valid".
            is_bare_end = place == len(filters) and not (mode or settings.get("_pads_last_filter"))
            if mode == ["valid"] or (is_bare_end and min(unpadded) > 0):
                padding = None
                after = unpadded
            layers.append(SlimConv2d(channels, out, kernel, stride, padding, activation_fn=settings["conv_activation"]))
            size = after
            channels = out
        return nn.Sequential(*layers, nn.Flatten()), channels * math.prod(size)

    def forward(self, flat: Tensor) -> Tensor:
        parts = []
        for (field, span), stack in zip(self._fields, self.stacks, strict=True):
            part = flat[:, span]
            if len(field.shape) == 3:
                part = part.reshape(-1, *field.shape).permute(0, 3, 1, 2) / (255.0 if field.dtype == "uint8" else 1.0)
            parts.append(stack(part))
        return torch.cat(parts, dim=1)


class VisionNetwork(FullyConnectedNetwork):
    """`conv_filters` on each picture, and then the `post_fcnet_` layers."""

    def _body(self, settings: Mapping[str, Any]) -> tuple[nn.Module, int]:
        pictures = _Pictures(self.obs_space, settings)
        widths = list(settings["post_fcnet_hiddens"] or ())
        dense, width = _dense(pictures.size, widths, [settings["post_fcnet_activation"]] * len(widths))
        return nn.Sequential(pictures, dense), width

    def fcnet_layers(self) -> list[nn.Module]:
        return []


def _one_hot(actions: Tensor, space: Any) -> Tensor:
    if not is_one_hot(space):
        return actions
    entries = zip(actions.long().reshape(len(actions), -1).T, *(each.tolist() for each in choices(space)), strict=True)
    return torch.cat([nn.functional.one_hot(entry - start, count) for entry, count, start in entries], dim=1)


class LSTMWrapper(RecurrentNetwork, nn.Module):
    """`use_lstm` around a model that was built with `num_outputs` None, and so returns features."""

    def __init__(self, wrapped: Any, num_outputs: int) -> None:
        nn.Module.__init__(self)
        super().__init__(wrapped.obs_space, wrapped.action_space, num_outputs, wrapped.model_config, wrapped.name)
        if not wrapped.num_outputs:
            raise ConfigError(f"With use_lstm, {type(wrapped).__name__} must set self.num_outputs to its feature size.")
        self.wrapped = wrapped
        self.cell_size = wrapped.model_config["lstm_cell_size"]
        self._previous = lstm_inputs(wrapped.model_config)
        widths = {"action": gymnasium.spaces.flatdim(self.action_space), "reward": 1}
        self.lstm = nn.LSTM(
            wrapped.num_outputs + sum(widths[part] for part in self._previous), self.cell_size, batch_first=True
        )
        self._logits_branch, self._value_branch = SlimFC(self.cell_size, num_outputs), SlimFC(self.cell_size, 1)

    def get_initial_state(self) -> list[Any]:
        return [torch.zeros(self.cell_size), torch.zeros(self.cell_size)]

    def forward(self, input_dict: Any, state: list[Tensor], seq_lens: Any) -> tuple[Tensor, list[Tensor]]:
        parts = [self.wrapped.forward(input_dict, [], None)[0]]
        if "action" in self._previous:
            parts.append(_one_hot(torch.as_tensor(input_dict["prev_actions"]), self.action_space))
        if "reward" in self._previous:
            parts.append(torch.as_tensor(input_dict["prev_rewards"]))
        features = torch.cat([part.reshape(len(parts[0]), -1).float() for part in parts], dim=1)
        return super().forward({"obs_flat": features}, state, seq_lens)

    def forward_rnn(self, inputs: Any, state: list[Tensor], seq_lens: Any) -> tuple[Tensor, list[Tensor]]:
        self._features, (hidden, cell) = self.lstm(inputs, (state[0][None], state[1][None]))
        return self._logits_branch(self._features), [hidden[0], cell[0]]

    def value_function(self) -> Tensor:
        return self._value_branch(self._features).reshape(-1)
