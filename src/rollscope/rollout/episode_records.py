"""The episodes that finish during one batch: their records, their metrics, and which of them can be replayed."""

import pickle
from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from rollscope.batch import TERMINATED
from rollscope.config.section import SUCCESS_KEYS
from rollscope.envs.adapters.base import UNSCORED
from rollscope.episode import life_id
from rollscope.metrics.collector import SUCCESS, MetricCollector
from rollscope.metrics.results import EpisodeRecord
from rollscope.rollout.action_log import MAX_STEPS, ActionLog, log_actions
from rollscope.rollout.life import Life
from rollscope.rollout.running_env import RunningEpisode
from rollscope.rollout.sides import sides_of

# How much of `episode.data` the records of one worker's batch may carry.
MAX_DATA_BYTES = 32 * 2**20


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


class _Finished(NamedTuple):
    record: EpisodeRecord
    lives: Sequence[Life]


class EpisodeRecords:
    """Collects records until the end of the batch."""

    def __init__(self, collector: MetricCollector, keep_replays: str) -> None:
        self._collector = collector
        self._keep_replays = keep_replays
        self._finished: list[_Finished] = []
        self._data_bytes = 0

    def add_episode(self, episode: RunningEpisode) -> None:
        """Record an episode whose end hooks have run. If its lives are reported instead, only its metrics count."""
        metrics = episode.log.finish(self._collector)
        if episode.reports_lives:
            return
        view = episode.view
        record = _new_record(episode, view.id, episode.lives, view.length, episode.end)
        record.metrics = metrics
        record.replayable = self._can_be_replayed(episode)
        if view.data:
            record.pickled_data = self._pickle_data(view.data)
        if SUCCESS not in metrics:
            success = success_in([episode.shared_info, *(life.info for life in episode.latest_lives.values())])
            if success is not None:
                record.metrics[SUCCESS] = success
                record.success_from_info = True
        if episode.adapter.multi_agent:
            record.returns = view.returns
            record.sides = sides_of(episode, episode.lives)
        if episode.adapter.reports_lives:
            _score_by_life(record, episode.lives)
        self._finished.append(_Finished(record, episode.lives))

    def add_lives(self, episode: RunningEpisode, ended: Sequence[Life]) -> None:
        """Record each of the lives that one step of a scene has ended, as if it were an episode."""
        # A life that began in the scene's last step never acted.
        lives = [life for life in ended if life.steps]
        for life in lives:
            record = _new_record(episode, life_id(episode.view, life), [life], life.steps, life.end)
            if life is lives[0]:
                # Rivals end together. Their game is to be counted once.
                record.sides = sides_of(episode, lives)
            self._finished.append(_Finished(record, lives=[]))

    def _pickle_data(self, data: Mapping[Any, Any]) -> dict[Any, bytes]:
        """Pickle at once, so that records hold the same with and without workers, and no live objects."""
        pickled = {}
        for key, value in data.items():
            if isinstance(key, str) and key.startswith("_"):
                continue
            if self._data_bytes > MAX_DATA_BYTES:
                pickled[key] = _LEFT_OUT_FOR_SIZE
                continue
            try:
                pickled[key] = cloudpickle.dumps(value)
            except Exception:
                pickled[key] = _LEFT_OUT_UNPICKLABLE
            self._data_bytes += len(pickled[key])
        return pickled

    def _can_be_replayed(self, episode: RunningEpisode) -> bool:
        if self._keep_replays == "none" or episode.reports_lives:
            return False
        return episode.view.seed is not None and episode.view.length <= MAX_STEPS

    def note_unfinished(self, episode: RunningEpisode) -> None:
        """Keep what a replay needs of an episode that goes on into the next batch. Call it before the flush."""
        if episode.log.metrics and episode.adapter.never_ends():
            self._collector.warn(
                "episode.log reports when the episode ends, and this scene never ends by itself. "
                "Use metrics.log, or give it an episode_horizon."
            )
        can_be_replayed = self._can_be_replayed(episode)
        for life in episode.lives:
            if can_be_replayed:
                log_actions(life)
            else:
                life.logged_actions = None

    def close_batch(self) -> tuple[list[EpisodeRecord], dict[str, ActionLog]]:
        """Return the records, and by episode id the action logs that are kept. Call it before the flush."""
        finished = self._finished
        self._finished = []
        self._data_bytes = 0
        records = [record for record, _ in finished]
        kept_ids = kept_for_replay(records, self._keep_replays)
        return records, {record.id: ActionLog.of(lives) for record, lives in finished if record.id in kept_ids}


def kept_for_replay(records: Sequence[EpisodeRecord], keep_replays: str) -> set[str]:
    """Return the ids of the episodes whose action logs are kept, under the setting `replay.keep`."""
    candidates = records if keep_replays == "all" else extremes(records)
    return {record.id for record in candidates if record.replayable}


def finishing_order(record: EpisodeRecord) -> tuple[int, int]:
    """Return a sort key for one iteration's records that does not depend on how envs are shared among workers."""
    return record.finished_at, record.env_index


def extremes(records: Iterable[EpisodeRecord]) -> list[EpisodeRecord]:
    """Return the best and the worst of the episodes that can be replayed. Ties go to the first to finish."""
    ordered = sorted((record for record in records if record.replayable), key=finishing_order)
    if not ordered:
        return []
    return [max(ordered, key=attrgetter("total_reward")), min(ordered, key=attrgetter("total_reward"))]


def _new_record(episode: RunningEpisode, id: str, lives: Sequence[Life], length: int, end: int) -> EpisodeRecord:
    view = episode.view
    record = EpisodeRecord(
        id=id,
        iteration=view.iteration,
        evaluation=view.evaluation,
        seed=view.seed,
        length=length,
        total_reward=sum([life.total_reward for life in lives], 0.0),
        metrics={},
        env_index=view.env_index,
        worker_index=view.worker_index,
        terminated=end == TERMINATED,
        finished_at=episode.env.steps,
    )
    if episode.adapter.multi_agent:
        record.lives = [(life.policy, life.total_reward) for life in lives if life.policy]
    return record


def _score_by_life(record: EpisodeRecord, lives: Sequence[Life]) -> None:
    """Make an evaluated scene's return the mean of its scored lives, which compares with returns in training."""
    record.lives = [(life.policy, life.total_reward) for life in lives if life.policy and not life.info.get(UNSCORED)]
    record.total_reward = sum(total for _, total in record.lives) / max(len(record.lives), 1)
    record.returns = {}


def success_in(infos: Iterable[Any]) -> float | None:
    """Return the share of the last infos that say that the episode succeeded, or None if none speaks of it."""
    flags = []
    for info in infos:
        if not info or not isinstance(info, Mapping):
            continue
        flag = next((info[key] for key in SUCCESS_KEYS if key in info), None)
        if isinstance(flag, np.ndarray) and flag.size == 1:
            flag = flag.item()
        if isinstance(flag, int | float | np.number | np.bool_) and flag in (0, 1):
            flags.append(float(flag))
    return sum(flags) / len(flags) if flags else None
