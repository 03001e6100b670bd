"""A sweep against its runs in turn, and how often equal settings get a verdict: python benchmarks/sweeps.py"""

import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np

from rollscope.sweeps.statistics import beats, interquartile_mean

RATES = ("1e-5", "1e-3")
SEEDS = 5
SHARED = ("CartPole-v1", "--stop.env-steps", "100000")
ROUNDS = 3
MADE_UP_SWEEPS = 1000
SHAPES = {
    "normal": lambda rng, size: rng.normal(size=size),
    "skewed": lambda rng, size: rng.lognormal(size=size),
    "heavy tails": lambda rng, size: rng.standard_t(2, size=size),
    "solved or not": lambda rng, size: rng.integers(2, size=size) + rng.normal(0, 0.05, size=size),
}


def seconds_of(*commands: list[str]) -> float:
    """Run some commands in turn, in a new folder."""
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        for command in commands:
            subprocess.run([sys.executable, "-m", "rollscope", *command], cwd=folder, check=True, capture_output=True)
        return time.perf_counter() - started


def measure_time() -> None:
    sweep = ["sweep", *SHARED, "--vary", f"ppo.lr={','.join(RATES)}", "--seeds", str(SEEDS)]
    runs = [["train", *SHARED, "--ppo.lr", rate, "--seed", str(seed)] for rate in RATES for seed in range(SEEDS)]
    ratios = []
    for _ in range(ROUNDS):
        swept, in_turn = seconds_of(sweep), seconds_of(*runs)
        ratios.append(swept / in_turn)
        print(f"The sweep took {swept:.1f} s, and its {len(runs)} runs in turn {in_turn:.1f} s", flush=True)
    print(f"Median ratio: {statistics.median(ratios):.2f}")


def share_of_verdicts(sweeps: np.ndarray) -> float:
    """`sweeps` holds scores of shape [sweep, setting, seed]."""
    verdicts = 0
    for settings in sweeps.tolist():
        best, second, *_ = sorted(settings, key=lambda scores: -interquartile_mean(scores).value)
        verdicts += beats(best, second)
    return verdicts / len(sweeps)


def measure_false_verdicts() -> None:
    for settings in (2, 8):
        for seeds in (3, 5, 10):
            size = (MADE_UP_SWEEPS, settings, seeds)
            shares = {name: share_of_verdicts(draw(np.random.default_rng(1), size)) for name, draw in SHAPES.items()}
            print(
                f"{settings} settings, {seeds} seeds:",
                ", ".join(f"{name} {share:.1%}" for name, share in shares.items()),
            )


if __name__ == "__main__":
    measure_false_verdicts()
    measure_time()
