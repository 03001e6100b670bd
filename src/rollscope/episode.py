"""An episode as hooks see it.

`Episode` is the public view. It reads an `EpisodeState`, which holds one `AgentState` for each life. The loop writes
both, and extends them with what only it needs (`rollout/running_env.py` and `rollout/life.py`).
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rollscope.batch import LIVES_PER_ENV, RUNNING, TERMINATED, TRUNCATED
from rollscope.envs.adapters.base import SOLE_AGENT, Adapter, Event
from rollscope.envs.teams import Teams
from rollscope.errors import listing, suggest
from rollscope.history import LifeHistory
from rollscope.metrics.episode_log import EpisodeLog
from rollscope.utils.copying import SCALARS

# Starts the name under which the loop knows a baseline that plays in a policy's place.
BASELINE_PREFIX = "baseline:"


class AgentState:
    """How one life stands. A life lasts from an agent's arrival in an episode until it leaves."""

    __slots__ = (
        "action",
        "agent",
        "end",
        "episode",
        "history",
        "info",
        "number",
        "obs",
        "policy",
        "reward",
        "state",
        "total_reward",
    )

    def __init__(self, agent: Hashable, number: int, episode: "Episode") -> None:
        self.agent = agent
        self.number = number
        """Unique in a worker, and in order of arrival within an env. See `LIVES_PER_ENV`."""
        self.episode: Episode | None = episode
        """None once the episode is over."""
        self.end = RUNNING
        self.obs: Any = None
        self.info: Any = {}
        self.action: Any = None
        """The latest action that the env received."""
        self.reward = 0.0
        """The reward of the latest step that concerned the agent."""
        self.total_reward = 0.0
        self.policy: str | None = None
        """The policy's id. It is chosen at the first observation, unless the life is over by then."""
        self.state: Any = None
        """What the policy remembers, in whatever form that policy keeps it."""
        self.history: LifeHistory | None = None
        """None before the first observation, and if no callback reads history."""

    @property
    def number_in_env(self) -> int:
        """How many lives the env had before this one."""
        return self.number % LIVES_PER_ENV


class EpisodeState:
    """How one episode stands. Only rollscope's own code reads it, through `state_of`."""

    lives: Sequence[AgentState]
    """Every life so far, in order of arrival."""
    latest_lives: Mapping[Hashable, AgentState]
    """The latest life of each agent, in order of the agents' first arrival."""

    def __init__(
        self, adapter: Adapter, choose_policy: Callable[[Hashable, "Episode"], str], teams: Teams, *, evaluation: bool
    ) -> None:
        self.adapter = adapter
        self.choose_policy = choose_policy
        self.reports_lives = adapter.reports_lives and not evaluation
        """Whether each life is reported as an episode of its own, as in a scene that never ends."""
        self.end = RUNNING
        self.early_choices: dict[Hashable, str] = {}
        """The policies that a hook asked about before their agents were observed."""
        self.log = EpisodeLog()
        self.events: Sequence[Event] = ()
        """The latest step, as the adapter gave it."""
        self.shared_info: Mapping[Any, Any] | None = None
        """The latest info that belongs to no agent."""
        self.teams = teams
        self.seats: dict[str, int] = {}
        """By team, counted from 0 in the order in which `seat_team_of` was first asked about them."""
        self.winners: set[str] | None = None
        """The teams that a hook has named as the winners, if one has."""

    def seat_team_of(self, agent: Hashable) -> str:
        """Return an agent's team, and give that the next seat if it has none."""
        team = self.teams.of(agent)
        self.seats.setdefault(team, len(self.seats))
        return team

    def infos(self) -> list[Any]:
        """Return every info of the latest step. Some may be None."""
        return [*(info for _, _, _, info, _ in self.events), self.shared_info]


class Series(Sequence[Any]):
    """A read-only list of what had happened when `history()` was called. Making one copies nothing."""

    def __init__(self, items: list[Any]) -> None:
        self._items = items
        self._length = len(items)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int | slice) -> Any:
        # The list may have grown, so a negative index must count from the length that it had.
        chosen = range(self._length)[index]
        if isinstance(chosen, int):
            return self._items[chosen]
        return [self._items[place] for place in chosen]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items[: self._length])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(list(self), dtype)

    def __reduce__(self) -> tuple[type, tuple[list[Any]]]:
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


