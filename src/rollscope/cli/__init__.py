"""The `rollscope` command. Only the chosen command's module is imported, so `--help` answers at once.

To add a command, list it in `commands` and write a module of its name with `main(parser, arguments) -> int`. That adds
its arguments to the parser, does the work and returns the exit status.
"""

import importlib
import os
import sys
import warnings
from collections.abc import Sequence

from rollscope.cli import console
from rollscope.cli.commands import COMMANDS
from rollscope.cli.parser import CommandParser
from rollscope.errors import RollscopeError, suggest


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return the exit status.

    Args:
        arguments: The words after `rollscope`. The default is this process's own.
    """
    if arguments is None:
        arguments = sys.argv[1:]
    if not arguments or arguments[0] in ("-h", "--help", "help"):
        print(_usage())
        return 0
    command = arguments[0]
    if command == "--version":
        print(importlib.import_module("rollscope").__version__)
        return 0
    if command not in COMMANDS:
        print(f"error: there is no command {command!r}. {suggest(command, COMMANDS)}", file=sys.stderr)
        return 2

    from rollscope.utils.imports import import_from

    # As with `python -m`, a module in the working folder can be named.
    import_from(os.getcwd())
    console.escape_unencodable_output()
    with warnings.catch_warnings():
        console.show_warnings_plainly()
        return _run(command, list(arguments[1:]))


def _run(command: str, arguments: list[str]) -> int:
    """Run a command, and turn the errors that need no traceback into a message and an exit status."""
    parser = CommandParser(command)
    try:
        module = importlib.import_module(f"rollscope.cli.{command}")
        status: int = module.main(parser, arguments)
        console.flush_stdout()
        return status
    except RollscopeError as error:
        console.print_error(error)
        return 1
    except OSError as error:
        # Only the reader of our own output, such as `head`, may leave in silence. A simulator's pipe is an error.
        if not console.stdout_reader_has_left(error):
            raise
        console.flush_stdout()
        return 0
    except KeyboardInterrupt as interrupt:
        print("Interrupted.", *getattr(interrupt, "__notes__", ()), file=sys.stderr)
        return 130


def _usage() -> str:
    commands = "\n".join(f"  {name:<10}{command.summary}" for name, command in COMMANDS.items())
    return (
        "usage: rollscope COMMAND ...\n\n"
        "Train RL agents on your own environment, and see what happens in every episode.\n\n"
        f"commands:\n{commands}\n\n"
        "`rollscope COMMAND --help` says more. To start: rollscope train CartPole-v1"
    )
