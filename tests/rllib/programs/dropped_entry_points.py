"""Trains through entry points that Ray and Gymnasium have since dropped or changed."""

import json
import sys

import gym
import ray
from gymnasium.wrappers import EnvCompatibility
from ray.air import RunConfig
from ray.train.rl import RLTrainer
from ray.tune.registry import register_env
from ray.tune.tune import run_experiments


class ThreeSteps(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(4)

    def reset(self):
        self.t = 0
        return 0

    def step(self, action):
        self.t += 1
        return self.t, 1.0, self.t == 3, {}


ray.init(num_cpus=1)
register_env("three", lambda config: EnvCompatibility(ThreeSteps()))
config = {"env": "three", "num_workers": 0, "timesteps_per_iteration": 12}
where_and_how_long = {"stop": {"training_iteration": 1}, "local_dir": sys.argv[1]}

(trial,) = run_experiments({"first": {"run": "DQN", "config": config, "checkpoint_freq": 1, **where_and_how_long}})
result = RLTrainer(algorithm="DQN", config=config, run_config=RunConfig(**where_and_how_long)).fit()

returns = {"experiment": trial.last_result["episode_reward_mean"], "trainer": result.metrics["episode_reward_mean"]}
print(json.dumps(returns))
