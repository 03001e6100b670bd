"""Old API stack: how user_data, hist_data, custom_metrics and media reach the result.

Episode n lasts 2 steps and pays n per step. Scenario keys name the smoothing window
and the number of steps per iteration.
"""

import json
import math

import gymnasium as gym
import numpy as np
import ray
from ray.rllib.algorithms.callbacks import DefaultCallbacks
from ray.rllib.algorithms.ppo import PPOConfig


class Scripted(gym.Env):
    observation_space = gym.spaces.Box(-1, 1, (1,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, config):
        self.ep, self.t, self.steps = -1, 0, config.get("steps", 2)

    def reset(self, *, seed=None, options=None):
        self.ep, self.t = self.ep + 1, 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.t += 1
        return np.zeros(1, np.float32), float(self.ep), self.t == self.steps, False, {"ep": self.ep, "t": self.t}


class Metrics(DefaultCallbacks):
    def on_episode_start(self, *, episode, **kw):
        assert not (episode.user_data or episode.hist_data or episode.custom_metrics or episode.media)
        episode.user_data["marks"] = []

    def on_episode_step(self, *, episode, **kw):
        info = episode.last_info_for()
        episode.user_data["marks"].append(10 * info["ep"] + info["t"])
        episode.custom_metrics["overwritten"] = info["t"]

    def on_postprocess_trajectory(self, *, episode, **kw):
        episode.custom_metrics["fragments"] = episode.custom_metrics.get("fragments", 0) + 1

    def on_episode_end(self, *, episode, **kw):
        n, m = episode.last_info_for()["ep"], episode.custom_metrics
        m["scalar"] = n
        m["group/flag"] = n % 2 == 0
        m["list"] = [n, n + 10]
        m["sometimes_nan"] = math.nan if n % 2 else float(n)
        m["always_nan"] = math.nan
        m["list_with_nan"] = [100.0, math.nan] if n == 1 else [float(n), float(n)]
        if n == 1:
            m["only_episode_1"] = 7
        episode.hist_data["marks"] = episode.user_data["marks"]
        episode.media["note"] = f"clip-{n}"


def single(make):
    class One(DefaultCallbacks):
        def on_episode_end(self, *, episode, **kw):
            episode.custom_metrics["x"] = make(episode.last_info_for()["ep"])

    return One


def plain(x):
    if isinstance(x, dict):
        return {k: plain(v) for k, v in x.items()}
    if isinstance(x, (list, tuple, np.ndarray)):
        return [plain(v) for v in x]
    if isinstance(x, str):
        return x
    return "nan" if math.isnan(x) else round(float(x), 6)


KEYS = [
    "custom_metrics",
    "hist_stats",
    "episode_media",
    "episode_reward_mean",
    "episode_reward_min",
    "episode_reward_max",
    "episode_return_mean",
    "episode_len_mean",
    "episodes_this_iter",
    "num_episodes",
    "episodes_timesteps_total",
    "policy_reward_mean",
]


def run(callbacks, iterations, batch=4, window=3, keep=False, steps=2):
    algo = (
        PPOConfig()
        .api_stack(enable_rl_module_and_learner=False, enable_env_runner_and_connector_v2=False)
        .environment(Scripted, env_config={"steps": steps}, disable_env_checking=True)
        .env_runners(num_env_runners=0, rollout_fragment_length=batch)
        .training(train_batch_size=batch, minibatch_size=batch, num_epochs=1, model={"fcnet_hiddens": [4]})
        .reporting(metrics_num_episodes_for_smoothing=window, keep_per_episode_custom_metrics=keep)
        .callbacks(callbacks)
        .build_algo()
    )
    try:
        rows = []
        for _ in range(iterations):
            r = algo.train()
            rows.append(plain({k: r["env_runners"][k] for k in KEYS}))
            rows[-1]["top_level"] = plain({k: r[k] for k in KEYS if k in r})
        return rows
    except (TypeError, ValueError) as error:
        return f"train() raises {type(error).__name__}"
    finally:
        algo.stop()


ray.init(include_dashboard=False, num_cpus=2)
out = {
    "window3_batch4": run(Metrics, 3),
    "window3_batch8": run(Metrics, 2, batch=8),
    "window3_batch4_keep_per_episode": run(Metrics, 2, keep=True),
    "window3_batch4_episodes_of_6": run(Metrics, 4, steps=6),
    # RLlib's failures. A re-implementation may choose to do better here.
    "quirks": {
        "nested_dict": run(single(lambda n: {"a": n}), 1),
        "ragged_lists": run(single(lambda n: [1.0] * (n + 1)), 1),
        "empty_list": run(single(lambda n: []), 1),
        "string": run(single(lambda n: "text"), 1),
        "none": run(single(lambda n: None), 1),
    },
}
ray.shutdown()
print(json.dumps(out, sort_keys=True))
