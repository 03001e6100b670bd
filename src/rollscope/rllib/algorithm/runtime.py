"""The running parts behind an `Algorithm`: the core's training run, the groups of workers, and the user's callbacks."""

import contextlib
import functools
import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from rollscope.callbacks.base import Callback
from rollscope.callbacks.transitions import Transitions
from rollscope.errors import ConfigError, brief
from rollscope.learners.ppo.learner import PPO
from rollscope.metrics.hook_metrics import HookMetrics
from rollscope.metrics.results import Result
from rollscope.policy_store import PolicyStore
from rollscope.rllib.algorithm.learner_link import LearnerLink
from rollscope.rllib.algorithm.live_settings import LiveSettings, refuse_frozen_layers
from rollscope.rllib.algorithm.results import Reporter
from rollscope.rllib.config import unsupported_settings
from rollscope.rllib.config.algorithm_config import AlgorithmConfig, refuse_change
from rollscope.rllib.config.keys import DEFAULTS, FIRST_FORMAT, REFUSED_WHEN_CHANGED
from rollscope.rllib.config.stack_choice import choose_stack
from rollscope.rllib.config.translation import TranslatedConfig, translate
from rollscope.rllib.data.api_stack import Stack
from rollscope.rllib.data.metrics_logger import MetricsLogger, MetricStore, stats_in
from rollscope.rllib.data.sample_batch import EditableBatch, SampleBatch, concat_samples
from rollscope.rllib.data.unsupported import warn
from rollscope.rllib.runners.callback_sync import Sender
from rollscope.rllib.runners.callbacks import make_callbacks
from rollscope.rllib.runners.dispatch import Hooks, check_hooks, hook_hints
from rollscope.rllib.runners.env_runner_group import EnvRunnerGroup
from rollscope.rllib.runners.episode_metrics import merge_into
from rollscope.rllib.runners.group import RunnerGroup
from rollscope.rllib.runners.lost_mapping import LostMapping
from rollscope.rllib.runners.runner import PolicyList, Runner
from rollscope.rllib.runners.worker_adapter import LABELS, RUNNER_METRICS, WorkerAdapter
from rollscope.training.run import RunOptions, TrainingRun
from rollscope.utils.imports import parameters
from rollscope.workers.group import WorkerGroup


class Workers(NamedTuple):
    """A group of runners, and the object through which programs see it."""

    group: RunnerGroup
    view: EnvRunnerGroup


