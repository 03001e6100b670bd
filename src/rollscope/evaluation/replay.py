"""Rendering a past episode from its seed and actions, and the lines of `replays.jsonl` that hold those."""

import itertools
import os
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rollscope.config import Config
from rollscope.config.encoding import is_small_and_plain, refuse_missing
from rollscope.config.facts import Fact, names_with
from rollscope.config.overrides import refuse_training_settings
from rollscope.config.section import merge
from rollscope.envs.adapters.base import Context
from rollscope.envs.factory import EnvFactory
from rollscope.envs.stored_code import with_env_code
from rollscope.envs.timeouts import CallTimeout
from rollscope.errors import ConfigError, EnvError, RollscopeWarning, suggest
from rollscope.metrics.results import EpisodeRecord
from rollscope.policies.fixed import PlaybackPolicy, ReplayDiverged
from rollscope.policies.mapping import SamePolicyForAll
from rollscope.rollout.action_log import ActionLog
from rollscope.rollout.single_episode import EpisodePlayer, EpisodeRequest, EpisodeResult
from rollscope.storage.files import output_path, read_lines, safe_name, write_atomically
from rollscope.storage.layout import EPISODES, MATCH_REPLAYS, REPLAYS
from rollscope.storage.stored_settings import run_settings
from rollscope.utils.serialization import any_code, decode, encode

# One line of `replays.jsonl`, as `replay_lines` writes it.
ReplayLine = dict[str, Any]

# The keys that a replay line shares with the episode's line in `episodes.jsonl`.
_RECORD_KEYS = ("id", "iteration", "evaluation", "seed", "env_index", "worker_index", "length", "return", "suite")
# A value of `env_config` with more items than this is not written into every line.
_MAX_STORED_ITEMS = 100
# The settings that decide what an env does, and how it is recorded. A replay needs no policy.
_TASK_SETTINGS = [name for name in names_with(Config, Fact.TASK) if name != "policy_for"]
_REPLAY_SETTINGS = [*_TASK_SETTINGS, "rollout", "video"]
# A misspelt id is compared with this many of the latest ones.
_MAX_SUGGESTED_IDS = 2000


@dataclass(frozen=True)
class Replay:
    """An episode that was played again, with exactly the observations and the return that it had before."""

    id: str
    length: int
    total_reward: float
    video: Path


def replay(
    run: str | os.PathLike[str],
    episode: str = "best",
    *,
    output: str | os.PathLike[str] | None = None,
    **settings: Any,
) -> Replay:
    """Play a past episode again from its seed and actions, and save a video of it.

    Args:
        run: The run's folder.
        episode: An id from `episodes.jsonl`, or "best" or "worst" for the kept episode with the highest or the
            lowest return.
        output: A file that ends in .mp4 or .webm, or a folder. The default is the run's `videos/`.
        **settings: Changes to the run's, as in `env=MyEnv` or `video={"scale": 0.5}`.

    Returns:
        The episode's id, length and return, and the path of its video.

    Raises:
        ConfigError: If the episode's actions were not kept, a setting is one that only training uses, or the video
            cannot be written to `output`.
        EnvError: If the env does not repeat the episode, or does not render.
    """
    refuse_training_settings(settings, "a replay")
    run = Path(run).expanduser()
    stored = merge(run_settings(run), settings)
    line = _find_line(run, episode.strip())
    config = _replay_config(stored, settings, line)
    path = _video_path(run, output, f"replay-{safe_name(line['id'])}.{config.video.format}")
    config = config.replace(video={"format": path.suffix[1:]})

    result = _play_again(config, line)

    assert result.clip is not None
    video = result.clip.video
    media = video.pop_media()
    if media is None:
        raise EnvError(
            f"Episode {line['id']} repeats, with return {line['return']:g}, but has no video: {video.failure}."
        )
    if video.blank_warning:
        warnings.warn(video.blank_warning, RollscopeWarning, stacklevel=2)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, media.data)
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}. Choose another place with --output.") from None
    return Replay(line["id"], result.record.length, result.record.total_reward, path)


def replay_lines(
    records: Sequence[EpisodeRecord], action_logs: Mapping[str, ActionLog], env_config: Mapping[str, Any]
) -> Iterator[ReplayLine]:
    """Yield a line of `replays.jsonl` for each episode that has an action log.

    A resume may change `env_config`, so each line holds its keys, and those of its values that are small.
    """
    small_values = {}
    for key, value in env_config.items():
        if is_small_and_plain({key: value}, _MAX_STORED_ITEMS):
            small_values[key] = encode(value)
    for record in records:
        if record.id not in action_logs:
            continue
        episode_line = record.line()
        line = {key: episode_line[key] for key in _RECORD_KEYS if key in episode_line}
        line["env_keys"] = list(env_config)
        line["env_config"] = small_values
        line["lives"] = action_logs[record.id].to_json()
        yield line


