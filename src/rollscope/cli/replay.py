"""`rollscope replay`."""

import argparse
from pathlib import Path

from rollscope.cli import flags
from rollscope.evaluation.replay import replay


def main(parser: argparse.ArgumentParser, arguments: list[str]) -> int:
    """Render one past episode."""
    parser.add_argument("run", metavar="RUN", type=Path, help="the run folder")
    parser.add_argument("episode", metavar="best|worst|EPISODE_ID", help="ids are in episodes.jsonl")
    parser.add_argument("--output", type=Path, metavar="FILE", help="the default is in the run's videos/")
    args, changes = flags.parse(parser, arguments)
    played = replay(args.run, args.episode, output=args.output, **changes)
    print(f"Episode {played.id} repeated exactly: {played.length} steps, return {played.total_reward:.10g}")
    print(f"Wrote {played.video}")
    return 0
