"""Who plays in an experiment: the agents under study in some style, and the rest as they were trained."""

import sys
import zlib
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np

from rollscope.envs.adapters.base import Adapter
from rollscope.episode import BASELINE_PREFIX, AgentState, Episode, state_of
from rollscope.policies.base import Policy, PolicyOutput
from rollscope.policies.fixed import RandomPolicy
from rollscope.policies.run_policies import RunPolicies
from rollscope.spaces import VECTOR, Columns
from rollscope.utils.seeding import derive

# The first entries of an observation's vector are features as they are. The rest, and each image, are cut into
# blocks, whose sums are features.
PLAIN_FEATURES = 128
_BLOCKS = 32
# The most observations that are kept whole, and the most bytes that they may take.
_POOL_ROWS = 512
_POOL_BYTES = 2**26
# Starts the id under which a random rival plays.
_RIVAL_PREFIX = "rival:"


@dataclass(frozen=True)
class Subject:
    """The agents whose play an experiment varies, and whose return it scores."""

    policy: str | None
    """Their policy's id. None stands for all that learn."""
    seats: int = 0
    """In a game in which the policy plays itself: how many sides it plays. One of them is then the subject, another
    in each episode, and the rest play at random."""
    others_at_random: bool = False
    """Whether the other learned policies play at random too, and not as they were trained."""


@dataclass(frozen=True)
class PlayStyle:
    """A way for the subject to play."""

    at_random: bool = False
    greedy: bool = False
    changed_steps: int = 0
    """At random: in this many first steps, the actions come from one sequence that is the same under every seed."""
    holds_action: bool = False
    """At random: the first action is taken again and again, as far as masks allow."""
    alter: Callable[[Columns, np.random.Generator], Columns] | None = None
    """Changes the observations that the policy gets."""
    in_evaluation_env: bool = False
    horizon: int | None = None
    """The length at which an episode is cut off, if it is not the lab's."""


RANDOM = PlayStyle(at_random=True)
OTHER_RANDOM = PlayStyle(at_random=True, changed_steps=sys.maxsize)
SAMPLED = PlayStyle()
GREEDY = PlayStyle(greedy=True)


@dataclass
class LifeTrace:
    """One of the subject's lives. Each list has an entry for each action."""

    total: float = 0.0
    """The life's return, once the episode is over."""
    env_steps: list[int] = field(default_factory=list)
    """The episode's length when the action was chosen."""
    earlier_totals: list[float] = field(default_factory=list)
    """The life's return by then."""
    observation_hashes: list[int] = field(default_factory=list)
    actions: list[np.ndarray] = field(default_factory=list)
    """In the env's units."""
    features: list[np.ndarray] = field(default_factory=list)
    """In random play only: a summary of the observation."""
    unsent_actions: list[np.ndarray] = field(default_factory=list)
    """In plain random play only: a second draw, which the env never got."""

    def rewards(self) -> np.ndarray:
        """Return what each action earned before the next, once the episode is over."""
        return np.diff([*self.earlier_totals, self.total])


