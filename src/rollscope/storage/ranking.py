"""A run's `checkpoints/`: which is the best, which is the latest, and which are kept.

A resume may change the task, or how scores are measured, and scores from before and after cannot then be compared. So
each checkpoint is ranked only against those that were scored in the same way, and each such ranking keeps its best.
"""

import contextlib
import json
import math
import re
import shutil
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from rollscope.config.direction import best_mode, is_about
from rollscope.config.facts import Fact
from rollscope.config.overrides import settings_with
from rollscope.errors import CheckpointError, listing
from rollscope.storage import checkpoints
from rollscope.storage.checkpoints import Checkpoint, CheckpointContents
from rollscope.storage.files import PARTIAL_FOLDER_PREFIX

# `000012` is the first checkpoint of iteration 12, and `000012-2` the second.
_FOLDER_NAME = re.compile(r"(?P<iteration>\d+)(?:-(?P<serial>\d+))?")


def is_from_sampling(key: str) -> bool:
    """Say whether a result key was earned by the weights before the iteration's update."""
    return key.startswith(("train/", "self_play/"))


def task_fingerprint(settings: Mapping[str, Any]) -> str:
    """Return a fingerprint of the task. Two runs' encoded settings give the same text if they pose the same task."""
    return json.dumps(settings_with(Fact.TASK, settings), sort_keys=True)


def scoring_fingerprint(settings: Mapping[str, Any], key: str) -> str:
    """Return a fingerprint of those of a run's encoded settings that decide how a result key is measured."""
    relevant = {}
    for info_key, reduction in settings.get("metrics", {}).get("info_keys", {}).items():
        if is_about(key, info_key):
            relevant[info_key] = reduction
    if not is_from_sampling(key):
        relevant.update(settings_with(Fact.SCORING, settings))

    # A key that a hook writes may be made of anything.
    is_custom = not key.startswith(("train/", "eval/"))
    for suite, changes in settings["evaluation"].get("suites", {}).items():
        if is_custom or key.startswith(f"eval/{suite}/"):
            relevant[f"evaluation.suites.{suite}"] = changes
    if is_custom or "/vs/" in key or "/match/" in key:
        relevant.update(settings_with(Fact.COMPARISON, settings))
    return json.dumps(relevant, sort_keys=True)


@dataclass(frozen=True)
class RankingRule:
    """A rule for ranking checkpoints: by one result key, among those with one task and one way of scoring."""

    task: str
    """What `task_fingerprint` returns."""
    key: str | None
    """`checkpoint.best_by`. If it is None, nothing is ranked."""
    scoring: str
    """What `scoring_fingerprint` returns for the key."""
    mode: Literal["max", "min"]

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Self:
        """Return the rule that a run's encoded settings ask for."""
        key = settings["checkpoint"].get("best_by")
        lower_is_better = settings["evaluation"].get("lower_is_better", ())
        return cls(
            task=task_fingerprint(settings),
            key=key,
            scoring=scoring_fingerprint(settings, key) if key else "",
            mode=best_mode(key or "", settings["checkpoint"].get("mode"), lower_is_better),
        )

    def signed_score(self, scores: Mapping[str, Any]) -> float | None:
        """Return the key's value, negated if need be so that higher is better. Return None if it has no finite one."""
        value = scores.get(self.key or "")
        if not isinstance(value, int | float) or not math.isfinite(value):
            return None
        return value if self.mode == "max" else -value


