"""Finding what is wrong with an env before training on it."""

import contextlib
import dataclasses
import hashlib
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from gymnasium import spaces as gym

from rollscope.callbacks.base import Callback
from rollscope.config import Config, Learned, ModelConfig
from rollscope.envs.adapters.base import UNSCORED, Context
from rollscope.envs.factory import EnvFactory, locate
from rollscope.envs.timeouts import CallTimeout
from rollscope.episode import Episode, state_of
from rollscope.errors import ConfigError, brief, listing
from rollscope.networks.wiring import describe_inputs
from rollscope.policies.base import PolicyOutput
from rollscope.policies.fixed import RandomPolicy
from rollscope.policies.mapping import SamePolicyForAll
from rollscope.rollout.single_episode import EpisodePlayer, EpisodeRequest, EpisodeResult
from rollscope.spaces import Columns, ObservationCodec, Spaces, find_mask, signature
from rollscope.workers.probing import find_pairing

EPISODES, MAX_STEPS = 3, 2000
_SHORT_STEPS = 300
# Enough for most envs to show that they draw, and that actions matter.
_BRIEF_STEPS = 10
# Actions count as ignored once this many pairs of episodes, or of steps, have shown no effect. Most envs show one in
# the first pair; the rest are for those in which few actions matter.
_MAX_PAIRS, _MAX_PAIRED_STEPS = 300, 2000
# To see whether actions have lasting effects, this many first actions are changed, on each of this many seeds.
_OPENINGS, _OPENING_SEEDS = (1, 4, 16), 4
_BANDIT_SEEDS = 16

# From a step's number to the seed of its random actions.
Draws = Callable[[int], tuple[int, ...]]


@dataclass(frozen=True)
class Finding:
    """One line of the report. Anything that would stop training is raised instead."""

    level: Literal["ok", "warning"]
    text: str


@dataclass
class _Moment:
    """The answer to a reset or a step, by agent. Observations are hashed."""

    final: bool
    observations: dict[Hashable, bytes] = dataclasses.field(default_factory=dict)
    rewards: dict[Hashable, float] = dataclasses.field(default_factory=dict)
    ends: dict[Hashable, int] = dataclasses.field(default_factory=dict)


@dataclass
class _Trace:
    """One episode, from its reset on."""

    moments: list[_Moment] = dataclasses.field(default_factory=list)
    actions: list[bytes] = dataclasses.field(default_factory=list)

    def outcomes(self) -> list[tuple[dict[Hashable, float], bool]]:
        """Return each moment's rewards, and whether it ended the episode."""
        return [(moment.rewards, moment.final) for moment in self.moments]


class _Inspector(Callback):
    """Notes what random play shows."""

    keep_history = False

    def __init__(self) -> None:
        self.kind = ""
        self.agents: dict[Hashable, ObservationCodec] = {}
        self.spaces: dict[str, tuple[Hashable, Spaces]] = {}
        self.outside: dict[str, str] = {}
        self.info_keys: set[str] = set()
        self.masked = self.rewarded = False
        self.traces: list[_Trace] = []

    def on_episode_start(self, episode: Episode) -> None:
        self.traces.append(_Trace())
        self.on_episode_step(episode)

    def on_episode_step(self, episode: Episode) -> None:
        self.kind = state_of(episode).adapter.kind
        moment = _Moment(final=bool(state_of(episode).end))
        self.traces[-1].moments.append(moment)
        for agent, obs, reward, info, end in state_of(episode).events:
            moment.rewards[agent] = float(np.asarray(reward).item())
            moment.ends[agent] = end
            self.rewarded |= bool(reward)
            self.masked |= find_mask(obs, info) is not None
            self.info_keys |= set(map(str, info)) if isinstance(info, Mapping) else set()
            if obs is not None:
                moment.observations[agent] = self._look_at(episode, agent, obs)
        self.info_keys |= set(map(str, state_of(episode).shared_info or ()))

    def _look_at(self, episode: Episode, agent: Hashable, obs: Any) -> bytes:
        """Note an observation that is out of bounds, and return a hash of it."""
        if agent not in self.agents:
            spaces = state_of(episode).adapter.spaces(agent)
            self.agents[agent] = ObservationCodec(spaces.observation)
            self.spaces.setdefault(signature(spaces), (agent, spaces))
        values = [(field, field.pick(obs)) for field in self.agents[agent].fields]
        for field, value in values:
            if isinstance(field.space, gym.Box) and field.name not in self.outside:
                stored = value.astype(field.space.dtype) if field.space.dtype.kind == "f" else value
                beyond = (stored < field.space.low) | (stored > field.space.high)
                if beyond.any():
                    self.outside[field.name] = f"{np.asarray(value)[beyond].flat[0]:g} at step {episode.length}"
        return hashlib.sha1(b"".join(value.tobytes() for _, value in values)).digest()


