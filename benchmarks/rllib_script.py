"""The matched workload as an RLlib program with a per-step callback. `throughput.py rllib-script` drives it.

Run it with `rollscope rllib`, or with a Python that has RLlib. After one warm-up iteration it prints "ready", and then
trains one iteration for each line on its input.
"""

import sys
import time

from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.callbacks.callbacks import RLlibCallback


class PoleAngle(RLlibCallback):
    def on_episode_step(self, *, episode, metrics_logger, **kwargs):
        metrics_logger.log_value("pole_angle", abs(episode.get_observations(-1)[2]), reduce="mean")


config = (
    PPOConfig()
    .environment("CartPole-v1")
    .env_runners(num_env_runners=0, num_envs_per_env_runner=16)
    .training(train_batch_size_per_learner=4096, minibatch_size=256, num_epochs=4)
    .training(lr=3e-4, lambda_=0.95, clip_param=0.2, grad_clip=0.5, vf_loss_coeff=0.5, use_kl_loss=False)
    .rl_module(model_config={"fcnet_hiddens": [64, 64], "fcnet_activation": "tanh", "vf_share_layers": False})
    .debugging(seed=0)
    .callbacks(PoleAngle)
)

if __name__ == "__main__":
    algorithm = config.build_algo()
    steps = algorithm.train()["num_env_steps_sampled_lifetime"]
    print("ready", flush=True)
    for _ in sys.stdin:
        started, before = time.perf_counter(), steps
        steps = algorithm.train()["num_env_steps_sampled_lifetime"]
        print("RESULT", int(steps - before), time.perf_counter() - started, flush=True)
    algorithm.stop()
