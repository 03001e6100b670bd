"""`Trainer`, the public face of a run. `run.py` does the work."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NoReturn, Self, TypeVar

import numpy as np

from rollscope.config import Config, Frozen, Learned, Scripted
from rollscope.errors import ConfigError, brief
from rollscope.inference.actor import Actor
from rollscope.metrics.results import Result
from rollscope.networks.base import Arrays
from rollscope.training.run import RunOptions, TrainingRun
from rollscope.training.starting import find_resume_point
from rollscope.training.unity_files import UnityFiles
from rollscope.video.hook_metrics import Metrics

T = TypeVar("T")


class Trainer:
    """Trains the policies of one run. Use it in a `with` block, or call `close`.

    Example:
        with rs.Trainer(rs.Config(env="CartPole-v1", stop={"env_steps": 50_000})) as trainer:
            trainer.fit()
            print(trainer.evaluate()["eval/return/mean"])
    """

    def __init__(self, config: Config) -> None:
        """Begin a new run: make its folder, its workers and its envs. To go on with a run, use `resume`.

        Args:
            config: The run's settings.

        Raises:
            ConfigError: If the settings cannot work.
        """
        if not isinstance(config, Config):
            raise ConfigError(f"Trainer takes an rs.Config, not {brief(config)}. Write rs.Trainer(rs.Config(env=...)).")
        self._open(config, RunOptions())

    @classmethod
    def resume(cls, config: Config | str | os.PathLike[str], **changes: Any) -> Self:
        """Go on with a run, in its own folder.

        Args:
            config: Its settings, with `run_dir` set; or its folder, for the settings that it holds; or one of its
                checkpoints, to go on from there and not from the latest.
            **changes: Settings to change, as in `stop={"iterations": 100}`.

        Returns:
            A trainer with the checkpoint's weights, optimisers, counters and callback state.

        Raises:
            CheckpointError: If there is no checkpoint, or it does not fit the settings.
        """
        point = find_resume_point(config, changes)
        # The constructor would begin a new run.
        trainer = cls.__new__(cls)
        trainer._open(point.config, RunOptions(resume=True, checkpoint=point.checkpoint))  # noqa: SLF001
        return trainer

    def _open(self, config: Config, options: RunOptions) -> None:
        self._run = TrainingRun(config, options, trainer=self)
        self._unity_files = UnityFiles(self._run)
        # Hooks run from here on, and may use this trainer.
        self._run.start()

    @property
    def config(self) -> Config:
        """The run's settings, with what `init_from` and the env have filled in."""
        return self._run.config

    @property
    def run_dir(self) -> Path:
        """The run folder, wherever it has been moved to."""
        return self._run.run_dir

    @property
    def iteration(self) -> int:
        """How many iterations the run has finished."""
        return self._run.counters.iteration

    @property
    def env_steps(self) -> int:
        """How many env steps the run has trained on."""
        return self._run.counters.env_steps

    @property
    def policies(self) -> list[str]:
        """The ids of the run's policies, as they are now."""
        return self._run.policy_store.names()

    @property
    def metrics(self) -> Metrics:
        """Takes values, images and videos from trainer-side code, for the evaluation or iteration in hand."""
        return self._run.metrics

    @property
    def interrupted(self) -> bool:
        """Whether a signal ended the last `fit`."""
        return self._run.interrupted

    def fit(self) -> Result:
        """Train until a `stop` limit is reached. Ctrl-C saves and returns early.

        A run on a Unity game then writes the ONNX file of each behaviour, if the `onnx` extra is installed.

        Returns:
            The result of the last iteration.

        Raises:
            SystemExit: On SIGTERM or SIGHUP, after saving. The exit code is 128 plus the signal's number.
            ConfigError: If no weight could change, as when a learning rate's schedule has reached 0.
        """
        result = self._run.fit(self.train)
        self._unity_files.write_models()
        return result

    def train(self) -> Result:
        """Run one iteration: sample, learn, evaluate if it is due, log, and save if that is due.

        Returns:
            The iteration's result, as it was logged.
        """
        result = self._run.train()
        self._unity_files.models_are_due = True
        return result

    def evaluate(self, *, video: bool | int = False, **changes: Any) -> Result:
        """Evaluate the present weights, and log the result in `evaluations.jsonl`.

        Args:
            video: Records the first episode, or that many.
            **changes: `evaluation` settings for this once, as in `episodes=100`.

        Returns:
            The `eval/` keys, with the episodes and the videos.
        """
        return self._run.evaluate(int(video), changes)

    def save(self, path: str | os.PathLike[str] | None = None) -> Path:
        """Write a checkpoint.

        Args:
            path: A new or empty folder, from which it is never removed. By default it joins the run's own checkpoints.

        Returns:
            The checkpoint's folder.

        Raises:
            CheckpointError: If `path` is taken, or the checkpoint cannot be written.
        """
        return self._run.save(path)

    def load(self, path: str | os.PathLike[str]) -> None:
        """Take over the whole state of a checkpoint: weights, optimisers, counters and callbacks.

        The run's logs and checkpoints stay as they are. Only if training then goes on does whatever came after the
        checkpoint move to `discarded/`. To start a new run from saved weights, set `init_from` instead.

        Args:
            path: A checkpoint, or a run, for its best.

        Raises:
            CheckpointError: If there is no checkpoint, or it does not fit the settings.
        """
        self._run.load(path)

    def get_weights(self, policy: str | None = None) -> Arrays:
        """Return a copy of a policy's weights and normalisers, by name.

        Args:
            policy: The id of a learned or frozen policy. It may be left out if only one learns.
        """
        store = self._run.policy_store
        return store.policies[store.pick(policy)].weights()

    def set_weights(self, policy: str | None, weights: Mapping[str, np.ndarray]) -> None:
        """Replace some or all weights of a policy. Workers get them before they sample again.

        Args:
            policy: The id of a learned or frozen policy, or None if only one learns.
            weights: Arrays by name, as `get_weights` returns them.

        Raises:
            ConfigError: If an array has an unknown name, a wrong shape, or a value that is not finite.
        """
        self._run.set_weights(policy, weights)

    def add_policy(self, name: str, spec: Learned | Scripted | Frozen) -> None:
        """Add a policy, between iterations or from a hook such as `on_train_result`. Checkpoints keep it.

        It plays once `policy_for` returns its id. Without a `policy_for`, it plays the agent of its own name.

        Args:
            name: An id that is not among `trainer.policies`.
            spec: As an entry of `policies`. A frozen policy is read at once, so its checkpoint need not last.

        Raises:
            ConfigError: If the id is taken, or the policy cannot be built. The run is then as it was.

        Example:
            trainer.add_policy(f"rival_{trainer.iteration}", rs.Frozen(trainer.save(), policy="main"))
        """
        self._run.add_policy(name, spec)

    def remove_policy(self, name: str) -> None:
        """Remove a policy. Agents that it is playing keep it until they leave, and it learns no more.

        Later checkpoints do not hold it. To keep its weights, call `save(path)` first.

        Args:
            name: One of `trainer.policies`. `policy_for` must no longer return it.

        Raises:
            ConfigError: If there is no such policy, or it is the only one that learns.
        """
        self._run.remove_policy(name)

    def actor(self, policy: str | None = None, *, sample: bool = False, seed: int | None = None) -> Actor:
        """Return an actor that follows a policy's current weights.

        Args:
            policy: The id of a learned or frozen policy. It may be left out if only one learns.
            sample: Whether it draws its actions, and does not take the likeliest.
            seed: For those draws.
        """
        store = self._run.policy_store
        name = store.pick(policy)
        mask_comes_in_info = name in self._run.workers.masks_in_info
        return Actor(store.policies[name], sample, seed, mask_comes_in_info)

    def make_env(self, *, evaluation: bool = True, render: bool = False, **env_config: Any) -> Any:
        """Return a new env in this process. Close it when you are done.

        Args:
            evaluation: Whether it is made as for evaluation, with `evaluation.env_config`.
            render: Whether its `render()` should return arrays.
            **env_config: Changes to the env's arguments.
        """
        return self._run.make_env(env_config, evaluation=evaluation, render=render)

    def for_each_env(self, function: Callable[[Any], T]) -> list[T]:
        """Call a function on every training env, wherever it lives.

        Args:
            function: Gets the env. With workers, it and what it returns are pickled.

        Returns:
            What it returned, by env index.
        """
        return self._run.for_each_env(function)

    def close(self) -> None:
        """Save what is unsaved, close the envs, and end the workers. It is safe to call twice."""
        self._run.close()
        self._unity_files.write_models()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("the trainer lives in one process")


def run_of(trainer: Trainer) -> TrainingRun:
    """Return the run behind a trainer. It is no attribute, so that all that users see on a trainer is public API."""
    return trainer._run  # noqa: SLF001
