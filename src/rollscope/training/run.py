"""One run in progress: how it starts, what runs in an iteration, and when it ends."""

import contextlib
import os
import signal
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from rollscope.config import Config, plugins
from rollscope.config.algorithm_defaults import with_algorithm_defaults
from rollscope.config.encoding import ABOUT_TABLE, encode_section, refuse_missing
from rollscope.config.overrides import describe_scoring_changes
from rollscope.envs.adapters.base import Context
from rollscope.envs.factory import EnvFactory, with_env_defaults
from rollscope.envs.stalls import enable_crash_tracebacks
from rollscope.errors import ConfigError, RollscopeError, shell_word
from rollscope.loggers import game_text, text
from rollscope.loggers.base import Logger, check_logger
from rollscope.metrics.results import MissingKeyError, Result
from rollscope.metrics.stop_limits import reached
from rollscope.metrics.summary import flatten
from rollscope.policies.changes import PolicySpec
from rollscope.policy_store import PolicyStore
from rollscope.storage.checkpoints import Checkpoint
from rollscope.storage.files import read_lines
from rollscope.storage.finding import find_checkpoint
from rollscope.storage.layout import EVALUATIONS, METRICS
from rollscope.storage.run_folder import FolderLost, RunFolder
from rollscope.storage.status import StatusWriter
from rollscope.storage.stored_settings import stored_settings
from rollscope.training import changing_policies, refusals
from rollscope.training.counters import Counters
from rollscope.training.evaluating import EvaluationPhases
from rollscope.training.findings import closing_findings
from rollscope.training.hooks import TrainerHooks
from rollscope.training.imitating import Imitator, check_source
from rollscope.training.iteration import IterationPhases
from rollscope.training.result_writer import ResultWriter
from rollscope.training.saving import Saver, StateBeforeSampling
from rollscope.training.signals import Abandoned, Signals
from rollscope.training.speed_advice import ITERATION_TO_JUDGE, speed_advice
from rollscope.training.starting import with_parents_model
from rollscope.training.state import RunState
from rollscope.training.stopwatch import Stopwatch
from rollscope.training.threads import ThreadLimits
from rollscope.training.watched_keys import WatchedKeys
from rollscope.utils import seeding
from rollscope.video.hook_metrics import Metrics
from rollscope.workers.group import WorkerGroup
from rollscope.workers.worker import Worker

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """How a `TrainingRun` is opened. None of it is stored with the run."""

    resume: bool = False
    """Whether to go on with the run in `config.run_dir`, and not to begin a new one."""
    checkpoint: Path | None = None
    """With `resume`: the checkpoint to go on from, if not the latest."""
    policy_store: PolicyStore | None = None
    """An empty store, made from the same config, for a caller whose callbacks need it before the run exists."""
    share_global_generators: bool = False
    """Whether the run seeds the global generators and draws from the caller's own stream, as RLlib programs expect."""
    batches_in_sampled_order: bool = False
    """Whether batches stay in the order of their workers and fragments, for `on_learn_start` and for the update.

    Otherwise they are sorted by life, so that the number of workers has no effect on the weights.
    """


