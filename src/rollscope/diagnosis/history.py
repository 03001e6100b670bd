"""A run's results so far, in a fixed amount of memory however long the run is."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

RETURN = "train/return"
LENGTH = "train/length"

# With one more stretch than this, neighbours are joined.
_MAX_STRETCHES = 64
_MAX_POLICIES = 32
# How many of a policy's first updates are kept one by one.
_FIRST_UPDATES = 10
_LEARNER_STATS = frozenset(
    {
        "entropy",
        "action_std",
        "actions_at_bounds",
        "kl",
        "update_kl",
        "update_kept",
        "lr",
        "lr_factor",
        "explained_variance",
        "value_loss",
        "idle_batches",
        "q",
        "epsilon",
    }
)
# Products of a few numbers up to this size are finite.
_LARGEST = 1e50


@dataclass
class NumberSummary:
    """The count, mean, spread and range of some numbers."""

    count: float = 0
    mean: float = 0.0
    squares: float = 0.0
    """The sum of the squared distances from the mean."""
    low: float = math.inf
    high: float = -math.inf

    @classmethod
    def of(cls, values: Iterable[float]) -> Self:
        """Return the tally of these numbers."""
        tally = cls()
        for value in values:
            tally.add(cls(1, value, 0.0, value, value))
        return tally

    def add(self, other: "NumberSummary") -> None:
        """Take in another tally's numbers (Chan, Golub and LeVeque's update)."""
        if not other.count:
            return
        count = self.count + other.count
        shift = other.mean - self.mean
        self.squares += other.squares + shift * shift * self.count * other.count / count
        self.mean += shift * (other.count / count)
        self.count = count
        self.low = min(self.low, other.low)
        self.high = max(self.high, other.high)

    @property
    def deviation(self) -> float:
        """The sample standard deviation, or 0 for fewer than two numbers."""
        return math.sqrt(self.squares / (self.count - 1)) if self.count > 1 else 0.0

    @property
    def is_constant(self) -> bool:
        """Whether there are numbers, and all are the same but for rounding."""
        return self.count > 0 and math.isclose(self.low, self.high, rel_tol=1e-9)


@dataclass
class Stretch:
    """Some iterations in a row."""

    iterations: int = 0
    tallies: defaultdict[str, NumberSummary] = field(default_factory=lambda: defaultdict(NumberSummary))

    def add(self, other: "Stretch") -> None:
        """Take in the iterations that follow."""
        self.iterations += other.iterations
        for key, tally in other.tallies.items():
            self.tallies[key].add(tally)


@dataclass(frozen=True)
class LoggedEvaluation:
    """A scheduled evaluation, beside the training episodes that came just before it."""

    iteration_count: int
    returns: NumberSummary
    training_mean: float


class LogSummary:
    """Tallies of the result keys that a diagnosis reads: for the start of the run, and for each stretch of it."""

    def __init__(self, first_episodes: int) -> None:
        """`first_episodes` is how many episodes stand for the untrained policy."""
        self.iterations = 0
        self.env_steps = 0
        self.sampling_seconds = 0.0
        self.latest: Mapping[str, Any] = {}
        self.start = Stretch()
        """The iterations up to that in which the first episodes had ended."""
        self.first_updates: dict[str, list[dict[str, float]]] = {}
        """By learned policy: the stats of each of its first updates."""
        self.acting_policies: list[str] = []
        """In a multi-agent env: every policy with returns of its own, whether it learns or not."""
        self.evaluation: LoggedEvaluation | None = None
        """The latest."""
        self._first_episodes = first_episodes
        self._stretches: list[Stretch] = []
        self._stretch_length = 1

    def add(self, result: Mapping[str, Any]) -> None:
        """Take the next iteration's result. Keys that are missing, or are not finite numbers, are passed over."""
        iteration = Stretch(iterations=1)
        for key in (RETURN, LENGTH, *map(return_key, self._note_acting_policies(result))):
            iteration.tallies[key] = _episode_tally(result, key)
        for policy, stats in _learner_stats(result).items():
            self._add_update(policy, stats, iteration)

        self.iterations += 1
        self.latest = dict(result)
        self.env_steps = int(number_in(result, "env_steps") or self.env_steps)
        self.sampling_seconds += number_in(result, "time/sample_s") or 0.0
        if self.start.tallies[RETURN].count < self._first_episodes:
            self.start.add(iteration)
        self._append(iteration)

        evaluated = _episode_tally(result, "eval/return")
        training_mean = number_in(result, f"{RETURN}/recent")
        if evaluated.count and training_mean is not None:
            self.evaluation = LoggedEvaluation(self.iterations, evaluated, training_mean)

    def _note_acting_policies(self, result: Mapping[str, Any]) -> list[str]:
        for key in result:
            if isinstance(key, str) and key.startswith("train/policy/") and key.endswith("/return/count"):
                policy = key.removeprefix("train/policy/").removesuffix("/return/count")
                if policy not in self.acting_policies and len(self.acting_policies) < _MAX_POLICIES:
                    self.acting_policies.append(policy)
        return self.acting_policies

    def _add_update(self, policy: str, stats: dict[str, float], iteration: Stretch) -> None:
        if policy not in self.first_updates and len(self.first_updates) >= _MAX_POLICIES:
            return
        if "update_kept" in stats:
            stats["pulled_back"] = float(stats["update_kept"] < 1)
        if "kl" in stats:
            # The mean of this is not thrown by one wild update.
            stats["log_kl"] = math.log(max(stats["kl"], 1e-12))
        if stats.pop("idle_batches", 0):
            # Where every step pays the same, there is no variance to explain.
            stats.pop("explained_variance", None)
        if "explained_variance" in stats:
            # It has no lower bound.
            stats["explained_variance"] = max(stats["explained_variance"], -1.0)

        first = self.first_updates.setdefault(policy, [])
        if len(first) < _FIRST_UPDATES:
            first.append(stats)
        for stat, value in stats.items():
            iteration.tallies[f"learn/{policy}/{stat}"] = NumberSummary(1, value, 0.0, value, value)

    def _append(self, iteration: Stretch) -> None:
        stretches = self._stretches
        if stretches and stretches[-1].iterations < self._stretch_length:
            stretches[-1].add(iteration)
            return
        if len(stretches) == _MAX_STRETCHES:
            for earlier, later in zip(stretches[::2], stretches[1::2], strict=True):
                earlier.add(later)
            del stretches[1::2]
            self._stretch_length *= 2
        stretches.append(iteration)

    def between(self, key: str, start: float = 0.0, stop: float = 1.0, *, at_least: int = 0) -> NumberSummary:
        """Return a key's tally over a part of the run.

        Args:
            key: Such as `RETURN`, or "learn/default/kl".
            start: Where the part begins, from 0 for the run's start to 1 for its end.
            stop: Where it ends. The part holds one stretch at least.
            at_least: The part reaches further back, if it can, until it holds this many numbers.
        """
        last = round(stop * len(self._stretches))
        first = min(round(start * len(self._stretches)), last - 1)
        tally = NumberSummary()
        for index in reversed(range(last)):
            if index < first and tally.count >= at_least:
                break
            tally.add(self._stretches[index].tallies.get(key, NumberSummary()))
        return tally


