"""Today's Ray for yesterday's programs: dropped arguments are translated, and the aliases reach its workers."""

import functools
import os
import sys
from collections.abc import Callable, Mapping
from typing import Any

from rollscope.rllib.data.api_stack import EARLY_VARIABLE, is_early
from rollscope.rllib.data.unsupported import warn
from rollscope.rllib.launch.lazy_modules import FALLBACK, FINDER, when_imported
from rollscope.rllib.launch.tune.functions import storage_folder
from rollscope.rllib.names import PACKAGE, load

_SETUP_HOOK = "rollscope.rllib.install"
# Arguments of `ray.init`.
_INIT_RENAMED = {"redis_address": "address", "include_webui": "include_dashboard", "temp_dir": "_temp_dir"}
_INIT_DROPPED = ("webui_host", "memory", "redis_max_memory", "_redis_max_memory", "lru_evict", "_lru_evict", "storage")
_MOVED_MODULES = {
    "ray.tune.suggest": "ray.tune.search",
    "ray.tune.trial": "ray.tune.experiment.trial",
    "ray.tune.sample": "ray.tune.search.sample",
    "ray.tune.integration.wandb": "ray.air.integrations.wandb",
    "ray.tune.integration.mlflow": "ray.air.integrations.mlflow",
    "ray.air.callbacks": "ray.air.integrations",
    "ray.air.callbacks.wandb": "ray.air.integrations.wandb",
    "ray.air.callbacks.mlflow": "ray.air.integrations.mlflow",
    "ray.air.checkpoint": "ray.tune",
    "ray.tune.suggest.basic_variant": "ray.tune.search.basic_variant",
    "ray.tune.suggest.suggestion": "ray.tune.search",
    "ray.tune.suggest.variant_generator": "ray.tune.search.variant_generator",
    "ray.tune.suggest.bohb": "ray.tune.search.bohb",
    "ray.tune.config_parser": "ray.tune.experiment.config_parser",
    "ray.tune.suggest.bayesopt": "ray.tune.search.bayesopt",
    "ray.tune.suggest.hyperopt": "ray.tune.search.hyperopt",
    "ray.tune.suggest.optuna": "ray.tune.search.optuna",
}


def install() -> None:
    """Arrange for Ray's modules to be patched as they are imported."""
    # Programs pass `ray.train.RunConfig(stop=...)` to Tune, which the second version of Ray Train refuses.
    os.environ.setdefault("RAY_TRAIN_V2_ENABLED", "0")
    os.environ.setdefault("RAY_TRAIN_ENABLE_V2_MIGRATION_WARNINGS", "0")
    for old_name, new_name in _MOVED_MODULES.items():
        FINDER.tables[old_name] = {FALLBACK: new_name}
    FINDER.tables["ray.train.rl"] = {"RLTrainer": ".launch.tune.rl_trainer:RLTrainer"}
    FINDER.tables["ray.train.rl.rl_trainer"] = FINDER.tables["ray.train.rl"]
    when_imported("ray", _patch_ray)
    when_imported("ray.air.config", _patch_run_config)
    when_imported("ray.tune", _patch_tune)
    when_imported("ray.air.integrations.wandb", _patch_wandb)


def supply_ray() -> None:
    """Without Ray, offer the few calls that a program makes around an algorithm."""
    FINDER.tables["ray"] = {FALLBACK: ".launch.ray_stub", "rllib": "ray.rllib"}
    for module in ("air", "train", "tune", "tune.registry", "tune.logger", "tune.utils", "tune.result"):
        FINDER.tables[f"ray.{module}"] = {FALLBACK: ".launch.ray_stub", "register_env": ".envs.registry:register_env"}


def _chained(own_hook: str | Callable[[], None]) -> Callable[[], None]:
    """Return a set-up hook for Ray's workers that runs ours, and then the program's own."""

    def set_up_worker() -> None:
        for hook in (_SETUP_HOOK, own_hook):
            if callable(hook):
                hook()
            else:
                module, _, name = hook.rpartition(".")
                load(f"{module}:{name}")()

    return set_up_worker


def _patch_ray(ray: Any) -> None:
    ray.init = _translated_init(ray.init)
    ray.get = _with_worker_results(ray.get)
    _offer_packages(ray)


