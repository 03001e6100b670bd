"""`rollscope rllib [--check] SCRIPT [ARG...]`."""

import argparse
import runpy
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path

from rollscope.errors import ConfigError, RollscopeError, suggest
from rollscope.rllib.launch.caught_refusals import reported_at_end
from rollscope.rllib.launch.install import install


def main(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> int:
    """Run a script as `python SCRIPT` would, with `ray.rllib` leading to `rollscope.rllib`."""
    parser.add_argument(
        "--check", action="store_true", help="do not run it: list what it uses of RLlib that rollscope lacks"
    )
    parser.add_argument("-m", dest="module", action="store_true", help="SCRIPT names a module, as with python -m")
    parser.add_argument("script", metavar="SCRIPT", help="the RLlib program")
    parser.add_argument("arguments", metavar="ARG", nargs="*", default=[], help="its own arguments")
    # Everything after the script's name is the script's, whatever it looks like.
    own_count = _count_own_arguments(arguments)
    options = parser.parse_args(arguments[:own_count])
    script = Path(options.script)
    if not (options.module or script.is_file()):
        near = suggest(script.name, (path.name for path in script.parent.glob("*.py")), otherwise="")
        raise ConfigError(f"There is no file {script}. {near}".strip())
    if options.check:
        return _check(options, arguments[own_count:])
    install()
    sys.argv = [options.script, *arguments[own_count:]]
    import_folder = Path.cwd() if options.module else script.resolve().parent
    sys.path.insert(0, str(import_folder))
    try:
        with reported_at_end(script.resolve()):
            if options.module:
                runpy.run_module(options.script, run_name="__main__", alter_sys=True)
            else:
                runpy.run_path(str(script.resolve()), run_name="__main__")
    except RollscopeError as error:
        _note_line(error, script.resolve())
        raise
    return 0


def _check(options: argparse.Namespace, arguments: Sequence[str]) -> int:
    """Print what a program lacks, and return 1 if any of that would stop it."""
    from rollscope.rllib.launch.check.program import check_module, check_script

    if options.module:
        report = check_module(options.script, arguments)
    else:
        report = check_script(Path(options.script), arguments)
    print(report.text())
    return 1 if report.stops else 0


def _count_own_arguments(arguments: Sequence[str]) -> int:
    """Return how many arguments are this command's own: its flags, and the script's name."""
    for index, argument in enumerate(arguments):
        if not argument.startswith("-"):
            return index + 1
    return len(arguments)


def _note_line(error: BaseException, script: Path) -> None:
    """Say where in the program an error arose, since it is shown without a traceback."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(script)]
    if frames:
        error.add_note(f"At {script.name}, line {frames[-1].lineno}: {frames[-1].line}")
