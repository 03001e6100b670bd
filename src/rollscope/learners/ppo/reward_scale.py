"""The unit in which rewards are learnt: the deviation of discounted returns, without the batches of outliers."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from rollscope.batch import RUNNING, Batch
from rollscope.learners.ppo.advantages import discounted_sums
from rollscope.networks.base import Arrays
from rollscope.utils.running_stats import RunningMeanStd

# A reward is an outlier if it is about 2**6 times any other, and rewards of that size are rare. They stop being rare
# once they have come in three batches, and in one batch of every twenty.
_GAP_OCTAVES = 6
_RECURRING_BATCHES, _RECURRING_SHARE = 3, 0.05
# An outlier is still learnt from, as a reward of this many units.
_OUTLIER_UNITS = 10.0


@dataclass
class _Octave:
    """The batches whose largest reward is between two neighbouring powers of two."""

    batches: int = 0
    returns: RunningMeanStd = field(default_factory=RunningMeanStd)


class RewardScaler:
    """Tracks the deviation of each life's discounted sum of past rewards, across cuts.

    Batches are kept apart by the size of their largest reward. So an outlier can be left out even if it came first,
    and taken in after all if it turns out to recur.
    """

    def __init__(self, gamma: float) -> None:
        self._gamma = gamma
        # Keyed by the power of two that the largest reward is below.
        self._octaves: dict[int, _Octave] = {}
        # Returns that always count: those of batches without any reward, and those of a checkpoint of format 1.
        self._ordinary = RunningMeanStd()
        # The sums of lives that the last batch cut, and the highest octave that they may hold a reward of.
        self._open: dict[int, float] = {}
        self._open_octave = -math.inf
        self._limit = math.inf

    def update(self, batch: Batch) -> float:
        """Take in a batch that is ordered `by_life`, and return what to divide rewards by."""
        largest = float(np.abs(batch.reward).max())
        octave: float = -math.inf
        moments = self._ordinary
        if largest:
            octave = math.frexp(largest)[1]
            group = self._octaves.setdefault(octave, _Octave())
            group.batches += 1
            moments = group.returns
        highest = self._highest_ordinary_octave()
        # An outlier must not reach later batches through the sums that are carried over.
        if self._open_octave > highest or not largest:
            self._open = {}
        self._open_octave = octave
        moments.update(self._returns(batch))
        scale = self._scale(highest)
        self._limit = max(_OUTLIER_UNITS * scale, 2.0**highest) if octave > highest else math.inf
        return scale

    def without_outliers(self, rewards: np.ndarray) -> np.ndarray:
        """Return the rewards of the last batch, with any outlier cut down to a size that can be learnt from."""
        return rewards if self._limit == math.inf else np.clip(rewards, -self._limit, self._limit)

    def _returns(self, batch: Batch) -> np.ndarray:
        """Return each transition's discounted sum of its life's rewards so far."""
        follows = np.append(False, batch.life[1:] == batch.life[:-1])
        firsts, lasts = np.flatnonzero(~follows), np.flatnonzero(~np.roll(follows, -1))
        terms = batch.reward.copy()
        terms[firsts] += [self._gamma * self._open.get(life, 0.0) for life in batch.life[firsts].tolist()]
        returns = discounted_sums(terms[::-1], self._gamma * follows[::-1])[::-1]
        cut = lasts[batch.end[lasts] == RUNNING]
        self._open = dict(zip(batch.life[cut].tolist(), returns[cut].tolist(), strict=True))
        return returns

    def _highest_ordinary_octave(self) -> float:
        """Return the octave above which rewards are outliers, or infinity if none are."""
        total = above = sum(group.batches for group in self._octaves.values())
        for octave, following in itertools.pairwise(sorted(self._octaves)):
            above -= self._octaves[octave].batches
            rare = above < _RECURRING_BATCHES or above < _RECURRING_SHARE * total
            if following - octave >= _GAP_OCTAVES and rare and above <= total - above:
                return octave
        return math.inf

    def _scale(self, highest: float) -> float:
        pooled = RunningMeanStd()
        counted = [group.returns for octave, group in sorted(self._octaves.items()) if octave <= highest]
        for each in (self._ordinary, *counted):
            pooled.merge(each.count, each.mean, each.variance)
        # A return that never varies has no deviation to divide by, so its size sets a floor.
        return max(float(pooled.variance) ** 0.5, 0.1 * abs(float(pooled.mean))) or 1.0

    def state(self) -> Arrays:
        """Return the moments. Open lives are not kept, since a resumed run starts new episodes."""
        state = self._ordinary.state("returns")
        counts = [(octave, group.batches) for octave, group in self._octaves.items()]
        state["returns.octaves"] = np.array(counts, np.int64).reshape(-1, 2)
        for octave, group in self._octaves.items():
            state |= group.returns.state(f"returns.{octave}")
        return state

    def load_state(self, state: Mapping[str, np.ndarray]) -> None:
        """Take what `state` returned."""
        self._ordinary.load("returns", state)
        self._open, self._octaves = {}, {}
        for octave, batches in state.get("returns.octaves", ()):
            group = self._octaves[int(octave)] = _Octave(int(batches))
            group.returns.load(f"returns.{octave}", state)
