"""The new API stack's specs for default modules, and a policy seen as an `RLModule`."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

from rollscope.errors import ConfigError, brief
from rollscope.policies.kinds import restore_policy
from rollscope.rllib.data.model_keys import MODEL_DEFAULTS, MODEL_RENAMED
from rollscope.rllib.data.preprocessing import map_leaves, to_numpy
from rollscope.rllib.data.specs import Described
from rollscope.rllib.data.unsupported import Partial, describe, lacking_member, refuse, stands_for
from rollscope.rllib.models.policy import LearnedPolicy

_DEFAULT_MODULES = ("DefaultPPOTorchRLModule", "PPOTorchRLModule", "ActionMaskingTorchRLModule", "RandomRLModule")


class DefaultModelConfig(dict[str, Any]):
    """The default module's settings. As in RLlib, it shares the value's layers unless told otherwise."""

    def __init__(self, **settings: Any) -> None:
        super().__init__({"vf_share_layers": True, **settings})

    def __getattr__(self, name: str) -> Any:
        former = MODEL_RENAMED.get(name, name)
        if name not in self and former not in MODEL_DEFAULTS and "_initializer" not in name:
            raise lacking_member(self, name)
        return self.get(name, MODEL_DEFAULTS.get(former))

    __setattr__ = dict.__setitem__


def _refuse_own_class(module_class: Any, origin: str = "") -> None:
    if module_class is not None and not stands_for(module_class, *_DEFAULT_MODULES):
        refuse(f"the RLModule class {describe(module_class)}{origin}")


class RLModuleSpec(Described, Partial):
    """One module's spaces and settings. Its class must be PPO's default one."""

    def __init__(
        self,
        module_class: Any = None,
        observation_space: Any = None,
        action_space: Any = None,
        *,
        model_config: Any = None,
        model_config_dict: Any = None,
        catalog_class: Any = None,
        load_state_path: Any = None,
        inference_only: bool = False,
        learner_only: bool = False,
    ) -> None:
        if learner_only:
            refuse("RLModuleSpec(learner_only=True)", "Only a Learner of your own could use it, so leave it out.")
        self.module_class = module_class
        self.catalog_class = catalog_class
        self.load_state_path = load_state_path
        self.observation_space = observation_space
        self.action_space = action_space
        self.model_config = model_config or model_config_dict

    def completed_by(self, default: "RLModuleSpec", source: str) -> "RLModuleSpec":
        """Return this spec with what it leaves out taken from a config's default, which `source` names."""
        spec = copy.copy(self)
        for name, value in vars(default).items():
            if getattr(spec, name, None) is None:
                setattr(spec, name, value)
        if self.module_class is None:
            _refuse_own_class(spec.module_class, f" (from {source})")
        return spec

    def settings(self) -> dict[str, Any]:
        """Return the model settings, and refuse what the default module cannot do."""
        _refuse_own_class(self.module_class)
        if self.catalog_class is not None and not stands_for(self.catalog_class, "PPOCatalog"):
            refuse(f"the catalog class {describe(self.catalog_class)}")
        if self.load_state_path:
            refuse("load_state_path", "Build the algorithm, then call restore_from_path(path, component=...).")
        return dict(self.model_config or {})


class MultiRLModuleSpec(Described, Partial):
    """A spec for each module id, or one for all."""

    def __init__(self, *, rl_module_specs: Any = None, module_specs: Any = None, **others: Any) -> None:
        self.rl_module_specs = rl_module_specs or module_specs or {}
        for name, value in others.items():
            if value:
                refuse(f"MultiRLModuleSpec({name}=...)")


def spec_for(given: Any, module_id: str) -> RLModuleSpec:
    """Return one module's entry in the `rl_module_spec` setting."""
    given = getattr(given, "rl_module_specs", given)
    spec = given.get(module_id) if isinstance(given, Mapping) else given
    if not isinstance(spec, RLModuleSpec | None):
        raise ConfigError(f"rl_module_spec should be an RLModuleSpec or a MultiRLModuleSpec, but holds {brief(spec)}.")
    return spec or RLModuleSpec()


