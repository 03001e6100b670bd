"""When training ends: at a limit, or on a signal."""

import contextlib
import difflib
import re
import signal
import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from rollscope.config import Config, StopConfig
from rollscope.errors import ConfigError, listing, suggest

# A watched key that has not appeared after this many iterations gets a warning.
_PATIENCE = 20


def reached(stop: StopConfig, result: Mapping[str, Any]) -> str | None:
    """Return the limit that a result has reached, if any. An iteration without the watched metric reaches nothing."""
    for name, key in (("env_steps", "env_steps"), ("iterations", "iteration"), ("seconds", "time/total_s")):
        if (limit := getattr(stop, name)) is not None and result.get(key, 0) >= limit:
            return f"stop.{name} = {limit:,}"
    value = result.get(stop.metric or "")
    if isinstance(value, int | float) and stop.at is not None and (value - stop.at) * (1, -1)[stop.mode == "min"] >= 0:
        return f"{stop.metric} = {value:g}"
    return None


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
                if self._chances[setting] == _PATIENCE:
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
    """Ctrl-C and SIGTERM. Sampling and evaluation stop at once. An update ends first, unless a second comes."""

    def __init__(self) -> None:
        self.received: int | None = None
        self._abandonable = self._active = False

    @contextlib.contextmanager
    def caught(self) -> Iterator[None]:
        """Handle both signals during a block. Only the main thread can."""
        self.received = None
        numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        previous = {number: signal.signal(number, self._handle) for number in numbers}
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
            raise KeyboardInterrupt
        self.received = number
        if self._abandonable:
            raise Abandoned
