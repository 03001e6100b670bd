"""A run's `steps.jsonl`, as demonstrations."""

import json
import re
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces as gym

from rollscope.batch import TERMINATED, TRUNCATED, Batch
from rollscope.config import ImitateConfig
from rollscope.envs.adapters.base import SOLE_AGENT
from rollscope.errors import ConfigError, listing, suggest
from rollscope.learners.imitation.recorded import (
    RecordedLife,
    RecordedScore,
    RecordedStep,
    Recording,
    bad_step,
    joined,
    to_batch,
)
from rollscope.policies.network import NetworkPolicy
from rollscope.spaces import is_numeric
from rollscope.storage.files import read_lines
from rollscope.storage.layout import EPISODES
from rollscope.utils.copy_names import is_copy

Row = dict[str, Any]

_NEEDED_KEYS = ("episode", "step", "obs", "action", "reward", "next_obs", "terminated", "truncated")
# What the start of a line that is cut off may still tell.
_EPISODE_AND_STEP = re.compile(rb'"episode": ?"?(?P<episode>[^",]+)"?,.*?"step": ?(?P<step>\d+),')


class _Life(NamedTuple):
    episode: str
    batch: Batch


def read_step_log(
    log: Path, policies: Mapping[str, NetworkPolicy], settings: ImitateConfig, *, edited_rewards: bool
) -> Recording:
    """Read the training episodes of a step log. Those of evaluations are left out, since the clone is scored on them.

    Args:
        log: The file.
        policies: Those that start as clones, by id. Each takes its namesake's steps, or those of the log's only policy.
        settings: Say which steps to take.
        edited_rewards: Whether to take rewards as the logged run's hooks had edited them, and not as its env gave them.
    """
    logged_names = {name for name in _logged_policies(log, settings.episodes) if not is_copy(name)}
    batches = {}
    episodes: set[str] = set()
    for name, policy in policies.items():
        if name not in logged_names and len(logged_names) > 1:
            raise ConfigError(
                f"{log} holds the steps of {listing(logged_names)}, and this run learns {name!r}. Give the policy "
                "the name of the one to clone, or list the policies that start as clones in imitate.policies."
            )
        logged_name = name if name in logged_names else next(iter(logged_names))
        rows = (row for row in _training_rows(log, settings.episodes) if row["policy"] == logged_name)
        lives = _last_lives(_lives(rows, log, policy, edited_rewards), settings.steps)
        batches[name] = joined([life.batch for life in lives])
        episodes.update(life.episode for life in lives)
    return Recording(batches, _scores(log.with_name(EPISODES), episodes))


def _logged_policies(log: Path, wanted_episodes: Collection[str] | None) -> set[str]:
    """Go through the whole file, so that damage is found before any work, and return its policies."""
    names = set()
    episodes = set()
    for row in _training_rows(log, None):
        episodes.add(row["episode"])
        if wanted_episodes is None or row["episode"] in wanted_episodes:
            names.add(row["policy"])
    for episode in wanted_episodes or ():
        if episode not in episodes:
            raise ConfigError(f"{log} has no training episode {episode!r}. {suggest(episode, episodes, limit=8)}")
    if not names:
        raise ConfigError(f"{log} holds no step of a training episode. Train that run with step_log.every = 1.")
    return names


def _training_rows(log: Path, wanted_episodes: Collection[str] | None) -> Iterator[Row]:
    wanted = None if wanted_episodes is None else set(wanted_episodes)
    last_row = None
    with log.open("rb") as file:
        for number, line in enumerate(file, start=1):
            if not line.strip():
                continue
            row = _parse_row(line, f"line {number} of {log}", last_row)
            last_row = row
            if not row.get("evaluation") and (wanted is None or row["episode"] in wanted):
                yield row


