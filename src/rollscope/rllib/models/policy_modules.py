"""Policies as the new API stack sees them: as RLModules."""

from collections.abc import Iterator, Mapping
from typing import Any

from rollscope.policies.kinds import restore_policy
from rollscope.policies.q_values import QPolicy, dueling_q
from rollscope.rllib.data.preprocessing import map_leaves, to_numpy
from rollscope.rllib.data.unsupported import Partial, lacking_member, refuse
from rollscope.rllib.models.fixed_module import ModulePolicy
from rollscope.rllib.models.learned_policy import LearnedPolicy
from rollscope.rllib.models.module_maker import ModuleMaker
from rollscope.rllib.models.rl_module import RLModule
from rollscope.rllib.names import load

# Torch's methods. The first are the model's own, and the others change nothing here.
_MODEL_METHODS = ("parameters", "named_parameters", "state_dict", "load_state_dict")
_IGNORED_METHODS = ("eval", "train", "to")


def module_of(policies: Mapping[str, Any], module_id: str) -> RLModule:
    """Return a policy's module: the program's own object if it has one, and otherwise a view of the policy."""
    # The lookup raises a KeyError that says why there is no such policy.
    policy = policies[module_id]
    if isinstance(policy, ModulePolicy):
        return policy.rl_module
    if isinstance(policy, LearnedPolicy) and isinstance(policy.core.config.module, ModuleMaker):
        return load(".models.module_adapter:adapter_of")(policy.core).rl_module
    return PolicyModule(policies, module_id)


