"""The answer of `rs.compare` and `rs.sweep`: settings in order of their scores, and a verdict."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from rollscope.errors import listing, printable
from rollscope.loggers.layout import aligned_table
from rollscope.loggers.text import format_number
from rollscope.sweeps import statistics
from rollscope.sweeps.scoring import RunScore
from rollscope.utils import notebook_html

_MAX_LEFT_OUT_LINES = 20
# Runs whose steps differ by less than this share count as equally long.
_SAME_LENGTH = 0.05


@dataclass(frozen=True)
class Group:
    """The runs of one setting."""

    name: str
    settings: dict[str, Any]
    """Those in which the groups differ, by dotted name."""
    seeds: int
    score: float
    """The interquartile mean of the runs' scores."""
    ci_low: float | None
    ci_high: float | None
    """The 95% interval of `score`. One seed gives none."""
    runs: list[Path]
    scores: list[float]
    """One for each of `runs`."""
    env_steps: int
    """How long its runs trained, on average."""
    chance_best_wins: float | None = None
    """How often a seed of the best group beats one of this group."""
    failed: int = 0
    """How many further runs of this setting failed, and so have no score."""
    unfinished: int = 0
    """How many of `runs` were scored before they had reached their limit."""


@dataclass(frozen=True, repr=False)
class Comparison:
    """Settings in order of their scores. It prints as a table whose last line is the verdict."""

    groups: list[Group]
    """The best first."""
    decided: bool
    """Whether the first beats the second beyond chance, and on equal terms."""
    verdict: str
    metric: str
    episodes: int
    left_out: dict[Path, str] = field(default_factory=dict)
    """The runs that have no score, each with the reason."""
    notes: list[str] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        """Return what `--json` prints."""
        groups = [asdict(group) | {"runs": [str(run) for run in group.runs]} for group in self.groups]
        left_out = [{"run": str(run), "reason": reason} for run, reason in self.left_out.items()]
        return asdict(self) | {"groups": groups, "left_out": left_out}

    def __repr__(self) -> str:
        rows = [[printable(cell) for cell in row] for row in self._rows()]
        lines = [printable(self._caption()), aligned_table(rows)]
        return "\n".join([*lines, *map(printable, self._remarks()), printable(self.verdict)])

    def _repr_html_(self) -> str:
        headers, *rows = self._rows()
        paragraphs = map(notebook_html.paragraph, [*self._remarks(), self.verdict])
        return notebook_html.table(headers, rows, self._caption()) + "".join(paragraphs)

    def _caption(self) -> str:
        return f"Interquartile mean over seeds of {self.metric}, on the same {self.episodes:,} unseen episodes"

    def _rows(self) -> list[list[str]]:
        rows = [["setting", "seeds", "env steps", "score", "95% interval", "the best beats it"]]
        for group in self.groups:
            interval = "-" if group.ci_low is None or group.ci_high is None else _range(group.ci_low, group.ci_high)
            chance = "-" if group.chance_best_wins is None else f"{group.chance_best_wins:.0%}"
            rows.append(
                [group.name, str(group.seeds), f"{group.env_steps:,}", format_number(group.score), interval, chance]
            )
        return rows

    def _remarks(self) -> list[str]:
        left_out = [f"Left out {run}: {' '.join(reason.split())}" for run, reason in self.left_out.items()]
        if len(left_out) > _MAX_LEFT_OUT_LINES:
            left_out[_MAX_LEFT_OUT_LINES:] = [f"Left out {len(left_out) - _MAX_LEFT_OUT_LINES} more."]
        return [*left_out, *self.notes]


def make_group(name: str, settings: dict[str, Any], scores: Mapping[Path, RunScore]) -> Group:
    """Return the group of some runs' scores."""
    values = [score.value for score in scores.values()]
    env_steps = sum(score.env_steps for score in scores.values()) // len(scores)
    return Group(name, settings, len(values), *statistics.interquartile_mean(values), list(scores), values, env_steps)


def judge(
    groups: Sequence[Group], scores: Mapping[Path, RunScore], episodes: int, left_out: dict[Path, str]
) -> Comparison:
    """Put groups in order, and say whether the first beats the second. `scores` has all their runs."""
    first_score = next(iter(scores.values()))
    sign = -1 if first_score.is_lower_better else 1
    ordered = sorted(groups, key=lambda group: -sign * group.score)
    signed = [[sign * score for score in group.scores] for group in ordered]
    for place in range(1, len(ordered)):
        ordered[place] = replace(
            ordered[place], chance_best_wins=statistics.chance_of_beating(signed[0], signed[place])
        )

    notes = []
    differing = _differing_conditions(list(scores.values()))
    measures = {(score.metric, score.is_lower_better) for score in scores.values()}
    decided = False
    if len(ordered) == 1:
        verdict = "There is only one setting, so nothing to compare it with."
    elif "env" in differing or len(measures) > 1:
        verdict = "cannot tell; the runs are scored on different envs or by different metrics"
    else:
        doubt = _unequal_terms(ordered[0], ordered[1], differing)
        decided = doubt is None and statistics.beats(signed[0], signed[1])
        verdict = _verdict(ordered[0], ordered[1], signed[0], signed[1], decided=decided, doubt=doubt)
        if differing:
            notes.append(f"To score all alike, give that to `rollscope compare`, as in --{differing[0]} VALUE.")
    if unfinished := sum(group.unfinished for group in ordered):
        notes.append(f"{unfinished} of the scored runs had not reached their limit.")
    metric = listing({metric + " (lower is better)" * is_lower for metric, is_lower in measures})
    return Comparison(ordered, decided, verdict, metric, episodes, left_out, notes)


def _differing_conditions(scores: Sequence[RunScore]) -> list[str]:
    names = dict.fromkeys(name for score in scores for name in score.conditions)
    return [name for name in names if len({score.conditions.get(name) for score in scores}) > 1]


def _unequal_terms(best: Group, second: Group, differing: Sequence[str]) -> str | None:
    """Return a reason why the best may lead without being better, if there is one."""
    if differing:
        return f"each is scored with its own {listing(differing, limit=3)}"
    if best.failed:
        return f"{best.failed} of {best.failed + best.seeds} runs of {best.name} failed"
    has_trained_less = second.env_steps < (1 - _SAME_LENGTH) * best.env_steps
    if second.unfinished and has_trained_less:
        return f"{second.name} is unfinished, and has trained less"
    return None


def _verdict(
    best: Group, second: Group, higher: Sequence[float], lower: Sequence[float], *, decided: bool, doubt: str | None
) -> str:
    gap, low, high = statistics.difference(higher, lower)
    lead = format_number(gap) if low is None or high is None else f"{format_number(gap)} ({_range(low, high)})"
    if decided:
        seeds = f"{best.seeds}" if best.seeds == second.seeds else f"{best.seeds} and {second.seeds}"
        return f"{best.name} beats {second.name} by {lead} over {seeds} seeds"
    more = statistics.seeds_needed(higher, lower)
    if doubt is not None:
        advice = doubt
    elif more is None:
        advice = f"even {statistics.MAX_ADVISED_SEEDS} more seeds would hardly settle it"
    elif min(best.seeds, second.seeds) == 1:
        advice = f"it takes at least {statistics.MIN_SEEDS} seeds of each"
    else:
        advice = f"about {more} more seed{'s' if more > 1 else ''} would"
    if not gap:
        return f"cannot tell; {best.name} and {second.name} score the same"
    return f"cannot tell; {advice}. {best.name} leads {second.name} by {lead}"


def _range(low: float, high: float) -> str:
    return f"{format_number(low)} to {format_number(high)}"
