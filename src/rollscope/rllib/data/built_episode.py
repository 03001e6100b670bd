"""An episode that holds its own steps: one that a program builds by hand, or that a connector is shown."""

import uuid
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from rollscope.errors import ConfigError
from rollscope.rllib.data.columns import Window, is_single_index
from rollscope.rllib.data.preprocessing import map_leaves
from rollscope.rllib.data.unsupported import Partial, refuse
from rollscope.spaces import as_gymnasium, blank_value, choices, flat_width, is_one_hot, leaves, nest


def refuse_connector_edit(what: str) -> None:
    """Raise the error for a connector that changes more than the latest observation."""
    refuse(
        f"a connector that {what}",
        "A connector may only replace the latest observation. Do the rest in an env wrapper, or set rewards in "
        "on_episode_step.",
    )


class History(Sequence[Any], Partial):
    """One column of an episode. Its first `lookback` items come before index 0."""

    _shown_as = "InfiniteLookbackBuffer"

    def __init__(self, name: str, items: Iterable[Any] | None = None, lookback: int = 0, space: Any = None) -> None:
        self._name = name
        self._items = [] if items is None else list(items)
        self.lookback = lookback
        self.space = space
        self.is_sampled = False
        """Whether it mirrors steps that are trained on, where only a new latest observation would take effect."""

    def __len__(self) -> int:
        return max(len(self._items) - self.lookback, 0)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items[self.lookback :])

    def __getitem__(self, indices: Any) -> Any:
        return self.get(indices)

    def __setitem__(self, indices: Any, new_data: Any) -> None:
        self.set(new_data, at_indices=indices)

    def append(self, item: Any) -> None:
        """Add an item at the end."""
        self._items.append(item)

    def start_chunk(self, *, keep: int, lookback: int) -> None:
        """Put index 0 at the last `keep` items, and forget all but `lookback` items before those."""
        del self._items[: max(len(self._items) - keep - lookback, 0)]
        self.lookback = max(len(self._items) - keep, 0)

    def _places(self, indices: Any, neg_index_as_lookback: bool, *, pad: bool) -> Sequence[int]:
        window = Window(self.lookback, len(self._items), self.lookback)
        wanted = [indices] if is_single_index(indices) else indices
        places = window.places(wanted, neg_index_as_lookback=neg_index_as_lookback, pad=pad)
        if not pad and not all(0 <= place < len(self._items) for place in places):
            raise IndexError(f"Index {indices} is outside this episode's {len(self)} {self._name}.")
        return places

    def get(
        self,
        indices: Any = None,
        *,
        neg_index_as_lookback: bool = False,
        fill: Any = None,
        one_hot_discrete: bool = False,
    ) -> Any:
        """Return one item for an integer, and a list for other indices. Places that hold none get `fill`."""
        picked = []
        for place in self._places(indices, neg_index_as_lookback, pad=fill is not None):
            if not 0 <= place < len(self._items):
                picked.append(self._filler(fill, one_hot_discrete))
            elif one_hot_discrete:
                picked.append(self._one_hot(self._items[place]))
            else:
                picked.append(self._items[place])
        return picked[0] if is_single_index(indices) else picked

    def set(self, new_data: Any, *, at_indices: Any = None, neg_index_as_lookback: bool = False) -> None:
        """Replace one item for an integer, and a list of them for other indices."""
        places = self._places(at_indices, neg_index_as_lookback, pad=False)
        if self.is_sampled and self._name != "observations":
            refuse_connector_edit(f"sets {self._name}")
        if self.is_sampled and list(places) != [len(self._items) - 1]:
            refuse_connector_edit("sets earlier observations")
        for place, item in zip(places, [new_data] if is_single_index(at_indices) else new_data, strict=True):
            self._items[place] = item

    def _filler(self, fill: Any, one_hot_discrete: bool) -> Any:
        """Return `fill` in the shape of an item."""
        if isinstance(fill, Mapping) or (self.space is None and not self._items):
            return fill
        example = self._items[0] if self._items else blank_value(as_gymnasium(self.space))
        if one_hot_discrete:
            example = self._one_hot(example)
        return map_leaves(lambda leaf: np.full_like(leaf, fill) if np.ndim(leaf) else fill, example)

    def _one_hot(self, item: Any) -> Any:
        if self.space is None:
            raise ConfigError(f"one_hot_discrete needs the space of the {self._name}. Pass it to the episode.")
        space = as_gymnasium(self.space)
        parts = []
        for path, leaf in leaves(space):
            part = item
            for key in path:
                part = part[key]
            parts.append(one_hot_of(part, leaf) if is_one_hot(leaf) else part)
        return nest(space, iter(parts))


def one_hot_of(value: Any, space: gym.Space) -> np.ndarray:
    """Return a value of a Discrete or MultiDiscrete space as one flag for each choice of each entry."""
    counts, starts = choices(space)
    flags = np.zeros(flat_width(space), np.float32)
    flags[np.cumsum(counts) - counts + np.ravel(value).astype(int) - starts] = 1.0
    return flags


def _getter_for(column: str) -> Callable[..., Any]:
    def get(self: "BuiltEpisode", indices: Any = None, **options: Any) -> Any:
        return getattr(self, column).get(indices, **options)

    return get


def _setter_for(column: str) -> Callable[..., None]:
    def put(self: "BuiltEpisode", *, new_data: Any, **options: Any) -> None:
        getattr(self, column).set(new_data, **options)

    return put


