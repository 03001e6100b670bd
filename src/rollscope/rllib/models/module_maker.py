"""How a program's own RLModule is built, by each worker and from a checkpoint."""

from dataclasses import dataclass
from typing import Any

from rollscope.rllib.models.module_inputs import space_for_module
from rollscope.rllib.models.rl_module import RLModule, RLModuleConfig
from rollscope.spaces import Spaces
from rollscope.utils.imports import parameters


@dataclass(frozen=True)
class ModuleMaker:
    """The core's `model.module` setting for an RLModule."""

    module_class: Any
    model_config: dict[str, Any]
    catalog_class: Any
    flattens: bool

    def __call__(self, observation_space: Any, action_space: Any) -> Any:
        from rollscope.rllib.models.module_adapter import ModuleAdapter

        spaces = Spaces(observation_space, action_space)
        return ModuleAdapter(self.build(spaces), spaces, flattens=self.flattens)

    def build(self, spaces: Spaces) -> RLModule:
        """Return a new module for a policy with these spaces."""
        observation_space = space_for_module(spaces.observation, flattens=self.flattens)
        settings = dict(self.model_config)
        named = parameters(self.module_class.__init__)
        has_keywords = "observation_space" in named or any(each.kind is each.VAR_KEYWORD for each in named.values())
        wants_config = "config" in named and named["config"].default is named["config"].empty
        module: RLModule
        if wants_config or not has_keywords:
            module = self.module_class(RLModuleConfig(observation_space, spaces.action, settings, self.catalog_class))
        else:
            module = self.module_class(
                observation_space=observation_space,
                action_space=spaces.action,
                inference_only=False,
                model_config=settings,
                catalog_class=self.catalog_class,
            )
        module.policy_spaces = spaces
        return module