class ObservationPool:
    """An even sample of the rows that a trained policy has acted on."""

    def __init__(self) -> None:
        self._rows: list[tuple[Columns, np.ndarray | None, np.ndarray | None]] = []
        self._seen = 0
        self._rng = np.random.default_rng(0)

    def __len__(self) -> int:
        return len(self._rows)

    def offer(self, obs: Columns, mask: np.ndarray | None, state: np.ndarray | None, row: int) -> None:
        """Keep a row, with the same chance as all before it."""
        self._seen += 1
        row_bytes = sum(column[row].nbytes for column in obs.values())
        has_room = len(self._rows) < min(_POOL_ROWS, max(_POOL_BYTES // max(row_bytes, 1), 16))
        place = len(self._rows) if has_room else int(self._rng.random() * self._seen)
        if not has_room and place >= len(self._rows):
            return
        kept_obs = {name: column[row].copy() for name, column in obs.items()}
        kept = kept_obs, None if mask is None else mask[row].copy(), None if state is None else state[row].copy()
        self._rows[place : place + 1] = [kept]

    def stacked(self, mask_size: int) -> tuple[Columns, np.ndarray | None, np.ndarray | None]:
        """Return the observations, masks and recurrent states, as `Policy.choose` takes them."""
        observations, masks, states = zip(*self._rows, strict=True)
        obs = {name: np.stack([row[name] for row in observations]) for name in observations[0]}
        mask = None
        if any(row is not None for row in masks):
            mask = np.stack([np.ones(mask_size, bool) if row is None else row for row in masks])
        return obs, mask, None if states[0] is None else np.stack(states)


class ExperimentMapper:
    """The `PolicyMapper` of one episode. Hooks see the subject's policy under its usual id."""

    def __init__(
        self, policies: RunPolicies, subject: Subject, style: PlayStyle, seed: int, pool: ObservationPool
    ) -> None:
        self._traces: dict[AgentState, LifeTrace] = {}
        self.acting: dict[str, Policy] = {}
        """What acts for the subject, by the id under which the loop knows it."""
        self._policies = policies
        self._subject = subject
        self._style = style
        self._seed = seed
        self._pool = pool
        self._teams: list[str] = []

    def finished_traces(self) -> list[LifeTrace]:
        """Return the subject's lives once the episode is over. They hold on to nothing of the loop's."""
        for life, trace in self._traces.items():
            trace.total = life.total_reward
        return list(self._traces.values())

    def choose(self, agent: Hashable, episode: Episode) -> str:
        name = self._policies.choose(agent, episode)
        subject = self._subject
        if not self._policies.learns(name):
            return name
        if subject.policy not in (None, name):
            return _RIVAL_PREFIX + name if subject.others_at_random else name
        if subject.seats:
            team = state_of(episode).seat_team_of(agent)
            if team not in self._teams:
                self._teams.append(team)
            if self._teams.index(team) % subject.seats != self._seed % subject.seats:
                return _RIVAL_PREFIX + name
        return BASELINE_PREFIX + name

    def policy(self, name: str, agent: Hashable, adapter: Adapter) -> Policy:
        if name.startswith(_RIVAL_PREFIX):
            return RandomPolicy(
                adapter.spaces(agent), self._policies.config.model_for(name.removeprefix(_RIVAL_PREFIX))
            )
        if not name.startswith(BASELINE_PREFIX):
            return self._policies.policy(name, agent, adapter)
        if name not in self.acting:
            usual = name.removeprefix(BASELINE_PREFIX)
            if self._style.at_random:
                inner: Policy = RandomPolicy(adapter.spaces(agent), self._policies.config.model_for(usual))
            else:
                inner = self._policies.policy(usual, agent, adapter)
            self.acting[name] = _Watched(inner, self._style, self._seed, self._traces, self._pool)
        return self.acting[name]

    def greedy(self, name: str) -> bool:
        return self._style.greedy if name.startswith(BASELINE_PREFIX) else self._policies.greedy(name)


class _Watched(Policy):
    """Acts through another policy, in a style, and notes what it sees and does."""

    def __init__(
        self, inner: Policy, style: PlayStyle, seed: int, traces: dict[AgentState, LifeTrace], pool: ObservationPool
    ) -> None:
        # Rows are stored as the other policy would store them, so its parts are taken over and not made anew.
        self.spaces = inner.spaces
        self.config = inner.config
        self.observations = inner.observations
        self.actions = inner.actions
        self.distribution = inner.distribution
        self.obeys_masks = inner.obeys_masks
        self.samples = inner.samples
        self.action_dtype = inner.action_dtype
        self.initial_state = inner.initial_state
        self.previous = inner.previous

        self._inner = inner
        self._style = style
        self._traces = traces
        self._pool = pool
        self._rng = np.random.default_rng(derive("diagnosis", seed))
        self._same_under_every_seed = np.random.default_rng(0)
        self._held_noise: np.ndarray | None = None

    def to_sent(self, action: np.ndarray) -> np.ndarray:
        return self._inner.to_sent(action)

    def choose(
        self,
        obs: Columns,
        mask: np.ndarray | None,
        state: np.ndarray | None,
        noise: np.ndarray | None,
        lives: Sequence[AgentState],
    ) -> PolicyOutput:
        style = self._style
        episode = lives[0].episode
        assert episode is not None
        if episode.length < style.changed_steps:
            noise = self.distribution.noise(self._same_under_every_seed, len(lives))
        if style.holds_action and noise is not None:
            if self._held_noise is None:
                self._held_noise = noise[:1]
            noise = np.repeat(self._held_noise, len(lives), axis=0)
        shown = obs if style.alter is None else style.alter(obs, self._rng)
        output = self._inner.choose(shown, mask, state, noise, lives)

        traces = self._note(obs, self.to_sent(output.action), lives, episode.length)
        if style.at_random:
            for trace, features in zip(traces, _features(obs), strict=True):
                trace.features.append(features)
        if style == RANDOM:
            unsent = self._inner.choose(obs, mask, state, self.distribution.noise(self._rng, len(lives)), lives).action
            for trace, unsent_action in zip(traces, unsent, strict=True):
                trace.unsent_actions.append(unsent_action)
        elif style == SAMPLED:
            for row in range(len(lives)):
                self._pool.offer(obs, mask, state, row)
        return PolicyOutput(output.action, state=output.state)

    def _note(self, obs: Columns, sent: np.ndarray, lives: Sequence[AgentState], env_step: int) -> list[LifeTrace]:
        traces = []
        for row, life in enumerate(lives):
            if life not in self._traces:
                self._traces[life] = LifeTrace()
            trace = self._traces[life]
            # The vector's spare entries hold the previous action, which is not the env's doing. Adding zero turns
            # -0.0 into 0.0.
            checksum = zlib.crc32((obs[VECTOR][row, : self.observations.size] + 0.0).tobytes())
            for image in self.observations.images:
                checksum = zlib.crc32(obs[image.name][row].tobytes(), checksum)
            trace.observation_hashes.append(checksum)
            trace.env_steps.append(env_step)
            trace.earlier_totals.append(life.total_reward)
            trace.actions.append(sent[row])
            traces.append(trace)
        return traces


def _features(obs: Columns) -> np.ndarray:
    """Return a summary of each row, shape [rows, features]."""
    vector = obs[VECTOR]
    large = [vector[:, PLAIN_FEATURES:], *(column for name, column in obs.items() if name != VECTOR)]
    parts = [vector[:, :PLAIN_FEATURES]]
    for column in large:
        flat = column.reshape(len(vector), -1)
        if flat.size:
            starts = np.arange(0, flat.shape[1], max(flat.shape[1] // _BLOCKS, 1))
            parts.append(np.add.reduceat(flat, starts, axis=1, dtype=float))
    return np.concatenate(parts, axis=1)
