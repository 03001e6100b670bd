"""`rollscope check`."""

import argparse

from rollscope.cli import flags
from rollscope.errors import printable
from rollscope.evaluation.env_check import check


def main(parser: argparse.ArgumentParser, arguments: list[str]) -> int:
    """Print what random play shows. An error that would stop training ends the command as it would end training."""
    flags.add_env_arguments(parser)
    warnings = 0
    for finding in check(flags.env_config(parser, *flags.parse(parser, arguments))):
        print(f"{finding.level:<8} {printable(finding.text)}", flush=True)
        warnings += finding.level == "warning"
    print(f"It can be trained on{f', with {warnings} warning' if warnings else ''}{'s' * (warnings > 1)}.")
    return 0
