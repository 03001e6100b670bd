"""Finding out, with a few short episodes of random play, how an env can be evaluated."""

import contextlib
from dataclasses import dataclass, replace
from typing import Any, Literal

from rollscope.callbacks.base import Callback
from rollscope.envs.adapters.base import Context
from rollscope.envs.pools.base import was_in_making
from rollscope.episode import Episode
from rollscope.errors import ConfigError
from rollscope.rollout.single_episode import EpisodeFailed, EpisodePlayer, EpisodeRequest, EpisodeResult, KeptEnv

# How two plays get the same episode: by one seed, by deep copies after the reset, or not at all.
Pairing = Literal["seed", "copy", "none"]
_SEEDS = 2
_STEPS = 300
# Two plays that are shorter than this may agree by chance, so a second seed is tried.
_TELLING_STEPS = 50


@dataclass(frozen=True)
class EnvTraits:
    """What the probe found."""

    reuse: Literal["always", "in_order", "never"]
    """always: an episode does not depend on those before it, so any open env can play it.

    in_order: it does, as with a list of tasks, so each player takes a new env through all the episodes.
    never: the env takes its seed when it is made, so each episode needs a new one.
    """
    repeats: bool
    """Whether the same seed and actions give the same episode."""


def _game(context: Context, seed_offset: int = 0) -> EpisodeRequest:
    return EpisodeRequest("probe", replace(context, seed=context.seed + seed_offset), _STEPS, expect_end=False)


def _play(stage: EpisodePlayer, game: EpisodeRequest, **how: Any) -> EpisodeResult:
    return stage.play(game, stage.random_casting(), **how)


def find_pairing(stage: EpisodePlayer, context: Context, try_seed: bool = True) -> Pairing:
    """Find out, by playing the same random actions twice, how an episode of this env can be repeated."""
    stage = stage.without_episode_hooks()
    games = [_game(context, offset) for offset in range(_SEEDS)]
    with contextlib.suppress(EpisodeFailed):
        if try_seed and all(_play(stage, game).same_as(_play(stage, game)) for game in games):
            return "seed"
    # Some envs copy without complaint and then fail, or quietly go another way.
    with contextlib.suppress(Exception):
        if all(_play(stage, game, copies=1).same_as(_play(stage, game, twin=stage.twins.pop())) for game in games):
            return "copy"
    return "none"


class _Intruder(Callback):
    """Starts an episode in another copy of the env, in the middle of this one's."""

    keep_history = False

    def __init__(self, stage: EpisodePlayer, game: EpisodeRequest) -> None:
        self._stage = stage
        self._game = replace(game, max_steps=1)

    def on_episode_step(self, episode: Episode) -> None:
        if episode.length in (0, 2, 3):
            _play(self._stage, self._game)

    on_episode_start = on_episode_step


class _Probe:
    def __init__(self, stage: EpisodePlayer, context: Context, spare_index: int, beside_training: bool) -> None:
        self._stage = stage.without_episode_hooks()
        self._context = context
        self._beside_training = beside_training
        # The first copy stays open as the intruder, so it has an index of its own.
        self._spare_context = replace(context, env_index=spare_index)
        self._spare = replace(self._stage, kept=KeptEnv(render=False))

    def run(self) -> EnvTraits:
        try:
            return self._classify()
        finally:
            with contextlib.suppress(Exception):
                self._spare.close_env()

    def _classify(self) -> EnvTraits:
        game = _game(self._spare_context)
        first = _play(self._spare, game)
        if first.drew_when_made:
            # That may have been an import, which happens only once.
            self._spare.close_env()
            first = _play(self._spare, game)
        has_no_memory = first.same_as(_play(self._spare, game))
        if has_no_memory and first.record.length < _TELLING_STEPS:
            other = _game(self._spare_context, 1)
            has_no_memory = _play(self._spare, other).same_as(_play(self._spare, other))
        if not self._beside_training:
            self._spare.close_env()
        if not first.drew_when_made and self._new_env_gives(first, launch_offset=1, disturbed=True):
            return EnvTraits("always" if has_no_memory else "in_order", repeats=True)
        alone = self._in_new_env(0, disturbed=False)
        if not self._new_env_gives(alone, launch_offset=0, disturbed=False):
            return EnvTraits("always", repeats=False)
        if not self._new_env_gives(alone, launch_offset=0, disturbed=True):
            raise ConfigError(
                "Copies of this env disturb each other, as when a process can hold only one simulator, so evaluating "
                "would spoil the training episodes. Set rollout.remote_envs, which gives each copy a process. With "
                "one env in each worker, evaluation.envs = 'training' works too."
            )
        # An env that seeds itself by its index is the same in every new copy, and differs only as it goes on.
        by_index = not first.drew_when_made and self._new_env_gives(alone, launch_offset=1, disturbed=False)
        if by_index:
            return EnvTraits("in_order", repeats=True)
        return EnvTraits("never", repeats=True)

    def _in_new_env(self, launch_offset: int, *, disturbed: bool) -> EpisodeResult:
        self._stage.close_env()
        game = replace(_game(self._context), launch_seed=self._context.seed + launch_offset)
        stage = self._stage
        if disturbed and self._spare.has_env():
            stage = replace(stage, callbacks=[*stage.callbacks, _Intruder(self._spare, _game(self._spare_context, 1))])
        return _play(stage, game)

    def _new_env_gives(self, expected: EpisodeResult, *, launch_offset: int, disturbed: bool) -> bool:
        try:
            return self._in_new_env(launch_offset, disturbed=disturbed).same_as(expected)
        except Exception as error:
            if not self._spare.has_env():
                raise
            if not was_in_making(error):
                return False
        # There may be room for only one more copy, as with two licences.
        self._spare.close_env()
        return self._in_new_env(launch_offset, disturbed=False).same_as(expected)


def probe(stage: EpisodePlayer, context: Context, spare_index: int, *, beside_training: bool) -> EnvTraits:
    """Find an env's traits. If it can be reused, it is left open in the stage.

    `beside_training` says that training envs live in this process, where a second copy must not disturb them.
    """
    try:
        traits = _Probe(stage, context, spare_index, beside_training).run()
    except Exception as error:
        if was_in_making(error) or isinstance(error, ConfigError):
            raise
        # The env cannot take random play, or fails on these seeds. This way is right for most.
        traits = EnvTraits("in_order", repeats=True)
    if traits.reuse != "always":
        stage.close_env()
    return traits
