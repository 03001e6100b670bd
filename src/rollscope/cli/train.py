"""`rollscope train`."""

import argparse
import signal
import warnings

from rollscope.cli import flags
from rollscope.config import StopConfig
from rollscope.config.facts import Fact, names_with
from rollscope.errors import RollscopeWarning, printable
from rollscope.report.page import write_report
from rollscope.storage.layout import REPORT
from rollscope.training.run import TrainingRun
from rollscope.training.trainer import Trainer, run_of

DEFAULT_ENV_STEPS = 100_000


def main(parser: argparse.ArgumentParser, arguments: list[str]) -> int:
    """Train until a limit or a signal, and return the exit code."""
    flags.add_env_arguments(parser)
    config = flags.config_from_arguments(parser, *flags.parse(parser, arguments))
    has_limit = any(name in config.stop.model_fields_set for name in names_with(StopConfig, Fact.LIMIT))
    if not has_limit:
        config = config.replace(stop={"env_steps": DEFAULT_ENV_STEPS})
    will_evaluate = config.evaluation.every or config.video.every or config.imitate.source is not None
    if (config.evaluation.baselines or config.evaluation.opponents) and not will_evaluate:
        who = "baseline" if config.evaluation.baselines else "opponent"
        message = f"No {who} will play in this run. Set evaluation.every, or run `rollscope evaluate` afterwards."
        warnings.warn(message, RollscopeWarning, stacklevel=1)
    return fit(Trainer(config))


def fit(trainer: Trainer) -> int:
    """Run a trainer to its end, close it, and return the exit code. However it ends, what it logged gets a report."""
    run = run_of(trainer)
    run.says_verdict = False
    try:
        with trainer:
            trainer.fit()
    finally:
        _write_report(run)
    run.writer.progress.say(run.verdict)
    # As a shell reports Ctrl-C, so that a loop over runs stops too.
    return 128 + signal.SIGINT if trainer.interrupted else 0


def _write_report(run: TrainingRun) -> None:
    if not run.counters.iteration or not run.folder.is_in_place():
        return
    try:
        write_report(run.run_dir)
    except Exception as error:
        message = f"No new report was written: {type(error).__name__}: {error}"
        warnings.warn(message, RollscopeWarning, stacklevel=1)
    else:
        run.writer.progress.say(f"Report: {printable(run.folder.display_path / REPORT)}")
