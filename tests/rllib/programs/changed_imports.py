"""A Tune program that imports from rollscope.rllib, and runs with plain Python."""

import json
from pathlib import Path

import gymnasium
import ray
from ray import tune

from rollscope.rllib import PPO, DefaultCallbacks, PPOConfig, as_trainable

METRIC = "env_runners/custom_metrics/fuel_mean"


class Trips(gymnasium.Env):
    """Each episode takes four steps, and burns the next amount of fuel."""

    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, config):
        self.amounts = iter(config["fuel"])

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return 0, {}

    def step(self, action):
        self.time += 1
        over = self.time == 4
        return 0, 1.0, over, False, {"fuel": next(self.amounts)} if over else {}


class Fuel(DefaultCallbacks):
    def on_episode_end(self, *, worker, episode, **kwargs):
        episode.custom_metrics["fuel"] = episode.last_info_for()["fuel"]


config = (
    PPOConfig()
    .environment(Trips, env_config={"fuel": [5, 1, 8, 2, 9]})
    .env_runners(num_env_runners=0)
    .training(train_batch_size=4, minibatch_size=4, num_epochs=1)
    .reporting(metrics_num_episodes_for_smoothing=1)
    .callbacks(Fuel)
)
checkpoints = tune.CheckpointConfig(
    checkpoint_frequency=1, num_to_keep=2, checkpoint_score_attribute=METRIC, checkpoint_score_order="min"
)
run = tune.RunConfig(
    storage_path=str(Path("results").resolve()),
    stop={"training_iteration": 5},
    checkpoint_config=checkpoints,
    verbose=0,
)
ray.init(include_dashboard=False, num_cpus=1)
result = tune.Tuner(as_trainable(PPO), param_space=config, run_config=run).fit()[0]
kept = sorted(int(path.name[-6:]) + 1 for path in Path(result.path).glob("checkpoint_*"))
best = PPO.from_checkpoint(result.get_best_checkpoint(METRIC, "min"))
print(json.dumps({"kept": kept, "best": best.iteration}))
