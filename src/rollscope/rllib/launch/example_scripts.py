"""The command line and the launcher that scripts inherit when they begin as a copy of one of RLlib's examples."""

import argparse
import os
from collections.abc import Mapping, Sequence
from typing import Any

from rollscope.rllib.config.algorithm_config import AlgorithmConfig
from rollscope.rllib.launch.ray_stub import flatten_dict
from rollscope.rllib.launch.utilities import check_learning_achieved, get_algorithm_class
from rollscope.rllib.names import load

_RETURN = "env_runners/episode_return_mean"
_STEPS = "env_runners/num_env_steps_sampled_lifetime"
# The flags that take no value.
_SWITCHES = (
    "no-tune",
    "checkpoint-at-end",
    "as-test",
    "as-release-test",
    "evaluation-parallel-to-training",
    "old-api-stack",
    "enable-new-api-stack",
    "local-mode",
)
_FLAG_DEFAULTS = {
    "algo": "PPO",
    "framework": "torch",
    "evaluation-duration-unit": "episodes",
    "num-samples": 1,
    "verbose": 2,
    "tune-max-report-freq": 5,
    "num-agents": 0,
    "num-cpus": 0,
    "checkpoint-freq": 0,
    "evaluation-interval": 0,
    "evaluation-num-env-runners": 0,
}
# By type, the flags that are None unless they are given.
_OPTIONAL_FLAGS = {
    str: ("env", "output", "log-level", "wandb-key", "wandb-project", "wandb-run-name"),
    int: (
        "num-env-runners",
        "num-envs-per-env-runner",
        "max-concurrent-trials",
        "num-learners",
        "num-gpus",
        "num-aggregator-actors-per-learner",
    ),
    float: ("num-cpus-per-learner", "num-gpus-per-learner"),
}
# These flags are named as the settings that they replace.
_SETTINGS = (
    "framework",
    "num_env_runners",
    "num_envs_per_env_runner",
    "num_learners",
    "num_gpus",
    "num_gpus_per_learner",
    "output",
)
_EVALUATION_SETTINGS = (
    "evaluation_interval",
    "evaluation_num_env_runners",
    "evaluation_duration",
    "evaluation_duration_unit",
    "evaluation_parallel_to_training",
)


def add_rllib_example_script_args(
    parser: argparse.ArgumentParser | None = None,
    default_reward: float = 100.0,
    default_iters: int = 200,
    default_timesteps: int = 100_000,
) -> argparse.ArgumentParser:
    """Return a parser with the flags that RLlib's examples share.

    Args:
        parser: The parser to add them to. By default, a new one.
        default_reward: The default of `--stop-reward`.
        default_iters: The default of `--stop-iters`.
        default_timesteps: The default of `--stop-timesteps`.
    """
    # Releases differ in these flags, so a script may define one of them itself.
    parser = parser or argparse.ArgumentParser(conflict_handler="resolve")
    for name in _SWITCHES:
        parser.add_argument(f"--{name}", action="store_true")
    for name, value in _FLAG_DEFAULTS.items():
        parser.add_argument(f"--{name}", type=type(value), default=value)
    for value_type, names in _OPTIONAL_FLAGS.items():
        for name in names:
            parser.add_argument(f"--{name}", type=value_type)
    parser.add_argument("--evaluation-duration", type=_duration, default=10)
    parser.add_argument("--stop-reward", type=float, default=default_reward)
    parser.add_argument("--stop-iters", type=int, default=default_iters)
    parser.add_argument("--stop-timesteps", type=int, default=default_timesteps)
    return parser


def _duration(text: str) -> int | str:
    return text if text == "auto" else int(text)


