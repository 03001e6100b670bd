"""`Algorithm` and its subclasses: RLlib's interface to training, evaluating, acting and saving."""

import functools
import io
import os
import platform
import shutil
import sys
import tempfile
import time
import zipfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np

from rollscope.errors import CheckpointError, ConfigError, brief, listing
from rollscope.policies.network import NetworkPolicy
from rollscope.rllib.algorithm import checkpoints, fixed_weights, loading, log_files, policy_changes
from rollscope.rllib.algorithm.export_methods import ExportMethods
from rollscope.rllib.algorithm.learners import LearnerGroup
from rollscope.rllib.algorithm.policy_methods import PolicyMethods
from rollscope.rllib.algorithm.resources import resources_for
from rollscope.rllib.algorithm.result_log import ResultLog
from rollscope.rllib.algorithm.runtime import Runtime
from rollscope.rllib.config.algorithm_config import AlgorithmConfig, PPOConfig, take_dict_config
from rollscope.rllib.config.keys import ALGORITHM, FIRST_FORMAT
from rollscope.rllib.config.off_policy_configs import DQNConfig, SACConfig, config_class_for
from rollscope.rllib.config.translation import PolicyConfig
from rollscope.rllib.data import overrides
from rollscope.rllib.data.actions import flat_actions
from rollscope.rllib.data.api_stack import Stack
from rollscope.rllib.data.constants import DEFAULT_POLICY_ID
from rollscope.rllib.data.space_utils import clip_action
from rollscope.rllib.data.unsupported import is_ours, refuse
from rollscope.rllib.models.learned_policy import LearnedPolicy
from rollscope.rllib.models.policy_modules import module_of
from rollscope.rllib.models.rl_module import RLModule
from rollscope.rllib.runners.env_runner import EnvRunner
from rollscope.rllib.runners.env_runner_group import EnvRunnerGroup
from rollscope.rllib.runners.fixed_policy import FixedPolicy
from rollscope.rllib.runners.runner import Runner
from rollscope.storage.checkpoints import Checkpoint
from rollscope.storage.files import safe_name

_DATE_FORMAT = "%Y-%m-%d_%H-%M-%S"
_AlgorithmT = TypeVar("_AlgorithmT", bound="Algorithm")


def as_config(config: Any, default: AlgorithmConfig) -> AlgorithmConfig:
    """Return an algorithm's own copy of a config object or a dict. `default` is its `get_default_config()`."""
    if isinstance(config, AlgorithmConfig):
        has_own_class = isinstance(default, AlgorithmConfig) and not is_ours(type(default))
        if not has_own_class or isinstance(config, type(default)):
            return config.copy(copy_frozen=False)
        # An algorithm whose default config is of the program's own class gets that class, with its overrides.
        config = config.to_dict()
    if not isinstance(config, Mapping | None):
        raise ConfigError(f"config should be a PPOConfig or a dict, but is {brief(config)}.")
    if isinstance(default, AlgorithmConfig):
        base = default.copy(copy_frozen=False)
    else:
        base = config_class_for(default).from_dict(default)
    return take_dict_config(base, config or {})


def _new_logdir(algorithm: str, env: Any) -> str:
    """Make a log folder where RLlib would, and return it."""
    root = Path("~/ray_results").expanduser()
    root.mkdir(parents=True, exist_ok=True)
    env_name = safe_name(getattr(env, "__name__", env))
    return tempfile.mkdtemp(prefix=f"{algorithm}_{env_name}_{time.strftime(_DATE_FORMAT)}", dir=root)


