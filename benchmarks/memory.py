"""Memory in training: python benchmarks/memory.py flat [--steps N] [--workers N] | leak | cost

flat  Resident memory over a long CartPole run in which a callback reads each episode's history at every step.
leak  What rs.MemoryTracker says of an env that keeps 10 kB a step.
cost  The CPU time of an iteration with each built-in callback, and with step logs.
"""

import argparse
import tempfile
import time

import numpy as np
from gymnasium.envs.classic_control import CartPoleEnv

import rollscope as rs


class ReadsHistory(rs.Callback):
    def on_episode_step(self, episode):
        history = episode.history()
        episode.log("moved", abs(history.obs[-1][0] - history.obs[-2][0]))

    def on_episode_end(self, episode):
        history = episode.history()
        episode.log("pushed_right", np.mean(history.actions))
        episode.data["angles"] = np.array(history.obs)[:, 2]


class LeakyPole(CartPoleEnv):
    def __init__(self):
        super().__init__()
        self.seen = []

    def step(self, action):
        self.seen.append(np.ones(10_000, np.uint8))
        return super().step(action)


def trainer_in(folder: str, **settings) -> rs.Trainer:
    return rs.Trainer(rs.Config(**{"env": "CartPole-v1", "run_dir": folder, "progress": False, **settings}))


def flat(folder: str, args: argparse.Namespace) -> None:
    callbacks, rollout = [ReadsHistory(), rs.MemoryTracker(lines=0)], {"workers": args.workers}
    with trainer_in(folder, callbacks=callbacks, rollout=rollout, stop={"env_steps": args.steps}) as trainer:
        trainer.fit()
    results = rs.load_run(folder).metrics
    for key in (key for key in results[0] if key.endswith("/rss_mb")):
        tenths = np.array_split([result[key] for result in results], 10)
        print(f"{key}, the highest in each tenth of {results[-1]['env_steps']:,} steps:")
        print("  " + "  ".join(f"{tenth.max():.1f}" for tenth in tenths))


def leak(folder: str, args: argparse.Namespace) -> None:
    settings = {"callbacks": [rs.MemoryTracker()], "rollout": {"workers": args.workers}, "stop": {"iterations": 8}}
    with trainer_in(folder, env=LeakyPole, **settings) as trainer:
        result = trainer.fit()
    for key in (key for key in result if key.startswith("memory/")):
        print(f"{key:<50}{result[key]:8.1f}")


def cost(folder: str, args: argparse.Namespace) -> None:
    cases = {
        "nothing": {},
        "step_log.every = 100": {"step_log": {"every": 100}},
        "step_log.every = 1": {"step_log": {"every": 1}},
        "ActionCounts()": {"callbacks": [rs.ActionCounts()]},
        "MemoryTracker(lines=0)": {"callbacks": [rs.MemoryTracker(lines=0)]},
        "MemoryTracker()": {"callbacks": [rs.MemoryTracker()]},
    }
    seconds: dict[str, list[float]] = {name: [] for name in cases}
    for turn in range(3):
        for place, (name, settings) in enumerate(cases.items()):
            with trainer_in(f"{folder}/{turn}-{place}", **settings) as trainer:
                for _ in range(8):
                    started = time.process_time()
                    trainer.train()
                    seconds[name].append(time.process_time() - started)
    for name, each in seconds.items():
        print(f"{name:<26}{1000 * np.median(each):6.0f} ms {np.median(each) / np.median(seconds['nothing']):6.2f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["flat", "leak", "cost"])
    parser.add_argument("--steps", type=int, default=5_000_000)
    parser.add_argument("--workers", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        {"flat": flat, "leak": leak, "cost": cost}[arguments.what](scratch, arguments)