def _find_line(run: Path, episode: str) -> ReplayLine:
    if episode.lower() in ("best", "worst"):
        pick = max if episode.lower() == "best" else min
        extreme = pick(read_lines(run / REPLAYS), key=lambda line: line["return"], default=None)
        if extreme is None:
            raise ConfigError(
                f"{run} has no episode to replay. One is kept only if it has a seed and replay.keep is on. "
                "Of a scene whose agents restart by themselves, only evaluation episodes are."
            )
        return extreme
    kept_ids = []
    for line in itertools.chain(read_lines(run / REPLAYS), read_lines(run / MATCH_REPLAYS)):
        if line["id"] in (episode, f"train-{episode}"):
            return line
        kept_ids.append(line["id"])
    raise _not_kept_error(run, episode, kept_ids)


def _not_kept_error(run: Path, episode: str, kept_ids: Sequence[str]) -> ConfigError:
    """Return the error that says why `replays.jsonl` has no line for an id."""
    was_played = any(line["id"] == episode for line in read_lines(run / EPISODES))
    if not was_played:
        suggestion = suggest(episode, ["best", "worst", *kept_ids[-_MAX_SUGGESTED_IDS:]], limit=8)
        return ConfigError(f"{run} has no episode {episode!r}. {suggestion}")
    if re.fullmatch(r"train-\d+-\d+", episode):
        return ConfigError(
            f"{episode} is one agent's life in a scene, and cannot be replayed by itself. "
            "Replay an evaluation episode, or set video.every."
        )
    return ConfigError(
        f"The actions of episode {episode} were not kept. By default a run keeps each iteration's best and worst "
        "episode and those of evaluations; replay.keep = 'all' keeps every one."
    )


def _replay_config(stored: Mapping[str, Any], changes: Mapping[str, Any], line: ReplayLine) -> Config:
    """Return the settings to replay with. `stored` are the run's, with the caller's `changes` laid over them."""
    settings = {name: stored[name] for name in (*_REPLAY_SETTINGS, *changes) if name in stored}
    settings["env_config"] = merge(_env_config_when_played(stored, line), changes.get("env_config", {}))
    refuse_missing(settings, "rs.replay(run, episode, env=...)")
    # The episode has its recorded length, whatever limit a resume has set since.
    return Config(**settings).replace(rollout={"max_episode_steps": None})


def _env_config_when_played(stored: Mapping[str, Any], line: ReplayLine) -> dict[str, Any]:
    """Return the `env_config` that an episode had. Values too large for its line come from the run's settings."""
    evaluation = stored["evaluation"]
    evaluation_changes = evaluation["env_config"] if line["evaluation"] else {}
    suite_changes = evaluation.get("suites", {}).get(line.get("suite"), {})
    current = merge(merge(stored["env_config"], evaluation_changes), suite_changes)
    env_config = {key: current[key] for key in line["env_keys"] if key in current}
    return env_config | decode(line["env_config"], code=any_code)


def _video_path(run: Path, output: str | os.PathLike[str] | None, default_name: str) -> Path:
    path = output_path(output, run, default_name) if output else run / "videos" / default_name
    if path.suffix.lower() not in (".mp4", ".webm"):
        raise ConfigError(f"A replay is a video, so {path} should be a folder, or end in .mp4 or .webm.")
    return path


def _play_again(config: Config, line: ReplayLine) -> EpisodeResult:
    """Play an episode's logged actions in a new env, with a video. Raises EnvError if it goes another way."""
    action_log = ActionLog.from_json(line["lives"])
    factory = EnvFactory.for_run(with_env_code(config), config.env_config)
    player = EpisodePlayer(config, factory, CallTimeout(None))
    context = Context(line["worker_index"], line["env_index"], line["evaluation"], seed=line["seed"])
    request = EpisodeRequest(line["id"], context, line["length"], record_video=True, expect_end=False)
    mapper = SamePolicyForAll(lambda spaces: PlaybackPolicy(spaces, config.model, action_log.actions))
    try:
        result = player.play(request, mapper)
    except ReplayDiverged:
        raise _diverged_error(line, "other agents were asked to act") from None
    if result.checksums != action_log.checksums:
        raise _diverged_error(line, "the observations differ")
    if result.record.total_reward != line["return"]:
        raise _diverged_error(line, f"the return is {result.record.total_reward}, not {line['return']}")
    return result


def _diverged_error(line: ReplayLine, how: str) -> EnvError:
    return EnvError(
        f"Episode {line['id']} cannot be replayed, because the env does not repeat: with the same seed and actions, "
        f"{how}. The env must draw all its randomness from the seed given to reset(), and must not have been changed "
        "by a callback or an edit. `rollscope check` tests this; video.source = 'training' records episodes as they "
        "run."
    )
