"""Builds of the stand-in player, and what they leave behind."""

import contextlib
import json
import random
import shlex
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil

import rollscope as rs

PLAYER = Path(__file__).parent / "stand_in" / "player.py"
# The id of the stand-in's own side channel, which answers each message with its bytes reversed.
MIRROR = "0b9c6f1e-3a52-4d7e-9c41-5f2e8a7d6b10"
# C#'s StatAggregationMethod.
AVERAGE, MOST_RECENT, SUM, HISTOGRAM = range(4)


def build(*flags, script=None, name="Game.x86_64"):
    """Make an executable in the working folder that runs the stand-in, and return its path.

    Each player that it launches writes a trace into `trace/`.

    Args:
        *flags: The stand-in's own flags.
        script: The ticks for the game `script`. Without it the game is `seek`, unless the flags name another.
        name: The executable's path.
    """
    path = Path(name).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    words = [sys.executable, PLAYER, *flags, "--trace", Path("trace").absolute()]
    if script is not None:
        script_file = path.with_suffix(".json")
        script_file.write_text(json.dumps(script))
        words += ["--game", "script", "--script", script_file]
    path.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, words))} "$@"\n')
    path.chmod(0o755)
    return str(path)


def traces():
    """Return the entries that each player that was launched has written, by process id."""
    entries_by_pid = {}
    for file in sorted(Path("trace").glob("*.jsonl")):
        # A player that is still running may be halfway through its last line.
        *whole_lines, _ = file.read_text().split("\n")
        entries_by_pid[int(file.stem)] = [json.loads(line) for line in whole_lines]
    return entries_by_pid


def traced(key, trace=None):
    """Return the values under one key in a trace, or in that of the only player."""
    if not trace:
        [trace] = traces().values()
    return [entry[key] for entry in trace if key in entry]


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def still_running():
    """Return the process ids of the players that have not ended."""
    return [pid for pid in traces() if is_running(pid)]


def stand_still(reports):
    """Return an action for each agent of the game `seek` that no mask forbids."""
    return {report.agent: [1] for report in reports}


def play(game, steps=3):
    """Launch the game `seek`, reset it, take some steps and close it."""
    with game() as scene:
        reports = scene.reset()
        for _ in range(steps):
            reports = scene.step(stand_still(reports))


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
    return subprocess.Popen([build("--editor", *flags, name="Editor"), "--mlagents-port", str(port)])


def trainer(env, *, envs=1, steps=20, rollout=None, **settings):
    """Return a trainer with a tiny network, which takes `steps` env steps an iteration and writes into `run/`."""
    rollout = {"envs": envs, "batch_steps": steps, **(rollout or {})}
    defaults = {"run_dir": "run", "progress": False, "model": {"hidden": [8]}, "ppo": {"epochs": 1}}
    return rs.Trainer(rs.Config(env=env, rollout=rollout, **(defaults | settings)))


def command(*words, cwd=None):
    """Run the `rollscope` command."""
    return subprocess.run([sys.executable, "-m", "rollscope", *words], capture_output=True, text=True, cwd=cwd)
