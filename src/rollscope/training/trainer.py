"""The trainer: what runs in an iteration, when a run ends, and what is saved."""

import contextlib
import dataclasses
import os
import signal
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NoReturn, Self, TypeVar

import numpy as np

from rollscope.actor import Actor
from rollscope.config import Config, EvaluationConfig
from rollscope.envs.adapter import Context
from rollscope.envs.factory import EnvFactory, settle
from rollscope.errors import CheckpointError, ConfigError, RollscopeError, brief, listing
from rollscope.loggers import text
from rollscope.loggers.base import Logger, check_logger
from rollscope.networks.base import Arrays
from rollscope.plain_data import for_reading
from rollscope.recording.metrics import Metrics
from rollscope.results import MissingKeyError, Result
from rollscope.stopping import Abandoned, Signals, WatchedKeys, reached
from rollscope.storage import checkpoints
from rollscope.storage.changes import changed, task_differences
from rollscope.storage.config_file import encode_section, make_plugin, require_present
from rollscope.storage.run_folder import CHECKPOINTS, EVALUATIONS, METRICS, RunFolder, read_lines, run_settings
from rollscope.summary import AgentNames, flatten
from rollscope.training.counters import Counters
from rollscope.training.engine import Engine, Stopwatch
from rollscope.training.journal import Journal

T = TypeVar("T")


