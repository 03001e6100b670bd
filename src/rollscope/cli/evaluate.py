"""`rollscope evaluate`."""

import contextlib
import sys
from pathlib import Path

from rollscope.cli import flags
from rollscope.cli.parser import CommandParser
from rollscope.config.overrides import refuse_training_settings
from rollscope.evaluation.saved_run import evaluate
from rollscope.loggers import text
from rollscope.metrics.results import Result
from rollscope.utils.readable_json import json_line


def main(parser: CommandParser, arguments: list[str]) -> int:
    """Print a saved policy's scores."""
    _add_arguments(parser)
    args, changes = flags.parse(parser, arguments)
    if args.episodes is not None and args.episodes < 1:
        parser.error("--episodes must be at least 1")
    refuse_training_settings(changes, "an evaluation")
    baselines = _baselines_by_name(args.against) if args.against else None
    # Any `--video.*` setting means that a video is wanted.
    video = changes.pop("video", None) or args.video

    # With --json, stdout holds the JSON alone. Whatever else is printed, as by an env, goes to stderr.
    message_stream = sys.stderr if args.json else sys.stdout
    with contextlib.redirect_stdout(message_stream):
        result = evaluate(args.run, episodes=args.episodes, baselines=baselines, video=video, keep=True, **changes)

    if args.json:
        print(json_line(result), end="")
    else:
        _print_tables(result, args.run)
    for file in result.media:
        print(f"Wrote {file.path}", file=message_stream)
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


def _print_tables(result: Result, run: Path) -> None:
    print(f"Iteration {result['iteration']} of {run} ({result['env_steps']:,} env steps)")
    print(text.scores_table(result))
    comparisons = text.comparison_tables(result)
    if comparisons:
        print(f"\n{comparisons}")


def _baselines_by_name(against: list[str]) -> dict[str, str]:
    """Return the baselines of the `--against` options. One whose name is taken gets its position added to it."""
    baselines: dict[str, str] = {}
    for option in against:
        name, baseline = _name_and_baseline(option)
        # A name is one part of a result key, so it can hold no slash.
        name = Path(name).name
        if name in baselines:
            name = f"{name}-{len(baselines) + 1}"
        baselines[name] = baseline
    return baselines


def _name_and_baseline(option: str) -> tuple[str, str]:
    """Split `NAME=BASELINE`. A baseline that is given alone is named after its folder or its function."""
    # Tried first, since a folder's name may hold an equals sign.
    if Path(option).exists():
        return Path(option).resolve().name, option
    name, equals, baseline = option.partition("=")
    if equals:
        return name, baseline
    return option.rpartition(":")[2], option
