"""`rollscope resume`."""

import argparse
from pathlib import Path

from rollscope.cli import flags
from rollscope.cli.train import fit
from rollscope.config import Config, StopConfig
from rollscope.config.facts import Fact, names_with
from rollscope.config.section import merge, refuse_unknown
from rollscope.config.toml_file import read_settings
from rollscope.errors import printable
from rollscope.training.starting import undo_rewind
from rollscope.training.trainer import Trainer


def main(parser: argparse.ArgumentParser, arguments: list[str]) -> int:
    """Resume a run, with any settings changed."""
    parser.add_argument("run", metavar="RUN", type=Path, help="the run folder, or one of its checkpoints")
    parser.add_argument("--config", type=Path, metavar="FILE.toml", help="changed settings, which flags override")
    parser.add_argument(
        "--undo-rewind",
        action="store_true",
        help="bring back what was set aside when the run last went on from an earlier checkpoint, and train nothing",
    )
    args, changes = flags.parse(parser, arguments)
    if args.undo_rewind:
        if changes or args.config:
            parser.error("--undo-rewind trains nothing, so it takes no settings")
        print(f"{printable(args.run)} stands at iteration {undo_rewind(args.run)} again.")
        return 0
    if args.config:
        in_file = read_settings(args.config)
        refuse_unknown(Config, in_file)
        changes = merge(
            {name: value for name, value in in_file.items() if name not in ("run_dir", "init_from")}, changes
        )
    limits = names_with(StopConfig, Fact.LIMIT)
    if isinstance(changes.get("stop"), dict) and changes["stop"].keys() & limits:
        # An old limit that has been reached would otherwise end the run before the new one.
        changes["stop"] = dict.fromkeys(limits) | changes["stop"]
    return fit(Trainer.resume(args.run, **changes))