def _translated_init(init: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(init)
    def translated(*args: Any, **given: Any) -> Any:
        options = {_INIT_RENAMED.get(name, name): value for name, value in given.items() if name not in _INIT_DROPPED}
        if options.pop("local_mode", False):
            warn(
                "Ray has dropped local_mode. With no workers, an algorithm that is built directly runs in this process."
            )
        # Ray connects by itself at its first use in a worker, and would not read this variable.
        options.setdefault("namespace", os.environ.get("RAY_NAMESPACE"))
        options["runtime_env"] = _with_aliases(options.get("runtime_env") or {})
        return init(*args, **options)

    return translated


def _with_aliases(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return a `runtime_env` in which each of Ray's workers has the same aliases as this process."""
    runtime_env = dict(given)
    if is_early():
        runtime_env["env_vars"] = {**runtime_env.get("env_vars", {}), EARLY_VARIABLE: "1"}
    own_hook = runtime_env.get("worker_process_setup_hook")
    runtime_env["worker_process_setup_hook"] = _chained(own_hook) if own_hook else _SETUP_HOOK
    return runtime_env


def _with_worker_results(get: Callable[..., Any]) -> Callable[..., Any]:
    """Let `ray.get` also take what a `.remote()` call on one of an algorithm's workers returns."""

    @functools.wraps(get)
    def translated(object_refs: Any, **options: Any) -> Any:
        done_class = _class_if_imported("runners.env_runner_group", "Done")
        if done_class is None:
            return get(object_refs, **options)
        if isinstance(object_refs, done_class):
            return object_refs.value
        if isinstance(object_refs, list) and any(isinstance(ref, done_class) for ref in object_refs):
            return [translated(ref, **options) for ref in object_refs]
        return get(object_refs, **options)

    return translated


def _class_if_imported(module: str, name: str) -> Any:
    """Return one of this package's classes, or None if its module is not loaded. Nothing can be of that class then."""
    return getattr(sys.modules.get(f"{PACKAGE}.{module}"), name, None)


def _offer_packages(ray: Any) -> None:
    """Importing RLlib imports Tune and its kin, so programs use them as attributes. Here they load on first use."""
    find_other = ray.__getattr__

    def find(name: str) -> Any:
        if name in ("tune", "air", "train", "rllib"):
            return load(f"ray.{name}")
        return find_other(name)

    ray.__getattr__ = find


def _patch_run_config(air_config: Any) -> None:
    """Let `RunConfig` take `local_dir`, and a relative `storage_path`."""
    post_init = air_config.RunConfig.__post_init__

    def translated(run_config: Any) -> None:
        path = run_config.storage_path or getattr(run_config, "local_dir", None)
        run_config.local_dir = None
        run_config.storage_path = path if run_config.storage_filesystem else storage_folder(path)
        post_init(run_config)

    air_config.RunConfig.__post_init__ = translated


def _patch_wandb(integration: Any) -> None:
    from rollscope.rllib.launch import wandb_patches

    wandb_patches.apply(integration)


def _patch_tune(tune: Any) -> None:
    from rollscope.rllib.envs import registry
    from rollscope.rllib.launch.tune import translation

    register = tune.register_trainable
    validate = tune.registry.validate_trainable
    _replace_in_tune(register, _taking_algorithms(register))
    _replace_in_tune(validate, _naming_missing_algorithms(validate, tune.TuneError))
    tune.register_env = registry.register_env
    tune.registry.register_env = registry.register_env
    registry.share_with_tune()
    translation.apply(tune)


def _replace_in_tune(original: Callable[..., None], replacement: Callable[..., None]) -> None:
    """Rebind a function in each of Tune's modules that has imported it."""
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith("ray.tune") and vars(module).get(original.__name__) is original:
            setattr(module, original.__name__, replacement)


def _taking_algorithms(register_trainable: Callable[..., None]) -> Callable[..., None]:
    """Let Tune register an `Algorithm` class, which here is no `Trainable`."""

    @functools.wraps(register_trainable)
    def register(name: str, trainable: Any, *args: Any, **kwargs: Any) -> None:
        algorithm_class = _class_if_imported("algorithm.algorithm", "Algorithm")
        if algorithm_class is not None and isinstance(trainable, type) and issubclass(trainable, algorithm_class):
            from rollscope.rllib.launch.tune.trainable import as_trainable

            trainable = as_trainable(trainable)
        register_trainable(name, trainable, *args, **kwargs)

    return register


def _naming_missing_algorithms(
    validate_trainable: Callable[[str], None], tune_error: type[Exception]
) -> Callable[[str], None]:
    """Refuse a name such as "DQN" as an algorithm that is lacking, and not as an unknown trainable."""

    @functools.wraps(validate_trainable)
    def validate(trainable_name: str) -> None:
        try:
            validate_trainable(trainable_name)
        except tune_error:
            if trainable_name.isupper():
                from rollscope.rllib.launch.utilities import get_algorithm_class

                get_algorithm_class(trainable_name)
            raise

    return validate
