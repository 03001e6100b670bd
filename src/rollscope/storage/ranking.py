"""A run's `checkpoints/`: which is the best, which is the latest, and which are kept."""

import json
import math
import re
import shutil
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rollscope.config.direction import direction, is_about
from rollscope.config.facts import Fact
from rollscope.config.overrides import settings_with
from rollscope.errors import CheckpointError, listing
from rollscope.storage import checkpoints
from rollscope.storage.checkpoints import PARTIAL, Checkpoint, Contents

_NAME = re.compile(r"(\d+)(?:-(\d+))?")


def is_from_sampling(key: str) -> bool:
    """Say whether a result key was earned by the weights before the iteration's update."""
    return key.startswith("train/")


def task_of(settings: Mapping[str, Any]) -> str:
    """Return text that is equal for encoded settings that pose the same task."""
    return json.dumps(settings_with(Fact.TASK, settings), sort_keys=True)


def scoring_of(settings: Mapping[str, Any], key: str) -> str:
    """Return text that is equal for encoded settings under which a result key is measured in the same way."""
    reductions = settings.get("metrics", {}).get("info_keys", {})
    scoring = {name: how for name, how in reductions.items() if is_about(key, name)}
    if not is_from_sampling(key):
        scoring |= settings_with(Fact.SCORING, settings)
    # A key that a hook writes may be made of anything.
    is_custom = not key.startswith(("train/", "eval/"))
    for name, changes in settings["evaluation"].get("suites", {}).items():
        if is_custom or key.startswith(f"eval/{name}/"):
            scoring[f"evaluation.suites.{name}"] = changes
    if is_custom or "/vs/" in key:
        scoring |= settings_with(Fact.COMPARISON, settings)
    return json.dumps(scoring, sort_keys=True)


@dataclass(frozen=True)
class Contest:
    """One way of ranking checkpoints. Scores compete only within one task and one way of scoring."""

    task: str
    key: str | None
    scoring: str
    mode: str

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> "Contest":
        """Return the contest that a run's encoded settings ask for."""
        rule = settings["checkpoint"]
        key = rule.get("best_by")
        lower_is_better = settings["evaluation"].get("lower_is_better", ())
        mode = direction(key or "", rule.get("mode"), lower_is_better)
        return cls(task_of(settings), key, scoring_of(settings, key) if key else "", mode)

    def merit(self, scores: Mapping[str, Any]) -> float | None:
        """Return a figure that is higher for better scores, or None if they have none."""
        value = scores.get(self.key or "")
        if not isinstance(value, int | float) or not math.isfinite(value):
            return None
        return value if self.mode == "max" else -value


class _Entry:
    """What the ranking needs to know of one checkpoint."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.name = checkpoint.path.name
        self.scores: dict[str, Any] = checkpoint.state["scores"]
        self.contest = Contest.of(checkpoint.settings)
        self.keep: int = checkpoint.settings["checkpoint"]["keep"]
        self._settings = checkpoint.settings
        self._fits: dict[Contest, bool] = {}

    def fits(self, contest: Contest) -> bool:
        """Say whether this checkpoint's scores were measured as a contest asks."""
        if contest not in self._fits:
            scoring = scoring_of(self._settings, contest.key) if contest.key else ""
            self._fits[contest] = self.contest.task == contest.task and scoring == contest.scoring
        return self._fits[contest]


def _ranked(entries: Collection[_Entry], contest: Contest) -> list[_Entry]:
    """Return those that have a score in a contest, the best first. They come oldest first."""
    merits = {entry: contest.merit(entry.scores) for entry in entries if entry.fits(contest)}
    scored = {entry: merit for entry, merit in reversed(merits.items()) if merit is not None}
    # Of equal scores the later wins, as it has trained for longer.
    return sorted(scored, key=lambda entry: -scored[entry])


