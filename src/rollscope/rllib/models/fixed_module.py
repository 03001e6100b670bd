"""A program's RLModule that only acts, as a hand-written policy."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from rollscope.errors import ConfigError
from rollscope.rllib.data.preprocessing import Preprocessor, map_leaves, to_numpy, unbatch
from rollscope.rllib.models.module_inputs import nested_like, rows_for_module, state_parts
from rollscope.rllib.models.module_maker import ModuleMaker
from rollscope.rllib.models.policy import Policy
from rollscope.rllib.names import load
from rollscope.spaces import Spaces


class ModulePolicy(Policy):
    """Asks a module for `actions`, or draws them from its `action_dist_inputs`."""

    def __init__(self, observation_space: Any, action_space: Any, config: Any, maker: ModuleMaker) -> None:
        super().__init__(observation_space, action_space, config)
        self._preprocessor = Preprocessor(observation_space)
        self._flattens = maker.flattens
        self.rl_module = maker.build(Spaces(self._preprocessor.original, action_space))
        self._example_state = self.rl_module.get_initial_state()

    def compute_actions(
        self, obs_batch: Any, state_batches: Any = None, explore: bool | None = None, **_: Any
    ) -> tuple[Any, Any, Any]:
        module = self.rl_module
        obs = rows_for_module(self._preprocessor, self._preprocessor.to_columns(obs_batch), flattens=self._flattens)
        batch = {"obs": obs}
        if state_batches:
            # A recurrent module takes sequences, here of one step each.
            batch["obs"] = map_leaves(lambda rows: rows[:, None], obs)
            batch["state_in"] = nested_like(self._example_state, iter(state_batches))
        # RLlib gives every module tensors. One that has no use for torch reads arrays just as well.
        if "torch" in sys.modules:
            batch = map_leaves(load("torch:as_tensor"), batch)

        outputs = module.forward_inference(batch) if explore is False else module.forward_exploration(batch)
        actions = self._actions_in(outputs, explore)
        if not state_batches:
            return unbatch(actions), [], {}
        next_state = [to_numpy(part) for part in state_parts(outputs["state_out"])]
        return unbatch(map_leaves(self._without_time_axis, actions)), next_state, {}

    def _actions_in(self, outputs: Mapping[str, Any], explore: bool | None) -> Any:
        if "actions" in outputs:
            return map_leaves(to_numpy, outputs["actions"])
        if "action_dist_inputs" not in outputs:
            raise ConfigError(f"{type(self.rl_module).__name__} should return actions or action_dist_inputs.")
        distribution = self.rl_module.get_exploration_action_dist_cls().from_logits(outputs["action_dist_inputs"])
        return map_leaves(to_numpy, (distribution.to_deterministic() if explore is False else distribution).sample())

    def _without_time_axis(self, actions: np.ndarray) -> np.ndarray:
        has_time_axis = actions.ndim > 1 + len(self.action_space.shape or ()) and actions.shape[1] == 1
        return actions[:, 0] if has_time_axis else actions

    def get_initial_state(self) -> list[Any]:
        return [to_numpy(part) for part in state_parts(self._example_state)]

    def get_weights(self) -> Any:
        return self.rl_module.get_state()

    def set_weights(self, weights: Any) -> None:
        self.rl_module.set_state(weights)
