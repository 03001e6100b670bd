"""`rollscope train`."""

import argparse
import contextlib
import signal
import sys
import time
import warnings
from collections.abc import Iterator

from rollscope.cli import flags
from rollscope.cli.report import note_on_links
from rollscope.config import Config, StopConfig
from rollscope.config.facts import Fact, names_with
from rollscope.errors import RollscopeWarning, printable, shell_word
from rollscope.report.page import EMBED_MB, write_page
from rollscope.storage.layout import REPORT
from rollscope.training.run import TrainingRun
from rollscope.training.trainer import Trainer, run_of

DEFAULT_ENV_STEPS = 100_000
# An open live page asks for news more often than this, and so shows how the run ended before its server goes.
_LAST_NEWS_S = 1.5


def main(parser: argparse.ArgumentParser, arguments: list[str]) -> int:
    """Train until a limit or a signal, and return the exit code."""
    flags.add_env_arguments(parser)
    add_watch_argument(parser)
    args, settings = flags.parse(parser, arguments)
    config = with_a_limit(flags.config_from_arguments(parser, args, settings))
    will_evaluate = config.evaluation.every or config.video.every or config.imitate.source is not None
    if (config.evaluation.baselines or config.evaluation.opponents) and not will_evaluate:
        who = "baseline" if config.evaluation.baselines else "opponent"
        message = f"No {who} will play in this run. Set evaluation.every, or run `rollscope evaluate` afterwards."
        warnings.warn(message, RollscopeWarning, stacklevel=1)
    return fit(Trainer(config), watch=args.watch)


def with_a_limit(config: Config) -> Config:
    """Return the settings with the command line's default limit, unless they name one."""
    has_limit = any(name in config.stop.model_fields_set for name in names_with(StopConfig, Fact.LIMIT))
    return config if has_limit else config.replace(stop={"env_steps": DEFAULT_ENV_STEPS})


def add_watch_argument(parser: argparse.ArgumentParser) -> None:
    """Add `--watch`."""
    parser.add_argument("--watch", action="store_true", help="serve the run's live page, and print its URL")


def fit(trainer: Trainer, *, watch: bool = False) -> int:
    """Run a trainer to its end, close it, and return the exit code. However it ends, what it logged gets a report."""
    run = run_of(trainer)
    run.says_verdict = False
    with contextlib.ExitStack() as live_page:
        try:
            with trainer:
                if watch:
                    live_page.enter_context(_live_page(run))
                trainer.fit()
        finally:
            _write_report(run)
        run.writer.progress.say(run.verdict)
    # As a shell reports Ctrl-C, so that a loop over runs stops too.
    return 128 + signal.SIGINT if trainer.interrupted else 0


@contextlib.contextmanager
def _live_page(run: TrainingRun) -> Iterator[None]:
    """Serve the run's page while it trains. In a terminal, go on after a run that finished, until Ctrl-C."""
    # Only this flag needs the web server.
    from rollscope.watch.server import serving_in_child

    with serving_in_child(run.run_dir) as url:
        print(f"Live page: {url}", flush=True)
        try:
            yield
        finally:
            with contextlib.suppress(KeyboardInterrupt):
                time.sleep(_LAST_NEWS_S)
        if run.interrupted or not (sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()):
            run.writer.progress.say(
                f"To open the live page again: rollscope watch {shell_word(run.folder.display_path)}"
            )
            return
        print(f"The live page stays at {url} until you press Ctrl-C.", flush=True)
        with contextlib.suppress(KeyboardInterrupt):
            while True:
                time.sleep(1)


def _write_report(run: TrainingRun) -> None:
    if not run.counters.iteration or not run.folder.is_in_place():
        return
    try:
        report = write_page([run.run_dir], None, EMBED_MB)
    except Exception as error:
        message = f"No new report was written: {type(error).__name__}: {error}"
        warnings.warn(message, RollscopeWarning, stacklevel=1)
    else:
        run.writer.progress.say(f"Report: {printable(run.folder.display_path / REPORT)}")
        if report.linked_count:
            run.writer.progress.say(note_on_links(report))
