"""Rendering a past episode from its seed and actions."""

import os
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rollscope.config import Config
from rollscope.config.encoding import is_small_and_plain, require_present
from rollscope.config.facts import Fact, names_with
from rollscope.config.overrides import refuse_training_settings
from rollscope.config.section import merge
from rollscope.envs.adapters.base import Context
from rollscope.envs.factory import EnvFactory
from rollscope.envs.timeouts import CallTimeout
from rollscope.errors import ConfigError, EnvError, RollscopeWarning, suggest
from rollscope.metrics.results import EpisodeRecord
from rollscope.policies.fixed import PlaybackPolicy, ReplayDiverged
from rollscope.policies.mapping import SamePolicyForAll
from rollscope.rollout.action_log import ActionLog
from rollscope.rollout.single_episode import EpisodePlayer, EpisodeRequest
from rollscope.storage.files import output_path, read_lines, safe_name, write_atomically
from rollscope.storage.layout import EPISODES, REPLAYS
from rollscope.storage.stored_settings import run_settings
from rollscope.utils.serialization import any_code, decode, encode

_SMALL_ITEMS = 100
# The settings that decide what an env does.
_USED = [*(name for name in names_with(Config, Fact.TASK) if name != "policy_for"), "rollout", "video"]


@dataclass(frozen=True)
class Replay:
    """An episode that was played again, and saw and earned exactly what it had before."""

    id: str
    length: int
    total_reward: float
    video: Path


def replay_lines(
    records: Sequence[EpisodeRecord], recordings: Mapping[str, ActionLog], env_config: Mapping[str, Any]
) -> Iterator[dict[str, Any]]:
    """Yield lines for `replays.jsonl`. Each has the small values of `env_config`, which a resume may change."""
    small = {key: encode(value) for key, value in env_config.items() if is_small_and_plain({key: value}, _SMALL_ITEMS)}
    kept = ("id", "iteration", "evaluation", "seed", "env_index", "worker_index", "length", "return", "suite")
    for line in (record.line() for record in records if record.id in recordings):
        lives = recordings[line["id"]].to_json()
        yield {key: line[key] for key in kept if key in line} | {
            "env_keys": list(env_config),
            "env_config": small,
            "lives": lives,
        }


def replay(run: str | os.PathLike[str], episode: str = "best", *, output: Any = None, **settings: Any) -> Replay:
    """Render `best`, `worst` or an episode id to a video, by default in the run's `videos/`.

    `settings` change the run's, as in `env=MyEnv` or `video={"scale": 0.5}`.
    """
    refuse_training_settings(settings, "a replay")
    run = Path(run).expanduser()
    saved = merge(run_settings(run), settings)
    line = _find(run, episode.strip())
    used = {name: saved[name] for name in (*_USED, *settings) if name in saved}
    now = merge(used["env_config"], saved["evaluation"]["env_config"] if line["evaluation"] else {})
    now = merge(now, saved["evaluation"].get("suites", {}).get(line.get("suite"), {}))
    then = {key: now[key] for key in line["env_keys"] if key in now} | decode(line["env_config"], code=any_code)
    used["env_config"] = merge(then, settings.get("env_config", {}))
    require_present(used, "rs.replay(run, episode, env=...)")
    config, recording = Config(**used), ActionLog.from_json(line["lives"])
    # The episode has its recorded length, whatever limit a resume has set since.
    config = config.replace(rollout={"max_episode_steps": None})
    name = f"replay-{safe_name(line['id'])}.{config.video.format}"
    path = output_path(output, run, name) if output else run / "videos" / name
    if path.suffix.lower() not in (".mp4", ".webm"):
        raise ConfigError(f"A replay is a video, so {path} should be a folder, or end in .mp4 or .webm.")
    config = config.replace(video={"format": path.suffix[1:]})
    stage = EpisodePlayer(config, EnvFactory.for_run(config, config.env_config), CallTimeout(None))
    context = Context(line["worker_index"], line["env_index"], line["evaluation"], seed=line["seed"])
    game = EpisodeRequest(line["id"], context, line["length"], film=True, expect_end=False)
    try:
        outcome = stage.play(
            game, SamePolicyForAll(lambda spaces: PlaybackPolicy(spaces, config.model, recording.actions))
        )
    except ReplayDiverged:
        raise _does_not_repeat(line, "other agents were asked to act") from None
    assert outcome.take is not None
    media = outcome.take.video.encode()
    if outcome.recording is None or outcome.recording.checksums != recording.checksums:
        raise _does_not_repeat(line, "the observations differ")
    if outcome.record.total_reward != line["return"]:
        raise _does_not_repeat(line, f"the return is {outcome.record.total_reward}, not {line['return']}")
    if media is None:
        reason = outcome.take.video.failure
        raise EnvError(f"Episode {line['id']} repeats, with return {line['return']:g}, but has no video: {reason}.")
    if outcome.take.video.blank:
        warnings.warn(outcome.take.video.blank, RollscopeWarning, stacklevel=2)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, media.data)
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}. Choose another place with --output.") from None
    return Replay(line["id"], outcome.record.length, outcome.record.total_reward, path)


def _find(run: Path, episode: str) -> dict[str, Any]:
    if episode.lower() in ("best", "worst"):
        pick = max if episode.lower() == "best" else min
        if found := pick(read_lines(run / REPLAYS), key=lambda line: line["return"], default=None):
            return found
        raise ConfigError(
            f"{run} has no episode to replay. One is kept only if it has a seed and replay.keep is on. "
            "Of a scene whose agents restart by themselves, only evaluation episodes are."
        )
    ids = []
    for line in read_lines(run / REPLAYS):
        if line["id"] in (episode, f"train-{episode}"):
            return line
        ids.append(line["id"])
    if any(line["id"] == episode for line in read_lines(run / EPISODES)):
        if re.fullmatch(r"train-\d+-\d+", episode):
            raise ConfigError(
                f"{episode} is one agent's life in a scene, and cannot be replayed by itself. "
                "Replay an evaluation episode, or set video.every."
            )
        raise ConfigError(
            f"The actions of episode {episode} were not kept. By default a run keeps each iteration's best and worst "
            "episode and those of evaluations; replay.keep = 'all' keeps every one."
        )
    raise ConfigError(f"{run} has no episode {episode!r}. {suggest(episode, ['best', 'worst', *ids[-2000:]], limit=8)}")


def _does_not_repeat(line: dict[str, Any], how: str) -> EnvError:
    return EnvError(
        f"Episode {line['id']} cannot be replayed, because the env does not repeat: with the same seed and actions, "
        f"{how}. The env must draw all its randomness from the seed given to reset(), and must not have been changed "
        "by a callback or an edit. `rollscope check` tests this; video.source = 'training' films episodes as they run."
    )
