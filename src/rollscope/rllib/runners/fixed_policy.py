"""A program's hand-written policy as one of the core's."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rollscope.config import ModelConfig
from rollscope.episode import AgentState
from rollscope.errors import ConfigError, brief
from rollscope.policies.base import Policy, PolicyOutput
from rollscope.rllib.config.translation import PolicyConfig
from rollscope.rllib.data.actions import flat_actions
from rollscope.rllib.data.preprocessing import Preprocessor, to_numpy, unbatch
from rollscope.rllib.models.policy import RandomPolicy
from rollscope.rllib.runners.tracked_episode import tracked_episode
from rollscope.spaces import Columns, Spaces


class FixedPolicy(Policy):
    """Asks a hand-written policy for the actions of all its agents at once, and carries its state."""

    def __init__(self, spaces: Spaces, model: ModelConfig, policy_config: PolicyConfig) -> None:
        super().__init__(spaces, model)
        self._preprocessor = Preprocessor(spaces.observation)
        self._explore = policy_config.config.explore
        settings = policy_config.config.to_dict()
        arguments = [self._preprocessor.observation_space, spaces.action, settings]
        if policy_config.module is not None:
            arguments.append(policy_config.module)
        self.user = policy_config.fixed(*arguments)
        """The program's own object."""
        # A random policy's actions are in the env's units already.
        self.scales_actions = bool(self.actions.bounded_box.any()) and not isinstance(self.user, RandomPolicy)

    def choose(
        self,
        obs: Columns,
        mask: np.ndarray | None,
        state: np.ndarray | None,
        noise: np.ndarray | None,
        lives: Sequence[AgentState],
    ) -> PolicyOutput:
        # A life that is due to act always has its episode.
        episodes = [tracked_episode(life.episode) for life in lives if life.episode is not None]
        answer = self.user.compute_actions_from_input_dict(
            self._input_dict(obs, lives),
            episodes=[episode.view for episode in episodes],
            explore=self._explore,
            timestep=episodes[0].runner.view.global_vars["timestep"],
        )
        if not isinstance(answer, tuple | list) or len(answer) != 3 or len(unbatch(answer[0])) != len(lives):
            raise ConfigError(
                f"{type(self.user).__name__}.compute_actions should return (actions, state, extra) with one action "
                f"for each of {len(lives)} observations, but returned {brief(answer)}."
            )
        batched_actions, state_parts, _ = answer
        if len(state_parts or ()):
            for row, life in enumerate(lives):
                life.state = [part[row] for part in state_parts]

        actions = unbatch(batched_actions)
        if self.scales_actions:
            return PolicyOutput(self.actions.to_sent(flat_actions(self, actions)))
        return PolicyOutput(np.array([self.actions.flatten(action) for action in actions]))

    def _input_dict(self, obs: Columns, lives: Sequence[AgentState]) -> dict[str, Any]:
        """Return the columns that `compute_actions_from_input_dict` takes, with one row for each agent."""
        no_action = self.actions.split(np.zeros((1, self.actions.size)))[0]
        previous_actions = [no_action if life.action is None else life.action for life in lives]
        is_nested = bool(self.actions.fields[0].path)
        batch = {
            "obs": self._preprocessor.from_columns(obs),
            "infos": [life.info for life in lives],
            "prev_actions": previous_actions if is_nested else np.array(previous_actions),
            "prev_rewards": np.array([life.reward for life in lives], np.float32),
        }
        states = [self.user.get_initial_state() if life.state is self.initial_state else life.state for life in lives]
        for index, parts in enumerate(zip(*states, strict=True)):
            batch[f"state_in_{index}"] = np.array([to_numpy(part) for part in parts])
        return batch
