"""Tuner("PPO") on both API stacks: stopping, checkpoint ranking, TensorBoard tags.

One episode per iteration; episode n scores SCORES[n]. Checkpoints are taken every
iteration and the best 2 by that custom metric are kept. Tags are read straight from
the event file's bytes so that no TensorBoard package is needed to check them.
"""

import json
import re
import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import ray
from ray import tune
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.callbacks.callbacks import RLlibCallback

SCORES = [3.0, 9.0, 1.0, 7.0, 2.0, 0.0, 0.0]


class Scripted(gym.Env):
    observation_space = gym.spaces.Box(-1, 1, (1,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, config):
        self.ep, self.scores = -1, config["scores"]

    def reset(self, *, seed=None, options=None):
        self.ep, self.t = self.ep + 1, 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.t += 1
        return np.zeros(1, np.float32), 1.0, self.t == 4, False, {"score": self.scores[self.ep]}


class Metrics(RLlibCallback):
    def on_episode_end(self, *, episode, worker=None, metrics_logger=None, **kw):
        if worker is not None:
            episode.custom_metrics["my_score"] = episode.last_info_for()["score"]
            episode.custom_metrics["my_group/part"] = 1.0
            episode.custom_metrics["my_nan"] = float("nan")
            episode.hist_data["my_hist"] = [1.0, 2.0]
        else:
            metrics_logger.log_value("my_score", episode.get_infos(-1)["score"], reduce="mean")
            metrics_logger.log_value(("my_group", "part"), 1.0, reduce="mean")
            metrics_logger.log_value("my_nan", float("nan"), reduce="mean")
            for v in (1.0, 2.0):
                metrics_logger.log_value("my_hist", v, reduce="item_series")

    def on_train_result(self, *, result, **kw):
        result["my_top_level"] = 1.0


def tags(trial):
    """An event file stores each tag as the byte 0x0A, the tag's length, then the tag."""
    data = b"".join(f.read_bytes() for f in trial.glob("events.out.tfevents*"))
    found = {data[m.end() : m.end() + m[1][0]].decode() for m in re.finditer(rb"\x0a([\x09-\x7f])(?=ray/tune/)", data)}
    return sorted(t for t in found if "/my_" in t and "ray/tune/" not in t[1:])


def run(new, metric, stop, **checkpoints):
    config = (
        PPOConfig()
        .api_stack(enable_rl_module_and_learner=new, enable_env_runner_and_connector_v2=new)
        .environment("scripted", env_config={"scores": SCORES}, disable_env_checking=True)
        .env_runners(num_env_runners=0, rollout_fragment_length=4)
        .training(train_batch_size=4, minibatch_size=4, num_epochs=1)
        .reporting(metrics_num_episodes_for_smoothing=1)
        .callbacks(Metrics)
    )
    with tempfile.TemporaryDirectory() as folder:
        run_config = tune.RunConfig(
            storage_path=folder,
            name="case",
            stop=stop,
            verbose=0,
            checkpoint_config=tune.CheckpointConfig(**checkpoints),
        )
        grid = tune.Tuner("PPO", param_space=config.to_dict(), run_config=run_config).fit()
        result = grid[0]
        trial = Path(result.path)
        return {
            "errors": grid.num_errors,
            "iterations": result.metrics["training_iteration"],
            "scores": result.metrics_dataframe[metric].tolist(),
            "on_disk": sorted(p.name for p in trial.glob("checkpoint_*")),
            "kept": sorted([m["training_iteration"], Path(c.path).name] for c, m in result.best_checkpoints),
            "result.checkpoint": Path(result.checkpoint.path).name,
            "best_checkpoint": Path(result.get_best_checkpoint(metric, "max").path).name,
            "files": [n for n in ("params.json", "progress.csv", "result.json") if (trial / n).exists()],
            "tags": tags(trial),
        }


ray.init(include_dashboard=False, num_cpus=2)
tune.register_env("scripted", lambda config: Scripted(config))
OLD, NEW = "env_runners/custom_metrics/my_score_mean", "env_runners/my_score"
out = {
    "old_best_2_of_5": run(
        False,
        OLD,
        {"training_iteration": 5},
        checkpoint_frequency=1,
        num_to_keep=2,
        checkpoint_score_attribute=OLD,
        checkpoint_score_order="max",
    ),
    "new_best_2_of_5": run(
        True,
        NEW,
        {"training_iteration": 5},
        checkpoint_frequency=1,
        num_to_keep=2,
        checkpoint_score_attribute=NEW,
        checkpoint_score_order="max",
    ),
    "new_stop_at_score_9": run(
        True, NEW, {NEW: 9.0, "training_iteration": 5}, checkpoint_frequency=5, checkpoint_at_end=True
    ),
}
ray.shutdown()
print(json.dumps(out, sort_keys=True))
