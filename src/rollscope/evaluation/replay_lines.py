"""The lines of `replays.jsonl`, which hold an episode's seed and actions: writing them, and finding one."""

import itertools
import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from rollscope.config.encoding import is_small_and_plain
from rollscope.errors import ConfigError, brief, suggest
from rollscope.metrics.results import EpisodeRecord
from rollscope.rollout.action_log import ActionLog
from rollscope.storage.files import read_lines
from rollscope.storage.layout import EPISODES, MATCH_REPLAYS, REPLAYS
from rollscope.storage.log_tail import lines_holding
from rollscope.utils.serialization import encode

# One line of `replays.jsonl`, as `replay_lines` writes it.
ReplayLine = dict[str, Any]
IterationChoice = int | Literal["latest"] | None

# The keys that a replay line shares with the episode's line in `episodes.jsonl`.
_RECORD_KEYS = ("id", "iteration", "evaluation", "seed", "env_index", "worker_index", "length", "return", "suite")
# A value of `env_config` with more items than this is not written into every line.
_MAX_STORED_ITEMS = 100
# A misspelt id is compared with this many of the latest ones.
_MAX_SUGGESTED_IDS = 2000
_WORDS = ("best", "worst", "latest")


class NotKept(ConfigError):
    """A run does not have the actions of an episode."""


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
        if action_logs[record.id].policies:
            line["policies"] = action_logs[record.id].policies
        yield line


def find_line(run: Path, episode: str, iteration: IterationChoice = None, evaluation: bool = False) -> ReplayLine:
    """Return the line of one episode. The arguments are those of `rs.replay`."""
    episode = episode.strip()
    if not isinstance(evaluation, bool):
        raise ConfigError(f"evaluation should be True or False, and is {brief(evaluation)}.")
    if episode.lower() in _WORDS:
        return _pick(run, episode.lower(), iteration, evaluation)
    if iteration is not None or evaluation:
        raise ConfigError(f"{episode!r} is one episode already. --iteration and --evaluation go with best and worst.")
    for wanted_id, log in itertools.product((episode, f"train-{episode}"), (REPLAYS, MATCH_REPLAYS)):
        for line in lines_holding(run / log, wanted_id):
            if line["id"] == wanted_id:
                return line
    raise _not_kept_error(run, episode)


def _pick(run: Path, word: str, iteration: IterationChoice, evaluation: bool) -> ReplayLine:
    def candidates() -> Iterator[ReplayLine]:
        return (line for line in read_lines(run / REPLAYS) if line["evaluation"] or not evaluation)

    kind = "evaluation episode" if evaluation else "episode"
    iterations = {line["iteration"] for line in candidates()}
    if not iterations:
        raise ConfigError(
            f"{run} has no {kind} to replay. One is kept only if it has a seed and replay.keep is on. "
            "Of a scene whose agents restart by themselves, only evaluation episodes are."
        )
    if iteration == "latest" or (iteration is None and word == "latest"):
        iteration = max(iterations)
    if iteration is not None and not isinstance(iteration, int):
        raise ConfigError(f"iteration should be a whole number or 'latest', and is {brief(iteration)}.")
    if iteration is not None and iteration not in iterations:
        nearest = min(iterations, key=lambda kept: abs(kept - iteration))
        raise ConfigError(f"{run} kept no {kind} of iteration {iteration}. The nearest that has one is {nearest}.")

    lines = (line for line in candidates() if iteration in (None, line["iteration"]))
    if word == "latest":
        return deque(lines, maxlen=1)[0]
    pick = max if word == "best" else min
    return pick(lines, key=lambda line: line["return"])


def _not_kept_error(run: Path, episode: str) -> ConfigError:
    """Return the error that says why `replays.jsonl` has no line for an id."""
    was_played = any(line["id"] == episode for line in lines_holding(run / EPISODES, episode))
    if not was_played:
        lines = itertools.chain(read_lines(run / REPLAYS), read_lines(run / MATCH_REPLAYS))
        kept_ids = deque((line["id"] for line in lines), maxlen=_MAX_SUGGESTED_IDS)
        return ConfigError(f"{run} has no episode {episode!r}. {suggest(episode, [*_WORDS, *kept_ids], limit=8)}")
    if re.fullmatch(r"train-\d+-\d+", episode):
        return NotKept(
            f"{episode} is one agent's life in a scene, and cannot be replayed by itself. "
            "Replay an evaluation episode, or set video.every."
        )
    return NotKept(
        f"The actions of episode {episode} were not kept. By default a run keeps each iteration's best and worst "
        "episode and those of evaluations; replay.keep = 'all' keeps every one."
    )
