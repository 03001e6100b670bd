"""What a trainer starts from: a run that is resumed, or another run's weights."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from rollscope.config import Config, Learned, ModelConfig
from rollscope.config.algorithm_defaults import ALGORITHM_DEPENDENT_MODEL_SETTINGS
from rollscope.config.encoding import encode_section
from rollscope.config.facts import Fact, names_with
from rollscope.config.overrides import apply_changes
from rollscope.config.schema import ALGORITHM_NAMES
from rollscope.errors import CheckpointError, ConfigError
from rollscope.storage import rewinding
from rollscope.storage.checkpoints import Checkpoint
from rollscope.storage.finding import is_checkpoint
from rollscope.storage.layout import CHECKPOINTS, CONFIG, DISCARDED
from rollscope.storage.ranking import CheckpointStore
from rollscope.storage.run_folder import RunFolder
from rollscope.storage.stored_settings import run_settings, stored_settings

# The `model` settings that name the user's own network.
_MODULE_SETTINGS = ("module", "module_config")
# The `imitate` settings that have no effect once the clones are made.
_CLONING_SETTINGS = ("steps", "episodes", "policies", "epochs", "lr")


class ResumePoint(NamedTuple):
    """Where a run goes on from."""

    config: Config
    checkpoint: Path | None
    """None for the run's latest."""


def find_resume_point(source: Config | str | os.PathLike[str], changes: Mapping[str, Any]) -> ResumePoint:
    """Check the arguments of `Trainer.resume`, and return the settings and the checkpoint that they stand for."""
    checkpoint = None
    if isinstance(source, Config):
        config = source.replace(**changes)
        if config.run_dir is None:
            raise ConfigError("Set run_dir to the run that should be resumed.")
        run = config.run_dir.expanduser()
    else:
        run = Path(source).expanduser()
        if is_checkpoint(run):
            checkpoint = run
            run = _run_holding(checkpoint)
        settings = _without_dropped_source(apply_changes(run_settings(run), changes))
        config = Config(**_without_unused_sections(settings, changes))
        if config.run_dir is None or config.run_dir.expanduser().resolve() != run.resolve():
            raise ConfigError(f"A run resumes in its own folder. To branch {run}, copy it and resume the copy.")

    # This also refuses a folder that holds no run.
    stored = stored_settings(run)
    if config.init_from is not None:
        is_changed = "init_from" in changes and not isinstance(source, Config)
        if is_changed or "init_from" not in stored:
            raise ConfigError(f"init_from starts a new run, and {run} has begun. Train into another run_dir.")
        # The run's own checkpoints have the model that it took from its parent, which may be gone by now.
        config = with_parents_model(config, CheckpointStore(run / CHECKPOINTS).latest(), trust_code=True)
    if config.imitate.source is not None:
        _refuse_new_imitation(
            config, Checkpoint(checkpoint) if checkpoint else CheckpointStore(run / CHECKPOINTS).latest()
        )
    return ResumePoint(config, checkpoint)


def _without_dropped_source(settings: dict[str, Any]) -> dict[str, Any]:
    """Drop the whole `imitate` section if its source is None, which is how a run goes on without that baseline."""
    imitate = settings.get("imitate")
    if isinstance(imitate, Mapping) and imitate.get("source") is None:
        return {name: value for name, value in settings.items() if name != "imitate"}
    return settings


def _refuse_new_imitation(config: Config, checkpoint: Checkpoint) -> None:
    """Refuse `imitate` settings that a resume would ignore, since the cloning is over or never began."""
    if checkpoint.state.get("imitation", {}).get("is_pending"):
        return
    saved = checkpoint.settings.get("imitate", {})
    given = encode_section(config.imitate)
    changed = [name for name in _CLONING_SETTINGS if saved.get(name) != given.get(name)]
    # A function may be given again, since one with no name is not stored. From here on it is only a baseline.
    is_recorded = config.imitate.kind == "recorded"
    if "source" not in saved or (is_recorded and Path(str(saved["source"])).name != Path(given["source"]).name):
        changed.insert(0, "source")
    if changed:
        raise ConfigError(
            f"imitate.{changed[0]} says how a new run starts, and {config.run_dir} has begun. Train into another "
            "run_dir. To compare this run with a function, add it to evaluation.baselines."
        )


