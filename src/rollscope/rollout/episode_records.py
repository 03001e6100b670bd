"""Finished episodes of the batch in hand: their records, their metrics, and which of them can be replayed."""

import contextlib
import pickle
from collections.abc import Iterable, Mapping
from typing import Any

import cloudpickle
import numpy as np

from rollscope.batch import TERMINATED
from rollscope.config.section import SUCCESS_KEYS
from rollscope.envs.adapters.base import UNSCORED
from rollscope.episode import Episode, Life
from rollscope.metrics.collector import SUCCESS, MetricCollector
from rollscope.metrics.results import EpisodeRecord
from rollscope.rollout.action_log import MAX_STEPS, ActionLog, AgentActions

# How much of `episode.data` the records of one worker's batch may carry.
MAX_DATA_BYTES = 32 * 2**20


def extremes(records: Iterable[EpisodeRecord]) -> list[EpisodeRecord]:
    """Return the best and the worst of the episodes that can be replayed. Ties go to the first to finish."""
    ordered = sorted((record for record in records if record.replayable), key=finishing_order)
    return [pick(ordered, key=lambda record: record.total_reward) for pick in (max, min)] if ordered else []


def finishing_order(record: EpisodeRecord) -> tuple[int, int]:
    """A sort key for one iteration's records that does not depend on how envs are shared among workers."""
    return record._finished_at, record.env_index


def _score_by_life(record: EpisodeRecord, lives: list[Life]) -> None:
    """Make an evaluated scene's return the mean of its scored lives, which compares with returns in training."""
    scored = [slot for slot in lives if slot.policy and not slot.info.get(UNSCORED)]
    record.total_reward = sum(slot.total for slot in scored) / max(len(scored), 1)
    record.returns = {}
    record.lives = [(str(slot.policy), slot.total) for slot in scored]


def _success(episode: Episode) -> float | None:
    """Return the share of the last infos that say that the episode succeeded, or None if none speaks of it."""
    flags = []
    for info in (episode._shared_info, *(slot.info for slot in episode._slots.values())):
        if not info or not isinstance(info, Mapping):
            continue
        flag = next((info[key] for key in SUCCESS_KEYS if key in info), None)
        if isinstance(flag, np.ndarray) and flag.size == 1:
            flag = flag.item()
        if isinstance(flag, int | float | np.number | np.bool_) and flag in (0, 1):
            flags.append(float(flag))
    return sum(flags) / len(flags) if flags else None


class EpisodeRecords:
    """Collects records until the cut."""

    def __init__(self, metrics: MetricCollector, keep: str) -> None:
        self._metrics, self._keep = metrics, keep
        self._finished: list[tuple[EpisodeRecord, list[Life]]] = []
        self._data_bytes = 0

    def add(self, episode: Episode, finished_at: int, *, by_life: bool) -> None:
        """Take an episode whose end hooks have run. With `by_life` its lives have been reported in its place."""
        metrics = episode._fold(self._metrics._finite)
        for name, value in metrics.items():
            self._metrics._add(name, (value,))
            if episode._logged[name][0] == "sum":
                self._metrics._summed.add(name)
        if by_life:
            return
        record = self._record(episode, episode.id, episode._lives, episode.length, episode._end, finished_at)
        record.metrics, record._data = metrics, self._pack(episode.data) if episode.data else None
        if SUCCESS not in metrics and (success := _success(episode)) is not None:
            record.metrics[SUCCESS] = success
            record.success_from_info = True
        record.replayable = self._tapes(episode)
        if episode._adapter.multi_agent:
            record.returns = episode.returns
        if episode._adapter.reports_lives:
            _score_by_life(record, episode._lives)
        self._finished.append((record, episode._lives))

    def add_life(self, episode: Episode, slot: Life, finished_at: int) -> None:
        """Take one agent's life as if it were an episode."""
        steps = slot.steps + len(slot.earned)
        # A life that began in the scene's last step never acted.
        if steps:
            record = self._record(episode, episode._life_id(slot), [slot], steps, slot.end, finished_at)
            self._finished.append((record, []))

    @staticmethod
    def _record(episode: Episode, id: str, lives: list[Life], length: int, end: int, at: int) -> EpisodeRecord:
        multi_agent = episode._adapter.multi_agent
        return EpisodeRecord(
            id=id,
            iteration=episode.iteration,
            evaluation=episode.evaluation,
            seed=episode.seed,
            length=length,
            total_reward=sum([slot.total for slot in lives], 0.0),
            metrics={},
            env_index=episode.env_index,
            worker_index=episode.worker_index,
            terminated=end == TERMINATED,
            lives=[(slot.policy, slot.total) for slot in lives if multi_agent and slot.policy],
            _finished_at=at,
        )

    def _pack(self, data: dict[Any, Any]) -> dict[Any, bytes]:
        """Pickle at once, so that records hold the same with and without workers, and no live objects."""
        packed = {}
        for key, value in data.items():
            if isinstance(key, str) and key.startswith("_"):
                continue
            if self._data_bytes > MAX_DATA_BYTES:
                packed[key] = _LEFT_OUT_FOR_SIZE
                continue
            packed[key] = _LEFT_OUT_UNPICKLABLE
            with contextlib.suppress(Exception):
                packed[key] = cloudpickle.dumps(value)
            self._data_bytes += len(packed[key])
        return packed

    def _tapes(self, episode: Episode) -> bool:
        by_life = episode._adapter.reports_lives and not episode.evaluation
        return self._keep != "none" and episode.seed is not None and episode.length <= MAX_STEPS and not by_life

    def close_batch(self, running: Iterable[Episode]) -> tuple[list[EpisodeRecord], dict[str, ActionLog]]:
        """Return the records and the recordings that are kept. Call it before the blocks are cut."""
        for episode in running:
            if episode._logged and episode._adapter.never_ends():
                self._metrics.warn(
                    "episode.log reports when the episode ends, and this scene never ends by itself. "
                    "Use metrics.log, or give it an episode_horizon."
                )
            for slot in episode._lives:
                if self._tapes(episode):
                    AgentActions.extend(slot)
                else:
                    slot.tape = None
        finished, self._finished, self._data_bytes = self._finished, [], 0
        records = [record for record, _ in finished]
        kept = {record.id for record in (records if self._keep == "all" else extremes(records)) if record.replayable}
        return records, {record.id: ActionLog.of(lives) for record, lives in finished if record.id in kept}


class LeftOut:
    """Stands in a record's `data` for a value that did not travel, and says why."""

    def __init__(self, reason: str) -> None:
        self.reason = reason

    def __repr__(self) -> str:
        return f"<left out: {self.reason}>"


_LEFT_OUT_UNPICKLABLE = pickle.dumps(LeftOut("it cannot be pickled"))
_LEFT_OUT_FOR_SIZE = pickle.dumps(
    LeftOut(f"a batch's records carry {MAX_DATA_BYTES >> 20} MB; start the keys of bulky scratch data with '_'")
)
