"""The running parts behind an `Algorithm`: the core's trainer, the groups of workers, and the user's callbacks."""

import contextlib
import itertools
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rollscope.callbacks.base import Callback
from rollscope.errors import ConfigError, brief
from rollscope.metrics.results import Result
from rollscope.policy_store import PolicyStore
from rollscope.rllib.algorithm.live_settings import LiveSettings
from rollscope.rllib.algorithm.results import Reporter
from rollscope.rllib.config import unsupported_settings
from rollscope.rllib.config.algorithm_config import AlgorithmConfig, refuse_change
from rollscope.rllib.config.keys import DEFAULTS, REFUSED_WHEN_CHANGED
from rollscope.rllib.config.stack_choice import choose_stack
from rollscope.rllib.config.translation import TranslatedConfig, translate
from rollscope.rllib.data.api_stack import Stack
from rollscope.rllib.data.metrics_logger import MetricsLogger, stats_in
from rollscope.rllib.data.sample_batch import EditableBatch, concat_samples
from rollscope.rllib.data.unsupported import warn
from rollscope.rllib.runners.callback_sync import Sender
from rollscope.rllib.runners.callbacks import make_callbacks
from rollscope.rllib.runners.dispatch import Hooks, check_hooks, hook_hints
from rollscope.rllib.runners.episode_metrics import merge_into
from rollscope.rllib.runners.group import RunnerGroup
from rollscope.rllib.runners.hook_adapter import LABELS, RUNNER_METRICS, HookAdapter
from rollscope.training.trainer import Trainer
from rollscope.utils.imports import parameters
from rollscope.workers.group import WorkerGroup


class _TrainerSide(Callback):
    """Passes on the core's events that happen in the middle of an iteration."""

    # The labels of the rows come fragment by fragment.
    _needs_sampled_order = True

    def __init__(self, runtime: "Runtime") -> None:
        self._runtime = runtime

    def on_learn_start(self, policy: str, batch: Any, metrics: Any) -> None:
        runtime = self._runtime
        if runtime.hooks.any("on_learn_on_batch"):
            labels = concat_samples([each[policy] for each in metrics._attachments.get(LABELS, ()) if policy in each])
            editable = EditableBatch(batch, labels, with_action_prob=not runtime.translated.stack.pinned)
            own = runtime.learner_extras[policy] = {"custom_metrics": {}}
            values = {"policy": runtime._view(policy), "train_batch": editable.batch}
            runtime.hooks.fire("on_learn_on_batch", values | {"result": own["custom_metrics"]})
            editable.commit()
        runtime.apply_live_settings(policy)

    def on_worker_restarted(self, worker_index: int, error: str) -> None:
        self._runtime.announce_restart(self._runtime.workers, worker_index, error)


class _EvaluationMetrics(dict[str, Any]):
    """Until RLlib 2.9, `on_evaluate_end` found these one level down, under "evaluation"."""

    def __missing__(self, key: str) -> Any:
        if key != "evaluation":
            raise KeyError(key)
        return self