class Algorithm(PolicyMethods, ExportMethods):
    """An algorithm on rollscope's core. It needs no Ray; `rollscope.rllib.as_trainable` hands it to Tune."""

    # Tune's trainable, if this runs as a trial.
    _trial: Any = None
    # From a checkpoint: its API stack, and why it cannot sample if code is missing.
    _stack: Stack | None = None
    _no_env = ""
    # True while `from_checkpoint` loads it. Its config then holds the saved settings, with the caller's changes.
    _is_built_from_checkpoint = False

    def __init__(self, config: Any = None, env: Any = None, logger_creator: Any = None) -> None:
        """Build the algorithm, with its envs, policies and workers.

        Args:
            config: A `PPOConfig`, or a dict of settings.
            env: Replaces the config's `env`.
            logger_creator: A function of the config's dict that returns a logger. Its `logdir` is the log folder.
        """
        overrides.check_algorithm(self, under_tune=self._trial is not None)
        self.config = as_config(config, self.get_default_config())
        if env is not None:
            self.config.env = env
        if overrides.is_overridden(self.config, "validate") and not self._no_env:
            self.config.validate()
        self._logger: Any = None
        if self._trial:
            self._folder = Path(self._trial.logdir).expanduser().resolve()
        else:
            self._make_folder_and_logger(logger_creator or self.config.logger_creator)
        self._iteration = 0
        self._time_total = 0.0
        self._iteration_at_restore = 0
        self._time_at_restore = 0.0
        self._last_result: dict[str, Any] = {}
        self.evaluation_metrics: dict[str, Any] = {}
        self._counters: defaultdict[str, Any] = defaultdict(int)
        self.setup(self.config)

    def _make_folder_and_logger(self, logger_creator: Any) -> None:
        """Choose the log folder of an algorithm that is no trial, and make the program's logger if it has one."""
        if logger_creator:
            self._logger = logger_creator(self.config.to_dict())
        logger_config = self.config.logger_config or {}
        logdir = getattr(self._logger, "logdir", None) or logger_config.get("logdir")
        logdir = logdir or _new_logdir(self.config.get(ALGORITHM, "ppo").upper(), self.config.env)
        self._folder = Path(logdir).expanduser().resolve()
        logger_class = logger_config.get("type")
        if not self._logger and callable(logger_class):
            self._folder.mkdir(parents=True, exist_ok=True)
            self._logger = logger_class(self.config.to_dict(), str(self._folder))

    def setup(self, config: AlgorithmConfig) -> None:
        """Make the envs, the policies and the workers."""
        self.config.freeze()
        self._settings = self.config.to_dict()
        runtime = Runtime(self, self.config, self._folder, self._stack, self._no_env)
        self._runtime = runtime
        self.metrics = runtime.metrics
        self._log = ResultLog(self._folder, runtime.run.writer, writes_numbers=self._trial is None)
        try:
            if not self._stack:
                self._load_first_weights(runtime.translated.policy_configs)
            if self._trial is None:
                log_files.write_params(self._folder, self._settings)
            else:
                # Tune saves a trial when it ends, which would be a late time to refuse these.
                fixed_weights.encode(self._runtime.local_runner.fixed_states(), {})
            runtime.fire("on_algorithm_init")
            runtime.fire("on_trainer_init")
        except BaseException:
            self.cleanup()
            raise

    def _load_first_weights(self, policy_configs: Mapping[str, PolicyConfig]) -> None:
        for module_id, policy_config in policy_configs.items():
            if policy_config.load_state_path:
                with checkpoints.opened(policy_config.load_state_path) as stored:
                    saved = Checkpoint(stored.files)
                    self._load_module(module_id, saved, saved.pick(stored.policy))

    @classmethod
    def get_default_config(cls) -> AlgorithmConfig:
        """Return PPO's defaults."""
        return PPOConfig(cls)

    @classmethod
    def default_resource_request(cls, config: Any) -> Any:
        """Return what one trial asks of Ray."""
        return resources_for(as_config(config, cls.get_default_config()))

    iteration = training_iteration = property(lambda self: self._iteration, doc="How many iterations have finished.")
    logdir = property(lambda self: str(self._folder), doc="The folder of the logs, images and videos.")
    _logdir = logdir
    _episode_history = property(lambda self: self._runtime.reporter.recent_episodes)
    trial_id = property(lambda self: self._trial.trial_id if self._trial else "default")
    trial_name = property(lambda self: self._trial.trial_name if self._trial else "default")

    @property
    def _timesteps_total(self) -> int:
        return self._runtime.run.counters.env_steps

    @property
    def env_runner_group(self) -> EnvRunnerGroup:
        """The workers that sample for training."""
        return self._runtime.training.view

    @property
    def eval_env_runner_group(self) -> EnvRunnerGroup | None:
        """The workers that evaluate, or None if there are none yet."""
        workers = self._runtime.evaluation
        return None if workers is None else workers.view

    @property
    def env_runner(self) -> EnvRunner:
        """The training worker in this process."""
        return self.env_runner_group.local_worker()

    workers = env_runner_group
    evaluation_workers = eval_env_runner_group
    eval_env_runner = property(lambda self: self.evaluation_workers and self.evaluation_workers.local_worker())
    callbacks = property(lambda self: self.env_runner.callbacks, doc="The callback object, or a list of several.")
    env_creator = property(lambda self: self._runtime.translated.maker.create, doc="Makes an env from an `env_config`.")
    evaluation_config = property(lambda self: self.config.get_evaluation_config_object())
    learner_group = property(lambda self: LearnerGroup(self, lambda: self._runtime.learner_link.learner))

    def get_config(self) -> AlgorithmConfig:
        """Return the config."""
        return self.config

    def train(self) -> dict[str, Any]:
        """Run one iteration, and return its result once `on_train_result` has seen it."""
        started = time.time()
        result = self.step()
        seconds = time.time() - started
        self._iteration += 1
        self._time_total += seconds
        result |= {
            "training_iteration": self._iteration,
            "time_this_iter_s": seconds,
            "time_total_s": self._time_total,
            "trial_id": self.trial_id,
            "date": time.strftime(_DATE_FORMAT),
            "timestamp": int(time.time()),
            "pid": os.getpid(),
            "hostname": platform.node(),
            "config": self._settings,
            "iterations_since_restore": self._iteration - self._iteration_at_restore,
            "time_since_restore": self._time_total - self._time_at_restore,
        }
        result.setdefault("done", False)
        self.log_result(result)
        self._last_result = result
        return result

    def step(self) -> dict[str, Any]:
        """Sample, learn, and evaluate if that is due."""
        overrides.check_algorithm(self, under_tune=self._trial is not None)
        result = self._runtime.train()
        counters = self._runtime.run.counters
        self._counters.update(
            num_env_steps_sampled=counters.env_steps,
            num_env_steps_trained=counters.env_steps,
            num_agent_steps_sampled=counters.agent_steps,
            num_agent_steps_trained=counters.agent_steps,
        )
        interval = self.config.evaluation_interval
        if interval and (self._iteration + 1) % interval == 0:
            self.evaluation_metrics = self._scheduled_evaluation()
            result["evaluation"] = self.evaluation_metrics
        elif self.config.always_attach_evaluation_results and self.evaluation_metrics:
            result["evaluation"] = self.evaluation_metrics
        self._runtime.add_logged_metrics(result)
        if self.config.env_task_fn:
            self._set_tasks(result)
        return result

    def _scheduled_evaluation(self) -> dict[str, Any]:
        """Call `evaluate`, which a subclass may override, and return its result without the second level."""
        outer = dict(self.evaluate())
        stack = self._runtime.translated.stack
        inner = {} if stack.pinned else outer.pop("evaluation", {})
        # An override edits the level that its own release had.
        return inner | outer if stack.new else outer | inner

    def _set_tasks(self, result: dict[str, Any]) -> None:
        choose = self.config.env_task_fn

        def advance(env: Any, context: Any) -> None:
            task = choose(result, env, context)
            if task != env.get_task():
                env.set_task(task)

        self.workers.foreach_env_with_context(advance)

    def log_result(self, result: dict[str, Any]) -> None:
        """Run `on_train_result`, and write the logs."""
        self._runtime.fire("on_train_result", result=result)
        counters = self._runtime.run.counters
        self._log.write(result, counters.iteration, counters.env_steps)
        if self._logger is not None:
            self._logger.on_result(result)

    def evaluate(self, duration_fn: Any = None, **kwargs: Any) -> dict[str, Any]:
        """Evaluate now. Unless the program chose its API stack, the result also stands under "evaluation"."""
        if callable(duration_fn or kwargs.get("episodes_left_fn")):
            refuse("a function that tells evaluate when to stop", "Set evaluation_duration.")
        result = self._runtime.evaluate()
        self.evaluation_metrics = result
        return result if self._runtime.translated.stack.pinned else result | {"evaluation": result}

    _evaluate = evaluate

    def get_policy(self, policy_id: str = DEFAULT_POLICY_ID) -> Any:
        """Return a policy, or None if there is none with that id."""
        return self.env_runner.get_policy(policy_id)

    def get_module(self, module_id: str = DEFAULT_POLICY_ID) -> RLModule | None:
        """Return a policy's network as an RLModule, or None."""
        policies = self.env_runner.policy_map
        return module_of(policies, module_id) if module_id in policies else None

    def get_weights(self, policies: Sequence[str] | None = None) -> dict[str, Any]:
        """Return a copy of the weights of some or all policies, by id."""
        return self.env_runner.get_weights(policies)

    def set_weights(self, weights: Mapping[str, Any]) -> None:
        """Set weights by policy id. Workers get them before they sample again."""
        self.env_runner.set_weights(weights)

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Return the weights where the new stack keeps them. The rest of the state is in a checkpoint."""
        return {"learner_group": self.learner_group.get_state()}

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Set the weights in all or part of what `get_state` returned."""
        if others := state.keys() - {"learner_group"}:
            refuse(f"set_state with {listing(others)}", "It takes the weights under 'learner_group'; see restore.")
        self.learner_group.set_state(state["learner_group"])

    def compute_single_action(
        self,
        observation: Any = None,
        state: Any = None,
        *,
        policy_id: str = DEFAULT_POLICY_ID,
        full_fetch: bool = False,
        explore: bool | None = None,
        unsquash_action: bool | None = None,
        **others: Any,
    ) -> Any:
        """Return an action for `env.step`.

        Args:
            observation: One observation, as the env gives it. If it is None, `input_dict` must be given.
            state: A recurrent policy's state, which starts as `policy.get_initial_state()`.
            policy_id: Which policy to ask.
            full_fetch: Whether to return the next state and the extra outputs too.
            explore: Whether to sample. None leaves that to the config.
            unsquash_action: False to get a Box action in the network's units, and not within the env's bounds.
            **others: `prev_action`, `prev_reward`, `info`, `clip_action` or `input_dict`.

        Returns:
            The action. With `state` or `full_fetch`: the action, the next state and the extra outputs.

        Raises:
            ConfigError: If there is no such policy.
        """
        runner = self._runtime.local_runner
        policies = runner.view.policy_map
        if policy_id not in policies:
            raise ConfigError(f"There is no policy {policy_id!r}. Pass policy_id, one of: {listing(policies)}.")
        policy = policies[policy_id]
        if observation is None:
            given = others.pop("input_dict")
            observation = given["obs"]
            if state is None:
                state = [given[key] for key in given if str(key).startswith("state_in_")] or None
            others.setdefault("prev_action", given.get("prev_actions"))
            others.setdefault("prev_reward", given.get("prev_rewards"))
        if not isinstance(policy, LearnedPolicy):
            observation = runner.preprocessor(policy_id).transform(observation)
        action, next_state, extra = policy.compute_single_action(observation, state, explore=explore, **others)

        core = runner.core_policies[policy_id]
        is_in_env_units = isinstance(core, FixedPolicy) and not core.scales_actions
        is_unsquashed = self._runtime.translated.clips_actions and unsquash_action is not False
        if is_unsquashed and not is_in_env_units and not np.isscalar(action):
            action = core.actions.split(core.actions.to_sent(flat_actions(core, [action])))[0]
        elif others.get("clip_action"):
            action = clip_action(action, policy.action_space)

        if full_fetch or (state is not None and len(state)):
            return action, next_state, extra
        return action

    compute_action = compute_single_action

    def compute_actions(self, observations: Mapping[Any, Any], state: Any = None, **options: Any) -> Any:
        """Return an action for each agent's observation; with `state` or `full_fetch`, states and extras too."""
        states = state or {}
        answers = {
            agent: self.compute_single_action(observation, states.get(agent), **options)
            for agent, observation in observations.items()
        }
        if not (states or options.get("full_fetch")):
            return answers
        # From a triple for each agent to a triple of dicts by agent.
        return tuple({agent: answer[position] for agent, answer in answers.items()} for position in range(3))

    def save_to_path(self, path: str | os.PathLike[str] | None = None, **_: Any) -> str:
        """Write a checkpoint into a folder, replacing any that it holds, and return the folder."""
        folder = Path(path).expanduser().resolve() if path else self._folder / f"checkpoint_{self._iteration:06d}"
        state = {"iteration": self._iteration, "time_total_s": self._time_total, "metrics": self.metrics.get_state()}
        state["counters"] = dict(self._counters)
        fixed_states = self._runtime.local_runner.fixed_states()
        extras = checkpoints.Extras(type(self), state, fixed_states, self._runtime.replaced_settings())
        checkpoints.write(self._runtime.run, folder, self._runtime.translated, extras)
        return str(folder)

    def save_checkpoint(self, checkpoint_dir: str) -> Any:
        """Write a checkpoint for Tune."""
        return self.save_to_path(checkpoint_dir)

    def save(self, checkpoint_dir: str | os.PathLike[str] | None = None, **_: Any) -> checkpoints.Saved:
        """Write a checkpoint. What is returned is its path as text, and has it as `checkpoint` too.

        Until Ray 2.7 each save went into a numbered folder inside `checkpoint_dir`, and since then into that folder
        itself. A program that could be of either era gets both: the text names the first, and `checkpoint` the second.
        """
        stack = self._runtime.translated.stack
        given = Path(checkpoint_dir or self._folder).expanduser().resolve()
        is_recent = checkpoint_dir and (stack.new or stack.pinned)
        folder = given if is_recent else given / f"checkpoint_{self._iteration:06d}"
        folder.mkdir(parents=True, exist_ok=True)
        self.save_checkpoint(str(folder))
        saved = checkpoints.Saved(folder)
        if checkpoint_dir and not (is_recent or stack.early):
            checkpoints.copy(folder, given)
            folder = given
        checkpoint_class = getattr(sys.modules.get("ray.tune"), "Checkpoint", checkpoints.Checkpoint)
        saved.checkpoint = checkpoint_class.from_directory(str(folder))
        saved.metrics = self._last_result
        return saved

    def load_checkpoint(self, checkpoint_dir: Any) -> None:
        """Take over a checkpoint's weights, optimisers and counters."""
        with checkpoints.opened(checkpoint_dir) as stored:
            self._match_format(stored)
            self._match_policies(stored)
            self._runtime.run.load(stored.files)
            fixed = stored.fixed_states()
        state = stored.state
        self._iteration = state["iteration"]
        self._time_total = state["time_total_s"]
        self._iteration_at_restore = self._iteration
        self._time_at_restore = self._time_total
        self.metrics.set_state(state["metrics"])
        self._counters.update(state["counters"])
        if fixed:
            self._runtime.training.group.call_everywhere(functools.partial(Runner.set_fixed_states, states=fixed))
        self._runtime.share_timestep()
        self._runtime.fire("on_checkpoint_loaded")

    def _match_policies(self, stored: checkpoints.StoredCheckpoint) -> None:
        """Take over what a league has changed, unless this algorithm is being built from that very checkpoint."""
        if not self._is_built_from_checkpoint:
            policy_changes.follow_checkpoint(self._runtime, stored, type(self))
        for name in stored.described.get("replaced", ()):
            self._runtime.first_league_settings.pop(name, None)

    def _match_format(self, stored: checkpoints.StoredCheckpoint) -> None:
        """Start again if a checkpoint's format makes other networks of these settings than this algorithm has."""
        translated = self._runtime.translated
        if stored.is_first_format == translated.config[FIRST_FORMAT]:
            return
        config = self.config.copy(copy_frozen=False)
        config[FIRST_FORMAT] = stored.is_first_format
        if loading.builds_other_networks(config, translated, self._runtime.local_runner.core_policies, stored):
            self._runtime.close()
            self._log.close()
            self.config = config
            self._stack = translated.stack
            Algorithm.setup(self, config)

    def restore(self, checkpoint_path: Any) -> None:
        """Go on from a checkpoint, given as a path or as what `save` or Tune returned."""
        with checkpoints.opened(checkpoint_path) as stored:
            self.load_checkpoint(str(stored.folder))

    def save_to_object(self) -> bytes:
        """Return a checkpoint as the bytes of a zip archive."""
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch, "checkpoint")
            folder.mkdir()
            self.save_checkpoint(str(folder))
            return Path(shutil.make_archive(str(folder), "zip", folder)).read_bytes()

    def restore_from_object(self, obj: bytes) -> None:
        """Go on from what `save_to_object` returned."""
        if not zipfile.is_zipfile(io.BytesIO(obj)):
            raise CheckpointError("These bytes are not from rollscope's save_to_object. RLlib's own cannot be read.")
        with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(io.BytesIO(obj)) as archive:
            archive.extractall(folder)
            self.load_checkpoint(folder)

    def restore_from_path(self, path: Any, *, component: str | None = None, **_: Any) -> None:
        """Go on from a checkpoint. With a `component` that ends in a module's id, load only that module's weights."""
        if component is None:
            self.restore(path)
            return
        module_id = component.rpartition("/")[2]
        with checkpoints.opened(path) as stored:
            saved = Checkpoint(stored.files)
            if module_id in self.env_runner.policy_map:
                self._load_module(module_id, saved, saved.pick(stored.policy or module_id))
            else:
                for policy_id in saved.policy_ids:
                    self._load_module(policy_id, saved, policy_id)

    def _load_module(self, module_id: str, saved: Checkpoint, saved_id: str) -> None:
        """Give one policy the weights that a checkpoint holds under `saved_id`."""
        core = self._runtime.local_runner.core_policies[module_id]
        if not isinstance(core, NetworkPolicy):
            raise CheckpointError(f"The policy {module_id!r} is hand-written, so a saved network does not fit it.")
        snapshot = saved.snapshot(saved_id, model=core.config)
        core.take_over(snapshot)
        self.env_runner.policy_map[module_id].set_weights(snapshot.weights)

    @classmethod
    def from_checkpoint(cls, path: Any = None, *, checkpoint: Any = None, **changes: Any) -> Self:
        """Build an algorithm from a checkpoint.

        Args:
            path: A checkpoint's path, or what `save` or Tune returned.
            checkpoint: Another name for `path`.
            **changes: Settings that replace the saved ones, such as `policy_mapping_fn`.

        Raises:
            CheckpointError: If there is no checkpoint, or its networks need code that this program lacks.
        """
        if changes.pop("policy_ids", None) is not None:
            refuse("from_checkpoint(policy_ids=...)", "Load them all, or use Policy.from_checkpoint.")
        if path is None and checkpoint is None:
            raise CheckpointError("from_checkpoint was given None. Has the run saved a checkpoint?")
        with checkpoints.opened(checkpoint if path is None else path) as stored:
            given = {name: value for name, value in changes.items() if value is not None}
            recalled = loading.recall(stored, given, None if is_ours(cls) else cls)
            kind: Any = recalled.algorithm_class or recalled.config.algo_class
            algorithm = build_algorithm(kind, recalled.config, stack=stored.stack, no_env=recalled.cannot_sample)
            vars(algorithm)["_is_built_from_checkpoint"] = True
            try:
                algorithm.load_checkpoint(str(stored.folder))
            except BaseException:
                algorithm.stop()
                raise
            del vars(algorithm)["_is_built_from_checkpoint"]
        return algorithm

    def cleanup(self) -> None:
        """Close the envs and the logs, and end the workers."""
        self._runtime.close()
        self._log.close()
        close = getattr(self._logger, "close", None)
        self._logger = None
        if close:
            close()

    def stop(self) -> None:
        """End the algorithm. It is safe to call twice, and its policies can still compute actions."""
        self.cleanup()


