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
        # The real mlagents_envs, where it works, keeps no such copy.
        recorded = getattr(getattr(unwrapped(self.env), "unity_env", None), "_recorded", None)
        if not (unread := recorded.drain() if recorded else ()):
            return step
        # The name carries the reduction, which `game_statistics` needs and a result does not keep.
        statistics = [(f"{PREFIX}{how}/{name.removeprefix(PREFIX)}", value, how) for name, value, how in unread]
        return step[0], step[1], Extra(step[2].info if step[2] else None, statistics)


def game_statistics(updates: Sequence[Mapping[str, Any]]) -> dict[str, float]:
    """Return `unity/<key>` for each statistic in the core's results of one RLlib iteration."""
    stem, figures = f"train/{PREFIX}", {}
    for key in sorted({key for each in updates for key in each if key.startswith(stem) and f"{key}/count" in each}):
        how, _, name = key.removeprefix(stem).partition("/")
        having = [update for update in updates if key in update]
        total, count = (sum(update[f"{key}/{part}"] for update in having) for part in ("sum", "count"))
        figures[PREFIX + name] = having[-1][key] if how == "last" else total if how == "sum" else total / count
    return figures
