"""The core's callback that runs an RLlib program's env-side hooks."""

import os
import pickle
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from rollscope.callbacks.base import Callback
from rollscope.callbacks.transitions import Trajectory, WorkerBatch
from rollscope.envs.adapters.base import Context
from rollscope.episode import Episode
from rollscope.ipc import pickling
from rollscope.metrics.collector import MetricCollector
from rollscope.rllib.config.translation import TranslatedConfig
from rollscope.rllib.data.both_stacks import AnyMultiAgentEpisode, AnySingleAgentEpisode
from rollscope.rllib.data.constants import DEFAULT_POLICY_ID
from rollscope.rllib.data.episode_v2 import VIEW, EpisodeV2, agent_rewards
from rollscope.rllib.data.multi_agent_episode import MultiAgentEpisode
from rollscope.rllib.data.sample_batch import EditableBatch, MultiAgentBatch, SampleBatch, concat_samples
from rollscope.rllib.data.single_agent_episode import Chunk, SingleAgentEpisode, finalize
from rollscope.rllib.envs.atari import preprocessing_in
from rollscope.rllib.runners.callback_sync import Receiver, Updates
from rollscope.rllib.runners.callbacks import make_callbacks
from rollscope.rllib.runners.dispatch import Hooks
from rollscope.rllib.runners.env_runner import Runner
from rollscope.rllib.runners.episode_metrics import RolloutMetrics
from rollscope.rllib.runners.policy_mapping import RLlibPolicies
from rollscope.workers.backends.base import unsendable

if TYPE_CHECKING:
    from rollscope.policy_store import PolicyStore
    from rollscope.workers.worker import Worker

# The names under which a worker sends the algorithm its episodes and metrics, and the labels of its batches.
RUNNER_METRICS, LABELS = "rllib/runner_metrics", "rllib/labels"
_EPISODE_HOOKS = ("on_episode_created", "on_episode_start", "on_episode_step", "on_episode_end")
_BATCH_HOOKS = ("on_postprocess_trajectory", "on_sample_end", "on_learn_on_batch")


