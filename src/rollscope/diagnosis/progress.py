"""What the curve of the return says: whether it has risen, still rises, has fallen, or never moved."""

import math
from collections.abc import Iterator

from rollscope.config.direction import best_mode
from rollscope.diagnosis.findings import Finding, number
from rollscope.diagnosis.history import LENGTH, RETURN, LogSummary, NumberSummary, number_in, return_key
from rollscope.diagnosis.stored import StoredSettings

# The fewest episodes that stand for a part of the run.
MIN_EPISODES = 10
# How many standard errors a difference needs. It is strict, since the live report looks after every iteration.
_CLEAR = 3.5
# It takes fewer to believe that a run which has risen goes on rising, or to hold back from calling one flat.
_LIKELY = 2.5
# A run is too short to be called flat until it has all of these.
_FLAT_ITERATIONS = 10
_FLAT_ENV_STEPS = 5000
_FLAT_EPISODES = 50
# Nor is anything said of a run with fewer than these.
_MIN_ITERATIONS = 3
MIN_ENV_STEPS = 1000
_MIN_EPISODES_WITHOUT_REWARD = 20
# Shares of the whole rise. On a straight line, the last quarter is 0.29 above the third, and the last eighth 0.14
# above the seventh.
_RISE_OF_LAST_QUARTER = 0.18
_RISE_OF_LAST_EIGHTH = 0.04
_AT_THE_BEST = 0.01
_NEAR_THE_BEST = 0.1
_LARGE_FALL = 0.5
LARGE_GAP = 0.3

MORE_REWARD = (
    "Check that step() returns the reward. If it is only hard to reach, pay for progress towards it, start some "
    "episodes near it, or show the way with imitate.source."
)
WIDEN_TRAINING = "Widen env_config, so that training meets what evaluation.env_config asks for."
GENERAL_CURE = (
    "Raise stop.env_steps, since some tasks are slow to start. If that does not help, begin with an easier version "
    "of the task, or pay for progress towards the goal."
)


def is_clearly_above(higher: NumberSummary, lower: NumberSummary, errors: float = _CLEAR) -> bool:
    """Say whether one mean is above another by more than chance would give: by this many standard errors."""
    if min(higher.count, lower.count) < 3:
        return False
    # A few episodes that happen to be alike prove little, so neither side's spread counts for less than the pooled one.
    pooled = (higher.squares + lower.squares) / (higher.count + lower.count - 2)
    variance = sum(max(tally.deviation**2, pooled) / tally.count for tally in (higher, lower))
    is_same = math.isclose(higher.mean, lower.mean, rel_tol=1e-9)
    return not is_same and higher.mean - lower.mean > errors * math.sqrt(variance)


