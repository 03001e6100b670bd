"""The phases of an iteration: sampling, learning and evaluating."""

import contextlib
import time
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from rollscope.batch import Batch, concatenate
from rollscope.callbacks.base import Callback
from rollscope.callbacks.binding import TRAINER_SIDE, check_hooks, listeners
from rollscope.callbacks.transitions import Transitions
from rollscope.config import Config, EvaluationConfig
from rollscope.config.plugins import make_plugin
from rollscope.config.section import merge
from rollscope.envs.factory import EnvFactory
from rollscope.errors import ConfigError, brief
from rollscope.evaluation.evaluator import Evaluation, Evaluator
from rollscope.learners import batch_editors
from rollscope.metrics.collector import MetricCollector
from rollscope.metrics.results import Result
from rollscope.metrics.summary import flatten, summarize
from rollscope.networks.base import Arrays
from rollscope.policy_store import PolicyStore
from rollscope.rollout.episode_records import extremes, finishing_order
from rollscope.rollout.sampler import RolloutResult
from rollscope.storage.callback_state import CallbackStates
from rollscope.storage.checkpoints import Checkpoint, Contents
from rollscope.storage.ranking import scoring_of, task_of
from rollscope.training.counters import Counters
from rollscope.training.result_writer import ResultWriter
from rollscope.training.stopping import Patience
from rollscope.training.threads import Threads
from rollscope.utils import seeding
from rollscope.utils.imports import resolve
from rollscope.utils.serialization import decode, encode
from rollscope.video.media import Metrics
from rollscope.workers.group import WorkerGroup, recorded_envs
from rollscope.workers.worker import Worker


