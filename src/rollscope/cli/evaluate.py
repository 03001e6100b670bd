"""`rollscope evaluate`."""

from functools import partial
from pathlib import Path

from rollscope.cli import flags
from rollscope.cli.parser import CommandParser
from rollscope.cli.scoring import baselines_by_name, print_result
from rollscope.config.overrides import refuse_training_settings
from rollscope.evaluation.saved_run import evaluate
from rollscope.loggers import text
from rollscope.metrics.results import Result


def main(parser: CommandParser, arguments: list[str]) -> int:
    """Print a saved policy's scores."""
    _add_arguments(parser)
    args, changes = flags.parse(parser, arguments)
    if args.episodes is not None and args.episodes < 1:
        parser.error("--episodes must be at least 1")
    refuse_training_settings(changes, "an evaluation")
    baselines = baselines_by_name(args.against) if args.against else None
    # Any `--video.*` setting means that a video is wanted.
    video = changes.pop("video", None) or args.video

    score = partial(evaluate, args.run, episodes=args.episodes, baselines=baselines, video=video, keep=True, **changes)
    print_result(args, score, _tables)
    return 0


def _add_arguments(parser: CommandParser) -> None:
    parser.add_argument("run", metavar="RUN", type=Path, help="a run folder, for its best checkpoint, or a checkpoint")
    parser.add_argument("--episodes", type=int, metavar="N", help="the default is the run's evaluation.episodes")
    parser.add_argument(
        "--against",
        action="append",
        metavar="BASELINE",
        help="random, file.py:function, or a run or checkpoint; NAME=BASELINE names it; may be repeated",
    )
    parser.add_argument("--video", action="store_true", help="record the first episode, beside any baselines")
    parser.add_argument("--json", action="store_true", help="print the result keys as one JSON object")


def _tables(result: Result) -> str:
    return "\n\n".join(filter(None, [text.scores_table(result), text.comparison_tables(result)]))
