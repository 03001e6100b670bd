"""A Minari data set, as demonstrations. Only those on this machine are read, and none is downloaded."""

import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from rollscope.batch import RUNNING, TERMINATED, TRUNCATED, Batch
from rollscope.config import ImitateConfig
from rollscope.errors import ConfigError, brief, import_extra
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
from rollscope.spaces import MASK_KEY, ActionCodec

# Such as "mujoco/hopper/expert-v0".
DATASET_ID = re.compile(r"([\w-]+/)*[\w-]+-v\d+")

_METADATA = "metadata.json"


def data_folder(path: Path) -> Path | None:
    """Return the folder that Minari reads, given that one, the data set's, or a file in it. None if it is no such."""
    for folder in (path / "data", path, path.parent if path.is_file() else path):
        if (folder / _METADATA).is_file():
            return folder
    return None


def folder_of_id(dataset_id: str) -> Path:
    """Return where Minari keeps the data set with this id."""
    storage = import_extra("minari.storage", "minari", "A Minari data set")
    folder = data_folder(storage.get_dataset_path(dataset_id))
    if folder is None:
        raise ConfigError(
            f"imitate.source is {dataset_id!r}, which is no folder, and no Minari data set on this machine. "
            f"If it is a public one, get it with: minari download {dataset_id}"
        )
    return folder


def read_dataset(folder: Path, policies: Mapping[str, NetworkPolicy], settings: ImitateConfig) -> Recording:
    """Give each policy the last `settings.steps` steps of a data set, in whole episodes."""
    dataset = _open(folder)
    batches = {}
    scores: list[RecordedScore] = []
    for name, policy in policies.items():
        lives: list[Batch] = []
        steps = 0
        scores = []
        for life in _lives_from_last(dataset, folder, settings):
            lives.append(to_batch(life, policy))
            if life.end != RUNNING:
                scores.append(RecordedScore(float(lives[-1].reward.sum()), len(life.steps)))
            steps += len(life.steps)
            if steps >= (settings.steps or math.inf):
                break
        if not lives:
            raise ConfigError(f"The Minari data set in {folder} has no steps.")
        _require_same_actions(dataset.action_space, policy, folder)
        batches[name] = joined(lives[::-1])
    return Recording(batches, scores[::-1])


def _open(folder: Path) -> Any:
    minari = import_extra("minari", "minari", "A Minari data set")
    storage = import_extra("minari.dataset.minari_storage", "minari", "A Minari data set")
    try:
        metadata = storage.MinariStorage.read_raw_metadata(folder)
        # Minari would find the spaces by making the env that the file names, which could be any code.
        if {"observation_space", "action_space"} <= metadata.keys():
            return minari.MinariDataset(folder)
    except Exception as error:
        raise ConfigError(f"The Minari data set in {folder} cannot be read: {_describe(error)}") from None
    raise ConfigError(f"The Minari data set in {folder} does not record its spaces. Save it again with Minari.")


def _describe(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"


def _require_same_actions(recorded: gym.Space, policy: NetworkPolicy, folder: Path) -> None:
    """Refuse actions that are valid in the env and yet mean something else, as those of a rescaled env do."""
    theirs = ActionCodec(recorded)
    ours = policy.actions
    if theirs.size != ours.size or not (np.allclose(theirs.low, ours.low) and np.allclose(theirs.high, ours.high)):
        raise ConfigError(
            f"The episodes in {folder} have the actions {brief(recorded)} from step 0 on, and this env takes "
            f"{brief(ours.space)}. Give the env the wrappers that the data set was recorded with."
        )


def _lives_from_last(dataset: Any, folder: Path, settings: ImitateConfig) -> Iterator[RecordedLife]:
    ids = [str(index) for index in dataset.episode_indices]
    unknown = set(settings.episodes or ()) - set(ids)
    if unknown:
        raise ConfigError(f"{folder} has no episode {min(unknown)}. Its ids go from 0 to {len(ids) - 1}.")
    indices = [int(episode_id) for episode_id in reversed(ids if settings.episodes is None else settings.episodes)]

    episodes = iter(dataset.storage.get_episodes(indices))
    for index in indices:
        place = f"episode {index} of {folder}"
        try:
            episode = next(episodes)
        except Exception as error:
            raise bad_step(place, 0, f"the file is cut off or damaged ({_describe(error)}). Copy it again.") from None
        if len(episode["rewards"]):
            yield _life(episode, place)


def _life(episode: Mapping[str, Any], place: str) -> RecordedLife:
    infos = episode.get("infos")
    masks = {MASK_KEY: infos[MASK_KEY]} if isinstance(infos, Mapping) and MASK_KEY in infos else {}
    step = 0
    try:
        life = RecordedLife(place, _at(episode["observations"], 0), _at(masks, 0))
        for step, reward in enumerate(np.ravel(episode["rewards"]).tolist()):
            next_obs = _at(episode["observations"], step + 1)
            life.steps.append(RecordedStep(_at(episode["actions"], step), reward, next_obs, _at(masks, step + 1)))
        if episode["terminations"][step]:
            life.end = TERMINATED
        elif episode["truncations"][step]:
            life.end = TRUNCATED
    except IndexError:
        raise bad_step(place, step, "it has a reward, but its observations, actions or flags have ended.") from None
    return life


def _at(columns: Any, step: int) -> Any:
    """Return one step of arrays that are nested as a space is."""
    if isinstance(columns, Mapping):
        return {key: _at(column, step) for key, column in columns.items()}
    if isinstance(columns, tuple):
        return tuple(_at(column, step) for column in columns)
    return columns[step]
