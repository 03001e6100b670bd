"""`rollscope replay`."""

from pathlib import Path

from rollscope.cli import flags
from rollscope.cli.parser import CommandParser
from rollscope.evaluation.replay import replay


def main(parser: CommandParser, arguments: list[str]) -> int:
    """Play one past episode again, and write its video."""
    parser.add_argument("run", metavar="RUN", type=Path, help="the run folder")
    parser.add_argument("episode", metavar="best|worst|EPISODE_ID", help="ids are in episodes.jsonl")
    parser.add_argument("--output", type=Path, metavar="FILE", help="the default is in the run's videos/")
    args, changes = flags.parse(parser, arguments)
    episode = replay(args.run, args.episode, output=args.output, **changes)
    print(f"Episode {episode.id} repeated exactly: {episode.length} steps, return {episode.total_reward:.10g}")
    print(f"Wrote {episode.video}")
    return 0