def _parse_row(line: bytes, line_name: str, last_row: Row | None) -> Row:
    try:
        row = json.loads(line)
    except (ValueError, RecursionError):
        row = None
    if not isinstance(row, dict):
        place = ""
        if match := _EPISODE_AND_STEP.search(line):
            place = f", in episode {match['episode'].decode(errors='replace')} at step {int(match['step'])}"
        elif last_row is not None:
            place = f", after step {last_row['step']} of episode {last_row['episode']}"
        raise ConfigError(
            f"imitate.source is cut off or damaged at {line_name}{place}. Copy it again, or remove that line."
        )

    missing = [key for key in _NEEDED_KEYS if key not in row]
    if missing or type(row["step"]) is not int:
        problem = f"lacks {listing(missing)}" if missing else "has a step that is not a whole number"
        raise bad_step(f"episode {row.get('episode', '?')}", row.get("step", "?"), f"{line_name} {problem}.")
    return row | {"episode": str(row["episode"]), "policy": str(row.get("policy", "")), "agent": str(row.get("agent"))}


def _lives(rows: Iterator[Row], log: Path, policy: NetworkPolicy, edited_rewards: bool) -> Iterator[_Life]:
    """Gather the rows of lives, which are mixed in the file. Each is yielded at its end, or at the end of the file."""
    observation_space, action_space = policy.spaces
    open_lives: dict[tuple[str, str], RecordedLife] = {}
    for row in rows:
        key = row["episode"], row["agent"]
        life = open_lives.get(key)
        if life is None:
            whose = f" (agent {row['agent']})" if row["agent"] not in ("None", SOLE_AGENT) else ""
            place = f"episode {row['episode']}{whose} of {log}"
            life = RecordedLife(place, _from_json(observation_space, row["obs"]), first_step=row["step"])
            open_lives[key] = life
        expected_step = life.first_step + len(life.steps)
        if row["step"] != expected_step:
            raise bad_step(life.place, expected_step, f"the log goes on with step {row['step']} in its place.")
        if life.steps:
            # Each observation is in the file twice, and it is this copy that was acted on.
            life.steps[-1] = life.steps[-1]._replace(next_obs=_from_json(observation_space, row["obs"]))

        reward = row.get("edited_reward", row["reward"]) if edited_rewards else row["reward"]
        next_obs = _from_json(observation_space, row["next_obs"])
        life.steps.append(RecordedStep(_from_json(action_space, row["action"]), reward, next_obs, row.get("info")))
        if row["terminated"] or row["truncated"]:
            life.end = TERMINATED if row["terminated"] else TRUNCATED
            yield _Life(row["episode"], to_batch(open_lives.pop(key), policy))
    for (episode, _), life in open_lives.items():
        yield _Life(episode, to_batch(life, policy))


def _from_json(space: gym.Space, value: Any) -> Any:
    """Undo what JSON did to a value: its keys became text, and NaN became null. What does not fit is left as it is."""
    if isinstance(space, gym.Dict) and isinstance(value, dict):
        children = space.spaces.items()
        return {key: _from_json(child, value[str(key)]) for key, child in children if str(key) in value} or value
    if isinstance(space, gym.Tuple) and isinstance(value, list):
        return [_from_json(child, item) for child, item in zip(space.spaces, value, strict=False)]
    if not is_numeric(space):
        return value
    try:
        array = np.array(value)
        if array.dtype == object:
            return np.array(value, float)
    except (TypeError, ValueError):
        return value
    # As 64-bit numbers, the pictures of a long episode would take eight times the memory.
    is_bytes = space.dtype == np.uint8 and array.dtype.kind == "i" and (array == array.astype(np.uint8)).all()
    return array.astype(np.uint8) if is_bytes else array


def _last_lives(lives: Iterator[_Life], steps: int | None) -> deque[_Life]:
    """Return the fewest of the last lives that have `steps` steps together. With None, return all."""
    kept: deque[_Life] = deque()
    kept_steps = 0
    for life in lives:
        kept.append(life)
        kept_steps += len(life.batch)
        while steps is not None and kept_steps - len(kept[0].batch) >= steps:
            kept_steps -= len(kept.popleft().batch)
    return kept


def _scores(episode_log: Path, episodes: Collection[str]) -> list[RecordedScore]:
    """Return the scores of those episodes that finished, from the run's own log of them."""
    lines = read_lines(episode_log)
    return [RecordedScore(line["return"], line["length"]) for line in lines if line["id"] in episodes]