class BuiltEpisode(Partial):
    """What `SingleAgentEpisode(...)` makes. n steps hold n actions and rewards, and n + 1 observations and infos.

    As in RLlib, steps that the constructor is given come before index 0, unless `len_lookback_buffer` says how many do.
    """

    _shown_as = "SingleAgentEpisode"
    is_numpy = False

    def __init__(
        self,
        id_: str | None = None,
        *,
        observations: Sequence[Any] | None = None,
        observation_space: Any = None,
        infos: Sequence[Any] | None = None,
        actions: Sequence[Any] | None = None,
        action_space: Any = None,
        rewards: Sequence[Any] | None = None,
        terminated: bool = False,
        truncated: bool = False,
        extra_model_outputs: Mapping[str, Sequence[Any]] | None = None,
        t_started: int | None = None,
        len_lookback_buffer: int | str = "auto",
        agent_id: Hashable = None,
        module_id: str | None = None,
        multi_agent_episode_id: str | None = None,
    ) -> None:
        steps = 0 if rewards is None else len(rewards)
        lookback = steps if isinstance(len_lookback_buffer, str) else min(len_lookback_buffer, steps)
        if infos is None and observations is not None:
            infos = [{} for _ in observations]
        self.id_ = id_ or uuid.uuid4().hex
        self.observations = History("observations", observations, lookback, observation_space)
        self.infos = History("infos", infos, lookback)
        self.actions = History("actions", actions, lookback, action_space)
        self.rewards = History("rewards", rewards, lookback)
        outputs = extra_model_outputs or {}
        self.extra_model_outputs = {name: History(name, items, lookback) for name, items in outputs.items()}
        self.is_terminated = terminated
        self.is_truncated = truncated
        self.t_started = t_started or 0
        self.agent_id = agent_id
        self.multi_agent_episode_id = multi_agent_episode_id
        self.custom_data: dict[Any, Any] = {}
        self.find_module_id: Callable[[], str] | None = None
        """Gives `module_id` if none was given. A mapping function is not called before its answer is needed."""
        self._module_id = module_id

    get_observations = _getter_for("observations")
    get_infos = _getter_for("infos")
    get_actions = _getter_for("actions")
    get_rewards = _getter_for("rewards")
    set_observations = _setter_for("observations")
    set_actions = _setter_for("actions")
    set_rewards = _setter_for("rewards")

    @property
    def module_id(self) -> str | None:
        """The id of the agent's module, in a multi-agent episode."""
        if self._module_id is None and self.find_module_id is not None:
            self._module_id = self.find_module_id()
        return self._module_id

    @property
    def observation_space(self) -> Any:
        """The space that the episode was given, or None."""
        return self.observations.space

    @observation_space.setter
    def observation_space(self, space: Any) -> None:
        self.observations.space = space

    @property
    def action_space(self) -> Any:
        """The space that the episode was given, or None."""
        return self.actions.space

    @action_space.setter
    def action_space(self, space: Any) -> None:
        self.actions.space = space

    @property
    def is_reset(self) -> bool:
        """Whether the first observation has arrived."""
        return len(self.observations) > 0

    @property
    def is_done(self) -> bool:
        """Whether the episode has ended."""
        return bool(self.is_terminated or self.is_truncated)

    @property
    def t(self) -> int:
        """Steps since the episode began."""
        return self.t_started + len(self)

    def __len__(self) -> int:
        return len(self.rewards)

    def __bool__(self) -> bool:
        return True

    def env_steps(self) -> int:
        """Return the steps from index 0 on."""
        return len(self)

    agent_steps = env_steps

    def get_return(self) -> float:
        """Return the reward from index 0 on."""
        return float(sum(self.rewards, 0.0))

    def get_extra_model_outputs(self, key: str, indices: Any = None, **options: Any) -> Any:
        """Return what `add_env_step` was given under a key."""
        return self.extra_model_outputs[key].get(indices, **options)

    def add_env_reset(self, observation: Any, infos: Any = None) -> None:
        """Take the first observation."""
        if self.is_reset:
            raise ConfigError("This episode has had its reset. Make a new one for each of the env's episodes.")
        self.observations.append(observation)
        self.infos.append(infos or {})

    def add_env_step(
        self,
        observation: Any,
        action: Any,
        reward: Any,
        infos: Any = None,
        *,
        terminated: bool = False,
        truncated: bool = False,
        extra_model_outputs: Mapping[str, Any] | None = None,
    ) -> None:
        """Take an action, what else the module gave with it, and what the env answered."""
        if not self.is_reset:
            raise ConfigError("This episode has no first observation. Call add_env_reset before add_env_step.")
        if self.is_done:
            raise ConfigError("This episode has ended. Make a new one for each of the env's episodes.")
        self.observations.append(observation)
        self.infos.append(infos or {})
        self.actions.append(action)
        self.rewards.append(reward)
        for name, output in (extra_model_outputs or {}).items():
            self.extra_model_outputs.setdefault(name, History(name)).append(output)
        self.is_terminated = terminated
        self.is_truncated = truncated

    def mark_as_sampled(self) -> None:
        """Refuse from now on any edit but to the latest observation."""
        for history in (self.observations, self.infos, self.actions, self.rewards):
            history.is_sampled = True

    def start_chunk(self, lookback: int) -> None:
        """Put index 0 at the latest observation, and forget all but `lookback` steps before it."""
        self.t_started = self.t
        for history in (self.observations, self.infos):
            history.start_chunk(keep=1, lookback=lookback)
        for history in (self.actions, self.rewards, *self.extra_model_outputs.values()):
            history.start_chunk(keep=0, lookback=lookback)
