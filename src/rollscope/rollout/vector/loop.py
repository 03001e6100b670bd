"""Act, step and link, for all copies of a vector env at once.

A copy whose episode has ended is *idle* until its next one opens, which happens only when it is about to be stepped.
`envs/pools/vector.py` describes the three ways in which a vector env then resets it.
"""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import iterate

from rollscope.batch import RUNNING, TERMINATED, TRUNCATED, take
from rollscope.callbacks.binding import EnvHooks
from rollscope.config.section import SUCCESS_KEYS
from rollscope.envs.adapters.base import SOLE_AGENT
from rollscope.envs.pools.vector import VectorPool
from rollscope.envs.pools.vector_infos import info_of_copy, pop_final_obs_and_info
from rollscope.errors import EnvError, RollscopeError
from rollscope.metrics.hook_metrics import HookMetrics
from rollscope.policies.base import Policy
from rollscope.policies.run_policies import RunPolicies
from rollscope.rollout.blame import IN_THE_ANSWER, NO_LEGAL_ACTION
from rollscope.rollout.hook_calls import HookCalls
from rollscope.rollout.linker import checked_reward
from rollscope.rollout.recovery import NO_RESTARTS_LEFT
from rollscope.rollout.running_env import EnvProgress, RunningEnv
from rollscope.rollout.sampler import RolloutOptions, RolloutResult, shared_overruns
from rollscope.rollout.vector.episodes import VectorEpisodes, note_success
from rollscope.rollout.vector.info_log import VectorInfoLog
from rollscope.rollout.vector.masks import may_hold_masks, plain_masks
from rollscope.rollout.vector.noise import VectorNoise
from rollscope.rollout.vector.rows import StepLinks, VectorRows
from rollscope.spaces import VECTOR, find_mask
from rollscope.utils.seeding import derive


