"""`rollscope check`."""

from rollscope.cli import flags
from rollscope.cli.parser import CommandParser
from rollscope.errors import printable
from rollscope.evaluation.env_check import check


def main(parser: CommandParser, arguments: list[str]) -> int:
    """Print what random play shows. An error that would stop training ends the command as it would end training."""
    flags.add_env_arguments(parser)
    args, settings = flags.parse(parser, arguments)
    config = flags.config_from_arguments(parser, args, settings)

    warning_count = 0
    for finding in check(config):
        print(f"{finding.level:<8} {printable(finding.text)}", flush=True)
        if finding.level == "warning":
            warning_count += 1

    if warning_count == 0:
        print("It can be trained on.")
    elif warning_count == 1:
        print("It can be trained on, with 1 warning.")
    else:
        print(f"It can be trained on, with {warning_count} warnings.")
    return 0
