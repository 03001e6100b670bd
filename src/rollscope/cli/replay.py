"""`rollscope replay`."""

import argparse
from pathlib import Path

from rollscope.cli import flags
from rollscope.cli.parser import CommandParser
from rollscope.errors import printable
from rollscope.evaluation.replay import replay
from rollscope.evaluation.replay_lines import IterationChoice
from rollscope.report.episode_page import inspect_episode


def main(parser: CommandParser, arguments: list[str]) -> int:
    """Play one past episode again, and write its video or its page."""
    _add_arguments(parser)
    args, changes = flags.parse(parser, arguments)
    if "evaluation" in changes:
        parser.error("a replay takes no evaluation settings. To pick among evaluation episodes, give --evaluation")
    choice = {"iteration": args.iteration, "evaluation": args.evaluation, "output": args.output}

    if args.html or (args.output and args.output.suffix.lower() == ".html"):
        shown = {"checkpoint": args.checkpoint, "against": args.against, "first_step": args.first_step}
        page = inspect_episode(args.run, args.episode, **choice, **shown, **changes)
        print(f"Wrote {printable(page.path)}")
        return 0
    if args.checkpoint or args.against or args.first_step:
        parser.error("--checkpoint, --against and --first-step go with --html")
    episode = replay(args.run, args.episode, **choice, **changes)
    print(
        f"Episode {printable(episode.id)} repeated exactly: {episode.length} steps, return {episode.total_reward:.10g}"
    )
    print(f"Wrote {printable(episode.video)}")
    return 0


def _add_arguments(parser: CommandParser) -> None:
    parser.add_argument("run", metavar="RUN", type=Path, help="the run folder")
    parser.add_argument("episode", metavar="EPISODE", help="best, worst, latest, or an id from episodes.jsonl")
    parser.add_argument("--iteration", type=_iteration, metavar="N|latest", help="pick among one iteration's episodes")
    parser.add_argument("--evaluation", action="store_true", help="pick among evaluation episodes")
    parser.add_argument("--output", type=Path, metavar="FILE", help="the default is in the run folder")
    parser.add_argument("--html", action="store_true", help="write a page with which to step through the episode")
    parser.add_argument("--checkpoint", metavar="NAME", help="whose values the page shows; the default is the nearest")
    parser.add_argument(
        "--against", metavar="BASELINE", help="random, one of the run's baselines, file.py:function or a run"
    )
    parser.add_argument("--first-step", type=int, default=0, metavar="N", help="where the page's frames begin")


def _iteration(word: str) -> IterationChoice:
    if word.lower() == "latest":
        return "latest"
    if not word.isdecimal():
        raise argparse.ArgumentTypeError(f"should be a whole number or latest, and is {word!r}")
    return int(word)
