"""A script in the manner of RLlib's examples, with their shared flags and launcher."""

import json

import gymnasium
import ray
from ray.rllib.utils.metrics import ENV_RUNNER_RESULTS
from ray.rllib.utils.test_utils import add_rllib_example_script_args, run_rllib_example_script_experiment
from ray.tune.logger import LegacyLoggerCallback, Logger
from ray.tune.registry import get_trainable_cls, register_env

parser = add_rllib_example_script_args(default_iters=50, default_reward=1000)
parser.add_argument("--length", type=int, default=4)
args = parser.parse_args()
logged = []


class Iterations(Logger):
    def on_result(self, result):
        logged.append(result["training_iteration"])


def make(config):
    # A worker that unpickles this function imports Tune's loggers before Tune.
    assert Logger
    return gymnasium.make("Pendulum-v1", max_episode_steps=args.length)


register_env("short", make)
config = get_trainable_cls(args.algo).get_default_config().environment("short")
config.training(train_batch_size_per_learner=8, minibatch_size=8, num_epochs=1)
callbacks = [LegacyLoggerCallback([Iterations])]
outcome = run_rllib_example_script_experiment(config, args, tune_callbacks=callbacks, keep_ray_up=True)
result = outcome if args.no_tune else outcome[0].metrics
output = {
    "iterations": result["training_iteration"],
    "length": result[ENV_RUNNER_RESULTS]["episode_len_mean"],
    "workers": result["fault_tolerance"]["num_healthy_workers"],
    "evaluated": "evaluation" in result,
    "logged": logged,
    "saved": not args.no_tune and outcome[0].checkpoint is not None,
    "ray": ray.is_initialized(),
}
print(json.dumps(output))