class HookAdapter(Callback):
    """Makes a `Runner` in each worker. Hooks that no callback needs are switched off, and cost nothing."""

    _reads_raw_history = True

    runner: Runner
    # In a remote worker the translated arrives pickled, so that the core's mirror has only bytes to compare.
    _translated: TranslatedConfig | bytes
    # Set only where the worker runs in the algorithm's process.
    _team: "Callable[[], PolicyStore] | None" = None
    _callbacks: Sequence[Any] | None = None
    updates: Updates = {}  # noqa: RUF012
    # The env steps that have been trained on.
    timestep = 0
    # Outside training, the samples are kept for the caller, and the metrics stay with the runner.
    kept: Any = None
    _keeps = False

    @classmethod
    def for_workers(
        cls, translated: TranslatedConfig, hooks: Hooks, team: "Callable[[], PolicyStore]", callbacks: Any
    ) -> "HookAdapter":
        """Return the bridge of a group. A worker makes its own callbacks unless it is given the algorithm's."""
        bridge = cls(translated, hooks, keep=False)
        if not translated.config.num_env_runners:
            bridge._translated, bridge._team, bridge._callbacks = translated, team, callbacks
            return bridge
        try:
            bridge._translated = pickling.dumps(translated)
        except (TypeError, AttributeError, pickle.PicklingError) as error:
            raise unsendable(error) from error
        return bridge

    @classmethod
    def for_play(cls, runner: Runner, keep: bool) -> "HookAdapter":
        """Return the bridge of one call to a runner's `sample`."""
        bridge = cls(runner._translated, runner._hooks, keep)
        vars(bridge).update(on_env_created=None, kept=[], _keeps=keep)
        bridge._attach(runner)
        return bridge

    def __init__(self, translated: TranslatedConfig, hooks: Hooks, keep: bool) -> None:
        # The core stores no path for a callback whose constructor takes arguments.
        self.keep_history = keep or hooks.any(*_EPISODE_HOOKS, *_BATCH_HOOKS)
        if not self.keep_history:
            vars(self)["on_episode_step"] = None
        if translated.stack.new or not (keep or hooks.any(*_BATCH_HOOKS)):
            vars(self)["on_trajectory"] = None

    def _attach(self, runner: Runner) -> None:
        self.runner = runner
        self._shared: dict[str, Any] = {}
        self._running: dict[int, Any] = {}
        self._chunks: list[Any] = []
        self._labels: dict[str, list[tuple[int, SampleBatch]]] = {}
        self._postprocessed: tuple[Any, dict[Any, EditableBatch]] = None, {}
        self._unrolls = 0

    def _join(self, worker: "Worker") -> None:
        if not isinstance(worker.roster, RLlibPolicies):
            translated = pickle.loads(self._translated) if isinstance(self._translated, bytes) else self._translated
            if worker.setup.worker_index:
                os.environ.update({k: str(v) for k, v in translated.config.extra_python_environs_for_worker.items()})
            callbacks = make_callbacks(translated.config) if self._callbacks is None else self._callbacks
            self._attach(Runner(translated, callbacks, worker))
            self._receiver = Receiver(callbacks) if self._callbacks is None else None
            worker.roster = RLlibPolicies(worker.roster, self.runner, self._team() if self._team else None)
            self.runner._cores = worker.roster.policies
        self.runner._sampling, self.runner.global_vars["timestep"] = False, self.timestep
        self.runner.metrics._built_in = {"num_env_steps_sampled_lifetime": self.timestep}
        if self._receiver:
            self._receiver.apply(self.updates)

    def on_env_created(self, env: Any, context: Context) -> None:
        runner = self.runner
        settings = runner._translated.maker.settings_for(context)
        values = {"worker": runner, "sub_environment": env, "env_context": settings, "env_index": settings.vector_index}
        runner._hooks.fire("on_sub_environment_created", values)
        if not settings.vector_index or context.restarts:
            values |= {"env_runner": runner, "metrics_logger": runner.metrics, "env": runner._vector}
            runner._hooks.fire("on_environment_created", values)

    def on_episode_created(self, episode: Episode) -> None:
        runner, multi = self.runner, episode._adapter.multi_agent
        if runner._stack.pinned and not runner._stack.new:
            kind: Any = EpisodeV2
        elif runner._stack.pinned:
            kind = MultiAgentEpisode if multi else SingleAgentEpisode
        else:
            kind = AnyMultiAgentEpisode if multi else AnySingleAgentEpisode
        view = episode.data[VIEW] = self._running[episode.env_index] = kind(
            episode, runner, runner._random.getrandbits(53)
        )
        runner._sampling = True
        if episode.seed is not None and runner._worker and runner._worker.pool:
            maker, context = runner._translated.maker, runner._worker.pool.orders[runner._index_of(episode)].context
            episode.seed = None if maker.seeds_when_made else maker.seed_for(context)
        if not self.keep_history:
            return
        if not self._shared:
            self._shared = {"worker": runner, "base_env": runner.async_env, "policies": runner.policy_map}
            self._shared |= {"env_runner": runner, "metrics_logger": runner.metrics, "env": runner._vector}
            self._shared["rl_module"] = runner.module
        view._values = {**self._shared, "episode": view, "env_index": runner._index_of(episode)}
        view._on_step = runner._hooks.prepare("on_episode_step", view._values)
        if isinstance(view, MultiAgentEpisode):
            view._on_step.insert(0, view._note_step)
        if multi and self.on_trajectory is not None:
            view._on_step.insert(0, view._note_times)
        runner._hooks.fire("on_episode_created", view._values)

    def on_episode_start(self, episode: Episode) -> None:
        view = episode.data[VIEW]
        view._started = True
        if self.keep_history and isinstance(view, MultiAgentEpisode):
            view._note_step()
        if episode._adapter.multi_agent and self.on_trajectory is not None:
            view._note_times()
        self.runner._hooks.fire("on_episode_start", view._values)

    def on_episode_step(self, episode: Episode, env: Any, metrics: MetricCollector) -> None:
        for call in episode.data[VIEW]._on_step:
            call()

    def _label(self, episode: Episode, trajectory: Trajectory) -> SampleBatch:
        """Return the columns that the core's batches lack."""
        count, infos = len(trajectory), np.empty(len(trajectory), object)
        infos[:] = (trajectory.infos or [])[:count]
        self._unrolls += 1
        constants = {"eps_id": episode.data[VIEW]._number, "unroll_id": self._unrolls}
        constants |= {"agent_index": episode.agents.index(trajectory.agent), "env_id": self.runner._index_of(episode)}
        labels = SampleBatch({name: np.full(count, value) for name, value in constants.items()})
        life, stop = int(trajectory._batch.life[0]), trajectory.start + count
        labels.update(
            infos=infos, t=np.array(episode.data[VIEW]._times.get(life, range(stop))[trajectory.start : stop])
        )
        if self._keeps or self.runner._hooks.any("on_sample_end", "on_learn_on_batch"):
            self._labels.setdefault(trajectory.policy, []).append((life, labels))
        return labels

    def on_trajectory(self, episode: Episode, trajectory: Trajectory) -> None:
        runner, everyone = self.runner, trajectory._all
        if not runner._hooks.any("on_postprocess_trajectory"):
            self._label(episode, trajectory)
            return
        if self._postprocessed[0] is not everyone:
            self._postprocessed = everyone, {agent: self._editable(episode, each) for agent, each in everyone.items()}
        batches, agent = self._postprocessed[1], trajectory.agent
        # An agent that left and came back has an earlier life too, which `everyone` does not list.
        own = batches[agent] if everyone[agent] is trajectory else self._editable(episode, trajectory)
        original = {a: (t.policy, runner.policy_map[t.policy], batches[a].batch) for a, t in everyone.items()}
        values = {"agent_id": agent, "policy_id": trajectory.policy, "original_batches": original}
        runner._hooks.fire(
            "on_postprocess_trajectory", episode.data[VIEW]._values | values | {"postprocessed_batch": own.batch}
        )
        for each in batches.values() if trajectory is next(reversed(everyone.values())) else [own]:  # type: ignore[call-overload]
            each.commit()

    def _editable(self, episode: Episode, trajectory: Trajectory) -> EditableBatch:
        labels = self._label(episode, trajectory)
        return EditableBatch(trajectory, labels, with_action_prob=not self.runner._stack.pinned)

    def on_episode_end(self, episode: Episode) -> None:
        runner, view = self.runner, self._running.pop(episode.env_index)
        if runner._hooks.any("on_episode_end"):
            earlier = getattr(view, "_earlier", [])
            runner._hooks.fire("on_episode_end", {**view._values, "prev_episode_chunks": earlier})
        if runner._stack.new and self.keep_history:
            self._chunks.append(view)
        unclipped = getattr(episode._adapter, "unclipped", None)
        total = episode.total_reward if unclipped is None else sum(unclipped.values())
        summary = RolloutMetrics(episode.length, total, agent_rewards(episode), time.perf_counter() - view._began)
        if episode._adapter.multi_agent:
            view._count_actions(runner._harvest.agent_steps)
            summary.agent_steps = {agent: slot.steps + len(slot.earned) for agent, slot in episode._slots.items()}
        if isinstance(view, EpisodeV2):
            runner._harvest.left_out |= summary.take_from(view)
        # A game is reported whole, though each of its lives is an episode.
        if atari := preprocessing_in(episode._adapter):
            summary.episode_reward, summary.episode_length = atari.game
            summary.agent_rewards = dict.fromkeys(summary.agent_rewards, atari.game.score)
        if not (atari and atari.game_goes_on):
            runner._harvest.episodes.append(summary)
        # Without these cycles, an episode's frames and history are freed as soon as it is.
        view._values, view._on_step = {}, []
        del episode.data[VIEW]

    def on_sample_end(self, batch: WorkerBatch, metrics: MetricCollector) -> None:
        runner = self.runner
        labels = {
            name: concat_samples([b for _, b in sorted(each, key=lambda p: p[0])])
            for name, each in self._labels.items()
        }
        running = [view for view in self._running.values() if isinstance(view, Chunk) and len(view)]
        episodes, self._chunks, self._labels = self._chunks + [view._cut() for view in running], [], {}
        if self._keeps or runner._hooks.any("on_sample_end"):
            self._show_samples(batch, labels, episodes)
        runner._sampling = False
        for view in self._running.values() if runner._adapters()[0].multi_agent else ():
            view._count_actions(runner._harvest.agent_steps)
        runner._harvest.env_steps += batch.env_steps
        runner._harvest.module_steps.update({name: len(batch[name]) for name in batch})
        if self.kept is None:
            harvest = runner._take_harvest()
            harvest.changed_attributes = self._receiver.changed() if self._receiver else set()
            metrics.attach(RUNNER_METRICS, harvest)
            if runner._hooks.any("on_learn_on_batch"):
                metrics.attach(LABELS, labels)

    def _show_samples(self, batch: WorkerBatch, labels: dict[str, SampleBatch], episodes: list[Any]) -> None:
        runner, with_prob = self.runner, not self.runner._stack.pinned
        names = () if runner._stack.new else batch
        editable = {
            name: EditableBatch(batch[name], labels.get(name, {}), with_action_prob=with_prob) for name in names
        }
        samples: Any = MultiAgentBatch({name: each.batch for name, each in editable.items()}, batch.env_steps)
        if runner._stack.new:
            samples = episodes
            finalize(episodes, batch, to_numpy=runner.config.episodes_to_numpy)
        elif list(runner._translated.policy_configs) == list(editable) == [DEFAULT_POLICY_ID]:
            samples = samples[DEFAULT_POLICY_ID]
        values = {"worker": runner, "env_runner": runner, "metrics_logger": runner.metrics, "samples": samples}
        runner._hooks.fire("on_sample_end", values)
        for each in editable.values():
            each.commit()
        if self._keeps:
            self.kept.append(samples)
