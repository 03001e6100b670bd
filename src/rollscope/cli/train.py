"""`rollscope train`."""

import argparse

from rollscope.cli import flags
from rollscope.trainer import Trainer

DEFAULT_ENV_STEPS = 100_000


def main(parser: argparse.ArgumentParser, arguments: list[str]) -> int:
    """Train until a limit or a signal."""
    flags.add_env_arguments(parser)
    config = flags.env_config(parser, *flags.parse(parser, arguments))
    if not config.stop.model_fields_set:
        config = config.replace(stop={"env_steps": DEFAULT_ENV_STEPS})
    return fit(Trainer(config))


def fit(trainer: Trainer) -> int:
    """Run a trainer to its end."""
    with trainer:
        trainer.fit()
    return 0
