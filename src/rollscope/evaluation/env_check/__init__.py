"""Finding what is wrong with an env before training on it: the work of `rollscope check`."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from rollscope.config import Config
from rollscope.envs.factory import EnvFactory, locate_source
from rollscope.envs.timeouts import CallTimeout
from rollscope.evaluation.env_check.base import MAX_STEPS, Finding, check_request
from rollscope.evaluation.env_check.description import describe_env, describe_episodes, describe_network_inputs
from rollscope.evaluation.env_check.learnability import check_learnability
from rollscope.evaluation.env_check.notes import EnvNotes
from rollscope.evaluation.env_check.repeatability import check_rendering, check_repeatability
from rollscope.rollout.single_episode import EpisodePlayer, KeptEnv

_RANDOM_EPISODES = 3


def check(config: Config) -> Iterator[Finding]:
    """Play the env at random through the training loop, and yield findings as they are made.

    A fault that would stop training is raised, as it would be in training.
    """
    # A wrong name is refused here, so that it is not reported as a fault of the env's constructor.
    locate_source(config.env)
    factory = EnvFactory.for_run(config, config.env_config)
    player = EpisodePlayer(config, factory, CallTimeout(config.rollout.timeout_s))
    notes = EnvNotes()
    noted_player = replace(player, callbacks=[notes])
    if factory.is_started_by_hand():
        yield from _check_one_copy(noted_player, notes)
        return

    results = [noted_player.play_at_random(check_request(seed, MAX_STEPS)) for seed in range(_RANDOM_EPISODES)]
    yield from describe_env(notes)
    yield from describe_episodes(results)
    yield from check_learnability(noted_player, notes)
    repeatability = check_repeatability(player)
    yield repeatability
    yield from check_rendering(player, env_repeats=repeatability.level == "ok")
    yield from describe_network_inputs(notes, config)


def _check_one_copy(player: EpisodePlayer, notes: EnvNotes) -> Iterator[Finding]:
    """Check an env that someone has to start, such as Unity's Editor. It takes one seed, so no episode is repeated."""
    with contextlib.closing(KeptEnv(render=False)) as kept_env:
        player = replace(player, kept_env=kept_env)
        results = [player.play_at_random(check_request(seed, MAX_STEPS)) for seed in range(_RANDOM_EPISODES)]
    yield from describe_env(notes)
    yield from describe_episodes(results)
    if not notes.saw_reward:
        yield Finding("warning", "Every reward was 0. An agent learns nothing until it meets one that is not.")
    yield Finding("ok", "One copy played them all. Check a build to see whether it repeats, renders and heeds actions.")
    yield from describe_network_inputs(notes, player.config)