class Episode:
    """One object for a whole episode, however many batches it spans.

    Methods that take an `agent` need none in a single-agent env. For an agent that left and came back, they describe
    its latest life. They raise LookupError for an agent that has not been observed.
    """

    def __init__(
        self,
        state: EpisodeState,
        *,
        id: str,
        seed: int | None,
        env_index: int,
        worker_index: int,
        iteration: int,
        evaluation: bool,
        baseline: str | None,
    ) -> None:
        self._state = state
        self.id = id
        """Unique in the run. `rollscope replay` takes it."""
        self.seed = seed
        """What the env's `reset` gets. `on_episode_created` may change it."""
        self.env_index = env_index
        self.worker_index = worker_index
        self.iteration = iteration
        """The iteration that is sampling now, counted from 1."""
        self.evaluation = evaluation
        """Whether the episode is played for evaluation, and not for training."""
        self.baseline = baseline
        """The name of the baseline that plays, if one does."""
        self.length = 0
        """Env steps so far."""
        self.data: dict[Any, Any] = {}
        """Yours. A copy reaches the trainer in the episode's record, except keys that start with an underscore."""

    def __repr__(self) -> str:
        return f"<Episode {self.id}: env {self.env_index}, {self.length} steps, return {self.total_reward:g}>"

    @property
    def terminated(self) -> bool:
        """Whether the episode has reached a true end."""
        return self._state.end == TERMINATED

    @property
    def truncated(self) -> bool:
        """Whether the episode was cut short, as by a time limit."""
        return self._state.end == TRUNCATED

    @property
    def total_reward(self) -> float:
        """The reward so far, summed over agents."""
        return sum([life.total_reward for life in self._state.lives], 0.0)

    @property
    def returns(self) -> dict[Hashable, float]:
        """The reward so far, by agent, over all its lives."""
        returns: dict[Hashable, float] = {}
        for life in self._state.lives:
            returns[life.agent] = returns.get(life.agent, 0.0) + life.total_reward
        return returns

    @property
    def agents(self) -> list[Hashable]:
        """Every agent so far, those that have left too, in order of first appearance."""
        return list(self._state.latest_lives)

    @property
    def live_agents(self) -> list[Hashable]:
        """The agents that have not left."""
        return [agent for agent, life in self._state.latest_lives.items() if life.end == RUNNING]

    def _life_of(self, agent: Hashable) -> AgentState:
        lives = self._state.latest_lives
        life = lives.get(SOLE_AGENT if agent is None else agent)
        if life is not None:
            return life
        if not lives:
            raise LookupError("No agent has been observed yet. on_episode_start is the first hook that sees one.")
        if agent is not None:
            raise LookupError(f"Episode {self.id} has no agent {agent!r}. {suggest(agent, lives)}")
        if len(lives) > 1:
            raise LookupError(f"Episode {self.id} has several agents, so say which: {listing(lives)}.")
        return next(iter(lives.values()))

    def last_obs(self, agent: Hashable = None) -> Any:
        """Return the agent's latest observation, as the env gave it.

        Args:
            agent: The agent's id, if there are several.
        """
        return self._life_of(agent).obs

    def last_action(self, agent: Hashable = None) -> Any:
        """Return the latest action that the env received for the agent, or None before the first.

        Args:
            agent: The agent's id, if there are several.
        """
        return self._life_of(agent).action

    def last_reward(self, agent: Hashable = None) -> float:
        """Return the agent's reward in the latest step that concerned it.

        Args:
            agent: The agent's id, if there are several.
        """
        return self._life_of(agent).reward

    def last_info(self, agent: Hashable = None) -> Any:
        """Return the agent's latest info.

        Args:
            agent: The agent's id. In a multi-agent env, leave it out for the info that belongs to no agent.
        """
        if agent is None and self._state.shared_info is not None:
            return self._state.shared_info
        return self._life_of(agent).info

    def history(self, agent: Hashable = None) -> History:
        """Return everything that the agent saw and did, from its first observation on.

        Args:
            agent: The agent's id, if there are several.

        Raises:
            LookupError: If every callback has set `keep_history` to False.
        """
        life = self._life_of(agent)
        if life.history is None and life.obs is not None:
            raise LookupError("History is kept only while some callback has an episode hook and keep_history is True.")
        history = LifeHistory() if life.history is None else life.history
        history.keep_in_memory()
        return History(Series(history.obs), Series(history.actions), Series(history.rewards), Series(history.infos))

    def policy_for(self, agent: Hashable = None) -> str:
        """Return the id of the agent's policy. For an agent that has none yet, it is chosen now.

        Args:
            agent: The agent's id, if there are several. It need not have been observed.
        """
        state = self._state
        if agent is None:
            agent = SOLE_AGENT
        life = state.latest_lives.get(agent)
        if life is not None and life.policy is not None:
            return life.policy.removeprefix(BASELINE_PREFIX)
        if agent not in state.early_choices:
            state.early_choices[agent] = state.choose_policy(agent, self)
        return state.early_choices[agent].removeprefix(BASELINE_PREFIX)

    def set_winner(self, *agents: Hashable) -> None:
        """Say who has won, for matches and self-play, in a game where that is not whoever has the higher return.

        Args:
            *agents: The winning agents, each of which stands for its whole team. Give none for a draw.
        """
        for agent in agents:
            self._life_of(agent)
        self._state.winners = {self._state.teams.of(agent) for agent in agents}

    def log(self, name: str, value: Any, reduce: str = "mean") -> None:
        """Add a value to one of this episode's metrics.

        Args:
            name: The metric's name. The result gets `train/<name>/mean` and the other statistics, over episodes.
            value: A number, an array of numbers, or a dict of these, whose keys extend the name.
            reduce: How the episode's values become one number when it ends: mean, sum, min, max or last.
        """
        log = self._state.log
        metric = log.metrics.get(name)
        # Hooks log at every step, so a number for a known metric skips the checks.
        if metric is not None and metric.reduce == reduce and type(value) in SCALARS:
            metric.values.append(float(value))
        else:
            log.add(name, value, reduce)


def state_of(episode: Episode) -> EpisodeState:
    """Return the record behind an episode. It is no public attribute, since users set their own on episodes."""
    return episode._state  # noqa: SLF001


def life_id(episode: Episode, life: AgentState) -> str:
    """Return the id under which one life is reported as an episode."""
    return f"{episode.id}-{life.number_in_env}"
