"""The episode of each copy, and the records of those that end."""

from collections.abc import Sequence
from typing import NoReturn

import numpy as np

from rollscope.batch import LIVES_PER_ENV, TERMINATED, Batch
from rollscope.metrics.collector import SUCCESS
from rollscope.metrics.results import EpisodeRecord
from rollscope.policies.base import Policy
from rollscope.rollout.action_log import MAX_STEPS, ActionLog, AgentActions
from rollscope.rollout.blame import Place, raise_at
from rollscope.rollout.episode_records import kept_for_replay, success_in
from rollscope.rollout.running_env import RunningEnv
from rollscope.rollout.sampler import RolloutOptions


class VectorEpisodes:
    """Each array has one entry for each copy. Python works only for an episode that opens or ends."""

    def __init__(self, envs: Sequence[RunningEnv], options: RolloutOptions, *, are_seeded: bool) -> None:
        """`are_seeded` says whether the vector env takes a seed for each episode."""
        self._envs = envs
        self._options = options
        self._are_seeded = are_seeded
        self._ids = [""] * len(envs)
        self._seeds: list[int | None] = [None] * len(envs)
        self._returns = np.zeros(len(envs))
        self._lengths = np.zeros(len(envs), np.int64)
        self._steps_in_batch = np.zeros(len(envs), np.int64)
        self.life = np.array([env.env_index * LIVES_PER_ENV - 1 for env in envs], np.int64)
        """The number of each copy's life. It is replaced, and never written to."""
        # The episodes that have ended in this batch, by the numbers of their lives.
        self._records: dict[int, EpisodeRecord] = {}
        # By life: what a replay needs of its earlier batches.
        self._earlier_actions: dict[int, AgentActions] = {}

    def open(self, copies: np.ndarray) -> list[int | None]:
        """Begin an episode in each of some copies, and return the seeds for their resets."""
        options = self._options
        seeds = []
        for copy in copies.tolist():
            env = self._envs[copy]
            self._ids[copy], named_seed = options.name_episode(env.env_index, env.opened)
            seed = named_seed if options.reseed or not env.was_seeded else None
            self._seeds[copy] = seed if self._are_seeded else None
            seeds.append(seed)
            env.opened += 1
            env.was_seeded = True
        self._returns[copies] = 0.0
        self._lengths[copies] = 0
        self.life = self.life.copy()
        self.life[copies] += 1
        return seeds

    def count_step(self, acted: np.ndarray) -> None:
        """Count a step of the copies that have acted."""
        self._lengths += acted
        self._steps_in_batch += acted

    def pay(self, rewards: np.ndarray) -> None:
        """Add a step's rewards to the returns."""
        self._returns += rewards

    def close(self, copies: np.ndarray, ends: np.ndarray, iteration: int) -> list[EpisodeRecord]:
        """Return the records of some copies' episodes, which have just ended. They have no metrics yet."""
        keeps_replays = self._options.keep_replays != "none"
        columns = [self.life, self._lengths, self._returns, ends == TERMINATED, self._steps_in_batch]
        rows = zip(copies.tolist(), *(column[copies].tolist() for column in columns), strict=True)
        records = []
        for copy, life, length, total_reward, terminated, finished_at in rows:
            env = self._envs[copy]
            seed = self._seeds[copy]
            record = EpisodeRecord(
                id=self._ids[copy],
                iteration=iteration,
                evaluation=False,
                seed=seed,
                length=length,
                total_reward=total_reward,
                metrics={},
                env_index=env.env_index,
                worker_index=env.worker_index,
                terminated=terminated,
                replayable=keeps_replays and seed is not None and length <= MAX_STEPS,
                finished_at=finished_at,
            )
            self._records[life] = record
            records.append(record)
        return records

    def close_batch(self, batch: Batch | None, policy: Policy) -> tuple[list[EpisodeRecord], dict[str, ActionLog]]:
        """Return the batch's records, and by episode id the action logs that are kept."""
        ended = self._records
        self._records = {}
        self._steps_in_batch[:] = 0
        records = list(ended.values())
        if batch is None or not self._are_seeded or self._options.keep_replays == "none":
            return records, {}

        kept_ids = kept_for_replay(records, self._options.keep_replays)
        logs = {}
        for life, record in ended.items():
            if record.id in kept_ids:
                logs[record.id] = ActionLog.joined([self._actions_so_far(life, batch, policy, has_ended=True)])
        may_be_replayed = (self._lengths <= MAX_STEPS) & [seed is not None for seed in self._seeds]
        self._earlier_actions = {
            life: self._actions_so_far(life, batch, policy, has_ended=False)
            for life in self.life[may_be_replayed].tolist()
            if life not in ended
        }
        return records, logs

    def _actions_so_far(self, life: int, batch: Batch, policy: Policy, *, has_ended: bool) -> AgentActions:
        start, stop = np.searchsorted(batch.life, [life, life + 1])
        acted_rows = batch.rows[start:stop].tolist()
        seen_rows = [*acted_rows, batch.successor[stop - 1]] if has_ended else acted_rows
        log = self._earlier_actions.get(life) or AgentActions()
        log.add(policy, batch.obs, seen_rows, batch.action[acted_rows])
        return log

    def raise_for(self, copy: int, error: Exception, when: str, *, steps_ahead: int = 0, hint: str = "") -> NoReturn:
        """Raise an error with the place of a copy's episode."""
        step = int(self._lengths[copy]) + steps_ahead
        raise_at(error, when, Place(self._envs[copy], self._ids[copy], self._seeds[copy], step), hint)


def note_success(record: EpisodeRecord, last_info: object) -> None:
    """Give a record the env's own word on success, unless a metric of that name has been logged."""
    success = None if SUCCESS in record.metrics else success_in([last_info])
    if success is not None:
        record.metrics[SUCCESS] = success
        record.success_from_info = True
