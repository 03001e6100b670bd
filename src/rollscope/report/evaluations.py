"""A run's evaluations on the page: the latest score, the latest comparisons, and those with other settings."""

from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

from rollscope.config.direction import better_sign
from rollscope.report.limits import PageData, only_numbers, shortened

_COMPARISON_STATS = ("trained_mean", "mean", "diff", "ci_low", "ci_high", "win_rate", "count", "direction")
_MAX_COMPARED_METRICS = 100
_MAX_WITH_OTHER_SETTINGS = 50


class Evaluations:
    """Keeps the few results that the page shows in full. Their curves are in `Curves`."""

    def __init__(self) -> None:
        self._latest: Mapping[str, Any] = {}
        self._latest_with_baselines: Mapping[str, Any] = {}
        self._with_other_settings: deque[Mapping[str, Any]] = deque(maxlen=_MAX_WITH_OTHER_SETTINGS)
        self._cross_tables_by_kind: dict[str, PageData] = {}

    def add(self, result: Mapping[str, Any]) -> None:
        """Take a result that was scored with the run's own settings. One that holds no evaluation is ignored."""
        if "eval/return/mean" not in result:
            return
        # An on-demand evaluation may be of an earlier checkpoint, so the last to be added need not be the latest.
        iteration = result["iteration"]
        if iteration >= self._latest.get("iteration", 0):
            self._latest = result
        if iteration >= self._latest_with_baselines.get("iteration", 0) and _baseline_names(result):
            self._latest_with_baselines = result

    def add_with_other_settings(self, result: Mapping[str, Any]) -> None:
        """Take an evaluation that was scored in another way, which its key `changes` describes."""
        if "eval/return/mean" in result:
            self._with_other_settings.append(result)

    def add_cross_table(self, line: Mapping[str, Any]) -> None:
        """Take a line of `cross_tables.jsonl`."""
        self._cross_tables_by_kind[line["kind"]] = {**line, "players": [shortened(name) for name in line["players"]]}

    def cross_tables(self) -> list[PageData]:
        """Return the last cross table of each kind."""
        return list(self._cross_tables_by_kind.values())

    def latest_score(self) -> dict[str, float]:
        """Return the latest evaluation's mean return, episode count and iteration, or nothing if there was none."""
        return only_numbers(
            {
                "mean": self._latest.get("eval/return/mean"),
                "count": self._latest.get("eval/return/count"),
                "iteration": self._latest.get("iteration"),
            }
        )

    def comparisons(self, lower_is_better: Sequence[str]) -> list[PageData]:
        """Return the latest comparison with each baseline."""
        result = self._latest_with_baselines
        return [_comparison(result, baseline, lower_is_better) for baseline in _baseline_names(result)]

    def scores_with_other_settings(self) -> list[PageData]:
        """Return the score of each evaluation that had other settings, with what was changed."""
        scores: list[PageData] = []
        for result in self._with_other_settings:
            stats = only_numbers({stat: result.get(f"eval/return/{stat}") for stat in ("mean", "std", "count")})
            scores.append({**stats, "iteration": result["iteration"], "changes": shortened(str(result["changes"]))})
        return scores


def _baseline_names(result: Mapping[str, Any]) -> list[str]:
    """Return the name in each key of the form `eval/vs/<name>/paired`."""
    names = []
    for key in result:
        if key.startswith("eval/vs/"):
            name, _, rest = key.removeprefix("eval/vs/").partition("/")
            if rest == "paired":
                names.append(name)
    return names


def _comparison(result: Mapping[str, Any], baseline: str, lower_is_better: Sequence[str]) -> PageData:
    prefix = f"eval/vs/{baseline}/"
    difference_keys = [key for key in result if key.startswith(prefix) and key.endswith("/diff")]
    metrics = [key.removeprefix(prefix).removesuffix("/diff") for key in difference_keys]
    rows = []
    for metric in metrics[:_MAX_COMPARED_METRICS]:
        stats = only_numbers({stat: result.get(f"{prefix}{metric}/{stat}") for stat in _COMPARISON_STATS})
        # Runs of format 1 logged no direction.
        stats.setdefault("direction", better_sign(metric, lower_is_better, ()))
        rows.append({"metric": shortened(metric), **stats})
    return {
        "baseline": shortened(baseline),
        "paired": bool(result[f"{prefix}paired"]),
        "metrics": len(metrics),
        "iteration": result["iteration"],
        "rows": rows,
    }
