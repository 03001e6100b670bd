"""One episode as hooks see it, and the slots of its agents."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rollscope.batch import LIVES_PER_ENV, RUNNING, TERMINATED, TRUNCATED, Batch
from rollscope.envs.adapters.base import SOLE_AGENT, Adapter, Event
from rollscope.errors import listing, suggest
from rollscope.history import MIN_STEPS, HistoryFiles, Past, StoredHistory
from rollscope.metrics.collector import REDUCERS, check_log, named_values
from rollscope.utils.copying import SCALARS

# Starts the name under which the loop knows a baseline that plays in a policy's place.
BASELINE_PREFIX = "baseline:"
_MAX_LOGGED = 2000


class Series(Sequence[Any]):
    """A read-only list of what had happened when `history()` was called. Making one copies nothing."""

    def __init__(self, items: list[Any]) -> None:
        self._items, self._length = items, len(items)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        chosen = range(self._length)[index]
        return self._items[chosen] if isinstance(chosen, int) else [self._items[each] for each in chosen]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items[: self._length])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.array(list(self), dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)

    def __repr__(self) -> str:
        return repr(list(self))


@dataclass(frozen=True)
class History:
    """One agent's life so far. Action i was chosen on `obs[i]`, earned `rewards[i]` and led to `obs[i + 1]`."""

    obs: Series
    actions: Series
    rewards: Series
    infos: Series

    def __getitem__(self, name: str) -> Series:
        return vars(self)[name]


class Life:
    """One agent in one env for one life. The loop writes it, and `Episode` reads it."""

    __slots__ = (
        *("acted", "action", "agent", "block", "earned", "edits", "end", "episode", "held", "info", "life", "noise"),
        *("obs", "past", "pending", "policy", "reward", "rows", "state", "steps", "stored", "tape", "total"),
        *("last_step", "was_read"),
    )

    def __init__(self, agent: Hashable, episode: "Episode", life: int) -> None:
        self.agent, self.life = agent, life
        self.episode: Any = episode
        self.end = RUNNING
        # The latest that the env gave and received.
        self.obs: Any = None
        self.info: Any = {}
        self.action: Any = None
        self.reward = 0.0
        # All reward of this life, and what has come since the last action.
        self.total = self.pending = 0.0
        # Its rows in the current block, the reward between each row and the next, and the transitions before them.
        self.rows: list[int] = []
        self.earned: list[float] = []
        self.steps = 0
        self.acted = False
        # 1 while its last transition is kept out of batches, in case more reward follows its end.
        self.held = 0
        # These are set at the first observation, when a policy is picked.
        self.policy: str | None = None
        self.block: Any = None
        self.noise: Any = None
        self.state: np.ndarray | None = None
        self.tape: Any = None
        self.edits: tuple[np.ndarray, np.ndarray] | None = None
        # Observations, actions, rewards and infos, if history is kept.
        self.past: Past | None = None
        # The part of it that has gone to disk, as none does once a hook has asked for the history.
        self.stored: StoredHistory | None = None
        self.was_read = False
        # After its end: a batch that holds a copy of its last transition, and where, in case more reward follows.
        self.last_step: tuple[Batch, int] | None = None

    def store_history(self, files: HistoryFiles) -> None:
        """Move the history of earlier batches out of memory, if the life is long and nobody reads it."""
        # The last step stays, since a late reward may yet be added to it.
        steps = self.steps - 1
        if self.past is not None and not self.was_read and steps > MIN_STEPS:
            self.stored = self.stored or StoredHistory()
            if steps > self.stored.steps:
                self.stored.take(self.past, steps, files)

    def infos(self, start: int, count: int) -> list[Any] | None:
        """Return some infos of this batch, by their steps in the life. None means that no history is kept."""
        start -= self.stored.steps if self.stored else 0
        return self.past[3][start : start + count] if self.past else None


