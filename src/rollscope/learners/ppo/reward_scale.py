"""The unit in which rewards are learnt: the deviation of discounted returns, leaving out batches that hold outliers.

The size of a reward is counted in octaves. Its octave is the exponent of the power of two just above it.
"""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from rollscope.batch import RUNNING, Batch
from rollscope.learners.ppo.advantages import discounted_sums
from rollscope.networks.base import Arrays
from rollscope.utils.running_stats import RunningMeanStd

# A reward is an outlier if it is this many octaves above any other, and rewards of that size are rare.
_OUTLIER_GAP_OCTAVES = 6
# They stop being rare once they have come in this many batches, and in this share of all batches.
_RECURRING_BATCHES = 3
_RECURRING_SHARE = 0.05
# An outlier is still learnt from, as a reward of this many units.
_OUTLIER_UNITS = 10.0


@dataclass
class _OctaveStats:
    """The batches whose largest reward is in one octave."""

    batches: int = 0
    returns: RunningMeanStd = field(default_factory=RunningMeanStd)


class RewardScaler:
    """Tracks the deviation of each life's discounted sum of past rewards, from batch to batch.

    Batches are kept apart by the octave of their largest reward. So an outlier can be left out even if it came first,
    and be counted after all if it turns out to recur.
    """

    def __init__(self, gamma: float) -> None:
        self._gamma = gamma
        self._stats_by_octave: dict[int, _OctaveStats] = {}
        # The returns of batches without any reward, and those of a checkpoint of format 1.
        self._always_counted = RunningMeanStd()
        # The returns so far of the lives that go on after the last batch, and that batch's octave.
        self._carried_returns: dict[int, float] = {}
        self._carried_octave = -math.inf
        # What the last batch's rewards are clipped to.
        self._reward_limit = math.inf

    def update(self, batch: Batch) -> float:
        """Add a batch that is ordered `by_life` to the statistics, and return what to divide rewards by."""
        largest_reward = float(np.abs(batch.reward).max())
        octave: float
        if largest_reward:
            _, octave = math.frexp(largest_reward)
            stats = self._stats_by_octave.setdefault(octave, _OctaveStats())
            stats.batches += 1
            moments = stats.returns
        else:
            octave = -math.inf
            moments = self._always_counted
        highest_ordinary = self._highest_ordinary_octave()

        # An outlier must not reach later batches through the returns that are carried over.
        if self._carried_octave > highest_ordinary or not largest_reward:
            self._carried_returns = {}
        self._carried_octave = octave
        moments.update(self._advance_returns(batch))

        scale = self._scale(highest_ordinary)
        has_outlier = octave > highest_ordinary
        self._reward_limit = max(_OUTLIER_UNITS * scale, 2.0**highest_ordinary) if has_outlier else math.inf
        return scale

    def clip_outliers(self, rewards: np.ndarray) -> np.ndarray:
        """Return the rewards of the last batch, with any outlier cut down to a size that can be learnt from."""
        if self._reward_limit == math.inf:
            return rewards
        return np.clip(rewards, -self._reward_limit, self._reward_limit)

    def _advance_returns(self, batch: Batch) -> np.ndarray:
        """Return each transition's discounted sum of its life's rewards so far, and carry the last ones over."""
        follows_previous = np.append(False, batch.life[1:] == batch.life[:-1])
        firsts = np.flatnonzero(~follows_previous)
        lasts = np.flatnonzero(~np.roll(follows_previous, -1))

        terms = batch.reward.copy()
        terms[firsts] += [self._gamma * self._carried_returns.get(life, 0.0) for life in batch.life[firsts].tolist()]
        # These sums look back in time, so they are solved in reverse.
        decay = self._gamma * follows_previous
        returns = discounted_sums(terms[::-1], decay[::-1])[::-1]

        unfinished = lasts[batch.end[lasts] == RUNNING]
        self._carried_returns = dict(zip(batch.life[unfinished].tolist(), returns[unfinished].tolist(), strict=True))
        return returns

    def _highest_ordinary_octave(self) -> float:
        """Return the octave above which rewards are outliers, or infinity if none are."""
        all_batches = sum(stats.batches for stats in self._stats_by_octave.values())
        batches_below = 0
        for octave, next_octave in itertools.pairwise(sorted(self._stats_by_octave)):
            batches_below += self._stats_by_octave[octave].batches
            batches_above = all_batches - batches_below
            is_far = next_octave - octave >= _OUTLIER_GAP_OCTAVES
            is_rare = batches_above < _RECURRING_BATCHES or batches_above < _RECURRING_SHARE * all_batches
            if is_far and is_rare and batches_above <= batches_below:
                return octave
        return math.inf

    def _scale(self, highest_ordinary: float) -> float:
        counted = [self._always_counted]
        for octave in sorted(self._stats_by_octave):
            if octave <= highest_ordinary:
                counted.append(self._stats_by_octave[octave].returns)
        pooled = RunningMeanStd()
        for moments in counted:
            pooled.merge(moments.count, moments.mean, moments.variance)

        deviation = float(pooled.variance) ** 0.5
        # A return that never varies has no deviation to divide by, so its size sets a floor.
        floor = 0.1 * abs(float(pooled.mean))
        return max(deviation, floor) or 1.0

    def state(self) -> Arrays:
        """Return what a checkpoint keeps. Carried returns are not kept, since a resumed run starts new episodes."""
        state = self._always_counted.state("returns")
        batch_counts = [(octave, stats.batches) for octave, stats in self._stats_by_octave.items()]
        state["returns.octaves"] = np.array(batch_counts, np.int64).reshape(-1, 2)
        for octave, stats in self._stats_by_octave.items():
            state |= stats.returns.state(f"returns.{octave}")
        return state

    def load_state(self, state: Mapping[str, np.ndarray]) -> None:
        """Go on from what `state` returned. A checkpoint of format 1 has no octaves."""
        self._always_counted.load("returns", state)
        self._carried_returns = {}
        self._stats_by_octave = {}
        for octave, batches in state.get("returns.octaves", ()):
            stats = _OctaveStats(int(batches))
            stats.returns.load(f"returns.{octave}", state)
            self._stats_by_octave[int(octave)] = stats
