"""Tune's early forms, star imports, and an env that talks to the program's own actor from a worker."""

import json
import os
from pathlib import Path

import gym
import ray
from gym.envs.classic_control import CartPoleEnv
from ray import tune
from ray.rllib.agents.callbacks import DefaultCallbacks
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


class CountsRows(DefaultCallbacks):
    def on_learn_on_batch(self, *, policy, train_batch, result):
        result["rows"] = len(train_batch)


def with_folder(config, checkpoint_dir=None):
    before = int(Path(checkpoint_dir, "count").read_text()) if checkpoint_dir else 0
    with tune.checkpoint_dir(step=1) as folder:
        Path(folder, "count").write_text(str(before + 1))
    trainer = PPOTrainer(config=config, env="CartPole-v1")
    env = trainer.workers.local_worker().env
    Path(tune.get_trial_dir(), "id").write_text(tune.get_trial_id())
    sizes = [len(env.reset()), len(env.step(0))]
    tune.report(count=before + 1, sizes=sizes, rows=trainer.train()["custom_metrics"]["default_policy"]["rows"])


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

options = {"config": small | {"callbacks": CountsRows}, "local_dir": "results", "verbose": 0}
resources = PPOTrainer.default_resource_request(small).to_json()
(first,) = tune.run(with_folder, resources_per_trial=resources, **options).trials
(second,) = tune.run(with_folder, restore=first.checkpoint.value, **options).trials
output["function"] = [second.last_result[key] for key in ("count", "sizes", "rows")]
output["own folder"] = Path(second.logdir, "id").read_text() == second.trial_id

names = {}
exec("from ray.rllib.utils.metrics import *\nfrom ray.rllib.agents.ppo import *", names)
output["starred"] = [names["ENV_RUNNER_RESULTS"], names["PPOTrainer"].__name__]
print(json.dumps(output))
