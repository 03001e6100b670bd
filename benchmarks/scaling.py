"""How the cost of one agent step grows with size: python benchmarks/scaling.py

The envs cost almost nothing, so that what grows is rollscope's. The two sizes take turns.
"""

import contextlib
import statistics
import tempfile
import time

import gymnasium
import numpy as np
import peers

import rollscope as rs


class Idle(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 1, (4,)), gymnasium.spaces.Discrete(2)
    obs = np.zeros(4, np.float32)

    def __init__(self, length=200):
        self.length = length

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self.obs, {}

    def step(self, action):
        self.time += 1
        return self.obs, 1.0, False, self.time == self.length, {}


class Crowd(Idle):
    def __init__(self, agents):
        super().__init__()
        self.possible_agents = [f"agent_{index}" for index in range(agents)]

    def reset(self, *, seed=None, options=None):
        return dict.fromkeys(self.possible_agents, super().reset()[0]), {}

    def step(self, actions):
        obs, reward, _, over, _ = super().step(None)
        return dict.fromkeys(actions, obs), dict.fromkeys(actions, reward), {"__all__": False}, {"__all__": over}, {}


class Reader(rs.Callback):
    def on_episode_step(self, episode):
        episode.log("recent", sum(episode.history().rewards[-5:]))

    def on_episode_end(self, episode):
        episode.log("mean_obs", np.mean(episode.history().obs))


PAIRS = {
    "16 to 160 envs": [{"env": Idle, "rollout": {"envs": envs, "batch_steps": 4096}} for envs in (16, 160)],
    "10 to 100 agents": [
        {"env": Crowd, "env_config": {"agents": count}, "rollout": {"envs": 2, "batch_steps": 8000 // count}}
        for count in (10, 100)
    ],
    "500 to 5,000 steps, reading history": [
        {"env": Idle, "env_config": {"length": length}, "callbacks": [Reader], "rollout": {"batch_steps": 4000}}
        for length in (500, 5000)
    ],
}


def microseconds(pair: list[dict], rounds: int = 60) -> list[float]:
    """Return the mean cost of an agent step in each, over enough iterations for the longest episodes to end."""
    with contextlib.ExitStack() as stack:
        folders = [stack.enter_context(tempfile.TemporaryDirectory()) for _ in pair]
        configs = [
            rs.Config(**each, run_dir=folder, progress=False) for each, folder in zip(pair, folders, strict=True)
        ]
        trainers = [stack.enter_context(rs.Trainer(config.replace(ppo={"epochs": 4}))) for config in configs]
        seconds, steps = [[], []], [0, 0]
        for _ in range(rounds):
            for side, trainer in enumerate(trainers):
                started = time.perf_counter()
                steps[side] = trainer.train()["agent_steps"] / trainer.iteration
                seconds[side].append(time.perf_counter() - started)
    return [1e6 * statistics.fmean(each) / count for each, count in zip(seconds, steps, strict=True)]


if __name__ == "__main__":
    peers.one_core()
    for name, pair in PAIRS.items():
        small, large = microseconds(pair)
        print(f"{name:<38}{small:5.1f} to {large:5.1f} us an agent step ({large / small - 1:+.0%})", flush=True)