class Episode:
    """One object for a whole episode, however many batches it spans.

    Methods that take an agent need none in a single-agent env. For an agent that left and came back, they describe
    its latest life.
    """

    def __init__(
        self,
        id: str,
        seed: int | None,
        env_index: int,
        worker_index: int,
        iteration: int,
        evaluation: bool,
        choose_policy: Callable[[Hashable, "Episode"], str],
        adapter: Adapter,
    ) -> None:
        self.id = id
        self.seed = seed
        self.env_index = env_index
        self.worker_index = worker_index
        self.iteration = iteration
        """The iteration that is sampling now, counted from 1."""
        self.evaluation = evaluation
        self.baseline: str | None = None
        """The name of the baseline that plays, if one does."""
        self.length = 0
        """Env steps so far."""
        self.data: dict[Any, Any] = {}
        """Yours. A copy reaches the trainer in the episode's record, except keys that start with an underscore."""
        self._choose_policy, self._adapter = choose_policy, adapter
        self._end = RUNNING
        self._slots: dict[Hashable, Life] = {}
        self._lives: list[Life] = []
        self._chosen: dict[Hashable, str] = {}
        self._logged: dict[str, tuple[str, list[float]]] = {}
        # For a mean, how many more values were logged than its list holds, as `_shorten_logs` adds them up.
        self._merged: dict[str, int] = {}
        # The latest step as the env gave it, and the actions that it was given.
        self._events: Sequence[Event] = ()
        self._shared_info: Mapping[Any, Any] | None = None
        self._actions: dict[Hashable, Any] = {}

    def __repr__(self) -> str:
        return f"<Episode {self.id}: env {self.env_index}, {self.length} steps, return {self.total_reward:g}>"

    @property
    def terminated(self) -> bool:
        """Whether the episode has reached a true end."""
        return self._end == TERMINATED

    @property
    def truncated(self) -> bool:
        """Whether the episode was cut short, as by a time limit."""
        return self._end == TRUNCATED

    @property
    def total_reward(self) -> float:
        """The reward so far, summed over agents."""
        return sum([slot.total for slot in self._lives], 0.0)

    @property
    def returns(self) -> dict[Hashable, float]:
        """The reward so far, by agent, over all its lives."""
        returns: dict[Hashable, float] = {}
        for slot in self._lives:
            returns[slot.agent] = returns.get(slot.agent, 0.0) + slot.total
        return returns

    @property
    def agents(self) -> list[Hashable]:
        """Every agent so far, those that have left too, in order of first appearance."""
        return list(self._slots)

    @property
    def live_agents(self) -> list[Hashable]:
        """The agents that have not left."""
        return [agent for agent, slot in self._slots.items() if not slot.end]

    def _slot(self, agent: Hashable) -> Life:
        try:
            return self._slots[SOLE_AGENT if agent is None else agent]
        except KeyError:
            pass
        if not self._slots:
            raise LookupError("No agent has been observed yet. on_episode_start is the first hook that sees one.")
        if agent is not None:
            raise LookupError(f"Episode {self.id} has no agent {agent!r}. {suggest(agent, self._slots)}")
        if len(self._slots) > 1:
            raise LookupError(f"Episode {self.id} has several agents, so say which: {listing(self._slots)}.")
        return next(iter(self._slots.values()))

    def last_obs(self, agent: Hashable = None) -> Any:
        """Return the agent's latest observation."""
        return self._slot(agent).obs

    def last_action(self, agent: Hashable = None) -> Any:
        """Return the latest action that the env received for the agent, or None."""
        return self._slot(agent).action

    def last_reward(self, agent: Hashable = None) -> float:
        """Return the agent's reward in the latest step that concerned it."""
        return self._slot(agent).reward

    def last_info(self, agent: Hashable = None) -> Any:
        """Return the agent's latest info. With no agent in a multi-agent env, the info that belongs to none."""
        if agent is None and self._shared_info is not None:
            return self._shared_info
        return self._slot(agent).info

    def history(self, agent: Hashable = None) -> History:
        """Return everything that the agent saw and did, from its first observation on."""
        slot = self._slot(agent)
        if slot.past is None and slot.obs is not None:
            raise LookupError("History is kept only while some callback has an episode hook and keep_history is True.")
        if slot.stored is not None and slot.past is not None:
            slot.stored.give_back(slot.past)
            slot.stored = None
        slot.was_read = True
        obs, actions, rewards, infos = slot.past or ([], [], [], [])
        return History(Series(obs), Series(actions), Series(rewards), Series(infos))

    def policy_for(self, agent: Hashable = None) -> str:
        """Return the id of the agent's policy, choosing it now if it has none yet."""
        agent = SOLE_AGENT if agent is None else agent
        slot = self._slots.get(agent)
        if slot is not None and slot.policy is not None:
            return slot.policy.removeprefix(BASELINE_PREFIX)
        if agent not in self._chosen:
            self._chosen[agent] = self._choose_policy(agent, self)
        return self._chosen[agent].removeprefix(BASELINE_PREFIX)

    def log(self, name: str, value: Any, reduce: str = "mean") -> None:
        """Add a number, an array of numbers or a dict of these to this episode's metric.

        `reduce` (mean, sum, min, max or last) folds them into one number when the episode ends.
        """
        logged = self._logged.get(name)
        if logged is not None and logged[0] == reduce and type(value) in SCALARS:
            logged[1].append(float(value))
            return
        for leaf, numbers in named_values(name, value):
            check_log(leaf, str(reduce), self._logged.get(leaf, (str(reduce),))[0])
            self._logged.setdefault(leaf, (reduce, []))[1].extend(numbers)

    def _fold(self, finite: Callable[[str, list[float]], list[float]]) -> dict[str, float]:
        """Return one number for each metric that has values."""
        kept = ((name, reduce, finite(name, values)) for name, (reduce, values) in self._logged.items())
        return {
            name: math.fsum(values) / (len(values) + self._merged[name])
            if name in self._merged
            else REDUCERS[reduce](values)
            for name, reduce, values in kept
            if values
        }

    def _shorten_logs(self, finite: Callable[[str, list[float]], list[float]]) -> None:
        """Fold each long list of logged values into one, so that an episode that never ends does not grow."""
        for name, (reduce, logged) in self._logged.items():
            if len(logged) > _MAX_LOGGED:
                values = finite(name, logged)
                if reduce == "mean" and values:
                    self._merged[name] = self._merged.get(name, 0) + len(values) - 1
                logged[:] = [REDUCERS["sum" if reduce == "mean" else reduce](values)] if values else []

    def _life_id(self, slot: Life) -> str:
        """Return the id under which one life is reported as an episode."""
        return f"{self.id}-{slot.life % LIVES_PER_ENV}"

    def _forget_departed(self) -> None:
        """Drop the lives that have ended, so that a scene that never ends does not grow."""
        self._lives = [slot for slot in self._lives if not slot.end]
        self._slots = {slot.agent: slot for slot in self._lives}
