"""The phases of an iteration: sampling, learning and summarising."""

from collections.abc import Callable, Mapping
from functools import partial

from rollscope.batch import Batch
from rollscope.callbacks.transitions import Transitions
from rollscope.errors import brief
from rollscope.learners import batch_editors
from rollscope.metrics.collector import MetricCollector
from rollscope.metrics.results import MediaFile, Result
from rollscope.metrics.summary import summarize
from rollscope.rollout.episode_records import extremes, finishing_order
from rollscope.rollout.sampler import RolloutResult
from rollscope.training.hooks import TrainerHooks
from rollscope.training.learning import learn_from_batch
from rollscope.training.result_writer import ResultWriter
from rollscope.training.state import RunState
from rollscope.utils import seeding
from rollscope.video.hook_metrics import Metrics
from rollscope.workers.shares import recorded_envs, videos_by_env


class IterationPhases:
    """Runs each phase when it is asked to. `TrainingRun` decides what runs when, and what is saved."""

    def __init__(
        self, state: RunState, hooks: TrainerHooks, writer: ResultWriter, *, batches_in_sampled_order: bool
    ) -> None:
        self.metrics = Metrics(state.config.video)
        """What trainer-side code logs to. It joins the next result that is written."""
        self._config = state.config
        self._state = state
        self._hooks = hooks
        self._writer = writer
        self._batches_in_sampled_order = batches_in_sampled_order
        self._recorded_envs = recorded_envs(state.config)
        # The raw values behind the latest summary, until `add_late_metrics` has had them.
        self._summarized = MetricCollector()
        # With `rollout.overlap`: whether the latest batch is older than the weights, and the policies that had been
        # added when the next one began.
        self._is_batch_stale = False
        self._serials_ahead: Mapping[str, int] = {}

    def video_is_due(self, iteration: int, source: str) -> bool:
        """Say whether an iteration records episodes of this source, "training" or "evaluation"."""
        video = self._config.video
        return bool(video.every) and iteration % video.every == 0 and video.source == source

    # Sampling.

    def sample(self) -> RolloutResult:
        """Gather the next iteration's batch from all workers. What their hooks logged joins `self.metrics`."""
        workers = self._state.workers
        iteration = self._state.counters.iteration + 1
        self._is_batch_stale = workers.is_sampling_ahead
        if workers.is_sampling_ahead:
            shares = workers.take_sample_ahead()
        else:
            shares = workers.sample(iteration, self._prepare_to_sample(iteration))
        for share in shares:
            self.metrics.collector.merge(share.metrics)
        sample = RolloutResult.joined([share.result for share in shares])
        if self._is_batch_stale:
            self._drop_batches_of_removed_policies(sample)
        for fault in sample.faults:
            workers.count_restart(fault)

        sample.records.sort(key=finishing_order)
        if self._config.replay.keep == "extremes":
            # Each worker has kept the extremes of its own share.
            sample.action_logs = {record.id: sample.action_logs[record.id] for record in extremes(sample.records)}
        return sample

    def sample_ahead(self) -> None:
        """Have the workers begin the batch after the one that `sample` has just returned, with the same weights."""
        iteration = self._state.counters.iteration + 2
        self._serials_ahead = self._state.policy_store.changes.serials
        self._state.workers.sample_ahead(iteration, self._prepare_to_sample(iteration))

    def _prepare_to_sample(self, iteration: int) -> dict[int, int]:
        """Draw the past copies that play in an iteration, and return how many videos each env records in it."""
        self._state.self_play.before_sampling(iteration - 1)
        if not self.video_is_due(iteration, "training"):
            return {}
        return videos_by_env(self._recorded_envs, self._config.video.episodes)

    def _drop_batches_of_removed_policies(self, sample: RolloutResult) -> None:
        """Such a policy's id may even have been given to another since."""
        store = self._state.policy_store
        sample.batches = {
            name: batch
            for name, batch in sample.batches.items()
            if name in store.learners and store.changes.serials.get(name) == self._serials_ahead.get(name)
        }

    def announce_restarts(self) -> None:
        """Count the envs and workers that have been rebuilt since the last call, and tell the user and the hooks."""
        faults = self._state.workers.faults
        while faults:
            fault = faults.pop(0)
            self._state.counters.restarts += 1
            self._state.counters.broken_episodes += fault.broken_episodes
            rebuilt = f"worker {fault.worker_index}" if fault.env_index is None else f"env {fault.env_index}"
            error_without_quotes = brief(fault.error, 300)[1:-1]
            self._writer.progress.say(f"Rebuilt {rebuilt} after {error_without_quotes}")
            self._hooks.fire("on_worker_restarted", fault.worker_index, fault.env_index, fault.error)

    # Learning.

    def learn(self, batches: Mapping[str, Batch], env_steps: int, on_update: Callable[[], None]) -> dict[str, float]:
        """Update each policy that has a batch, and return the `learn/` keys.

        Args:
            batches: By policy.
            env_steps: The run's count, these batches included.
            on_update: Is called as soon as a policy's weights have changed, since the next policy's update may fail.
        """
        store = self._state.policy_store
        learners = dict(store.learners)
        keys: dict[str, float] = {}
        for name, sampled in batches.items():
            # A hook may have removed it since it sampled.
            if name in store.not_training or store.learners.get(name) is not learners[name]:
                continue
            batch = sampled if self._batches_in_sampled_order else sampled.by_life()
            stats = learn_from_batch(
                store.policies[name],
                store.learners[name],
                batch,
                run_hooks=partial(self.on_learn_start, name, batch),
                env_steps=env_steps,
                seed=seeding.derive(self._config.seed, "update", name, self._state.counters.iteration),
                is_stale=self._is_batch_stale,
            )
            on_update()
            keys |= {f"learn/{name}/{stat}": value for stat, value in stats.items()}
        return keys

    def on_learn_start(self, name: str, batch: Batch) -> None:
        """Show a policy's batch to the hooks of that name, which may edit it in place."""
        if not self._hooks.has("on_learn_start"):
            return
        store = self._state.policy_store
        editor = batch_editors(lambda: store.config).open(name, store.policies[name], batch)
        self._hooks.fire("on_learn_start", name, Transitions(editor), self.metrics)
        editor.commit()

    # The result.

    def summarize(self, sample: RolloutResult) -> Result:
        """Return a new result, with the counts and the `train/` keys of the iteration that has just been counted."""
        logged = self.metrics.collector.drain()
        self._summarized = logged
        if not sample.agent_steps:
            logged.warn(
                "No agent acted in a whole iteration. If every agent has left, the env must end the episode, "
                "as with terminated['__all__']."
            )
        result = summarize("train", sample.records, logged, self._state.evaluator.agent_names)
        counts = self._state.counters.result_keys(with_restarts=self._config.rollout.max_restarts > 0)
        if self._state.imitation.env_steps:
            counts["imitate_env_steps"] = self._state.imitation.env_steps
        # The logs show the keys in order, and the counts come first.
        ordered_keys = counts | result
        result.clear()
        result.update(ordered_keys)
        result.media = self.save_media_and_warn(logged, "train")
        self._add_self_play(result)
        return result

    def _add_self_play(self, result: Result) -> None:
        self_play = self._state.self_play
        iteration = self._state.counters.iteration
        result.update(self_play.after_update(iteration, result.episodes))
        if self_play.adds_copies_after(iteration) and (table := self_play.cross_table()):
            result.cross_tables.append(table)

    def add_late_metrics(self, result: Result) -> None:
        """Add to a result what trainer-side code has logged since `summarize`."""
        late = self.metrics.collector.drain()
        # A metric that was logged both before and after is summarised again, from all its values.
        _prepend_earlier(late.values, self._summarized.values)
        _prepend_earlier(late.histograms, self._summarized.histograms)
        self._summarized = MetricCollector()

        result.update(late.result_keys("train"))
        result.histograms |= late.binned_histograms("train")
        for name, values in late.attachments.items():
            result.attachments.setdefault(name, []).extend(values)
        result.media += self.save_media_and_warn(late, "train")

    def save_last_media(self) -> None:
        """Save the images and videos that were logged after the last result."""
        self.save_media_and_warn(self.metrics.collector.drain(), "train")

    def save_media_and_warn(self, logged: MetricCollector, section: str) -> list[MediaFile]:
        """Save a collector's videos and images as those of the present iteration, and show its warnings."""
        counters = self._state.counters
        return self._writer.save_media_and_warn(logged, section, counters.iteration, counters.env_steps)


def _prepend_earlier(late: dict[str, list[float]], earlier: Mapping[str, list[float]]) -> None:
    for name, values in late.items():
        late[name] = earlier.get(name, []) + values