class _TrainerSide(Callback):
    """Passes on the core's events that happen in the middle of an iteration."""

    def __init__(self, runtime: "Runtime") -> None:
        self._runtime = runtime

    def on_learn_start(self, policy: str, batch: Transitions, metrics: HookMetrics) -> None:
        if self._runtime.hooks.any("on_learn_on_batch"):
            fragments = metrics.collector.attachments.get(LABELS, ())
            labels = concat_samples([fragment[policy] for fragment in fragments if policy in fragment])
            self._runtime.show_train_batch(policy, batch, labels)
        self._runtime.apply_live_settings(policy)

    def on_worker_restarted(self, worker_index: int, error: str) -> None:
        self._runtime.announce_restart(self._runtime.training, worker_index, error)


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
        """Start the trainer and the workers.

        Args:
            algorithm: What hooks get as `algorithm`.
            config: Its frozen config.
            logdir: Its log folder.
            stack: The API stack that a checkpoint names, or None to tell it from the program.
            no_env: Why the algorithm cannot sample, if it came from a checkpoint whose code is missing.
        """
        os.environ.update({name: str(value) for name, value in config.extra_python_environs_for_driver.items()})
        self._algorithm = algorithm
        self._logdir = logdir
        self._cannot_sample = no_env
        self._built_with = {name: config[name] for name in REFUSED_WHEN_CHANGED}
        self.callbacks = make_callbacks(config)
        stack = stack or choose_stack(config, hook_hints(self.callbacks))
        check_hooks(self.callbacks, stack)
        self.translated = translate(config, stack, logdir, no_env)
        self._translated_evaluation = self._translate_evaluation() if config.evaluation_interval else None

        self._policy_store = PolicyStore(self.translated.core)
        self._metric_store = MetricStore()
        self.metrics = MetricsLogger(store=self._metric_store)
        self.reporter = Reporter(self.translated, self._metric_store)
        # By policy: what `on_learn_on_batch` has added to this iteration's result.
        self._learner_extras: dict[str, dict[str, Any]] = {}
        self._live_settings: dict[str, LiveSettings] = {}
        self._sender: Sender | None = None
        self.evaluation: Workers | None = None
        """The workers that evaluate. Their envs are made once, and kept between rounds."""

        with contextlib.ExitStack() as cleanup:
            if config.num_env_runners or config.evaluation_num_env_runners:
                self._sender = Sender(self.callbacks)
                cleanup.callback(self._sender.release)
            self.hooks = Hooks(self.callbacks, stack)
            self._start_training(cleanup)
            self.learner_link = LearnerLink(self.local_runner, self._policy_store)
            cleanup.callback(self._stop_evaluation)
            if config.evaluation_interval or config.evaluation_num_env_runners:
                self.evaluation = self._start_evaluation()
            self._cleanup = cleanup.pop_all()
        self.first_league_settings = self._league_settings()
        """Those that the algorithm was built with. One that came from a league's checkpoint is taken out."""

    def _league_settings(self) -> dict[str, Any]:
        return {
            "policy_mapping_fn": self.local_runner.mapping_in_force(),
            "policies_to_train": self.translated.config.policies_to_train,
        }

    def replaced_settings(self) -> dict[str, Any]:
        """Return the mapping and the choice of policies to train, as far as the run has replaced its config's."""
        first = self.first_league_settings
        return {
            name: value for name, value in self._league_settings().items() if name not in first or value != first[name]
        }

    @property
    def local_runner(self) -> Runner:
        """The training runner in this process."""
        return self.training.group.local

    def _start_training(self, cleanup: contextlib.ExitStack) -> None:
        adapter = WorkerAdapter(self.translated, self.hooks, self._policy_store, self.callbacks)
        core_callbacks = [adapter, _TrainerSide(self)]
        core_config = self.translated.core.replace(run_dir=_unused_run_dir(self._logdir), callbacks=core_callbacks)
        options = RunOptions(
            policy_store=self._policy_store,
            share_global_generators=True,
            # The labels of the rows come fragment by fragment.
            batches_in_sampled_order=True,
        )
        self.run = TrainingRun(core_config, options)
        self.run.start()
        cleanup.callback(self.run.close)

        group = RunnerGroup(
            self.translated, adapter, self.run.workers, self._policy_store, self.callbacks, self._sender
        )
        self.training = Workers(group, EnvRunnerGroup(group))
        cleanup.callback(group.local.close_spare_env)

    def _translate_evaluation(self) -> TranslatedConfig:
        config = self.translated.config.get_evaluation_config_object()
        duration = config.evaluation_duration
        if duration != "auto" and not isinstance(duration, int | float):
            raise ConfigError(f"evaluation_duration should be a number or 'auto'; it is {duration!r}.")
        if not config[FIRST_FORMAT]:
            unsupported_settings.check_evaluation(config, self.translated.config)
        config.freeze()
        no_env = "" if config.env else "There is no env to evaluate in."
        return translate(config, self.translated.stack, self._logdir, no_env)

    def _start_evaluation(self) -> Workers:
        translated = self._translated_evaluation or self._translate_evaluation()
        shares_callbacks = translated.config.callbacks_class == self.translated.config.callbacks_class
        callbacks = self.callbacks if shares_callbacks else make_callbacks(translated.config)
        sender = self._sender if shares_callbacks else None
        # With remote workers, episode hooks must not run on the objects whose changes are sent to them.
        needs_own_callbacks = shares_callbacks and self.translated.config.num_env_runners
        hooks = Hooks(callbacks, translated.stack)
        adapter = WorkerAdapter(translated, hooks, self._policy_store, None if needs_own_callbacks else callbacks)
        core_workers = WorkerGroup(translated.core, [adapter], self._policy_store)
        try:
            core_workers.start()
            group = RunnerGroup(translated, adapter, core_workers, self._policy_store, callbacks, sender)
        except BaseException:
            core_workers.close()
            raise
        return Workers(group, EnvRunnerGroup(group))

    def _stop_evaluation(self) -> None:
        if self.evaluation is not None:
            self.evaluation.group.stop()

    def change_policies(self, changed: TranslatedConfig) -> None:
        """Take over a config that has a policy more or less than the running one. If that fails, nothing changes."""
        store = self._policy_store
        before = PolicyList.of(self.translated)._replace(configs=dict(self.translated.policy_configs))
        changes_before = store.changes
        try:
            for name in before.configs.keys() - changed.policy_configs.keys():
                store.remove(name)
                self._live_settings.pop(name, None)
            for name in changed.policy_configs:
                if name not in before.configs:
                    store.add_spec(name, changed.core.policies[name])
            self._share_policies(PolicyList.of(changed))
        except Exception:
            store.change_to(changes_before)
            self._share_policies(before)
            raise
        self.learner_link.follow_policies()

    def _share_policies(self, policies: PolicyList) -> None:
        self._translated_evaluation = None
        for workers in (self.training, self.evaluation):
            if workers is not None:
                workers.group.take_policies(policies)

    def fire(self, event: str, **arguments: Any) -> None:
        """Run one of the algorithm's own hooks."""
        shared = {"algorithm": self._algorithm, "trainer": self._algorithm, "metrics_logger": self.metrics}
        self.hooks.fire(event, shared | arguments)

    def announce_restart(self, workers: Workers, index: int, error: str) -> None:
        """Tell the user, and the callbacks of both eras, that a worker or one of its envs was rebuilt."""
        warn(f"Worker {index} failed, and goes on with new envs: {error}")
        is_evaluation = workers is not self.training
        self.fire("on_workers_recreated", worker_set=workers.view, worker_ids=[index], is_evaluation=is_evaluation)
        self.fire(
            "on_env_runners_recreated",
            env_runner_group=workers.view,
            env_runner_indices=[index],
            is_evaluation=is_evaluation,
        )

    def show_train_batch(self, policy_id: str, batch: Transitions, labels: SampleBatch) -> None:
        """Run `on_learn_on_batch`, and write its edits into the batch."""
        editable = EditableBatch(batch, labels, with_action_prob=not self.translated.stack.pinned)
        custom_metrics: dict[str, Any] = {}
        self._learner_extras[policy_id] = {"custom_metrics": custom_metrics}
        policy = self.local_runner.view.policy_map[policy_id]
        arguments = {"policy": policy, "train_batch": editable.batch, "result": custom_metrics}
        self.hooks.fire("on_learn_on_batch", arguments)
        editable.commit()

    def apply_live_settings(self, policy_id: str) -> None:
        """Set a policy's rates for the update that is about to run."""
        policy = self.local_runner.shown_policy(policy_id)
        stack = self.translated.stack
        refuse_frozen_layers(policy.view)
        self.learner_link.follow_policies()
        learner = self._policy_store.learners[policy_id]
        if not isinstance(learner, PPO):
            if "cur_lr" in vars(policy.view):
                learner.config = learner.config.replace(lr=vars(policy.view).pop("cur_lr"))  # type: ignore[attr-defined]
            return
        if policy_id not in self._live_settings:
            settings = self.translated.policy_configs[policy_id].config.to_dict()
            self._live_settings[policy_id] = LiveSettings(policy, learner, settings, stack)
        # The old stack reads its schedules at the agent steps before the batch, and the new one as the core does.
        agent_steps = None if stack.new else self.run.counters.agent_steps
        self._live_settings[policy_id].before_update(agent_steps)

    def _require_code(self) -> None:
        if self._cannot_sample:
            raise ConfigError(self._cannot_sample)

    def _mapping_to_play_with(self) -> Any:
        mapping = self.local_runner.mapping_in_force()
        if isinstance(mapping, LostMapping):
            mapping.refuse()
        return mapping

    def _replace_lost_mapping(self, evaluation: RunnerGroup) -> None:
        """Give evaluation the mapping that the program has set for training, if a restore has left it with none."""
        if isinstance(evaluation.local.mapping_in_force(), LostMapping):
            mapping = self._mapping_to_play_with()
            evaluation.call_everywhere(functools.partial(Runner.set_mapping, policy_mapping_fn=mapping))

    def train(self) -> dict[str, Any]:
        """Run one iteration's updates, and return its result so far."""
        self._require_code()
        self._mapping_to_play_with()
        self.translated.check_fixed_policies()
        for name, value in self._built_with.items():
            if self.translated.config[name] != value:
                refuse_change(name)

        updates = self._run_updates()
        if self._sender:
            for update in updates:
                for runner_metrics in update.attachments[RUNNER_METRICS]:
                    self._sender.note_changed_by_workers(runner_metrics.changed_attributes)
        for policy_id, live_settings in self._live_settings.items():
            live_settings.after_update(updates[-1], policy_id)
        result = self.reporter.training(updates, self._take_learner_extras())
        if "learners" in result:
            merge_into(result["learners"], self.learner_link.results())
        return result

    def _run_updates(self) -> list[Result]:
        """Sample and learn until the iteration's minimum time and steps are met. Returns each update's result."""
        translated = self.translated
        config = translated.config
        min_steps = max(
            config.min_sample_timesteps_per_iteration or 0, config.min_train_timesteps_per_iteration or 0, 1
        )
        last_step = self.run.counters.env_steps + min_steps
        deadline = time.perf_counter() + (config.min_time_s_per_iteration or 0)
        updates = []
        while self.run.counters.env_steps < last_step or time.perf_counter() < deadline:
            not_training = {name for name in translated.policy_configs if not translated.trains(name)}
            self._policy_store.not_training = not_training
            self.training.group.share_callback_state()
            self.learner_link.before_update(self.run.counters.env_steps)
            updates.append(self.run.train())
            self.learner_link.after_update(self.run.counters.env_steps, updates[-1])
            self.share_timestep()
        return updates

    def _take_learner_extras(self) -> dict[str, dict[str, Any]]:
        """Return what hooks and custom models add to each policy's learner results."""
        extras = self._learner_extras
        self._learner_extras = {}
        for policy_id, policy in self._policy_store.policies.items():
            # Only a policy with a module can have a custom model, and the others must not import torch.
            if policy.config.module is None:
                continue
            from rollscope.rllib.models.torch_adapter import custom_model_of

            model = custom_model_of(policy)
            if model is not None:
                extras.setdefault(policy_id, {})["model"] = model.metrics()
        return extras

    def share_timestep(self) -> None:
        """Tell the workers and the algorithm's policies how many env steps have been trained on."""
        env_steps = self.run.counters.env_steps
        self.training.group.adapter.trained_env_steps = env_steps
        env_runner = self.local_runner.view
        env_runner.global_vars["timestep"] = env_steps
        for policy in env_runner.policy_map.values():
            policy.global_timestep = env_steps

    def add_logged_metrics(self, result: dict[str, Any]) -> None:
        """Add what was logged through `metrics_logger` to a result, and end the iteration for those keys."""
        self._metric_store.built_in = result
        merge_into(result, self.metrics.compile())

    def evaluate(self) -> dict[str, Any]:
        """Run one round of evaluation, with its hooks."""
        self._require_code()
        if self.evaluation is None:
            self.evaluation = self._start_evaluation()
        workers = self.evaluation
        self._replace_lost_mapping(workers.group)
        group = workers.group
        fixed_weights = self.local_runner.fixed_weights()
        if fixed_weights:
            group.call_everywhere(functools.partial(Runner.set_known_weights, weights=fixed_weights))
        self.fire("on_evaluate_start")

        config = self.translated.config
        custom_result = None
        if config.custom_evaluation_function:
            custom_result = self._call_custom_function(config.custom_evaluation_function, workers.view)
        elif config.evaluation_duration == "auto":
            group.play(DEFAULTS["evaluation_duration"], "episodes")
        else:
            group.play(int(config.evaluation_duration), config.evaluation_duration_unit)
        result = _EvaluationMetrics(self.reporter.evaluation(group.take_metrics(), custom_result))

        while group.workers.faults:
            fault = group.workers.faults.pop(0)
            self.announce_restart(workers, fault.worker_index, fault.error)
        self.fire("on_evaluate_end", evaluation_metrics=result)
        return dict(result)

    def _call_custom_function(self, function: Callable[..., Any], workers: EnvRunnerGroup) -> Mapping[str, Any]:
        """Call a program's evaluation function with as many arguments as it takes, and return its metrics."""
        arguments = [self._algorithm, workers]
        named = parameters(function).values()
        if not any(parameter.kind is parameter.VAR_POSITIONAL for parameter in named):
            arguments = arguments[: len(named)]
        with self._metric_store.keeping("evaluation"):
            answer = function(*arguments)
        metrics = answer[0] if isinstance(answer, tuple) and len(answer) == 3 else answer
        if not isinstance(metrics, Mapping | None):
            raise ConfigError(
                f"The custom evaluation function returned {brief(answer)}. "
                "It should return a dict, or (dict, env_steps, agent_steps)."
            )
        return stats_in(metrics or {})

    def close(self) -> None:
        """Close the envs and end the workers. It is safe to call twice."""
        self._cleanup.close()


def _unused_run_dir(logdir: Path) -> Path:
    """Return a place for the core's run folder. Several algorithms may share a log folder."""
    run_dir = logdir / "rollscope"
    number = 1
    while run_dir.exists():
        number += 1
        run_dir = logdir / f"rollscope-{number}"
    return run_dir