class Store:
    """Each checkpoint holds its own scores, so the ranking needs no index that could fall out of step."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        # By name, oldest first. One that cannot be read has no entry, and is never removed.
        self._known: dict[str, _Entry | None] = {}

    def _scan(self) -> list[_Entry]:
        """Catch up with the disk, where the user may have moved some, and return those that can be read."""
        matches = filter(None, (_NAME.fullmatch(path.name) for path in self.folder.glob("*")))
        names = [match[0] for match in sorted(matches, key=lambda match: (int(match[1]), int(match[2] or 0)))]
        self._known = {name: self._known.get(name) or self._read(name) for name in names}
        return [entry for entry in self._known.values() if entry is not None]

    def _read(self, name: str) -> _Entry | None:
        try:
            return _Entry(Checkpoint(self.folder / name))
        except (CheckpointError, KeyError, TypeError):
            return None

    def newest_first(self) -> list[Path]:
        """Return the folders of all that can be read."""
        return [self.folder / entry.name for entry in reversed(self._scan())]

    def latest(self) -> Checkpoint:
        """Return the one that has trained the longest."""
        self._scan()
        if not self._known:
            raise CheckpointError(
                f"{self.folder.parent} has no checkpoint yet. If the run ended before its first, delete the folder "
                "or choose another, and train again."
            )
        return Checkpoint(self.folder / list(self._known)[-1])

    def best(self) -> Checkpoint:
        """Return the best on the run's latest task. If the run ranks none, that is the latest."""
        latest, entries = self.latest(), self._scan()
        current = Contest.of(latest.settings)
        if current.key is None:
            return latest
        if unread := [name for name, entry in self._known.items() if entry is None]:
            raise CheckpointError(
                f"The best checkpoint in {self.folder} cannot be told, since {listing(unread)} cannot be read. "
                f"Copy that again, move it away, or give the folder of another: {listing(e.name for e in entries)}."
            )
        # While a rule ranks nothing, as when it is new or misspelt, the rule before it holds.
        for contest in dict.fromkeys(entry.contest for entry in reversed(entries)):
            if contest.task == current.task and (ranked := _ranked(entries, contest)):
                return Checkpoint(self.folder / ranked[0].name)
        return latest

    def would_own(self, path: Path) -> bool:
        """Say whether a folder at this path is, or would be taken for, one of the run's own checkpoints."""
        return path.resolve().parent == self.folder.resolve() and path.name.partition("-")[0].isdigit()

    def improves(self, scores: Mapping[str, Any], contest: Contest, keep: int) -> bool:
        """Say whether a checkpoint with these scores would join the best."""
        merit = contest.merit(scores)
        if merit is None:
            return False
        merits = [contest.merit(entry.scores) for entry in _ranked(self._scan(), contest)]
        return len(merits) < keep or merit > (merits[keep - 1] or 0.0)

    def add(self, contents: Contents, *, replaces: str | None = None, spare: Collection[str] = ()) -> Path:
        """Write a checkpoint, and only then remove those that are no longer kept.

        `replaces` names one with the same weights and scores, and `spare` some that must stay for now.
        """
        self._scan()
        stem = f"{contents.state['counters']['iteration']:06d}"
        serials = [int(name.partition("-")[2] or 1) for name in self._known if name.partition("-")[0] == stem]
        name = f"{stem}-{max(serials) + 1}" if serials else stem
        checkpoints.write(self.folder / name, contents)
        if replaces in self._known and replaces not in spare:
            self._remove(replaces)
        self._prune(name, spare)
        return self.folder / name

    def add_scores(self, name: str, scores: Mapping[str, Any]) -> None:
        """Record what a checkpoint's weights went on to earn after it was written."""
        checkpoints.add_scores(self.folder / name, scores)
        self._known.pop(name, None)
        self._prune(name, ())

    def awaits_score(self, name: str, contest: Contest) -> bool:
        """Say whether a checkpoint is still there, was written under this contest, and has no score in it."""
        entry = next((entry for entry in self._scan() if entry.name == name), None)
        return entry is not None and entry.contest == contest and contest.merit(entry.scores) is None

    def _prune(self, written: str, spare: Collection[str]) -> None:
        entries = self._scan()
        new = next(entry for entry in entries if entry.name == written)
        if new.contest.key is None:
            kept = {*entries[-new.keep :]}
        else:
            kept = {*_ranked(entries, new.contest)[: new.keep], entries[-1]}
        # A change of settings costs no earlier best, nor the last weights of an earlier task.
        for contest in {entry.contest for entry in entries} - {new.contest}:
            members = [entry for entry in entries if entry.contest == contest]
            kept.update(_ranked(members, contest)[: members[-1].keep])
        kept.update({entry.contest.task: entry for entry in entries}.values())
        for entry in entries:
            if entry not in kept and entry is not new and entry.name not in spare:
                self._remove(entry.name)
        for leftover in self.folder.glob(f"{PARTIAL}*"):
            shutil.rmtree(leftover, ignore_errors=True)

    def _remove(self, name: str) -> None:
        """Take a checkpoint out of the run in one step. Its files are deleted afterwards."""
        del self._known[name]
        doomed = self.folder / f"{PARTIAL}{name}"
        shutil.rmtree(doomed, ignore_errors=True)
        (self.folder / name).rename(doomed)