def run_rllib_example_script_experiment(
    base_config: AlgorithmConfig,
    args: argparse.Namespace | None = None,
    *,
    stop: Mapping[str, float] | None = None,
    success_metric: Mapping[str, float] | None = None,
    trainable: Any = None,
    tune_callbacks: Sequence[Any] | None = None,
    keep_config: bool = False,
    keep_ray_up: bool = False,
    scheduler: Any = None,
    progress_reporter: Any = None,
) -> Any:
    """Train as the flags say.

    Args:
        base_config: The config, which the flags change in place.
        args: The parsed flags. By default, those of the command line.
        stop: Result keys, and the values that end training. By default, those of the `--stop-*` flags.
        success_metric: The result key and the value that `--as-test` checks. By default, the return in `stop`.
        trainable: What Tune runs. By default, the config's algorithm.
        tune_callbacks: Callbacks for Tune.
        keep_config: Whether to leave the config as it is, whatever the flags say.
        keep_ray_up: Whether Ray goes on running afterwards.
        scheduler: Tune's trial scheduler.
        progress_reporter: Tune's progress reporter.

    Returns:
        Tune's results, or with `--no-tune` the last iteration's.
    """
    args = args or add_rllib_example_script_args().parse_args()
    if stop is None:
        stop = {_RETURN: args.stop_reward, _STEPS: args.stop_timesteps, "training_iteration": args.stop_iters}
    if not keep_config:
        _apply_flags(base_config, args)
    if args.no_tune:
        return _train_directly(base_config, {"training_iteration": args.stop_iters, **stop})
    ray = load("ray")
    ray.init(num_cpus=args.num_cpus or None, ignore_reinit_error=True)
    try:
        callbacks = [*(tune_callbacks or ()), *_wandb_callbacks(args)]
        run_options = {"stop": stop, "callbacks": callbacks, "progress_reporter": progress_reporter}
        results = _tuner(trainable or base_config.algo_class, base_config, args, scheduler, run_options).fit()
    finally:
        if not keep_ray_up:
            ray.shutdown()
    if results.errors:
        raise results.errors[0]
    if args.as_test or args.as_release_test:
        metric, goal = _test_goal(success_metric, stop, args.stop_reward)
        check_learning_achieved(results, goal, metric=metric)
    return results


def _test_goal(
    success_metric: Mapping[str, float] | None, stop: Mapping[str, float], stop_reward: float
) -> tuple[str, float]:
    """Return the result key that `--as-test` checks, and the value that it must reach."""
    if success_metric:
        return next(iter(success_metric.items()))
    for key in (f"evaluation/{_RETURN}", _RETURN):
        if key in stop:
            return key, stop[key]
    return _RETURN, stop_reward


def _apply_flags(config: AlgorithmConfig, args: argparse.Namespace) -> None:
    # This refuses an algorithm that is lacking.
    get_algorithm_class(args.algo)
    names = list(_SETTINGS)
    if config.env is None:
        names.append("env")
    if args.evaluation_interval:
        names += _EVALUATION_SETTINGS
    config.update_from_dict({name: getattr(args, name) for name in names if getattr(args, name) is not None})
    if args.old_api_stack or args.enable_new_api_stack:
        is_new = not args.old_api_stack
        config.api_stack(is_new, is_new)


def _train_directly(config: AlgorithmConfig, stop: Mapping[str, float]) -> dict[str, Any]:
    algorithm = config.build()
    try:
        while True:
            result: dict[str, Any] = algorithm.train()
            flat = flatten_dict(result)
            print(f"iteration {algorithm.iteration}: mean return {flat.get(_RETURN)}")
            if any(key in flat and flat[key] >= limit for key, limit in stop.items()):
                return result
    finally:
        algorithm.stop()


def _wandb_callbacks(args: argparse.Namespace) -> list[Any]:
    key = args.wandb_key or os.environ.get("WANDB_API_KEY")
    if not key:
        return []
    named = {"name": args.wandb_run_name} if args.wandb_run_name else {}
    callback = load("ray.air.integrations.wandb:WandbLoggerCallback")
    return [callback(api_key=key, project=args.wandb_project or args.algo.lower(), **named)]


def _tuner(
    trainable: Any, config: AlgorithmConfig, args: argparse.Namespace, scheduler: Any, run_options: Mapping[str, Any]
) -> Any:
    tune = load("ray.tune")
    checkpoint_config = tune.CheckpointConfig(
        checkpoint_frequency=args.checkpoint_freq, checkpoint_at_end=args.checkpoint_at_end
    )
    run_config = tune.RunConfig(verbose=args.verbose, checkpoint_config=checkpoint_config, **run_options)
    tune_config = tune.TuneConfig(
        scheduler=scheduler, num_samples=args.num_samples, max_concurrent_trials=args.max_concurrent_trials
    )
    return tune.Tuner(trainable, param_space=config, run_config=run_config, tune_config=tune_config)
