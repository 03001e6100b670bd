"""The new API stack's multi-agent episodes."""

from collections.abc import Hashable
from typing import Any, NoReturn

import numpy as np

from rollscope.episode import Episode, Life
from rollscope.rllib.data.columns import ACTIONS, EXTRA, INFOS, OBS, REWARDS, pick
from rollscope.rllib.data.episode_state import LEFT_EARLIER, EpisodeRunner, EpisodeState
from rollscope.rllib.data.preprocessing import map_leaves
from rollscope.rllib.data.sample_batch import MultiAgentBatch
from rollscope.rllib.data.single_agent_episode import Chunk, SingleAgentEpisode
from rollscope.rllib.data.unsupported import refuse


class _AgentChunk(SingleAgentEpisode):
    """One agent's own steps in a multi-agent chunk. A step counts once its next observation has arrived."""

    def __init__(
        self,
        whole: "MultiAgentEpisode",
        state: EpisodeState,
        slot: Life,
        custom_data: dict[Any, Any],
        *,
        with_open_step: bool,
    ) -> None:
        """With `with_open_step`, the getters also see an action that awaits its next observation, and its reward."""
        vars(self).update(vars(whole))
        self._agent = slot.agent
        self._slot = slot
        self._with_open_step = with_open_step
        self._cut_at = None if state.stops is None else state.stops[slot.life]
        self.t_started = state.starts.get(slot.life, 0)
        self.agent_id = slot.agent
        self.module_id = slot.policy
        self.multi_agent_episode_id = whole.id_
        self.custom_data = custom_data

    def _end(self) -> int:
        return self._slot.end if self.t == finished_steps(self._slot) else 0

    def _history(self, column: int) -> tuple[list[Any], int]:
        items, stop = super()._history(column)
        return items, len(items) if self._with_open_step and self._cut_at is None else stop

    @property
    def t(self) -> int:
        return finished_steps(self._slot) if self._cut_at is None else self._cut_at


def finished_steps(slot: Life) -> int:
    """Return how many of a life's steps have had their next observation."""
    return len(slot.past[OBS]) - 1 if slot.past else slot.steps + len(slot.earned)


def _by_agent_getter(column: int) -> Any:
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
        agents = list(self.agent_episodes) if agent_ids is None else agent_ids
        agents = agents if isinstance(agents, list | set | frozenset) else [agents]
        if not env_steps:
            return self._by_own_steps(column, agents, indices, neg_index_as_lookback, fill)
        log = self._state.step_log[column]
        one = isinstance(indices, int | np.integer)
        stop = min(self.t + EXTRA[column], len(log))
        first = max(self.t_started - self._lookback, 0)
        if one and fill is None and indices >= stop - self.t_started:
            raise IndexError(f"Index {indices} is outside this chunk of {len(self)} steps. Pass fill= to pad it.")
        steps = pick(log, self.t_started, stop, first, [indices] if one else indices, neg_index_as_lookback, {})
        if fill is not None:
            steps = [{agent: step.get(agent, self._filler(column, agent, fill)) for agent in agents} for step in steps]
        if one or return_list:
            steps = [{agent: step[agent] for agent in agents if agent in step} for step in steps]
            return steps if return_list else steps[0]
        by_agent = {agent: [step[agent] for step in steps if agent in step] for agent in agents}
        return {agent: self._as_kept(items, column) for agent, items in by_agent.items() if items}

    return get


class MultiAgentEpisode(Chunk):
    """Getters return `{agent: ...}` by env step, and leave out agents with nothing at that step."""

    def __init__(self, core: Episode, runner: EpisodeRunner, state: EpisodeState) -> None:
        super().__init__(core, runner, state)
        self._agent_data: dict[Hashable, dict[Any, Any]] = {}

    get_observations = _by_agent_getter(OBS)
    get_actions = _by_agent_getter(ACTIONS)
    get_rewards = _by_agent_getter(REWARDS)
    get_infos = _by_agent_getter(INFOS)
    env_t = property(lambda self: self.t)
    env_t_started = property(lambda self: self.t_started)

    def _by_own_steps(self, column: int, agents: Any, indices: Any, lookback: bool, fill: Any) -> dict[Hashable, Any]:
        name = ("get_observations", "get_actions", "get_rewards", "get_infos")[column]
        picked = {}
        for agent, chunk in self._agent_chunks(with_open_step=indices is not None).items():
            chunk.is_numpy = False
            try:
                items = getattr(chunk, name)(indices, neg_index_as_lookback=lookback, fill=fill)
            except IndexError:
                continue
            if agent in agents and not (type(items) is list and not items):
                picked[agent] = self._as_kept(items, column)
        return picked

    def _filler(self, column: int, agent: Hashable, fill: Any) -> Any:
        slot = self._core._slots.get(agent)
        like = None if slot is None or column > ACTIONS else (slot.obs, slot.action)[column]
        return map_leaves(lambda leaf: np.full_like(leaf, fill) if isinstance(leaf, np.ndarray) else fill, like)

    def _agent_chunks(self, *, with_open_step: bool) -> dict[Hashable, _AgentChunk]:
        state = self._state
        chunks = {}
        for agent, slot in self._core._slots.items():
            joined_later = state.stops is not None and slot.life not in state.stops
            if joined_later or state.starts.get(slot.life) == LEFT_EARLIER:
                continue
            custom_data = self._agent_data.setdefault(agent, {})
            chunks[agent] = _AgentChunk(self, state, slot, custom_data, with_open_step=with_open_step)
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
        return sum(map(len, self.agent_episodes.values()))

    def get_return(self, include_hanging_rewards: bool = False) -> float:
        """Return the reward in this chunk. What an agent earns while it waits counts at its next observation."""
        hanging = [slot.pending for slot in self._core._lives if include_hanging_rewards and not slot.end]
        return sum([chunk.get_return() for chunk in self.agent_episodes.values()] + hanging, 0.0)

    def get_extra_model_outputs(self, key: str, indices: Any = None, agent_ids: Any = None, **_: Any) -> Any:
        """Return an output of the network by agent, indexed by each agent's own steps."""
        acted = self.get_actions(indices, agent_ids)
        return {agent: self.agent_episodes[agent].get_extra_model_outputs(key, indices) for agent in acted}

    def get_sample_batch(self) -> MultiAgentBatch:
        """Return the finished steps of each agent. They are keyed by agent, as RLlib's are."""
        batches = {agent: chunk.get_sample_batch() for agent, chunk in self.agent_episodes.items() if len(chunk)}
        return MultiAgentBatch(batches, len(self))  # type: ignore[arg-type]

    def __getitem__(self, steps: Any) -> NoReturn:
        refuse("slicing a multi-agent episode", "Give the slice to a getter, or slice one of its agent_episodes.")

    def get_agents_to_act(self) -> set[Hashable]:
        """Return the agents that were observed in the latest step and have not finished."""
        return {agent for agent in self.get_observations(-1) if not self._core._slots[agent].end}

    def get_agents_that_stepped(self) -> set[Hashable]:
        """Return the agents that were observed in the latest step."""
        return set(self.get_observations(-1))

    def get_terminateds(self) -> dict[Hashable, bool]:
        """Return who has reached a true end, and `__all__`."""
        return {agent: c.is_terminated for agent, c in self.agent_episodes.items()} | {"__all__": self.is_terminated}

    def get_truncateds(self) -> dict[Hashable, bool]:
        """Return who was cut short, and `__all__`."""
        return {agent: c.is_truncated for agent, c in self.agent_episodes.items()} | {"__all__": self.is_truncated}
