"""One pass over each of a run's logs, for everything that the page says about it."""

from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rollscope.config import StopConfig
from rollscope.config.direction import direction_of
from rollscope.errors import shell_word
from rollscope.metrics.stop_limits import reached
from rollscope.metrics.summary import OTHER_AGENTS
from rollscope.report.curves import Curves
from rollscope.report.episodes import MAX_COLUMNS, EpisodeTable
from rollscope.report.histograms import Heatmaps
from rollscope.report.limits import Allowance, count_lines, is_number, shortened
from rollscope.report.media import MediaItem, find_media
from rollscope.storage.files import read_lines
from rollscope.storage.run_reader import Run
from rollscope.utils.redaction import masked

_PHASES = ("sample", "learn", "evaluate", "video")
_TOTALS = ("iteration", "env_steps", "episodes", "restarts", "time/total_s", "train/return/recent")
_FIGURES = ("trained_mean", "mean", "diff", "ci_low", "ci_high", "win_rate", "count", "direction")
_MAX_AGENT_COLUMNS = 8
_MAX_COMPARED = 100
_MAX_APART = 50


class RunSummary:
    """Reads a run when it is made."""

    def __init__(self, run: Run, allowance: Allowance) -> None:
        self.run, self._allowance = run, allowance
        self._latest: Mapping[str, Any] = {}
        self._evaluated: Mapping[str, Any] = {}
        self._compared: Mapping[str, Any] = {}
        self._apart: deque[Mapping[str, Any]] = deque(maxlen=_MAX_APART)
        self._seconds = dict.fromkeys(_PHASES, 0.0)
        self._curves = Curves(count_lines(run.file("metrics")), allowance.curves)
        self._read_results()
        self._heatmaps = Heatmaps(allowance.histograms)
        for record in run.read("histograms"):
            self._heatmaps.add(record)
        self.clips: list[MediaItem]
        self.clips, self._clips_in_all = find_media(run, allowance.media)
        filmed = {clip.episode for clip in self.clips if clip.episode}
        lines, iterations = count_lines(run.file("episodes")), self._latest.get("iteration", 0)
        self._episodes = EpisodeTable(lines, iterations, allowance.episodes, self._agents(), filmed)
        self._episodes.read(read_lines(run.file("episodes")))

    def _read_results(self) -> None:
        for result in self.run.read("metrics"):
            self._latest = result
            self._curves.add(result)
            self._note_evaluation(result)
            for phase in _PHASES:
                self._seconds[phase] += result.get(f"time/{phase}_s", 0.0)
        for result in self.run.read("evaluations"):
            if result.get("changes"):
                # It was scored in another way, so it belongs neither on the curves nor in the headline.
                self._apart.append(result)
                continue
            self._curves.add(result, on_demand=True)
            self._note_evaluation(result)

    def _note_evaluation(self, result: Mapping[str, Any]) -> None:
        if "eval/return/mean" not in result:
            return
        if result["iteration"] >= self._evaluated.get("iteration", 0):
            self._evaluated = result
        if result["iteration"] >= self._compared.get("iteration", 0) and _baselines(result):
            self._compared = result

    def _agents(self) -> list[str]:
        """Return the agents whose returns get a column: all of them, if they are few."""
        keys = [key for key in self._curves.names() if key.startswith("train/agent/") and key.endswith("/return")]
        agents = [key.removeprefix("train/agent/").removesuffix("/return") for key in keys]
        return agents if len(agents) <= _MAX_AGENT_COLUMNS and OTHER_AGENTS not in agents else []

    def _notes(self) -> list[str]:
        allowed = self._allowance
        notes = {
            f"Only the first {allowed.curves:,} curves are drawn.": self._curves.overflowed,
            f"Only the first {allowed.histograms:,} histograms are drawn.": self._heatmaps.overflowed,
            f"The episode table has only the first {MAX_COLUMNS} columns.": self._episodes.overflowed,
            f"{len(self.clips):,} of {self._clips_in_all:,} videos and images are shown.": (
                len(self.clips) < self._clips_in_all
            ),
        }
        return [note for note, applies in notes.items() if applies]

    def for_page(self, folder: Path) -> dict[str, Any]:
        """Return plain data for a page that lies in `folder`."""
        settings, latest = self.run.settings, self._latest
        seconds = dict(self._seconds)
        seconds["other"] = max(latest.get("time/total_s", 0.0) - sum(seconds.values()), 0.0)
        evaluated = {name: self._evaluated.get(f"eval/return/{name}") for name in ("mean", "count")}
        stop, lower = settings.get("stop", {}), settings.get("evaluation", {}).get("lower_is_better", ())
        return {
            "argument": _as_argument(self.run.path),
            "env": _env_name(settings.get("env")),
            "has_limit": bool(stop.keys() - {"mode"}),
            "reached": reached(StopConfig.model_construct(**stop), latest, lower),
            "logged_at": self.run.file("metrics").stat().st_mtime if latest else None,
            "totals": _numbers({key: latest.get(key) for key in _TOTALS}),
            "evaluated": _numbers(evaluated | {"iteration": self._evaluated.get("iteration")}),
            "seconds": seconds,
            "curves": self._curves.for_page(self._allowance.points),
            "comparisons": [_comparison(self._compared, name, lower) for name in _baselines(self._compared)],
            "apart": [_apart(result) for result in self._apart],
            "histograms": self._heatmaps.for_page(self._allowance.histogram_columns),
            "media": [clip.for_page(folder) for clip in self.clips],
            "episodes": self._episodes.for_page(),
            "notes": self._notes(),
        }


def _numbers(values: Mapping[str, Any]) -> dict[str, float]:
    return {name: value for name, value in values.items() if is_number(value)}


def _apart(result: Mapping[str, Any]) -> dict[str, Any]:
    figures = {name: result.get(f"eval/return/{name}") for name in ("mean", "std", "count")}
    return _numbers(figures) | {"iteration": result["iteration"], "changes": shortened(str(result["changes"]))}


def _baselines(result: Mapping[str, Any]) -> list[str]:
    parts = (key.split("/") for key in result if key.startswith("eval/vs/"))
    return [part[2] for part in parts if part[3:] == ["paired"]]


def _comparison(result: Mapping[str, Any], baseline: str, lower_is_better: Sequence[str]) -> dict[str, Any]:
    prefix = f"eval/vs/{baseline}/"
    keys = [key for key in result if key.startswith(prefix) and key.endswith("/diff")]
    metrics = [key.removeprefix(prefix).removesuffix("/diff") for key in keys]
    rows = [
        # Format 1 logged no direction.
        {"metric": shortened(metric), "direction": direction_of(metric, lower_is_better, ())}
        | _numbers({figure: result.get(f"{prefix}{metric}/{figure}") for figure in _FIGURES})
        for metric in metrics[:_MAX_COMPARED]
    ]
    about = {"baseline": shortened(baseline), "paired": bool(result[f"{prefix}paired"]), "metrics": len(metrics)}
    return about | {"iteration": result["iteration"], "rows": rows}


def _env_name(env: Any) -> str:
    if isinstance(env, Mapping):
        # It stands under a mark, and a spec holds the env's arguments too.
        env = next(iter(env.values()), "")
    name = masked(str(env.get("id") if isinstance(env, Mapping) else env))
    file, colon, inner = name.rpartition(".py:")
    return shortened(f"{Path(file).name}{colon}{inner}")


def _as_argument(run: Path) -> str:
    """Return the run folder as a shell takes it: from the working folder, if it lies there."""
    path = run.resolve()
    return shell_word(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
