"""Scores after training, over seeds: python benchmarks/learning.py [TASK...]

A score is the mean return of 50 greedy episodes, on seeds that training never uses.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import rollscope as rs
from rollscope.config.toml_file import read_settings

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
RANKED = {"evaluation": {"every": 40}, "checkpoint": {"best_by": "eval/return/mean"}}
TASKS = {
    "cartpole": lambda: {"env": "CartPole-v1", "stop": {"env_steps": 100_000}},
    "acrobot": lambda: {"env": "Acrobot-v1", "stop": {"env_steps": 200_000}},
    "pendulum": lambda: read_settings(EXAMPLES / "pendulum.toml"),
    "lunar-lander": lambda: read_settings(EXAMPLES / "lunar_lander.toml"),
    "half-cheetah": lambda: read_settings(EXAMPLES / "half_cheetah.toml"),
    "sac-pendulum": lambda: {"env": "Pendulum-v1", "algorithm": "sac", "stop": {"env_steps": 10_000}},
    "sac-lunar-lander": lambda: read_settings(EXAMPLES / "lunar_lander_sac.toml"),
    "dqn-cartpole": lambda: {"env": "CartPole-v1", "algorithm": "dqn", "stop": {"env_steps": 50_000}, **RANKED},
    "dqn-acrobot": lambda: {"env": "Acrobot-v1", "algorithm": "dqn", "stop": {"env_steps": 100_000}, **RANKED},
    "dqn-mountain-car": lambda: read_settings(EXAMPLES / "mountain_car.toml"),
}


def score(settings: dict, seed: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        config = rs.Config(**settings, seed=seed, run_dir=folder, progress=False)
        with rs.Trainer(config) as trainer:
            trainer.fit()
            if config.checkpoint.best_by is None:
                return trainer.evaluate(episodes=50)["eval/return/mean"]
        # The best checkpoint, on seeds that had no part in choosing it.
        return rs.evaluate(folder, episodes=50)["eval/return/mean"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", metavar="TASK", help=", ".join(TASKS))
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    for task in args.tasks or TASKS:
        scores = [score(TASKS[task](), seed) for seed in range(args.seeds)]
        print(
            f"{task:<14}median {statistics.median(scores):8.1f}   {', '.join(f'{s:.1f}' for s in scores)}", flush=True
        )