class _Entry:
    """What the ranking needs to know of one checkpoint."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.name = checkpoint.path.name
        self.scores: dict[str, Any] = checkpoint.state["scores"]
        # The rule and `checkpoint.keep` as they were when it was written.
        self.rule = RankingRule.of(checkpoint.settings)
        self.keep: int = checkpoint.settings["checkpoint"]["keep"]
        self._settings = checkpoint.settings
        # Every iteration asks, and the answer takes a walk through all the settings.
        self._is_comparable: dict[RankingRule, bool] = {}

    def is_comparable(self, rule: RankingRule) -> bool:
        """Say whether this checkpoint's scores were measured on a rule's task, and in its way."""
        if rule not in self._is_comparable:
            scoring = scoring_fingerprint(self._settings, rule.key) if rule.key else ""
            self._is_comparable[rule] = self.rule.task == rule.task and scoring == rule.scoring
        return self._is_comparable[rule]


class _Scored(NamedTuple):
    entry: _Entry
    signed_score: float


def _rank(entries: Sequence[_Entry], rule: RankingRule) -> list[_Scored]:
    """Take entries from the oldest to the newest, and return those that have a score under a rule, the best first."""
    scored = []
    # Of equal scores the later wins, as it has trained for longer. The sort keeps their order.
    for entry in reversed(entries):
        score = rule.signed_score(entry.scores)
        if score is not None and entry.is_comparable(rule):
            scored.append(_Scored(entry, score))
    return sorted(scored, key=lambda ranked: ranked.signed_score, reverse=True)


def _best_names(entries: Sequence[_Entry], rule: RankingRule, count: int) -> list[str]:
    return [ranked.entry.name for ranked in _rank(entries, rule)[:count]]


def _names_to_keep(entries: Sequence[_Entry], written: _Entry) -> set[str]:
    """Take entries from the oldest to the newest, and choose those that stay after one of them has been written."""
    kept = {written.name, entries[-1].name}
    if written.rule.key is None:
        kept.update(entry.name for entry in entries[-written.keep :])
    else:
        kept.update(_best_names(entries, written.rule, written.keep))

    # A change of settings costs no earlier best.
    earlier_rules = {entry.rule for entry in entries} - {written.rule}
    for rule in earlier_rules:
        under_rule = [entry for entry in entries if entry.rule == rule]
        kept.update(_best_names(under_rule, rule, under_rule[-1].keep))

    # Nor does it cost the last weights of an earlier task.
    last_of_task = {entry.rule.task: entry.name for entry in entries}
    kept.update(last_of_task.values())
    return kept


def _names_oldest_first(folder: Path) -> list[str]:
    """Return the names in a run's `checkpoints/` that are those of checkpoints."""
    order = {}
    for path in folder.glob("*"):
        if match := _FOLDER_NAME.fullmatch(path.name):
            order[path.name] = (int(match["iteration"]), int(match["serial"] or 0))
    return sorted(order, key=lambda name: order[name])