class _Player(RandomPolicy):
    """Acts at random, by draws that `draws` names for each step, so that two episodes can share some of them."""

    def __init__(self, spaces: Spaces, config: ModelConfig, draws: Draws, actions: list[bytes]) -> None:
        super().__init__(spaces, config)
        self._draws = draws
        self._actions = actions

    def choose(
        self, obs: Columns, mask: np.ndarray | None, state: np.ndarray | None, noise: np.ndarray | None, slots: Any
    ) -> PolicyOutput:
        rng = np.random.default_rng(self._draws(slots[0].episode.length))
        choice = super().choose(obs, mask, state, self.distribution.noise(rng, len(slots)), slots)
        self._actions.append(choice.action.tobytes())
        return choice


class _Experiments:
    """Plays one seed with different actions, to see what depends on them."""

    def __init__(self, stage: EpisodePlayer, inspector: _Inspector) -> None:
        """The inspector must be among the stage's callbacks."""
        self._stage = stage
        self._inspector = inspector

    def _play(self, seed: int, max_steps: int, draws: Draws) -> _Trace:
        actions: list[bytes] = []
        casting = SamePolicyForAll(lambda spaces: _Player(spaces, self._stage.config.model, draws, actions))
        self._stage.play(_game(seed, max_steps), casting)
        return replace(self._inspector.traces.pop(), actions=actions)

    def _pair(self, seed: int, max_steps: int, opening: int) -> tuple[_Trace, _Trace]:
        """Play a seed twice, with other draws for the first `opening` actions and the same ones after them."""
        first = self._play(seed, max_steps, lambda step: (seed, step, 0))
        second = self._play(seed, max_steps, lambda step: (seed, step, int(step < opening)))
        return first, second

    def ignores_actions(self) -> bool:
        """Say whether different actions gave the same observations, rewards and endings every time."""
        steps = 0
        tried = False
        for seed in range(_MAX_PAIRS):
            first, second = self._pair(seed, MAX_STEPS if seed else _BRIEF_STEPS, MAX_STEPS)
            if first.moments != second.moments:
                return False
            # Where only one action is legal there is nothing to ignore.
            tried |= first.actions != second.actions
            steps += len(first.actions) or 1
            if steps >= _MAX_PAIRED_STEPS:
                break
        return tried

    def has_changing_state(self) -> bool:
        """Say whether something changes during an episode, going by its rewards and its end alone."""
        for seed in range(_OPENING_SEEDS):
            moments = self._play_held(seed).moments[1:-1]
            if _varies([moment.rewards for moment in moments]):
                return True
            for opening in _OPENINGS:
                pair = self._pair(seed, _SHORT_STEPS, opening)
                first, second = (trace.outcomes()[opening + 1 :] for trace in pair)
                if first and second and first != second:
                    return True
        return False

    def pays_by_seed(self) -> bool:
        """Say whether the same actions earn different rewards under different seeds."""
        first = self._play_held(0).outcomes()
        return any(self._play_held(seed).outcomes() != first for seed in range(1, _BANDIT_SEEDS))

    def _play_held(self, seed: int) -> _Trace:
        return self._play(seed, _SHORT_STEPS, lambda step: (0,))


def _varies(tables: list[dict[Any, Any]]) -> bool:
    """Say whether any key has two values among some dicts."""
    first: dict[Any, Any] = {}
    return any(first.setdefault(key, value) != value for table in tables for key, value in table.items())


def _game(seed: int, max_steps: int) -> EpisodeRequest:
    return EpisodeRequest(f"check-{seed}", Context(evaluation=True, seed=seed), max_steps, expect_end=False)


def check(config: Config) -> Iterator[Finding]:
    """Play the env at random through the training loop, and yield findings as they are made."""
    locate(config.env)
    factory = EnvFactory.for_run(config, config.env_config)
    inspector = _Inspector()
    stage = EpisodePlayer(config, factory, CallTimeout(config.rollout.timeout_s))
    inspected = replace(stage, callbacks=[inspector])
    outcomes = [inspected.play(_game(seed, MAX_STEPS), stage.random_casting()) for seed in range(EPISODES)]
    yield from _describe(inspector)
    yield from _episodes(outcomes)
    yield from _signals(inspector, _Experiments(inspected, inspector))
    repeats = _repeats(stage, _game(0, _SHORT_STEPS))
    yield repeats
    yield from _renders(stage, _game(0, _BRIEF_STEPS), repeats=repeats.level == "ok")
    yield from _inputs(inspector, config)


def _describe(seen: _Inspector) -> Iterator[Finding]:
    many = len(seen.agents) > 1
    yield Finding("ok", f"{seen.kind}{f', with {len(seen.agents)} agents seen' if many else ''}.")
    for agent, spaces in seen.spaces.values():
        who = f"Agents like {agent!r} observe" if many else "It observes"
        acts = "act" if many else "acts"
        yield Finding("ok", f"{who} {brief(spaces.observation, 300)} and {acts} in {brief(spaces.action, 300)}.")
    if seen.masked:
        yield Finding("ok", "It gives action masks, and every one allowed some action.")
    if info_keys := seen.info_keys - {UNSCORED}:
        yield Finding("ok", f"Its infos hold {listing(info_keys, limit=12)}; metrics.info_keys can log them.")
    for name, where in seen.outside.items():
        yield Finding("warning", f"{name} left the bounds of its space: {where}. Training uses it as it is.")


