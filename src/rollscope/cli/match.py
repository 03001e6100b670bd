"""`rollscope match`."""

from functools import partial
from pathlib import Path

from rollscope.cli import flags
from rollscope.cli.parser import CommandParser
from rollscope.cli.scoring import baselines_by_name, print_result
from rollscope.config import Frozen
from rollscope.config.overrides import refuse_training_settings
from rollscope.errors import shell_word
from rollscope.evaluation.match_summary import SCORE
from rollscope.evaluation.saved_match import DEFAULT_GAMES, match
from rollscope.loggers import game_text
from rollscope.metrics.results import Result
from rollscope.utils.copy_names import is_copy


def main(parser: CommandParser, arguments: list[str]) -> int:
    """Print how a saved policy does against opponents."""
    _add_arguments(parser)
    args, changes = flags.parse(parser, arguments)
    if args.episodes is not None and args.episodes < 1:
        parser.error("--episodes must be at least 1")
    refuse_training_settings(changes, "a match")
    opponents = {
        name: Frozen(args.run, policy=opponent, sample=True) if is_copy(opponent) else opponent
        for name, opponent in baselines_by_name(args.opponents).items()
    }
    # Any `--video.*` setting means that a video is wanted.
    video = changes.pop("video", None) or args.video

    score = partial(match, args.run, opponents, episodes=args.episodes, video=video, keep=True, **changes)
    print_result(args, score, partial(_tables, run=args.run))
    return 0


def _add_arguments(parser: CommandParser) -> None:
    parser.add_argument("run", metavar="RUN", type=Path, help="a run folder, for its best checkpoint, or a checkpoint")
    parser.add_argument(
        "opponents",
        nargs="+",
        metavar="OPPONENT",
        help="random, file.py:function, a run or checkpoint, or a past copy in RUN; NAME=OPPONENT names it",
    )
    parser.add_argument("--episodes", type=int, metavar="N", help=f"games for each pair [{DEFAULT_GAMES}]")
    parser.add_argument("--video", action="store_true", help="record the games on the first seed, side by side")
    parser.add_argument("--json", action="store_true", help="print the result keys as one JSON object")


def _tables(result: Result, run: Path) -> str:
    parts = [game_text.match_table(result)]
    parts += [game_text.cross_table(table) for table in result.cross_tables if len(table.players) > 2]
    kept = [record for records in result.games.values() for record in records if record.replayable]
    if kept:
        worst = min(kept, key=lambda record: record.metrics[SCORE])
        parts.append(f"To see its worst game: rollscope replay {shell_word(run)} {shell_word(worst.id)}")
    return "\n\n".join(parts)
