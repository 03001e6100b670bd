"""The new API stack's multi-agent episodes."""

from collections.abc import Callable, Collection, Hashable
from typing import Any, NoReturn

import numpy as np

from rollscope.batch import RUNNING
from rollscope.episode import Episode
from rollscope.rllib.data.built_multi_agent_episode import BuiltMultiAgentEpisode
from rollscope.rllib.data.columns import ACTIONS, INFOS, OBS, REWARDS, HistoryColumn, Window, is_single_index
from rollscope.rllib.data.core_episodes import detached_life, finished_steps
from rollscope.rllib.data.preprocessing import map_leaves
from rollscope.rllib.data.sample_batch import MultiAgentBatch
from rollscope.rllib.data.single_agent_episode import Chunk, SingleAgentEpisode
from rollscope.rllib.data.unsupported import refuse
from rollscope.rllib.data.view_state import LEFT_EARLIER, EpisodeRunner, ViewState
from rollscope.rollout.life import Life

# One env step of one column, by agent.
_EnvStep = dict[Hashable, Any]


class _AgentChunk(SingleAgentEpisode):
    """One agent's own steps in a multi-agent chunk. A step counts once its next observation has arrived."""

    def __init__(
        self,
        whole: "MultiAgentEpisode",
        state: ViewState,
        life: Life,
        custom_data: dict[Any, Any],
        *,
        with_open_step: bool,
    ) -> None:
        """With `with_open_step`, the getters also see an action that awaits its next observation, and its reward."""
        vars(self).update(vars(whole))
        self._agent = life.agent
        self._life = life
        self._with_open_step = with_open_step
        self._cut_at = None if state.stops is None else state.stops[life.number]
        self.t_started = state.starts.get(life.number, 0)
        self.agent_id = life.agent
        self.module_id = life.policy
        self.multi_agent_episode_id = whole.id_
        self.custom_data = custom_data

    def __getstate__(self) -> dict[str, Any]:
        attributes = super().__getstate__()
        attributes["_life"] = detached_life(self._life)
        return attributes

    def _end(self) -> int:
        reaches_last_step = self.t == finished_steps(self._life)
        return self._life.end if reaches_last_step else RUNNING

    def _history(self, column: HistoryColumn) -> tuple[list[Any], int]:
        items, stop = super()._history(column)
        if self._with_open_step and self._cut_at is None:
            return items, len(items)
        return items, stop

    @property
    def t(self) -> int:
        return finished_steps(self._life) if self._cut_at is None else self._cut_at


