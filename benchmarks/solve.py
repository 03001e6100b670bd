"""Seconds from process start to a solved CartPole, each with its defaults: python benchmarks/solve.py

Solved is Gymnasium's mark: a mean return of 475 over the last 100 training episodes. The systems take turns.
"""

import argparse
import statistics
import subprocess
import tempfile
import time

import peers

SB3 = """
import statistics, sys
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback

class Solved(BaseCallback):
    def _on_step(self):
        recent = self.model.ep_info_buffer
        return not (self.locals["dones"][0] and recent and statistics.fmean(each["r"] for each in recent) >= 475)

PPO("MlpPolicy", "CartPole-v1", seed=int(sys.argv[1])).learn(1_000_000, Solved())
"""
ROLLSCOPE = "-m rollscope train CartPole-v1 --stop.metric train/return/recent --stop.at 475 --seed"


def seconds(system: str, *arguments: object) -> float:
    with tempfile.TemporaryDirectory() as folder:
        command, started = [peers.python(system), *map(str, arguments)], time.perf_counter()
        subprocess.run(command, cwd=folder, env=peers.environment(), check=True, capture_output=True)
        return time.perf_counter() - started


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    peers.one_core()
    times = [
        (seconds("rollscope", *ROLLSCOPE.split(), seed), seconds("sb3", "-c", SB3, seed))
        for seed in range(parser.parse_args().seeds)
    ]
    ours, theirs = map(statistics.median, zip(*times, strict=True))
    print(
        f"Solved in {ours:.1f} s; SB3 in {theirs:.1f} s; the ratio is {statistics.median(a / b for a, b in times):.2f}"
    )
    print(f"rollscope --help: {min(seconds('rollscope', '-m', 'rollscope', '--help') for _ in range(5)):.3f} s")