def _without_unused_sections(settings: dict[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Drop the stored settings of algorithms that the changes leave with no policy to train, as by freezing one."""
    if "policies" not in changes:
        return settings
    without_any = {name: value for name, value in settings.items() if name not in ALGORITHM_NAMES}
    unused = set(ALGORITHM_NAMES) - Config(**without_any).algorithms_in_use() - changes.keys()
    return {name: value for name, value in settings.items() if name not in unused}


def _run_holding(checkpoint: Path) -> Path:
    run = Checkpoint(checkpoint).run
    if run.name == DISCARDED:
        raise CheckpointError(f"{checkpoint} was set aside. Bring it back: rollscope resume {run.parent} --undo-rewind")
    if run == checkpoint or not (run / CONFIG).is_file():
        raise CheckpointError(
            f"{checkpoint} is a checkpoint outside any run, so there is no run to go on with. "
            f"Start one from its weights: rollscope train ENV --init-from {checkpoint}"
        )
    return run


def with_parents_model(config: Config, parent: Checkpoint, *, trust_code: bool) -> Config:
    """Fill in the `model` settings that saved weights depend on, wherever the config leaves them unsaid."""
    learned = [name for name, spec in config.policies.items() if isinstance(spec, Learned)]
    if len(learned) > 1:
        policies = dict(config.policies)
        for name in learned:
            if name in parent.policy_ids:
                model = config.model_for(name)
                inherited = _inherited_settings(model, parent, name, trust_code)
                policies[name] = policies[name].replace(model=inherited | _stated_settings(model))
        return config.replace(policies=policies)

    # A lone policy may have had another name, and what it inherits goes into the run's own `model`.
    model = config.model_for(learned[0]) if learned else config.model
    has_namesake = bool(learned) and learned[0] in parent.policy_ids
    saved_name = learned[0] if has_namesake else parent.learned_ids[0]
    return config.replace(model=_inherited_settings(model, parent, saved_name, trust_code))


def _stated_settings(model: ModelConfig) -> dict[str, Any]:
    return {name: getattr(model, name) for name in model.model_fields_set}


def _inherited_settings(model: ModelConfig, parent: Checkpoint, saved_name: str, trust_code: bool) -> dict[str, Any]:
    """Return the settings of a saved policy's network that `model` does not state, and would not get anyway."""
    stated = _stated_settings(model)
    # Where the user names a module, the one that the checkpoint names need not be imported.
    stated_module = {name: stated[name] for name in _MODULE_SETTINGS if name in stated}
    saved = parent.model(saved_name, trust_code=trust_code, **stated_module)
    default = ModelConfig()
    inherited = {}
    for name in sorted({*names_with(ModelConfig, Fact.WEIGHTS), *_MODULE_SETTINGS}):
        could_differ = name in ALGORITHM_DEPENDENT_MODEL_SETTINGS or getattr(saved, name) != getattr(default, name)
        if name not in stated and could_differ:
            inherited[name] = getattr(saved, name)
    return inherited


def undo_rewind(run: str | os.PathLike[str]) -> int:
    """Bring back what a run set aside when it last went on from an earlier checkpoint.

    What it has trained since is set aside in its place, so a second call undoes the first.

    Args:
        run: The run's folder.

    Returns:
        The iteration that the run then stands at.
    """
    path = Path(run).expanduser()
    # This refuses a folder that holds no run.
    stored_settings(path)
    # The folder is opened for its lock, so that no trainer can be writing to it.
    folder = RunFolder(Config(env="", run_dir=path), resume=True)
    try:
        rewinding.undo_rewind(folder.path)
        return CheckpointStore(folder.path / CHECKPOINTS).latest().iteration
    finally:
        folder.close()
