"""The class that users derive their callbacks from."""

from collections.abc import Mapping
from typing import Any

from rollscope.config.plugins import Plugin
from rollscope.errors import ConfigError


class Callback(Plugin):
    """Override the hooks that you need. Each receives only the arguments that it names, in any order.

    The hooks up to `on_sample_end` run beside the envs, and so in the workers if there are any. The rest run in the
    trainer's process.

    Args:
        episode: The `Episode` that is being played.
        env: The env itself.
        context: Which copy of the env this is.
        metrics: Takes values, histograms, images and videos for this iteration.
        agent, trajectory: An agent's id, and its transitions in this batch.
        policy, batch: A policy's id, and its transitions. In `on_sample_end`, `batch[policy]` gives those.
        trainer: The `Trainer`.
        result: The `Result` of the iteration or the evaluation.
        path: A checkpoint's folder.
        worker_index, env_index, error: What failed, and the error as text.

    Example:
        class Speed(rs.Callback):
            def on_episode_step(self, episode):
                episode.log("speed", episode.last_info()["speed"], reduce="max")
    """

    keep_history = True
    """Set to False if no hook reads `episode.history()`, or keeps a `last_obs()` or `last_info()` for later."""

    def on_env_created(self, *args: Any, **kwargs: Any) -> None:
        """Called once for each copy of the env, and again when that copy is rebuilt.

        It may name: `env`, `context`, `metrics`.
        """

    def on_episode_created(self, *args: Any, **kwargs: Any) -> None:
        """Called before the reset, and before any policy is picked.

        It may name: `episode`, `env`, `metrics`.
        """

    def on_episode_start(self, *args: Any, **kwargs: Any) -> None:
        """Called when the first observation has arrived. The episode's length is 0.

        It may name: `episode`, `env`, `metrics`.
        """

    def on_episode_step(self, *args: Any, **kwargs: Any) -> None:
        """Called after every env step, the last included.

        It may name: `episode`, `env`, `metrics`.
        """

    def on_trajectory(self, *args: Any, **kwargs: Any) -> None:
        """Called for each agent, when its episode ends or the batch does. Edits to the trajectory are trained on.

        It may name: `episode`, `env`, `metrics`, `agent`, `trajectory`.
        """

    def on_episode_end(self, *args: Any, **kwargs: Any) -> None:
        """Called when an episode has ended, before its env is reset again.

        It may name: `episode`, `env`, `metrics`.
        """

    def on_sample_end(self, *args: Any, **kwargs: Any) -> None:
        """Called when a worker has sampled: once an iteration, or once a fragment with `rollout.fragment_steps`.

        It may name: `batch`, `metrics`.
        """

    def on_trainer_start(self, *args: Any, **kwargs: Any) -> None:
        """Called when the envs have been made, and nothing has been sampled.

        It may name: `trainer`.
        """

    def on_learn_start(self, *args: Any, **kwargs: Any) -> None:
        """Called for each policy before its update, with its id and its batch. Edits to the batch are trained on.

        It may name: `trainer`, `policy`, `batch`, `metrics`.
        """

    def on_evaluate_start(self, *args: Any, **kwargs: Any) -> None:
        """Called before each evaluation.

        It may name: `trainer`.
        """

    def on_evaluate_end(self, *args: Any, **kwargs: Any) -> None:
        """Called after each evaluation. Keys that you write to the result are logged.

        It may name: `trainer`, `result`.
        """

    def on_train_result(self, *args: Any, **kwargs: Any) -> None:
        """Called after each iteration. Keys that you write to the result are logged, and can rank checkpoints.

        It may name: `trainer`, `result`.
        """

    def on_checkpoint_saved(self, *args: Any, **kwargs: Any) -> None:
        """Called when a checkpoint has been written.

        It may name: `trainer`, `path`.
        """

    def on_checkpoint_loaded(self, *args: Any, **kwargs: Any) -> None:
        """Called when a checkpoint has been read: after `load_state_dict`, and before `on_trainer_start`.

        It may name: `trainer`, `path`.
        """

    def on_worker_restarted(self, *args: Any, **kwargs: Any) -> None:
        """Called when a failed env or worker has been rebuilt. For a whole worker, `env_index` is None.

        It may name: `trainer`, `worker_index`, `env_index`, `error`.
        """

    def on_trainer_close(self, *args: Any, **kwargs: Any) -> None:
        """Called once, after the envs have closed.

        It may name: `trainer`.
        """

    def state_dict(self) -> Mapping[str, Any]:
        """Return what checkpoints should keep: numbers, text, arrays, tensors, and containers of these."""
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take back what `state_dict` returned. By default each key becomes an attribute."""
        for name, value in state.items():
            if not isinstance(name, str):
                raise ConfigError(f"{type(self).__name__} saves the key {name!r}, so it needs its own load_state_dict.")
            setattr(self, name, value)