def _inputs(seen: _Inspector, config: Config) -> Iterator[Finding]:
    """Say how a network would be fed. Random play does not show which policy plays whom, so each is tried."""
    learned = [name for name, spec in config.policies.items() if isinstance(spec, Learned)]
    for agent, spaces in seen.spaces.values():
        who = f" for agents like {agent!r}" if len(seen.spaces) > 1 else ""
        if not config.policies:
            yield Finding("ok", f"The network's inputs{who} would be {describe_inputs(spaces, config.model)}.")
        by_description: dict[str, list[str]] = {}
        for name in learned:
            with contextlib.suppress(ConfigError):
                by_description.setdefault(describe_inputs(spaces, config.model_for(name)), []).append(name)
        for description, names in by_description.items():
            yield Finding("ok", f"The inputs of {listing(names)}{who} would be {description}.")


def _episodes(outcomes: list[EpisodeResult]) -> Iterator[Finding]:
    records = [outcome.record for outcome in outcomes]
    lengths = ", ".join(str(record.length) for record in records)
    returns = ", ".join(f"{record.total_reward:.6g}" for record in records)
    yield Finding("ok", f"{len(records)} random episodes had lengths {lengths} and returns {returns}.")
    if any(record.length >= MAX_STEPS and not record.terminated for record in records):
        text = f"An episode had not ended after {MAX_STEPS:,} steps. If they never end, set rollout.max_episode_steps."
        yield Finding("warning", text)
    if len({outcome.start for outcome in outcomes}) == 1:
        yield Finding("ok", "Fresh envs start alike under every seed. If starts should vary, use the seed of reset().")


def _signals(seen: _Inspector, experiments: _Experiments) -> Iterator[Finding]:
    """Find out whether an agent has what it needs to learn: rewards, actions that matter, and a view of the state."""
    if experiments.ignores_actions():
        unrewarded = "" if seen.rewarded else "Every reward was 0. "
        yield Finding(
            "warning",
            f"{unrewarded}Actions had no effect: under one seed, different actions always gave the same observations "
            "and rewards. Check that step() uses its action, and returns the new state.",
        )
        return
    if not seen.rewarded:
        yield Finding("warning", "Every reward was 0. An agent learns nothing until it meets one that is not.")
    # Steady observations are no fault in a bandit, or in a task of remembering the first one.
    never_changed = not _varies([moment.observations for trace in seen.traces for moment in trace.moments])
    if never_changed and (experiments.has_changing_state() or experiments.pays_by_seed()):
        yield Finding("warning", "The observation never changed, though the rewards depend on more than the action.")
    elif not never_changed and _steps_look_alike(seen.traces) and experiments.has_changing_state():
        yield Finding(
            "warning",
            "Within an episode step() always gave the same observation, though its rewards or its end show that the "
            "state changes. Check that step() returns an observation of the new state.",
        )


def _steps_look_alike(traces: list[_Trace]) -> bool:
    """Say whether each episode showed one observation throughout, its first and last aside."""
    middles = [[moment.observations for moment in trace.moments[1:-1]] for trace in traces]
    return any(len(middle) > 1 for middle in middles) and not any(map(_varies, middles))


def _repeats(stage: EpisodePlayer, game: EpisodeRequest) -> Finding:
    pairing = find_pairing(stage, game.context)
    if pairing == "seed":
        first, second = (stage.play(replace(game, globals_seed=seed), stage.random_casting()) for seed in (1, 2))
        if first.same_as(second):
            return Finding("ok", "It repeats under a seed.")
        return Finding(
            "warning",
            "It does not repeat under its seed alone: it draws from Python's or NumPy's global generator. Evaluation "
            "seeds those, so comparisons are paired, but training episodes cannot be replayed. Use self.np_random.",
        )
    paired = "paired by deep copies" if pairing == "copy" else "unpaired, since deep copies of it differ too"
    return Finding(
        "warning",
        f"It does not repeat under a seed. Episodes cannot be replayed, and comparisons are {paired}. "
        "Draw all randomness from the seed given to reset().",
    )


def _renders(stage: EpisodePlayer, game: EpisodeRequest, *, repeats: bool) -> Iterator[Finding]:
    filmed = stage.play(replace(game, film=True), stage.random_casting())
    assert filmed.take is not None
    video = filmed.take.video
    if not video.encode():
        yield Finding("warning", f"No video can be made: {video.failure}.")
    elif video.blank and filmed.record.length == game.max_steps < _SHORT_STEPS:
        # A game may open on an empty screen.
        yield from _renders(stage, replace(game, max_steps=_SHORT_STEPS), repeats=repeats)
        return
    elif video.blank:
        yield Finding("warning", video.blank)
    else:
        yield Finding("ok", "It renders, so videos can be made.")
    if repeats and not filmed.same_as(stage.play(game, stage.random_casting())):
        yield Finding(
            "warning",
            "Rendering changes the observations or rewards, so filmed episodes differ from the rest and replays fail. "
            "Neither render() nor render_mode may change the env's state.",
        )
