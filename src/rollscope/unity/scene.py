"""A running Unity scene as an env, and its adapter to the loop."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from rollscope.batch import RUNNING, TERMINATED, TRUNCATED
from rollscope.envs.adapters.base import UNSCORED, Adapter, Event, Extra, Step
from rollscope.errors import ConfigError, EnvError, brief, listing
from rollscope.spaces import MASK_KEY, Spaces
from rollscope.unity.behavior_spaces import BehaviorSpaces, split_action
from rollscope.unity.messages import AgentState
from rollscope.unity.player import Launch, Player
from rollscope.unity.standard_channels import Engine, Parameters, Statistics, checked_parameter
from rollscope.utils.seeding import derive


class Report(NamedTuple):
    """What one agent says in one step: that its life has ended, or that it needs an action."""

    agent: str
    """The behaviour, team and Unity's id, as in `Walker?team=0_3`."""
    policy: str
    """The behaviour's name."""
    obs: Any
    reward: float
    """Its own and its group's, since its last report."""
    terminated: bool
    truncated: bool
    info: dict[str, Any]

    @property
    def ended(self) -> bool:
        """Whether this is the last report of a life, which takes no action."""
        return self.terminated or self.truncated


class Scene:
    """One copy of a Unity game. `rs.Unity` makes it, and hooks get it as `env`."""

    def __init__(
        self, launch: Launch, side_channels: Sequence[Any], episode_horizon: int | None, evaluation: bool
    ) -> None:
        self.side_channels = list(side_channels)
        """Your own channels, in the order given."""
        self.engine = Engine()
        """`engine.send(time_scale=1)` changes an engine setting."""
        self.statistics: list[tuple[str, float, str]] = []
        """What the game recorded in the latest step, as (key, value, reduction)."""
        self.episode_horizon, self.evaluation, self._seed = episode_horizon, evaluation, launch.seed
        self._recorded, self._parameter_channel = Statistics(), Parameters()
        self._parameters: dict[str, Any] = {}
        self._roles: dict[str, BehaviorSpaces] = {}
        # The agents whose lives are open, and by behaviour those that wait for an action, once the scene is reset.
        self._live: set[str] = set()
        self._due: dict[str, list[str]] | None = None
        self._filmed = ""
        self._frame: np.ndarray | None = None
        self._player = Player(launch, [self._recorded, self.engine, self._parameter_channel, *self.side_channels])

    @property
    def port(self) -> int:
        """The loopback port that this copy's player calls."""
        return self._player.port

    @property
    def pid(self) -> int | None:
        """The player's process id, or None for the Editor."""
        return self._player.pid

    @property
    def parameters(self) -> dict[str, Any]:
        """A copy of the environment parameters that have been set."""
        return dict(self._parameters)

    def set_parameters(self, parameters: Mapping[str, Any] | None = None, /, **more: Any) -> None:
        """Change environment parameters from the next step on. One that is as it was is not sent again."""
        given = {name: checked_parameter(name, value) for name, value in {**(parameters or {}), **more}.items()}
        for name, value in given.items():
            if self._parameters.get(name) != value:
                self._parameters[name] = value
                self._parameter_channel.send(name, value, derive(self._seed, name))

    def spaces(self, agent: str) -> Spaces:
        """Return the spaces of an agent that has reported."""
        return self._role(agent).spaces

    def _role(self, agent: Hashable) -> BehaviorSpaces:
        role = self._roles.get(str(agent).rpartition("_")[0])
        if role is None:
            raise ConfigError(
                f"Unity describes an agent only once it has asked for a decision, and {brief(agent)} has not. "
                f"Agents are named like 'Walker?team=0_3'. The behaviours so far are: {listing(self._roles)}."
            )
        return role

    def reset(self) -> list[Report]:
        """Restart the whole scene. It takes no seed: a player is seeded once, at its launch."""
        states = self._player.reset()
        self._live = set()
        return self._report(states)

    def step(self, actions: Mapping[Any, Any]) -> list[Report]:
        """Give an action to each agent that asked for one, and run the game until some agent reports.

        Endings come first, since an agent can end one life and begin the next in the same step.
        """
        if self._due is None:
            raise EnvError("Call reset() before the first step() of a Unity scene.")
        if missing := [agent for agents in self._due.values() for agent in agents if agent not in actions]:
            raise EnvError(f"These agents asked for an action and got none: {listing(missing)}.")
        chosen = {}
        for name, agents in self._due.items():
            sizes = self._roles[name].behaviour
            chosen[name] = [split_action(actions[agent], sizes.continuous, sizes.branches, agent) for agent in agents]
        return self._report(self._player.step(chosen))

    def _report(self, states: Mapping[str, list[AgentState]]) -> list[Report]:
        self.statistics = self._recorded.drain()
        endings: list[Report] = []
        decisions: dict[str, Report] = {}
        for name in states.keys() - self._roles.keys():
            self._roles[name] = BehaviorSpaces(self._player.behaviours[name])
        named = [(f"{name}_{state.id}", self._roles[name], state) for name, each in states.items() for state in each]
        for agent, role, state in named:
            # An agent that ends before its first decision, as one may in a reset, has no life to report.
            if state.done and agent in self._live:
                self._live.remove(agent)
                endings.append(self._describe(agent, role, state))
        self._due = {}
        for agent, role, state in named:
            if not state.done:
                self._due.setdefault(role.behaviour.name, []).append(agent)
                report = self._describe(agent, role, state)
                if agent in decisions:
                    report = report._replace(reward=report.reward + decisions[agent].reward)
                # No action earned what is paid before a life's first decision.
                decisions[agent] = report if agent in self._live else report._replace(reward=0.0)
        self._live.update(decisions)
        return [*endings, *decisions.values()]

    def _describe(self, agent: str, role: BehaviorSpaces, state: AgentState) -> Report:
        obs = role.observe(state)
        info: dict[str, Any] = {} if state.forbidden is None else {MASK_KEY: ~state.forbidden}
        if state.group_id or state.group_reward:
            info.update(group_id=state.group_id, group_reward=state.group_reward)
        if role.cameras and (agent == self._filmed or not self._filmed):
            self._filmed, self._frame = "" if state.done else agent, state.observations[role.cameras[0]]
        truncated = state.done and state.interrupted
        reward = state.reward + state.group_reward
        return Report(agent, role.policy, obs, reward, state.done and not truncated, truncated, info)

    def render(self) -> np.ndarray:
        """Return the latest picture from one agent's first PNG sensor. The protocol carries no other view."""
        if self._frame is None:
            raise ValueError("a Unity scene is filmed through an agent's PNG camera sensor, and none has reported")
        channels = self._frame.shape[2]
        # A stacked sensor has its newest picture last.
        return self._frame[:, :, -3:] if channels % 3 == 0 else self._frame[:, :, -1:].repeat(3, axis=2)

    def close(self) -> None:
        """End the player and free its port."""
        self._player.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __rollscope_adapter__(self) -> Adapter:
        return SceneAdapter(self)


