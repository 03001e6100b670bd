"""The argument parser that each command is given."""

import argparse
from typing import Any

from rollscope.cli.commands import COMMANDS


class CommandParser(argparse.ArgumentParser):
    """A parser that lists the arguments that were added to it, which argparse keeps private.

    `flags.parse` needs the lists to tell a command's own arguments from flags that change settings.
    """

    def __init__(self, name: str) -> None:
        self.command = COMMANDS[name]
        # Set first, since the base class adds `--help` as it starts.
        self.options: dict[str, argparse.Action] = {}
        """The command's own options, by each of their spellings, such as `--output`."""
        self.positionals: list[argparse.Action] = []
        examples = "\n".join(f"  rollscope {name} {example}" for example in self.command.examples)
        super().__init__(
            f"rollscope {name}",
            description=f"{self.command.summary}\n\nfor example:\n{examples}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )

    def add_argument(self, *args: Any, **kwargs: Any) -> argparse.Action:
        """Add an argument as argparse does, and list it."""
        action = super().add_argument(*args, **kwargs)
        if not action.option_strings:
            self.positionals.append(action)
        for spelling in action.option_strings:
            self.options[spelling] = action
        return action