class Runtime:
    """Samples, learns and evaluates. The algorithm adds RLlib's public interface."""

    def __init__(
        self, algorithm: Any, config: AlgorithmConfig, logdir: Path, stack: Stack | None = None, no_env: str = ""
    ) -> None:
        os.environ.update({name: str(value) for name, value in config.extra_python_environs_for_driver.items()})
        self._algorithm, self._logdir = algorithm, logdir
        # Why this algorithm cannot sample, if it came from a checkpoint whose code is missing.
        self._cannot_sample = no_env
        self._built_with = {name: config[name] for name in REFUSED_WHEN_CHANGED}
        self.callbacks = make_callbacks(config)
        stack = stack or choose_stack(config, hook_hints(self.callbacks))
        check_hooks(self.callbacks, stack)
        self.translated = translate(config, stack, logdir, no_env)
        self._translated_evaluation = self._translate_evaluation() if config.evaluation_interval else None
        self.metrics = MetricsLogger()
        self._reporter = Reporter(self.translated, self.metrics)
        self.learner_extras: dict[str, dict[str, Any]] = {}
        self._live_settings: dict[str, LiveSettings] = {}
        self._evaluation: RunnerGroup | None = None
        with contextlib.ExitStack() as cleanup:
            self._sender = None
            if config.num_env_runners or config.evaluation_num_env_runners:
                self._sender = Sender(self.callbacks)
                cleanup.callback(self._sender.mirror.release)
            self.hooks = Hooks(self.callbacks, stack)
            self._start_training(cleanup)
            cleanup.callback(lambda: self._evaluation.stop() if self._evaluation else None)
            if config.evaluation_interval or config.evaluation_num_env_runners:
                self.evaluation_workers(start=True)
            self._cleanup = cleanup.pop_all()

    def _start_training(self, cleanup: contextlib.ExitStack) -> None:
        translated = self.translated
        bridge = HookAdapter.for_workers(translated, self.hooks, self._team, self.callbacks)
        names = (f"rollscope-{number}" if number > 1 else "rollscope" for number in itertools.count(1))
        run_dir = next(self._logdir / name for name in names if not (self._logdir / name).exists())
        # The worker in this process asks for the team while the trainer is still starting.
        self.trainer = Trainer.__new__(Trainer)
        self.trainer._has_own_generators = False
        Trainer.__init__(self.trainer, translated.core.replace(run_dir=run_dir, callbacks=[bridge, _TrainerSide(self)]))
        cleanup.callback(self.trainer.close)
        self.workers = RunnerGroup(
            translated, bridge, self.trainer._engine.group, self._team(), self.callbacks, self._sender
        )
        cleanup.callback(self.workers.local_worker().stop)

    def _team(self) -> PolicyStore:
        return self.trainer._engine.team

    def _translate_evaluation(self) -> TranslatedConfig:
        config = self.translated.config.get_evaluation_config_object()
        if config.evaluation_duration != "auto" and not isinstance(config.evaluation_duration, int | float):
            raise ConfigError(
                f"evaluation_duration should be a number or 'auto'; it is {config.evaluation_duration!r}."
            )
        if not config._first_format:
            unsupported_settings.check_evaluation(config, self.translated.config)
        config.freeze()
        return translate(
            config, self.translated.stack, self._logdir, "" if config.env else "There is no env to evaluate in."
        )

    def evaluation_workers(self, *, start: bool) -> RunnerGroup | None:
        """Return the evaluation group. Its envs are made once, and kept between rounds."""
        if self._evaluation is None and start:
            translated = self._translated_evaluation or self._translate_evaluation()
            same = translated.config.callbacks_class == self.translated.config.callbacks_class
            callbacks = self.callbacks if same else make_callbacks(translated.config)
            # With remote workers, episode hooks must not run on the objects whose changes are sent to them.
            shared = callbacks if not (same and self.translated.config.num_env_runners) else None
            bridge = HookAdapter.for_workers(translated, Hooks(callbacks, translated.stack), self._team, shared)
            core = WorkerGroup(translated.core, [bridge], self._team())
            try:
                core.start()
                self._evaluation = RunnerGroup(
                    translated, bridge, core, self._team(), callbacks, self._sender if same else None
                )
            except BaseException:
                core.close()
                raise
        return self._evaluation

    def fire(self, event: str, **values: Any) -> None:
        """Run one of the algorithm's own hooks."""
        shared = {"algorithm": self._algorithm, "trainer": self._algorithm, "metrics_logger": self.metrics}
        self.hooks.fire(event, shared | values)

    def announce_restart(self, group: RunnerGroup, index: int, error: str) -> None:
        """Tell the user, and the callbacks of both eras, that a worker or one of its envs was rebuilt."""
        warn(f"Worker {index} failed, and goes on with new envs: {error}")
        evaluation = group is not self.workers
        self.fire("on_workers_recreated", worker_set=group, worker_ids=[index], is_evaluation=evaluation)
        self.fire(
            "on_env_runners_recreated", env_runner_group=group, env_runner_indices=[index], is_evaluation=evaluation
        )

    def _view(self, name: str) -> Any:
        return self.workers.local_worker().policy_map[name]

    def apply_live_settings(self, name: str) -> None:
        """Set a policy's rates for the update that is about to run."""
        self._view(name)._refuse_frozen_layers()
        if name not in self._live_settings:
            learner: Any = self._team().learners[name]
            settings = self.translated.policy_configs[name].config.to_dict()
            self._live_settings[name] = LiveSettings(self._view(name), learner, settings, self.translated.stack)
        # The old stack reads its schedules at the agent steps before the batch, and the new one as the core does.
        self._live_settings[name].before_update(
            None if self.translated.stack.new else self.trainer._engine.counters.agent_steps
        )

    def _require_code(self) -> None:
        if self._cannot_sample:
            raise ConfigError(self._cannot_sample)

    def train(self) -> dict[str, Any]:
        """Update until the iteration's minimum time and steps are met, and return the result so far."""
        self._require_code()
        self.translated.check_fixed_policies()
        for name, value in self._built_with.items():
            if self.translated.config[name] != value:
                refuse_change(name)
        config, started, first = self.translated.config, time.perf_counter(), self.trainer.env_steps
        least = max(config.min_sample_timesteps_per_iteration or 0, config.min_train_timesteps_per_iteration or 0, 1)
        updates: list[Result] = []
        while self.trainer.env_steps - first < least or time.perf_counter() - started < (
            config.min_time_s_per_iteration or 0
        ):
            self._team().paused = {name for name in self.translated.policy_configs if not self.translated.trains(name)}
            self.workers._share_state()
            updates.append(self.trainer.train())
            self.share_timestep()
        for harvest in (each for update in updates for each in update.attachments[RUNNER_METRICS] if self._sender):
            self._sender.mirror.changed_by_workers |= harvest.changed_attributes  # type: ignore[union-attr]
        for name, live_settings in self._live_settings.items():
            live_settings.after_update(updates[-1], name)
        extras, self.learner_extras = self.learner_extras, {}
        for name, policy in self._team().policies.items():
            if model := getattr(getattr(policy.network, "module", None), "model", None):
                extras.setdefault(name, {})["model"] = model.metrics()
        return self._reporter.training(updates, extras)

    def share_timestep(self) -> None:
        """Tell the workers and the algorithm's policies how many env steps have been trained on."""
        local = self.workers.local_worker()
        self.workers._bridge.timestep = local.global_vars["timestep"] = self.trainer.env_steps
        for policy in local.policy_map.values():
            policy.global_timestep = self.trainer.env_steps

    def logged(self, result: dict[str, Any]) -> dict[str, Any]:
        """Add what was logged through `metrics_logger` to a result, and end the iteration for those keys."""
        self.metrics._built_in = result
        return merge_into(result, self.metrics.compile())

    def evaluate(self) -> dict[str, Any]:
        """Run one round, with its hooks."""
        self._require_code()
        group, config = self.evaluation_workers(start=True), self.translated.config
        assert group is not None
        group._set_everywhere(self.workers.local_worker()._fixed_weights())
        self.fire("on_evaluate_start")
        own = None
        if config.custom_evaluation_function:
            own = self._call_function(config.custom_evaluation_function, group)
        elif config.evaluation_duration == "auto":
            group._play(DEFAULTS["evaluation_duration"], "episodes")
        else:
            group._play(int(config.evaluation_duration), config.evaluation_duration_unit)
        result = self._reporter.evaluation(group._harvest(), own)
        while group._core.faults:
            fault = group._core.faults.pop(0)
            self.announce_restart(group, fault.worker_index, fault.error)
        self.fire("on_evaluate_end", evaluation_metrics=(shown := _EvaluationMetrics(result)))
        return dict(shown)

    def _call_function(self, function: Any, group: RunnerGroup) -> Mapping[str, Any]:
        named = parameters(function).values()
        count = 2 if any(each.kind is each.VAR_POSITIONAL for each in named) else len(named)
        with self.metrics._keeping("evaluation"):
            answer = function(*(self._algorithm, group)[:count])
        own = answer[0] if isinstance(answer, tuple) and len(answer) == 3 else answer
        if not isinstance(own, Mapping | None):
            raise ConfigError(
                f"The custom evaluation function returned {brief(answer)}. "
                "It should return a dict, or (dict, env_steps, agent_steps)."
            )
        return stats_in(own or {})

    def close(self) -> None:
        """Close the envs and end the workers. It is safe to call twice."""
        self._cleanup.close()
