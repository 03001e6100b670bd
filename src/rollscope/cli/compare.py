"""`rollscope compare`."""

import argparse
import contextlib
import sys
from collections.abc import Callable
from pathlib import Path

from rollscope.cli import flags
from rollscope.cli.parser import CommandParser
from rollscope.sweeps.comparing import compare
from rollscope.sweeps.comparison import Comparison
from rollscope.sweeps.scoring import DEFAULT_EPISODES
from rollscope.utils.readable_json import json_line


def main(parser: CommandParser, arguments: list[str]) -> int:
    """Print the settings of some runs in order of their scores, and a verdict."""
    parser.add_argument("runs", metavar="RUN_OR_SWEEP", type=Path, nargs="+", help="run folders, or folders of runs")
    add_scoring_arguments(parser)
    parser.add_argument("--unfinished", action="store_true", help="also score runs that have not reached their limit")
    args, changes = flags.parse(parser, arguments)
    options = {"episodes": args.episodes, "metric": args.metric, "jobs": args.jobs, "progress": True} | changes
    print_comparison(args, lambda: compare(*args.runs, unfinished=args.unfinished, **options))
    return 0


def add_scoring_arguments(parser: CommandParser) -> None:
    """Add what `compare` and `sweep` share."""
    parser.add_argument(
        "--episodes", type=int, default=DEFAULT_EPISODES, metavar="N", help=f"to score each run on [{DEFAULT_EPISODES}]"
    )
    parser.add_argument(
        "--metric", metavar="NAME", help="one of your metrics or an eval/ key; the default is the return"
    )
    parser.add_argument("--jobs", type=int, metavar="N", help="runs at once; the default is one for each processor")
    parser.add_argument("--json", action="store_true", help="print the comparison as one JSON object")


def print_comparison(args: argparse.Namespace, make: Callable[[], Comparison]) -> Comparison:
    """Call `make`, and print what it returns. With `--json`, stdout holds the JSON alone."""
    with contextlib.redirect_stdout(sys.stderr if args.json else sys.stdout):
        comparison = make()
    print(json_line(comparison.to_dict()).rstrip() if args.json else f"\n{comparison}")
    return comparison
