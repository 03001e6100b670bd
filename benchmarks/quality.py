"""Scores beside Stable-Baselines3 with equal settings: python benchmarks/quality.py [ENV...]

Neither normalises observations, rewards or actions. A score is the mean return of 50 greedy episodes, seeds 0 to 49.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from dataclasses import replace

import gymnasium
import peers
import runner
from workloads import MATCHED

WORK = replace(MATCHED, batch_steps=2048, epochs=10, lr=1e-3)
# Env steps and discount.
TASKS = {"CartPole-v1": (100_000, 0.99), "Pendulum-v1": (200_000, 0.9), "Acrobot-v1": (200_000, 0.99)}


def trained(system: str, env: str, seed: int):
    """Return a function from observation to greedy action."""
    (steps, gamma), work = TASKS[env], replace(WORK, env=env)
    if system == "sb3":
        model = runner.baselines3_model("sb3", work, seed, gamma=gamma).learn(steps)
        return lambda obs: model.predict(obs, deterministic=True)[0]
    import rollscope as rs

    changes = {"seed": seed, "ppo": {"gamma": gamma}, "model": {"scale_actions": False}, "stop": {"env_steps": steps}}
    with (
        tempfile.TemporaryDirectory() as folder,
        rs.Trainer(runner.rollscope_config(work, folder).replace(**changes)) as t,
    ):
        t.fit()
    return t.actor()


def score(system: str, name: str, seed: int) -> float:
    act, env, total = trained(system, name, seed), gymnasium.make(name), 0.0
    for episode in range(50):
        (obs, _), over = env.reset(seed=episode), False
        while not over:
            obs, reward, terminated, truncated, _ = env.step(act(obs))
            total, over = total + reward, terminated or truncated
    return total / 50


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("envs", nargs="*", metavar="ENV", help=", ".join(TASKS))
    parser.add_argument("--system", help="score this system alone, in this interpreter")
    args = parser.parse_args()
    for name in args.envs or TASKS:
        if args.system:
            scores = [score(args.system, name, seed) for seed in range(5)]
            listed = ", ".join(f"{each:.0f}" for each in scores)
            print(f"{name:<13}{args.system:<11}median {statistics.median(scores):7.1f}   {listed}", flush=True)
        for system in () if args.system else ("rollscope", "sb3"):
            command = [peers.python(system), sys.argv[0], name, "--system", system]
            subprocess.run(command, env=peers.environment(), check=True)