class SceneAdapter(Adapter):
    """An episode is the scene between two resets. In training it lasts until the horizon, if there is one.

    In evaluation it scores the lives that began before any ended, and lasts until they all have. Counting later
    lives too would favour the short ones, as more of them fit in.
    """

    kind = "Unity scene"
    reports_lives = True
    env: Scene

    def __init__(self, scene: Scene) -> None:
        super().__init__(scene)
        self._steps, self._any_ended = 0, False
        self._scored: set[str] = set()

    def declared_spaces(self) -> dict[Hashable, Spaces]:
        return {}

    def spaces(self, agent: Hashable) -> Spaces:
        return self.env._role(agent).spaces

    def policy_name(self, agent: Hashable) -> str | None:
        return self.env._role(agent).policy

    def never_ends(self) -> bool:
        return not (self.env.episode_horizon or self.env.evaluation)

    def reset(self, seed: int | None) -> Step:
        self._steps, self._any_ended, self._scored = 0, False, set()
        return self._answer(self.env.reset())

    def step(self, actions: Mapping[Hashable, Any]) -> Step:
        self._steps += 1
        return self._answer(self.env.step(actions))

    def render(self) -> Any:
        return self.env.render()

    def _answer(self, reports: list[Report]) -> Step:
        scene, over = self.env, RUNNING
        if scene.evaluation:
            self._mark_unscored(reports)
        if (self._any_ended and not self._scored) or self._steps == scene.episode_horizon:
            over = TRUNCATED
        events: list[Event] = [
            (agent, obs, reward, info, TERMINATED if terminated else TRUNCATED if truncated else RUNNING)
            for agent, _, obs, reward, terminated, truncated, info in reports
        ]
        return events, over, Extra(statistics=scene.statistics) if scene.statistics else None

    def _mark_unscored(self, reports: list[Report]) -> None:
        for report in reports:
            if not self._any_ended:
                self._scored.add(report.agent)
            if report.agent not in self._scored:
                report.info[UNSCORED] = True
            if report.ended:
                self._scored.discard(report.agent)
                self._any_ended = True
