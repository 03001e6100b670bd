"""Receive, link, fire hooks, act, send: the same for single-agent, simultaneous, turn-based and remote envs."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from rollscope.batch import TRUNCATED, Batch, concatenate
from rollscope.callbacks.base import EnvHooks, Hook
from rollscope.callbacks.transitions import AdvantageFn, Trajectory, Transitions, WorkerBatch, fill_values
from rollscope.envs.adapters.base import Step
from rollscope.envs.pools.base import Pool
from rollscope.episode import BASELINE_PREFIX, Episode, Life
from rollscope.errors import ConfigError, EnvError, EnvTimeoutError, RollscopeError
from rollscope.history import HistoryFiles
from rollscope.ipc.process import ProcessDied
from rollscope.metrics.collector import MetricCollector
from rollscope.metrics.results import EpisodeRecord
from rollscope.policies.mapping import PolicyMapper
from rollscope.policies.network import NetworkPolicy
from rollscope.rollout.action_log import ActionLog
from rollscope.rollout.buffer import BadRow, RolloutBuffer
from rollscope.rollout.episode_records import EpisodeRecords
from rollscope.rollout.linker import Budget, EnvProgress, Linker, RunningEnv
from rollscope.utils.copying import can_copy, safe_copy

_MANY_LIVES = 10_000
NO_RESTARTS_LEFT = "It is not rebuilt, as rollout.max_restarts allows no more restarts."


@dataclass(frozen=True)
class RolloutOptions:
    """How a rollout plays."""

    # From an env's index and how many episodes it has opened, to the next episode's id and seed.
    name_episode: Callable[[int, int], tuple[str, int]]
    seed: int
    # The advantage step of a policy that learns, and None for any other.
    estimator_for: Callable[[str], AdvantageFn | None] = lambda policy: None
    evaluation: bool = False
    baseline: str | None = None
    reseed: bool = True
    whole_episodes: bool = False
    count_agent_steps: bool = False
    max_episode_steps: float = math.inf
    # Each env stops opening episodes when this many have finished, or it has opened `max_attempts`.
    max_episodes: float = math.inf
    max_attempts: float = math.inf
    keep_replays: str = "all"


@dataclass(frozen=True)
class Fault:
    """An env or a whole worker that failed and was rebuilt."""

    worker_index: int
    env_index: int | None
    error: str
    broken_episodes: int


@dataclass
class RolloutResult:
    """What one call to `Rollout.sample` produced. Batches are those of policies that learn."""

    batches: dict[str, Batch] = field(default_factory=dict)
    records: list[EpisodeRecord] = field(default_factory=list)
    recordings: dict[str, ActionLog] = field(default_factory=dict)
    faults: list[Fault] = field(default_factory=list)
    env_steps: int = 0
    agent_steps: int = 0

    @classmethod
    def joined(cls, parts: Sequence["RolloutResult"]) -> "RolloutResult":
        """Return several samples as one, in their order."""
        names = sorted({name for part in parts for name in part.batches})
        return cls(
            {name: concatenate([part.batches[name] for part in parts if name in part.batches]) for name in names},
            [record for part in parts for record in part.records],
            {id: recording for part in parts for id, recording in part.recordings.items()},
            [fault for part in parts for fault in part.faults],
            sum(part.env_steps for part in parts),
            sum(part.agent_steps for part in parts),
        )


class Rollout:
    """Plays a pool's envs. An episode opens only when it is about to be stepped, and lives on across cuts."""

    def __init__(
        self,
        pool: Pool,
        casting: PolicyMapper,
        hooks: EnvHooks,
        metrics: MetricCollector,
        rules: RolloutOptions,
        progress_of: Callable[[int], EnvProgress] = lambda env_index: EnvProgress(0, {}),
        *,
        envs: int | None = None,
        announce: bool = True,
    ) -> None:
        """It plays the pool's first `envs`, or all. Unless `announce`, they have been through `on_env_created`."""
        self.pool = pool
        env_indices = [order.context.env_index for order in pool.orders[:envs]]
        self.lanes = [
            RunningEnv(index, env_index, progress_of(env_index)) for index, env_index in enumerate(env_indices)
        ]
        self._history_files = HistoryFiles() if hooks.keep_history and hooks.may_store_history else None
        self.linker = Linker(casting, rules.estimator_for, metrics, rules.seed, hooks.keep_history)
        self.finished = 0
        self.reached_limit = False
        """Whether `max_episode_steps` has cut an episode that the env would have gone on with."""
        self._casting, self._hooks, self._metrics, self._rules = casting, hooks, metrics, rules
        self._ledger = EpisodeRecords(metrics, rules.keep_replays)
        self._sample, self._iteration, self._restarts_left = RolloutResult(), 0, 0
        for lane in self.lanes if announce else ():
            self._announce(lane)

    def sample(self, iteration: int, steps: Sequence[int], restarts_left: int = 0) -> RolloutResult:
        """Take `steps[i]` steps in env i, or their sum among all if the pool does not pace each env apart."""
        self._sample, self._iteration, self._restarts_left = RolloutResult(), iteration, restarts_left
        shared = Budget(sum(steps))
        for index, lane in enumerate(self.lanes):
            lane.budget, lane.steps = Budget(steps[index]) if self.pool.pacing == "each" else shared, 0
            if lane.episode is not None:
                lane.episode.iteration = iteration
        ready = self.lanes
        try:
            while True:
                self._dispatch(ready)
                if not self.pool.busy:
                    return self._cut()
                ready = self._collect()
        except BadRow as bad:
            lane = next(lane for lane in self.lanes if lane.episode is bad.slot.episode)
            self._blame(bad.error, lane, "In the answer", bad.slot.agent)

    def overruns(self, shares: int) -> list[int]:
        """Return how far the last sample went past each of its `steps`, as it does to finish an episode."""
        if self.pool.pacing == "each":
            return [max(-lane.budget.left, 0) for lane in self.lanes]
        each, extra = divmod(max(-self.lanes[0].budget.left, 0), shares)
        return [each + (index < extra) for index in range(shares)]

    def _dispatch(self, ready: list[RunningEnv]) -> None:
        """Give each env that has answered its next request, if the batch has room for it."""
        pool, whole, acting = self.pool, self._rules.whole_episodes, []
        by_agent = self._rules.count_agent_steps
        together = pool.pacing == "lockstep" and (pool.busy or self.lanes[0].budget.left > 0)
        for lane in ready:
            budget = lane.budget
            if lane.episode is None:
                if (budget.left > 0 or together) and self.may_open(lane):
                    self._open(lane)
            elif lane.started and (budget.left > 0 or together or whole):
                # A step in which nobody acts still counts, so that the batch ends.
                budget.left -= (len(lane.due) or 1) if by_agent else 1
                lane.episode._actions = {}
                acting.append(lane)
                for slot in lane.due:
                    slot.block.due.append(slot)
        for block in self.linker.blocks.values():
            if block.due:
                self._sample.agent_steps += len(block.due)
                block.act()
        if self._hooks.keep_history:
            self._remember_actions(acting)
        for lane in acting:
            lane.due = []
            pool.send(lane.index, lane.episode._actions)

    def may_open(self, lane: RunningEnv) -> bool:
        """Say whether the rules allow an env another episode."""
        return self.finished < self._rules.max_episodes and lane.opened < self._rules.max_attempts

    @staticmethod
    def _remember_actions(lanes: list[RunningEnv]) -> None:
        for lane in lanes:
            for slot in lane.due:
                past: Any = slot.past
                if type(slot.action) is not np.int64:
                    slot.action = safe_copy(slot.action)
                past[1].append(slot.action)
                past[2].append(slot.pending)

    def _open(self, lane: RunningEnv) -> None:
        rules, pool = self._rules, self.pool
        id, number = rules.name_episode(lane.env_index, lane.opened)
        seed = number if rules.reseed or not lane.was_seeded else None
        worker_index = pool.orders[lane.index].context.worker_index
        episode = lane.episode = Episode(
            id,
            seed if pool.seeds_episodes else None,
            lane.env_index,
            worker_index,
            self._iteration,
            rules.evaluation,
            self._casting.choose,
            pool.adapters[lane.index],
        )
        episode.baseline = rules.baseline
        lane.opened += 1
        lane.started, lane.was_seeded = False, True
        self._fire(self._hooks.created, lane, "on_episode_created")
        # A hook may have chosen another seed, and the record must name the one that the env got.
        pool.reset(lane.index, episode.seed if pool.seeds_episodes else seed)

    def _collect(self) -> list[RunningEnv]:
        """Link every answer that is ready, check the new rows together, and then run the hooks."""
        lanes, link, limit = self.lanes, self.linker.link, self._rules.max_episode_steps
        answered, failed = [], []
        for index, step in self.pool.recv():
            lane = lanes[index]
            if type(step) is not tuple:
                failed.append((lane, step))
                if len(failed) > self._restarts_left and not isinstance(step, EnvError | ConfigError):
                    # The run ends here, so the other envs, which may hang as well, are not waited for.
                    self._give_up(lane, step)
                continue
            episode = lane.episode
            if lane.started:
                episode.length += 1
                lane.steps += 1
                if episode.length >= limit and not step[1]:
                    step = step[0], TRUNCATED, step[2]
                    self.reached_limit = True
            try:
                link(lane, step)
            except RecursionError:
                self._blame(_holds_itself(step), lane, "In the answer", self.linker.agent)
            except Exception as error:
                self._blame(error, lane, "In the answer", self.linker.agent)
            episode._end = step[1]
            answered.append(lane)
        for block in self.linker.blocks.values():
            block.check()
        stepping = self._hooks.step
        for lane in answered:
            if stepping or lane.departed or not lane.started or lane.episode._end:
                try:
                    self._advance(lane)
                except (ProcessDied, EnvTimeoutError) as error:
                    # A remote env can fail inside a hook's call to it, which is no fault of the hook.
                    failed.append((lane, error))
        for lane, failure in failed:
            answered += [each for each in self._recover(lane, failure) if each not in answered]
        return answered

    def _advance(self, lane: RunningEnv) -> None:
        episode = lane.episode
        if episode._end:
            for slot in episode._slots.values():
                if not slot.end:
                    self.linker.close(lane, slot, episode._end)
        if lane.started:
            try:
                for hook in self._hooks.step:
                    hook(episode, episode._adapter.env, self._metrics)
            except Exception as error:
                self._blame(error, lane, "Raised in on_episode_step")
        elif episode._end:
            self._blame(EnvError("The episode was over as soon as it was reset."), lane, "In the answer")
        else:
            lane.started = True
            self._fire(self._hooks.start, lane, "on_episode_start")
        if lane.departed:
            if self._by_life(episode):
                for slot in lane.departed:
                    self._ledger.add_life(episode, slot, lane.steps)
            lane.departed = []
        if episode._end:
            self._finish(lane)

    @staticmethod
    def _by_life(episode: Episode) -> bool:
        return episode._adapter.reports_lives and not episode.evaluation

    def _finish(self, lane: RunningEnv) -> None:
        episode = lane.episode
        self._fire_trajectories(lane)
        self._fire(self._hooks.end, lane, "on_episode_end")
        self._ledger.add(episode, lane.steps, by_life=self._by_life(episode))
        self.finished += 1
        self._release(lane)

    @staticmethod
    def _release(lane: RunningEnv) -> None:
        # Blocks hold slots until the cut. Without this they would hold the episode and its data too.
        for slot in lane.episode._lives:
            slot.episode = None
        lane.episode, lane.due, lane.departed = None, [], []

    def _fire(self, hooks: Iterable[Hook], lane: RunningEnv, event: str, *more: Any) -> None:
        try:
            for hook in hooks:
                hook(lane.episode, lane.episode._adapter.env, self._metrics, *more)
        except Exception as error:
            self._blame(error, lane, f"Raised in {event}")

    def _fire_trajectories(self, lane: RunningEnv) -> None:
        if not self._hooks.trajectory:
            return
        slots = [slot for slot in lane.episode._lives if len(slot.earned) > slot.held]
        trajectories = [_trajectory(slot) for slot in slots]
        by_agent = {trajectory.agent: trajectory for trajectory in trajectories}
        for trajectory in trajectories:
            trajectory._all = by_agent
        for trajectory in trajectories:
            self._fire(self._hooks.trajectory, lane, "on_trajectory", trajectory.agent, trajectory)
        for slot, trajectory in zip(slots, trajectories, strict=True):
            try:
                trajectory._commit()
            except ValueError as error:
                self._blame(error, lane, "After on_trajectory", slot.agent)
            batch = trajectory._batch
            slot.earned[: len(batch)] = batch.reward.tolist()
            slot.edits = batch.edited_advantage, batch.edited_target
            for name, column in batch.obs.items() if trajectory._obs_replaced else ():
                slot.block.obs[name][slot.rows] = column

    def _announce(self, lane: RunningEnv) -> None:
        try:
            for hook in self._hooks.env_created:
                hook(self.pool.adapters[lane.index].env, self.pool.orders[lane.index].context, self._metrics)
        except Exception as error:
            error.add_note(f"Raised in on_env_created: {self._place(lane)}.")
            raise

    def _place(self, lane: RunningEnv) -> str:
        context = self.pool.orders[lane.index].context
        return f"{f'worker {context.worker_index}, ' if context.worker_index else ''}env {lane.env_index}"

    def _where(self, lane: RunningEnv, step: int, agent: Any = None) -> str:
        episode = lane.episode
        seed = "" if episode.seed is None else f" (seed {episode.seed})"
        who = f", agent {agent!r}" if agent is not None and episode._adapter.multi_agent else ""
        return f"{self._place(lane)}, episode {episode.id}{seed}, step {step}{'' if step else ' (the reset)'}{who}"

    def _blame(
        self, error: Exception, lane: RunningEnv, what: str, agent: Any = None, step: int | None = None, hint: str = ""
    ) -> NoReturn:
        """Raise an error as itself, with the env, episode and step named."""
        place = f"{what}: {self._where(lane, lane.episode.length if step is None else step, agent)}."
        if type(error) is EnvError:
            error.args = (f"{error} {place}",)
        else:
            error.add_note(f"{place} {hint}".strip())
        raise error

    def _give_up(self, lane: RunningEnv, error: Any) -> NoReturn:
        """Raise the error of an env that is not going to be rebuilt."""
        if lane.episode is None:
            raise error
        hint = "" if isinstance(error, RollscopeError) else NO_RESTARTS_LEFT
        self._blame(error, lane, "Raised by the env", step=lane.episode.length + lane.started, hint=hint)

    def _recover(self, lane: RunningEnv, error: Any) -> list[RunningEnv]:
        """Rebuild a failed env if the run may, and return the lanes that start anew."""
        if self._restarts_left <= 0 or isinstance(error, EnvError | ConfigError):
            self._give_up(lane, error)
        while True:
            self._restarts_left -= 1
            text, worker_index = f"{type(error).__name__}: {error}", self.pool.orders[lane.index].context.worker_index
            try:
                rebuilt = [self.lanes[index] for index in self.pool.rebuild(lane.index)]
                break
            except Exception as again:
                if self._restarts_left <= 0:
                    raise again from error
                self._sample.faults.append(Fault(worker_index, lane.env_index, text, 0))
                error = again
        broken = [each for each in rebuilt if each.episode is not None]
        self._sample.faults.append(Fault(worker_index, lane.env_index, text, len(broken)))
        for each in broken:
            self._abandon(each)
        for each in rebuilt:
            each.was_seeded = False
            self._announce(each)
        return rebuilt

    def lend_first_env(self) -> None:
        """Give up the first env's episode between two batches, so that someone else can play in that env."""
        lane = self.lanes[0]
        if lane.episode is not None:
            for slot in lane.episode._lives:
                slot.end = slot.end or TRUNCATED
            self._release(lane)
        lane.was_seeded = False

    def _abandon(self, lane: RunningEnv) -> None:
        """Drop a broken episode. Its finished transitions train, and bootstrap: a failed env is not an ending."""
        lane.budget.left += lane.started
        self._sample.agent_steps -= len(lane.episode._actions)
        for slot in lane.episode._lives:
            slot.end = slot.end or TRUNCATED
        self._release(lane)

    def _cut(self) -> RolloutResult:
        sample, running = self._sample, [lane for lane in self.lanes if lane.episode is not None]
        for lane in running:
            for slot in lane.episode._lives if lane.pays_late else ():
                slot.held = int(bool(slot.end and slot.earned))
            self._fire_trajectories(lane)
        sample.env_steps = sum(lane.steps for lane in self.lanes)
        sample.records, sample.recordings = self._ledger.close_batch(lane.episode for lane in running)
        views = {}
        for name, block in self.linker.blocks.items():
            departed = self._departed(block) if block.estimator else []
            batch = block.cut()
            if batch is not None:
                self.linker.late_rewards.keep(batch, departed)
            batch = self.linker.late_rewards.join(name, batch)
            for slot in block.slots:
                slot.held = 0
            if batch is not None:
                views[name] = Transitions(batch, block.policy, block.estimator)
            if batch is not None and block.estimator and isinstance(block.policy, NetworkPolicy):
                fill_values(batch, block.policy)
                sample.batches[name] = batch
        for lane in running:
            lane.episode.iteration = self._iteration + (not self._rules.evaluation)
            self._keep_memory_flat(lane.episode)
            if self._by_life(lane.episode):
                lane.episode._forget_departed()
            elif len(lane.episode._lives) > _MANY_LIVES:
                self._metrics.warn(
                    f"An episode has had over {_MANY_LIVES:,} agents' lives. It reports no return, and keeps them all "
                    "in memory, until it ends. If it never does, set rollout.max_episode_steps."
                )
        if not self._rules.evaluation:
            self._end_sample(WorkerBatch(sample.env_steps, views))
        return sample

    def _departed(self, block: RolloutBuffer) -> list[Life]:
        """Return the lives whose last step is in the coming batch, although their episodes go on."""
        return [
            slot
            for slot in block.slots
            if slot.end
            and slot.episode is not None
            and slot.earned
            and not slot.held
            and not self._by_life(slot.episode)
        ]

    def _keep_memory_flat(self, episode: Episode) -> None:
        episode._shorten_logs(self._metrics._finite)
        if self._history_files is not None:
            for slot in episode._lives:
                slot.store_history(self._history_files)

    def _end_sample(self, batch: WorkerBatch) -> None:
        for hook in self._hooks.sample_end:
            hook(batch, self._metrics)
        for view in batch.policies.values():
            view._commit()


def _holds_itself(step: Step) -> EnvError:
    """Name the part of an env's answer that cannot be copied, since it has no bottom."""
    events, _, extra = step
    infos = [info for _, _, _, info, _ in events] + [extra.info if extra else None]
    keys = [key for info in infos if isinstance(info, Mapping) for key in info if not can_copy(info[key])]
    field = f"info[{keys[0]!r}]" if keys else "The observation"
    return EnvError(f"{field} holds itself, or nests hundreds of levels deep. Leave it out, or flatten it.")


def _trajectory(slot: Life) -> Trajectory:
    assert slot.policy is not None
    trajectory = Trajectory(slot.block.extract(slot), slot.block.policy, slot.block.estimator)
    trajectory.agent, trajectory.policy, trajectory.start = (
        slot.agent,
        slot.policy.removeprefix(BASELINE_PREFIX),
        slot.steps,
    )
    trajectory.infos = slot.infos(slot.steps, len(trajectory) + 1)
    return trajectory
