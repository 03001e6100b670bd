"""Where each result is written: the run folder's logs, TensorBoard, the terminal and the user's loggers."""

import copy
import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from rollscope.callbacks.builtin.step_log import STEP_LINES
from rollscope.config import Config
from rollscope.errors import RollscopeWarning, listing, printable
from rollscope.evaluation.replay_lines import replay_lines
from rollscope.learners.base import Learner
from rollscope.loggers.background import Background
from rollscope.loggers.base import Logger, RunInfo
from rollscope.loggers.tensorboard import TensorBoardWriter
from rollscope.loggers.terminal import Progress
from rollscope.metrics.collector import MetricCollector
from rollscope.metrics.results import EpisodeRecord, MediaFile, Result, cross_table_lines
from rollscope.policies.network import NetworkPolicy
from rollscope.rollout.action_log import ActionLog
from rollscope.storage.layout import (
    CROSS_TABLES,
    EPISODES,
    EVALUATIONS,
    HISTOGRAMS,
    METRICS,
    REPLAYS,
    STEPS,
    TENSORBOARD,
)
from rollscope.storage.run_folder import RunFolder
from rollscope.utils.readable_json import to_readable
from rollscope.utils.redaction import HIDDEN


class ResultWriter:
    """The JSON logs are the record, and an error in writing them is raised. Nothing else here may stop a run."""

    def __init__(self, folder: RunFolder, config: Config, *, resumed: bool) -> None:
        self.progress = Progress(config.stop, config.progress)
        """The terminal."""
        self._folder = folder
        self._resumed = resumed
        # What a resumed run has logged stays, until `rewind`.
        self._tensorboard = TensorBoardWriter(folder.path / TENSORBOARD, None if resumed else 0)
        self._loggers: list[Background] = []
        self._warnings_shown: set[str] = set()
        self._policies_described: set[str] = set()
        self._lines_said: set[str] = set()

    def start_loggers(self, loggers: Sequence[Logger], settings: Mapping[str, Any], env_steps: int) -> None:
        """Start the user's loggers, and tell them the run's encoded settings and the step that it goes on from."""
        if loggers:
            run = RunInfo(self._folder.path, settings, self._resumed, env_steps)
            self._loggers = [Background(logger, run) for logger in loggers]

    def rewind(self, env_steps: int) -> None:
        """Have TensorBoard drop what was logged after this step."""
        self._tensorboard.close()
        self._tensorboard = TensorBoardWriter(self._folder.path / TENSORBOARD, env_steps + 1)

    def close(self) -> None:
        """Let the loggers finish."""
        self._tensorboard.close()
        while self._loggers:
            self._loggers.pop().close()

    # Messages.

    def describe_policies(self, policies: Mapping[str, NetworkPolicy], learners: Mapping[str, Learner]) -> None:
        """Say once how each policy is fed, and how large its replay buffer gets."""
        new_names = sorted(policies.keys() - self._policies_described)
        # Policies that are fed alike share a line.
        names_by_description: dict[str, list[str]] = {}
        for name in new_names:
            names_by_description.setdefault(policies[name].describe_inputs(), []).append(name)
            self._policies_described.add(name)
        for description, names in names_by_description.items():
            heading = f"Inputs of {listing(names)}" if len(policies) > 1 else "Inputs"
            self.progress.say(printable(f"{heading}: {description}"))
        for name in new_names:
            buffer_bytes = learners[name].buffer_bytes() if name in learners else 0
            if buffer_bytes:
                heading = f"Replay buffer of {name}" if len(policies) > 1 else "Replay buffer"
                rows = learners[name].buffer_rows()
                contents = f"holds {rows:,} observations" if rows else "starts empty"
                self.progress.say(printable(f"{heading}: {buffer_bytes / 1e6:,.1f} MB when it is full; it {contents}"))

    def say_once(self, line: str) -> None:
        """Print a line, unless this run already has."""
        if line not in self._lines_said:
            self._lines_said.add(line)
            self.progress.say(printable(line))

    def warn(self, message: str, once_as: str | None = None) -> None:
        """Warn, unless this run already has. Messages with the same `once_as` count as one."""
        key = once_as or message
        if key not in self._warnings_shown:
            self._warnings_shown.add(key)
            warnings.warn(message, RollscopeWarning, stacklevel=1)

    # Files.

    def save_media_and_warn(
        self, metrics: MetricCollector, section: str, iteration: int, env_steps: int
    ) -> list[MediaFile]:
        """Save a collector's videos and images under `section` ("train" or "eval"), and show its warnings."""
        files = []
        for media in metrics.media:
            try:
                files.append(self._folder.add_media(media, section, iteration, env_steps))
            except OSError as error:
                self.warn(f"A video or image was not saved: {error}. The run goes on.", once_as="video")
        for key, message in metrics.warnings.items():
            self.warn(message, once_as=key)
        return files

    def write_episodes(
        self, records: Sequence[EpisodeRecord], action_logs: Mapping[str, ActionLog], env_config: Mapping[str, Any]
    ) -> None:
        """Log finished episodes. Those that have an action log are kept for replay, with the env's settings."""
        for record in records:
            record.replayable = record.id in action_logs
        self._folder.append(EPISODES, (record.line() for record in records))
        if action_logs:
            self._folder.append(REPLAYS, replay_lines(records, action_logs, env_config))

    def write_iteration(self, result: Result) -> None:
        """Log an iteration's result, and show it in the terminal."""
        self._write(result, METRICS, extra_keys={})
        self.progress.show(result)

    def write_evaluation(self, result: Result, changes: str) -> None:
        """Log an evaluation that was asked for. `changes` says how its settings differed from the run's, if at all."""
        self._write(result, EVALUATIONS, extra_keys={"changes": changes} if changes else {})

    def _write(self, result: Result, log_name: str, extra_keys: dict[str, str]) -> None:
        shown = _without_secrets(result)
        self._write_step_lines(result)
        if result.evaluation is not None:
            self._write_step_lines(result.evaluation)
        self._write_histograms(result)
        if result.cross_tables:
            self._folder.append(CROSS_TABLES, cross_table_lines(result))
        self._folder.append(log_name, [_without_non_finite(shown) | extra_keys])
        self._write_to_tensorboard(result)
        for logger in self._loggers:
            logger.log(shown)

    def _write_step_lines(self, result: Result) -> None:
        if STEP_LINES in result.attachments:
            self._folder.append_lines(STEPS, result.attachments.pop(STEP_LINES))

    def _write_histograms(self, result: Result) -> None:
        if not result.histograms:
            return
        histograms = {
            key: {"edges": histogram.edges, "counts": histogram.counts} for key, histogram in result.histograms.items()
        }
        line = {"iteration": result["iteration"], "env_steps": result["env_steps"], "histograms": histograms}
        self._folder.append(HISTOGRAMS, [line])

    def _write_to_tensorboard(self, result: Result) -> None:
        try:
            # The run folder may have been moved since the last result.
            self._tensorboard.folder = self._folder.path / TENSORBOARD
            self._tensorboard.log(result)
        except Exception as error:
            message = f"TensorBoard missed a result: {type(error).__name__}: {error}. The run goes on."
            self.warn(message, once_as="tensorboard")


def _without_secrets(result: Result) -> Result:
    """Return a result in which the secrets that a hook has written are hidden. It is a copy only if there are any."""
    hidden = {}
    for key, value in result.items():
        if isinstance(value, int | float):
            continue
        # Its key may be what marks a value as a secret.
        (readable,) = to_readable({key: value}).values()
        if HIDDEN in str(readable):
            hidden[key] = readable
    if not hidden:
        return result
    shown = copy.copy(result)
    shown.update(hidden)
    if result.evaluation:
        shown.evaluation = _without_secrets(result.evaluation)
    return shown


def _without_non_finite(result: Result) -> dict[str, Any]:
    return {key: value for key, value in result.items() if not isinstance(value, float) or math.isfinite(value)}
