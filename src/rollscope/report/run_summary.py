"""One pass over each of a run's logs, for everything that the page says about the run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rollscope.config import StopConfig
from rollscope.errors import shell_word
from rollscope.metrics.stop_limits import reached
from rollscope.metrics.summary import OTHER_AGENTS
from rollscope.report.curves import Curves
from rollscope.report.episodes import MAX_COLUMNS, EpisodeTable
from rollscope.report.evaluations import Evaluations, latest_cross_tables
from rollscope.report.histograms import Heatmaps
from rollscope.report.limits import Limits, PageData, evenly_spaced, only_numbers, shortened
from rollscope.report.media import find_media
from rollscope.storage.files import read_lines
from rollscope.storage.layout import CROSS_TABLES
from rollscope.storage.run_reader import Run
from rollscope.utils.redaction import mask_secrets

_PHASES = ("sample", "learn", "evaluate", "video")
# The keys of the last result that the top of the page shows.
_TOTALS = ("iteration", "env_steps", "episodes", "restarts", "time/total_s", "train/return/recent")
_MAX_AGENT_COLUMNS = 8


class RunSummary:
    """What the page shows of one run. The run's logs are read when this is made."""

    def __init__(self, run: Run, limits: Limits) -> None:
        self._run = run
        self._limits = limits

        self._last_result: Mapping[str, Any] = {}
        self._seconds_by_phase = dict.fromkeys(_PHASES, 0.0)
        self._curves = Curves(_count_lines(run.file("metrics")), limits.curves)
        self._evaluations = Evaluations()
        self._read_iterations()
        self._read_on_demand_evaluations()

        self._heatmaps = Heatmaps(limits.histograms)
        for record in run.read("histograms"):
            self._heatmaps.add(record)

        all_media = find_media(run)
        self._media_count = len(all_media)
        self.media = evenly_spaced(all_media, limits.media)
        """The videos and images that the page shows."""

        # Read last, since the table's columns and rows depend on the curves and the media.
        self._episodes = self._read_episodes()

    def _read_iterations(self) -> None:
        for result in self._run.read("metrics"):
            self._last_result = result
            self._curves.add(result)
            self._evaluations.add(result)
            for phase in _PHASES:
                self._seconds_by_phase[phase] += result.get(f"time/{phase}_s", 0.0)

    def _read_on_demand_evaluations(self) -> None:
        for result in self._run.read("evaluations"):
            if result.get("changes"):
                # It was scored in another way, so it belongs neither on the curves nor in the headline.
                self._evaluations.add_with_other_settings(result)
            else:
                self._curves.add(result, on_demand=True)
                self._evaluations.add(result)

    def _read_episodes(self) -> EpisodeTable:
        log = self._run.file("episodes")
        table = EpisodeTable(
            episode_count=_count_lines(log),
            last_iteration=self._last_result.get("iteration", 0),
            max_rows=self._limits.episodes,
            agents=self._agents_with_columns(),
            wanted_ids={item.episode_id for item in self.media if item.episode_id},
        )
        table.read(read_lines(log))
        return table

    def _agents_with_columns(self) -> list[str]:
        """Return the agents whose returns get a column: all of them if they are few, and otherwise none."""
        agents = []
        for key in self._curves.result_keys():
            if key.startswith("train/agent/") and key.endswith("/return"):
                agents.append(key.removeprefix("train/agent/").removesuffix("/return"))
        if len(agents) > _MAX_AGENT_COLUMNS or OTHER_AGENTS in agents:
            return []
        return agents

    def for_page(self, page_folder: Path) -> PageData:
        """Return the run's data for a page that lies in `page_folder`."""
        settings = self._run.settings
        stop = settings.get("stop", {})
        lower_is_better = settings.get("evaluation", {}).get("lower_is_better", ())
        last_result = self._last_result
        return {
            "argument": _as_shell_argument(self._run.path),
            "env": _env_name(settings.get("env")),
            "has_limit": any(name != "mode" for name in stop),
            "reached": reached(StopConfig.model_construct(**stop), last_result, lower_is_better),
            "logged_at": self._run.file("metrics").stat().st_mtime if last_result else None,
            "totals": only_numbers({key: last_result.get(key) for key in _TOTALS}),
            "evaluated": self._evaluations.latest_score(),
            "seconds": self._seconds_with_remainder(),
            "curves": self._curves.for_page(self._limits.points),
            "comparisons": self._evaluations.comparisons(lower_is_better),
            "cross_tables": latest_cross_tables(read_lines(self._run.path / CROSS_TABLES)),
            "apart": self._evaluations.scores_with_other_settings(),
            "histograms": self._heatmaps.for_page(self._limits.histogram_columns),
            "media": [item.for_page(page_folder) for item in self.media],
            "episodes": self._episodes.for_page(),
            "notes": self._notes_on_what_was_left_out(),
        }

    def _seconds_with_remainder(self) -> dict[str, float]:
        """Return the seconds of each phase, and under "other" the rest of the run's time."""
        remainder = self._last_result.get("time/total_s", 0.0) - sum(self._seconds_by_phase.values())
        return {**self._seconds_by_phase, "other": max(remainder, 0.0)}

    def _notes_on_what_was_left_out(self) -> list[str]:
        notes = []
        if self._curves.overflowed:
            notes.append(f"Only the first {self._limits.curves:,} curves are drawn.")
        if self._heatmaps.overflowed:
            notes.append(f"Only the first {self._limits.histograms:,} histograms are drawn.")
        if self._episodes.overflowed:
            notes.append(f"The episode table has only the first {MAX_COLUMNS} columns.")
        if len(self.media) < self._media_count:
            notes.append(f"{len(self.media):,} of {self._media_count:,} videos and images are shown.")
        return notes


def _count_lines(path: Path) -> int:
    """Return how many whole lines a log has now, without parsing any."""
    if not path.is_file():
        return 0
    count = 0
    with path.open("rb") as file:
        while chunk := file.read(2**20):
            count += chunk.count(b"\n")
    return count


def _env_name(stored_env: object) -> str:
    """Return a short name for the `env` of `config.toml`: an id, or code with no folders in front of its file."""
    env = stored_env
    if isinstance(env, Mapping):
        # What is no plain string is stored under a mark, as in {"$spec": ...}.
        env = next(iter(env.values()), "")
    if isinstance(env, Mapping):
        # A Gymnasium spec holds the env's arguments too.
        env = env.get("id")
    file, separator, name = mask_secrets(str(env)).rpartition(".py:")
    return shortened(f"{Path(file).name}{separator}{name}")


def _as_shell_argument(run_folder: Path) -> str:
    """Return the run folder as a shell takes it, and relative to the working folder if it lies there."""
    path = run_folder.resolve()
    if path.is_relative_to(Path.cwd()):
        path = path.relative_to(Path.cwd())
    return shell_word(path)
