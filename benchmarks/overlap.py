"""Two cores against one process, with the default settings: python benchmarks/overlap.py [speed] [solve] [scale]"""

import argparse
import contextlib
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

import rollscope as rs

SETUPS = {"one process": {}, "overlap": {"overlap": True}, "two workers": {"workers": 2}}
# The mean return of the last 100 training episodes that counts as solved, and the most env steps to try.
TASKS = {"CartPole-v1": (475, 300_000), "Acrobot-v1": (-100, 400_000), "LunarLander-v3": (200, 600_000)}


def trainer_for(env, folder, rollout, **settings):
    return rs.Trainer(rs.Config(env=env, run_dir=folder, progress=False, rollout=rollout, **settings))


def seconds_for(trainer, iterations):
    # With overlap a batch is waiting, which was sampled while another set-up had its turn.
    trainer.train()
    started = time.perf_counter()
    for _ in range(iterations):
        trainer.train()
    seconds = time.perf_counter() - started
    trainer.for_each_env(lambda env: None)
    return seconds


def speed(folder):
    """The set-ups take turns, ten iterations each. A ratio is the median of 15 rounds."""
    with contextlib.ExitStack() as stack:
        trainers = [stack.enter_context(trainer_for("CartPole-v1", folder / name, SETUPS[name])) for name in SETUPS]
        rounds = [[seconds_for(trainer, 10) for trainer in trainers] for _ in range(15)]
    for place, name in enumerate(SETUPS):
        print(f"{name}: {statistics.median(seconds[0] / seconds[place] for seconds in rounds):.2f}x")


def steps_to_solve(env, folder, rollout, seed):
    solved_at, most_steps = TASKS[env]
    stop = {"metric": "train/return/recent", "at": solved_at, "env_steps": most_steps}
    with trainer_for(env, folder, rollout, seed=seed, stop=stop) as trainer:
        return trainer.fit()["env_steps"]


def solve(folder):
    """The median over nine seeds, since LunarLander's differ fivefold."""
    for env in TASKS:
        steps = {
            name: [steps_to_solve(env, folder / f"{env} {name} {seed}", SETUPS[name], seed) for seed in range(9)]
            for name in ("one process", "overlap")
        }
        plain, overlapped = (statistics.median(counts) for counts in steps.values())
        print(f"{env}: {overlapped / plain:.2f}x the steps; {steps}", flush=True)


def scale(folder):
    """An estimate for many workers, each with 16 envs and 2,048 steps, from the costs of one."""
    with trainer_for("CartPole-v1", folder, {"workers": 1}) as trainer:
        results = [trainer.train() for _ in range(60)][30:]
        started = time.process_time()
        results += [trainer.train() for _ in range(30)]
        trainer_seconds = (time.process_time() - started) / 30
    sampling, learning = (np.median([result[f"time/{name}_s"] for result in results]) for name in ("sample", "learn"))
    exchange = max(trainer_seconds - learning, 0.0)
    print(f"One worker: sampling {sampling * 1e3:.0f} ms, learning {learning * 1e3:.0f}, the rest {exchange * 1e3:.1f}")
    for step_seconds in (0.0, 0.01):
        for workers in (32, 256):
            worker_seconds = sampling + 2048 * step_seconds
            share = workers * (learning + exchange) / (worker_seconds + workers * (learning + exchange))
            print(f"{workers} workers, {step_seconds * 1e3:.0f} ms more a step: the trainer takes {share:.0%}")


PARTS = {"speed": speed, "solve": solve, "scale": scale}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    for part in parser.parse_args().parts or PARTS:
        with tempfile.TemporaryDirectory() as scratch:
            PARTS[part](Path(scratch))
