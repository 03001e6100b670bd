"""A ModelV2 as the core's torch module."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import torch
from torch import Tensor, nn

from rollscope.errors import ConfigError
from rollscope.policies.network import NetworkPolicy
from rollscope.rllib.data.overrides import refuse_overrides
from rollscope.rllib.data.preprocessing import Preprocessor
from rollscope.rllib.data.unsupported import refuse
from rollscope.rllib.models.core_networks import torch_network_of
from rollscope.rllib.models.initializers import initialize
from rollscope.rllib.models.model_v2 import (
    InputDict,
    ModelV2,
    TorchModelV2,
    leaves_of,
)
from rollscope.rllib.models.q_head import QHead
from rollscope.rllib.models.stock_models import FullyConnectedNetwork, LSTMWrapper, VisionNetwork
from rollscope.spaces import Simplex, choices, is_image, is_one_hot, leaves, nest
from rollscope.utils.imports import parameters

# RLlib's names for the columns that an auxiliary loss gets.
_COLUMNS = {"terminated": "terminateds", "truncated": "truncateds", "log_probs": "action_logp", "values": "vf_preds"}

_UNCALLED_Q_METHODS = {
    "Return Q-values from forward, with hiddens=[] and dueling=False.": "get_q_value_distributions get_state_value"
}


def build_model(obs_space: Any, action_space: Any, num_outputs: int, settings: dict[str, Any], name: str) -> Any:
    """Return the user's model, or the stock one for the space, inside an LSTM if the settings ask for one."""
    has_image = any(len(leaf.shape) == 3 for _, leaf in leaves(Preprocessor(obs_space).original))
    stock_class = VisionNetwork if has_image else FullyConnectedNetwork
    model_class = settings["custom_model"] or stock_class
    if not (isinstance(model_class, type) and issubclass(model_class, ModelV2)):
        raise ConfigError(f"custom_model is {model_class!r}, which should be a subclass of TorchModelV2 and nn.Module.")
    keywords = _keywords_for(model_class, settings["custom_model_config"])

    has_own_state = model_class.get_initial_state is not ModelV2.get_initial_state
    if has_own_state or not settings["use_lstm"]:
        return _construct(model_class, (obs_space, action_space, num_outputs, settings, name), keywords)
    if not issubclass(model_class, nn.Module):
        model_class = _as_module(model_class)
    # With `num_outputs` None, a model returns its features.
    wrapped = _construct(model_class, (obs_space, action_space, None, settings, name), keywords)
    return LSTMWrapper(wrapped, num_outputs)


def _keywords_for(model_class: Any, custom_model_config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the entries of `custom_model_config` that a model's constructor takes."""
    named = parameters(model_class.__init__)
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in named.values())
    return {key: value for key, value in custom_model_config.items() if takes_all or key in named}


