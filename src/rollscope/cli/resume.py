"""`rollscope resume`."""

import argparse
from pathlib import Path

from rollscope.cli import flags
from rollscope.cli.train import fit
from rollscope.config import StopConfig
from rollscope.training.trainer import Trainer


def main(parser: argparse.ArgumentParser, arguments: list[str]) -> int:
    """Resume a run, with any settings changed."""
    parser.add_argument("run", metavar="RUN", type=Path, help="the run folder")
    args, changes = flags.parse(parser, arguments)
    if isinstance(changes.get("stop"), dict):
        # An old limit that has been reached would otherwise end the run before the new one.
        changes["stop"] = dict.fromkeys(StopConfig.model_fields.keys() - {"mode"}) | changes["stop"]
    trainer = Trainer.resume(args.run, **changes)
    before = trainer.iteration
    status = fit(trainer)
    if trainer.iteration == before and not trainer.interrupted:
        print("The run had already finished. Give it a further limit, such as --stop.env-steps N.")
    return status
