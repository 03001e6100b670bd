"""Playing steps or episodes outside training, for evaluation and for `EnvRunner.sample`."""

import math
from dataclasses import replace
from typing import Any

from rollscope.errors import ConfigError
from rollscope.rllib.data.unsupported import refuse
from rollscope.rllib.runners.hook_adapter import HookAdapter
from rollscope.rllib.runners.runner import Runner
from rollscope.rollout.running_env import EnvProgress

# With no horizon, a whole episode outside training is refused here, so that an env that never ends cannot hang a run.
_LONGEST_EPISODE = 100_000


def play(
    runner: Runner,
    *,
    steps: int | None = None,
    episodes: int | None = None,
    explore: bool | None = None,
    keep: bool = False,
) -> list[Any]:
    """Play from fresh resets, in a loop apart from training's. The metrics stay with the runner.

    Args:
        runner: Whose envs, policies and hooks to use.
        steps: How many env steps to take, or None to play whole episodes.
        episodes: How many episodes to play, if `steps` is None.
        explore: Whether policies sample, or None to leave that to their settings.
        keep: Whether to return the samples.

    Returns:
        With `keep`, the samples of each call of the loop, as `on_sample_end` gets them.
    """
    worker = runner.worker
    if worker is None or worker.pool is None:
        raise ConfigError("This worker has no envs. Sample on the remote ones, through foreach_worker.")
    if runner.is_sampling:
        refuse("sample inside an episode hook", "Call it from a custom evaluation function or on_train_result.")
    adapter = HookAdapter(runner.stack, runner.hooks, keeps_samples=keep)
    adapter.attach(runner)
    runner.play_count += 1

    horizon = runner.view.config.horizon
    could_hang = steps is None and not horizon
    training_options = worker.rollout_options()
    options = replace(
        training_options,
        seed=training_options.seed + runner.play_count,
        progress_of=lambda env_index: EnvProgress(),
        already_seeded=runner.play_count > 1,
        whole_episodes=steps is None,
        max_episode_steps=_LONGEST_EPISODE if could_hang else horizon or math.inf,
    )
    runner.forced_explore = explore
    try:
        sampler = worker.extra_sampler([adapter], options)
        for steps_by_env in _rounds(steps, episodes or 0, len(worker.pool.adapters)):
            records = sampler.sample(0, steps_by_env).records
            if could_hang and any(record.length >= _LONGEST_EPISODE for record in records):
                raise ConfigError(
                    f"An episode had not ended after {_LONGEST_EPISODE:,} steps. Have the env end its episodes, "
                    "evaluate by 'timesteps', or set horizon to the most steps that an episode may take."
                )
    finally:
        runner.forced_explore = None
        runner.is_sampling = False
    return adapter.kept_samples


def _rounds(steps: int | None, episodes: int, envs: int) -> list[list[int]]:
    """Return each env's steps in each call of the loop. With whole episodes, one step asks for one episode."""
    if steps is not None:
        return [[len(range(index, steps, envs)) for index in range(envs)]]
    return [[int(first + index < episodes) for index in range(envs)] for first in range(0, episodes, envs)]
