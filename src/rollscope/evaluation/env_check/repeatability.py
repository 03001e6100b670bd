"""Checking what replays and videos need: that an env repeats under a seed, and renders without changing."""

from collections.abc import Iterator
from dataclasses import replace

from rollscope.evaluation.env_check.base import FEW_STEPS, SHORT_STEPS, Finding, check_request
from rollscope.rollout.single_episode import EpisodePlayer
from rollscope.workers.probing import find_pairing


def check_repeatability(player: EpisodePlayer) -> Finding:
    """Find out whether the seed of `reset()` and the actions alone decide an episode."""
    request = check_request(seed=0, max_steps=SHORT_STEPS)
    pairing = find_pairing(player, request.context)
    if pairing != "seed":
        comparisons = "paired by deep copies" if pairing == "copy" else "unpaired, since deep copies of it differ too"
        return Finding(
            "warning",
            f"It does not repeat under a seed. Episodes cannot be replayed, and comparisons are {comparisons}. "
            "Draw all randomness from the seed given to reset().",
        )
    first = player.play_at_random(replace(request, globals_seed=1))
    second = player.play_at_random(replace(request, globals_seed=2))
    if not first.same_as(second):
        return Finding(
            "warning",
            "It does not repeat under its seed alone: it draws from Python's or NumPy's global generator. Evaluation "
            "seeds those, so comparisons are paired, but training episodes cannot be replayed. Use self.np_random.",
        )
    return Finding("ok", "It repeats under a seed.")


def check_rendering(player: EpisodePlayer, *, env_repeats: bool) -> Iterator[Finding]:
    """Find out whether a video can be made, and for an env that repeats, whether rendering changes the episode."""
    # A game may open on an empty screen, so a blank video of an unfinished episode gets a longer try.
    for max_steps in (FEW_STEPS, SHORT_STEPS):
        request = check_request(seed=0, max_steps=max_steps)
        recorded = player.play_at_random(replace(request, record_video=True))
        assert recorded.clip is not None
        video = recorded.clip.video
        has_failed = video.pop_media() is None
        if has_failed or not video.blank_warning or recorded.record.length < max_steps:
            break

    if has_failed:
        yield Finding("warning", f"No video can be made: {video.failure}.")
    elif video.blank_warning:
        yield Finding("warning", video.blank_warning)
    else:
        yield Finding("ok", "It renders, so videos can be made.")

    if env_repeats and not recorded.same_as(player.play_at_random(request)):
        yield Finding(
            "warning",
            "Rendering changes the observations or rewards, so recorded episodes differ from the rest and replays "
            "fail. Neither render() nor render_mode may change the env's state.",
        )
