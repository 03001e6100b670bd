"""`rollscope resume`."""

from pathlib import Path
from typing import Any

from rollscope.cli import flags
from rollscope.cli.parser import CommandParser
from rollscope.cli.train import add_watch_argument, fit
from rollscope.config import Config, StopConfig
from rollscope.config.facts import Fact, names_with
from rollscope.config.section import merge, refuse_unknown
from rollscope.config.toml_file import read_settings
from rollscope.errors import printable
from rollscope.training.starting import undo_rewind
from rollscope.training.trainer import Trainer

# These say how a run begins. They are skipped, so that the file that started a run can also resume it.
_NEW_RUN_SETTINGS = ("run_dir", "init_from")


def main(parser: CommandParser, arguments: list[str]) -> int:
    """Resume a run, with any settings changed."""
    parser.add_argument("run", metavar="RUN", type=Path, help="the run folder, or one of its checkpoints")
    parser.add_argument("--config", type=Path, metavar="FILE.toml", help="changed settings, which flags override")
    parser.add_argument(
        "--undo-rewind",
        action="store_true",
        help="bring back what was set aside when the run last went on from an earlier checkpoint, and train nothing",
    )
    add_watch_argument(parser)
    args, changes = flags.parse(parser, arguments)

    if args.undo_rewind:
        if changes or args.config:
            parser.error("--undo-rewind trains nothing, so it takes no settings")
        iteration = undo_rewind(args.run)
        print(f"{printable(args.run)} stands at iteration {iteration} again.")
        return 0

    if args.config:
        changes = merge(_changes_in_file(args.config), changes)
    return fit(Trainer.resume(args.run, **_with_old_limits_cleared(changes)), watch=args.watch)


def _changes_in_file(path: Path) -> dict[str, Any]:
    settings = read_settings(path)
    refuse_unknown(Config, settings)
    return {name: value for name, value in settings.items() if name not in _NEW_RUN_SETTINGS}


def _with_old_limits_cleared(changes: dict[str, Any]) -> dict[str, Any]:
    """If `changes` sets a limit, unset the others. One that has been reached would end the run before the new one."""
    limits = names_with(StopConfig, Fact.LIMIT)
    stop = changes.get("stop")
    if not isinstance(stop, dict) or not any(limit in stop for limit in limits):
        return changes
    no_limits = dict.fromkeys(limits, None)
    return changes | {"stop": no_limits | stop}
