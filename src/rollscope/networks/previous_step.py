"""An agent's previous action and reward, as extra inputs of its network."""

from collections.abc import Collection

import numpy as np

from rollscope.spaces import ActionCodec, choices, is_one_hot


class PreviousStep:
    """Lays them out after an observation's own entries, which end at `start`. Discrete choices are one-hot."""

    def __init__(self, actions: ActionCodec, parts: Collection[str], start: int) -> None:
        # For each entry of a sampled action: its first place in the vector, and whether it is one-hot from there.
        self._entries: list[tuple[int, bool]] = []
        stop = start
        for field in actions.fields if "action" in parts else ():
            one_hot = is_one_hot(field.space)
            for width in choices(field.space)[0].tolist() if one_hot else [1] * (field.span.stop - field.span.start):
                self._entries.append((stop, one_hot))
                stop += width
        self.action, self.reward = slice(start, stop), slice(stop, stop + ("reward" in parts))
        self.size = self.reward.stop - start
        self._no_action = np.zeros(actions.size)

    def write(self, vector: np.ndarray, action: np.ndarray | None, reward: float) -> None:
        """Fill in one row. `action` is as it was sampled; None, before a life's first, counts as zeros."""
        vector[self.action], vector[self.reward] = 0.0, reward
        values = (self._no_action if action is None else action).tolist()
        for (place, one_hot), value in zip(self._entries, values, strict=False):
            if one_hot:
                vector[place + int(value)] = 1.0
            else:
                vector[place] = value
