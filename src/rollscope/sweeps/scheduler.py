"""Running jobs side by side, and showing how far they are."""

import contextlib
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn, TimeElapsedColumn

from rollscope.errors import ConfigError, RollscopeWarning, printable
from rollscope.loggers.text import encodable, format_number
from rollscope.metrics.stop_limits import share_done
from rollscope.storage.layout import METRICS
from rollscope.storage.log_tail import LogRewritten, LogTail
from rollscope.sweeps.jobs import Job, Outcome
from rollscope.sweeps.processes import JobStarter, StartedJob

_POLL_S = 0.02
_READ_LOGS_EVERY_S = 0.2

# Gets a job and each result of its run, and says whether the run is to be stopped.
StopRule = Callable[[Job, Mapping[str, Any]], bool]


@dataclass
class _Running:
    job: Job
    started: StartedJob
    log: LogTail
    bar: TaskID


class Scheduler:
    """Use it in a `with` block. However that ends, no job goes on."""

    def __init__(
        self, place: JobStarter, jobs: int | None, total: int, *, progress: bool, root: Path | None = None
    ) -> None:
        """Get ready.

        Args:
            place: Where jobs run.
            jobs: The most that run at once. The default is as many as the place has processors for.
            total: How many there will be in all.
            progress: Whether to print a line as each ends, and in a terminal, to show bars.
            root: The folder from which runs are named.
        """
        if jobs is not None and (not isinstance(jobs, int) or jobs < 1):
            raise ConfigError(f"jobs should be a whole number, 1 or more, and is {jobs!r}.")
        self._place = place
        self._limit = jobs or place.capacity
        self._total = total
        self._shows_progress = progress
        self._root = root
        self._running: list[_Running] = []
        self._ended_count = 0
        self._warnings_shown: set[str] = set()
        console = Console(file=sys.stdout)
        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeElapsedColumn(),
        )
        is_off = not (progress and console.is_terminal)
        self._bars = Progress(*columns, console=console, transient=True, disable=is_off)
        self._total_bar = self._bars.add_task("all runs", total=total)

    def __enter__(self) -> "Scheduler":
        self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.ExitStack() as stopping:
            if not self._bars.disable:
                stopping.callback(self._bars.stop)
            for running in self._running:
                running.started.ask_to_stop()
                stopping.callback(running.started.wait_until_stopped)

    def run_all(self, jobs: Sequence[Job]) -> dict[Path, Outcome]:
        """Do some jobs, and return what came of each, by its run and in their order."""
        outcomes = {job.run: outcome for job, outcome in self.run(iter(jobs))}
        return {job.run: outcomes[job.run] for job in jobs}

    def run(self, jobs: Iterator[Job], stop_rule: StopRule | None = None) -> Iterator[tuple[Job, Outcome]]:
        """Yield each job as it ends. The next is taken from `jobs` only when there is room for it."""
        next_reading = 0.0
        while True:
            while len(self._running) < self._limit and (job := next(jobs, None)):
                bar = self._bars.add_task(self._name_of(job), total=1.0 if job.config else None)
                self._running.append(_Running(job, self._place.start(job), LogTail(job.run / METRICS), bar))
            if not self._running:
                return
            reads_logs = time.monotonic() >= next_reading
            if reads_logs:
                next_reading = time.monotonic() + _READ_LOGS_EVERY_S
            ended = [(running, self._outcome_of(running, stop_rule, reads_logs)) for running in self._running]
            ended = [(running, outcome) for running, outcome in ended if outcome is not None]
            for running, _ in ended:
                self._running.remove(running)
            for running, outcome in ended:
                assert outcome is not None
                self._report(running, outcome)
                yield running.job, outcome
            if not ended:
                time.sleep(_POLL_S)

    def _outcome_of(self, running: _Running, stop_rule: StopRule | None, reads_logs: bool) -> Outcome | None:
        outcome = running.started.outcome()
        is_watched = stop_rule is not None or not self._bars.disable
        if running.job.config is None or not is_watched or not (reads_logs or outcome):
            return outcome
        results = _new_results(running)
        if results:
            self._bars.update(running.bar, completed=share_done(running.job.config.stop, results[-1]))
        verdicts = [stop_rule(running.job, result) for result in results] if stop_rule else []
        if outcome is None and any(verdicts):
            running.started.ask_to_stop()
            running.started.wait_until_stopped()
            return Outcome()
        return outcome

    def _report(self, running: _Running, outcome: Outcome) -> None:
        self._ended_count += 1
        self._bars.remove_task(running.bar)
        self._bars.advance(self._total_bar)
        for message in outcome.warnings:
            if message not in self._warnings_shown:
                self._warnings_shown.add(message)
                warnings.warn(message, RollscopeWarning, stacklevel=1)
        if outcome.score is not None:
            ending = f"scored {format_number(outcome.score.value)}"
        else:
            ending = (
                f"failed: {outcome.error.splitlines()[0]}" if outcome.error else "stopped early, as it lags far behind"
            )
        self.say(f"[{self._ended_count}/{self._total}] {self._name_of(running.job)} {ending}")

    def skip(self, count: int) -> None:
        """Count some jobs as done that need not run."""
        self._ended_count += count
        self._bars.advance(self._total_bar, count)

    def say(self, line: str) -> None:
        """Print a line above the bars, unless progress is off."""
        if self._shows_progress:
            # A closed pipe must not end the sweep.
            with contextlib.suppress(OSError):
                print(encodable(printable(line), sys.stdout), flush=True)

    def _name_of(self, job: Job) -> str:
        return printable(job.run.relative_to(self._root).as_posix() if self._root else job.run)


def _new_results(running: _Running) -> list[dict[str, Any]]:
    results = []
    try:
        while more := running.log.read():
            results += more
    except (LogRewritten, ConfigError, OSError):
        # The run has gone on from a checkpoint, or started afresh.
        running.log = LogTail(running.log.path)
    return results
