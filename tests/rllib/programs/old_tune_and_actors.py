"""Tune's early forms, star imports, and an env that talks to the program's own actor from a worker."""

import json
import os
from pathlib import Path

import gym
import ray
from gym.envs.classic_control import CartPoleEnv
from ray import tune
from ray.rllib.agents.ppo import PPOTrainer
from ray.tune.integration.wandb import WandbLogger
from ray.tune.logger import DEFAULT_LOGGERS, Logger


@ray.remote(num_cpus=0)
class Tally:
    count = 0

    def add(self):
        self.count += 1
        return self.count


class Reporting(CartPoleEnv):
    def __init__(self, config):
        super().__init__()
        self.config = config

    def reset(self):
        for tally in (ray.get_actor("tally"), self.config["handle"]):
            ray.get(tally.add.remote())
        return super().reset()


class StepsLogger(Logger):
    def _init(self):
        self.file = open(os.path.join(self.logdir, "steps.txt"), "w")  # noqa: SIM115

    def on_result(self, result):
        self.file.write(str(result["timesteps_total"]))

    def close(self):
        self.file.close()


def with_reporter(config, reporter):
    reporter(**PPOTrainer(config=config).train())


ray.init(num_cpus=2, include_dashboard=False)
small = {"train_batch_size": 4, "sgd_minibatch_size": 4, "num_sgd_iter": 1, "num_workers": 0, "framework": "torch"}
tally = Tally.options(name="tally").remote()
tune.register_env("reporting", lambda config: gym.wrappers.TimeLimit(Reporting(config), ray.get(config["length"])))
trainer = PPOTrainer({**small, "num_workers": 1, "env_config": {"handle": tally, "length": ray.put(2)}}, "reporting")
output = {"length": trainer.train()["episode_len_mean"], "resets": ray.get(tally.add.remote()) - 1}
trainer.stop()

spec = {"run": "PPO", "env": "CartPole-v1", "config": small, "stop": {"training_iteration": 1}, "checkpoint_freq": 1}
(trial,) = tune.run_experiments({"early": spec | {"local_dir": "results"}}, verbose=0)
folders = [os.path.isdir(folder) for folder in (trial.logdir, trial.checkpoint.value)]
output["experiment"] = [trial.last_result["training_iteration"], *folders]
config = small | {"env": "CartPole-v1", "wandb": {"project": "early", "dir": os.getcwd()}}
loggers = (*DEFAULT_LOGGERS, StepsLogger, WandbLogger)
analysis = tune.run(with_reporter, config=config, local_dir="results", loggers=loggers, verbose=0)
output["logged"] = [Path(analysis.trials[0].logdir, "steps.txt").read_text(), len(list(Path("wandb").rglob("*.wandb")))]
output["reporter"] = analysis.trials[0].last_result["timesteps_total"]

names = {}
exec("from ray.rllib.utils.metrics import *\nfrom ray.rllib.agents.ppo import *", names)
output["starred"] = [names["ENV_RUNNER_RESULTS"], names["PPOTrainer"].__name__]
print(json.dumps(output))
