"""An env whose observations go through connectors on their way to the policies."""

import copy
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from rollscope.batch import TERMINATED, TRUNCATED
from rollscope.envs.adapters.base import ANY_AGENT, SOLE_AGENT, Adapter, AdapterWrapper, Event, Step
from rollscope.rllib.connectors.chain import Chain
from rollscope.rllib.data.built_episode import BuiltEpisode, refuse_connector_edit
from rollscope.rllib.data.built_multi_agent_episode import BuiltMultiAgentEpisode
from rollscope.rllib.data.space_utils import normalize_action
from rollscope.rllib.data.unsupported import refuse
from rollscope.spaces import Spaces

# A connector's episode starts a new chunk this often, so that an endless one does not fill the memory.
_CHUNK_STEPS = 1000


class ConnectorSettings(NamedTuple):
    """What a config says that connectors can notice."""

    explore: bool
    normalize_actions: bool
    lookback: int
    apart_from_hooks: bool = False
    """Whether the program has callbacks, and its connectors run in another process than those."""


class _Withheld:
    """Stands for an argument that RLlib gives connectors, and that is not at hand where they run here."""

    def __init__(self, name: str, cure: str = "Use it in a callback, which shares episode.custom_data.") -> None:
        self._name = name
        self._cure = cure

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        refuse(f"a connector that uses {self._name}", self._cure)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self._refuse()

    __call__ = __getitem__ = __setitem__ = __delitem__ = __iter__ = __contains__ = __len__ = __ior__ = _refuse


_WITHHELD = {name: _Withheld(name) for name in ("rl_module", "metrics")}
_UNSHARED_DATA = _Withheld(
    "episode.custom_data beside callbacks, with remote_worker_envs=True",
    "Connectors then run in each env's process, and cannot share it with hooks. Remove remote_worker_envs, and use "
    "num_env_runners for more processes.",
)


class Connected(AdapterWrapper):
    """Keeps an episode for the connectors to read, and gives the observations that they leave in it.

    Attributes:
        chain: The connectors.
        next_episode: What hooks will get as the episode that the next reset starts. It assigns itself.
    """

    def __init__(self, inner: Adapter, chain: Chain, settings: ConnectorSettings) -> None:
        super().__init__(inner)
        self.chain = chain
        self.next_episode: Any = None
        self._settings = settings
        self._episode: Any = None

    def declared_spaces(self) -> dict[Hashable, Spaces]:
        spaces = self.chain.spaces
        agents = list(spaces.action.spaces) if spaces.by_agent else [ANY_AGENT]
        return {agent: spaces.of_agent(agent) for agent in agents}

    def spaces(self, agent: Hashable) -> Spaces:
        return self.chain.spaces.of_agent(agent)

    def reset(self, seed: int | None) -> Step:
        events, end, extra = super().reset(seed)
        self._episode = self._new_episode()
        observations, _, infos = _by_agent(events)
        if self.multi_agent:
            self._episode.add_env_reset(observations=observations, infos=infos)
        else:
            self._episode.add_env_reset(observations[SOLE_AGENT], infos[SOLE_AGENT])
        return self._connected(events), end, extra

    def _new_episode(self) -> Any:
        shown = self.next_episode
        self.next_episode = None
        spaces = self.chain.spaces
        kind = BuiltMultiAgentEpisode if self.multi_agent else BuiltEpisode
        episode: Any = kind(observation_space=spaces.observation, action_space=spaces.action)
        episode.mark_as_sampled()
        if shown is not None:
            episode.id_ = shown.id_
            episode.custom_data = shown.custom_data
        elif self._settings.apart_from_hooks:
            episode.custom_data = _UNSHARED_DATA
        if self.multi_agent:
            module_for = getattr(shown, "module_for", _Withheld("an agent's module id"))
            episode.agent_to_module_mapping_fn = lambda agent, _: module_for(agent)
        return episode

    def step(self, actions: Mapping[Hashable, Any]) -> Step:
        # Before the step, since an env may write to the actions that it gets.
        taken = {agent: self._as_sampled(agent, action) for agent, action in actions.items()}
        events, end, extra = self.inner.step(actions)
        if len(self._episode) == _CHUNK_STEPS:
            self._episode.start_chunk(max(self._settings.lookback, self.chain.steps_back))
        if self.multi_agent:
            self._add_multi_agent_step(taken, events, end)
        else:
            self._add_single_agent_step(taken[SOLE_AGENT], events[0])
        connected = self._connected(events)
        if self._episode.is_done != bool(end):
            refuse_connector_edit("ends an episode")
        return connected, end, extra

    def _as_sampled(self, agent: Hashable, action: Any) -> Any:
        """Return an action in the network's units, in which RLlib's episodes hold it."""
        if isinstance(action, np.integer):
            return action
        action = copy.deepcopy(action)
        return normalize_action(action, self.spaces(agent).action) if self._settings.normalize_actions else action

    def _add_single_agent_step(self, action: Any, event: Event) -> None:
        _, obs, reward, info, end = event
        flags = {"terminated": end == TERMINATED, "truncated": end == TRUNCATED}
        self._episode.add_env_step(_own_copy(obs), action, reward, info, **flags)

    def _add_multi_agent_step(self, actions: Mapping[Hashable, Any], events: Sequence[Event], episode_end: int) -> None:
        observations, rewards, infos = _by_agent(events)
        ends = {agent: end for agent, _, _, _, end in events} | {"__all__": episode_end}
        self._episode.add_env_step(
            observations,
            actions,
            rewards,
            infos,
            terminateds={agent: end == TERMINATED for agent, end in ends.items()},
            truncateds={agent: end == TRUNCATED for agent, end in ends.items()},
        )

    def _connected(self, events: Sequence[Event]) -> Sequence[Event]:
        """Run the connectors on the episode's latest step, and return its events with their new observations."""
        if all(obs is None for _, obs, _, _, _ in events):
            return events
        self.chain.run([self._episode], explore=self._settings.explore, shared_data={}, **_WITHHELD)
        episodes = self._episode.agent_episodes if self.multi_agent else {SOLE_AGENT: self._episode}
        return [
            (agent, None if obs is None else self.chain.latest_observation(episodes[agent]), reward, info, end)
            for agent, obs, reward, info, end in events
        ]


def _own_copy(obs: Any) -> Any:
    """Return a copy, since the env may write to the same arrays again, and a connector may write to them too."""
    return obs.copy() if isinstance(obs, np.ndarray) else copy.deepcopy(obs)


def _by_agent(events: Sequence[Event]) -> tuple[dict[Hashable, Any], ...]:
    """Return the observations, rewards and infos of some events."""
    observations = {agent: _own_copy(obs) for agent, obs, _, _, _ in events if obs is not None}
    rewards = {agent: reward for agent, _, reward, _, _ in events}
    infos = {agent: info for agent, _, _, info, _ in events}
    return observations, rewards, infos
