"""The base classes of custom models, and the inputs that they get."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import torch
from torch import Tensor, nn

from rollscope.errors import ConfigError, brief, listing
from rollscope.rllib.data.preprocessing import Preprocessor
from rollscope.rllib.data.unsupported import lacking_method, refuse
from rollscope.rllib.models.layers import add_time_dimension
from rollscope.spaces import is_one_hot, nest


class InputDict(dict[str, Any]):
    """What `forward` and `custom_loss` get."""

    @property
    def is_training(self) -> bool:
        """Whether the model is being updated, and not sampled from."""
        return self.get("is_training", False)

    def __missing__(self, key: str) -> Any:
        refuse(
            f"input_dict[{key!r}] in a model",
            f"It has {listing(self, limit=20)}. Put any other value in the observation.",
        )


def cached_preprocessor(space: Any) -> Preprocessor:
    """Return what flattens observations of a space."""
    # Cached on the space, which cannot be a dict's key, since a model asks at every step.
    attributes = vars(space)
    if "_preprocessor" not in attributes:
        attributes["_preprocessor"] = Preprocessor(space)
    return attributes["_preprocessor"]


def restore_original_dimensions(obs: Any, obs_space: Any, tensorlib: Any = None) -> Any:
    """Turn flat observations back into the dicts and tuples of their space. Discrete fields stay one-hot."""
    original = getattr(obs_space, "original_space", obs_space)
    is_already_nested = isinstance(obs, Mapping | tuple | list)
    if is_already_nested or not isinstance(original, gymnasium.spaces.Dict | gymnasium.spaces.Tuple):
        return obs
    parts = []
    for field, span in cached_preprocessor(obs_space).spans():
        part = obs[..., span]
        if not is_one_hot(field.space):
            part = part.reshape((*obs.shape[:-1], *field.space.shape))
        parts.append(part)
    return nest(original, iter(parts))


def unpack_obs(obs: Any, space: Any, tensorlib: Any = None) -> Any:
    """Do what `restore_original_dimensions` does. Programs call RLlib's private function too, by these names."""
    return restore_original_dimensions(obs, space)


def leaves_of(value: Any) -> list[Tensor]:
    """Return the tensors of nested dicts and tuples, in order."""
    if not isinstance(value, Mapping | tuple | list):
        return [value]
    items = value.values() if isinstance(value, Mapping) else value
    return [leaf for item in items for leaf in leaves_of(item)]


def _flatten(obs: Any) -> Tensor:
    """Return observations as one row each."""
    if isinstance(obs, Mapping | tuple | list):
        return torch.cat([leaf.reshape(leaf.shape[0], -1) for leaf in leaves_of(obs)], dim=1)
    return obs.reshape(obs.shape[0], -1) if obs.ndim > 2 else obs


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
        given["obs_flat"] = _flatten(obs)
        state = [] if state is None else state
        answer = self.forward(given, state, seq_lens)
        if not isinstance(answer, tuple | list) or len(answer) != 2:
            raise ConfigError(f"{type(self).__name__}.forward should return (outputs, state), not {brief(answer)}.")
        outputs, next_state = answer
        self._last_output = outputs
        return outputs, list(next_state or state)

    def from_batch(self, train_batch: Any, is_training: bool = True) -> tuple[Tensor, list[Tensor]]:
        """Run on a batch's observations."""
        parameters = self.parameters() if isinstance(self, torch.nn.Module) else ()
        device = next((parameter.device for parameter in parameters), None)
        return self({"obs": torch.as_tensor(train_batch["obs"], device=device), "is_training": is_training})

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
        named = {name: parameter for name, parameter in self.named_parameters() if parameter.requires_grad}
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
        seq_lens = torch.ones(len(state[0]), device=state[0].device) if seq_lens is None else seq_lens
        inputs = add_time_dimension(input_dict["obs_flat"].float(), seq_lens=seq_lens)
        outputs, state = self.forward_rnn(inputs, state, seq_lens)
        return outputs.reshape(-1, self.num_outputs), state

    def forward_rnn(self, inputs: Any, state: list[Tensor], seq_lens: Any) -> tuple[Tensor, list[Tensor]]:
        """Return outputs of shape [sequences, steps, num_outputs], and the state after the last step."""
        raise ConfigError(f"{type(self).__name__} must define forward_rnn(inputs, state, seq_lens).")
