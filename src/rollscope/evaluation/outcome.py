"""What an evaluation leaves behind."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rollscope.metrics.collector import MetricCollector
from rollscope.metrics.results import EpisodeRecord, Result
from rollscope.rollout.action_log import ActionLog


class Played(NamedTuple):
    """The trained policies' episodes in one suite or match, for the run's logs."""

    records: list[EpisodeRecord]
    action_logs: dict[str, ActionLog]
    """By episode id, for those that can be replayed."""
    env_config: Mapping[str, Any]


@dataclass
class Evaluation:
    """An evaluation's result, and what is still to be saved or shown."""

    result: Result = field(default_factory=Result)
    metrics: MetricCollector = field(default_factory=MetricCollector)
    """Holds the videos, images and warnings."""
    played: list[Played] = field(default_factory=list)
    """One entry for each suite, and for each match."""
