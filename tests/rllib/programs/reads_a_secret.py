"""A script whose env and mapping function read globals. It trains, or builds from an earlier run's `params.pkl`."""

import json
import os
import pickle
import sys
from pathlib import Path

import gymnasium
from ray.rllib.algorithms.ppo import PPO, PPOConfig

# Nothing about this name says that it is a secret.
ACCOUNT = os.environ["ACCOUNT"]
POLICY_IDS = ["driver"]


class Service(gymnasium.Env):
    observation_space = gymnasium.spaces.Discrete(2)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, float(len(ACCOUNT)), True, False, {}


if sys.argv[1] == "train":
    config = PPOConfig().environment(Service).env_runners(num_env_runners=0)
    config.training(train_batch_size=4, num_epochs=1, model={"fcnet_hiddens": [2]})
    config.multi_agent(policies=POLICY_IDS, policy_mapping_fn=lambda *_, **__: ACCOUNT and POLICY_IDS[0])
    algorithm = config.debugging(logger_config={"logdir": "run"}).build()
else:
    algorithm = PPO(config=pickle.loads(Path("run/params.pkl").read_bytes()))
    algorithm.restore("saved")
result = algorithm.train()
algorithm.save_to_path("saved")
algorithm.stop()
print(json.dumps({"iteration": result["training_iteration"], "return": result["episode_reward_mean"]}))