class MultiAgentEpisode(Chunk):
    """Getters return `{agent: ...}` by env step, and leave out agents with nothing at that step."""

    _built_class = BuiltMultiAgentEpisode

    def __init__(self, core: Episode, runner: EpisodeRunner, state: ViewState) -> None:
        super().__init__(core, runner, state)
        self._agent_data: dict[Hashable, dict[Any, Any]] = {}

    @staticmethod
    def _getter_for(column: HistoryColumn) -> Callable[..., Any]:
        """Return the method that reads one column, with RLlib's arguments."""

        def get(
            self: "MultiAgentEpisode",
            indices: Any = None,
            agent_ids: Any = None,
            *,
            env_steps: bool = True,
            neg_index_as_lookback: bool = False,
            fill: Any = None,
            return_list: bool = False,
        ) -> Any:
            agents = self._agents_meant_by(agent_ids)
            if not env_steps:
                return self._by_own_steps(column, agents, indices, neg_index_as_lookback, fill)
            steps = self._by_env_steps(column, agents, indices, neg_index_as_lookback, fill)
            if return_list:
                return [_only(agents, step) for step in steps]
            if is_single_index(indices):
                return _only(agents, steps[0])
            return self._lists_by_agent(column, agents, steps)

        return get

    get_observations = _getter_for(OBS)
    get_actions = _getter_for(ACTIONS)
    get_rewards = _getter_for(REWARDS)
    get_infos = _getter_for(INFOS)

    @property
    def env_t(self) -> int:
        """Env steps since the episode began."""
        return self.t

    @property
    def env_t_started(self) -> int:
        """The env step at which this chunk starts."""
        return self.t_started

    def _agents_meant_by(self, agent_ids: Any) -> Collection[Hashable]:
        """Return the agents that a getter was asked about: several, one, or with None all."""
        if agent_ids is None:
            return list(self.agent_episodes)
        return agent_ids if isinstance(agent_ids, list | set | frozenset) else [agent_ids]

    def _by_env_steps(
        self, column: HistoryColumn, agents: Collection[Hashable], indices: Any, neg_index_as_lookback: bool, fill: Any
    ) -> list[_EnvStep]:
        """Return the env steps at some indices. With `fill`, each has an entry for all of `agents`."""
        log = self._state.step_log[column.name]
        window = Window(self.t_started, min(self.t + column.extra_entries, len(log)), self._lookback)
        if is_single_index(indices):
            if fill is None and indices >= window.stop - window.start:
                raise IndexError(f"Index {indices} is outside this chunk of {len(self)} steps. Pass fill= to pad it.")
            indices = [indices]
        steps = window.pick(log, indices, neg_index_as_lookback=neg_index_as_lookback, fill={})
        if fill is None:
            return steps
        return [{agent: step.get(agent, self._filler(column, agent, fill)) for agent in agents} for step in steps]

    def _lists_by_agent(
        self, column: HistoryColumn, agents: Collection[Hashable], steps: list[_EnvStep]
    ) -> dict[Hashable, Any]:
        lists = {}
        for agent in agents:
            items = [step[agent] for step in steps if agent in step]
            if items:
                lists[agent] = self._as_kept(items, column)
        return lists

    def _by_own_steps(
        self, column: HistoryColumn, agents: Collection[Hashable], indices: Any, neg_index_as_lookback: bool, fill: Any
    ) -> dict[Hashable, Any]:
        """Return what each agent has at some indices, which count its own steps."""
        picked = {}
        for agent, chunk in self._agent_chunks(with_open_step=indices is not None).items():
            chunk.is_numpy = False
            get = getattr(chunk, f"get_{column.name}")
            try:
                items = get(indices, neg_index_as_lookback=neg_index_as_lookback, fill=fill)
            except IndexError:
                continue
            is_empty = type(items) is list and not items
            if agent in agents and not is_empty:
                picked[agent] = self._as_kept(items, column)
        return picked

    def _filler(self, column: HistoryColumn, agent: Hashable, fill: Any) -> Any:
        """Return `fill` in the shape of one of the agent's entries."""
        life = self._core_state.latest_lives.get(agent)
        if life is None or column not in (OBS, ACTIONS):
            return fill
        example = life.obs if column is OBS else life.action
        return map_leaves(lambda leaf: np.full_like(leaf, fill) if isinstance(leaf, np.ndarray) else fill, example)

    def _agent_chunks(self, *, with_open_step: bool) -> dict[Hashable, _AgentChunk]:
        state = self._state
        chunks = {}
        for agent, life in self._core_state.latest_lives.items():
            joined_later = state.stops is not None and life.number not in state.stops
            if joined_later or state.starts.get(life.number) == LEFT_EARLIER:
                continue
            custom_data = self._agent_data.setdefault(agent, {})
            chunks[agent] = _AgentChunk(self, state, life, custom_data, with_open_step=with_open_step)
        return chunks

    @property
    def agent_episodes(self) -> dict[Hashable, _AgentChunk]:
        """Each agent's own steps in this chunk. An agent that left in an earlier chunk has none."""
        return self._agent_chunks(with_open_step=False)

    @property
    def agent_ids(self) -> set[Hashable]:
        """The agents of this chunk."""
        return set(self.agent_episodes)

    def module_for(self, agent_id: Hashable) -> str:
        """Return the id of the agent's module, choosing it now if need be."""
        return self._core.policy_for(agent_id)

    def agent_steps(self) -> int:
        """Return the steps of all agents in this chunk."""
        return sum(len(chunk) for chunk in self.agent_episodes.values())

    def get_return(self, include_hanging_rewards: bool = False) -> float:
        """Return the reward in this chunk. What an agent earns while it waits counts at its next observation."""
        rewards = [chunk.get_return() for chunk in self.agent_episodes.values()]
        if include_hanging_rewards:
            rewards += [life.pending_reward for life in self._core_state.lives if life.end == RUNNING]
        return sum(rewards, 0.0)

    def get_extra_model_outputs(self, key: str, indices: Any = None, agent_ids: Any = None, **_: Any) -> Any:
        """Return an output of the network by agent, indexed by each agent's own steps."""
        acted = self.get_actions(indices, agent_ids)
        chunks = self.agent_episodes
        return {agent: chunks[agent].get_extra_model_outputs(key, indices) for agent in acted}

    def get_sample_batch(self) -> MultiAgentBatch:
        """Return the finished steps of each agent. They are keyed by agent, as RLlib's are."""
        batches = {agent: chunk.get_sample_batch() for agent, chunk in self.agent_episodes.items() if len(chunk)}
        return MultiAgentBatch(batches, len(self))  # type: ignore[arg-type]

    def __getitem__(self, steps: Any) -> NoReturn:
        refuse("slicing a multi-agent episode", "Give the slice to a getter, or slice one of its agent_episodes.")

    def get_agents_to_act(self) -> set[Hashable]:
        """Return the agents that were observed in the latest step and have not finished."""
        lives = self._core_state.latest_lives
        return {agent for agent in self.get_observations(-1) if lives[agent].end == RUNNING}

    def get_agents_that_stepped(self) -> set[Hashable]:
        """Return the agents that were observed in the latest step."""
        return set(self.get_observations(-1))

    def get_terminateds(self) -> dict[Hashable, bool]:
        """Return who has reached a true end, and `__all__`."""
        by_agent = {agent: chunk.is_terminated for agent, chunk in self.agent_episodes.items()}
        return by_agent | {"__all__": self.is_terminated}

    def get_truncateds(self) -> dict[Hashable, bool]:
        """Return who was cut short, and `__all__`."""
        by_agent = {agent: chunk.is_truncated for agent, chunk in self.agent_episodes.items()}
        return by_agent | {"__all__": self.is_truncated}


MultiAgentEpisode.register(BuiltMultiAgentEpisode)


def _only(agents: Collection[Hashable], step: _EnvStep) -> _EnvStep:
    return {agent: step[agent] for agent in agents if agent in step}
