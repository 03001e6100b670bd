"""When training ends: at a limit, or on a signal."""

import contextlib
import difflib
import math
import re
import signal
import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from rollscope.config import Config
from rollscope.config.direction import direction
from rollscope.errors import ConfigError, listing, suggest
from rollscope.metrics.results import is_whole
from rollscope.metrics.stop_limits import SINCE_BEST

# A watched key that has not appeared after this many iterations gets a warning.
_OVERDUE = 20
_SIGHUP = getattr(signal, "SIGHUP", None)


class Patience:
    """Counts the values of `stop.metric` that have come since its best."""

    def __init__(self, config: Config) -> None:
        self._is_on = config.stop.patience is not None
        self._key = config.stop.metric or ""
        self._mode = direction(self._key, config.stop.mode, config.evaluation.lower_is_better)
        self._best: float | None = None
        self._since_best = 0

    def count(self, result: Mapping[str, Any], into: dict[str, Any]) -> None:
        """Take in a result's value, if it has one, and write the count into another or the same."""
        value = result.get(self._key)
        if isinstance(value, int | float) and math.isfinite(value) and is_whole(result, self._key):
            is_better = self._best is None or (value < self._best if self._mode == "min" else value > self._best)
            self._best = value if is_better else self._best
            self._since_best = 0 if is_better else self._since_best + 1
        if self._is_on:
            into[SINCE_BEST] = self._since_best

    def state(self) -> dict[str, Any]:
        """Return what a checkpoint keeps."""
        return {"key": self._key, "mode": self._mode, "best": self._best, "since_best": self._since_best}

    def load_state(self, state: Mapping[str, Any]) -> None:
        """Go on counting, unless the count was of another metric."""
        is_same = (state.get("key"), state.get("mode")) == (self._key, self._mode)
        self._best = state["best"] if is_same else None
        self._since_best = state["since_best"] if is_same else 0


class WatchedKeys:
    """Finds a misspelt `stop.metric` or `checkpoint.best_by`, although a right one may be absent for a long time."""

    def __init__(self, config: Config, hooks_write_keys: bool, *, strict: bool) -> None:
        settings = {"stop.metric": config.stop.metric, "checkpoint.best_by": config.checkpoint.best_by}
        self._unseen = {setting: key for setting, key in settings.items() if key}
        self._known: set[str] = set()
        self._strict = strict
        # How many results could have held a key, by setting.
        self._chances = dict.fromkeys(settings, 0)
        self._evaluates = bool(config.evaluation.every)
        for setting, key in self._unseen.items():
            if key.startswith("eval/") and not config.evaluation.every and not hooks_write_keys:
                raise ConfigError(f"{setting} is {key!r}, but the run never evaluates. Set evaluation.every.")

    def recall(self, results: Iterable[Mapping[str, Any]]) -> None:
        """Take in what a run had logged before it was resumed."""
        for result in results:
            self._see(result)
            if not self._unseen:
                return

    def _see(self, result: Mapping[str, Any]) -> None:
        self._unseen = {setting: key for setting, key in self._unseen.items() if key not in result}
        if self._unseen:
            self._known |= set(map(str, result))

    def check(self, result: Mapping[str, Any]) -> str | None:
        """Raise for a key that is a near miss of a real one. Return a warning for one that is overdue."""
        self._see(result)
        if not self._unseen:
            return None
        for setting, key in self._unseen.items() if self._strict else ():
            if near := [known for known in self._known if _is_slip(key, known)]:
                meant = f"{key}/mean" if f"{key}/mean" in near else difflib.get_close_matches(key, near, 1, 0)[0]
                raise ConfigError(
                    f"{setting} is {key!r}, which no result has. Did you mean {meant!r}? {self._keys()} "
                    "If it is right, and only rare, resume the run."
                )
        evaluated = not self._evaluates or any(str(key).startswith("eval/") for key in result)
        for setting, key in self._unseen.items():
            if evaluated or not key.startswith("eval/"):
                self._chances[setting] += 1
                if self._chances[setting] == _OVERDUE:
                    return self._warning(setting)
        return None

    def overdue(self) -> str | None:
        """Return a warning if a watched key has never appeared."""
        return self._warning(next(iter(self._unseen))) if self._unseen and self._known else None

    def _warning(self, setting: str) -> str:
        key = self._unseen[setting]
        if self._evaluates and key.startswith("eval/") and not any(known.startswith("eval/") for known in self._known):
            return f"{setting} is {key!r}, but no evaluation has been due yet. Train on, or lower evaluation.every."
        return (
            f"{setting} is {key!r}, which no result has held. {suggest(key, self._known, otherwise='')} {self._keys()}"
        )

    def _keys(self) -> str:
        shown = [key for key in self._known if not key.endswith(("/min", "/max", "/std", "/sum", "/count"))]
        return f"The keys so far, with /min, /max, /std, /sum and /count beside each /mean: {listing(shown, limit=60)}."


def _is_slip(key: str, known: str) -> bool:
    """Say whether `key` is `known` with its last part left off, or with one part misspelt."""
    ours, theirs = key.split("/"), known.split("/")
    if theirs[-1] == "mean" and theirs[:-1] == ours:
        return True
    differing = [(a, b) for a, b in zip(ours, theirs, strict=False) if a != b]
    if len(ours) != len(theirs) or len(differing) != 1:
        return False
    a, b = differing[0]
    if a == ours[-1] and b == "mean" and ours[1:2] != ["vs"]:
        return a != "recent"
    if re.sub(r"\d+", "", a) == re.sub(r"\d+", "", b):
        # goal_1 and goal_2 are two metrics, and so are speed_x and speed_y below.
        return False
    blocks = difflib.SequenceMatcher(None, a, b).get_matching_blocks()
    one_letter = max(len(a), len(b)) - sum(block.size for block in blocks) == 1 and len(b) > 3 and a[:-1] != b[:-1]
    return one_letter or sorted(a.lower()) == sorted(b.lower())


class Abandoned(BaseException):
    """Unwinds a batch that a signal has cut short. Not an Exception, so that no env or hook takes it for its own."""


class Signals:
    """Ctrl-C, SIGTERM and SIGHUP. Sampling and evaluation stop at once. An update ends first, unless a second comes."""

    def __init__(self) -> None:
        self.received: int | None = None
        self._abandonable = self._active = False

    @contextlib.contextmanager
    def caught(self) -> Iterator[None]:
        """Handle the signals during a block. Only the main thread can."""
        self.received = None
        numbers = [signal.SIGINT, signal.SIGTERM]
        # Under nohup it is ignored, and the run is meant to outlive its terminal.
        if _SIGHUP is not None and signal.getsignal(_SIGHUP) is not signal.SIG_IGN:
            numbers.append(_SIGHUP)
        is_main_thread = threading.current_thread() is threading.main_thread()
        previous = {number: signal.signal(number, self._handle) for number in numbers if is_main_thread}
        self._active = True
        try:
            yield
        finally:
            self._active = False
            for number, handler in previous.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    @contextlib.contextmanager
    def abandonable(self) -> Iterator[None]:
        """Mark a block that changes no weights, and so may be given up."""
        self._abandonable = True
        try:
            if self._active and self.received is not None:
                raise Abandoned
            yield
        finally:
            self._abandonable = False

    def _handle(self, number: int, frame: object) -> None:
        if self.received is not None:
            # One closed terminal sends several signals, and none of them is a user who will not wait.
            if _SIGHUP in (number, self.received):
                return
            raise KeyboardInterrupt
        self.received = number
        if self._abandonable:
            raise Abandoned
