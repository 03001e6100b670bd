"""`mlagents_envs.environment.UnityEnvironment`, over rollscope's own player."""

import os
import types
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rollscope.errors import suggest
from rollscope.rllib.envs.unity.exceptions import UnityActionException, UnityEnvironmentException, translated
from rollscope.rllib.envs.unity.steps import ActionTuple, BaseEnv, BehaviorSpec, DecisionSteps, TerminalSteps, spec_of
from rollscope.unity import schema
from rollscope.unity.messages import AgentState
from rollscope.unity.player import EDITOR_PORT, Launch, Player
from rollscope.unity.standard_channels import StatisticsChannel

# Outside training, nothing reads rollscope's copy of the statistics.
_MAX_UNREAD = 100_000


class UnityEnvironment(BaseEnv):
    """A player on the loopback port `base_port + worker_id`, connected by the time that the constructor returns."""

    API_VERSION = schema.API_VERSION
    DEFAULT_EDITOR_PORT = EDITOR_PORT
    BASE_ENVIRONMENT_PORT = EDITOR_PORT + 1

    def __init__(
        self,
        file_name: str | os.PathLike[str] | None = None,
        worker_id: int = 0,
        base_port: int | None = None,
        seed: int = 0,
        no_graphics: bool = False,
        no_graphics_monitor: bool = False,
        timeout_wait: float = 60,
        additional_args: Sequence[str] | None = None,
        side_channels: Sequence[Any] | None = None,
        log_folder: str | None = None,
        num_areas: int = 1,
    ) -> None:
        if file_name is None and worker_id:
            raise UnityEnvironmentException(f"The Editor is one player, so worker_id must be 0, not {worker_id}.")
        if base_port is None:
            base_port = self.DEFAULT_EDITOR_PORT if file_name is None else self.BASE_ENVIRONMENT_PORT
        # With `no_graphics_monitor`, only the first player draws.
        is_headless = bool(no_graphics or (no_graphics_monitor and worker_id))
        log_file = Path(log_folder, f"Player-{worker_id}.log").absolute() if log_folder else None
        launch = Launch(
            None if file_name is None else Path(file_name),
            base_port + worker_id,
            seed,
            timeout_wait,
            is_headless,
            tuple(additional_args or ()),
            log_file,
            num_areas,
        )
        # rollscope's own copy of the statistics, which it logs. The program's channel is left to the program.
        self.rollscope_statistics = StatisticsChannel(_MAX_UNREAD)
        self._specs: dict[str, BehaviorSpec] = {}
        self._steps: dict[str, tuple[DecisionSteps, TerminalSteps]] = {}
        self._actions: dict[str, ActionTuple] = {}
        self._was_reset = False
        with translated():
            self._player = Player(launch, [self.rollscope_statistics, *(side_channels or ())])
            self._player.connect()

    @property
    def behavior_specs(self) -> Mapping[str, BehaviorSpec]:
        """The behaviours that have had an agent so far. There are none before the first reset."""
        return types.MappingProxyType(self._specs)

    def reset(self) -> None:
        """Begin a new life for every agent. The scene is not loaded again."""
        with translated():
            self._store_states(self._player.reset())
        self._was_reset = True

    def step(self) -> None:
        """Send the actions that were set, zeros for the rest, and wait for the next agents. The first call resets."""
        if not self._was_reset:
            self.reset()
            return
        actions = {}
        for name, action in self._actions.items():
            actions[name] = list(zip(action.continuous.tolist(), action.discrete.tolist(), strict=True))
        with translated():
            self._store_states(self._player.step(actions))

    def _store_states(self, states: Mapping[str, list[AgentState]]) -> None:
        """Keep the agents that the player has reported, and give those that need an action zeros to begin with."""
        for name, behaviour in self._player.behaviours.items():
            if name not in self._specs:
                self._specs[name] = spec_of(behaviour)
            reported = states.get(name, ())
            deciding = [state for state in reported if not state.done]
            ended = [state for state in reported if state.done]
            self._steps[name] = DecisionSteps(behaviour, deciding), TerminalSteps(behaviour, ended)
            self._actions[name] = self._specs[name].action_spec.empty_action(len(deciding))

    def get_steps(self, behavior_name: str) -> tuple[DecisionSteps, TerminalSteps]:
        """Return a behaviour's agents that need actions, and those that have ended. One id can be in both."""
        if behavior_name not in self._steps:
            hint = suggest(behavior_name, self._steps) if self._was_reset else "Call reset() first."
            raise UnityActionException(f"The scene has no behaviour {behavior_name!r}. {hint}")
        return self._steps[behavior_name]

    def set_actions(self, behavior_name: str, action: ActionTuple) -> None:
        """Set the next actions of a behaviour's agents, in the order of its DecisionSteps."""
        self._set_rows(behavior_name, slice(None), action)

    def set_action_for_agent(self, behavior_name: str, agent_id: int, action: ActionTuple) -> None:
        """Set the next action of one agent, given as one row."""
        decision_steps, _ = self.get_steps(behavior_name)
        row = decision_steps.agent_id_to_index.get(agent_id)
        if row is None:
            raise IndexError(f"Agent {agent_id} of {behavior_name!r} has not asked for an action in this step.")
        self._set_rows(behavior_name, slice(row, row + 1), action)

    def _set_rows(self, name: str, rows: slice, action: ActionTuple) -> None:
        """Set some rows of a behaviour's next actions. Nothing is set unless both parts fit."""
        # This refuses an unknown behaviour.
        self.get_steps(name)
        targets = {part: getattr(self._actions[name], part)[rows] for part in ("continuous", "discrete")}
        for part, target in targets.items():
            shape = np.shape(getattr(action, part, 0))
            if shape != target.shape:
                given = shape if hasattr(action, part) else type(action).__name__
                raise UnityActionException(
                    f"{name!r} takes an ActionTuple whose {part} part has shape {target.shape}, a row for each "
                    f"agent, but got {given}."
                )
        for part, target in targets.items():
            target[:] = getattr(action, part)

    def close(self) -> None:
        """End the player and free its port."""
        self._player.close()
