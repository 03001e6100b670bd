"""Builds of the stand-in player, and what they leave behind."""

import contextlib
import json
import random
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil

import rollscope as rs

PLAYER = Path(__file__).parent / "stand_in" / "player.py"
MIRROR = "0b9c6f1e-3a52-4d7e-9c41-5f2e8a7d6b10"
AVERAGE, MOST_RECENT, SUM, HISTOGRAM = range(4)


def build(*flags, script=None, name="Game.x86_64"):
    """Make an executable in the working folder that runs the stand-in with these flags, tracing into `trace/`."""
    path = Path(name).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    flags = [*flags, "--trace", Path("trace").absolute()]
    if script is not None:
        path.with_suffix(".json").write_text(json.dumps(script))
        flags += ["--game", "script", "--script", path.with_suffix(".json")]
    path.write_text("#!/bin/sh\nexec " + " ".join(f"'{word}'" for word in (sys.executable, PLAYER, *flags)) + ' "$@"\n')
    path.chmod(0o755)
    return str(path)


def traces():
    """Return what each player that was launched has written, by process id."""
    files = sorted(Path("trace").glob("*.jsonl"))
    return {int(file.stem): [json.loads(line) for line in file.read_text().split("\n")[:-1]] for file in files}


def traced(key, trace=None):
    """Return one kind of entry from a trace, or from that of the only player."""
    [trace] = [trace] if trace else traces().values()
    return [entry[key] for entry in trace if key in entry]


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def still_running():
    return [pid for pid in traces() if is_running(pid)]


def wait_until(condition):
    """Wait for something that another process will do. The test's own time limit ends a wait that never does."""
    while not condition():
        time.sleep(0.02)


def free_ports(count=1):
    """Return the first of some free ports in a row, below those that the system hands out to other tests."""
    while True:
        first = random.SystemRandom().randrange(21000, 32000)
        with contextlib.suppress(OSError):
            for port in range(first, first + count):
                socket.create_server(("127.0.0.1", port)).close()
            return first


def press_play(port, *flags):
    """Start the stand-in as the Editor would be: by someone else, who waits until the port answers."""
    return subprocess.Popen([build(*flags, name="Editor"), "--mlagents-port", str(port)])


def trainer(env, *, envs=1, steps=20, rollout=None, **settings):
    rollout = {"envs": envs, "batch_steps": steps, **(rollout or {})}
    defaults = {"run_dir": "run", "progress": False, "model": {"hidden": [8]}, "ppo": {"epochs": 1}}
    return rs.Trainer(rs.Config(env=env, rollout=rollout, **defaults | settings))


def command(*words, cwd=None):
    """Run the `rollscope` command."""
    return subprocess.run([sys.executable, "-m", "rollscope", *words], capture_output=True, text=True, cwd=cwd)
