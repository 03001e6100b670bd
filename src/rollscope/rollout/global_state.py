"""What `model.critic = "state"` shows the value: `env.state()`, or else the latest observations of all agents."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces as gym

from rollscope.batch import RUNNING, TERMINATED
from rollscope.envs.adapters.agent_spaces import listed_agents
from rollscope.envs.adapters.base import Adapter, unwrapped
from rollscope.episode import EpisodeState
from rollscope.errors import ConfigError, EnvError, brief, listing
from rollscope.spaces import VECTOR, Columns, ObservationCodec, as_gymnasium, blank_value


class _StateMethod(NamedTuple):
    exists: bool
    space: gym.Space | None


class StateReader:
    """Reads one env's global state. Its space ends with a choice that says whose row it is, among the listed agents."""

    def __init__(self, adapter: Adapter, agents: Sequence[Hashable], env_space: gym.Space | None) -> None:
        """`env_space` is that of `env.state()`. With None, the agents' observations stand in for it."""
        self._places = {agent: place for place, agent in enumerate(agents)}
        self._has_method = env_space is not None
        if env_space is None:
            observations = [adapter.spaces(agent).observation for agent in agents]
            self._blanks = [blank_value(space) for space in observations]
            env_space = gym.Tuple([gym.Tuple(observations), gym.MultiBinary(len(agents))])
        self.space = gym.Tuple([env_space, gym.Discrete(max(len(agents), 1))])
        self._codec = ObservationCodec(self.space)
        self._latest = self._codec.allocate(1)

    @classmethod
    def before_reset(cls, adapter: Adapter) -> "StateReader | None":
        """Return the reader of an env that declares enough for one, and None if that takes an episode."""
        method = adapter.apply(_describe_state_method)
        agents = listed_agents(adapter)
        if method.space is None and (method.exists or len(agents) < 2):
            return None
        return cls(adapter, agents, method.space)

    @classmethod
    def in_episode(cls, episode: EpisodeState) -> "StateReader":
        """Return the reader of an env whose episode has begun. Raises ConfigError if it has no global state."""
        adapter = episode.adapter
        method = adapter.apply(_describe_state_method)
        agents = listed_agents(adapter)
        if method.exists:
            return cls(adapter, agents, method.space or _space_of(adapter.apply(_call_state)))
        agents = agents or [agent for agent, obs, _, _, _ in episode.events if obs is not None]
        if len(agents) < 2:
            raise ConfigError(
                'model.critic is "state", but the env has no state() method, and lists no other agents whose '
                "observations could stand in for it. Give it state() or possible_agents. If fields of the observation "
                'are meant, list them, as in critic = ["state"].'
            )
        return cls(adapter, agents, None)

    def read(self, episode: EpisodeState) -> None:
        """Take the state after the latest step."""
        try:
            state = self._ask_env(episode) if self._has_method else self._gather_observations(episode)
            if state is not None:
                self._latest = self._codec.encode([(state, 0)])
        except EnvError as error:
            raise EnvError(f"The global state does not fit: {str(error).replace('obs[0]', 'state()')}") from None

    def _ask_env(self, episode: EpisodeState) -> Any:
        try:
            return episode.adapter.apply(_call_state)
        except (LookupError, ValueError):
            # Many envs build their state from `agents`, which is empty by now. The state before stands in.
            if episode.end == RUNNING:
                raise
            return None

    def _gather_observations(self, episode: EpisodeState) -> tuple[list[Any], np.ndarray]:
        observations = list(self._blanks)
        is_live = np.zeros(len(observations), np.int8)
        for agent, life in episode.latest_lives.items():
            if agent not in self._places:
                raise ConfigError(
                    f'model.critic = "state" has room for {listing(self._places)}, and now {agent!r} has come. '
                    "List every agent in the env's possible_agents, or give it a state() method."
                )
            if life.obs is not None:
                observations[self._places[agent]] = life.obs
                # At a time limit all leave at once, and the value bootstraps as if they had not.
                is_live[self._places[agent]] = life.end != TERMINATED
        return observations, is_live

    def columns_for(self, agent: Hashable) -> Columns:
        """Return the state that was last read, as one row for an agent. The next call overwrites it."""
        whose = self._latest[VECTOR][0, self._codec.fields[-1].span]
        whose[:] = 0.0
        whose[self._places.get(agent, 0)] = 1.0
        return self._latest


def _space_of(state: Any) -> gym.Space:
    """Return a space for what `state()` gives, in an env that has no `state_space`."""
    if isinstance(state, dict):
        return gym.Dict({key: _space_of(value) for key, value in state.items()})
    if isinstance(state, tuple) and not all(np.isscalar(item) for item in state):
        return gym.Tuple([_space_of(item) for item in state])
    array = np.asarray(state)
    if array.dtype.kind not in "biuf":
        raise EnvError(f"state() should return numbers, or a dict or tuple of them, but returned {brief(state)}.")
    if array.dtype == np.uint8:
        return gym.Box(0, 255, array.shape, np.uint8)
    return gym.Box(-np.inf, np.inf, array.shape, np.float32 if array.dtype == np.float32 else np.float64)


# These run in the process where the env lives.


def _state_method(env: Any) -> Callable[[], Any] | None:
    inner = unwrapped(env)
    # Every PettingZoo env and wrapper inherits one, which only raises or passes the call on.
    is_placeholder = getattr(getattr(type(inner), "state", None), "__module__", "") == "pettingzoo.utils.env"
    for candidate in (env, inner):
        method = getattr(candidate, "state", None)
        is_pettingzoos = getattr(method, "__module__", "").startswith("pettingzoo.utils")
        if callable(method) and not (is_placeholder and is_pettingzoos):
            return method
    return None


def _describe_state_method(env: Any) -> _StateMethod:
    if _state_method(env) is None:
        return _StateMethod(False, None)
    space = getattr(env, "state_space", None) or getattr(unwrapped(env), "state_space", None)
    return _StateMethod(True, None if space is None else as_gymnasium(space))


def _call_state(env: Any) -> Any:
    method = _state_method(env)
    assert method is not None
    return method()
