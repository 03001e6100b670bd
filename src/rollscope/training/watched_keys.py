"""Finding a misspelt `stop.metric` or `checkpoint.best_by`, although a right one may be absent for a long time."""

import difflib
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from rollscope.config import Config
from rollscope.errors import ConfigError, listing, suggest

# A key that this many results could have held, and none has, gets a warning.
_OVERDUE_RESULTS = 20
# The same for keys that come from sampling, where iterations are as short as those of SAC and DQN.
_OVERDUE_SHORT_ITERATIONS = 320


class WatchedKeys:
    """Looks through a run's results for the keys that its settings name."""

    def __init__(self, config: Config, *, hooks_write_keys: bool, strict: bool) -> None:
        """Raise ConfigError for a key that no result of this run can have.

        Args:
            config: The run's settings.
            hooks_write_keys: Whether a callback has `on_train_result`, and so may write any key.
            strict: Whether a key that is nearly a real one is an error.
        """
        keys = {"stop.metric": config.stop.metric, "checkpoint.best_by": config.checkpoint.best_by}
        # By setting: its key, until a result has held that.
        self._unseen = {setting: key for setting, key in keys.items() if key}
        self._known_keys: set[str] = set()
        # By setting: how many results could have held its key.
        self._chances: Counter[str] = Counter()
        self._strict = strict
        self._has_short_iterations = bool(config.algorithms_in_use()) and "ppo" not in config.algorithms_in_use()
        self._evaluates = bool(config.evaluation.every)
        for setting, key in self._unseen.items():
            if key.startswith("self_play/") and not config.self_play.every and not hooks_write_keys:
                raise ConfigError(f"{setting} is {key!r}, but there is no self-play. Set self_play.every.")
            if key.startswith("eval/") and not self._evaluates and not hooks_write_keys:
                raise ConfigError(f"{setting} is {key!r}, but the run never evaluates. Set evaluation.every.")

    def recall(self, results: Iterable[Mapping[str, Any]]) -> None:
        """Note the keys of results that need no check, such as those from before a resume."""
        for result in results:
            self._note_keys(result)
            if not self._unseen:
                return

    def check(self, result: Mapping[str, Any]) -> str | None:
        """Look at a new result. Raises ConfigError for a misspelt key, and returns a warning for an overdue one."""
        self._note_keys(result)
        if not self._unseen:
            return None
        if self._strict:
            for setting, key in self._unseen.items():
                self._refuse_near_miss(setting, key)
        could_hold_eval_keys = not self._evaluates or _has_eval_keys(result)
        for setting, key in self._unseen.items():
            if could_hold_eval_keys or not key.startswith("eval/"):
                self._chances[setting] += 1
                needs_longer = self._has_short_iterations and not key.startswith("eval/")
                if self._chances[setting] == (_OVERDUE_SHORT_ITERATIONS if needs_longer else _OVERDUE_RESULTS):
                    return self._warning(setting)
        return None

    def final_warning(self) -> str | None:
        """Return a warning, as training ends, if there have been results and a key was in none of them."""
        if self._unseen and self._known_keys:
            return self._warning(next(iter(self._unseen)))
        return None

    def _note_keys(self, result: Mapping[str, Any]) -> None:
        self._unseen = {setting: key for setting, key in self._unseen.items() if key not in result}
        if self._unseen:
            self._known_keys.update(str(key) for key in result)

    def _refuse_near_miss(self, setting: str, key: str) -> None:
        candidates = [known for known in self._known_keys if _is_near_miss(key, known)]
        if not candidates:
            return
        meant = f"{key}/mean"
        if meant not in candidates:
            meant = difflib.get_close_matches(key, candidates, n=1, cutoff=0)[0]
        raise ConfigError(
            f"{setting} is {key!r}, which no result has. Did you mean {meant!r}? {self._describe_known_keys()} "
            "If it is right, and only rare, resume the run."
        )

    def _warning(self, setting: str) -> str:
        key = self._unseen[setting]
        if self._evaluates and key.startswith("eval/") and not _has_eval_keys(self._known_keys):
            return f"{setting} is {key!r}, but no evaluation has been due yet. Train on, or lower evaluation.every."
        hint = suggest(key, self._known_keys, otherwise="")
        return f"{setting} is {key!r}, which no result has held. {hint} {self._describe_known_keys()}"

    def _describe_known_keys(self) -> str:
        shown = [key for key in self._known_keys if not key.endswith(("/min", "/max", "/std", "/sum", "/count"))]
        return f"The keys so far, with /min, /max, /std, /sum and /count beside each /mean: {listing(shown, limit=60)}."


def _has_eval_keys(keys: Iterable[object]) -> bool:
    return any(str(key).startswith("eval/") for key in keys)


def _is_near_miss(key: str, known: str) -> bool:
    """Say whether `key` is `known` without its `/mean`, or with one part misspelt."""
    if known == f"{key}/mean":
        return True
    parts = key.split("/")
    known_parts = known.split("/")
    if len(parts) != len(known_parts):
        return False
    differences = [pair for pair in zip(parts, known_parts, strict=True) if pair[0] != pair[1]]
    if len(differences) != 1:
        return False
    written, real = differences[0]
    # Where a real key has `mean`, another word is a statistic that does not exist, such as `avg`. The exceptions
    # are `recent`, and the keys of comparisons with baselines, which come only later.
    is_comparison = parts[1:2] in (["vs"], ["match"])
    if written == parts[-1] and real == "mean" and not is_comparison:
        return written != "recent"
    return _is_misspelling(written, real)


def _is_misspelling(written: str, real: str) -> bool:
    """Say whether a word is another with one letter wrong, or with its letters in another order or case."""
    # goal_1 and goal_2 are two metrics.
    if re.sub(r"\d+", "", written) == re.sub(r"\d+", "", real):
        return False
    if sorted(written.lower()) == sorted(real.lower()):
        return True
    # So are speed_x and speed_y, and short words that are one letter apart.
    if written[:-1] == real[:-1] or len(real) <= 3:
        return False
    matches = difflib.SequenceMatcher(None, written, real).get_matching_blocks()
    letters_in_common = sum(match.size for match in matches)
    return max(len(written), len(real)) - letters_in_common == 1
