"""Calling the hooks that run beside the envs, and taking over what they edit."""

from collections.abc import Hashable, Iterable, Mapping

from rollscope.batch import Batch
from rollscope.callbacks.batch_editor import BatchEditors
from rollscope.callbacks.binding import EnvHooks, Hook
from rollscope.callbacks.transitions import Trajectory, Transitions, WorkerBatch
from rollscope.envs.pools.base import Pool
from rollscope.episode import BASELINE_PREFIX
from rollscope.metrics.hook_metrics import HookMetrics
from rollscope.policies.base import Policy
from rollscope.rollout.blame import describe_env, raise_located
from rollscope.rollout.life import Life
from rollscope.rollout.running_env import RunningEnv, RunningEpisode


class HookCalls:
    """One method for each hook. An error in a hook is raised as itself, with its place added."""

    def __init__(self, hooks: EnvHooks, metrics: HookMetrics, editors: BatchEditors) -> None:
        self._hooks = hooks
        self._metrics = metrics
        self._editors = editors

    def on_env_created(self, env: RunningEnv, pool: Pool) -> None:
        try:
            for hook in self._hooks.env_created:
                hook(pool.adapters[env.pool_index].env, pool.requests[env.pool_index].context, self._metrics)
        except Exception as error:
            error.add_note(f"Raised in on_env_created: {describe_env(env)}.")
            raise

    def on_episode_created(self, episode: RunningEpisode) -> None:
        self._call(self._hooks.created, "on_episode_created", episode)

    def on_episode_start(self, episode: RunningEpisode) -> None:
        self._call(self._hooks.start, "on_episode_start", episode)

    def on_episode_step(self, episode: RunningEpisode) -> None:
        # This is `_call` written out, which saves a call at every step.
        try:
            for hook in self._hooks.step:
                hook(episode.view, episode.adapter.env, self._metrics)
        except Exception as error:
            raise_located(error, episode, "Raised in on_episode_step")

    def on_episode_end(self, episode: RunningEpisode) -> None:
        self._call(self._hooks.end, "on_episode_end", episode)

    def _call(self, hooks: Iterable[Hook], hook_name: str, episode: RunningEpisode, *more: object) -> None:
        try:
            for hook in hooks:
                hook(episode.view, episode.adapter.env, self._metrics, *more)
        except Exception as error:
            raise_located(error, episode, f"Raised in {hook_name}")

    def on_trajectory(self, episode: RunningEpisode) -> None:
        """Show each life's ready transitions to the hooks. Edits are taken at the end, since one may edit `others`."""
        if not self._hooks.trajectory:
            return
        lives = [life for life in episode.lives if life.ready_transitions]
        by_agent: dict[Hashable, Trajectory] = {}
        trajectories = [self._trajectory_of(life, by_agent) for life in lives]
        by_agent.update({trajectory.agent: trajectory for trajectory in trajectories})
        for trajectory in trajectories:
            self._call(self._hooks.trajectory, "on_trajectory", episode, trajectory.agent, trajectory)
        for life, trajectory in zip(lives, trajectories, strict=True):
            self._take_edits(episode, life, trajectory)

    def _trajectory_of(self, life: Life, by_agent: Mapping[Hashable, Trajectory]) -> Trajectory:
        assert life.policy is not None and life.buffer is not None
        batch = life.buffer.copy_of(life)
        infos = None
        if life.history is not None:
            infos = life.history.recent_infos(life.flushed_steps, len(batch) + 1)
        return Trajectory(
            self._editors.open(life.policy, life.buffer.policy, batch),
            agent=life.agent,
            policy=life.policy.removeprefix(BASELINE_PREFIX),
            start=life.flushed_steps,
            infos=infos,
            by_agent=by_agent,
        )

    @staticmethod
    def _take_edits(episode: RunningEpisode, life: Life, trajectory: Trajectory) -> None:
        """Write what the hooks changed in a life's trajectory, which is a copy, back to the life and its rows."""
        assert life.buffer is not None
        editor = trajectory.editor
        try:
            editor.commit()
        except ValueError as error:
            raise_located(error, episode, "After on_trajectory", agent=life.agent)
        batch = editor.batch
        life.rewards[: len(batch)] = batch.reward.tolist()
        life.edits = batch.edits
        if editor.obs_replaced:
            for name, column in batch.obs.items():
                life.buffer.obs[name][life.rows] = column

    def on_sample_end(self, env_steps: int, batches: Mapping[str, Batch], policies: Mapping[str, Policy]) -> None:
        """Show every policy's batch to the hooks, which edit it in place."""
        editors = {name: self._editors.open(name, policies[name], batch) for name, batch in batches.items()}
        shown = WorkerBatch(env_steps, {name: Transitions(editor) for name, editor in editors.items()})
        for hook in self._hooks.sample_end:
            hook(shown, self._metrics)
        for editor in editors.values():
            editor.commit()
