"""The new API stack's episodes: the part of the engine's episode that falls in one batch."""

import functools
import math
import time
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from rollscope.batch import TERMINATED, TRUNCATED
from rollscope.envs.adapter import SOLE_AGENT
from rollscope.episode import Episode, Slot
from rollscope.rllib.config import Flag
from rollscope.rllib.episodes import EpisodeV2, EpisodeView, acted_rows, model_outputs
from rollscope.rllib.lacking import refuse
from rollscope.rllib.preprocessing import map_leaves

# The columns of a slot's history. Observations and infos have one entry more than the others.
_OBS, _ACTIONS, _REWARDS, _INFOS = range(4)
_EXTRA = (1, 0, 0, 1)
_NO_PAST: tuple[list[Any], ...] = ([], [], [], [])


def _places(indices: Any, start: int, stop: int, first: int, into_lookback: bool, pad: bool) -> Sequence[int]:
    """Turn indices into places in the history. The chunk is `start:stop`, and its lookback begins at `first`."""

    def place(index: int) -> int:
        return start + index if index >= 0 or into_lookback else stop + index

    if indices is None:
        return range(start, stop)
    if not isinstance(indices, slice):
        return [place(index) for index in indices]
    low = start if indices.start is None else place(indices.start)
    high = stop if indices.stop is None else place(indices.stop)
    return (range(low, high) if pad else range(max(low, first), min(high, stop)))[:: indices.step]


def _pick(items: Sequence[Any], start: int, stop: int, first: int, indices: Any, lookback: bool, fill: Any) -> Any:
    one = isinstance(indices, int | np.integer)
    picked = []
    for place in _places([indices] if one else indices, start, stop, first, lookback, fill is not None):
        if first <= place < stop:
            picked.append(items[place])
        elif fill is None:
            raise IndexError(f"Index {indices} is outside this chunk of {stop - start} items. Pass fill= to pad it.")
        elif items and isinstance(items[0], np.ndarray):
            picked.append(np.full_like(items[0], fill))
        else:
            picked.append(fill)
    return picked[0] if one else picked


class _Column(Sequence[Any]):
    """One column of a chunk, read as a list."""

    def __init__(self, get: Any, put: Any = None) -> None:
        self.get, self._put = get, put or _refuse_edit

    def __getitem__(self, index: Any) -> Any:
        return self.get(index)

    def __len__(self) -> int:
        return len(self.get())

    def __iter__(self) -> Iterator[Any]:
        return iter(self.get())

    def __setitem__(self, index: Any, value: Any) -> None:
        self._put(new_data=value, at_indices=index)


class _Outputs:
    """The network's outputs in a chunk, by name."""

    def __init__(self, chunk: "SingleAgentEpisode") -> None:
        self._chunk = chunk

    def __getitem__(self, key: str) -> _Column:
        return _Column(functools.partial(self._chunk.get_extra_model_outputs, key))


def _refuse_edit(*args: Any, **kwargs: Any) -> None:
    refuse("editing a running episode, but for one agent's rewards", "Use an env wrapper.")


def _getter(column: int) -> Any:
    def get(
        self: "SingleAgentEpisode", indices: Any = None, *, neg_index_as_lookback: bool = False, fill: Any = None
    ) -> Any:
        slot = self._core._slots.get(self._agent)
        items = ((slot and slot.past) or _NO_PAST)[column]
        stop = min(self.t + _EXTRA[column], len(items))
        # Step hooks mostly ask for the latest item.
        if type(indices) is int and indices == -1 and stop > self.t_started and not neg_index_as_lookback:
            return items[stop - 1]
        first = max(self.t_started - self._lookback, 0)
        return _pick(items, self.t_started, stop, first, indices, neg_index_as_lookback, fill)

    return get