class Trainer:
    """Trains the policies of one run. Use it in a `with` block, or call `close`."""

    def __init__(self, config: Config, *, _resume: bool = False) -> None:
        if not isinstance(config, Config):
            raise ConfigError(f"Trainer takes an rs.Config, not {brief(config)}. Write rs.Trainer(rs.Config(env=...)).")
        require_present(config, "rs.Trainer.resume(config)")
        config = self.config = settle(config)
        self._signals, self._result = Signals(), Result()
        # Whether a checkpoint holds the weights, and whether the last result's scores are theirs.
        self._saved = self._scored = True
        self._settings = encode_section(config)
        self._closed, self._envs_made = False, 0
        with contextlib.ExitStack() as cleanup:
            engine = self._engine = Engine(config, self)
            cleanup.callback(engine.group.close)
            loggers = [check_logger(make_plugin(spec, Logger, "loggers")) for spec in config.loggers]
            self._watched = WatchedKeys(config, bool(engine.hooks["on_train_result"]), strict=not _resume)
            self._folder = RunFolder(config, resume=_resume)
            cleanup.callback(self._folder.close, unused=True)
            self._journal = engine.journal = Journal(self._folder, config)
            cleanup.callback(self._journal.close)
            self._store = checkpoints.Store(self.run_dir / CHECKPOINTS)
            if _resume:
                self._restore(self._store.latest())
            self._start(loggers, _resume)
            self._cleanup = cleanup.pop_all()

    def _start(self, loggers: list[Logger], resumed: bool) -> None:
        engine = self._engine
        engine.team.load_frozen()
        engine.group.start()
        if resumed:
            self._rewind(self._store.latest().path)
            self._watched.recall(read_lines(self.run_dir / METRICS))
            self._warn_of_stale_scores()
        else:
            self._folder.write_config(self._settings)
        self._journal.start_loggers(loggers, self._settings, resumed, self.env_steps)
        engine.fire("on_trainer_start")

    def _warn_of_stale_scores(self) -> None:
        ranked = self._store.ranked(self.config.checkpoint)
        differences = {each.path.name: task_differences(each.state["config"], self._settings) for each in ranked}
        if stale := [name for name, settings in differences.items() if settings]:
            differing = {setting for name in stale for setting in differences[name]}
            self._journal.warn(
                f"The checkpoints {listing(stale)} were scored with another {listing(differing)}, "
                f"and still compete for best. To rank afresh, move them out of {self._folder.shown / CHECKPOINTS} "
                "once the run has a later one."
            )

    @classmethod
    def resume(cls, config: Config | str | os.PathLike[str], **changes: Any) -> Self:
        """Go on from the latest checkpoint of `config.run_dir`, or of a run folder with the settings that it holds."""
        if not isinstance(config, Config):
            run = Path(config).expanduser()
            config = Config(**changed(run_settings(run), changes))
            if config.run_dir is None or config.run_dir.expanduser().resolve() != run.resolve():
                raise ConfigError(f"A run resumes in its own folder. To branch {run}, copy it and resume the copy.")
        elif changes:
            config = config.replace(**changes)
        if config.run_dir is None:
            raise ConfigError("Set run_dir to the run that should be resumed.")
        run_settings(config.run_dir.expanduser())
        return cls(config, _resume=True)

    @property
    def run_dir(self) -> Path:
        """The run folder."""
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

    def fit(self) -> Result:
        """Train until a `stop` limit, and return the last result.

        Ctrl-C saves and returns early. SIGTERM saves and raises SystemExit(0).
        """
        progress = self._journal.progress
        progress.say(f"Training into {self._folder.shown}")
        with self._signals.caught():
            try:
                with progress.live(), contextlib.suppress(Abandoned):
                    self._make_up_evaluation()
                    while not (self.interrupted or reached(self.config.stop, self._result)):
                        self.train()
            finally:
                self._save_at_end()
        if warning := self._watched.overdue():
            self._journal.warn(warning, "watched")
        if self.interrupted:
            progress.say(f"Stopped at iteration {self.iteration}. Go on with: rollscope resume {self._folder.shown}")
        else:
            progress.say(f"Reached {reached(self.config.stop, self._result)}.")
        if self._signals.received == signal.SIGTERM:
            raise SystemExit(0)
        return self._result

    def _make_up_evaluation(self) -> None:
        """Run an evaluation that was cut short, since those weights could otherwise never rank."""
        if self._engine.counters.evaluation_owed and self.config.evaluation.every:
            with self._signals.abandonable():
                self._result.update(self.evaluate())
            self._engine.counters.evaluation_owed = False
            self._watched.recall([self._result])
            self.save()

    def train(self) -> Result:
        """Run one iteration: sample, learn, evaluate if it is due, log, and save if that is due."""
        self._require_open()
        engine, counters, watch = self._engine, self._engine.counters, Stopwatch()
        with engine.few_threads():
            with watch("sample"), self._signals.abandonable():
                sample = engine.sample()
            engine.announce_faults()
            self._scored = False
            with watch("learn"):
                learned = engine.learn(sample.batches, counters.env_steps + sample.env_steps)
        # A resume's changes are recorded only now that they have worked.
        self._folder.write_config(self._settings)
        counters.advance(sample.env_steps, sample.agent_steps, sample.records)
        result = self._result = engine.summarize(sample)
        result.update(learned)
        self._saved, self._scored = False, True
        self._journal.write_episodes(sample.records, sample.recordings, self.config.env_config)
        self._conclude(result, watch, sample.env_steps)
        rule = self.config.checkpoint
        self._saved = False
        if (rule.every and counters.iteration % rule.every == 0) or self._store.improves(result, rule):
            self.save()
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
            # A hook may count on the keys of an evaluation that a signal has just cut short.
            with contextlib.suppress(MissingKeyError) if counters.evaluation_owed else contextlib.nullcontext():
                self._engine.fire("on_train_result", result)
        finally:
            self._engine.add_late_metrics(result)
            flatten(result)
            self._journal.write_result(result)

    def _evaluate_if_due(self, result: Result, watch: Stopwatch) -> None:
        engine, settings = self._engine, self.config.evaluation
        videos = self.config.video.episodes * engine.video_due(self.iteration, "evaluation")
        if engine.counters.evaluation_owed:
            filmed = videos if videos <= settings.episodes else 0
            videos -= filmed
            with watch("evaluate"):
                result.evaluation = self._evaluate(settings, filmed)
            engine.counters.evaluation_owed = False
            result.update(result.evaluation)
            result.histograms |= result.evaluation.histograms
            result.media += result.evaluation.media
        if videos:
            with watch("video"):
                result.media += engine.film()

    def _evaluate(self, settings: EvaluationConfig, videos: int) -> Result:
        result, evaluation = self._engine.evaluate(settings, videos)
        recordings = evaluation.recordings if self.config.replay.keep != "none" else {}
        self._journal.write_episodes(result.episodes, recordings, self.config.evaluation_env_config(settings))
        return result

    def evaluate(self, *, video: bool | int = False, **changes: Any) -> Result:
        """Evaluate now. `changes` are `evaluation` settings for this once, and `video` films that many episodes."""
        self._require_open()
        with self._engine.few_threads():
            result = self._evaluate(self.config.evaluation.replace(**changes), int(video))
        self._journal.write_result(result, on_demand=True)
        self._journal.progress.say(text.comparisons(result))
        return result

    def save(self, path: str | os.PathLike[str] | None = None) -> Path:
        """Write a checkpoint in the run folder, or at a new `path` where it is never removed, and return its folder."""
        engine, counters = self._engine, self._engine.counters
        counters.next_episode, counters.agent_names = (
            engine.group.next_episode,
            list(engine.evaluator.agent_names.known),
        )
        arrays: Arrays = {}
        scalars = {key: value for key, value in self._result.items() if isinstance(value, int | float)}
        if not self._scored:
            scalars = {key: scalars[key] for key in ("iteration", "env_steps", "time/total_s") if key in scalars}
        state = {
            "counters": dataclasses.asdict(counters) | {"seconds": scalars.get("time/total_s", counters.seconds)},
            "result": {key: value for key, value in for_reading(scalars).items() if value is not None},
            "callbacks": checkpoints.callback_states(engine.callbacks, arrays),
            "config": self._settings,
        }
        learners = {name: learner.state() for name, learner in engine.team.learners.items()}
        contents = checkpoints.Contents(engine.team.snapshots(), learners, engine.group.masks_in_info, state, arrays)
        if path is None:
            self._require_folder()
            self._folder.write_config(self._settings)
            saved, self._saved = self._store.add(contents, self.config.checkpoint), True
        else:
            saved = Path(path).expanduser()
            if saved.exists() and (not saved.is_dir() or any(saved.iterdir())):
                raise CheckpointError(f"{saved} already exists, and is left as it is. Choose a new path.")
            if self._store.would_own(saved):
                raise CheckpointError(f"The run's own checkpoints go by numbers. Choose another name than {saved}.")
            checkpoints.write(saved, contents)
        engine.fire("on_checkpoint_saved", saved)
        return saved

    def _save_at_end(self) -> None:
        # An interrupted first batch is saved too, so that the run can always be resumed.
        due = not self._saved or (self.interrupted and not self.iteration)
        if due and not self._folder.handed_over and (self.config.checkpoint.at_end or self.interrupted):
            self.save()

    def load(self, path: str | os.PathLike[str]) -> None:
        """Take over the whole state of any checkpoint. What this run logged beyond it moves to `discarded/`."""
        checkpoint = checkpoints.find(path)
        self._restore(checkpoint)
        self._rewind(checkpoint.path)
        self._saved = False

    def _restore(self, checkpoint: checkpoints.Checkpoint) -> None:
        engine, group = self._engine, self._engine.group
        engine.team.restore(checkpoint)
        counters = engine.counters = Counters(**checkpoint.state["counters"])
        engine.evaluator.agent_names = AgentNames(self.config.metrics.max_agents, counters.agent_names)
        group.renumber(counters.next_episode)
        group.masks_in_info |= {name for name in checkpoint.policy_ids if checkpoint.describe(name)["masks_in_info"]}
        self._result, self._scored = Result(checkpoint.state["result"]), True
        if unclaimed := checkpoint.restore_callbacks(engine.callbacks):
            self._journal.warn(
                f"The checkpoint holds state for {listing(unclaimed)}, which no callback takes. "
                "Each saved state goes to the next callback of its class, in list order."
            )

    def _rewind(self, loaded: Path) -> None:
        self._journal.rewind(self.iteration, self.env_steps)
        self._store = checkpoints.Store(self.run_dir / CHECKPOINTS)
        earlier = sum(line["iteration"] == self.iteration for line in read_lines(self.run_dir / EVALUATIONS))
        self._engine.evaluator.rounds = {self.iteration: 2 + earlier}
        self._engine.fire("on_checkpoint_loaded", loaded)

    def get_weights(self, policy: str | None = None) -> Arrays:
        """Return a copy of a policy's weights and normalisers, by name."""
        team = self._engine.team
        return team.policies[team.pick(policy)].weights()

    def set_weights(self, policy: str | None, weights: Mapping[str, np.ndarray]) -> None:
        """Replace some or all weights of a learned or frozen policy. Workers get them before they sample again."""
        team = self._engine.team
        target = team.policies[team.pick(policy)]
        target.check_weights(weights)
        target.load_weights(target.weights() | dict(weights))
        self._scored &= team.pick(policy) not in team.learners
        self._saved = False

    def actor(self, policy: str | None = None, *, sample: bool = False, seed: int | None = None) -> Actor:
        """Return an actor that follows a policy's current weights."""
        name = self._engine.team.pick(policy)
        return Actor(self._engine.team.policies[name], sample, seed, name in self._engine.group.masks_in_info)

    def make_env(self, *, evaluation: bool = True, render: bool = False, **env_config: Any) -> Any:
        """Return a new env in this process, which you close. With `render`, its `render()` returns arrays."""
        config = self.config
        arguments = (config.evaluation_env_config(config.evaluation) if evaluation else config.env_config) | env_config
        index = self._engine.group.envs + config.evaluation.episodes + self._envs_made
        self._envs_made += 1
        return EnvFactory.for_run(config, arguments).make(Context(0, index, evaluation), render=render)

    def for_each_env(self, function: Callable[[Any], T]) -> list[T]:
        """Call `function(env)` on every training env, wherever it lives, and return the results by env index."""
        self._require_open()
        group = self._engine.group
        shares = group.call([("for_each_env", function)] * len(group), harmless=True)
        return [value for share in shares for value in share]

    def _require_folder(self) -> None:
        if self._folder.handed_over:
            raise RollscopeError("Another trainer has resumed this run. Use that one, and close this one.")

    def _require_open(self) -> None:
        self._require_folder()
        if self._closed:
            raise RollscopeError("This trainer is closed. Go on with rs.Trainer.resume(trainer.run_dir).")

    def close(self) -> None:
        """Save what is unsaved, close the envs, and end the workers. It is safe to call twice."""
        if self._closed:
            return
        with self._cleanup:
            try:
                self._save_at_end()
            finally:
                self._closed = True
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
