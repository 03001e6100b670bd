"""When a run is saved, which scores go with which weights, and when its logs are rewound.

A checkpoint holds only the scores that its own weights earned. An iteration's `eval/` keys were earned by the weights
after its update, but its `train/` keys by the weights before, which did the sampling.
"""

import math
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rollscope.errors import CheckpointError, RollscopeError, shell_word
from rollscope.metrics.results import Result, is_unbiased
from rollscope.policy_store import PolicyStore
from rollscope.storage import checkpoints
from rollscope.storage.checkpoints import Checkpoint, CheckpointContents
from rollscope.storage.layout import CHANGES, CHECKPOINTS, DISCARDED, FORMAT
from rollscope.storage.ranking import CheckpointStore, RankingRule, is_from_sampling
from rollscope.storage.rewinding import rewind
from rollscope.storage.run_folder import FolderLost, RunFolder
from rollscope.storage.setting_texts import changed_settings
from rollscope.training.hooks import TrainerHooks
from rollscope.training.result_writer import ResultWriter
from rollscope.training.state import RunState


@dataclass
class StateBeforeSampling:
    """The state before an iteration, which is what earns that iteration's `train/` keys."""

    contents: CheckpointContents
    checkpoint_name: str | None
    """The checkpoint that already holds these weights, if one does."""

    def add_policies(self, names: Collection[str], store: PolicyStore) -> None:
        """Take in the policies that were built during sampling. Call it before they have been updated."""
        if not names:
            return
        contents = self.contents
        contents.policies = {**contents.policies, **{name: store.policies[name].snapshot() for name in names}}
        learners = {name: store.learners[name].state() for name in names if name in store.learners}
        contents.learners = {**contents.learners, **learners}
        self.checkpoint_name = None


