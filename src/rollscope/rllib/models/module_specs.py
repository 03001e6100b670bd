"""The new API stack's settings for its default modules."""

import copy
from collections.abc import Mapping
from typing import Any

from rollscope.errors import ConfigError, brief
from rollscope.rllib.data.model_keys import MODEL_DEFAULTS, MODEL_RENAMED
from rollscope.rllib.data.specs import Described
from rollscope.rllib.data.unsupported import Partial, describe, lacking_member, refuse, stands_for

_DEFAULT_MODULES = ("DefaultPPOTorchRLModule", "PPOTorchRLModule", "ActionMaskingTorchRLModule", "RandomRLModule")


class DefaultModelConfig(dict[str, Any]):
    """The default module's settings. As in RLlib, it shares the value's layers unless told otherwise."""

    def __init__(self, **settings: Any) -> None:
        super().__init__({"vf_share_layers": True, **settings})

    def __getattr__(self, name: str) -> Any:
        old_name = MODEL_RENAMED.get(name, name)
        if name not in self and old_name not in MODEL_DEFAULTS and "_initializer" not in name:
            raise lacking_member(self, name)
        return self.get(name, MODEL_DEFAULTS.get(old_name))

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
