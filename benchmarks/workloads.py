"""The workloads, described once so that every system gets the same. Peers' venvs import this too."""

from dataclasses import dataclass, replace

import gymnasium
import numpy as np


class Blocks(gymnasium.Env):
    """Four stacked 84x84 frames at almost no cost, so that the network is what is measured."""

    observation_space = gymnasium.spaces.Box(0, 255, (4, 84, 84), np.uint8)
    action_space = gymnasium.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._frames(), {}

    def _frames(self):
        self.corner = int(self.np_random.integers(4))
        frames = np.zeros((4, 84, 84), np.uint8)
        frames[:, 42 * (self.corner // 2) :, 42 * (self.corner % 2) :][:, :42, :42] = 255
        return frames

    def step(self, action):
        self.time += 1
        reward = float(action == self.corner)
        return self._frames(), reward, False, self.time == 100, {}


def simple_spread():
    from mpe2 import simple_spread_v4

    return simple_spread_v4.parallel_env()


def numpy_cartpoles(copies):
    return gymnasium.make_vec("CartPole-v1", copies, vectorization_mode="vector_entry_point")


def envpool_cartpoles(copies):
    import envpool

    return envpool.make("CartPole-v1", env_type="gymnasium", num_envs=copies, num_threads=1)


def pongs(copies):
    from ale_py.vector_env import AtariVectorEnv

    return AtariVectorEnv("pong", copies, num_threads=1)


@dataclass(frozen=True)
class Workload:
    """PPO with separate 64x64 tanh towers and no normalisation, unless `network` says otherwise."""

    env: object = "CartPole-v1"
    envs: int = 16
    batch_steps: int = 4096
    epochs: int = 4
    minibatch: int = 256
    lr: float = 3e-4
    network: str = "mlp"
    callback: bool = False
    is_vector: bool = False
    """Whether `env` makes a vector env, given the number of copies."""
    precision: str = "float32"
    """That of rollscope's network. The peers have only float32."""


MATCHED = Workload()
CNN = Workload(Blocks, envs=8, batch_steps=512, network="cnn")
VECTOR = Workload(numpy_cartpoles, envs=512, batch_steps=32_768, epochs=2, minibatch=2048, is_vector=True)
WORKLOADS = {
    "matched": MATCHED,
    "callback": replace(MATCHED, callback=True),
    # Stable-Baselines3's own defaults.
    "pendulum": Workload("Pendulum-v1", envs=1, batch_steps=2048, epochs=10, minibatch=64),
    "spread": replace(MATCHED, env=simple_spread),
    "lstm": replace(MATCHED, batch_steps=2048, network="lstm"),
    "cnn": CNN,
    "cnn-bfloat16": replace(CNN, precision="bfloat16"),
    "vector": VECTOR,
    "envpool": replace(VECTOR, env=envpool_cartpoles),
    "pong": replace(CNN, env=pongs, is_vector=True),
}
