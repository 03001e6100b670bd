"""Finding the recorded steps that `imitate.source` names."""

from collections.abc import Mapping
from pathlib import Path

from rollscope.config import ImitateConfig
from rollscope.errors import ConfigError, suggest
from rollscope.learners.imitation import minari
from rollscope.learners.imitation.recorded import Recording
from rollscope.learners.imitation.step_logs import read_step_log
from rollscope.policies.network import NetworkPolicy
from rollscope.storage.layout import CONFIG, STEPS

_SOURCES = "a function, file.py:name, a run with step logs, or a Minari data set"


def find_recorded(source: str) -> Path:
    """Return the step log, or the folder of the Minari data set, that a source stands for."""
    path = Path(source).expanduser()
    if (path / STEPS).is_file():
        return path / STEPS
    if (path / CONFIG).is_file():
        raise ConfigError(
            f"The run {path} has no step log to clone. Make one with step_log.every = 1. To go on from that run's "
            "weights, set init_from."
        )
    if path.is_file() and path.suffix == ".jsonl":
        return path
    if folder := minari.data_folder(path):
        return folder
    if path.exists():
        raise ConfigError(f"imitate.source should be {_SOURCES}, and {path} is none of these.")
    if minari.DATASET_ID.fullmatch(source):
        return minari.folder_of_id(source)
    neighbours = [neighbour.name for neighbour in path.parent.glob("*")]
    hint = suggest(path.name, neighbours, otherwise=f"It should be {_SOURCES}.")
    raise ConfigError(f"imitate.source is {source!r}, which does not exist. {hint}")


def read_recorded(settings: ImitateConfig, policies: Mapping[str, NetworkPolicy], *, edited_rewards: bool) -> Recording:
    """Read and check a recorded source. The arguments are those of `read_step_log`."""
    path = find_recorded(settings.source)
    if path.is_dir():
        return minari.read_dataset(path, policies, settings)
    return read_step_log(path, policies, settings, edited_rewards=edited_rewards)
