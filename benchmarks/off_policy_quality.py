"""The scores of SAC and DQN beside Stable-Baselines3's, with equal settings: python benchmarks/off_policy_quality.py"""

import statistics
import subprocess

import peers
from off_policy import TASKS

if __name__ == "__main__":
    for task in TASKS:
        for system in ("rollscope", "sb3"):
            scores = []
            for seed in range(3):
                command = [peers.python(system), peers.HERE / "off_policy.py", system, task, str(seed)]
                scores.append(float(subprocess.check_output(command, env=peers.environment())))
            print(f"{task:<10}{system:<11}median {statistics.median(scores):8.1f}   {scores}", flush=True)
