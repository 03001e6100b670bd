"""What depends on the action, found from random play alone, so that the env need not repeat under a seed.

Beside each random action, a second one is drawn and never sent. If an outcome does not depend on the action, the two
could be swapped. Then each term of sum((action - unsent) * outcome) is as likely to be negative as positive, and by
Hoeffding's inequality the sum passes z times the root of its summed squares with a chance below 2 exp(-z^2 / 2).
That holds whatever the outcome's distribution, the action masks, and the links between one step and the next.
"""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from gymnasium import spaces as gym

from rollscope.diagnosis.players import LifeTrace
from rollscope.spaces import ActionCodec

# The chance of seeing a dependence that is not there, over all the columns that are tried.
_FALSE_ALARMS = 0.01
_MAX_ROWS = 10_000
_MAX_ACTION_COLUMNS = 128
# Choices beyond this many share columns.
_MAX_CHOICES = 32
# How many steps ahead a delayed reward is looked for.
_DELAY = 10
# Under this correlation with its previous value, an input is drawn anew at each step.
_NO_MEMORY = 0.15


def depends(contrasts: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """Say which outcomes depend on the action, shape [outcomes].

    Args:
        contrasts: Features of each action less those of its unsent twin, shape [rows, features].
        outcomes: What followed each action, shape [rows, outcomes].
    """
    sums = contrasts.T @ outcomes
    squares = (contrasts**2).T @ outcomes**2
    threshold = 2 * math.log(2 * max(sums.size, 1) / _FALSE_ALARMS)
    return (sums**2 > threshold * squares).any(axis=0)


class RandomPlay:
    """The steps of some lives in which actions were random."""

    def __init__(self, lives: Sequence[LifeTrace], actions: ActionCodec) -> None:
        self._lives = []
        self.rows = 0
        for life in lives:
            if self.rows < _MAX_ROWS:
                self._lives.append(life)
                self.rows += len(life.actions)
        self._inputs = np.concatenate([life.features for life in self._lives], dtype=float)
        self._is_last = np.concatenate([_only_last(len(life.actions)) for life in self._lives])
        sent = np.concatenate([life.actions for life in self._lives])
        unsent = np.concatenate([life.unsent_actions for life in self._lives])
        self._contrasts = _action_features(sent, actions) - _action_features(unsent, actions)

    @cached_property
    def _payoffs(self) -> np.ndarray:
        """Each step's reward, the rewards soon after it, and whether the life ended. Shape [rows, 3]."""
        rewards = np.concatenate([life.rewards() for life in self._lives])
        soon = np.concatenate([_sums_ahead(life.rewards()) for life in self._lives])
        return _centred(np.stack([rewards, soon, self._is_last], axis=1))

    @cached_property
    def action_moves_observation(self) -> bool:
        """Whether the next observation is seen to depend on the action."""
        has_next = ~self._is_last[:-1]
        if not has_next.any():
            return False
        changes = np.diff(self._inputs, axis=0)[has_next]
        outcomes = np.concatenate([changes, np.abs(changes), self._inputs[1:][has_next]], axis=1)
        return bool(depends(self._contrasts[:-1][has_next], _centred(outcomes)).any())

    @cached_property
    def some_action_pays(self) -> bool:
        """Whether some action is seen to pay more than another, whatever the observation."""
        return bool(depends(self._contrasts, self._payoffs).any())

    @cached_property
    def telling_inputs(self) -> np.ndarray:
        """Which of the observation's features are seen to say which action pays, shape [features]."""
        products = _centred(self._inputs)[:, None, :] * self._payoffs[:, :, None]
        by_payoff = depends(self._contrasts, products.reshape(self.rows, -1)).reshape(products.shape[1:])
        return np.logical_or.reduce(by_payoff, axis=0)

    def is_drawn_anew(self, columns: slice) -> bool:
        """Say whether some features are unrelated to their values one step before, as noise is."""
        values = _centred(self._inputs[:, columns])
        has_next = ~self._is_last[:-1]
        if not values.size or not has_next.any():
            return bool(values.size)
        covariance = (values[:-1] * values[1:])[has_next].mean(axis=0)
        return bool((np.abs(covariance) <= _NO_MEMORY * values.var(axis=0)).all())


def _only_last(length: int) -> np.ndarray:
    return np.arange(length) == length - 1


def _sums_ahead(rewards: np.ndarray) -> np.ndarray:
    """Return the sum of each reward and those that soon follow it."""
    return np.convolve(rewards, np.ones(_DELAY))[_DELAY - 1 :]


def _centred(values: np.ndarray) -> np.ndarray:
    centred = values - values.mean(axis=0)
    # What is left of a constant column is rounding, which must not count as a signal.
    return np.where(np.abs(centred) > 1e-9 * np.abs(values).max(axis=0, initial=0.0), centred, 0.0)


def _action_features(sent: np.ndarray, actions: ActionCodec) -> np.ndarray:
    """Return a flag for each choice, and for each real value that value and its distance from the middle."""
    columns = []
    sampled = actions.to_sampled(sent)
    for field in actions.fields:
        values = sampled[:, field.span]
        if isinstance(field.space, gym.Box):
            columns += [values, np.abs(values)]
            continue
        count = min(int((actions.high - actions.low)[field.span].max()) + 1, _MAX_CHOICES)
        flags = (values % count)[:, :, None] == np.arange(count)
        columns.append(flags.reshape(len(sent), -1))
    return np.concatenate(columns, axis=1, dtype=float)[:, :_MAX_ACTION_COLUMNS]
