"""The arguments and helpers that Tune has dropped, in terms of those that it has."""

import functools
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rollscope.errors import ConfigError
from rollscope.rllib.config.algorithm_config import AlgorithmConfig
from rollscope.rllib.config.serialization import remember_code
from rollscope.rllib.launch.tune import functions, ranking, restoring
from rollscope.rllib.launch.tune.functions import storage_folder
from rollscope.rllib.names import load

# These steered machinery that Tune no longer has.
_DROPPED = (
    *("queue_trials", "global_checkpoint_period", "server_port", "with_server", "sync_to_driver", "sync_on_checkpoint"),
    *("ray_auto_init", "return_trials", "trial_executor"),
)
_IN_TRIALS = ("checkpoint_dir", "get_trial_dir", "get_trial_id", "get_trial_name")


def _dropped_logger(name: str) -> Any:
    """Load a logger class when it is asked for. Its module imports Tune, and may be why Tune is being patched."""
    if name == "LegacyLoggerCallback":
        from rollscope.rllib.launch.tune.loggers import LegacyLoggerCallback

        return LegacyLoggerCallback
    # Tune writes these logs anyway.
    if name in ("Logger", "UnifiedLogger", "NoopLogger", "JsonLogger", "CSVLogger", "TBXLogger"):
        from rollscope.rllib.launch.tune.loggers import Logger

        return Logger
    raise AttributeError(f"module 'ray.tune.logger' has no attribute {name!r}")


def _settings(config: Any) -> Any:
    if isinstance(config, Mapping):
        remember_code(config)
    return config.to_dict() if isinstance(config, AlgorithmConfig) else config


def _checkpoint_folder(path: Any) -> Any:
    """Early checkpoints were named by a file inside their folder."""
    path = getattr(path, "path", path)
    return str(Path(path).parent) if path and Path(path).name.startswith("checkpoint-") else path


def _translated_experiments(run_experiments: Any) -> Any:
    @functools.wraps(run_experiments)
    def translated(experiments: Any, **options: Any) -> Any:
        if not isinstance(experiments, Mapping):
            return run_experiments(experiments, **options)
        trials = []
        for name, given in experiments.items():
            spec = dict(given)
            if "env" in spec:
                spec["config"] = {**_settings(spec.get("config") or {}), "env": spec.pop("env")}
            trials += load("ray.tune:run")(spec.pop("run"), name, **spec | options).trials
        return trials

    return translated


def _translated_run(run: Any) -> Any:
    @functools.wraps(run)
    def translated(run_or_experiment: Any, name: str | None = None, **options: Any) -> Any:
        options = {key: value for key, value in options.items() if key not in _DROPPED}
        if not options.pop("chdir_to_trial_dir", True):
            os.environ["RAY_CHDIR_TO_TRIAL_DIR"] = "0"
        path = [options.pop(key, None) for key in ("storage_path", "upload_dir", "local_dir")]
        chosen = next(filter(None, path), None)
        options["storage_path"] = chosen if options.get("storage_filesystem") else storage_folder(chosen)
        options["config"] = _settings(options.get("config"))
        options["restore"] = _checkpoint_folder(options.get("restore"))
        if loggers := options.pop("loggers", None):
            from rollscope.rllib.launch.tune.loggers import as_callbacks

            own = as_callbacks(loggers, options["config"] or {})
            options["callbacks"] = [*(options.get("callbacks") or ()), *own]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(keep_checkpoints_num|checkpoint_|using min-)", DeprecationWarning)
            return run(functions.with_one_argument(run_or_experiment), name=name, **options)

    return translated


def _patch_tuner(tuner: Any) -> None:
    init = tuner.__init__

    @functools.wraps(init)
    def remembering(self: Any, *args: Any, **options: Any) -> None:
        _settings(options.get("param_space"))
        init(self, *args, **options)

    tuner.__init__ = remembering


def _trial(analysis: Any, given: Any) -> Any:
    """A trial could once be named by its folder."""
    if not isinstance(given, str | os.PathLike):
        return given
    for trial in analysis.trials:
        if Path(trial.path).resolve() == Path(given).expanduser().resolve():
            return trial
    raise ConfigError(f"{given} is the folder of none of this experiment's trials.")


class _ByIdOrFolder(dict[str, Any]):
    """`trial_dataframes`, whose keys were once the trials' folders."""

    analysis: Any

    def __missing__(self, key: str) -> Any:
        if not os.path.isdir(key):
            raise KeyError(key)
        return self[_trial(self.analysis, key).trial_id]


