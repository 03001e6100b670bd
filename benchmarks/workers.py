"""What workers and remote envs gain: python benchmarks/workers.py

Each figure compares the sampling time of two trainers that take turns. It needs two free cores.
"""

import contextlib
import statistics
import tempfile
import time

import gymnasium

import rollscope as rs


class Slow(gymnasium.Wrapper):
    """CartPole that burns or sleeps some seconds a step. With `uneven`, episodes last 10 or 1,000 steps by env."""

    def __init__(self, context, burn=0.0, sleep=0.0, uneven=False):
        super().__init__(gymnasium.make("CartPole-v1").unwrapped)
        self.burn, self.sleep, self.length = burn, sleep, (10, 1000)[context.env_index % 2] if uneven else 200

    def reset(self, **arguments):
        self.time = 0
        self.obs, info = self.env.reset(**arguments)
        return self.obs, info

    def step(self, action):
        until = time.thread_time() + self.burn
        while time.thread_time() < until:
            pass
        if self.sleep:
            time.sleep(self.sleep)
        self.time += 1
        return self.obs, 1.0, False, self.time == self.length, {}


def speed_up(env_config: dict, rollout: dict, change: dict, rounds: int = 7) -> float:
    with contextlib.ExitStack() as stack:
        trainers = []
        for settings in (rollout, rollout | change):
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            config = rs.Config(env=Slow, env_config=env_config, rollout=settings, run_dir=folder, progress=False)
            trainers.append(stack.enter_context(rs.Trainer(config)))
        seconds = [[trainer.train()["time/sample_s"] for trainer in trainers] for _ in range(rounds)]
    return statistics.median(plain / changed for plain, changed in seconds)


if __name__ == "__main__":
    two, remote = {"workers": 2}, {"remote_envs": True}
    print(f"2 workers, 1 ms of work a step: {speed_up({'burn': 1e-3}, {'batch_steps': 2048}, two):.2f}x")
    uneven = speed_up({"burn": 1e-3, "uneven": True}, {"envs": 2, "batch_steps": 2000}, two)
    print(f"2 workers, episodes of 10 and 1,000 steps: {uneven:.2f}x")
    print(f"16 remote envs, 10 ms of sleep a step: {speed_up({'sleep': 1e-2}, {'batch_steps': 512}, remote, 3):.1f}x")
