"""A running Unity scene as an env."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from rollscope.envs.adapters.base import Adapter
from rollscope.errors import ConfigError, EnvError, brief, listing
from rollscope.spaces import MASK_KEY, Spaces
from rollscope.unity.adapter import SceneAdapter
from rollscope.unity.behavior_spaces import BehaviorSpaces, split_action
from rollscope.unity.messages import AgentState
from rollscope.unity.player import Launch, Player
from rollscope.unity.router import Channel
from rollscope.unity.standard_channels import (
    EngineChannel,
    Parameter,
    ParametersChannel,
    Statistic,
    StatisticsChannel,
    checked_parameter,
)
from rollscope.utils.seeding import derive


class Report(NamedTuple):
    """What one agent says in one step: that its life has ended, or that it needs an action."""

    agent: str
    """The behaviour, Unity's team and Unity's id, as in `Walker?team=0_3`."""
    policy: str
    """The behaviour's name."""
    obs: np.ndarray | tuple[np.ndarray, ...]
    """One array for each sensor, in a tuple if there are several."""
    reward: float
    """Its own and its group's, since its last report."""
    terminated: bool
    truncated: bool
    info: dict[str, Any]
    """May hold `action_mask`, `group_id` and `group_reward`."""

    @property
    def ended(self) -> bool:
        """Whether this is the last report of a life, which takes no action."""
        return self.terminated or self.truncated


