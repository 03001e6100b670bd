"""The arguments and helpers that Tune has dropped, in terms of those that it has."""

import functools
import os
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from rollscope.rllib.config.algorithm_config import AlgorithmConfig
from rollscope.rllib.config.serialization import remember_code
from rollscope.rllib.launch.tune import functions, ranking, restoring
from rollscope.rllib.launch.tune.analysis import add_missing, patch_analysis
from rollscope.rllib.names import load

# These arguments of `tune.run` steered machinery that Tune no longer has.
_DROPPED_ARGUMENTS = (
    "global_checkpoint_period",
    "queue_trials",
    "ray_auto_init",
    "return_trials",
    "server_port",
    "sync_on_checkpoint",
    "sync_to_driver",
    "trial_executor",
    "with_server",
)
# Tune writes these loggers' files anyway.
_DROPPED_LOGGERS = ("Logger", "UnifiedLogger", "NoopLogger", "JsonLogger", "CSVLogger", "TBXLogger")


def apply(tune: Any) -> None:
    """Patch the imported `ray.tune`."""
    tune.tune._Config.register(AlgorithmConfig)  # noqa: SLF001 (how Tune knows a config object)
    tune.run = _translated_run(tune.run)
    tune.report = functions.with_keywords(tune.report)
    tune.run_experiments = _translated_run_experiments(tune.run_experiments)
    # Early programs import it from the module that defines it.
    tune.tune.run_experiments = tune.run_experiments
    tune.Tuner.__init__ = _remembering_code(tune.Tuner.__init__)
    ranking.mend()
    restoring.patch_tune()
    patch_analysis(tune)
    add_missing(
        tune,
        function=lambda function: function,
        Analysis=tune.ExperimentAnalysis,
        checkpoint_dir=functions.checkpoint_dir,
        get_trial_dir=functions.get_trial_dir,
        get_trial_id=functions.get_trial_id,
        get_trial_name=functions.get_trial_name,
    )
    # It was a dict once, and `resources_per_trial` takes it as it is.
    add_missing(tune.PlacementGroupFactory, to_json=lambda resources: resources)
    add_missing(load("ray.air"), Checkpoint=tune.Checkpoint)
    add_missing(tune.result, DEFAULT_RESULTS_DIR=os.path.expanduser("~/ray_results"))
    add_missing(tune.logger, __getattr__=_dropped_logger, DEFAULT_LOGGERS=())


def _dropped_logger(name: str) -> type:
    """Load a logger class when it is asked for. Its module imports Tune, and may be why Tune is being patched."""
    if name == "LegacyLoggerCallback":
        return load(".launch.tune.loggers:LegacyLoggerCallback")
    if name in _DROPPED_LOGGERS:
        return load(".launch.tune.loggers:Logger")
    raise AttributeError(f"module 'ray.tune.logger' has no attribute {name!r}")


def _as_remembered_dict(config: Any) -> Any:
    """Return a config as a dict, and note its code so that this process can load the trials' checkpoints."""
    if isinstance(config, AlgorithmConfig):
        # `to_dict` notes the code itself.
        return config.to_dict()
    if isinstance(config, Mapping):
        remember_code(config)
    return config


def _remembering_code(init_tuner: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(init_tuner)
    def init(tuner: Any, *args: Any, **options: Any) -> None:
        _as_remembered_dict(options.get("param_space"))
        init_tuner(tuner, *args, **options)

    return init


def _translated_run(run: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(run)
    def translated(run_or_experiment: Any, name: str | None = None, **options: Any) -> Any:
        options = _translated_options(options)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(keep_checkpoints_num|checkpoint_|using min-)", DeprecationWarning)
            return run(functions.with_one_argument(run_or_experiment), name=name, **options)

    return translated


def _translated_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keyword arguments of `tune.run` as the installed Tune takes them."""
    options = {name: value for name, value in given.items() if name not in _DROPPED_ARGUMENTS}
    if not options.pop("chdir_to_trial_dir", True):
        os.environ["RAY_CHDIR_TO_TRIAL_DIR"] = "0"

    upload_dir = options.pop("upload_dir", None)
    local_dir = options.pop("local_dir", None)
    storage_path = options.get("storage_path") or upload_dir or local_dir or None
    if not options.get("storage_filesystem"):
        storage_path = functions.storage_folder(storage_path)
    options["storage_path"] = storage_path
    options["config"] = _as_remembered_dict(options.get("config"))
    options["restore"] = _checkpoint_folder(options.get("restore"))

    loggers = options.pop("loggers", None)
    if loggers:
        from rollscope.rllib.launch.tune.loggers import as_callbacks

        own_callbacks = options.get("callbacks") or ()
        options["callbacks"] = [*own_callbacks, *as_callbacks(loggers, options["config"] or {})]
    return options


def _checkpoint_folder(checkpoint: Any) -> Any:
    """Return a checkpoint's folder. Early checkpoints were named by a file inside it."""
    path = getattr(checkpoint, "path", checkpoint)
    if path and Path(path).name.startswith("checkpoint-"):
        return str(Path(path).parent)
    return path


def _translated_run_experiments(run_experiments: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(run_experiments)
    def translated(experiments: Any, **options: Any) -> Any:
        if not isinstance(experiments, Mapping):
            return run_experiments(experiments, **options)
        trials = []
        for name, experiment in experiments.items():
            arguments = dict(experiment)
            trainable = arguments.pop("run")
            if "env" in arguments:
                config = _as_remembered_dict(arguments.get("config") or {})
                arguments["config"] = {**config, "env": arguments.pop("env")}
            analysis = load("ray.tune:run")(trainable, name, **{**arguments, **options})
            trials += analysis.trials
        return trials

    return translated
