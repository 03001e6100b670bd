"""The peers' own venvs, and the settings that every benchmarked process runs under."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
FOLDER = Path(os.environ.get("ROLLSCOPE_PEERS", HERE.parent / ".venv-peers"))
PACKAGES = {
    "sb3": ["torch==2.13.0", "stable-baselines3", "sb3-contrib", "ale-py", "envpool"],
    "sbx": ["torch==2.13.0", "sbx-rl"],
    "rllib": ["torch==2.13.0", "ray[rllib]==2.61.*", "mpe2"],
}
_home = tempfile.TemporaryDirectory(prefix="rollscope-", dir="/tmp", ignore_cleanup_errors=True)
Path(_home.name, "ray_bootstrap_config.yaml").write_text("{}")


def python(system: str) -> str:
    """Return the interpreter that runs a system, installing a peer on first use."""
    if system not in PACKAGES:
        return sys.executable
    interpreter = FOLDER / system / "bin" / "python"
    installed = FOLDER / system / "installed"
    if not installed.exists():
        print(f"Installing {system} in {FOLDER / system}", flush=True)
        subprocess.run([sys.executable, "-m", "venv", FOLDER / system], check=True)
        subprocess.run([interpreter, "-m", "pip", "install", "-q", *PACKAGES[system]], check=True)
        installed.touch()
    return str(interpreter)


def environment() -> dict[str, str]:
    """One thread each. The home folder and the Ray settings keep any Ray node on loopback, and to itself."""
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    ray = {"HOME": _home.name, "RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    ray["RAY_TMPDIR"] = _home.name
    return {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"} | threads | ray


def one_core() -> None:
    """Pin this process, and those that it starts, to one core where the system allows it."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