class PolicyModule(RLModule):
    """A policy's network, with tensors in and out. No gradients flow through it."""

    _sealed = True
    framework = "torch"

    def __init__(self, policies: Mapping[str, Any], module_id: str) -> None:
        self._policies = policies
        self._id = module_id

    @property
    def _policy(self) -> LearnedPolicy:
        return self._policies[self._id]

    @property
    def observation_space(self) -> Any:
        """The env's own observation space, not flattened."""
        return self._policy.preprocessor.original

    @property
    def action_space(self) -> Any:
        """The policy's action space."""
        return self._policy.action_space

    @property
    def policy_config(self) -> Mapping[str, Any]:
        """The settings of the policy that it shows."""
        return self._policy.config

    @property
    def module_id(self) -> str:
        """That policy's id."""
        return self._id

    @property
    def model_config(self) -> dict[str, Any]:  # type: ignore[override]
        """The model settings, from both places where a config keeps them."""
        return self._policy.config["model"] | self._policy.config["model_config"]

    def _forward(self, batch: Mapping[str, Any], **_: Any) -> dict[str, Any]:
        import torch

        outputs = self._forward_stateful(batch) if self.is_stateful() else self._forward_stateless(batch)
        return map_leaves(torch.from_numpy, outputs)

    def _forward_stateless(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        obs = batch["obs"]
        axes = self._leading_axes(obs)
        if len(axes) > 1:
            rows = map_leaves(lambda leaf: leaf.reshape(-1, *leaf.shape[len(axes) :]), obs)
            outputs = self._forward_stateless({"obs": rows})
            return {name: output.reshape(*axes, *output.shape[1:]) for name, output in outputs.items()}
        dist_inputs, values, _ = self._policy.forward(obs, None, batch.get("prev_actions"), batch.get("prev_rewards"))
        if isinstance(self._policy.core, QPolicy):
            q_values = dueling_q(dist_inputs, values)
            return {"actions": q_values.argmax(axis=1), "qf_preds": q_values}
        return {"action_dist_inputs": dist_inputs, "vf_preds": values}

    def _forward_stateful(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        """Run one step. A stateful module's inputs and outputs have a time axis, here of length 1."""
        obs = batch["obs"]
        fields = obs.values() if isinstance(obs, Mapping) else [obs]
        if any(field.shape[1] != 1 for field in fields):
            refuse("several time steps in one forward pass", "Pass observations of shape [batch, 1, ...].")
        rows = map_leaves(lambda leaf: leaf[:, 0], obs)
        state = state_as_list(batch.get("state_in") or {})
        dist_inputs, values, next_state = self._policy.forward(
            rows, state, batch.get("prev_actions"), batch.get("prev_rewards")
        )
        return {
            "action_dist_inputs": dist_inputs[:, None],
            "vf_preds": values[:, None],
            "state_out": state_as_dict(next_state),
        }

    def _leading_axes(self, obs: Any) -> tuple[int, ...]:
        """Return the axes of a batch that come before those of one observation."""
        preprocessor = self._policy.preprocessor
        own_shape = preprocessor.shape
        if isinstance(obs, Mapping | tuple):
            field = preprocessor.codec.fields[0]
            own_shape = field.space.shape
            for key in field.path:
                obs = obs[key]
        shape = tuple(getattr(obs, "shape", ()))
        count = len(shape) - len(own_shape)
        return shape[:count] if count > 0 and shape[count:] == own_shape else ()

    def forward_inference(self, batch: Mapping[str, Any], **_: Any) -> dict[str, Any]:
        """Return `action_dist_inputs` for `batch["obs"]`, and for a recurrent module `state_out`."""
        return self._forward(batch)

    __call__ = forward = forward_exploration = forward_train = forward_inference

    def compute_values(self, batch: Mapping[str, Any], embeddings: Any = None) -> Any:
        """Return the value of each observation."""
        return self._forward(batch)["vf_preds"]

    def get_inference_action_dist_cls(self) -> Any:
        """Return the class whose `from_logits` makes the action distribution."""
        return self._policy.dist_class

    get_exploration_action_dist_cls = get_train_action_dist_cls = get_inference_action_dist_cls
    action_dist_cls = property(get_inference_action_dist_cls)

    def __deepcopy__(self, memo: Any) -> "PolicyModule":
        policy = self._policy
        twin = type(policy)(restore_policy(policy.core.snapshot()), policy.config)
        return PolicyModule({self._id: twin}, self._id)

    def get_initial_state(self) -> dict[str, Any]:
        """Return the state at the start of an episode."""
        if not self.is_stateful():
            return {}
        import torch

        return state_as_dict([torch.from_numpy(part) for part in self._policy.get_initial_state()])

    def is_stateful(self) -> bool:
        """Say whether the module is recurrent."""
        return self._policy.is_recurrent()

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Return a copy of the weights."""
        return self._policy.get_weights()

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Take what `get_state` returned."""
        self._policy.set_weights(map_leaves(to_numpy, state))

    def __getattr__(self, name: str) -> Any:
        if name in _MODEL_METHODS:
            return getattr(self._policy.model, name)
        if name in _IGNORED_METHODS:
            return lambda *args: self
        raise lacking_member(self, name, "A module offers the forward methods, its parameters and get_state.")


def state_as_dict(parts: list[Any]) -> dict[str, Any]:
    """Return the parts of a recurrent state under the new stack's names: an LSTM's, two LSTMs', or else numbers."""
    if len(parts) == 2:
        hidden, cell = parts
        return {"h": hidden, "c": cell}
    if len(parts) == 4:
        return {"actor": state_as_dict(parts[:2]), "critic": state_as_dict(parts[2:])}
    return {str(index): part for index, part in enumerate(parts)}


def state_as_list(state: Mapping[str, Any]) -> list[Any]:
    """Return the parts that `state_as_dict` was given, whatever order its keys have come to be in."""

    def position(key: str) -> tuple[bool, int, str]:
        # Sorting by length before text puts "9" before "10".
        return key not in ("actor", "h"), len(key), key

    parts = []
    for key in sorted(state, key=position):
        if isinstance(state[key], Mapping):
            parts += state_as_list(state[key])
        else:
            parts.append(state[key])
    return parts


class MultiRLModule(Mapping[str, RLModule], Partial):
    """Every module, by id."""

    def __init__(self, policies: Mapping[str, Any]) -> None:
        self._policies = policies

    def __getitem__(self, module_id: str) -> RLModule:
        return module_of(self._policies, module_id)

    def __iter__(self) -> Iterator[str]:
        return iter(self._policies)

    def __len__(self) -> int:
        return len(self._policies)

    def forward_inference(self, batch: Mapping[str, Any], **_: Any) -> dict[str, Any]:
        """Run each module on its own batch."""
        return {name: self[name].forward_inference(own_batch) for name, own_batch in batch.items()}

    forward_exploration = forward_inference

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Return a copy of each module's weights."""
        return {name: module.get_state() for name, module in self.items()}

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Take what `get_state` returned, or a part of it."""
        for name, weights in state.items():
            self[name].set_state(weights)

    from_checkpoint = staticmethod(RLModule.from_checkpoint)
