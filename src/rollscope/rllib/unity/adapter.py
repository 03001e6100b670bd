"""The adapter for an RLlib env that holds a UnityEnvironment as `unity_env`."""

from collections.abc import Hashable, Mapping
from typing import Any

from rollscope.envs.adapter import Extra, Step, unwrapped
from rollscope.envs.stepping import DictAgents

# Programs put the same keys in `custom_metrics` themselves, and the two must not be pooled.
PREFIX = "unity/"


class UnityAgents(DictAgents):
    """Adds the game's statistics to each step, from rollscope's own copy of them."""

    kind = "Unity scene"

    def reset(self, seed: int | None) -> Step:
        return self._with_statistics(super().reset(seed))

    def step(self, actions: Mapping[Hashable, Any]) -> Step:
        return self._with_statistics(super().step(actions))

    def _with_statistics(self, step: Step) -> Step:
        # The real mlagents_envs, where it works, keeps no such copy.
        recorded = getattr(getattr(unwrapped(self.env), "unity_env", None), "_recorded", None)
        if not (unread := recorded.drain() if recorded else ()):
            return step
        statistics = [(PREFIX + name.removeprefix(PREFIX), value, how) for name, value, how in unread]
        return step[0], step[1], Extra(step[2].info if step[2] else None, statistics)
