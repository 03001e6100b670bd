"""Finding out, with a few short episodes of random play, how an env can be evaluated."""

import contextlib
from dataclasses import dataclass, replace
from typing import Literal

from rollscope.callbacks.base import Callback
from rollscope.envs.adapters.base import Context
from rollscope.envs.pools.base import came_from_constructor
from rollscope.episode import Episode
from rollscope.errors import ConfigError
from rollscope.rollout.single_episode import EpisodeFailed, EpisodePlayer, EpisodeRequest, EpisodeResult, KeptEnv

# How two policies get the same episode: by one seed, by deep copies after the reset, or not at all.
Pairing = Literal["seed", "copy", "none"]

_PAIRING_SEEDS = 2
_MAX_STEPS = 300
# Two episodes that are shorter than this may agree by chance, so a second seed is tried.
_CONCLUSIVE_LENGTH = 50
# After these steps of an episode, another copy of the env is reset, to see whether that disturbs it.
_DISTURBED_STEPS = (0, 2, 3)


@dataclass(frozen=True)
class EnvTraits:
    """What the probe found out about an env."""

    reuse: Literal["always", "in_order", "never"]
    """Whether one copy of the env can play several episodes.

    - always: an episode does not depend on those before it, so any open env can play it.
    - in_order: it does, as with a list of tasks. The trained policies and each baseline then get a new env,
      and play all the episodes in it.
    - never: the env takes its seed when it is made, so each episode needs a new one.
    """
    repeats: bool
    """Whether the same seed and actions give the same episode."""


def probe(player: EpisodePlayer, context: Context, spare_index: int, *, beside_training: bool) -> EnvTraits:
    """Find an env's traits. If the env can always be reused, it is left open in the player.

    Args:
        player: Plays the probe's episodes.
        context: That of the first evaluation env.
        spare_index: An env index that no other env has, for a second copy.
        beside_training: Whether training envs live in this process, where another copy must not disturb them.

    Raises:
        ConfigError: If copies of the env in this process disturb each other.
    """
    try:
        traits = _Probe(player, context, spare_index, beside_training).run()
    except Exception as error:
        if came_from_constructor(error) or isinstance(error, ConfigError):
            raise
        # The env cannot take random play, or fails on these seeds. These traits are safe for most envs.
        traits = EnvTraits("in_order", repeats=True)
    if traits.reuse != "always":
        player.close_env()
    return traits


def find_pairing(player: EpisodePlayer, context: Context, try_seed: bool = True) -> Pairing:
    """Find out how an episode of this env can be repeated, by playing the same random actions twice."""
    player = player.without_episode_hooks()
    requests = [_probe_request(context, seed_offset) for seed_offset in range(_PAIRING_SEEDS)]
    if try_seed:
        with contextlib.suppress(EpisodeFailed):
            if all(_repeats_by_seed(player, request) for request in requests):
                return "seed"
    # Some envs copy without complaint and then fail, or quietly go another way.
    with contextlib.suppress(Exception):
        if all(_repeats_in_clone(player, request) for request in requests):
            return "copy"
    return "none"


def _probe_request(context: Context, seed_offset: int = 0) -> EpisodeRequest:
    context = replace(context, seed=context.seed + seed_offset)
    return EpisodeRequest("probe", context, _MAX_STEPS, expect_end=False)


def _repeats_by_seed(player: EpisodePlayer, request: EpisodeRequest) -> bool:
    first = player.play_at_random(request)
    second = player.play_at_random(request)
    return first.same_as(second)


def _repeats_in_clone(player: EpisodePlayer, request: EpisodeRequest) -> bool:
    original = player.play_at_random(request, make_clones=1)
    if not player.clones:
        return False
    cloned = player.play_at_random(request, in_clone=player.clones.pop())
    return original.same_as(cloned)


class _Disturber(Callback):
    """Resets and steps another copy of the env, in the middle of an episode."""

    keep_history = False

    def __init__(self, other_player: EpisodePlayer, request: EpisodeRequest) -> None:
        self._other_player = other_player
        self._request = replace(request, max_steps=1)

    def on_episode_start(self, episode: Episode) -> None:
        self.on_episode_step(episode)

    def on_episode_step(self, episode: Episode) -> None:
        if episode.length in _DISTURBED_STEPS:
            self._other_player.play_at_random(self._request)