class Chunk(EpisodeView):
    """After a cut, `len`, `get_return` and index 0 start again, and `custom_data` carries over."""

    def __init__(self, core: Episode, runner: Any, number: int) -> None:
        super().__init__(core, runner, number)
        self.custom_data: dict[Any, Any] = {}
        self._timestep_data: dict[str, list[Any]] = {}
        self._lookback = runner.config.episode_lookback_horizon
        self._earlier: list[Any] = []
        self.t_started = 0
        # The step at which a chunk was cut; None while it can still grow.
        self._cut_at: int | None = None

    set_observations = set_actions = set_rewards = _refuse_edit

    @property
    def id_(self) -> str:
        """The same for all chunks of an episode."""
        return f"{self._number:014x}"

    def _end(self) -> int:
        return self._core._end if self._cut_at is None else 0

    @property
    def is_done(self) -> bool:
        """Whether the episode ends in this chunk."""
        return self._end() != 0

    @property
    def is_terminated(self) -> bool:
        """Whether it reached a true end."""
        return self._end() == TERMINATED

    @property
    def is_truncated(self) -> bool:
        """Whether it was cut short, as by a time limit."""
        return self._end() == TRUNCATED

    @property
    def t(self) -> int:
        """Steps since the episode began."""
        return self._core.length if self._cut_at is None else self._cut_at

    def __len__(self) -> int:
        return self.t - self.t_started

    def __bool__(self) -> bool:
        return True

    def env_steps(self) -> int:
        """Return the steps in this chunk."""
        return len(self)

    def get_duration_s(self) -> float:
        """Return the seconds since the episode was created."""
        return time.perf_counter() - self._began

    def add_temporary_timestep_data(self, key: str, data: Any) -> None:
        """Append to a list that lasts for the whole episode."""
        self._timestep_data.setdefault(key, []).append(data)

    def get_temporary_timestep_data(self, key: str) -> list[Any]:
        """Return that list. It is empty if nothing was added."""
        return self._timestep_data.get(key, [])

    def _cut(self) -> Self:
        """Return this chunk as it stands, and start the next."""
        done = object.__new__(type(self))
        vars(done).update(vars(self), _cut_at=self.t, _earlier=[], _values={}, _on_step=[])
        self._earlier.append(done)
        self.t_started = self.t
        return done


class SingleAgentEpisode(Chunk):
    """n steps hold n actions and rewards, and n + 1 observations and infos. Actions are as the env received them."""

    _agent: Hashable = SOLE_AGENT
    get_observations, get_actions = _getter(_OBS), _getter(_ACTIONS)
    get_rewards, get_infos = _getter(_REWARDS), _getter(_INFOS)
    observations = property(lambda self: _Column(self.get_observations))
    actions = property(lambda self: _Column(self.get_actions))
    rewards = property(lambda self: _Column(self.get_rewards, self.set_rewards))
    infos = property(lambda self: _Column(self.get_infos))

    extra_model_outputs = property(lambda self: _Outputs(self))

    def set_rewards(self, *, new_data: Any, at_indices: Any = None, neg_index_as_lookback: bool = False) -> None:
        """Replace rewards of this chunk while it is being sampled. They are trained on, and count in the return."""
        slot, one = self._core._slots[self._agent], isinstance(at_indices, int | np.integer)
        places = _places([at_indices] if one else at_indices, self.t_started, self.t, 0, neg_index_as_lookback, False)
        for place, value in zip(places, map(float, [new_data] if one else new_data), strict=True):
            if not self.t_started <= place < self.t or not math.isfinite(value):
                raise IndexError(f"Rewards must be finite, at indices inside this chunk of {len(self)} steps.")
            if self._cut_at is not None or slot.episode is None or slot.past is None:
                refuse("setting rewards after their chunk was cut", "Set them in on_episode_step or on_episode_end.")
            slot.total += value - slot.past[_REWARDS][place]
            slot.earned[place - slot.steps] = slot.past[_REWARDS][place] = value

    def get_return(self) -> float:
        """Return the reward in this chunk."""
        return sum(self.get_rewards(), 0.0)

    def agent_steps(self) -> int:
        """Return the steps in this chunk."""
        return len(self)

    def get_extra_model_outputs(self, key: str, indices: Any = None, *, fill: Any = None, **_: Any) -> Any:
        """Return `vf_preds`, `action_dist_inputs` or `action_logp`, while this chunk is being sampled."""
        slot = self._core._slots[self._agent]
        rows = acted_rows(slot) if self._cut_at is None else []
        items = list(model_outputs(slot, rows)[key]) if rows else []
        return _pick(items, 0, len(items), 0, indices, False, fill)


class _AgentChunk(SingleAgentEpisode):
    """One agent's own steps in a multi-agent chunk. A step counts once its next observation has arrived."""

    def __init__(self, whole: "MultiAgentEpisode", slot: Slot) -> None:
        vars(self).update(vars(whole), _agent=slot.agent, _slot=slot, t_started=whole._starts.get(slot.life, 0))
        self._cut_at = None if whole._stops is None else whole._stops[slot.life]
        self.agent_id, self.module_id, self.multi_agent_episode_id = slot.agent, slot.policy, whole.id_
        self.custom_data = whole._agent_data.setdefault(slot.agent, {})
        self._slot = slot

    def _end(self) -> int:
        return self._slot.end if self._cut_at is None else 0

    @property
    def t(self) -> int:
        return _steps(self._slot) if self._cut_at is None else self._cut_at


