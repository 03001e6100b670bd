"""Everything that the page says about one run, kept up to date by reading only what is new in its logs."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rollscope.config import StopConfig
from rollscope.diagnosis.logs import LogReader
from rollscope.errors import ConfigError, shell_word
from rollscope.metrics.stop_limits import reached
from rollscope.metrics.summary import OTHER_AGENTS
from rollscope.report.curves import Curves
from rollscope.report.episodes import MAX_COLUMNS, EpisodeTable
from rollscope.report.evaluations import Evaluations
from rollscope.report.histograms import Histograms
from rollscope.report.limits import Limits, PageData, only_numbers, shortened
from rollscope.report.media import MediaList
from rollscope.storage import layout
from rollscope.storage.log_tail import LogRewritten, LogTail
from rollscope.storage.run_reader import Record, Run, load_run
from rollscope.storage.status import read_status
from rollscope.utils.redaction import mask_secrets

_PHASES = ("sample", "learn", "evaluate", "video")
# The keys of the last result that the top of the page shows.
_TOTALS = ("iteration", "env_steps", "episodes", "restarts", "time/total_s", "train/return/recent")
_MAX_AGENT_COLUMNS = 8
_MAX_RESUMES = 100
_MAX_CHANGES_OF_A_RESUME = 20


class RunSummary:
    """What the page shows of one run. Nothing is read until `update` is called."""

    def __init__(self, run: Run, limits: Limits) -> None:
        self.run = run
        """Replaced whenever `config.toml` changes."""
        self._limits = limits
        self._config_stamp: tuple[int, int] | None = None
        self._start_afresh()

    def _start_afresh(self) -> None:
        limits = self._limits
        self.media = MediaList(self.run.path, limits.media)
        self._last_result: Mapping[str, Any] = {}
        self._seconds_by_phase = dict.fromkeys(_PHASES, 0.0)
        self._curves = Curves(limits)
        self._evaluations = Evaluations()
        self._log_reader = LogReader(self.run.settings)
        self._histograms = Histograms(limits)
        self._episodes = EpisodeTable(limits.episodes)
        self._resumes: list[PageData] = []
        self._is_behind = False
        # The lines that came with an odd one are lost, so this stands until that log is rewritten.
        self._odd_line_error: ConfigError | None = None
        self._logs_for_page: PageData | None = None
        # Episodes come last, since the table's columns and rows depend on the curves and the media.
        readers: dict[str, Callable[[list[Record]], None]] = {
            layout.METRICS: _each(self._add_iteration),
            layout.EVALUATIONS: _each(self._add_on_demand_evaluation),
            layout.CHANGES: _each(self._add_resume),
            layout.CROSS_TABLES: _each(self._evaluations.add_cross_table),
            layout.MEDIA: _each(self.media.add),
            layout.HISTOGRAMS: _each(self._histograms.add),
            layout.EPISODES: self._add_episodes,
        }
        self._tails = [(LogTail(self.run.path / log), read) for log, read in readers.items()]

    def update(self, deadline: float = math.inf) -> bool:
        """Read what is new, and say whether that was all of it.

        Args:
            deadline: The `time.monotonic()` after which no more is begun.

        Raises:
            ConfigError: If the run is gone, or a log cannot be read.
        """
        with self._explaining_errors():
            self._follow_settings()
            try:
                self._is_behind = not self._read_logs(deadline)
            except LogRewritten:
                self._start_afresh()
                return self.update(deadline)
            self.media.look_for_files()
        if self._odd_line_error is not None:
            raise self._odd_line_error.with_traceback(None)
        return not self._is_behind

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except ConfigError:
            raise
        except OSError as error:
            raise ConfigError(f"Cannot read {error.filename}: {error.strerror}.") from None
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            self._odd_line_error = ConfigError(
                f"A log in {self.run.path} has a line that is not as rollscope wrote it ({type(error).__name__}: "
                f"{error}). Mend or remove that line."
            )
            raise self._odd_line_error from error

    def _follow_settings(self) -> None:
        try:
            stat = (self.run.path / layout.CONFIG).stat()
        except FileNotFoundError:
            raise ConfigError(f"The run in {self.run.path} has been deleted or moved.") from None
        if (stat.st_mtime_ns, stat.st_size) != self._config_stamp:
            self.run = load_run(self.run.path)
            self._config_stamp = stat.st_mtime_ns, stat.st_size
            self._log_reader.change_settings(self.run.settings)
            self._logs_for_page = None

    def _read_logs(self, deadline: float) -> bool:
        for tail, read in self._tails:
            while records := tail.read():
                self._logs_for_page = None
                read(records)
                if time.monotonic() > deadline:
                    return False
        return True

    def _add_iteration(self, result: Record) -> None:
        self._last_result = result
        self._curves.add(result)
        self._log_reader.add(result)
        self._evaluations.add(result)
        for phase in _PHASES:
            self._seconds_by_phase[phase] += result.get(f"time/{phase}_s", 0.0)

    def _add_on_demand_evaluation(self, result: Record) -> None:
        if result.get("changes"):
            # It was scored in another way, so it belongs neither on the curves nor in the headline.
            self._evaluations.add_with_other_settings(result)
        else:
            self._curves.add(result, on_demand=True)
            self._evaluations.add(result)

    def _add_resume(self, line: Record) -> None:
        changes = [f"{name}: {old} → {new}" for name, (old, new) in line["changes"].items()]
        shown = [shortened(change) for change in changes[:_MAX_CHANGES_OF_A_RESUME]]
        # The line names the first iteration with the new settings, and the mark goes before that.
        resume = {"iteration": line["iteration"] - 1, "env_steps": line["env_steps"], "changes": shown}
        self._resumes = [*self._resumes, resume][-_MAX_RESUMES:]

    def _add_episodes(self, lines: list[Record]) -> None:
        self._episodes.agents = self._agents_with_columns(lines)
        self._episodes.wanted_ids = self.media.episode_ids
        self._episodes.last_iteration = self._last_result.get("iteration", 0)
        self._episodes.add(lines)

    def _agents_with_columns(self, lines: list[Record]) -> list[str]:
        """Return the agents whose returns get a column: all of them if they are few, and otherwise none."""
        if not any("returns" in line for line in lines):
            return []
        agents: dict[str, None] = {}
        for key in self._curves.result_keys():
            if key.startswith("train/agent/") and key.endswith("/return"):
                agents[key.removeprefix("train/agent/").removesuffix("/return")] = None
        # Episodes are logged before the result that names their agents.
        agents |= {agent: None for line in lines for agent in line.get("returns", ())}
        if len(agents) > _MAX_AGENT_COLUMNS or OTHER_AGENTS in agents:
            return []
        return list(agents)

    def for_page(self) -> PageData:
        """Return the run's data, but for its media, whose links depend on where the page is."""
        if self._logs_for_page is None:
            self._logs_for_page = self._describe_logs()
        status = read_status(self.run.path)
        return {
            **self._logs_for_page,
            "state": status.state,
            "error": status.error,
            "result_at": status.result_at,
            "share_read": self._share_read(),
            "notes": self._notes_on_what_was_left_out(),
        }

    def _describe_logs(self) -> PageData:
        settings = self.run.settings
        lower_is_better = settings.get("evaluation", {}).get("lower_is_better", ())
        last_result = self._last_result
        self._episodes.last_iteration = last_result.get("iteration", 0)
        return {
            "argument": shell_word(self.run.path.resolve()),
            "env": _env_name(settings.get("env")),
            "step_log_every": settings.get("step_log", {}).get("every", 0),
            "reached": reached(StopConfig.model_construct(**settings.get("stop", {})), last_result, lower_is_better),
            "totals": only_numbers({key: last_result.get(key) for key in _TOTALS}),
            "evaluated": self._evaluations.latest_score(),
            "seconds": self._seconds_with_remainder(),
            "curves": self._curves.for_page(),
            "resumes": self._resumes,
            "findings": [
                {"kind": each.kind, "headline": each.headline, "evidence": each.evidence, "advice": each.advice}
                for each in self._log_reader.findings()
            ],
            "comparisons": self._evaluations.comparisons(lower_is_better),
            "cross_tables": self._evaluations.cross_tables(),
            "apart": self._evaluations.scores_with_other_settings(),
            "histograms": self._histograms.for_page(),
            "episodes": self._episodes.for_page(),
        }

    def _share_read(self) -> float:
        if not self._is_behind:
            return 1.0
        return sum(tail.offset for tail, _ in self._tails) / max(sum(tail.size() for tail, _ in self._tails), 1)

    def _seconds_with_remainder(self) -> dict[str, float]:
        """Return the seconds of each phase, and under "other" the rest of the run's time."""
        remainder = self._last_result.get("time/total_s", 0.0) - sum(self._seconds_by_phase.values())
        return {**self._seconds_by_phase, "other": max(remainder, 0.0)}

    def _notes_on_what_was_left_out(self) -> list[str]:
        notes = []
        if self._curves.overflowed:
            notes.append(f"Only the first {self._limits.curves:,} curves are drawn.")
        if self._histograms.overflowed:
            notes.append(f"Only the first {self._limits.histograms:,} histograms are drawn.")
        if self._episodes.overflowed:
            notes.append(f"The episode table has only the first {MAX_COLUMNS} columns.")
        if len(self.media.shown()) < self.media.count:
            notes.append(f"{len(self.media.shown()):,} of {self.media.count:,} videos and images are shown.")
        return notes


def _each(add: Callable[[Record], None]) -> Callable[[list[Record]], None]:
    def add_all(records: list[Record]) -> None:
        for record in records:
            add(record)

    return add_all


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
