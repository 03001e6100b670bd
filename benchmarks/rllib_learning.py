"""What RLlib's configs learn here: rollscope rllib benchmarks/rllib_learning.py

It gives the env steps until the mean return of the last episodes first reaches a target, for seeds 0, 1 and 2.
"""

import tempfile

from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.sac import SACConfig
from ray.tune.logger import NoopLogger


def dqn():
    config = DQNConfig().environment("CartPole-v1").training(n_step=3)
    return config, 450, 200_000


def sac():
    config = SACConfig().environment("Pendulum-v1").training(actor_lr=3e-4)
    return config.reporting(min_sample_timesteps_per_iteration=1000, min_time_s_per_iteration=0), -250, 30_000


def steps_to_target(make, seed, folder):
    config, target, most_steps = make()
    config.debugging(seed=seed).reporting(metrics_num_episodes_for_smoothing=10)
    algorithm = config.build(logger_creator=lambda settings: NoopLogger(settings, folder))
    try:
        while (result := algorithm.train())["num_env_steps_sampled_lifetime"] < most_steps:
            if result["env_runners"]["episode_return_mean"] >= target:
                return result["num_env_steps_sampled_lifetime"]
        return None
    finally:
        algorithm.stop()


if __name__ == "__main__":
    for make in (dqn, sac):
        for seed in range(3):
            with tempfile.TemporaryDirectory() as scratch:
                print(f"{make.__name__}, seed {seed}: {steps_to_target(make, seed, scratch)}", flush=True)