def build_algorithm(
    kind: type[_AlgorithmT], config: Any, *, trial: Any = None, stack: Stack | None = None, no_env: str = ""
) -> _AlgorithmT:
    """Construct an algorithm for Tune or from a checkpoint, whatever the signature of a subclass's `__init__`.

    Args:
        kind: The algorithm's class.
        config: Its config, which is all that `__init__` is given.
        trial: Tune's trainable, if it runs as a trial.
        stack: The API stack that its checkpoint names.
        no_env: Why it cannot sample, if code that its checkpoint names is missing.
    """
    algorithm = kind.__new__(kind)
    vars(algorithm).update(_trial=trial, _stack=stack, _no_env=no_env)
    kind.__init__(algorithm, config)
    return algorithm


class PPO(Algorithm):
    """Proximal policy optimisation, with RLlib's defaults and the meaning of its settings."""


class DQN(Algorithm):
    """Deep Q-learning, with RLlib's defaults and the meaning of its settings."""

    @classmethod
    def get_default_config(cls) -> AlgorithmConfig:
        return DQNConfig(cls)


class SAC(Algorithm):
    """Soft actor-critic, with RLlib's defaults and the meaning of its settings."""

    @classmethod
    def get_default_config(cls) -> AlgorithmConfig:
        return SACConfig(cls)


ALGORITHM_CLASSES: dict[str, type[Algorithm]] = {"PPO": PPO, "DQN": DQN, "SAC": SAC}
