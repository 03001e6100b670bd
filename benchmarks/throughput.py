"""Env steps a second beside the peers, on one core: python benchmarks/throughput.py [CONTEST...]

The systems of a contest take turns, one iteration each, since a shared machine drifts by more than they differ.
A ratio is the median over those rounds.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
from pathlib import Path

import peers

# Each entrant is "system" or "system:workload". The first is compared with the rest.
CONTESTS = {
    "matched": ["rollscope", "sb3", "sbx", "rllib"],
    "callback": ["rollscope", "rollscope:matched", "sb3"],
    "pendulum": ["rollscope", "sb3"],
    "spread": ["rollscope", "env", "rllib"],
    "lstm": ["rollscope", "sb3"],
    "cnn": ["rollscope", "sb3"],
    "cnn-bfloat16": ["rollscope", "sb3"],
    "vector": ["rollscope", "sb3"],
    "envpool": ["rollscope", "sb3"],
    "pong": ["rollscope", "sb3"],
    "rllib-script": ["rollscope", "rllib"],
    "sac-256": ["rollscope", "sb3", "sbx"],
    "sac-64": ["rollscope", "sb3", "sbx"],
    "dqn-256": ["rollscope", "sb3", "sbx"],
    "dqn-64": ["rollscope", "sb3", "sbx"],
}


class Entrant:
    """A system in a process of its own, idle between its iterations."""

    def __init__(self, name: str, contest: str) -> None:
        system, _, workload = name.partition(":")
        command = [peers.HERE / "runner.py", system, workload or contest]
        if contest == "rllib-script":
            command = [*(["-m", "rollscope", "rllib"] if system == "rollscope" else []), peers.HERE / "rllib_script.py"]
        self.name, self._log = name, tempfile.TemporaryFile("w+")  # noqa: SIM115
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self._log}
        self._process = subprocess.Popen([peers.python(system), *command], env=peers.environment(), text=True, **pipes)
        self._await("ready")

    def _await(self, word: str) -> list[str]:
        for line in self._process.stdout:
            if line.startswith(word):
                return line.split()
        self._log.seek(0)
        raise SystemExit(f"{self.name} failed:\n{self._log.read()[-3000:]}")

    def iterate(self) -> float:
        print(file=self._process.stdin, flush=True)
        _, steps, seconds = self._await("RESULT")
        return int(steps) / float(seconds)

    def close(self) -> None:
        self._process.stdin.close()
        try:
            self._process.wait(30)
        except subprocess.TimeoutExpired:
            self._process.kill()


def run(contest: str, rounds: int, without: list[str]) -> dict[str, dict[str, float]]:
    entrants = [Entrant(name, contest) for name in CONTESTS[contest] if name not in without]
    try:
        speeds = list(zip(*([entrant.iterate() for entrant in entrants] for _ in range(rounds)), strict=True))
    finally:
        for entrant in entrants:
            entrant.close()
    return {
        entrant.name: {
            "steps_per_s": statistics.median(theirs),
            "ratio": statistics.median(a / b for a, b in zip(speeds[0], theirs, strict=True)),
        }
        for entrant, theirs in zip(entrants, speeds, strict=True)
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("contests", nargs="*", metavar="CONTEST", help=", ".join(CONTESTS))
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--without", nargs="*", default=[], metavar="SYSTEM")
    parser.add_argument("--json", type=Path, help="also write the figures here")
    args = parser.parse_args()
    peers.one_core()
    results = {}
    # EnvPool is large, and no part of the development set-up. Install it, and ask for its contest by name.
    for contest in args.contests or [name for name in CONTESTS if name != "envpool"]:
        results[contest] = run(contest, args.rounds, args.without)
        for name, figures in results[contest].items():
            ratio = "" if name == "rollscope" else f"  rollscope is {figures['ratio']:.2f}x"
            print(f"{contest:<13}{name:<19}{figures['steps_per_s']:>9,.0f} steps/s{ratio}", flush=True)
    if args.json:
        args.json.write_text(json.dumps(results, indent=1))
