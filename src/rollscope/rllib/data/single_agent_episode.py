"""The new API stack's episodes: the part of the core's episode that falls in one batch."""

import functools
import math
import time
from collections.abc import Callable, Hashable
from typing import Any, Self, TypeVar

import gymnasium
import numpy as np

from rollscope.batch import RUNNING, TERMINATED, TRUNCATED
from rollscope.envs.adapters.base import SOLE_AGENT, Adapter, AdapterWrapper
from rollscope.episode import Episode
from rollscope.rllib.data.built_episode import BuiltEpisode
from rollscope.rllib.data.columns import (
    ACTIONS,
    INFOS,
    OBS,
    REWARDS,
    Column,
    HistoryColumn,
    Window,
    is_single_index,
    refuse_edit,
    stacked,
)
from rollscope.rllib.data.core_episodes import acted_rows, model_outputs
from rollscope.rllib.data.episode_v2 import EpisodeView
from rollscope.rllib.data.sample_batch import SampleBatch
from rollscope.rllib.data.unsupported import PartialType, is_ours, refuse
from rollscope.rllib.data.view_state import EpisodeRunner, ModelOutputs, ViewState

_ChunkT = TypeVar("_ChunkT", bound="Chunk")


class _ChunkType(PartialType):
    """A runner makes views of the core's episodes. A program that calls the same class gets an episode to fill."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        if args and isinstance(args[0], Episode | EpisodeView):
            return super().__call__(*args, **kwargs)
        if not is_ours(cls):
            refuse(f"the episode class {cls.__name__}", "Use RLlib's own class, and keep your values in custom_data.")
        return cls._built_class(*args, **kwargs)


def _introduce_to_connectors(chunk: "Chunk", adapter: Adapter) -> None:
    """Let the env's connectors, if it has any, share an episode's id, `custom_data` and modules."""
    while isinstance(adapter, AdapterWrapper):
        # The attribute is the front's own: `connectors/adapter.py` has it.
        if hasattr(adapter, "next_episode"):
            adapter.next_episode = chunk
        adapter = adapter.inner


class Chunk(EpisodeView, metaclass=_ChunkType):
    """The steps of an episode that fall in one batch.

    In the next batch, `len`, `get_return` and index 0 start again, and `custom_data` carries over.
    """

    def __init__(self, core: Episode, runner: EpisodeRunner, state: ViewState) -> None:
        super().__init__(core, runner, state)
        self.custom_data: dict[Any, Any] = {}
        self._timestep_data: dict[str, list[Any]] = {}
        self._lookback = runner.view.config.episode_lookback_horizon
        self.t_started = 0
        # The step at which a chunk was cut; None while it can still grow.
        self._cut_at: int | None = None
        self.is_numpy = False
        _introduce_to_connectors(self, self._core_state.adapter)

    set_observations = refuse_edit
    set_actions = refuse_edit
    set_rewards = refuse_edit

    @property
    def id_(self) -> str:
        """The same for all chunks of an episode."""
        return f"{self._state.episode_id:014x}"

    @property
    def is_reset(self) -> bool:
        """Whether the first observation has arrived."""
        return self._state.has_started

    def to_numpy(self) -> Self:
        """Have the getters return arrays in place of lists, but for infos."""
        self.is_numpy = True
        return self

    def _as_kept(self, picked: Any, column: HistoryColumn | None = None) -> Any:
        """Return what a getter has picked, as arrays if `to_numpy` has asked for that."""
        if self.is_numpy and type(picked) is list and column is not INFOS:
            return stacked(picked)
        return picked

    def _end(self) -> int:
        return self._core_state.end if self._cut_at is None else RUNNING

    @property
    def is_done(self) -> bool:
        """Whether the episode ends in this chunk."""
        return self._end() != RUNNING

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
        return time.perf_counter() - self._state.created_at

    def add_temporary_timestep_data(self, key: str, data: Any) -> None:
        """Append to a list that lasts for the whole episode."""
        self._timestep_data.setdefault(key, []).append(data)

    def get_temporary_timestep_data(self, key: str) -> list[Any]:
        """Return that list. It is empty if nothing was added."""
        return self._timestep_data.get(key, [])


def copy_chunk(chunk: _ChunkT, state: ViewState, start: int, cut_at: int | None) -> _ChunkT:
    """Return a chunk of the same episode, with whatever attributes the program has set on `chunk`.

    Args:
        chunk: The chunk to copy.
        state: The state behind the copy.
        start: The episode's step at which the copy starts.
        cut_at: The step at which it stops, or None if it runs to the episode's end.
    """
    part = object.__new__(type(chunk))
    vars(part).update(vars(chunk), _state=state, t_started=start, _cut_at=cut_at)
    return part


class SingleAgentEpisode(Chunk):
    """n steps hold n actions and rewards, and n + 1 observations and infos. Actions are as the env received them."""

    _agent: Hashable = SOLE_AGENT
    _built_class = BuiltEpisode

    @staticmethod
    def _getter_for(column: HistoryColumn) -> Callable[..., Any]:
        """Return the method that reads one column, with RLlib's arguments."""

        def get(
            self: "SingleAgentEpisode", indices: Any = None, *, neg_index_as_lookback: bool = False, fill: Any = None
        ) -> Any:
            items, stop = self._history(column)
            # Step hooks mostly ask for the latest item.
            if type(indices) is int and indices == -1 and stop > self.t_started and not neg_index_as_lookback:
                return items[stop - 1]
            window = Window(self.t_started, stop, self._lookback)
            picked = window.pick(items, indices, neg_index_as_lookback=neg_index_as_lookback, fill=fill)
            return self._as_kept(picked, column)

        return get

    get_observations = _getter_for(OBS)
    get_actions = _getter_for(ACTIONS)
    get_rewards = _getter_for(REWARDS)
    get_infos = _getter_for(INFOS)

    @property
    def observations(self) -> Column:
        """This chunk's observations, read as a list."""
        return Column(self.get_observations, self._count(OBS))

    @property
    def actions(self) -> Column:
        """This chunk's actions, read as a list."""
        return Column(self.get_actions, self._count(ACTIONS))

    @property
    def rewards(self) -> Column:
        """This chunk's rewards, as a list whose items can be assigned too."""
        return Column(self.get_rewards, self._count(REWARDS), self.set_rewards)

    @property
    def infos(self) -> Column:
        """This chunk's infos, read as a list."""
        return Column(self.get_infos, self._count(INFOS))

    @property
    def observation_space(self) -> gymnasium.Space:
        """The agent's observation space."""
        return self._core_state.adapter.spaces(self._agent).observation

    @property
    def action_space(self) -> gymnasium.Space:
        """The agent's action space."""
        return self._core_state.adapter.spaces(self._agent).action

    def _history(self, column: HistoryColumn) -> tuple[list[Any], int]:
        """Return a column from the agent's first step on, and where this chunk stops in it."""
        life = self._core_state.latest_lives.get(self._agent)
        if life is None or life.history is None:
            return [], 0
        items = column.read(life.history)
        return items, min(self.t + column.extra_entries, len(items))

    def _count(self, column: HistoryColumn) -> int:
        _, stop = self._history(column)
        return stop - self.t_started

    def __getitem__(self, steps: slice) -> Self:
        """Return a run of steps as a chunk of their own."""
        if not isinstance(steps, slice) or steps.step not in (None, 1):
            refuse(f"indexing an episode with {steps!r}", "Use episode[start:stop], or a getter such as get_rewards.")
        start, stop, _ = steps.indices(len(self))
        keeps_end = self.is_done and stop == len(self)
        cut_at = self._cut_at if keeps_end else self.t_started + max(start, stop)
        return copy_chunk(self, self._state, self.t_started + start, cut_at)

    def slice(self, slice_: Any, **_: Any) -> Self:
        """Return `self[slice_]`."""
        return self[slice_]

    def set_rewards(self, *, new_data: Any, at_indices: Any = None, neg_index_as_lookback: bool = False) -> None:
        """Replace rewards of this chunk while it is being sampled. They are trained on, and count in the return."""
        life = self._core_state.latest_lives[self._agent]
        if is_single_index(at_indices):
            at_indices = [at_indices]
            new_data = [new_data]
        places = Window(self.t_started, self.t).places(at_indices, neg_index_as_lookback=neg_index_as_lookback)
        for place, reward in zip(places, map(float, new_data), strict=True):
            if not self.t_started <= place < self.t or not math.isfinite(reward):
                raise IndexError(f"Rewards must be finite, at indices inside this chunk of {len(self)} steps.")
            if self._cut_at is not None or life.episode is None or life.history is None:
                refuse("setting rewards after their chunk was cut", "Set them in on_episode_step or on_episode_end.")
            life.total_reward += reward - life.history.rewards[place]
            # The life's own list, which is what is trained on, starts with the batch in hand.
            life.rewards[place - life.flushed_steps] = reward
            life.history.rewards[place] = reward

    def get_return(self) -> float:
        """Return the reward in this chunk."""
        return float(sum(self.get_rewards(), 0.0))

    def agent_steps(self) -> int:
        """Return the steps in this chunk."""
        return len(self)

    def _outputs(self) -> dict[str, np.ndarray]:
        """Return the network's outputs from this chunk's first step on, or none if its rows are gone."""
        life = self._core_state.latest_lives[self._agent]
        if self._state.kept_outputs is None:
            outputs = ModelOutputs(life.flushed_steps, model_outputs(life, acted_rows(life)))
        else:
            outputs = self._state.kept_outputs[life.number]
        if outputs.first_step > self.t_started:
            return {}
        start = self.t_started - outputs.first_step
        stop = None if self._cut_at is None else self._cut_at - outputs.first_step
        return {name: column[start:stop] for name, column in outputs.columns.items()}

    @property
    def extra_model_outputs(self) -> dict[str, Column]:
        """The network's outputs, by name."""
        get = self.get_extra_model_outputs
        return {key: Column(functools.partial(get, key), len(column)) for key, column in self._outputs().items()}

    def get_extra_model_outputs(self, key: str, indices: Any = None, *, fill: Any = None, **_: Any) -> Any:
        """Return `vf_preds`, `action_dist_inputs` or `action_logp`."""
        outputs = self._outputs()
        items = list(outputs[key]) if outputs else []
        return self._as_kept(Window(0, len(items)).pick(items, indices, fill=fill))

    def get_data_dict(self) -> dict[str, Any]:
        """Return one entry for each step, in columns that are named as a `SampleBatch`'s."""
        steps = range(self.t_started, self.t)
        before_last = slice(len(self))
        lists: dict[str, list[Any]] = {
            "t": list(steps),
            "eps_id": [self.id_] * len(self),
            "terminateds": [bool(self.is_terminated) and step == steps[-1] for step in steps],
            "truncateds": [bool(self.is_truncated) and step == steps[-1] for step in steps],
        }
        for name, column in self._outputs().items():
            lists[name] = list(column[before_last])
        columns = {name: self._as_kept(items) for name, items in lists.items()}
        columns["obs"] = self.get_observations(before_last)
        columns["infos"] = self.get_infos(before_last)
        columns["actions"] = self.get_actions()
        columns["rewards"] = self.get_rewards()
        return columns

    def get_sample_batch(self) -> SampleBatch:
        """Return `get_data_dict` as a batch."""
        return SampleBatch(self.get_data_dict())


SingleAgentEpisode.register(BuiltEpisode)