class Saver:
    """Writes the checkpoints of one run. The run tells it of every change to the weights."""

    def __init__(
        self, state: RunState, hooks: TrainerHooks, writer: ResultWriter, folder: RunFolder, settings: dict[str, Any]
    ) -> None:
        """`settings` are the run's, encoded as a checkpoint stores them."""
        self._state = state
        self._hooks = hooks
        self._writer = writer
        self._folder = folder
        self._settings = settings
        self._config = state.config.checkpoint
        self._ranking_rule = RankingRule.of(settings)
        self._store = CheckpointStore(folder.path / CHECKPOINTS)
        self._is_saved = True
        self._last_saved_at = time.monotonic()
        # The result whose scores the present weights have earned, if they have any.
        self._earned_result: Result | None = None
        # The checkpoint that holds the present weights, and whether a later one of them may take its place.
        self._checkpoint_name: str | None = None
        self._may_replace_checkpoint = False
        # A checkpoint that is about to be read, and so must not be removed.
        self._spared_names: list[str] = []
        # Whether a checkpoint has been loaded, and the logs may still go past it.
        self._must_rewind = False
        # The settings that differ from those of that checkpoint, with the old and the new value of each.
        self._changed_settings: dict[str, list[str]] = {}
        self._is_folder_lost = False

    @property
    def store(self) -> CheckpointStore:
        """The run's checkpoints, wherever the folder is now."""
        self._store.folder = self._folder.locate() / CHECKPOINTS
        return self._store

    # What the run reports.

    def weights_changed(self) -> None:
        """Note that the learned weights are new, and have earned no scores yet."""
        self._is_saved = False
        self._earned_result = None
        self._checkpoint_name = None

    def state_changed(self) -> None:
        """Note that there is something new to save, while the learned weights are as they were."""
        self._is_saved = False

    def weights_scored(self, result: Result) -> None:
        """Note the result that the present weights are earning. Keys that are added to it later count too."""
        self._is_saved = False
        self._earned_result = result

    def before_sampling(self) -> StateBeforeSampling | None:
        """Return a copy of the state that is about to sample, if the run is ranked by what sampling earns."""
        if not is_from_sampling(self._ranking_rule.key or ""):
            return None
        return StateBeforeSampling(self._contents(), self._checkpoint_name)

    def before_logging(self) -> None:
        """Make the folder ready for an iteration's logs, now that the iteration has been trained."""
        if self._must_rewind:
            self._rewind_logs()
        # A resume's changes to the settings are recorded only now that they have worked.
        self._folder.write_config(self._settings)

    def _rewind_logs(self) -> None:
        counters = self._state.counters
        rewound = rewind(self._folder.locate(), counters.iteration)
        self._writer.rewind(counters.env_steps)
        self._must_rewind = False
        if self._changed_settings:
            first = {"iteration": counters.iteration + 1, "env_steps": counters.env_steps}
            self._folder.append(CHANGES, [first | {"changes": self._changed_settings}])
        if rewound:
            self._writer.progress.notify(
                f"Training goes on from iteration {rewound.iteration}, so what the run had done up to iteration "
                f"{rewound.last_iteration} has moved to {self._folder.display_path / DISCARDED}. "
                f"To bring it back: rollscope resume {shell_word(self._folder.display_path)} --undo-rewind"
            )

    # When to save.

    def after_iteration(self, result: Result, before_sampling: StateBeforeSampling | None, seconds: float) -> None:
        """Save whatever is due after an iteration that took this many seconds."""
        if before_sampling is not None:
            self._save_sampling_state_if_best(before_sampling, result)
        if self._state.result is not result:
            # A hook has loaded a checkpoint, and this iteration was saved before that.
            return
        self._is_saved = False
        if self._is_scheduled(seconds) or self._ranks_among_best(self._earned_scores()):
            self.save()

    def _is_scheduled(self, iteration_seconds: float) -> bool:
        every = self._config.every
        max_seconds = self._config.seconds
        iteration = self._state.counters.iteration
        if iteration == 1 and (every or max_seconds):
            return True
        if every and iteration % every == 0:
            return True
        return self.is_overdue(iteration_seconds)

    def is_overdue(self, seconds_ahead: float) -> bool:
        """Say whether waiting this much longer to save would go past `checkpoint.seconds`."""
        max_seconds = self._config.seconds
        seconds_unsaved = time.monotonic() - self._last_saved_at
        return bool(max_seconds) and seconds_unsaved + seconds_ahead >= max_seconds

    def save_if_best(self) -> None:
        """Save weights that are about to be replaced, if their scores would put them among the best."""
        if not self._is_saved and self._ranks_among_best(self._earned_scores()):
            self.save()

    def save_at_end(self, *, interrupted: bool) -> None:
        """Save what is unsaved, as training ends."""
        if self._folder.handed_over or self._is_folder_lost:
            return
        # An interrupted first batch is saved too, so that the run can always be resumed.
        first_batch_was_cut = interrupted and self._state.counters.iteration == 0
        has_news = not self._is_saved or first_batch_was_cut
        if has_news and (self._config.at_end or interrupted):
            self.save()

    def _save_sampling_state_if_best(self, before: StateBeforeSampling, result: Result) -> None:
        scores = {key: value for key, value in _finite_numbers(result).items() if is_from_sampling(key)}
        if not self._ranks_among_best(scores):
            return
        try:
            if before.checkpoint_name is not None and self.store.awaits_score(
                before.checkpoint_name, self._ranking_rule
            ):
                self.store.add_scores(before.checkpoint_name, scores)
                return
            before.contents.state["scores"] |= scores
            # It may stay the latest checkpoint, and the buffers lose nothing by holding one batch more.
            before.contents.buffers = self._state.policy_store.buffer_states()
            path = self.store.add(before.contents)
        except OSError as error:
            raise self._not_saved_error(error) from None
        self._hooks.fire("on_checkpoint_saved", path)

    def _earned_scores(self) -> dict[str, float]:
        """Return the keys by which the present weights may be ranked."""
        numbers = _finite_numbers(self._earned_result or {})
        scores = {key: value for key, value in numbers.items() if not is_from_sampling(key)}
        has_dropped_values = any(value for key, value in numbers.items() if key.endswith("/dropped"))
        if has_dropped_values:
            return {key: value for key, value in scores.items() if is_unbiased(numbers, key)}
        return scores

    def _ranks_among_best(self, scores: Mapping[str, float]) -> bool:
        return self._ranking_rule.key is not None and self.store.improves(scores, self._ranking_rule, self._config.keep)

    # Writing and reading.

    def save(self) -> Path:
        """Write a checkpoint in the run folder, and return its path."""
        contents = self._contents()
        replaced_name = self._checkpoint_name if self._may_replace_checkpoint else None
        try:
            path = self.store.add(contents, replaces=replaced_name, spare=self._spared_names)
            if not self._must_rewind:
                self._folder.write_config(self._settings)
        except OSError as error:
            raise self._not_saved_error(error) from None
        self._is_saved = True
        self._checkpoint_name = path.name
        self._may_replace_checkpoint = True
        self._last_saved_at = time.monotonic()
        self._announce(path)
        return path

    def save_to(self, path: Path) -> Path:
        """Write a checkpoint at a new path, where it is never removed, and return that path."""
        if path.exists() and (not path.is_dir() or any(path.iterdir())):
            raise CheckpointError(f"{path} already exists, and is left as it is. Choose a new path.")
        if self._store.would_own(path):
            raise CheckpointError(f"The run's own checkpoints go by numbers. Choose another name than {path}.")
        try:
            checkpoints.write(path, self._contents())
        except OSError as error:
            raise CheckpointError(f"The checkpoint was not saved to {path}: {error.strerror}.") from None
        self._announce(path)
        return path

    def rescue(self, lost: FolderLost) -> None:
        """Save beside a run folder that is gone, and add a note to the error that says where."""
        if self._is_folder_lost:
            return
        self._is_folder_lost = True
        try:
            path = self.save_to(_unused_path(f"{self._folder.path}-rescued"))
            lost.add_note(f"The weights are saved in {path}. Start a new run from there with init_from.")
        except RollscopeError as error:
            lost.add_note(str(error))

    def restore(self, checkpoint: Checkpoint) -> None:
        """Take over a checkpoint's state. The run's logs stay as they are until training goes on from there."""
        self._spared_names = [checkpoint.path.name]
        try:
            self.save_if_best()
            if self._state.counters.iteration:
                self.save_at_end(interrupted=False)
        finally:
            self._spared_names = []

        is_own = self.store.would_own(checkpoint.path)
        self._state.load(checkpoint, self._settings, same_run=is_own)
        has_current_format = checkpoint.state["format"] == FORMAT
        self._must_rewind = True
        self._changed_settings = {}
        if is_own:
            is_older = not has_current_format
            self._changed_settings = changed_settings(checkpoint.settings, self._settings, only_shared=is_older)
        self._is_saved = is_own
        self._earned_result = None
        self._checkpoint_name = checkpoint.path.name if is_own and has_current_format else None
        self._may_replace_checkpoint = False

    def _contents(self) -> CheckpointContents:
        contents = self._state.contents()
        contents.state["result"] = _finite_numbers(self._state.result)
        contents.state["scores"] = self._earned_scores()
        contents.state["config"] = self._settings
        contents.buffers = self._state.policy_store.buffer_states()
        return contents

    def _announce(self, path: Path) -> None:
        """Tell the hooks of a new checkpoint. Raises the error of a callback whose state could not be saved in it."""
        self._hooks.fire("on_checkpoint_saved", path)
        failure = self._state.callback_states.failure
        if failure:
            failure.add_note(f"The weights, and the rest of the state, are saved in {path}.")
            raise failure

    def _not_saved_error(self, error: OSError) -> CheckpointError:
        earlier = self._store.newest_first()
        fallback = f"The last good checkpoint is {earlier[0]}." if earlier else "The run has no checkpoint."
        return CheckpointError(
            f"Iteration {self._state.counters.iteration} was not saved in {self._store.folder}: {error.strerror}. "
            f"{fallback} Free some space, or call trainer.save(path) with a path on another disk."
        )


def _finite_numbers(result: Mapping[str, Any]) -> dict[str, float]:
    return {str(key): value for key, value in result.items() if isinstance(value, int | float) and math.isfinite(value)}


def _unused_path(stem: str) -> Path:
    """Return the first of `stem`, `stem-2`, `stem-3` and so on that does not exist."""
    path = Path(stem)
    number = 1
    while path.exists():
        number += 1
        path = Path(f"{stem}-{number}")
    return path
