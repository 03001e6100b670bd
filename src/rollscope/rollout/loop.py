"""Act, send, receive, link, run hooks: the same for single-agent, simultaneous, turn-based and remote envs."""

from collections.abc import Collection, Sequence

import numpy as np

from rollscope.batch import RUNNING, TRUNCATED, Batch
from rollscope.callbacks.binding import EnvHooks
from rollscope.envs.adapters.base import Step
from rollscope.envs.pools.base import Pool
from rollscope.episode import Episode
from rollscope.errors import EnvError, EnvTimeoutError
from rollscope.history import HistoryFiles
from rollscope.ipc.process import ProcessDied
from rollscope.metrics.hook_metrics import HookMetrics
from rollscope.policies.base import Policy
from rollscope.policies.mapping import PolicyMapper
from rollscope.rollout.blame import IN_THE_ANSWER, endless_nesting_error, raise_located
from rollscope.rollout.buffer import BadRow, RolloutBuffer
from rollscope.rollout.episode_records import EpisodeRecords
from rollscope.rollout.hook_calls import HookCalls
from rollscope.rollout.life import Life
from rollscope.rollout.linker import Linker
from rollscope.rollout.recovery import Recovery
from rollscope.rollout.running_env import Budget, EnvProgress, RunningEnv, RunningEpisode
from rollscope.rollout.sampler import RolloutOptions, RolloutResult, shared_overruns
from rollscope.utils.copy_names import is_copy
from rollscope.utils.copying import safe_copy

_MANY_LIVES = 10_000


