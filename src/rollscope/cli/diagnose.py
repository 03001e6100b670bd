"""`rollscope diagnose`."""

import contextlib
import sys
from pathlib import Path

from rollscope.cli import flags
from rollscope.cli.parser import CommandParser
from rollscope.diagnosis.saved_run import DEFAULT_BUDGET, diagnose
from rollscope.utils.readable_json import json_line


def main(parser: CommandParser, arguments: list[str]) -> int:
    """Print what is wrong with a run. The status is 0 whether or not anything is."""
    parser.add_argument("run", metavar="RUN", type=Path, help="a run folder, for its best checkpoint, or a checkpoint")
    parser.add_argument(
        "--budget",
        type=int,
        metavar="STEPS",
        help=f"the most env steps for experiments ({DEFAULT_BUDGET:,}, or less for a slow env); 0 reads only the logs",
    )
    parser.add_argument("--json", action="store_true", help="print the diagnosis as one JSON object")
    args, changes = flags.parse(parser, arguments)

    # With --json, stdout holds the JSON alone. Whatever else is printed, as by an env, goes to stderr.
    with contextlib.redirect_stdout(sys.stderr if args.json else sys.stdout):
        diagnosis = diagnose(args.run, budget=args.budget, **changes)
    if args.json:
        print(json_line(diagnosis.to_dict()), end="")
    else:
        print(diagnosis)
    return 0
