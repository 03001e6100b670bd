"""Telling a game in which one side's gain is the other's loss. The summed return of such a game says nothing."""

import math
import re
from collections.abc import Iterable

from rollscope.config import Config
from rollscope.errors import ConfigError
from rollscope.metrics.results import EpisodeRecord

# After this many decided episodes that all sum to zero, chance is ruled out.
ENOUGH_DECIDED = 5

_SUMMED_RETURN = re.compile(r"(train/|eval/([^/]+/)?(vs/[^/]+/)?)return/\w+")


class ZeroSumEvidence:
    """Counts episodes until one shows that the returns do not cancel."""

    def __init__(self) -> None:
        self.is_ruled_out = False
        self.decided = 0
        """How many episodes had returns that cancelled, and were not all zero."""

    def add(self, records: Iterable[EpisodeRecord]) -> None:
        """Look at more episodes."""
        for record in records:
            if self.is_ruled_out:
                return
            returns = [side.mean_return for side in record.sides]
            if len(returns) < 2:
                # One life of a scene has no sum. Any other episode with a lone side is no such game.
                self.is_ruled_out = bool(record.total_reward) and not _is_life_of_scene(record)
                continue
            tolerance = 1e-6 * max(map(abs, returns))
            # Teams of different sizes cancel either by their members' returns or by their means.
            sums = [math.fsum(returns), math.fsum(record.returns.values()) if record.returns else math.inf]
            if min(map(abs, sums)) > tolerance:
                self.is_ruled_out = True
            elif tolerance:
                self.decided += 1

    @property
    def is_certain(self) -> bool:
        """Whether the returns are known to sum to zero."""
        return not self.is_ruled_out and self.decided >= ENOUGH_DECIDED


def _is_life_of_scene(record: EpisodeRecord) -> bool:
    return bool(record.lives) and not record.returns


def keys_of_summed_return(config: Config, sole_policy: str | None) -> dict[str, str]:
    """Return the settings that rank or stop by the return of all agents together, with their keys.

    Args:
        config: The run's settings.
        sole_policy: The id of the run's policy, if it has only one. Its mean return is then that of all agents.
    """

    def is_of_all_agents(key: str) -> bool:
        has_copies_as_rivals = key.startswith("train/") and config.self_play.every
        if sole_policy is not None and not has_copies_as_rivals:
            key = key.replace(f"/policy/{sole_policy}/return/mean", "/return/mean")
        return _SUMMED_RETURN.fullmatch(key) is not None

    keys = {"checkpoint.best_by": config.checkpoint.best_by, "stop.metric": config.stop.metric}
    return {setting: key for setting, key in keys.items() if key and is_of_all_agents(key)}


def summed_return_error(config: Config, keys: dict[str, str], learned_beside_fixed: str | None) -> ConfigError:
    """Return the error for ranking a zero-sum game by its return.

    Args:
        config: The run's settings.
        keys: What `keys_of_summed_return` has found.
        learned_beside_fixed: The id of the learned policy, if it is the only one and its rivals are fixed.
    """
    setting, key = next(iter(keys.items()))
    opponent = next(iter(config.evaluation.opponents | config.evaluation.baselines), None)
    cure = f"Use 'eval/match/{opponent or 'random'}/score'"
    if opponent is None:
        cure += ', with evaluation.opponents = {"random": "random"}'
    if not config.evaluation.every:
        cure += " and evaluation.every"
    if config.self_play.every:
        cure += ", or 'self_play/rating'"
    elif learned_beside_fixed:
        cure += f", or '{key.partition('/')[0]}/policy/{learned_beside_fixed}/return/mean'"
    return ConfigError(f"{setting} is {key!r}, which is always 0, since the returns of this game sum to zero. {cure}.")
