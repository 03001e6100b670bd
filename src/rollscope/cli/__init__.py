"""The `rollscope` command. Only the chosen command's module is imported, so `--help` answers at once."""

import argparse
import importlib
import io
import os
import select
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from rollscope.errors import RollscopeError, RollscopeWarning, printable, suggest

# Each module has `main(parser, arguments) -> int`.
COMMANDS = {
    "train": "Train on an env.",
    "resume": "Go on from a run's latest checkpoint.",
    "evaluate": "Score a policy, alone or paired with baselines.",
    "replay": "Render a past episode to a video.",
    "report": "Write one offline HTML page about one or more runs.",
    "export": "Write a run's metrics or episodes as CSV.",
    "check": "Say what is wrong with an env before training on it.",
    "rllib": "Run an RLlib program, unchanged, on this engine.",
}


def _usage() -> str:
    commands = "\n".join(f"  {name:<10}{summary}" for name, summary in COMMANDS.items())
    return (
        "usage: rollscope COMMAND ...\n\n"
        "Train RL agents on your own environment, and see what happens in every episode.\n\n"
        f"commands:\n{commands}\n\n"
        "`rollscope COMMAND --help` says more. To start: rollscope train CartPole-v1"
    )


def _lines(text: object) -> str:
    return "\n".join(map(printable, str(text).split("\n")))


def _explanation(error: BaseException) -> str:
    lines = [f"error: {error}", *getattr(error, "__notes__", ())]
    # A save that fails as a run ends must not hide why it was ending.
    first = error
    while first.__context__ is not None:
        first = first.__context__
        if isinstance(first, RollscopeError) and type(first) is not type(error) and str(first) not in str(error):
            lines.append(f"Before that: {first}")
            break
    return "\n".join(lines)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return the exit status."""
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if name in ("-h", "--help", "help", "--version"):
        print(importlib.import_module("rollscope").__version__ if name == "--version" else _usage())
        return 0
    if name not in COMMANDS:
        print(f"error: there is no command {name!r}. {suggest(name, COMMANDS)}", file=sys.stderr)
        return 2
    # As with `python -m`, a module in the working folder can be named.
    importlib.import_module("rollscope.utils.imports").import_from(os.getcwd())
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and stream.errors == "strict":
            stream.reconfigure(errors="backslashreplace")
    parser = argparse.ArgumentParser(f"rollscope {name}", description=COMMANDS[name], allow_abbrev=False)
    with warnings.catch_warnings():
        _show_warnings_plainly()
        try:
            status: int = importlib.import_module(f"rollscope.cli.{name}").main(parser, rest)
            _flush_output()
            return status
        except BrokenPipeError:
            # Only the reader of our own output, such as `head`, may leave in silence. A simulator's pipe is an error.
            if not _output_is_closed():
                raise
            _flush_output()
            return 0
        except RollscopeError as error:
            print(_lines(_explanation(error)), file=sys.stderr)
            return 1
        except KeyboardInterrupt:
            print("Interrupted.", file=sys.stderr)
            return 130


def _output_is_closed() -> bool:
    if not hasattr(select, "poll") or sys.stdout is not sys.__stdout__:
        return False
    poller = select.poll()
    poller.register(1, select.POLLOUT)
    return any(events & (select.POLLERR | select.POLLHUP) for _, events in poller.poll(0))


def _flush_output() -> None:
    """Flush now, since Python would otherwise complain at exit if the reader has left."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _show_warnings_plainly() -> None:
    show = warnings.showwarning

    def plainly(message: Any, category: type[Warning], *args: Any, **kwargs: Any) -> None:
        if issubclass(category, RollscopeWarning):
            print(f"warning: {_lines(message)}", file=sys.stderr)
        else:
            show(message, category, *args, **kwargs)

    warnings.showwarning = plainly
