"""The adapter for an RLlib env that holds a UnityEnvironment as `unity_env`."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from rollscope.envs.adapters.base import Extra, Step, unwrapped
from rollscope.envs.adapters.multi_agent import DictAgents

# Programs put the game's keys in `custom_metrics` themselves, so ours stand apart from them.
PREFIX = "unity/"


class UnityAgents(DictAgents):
    """Adds the game's statistics to each step, from rollscope's own copy of them."""

    kind = "Unity scene"

    def reset(self, seed: int | None) -> Step:
        return self._with_statistics(super().reset(seed))

    def step(self, actions: Mapping[Hashable, Any]) -> Step:
        return self._with_statistics(super().step(actions))

    def _with_statistics(self, step: Step) -> Step:
        unity_env = getattr(unwrapped(self.env), "unity_env", None)
        # The real mlagents_envs, where it works, keeps no such copy.
        recorded = getattr(unity_env, "rollscope_statistics", None)
        unread = recorded.drain() if recorded else ()
        if not unread:
            return step
        # The name carries the reduction, which `game_statistics` needs and a result does not keep.
        statistics = [(f"{PREFIX}{how}/{name.removeprefix(PREFIX)}", value, how) for name, value, how in unread]
        events, ending, extra = step
        return events, ending, Extra(extra.info if extra else None, statistics)


def game_statistics(updates: Sequence[Mapping[str, Any]]) -> dict[str, float]:
    """Return `unity/<key>` for each statistic in the core's results of one RLlib iteration."""
    stem = f"train/{PREFIX}"
    keys = {key for update in updates for key in update if key.startswith(stem) and f"{key}/count" in update}
    statistics = {}
    for key in sorted(keys):
        reduction, _, name = key.removeprefix(stem).partition("/")
        reporting = [update for update in updates if key in update]
        total = sum(update[f"{key}/sum"] for update in reporting)
        if reduction == "last":
            statistics[PREFIX + name] = reporting[-1][key]
        elif reduction == "sum":
            statistics[PREFIX + name] = total
        else:
            statistics[PREFIX + name] = total / sum(update[f"{key}/count"] for update in reporting)
    return statistics
