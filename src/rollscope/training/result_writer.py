"""Where each result is written: the run folder's logs, TensorBoard, the terminal and the user's loggers."""

import copy
import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from rollscope.callbacks.builtin.step_log import STEP_LINES
from rollscope.config import Config
from rollscope.errors import RollscopeWarning, listing, printable
from rollscope.evaluation.replay import replay_lines
from rollscope.loggers.base import Background, Logger, RunInfo
from rollscope.loggers.tensorboard import TensorBoard
from rollscope.loggers.terminal import Progress
from rollscope.metrics.collector import MetricCollector
from rollscope.metrics.results import EpisodeRecord, MediaFile, Result
from rollscope.policies.network import NetworkPolicy
from rollscope.rollout.action_log import ActionLog
from rollscope.storage.layout import EPISODES, EVALUATIONS, HISTOGRAMS, METRICS, REPLAYS, STEPS, TENSORBOARD
from rollscope.storage.run_folder import RunFolder
from rollscope.utils.readable_json import for_reading
from rollscope.utils.redaction import HIDDEN


def without_secrets(result: Result) -> Result:
    """Return a result in which the secrets that a hook has written are hidden."""
    texts = {key: value for key, value in result.items() if not isinstance(value, int | float)}
    readable = {key: for_reading({key: value}).popitem()[1] for key, value in texts.items()}
    hidden = {key: value for key, value in readable.items() if HIDDEN in str(value)}
    if not hidden:
        return result
    shown = copy.copy(result)
    shown.update(hidden)
    shown.evaluation = result.evaluation and without_secrets(result.evaluation)
    return shown


class ResultWriter:
    """The JSON logs are the record, and an error in writing them is raised. Nothing else here may stop a run."""

    def __init__(self, folder: RunFolder, config: Config, *, resumed: bool) -> None:
        self._folder = folder
        self.progress = Progress(config.stop, config.progress)
        self._tensorboard = TensorBoard(folder.path / TENSORBOARD, None if resumed else 0)
        self._loggers: list[Background] = []
        self._warned: set[str] = set()
        self._described: set[str] = set()

    def start_loggers(
        self, loggers: Sequence[Logger], settings: Mapping[str, Any], resumed: bool, env_steps: int
    ) -> None:
        """Start the user's loggers."""
        if loggers:
            run = RunInfo(self._folder.path, settings, resumed, env_steps)
            self._loggers = [Background(logger, run) for logger in loggers]

    def rewind(self, env_steps: int) -> None:
        """Have TensorBoard drop what was logged after a checkpoint."""
        self._tensorboard.close()
        self._tensorboard = TensorBoard(self._folder.path / TENSORBOARD, env_steps + 1)

    def describe_inputs(self, policies: Mapping[str, NetworkPolicy]) -> None:
        """Say how each field is fed, once for each policy. Policies that are fed alike share a line."""
        by_description: dict[str, list[str]] = {}
        for name in sorted(policies.keys() - self._described):
            by_description.setdefault(policies[name].describe_inputs(), []).append(name)
            self._described.add(name)
        for description, names in by_description.items():
            whose = f" of {listing(names)}" if len(policies) > 1 else ""
            self.progress.say(printable(f"Inputs{whose}: {description}"))

    def warn(self, message: str, once_as: str | None = None) -> None:
        """Warn, unless this run already has."""
        if (once_as or message) not in self._warned:
            self._warned.add(once_as or message)
            warnings.warn(message, RollscopeWarning, stacklevel=1)

    def deliver(self, metrics: MetricCollector, section: str, iteration: int, env_steps: int) -> list[MediaFile]:
        """Save a pool's videos and images, and show its warnings."""
        files = []
        for media in metrics.media:
            try:
                files.append(self._folder.add_media(media, section, iteration, env_steps))
            except OSError as error:
                self.warn(f"A video or image was not saved: {error}. The run goes on.", "video")
        for key, message in metrics.warnings.items():
            self.warn(message, key)
        return files

    def write_episodes(
        self, records: Sequence[EpisodeRecord], recordings: Mapping[str, ActionLog], env_config: Mapping[str, Any]
    ) -> None:
        """Log finished episodes, and keep the recordings that are given, with the env's settings."""
        for record in records:
            record.replayable = record.id in recordings
        self._folder.append(EPISODES, (record.line() for record in records))
        if recordings:
            self._folder.append(REPLAYS, replay_lines(records, recordings, env_config))

    def write_result(self, result: Result, *, on_demand: bool = False, changes: str = "") -> None:
        """Log an iteration, or an evaluation that ran between iterations, with its changes to the settings."""
        shown = without_secrets(result)
        finite = {key: v for key, v in shown.items() if not isinstance(v, float) or math.isfinite(v)}
        for part in (result, result.evaluation):
            if part is not None and STEP_LINES in part.attachments:
                self._folder.append_lines(STEPS, part.attachments.pop(STEP_LINES))
        if result.histograms:
            binned = {key: {"edges": each.edges, "counts": each.counts} for key, each in result.histograms.items()}
            steps = {"iteration": result["iteration"], "env_steps": result["env_steps"]}
            self._folder.append(HISTOGRAMS, [steps | {"histograms": binned}])
        self._folder.append(
            EVALUATIONS if on_demand else METRICS, [finite | {"changes": changes} if changes else finite]
        )
        try:
            self._tensorboard.folder = self._folder.path / TENSORBOARD
            self._tensorboard.log(result)
        except Exception as error:
            self.warn(f"TensorBoard missed a result: {type(error).__name__}: {error}. The run goes on.", "tensorboard")
        for logger in self._loggers:
            logger.log(shown)
        if not on_demand:
            self.progress.show(result)

    def close(self) -> None:
        """Let the loggers finish."""
        self._tensorboard.close()
        while self._loggers:
            self._loggers.pop().close()
