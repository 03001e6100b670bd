"""An agent's previous action and reward, as extra inputs of its network."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from rollscope.spaces import ActionCodec, choices, is_one_hot


class _ActionEntry(NamedTuple):
    """Where one number of a sampled action goes in the vector."""

    start: int
    width: int
    one_hot: bool


class PreviousStep:
    """Writes them into a stored row, after the observation's own entries. Discrete choices are one-hot.

    Args:
        actions: The policy's action codec.
        parts: Which of "action" and "reward" the network reads.
        start: Where the observation's own entries end.
    """

    def __init__(self, actions: ActionCodec, parts: Collection[str], start: int) -> None:
        self._entries = _action_entries(actions, start) if "action" in parts else []
        action_stop = start + sum(entry.width for entry in self._entries)
        reward_stop = action_stop + 1 if "reward" in parts else action_stop

        self.action = slice(start, action_stop)
        """The action's place in the stored vector. It is empty if the network does not read the action."""
        self.reward = slice(action_stop, reward_stop)
        """The same for the reward."""
        self.size = reward_stop - start
        self._zero_action = np.zeros(actions.size)

    def write(self, vector: np.ndarray, action: np.ndarray | None, reward: float) -> None:
        """Fill in one row. `action` is as it was sampled. Before a life's first it is None, which counts as zeros."""
        if action is None:
            action = self._zero_action
        vector[self.action] = 0.0
        vector[self.reward] = reward
        # There are no entries if only the reward is read.
        for entry, value in zip(self._entries, action.tolist(), strict=False):
            if entry.one_hot:
                vector[entry.start + int(value)] = 1.0
            else:
                vector[entry.start] = value


def _action_entries(actions: ActionCodec, start: int) -> list[_ActionEntry]:
    entries = []
    for field in actions.fields:
        one_hot = is_one_hot(field.space)
        if one_hot:
            counts, _ = choices(field.space)
            widths = counts.tolist()
        else:
            widths = [1] * (field.span.stop - field.span.start)
        for width in widths:
            entries.append(_ActionEntry(start, width, one_hot))
            start += width
    return entries
