"""`RLModule`: the base of a program's own modules. By itself it serves fixed ones, which need no torch."""

import functools
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from gymnasium import spaces as gym

from rollscope.rllib.data.space_utils import get_base_struct_from_space
from rollscope.rllib.data.unsupported import Partial, refuse
from rollscope.rllib.names import load
from rollscope.spaces import Spaces


class RLModule(Partial):
    """Subclass it and define `_forward`, returning `actions`, for a module that acts but does not learn."""

    _shown_as = "RLModule"
    framework: str | None = None
    # Those of the policy that it is part of. Its own may differ, as after flattening.
    policy_spaces: Spaces | None = None
    _default_catalog_class: Any = None

    def __init__(
        self,
        config: Any = None,
        *,
        observation_space: Any = None,
        action_space: Any = None,
        inference_only: bool | None = None,
        learner_only: bool = False,
        model_config: Any = None,
        catalog_class: Any = None,
        **_: Any,
    ) -> None:
        """Take the spaces and the settings, and call `setup`. Releases until 2.37 passed them as one `config`."""
        if config is not None:
            observation_space = config.observation_space
            action_space = config.action_space
            model_config = config.model_config_dict
            catalog_class = config.catalog_class
        self.observation_space = observation_space
        self.action_space = action_space
        self.inference_only = bool(inference_only)
        self.learner_only = learner_only
        self.model_config = dict(model_config or {})
        self.catalog_class = catalog_class
        self.config = RLModuleConfig(observation_space, action_space, self.model_config, catalog_class)
        self.action_dist_cls: Any = None
        self.setup()

    @functools.cached_property
    def catalog(self) -> Any:
        """Builds the module's parts, for the spaces that it has when it first asks. None if it has no catalog class."""
        catalog_class = self.catalog_class or self._default_catalog_class
        return catalog_class and _build_catalog(catalog_class, self, self.model_config)

    def setup(self) -> None:
        """Build the module's parts."""

    def _forward(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        raise NotImplementedError(f"{type(self).__name__} must define _forward, or each of the three _forward_*.")

    def _forward_inference(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        return self._forward(batch, **kwargs)

    def _forward_exploration(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        return self._forward(batch, **kwargs)

    def _forward_train(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        return self._forward(batch, **kwargs)

    def forward_inference(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        """Return the outputs for acting without exploration."""
        return self._forward_inference(batch, **kwargs)

    def forward_exploration(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        """Return the outputs for acting while training."""
        return self._forward_exploration(batch, **kwargs)

    def forward_train(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        """Return the outputs for the loss."""
        return self._forward_train(batch, **kwargs)

    def get_initial_state(self) -> Any:
        """Return the recurrent state at the start of an episode."""
        return {}

    def is_stateful(self) -> bool:
        """Say whether the module is recurrent."""
        return bool(self.get_initial_state())

    def get_inference_action_dist_cls(self) -> Any:
        """Return the class whose `from_logits` makes the action distribution."""
        if self.action_dist_cls:
            return self.action_dist_cls
        if vars(self).get("catalog"):
            return self.catalog.get_action_dist_cls(framework="torch")
        return load(".models.action_distribution:distribution_class_for")(self.action_space)

    def get_exploration_action_dist_cls(self) -> Any:
        """Return the same for exploring."""
        return RLModule.get_inference_action_dist_cls(self)

    def get_train_action_dist_cls(self) -> Any:
        """Return the same for the loss."""
        return RLModule.get_inference_action_dist_cls(self)

    @property
    def action_space_struct(self) -> Any:
        """The action space as nested dicts and tuples."""
        return get_base_struct_from_space(self.action_space)

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Return what `set_state` takes."""
        return {}

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Take what `get_state` returned."""

    def unwrapped(self) -> "RLModule":
        """Return this module."""
        return self

    def restore_from_path(self, path: Any, **_: Any) -> None:
        """Take the weights of the module at a path in an algorithm's checkpoint."""
        self.set_state(RLModule.from_checkpoint(path).get_state())

    def save_to_path(self, *args: Any, **kwargs: Any) -> None:
        """Refuse: a checkpoint holds the whole algorithm."""
        refuse("RLModule.save_to_path", "Call algorithm.save(), or keep module.get_state() with torch.save.")

    @staticmethod
    def from_checkpoint(path: Any) -> Any:
        """Return the module at `<checkpoint>/learner_group/learner/rl_module/<id>`, or without the id all of them."""
        policies, id_in_path = load(".algorithm.loading:load_policies")(path)
        modules = load(".models.policy_modules:MultiRLModule")(policies)
        return modules[id_in_path] if id_in_path else modules


class RLModuleConfig(SimpleNamespace):
    """A module's spaces and settings, as `self.config` held them until RLlib 2.37."""

    def __init__(
        self,
        observation_space: gym.Space | None = None,
        action_space: gym.Space | None = None,
        model_config_dict: Any = None,
        catalog_class: Any = None,
        inference_only: bool = False,
    ) -> None:
        super().__init__(
            observation_space=observation_space,
            action_space=action_space,
            model_config_dict=model_config_dict,
            catalog_class=catalog_class,
            inference_only=inference_only,
        )

    def get_catalog(self) -> Any:
        """Return a new catalog for these spaces and settings."""
        catalog_class = self.catalog_class or load(".models.module_catalog:PPOCatalog")
        return _build_catalog(catalog_class, self, self.model_config_dict)


def _build_catalog(catalog_class: Any, owner: RLModule | RLModuleConfig, settings: Any) -> Any:
    return catalog_class(
        observation_space=owner.observation_space, action_space=owner.action_space, model_config_dict=settings or {}
    )


class ValueFunctionAPI:
    """Marks a module that has `compute_values`."""


class InferenceOnlyAPI:
    """Marks a module with parts that acting does not need. Here every copy keeps them."""


class TargetNetworkAPI:
    """Marks a module with target networks, which PPO does not use."""
