"""`rollscope evaluate`."""

import argparse
import contextlib
import sys
from pathlib import Path

from rollscope.cli import flags
from rollscope.config.overrides import refuse_training_settings
from rollscope.evaluation.saved_run import evaluate
from rollscope.loggers import text
from rollscope.utils.readable_json import json_line


def main(parser: argparse.ArgumentParser, arguments: list[str]) -> int:
    """Print a saved policy's scores."""
    parser.add_argument("run", metavar="RUN", type=Path, help="a run folder, for its best checkpoint, or a checkpoint")
    parser.add_argument("--episodes", type=int, metavar="N", help="the default is the run's evaluation.episodes")
    parser.add_argument(
        "--against",
        action="append",
        metavar="BASELINE",
        help="random, file.py:function, or a run or checkpoint; NAME=BASELINE names it; may be repeated",
    )
    parser.add_argument("--video", action="store_true", help="film the first episode, beside any baselines")
    parser.add_argument("--json", action="store_true", help="print the result keys as one JSON object")
    args, changes = flags.parse(parser, arguments)
    if args.episodes is not None and args.episodes < 1:
        parser.error("--episodes must be at least 1")
    refuse_training_settings(changes, "an evaluation")
    # A video's settings mean that one is wanted.
    video = changes.pop("video", None) or args.video
    # What an env prints must not spoil the JSON.
    with contextlib.redirect_stdout(sys.stderr if args.json else sys.stdout):
        result = evaluate(
            args.run, episodes=args.episodes, baselines=_named(args.against), video=video, keep=True, **changes
        )
    if args.json:
        print(json_line(result), end="")
    else:
        print(f"Iteration {result['iteration']} of {args.run} ({result['env_steps']:,} env steps)")
        print("\n\n".join(filter(None, (text.scores(result), text.comparisons(result)))))
    for file in result.media:
        print(f"Wrote {file.path}", file=sys.stderr if args.json else sys.stdout)
    return 0


def _named(baselines: list[str] | None) -> dict[str, str] | None:
    named: dict[str, str] = {}
    for given in baselines or ():
        name, equals, spec = given.partition("=")
        if not equals or Path(given).exists():
            name, spec = Path(given).resolve().name if Path(given).exists() else given.rpartition(":")[2], given
        name = Path(name).name
        named[f"{name}-{len(named) + 1}" if name in named else name] = spec
    return named or None
