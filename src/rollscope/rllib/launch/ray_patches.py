"""Today's Ray for yesterday's programs: dropped arguments are translated, and the aliases reach its workers."""

import functools
import os
import sys
import tempfile
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rollscope.rllib.data.api_stack import EARLY_VARIABLE, is_early
from rollscope.rllib.data.unsupported import warn
from rollscope.rllib.launch.lazy_modules import FINDER, when_imported
from rollscope.rllib.launch.tune.functions import storage_folder
from rollscope.rllib.names import load

_SETUP_HOOK = "rollscope.rllib.install"
_INIT_RENAMED = {"redis_address": "address", "include_webui": "include_dashboard", "temp_dir": "_temp_dir"}
_INIT_DROPPED = ("webui_host", "memory", "redis_max_memory", "_redis_max_memory", "lru_evict", "_lru_evict", "storage")
_MOVED = {
    "ray.tune.suggest": "ray.tune.search",
    "ray.tune.trial": "ray.tune.experiment.trial",
    "ray.tune.sample": "ray.tune.search.sample",
    "ray.tune.integration.wandb": "ray.air.integrations.wandb",
    "ray.tune.integration.mlflow": "ray.air.integrations.mlflow",
    "ray.air.callbacks": "ray.air.integrations",
    "ray.air.callbacks.wandb": "ray.air.integrations.wandb",
    "ray.air.callbacks.mlflow": "ray.air.integrations.mlflow",
    "ray.air.checkpoint": "ray.tune",
    **{
        f"ray.tune.suggest.{name}": f"ray.tune.search.{name}"
        for name in ("basic_variant", "bayesopt", "hyperopt", "optuna")
    },
}


def install() -> None:
    """Arrange for Ray's modules to be patched as they are imported."""
    # Programs pass `ray.train.RunConfig(stop=...)` to Tune, which the second version of Ray Train refuses.
    os.environ.setdefault("RAY_TRAIN_V2_ENABLED", "0")
    os.environ.setdefault("RAY_TRAIN_ENABLE_V2_MIGRATION_WARNINGS", "0")
    FINDER.tables |= {old: {"*": new} for old, new in _MOVED.items()}
    when_imported("ray", _patch_ray)
    when_imported("ray.air.config", _patch_run_config)
    when_imported("ray.tune", _patch_tune)
    when_imported("ray.air.integrations.wandb", _patch_wandb)


def supply_ray() -> None:
    """Without Ray, offer the few calls that a program makes around an algorithm."""
    tune = {"register_env": ".envs.registry:register_env", "*": ".launch.ray_stub"}
    FINDER.tables |= {"ray": {"*": ".launch.ray_stub", "rllib": "ray.rllib"}, "ray.air": tune, "ray.train": tune}
    FINDER.tables |= {f"ray.tune{inner}": tune for inner in ("", ".registry", ".logger", ".utils", ".result")}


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
    init = ray.init
    get = ray.get

    @functools.wraps(init)
    def init_with_aliases(*args: Any, **options: Any) -> Any:
        options = {_INIT_RENAMED.get(key, key): value for key, value in options.items() if key not in _INIT_DROPPED}
        if options.pop("local_mode", False):
            warn(
                "Ray has dropped local_mode. With no workers, an algorithm that is built directly runs in this process."
            )
        # Ray connects by itself at its first use in a worker, and would not read this variable.
        options.setdefault("namespace", os.environ.get("RAY_NAMESPACE"))
        environment = dict(options.get("runtime_env") or {})
        if is_early():
            environment["env_vars"] = {**environment.get("env_vars", {}), EARLY_VARIABLE: "1"}
        own_hook = environment.get("worker_process_setup_hook")
        environment["worker_process_setup_hook"] = _chained(own_hook) if own_hook else _SETUP_HOOK
        return init(*args, **options | {"runtime_env": environment})

    @functools.wraps(get)
    def get_with_workers(object_refs: Any, **options: Any) -> Any:
        done = getattr(sys.modules.get("rollscope.rllib.runners.env_runner_group"), "Done", ())
        if isinstance(object_refs, done):
            return object_refs.value
        if isinstance(object_refs, list) and any(isinstance(each, done) for each in object_refs):
            return [get_with_workers(each, **options) for each in object_refs]
        return get(object_refs, **options)

    ray.init = init_with_aliases
    ray.get = get_with_workers
    _offer_packages(ray)


