"""What `rollscope evaluate` and `rollscope match` share: naming other players, and printing a result."""

import argparse
import contextlib
import sys
from collections.abc import Callable
from pathlib import Path

from rollscope.metrics.results import Result
from rollscope.utils.readable_json import json_line


def print_result(args: argparse.Namespace, score: Callable[[], Result], tables: Callable[[Result], str]) -> None:
    """Call `score`, and print its result as JSON if `--json` is given, and otherwise as what `tables` returns."""
    # With --json, stdout holds the JSON alone. Whatever else is printed, as by an env, goes to stderr.
    message_stream = sys.stderr if args.json else sys.stdout
    with contextlib.redirect_stdout(message_stream):
        result = score()

    if args.json:
        print(json_line(result), end="")
    else:
        print(f"Iteration {result['iteration']} of {args.run} ({result['env_steps']:,} env steps)")
        print(tables(result))
    for file in result.media:
        print(f"Wrote {file.path}", file=message_stream)


def baselines_by_name(against: list[str]) -> dict[str, str]:
    """Return the baselines that a command names. One whose name is taken gets its position added to it."""
    baselines: dict[str, str] = {}
    for option in against:
        name, baseline = _name_and_baseline(option)
        # A name is one part of a result key, so it can hold no slash.
        name = Path(name).name
        if name in baselines:
            name = f"{name}-{len(baselines) + 1}"
        baselines[name] = baseline
    return baselines


def _name_and_baseline(option: str) -> tuple[str, str]:
    """Split `NAME=BASELINE`. A baseline that is given alone is named after its folder or its function."""
    # Tried first, since a folder's name may hold an equals sign.
    if Path(option).exists():
        return Path(option).resolve().name, option
    name, equals, baseline = option.partition("=")
    if equals:
        return name, baseline
    return option.rpartition(":")[2], option
