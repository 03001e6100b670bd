"""When a run is saved, which scores go with which weights, and when its logs are rewound."""

import itertools
import math
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rollscope.errors import CheckpointError, RollscopeError, shell_word
from rollscope.metrics.results import Result, is_whole
from rollscope.storage import checkpoints
from rollscope.storage.checkpoints import Checkpoint, Contents
from rollscope.storage.layout import CHECKPOINTS, DISCARDED, FORMAT
from rollscope.storage.ranking import Contest, Store, is_from_sampling
from rollscope.storage.rewinding import rewind
from rollscope.storage.run_folder import FolderLost, RunFolder
from rollscope.training.iteration import IterationSteps


def _numbers(result: Mapping[str, Any]) -> dict[str, Any]:
    return {str(key): value for key, value in result.items() if isinstance(value, int | float) and math.isfinite(value)}


class Saver:
    """Writes the checkpoints of one trainer."""

    def __init__(self, engine: IterationSteps, folder: RunFolder, settings: dict[str, Any]) -> None:
        self._engine = engine
        self._folder = folder
        self._settings = settings
        self._rule = engine.config.checkpoint
        self._contest = Contest.of(settings)
        self._store = Store(folder.path / CHECKPOINTS)
        self._is_saved = True
        self._last_saved = time.monotonic()
        # The result whose scores the present weights have earned, if they have any.
        self._scored: Result | None = None
        # The checkpoint that holds the present weights, and whether a later one of them may take its place.
        self._held_in: str | None = None
        self._may_replace = False
        # A checkpoint that is about to be read, and so must not be removed.
        self._spared: list[str] = []
        self._must_rewind = False
        self._is_folder_lost = False

    @property
    def store(self) -> Store:
        """The run's checkpoints, wherever the folder is now."""
        self._store.folder = self._folder.locate() / CHECKPOINTS
        return self._store

    def _scores(self) -> dict[str, Any]:
        scores = _numbers(self._scored or {})
        has_dropped = any(value for key, value in scores.items() if key.endswith("/dropped"))
        return {
            key: value
            for key, value in scores.items()
            if not is_from_sampling(key) and (not has_dropped or is_whole(scores, key))
        }

    def _improves(self, scores: Mapping[str, Any]) -> bool:
        return self._contest.key is not None and self.store.improves(scores, self._contest, self._rule.keep)

    def _contents(self) -> Contents:
        contents = self._engine.state()
        contents.state["result"] = _numbers(self._engine.result)
        contents.state["scores"] = self._scores()
        contents.state["config"] = self._settings
        return contents

    def weights_changed(self, scored: Result | None = None) -> None:
        """Note that the weights are new, and the result that they are earning, if any."""
        self._is_saved = False
        self._scored = scored
        self._held_in = None

    def state_changed(self, scored: Result | None = None) -> None:
        """Note that there is something new to save, while the learned weights are as they were."""
        self._is_saved = False
        if scored is not None:
            self._scored = scored

    def save_if_best(self) -> None:
        """Save weights that are about to be replaced, if their scores would put them among the best."""
        if not self._is_saved and self._improves(self._scores()):
            self.save()

    def before_sampling(self) -> "SamplingWeights | None":
        """Keep the state that is about to sample, if the run is ranked by what sampling earns."""
        if not is_from_sampling(self._contest.key or ""):
            return None
        return SamplingWeights(self._contents(), self._held_in)

    def after_iteration(self, result: Result, sampled_by: "SamplingWeights | None", seconds: float) -> None:
        """Save whatever is due after an iteration that took this long."""
        if sampled_by is not None:
            self._rank_sampling(sampled_by, result)
        if self._engine.result is not result:
            # A hook has loaded a checkpoint, and saved this iteration before that.
            return
        self._is_saved = False
        rule, iteration = self._rule, self._engine.counters.iteration
        is_first = bool(rule.every or rule.seconds) and iteration == 1
        is_nth = bool(rule.every) and iteration % rule.every == 0
        # It is due if waiting for one more such iteration would take too long.
        is_late = bool(rule.seconds) and time.monotonic() - self._last_saved + seconds >= rule.seconds
        if is_first or is_nth or is_late or self._improves(self._scores()):
            self.save()

    def _rank_sampling(self, weights: "SamplingWeights", result: Result) -> None:
        scores = {key: value for key, value in _numbers(result).items() if is_from_sampling(key)}
        if not self._improves(scores):
            return
        try:
            if weights.held_in is not None and self.store.awaits_score(weights.held_in, self._contest):
                self.store.add_scores(weights.held_in, scores)
                return
            weights.contents.state["scores"] |= scores
            saved = self.store.add(weights.contents)
        except OSError as error:
            raise self._not_saved(error) from None
        self._engine.fire("on_checkpoint_saved", saved)

    def save(self) -> Path:
        """Write a checkpoint in the run folder."""
        contents = self._contents()
        try:
            replaced = self._held_in if self._may_replace else None
            saved = self.store.add(contents, replaces=replaced, spare=self._spared)
            if not self._must_rewind:
                self._folder.write_config(self._settings)
        except OSError as error:
            raise self._not_saved(error) from None
        self._is_saved = self._may_replace = True
        self._held_in = saved.name
        self._last_saved = time.monotonic()
        return self._announce(saved)

    def save_to(self, path: Path) -> Path:
        """Write a checkpoint at a new path, where it is never removed."""
        if path.exists() and (not path.is_dir() or any(path.iterdir())):
            raise CheckpointError(f"{path} already exists, and is left as it is. Choose a new path.")
        if self._store.would_own(path):
            raise CheckpointError(f"The run's own checkpoints go by numbers. Choose another name than {path}.")
        try:
            checkpoints.write(path, self._contents())
        except OSError as error:
            raise CheckpointError(f"The checkpoint was not saved to {path}: {error.strerror}.") from None
        return self._announce(path)

    def _announce(self, saved: Path) -> Path:
        self._engine.fire("on_checkpoint_saved", saved)
        if failure := self._engine.callback_states.failure:
            failure.add_note(f"The weights, and the rest of the state, are saved in {saved}.")
            raise failure
        return saved

    def _not_saved(self, error: OSError) -> CheckpointError:
        earlier = self._store.newest_first()
        last = f"The last good checkpoint is {earlier[0]}." if earlier else "The run has no checkpoint."
        return CheckpointError(
            f"Iteration {self._engine.counters.iteration} was not saved in {self._store.folder}: {error.strerror}. "
            f"{last} Free some space, or call trainer.save(path) with a path on another disk."
        )

    def save_at_end(self, *, interrupted: bool) -> None:
        """Save what is unsaved, as training ends."""
        # An interrupted first batch is saved too, so that the run can always be resumed.
        is_due = not self._is_saved or (interrupted and not self._engine.counters.iteration)
        if is_due and (self._rule.at_end or interrupted) and not (self._folder.handed_over or self._is_folder_lost):
            self.save()

    def rescue(self, lost: FolderLost) -> None:
        """Save beside a run folder that is gone, and say where on the error."""
        if self._is_folder_lost:
            return
        self._is_folder_lost = True
        stem = f"{self._folder.path}-rescued"
        paths = (Path(stem if number == 1 else f"{stem}-{number}") for number in itertools.count(1))
        try:
            saved = self.save_to(next(path for path in paths if not path.exists()))
            lost.add_note(f"The weights are saved in {saved}. Start a new run from there with init_from.")
        except RollscopeError as error:
            lost.add_note(str(error))

    def restore(self, checkpoint: Checkpoint) -> None:
        """Take over a checkpoint's state. The run's logs stay as they are until training goes on from there."""
        self._spared = [checkpoint.path.name]
        try:
            self.save_if_best()
            if self._engine.counters.iteration:
                self.save_at_end(interrupted=False)
        finally:
            self._spared = []
        is_own = self.store.would_own(checkpoint.path)
        self._engine.load_state(checkpoint, self._settings, same_run=is_own)
        self._must_rewind = True
        self._is_saved = is_own
        self._scored = None
        self._held_in = checkpoint.path.name if is_own and checkpoint.state["format"] == FORMAT else None
        self._may_replace = False

    def go_on(self) -> None:
        """Make the folder ready for the next iteration's logs, now that it has been trained."""
        if self._must_rewind:
            counters, journal = self._engine.counters, self._engine.journal
            rewound = rewind(self._folder.locate(), counters.iteration)
            journal.rewind(counters.env_steps)
            self._must_rewind = False
            if rewound:
                journal.progress.notify(
                    f"Training goes on from iteration {rewound.iteration}, so what the run had done up to iteration "
                    f"{rewound.last_iteration} has moved to {self._folder.shown / DISCARDED}. "
                    f"To bring it back: rollscope resume {shell_word(self._folder.shown)} --undo-rewind"
                )
        # A resume's changes are recorded only now that they have worked.
        self._folder.write_config(self._settings)


class SamplingWeights:
    """The state before an iteration, which is what earns that iteration's `train/` keys."""

    def __init__(self, contents: Contents, held_in: str | None) -> None:
        self.contents = contents
        self.held_in = held_in

    def add_new_policies(self, engine: IterationSteps) -> None:
        """Take in the policies that were built during sampling, and are still as they were then."""
        if engine.team.policies.keys() - self.contents.policies.keys():
            self.contents.policies, self.contents.learners = engine.team.state()
            self.held_in = None