class Scene:
    """One running copy of a Unity game. Calling an `rs.Unity` makes it, and hooks get it as `env`.

    Attributes:
        side_channels: Your own channels, in the order given.
        engine: Changes engine settings, as in `scene.engine.send(time_scale=1)`.
        statistics: What the game recorded in the latest step, as (key, value, reduction).
        episode_horizon: After how many steps with actions the loop resets the scene, or None.
        evaluation: Whether this copy is for evaluation.
    """

    def __init__(
        self, launch: Launch, side_channels: Sequence[Channel], episode_horizon: int | None, evaluation: bool
    ) -> None:
        self.side_channels = list(side_channels)
        self.engine = EngineChannel(in_editor=launch.file_name is None)
        self.statistics: list[Statistic] = []
        self.episode_horizon = episode_horizon
        self.evaluation = evaluation

        self._seed = launch.seed
        self._parameters: dict[str, Parameter] = {}
        self._behaviours: dict[str, BehaviorSpaces] = {}
        # The agents that have asked for a decision, and have not ended since.
        self._live_agents: set[str] = set()
        # By behaviour, the agents that wait for an action, in the order in which they asked. None before any reset.
        self._waiting: dict[str, list[str]] | None = None
        # `render` follows one agent until its life ends.
        self._rendered_agent: str | None = None
        self._frame: np.ndarray | None = None

        self._statistics_channel = StatisticsChannel()
        self._parameter_channel = ParametersChannel()
        channels = [self._statistics_channel, self.engine, self._parameter_channel, *self.side_channels]
        self._player = Player(launch, channels)

    @property
    def port(self) -> int:
        """The loopback port that this copy's player calls."""
        return self._player.port

    @property
    def pid(self) -> int | None:
        """The player's process id, or None for the Editor."""
        return self._player.pid

    @property
    def parameters(self) -> dict[str, Parameter]:
        """A copy of the environment parameters that have been set."""
        return dict(self._parameters)

    def set_parameters(self, parameters: Mapping[str, Any] | None = None, /, **more: Any) -> None:
        """Change environment parameters from the next step on. One that keeps its value is not sent again.

        Args:
            parameters: Values by name. Each is a number, or a sampler such as `{"uniform": [low, high]}`.
            **more: Further values, as keywords.

        Raises:
            ConfigError: A name or value cannot be sent. None of the parameters is then changed.
        """
        given = {**(parameters or {}), **more}
        checked = {name: checked_parameter(name, value) for name, value in given.items()}
        for name, value in checked.items():
            if self._parameters.get(name) != value:
                self._parameters[name] = value
                self._parameter_channel.send(name, value, seed=derive(self._seed, name))

    def spaces(self, agent: Hashable) -> Spaces:
        """Return an agent's observation space and action space.

        Args:
            agent: A `Report.agent`. Some agent of its behaviour must have reported.
        """
        return self._behaviour_of(agent).spaces

    def policy_name(self, agent: Hashable) -> str:
        """Return the name of an agent's behaviour, without Unity's team.

        Args:
            agent: A `Report.agent`. Some agent of its behaviour must have reported.
        """
        return self._behaviour_of(agent).policy

    def _behaviour_of(self, agent: Hashable) -> BehaviorSpaces:
        name, _, _ = str(agent).rpartition("_")
        if name not in self._behaviours:
            raise ConfigError(
                f"Unity describes an agent only once it has asked for a decision, and {brief(agent)} has not. "
                f"Agents are named like 'Walker?team=0_3'. The behaviours so far are: {listing(self._behaviours)}."
            )
        return self._behaviours[name]

    def reset(self) -> list[Report]:
        """Begin a new life for every agent. It takes no seed, since a player is seeded once, at its launch.

        Unity calls the Academy's `OnEnvironmentReset` and each agent's `OnEpisodeBegin`. It does not load the scene
        again, so whatever those leave alone carries over.

        Returns:
            A report from each agent that asks for an action in the first step.
        """
        states = self._player.reset()
        self._live_agents = set()
        return self._read_step(states)

    def step(self, actions: Mapping[Any, Any]) -> list[Report]:
        """Send the agents' actions, and run the game until some agent reports.

        Args:
            actions: By `Report.agent`, an action for each agent that asked for one. Others are ignored.

        Returns:
            The reports. Endings come first, since an agent can end one life and begin the next in the same step.

        Raises:
            EnvError: An action is missing or does not fit its space. Nothing has been sent, and the scene can go on.
        """
        if self._waiting is None:
            raise EnvError("Call reset() before the first step() of a Unity scene.")
        unanswered = []
        for agents in self._waiting.values():
            unanswered += [agent for agent in agents if agent not in actions]
        if unanswered:
            raise EnvError(f"These agents asked for an action and got none: {listing(unanswered)}.")

        by_behaviour = {}
        for name, agents in self._waiting.items():
            behaviour = self._behaviours[name].behaviour
            by_behaviour[name] = [
                split_action(actions[agent], behaviour.continuous, behaviour.branches, agent) for agent in agents
            ]
        return self._read_step(self._player.step(by_behaviour))

    def _read_step(self, states: Mapping[str, list[AgentState]]) -> list[Report]:
        """Turn the agents' states, by behaviour, into reports."""
        self.statistics = self._statistics_channel.drain()
        for name in states:
            if name not in self._behaviours:
                self._behaviours[name] = BehaviorSpaces(self._player.behaviours[name])
        endings = self._report_endings(states)
        decisions = self._report_decisions(states)
        return endings + decisions

    def _report_endings(self, states: Mapping[str, list[AgentState]]) -> list[Report]:
        reports = []
        for name, behaviour_states in states.items():
            for state in behaviour_states:
                if not state.done:
                    continue
                agent = f"{name}_{state.id}"
                # An agent that ends before its first decision, as one may in a reset, has no life to report.
                if agent in self._live_agents:
                    self._live_agents.remove(agent)
                    reports.append(self._make_report(agent, self._behaviours[name], state))
        return reports

    def _report_decisions(self, states: Mapping[str, list[AgentState]]) -> list[Report]:
        """Report the agents that ask for an action, and note that they wait for one."""
        self._waiting = {}
        reports: dict[str, Report] = {}
        for name, behaviour_states in states.items():
            for state in behaviour_states:
                if state.done:
                    continue
                agent = f"{name}_{state.id}"
                self._waiting.setdefault(name, []).append(agent)
                report = self._make_report(agent, self._behaviours[name], state)
                if agent not in self._live_agents:
                    # No action earned what is paid before a life's first decision.
                    report = report._replace(reward=0.0)
                elif agent in reports:
                    # An agent that asks twice in one step gets one report, with both rewards.
                    report = report._replace(reward=report.reward + reports[agent].reward)
                reports[agent] = report
        self._live_agents.update(reports)
        return list(reports.values())

    def _make_report(self, agent: str, behaviour: BehaviorSpaces, state: AgentState) -> Report:
        obs = behaviour.observe(state)
        if behaviour.png_sensors and self._rendered_agent in (None, agent):
            self._frame = state.observations[behaviour.png_sensors[0]]
            self._rendered_agent = None if state.done else agent

        info: dict[str, Any] = {}
        if state.forbidden is not None:
            info[MASK_KEY] = ~state.forbidden
        if state.group_id or state.group_reward:
            info["group_id"] = state.group_id
            info["group_reward"] = state.group_reward

        reward = state.reward + state.group_reward
        terminated = state.done and not state.interrupted
        truncated = state.done and state.interrupted
        return Report(agent, behaviour.policy, obs, reward, terminated, truncated, info)

    def render(self) -> np.ndarray:
        """Return the latest RGB picture from one agent's first PNG sensor. The protocol carries no other view."""
        if self._frame is None:
            raise ValueError("a Unity scene is recorded through an agent's PNG camera sensor, and none has reported")
        # A stacked sensor has its newest picture last.
        is_colour = self._frame.shape[2] % 3 == 0
        if is_colour:
            return self._frame[:, :, -3:]
        return self._frame[:, :, -1:].repeat(3, axis=2)

    def close(self) -> None:
        """End the player and free its port."""
        self._player.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __rollscope_adapter__(self) -> Adapter:
        return SceneAdapter(self)