class RLModule(Partial):
    """A policy's network, with tensors in and out. No gradients flow through it."""

    _sealed = True

    def __init__(self, policies: Any = None, module_id: str = "", **_: Any) -> None:
        if type(self) is not RLModule:
            refuse(f"the RLModule class {type(self).__name__}")
        self._policies = policies
        self._id = module_id

    @property
    def _policy(self) -> LearnedPolicy:
        return self._policies[self._id]

    observation_space = property(lambda self: self._policy.preprocessor.original)
    action_space = property(lambda self: self._policy.action_space)
    model_config = property(lambda self: self._policy.config["model"] | self._policy.config["model_config"])

    def _forward(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        import torch

        obs = batch["obs"]
        state = batch.get("state_in")
        if self.is_stateful():
            # Stateful modules take a time axis, here of one step.
            if any(each.shape[1] != 1 for each in (obs.values() if isinstance(obs, Mapping) else [obs])):
                refuse("several time steps in one forward pass", "Pass observations of shape [batch, 1, ...].")
            obs = map_leaves(lambda leaf: leaf[:, 0], obs)
        elif len(axes := self._leading_axes(obs)) > 1:
            rows = map_leaves(lambda leaf: leaf.reshape(-1, *leaf.shape[len(axes) :]), obs)
            return map_leaves(lambda each: each.reshape(*axes, *each.shape[1:]), self._forward({"obs": rows}))
        previous = [batch.get(name) for name in ("prev_actions", "prev_rewards")]
        inputs, values, after = self._policy.forward(obs, _parts(state) if state else None, *previous)
        if not after:
            return map_leaves(torch.from_numpy, {"action_dist_inputs": inputs, "vf_preds": values})
        outputs = {"action_dist_inputs": inputs[:, None], "vf_preds": values[:, None], "state_out": _named(after)}
        return map_leaves(torch.from_numpy, outputs)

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

    def __deepcopy__(self, memo: Any) -> "RLModule":
        policy = self._policy
        twin = type(policy)(restore_policy(policy.core.snapshot()), policy.config)
        return RLModule({self._id: twin}, self._id)

    def get_initial_state(self) -> dict[str, Any]:
        """Return the state at the start of an episode."""
        if not self.is_stateful():
            return {}
        import torch

        return _named(list(map(torch.from_numpy, self._policy.get_initial_state())))

    def is_stateful(self) -> bool:
        """Say whether the module is recurrent."""
        return self._policy.is_recurrent()

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Return a copy of the weights."""
        return self._policy.get_weights()

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Take what `get_state` returned."""
        self._policy.set_weights(map_leaves(to_numpy, state))

    def unwrapped(self) -> "RLModule":
        """Return this module."""
        return self

    def __getattr__(self, name: str) -> Any:
        if name not in ("parameters", "named_parameters", "state_dict", "load_state_dict", "eval", "train", "to"):
            raise lacking_member(self, name, "A module offers the forward methods, its parameters and get_state.")
        method = getattr(self._policy.model, name)
        return (lambda *args: self) if name in ("eval", "train", "to") else method

    @staticmethod
    def from_checkpoint(path: Any) -> Any:
        """Return the module at `<checkpoint>/learner_group/learner/rl_module/<id>`, or without the id all of them."""
        from rollscope.rllib.algorithm.loading import load_policies

        policies, named = load_policies(path)
        return RLModule(policies, named) if named else MultiRLModule(policies)


def _named(parts: list[Any]) -> dict[str, Any]:
    if len(parts) == 4:
        return {"actor": _named(parts[:2]), "critic": _named(parts[2:])}
    return dict(zip(("h", "c") if len(parts) == 2 else map(str, range(len(parts))), parts, strict=True))


def _parts(state: Mapping[str, Any]) -> list[Any]:
    """Undo `_named`, whatever order the keys have come to be in."""
    order = sorted(state, key=lambda key: (key not in ("actor", "h"), len(key), key))
    return [part for key in order for part in (_parts(state[key]) if isinstance(state[key], Mapping) else [state[key]])]


class MultiRLModule(Mapping[str, RLModule], Partial):
    """Every module, by id."""

    def __init__(self, policies: Mapping[str, Any]) -> None:
        self._policies = policies

    def __getitem__(self, module_id: str) -> RLModule:
        self._policies[module_id]
        return RLModule(self._policies, module_id)

    def __iter__(self) -> Iterator[str]:
        return iter(self._policies)

    def __len__(self) -> int:
        return len(self._policies)

    def forward_inference(self, batch: Mapping[str, Any], **_: Any) -> dict[str, Any]:
        """Run each module on its own batch."""
        return {name: self[name].forward_inference(each) for name, each in batch.items()}

    forward_exploration = forward_inference

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Return a copy of each module's weights."""
        return {name: module.get_state() for name, module in self.items()}

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Take what `get_state` returned, or a part of it."""
        for name, each in state.items():
            self[name].set_state(each)

    from_checkpoint = staticmethod(RLModule.from_checkpoint)
