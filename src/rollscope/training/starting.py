"""What a trainer starts from: a run that is resumed, or another run's weights."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rollscope.config import Config, Learned, ModelConfig
from rollscope.config.facts import Fact, names_with
from rollscope.config.overrides import changed
from rollscope.errors import CheckpointError, ConfigError
from rollscope.storage import rewinding
from rollscope.storage.checkpoints import Checkpoint
from rollscope.storage.finding import is_checkpoint
from rollscope.storage.layout import CHECKPOINTS, CONFIG, DISCARDED
from rollscope.storage.ranking import Store
from rollscope.storage.run_folder import RunFolder
from rollscope.storage.stored_settings import run_settings, stored_settings


def resumed(source: Config | str | os.PathLike[str], changes: Mapping[str, Any]) -> tuple[Config, Path | None]:
    """Return the settings to resume with, and the checkpoint to go on from if one was named."""
    chosen = None
    if isinstance(source, Config):
        config = source.replace(**changes)
        if config.run_dir is None:
            raise ConfigError("Set run_dir to the run that should be resumed.")
        run = config.run_dir.expanduser()
    else:
        run = Path(source).expanduser()
        if is_checkpoint(run):
            chosen, run = run, _run_holding(run)
        config = Config(**changed(run_settings(run), changes))
        if config.run_dir is None or config.run_dir.expanduser().resolve() != run.resolve():
            raise ConfigError(f"A run resumes in its own folder. To branch {run}, copy it and resume the copy.")
    if config.init_from is not None:
        if "init_from" not in stored_settings(run) or ("init_from" in changes and not isinstance(source, Config)):
            raise ConfigError(f"init_from starts a new run, and {run} has begun. Train into another run_dir.")
        config = with_parents_model(config, Store(run / CHECKPOINTS).latest(), trust_code=True)
    stored_settings(run)
    return config, chosen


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
    inherited = {*names_with(ModelConfig, Fact.WEIGHTS), "module", "module_config"}

    def model_of(name: str, given: ModelConfig) -> dict[str, Any]:
        stated = {key: getattr(given, key) for key in given.model_fields_set}
        own_code = {key: stated[key] for key in ("module", "module_config") if key in stated}
        saved = parent.model(name, trust_code=trust_code, **own_code)
        default = ModelConfig()
        unsaid = [key for key in inherited - stated.keys() if getattr(saved, key) != getattr(default, key)]
        return {key: getattr(saved, key) for key in sorted(unsaid)} | stated

    learned = [name for name, spec in config.policies.items() if isinstance(spec, Learned)]
    if len(learned) <= 1:
        source = learned[0] if learned and learned[0] in parent.policy_ids else parent.learned_ids[0]
        given = config.model_for(learned[0]) if learned else config.model
        filled = {key: value for key, value in model_of(source, given).items() if key not in given.model_fields_set}
        return config.replace(model=filled)
    policies = dict(config.policies)
    for name in learned:
        if name in parent.policy_ids:
            policies[name] = policies[name].replace(model=model_of(name, config.model_for(name)))
    return config.replace(policies=policies)


def undo_rewind(run: str | os.PathLike[str]) -> int:
    """Bring back what a run set aside when it last went on from an earlier checkpoint.

    What it has trained since is set aside in its place, so a second call undoes the first. Returns the iteration
    that the run then stands at.
    """
    path = Path(run).expanduser()
    stored_settings(path)
    folder = RunFolder(Config(env="", run_dir=path), resume=True)
    try:
        rewinding.undo_rewind(folder.path)
        return Store(folder.path / CHECKPOINTS).latest().iteration
    finally:
        folder.close()