def return_key(policy: str) -> str:
    """Return the key of the returns of one policy's lives, in a multi-agent env."""
    return f"train/policy/{policy}/return"


def number_in(table: object, key: str) -> float | None:
    """Return an entry of a result or of a table of settings, if it is there and is a finite number."""
    value = table.get(key) if isinstance(table, Mapping) else None
    return float(value) if isinstance(value, int | float) and abs(value) < _LARGEST else None


def _episode_tally(result: Mapping[str, Any], key: str) -> NumberSummary:
    count, mean, deviation, low, high = (
        number_in(result, f"{key}/{stat}") for stat in ("count", "mean", "std", "min", "max")
    )
    if count is None or count < 1 or mean is None or deviation is None or low is None or high is None:
        return NumberSummary()
    return NumberSummary(count, mean, count * deviation * deviation, low, high)


def _learner_stats(result: Mapping[str, Any]) -> dict[str, dict[str, float]]:
    by_policy: dict[str, dict[str, float]] = {}
    for key in result:
        if isinstance(key, str) and key.startswith("learn/"):
            policy, _, stat = key.removeprefix("learn/").rpartition("/")
            if stat in _LEARNER_STATS and (value := number_in(result, key)) is not None:
                by_policy.setdefault(policy, {})[stat] = value
    return by_policy