class TrainingRun:
    """What stands behind a `Trainer`, where the methods of the same names are documented in full.

    It is no part of the public API. The command line and the RLlib front use its public members.
    Make it, call `start`, and call `close` in the end. If either of the first two fails, nothing is left open.
    """

    def __init__(self, config: Config, options: RunOptions, trainer: object = None) -> None:
        """Check the settings, make the callbacks and loggers, and take the run folder. No hook runs yet.

        Args:
            config: The run's settings.
            options: How to open it.
            trainer: What hooks and `evaluation.function` get as `trainer`. By default that is this object.
        """
        refuse_missing(config, "rs.Trainer.resume(config)")
        self._parent = find_checkpoint(config.init_from) if config.init_from and not options.resume else None
        if self._parent is not None:
            config = with_parents_model(config, self._parent, trust_code=config.trust_code)
        self.config = with_algorithm_defaults(with_env_defaults(config))
        """The settings, with what `init_from`, the env and the algorithms have filled in."""
        refusals.require_room(self.config)
        if not options.resume:
            check_source(self.config)
        enable_crash_tracebacks()

        self.verdict = ""
        """After a `fit` that went on from a clone and was not interrupted: whether the source was beaten, in words."""
        self.says_verdict = True
        """Whether `fit` ends by printing that. A caller that has more to say turns this off, and prints it last."""
        self.policy_store = options.policy_store or PolicyStore(self.config)
        self._options = options
        self._settings = encode_section(self.config)
        self._signals = Signals()
        self._learners_with_room: set[str] = set()
        generator_seed = seeding.derive(self.config.seed, "globals", 0, 0, 0)
        self._generators = seeding.PrivateGlobalState(generator_seed, is_private=not options.share_global_generators)
        self._is_closed = False
        self._has_trained = False
        self._envs_made = 0
        # With `rollout.overlap`: what earns the `train/` keys of the batch that is being sampled ahead.
        self._state_sampling_ahead: StateBeforeSampling | None = None
        with self._generators.in_use(), contextlib.ExitStack() as cleanup:
            self._build_parts(self if trainer is None else trainer, cleanup)
            self._cleanup = cleanup.pop_all()

    def _build_parts(self, trainer: object, cleanup: contextlib.ExitStack) -> None:
        config = self.config
        options = self._options
        self._state = RunState(config, self.policy_store)
        cleanup.callback(self._state.workers.close)
        self._thread_limits = ThreadLimits(config.model)
        self._hooks = TrainerHooks(self._state.callbacks, trainer, lambda: self.counters.iteration)

        self._loggers = [check_logger(plugins.make_plugin(spec, Logger, "loggers")) for spec in config.loggers]
        all_plugins = [*self._state.callbacks, *self._loggers]
        plugins.start_running(all_plugins)
        cleanup.callback(plugins.stop_running, all_plugins)
        hooks_write_keys = self._hooks.has("on_train_result")
        self._watched_keys = WatchedKeys(config, hooks_write_keys=hooks_write_keys, strict=not options.resume)
        self._summed_return_guard = refusals.SummedReturnGuard(config)

        self.folder = RunFolder(config, resume=options.resume)
        cleanup.callback(self.folder.remove_if_unused)
        self._status = StatusWriter(self.folder.path)
        cleanup.callback(self._note_status, self._status.stopped)
        self.writer = ResultWriter(self.folder, config, resumed=options.resume)
        cleanup.callback(self.writer.close)

        self._phases = IterationPhases(
            self._state, self._hooks, self.writer, batches_in_sampled_order=options.batches_in_sampled_order
        )
        self._evaluations = EvaluationPhases(self._state, self._hooks, self.writer, self._phases)
        self._saver = Saver(self._state, self._hooks, self.writer, self.folder, self._settings)

    @property
    def workers(self) -> WorkerGroup:
        """The workers that sample and evaluate."""
        return self._state.workers

    @property
    def counters(self) -> Counters:
        """The lifetime counts. Loading a checkpoint replaces the object, so do not keep it."""
        return self._state.counters

    @property
    def metrics(self) -> Metrics:
        """What trainer-side code logs to."""
        return self._phases.metrics

    @property
    def interrupted(self) -> bool:
        """Whether a signal ended the last `fit`."""
        return self._signals.received is not None

    @property
    def run_dir(self) -> Path:
        """Where the run folder is, or where it last was if it is gone."""
        with contextlib.suppress(RollscopeError, OSError):
            self.folder.locate()
        return self.folder.path

    # Starting and ending.

    def start(self) -> None:
        """Make the envs, load what the run goes on from, start the loggers, run `on_trainer_start`, and clone."""
        with self._generators.in_use():
            try:
                self._start()
            except BaseException:
                self._is_closed = True
                self._cleanup.close()
                raise

    def _start(self) -> None:
        if self._options.resume:
            self._start_resumed()
        else:
            self._start_new()
        refusals.require_room(self.config, self.policy_store.policies.values())
        refusals.require_room_for_buffers(self.policy_store.config, self.policy_store.learners)
        self.writer.start_loggers(self._loggers, self._settings, self.counters.env_steps)
        self._hooks.fire("on_trainer_start")
        checkpoint = self.config.checkpoint
        if checkpoint.every or checkpoint.seconds or checkpoint.at_end:
            self._state.callback_states.check()
        if self._state.imitation.is_pending:
            self._imitate()

    def _start_new(self) -> None:
        self._state.start()
        if self._parent is not None:
            self.policy_store.init_from(self._parent)
            self.folder.parent = {"checkpoint": str(self._parent.path.resolve()), "iteration": self._parent.iteration}
        self.folder.write_config(self._settings)
        self._note_status(self._status.running)

    def _start_resumed(self) -> None:
        path = self._options.checkpoint
        checkpoint = Checkpoint(path) if path else self._saver.store.latest()
        self.folder.parent = stored_settings(self.run_dir).get(ABOUT_TABLE, {}).get("parent")
        self._saver.restore(checkpoint)
        self._state.start()
        self._watched_keys.recall(read_lines(self.run_dir / METRICS))
        self._after_load(checkpoint)

    def _imitate(self) -> None:
        """Clone `imitate.source`, and score the clone."""
        with self._few_threads():
            Imitator(self._state, self._phases, self._saver, self.writer.progress).run(self._resume_command())
        if self.config.evaluation.episodes:
            evaluation = self.evaluate(videos=0, changes={})
            self._saver.weights_scored(evaluation)
            self._saver.save_if_best()

    def close(self) -> None:
        """Save what is unsaved, and end the workers and loggers. It is safe to call twice."""
        if self._is_closed:
            return
        with self._working(), self._cleanup:
            try:
                self._saver.save_at_end(interrupted=self.interrupted)
            finally:
                self._is_closed = True
                self.workers.stop()
            self._hooks.fire("on_trainer_close")
            if not self.folder.handed_over:
                self._phases.save_last_media()

    @contextlib.contextmanager
    def _working(self) -> Iterator[None]:
        """Run a block with the run's own random numbers, and keep the weights if its folder turns out to be gone."""
        with self._generators.in_use():
            try:
                yield
            except FolderLost as lost:
                self._saver.rescue(lost)
                raise

    @contextlib.contextmanager
    def _training(self) -> Iterator[None]:
        """Run a block as `_working` does, and keep the run's status up to date."""
        with self._working():
            self._require_open()
            self._note_status(self._status.running)
            try:
                yield
            except Exception as error:
                self._note_status(partial(self._status.failed, error=error))
                raise
            except BaseException:
                self._note_status(self._status.stopped)
                raise

    def _note_status(self, note: Callable[[Path], None]) -> None:
        if not self.folder.handed_over and self.folder.is_in_place():
            note(self.folder.path)

    def _require_open(self) -> None:
        if self._is_closed:
            raise RollscopeError("This trainer is closed. Go on with rs.Trainer.resume(trainer.run_dir).")
        self.folder.locate()

    def _few_threads(self) -> contextlib.AbstractContextManager[None]:
        return self._thread_limits.applied(self.policy_store.policies.values())

    # One iteration.

    def train(self) -> Result:
        """Run one iteration: sample, learn, evaluate if that is due, log, and save if that is due."""
        with self._training():
            stopwatch = Stopwatch()
            present_state = self._saver.before_sampling()
            before_sampling = self._state_sampling_ahead if self.workers.is_sampling_ahead else present_state

            with self._few_threads():
                # 1. Sample.
                with stopwatch.phase("sample"), seeding.restore_globals_on(Abandoned), self._signals.abandonable():
                    sample = self._phases.sample()
                self._phases.announce_restarts()
                self._introduce_new_policies()
                if present_state is not None:
                    built = [name for name in self.policy_store.policies if name not in present_state.contents.policies]
                    for state in filter(None, (present_state, before_sampling)):
                        state.add_policies(built, self.policy_store)
                env_steps = self.counters.env_steps + sample.env_steps
                if self.config.rollout.overlap and not self._is_last_iteration(env_steps):
                    self._state_sampling_ahead = present_state
                    self._phases.sample_ahead()

                # 2. Learn.
                with stopwatch.phase("learn"):
                    learn_keys = self._phases.learn(sample.batches, env_steps, on_update=self._saver.weights_changed)
            self._saver.weights_changed()
            self._saver.before_logging()

            # 3. Summarise.
            # A hook that loads a checkpoint replaces the counters, and this iteration's time is not the checkpoint's.
            counters = self.counters
            counters.advance(sample.env_steps, sample.agent_steps, sample.records)
            result = self._phases.summarize(sample)
            result.update(learn_keys)
            self._state.result = result
            self._saver.weights_scored(result)
            self._has_trained = True
            self.writer.write_episodes(sample.records, sample.action_logs, self.config.env_config)

            # 4. Evaluate, and 5. log.
            self._evaluate_and_log(result, stopwatch, sample.env_steps)

            # 6. Save.
            self._saver.after_iteration(result, before_sampling, stopwatch.elapsed())
            counters.seconds += stopwatch.elapsed()
            self._status.logged_result(self.folder.path, stopwatch.elapsed())
            self._warn_of_watched_key(self._watched_keys.check(result))
            if counters.iteration == ITERATION_TO_JUDGE and (advice := speed_advice(self.config, result)):
                self.writer.say_once(advice)
            self._summed_return_guard.check(result.episodes, self.policy_store)
            return result

    def _is_last_iteration(self, env_steps: int) -> bool:
        """Say whether the iteration in progress, which brings the count to `env_steps`, is sure to reach a limit."""
        counts = {"iteration": self.counters.iteration + 1, "env_steps": env_steps}
        return reached(self.config.stop, counts, ()) is not None

    def _evaluate_and_log(self, result: Result, stopwatch: Stopwatch, env_steps: int) -> None:
        """Evaluate and run `on_train_result`. The iteration has been trained, so it is logged even if they fail."""
        counters = self.counters
        every = self.config.evaluation.every
        counters.evaluation_owed = bool(every) and counters.iteration % every == 0
        try:
            try:
                with contextlib.suppress(Abandoned), self._signals.abandonable(), self._few_threads():
                    self._evaluations.run_if_due(result, stopwatch)
            finally:
                result.update(stopwatch.result_keys(counters.seconds, env_steps))
                if self._state.evaluator.env_steps:
                    result["eval_env_steps"] = self._state.evaluator.env_steps
            # A hook may count on the keys of an evaluation that a signal has just cut short.
            with contextlib.suppress(MissingKeyError) if counters.evaluation_owed else contextlib.nullcontext():
                self._hooks.fire("on_train_result", result)
        finally:
            self._phases.add_late_metrics(result)
            flatten(result)
            self._state.patience.count(result)
            result.update(self._state.patience.result_keys())
            self.writer.write_iteration(result)

    def _introduce_new_policies(self) -> None:
        """Say once how each policy is fed, what its replay buffer needs, and which sampler runs."""
        store = self.policy_store
        if store.learners.keys() != self._learners_with_room:
            refusals.require_room_for_buffers(store.config, store.learners)
            self._learners_with_room = set(store.learners)
        self.writer.describe_policies(store.policies, store.learners)
        for note in sorted(self.workers.sampler_notes):
            self.writer.say_once(f"Sampling: {note}.")

    def _warn_of_watched_key(self, warning: str | None) -> None:
        if warning:
            self.writer.warn(warning, once_as="watched")

    # Many iterations.

    def fit(self, train: Callable[[], object]) -> Result:
        """Train until a `stop` limit or a signal, save, and return the last result.

        Args:
            train: Runs one iteration. It is `Trainer.train`, which a user's subclass may have extended.
        """
        with self._working():
            self._require_open()
            self._require_work()
        with self._training(), self._signals.caught():
            self.verdict = ""
            self.writer.progress.say(f"Training into {self.folder.display_path}")
            self._introduce_new_policies()
            try:
                with self.writer.progress.live(), contextlib.suppress(Abandoned):
                    self._make_up_evaluation()
                    while not self.interrupted and not self._limit_reached():
                        train()
                    self._compare_with_source()
            finally:
                self._saver.save_at_end(interrupted=self.interrupted)
        self._note_status(self._status.stopped)
        self._warn_of_watched_key(self._watched_keys.final_warning())
        self._say_how_it_ended()
        if self.says_verdict:
            self.writer.progress.say(self.verdict)
        received = self._signals.received
        if received is not None and received != signal.SIGINT:
            raise SystemExit(128 + received)
        return self._state.result

    def _limit_reached(self) -> str | None:
        """Return the `stop` limit that the latest result has reached, in words."""
        return reached(self.config.stop, self._state.result, self.config.evaluation.lower_is_better)

    def _require_work(self) -> None:
        limit = self._limit_reached()
        if limit is None:
            refusals.require_learning(self.policy_store.config, self.policy_store.learners, self.counters.env_steps)
        elif not (self.run_dir / METRICS).exists():
            raise ConfigError(
                f"Nothing would be trained: the checkpoint that was loaded has already reached {limit}. "
                "To train on from its weights with fresh counters, set init_from instead of calling load()."
            )

    def _make_up_evaluation(self) -> None:
        """Run an evaluation that was cut short, since those weights could otherwise never rank."""
        if not (self.counters.evaluation_owed and self.config.evaluation.every):
            return
        with self._signals.abandonable():
            evaluation = self.evaluate(videos=0, changes={})
        self.counters.evaluation_owed = False
        self._state.patience.count(evaluation)
        self._state.result.update(evaluation)
        self._state.result.update(self._state.patience.result_keys())
        self._watched_keys.recall([evaluation])
        self._saver.weights_scored(evaluation)
        self._saver.save()

    def _compare_with_source(self) -> None:
        """Find out whether the final weights beat `imitate.source`, with one more evaluation if they have had none."""
        config = self.config
        if config.imitate.source is None or not config.evaluation.episodes or self.interrupted:
            return
        result = self._state.result
        if "eval/return/mean" not in result:
            with self._signals.abandonable():
                result.update(self.evaluate(videos=0, changes={}))
            self._saver.weights_scored(result)
        self.verdict = text.source_verdict(result)

    def _say_how_it_ended(self) -> None:
        progress = self.writer.progress
        if self._has_trained and (pool := self._state.self_play.cross_table()):
            progress.say(game_text.cross_table(pool))
        if self._has_trained and self.config.progress and not self.interrupted:
            # A log that has been damaged meanwhile is no reason for a finished run to fail.
            with contextlib.suppress(ConfigError, OSError):
                progress.say(closing_findings(self.run_dir, self.folder.display_path))
        if self.interrupted:
            progress.say(f"Stopped at iteration {self.counters.iteration}. Go on with: {self._resume_command()}")
        elif self._has_trained:
            progress.say(f"Reached {self._limit_reached()}.")
        else:
            progress.notify(
                f"Nothing was trained: the run had already finished, at {self._limit_reached()}. "
                "Give it a further limit, such as --stop.env-steps N."
            )

    def _resume_command(self) -> str:
        return f"rollscope resume {shell_word(self.folder.display_path)}"

    # What can be asked for between iterations, and in hooks.

    def evaluate(self, videos: int, changes: Mapping[str, Any]) -> Result:
        """Evaluate with some `evaluation` settings changed, record this many episodes, and log the result."""
        with self._working(), self._few_threads():
            self._require_open()
            result = self._evaluations.run(self.config.evaluation.replace(**changes), videos)
            self.writer.write_evaluation(result, describe_scoring_changes({"evaluation": changes}))
        self.writer.progress.say(text.comparison_tables(result))
        return result

    def save(self, path: str | os.PathLike[str] | None = None) -> Path:
        """Write a checkpoint in the run folder, or at a new `path`, and return its folder."""
        with self._working():
            if path is None:
                return self._saver.save()
            return self._saver.save_to(Path(path).expanduser())

    def load(self, path: str | os.PathLike[str]) -> None:
        """Take over the whole state of a checkpoint, or of a run's best."""
        with self._working():
            self._require_open()
            checkpoint = find_checkpoint(path)
            self._saver.restore(checkpoint)
            self._after_load(checkpoint)
            if self._state.imitation.is_pending:
                self._imitate()

    def _after_load(self, checkpoint: Checkpoint) -> None:
        # New evaluation episodes need ids that none in the logs has. Beside the evaluations that were asked for,
        # the iteration may have had its scheduled one, and one for videos.
        iteration = self.counters.iteration
        asked_for = sum(line["iteration"] == iteration for line in read_lines(self.run_dir / EVALUATIONS))
        self._state.evaluator.count_rounds(iteration, asked_for + 2)
        self._hooks.fire("on_checkpoint_loaded", checkpoint.path)

    def set_weights(self, policy: str | None, weights: Mapping[str, np.ndarray]) -> None:
        """Replace some weights of a policy. Learned ones that rank among the best are saved first."""
        store = self.policy_store
        name = store.pick(policy)
        store.policies[name].check_weights(weights)
        if name not in store.learners:
            self._saver.state_changed()
        elif not self._is_closed:
            with self._working():
                self._saver.save_if_best()
            self._saver.weights_changed()
        store.policies[name].load_weights(store.policies[name].weights() | dict(weights))

    def add_policy(self, name: str, spec: PolicySpec) -> None:
        """Add a policy in mid-run."""
        with self._working():
            self._require_open()
            changing_policies.add_policy(self._state, self._saver, name, spec)

    def remove_policy(self, name: str) -> None:
        """Remove a policy in mid-run."""
        with self._working():
            self._require_open()
            changing_policies.remove_policy(self._state, self._saver, name)

    def make_env(self, changes: Mapping[str, Any], *, evaluation: bool, render: bool) -> Any:
        """Return a new env with an index of its own, and with some changes to `env_config`."""
        config = self.config
        env_config = config.evaluation_env_config(config.evaluation) if evaluation else config.env_config
        env_index = self._state.evaluator.unused_env_index + self._envs_made
        self._envs_made += 1
        context = Context(worker_index=0, env_index=env_index, evaluation=evaluation)
        return EnvFactory.for_run(config, env_config | dict(changes)).make(context, render=render)

    def for_each_env(self, function: Callable[[Any], T]) -> list[T]:
        """Call a function on every training env, and return what it returned, by env index."""
        call = partial(Worker.for_each_env, function=function)
        with self._working():
            self._require_open()
            values_by_worker = self.workers.call([call] * len(self.workers), keep_workers_on_error=True)
        return [value for values in values_by_worker for value in values]
