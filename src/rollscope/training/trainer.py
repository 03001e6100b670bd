"""The trainer: what runs in an iteration, and when a run ends."""

import contextlib
import os
import signal
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NoReturn, Self, TypeVar

import numpy as np

from rollscope.config import Config, EvaluationConfig, plugins
from rollscope.config.encoding import ABOUT, encode_section, require_present
from rollscope.config.overrides import other_scoring
from rollscope.envs.adapters.base import Context
from rollscope.envs.factory import EnvFactory, settle
from rollscope.envs.stalls import name_crashes
from rollscope.errors import ConfigError, RollscopeError, brief, shell_word
from rollscope.inference.actor import Actor
from rollscope.loggers import text
from rollscope.loggers.base import Logger, check_logger
from rollscope.metrics.results import MissingKeyError, Result
from rollscope.metrics.stop_limits import reached
from rollscope.metrics.summary import flatten
from rollscope.networks.base import Arrays
from rollscope.storage.checkpoints import Checkpoint
from rollscope.storage.files import read_lines
from rollscope.storage.finding import find
from rollscope.storage.layout import EVALUATIONS, METRICS
from rollscope.storage.run_folder import FolderLost, RunFolder
from rollscope.storage.stored_settings import stored_settings
from rollscope.training import refusals, starting
from rollscope.training.iteration import IterationSteps, Stopwatch
from rollscope.training.result_writer import ResultWriter
from rollscope.training.saving import Saver
from rollscope.training.stopping import Abandoned, Signals, WatchedKeys
from rollscope.utils import seeding
from rollscope.video.media import Metrics
from rollscope.workers.worker import Worker

T = TypeVar("T")