class IterationSteps:
    """Holds the policies and the workers. The trainer decides what runs when, and what is saved."""

    journal: ResultWriter

    def __init__(self, config: Config, trainer: object) -> None:
        self.config, self._trainer = config, trainer
        self.callbacks: list[Callback] = [make_plugin(spec, Callback, "callbacks") for spec in config.callbacks]
        for callback in self.callbacks:
            check_hooks(callback)
        self.hooks = {event: listeners(self.callbacks, event) for event in TRAINER_SIDE}
        resolve(config.evaluation.function)
        for changes in filter(None, (config.evaluation.env_config, *config.evaluation.suites.values())):
            arguments = merge(config.evaluation_env_config(config.evaluation), changes)
            EnvFactory.for_run(config, arguments).check_arguments()
        self.counters = Counters()
        self.team = PolicyStore(config)
        self.patience = Patience(config)
        self.result = Result()
        """The latest iteration's, or what a checkpoint kept of it."""
        # The saved state of the global generators, until the envs have been made.
        self._saved_generators: seeding.GlobalState | None = None
        # What trainer-side code logs. It joins the next result that is written.
        self.metrics = Metrics(config.video)
        self._summarized = MetricCollector()
        self._filmed = recorded_envs(config)
        self._threads = Threads(config.model)
        self._evaluating = False
        self.group = WorkerGroup(config, self.callbacks, self.team)
        self.callback_states = CallbackStates(self.callbacks, self.group.read_state)
        is_scheduled = bool(config.evaluation.every or (config.video.every and config.video.source == "evaluation"))
        try:
            self.evaluator = Evaluator(self.group, config, self.callbacks, repeatedly=is_scheduled)
        except BaseException:
            self.group.close()
            raise

    def start(self) -> None:
        """Read the frozen policies, and make the envs."""
        self.team.load_frozen()
        self.group.start()
        if self._saved_generators is not None:
            seeding.set_global_state(self._saved_generators)

    def state(self) -> Contents:
        """Return the state of every part, for a checkpoint."""
        arrays: Arrays = {}
        seconds = self.result.get("time/total_s", self.counters.seconds)
        state = {
            "counters": self.counters.state() | {"seconds": seconds},
            "patience": self.patience.state(),
            "evaluator": self.evaluator.state(),
            "workers": self.group.state(arrays),
            "callbacks": self.callback_states.state(arrays),
            "generators": encode(seeding.global_state().packed(), arrays=arrays),
        }
        return Contents(*self.team.state(), state, arrays)

    def load_state(self, checkpoint: Checkpoint, settings: Mapping[str, Any], *, same_run: bool) -> None:
        """Give every part its state from a checkpoint. `settings` are this run's, encoded."""
        state, arrays = checkpoint.state, checkpoint.state_arrays()
        # A run's own checkpoints name nothing that its settings have not already run.
        trust_code = same_run or self.config.trust_code
        same_task = task_of(checkpoint.settings) == task_of(settings)
        self.team.load_state(checkpoint, trust_code=trust_code)
        self.callback_states.load_state(state["callbacks"], arrays, checkpoint.code_finder(trust_code))
        self.counters = Counters.from_state(state["counters"], same_task=same_task)
        self.evaluator.load_state(state["evaluator"])
        self.group.load_state(state["workers"], arrays, same_run=same_run)
        if "generators" in state and checkpoint.settings["seed"] == settings["seed"]:
            self._saved_generators = seeding.GlobalState.unpacked(decode(state["generators"], arrays))
        self.result = Result(state["result"] if same_task else self.counters.keys(faults=False))
        self.result["time/total_s"] = self.counters.seconds
        metric = self.config.stop.metric or ""
        if not same_task or scoring_of(checkpoint.settings, metric) != scoring_of(settings, metric):
            self.result.pop(metric, None)
            self.patience.load_state({})
        else:
            self.patience.load_state(state.get("patience", {}))
        self.patience.count({}, into=self.result)

    def fire(self, event: str, *values: Any) -> None:
        """Run a trainer-side hook of every callback."""
        try:
            for hook in self.hooks[event]:
                hook(self._trainer, *values)
        except Exception as error:
            error.add_note(f"Raised in {event}, at iteration {self.counters.iteration}.")
            raise

    def announce_faults(self) -> None:
        """Count the restarts since the last call, and tell the callbacks."""
        while self.group.faults:
            fault = self.group.faults.pop(0)
            self.counters.restarts += 1
            self.counters.broken_episodes += fault.broken_episodes
            what = f"worker {fault.worker_index}" if fault.env_index is None else f"env {fault.env_index}"
            self.journal.progress.say(f"Rebuilt {what} after {brief(fault.error, 300)[1:-1]}")
            self.fire("on_worker_restarted", fault.worker_index, fault.env_index, fault.error)

    def few_threads(self) -> contextlib.AbstractContextManager[Any]:
        """Return a block in which small networks run on one thread."""
        return self._threads.few(self.team.policies.values())

    def video_due(self, iteration: int, source: str) -> bool:
        """Say whether an iteration films episodes from this source."""
        video = self.config.video
        return bool(video.every) and iteration % video.every == 0 and video.source == source

    def sample(self) -> RolloutResult:
        """Gather the next iteration's batch from all workers. Their metrics join `self.metrics`."""
        iteration, videos = self.counters.iteration + 1, {}
        if self.video_due(iteration, "training"):
            each, extra = divmod(self.config.video.episodes, len(self._filmed))
            videos = {index: each + (place < extra) for place, index in enumerate(self._filmed)}
        whole, batches = RolloutResult(), dict[str, list[Batch]]()
        for sample, metrics in self.group.call(
            [partial(Worker.sample, iteration=iteration, videos=videos)] * len(self.group)
        ):
            self.metrics.collector.merge(metrics)
            whole.records += sample.records
            whole.action_logs |= sample.action_logs
            whole.env_steps += sample.env_steps
            whole.agent_steps += sample.agent_steps
            for name, batch in sample.batches.items():
                batches.setdefault(name, []).append(batch)
            for fault in sample.faults:
                self.group.count(fault)
        whole.records.sort(key=finishing_order)
        whole.batches = {name: concatenate(batches.pop(name)) for name in sorted(batches)}
        if self.config.replay.keep == "extremes":
            whole.action_logs = {record.id: whole.action_logs[record.id] for record in extremes(whole.records)}
        return whole

    def learn(self, batches: Mapping[str, Batch], env_steps: int) -> dict[str, float]:
        """Update each policy that has acted, and return the `learn/` keys."""
        keys: dict[str, float] = {}
        as_sampled = False
        for name, sampled in batches.items():
            if name in self.team.not_training:
                continue
            batch = sampled if as_sampled else sampled.by_life()
            learner = self.team.learners[name]
            policy = self.team.policies[name]
            is_first_batch = policy.needs_first_batch
            if is_first_batch:
                policy.observe(batch.obs, batch.by_life().rows)
            learner.add(batch, inputs_rescaled=is_first_batch)
            if self.hooks["on_learn_start"]:
                view = Transitions(batch_editors(self.config).open(name, policy, batch))
                self.fire("on_learn_start", name, view, self.metrics)
                view.editor.commit()
            seed = seeding.derive(self.config.seed, "update", name, self.counters.iteration)
            # A user's module may draw from the global generators, as dropout does.
            own_module = self.team.policies[name].config.module is not None
            with seeding.borrowed_globals(seed) if own_module else contextlib.nullcontext():
                figures = learner.update(env_steps, seed)
            if not is_first_batch:
                policy.observe(batch.obs, batch.by_life().rows)
            keys |= {f"learn/{name}/{figure}": value for figure, value in figures.items()}
        return keys

    def summarize(self, sample: RolloutResult) -> Result:
        """Return the counts and the `train/` keys of the iteration that has just been counted."""
        metrics = self._summarized = self.metrics.collector.drain()
        if not sample.agent_steps:
            metrics.warn(
                "No agent acted in a whole iteration. If every agent has left, the env must end the episode, "
                "as with terminated['__all__']."
            )
        result = summarize("train", sample.records, metrics, self.evaluator.agent_names)
        keys = self.counters.keys(faults=self.config.rollout.max_restarts > 0) | result
        result.clear()
        result.update(keys)
        result.media = self._deliver(metrics, "train")
        return result

    def add_late_metrics(self, result: Result) -> None:
        """Add to a result what trainer-side code has logged since `summarize`."""
        late, earlier, self._summarized = self.metrics.collector.drain(), self._summarized, MetricCollector()
        for kind in ("values", "histograms"):
            for name, values in getattr(late, kind).items():
                values[:0] = getattr(earlier, kind).get(name, ())
        result.update(late.result_keys("train"))
        result.histograms |= late.binned_histograms("train")
        for name, values in late.attachments.items():
            result.attachments.setdefault(name, []).extend(values)
        result.media += self._deliver(late, "train")

    def save_last_media(self) -> None:
        """Save the images and videos that were logged after the last result."""
        self._deliver(self.metrics.collector.drain(), "train")

    def _deliver(self, metrics: Any, section: str) -> list[Any]:
        return self.journal.deliver(metrics, section, self.counters.iteration, self.counters.env_steps)

    def evaluate(self, settings: EvaluationConfig, videos: int, into: Result | None) -> tuple[Result, Evaluation]:
        """Run one evaluation with its hooks and the user's function. A call from inside those runs without them.

        The scores go `into` the iteration's result before any hook can replace the weights that earned them.
        """
        outer, self._evaluating = not self._evaluating, True
        try:
            if outer:
                self.fire("on_evaluate_start")
            evaluation = self.evaluator.run(settings, self.counters.iteration, videos)
            self.announce_faults()
            result = evaluation.result
            result.update(iteration=self.counters.iteration, env_steps=self.counters.env_steps)
            result.media = self._deliver(evaluation.metrics, "eval")
            if outer and settings.function is not None:
                self._run_function(settings, result)
            if outer:
                if into is not None:
                    into.update({key: value for key, value in result.items() if isinstance(value, int | float)})
                self.fire("on_evaluate_end", result)
        finally:
            self._evaluating = not outer
        flatten(result)
        return result, evaluation

    def _run_function(self, settings: EvaluationConfig, result: Result) -> None:
        training, self.metrics = self.metrics, Metrics(self.config.video)
        try:
            with seeding.borrowed_globals(settings.seed):
                own = resolve(settings.function)(self._trainer)
        finally:
            logged, self.metrics = self.metrics.collector, training
        if not isinstance(own, Mapping | None):
            raise ConfigError(f"evaluation.function should return a dict of metrics, but returned {brief(own)}.")
        result.update(logged.result_keys("eval"))
        result.update({f"eval/{str(name).removeprefix('eval/')}": value for name, value in (own or {}).items()})
        result.histograms |= logged.binned_histograms("eval")
        result.media += self._deliver(logged, "eval")

    def film(self) -> list[Any]:
        """Play evaluation episodes only for their videos, and return the files."""
        count = self.config.video.episodes
        settings = self.config.evaluation.replace(episodes=count, suites={})
        evaluation = self.evaluator.run(settings, self.counters.iteration, count)
        self.announce_faults()
        return self._deliver(evaluation.metrics, "eval")


class Stopwatch:
    """Where an iteration's time went."""

    def __init__(self) -> None:
        self._started = time.perf_counter()
        self._keys: dict[str, float] = {}

    @contextlib.contextmanager
    def __call__(self, phase: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self._keys[f"time/{phase}_s"] = self._keys.get(f"time/{phase}_s", 0.0) + time.perf_counter() - started

    def read(self, earlier_seconds: float, env_steps: int) -> dict[str, float]:
        """Return the `time/` keys."""
        elapsed = self.elapsed()
        totals = {"iteration_s": elapsed, "total_s": earlier_seconds + elapsed, "env_steps_per_s": env_steps / elapsed}
        return self._keys | {f"time/{name}": value for name, value in totals.items()}

    def elapsed(self) -> float:
        """Return the seconds since the iteration began."""
        return time.perf_counter() - self._started
