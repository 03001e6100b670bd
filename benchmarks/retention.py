"""Whether the defaults keep what they have learnt: python benchmarks/retention.py [TASK...]

Each task is trained for at least five times as long as it needs. A run is solved when the mean return of its recent
training episodes passes the first mark, and ends unlearnt if that mean is then below the second mark at its end.
The exit status is 1 if any run is never solved, or ends unlearnt.
"""

import argparse
import sys
import tempfile
from dataclasses import dataclass

import gymnasium
import numpy as np

import rollscope as rs


class Copy(gymnasium.Env):
    """Repeat the observation. There is no noise, so the deviation of the action shrinks for as long as it trains."""

    observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.target = seed % 1000 / 1000 - 0.5
        self.clock = 0
        return np.float32([self.target]), {}

    def step(self, action):
        self.clock += 1
        return np.float32([self.target]), -abs(float(action[0]) - self.target), self.clock == 8, False, {}


@dataclass(frozen=True)
class Task:
    env: object
    iterations: int
    solved: float
    unlearnt: float


TASKS = {
    "copy": Task(Copy, iterations=450, solved=-0.1, unlearnt=-0.3),
    "cartpole": Task("CartPole-v1", iterations=200, solved=475, unlearnt=450),
}


def keeps(name: str, seed: int) -> bool:
    """Train one run, print its line, and say whether it was solved and ended so."""
    task = TASKS[name]
    with tempfile.TemporaryDirectory() as folder:
        config = rs.Config(env=task.env, seed=seed, run_dir=folder, progress=False)
        with rs.Trainer(config) as trainer:
            returns = np.array([trainer.train()["train/return/recent"] for _ in range(task.iterations)])
    if returns.max() < task.solved:
        print(f"{name:<10}seed {seed}: never solved; the best was {returns.max():.4g}", flush=True)
        return False
    first = int(np.argmax(returns >= task.solved))
    print(
        f"{name:<10}seed {seed}: solved at iteration {first + 1} of {task.iterations}; "
        f"worst since {returns[first:].min():.4g}; last {returns[-1]:.4g}",
        flush=True,
    )
    return returns[-1] >= task.unlearnt


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", metavar="TASK", help=", ".join(TASKS))
    parser.add_argument("--seeds", type=int, default=10)
    args = parser.parse_args()
    kept = [keeps(name, seed) for name in args.tasks or TASKS for seed in range(args.seeds)]
    print(f"{sum(kept)} of {len(kept)} runs were solved and ended so.")
    sys.exit(0 if all(kept) else 1)
