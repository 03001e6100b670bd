"""`rollscope resume`."""

import argparse
from pathlib import Path

from rollscope.cli import flags
from rollscope.cli.train import fit
from rollscope.config import Config, StopConfig
from rollscope.config.section import merge, refuse_unknown
from rollscope.storage.config_file import read_settings
from rollscope.training.trainer import Trainer


def main(parser: argparse.ArgumentParser, arguments: list[str]) -> int:
    """Resume a run, with any settings changed."""
    parser.add_argument("run", metavar="RUN", type=Path, help="the run folder")
    parser.add_argument("--config", type=Path, metavar="FILE.toml", help="changed settings, which flags override")
    args, changes = flags.parse(parser, arguments)
    if args.config:
        in_file = read_settings(args.config)
        refuse_unknown(Config, in_file)
        changes = merge(in_file | {"run_dir": args.run}, changes)
    if isinstance(changes.get("stop"), dict):
        # An old limit that has been reached would otherwise end the run before the new one.
        changes["stop"] = dict.fromkeys(StopConfig.model_fields.keys() - {"mode"}) | changes["stop"]
    trainer = Trainer.resume(args.run, **changes)
    before = trainer.iteration
    status = fit(trainer)
    if trainer.iteration == before and not trainer.interrupted:
        print("The run had already finished. Give it a further limit, such as --stop.env-steps N.")
    return status
