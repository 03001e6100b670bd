"""What a run on a Unity game adds to its folder: the players' logs, and a model for each behaviour."""

import warnings
from pathlib import Path

from rollscope.errors import RollscopeWarning, printable, shell_word
from rollscope.inference import export
from rollscope.inference.actor import greedy_actor
from rollscope.inference.export import runtime
from rollscope.inference.run_files import file_names, file_of
from rollscope.storage.checkpoints import Checkpoint
from rollscope.storage.finding import find_checkpoint
from rollscope.storage.layout import CHECKPOINTS
from rollscope.training.run import TrainingRun


def _is_unity_game(env: object) -> bool:
    # Asked first, so that other runs do not wait for the Unity package to be imported.
    if getattr(env, "one_per_worker", False) is not True:
        return False
    from rollscope.unity.game import Unity

    return isinstance(env, Unity)


class UnityFiles:
    """Make it before the run starts, so that every player knows the run folder. It does nothing for other envs."""

    def __init__(self, run: TrainingRun) -> None:
        self._run = run
        self.models_are_due = False
        """Whether the run has trained since its models were last written."""
        if _is_unity_game(run.config.env):
            run.config.env.run_dir = run.run_dir

    def write_models(self) -> None:
        """Write the files that `rollscope export RUN onnx --unity` would, if they are due. A refusal is a warning."""
        run = self._run
        is_due = self.models_are_due and _is_unity_game(run.config.env)
        self.models_are_due = False
        if not is_due or run.folder.handed_over or not run.folder.is_in_place():
            return
        if not runtime.is_installed():
            command = f"rollscope export {shell_word(run.folder.display_path)} onnx --unity"
            run.writer.progress.say(f'For a model that the game can run: pip install ".[onnx]", and then {command}')
            return
        for name, file_name in file_names(list(run.policy_store.policies)).items():
            if name in run.policy_store.learners:
                self._write_model(name, Path(file_name))

    def _write_model(self, name: str, file_name: Path) -> None:
        run = self._run
        try:
            file = self._make_file(name)
            export.write_files({run.folder.path / file_name: file})
        except Exception as error:
            # The run itself is whole, and must not end as if it had failed.
            warnings.warn(f"No new model was written for {name!r}. {error}", RollscopeWarning, stacklevel=1)
            return
        run.writer.progress.say(f"Model for Unity: {printable(run.folder.display_path / file_name)}")
        for note in file.notes:
            run.writer.progress.say(f"  {note}")

    def _make_file(self, name: str) -> export.OnnxFile:
        """Return the file of the weights that `evaluate` would score. With no checkpoint, it has the present ones."""
        policy = self._run.policy_store.policies[name]
        checkpoint = self._best_checkpoint(name)
        if checkpoint is None:
            return export.make_file(export.Source(policy), greedy_actor, unity=True)
        # The run's own settings hold the user's module even where a checkpoint cannot name it.
        return file_of(checkpoint, name, policy.config, unity=True)

    def _best_checkpoint(self, name: str) -> Checkpoint | None:
        folder = self._run.folder.path
        if not any((folder / CHECKPOINTS).glob("[0-9]*")):
            return None
        checkpoint = find_checkpoint(folder, name)
        return checkpoint if name in checkpoint.policy_ids else None
