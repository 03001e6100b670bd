"""What recording costs in memory: python benchmarks/video_memory.py"""

import resource
import sys
import tempfile

import gymnasium
import numpy as np
import psutil

import rollscope as rs


class Stripes(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)
    picture = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8).repeat(20, 0).repeat(20, 1)

    def __init__(self, length=10):
        self.length = length

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        return np.zeros(1, np.float32), 0.0, self.time == self.length, False, {}

    def render(self):
        return np.roll(self.picture, self.time, axis=1)


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        with rs.Trainer(rs.Config(env=Stripes, run_dir=folder, progress=False)) as trainer:
            trainer.train()
            before = peak_megabytes()
            trainer.evaluate(episodes=1, video=True, env_config={"length": 1999})
            print(f"2,000 frames of 600x400 (1,440 MB raw) raised the peak by {peak_megabytes() - before:.0f} MB")
            resident = []
            for _ in range(50):
                trainer.evaluate(episodes=1, video=True)
                resident.append(psutil.Process().memory_info().rss / 1e6)
        print(f"From the 5th short video to the 50th, memory changed by {resident[-1] - resident[4]:+.0f} MB")
