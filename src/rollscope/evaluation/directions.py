"""Checking the metrics in `lower_is_better` and `higher_is_better` against those that episodes logged."""

import difflib
import re
from collections.abc import Collection

from rollscope.config import EvaluationConfig
from rollscope.errors import ConfigError

# Two names that are at least this alike, by difflib's ratio, are taken for one name and its misspelling.
_MIN_SIMILARITY = 0.82


def check_directions(settings: EvaluationConfig, logged: Collection[str]) -> list[str]:
    """Return a warning for each metric that has a declared direction and was not logged.

    Raises:
        ConfigError: If such a metric looks like a misspelling of one that was logged.
    """
    declared = {"lower_is_better": settings.lower_is_better, "higher_is_better": settings.higher_is_better}
    all_declared = {*settings.lower_is_better, *settings.higher_is_better}
    undeclared = [name for name in logged if name not in all_declared]
    warnings = []
    for setting, names in declared.items():
        for name in names:
            if name in logged:
                continue
            for candidate in undeclared:
                if _is_misspelling(name, candidate):
                    raise ConfigError(
                        f"evaluation.{setting} has {name!r}, which no episode logged. Did you mean {candidate!r}?"
                    )
            warnings.append(f"evaluation.{setting} has {name!r}, which no evaluation episode has logged so far.")
    return warnings


def _is_misspelling(name: str, logged: str) -> bool:
    # goal_1 and goal_2 are two metrics, and so are speed_x and speed_y.
    differ_in_numbers = re.sub(r"\d+", "", name) == re.sub(r"\d+", "", logged)
    differ_in_last_letter = name[:-1] == logged[:-1] and name[-2:-1] in "_/-"
    if differ_in_numbers or differ_in_last_letter:
        return False
    # A whole result key may have been given in place of its metric.
    metric = name.lower().removeprefix("eval/").removesuffix("/mean")
    return difflib.SequenceMatcher(None, metric, logged.lower()).ratio() >= _MIN_SIMILARITY
