"""The project's virtual environment, .venv, which train.py and test.py share."""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
PROGRAMS = VENV / ("Scripts" if sys.platform == "win32" else "bin")


def program(name: str) -> Path:
    """Return the path that one of the environment's programs has, or will have once it is installed."""
    return PROGRAMS / (f"{name}.exe" if sys.platform == "win32" else name)


def run_or_exit(command: Sequence[object]) -> None:
    """Run a command, and exit with its status if it fails."""
    status = subprocess.call([str(word) for word in command])
    if status != 0:
        sys.exit(status)


def install(extras: str = "") -> None:
    """Install rollscope, with extras such as "[dev]". The environment is made first if there is none."""
    if not program("python").exists():
        run_or_exit([sys.executable, "-m", "venv", VENV])
    run_or_exit([program("python"), "-m", "pip", "install", "--quiet", "--editable", f"{ROOT}{extras}"])


def hand_over_to(name: str, arguments: Sequence[str]) -> None:
    """Run one of the environment's programs in this one's place, so that it gets the signals and gives the status."""
    command = [str(program(name)), *arguments]
    if sys.platform == "win32":
        # Windows cannot replace a process. Ctrl-C reaches the program too, and this one must wait while it saves.
        for number in (signal.SIGINT, signal.SIGBREAK):
            signal.signal(number, lambda *_: None)
        sys.exit(subprocess.call(command))
    os.execv(command[0], command)
