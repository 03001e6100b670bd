"""A multi-agent episode that holds its own steps: one that a program builds by hand, or that a connector is shown."""

import functools
import uuid
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from rollscope.envs.adapters.agent_spaces import entries_of
from rollscope.errors import ConfigError
from rollscope.rllib.data.built_episode import BuiltEpisode, History
from rollscope.rllib.data.columns import is_single_index
from rollscope.rllib.data.constants import DEFAULT_POLICY_ID
from rollscope.rllib.data.unsupported import Partial, refuse

ByAgent = Mapping[Hashable, Any]
_ALL = "__all__"


class _Place(NamedTuple):
    """Where an observation and its info are: in which agent's episode, and at which of its steps."""

    episode: BuiltEpisode
    t: int

    def read(self, column: str) -> Any:
        return getattr(self.episode, column).get(self.t - self.episode.t_started, neg_index_as_lookback=True)


@dataclass
class _OpenStep:
    """An action that awaits the agent's next observation, and what it has earned so far."""

    action: Any
    outputs: Any
    reward: float = 0.0


def _getter_for(column: str) -> Callable[..., Any]:
    """Return the method that reads one column, with RLlib's arguments."""

    def get(
        self: "BuiltMultiAgentEpisode",
        indices: Any = None,
        agent_ids: Any = None,
        *,
        env_steps: bool = True,
        return_list: bool = False,
        **options: Any,
    ) -> Any:
        if agent_ids is None:
            agent_ids = list(self.agent_episodes)
        agents = agent_ids if isinstance(agent_ids, list | set | frozenset) else [agent_ids]
        if not env_steps:
            return self._by_own_steps(column, agents, indices, options)
        steps = self._by_env_steps(column, agents, [indices] if is_single_index(indices) else indices, **options)
        if return_list:
            return steps
        if is_single_index(indices):
            return steps[0]
        lists = {agent: [step[agent] for step in steps if agent in step] for agent in agents}
        return {agent: items for agent, items in lists.items() if items}

    return get