class Trainer:
    """Trains the policies of one run. Use it in a `with` block, or call `close`."""

    # Whether the run keeps the global generators' stream to itself. RLlib's programs expect to share it.
    _has_own_generators = True

    def __init__(self, config: Config, *, _resume: bool = False, _checkpoint: Path | None = None) -> None:
        if not isinstance(config, Config):
            raise ConfigError(f"Trainer takes an rs.Config, not {brief(config)}. Write rs.Trainer(rs.Config(env=...)).")
        require_present(config, "rs.Trainer.resume(config)")
        parent = find(config.init_from) if config.init_from and not _resume else None
        if parent is not None:
            config = starting.with_parents_model(config, parent, trust_code=config.trust_code)
        config = self.config = settle(config)
        refusals.require_room(config)
        name_crashes()
        self._signals = Signals()
        self._settings = encode_section(config)
        self._generators = seeding.OwnGlobals(seeding.derive(config.seed, "globals", 0, 0, 0), self._has_own_generators)
        self._is_closed = False
        self._has_trained = False
        self._envs_made = 0
        with self._generators.in_use(), contextlib.ExitStack() as cleanup:
            engine = self._engine = IterationSteps(config, self)
            cleanup.callback(engine.group.close)
            loggers = [check_logger(plugins.make_plugin(spec, Logger, "loggers")) for spec in config.loggers]
            plugins.start_running([*engine.callbacks, *loggers])
            cleanup.callback(plugins.stop_running, [*engine.callbacks, *loggers])
            self._watched = WatchedKeys(config, bool(engine.hooks["on_train_result"]), strict=not _resume)
            self._folder = RunFolder(config, resume=_resume)
            cleanup.callback(self._folder.remove_if_unused)
            self._journal = engine.journal = ResultWriter(self._folder, config, resumed=_resume)
            cleanup.callback(self._journal.close)
            self._saver = Saver(engine, self._folder, self._settings)
            if _resume:
                self._go_on_from(Checkpoint(_checkpoint) if _checkpoint else self._saver.store.latest())
            else:
                self._begin(parent)
            refusals.require_room(config, engine.team.policies.values())
            self._journal.start_loggers(loggers, self._settings, _resume, self.env_steps)
            engine.fire("on_trainer_start")
            if config.checkpoint.every or config.checkpoint.seconds or config.checkpoint.at_end:
                engine.callback_states.check()
            self._cleanup = cleanup.pop_all()

    def _begin(self, parent: Checkpoint | None) -> None:
        self._engine.start()
        if parent is not None:
            self._engine.team.init_from(parent)
            self._folder.parent = {"checkpoint": str(parent.path.resolve()), "iteration": parent.iteration}
        self._folder.write_config(self._settings)

    def _go_on_from(self, checkpoint: Checkpoint) -> None:
        self._folder.parent = stored_settings(self.run_dir).get(ABOUT, {}).get("parent")
        self._saver.restore(checkpoint)
        self._engine.start()
        self._watched.recall(read_lines(self.run_dir / METRICS))
        self._announce_load(checkpoint)

    def _announce_load(self, checkpoint: Checkpoint) -> None:
        earlier = sum(line["iteration"] == self.iteration for line in read_lines(self.run_dir / EVALUATIONS))
        self._engine.evaluator.count_rounds(self.iteration, 2 + earlier)
        self._engine.fire("on_checkpoint_loaded", checkpoint.path)

    @classmethod
    def resume(cls, config: Config | str | os.PathLike[str], **changes: Any) -> Self:
        """Go on with a run.

        Args:
            config: Its settings, with `run_dir` set; or its folder, for the settings that it holds; or one of its
                checkpoints, to go on from there and not from the latest.
            changes: Settings to change, as in `stop={"iterations": 100}`.
        """
        settings, checkpoint = starting.resumed(config, changes)
        return cls(settings, _resume=True, _checkpoint=checkpoint)

    @property
    def run_dir(self) -> Path:
        """The run folder."""
        with contextlib.suppress(RollscopeError, OSError):
            self._folder.locate()
        return self._folder.path

    @property
    def iteration(self) -> int:
        """How many iterations the run has finished."""
        return self._engine.counters.iteration

    @property
    def env_steps(self) -> int:
        """How many env steps the run has trained on."""
        return self._engine.counters.env_steps

    @property
    def metrics(self) -> Metrics:
        """Takes values, images and videos from trainer-side code, for the evaluation or iteration in hand."""
        return self._engine.metrics

    @property
    def interrupted(self) -> bool:
        """Whether a signal ended the last `fit`."""
        return self._signals.received is not None

    @contextlib.contextmanager
    def _working(self) -> Iterator[None]:
        """Run a block with the run's own random numbers, and keep the weights if its folder turns out to be gone."""
        with self._generators.in_use():
            try:
                yield
            except FolderLost as lost:
                self._saver.rescue(lost)
                raise

    def _require_open(self) -> None:
        if self._is_closed:
            raise RollscopeError("This trainer is closed. Go on with rs.Trainer.resume(trainer.run_dir).")
        self._folder.locate()

    def _reached(self) -> str | None:
        return reached(self.config.stop, self._engine.result, self.config.evaluation.lower_is_better)

    def fit(self) -> Result:
        """Train until a `stop` limit, and return the last result.

        Ctrl-C saves and returns early. SIGTERM and SIGHUP save, and raise SystemExit with 128 plus their number.
        """
        progress = self._journal.progress
        with self._working(), self._signals.caught():
            self._require_open()
            self._require_work()
            progress.say(f"Training into {self._folder.shown}")
            self._journal.describe_inputs(self._engine.team.policies)
            try:
                with progress.live(), contextlib.suppress(Abandoned):
                    self._make_up_evaluation()
                    while not (self.interrupted or self._reached()):
                        self.train()
            finally:
                self._saver.save_at_end(interrupted=self.interrupted)
        if warning := self._watched.overdue():
            self._journal.warn(warning, "watched")
        self._say_how_it_ended()
        if self._signals.received not in (None, signal.SIGINT):
            raise SystemExit(128 + self._signals.received)
        return self._engine.result

    def _require_work(self) -> None:
        limit = self._reached()
        if limit is None:
            refusals.require_learning(self.config, self._engine.team.learners, self.env_steps)
        elif not (self.run_dir / METRICS).exists():
            raise ConfigError(
                f"Nothing would be trained: the checkpoint that was loaded has already reached {limit}. "
                "To train on from its weights with fresh counters, set init_from instead of calling load()."
            )

    def _say_how_it_ended(self) -> None:
        say = self._journal.progress.say
        if self.interrupted:
            say(f"Stopped at iteration {self.iteration}. Go on with: rollscope resume {shell_word(self._folder.shown)}")
        elif self._has_trained:
            say(f"Reached {self._reached()}.")
        else:
            self._journal.progress.notify(
                f"Nothing was trained: the run had already finished, at {self._reached()}. "
                "Give it a further limit, such as --stop.env-steps N."
            )

    def _make_up_evaluation(self) -> None:
        """Run an evaluation that was cut short, since those weights could otherwise never rank."""
        engine = self._engine
        if engine.counters.evaluation_owed and self.config.evaluation.every:
            with self._signals.abandonable():
                evaluation = self.evaluate()
            engine.counters.evaluation_owed = False
            engine.result.update(evaluation)
            engine.patience.count(evaluation, into=engine.result)
            self._watched.recall([evaluation])
            self._saver.state_changed(scored=evaluation)
            self._saver.save()

    def train(self) -> Result:
        """Run one iteration: sample, learn, evaluate if it is due, log, and save if that is due."""
        with self._working():
            self._require_open()
            return self._train()

    def _train(self) -> Result:
        engine, saver, watch = self._engine, self._saver, Stopwatch()
        sampled_by = saver.before_sampling()
        with engine.few_threads():
            with watch("sample"), seeding.undone_on(Abandoned), self._signals.abandonable():
                sample = engine.sample()
            engine.announce_faults()
            self._journal.describe_inputs(engine.team.policies)
            if sampled_by is not None:
                sampled_by.add_new_policies(engine)
            with watch("learn"):
                learned = engine.learn(sample.batches, engine.counters.env_steps + sample.env_steps)
        saver.weights_changed()
        saver.go_on()
        counters = engine.counters
        counters.advance(sample.env_steps, sample.agent_steps, sample.records)
        result = engine.result = engine.summarize(sample)
        result.update(learned)
        saver.weights_changed(scored=result)
        self._has_trained = True
        self._journal.write_episodes(sample.records, sample.action_logs, self.config.env_config)
        self._conclude(result, watch, sample.env_steps)
        saver.after_iteration(result, sampled_by, watch.elapsed())
        counters.seconds += watch.elapsed()
        if warning := self._watched.check(result):
            self._journal.warn(warning, "watched")
        return result

    def _conclude(self, result: Result, watch: Stopwatch, env_steps: int) -> None:
        """Evaluate and run the result's hooks. The iteration has been trained, so it is logged even if they fail."""
        counters, every = self._engine.counters, self.config.evaluation.every
        counters.evaluation_owed = bool(every) and self.iteration % every == 0
        try:
            try:
                with contextlib.suppress(Abandoned), self._signals.abandonable(), self._engine.few_threads():
                    self._evaluate_if_due(result, watch)
            finally:
                result.update(watch.read(counters.seconds, env_steps))
                if self._engine.evaluator.env_steps:
                    result["eval_env_steps"] = self._engine.evaluator.env_steps
            # A hook may count on the keys of an evaluation that a signal has just cut short.
            with contextlib.suppress(MissingKeyError) if counters.evaluation_owed else contextlib.nullcontext():
                self._engine.fire("on_train_result", result)
        finally:
            self._engine.add_late_metrics(result)
            flatten(result)
            self._engine.patience.count(result, into=result)
            self._journal.write_result(result)

    def _evaluate_if_due(self, result: Result, watch: Stopwatch) -> None:
        engine, settings = self._engine, self.config.evaluation
        videos = self.config.video.episodes * engine.video_due(self.iteration, "evaluation")
        if engine.counters.evaluation_owed:
            filmed = videos if videos <= settings.episodes else 0
            videos -= filmed
            with watch("evaluate"):
                result.evaluation = self._evaluate(settings, filmed, into=result)
            engine.counters.evaluation_owed = False
            result.update(result.evaluation)
            result.histograms |= result.evaluation.histograms
            result.media += result.evaluation.media
        if videos:
            with watch("video"):
                result.media += engine.film()

    def _evaluate(self, settings: EvaluationConfig, videos: int, into: Result | None = None) -> Result:
        result, evaluation = self._engine.evaluate(settings, videos, into)
        for records, recordings, env_config in evaluation.played:
            self._journal.write_episodes(records, recordings if self.config.replay.keep != "none" else {}, env_config)
        return result

    def evaluate(self, *, video: bool | int = False, **changes: Any) -> Result:
        """Evaluate now. `changes` are `evaluation` settings for this once, and `video` films that many episodes."""
        with self._working(), self._engine.few_threads():
            self._require_open()
            result = self._evaluate(self.config.evaluation.replace(**changes), int(video))
            self._journal.write_result(result, on_demand=True, changes=other_scoring({"evaluation": changes}))
        self._journal.progress.say(text.comparisons(result))
        return result

    def save(self, path: str | os.PathLike[str] | None = None) -> Path:
        """Write a checkpoint in the run folder, or at a new `path` where it is never removed, and return its folder."""
        with self._working():
            return self._saver.save() if path is None else self._saver.save_to(Path(path).expanduser())

    def load(self, path: str | os.PathLike[str]) -> None:
        """Take over the whole state of a checkpoint, or of a run's best: weights, optimisers, counters and callbacks.

        The run's logs and checkpoints stay as they are. Only if training then goes on does whatever came after the
        checkpoint move to `discarded/`. To start a new run from saved weights, set `init_from` instead.
        """
        with self._working():
            self._require_open()
            checkpoint = find(path)
            self._saver.restore(checkpoint)
            self._announce_load(checkpoint)

    def get_weights(self, policy: str | None = None) -> Arrays:
        """Return a copy of a policy's weights and normalisers, by name."""
        team = self._engine.team
        return team.policies[team.pick(policy)].weights()

    def set_weights(self, policy: str | None, weights: Mapping[str, np.ndarray]) -> None:
        """Replace some or all weights of a learned or frozen policy. Workers get them before they sample again."""
        team = self._engine.team
        name = team.pick(policy)
        team.policies[name].check_weights(weights)
        if name not in team.learners:
            self._saver.state_changed()
        elif not self._is_closed:
            with self._working():
                self._saver.save_if_best()
            self._saver.weights_changed()
        team.policies[name].load_weights(team.policies[name].weights() | dict(weights))

    def actor(self, policy: str | None = None, *, sample: bool = False, seed: int | None = None) -> Actor:
        """Return an actor that follows a policy's current weights."""
        name = self._engine.team.pick(policy)
        return Actor(self._engine.team.policies[name], sample, seed, name in self._engine.group.masks_in_info)

    def make_env(self, *, evaluation: bool = True, render: bool = False, **env_config: Any) -> Any:
        """Return a new env in this process, which you close. With `render`, its `render()` returns arrays."""
        config = self.config
        arguments = (config.evaluation_env_config(config.evaluation) if evaluation else config.env_config) | env_config
        index = self._engine.evaluator.unused_env_index + self._envs_made
        self._envs_made += 1
        return EnvFactory.for_run(config, arguments).make(Context(0, index, evaluation), render=render)

    def for_each_env(self, function: Callable[[Any], T]) -> list[T]:
        """Call `function(env)` on every training env, wherever it lives, and return the results by env index."""
        group = self._engine.group
        with self._working():
            self._require_open()
            shares = group.call([partial(Worker.for_each_env, function=function)] * len(group), harmless=True)
        return [value for share in shares for value in share]

    def close(self) -> None:
        """Save what is unsaved, close the envs, and end the workers. It is safe to call twice."""
        if self._is_closed:
            return
        with self._working(), self._cleanup:
            try:
                self._saver.save_at_end(interrupted=self.interrupted)
            finally:
                self._is_closed = True
                self._engine.group.stop()
            self._engine.fire("on_trainer_close")
            if not self._folder.handed_over:
                self._engine.save_last_media()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("the trainer lives in one process")
