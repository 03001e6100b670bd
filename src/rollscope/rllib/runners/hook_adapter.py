"""The core's callback that runs an RLlib program's episode and batch hooks."""

import functools
import time
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from rollscope.callbacks.base import Callback
from rollscope.callbacks.transitions import Trajectory, WorkerBatch
from rollscope.episode import Episode
from rollscope.metrics.hook_metrics import HookMetrics
from rollscope.rllib.data.api_stack import Stack
from rollscope.rllib.data.constants import DEFAULT_POLICY_ID
from rollscope.rllib.data.core_episodes import agent_rewards, unclipped_total_reward
from rollscope.rllib.data.episode_v2 import EpisodeV2
from rollscope.rllib.data.multi_agent_episode import MultiAgentEpisode
from rollscope.rllib.data.sample_batch import EditableBatch, MultiAgentBatch, SampleBatch, concat_samples
from rollscope.rllib.data.single_agent_episode import Chunk
from rollscope.rllib.envs.atari import preprocessing_in
from rollscope.rllib.runners.dispatch import Hooks
from rollscope.rllib.runners.episode_metrics import RolloutMetrics
from rollscope.rllib.runners.runner import Runner
from rollscope.rllib.runners.tracked_episode import (
    TRACKED,
    FinishedChunk,
    TrackedEpisode,
    keep_model_outputs,
    tracked_episode,
)

_EPISODE_HOOKS = ("on_episode_created", "on_episode_start", "on_episode_step", "on_episode_end")
_BATCH_HOOKS = ("on_postprocess_trajectory", "on_sample_end", "on_learn_on_batch")


class _LifeLabels(NamedTuple):
    """The labels of one life's rows. Labels are the columns that RLlib's batches have and the core's lack."""

    life: int
    labels: SampleBatch