def _with_folders(dataframes: property) -> property:
    def translated(analysis: Any) -> Any:
        frames = _ByIdOrFolder(dataframes.__get__(analysis))
        frames.analysis = analysis
        return frames

    return property(translated)


def _checkpoint_paths(analysis: Any, trial: Any, metric: str | None = None) -> list[tuple[str, Any]]:
    with_metric = analysis._get_trial_checkpoints_with_metric  # noqa: SLF001, RUF100 (Tune has no public form)
    pairs = with_metric(_trial(analysis, trial), metric or "training_iteration")
    return [(_as_text(checkpoint.path), value) for checkpoint, value in pairs]


def _as_text(folder: str) -> str:
    """Return the path by which a program knows a checkpoint. In Ray 1 that was a file inside its folder."""
    files = [path for path in Path(folder).glob("checkpoint-*") if path.name.removeprefix("checkpoint-").isdigit()]
    return str(files[0]) if files else folder


@functools.cache
def _text_checkpoint_class() -> Any:
    base = load("ray.tune:Checkpoint")

    class TextCheckpoint(str, base):  # type: ignore[misc, valid-type]
        """A checkpoint that is also its path, as `ExperimentAnalysis` returned it in Ray 1."""

        def __new__(cls, path: str, filesystem: Any = None) -> Any:
            return str.__new__(cls, _as_text(path))

        def __init__(self, path: str, filesystem: Any = None) -> None:
            base.__init__(self, path, filesystem)

        def __reduce__(self) -> Any:
            return _text_checkpoint, (self.path, self.filesystem)

    return TextCheckpoint


def _text_checkpoint(path: str, filesystem: Any) -> Any:
    return _text_checkpoint_class()(path, filesystem)


def _with_return_path(best_checkpoint: Any) -> Any:
    @functools.wraps(best_checkpoint)
    def translated(analysis: Any, trial: Any = None, *args: Any, return_path: bool = False, **options: Any) -> Any:
        found = best_checkpoint(analysis, _trial(analysis, trial), *args, **options)
        if found is None:
            return None
        return found.path if return_path else _text_checkpoint(found.path, found.filesystem)

    return translated


def _best_logdir(analysis: Any, metric: str | None = None, mode: str | None = None, scope: str = "last") -> str:
    return analysis.get_best_trial(metric, mode, scope).path


def apply(tune: Any) -> None:
    """Patch the imported `ray.tune`."""
    tune.tune._Config.register(AlgorithmConfig)  # noqa: SLF001, RUF100 (how Tune knows a config object)
    tune.run = _translated_run(tune.run)
    tune.report = functions.with_keywords(tune.report)
    tune.run_experiments = _translated_experiments(tune.run_experiments)
    tune.ExperimentAnalysis.get_best_checkpoint = _with_return_path(tune.ExperimentAnalysis.get_best_checkpoint)
    tune.ExperimentAnalysis.get_last_checkpoint = _with_return_path(tune.ExperimentAnalysis.get_last_checkpoint)
    tune.ExperimentAnalysis.trial_dataframes = _with_folders(tune.ExperimentAnalysis.trial_dataframes)
    _patch_tuner(tune.Tuner)
    ranking.mend()
    restoring.patch_tune()
    # Checkpoints were paths once, and programs still open them and join names to them.
    tune.Checkpoint.__mro__[-2].__fspath__ = lambda checkpoint: checkpoint.path
    missing: dict[Any, dict[str, Any]] = {
        tune: {"function": lambda function: function, "Analysis": tune.ExperimentAnalysis}
        | {name: getattr(functions, name) for name in _IN_TRIALS},
        # It was a dict once, and `resources_per_trial` takes it as it is.
        tune.PlacementGroupFactory: {"to_json": lambda resources: resources},
        load("ray.air"): {"Checkpoint": tune.Checkpoint},
        tune.result: {"DEFAULT_RESULTS_DIR": os.path.expanduser("~/ray_results")},
        tune.logger: {"__getattr__": _dropped_logger, "DEFAULT_LOGGERS": ()},
        tune.Checkpoint.__mro__[-2]: dict.fromkeys(("value", "dir_or_data", "_local_path"), property(os.fspath)),
        tune.ExperimentAnalysis: {
            "get_trial_checkpoints_paths": _checkpoint_paths,
            "get_best_logdir": _best_logdir,
            "best_logdir": property(_best_logdir),
        },
        tune.Result: {"log_dir": property(lambda result: Path(result.path))},
    }
    tune.experiment.Trial.logdir = property(lambda trial: trial.path)
    for owner, members in missing.items():
        for name, value in members.items():
            if not hasattr(owner, name):
                setattr(owner, name, value)
