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
_SWITCHES = (
    "no-tune checkpoint-at-end as-test as-release-test evaluation-parallel-to-training old-api-stack "
    "enable-new-api-stack local-mode"
)
_DEFAULTS = {
    "algo": "PPO",
    "framework": "torch",
    "evaluation-duration-unit": "episodes",
    "num-samples": 1,
    "verbose": 2,
    "tune-max-report-freq": 5,
    **dict.fromkeys(("num-agents", "num-cpus", "checkpoint-freq"), 0),
    **dict.fromkeys(("evaluation-interval", "evaluation-num-env-runners"), 0),
}
# By type, the flags that are None unless they are given.
_OPTIONAL = {
    str: "env output log-level wandb-key wandb-project wandb-run-name",
    int: "num-env-runners num-envs-per-env-runner max-concurrent-trials num-learners num-gpus "
    "num-aggregator-actors-per-learner",
    float: "num-cpus-per-learner num-gpus-per-learner",
}
# These flags are named as the settings that they replace.
_SETTINGS = "framework num_env_runners num_envs_per_env_runner num_learners num_gpus num_gpus_per_learner output"
_EVALUATION_SETTINGS = ("interval", "num_env_runners", "duration", "duration_unit", "parallel_to_training")


def add_rllib_example_script_args(
    parser: argparse.ArgumentParser | None = None,
    default_reward: float = 100.0,
    default_iters: int = 200,
    default_timesteps: int = 100_000,
) -> argparse.ArgumentParser:
    """Return a parser with the flags that RLlib's examples share."""
    # Releases differ in these flags, so a script may define one of them itself.
    parser = parser or argparse.ArgumentParser(conflict_handler="resolve")
    for name in _SWITCHES.split():
        parser.add_argument(f"--{name}", action="store_true")
    for name, value in _DEFAULTS.items():
        parser.add_argument(f"--{name}", type=type(value), default=value)
    for kind, names in _OPTIONAL.items():
        for name in names.split():
            parser.add_argument(f"--{name}", type=kind)
    parser.add_argument("--evaluation-duration", type=lambda text: text if text == "auto" else int(text), default=10)
    parser.add_argument("--stop-reward", type=float, default=default_reward)
    parser.add_argument("--stop-iters", type=int, default=default_iters)
    parser.add_argument("--stop-timesteps", type=int, default=default_timesteps)
    return parser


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
    """Train as the flags say. Returns Tune's results, or with `--no-tune` the last iteration's."""
    args = args or add_rllib_example_script_args().parse_args()
    if stop is None:
        steps = "env_runners/num_env_steps_sampled_lifetime"
        stop = {_RETURN: args.stop_reward, steps: args.stop_timesteps, "training_iteration": args.stop_iters}
    if not keep_config:
        _apply_flags(base_config, args)
    if args.no_tune:
        return _train_directly(base_config, {"training_iteration": args.stop_iters, **stop})
    ray = load("ray")
    ray.init(num_cpus=args.num_cpus or None, ignore_reinit_error=True)
    try:
        callbacks = [*(tune_callbacks or ()), *_wandb_callbacks(args)]
        run = {"stop": stop, "callbacks": callbacks, "progress_reporter": progress_reporter}
        results = _tuner(trainable or base_config.algo_class, base_config, args, scheduler, run).fit()
    finally:
        if not keep_ray_up:
            ray.shutdown()
    if results.errors:
        raise results.errors[0]
    if args.as_test or args.as_release_test:
        goals = {key: stop[key] for key in (f"evaluation/{_RETURN}", _RETURN) if key in stop}
        metric, goal = next(iter((success_metric or goals or {_RETURN: args.stop_reward}).items()))
        check_learning_achieved(results, goal, metric=metric)
    return results


def _apply_flags(config: AlgorithmConfig, args: argparse.Namespace) -> None:
    get_algorithm_class(args.algo)
    names = [*_SETTINGS.split(), *(["env"] if config.env is None else [])]
    names += [f"evaluation_{name}" for name in _EVALUATION_SETTINGS if args.evaluation_interval]
    config.update_from_dict({name: getattr(args, name) for name in names if getattr(args, name) is not None})
    if args.old_api_stack or args.enable_new_api_stack:
        config.api_stack(not args.old_api_stack, not args.old_api_stack)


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


def _tuner(trainable: Any, config: AlgorithmConfig, args: argparse.Namespace, scheduler: Any, run: Any) -> Any:
    tune = load("ray.tune")
    saving = tune.CheckpointConfig(checkpoint_frequency=args.checkpoint_freq, checkpoint_at_end=args.checkpoint_at_end)
    search = {"num_samples": args.num_samples, "max_concurrent_trials": args.max_concurrent_trials}
    return tune.Tuner(
        trainable,
        param_space=config,
        run_config=tune.RunConfig(verbose=args.verbose, checkpoint_config=saving, **run),
        tune_config=tune.TuneConfig(scheduler=scheduler, **search),
    )