class _Probe:
    """Plays one seed in a spare copy of the env, and compares that episode with those of new copies.

    Envs may be costly to make, so the usual env needs only two: the spare, and the one that evaluation then keeps.
    """

    def __init__(self, player: EpisodePlayer, context: Context, spare_index: int, beside_training: bool) -> None:
        self._player = player.without_episode_hooks()
        self._context = context
        self._beside_training = beside_training
        # The spare stays open to disturb the new copies, so it has an index of its own.
        self._spare_context = replace(context, env_index=spare_index)
        self._spare_player = replace(self._player, kept_env=KeptEnv(render=False))

    def run(self) -> EnvTraits:
        try:
            return self._find_traits()
        finally:
            with contextlib.suppress(Exception):
                self._spare_player.close_env()

    def _find_traits(self) -> EnvTraits:
        first = self._play_first_in_spare()
        forgets_episodes = self._spare_repeats(first)
        if not self._beside_training:
            self._spare_player.close_env()

        # The usual env gives the same episode whatever its index and the seed that it was made with.
        is_made_at_random = first.constructor_used_global_rng
        if not is_made_at_random and self._new_env_gives(first, other_launch_seed=True, disturbed=True):
            return EnvTraits("always" if forgets_episodes else "in_order", repeats=True)

        # Otherwise, change one thing at a time to see what the episode depends on.
        undisturbed = self._play_in_new_env()
        if not self._new_env_gives(undisturbed):
            return EnvTraits("always", repeats=False)
        if not self._new_env_gives(undisturbed, disturbed=True):
            raise ConfigError(
                "Copies of this env disturb each other, as when a process can hold only one simulator, so evaluating "
                "would spoil the training episodes. Set rollout.remote_envs, which gives each copy a process. With "
                "one env in each worker, evaluation.envs = 'training' works too."
            )
        if not is_made_at_random and self._new_env_gives(undisturbed, other_launch_seed=True):
            # An env that seeds itself by its index is the same in every new copy, and differs only as it goes on.
            return EnvTraits("in_order", repeats=True)
        return EnvTraits("never", repeats=True)

    def _play_first_in_spare(self) -> EpisodeResult:
        request = _probe_request(self._spare_context)
        result = self._spare_player.play_at_random(request)
        if result.constructor_used_global_rng:
            # The draw may have come from an import, which happens only once.
            self._spare_player.close_env()
            result = self._spare_player.play_at_random(request)
        return result

    def _spare_repeats(self, first: EpisodeResult) -> bool:
        """Say whether the spare, which has played `first`, gives the same episode when it gets a seed again."""
        again = self._spare_player.play_at_random(_probe_request(self._spare_context))
        if not first.same_as(again):
            return False
        if first.record.length >= _CONCLUSIVE_LENGTH:
            return True
        return _repeats_by_seed(self._spare_player, _probe_request(self._spare_context, seed_offset=1))

    def _play_in_new_env(self, *, other_launch_seed: bool = False, disturbed: bool = False) -> EpisodeResult:
        """Play the probe's seed in a new copy of the env.

        Args:
            other_launch_seed: Whether the copy is made with another `context.seed` than the episode's.
            disturbed: Whether the spare, if it is open, is used during the episode.
        """
        self._player.close_env()
        request = _probe_request(self._context)
        if other_launch_seed:
            request = replace(request, launch_seed=self._context.seed + 1)
        player = self._player
        if disturbed and self._spare_player.has_env():
            disturber = _Disturber(self._spare_player, _probe_request(self._spare_context, seed_offset=1))
            player = replace(player, callbacks=[*player.callbacks, disturber])
        return player.play_at_random(request)

    def _new_env_gives(
        self, expected: EpisodeResult, *, other_launch_seed: bool = False, disturbed: bool = False
    ) -> bool:
        """Say whether `_play_in_new_env` gives the expected episode. One that fails beside the spare does not."""
        try:
            return self._play_in_new_env(other_launch_seed=other_launch_seed, disturbed=disturbed).same_as(expected)
        except Exception as error:
            if not self._spare_player.has_env():
                raise
            if not came_from_constructor(error):
                return False
        # There may be room for only one more copy, as with two licences, so try again without the spare.
        self._spare_player.close_env()
        return self._play_in_new_env(other_launch_seed=other_launch_seed).same_as(expected)
