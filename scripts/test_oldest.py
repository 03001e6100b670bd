#!/usr/bin/env python3
"""Run the tests on the oldest releases that pyproject.toml allows: python scripts/test_oldest.py [PYTEST ARG...]

They are installed in .venv-oldest, which takes about 7 GB, as the oldest torch is a CUDA build. Use Python 3.11.
"""

import os
import re
import subprocess
import sys
import tomllib

from project_venv import PROGRAMS, ROOT

BIN = ROOT / ".venv-oldest" / PROGRAMS.name


def oldest(requirement: str) -> str:
    """Turn `av>=14` into `av==14.0.*`. The latest patch release stands in, since some first ones were withdrawn."""
    name, _, floor = requirement.partition(">=")
    return f"{name}=={'.'.join(f'{floor}.0'.split('.')[:2])}.*"


def main() -> int:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = project["optional-dependencies"]
    tools = [each for each in extras.pop("dev") if not re.match(r"rollscope|torch", each)]
    needed = [*project["dependencies"], *(each for extra in extras.values() for each in extra)]
    subprocess.run([sys.executable, "-m", "venv", BIN.parent], check=True)
    subprocess.run([BIN / "pip", "install", "--quiet", "--editable", ROOT, *map(oldest, needed), *tools], check=True)
    environment = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    command = [BIN / "pytest", "-q", "-n", "2", "--dist", "loadgroup", *sys.argv[1:]]
    return subprocess.run(command, cwd=ROOT, env=environment).returncode


if __name__ == "__main__":
    sys.exit(main())