def _offer_packages(ray: Any) -> None:
    """Importing RLlib imports Tune and its kin, so programs use them as attributes. Here they load on first use."""
    find_other = ray.__getattr__

    def find(name: str) -> Any:
        return load(f"ray.{name}") if name in ("tune", "air", "train", "rllib") else find_other(name)

    ray.__getattr__ = find


def _patch_run_config(config: Any) -> None:
    finish = config.RunConfig.__post_init__

    def translate(self: Any) -> None:
        path = self.storage_path or getattr(self, "local_dir", None)
        self.local_dir = None
        self.storage_path = path if self.storage_filesystem else storage_folder(path)
        finish(self)

    config.RunConfig.__post_init__ = translate


def _patch_wandb(integration: Any) -> None:
    """Give Tune's W&B logger its old name, have it take images as RLlib lays them out, and encode without moviepy."""
    from rollscope.rllib.envs.monitor import Recorder
    from rollscope.rllib.launch.tune.loggers import WandbLogger
    from rollscope.video.frames import channels_last

    integration.WandbLogger = WandbLogger
    video, image = (getattr(integration, name, None) for name in ("Video", "Image"))
    if not (isinstance(video, type) and isinstance(image, type)):
        return
    folder = tempfile.TemporaryDirectory(prefix="rollscope-wandb-")

    def encoded(kind: type, frames: Any, fps: float = 20, **options: Any) -> Any:
        recorder = Recorder()
        path = Path(folder.name, f"{uuid.uuid4().hex}.mp4")
        recorder.start(path, fps)
        for frame in frames:
            recorder.capture(frame.copy)
        recorder.finish()
        return video(str(path), **options | {"format": "mp4"}) if path.exists() else None

    def turned(kind: type, picture: Any, **options: Any) -> Any:
        return image(channels_last(picture), **options)

    integration.Image = type("Image", (), {"__new__": turned})
    integration.Video = type("Video", (), {"__new__": encoded})


def _replace_everywhere(original: Any, replacement: Any) -> None:
    """Rebind a function in each of Tune's modules that has imported it."""
    own_name = original.__name__
    for name, module in list(sys.modules.items()):
        if name.startswith("ray.tune") and vars(module).get(own_name) is original:
            setattr(module, own_name, replacement)


def _patch_tune(tune: Any) -> None:
    from rollscope.rllib.envs import registry
    from rollscope.rllib.launch.tune import translation

    register = tune.register_trainable
    validate = tune.registry.validate_trainable

    @functools.wraps(register)
    def register_algorithms_too(name: str, trainable: Any, *args: Any, **kwargs: Any) -> None:
        algorithm = getattr(sys.modules.get("rollscope.rllib.algorithm.algorithm"), "Algorithm", ())
        if isinstance(trainable, type) and issubclass(trainable, algorithm):
            from rollscope.rllib.launch.tune.trainable import as_trainable

            trainable = as_trainable(trainable)
        register(name, trainable, *args, **kwargs)

    @functools.wraps(validate)
    def name_the_missing_algorithm(trainable_name: str) -> None:
        try:
            validate(trainable_name)
        except tune.TuneError:
            if trainable_name.replace("_", "").isupper():
                from rollscope.rllib.launch.utilities import get_algorithm_class

                get_algorithm_class(trainable_name)
            raise

    _replace_everywhere(register, register_algorithms_too)
    _replace_everywhere(validate, name_the_missing_algorithm)
    tune.register_env = registry.register_env
    tune.registry.register_env = registry.register_env
    registry.share_with_tune()
    translation.apply(tune)
