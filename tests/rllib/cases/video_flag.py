"""One clip per runner every second iteration, switched on by a flag that on_train_result sets.

No RLlib release gives this: the driver and the runners hold separate callback objects there.
The expected output is worked out from what the program asks for. Episodes last 4 steps, each
runner samples 8 steps an iteration, and a frame's brightness is its step number.
"""

import json

import gymnasium as gym
import numpy as np
import ray
from ray.rllib.algorithms.callbacks import DefaultCallbacks
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.utils.images import resize


class Lamp(gym.Env):
    observation_space = gym.spaces.Box(-1, 1, (1,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, config=None):
        self.t = 0

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.t += 1
        return np.zeros(1, np.float32), 1.0, self.t == 4, False, {}

    def render(self):
        return np.full((40, 60, 3), self.t, np.uint8)


class Camera(DefaultCallbacks):
    def __init__(self):
        super().__init__()
        self.armed = True

    def on_episode_step(self, *, episode, env_runner, env, env_index, **kwargs):
        if self.armed:
            frame = resize(env.envs[env_index].render(), 8, 12)
            episode.add_temporary_timestep_data("frames", frame.transpose(2, 0, 1))

    def on_episode_end(self, *, episode, metrics_logger, **kwargs):
        if self.armed:
            clip = np.stack(episode.get_temporary_timestep_data("frames"))[None]
            metrics_logger.log_value("clips", clip, reduce=None, clear_on_reduce=True)
            self.armed = False

    def on_train_result(self, *, algorithm, result, **kwargs):
        if result["training_iteration"] % 2 == 0:
            self.armed = True


def run(workers):
    algo = (
        PPOConfig()
        .environment(Lamp)
        .env_runners(num_env_runners=workers, rollout_fragment_length=8)
        .training(train_batch_size_per_learner=8 * max(workers, 1), minibatch_size=8, num_epochs=1)
        .callbacks(Camera)
        .build()
    )
    rounds = [algo.train()["env_runners"].get("clips", []) for _ in range(5)]
    algo.stop()
    return {
        "clips": [len(clips) for clips in rounds],
        "shape": rounds[2][0].shape,
        "frames": rounds[2][0][0, :, 0, 0, 0].tolist(),
    }


if __name__ == "__main__":
    ray.init(include_dashboard=False, num_cpus=2)
    output = {"no_workers": run(0), "two_workers": run(2)}
    ray.shutdown()
    print(json.dumps(output, sort_keys=True))