class BuiltMultiAgentEpisode(Partial):
    """What `MultiAgentEpisode(...)` makes. An agent's step is complete once its next observation has arrived."""

    _shown_as = "MultiAgentEpisode"
    is_numpy = False

    def __init__(
        self,
        id_: str | None = None,
        *,
        observations: Sequence[ByAgent] | None = None,
        infos: Sequence[ByAgent] | None = None,
        observation_space: Any = None,
        action_space: Any = None,
        agent_module_ids: ByAgent | None = None,
        agent_to_module_mapping_fn: Callable[..., str] | None = None,
        **steps: Any,
    ) -> None:
        if any(value for name, value in steps.items() if name != "len_lookback_buffer") or len(observations or ()) > 1:
            refuse("a MultiAgentEpisode that is made with its steps", "Add them with add_env_reset and add_env_step.")
        self.id_ = id_ or uuid.uuid4().hex
        self.observation_space = observation_space
        self.action_space = action_space
        self.agent_to_module_mapping_fn = agent_to_module_mapping_fn
        self.agent_episodes: dict[Hashable, BuiltEpisode] = {}
        self.custom_data: dict[Any, Any] = {}
        self.is_terminated = False
        self.is_truncated = False
        self.env_t_started = 0
        self._module_ids = dict(agent_module_ids or {})
        self._open_steps: dict[Hashable, _OpenStep] = {}
        self._is_sampled = False
        # Each holds one dict by agent for each env step.
        self._places = History("observations")
        self._actions = History("actions")
        self._rewards = History("rewards")
        if observations:
            self.add_env_reset(observations=observations[0], infos=infos[0] if infos else None)

    get_observations = _getter_for("observations")
    get_infos = _getter_for("infos")
    get_actions = _getter_for("actions")
    get_rewards = _getter_for("rewards")

    def _by_env_steps(
        self, column: str, agents: Any, indices: Any, *, neg_index_as_lookback: bool = False, fill: Any = None
    ) -> list[dict[Hashable, Any]]:
        log = {"actions": self._actions, "rewards": self._rewards}.get(column, self._places)
        steps = []
        for logged in log.get(indices, neg_index_as_lookback=neg_index_as_lookback, fill={}):
            step = {}
            for agent in agents:
                if agent in logged:
                    step[agent] = logged[agent].read(column) if log is self._places else logged[agent]
                elif fill is not None and agent in self.agent_episodes:
                    # An index past the end gives the filler in the shape of the agent's items.
                    own = getattr(self.agent_episodes[agent], column)
                    step[agent] = own.get(len(own), fill=fill)
            steps.append(step)
        return steps

    def _by_own_steps(self, column: str, agents: Any, indices: Any, options: Mapping[str, Any]) -> dict[Hashable, Any]:
        picked = {}
        for agent in agents:
            try:
                picked[agent] = getattr(self.agent_episodes[agent], column).get(indices, **options)
            except (KeyError, IndexError):
                continue
        return picked

    @property
    def agent_ids(self) -> set[Hashable]:
        """The agents that have been observed."""
        return set(self.agent_episodes)

    @property
    def is_reset(self) -> bool:
        """Whether the first observations have arrived."""
        return len(self._places) > 0

    @property
    def is_done(self) -> bool:
        """Whether the episode has ended."""
        return self.is_terminated or self.is_truncated

    @property
    def env_t(self) -> int:
        """Env steps since the episode began."""
        return self.env_t_started + len(self)

    def __len__(self) -> int:
        return len(self._actions)

    def __bool__(self) -> bool:
        return True

    def env_steps(self) -> int:
        """Return the env steps from index 0 on."""
        return len(self)

    def agent_steps(self) -> int:
        """Return the complete steps of all agents."""
        return sum(map(len, self.agent_episodes.values()))

    def get_return(self, include_hanging_rewards: bool = False) -> float:
        """Return the reward of all agents. What one earns while it waits counts at its next observation."""
        rewards = [episode.get_return() for episode in self.agent_episodes.values()]
        if include_hanging_rewards:
            rewards += [step.reward for step in self._open_steps.values()]
        return float(sum(rewards))

    def get_agents_that_stepped(self) -> set[Hashable]:
        """Return the agents that were observed in the latest step."""
        return set(self._places[-1])

    def get_agents_to_act(self) -> set[Hashable]:
        """Return those of them that have not finished."""
        return {agent for agent in self._places[-1] if not self.agent_episodes[agent].is_done}

    def module_for(self, agent_id: Hashable) -> str:
        """Return the id of the agent's module, choosing it now if need be."""
        if agent_id not in self._module_ids:
            mapping = self.agent_to_module_mapping_fn
            self._module_ids[agent_id] = DEFAULT_POLICY_ID if mapping is None else mapping(agent_id, self)
        return self._module_ids[agent_id]

    def add_env_reset(self, *, observations: ByAgent, infos: ByAgent | None = None) -> None:
        """Take the first observations."""
        if self.is_reset:
            raise ConfigError("This episode has had its reset. Make a new one for each of the env's episodes.")
        for agent, observation in observations.items():
            self._begin_life(agent, observation, (infos or {}).get(agent))
        self._note_places(observations)

    def add_env_step(
        self,
        observations: ByAgent,
        actions: ByAgent,
        rewards: ByAgent,
        infos: ByAgent | None = None,
        *,
        terminateds: ByAgent | None = None,
        truncateds: ByAgent | None = None,
        extra_model_outputs: ByAgent | None = None,
    ) -> None:
        """Take the actions of one env step, each agent's other outputs by name, and what the env answered."""
        if not self.is_reset or self.is_done:
            raise ConfigError("Steps go between an episode's add_env_reset and its end. Make a new one after that.")
        infos = infos or {}
        terminateds = terminateds or {}
        truncateds = truncateds or {}
        self.is_terminated = bool(terminateds.get(_ALL))
        self.is_truncated = bool(truncateds.get(_ALL))
        for agent, action in actions.items():
            self._open_steps[agent] = _OpenStep(action, (extra_model_outputs or {}).get(agent))
        for agent in rewards.keys() & self._open_steps.keys():
            self._open_steps[agent].reward += rewards[agent]

        # A dict serves as a set that keeps the env's order.
        for agent in {**observations, **self._open_steps}:
            terminated = bool(terminateds.get(agent)) or self.is_terminated
            truncated = bool(truncateds.get(agent)) or self.is_truncated
            if agent not in self._open_steps:
                self._begin_life(agent, observations[agent], infos.get(agent))
            elif agent in observations or terminated or truncated:
                self._complete_step(agent, observations, infos.get(agent))
            self.agent_episodes[agent].is_terminated = terminated
            self.agent_episodes[agent].is_truncated = truncated
        self._actions.append(dict(actions))
        self._rewards.append(dict(rewards))
        self._note_places(observations)

    def _begin_life(self, agent: Hashable, observation: Any, info: Any) -> None:
        episode = BuiltEpisode(
            observation_space=entries_of(self.observation_space).get(agent, self.observation_space),
            action_space=entries_of(self.action_space).get(agent, self.action_space),
            agent_id=agent,
            multi_agent_episode_id=self.id_,
        )
        episode.find_module_id = functools.partial(self.module_for, agent)
        episode.add_env_reset(observation, info)
        if self._is_sampled:
            episode.mark_as_sampled()
        self.agent_episodes[agent] = episode

    def _complete_step(self, agent: Hashable, observations: ByAgent, info: Any) -> None:
        step = self._open_steps.pop(agent)
        episode = self.agent_episodes[agent]
        # An agent may end without a final observation.
        observation = observations[agent] if agent in observations else episode.get_observations(-1)
        episode.add_env_step(observation, step.action, step.reward, info, extra_model_outputs=step.outputs)

    def _note_places(self, observed: ByAgent) -> None:
        episodes = self.agent_episodes
        self._places.append({agent: _Place(episodes[agent], episodes[agent].t) for agent in observed})

    def mark_as_sampled(self) -> None:
        """Refuse any edit but to an agent's latest observation. Call this before the reset."""
        self._is_sampled = True

    def start_chunk(self, lookback: int) -> None:
        """Put index 0 at the latest env step. Forget the agents that have left, and all but `lookback` steps."""
        self.env_t_started = self.env_t
        self._places.start_chunk(keep=1, lookback=lookback)
        self._actions.start_chunk(keep=0, lookback=lookback)
        self._rewards.start_chunk(keep=0, lookback=lookback)
        self.agent_episodes = {agent: own for agent, own in self.agent_episodes.items() if not own.is_done}
        for episode in self.agent_episodes.values():
            episode.start_chunk(lookback)
