"""Callbacks of the 1.x to 2.9 era: positional signatures and episode members that RLlib has since removed.

Episodes last 3 steps, and step t pays t. The expected output is RLlib 2.9.3's.
"""

import json

import gymnasium as gym
import ray
from ray.rllib.algorithms.callbacks import DefaultCallbacks
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.env import BaseEnv
from ray.rllib.evaluation import RolloutWorker
from ray.rllib.policy import Policy
from ray.tune.utils import flatten_dict

SEEN = []


class Shop(gym.Env):
    observation_space = gym.spaces.Discrete(4)
    action_space = gym.spaces.Discrete(3)

    def __init__(self, config):
        self.label, self.taken = config["label"], None

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return 0, {"till": {"cash": 0}}

    def step(self, action):
        self.t, self.taken = self.t + 1, int(action)
        return self.t, float(self.t), self.t == 3, False, {"till": {"cash": 10 * self.t}}


class Books(DefaultCallbacks):
    def on_episode_start(
        self, worker: RolloutWorker, base_env: BaseEnv, policies: dict[str, Policy], episode, **kwargs
    ):
        SEEN.append(["start", episode.length, worker.env.label, sorted(policies)])
        episode.hist_data = {"cash": []}

    def on_episode_step(self, worker, base_env, episode, **kwargs):
        shop = base_env.get_sub_environments()[0]
        episode.hist_data["cash"].append(episode.last_info_for()["till"]["cash"])
        SEEN.append(
            {
                "length": episode.length,
                "raw": int(episode.last_raw_obs_for()),
                "one_hot": episode.last_observation_for().tolist(),
                "action_reached_env": episode.last_action_for().tolist() == shop.taken,
                "reward": float(episode.last_reward_for()),
                "history": [float(r) for r in episode._agent_reward_history["agent0"]],
                "info": episode._agent_to_last_info["agent0"],
                "policies": sorted(episode._policies.keys()),
            }
        )

    def on_episode_end(self, *_, episode, **__):
        episode.custom_metrics.update(flatten_dict(episode.last_info_for()))
        episode.custom_metrics["takings"] = episode.agent_rewards[("agent0", "default_policy")]


ray.init(include_dashboard=False, num_cpus=2)
algo = (
    PPOConfig()
    .framework("torch")
    .environment(Shop, env_config={"label": "corner"}, disable_env_checking=True)
    .rollouts(num_rollout_workers=0, rollout_fragment_length=6, enable_connectors=False)
    .training(train_batch_size=6, sgd_minibatch_size=6, num_sgd_iter=1, model={"fcnet_hiddens": [4]})
    .callbacks(Books)
    .build()
)
result = algo.train()
algo.stop()
ray.shutdown()
print(
    json.dumps(
        {
            "first_episode": SEEN[:4],
            "custom_metrics": {k: float(v) for k, v in result["custom_metrics"].items()},
            "cash": result["hist_stats"]["cash"],
            "top_level": {
                k: float(result[k])
                for k in ("episode_reward_mean", "episode_len_mean", "timesteps_total", "training_iteration")
            },
        },
        sort_keys=True,
    )
)
