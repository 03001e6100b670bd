"""A ModelV2 as the core's torch module, and the core's networks as a ModelV2."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import gymnasium
import numpy as np
import torch
from torch import Tensor, nn

from rollscope.errors import ConfigError
from rollscope.networks.mlp import MLP
from rollscope.networks.torch.mlp import TorchMLP
from rollscope.policies.network import NetworkPolicy
from rollscope.rllib.data.actions import flat_actions, nested_actions
from rollscope.rllib.data.preprocessing import Preprocessor, map_leaves, to_numpy, unbatch
from rollscope.rllib.data.unsupported import refuse
from rollscope.rllib.models.core_networks import torch_network_of
from rollscope.rllib.models.initializers import initialize
from rollscope.rllib.models.model_v2 import (
    FullyConnectedNetwork,
    InputDict,
    LSTMWrapper,
    ModelV2,
    RecurrentNetwork,
    TorchModelV2,
    VisionNetwork,
    leaves_of,
)
from rollscope.spaces import choices, is_image, is_one_hot, leaves, nest
from rollscope.utils.imports import parameters

# RLlib's names for the columns that an auxiliary loss gets.
_COLUMNS = {"terminated": "terminateds", "truncated": "truncateds", "log_probs": "action_logp", "values": "vf_preds"}


def build_model(obs_space: Any, action_space: Any, num_outputs: int, settings: dict[str, Any], name: str) -> Any:
    """Return the user's model, or the stock one for the space, inside an LSTM if the settings ask for one."""
    pictures = any(len(leaf.shape) == 3 for _, leaf in leaves(Preprocessor(obs_space).original))
    kind = settings["custom_model"] or (VisionNetwork if pictures else FullyConnectedNetwork)
    if not (isinstance(kind, type) and issubclass(kind, ModelV2)):
        raise ConfigError(f"custom_model is {kind!r}, which should be a subclass of TorchModelV2 and nn.Module.")
    named = parameters(kind.__init__)
    takes_all = any(each.kind is each.VAR_KEYWORD for each in named.values())
    own = {key: value for key, value in settings["custom_model_config"].items() if takes_all or key in named}
    wraps = settings["use_lstm"] and kind.get_initial_state is ModelV2.get_initial_state
    if wraps and not issubclass(kind, nn.Module):
        kind = _as_module(kind)
    arguments = obs_space, action_space, None if wraps else num_outputs, settings, name
    try:
        model = kind(*arguments, **own)
    except TypeError as error:
        # Many models pass their **kwargs on to a base class that takes none, and read model_config instead.
        if not any(f"unexpected keyword argument {key!r}" in str(error) for key in own):
            raise
        model = kind(*arguments)
    return LSTMWrapper(model, num_outputs) if wraps else model


def _as_module(kind: Any) -> Any:
    """RLlib lets a model leave out `nn.Module` where its LSTM brings that base."""

    def construct(model: Any, *args: Any, **options: Any) -> None:
        nn.Module.__init__(model)
        kind.__init__(model, *args, **options)

    return type(kind.__name__, (kind, nn.Module), {"__init__": construct})


