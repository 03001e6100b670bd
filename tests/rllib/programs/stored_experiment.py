"""A program that reads a Tune experiment, with no Ray node. `fixtures/write_tune_experiment.py` wrote one from it."""

import json
import pickle
import sys
from pathlib import Path

from ray import cloudpickle, tune
from ray.rllib.algorithms.ppo import PPO, PPOConfig
from ray.rllib.algorithms.ppo.ppo_torch_policy import PPOTorchPolicy
from ray.rllib.env.multi_agent_env import make_multi_agent
from ray.rllib.examples.policy.random_policy import RandomPolicy
from ray.rllib.policy.policy import PolicySpec
from ray.tune.logger import LegacyLoggerCallback


def make_config():
    # No function is pickled by value, since its bytecode would tie the fixture to one version of Python.
    config = PPOConfig().environment(make_multi_agent("CartPole-v1"), env_config={"num_agents": 2})
    config.rollouts(num_rollout_workers=0)
    config.training(train_batch_size=8, sgd_minibatch_size=8, num_sgd_iter=1, model={"fcnet_hiddens": [2]})
    policies = {"default_policy": PolicySpec(PPOTorchPolicy), "spare": PolicySpec(RandomPolicy)}
    return config.multi_agent(policies=policies, policies_to_train=["default_policy"])


def restored_iterations(folder, config):
    results = tune.Tuner.restore(str(folder), "PPO", param_space=config).get_results()
    return [result.metrics["training_iteration"] for result in results]


def refusal_of_another_search(folder):
    try:
        restored_iterations(folder, make_config().training(model={"dim": tune.grid_search([42, 84])}))
    except ValueError as error:
        return str(error)


def read(folder):
    with (folder / "params.pkl").open("rb") as file:
        settings = pickle.load(file)
    algorithm = PPO(config=settings)
    steps = algorithm.train()["timesteps_total"]
    algorithm.stop()
    (trial,) = tune.ExperimentAnalysis(str(folder)).trials
    pickled_again = cloudpickle.dumps([make_config().to_dict(), settings, make_config(), LegacyLoggerCallback([])])
    return {
        "steps": steps,
        "analysed": trial.config["policies"]["spare"].policy_class is RandomPolicy,
        "restored": restored_iterations(folder, make_config()),
        "refusal": refusal_of_another_search(folder),
        "pickled again": pickled_again.decode("latin-1"),
        "config class": type(pickle.loads(pickled_again)[2]) is PPOConfig,
        "former name": pickle.loads(pickled_again)[0]["num_epochs"],
    }


if __name__ == "__main__":
    print(json.dumps(read(Path(sys.argv[1]).resolve())))