class RolloutLoop:
    """The `Sampler` for any kind of env. An episode opens only when it is about to be stepped.

    The loop does the resets itself, since an env's autoreset gives false transitions, or resets before the end hooks
    have looked at the env.
    """

    def __init__(
        self,
        pool: Pool,
        mapper: PolicyMapper,
        hooks: EnvHooks,
        metrics: HookMetrics,
        options: RolloutOptions,
        *,
        env_count: int | None = None,
        envs_are_new: bool = True,
    ) -> None:
        """Get ready to play a pool's envs.

        Args:
            pool: The envs.
            mapper: Gives each agent its policy.
            hooks: The callbacks' hooks that run beside the envs.
            metrics: What those hooks log to.
            options: How to play.
            env_count: Plays only the pool's first so many envs.
            envs_are_new: Whether the envs have yet to go through `on_env_created`.
        """
        self.finished_episodes = 0
        self.reached_step_limit = False
        """Whether `max_episode_steps` has cut an episode that the env would have gone on with."""
        self._pool = pool
        self._mapper = mapper
        self._options = options
        self._collector = metrics.collector
        self._hooks = HookCalls(hooks, metrics, options.editors)
        self._has_step_hooks = bool(hooks.step)
        self._keep_history = hooks.keep_history
        self._history_files = None if options.history_in_memory else HistoryFiles()
        self._linker = Linker(mapper, self._collector, options, keep_history=hooks.keep_history)
        self._records = EpisodeRecords(self._collector, options.keep_replays)

        self._envs: list[RunningEnv] = []
        for pool_index, request in enumerate(pool.requests[:env_count]):
            context = request.context
            env = RunningEnv(
                pool_index, context.env_index, context.worker_index, options.progress_of(context.env_index)
            )
            env.was_seeded = options.already_seeded
            self._envs.append(env)

        # Each call to `sample` sets these anew.
        self._iteration = 0
        self._agent_steps = 0
        self._recovery = Recovery(pool, self._envs, restarts_left=0)

        if envs_are_new:
            for env in self._envs:
                self._hooks.on_env_created(env, pool)

    def sample(self, iteration: int, steps: Sequence[int], restarts_left: int = 0) -> RolloutResult:
        self._begin_fragment(iteration, steps, restarts_left)
        try:
            self._send_requests(self._envs)
            while self._pool.busy:
                answered = self._receive_answers()
                self._send_requests(answered)
        except BadRow as bad:
            assert bad.life.env.episode is not None
            raise_located(bad.error, bad.life.env.episode, IN_THE_ANSWER, agent=bad.life.agent)
        result = self._end_fragment()
        result.overruns = self._overruns(len(steps))
        return result

    def progress(self) -> dict[int, EnvProgress]:
        return {env.env_index: env.progress() for env in self._envs}

    def policies_masked_by_info(self) -> set[str]:
        buffers = self._linker.buffers.items()
        return {name for name, buffer in buffers if buffer.masks_come_in_info and not _is_passing(name, buffer)}

    def forget_policies(self, names: Collection[str]) -> None:
        self._options.editors.forget_policies()
        for name in names:
            self._linker.retire(name)
            for env in self._envs:
                env.forget_policy(name)
                if env.episode is not None:
                    choices = env.episode.early_choices
                    env.episode.early_choices = {agent: other for agent, other in choices.items() if other != name}

    def give_up_episodes(self, count: int | None = None, *, seed_next: bool) -> None:
        for env in self._envs[:count]:
            if env.episode is not None:
                env.episode.give_up()
            if seed_next:
                env.was_seeded = False

    def policies(self) -> list[Policy]:
        """Return the policies that have acted."""
        return [buffer.policy for buffer in self._linker.buffers.values()]

    def can_go_on(self) -> bool:
        """Say whether some env is in an episode, or may open another."""
        return any(env.episode is not None or self._may_open_episode(env) for env in self._envs)

    def _begin_fragment(self, iteration: int, steps: Sequence[int], restarts_left: int) -> None:
        self._iteration = iteration
        self._agent_steps = 0
        self._recovery = Recovery(self._pool, self._envs, restarts_left)
        shared_budget = Budget(sum(steps))
        for env in self._envs:
            env.budget = Budget(steps[env.pool_index]) if self._pool.pacing == "each" else shared_budget
            env.steps = 0
            if env.episode is not None:
                env.episode.view.iteration = iteration

    # The first half of a round: requests go out.

    def _send_requests(self, envs: list[RunningEnv]) -> None:
        """Reset or step each of these idle envs, if the batch has room for it."""
        pool = self._pool
        options = self._options
        # The envs of a vector env step together, so if one goes on, all do.
        all_go_on = pool.pacing == "lockstep" and (pool.busy or self._envs[0].budget.left > 0)
        stepping = []
        for env in envs:
            episode = env.episode
            budget = env.budget
            if episode is None:
                if (budget.left > 0 or all_go_on) and self._may_open_episode(env):
                    self._open_episode(env)
            elif episode.started and (budget.left > 0 or all_go_on or options.whole_episodes):
                # A step in which nobody acts still counts, so that the batch ends.
                budget.left -= max(len(episode.due), 1) if options.count_agent_steps else 1
                env.actions = {}
                stepping.append(episode)
                for life in episode.due:
                    assert life.buffer is not None
                    life.buffer.due.append(life)

        for buffer in self._linker.buffers.values():
            if buffer.due:
                self._agent_steps += len(buffer.due)
                buffer.act()
        if self._keep_history:
            _add_actions_to_history(stepping)
        for episode in stepping:
            episode.due = []
            pool.send(episode.env.pool_index, episode.env.actions)

    def _may_open_episode(self, env: RunningEnv) -> bool:
        return self.finished_episodes < self._options.max_episodes and env.opened < self._options.max_attempts

    def _open_episode(self, env: RunningEnv) -> None:
        pool = self._pool
        options = self._options
        name = options.name_episode(env.env_index, env.opened)
        seed = name.seed if options.reseed or not env.was_seeded else None
        adapter = pool.adapters[env.pool_index]
        episode = RunningEpisode(env, adapter, self._mapper.choose, options.teams, evaluation=options.evaluation)
        episode.view = Episode(
            episode,
            id=name.id,
            seed=seed if pool.seeds_episodes else None,
            env_index=env.env_index,
            worker_index=env.worker_index,
            iteration=self._iteration,
            evaluation=options.evaluation,
            baseline=options.baseline,
        )
        env.episode = episode
        env.actions = {}
        env.opened += 1
        env.was_seeded = True
        self._hooks.on_episode_created(episode)
        # A hook may have chosen another seed, and the record must name the one that the env got.
        pool.reset(env.pool_index, episode.view.seed if pool.seeds_episodes else seed)

    # The second half of a round: answers come in.

    def _receive_answers(self) -> list[RunningEnv]:
        """Link every answer that is ready, check the new rows together, and run the hooks. Returns the idle envs."""
        idle: list[RunningEnv] = []
        failures: list[tuple[RunningEnv, Exception]] = []
        step_limit = self._options.max_episode_steps
        link = self._linker.link
        for pool_index, answer in self._pool.recv():
            env = self._envs[pool_index]
            if isinstance(answer, Exception):
                failures.append((env, answer))
                self._recovery.raise_if_too_many(env, answer, len(failures))
                continue
            episode = env.episode
            assert episode is not None
            if episode.started:
                view = episode.view
                view.length += 1
                env.steps += 1
                if view.length >= step_limit:
                    answer = self._truncate(answer)
            try:
                link(episode, answer)
            except RecursionError:
                raise_located(endless_nesting_error(answer), episode, IN_THE_ANSWER, agent=self._linker.current_agent)
            except Exception as error:
                raise_located(error, episode, IN_THE_ANSWER, agent=self._linker.current_agent)
            idle.append(env)

        for buffer in self._linker.buffers.values():
            buffer.check_new_rows()

        for env in idle:
            episode = env.episode
            assert episode is not None
            # In the middle of an episode, and with no step hook, there is nothing more to do.
            if self._has_step_hooks or episode.departed or episode.end or not episode.started:
                try:
                    self._after_answer(episode)
                except (ProcessDied, EnvTimeoutError) as error:
                    # A remote env can fail inside a hook's call to it, which is no fault of the hook.
                    failures.append((env, error))

        for env, failure in failures:
            idle += [rebuilt for rebuilt in self._recover(env, failure) if rebuilt not in idle]
        return idle

    def _truncate(self, step: Step) -> Step:
        """Return the step at which an episode reaches `max_episode_steps` as its last."""
        events, end, extra = step
        if end != RUNNING:
            return step
        self.reached_step_limit = True
        return events, TRUNCATED, extra

    def _after_answer(self, episode: RunningEpisode) -> None:
        """Run the hooks for a linked answer, and record the lives and the episode that it ended."""
        if episode.end:
            for life in episode.latest_lives.values():
                if life.end == RUNNING:
                    self._linker.end_life(episode, life, episode.end)

        if episode.started:
            self._hooks.on_episode_step(episode)
        elif episode.end:
            raise_located(EnvError("The episode was over as soon as it was reset."), episode, IN_THE_ANSWER)
        else:
            episode.started = True
            self._hooks.on_episode_start(episode)

        if episode.departed:
            if episode.reports_lives:
                self._records.add_lives(episode, episode.departed)
            episode.departed = []
        if episode.end:
            self._hooks.on_trajectory(episode)
            self._hooks.on_episode_end(episode)
            self._records.add_episode(episode)
            self.finished_episodes += 1
            episode.release()

    def _recover(self, failed: RunningEnv, error: Exception) -> list[RunningEnv]:
        """Rebuild a failed env, or raise its error. Returns the envs that start anew."""
        rebuilt = self._recovery.rebuild(failed, error)
        for env in rebuilt:
            if env.episode is not None:
                # The step that failed does not count.
                if env.episode.started:
                    env.budget.left += max(len(env.actions), 1) if self._options.count_agent_steps else 1
                self._agent_steps -= len(env.actions)
                env.episode.give_up()
        for env in rebuilt:
            env.was_seeded = False
            self._hooks.on_env_created(env, self._pool)
        return rebuilt

    # The end of a fragment, which is the whole batch unless `rollout.fragment_steps` is set.

    def _end_fragment(self) -> RolloutResult:
        unfinished = [env.episode for env in self._envs if env.episode is not None]
        for episode in unfinished:
            if episode.env.pays_late:
                for life in episode.lives:
                    life.awaits_late_reward = life.end != RUNNING and bool(life.rewards)
            self._hooks.on_trajectory(episode)
            self._records.note_unfinished(episode)

        result = RolloutResult(faults=self._recovery.faults, agent_steps=self._agent_steps)
        result.env_steps = sum(env.steps for env in self._envs)
        result.records, result.action_logs = self._records.close_batch()
        batches = {}
        for name, buffer in self._linker.buffers.items():
            batch = self._flush(name, buffer)
            if buffer.is_retired:
                continue
            if batch is None:
                continue
            batches[name] = batch
            if self._options.learns(name):
                buffer.policy.fill_missing_outputs(batch)
                result.batches[name] = batch

        for episode in unfinished:
            self._keep_memory_flat(episode)
        if not self._options.evaluation:
            for episode in unfinished:
                episode.view.iteration = self._iteration + 1
            policies = {name: self._linker.buffers[name].policy for name in batches}
            self._hooks.on_sample_end(result.env_steps, batches, policies)
        self._drop_idle_buffers()
        return result

    def _drop_idle_buffers(self) -> None:
        """Let go of the buffers of policies that come and go, since every buffer costs a little at every step."""
        buffers = self._linker.buffers
        for name in [name for name, buffer in buffers.items() if not buffer.lives and _is_passing(name, buffer)]:
            del buffers[name]
            for env in self._envs:
                env.buffers.pop(name, None)

    def _flush(self, name: str, buffer: RolloutBuffer) -> Batch | None:
        """Return one policy's batch, with the transitions of earlier batches that have been paid since."""
        late_rewards = self._linker.late_rewards
        is_trained = self._options.learns(name) and not buffer.is_retired
        may_be_paid = [life for life in buffer.lives if _may_be_paid_late(life)] if is_trained else []
        batch = buffer.flush()
        if batch is not None:
            late_rewards.keep_last_transitions(batch, buffer.policy, may_be_paid)
        return late_rewards.add_paid(name, batch)

    def _keep_memory_flat(self, episode: RunningEpisode) -> None:
        """Keep an episode that spans many batches from growing."""
        episode.log.shorten(self._collector)
        for life in episode.lives:
            if life.history is not None and self._history_files is not None:
                # The last step stays, since a late reward may yet be added to it.
                life.history.move_to_disk(life.flushed_steps - 1, self._history_files)
        if episode.reports_lives:
            episode.forget_departed()
        elif len(episode.lives) > _MANY_LIVES:
            self._collector.warn(
                f"An episode has had over {_MANY_LIVES:,} agents' lives. It reports no return, and keeps them all "
                "in memory, until it ends. If it never does, set rollout.max_episode_steps."
            )

    def _overruns(self, count: int) -> list[int]:
        """Return how far the batch went past each of the `count` step counts that were asked for."""
        if self._pool.pacing == "each":
            return [max(-env.budget.left, 0) for env in self._envs]
        return shared_overruns(-self._envs[0].budget.left, count)


def _is_passing(name: str, buffer: RolloutBuffer) -> bool:
    """Say whether a buffer is that of a past copy, or of a policy that has been removed."""
    return buffer.is_retired or is_copy(name)


def _add_actions_to_history(episodes: list[RunningEpisode]) -> None:
    for episode in episodes:
        for life in episode.due:
            # The env gets the original, and may write to it. The check spares the commonest action a call.
            if type(life.action) is not np.int64:
                life.action = safe_copy(life.action)
            history = life.history
            assert history is not None
            history.actions.append(life.action)
            history.rewards.append(life.pending_reward)


def _may_be_paid_late(life: Life) -> bool:
    """Say whether a life's last transition is in the coming batch, although its episode goes on."""
    if life.end == RUNNING or life.episode is None or not life.rewards or life.awaits_late_reward:
        return False
    episode = life.env.episode
    return episode is not None and not episode.reports_lives
