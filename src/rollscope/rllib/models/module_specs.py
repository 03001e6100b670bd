"""The new API stack's settings for its modules."""

import copy
from collections.abc import Mapping
from typing import Any

from rollscope.errors import ConfigError, brief
from rollscope.rllib.data.model_keys import MODEL_DEFAULTS, MODEL_RENAMED
from rollscope.rllib.data.specs import Described
from rollscope.rllib.data.unsupported import Lacking, Partial, describe, is_ours, is_stand_in, lacking_member, refuse
from rollscope.rllib.models.module_maker import ModuleMaker
from rollscope.rllib.models.rl_module import RLModule
from rollscope.rllib.names import load
from rollscope.spaces import Spaces

# RLlib's own modules and catalogs, whose work the core does.
_STOCK_MODULES = (
    *("DefaultPPOTorchRLModule", "PPOTorchRLModule", "ActionMaskingTorchRLModule", "RandomRLModule"),
    *("DefaultDQNTorchRLModule", "DefaultSACTorchRLModule"),
)
_STOCK_CATALOGS = ("PPOCatalog", "DQNCatalog", "SACCatalog")


def is_stock(kind: Any, *names: str) -> bool:
    """Say whether a class is one that RLlib ships under one of these names, and not a program's own."""
    if not isinstance(kind, type) or kind.__name__ not in names:
        return False
    return is_stand_in(kind) or is_ours(kind) or kind.__module__.startswith("ray.rllib.")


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


class RLModuleSpec(Described, Partial):
    """One module's class, spaces and settings."""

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

    def completed_by(self, default: "RLModuleSpec") -> "RLModuleSpec":
        """Return this spec with what it leaves out taken from a config's default."""
        spec = copy.copy(self)
        for name, value in vars(default).items():
            if getattr(spec, name, None) is None:
                setattr(spec, name, value)
        return spec

    @classmethod
    def from_module(cls, module: Any) -> "RLModuleSpec":
        """Return a spec that builds another module like this one, with weights of its own."""
        if not is_ours(type(module)) or module.policy_spaces is not None:
            observation, action = module.policy_spaces or (module.observation_space, module.action_space)
            settings = {"model_config": module.model_config, "catalog_class": module.catalog_class}
            return cls(type(module), observation, action, **settings)
        given = spec_for(module.policy_config["rl_module_spec"], module.module_id)
        settings = dict(module.policy_config["model_config"])
        return cls(given.module_class, module.observation_space, module.action_space, model_config=settings)

    def has_own_code(self) -> bool:
        """Say whether its class or its catalog is the program's own. Refuses one that derives from what is lacking."""
        is_own = False
        for kind, stock_names in ((self.module_class, _STOCK_MODULES), (self.catalog_class, _STOCK_CATALOGS)):
            if kind is None or is_stock(kind, *stock_names):
                continue
            if not isinstance(kind, type) or issubclass(kind, Lacking):
                refuse(f"the RLModule class {describe(kind)}" if kind is self.module_class else describe(kind))
            is_own = True
        kind = self.module_class
        if kind is not None and not is_stand_in(kind) and not issubclass(kind, RLModule):
            raise ConfigError(f"module_class is {kind.__name__}, which should derive from RLModule.")
        return is_own

    def maker(self, model_config: Mapping[str, Any], *, flattens: bool = False) -> ModuleMaker:
        """Return what builds the module as an object, and not as one of the core's networks."""
        module_class = self.module_class
        if module_class is None or is_stand_in(module_class):
            if not (module_class is None or "PPO" in module_class.__name__):
                refuse(f"building {module_class.__name__} outside an algorithm, or with a Learner of your own")
            module_class = load(".models.torch_rl_module:DefaultPPOTorchRLModule")
        catalog_class = None if is_stand_in(self.catalog_class) else self.catalog_class
        return ModuleMaker(module_class, dict(model_config), catalog_class, flattens)

    def build(self) -> RLModule:
        """Return a new module by itself, as for pre-training or for a test."""
        self.has_own_code()
        module = self.maker(self.model_config or {}).build(Spaces(self.observation_space, self.action_space))
        if self.load_state_path:
            module.restore_from_path(self.load_state_path)
        return module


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