class HookAdapter(Callback):
    """Turns the core's events into calls of a runner's hooks. Events that no hook needs are switched off."""

    runner: Runner

    def __init__(self, stack: Stack, hooks: Hooks, *, keeps_samples: bool) -> None:
        """With `keeps_samples`, what `on_sample_end` would get is gathered in `kept_samples`."""
        # A run stores no module path for a callback whose constructor takes arguments, so keep at least one.
        self._keeps_samples = keeps_samples
        self.keep_history = keeps_samples or hooks.any(*_EPISODE_HOOKS, *_BATCH_HOOKS)
        # The core skips an event whose hook is None.
        if not self.keep_history:
            vars(self)["on_episode_step"] = None
        if stack.new or not (keeps_samples or hooks.any(*_BATCH_HOOKS)):
            vars(self)["on_trajectory"] = None

    def attach(self, runner: Runner) -> None:
        """Start to serve a runner. Call it in the runner's own process, before any event."""
        self.runner = runner
        self.kept_samples: list[Any] = []
        # By env index.
        self._tracked: dict[int, TrackedEpisode] = {}
        # Since the last batch: the last chunks of the episodes that have ended, and each policy's labels.
        self._ended_chunks: list[FinishedChunk] = []
        self._labels: dict[str, list[_LifeLabels]] = {}
        # The trajectories that are being postprocessed together, and the batch of each, by agent.
        self._trajectories: Mapping[Hashable, Trajectory] | None = None
        self._batches: dict[Hashable, EditableBatch] = {}
        self._unroll_id = 0

    @functools.cached_property
    def _shared_arguments(self) -> dict[str, Any]:
        """The arguments of episode hooks that are the same for every episode."""
        view = self.runner.view
        return {
            "worker": view,
            "base_env": view.async_env,
            "policies": view.policy_map,
            "env_runner": view,
            "metrics_logger": view.metrics,
            "env": self.runner.vector_env,
            "rl_module": view.module,
        }

    def on_episode_created(self, episode: Episode) -> None:
        runner = self.runner
        tracked = TrackedEpisode(episode, runner, runner.new_episode_id())
        episode.data[TRACKED] = tracked
        self._tracked[episode.env_index] = tracked
        runner.is_sampling = True
        self._seed_as_rllib_does(episode)
        if not self.keep_history:
            return

        env_index = runner.env_index_of(episode)
        tracked.hook_arguments = {**self._shared_arguments, "episode": tracked.view, "env_index": env_index}
        if tracked.core_state.adapter.multi_agent and self.on_trajectory is not None:
            tracked.step_calls.append(tracked.note_observation_steps)
        if isinstance(tracked.view, MultiAgentEpisode):
            tracked.step_calls.append(tracked.log_step)
        tracked.step_calls += runner.hooks.prepare("on_episode_step", tracked.hook_arguments)
        runner.hooks.fire("on_episode_created", tracked.hook_arguments)

    def _seed_as_rllib_does(self, episode: Episode) -> None:
        """Replace the seed that the core has chosen for an env's first episode."""
        runner = self.runner
        if episode.seed is None or not (runner.worker and runner.worker.pool):
            return
        maker = runner.translated.maker
        context = runner.worker.pool.requests[runner.env_index_of(episode)].context
        episode.seed = None if maker.seeds_when_made else maker.seed_for(context)

    def on_episode_start(self, episode: Episode) -> None:
        tracked = tracked_episode(episode)
        tracked.state.has_started = True
        if self.keep_history and isinstance(tracked.view, MultiAgentEpisode):
            tracked.log_step()
        if tracked.core_state.adapter.multi_agent and self.on_trajectory is not None:
            tracked.note_observation_steps()
        self.runner.hooks.fire("on_episode_start", tracked.hook_arguments)

    def on_episode_step(self, episode: Episode, env: Any, metrics: HookMetrics) -> None:
        # This is `tracked_episode` written out, which saves a call at every step.
        for call in episode.data[TRACKED].step_calls:
            call()

    def on_trajectory(self, episode: Episode, trajectory: Trajectory) -> None:
        runner = self.runner
        if not runner.hooks.any("on_postprocess_trajectory"):
            self._label(episode, trajectory)
            return

        trajectories = trajectory.by_agent
        if self._trajectories is not trajectories:
            self._trajectories = trajectories
            self._batches = {agent: self._editable(episode, other) for agent, other in trajectories.items()}
        if trajectories[trajectory.agent] is trajectory:
            own_batch = self._batches[trajectory.agent]
        else:
            # An agent that left and came back has an earlier life too, which `trajectories` does not list.
            own_batch = self._editable(episode, trajectory)

        original_batches = {
            agent: (other.policy, runner.view.policy_map[other.policy], self._batches[agent].batch)
            for agent, other in trajectories.items()
        }
        arguments = {
            **tracked_episode(episode).hook_arguments,
            "agent_id": trajectory.agent,
            "policy_id": trajectory.policy,
            "original_batches": original_batches,
            "postprocessed_batch": own_batch.batch,
        }
        runner.hooks.fire("on_postprocess_trajectory", arguments)

        if trajectory is list(trajectories.values())[-1]:
            # A hook may have edited other agents' batches too.
            for batch in self._batches.values():
                batch.commit()
        else:
            own_batch.commit()

    def _editable(self, episode: Episode, trajectory: Trajectory) -> EditableBatch:
        labels = self._label(episode, trajectory)
        return EditableBatch(trajectory, labels, with_action_prob=not self.runner.stack.pinned)

    def _label(self, episode: Episode, trajectory: Trajectory) -> SampleBatch:
        """Return a trajectory's labels, and keep them if a later hook needs them."""
        tracked = tracked_episode(episode)
        count = len(trajectory)
        life = int(trajectory.editor.batch.life[0])
        stop = trajectory.start + count
        env_steps = tracked.observation_steps.get(life, range(stop))
        infos = np.empty(count, object)
        infos[:] = (trajectory.infos or [])[:count]
        self._unroll_id += 1
        labels = SampleBatch(
            eps_id=np.full(count, tracked.state.episode_id),
            unroll_id=np.full(count, self._unroll_id),
            agent_index=np.full(count, episode.agents.index(trajectory.agent)),
            env_id=np.full(count, self.runner.env_index_of(episode)),
        )
        labels.update(infos=infos, t=np.array(env_steps[trajectory.start : stop]))
        if self._keeps_samples or self.runner.hooks.any("on_sample_end", "on_learn_on_batch"):
            self._labels.setdefault(trajectory.policy, []).append(_LifeLabels(life, labels))
        return labels

    def on_episode_end(self, episode: Episode) -> None:
        runner = self.runner
        tracked = self._tracked.pop(episode.env_index)
        if runner.hooks.any("on_episode_end"):
            arguments = {**tracked.hook_arguments, "prev_episode_chunks": tracked.earlier_chunks}
            runner.hooks.fire("on_episode_end", arguments)
        if runner.stack.new and self.keep_history:
            assert isinstance(tracked.view, Chunk)
            self._ended_chunks.append(FinishedChunk(tracked.view, episode, tracked.state))
        self._report(tracked)
        tracked.release()

    def _report(self, tracked: TrackedEpisode) -> None:
        """Add an episode that has ended to the runner's metrics."""
        episode = tracked.core
        metrics = self.runner.unsent_metrics
        seconds = time.perf_counter() - tracked.state.created_at
        summary = RolloutMetrics(episode.length, unclipped_total_reward(episode), agent_rewards(episode), seconds)
        if tracked.core_state.adapter.multi_agent:
            tracked.count_actions(metrics.agent_steps)
            summary.agent_steps = {agent: life.steps for agent, life in tracked.core_state.latest_lives.items()}
        if isinstance(tracked.view, EpisodeV2):
            metrics.left_out |= summary.take_from(tracked.view)

        # An Atari game is reported whole, though each of its lives is an episode.
        atari = preprocessing_in(tracked.core_state.adapter)
        if atari:
            if atari.game_goes_on:
                return
            summary.episode_reward, summary.episode_length = atari.game
            summary.agent_rewards = dict.fromkeys(summary.agent_rewards, atari.game.score)
        metrics.episodes.append(summary)

    def on_sample_end(self, batch: WorkerBatch, metrics: HookMetrics) -> None:
        self._finish_batch(batch)

    def _finish_batch(self, batch: WorkerBatch) -> dict[str, SampleBatch]:
        """Cut the running episodes, run `on_sample_end` and count the steps. Returns each policy's labels."""
        runner = self.runner
        labels = self._take_labels()
        chunks = self._take_chunks()
        if self._keeps_samples or runner.hooks.any("on_sample_end"):
            if runner.stack.new:
                self._show_chunks(batch, chunks)
            else:
                self._show_batch(batch, labels)
        runner.is_sampling = False

        metrics = runner.unsent_metrics
        if runner.adapters()[0].multi_agent:
            for tracked in self._tracked.values():
                tracked.count_actions(metrics.agent_steps)
        metrics.env_steps += batch.env_steps
        metrics.module_steps.update({policy_id: len(batch[policy_id]) for policy_id in batch})
        return labels

    def _take_labels(self) -> dict[str, SampleBatch]:
        """Return each policy's labels in the order of its batch's rows, which is by life."""
        joined = {}
        for policy_id, parts in self._labels.items():
            parts.sort(key=lambda part: part.life)
            joined[policy_id] = concat_samples([part.labels for part in parts])
        self._labels = {}
        return joined

    def _take_chunks(self) -> list[FinishedChunk]:
        """Return the batch's chunks: those of the episodes that have ended, and then those that go on."""
        chunks = self._ended_chunks
        self._ended_chunks = []
        for tracked in self._tracked.values():
            chunk = tracked.cut()
            if chunk is not None:
                chunks.append(chunk)
        return chunks

    def _show_chunks(self, batch: WorkerBatch, chunks: list[FinishedChunk]) -> None:
        keep_model_outputs(chunks, batch)
        for chunk in chunks:
            chunk.view.is_numpy = self.runner.view.config.episodes_to_numpy
        self._show([chunk.view for chunk in chunks])

    def _show_batch(self, batch: WorkerBatch, labels: Mapping[str, SampleBatch]) -> None:
        with_action_prob = not self.runner.stack.pinned
        editable = {
            policy_id: EditableBatch(batch[policy_id], labels.get(policy_id, {}), with_action_prob=with_action_prob)
            for policy_id in batch
        }
        if list(self.runner.translated.policy_configs) == list(editable) == [DEFAULT_POLICY_ID]:
            self._show(editable[DEFAULT_POLICY_ID].batch)
        else:
            batches = {policy_id: part.batch for policy_id, part in editable.items()}
            self._show(MultiAgentBatch(batches, batch.env_steps))
        for part in editable.values():
            part.commit()

    def _show(self, samples: Any) -> None:
        view = self.runner.view
        arguments = {"worker": view, "env_runner": view, "metrics_logger": view.metrics, "samples": samples}
        self.runner.hooks.fire("on_sample_end", arguments)
        if self._keeps_samples:
            self.kept_samples.append(samples)