class VectorLoop:
    """The `Sampler` for a vector env that one learned policy plays, with no hook that looks at episodes."""

    def __init__(
        self,
        pool: VectorPool,
        policies: RunPolicies,
        hooks: EnvHooks,
        metrics: HookMetrics,
        options: RolloutOptions,
        info_keys: Mapping[str, str],
    ) -> None:
        self._pool = pool
        self._options = options
        self._hooks = HookCalls(hooks, metrics, options.editors)
        self._count = len(pool.requests)
        self._all = np.arange(self._count)
        self._envs = []
        for copy, request in enumerate(pool.requests):
            env_index = request.context.env_index
            env = RunningEnv(copy, env_index, request.context.worker_index, options.progress_of(env_index))
            env.was_seeded = options.already_seeded
            self._envs.append(env)
        for env in self._envs:
            self._hooks.on_env_created(env, pool)

        self._policies = policies
        self._name = policies.name_without_policy_for(SOLE_AGENT, pool.adapters[0])
        self._episodes = VectorEpisodes(self._envs, options, are_seeded=pool.seeds_episodes)
        self._info_log = VectorInfoLog(info_keys, self._count, metrics.collector) if info_keys else None
        self._noise: VectorNoise | None = None
        self._is_idle = np.ones(self._count, bool)
        self._needs_reset = True
        self._iteration = 0
        self._progress = {env.env_index: env.progress() for env in self._envs}

    @functools.cached_property
    def _policy(self) -> Policy:
        return self._policies.policy(self._name, SOLE_AGENT, self._pool.adapters[0])

    @functools.cached_property
    def _rows(self) -> VectorRows:
        return VectorRows(self._policy, self._count)

    def sample(self, iteration: int, steps: Sequence[int], restarts_left: int = 0) -> RolloutResult:
        self._iteration = iteration
        wanted_steps = sum(steps)
        taken_steps = 0
        while taken_steps < wanted_steps:
            acts = self._open_episodes()
            self._step(acts)
            taken_steps += int(np.count_nonzero(acts))

        self._note_progress()
        result = RolloutResult(env_steps=taken_steps, agent_steps=taken_steps)
        result.overruns = shared_overruns(taken_steps - wanted_steps, len(steps))
        batch = self._rows.flush()
        result.records, result.action_logs = self._episodes.close_batch(batch, self._policy)
        if batch is not None:
            self._policy.fill_missing_outputs(batch)
            result.batches[self._name] = batch
        self._hooks.on_sample_end(taken_steps, result.batches, {self._name: self._policy})
        return result

    def progress(self) -> dict[int, EnvProgress]:
        return self._progress

    def _note_progress(self) -> None:
        if self._noise is not None:
            pairs = zip(self._envs, self._noise.positions(), strict=True)
            self._progress = {env.env_index: EnvProgress(env.opened, {self._name: place}) for env, place in pairs}

    def policies_masked_by_info(self) -> set[str]:
        has_played = self._noise is not None
        are_in_info = has_played and self._rows.mask is not None and not self._policy.observations.has_mask
        return {self._name} if are_in_info else set()

    def forget_policies(self, names: Collection[str]) -> None:
        """It has one policy for good. When the run's policies change, the worker replaces this sampler."""

    def give_up_episodes(self, count: int | None = None, *, seed_next: bool) -> None:
        self._needs_reset = True
        if self._info_log is not None:
            self._info_log.drop_episodes()
        for env in self._envs:
            env.was_seeded = env.was_seeded and not seed_next

    # Resets.

    def _open_episodes(self) -> np.ndarray:
        """Give each idle copy its next episode. Returns, for each copy, whether it acts in the coming step."""
        if self._needs_reset:
            self._reset_all()
        elif self._is_idle.any():
            idle = np.flatnonzero(self._is_idle)
            seeds = self._episodes.open(idle)
            if self._pool.mode is AutoresetMode.NEXT_STEP:
                return ~self._is_idle
            if self._pool.mode is AutoresetMode.DISABLED:
                self._reset_some(idle, seeds)
            self._rows.state[self._rows.current][idle] = self._policy.initial_state
        return np.ones(self._count, bool)

    def _reset_all(self) -> None:
        # Another sampler may have used the pool meanwhile.
        self._pool.forget_episodes()
        seeds = self._episodes.open(self._all)
        if self._noise is None:
            self._noise = self._new_noise()
        # Gymnasium's own vector envs take a list of seeds, though their base class does not say so.
        seed: Any = seeds if self._pool.mode is AutoresetMode.DISABLED else seeds[0]
        obs, infos = self._call_env("reset()", 0, lambda: self._pool.vector.reset(seed=seed))
        self._store(obs, infos)
        self._rows.state[self._rows.current] = self._policy.initial_state
        self._needs_reset = False

    def _new_noise(self) -> VectorNoise:
        seeds = [derive(self._options.seed, "actions", env.env_index, env.opened, self._name) for env in self._envs]
        positions = [env.saved_noise.get(self._name) for env in self._envs]
        return VectorNoise(self._policy.distribution, seeds, positions)

    def _reset_some(self, copies: np.ndarray, seeds: Sequence[int | None]) -> None:
        all_seeds = np.full(self._count, None)
        all_seeds[copies] = seeds
        options = {} if len(copies) == self._count else {"options": {"reset_mask": self._is_idle.copy()}}
        reset = self._pool.vector.reset
        obs, infos = self._call_env("reset()", copies[0], lambda: reset(seed=all_seeds.tolist(), **options))
        # The infos say nothing of the other copies, so their rows must stay.
        observations = list(iterate(self._pool.batched_space, obs))
        for copy in copies.tolist():
            self._store_one(self._rows.current.start + copy, copy, observations[copy], info_of_copy(infos, copy))

    def _call_env(self, name: str, first_asked: int, call: Callable[[], Any]) -> Any:
        try:
            return self._pool.timeout.run(name, self._envs[0].env_index, call)
        except Exception as error:
            # It is not known which copy failed, so the first that was asked gets the error.
            hint = "" if isinstance(error, RollscopeError) else NO_RESTARTS_LEFT
            steps_ahead = int(name == "step()")
            self._episodes.raise_for(first_asked, error, "Raised by the env", steps_ahead=steps_ahead, hint=hint)

    # One step.

    def _step(self, acts: np.ndarray) -> None:
        rows = self._rows
        actions, next_state = self._act(acts)
        answer = self._call_env("step()", int(acts.argmax()), lambda: self._pool.vector.step(actions))
        obs, rewards, terminated, truncated, infos = answer

        self._episodes.count_step(acts)
        rewards = self._checked_rewards(rewards, acts)
        self._episodes.pay(rewards)
        ends = np.where(_flags(terminated), np.int8(TERMINATED), _flags(truncated) * np.int8(TRUNCATED))
        ends *= acts
        self._is_idle = ends != RUNNING

        acted_rows = self._all + rows.current.start
        rows.advance()
        successors = self._all + rows.current.start
        self._store(obs, infos)
        if next_state is not None:
            rows.state[rows.current] = np.where(acts[:, None], next_state, self._policy.initial_state)
        if self._info_log is not None:
            has_own_info = acts & ~self._is_idle if self._pool.mode is AutoresetMode.SAME_STEP else acts
            self._info_log.add_step(infos, has_own_info)
        if self._is_idle.any():
            self._end_episodes(ends, infos, successors)
        rows.link(StepLinks(acts, acted_rows, successors, rewards, ends, self._episodes.life))

    def _act(self, acts: np.ndarray) -> tuple[Any, np.ndarray | None]:
        """Return the actions for the vector env, and the next recurrent state. All rows go through the policy."""
        assert self._noise is not None
        policy = self._policy
        rows = self._rows
        current = rows.current
        mask = None if rows.mask is None else self._require_legal_actions(rows.mask[current], acts)
        state = rows.state[current] if policy.initial_state.size else None
        action, outputs, next_state = policy.choose(take(rows.obs, current), mask, state, self._noise.take(acts), ())

        rows.action[current] = action
        for name, output in outputs.items():
            rows.outputs[name][current] = output
        sent = policy.to_sent(action)
        if not acts.all():
            sent = np.where(acts[:, None], sent, self._pool.filler_row)
        return policy.actions.decode(sent), next_state

    def _require_legal_actions(self, mask: np.ndarray, acts: np.ndarray) -> np.ndarray:
        mask = mask | ~acts[:, None]
        for copy in self._policy.actions.stuck_rows(mask):
            self._episodes.raise_for(copy, EnvError(NO_LEGAL_ACTION), IN_THE_ANSWER)
        return mask

    def _checked_rewards(self, rewards: Any, acts: np.ndarray) -> np.ndarray:
        """Return each copy's reward as a float64, and 0 for a copy that has not acted."""
        if isinstance(rewards, np.ndarray) and rewards.shape == acts.shape and rewards.dtype.kind in "biuf":
            numbers = np.where(acts, rewards, 0).astype(np.float64, copy=False)
            if np.isfinite(numbers).all():
                return numbers
        numbers = np.zeros(self._count)
        for copy in np.flatnonzero(acts).tolist():
            try:
                numbers[copy] = checked_reward(rewards[copy])
            except EnvError as error:
                self._episodes.raise_for(copy, error, IN_THE_ANSWER)
        return numbers

    def _end_episodes(self, ends: np.ndarray, infos: Any, successors: np.ndarray) -> None:
        """Record the episodes that have ended. Where the next would take a last row's place, that gets a new one."""
        mode = self._pool.mode
        copies = np.flatnonzero(self._is_idle)
        if mode is not AutoresetMode.NEXT_STEP:
            last_rows = self._rows.set_aside(copies)
            successors[copies] = range(last_rows.start, last_rows.stop)
        records = self._episodes.close(copies, ends, self._iteration)

        is_same_step = mode is AutoresetMode.SAME_STEP
        may_tell_success = not isinstance(infos, Mapping) or any(key in infos for key in SUCCESS_KEYS)
        if not (is_same_step or may_tell_success or self._info_log):
            return
        for copy, record in zip(copies.tolist(), records, strict=True):
            info = info_of_copy(infos, copy)
            if is_same_step:
                last_obs, info = pop_final_obs_and_info(info)
                self._store_one(successors[copy], copy, last_obs, info)
            if self._info_log is not None:
                record.metrics = self._info_log.finish(copy, info, is_logged=not is_same_step)
            note_success(record, info)

    # Observations and masks. Whatever is not in the plainest form goes copy by copy, which also names any fault.

    def _store(self, obs: Any, infos: Any) -> None:
        """Write what the vector env has returned into the current rows."""
        policy = self._policy
        rows = self._rows
        is_stored = policy.observations.write_many(rows.obs, rows.current, obs)
        if is_stored and policy.obeys_masks and may_hold_masks(obs, infos):
            masks = plain_masks(obs, infos, self._count, policy.actions.mask_size)
            is_stored = masks is not None
            rows.masks()[rows.current] = True if masks is None else masks
        elif rows.mask is not None:
            rows.mask[rows.current] = True
        if not is_stored:
            observations = list(iterate(self._pool.batched_space, obs))
            for copy in range(self._count):
                self._store_one(rows.current.start + copy, copy, observations[copy], info_of_copy(infos, copy))

    def _store_one(self, row: int, copy: int, obs: Any, info: Any) -> None:
        policy = self._policy
        rows = self._rows
        mask = find_mask(obs, info) if policy.obeys_masks else None
        try:
            policy.observations.write(rows.obs, row, obs)
            policy.observations.check_finite(rows.obs[VECTOR][row])
            if mask is not None or rows.mask is not None:
                rows.masks()[row] = True if mask is None else policy.actions.flatten_mask(mask)
        except EnvError as error:
            self._episodes.raise_for(copy, error, IN_THE_ANSWER)


def _flags(values: Any) -> np.ndarray:
    return np.asarray(values, bool).reshape(-1)
