"""Finding what is wrong with an env before training on it."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from gymnasium import spaces as gym

from rollscope.callbacks import Callback
from rollscope.config import Config
from rollscope.envs.adapter import UNSCORED, Context
from rollscope.envs.factory import EnvFactory, locate
from rollscope.envs.timeouts import Guard
from rollscope.episode import Episode
from rollscope.errors import brief, listing
from rollscope.playing import Game, Outcome, Stage
from rollscope.spaces import ObservationCodec, Spaces, find_mask, signature
from rollscope.workers.matches import find_pairing

EPISODES, MAX_STEPS = 3, 2000
_SHORT_STEPS = 300


@dataclass(frozen=True)
class Finding:
    """One line of the report. Anything that would stop training is raised instead."""

    level: Literal["ok", "warning"]
    text: str


class _Inspector(Callback):
    """Notes what random play shows."""

    keep_history = False

    def __init__(self) -> None:
        self.kind = ""
        self.agents: dict[Hashable, ObservationCodec] = {}
        self.spaces: dict[str, tuple[Hashable, Spaces]] = {}
        self.outside: dict[str, str] = {}
        self.info_keys: set[str] = set()
        self.masked = self.rewarded = self.moved = False
        self._first: str | None = None

    def on_episode_step(self, episode: Episode) -> None:
        self.kind = episode._adapter.kind
        for agent, obs, reward, info, _ in episode._events:
            self.rewarded |= bool(reward)
            self.masked |= find_mask(obs, info) is not None
            self.info_keys |= set(map(str, info)) if isinstance(info, Mapping) else set()
            if obs is not None:
                self._look_at(episode, agent, obs)
        self.info_keys |= set(map(str, episode._shared_info or ()))

    on_episode_start = on_episode_step

    def _look_at(self, episode: Episode, agent: Hashable, obs: Any) -> None:
        if agent not in self.agents:
            spaces = episode._adapter.spaces(agent)
            self.agents[agent] = ObservationCodec(spaces.observation)
            self.spaces.setdefault(signature(spaces), (agent, spaces))
        values = [(field, field.pick(obs)) for field in self.agents[agent].fields]
        for field, value in values:
            if isinstance(field.space, gym.Box) and field.name not in self.outside:
                stored = value.astype(field.space.dtype) if field.space.dtype.kind == "f" else value
                beyond = (stored < field.space.low) | (stored > field.space.high)
                if beyond.any():
                    self.outside[field.name] = f"{np.asarray(value)[beyond].flat[0]:g} at step {episode.length}"
        if not self.moved:
            seen = b"".join(value.tobytes() for _, value in values).hex()
            self.moved, self._first = self._first not in (None, seen), seen


def check(config: Config) -> Iterator[Finding]:
    """Play the env at random through the training loop, and yield findings as they are made."""
    locate(config.env)
    factory = EnvFactory.for_run(config, config.env_config)
    inspector = _Inspector()
    stage = Stage(config, factory, Guard(config.rollout.timeout_s))
    games = [Game(f"check-{k}", Context(evaluation=True, seed=k), MAX_STEPS, expect_end=False) for k in range(EPISODES)]
    outcomes = [replace(stage, callbacks=[inspector]).play(game, stage.random_casting()) for game in games]
    yield from _describe(inspector)
    yield from _episodes(inspector, outcomes)
    short = replace(games[0], max_steps=_SHORT_STEPS)
    yield _repeats(stage, short)
    yield _renders(stage, replace(short, max_steps=1, film=True))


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


def _episodes(seen: _Inspector, outcomes: list[Outcome]) -> Iterator[Finding]:
    records = [outcome.record for outcome in outcomes]
    lengths = ", ".join(str(record.length) for record in records)
    returns = ", ".join(f"{record.total_reward:.6g}" for record in records)
    yield Finding("ok", f"{len(records)} random episodes had lengths {lengths} and returns {returns}.")
    if any(record.length >= MAX_STEPS and not record.terminated for record in records):
        text = f"An episode had not ended after {MAX_STEPS:,} steps. If they never end, set rollout.max_episode_steps."
        yield Finding("warning", text)
    if len({outcome.start for outcome in outcomes}) == 1:
        yield Finding("ok", "Fresh envs start alike under every seed. If starts should vary, use the seed of reset().")
    if not seen.rewarded:
        yield Finding("warning", "Every reward was 0. An agent learns nothing until it meets one that is not.")
    if not seen.moved:
        yield Finding("warning", "The observation never changed.")


def _repeats(stage: Stage, game: Game) -> Finding:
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


def _renders(stage: Stage, game: Game) -> Finding:
    outcome = stage.play(game, stage.random_casting())
    assert outcome.take is not None
    if outcome.take.video.encode():
        return Finding("ok", "It renders, so videos can be made.")
    return Finding("warning", f"No video can be made: {outcome.take.video.failure}.")