class ModelModule(nn.Module):
    """Gives a ModelV2 its observations as RLlib does: flat rows, with pictures from 0 to 255."""

    def __init__(self, observation_space: Any, action_space: Any, outputs: int, settings: dict[str, Any]) -> None:
        super().__init__()
        self._preprocessor = Preprocessor(observation_space)
        self._raw = settings["_disable_preprocessor_api"]
        space = observation_space if self._raw else self._preprocessor.observation_space
        self.model = build_model(space, action_space, outputs, settings, "default_model")
        if "_initializers" in settings:
            initialize(self.model, settings["_initializers"])
        self._log_std_limit = settings.get("_log_std_limit") if isinstance(action_space, gymnasium.spaces.Box) else None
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

    def _rows(self, obs: Any, leading: int) -> Any:
        fields = self._preprocessor.codec.fields
        parts = [part.flatten(0, leading - 1) for part in leaves_of(obs)]
        parts = [
            (part * 255.0).round() if is_image(field.space) else part for part, field in zip(parts, fields, strict=True)
        ]
        if self._raw:
            return nest(self._preprocessor.original, map(_undo_one_hot, parts, (field.space for field in fields)))
        return parts[0] if self._preprocessor.is_box else torch.cat([part.flatten(1) for part in parts], dim=1)

    def _previous_actions(self, rows: Tensor) -> Tensor:
        """Return actions as a batch holds them: in their space's shape, or flat if it is nested."""
        space = self._action_space
        if isinstance(space, gymnasium.spaces.Dict | gymnasium.spaces.Tuple):
            return rows
        return _undo_one_hot(rows, space).reshape(-1, *space.shape)

    def forward(
        self, obs: Any, state: Sequence[Tensor] | None = None, previous_action: Any = None, previous_reward: Any = None
    ) -> tuple[Any, ...]:
        shape = leaves_of(obs)[0].shape[: 1 if state is None else 2]
        self._inputs = InputDict(obs=self._rows(obs, len(shape)), is_training=self.training)
        if previous_action is not None:
            self._inputs["prev_actions"] = self._previous_actions(previous_action.flatten(0, -2))
            self._inputs["prev_rewards"] = previous_reward.flatten()
        seq_lens = None if state is None else torch.full(shape[:1], shape[1])
        outputs, after = self.model(self._inputs, list(state or ()), seq_lens)
        if self._log_std_limit is not None:
            mean, log_std = outputs.chunk(2, dim=-1)
            outputs = torch.cat([mean, log_std.clamp(-self._log_std_limit, self._log_std_limit)], dim=-1)
        answer = outputs.reshape(*shape, -1), self.model.value_function()
        return answer if state is None else (*answer, after)

    def _loss_inputs(self, batch: dict[str, Any]) -> InputDict:
        leading = batch["rewards"].ndim
        space = self._action_space
        inputs = InputDict(self._inputs, new_obs=self._rows(batch.pop("next_obs"), leading))
        inputs.update({_COLUMNS.get(name, name): each.flatten(0, leading - 1) for name, each in batch.items()})
        if is_one_hot(space):
            inputs["actions"] = inputs["actions"].long() + inputs["actions"].new_tensor(choices(space)[1]).long()
        if space.shape is not None:
            inputs["actions"] = inputs["actions"].reshape(-1, *space.shape)
        inputs["dones"] = inputs["terminateds"] | inputs["truncateds"]
        return inputs

    def _custom_loss(self, batch: dict[str, Any]) -> Tensor:
        # PPO's own loss is worked out in NumPy, so a zero stands for it here.
        stand_in = torch.zeros((), requires_grad=True)
        losses = self.model.custom_loss([stand_in], self._loss_inputs(batch))
        total = torch.stack([each.mean() for each in leaves_of(losses)]).sum()
        if not self._loss_checked:
            (slope,) = torch.autograd.grad(total, stand_in, retain_graph=True, allow_unused=True)
            if slope is None or float(slope) != 1.0:
                refuse("a custom_loss that scales or drops the policy loss", "Return policy_loss plus your own terms.")
            self._loss_checked = True
        return total


def _undo_one_hot(part: Tensor, space: Any) -> Tensor:
    if not is_one_hot(space):
        return part
    counts, starts = choices(space)
    picked = [
        each.argmax(1) + start for each, start in zip(part.split(counts.tolist(), 1), starts.tolist(), strict=True)
    ]
    return torch.stack(picked, dim=1).reshape(-1, *(space.shape or ()))


class PolicyView(Protocol):
    """What `BuiltInModel` needs of the policy whose `model` it is."""

    core: NetworkPolicy
    config: Any
    observation_space: Any
    action_space: Any

    def get_initial_state(self) -> list[Any]: ...

    def is_recurrent(self) -> bool: ...

    def forward(self, obs_batch: Any, states: Any) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]: ...


