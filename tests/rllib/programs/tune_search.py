"""A program of RLlib 2.x: a grid search through air.RunConfig, and an algorithm inside a function trainable."""

import json

import ray
from ray import air, train, tune
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.utils.metrics import ENV_RUNNER_RESULTS, EPISODE_RETURN_MEAN
from ray.tune.logger import pretty_print
from ray.tune.registry import get_trainable_cls
from shop import Shop

ray.init(include_dashboard=False, num_cpus=2)
config = (
    get_trainable_cls("PPO")
    .get_default_config()
    .environment(Shop, env_config={"price": tune.grid_search([1.0, 5.0])})
    .env_runners(num_env_runners=2)
    .training(train_batch_size=8, minibatch_size=8, num_epochs=1, model={"fcnet_hiddens": [4]})
    .multi_agent(policies={"seller"}, policy_mapping_fn=lambda agent, episode, **kwargs: "seller")
)
metric = f"{ENV_RUNNER_RESULTS}/{EPISODE_RETURN_MEAN}"
keep = air.CheckpointConfig(checkpoint_at_end=True)
run = air.RunConfig(local_dir="results", stop={"training_iteration": 2}, checkpoint_config=keep, verbose=0)
best = tune.Tuner(config.algo_class, param_space=config, run_config=run).fit().get_best_result(metric, "max")
algorithm = Algorithm.from_checkpoint(best.checkpoint)
result = algorithm.train()
algorithm.stop()


def by_hand(settings):
    own = PPOConfig().environment(Shop, env_config=settings).env_runners(num_env_runners=0)
    train.report({"steps": own.training(train_batch_size=4, num_epochs=1).build().train()["timesteps_total"]})


run = train.RunConfig(storage_path="results", stop={"training_iteration": 1}, verbose=0)
(function_trial,) = tune.Tuner(by_hand, param_space={"price": 1.0}, run_config=run).fit()
edited = config.copy().rollouts(num_rollout_workers=0).to_dict()
edited["env_config"] = {"price": 1.0}
edited["num_sgd_iter"] = tune.grid_search([30])
analysis = tune.run("PPO", config=edited, stop={"training_iteration": 1}, local_dir="results", checkpoint_at_end=True)
folder = analysis.get_best_logdir(metric, "max")
chosen = analysis.get_best_config(metric, "max")
trained = Algorithm.from_checkpoint(analysis.get_best_checkpoint(folder, metric, "max"))
trained.stop()
former = [chosen["num_sgd_iter"], trained.config.num_epochs, chosen["num_workers"]]
by_folder = [len(analysis.trial_dataframes[folder]), len(analysis.get_trial_checkpoints_paths(folder))]
try:
    tune.run("IMPALA")
except NotImplementedError as error:
    refusal = str(error)
print(
    json.dumps(
        {
            "best": [best.config["env_config"], result["training_iteration"], result["policy_reward_mean"]],
            "printed": "episode_return_mean: 10.0" in pretty_print(result),
            "function_trial": function_trial.metrics["steps"],
            "former names": former,
            "by folder": by_folder,
            "refusal": refusal,
        }
    )
)