class CurveReading:
    """One reading of the curve. A higher return is always the better one, since that is what the learners seek."""

    def __init__(self, history: LogSummary, settings: StoredSettings) -> None:
        self._history = history
        self._settings = settings
        learned = list(history.first_updates)
        plays_beside_others = len(learned) == 1 and len(history.acting_policies) > 1
        self.key = return_key(learned[0]) if plays_beside_others else RETURN
        self.whole = history.between(self.key)
        self.start = history.start.tallies.get(self.key, NumberSummary())
        self.recent = history.between(self.key, 0.75, at_least=MIN_EPISODES)
        eighths = [history.between(self.key, part / 8, (part + 1) / 8, at_least=MIN_EPISODES) for part in range(8)]
        self.peak = max((part for part in eighths if part.count), key=lambda part: part.mean, default=NumberSummary())
        """The best eighth of the run."""

    @property
    def why_unreadable(self) -> str | None:
        """The reason for which the curve says nothing of how well the run learns, if there is one."""
        history = self._history
        if self._settings.get("self_play.every") or self._returns_cancel():
            return "the agents play against each other, so their return does not show progress"
        if history.iterations < _MIN_ITERATIONS or history.env_steps < MIN_ENV_STEPS:
            return "the run is too short"
        if self.whole.count < self.start.count + MIN_EPISODES:
            return "too few training episodes have ended"
        return None

    def _returns_cancel(self) -> bool:
        if self.key != RETURN:
            return False
        lives = [self._history.between(return_key(policy)) for policy in self._history.acting_policies]
        return any(self.whole.deviation < 0.5 * tally.deviation for tally in lives)

    @property
    def why_no_stall_shows(self) -> str | None:
        """The reason for which a return that stalls or falls would not show a fault, if there is one."""
        if len(self._history.first_updates) > 1 or (self._settings.declares_a_game and self.key == RETURN):
            return self.why_unreadable or "one agent's return may stall because another gets better"
        if self._history.iterations < _FLAT_ITERATIONS:
            return self.why_unreadable or "the run is too short"
        return self.why_unreadable

    @property
    def rise(self) -> float:
        """How far the recent return is above that of the first episodes."""
        return self.recent.mean - self.start.mean

    @property
    def has_risen(self) -> bool:
        """Whether the recent return is clearly above that of the first episodes."""
        return self.why_unreadable is None and is_clearly_above(self.recent, self.start)

    @property
    def is_flat(self) -> bool:
        """Whether the run has had time to learn from nothing, and does no better than at its start."""
        history = self._history
        is_long_enough = history.env_steps >= _FLAT_ENV_STEPS and self.whole.count >= _FLAT_EPISODES
        if self.why_no_stall_shows or not is_long_enough or self._settings.starts_trained:
            return False
        if is_clearly_above(self.recent, self.start, _LIKELY) or self._has_reached_target():
            return False
        # The start has few episodes. A slow rise shows better between the halves of the run.
        return not is_clearly_above(history.between(self.key, 0.5), history.between(self.key, 0.0, 0.5), _LIKELY)

    @property
    def has_fallen(self) -> bool:
        """Whether much of what the run once gained has been lost again."""
        if self.why_no_stall_shows:
            return False
        if not is_clearly_above(self.peak, self.start):
            return False
        fall = self.peak.mean - self.recent.mean
        return fall > _LARGE_FALL * (self.peak.mean - self.start.mean) and is_clearly_above(self.peak, self.recent)

    @property
    def has_settled_for_less(self) -> bool:
        """Whether some earlier episode did far better than any recent one."""
        if self.why_no_stall_shows:
            return False
        return self.whole.high - self.recent.high > max(3 * self.recent.deviation, abs(self.rise), 1e-9)

    def is_the_best_seen(self, score: float) -> bool:
        """Say whether a return is that of the run's best single episode, or very nearly."""
        return abs(self.whole.high - score) <= _AT_THE_BEST * (self.whole.high - self.start.mean)

    def _is_near_a_ceiling(self, score: float) -> bool:
        """Say whether a mean return is near that of the best episode, and that record has stopped moving."""
        record_stands = self.is_the_best_seen(self._history.between(self.key, 0.0, 0.75).high)
        return record_stands and self.whole.high - score <= _NEAR_THE_BEST * (self.whole.high - self.start.mean)

    def _has_reached_target(self) -> bool:
        metric = self._settings.get("stop.metric")
        target = self._settings.number("stop.at")
        value = number_in(self._history.latest, metric) if isinstance(metric, str) else None
        if target is None or value is None:
            return False
        mode = best_mode(metric, self._settings.get("stop.mode"), self._settings.lower_is_better())
        return value <= target if mode == "min" else value >= target

    def describe(self) -> str:
        """Return a sentence that compares the start with the end."""
        return (
            f"The mean return was {number(self.start.mean)} in the first {self.start.count:,.0f} episodes, and "
            f"{number(self.recent.mean)} in the last {self.recent.count:,.0f}."
        )

    # Findings.

    def findings(self, cure_for_standstill: str | None) -> Iterator[Finding]:
        """Yield what the curve alone shows to be wrong. The argument is the advice for a flat one, if any is known."""
        if finding := self._no_reward():
            yield finding
            return
        if self.has_fallen:
            yield self._got_worse()
        elif self.is_flat:
            yield self._no_better_than_untrained(cure_for_standstill or GENERAL_CURE)
        elif self.has_risen:
            yield from self._still_improving()
        if self.has_risen:
            yield from self._evaluation_gap()

    def _no_reward(self) -> Finding | None:
        history = self._history
        total = history.between(RETURN)
        is_short = history.iterations < _MIN_ITERATIONS or history.env_steps < MIN_ENV_STEPS
        if is_short or total.count < _MIN_EPISODES_WITHOUT_REWARD or self._settings.starts_trained:
            return None
        lives = [history.between(return_key(policy)) for policy in history.acting_policies]
        if not all(tally.is_constant for tally in [total, *lives]):
            return None
        evidence = f"All {total.count:,.0f} training episodes had a return of {number(total.low)}"
        if not any(tally.low for tally in [total, *lives]):
            return Finding("no_reward", "The agent has never met a reward.", f"{evidence}.", MORE_REWARD)
        # The same return, earned sooner, is worth more once it is discounted.
        lengths = history.between(LENGTH)
        if not lengths.is_constant:
            return None
        summary = "Every episode is paid the same, so there is nothing to learn from."
        return Finding("no_reward", summary, f"{evidence}, and a length of {number(lengths.low)}.", MORE_REWARD)

    def _got_worse(self) -> Finding:
        return Finding(
            "got_worse",
            "The run has lost much of what it had learnt.",
            f"{self.describe()} In the best eighth of the run it was {number(self.peak.mean)}.",
            f"Unless the task was made harder on purpose, lower {self._section()}.lr, or give it a schedule that "
            "falls. Set checkpoint.best_by to keep the best weights.",
        )

    def _no_better_than_untrained(self, advice: str) -> Finding:
        summary = "The policy does no better than it did untrained."
        return Finding("no_better_than_random", summary, self.describe(), advice)

    def _still_improving(self) -> Iterator[Finding]:
        history = self._history
        third_quarter = history.between(self.key, 0.5, 0.75, at_least=MIN_EPISODES)
        seventh = history.between(self.key, 0.75, 0.875, at_least=MIN_EPISODES)
        last = history.between(self.key, 0.875, at_least=MIN_EPISODES)
        late_rise = self.recent.mean - third_quarter.mean
        if late_rise < _RISE_OF_LAST_QUARTER * self.rise or not is_clearly_above(self.recent, third_quarter, _LIKELY):
            return
        # In a very short run the two eighths are the same iterations.
        has_levelled = seventh != last and last.mean - seventh.mean < _RISE_OF_LAST_EIGHTH * self.rise
        if has_levelled or self._is_near_a_ceiling(last.mean) or self._has_reached_target():
            return
        yield Finding(
            "still_improving",
            "The return was still rising at the end of the logs.",
            f"Its mean was {number(self.start.mean)} at the start, {number(third_quarter.mean)} in the third quarter "
            f"of the run, and {number(self.recent.mean)} in the last.",
            f"Train for longer: resume the run with stop.env_steps = {2 * history.env_steps}.",
        )

    def _evaluation_gap(self) -> Iterator[Finding]:
        evaluation = self._history.evaluation
        if evaluation is None or self.key != RETURN or evaluation.iteration_count < self._history.iterations / 2:
            return
        # The lower of two readings, since the return may have been rising or falling.
        trained = min(evaluation.training_mean, self.recent.mean)
        gap = trained - evaluation.returns.mean
        deviation = max(evaluation.returns.deviation, self.recent.deviation)
        error = deviation * math.sqrt(1 / evaluation.returns.count + 1 / self.recent.count)
        if gap <= max(_CLEAR * error, LARGE_GAP * self.rise):
            return
        if self._settings.get("evaluation.env_config"):
            advice = WIDEN_TRAINING
        elif not self._settings.get("evaluation.sample"):
            advice = "Evaluation takes the likeliest action, and training does not. Try evaluation.sample = true."
        else:
            advice = "Look for what the env or a callback does only in training, or only in evaluation."
        yield Finding(
            "train_eval_gap",
            "The policy does much worse in evaluation than in training.",
            f"The latest evaluation's mean return was {number(evaluation.returns.mean)}, against {number(trained)} "
            "in training.",
            advice,
        )

    def _section(self) -> str:
        return self._settings.algorithm(next(iter(self._history.first_updates), None))