class CheckpointStore:
    """The checkpoints of one run.

    Each checkpoint holds its own scores and settings, so the ranking needs no index that could fall out of step.

    Attributes:
        folder: The run's `checkpoints/`. Set it again if the run is moved.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        # By name, oldest first. One that cannot be read has None, and is never removed.
        self._entries: dict[str, _Entry | None] = {}

    def newest_first(self) -> list[Path]:
        """Return the folders of all checkpoints that can be read."""
        return [self.folder / entry.name for entry in reversed(self._scan())]

    def latest(self) -> Checkpoint:
        """Return the checkpoint that has trained the longest. Raise `CheckpointError` if it cannot be read."""
        self._scan()
        if not self._entries:
            raise CheckpointError(
                f"{self.folder.parent} has no checkpoint yet. If the run ended before its first, delete the folder "
                "or choose another, and train again."
            )
        newest_name = list(self._entries)[-1]
        return Checkpoint(self.folder / newest_name)

    def best(self) -> Checkpoint:
        """Return the best checkpoint on the run's latest task. If the run ranks none, that is the latest."""
        latest = self.latest()
        current_rule = RankingRule.of(latest.settings)
        if current_rule.key is None:
            return latest

        entries = self._scan()
        unreadable = [name for name, entry in self._entries.items() if entry is None]
        if unreadable:
            readable = [entry.name for entry in entries]
            raise CheckpointError(
                f"The best checkpoint in {self.folder} cannot be told, since {listing(unreadable)} cannot be read. "
                f"Copy that again, move it away, or give the folder of another: {listing(readable)}."
            )

        # While a rule ranks nothing, as when it is new or misspelt, the rule before it holds.
        rules_newest_first = dict.fromkeys(entry.rule for entry in reversed(entries))
        for rule in rules_newest_first:
            if rule.task != current_rule.task:
                continue
            if ranking := _rank(entries, rule):
                return Checkpoint(self.folder / ranking[0].entry.name)
        return latest

    def would_own(self, path: Path) -> bool:
        """Say whether a folder at this path is, or would be taken for, one of the run's own checkpoints."""
        is_in_folder = path.resolve().parent == self.folder.resolve()
        iteration, _, _ = path.name.partition("-")
        return is_in_folder and iteration.isdigit()

    def improves(self, scores: Mapping[str, Any], rule: RankingRule, keep: int) -> bool:
        """Say whether a checkpoint with these scores would be among the best `keep` under a rule."""
        score = rule.signed_score(scores)
        if score is None:
            return False
        ranking = _rank(self._scan(), rule)
        return len(ranking) < keep or score > ranking[keep - 1].signed_score

    def awaits_score(self, name: str, rule: RankingRule) -> bool:
        """Say whether a checkpoint is still there, was written under this rule, and has no score under it."""
        self._scan()
        entry = self._entries.get(name)
        if entry is None or entry.rule != rule:
            return False
        return rule.signed_score(entry.scores) is None

    def add(self, contents: CheckpointContents, *, replaces: str | None = None, spare: Collection[str] = ()) -> Path:
        """Write a checkpoint, and only then remove those that are no longer kept, and older replay buffers.

        Args:
            contents: What to write.
            replaces: The name of a checkpoint with the same weights and scores, which is then not needed.
            spare: The names of checkpoints that must not be removed this time.

        Returns:
            The new checkpoint's folder.
        """
        self._scan()
        name = self._next_name(contents.state["counters"]["iteration"])
        checkpoints.write(self.folder / name, contents)
        if replaces in self._entries and replaces not in spare:
            self._retire(replaces)
        self._prune(name, spare)
        if contents.buffers:
            self._remove_older_buffers(name, spare)
        return self.folder / name

    def _remove_older_buffers(self, name: str, spare: Collection[str]) -> None:
        """Remove the replay buffers that a new checkpoint supersedes. One of another task holds other steps."""
        entries = self._scan()
        written = next(entry for entry in entries if entry.name == name)
        for older in entries[: entries.index(written)]:
            if older.name not in spare and older.rule.task == written.rule.task:
                checkpoints.remove_buffers(self.folder / older.name)

    def add_scores(self, name: str, scores: Mapping[str, Any]) -> None:
        """Record what a checkpoint's weights went on to earn after it was written, and remove those that it beats."""
        checkpoints.add_scores(self.folder / name, scores)
        # The next scan then reads it again.
        self._entries.pop(name, None)
        self._prune(name, spare=())

    def _scan(self) -> list[_Entry]:
        """Catch up with the disk, where the user may have moved some. Return those that can be read, oldest first."""
        entries = {}
        for name in _names_oldest_first(self.folder):
            entries[name] = self._entries.get(name) or self._read_entry(name)
        self._entries = entries
        return [entry for entry in entries.values() if entry is not None]

    def _read_entry(self, name: str) -> _Entry | None:
        try:
            return _Entry(Checkpoint(self.folder / name))
        except (CheckpointError, KeyError, TypeError):
            return None

    def _next_name(self, iteration: int) -> str:
        """Return a name that sorts after those of the iteration's other checkpoints."""
        stem = f"{iteration:06d}"
        serials = []
        for name in self._entries:
            name_stem, _, serial = name.partition("-")
            if name_stem == stem:
                serials.append(int(serial or 1))
        return f"{stem}-{max(serials) + 1}" if serials else stem

    def _prune(self, written_name: str, spare: Collection[str]) -> None:
        """Remove the checkpoints that are no longer kept, by the settings of the one that was just written."""
        entries = self._scan()
        written = next(entry for entry in entries if entry.name == written_name)
        kept = _names_to_keep(entries, written)
        for entry in entries:
            if entry.name not in kept and entry.name not in spare:
                self._retire(entry.name)
        # This also clears away what a crash has left half written or half deleted.
        for leftover in self.folder.glob(f"{PARTIAL_FOLDER_PREFIX}*"):
            shutil.rmtree(leftover, ignore_errors=True)

    def _retire(self, name: str) -> None:
        """Take a checkpoint out of the run in one step, by renaming it. `_prune` then deletes its files."""
        del self._entries[name]
        retired = self.folder / f"{PARTIAL_FOLDER_PREFIX}{name}"
        shutil.rmtree(retired, ignore_errors=True)
        # Windows refuses while a program has one of its files open. The next save then finds it, and tries again.
        with contextlib.suppress(PermissionError):
            (self.folder / name).rename(retired)