def _construct(model_class: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    try:
        return model_class(*arguments, **keywords)
    except TypeError as error:
        # Many models pass their **kwargs on to a base class that takes none, and read model_config instead.
        if not any(f"unexpected keyword argument {key!r}" in str(error) for key in keywords):
            raise
        return model_class(*arguments)


def _as_module(model_class: Any) -> Any:
    """Return a subclass that is an `nn.Module` too. RLlib lets a model leave out that base where its LSTM brings it."""

    def construct(model: Any, *args: Any, **options: Any) -> None:
        nn.Module.__init__(model)
        model_class.__init__(model, *args, **options)

    return type(model_class.__name__, (model_class, nn.Module), {"__init__": construct})


class ModelModule(nn.Module):
    """Gives a ModelV2 its observations as RLlib does: flat rows, with images from 0 to 255."""

    def __init__(self, observation_space: Any, action_space: Any, outputs: int, settings: dict[str, Any]) -> None:
        super().__init__()
        self._preprocessor = Preprocessor(observation_space)
        self._skips_preprocessor = settings["_disable_preprocessor_api"]
        space = observation_space if self._skips_preprocessor else self._preprocessor.observation_space
        q_hiddens = settings["_q_head"]["hiddens"] if "_q_head" in settings else None
        features = (settings["fcnet_hiddens"] or [256])[-1] if q_hiddens else outputs
        if q_hiddens:
            settings = settings | {"no_final_linear": True}
        self.model = build_model(space, action_space, features, settings, "default_model")
        if "_q_head" in settings:
            refuse_overrides(self.model, _UNCALLED_Q_METHODS)
            # On the model, so that it is among the weights.
            self.model.q_head = QHead(getattr(self.model, "num_outputs", None) or features, outputs, settings)
        if "_initializers" in settings:
            initialize(self.model, settings["_initializers"])
        is_gaussian = isinstance(action_space, gymnasium.spaces.Box) and not isinstance(action_space, Simplex)
        self._log_std_limit = settings.get("_log_std_limit") if is_gaussian else None
        self._action_space = action_space
        self._loss_checked = False
        if type(self.model).custom_loss is not ModelV2.custom_loss:
            self.auxiliary_loss = self._custom_loss

    def initial_state(self) -> list[Tensor]:
        return [torch.as_tensor(part, dtype=torch.float32) for part in self.model.get_initial_state()]

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self.model.state_dict()

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        return self.model.load_state_dict(state_dict)

    def _rows(self, obs: Any, leading_axes: int) -> Any:
        """Return the core's inputs as the model takes them, with their leading axes joined into one."""
        fields = self._preprocessor.codec.fields
        parts = []
        for tensor, field in zip(leaves_of(obs), fields, strict=True):
            part = tensor.flatten(0, leading_axes - 1)
            parts.append(raw_field(part, field.space) if self._skips_preprocessor or is_image(field.space) else part)
        if self._skips_preprocessor:
            return nest(self._preprocessor.original, iter(parts))
        if self._preprocessor.is_box:
            return parts[0]
        return torch.cat([part.flatten(1) for part in parts], dim=1)

    def _previous_actions(self, rows: Tensor) -> Tensor:
        """Return actions as a batch holds them: in their space's shape, or flat if it is nested."""
        space = self._action_space
        if isinstance(space, gymnasium.spaces.Dict | gymnasium.spaces.Tuple):
            return rows
        return _undo_one_hot(rows, space).reshape(-1, *space.shape)

    def forward(
        self, obs: Any, state: Sequence[Tensor] | None = None, previous_action: Any = None, previous_reward: Any = None
    ) -> tuple[Any, ...]:
        # The leading axes are [rows], or for a recurrent model [sequences, steps].
        leading_axes = 1 if state is None else 2
        leading_shape = leaves_of(obs)[0].shape[:leading_axes]
        self._inputs = InputDict(obs=self._rows(obs, leading_axes), is_training=self.training)
        if previous_action is not None:
            self._inputs["prev_actions"] = self._previous_actions(previous_action.flatten(0, -2))
            self._inputs["prev_rewards"] = previous_reward.flatten()
        seq_lens = None
        if state is not None:
            sequences, steps = leading_shape
            seq_lens = torch.full((sequences,), steps, device=state[0].device)

        outputs, next_state = self.model(self._inputs, list(state or ()), seq_lens)
        if self._log_std_limit is not None:
            mean, log_std = outputs.chunk(2, dim=-1)
            outputs = torch.cat([mean, log_std.clamp(-self._log_std_limit, self._log_std_limit)], dim=-1)
        if hasattr(self.model, "q_head"):
            advantages_and_values: tuple[Tensor, Tensor] = self.model.q_head(outputs, _action_mask(obs))
            return advantages_and_values
        dist_inputs = outputs.reshape(*leading_shape, -1)
        values = self.model.value_function()
        if state is None:
            return dist_inputs, values
        return dist_inputs, values, next_state

    def _loss_inputs(self, batch: dict[str, Any]) -> InputDict:
        """Return the inputs of the latest `forward` and the rest of its minibatch, under RLlib's names."""
        leading_axes = batch["rewards"].ndim
        inputs = InputDict(self._inputs, new_obs=self._rows(batch.pop("next_obs"), leading_axes))
        rows = {name: column.flatten(0, leading_axes - 1) for name, column in batch.items()}
        inputs.update(loss_columns(rows, self._action_space))
        return inputs

    def _custom_loss(self, batch: dict[str, Any]) -> Tensor:
        inputs = self._loss_inputs(batch)
        what = None if self._loss_checked else "a custom_loss that scales or drops the policy loss"
        total = added_loss(lambda policy_loss: self.model.custom_loss([policy_loss], inputs), refuse_as=what)
        self._loss_checked = True
        return total


def _action_mask(obs: Any) -> Tensor | None:
    return obs.get("action_mask") if isinstance(obs, Mapping) else None


def added_loss(whole_loss: Callable[[Tensor], Any], *, refuse_as: str | None) -> Tensor:
    """Return what a program adds to the algorithm's loss.

    Args:
        whole_loss: From the algorithm's loss to the program's, which may be a list.
        refuse_as: What to call it in a refusal if it does more than add. With None, that is not checked.
    """
    # The algorithm's own loss is worked out in NumPy, so a zero stands for it here.
    stand_in = torch.zeros((), requires_grad=True)
    # A tensor with no axes can be added to one on any device, but not stacked with it.
    total = functools.reduce(torch.add, [loss.mean() for loss in leaves_of(whole_loss(stand_in))])
    if refuse_as is not None:
        (slope,) = torch.autograd.grad(total, stand_in, retain_graph=True, allow_unused=True)
        if slope is None or float(slope) != 1.0:
            refuse(refuse_as, "Return policy_loss plus your own terms.")
    return total


def loss_columns(batch: Mapping[str, Tensor], action_space: Any) -> dict[str, Tensor]:
    """Return the columns that the core gives an auxiliary loss, under RLlib's names and with actions in its form."""
    columns = {_COLUMNS.get(name, name): column for name, column in batch.items()}
    columns["dones"] = columns["terminateds"] | columns.get("truncateds", False)
    actions = columns["actions"]
    if is_one_hot(action_space):
        # The core counts choices from 0, whatever the space's `start`.
        actions = actions.long() + actions.new_tensor(choices(action_space).starts).long()
    if action_space.shape is not None:
        actions = actions.reshape((*actions.shape[:-1], *action_space.shape))
    return columns | {"actions": actions}


def raw_field(rows: Tensor, space: Any) -> Tensor:
    """Return rows of one field, which the core gives one-hot or scaled to 0..1, with the values that the env gave."""
    return (rows * 255.0).round() if is_image(space) else _undo_one_hot(rows, space)


def _undo_one_hot(part: Tensor, space: Any) -> Tensor:
    """Return rows of a discrete field as the values that its space holds. Other fields are left as they are."""
    if not is_one_hot(space):
        return part
    counts, starts = choices(space)
    entries = []
    for one_hot, start in zip(part.split(counts.tolist(), dim=1), starts.tolist(), strict=True):
        entries.append(one_hot.argmax(dim=1) + start)
    return torch.stack(entries, dim=1).reshape(-1, *(space.shape or ()))


def custom_model_of(core: NetworkPolicy) -> TorchModelV2 | None:
    """Return the ModelV2 that a policy's network runs, or None if the network is one of the core's own."""
    network = torch_network_of(core)
    if network is not None and isinstance(network.module, ModelModule):
        return network.module.model
    return None
