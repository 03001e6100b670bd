"""The new API stack's multi-agent episodes."""

from collections.abc import Hashable
from typing import Any, NoReturn, Self

import numpy as np

from rollscope.episode import Episode, Life
from rollscope.rllib.data.columns import ACTIONS, EXTRA, INFOS, OBS, REWARDS, pick
from rollscope.rllib.data.preprocessing import map_leaves
from rollscope.rllib.data.sample_batch import MultiAgentBatch
from rollscope.rllib.data.single_agent_episode import Chunk, SingleAgentEpisode
from rollscope.rllib.data.unsupported import refuse


class _AgentChunk(SingleAgentEpisode):
    """One agent's own steps in a multi-agent chunk. A step counts once its next observation has arrived."""

    # Whether the getters also see an action that still waits for its next observation, and its reward so far.
    _with_open_step = False

    def __init__(self, whole: "MultiAgentEpisode", slot: Life) -> None:
        vars(self).update(vars(whole), _agent=slot.agent, _slot=slot, t_started=whole._starts.get(slot.life, 0))
        self._cut_at = None if whole._stops is None else whole._stops[slot.life]
        self.agent_id, self.module_id, self.multi_agent_episode_id = slot.agent, slot.policy, whole.id_
        self.custom_data = whole._agent_data.setdefault(slot.agent, {})
        self._slot = slot

    def _end(self) -> int:
        return self._slot.end if self.t == _steps(self._slot) else 0

    def _history(self, column: int) -> tuple[list[Any], int]:
        items, stop = super()._history(column)
        return items, len(items) if self._with_open_step and self._cut_at is None else stop

    @property
    def t(self) -> int:
        return _steps(self._slot) if self._cut_at is None else self._cut_at


def _steps(slot: Life) -> int:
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
        log, one = self._log[column], isinstance(indices, int | np.integer)
        stop, first = min(self.t + EXTRA[column], len(log)), max(self.t_started - self._lookback, 0)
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

    def __init__(self, core: Episode, runner: Any, number: int) -> None:
        super().__init__(core, runner, number)
        # For each column, one dict by agent for each env step.
        self._log: tuple[list[dict[Hashable, Any]], ...] = ([], [], [], [])
        # By life: the agent's own step at which this chunk starts, and at which it was cut.
        self._starts: dict[int, int] = {}
        self._stops: dict[int, int] | None = None
        self._agent_data: dict[Hashable, dict[Any, Any]] = {}

    get_observations, get_actions = _by_agent_getter(OBS), _by_agent_getter(ACTIONS)
    get_rewards, get_infos = _by_agent_getter(REWARDS), _by_agent_getter(INFOS)
    env_t = property(lambda self: self.t)
    env_t_started = property(lambda self: self.t_started)

    def _note_step(self) -> None:
        """Record who saw, did and earned what in the step that has just been linked."""
        core, slots = self._core, self._core._slots
        events = [event for event in core._events if event[0] in slots]
        self._log[OBS].append({agent: slots[agent].obs for agent, obs, *_ in events if obs is not None})
        told = [(agent, info) for agent, obs, _, info, _ in events if obs is not None or info is not None]
        self._log[INFOS].append({agent: {} if info is None else slots[agent].info for agent, info in told})
        if core.length:
            self._log[ACTIONS].append({agent: slots[agent].action for agent in core._actions})
            paid = {agent: slots[agent].reward for agent, *_ in events if slots[agent].reward}
            self._log[REWARDS].append(dict.fromkeys(core._actions, 0.0) | paid)

    def _by_own_steps(self, column: int, agents: Any, indices: Any, lookback: bool, fill: Any) -> dict[Hashable, Any]:
        name, picked = ("get_observations", "get_actions", "get_rewards", "get_infos")[column], {}
        for agent, chunk in self.agent_episodes.items():
            chunk._with_open_step, chunk.is_numpy = indices is not None, False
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

    @property
    def agent_episodes(self) -> dict[Hashable, _AgentChunk]:
        """Each agent's own steps in this chunk. An agent that left in an earlier chunk has none."""
        return {
            agent: _AgentChunk(self, slot)
            for agent, slot in self._core._slots.items()
            if (self._stops is None or slot.life in self._stops) and self._starts.get(slot.life) != -1
        }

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

    def _cut(self) -> Self:
        done, slots = super()._cut(), self._core._slots.values()
        done._stops = {slot.life: _steps(slot) for slot in slots}
        self._starts = {slot.life: -1 if slot.end else _steps(slot) for slot in slots}
        return done