class BuiltInModel(RecurrentNetwork, nn.Module):
    """One of the core's own networks. Its parameters share their memory and their names with the policy's weights.

    Gradients flow through an MLP, but not through an LSTM or a CNN.
    """

    _values: Any

    def __init__(self, policy: PolicyView) -> None:
        nn.Module.__init__(self)
        outputs = policy.core.distribution.input_size
        super().__init__(
            policy.observation_space, policy.action_space, outputs, policy.config["model"], "default_model"
        )
        self._policy = policy
        module = _module_of(policy.core)
        for name, layer in module.named_children():
            self.add_module(name, layer)
        for name, parameter in module.named_parameters(recurse=False):
            self.register_parameter(name, parameter)
        # The method is kept and not the module, which torch would list as one more layer.
        self._run_mlp = module.forward if isinstance(module, TorchMLP) else None

    def get_initial_state(self) -> list[Any]:
        return [torch.from_numpy(part) for part in self._policy.get_initial_state()]

    def forward(self, input_dict: Any, state: list[Tensor], seq_lens: Any) -> tuple[Tensor, list[Tensor]]:
        if self._policy.is_recurrent():
            return super().forward(input_dict, state, seq_lens)
        if self._run_mlp is not None:
            obs = torch.as_tensor(input_dict["obs_flat"], dtype=torch.float32)
            dist_inputs, self._values = self._run_mlp(obs.reshape(-1, self._policy.core.observations.size))
            return dist_inputs, []
        inputs, self._values, _ = self._policy.forward(self._shaped(input_dict["obs_flat"]), None)
        return torch.from_numpy(inputs), []

    def _shaped(self, rows: Any) -> np.ndarray:
        return to_numpy(rows).reshape(-1, *self.obs_space.shape)

    def forward_rnn(self, inputs: Any, state: list[Tensor], seq_lens: Any) -> tuple[Tensor, list[Tensor]]:
        steps = []
        memory = list(map(to_numpy, state))
        for step in range(inputs.shape[1]):
            *outputs, memory = self._policy.forward(self._shaped(inputs[:, step]), memory)
            steps.append(outputs)
        logits, self._values = (np.stack(each, axis=1) for each in zip(*steps, strict=True))
        return torch.from_numpy(logits), [torch.from_numpy(part) for part in memory]

    def value_function(self) -> Tensor:
        return torch.as_tensor(self._values).reshape(-1)


def _module_of(core: NetworkPolicy) -> nn.Module:
    """Return a torch module that shares its parameters with one of the core's networks."""
    torch_network = torch_network_of(core)
    if torch_network is not None:
        return torch_network.module
    assert isinstance(core.network, MLP)
    return TorchMLP(core.network, core.normalizer)


def custom_model_of(core: NetworkPolicy) -> TorchModelV2 | None:
    """Return the ModelV2 that a policy's network runs, or None if the network is one of the core's own."""
    network = torch_network_of(core)
    if network is not None and isinstance(network.module, ModelModule):
        return network.module.model
    return None


def model_of(policy: PolicyView) -> TorchModelV2:
    """Return a policy's `model`."""
    model = custom_model_of(policy.core)
    return BuiltInModel(policy) if model is None else model


class _Distribution:
    """A policy's action distribution, with tensors in and out."""

    _core: NetworkPolicy

    def __init__(self, inputs: Any, model: Any = None, *, greedy: bool = False) -> None:
        self.inputs = inputs
        self._greedy = greedy
        self._rows = to_numpy(inputs).reshape(-1, self._core.distribution.input_size)

    @classmethod
    def from_logits(cls, logits: Any) -> "_Distribution":
        return cls(logits)

    def to_deterministic(self) -> "_Distribution":
        return type(self)(self.inputs, greedy=True)

    def deterministic_sample(self) -> Any:
        return self.to_deterministic().sample()

    def _tensor(self, rows: np.ndarray) -> Tensor:
        return torch.from_numpy(rows.reshape((*self.inputs.shape[:-1], *rows.shape[1:])))

    def sample(self) -> Any:
        distribution = self._core.distribution
        rng = np.random.default_rng(int(torch.randint(2**31, ())))
        sampled = distribution.sample(self._rows, None if self._greedy else distribution.noise(rng, len(self._rows)))
        return map_leaves(self._tensor, nested_actions(self._core, sampled))

    def logp(self, actions: Any) -> Tensor:
        flat = flat_actions(self._core, unbatch(actions) if self.inputs.ndim > 1 else [actions])
        return self._tensor(self._core.distribution.terms(self._rows, flat).log_prob)

    def entropy(self) -> Tensor:
        distribution = self._core.distribution
        return self._tensor(distribution.terms(self._rows, distribution.sample(self._rows, None)).entropy())


def distribution_class(core: NetworkPolicy) -> type:
    """Return the distribution class of one policy."""
    return type("ActionDistribution", (_Distribution,), {"_core": core})