def _steps(slot: Slot) -> int:
    return len(slot.past[_OBS]) - 1 if slot.past else slot.steps + len(slot.earned)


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
        stop, first = min(self.t + _EXTRA[column], len(log)), max(self.t_started - self._lookback, 0)
        if one and fill is None and indices >= stop - self.t_started:
            raise IndexError(f"Index {indices} is outside this chunk of {len(self)} steps. Pass fill= to pad it.")
        steps = _pick(log, self.t_started, stop, first, [indices] if one else indices, neg_index_as_lookback, {})
        if fill is not None:
            steps = [{agent: step.get(agent, self._filler(column, agent, fill)) for agent in agents} for step in steps]
        if one or return_list:
            steps = [{agent: step[agent] for agent in agents if agent in step} for step in steps]
            return steps if return_list else steps[0]
        by_agent = {agent: [step[agent] for step in steps if agent in step] for agent in agents}
        return {agent: items for agent, items in by_agent.items() if items}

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

    get_observations, get_actions = _by_agent_getter(_OBS), _by_agent_getter(_ACTIONS)
    get_rewards, get_infos = _by_agent_getter(_REWARDS), _by_agent_getter(_INFOS)
    env_t = property(lambda self: self.t)
    env_t_started = property(lambda self: self.t_started)

    def _note_step(self) -> None:
        """Record who saw, did and earned what in the step that has just been linked."""
        core, slots = self._core, self._core._slots
        events = [event for event in core._events if event[0] in slots]
        self._log[_OBS].append({agent: slots[agent].obs for agent, obs, *_ in events if obs is not None})
        infos = {agent: slots[agent].info for agent, obs, _, info, _ in events if obs is not None or info is not None}
        self._log[_INFOS].append(infos)
        if core.length:
            self._log[_ACTIONS].append({agent: slots[agent].action for agent in core._actions})
            paid = {agent: slots[agent].reward for agent, *_ in events if slots[agent].reward}
            self._log[_REWARDS].append(dict.fromkeys(core._actions, 0.0) | paid)

    def _by_own_steps(self, column: int, agents: Any, indices: Any, lookback: bool, fill: Any) -> dict[Hashable, Any]:
        name, picked = ("get_observations", "get_actions", "get_rewards", "get_infos")[column], {}
        for agent, chunk in self.agent_episodes.items():
            try:
                items = getattr(chunk, name)(indices, neg_index_as_lookback=lookback, fill=fill)
            except IndexError:
                continue
            if agent in agents and not (type(items) is list and not items):
                picked[agent] = items
        return picked

    def _filler(self, column: int, agent: Hashable, fill: Any) -> Any:
        slot = self._core._slots.get(agent)
        like = None if slot is None or column > _ACTIONS else (slot.obs, slot.action)[column]
        return map_leaves(lambda leaf: np.full_like(leaf, fill) if isinstance(leaf, np.ndarray) else fill, like)

    @property
    def agent_episodes(self) -> dict[Hashable, SingleAgentEpisode]:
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


class _EndFlag(Flag):
    """The new stack reads `is_done` and its kin as attributes, and the old one calls them with an agent."""

    ask: Any

    def __call__(self, agent_id: Hashable = SOLE_AGENT) -> bool:
        return self.ask(agent_id)

    def __repr__(self) -> str:
        return repr(bool(self))


def _either_way(name: str) -> property:
    def read(self: Any) -> Any:
        value = getattr(Chunk, name).fget(self)
        if self._runner is None or self._runner._stack.new:
            return value
        flag = _EndFlag(value)
        flag.ask = getattr(EpisodeV2, name).__get__(self)
        return flag

    return property(read)


class _BothStacks(EpisodeV2):
    is_done: Any = _either_way("is_done")
    is_terminated: Any = _either_way("is_terminated")
    is_truncated: Any = _either_way("is_truncated")


class AnySingleAgentEpisode(_BothStacks, SingleAgentEpisode):
    """For a program that named no API stack."""


class AnyMultiAgentEpisode(_BothStacks, MultiAgentEpisode):
    """For a program that named no API stack."""
