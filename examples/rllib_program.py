"""An RLlib program with nothing of rollscope in it: rollscope rllib examples/rllib_program.py [ITERATIONS]"""

import sys

import gymnasium
from ray.rllib.algorithms.callbacks import DefaultCallbacks
from ray.rllib.algorithms.ppo import PPOConfig


class PoleAngle(DefaultCallbacks):
    def on_episode_start(self, *, worker, episode, **kwargs):
        episode.user_data["angles"] = []

    def on_episode_step(self, *, worker, episode, **kwargs):
        episode.user_data["angles"].append(abs(episode.last_raw_obs_for()[2]))

    def on_episode_end(self, *, worker, episode, **kwargs):
        episode.custom_metrics["widest_angle"] = max(episode.user_data["angles"])


if __name__ == "__main__":
    algorithm = (
        PPOConfig()
        .environment("CartPole-v1")
        .rollouts(num_rollout_workers=0, num_envs_per_worker=8)
        .training(lr=1e-3, num_sgd_iter=8, lambda_=0.95, model={"fcnet_hiddens": [64, 64]})
        .callbacks(PoleAngle)
        .build()
    )
    for _ in range(int(sys.argv[1]) if sys.argv[1:] else 20):
        result = algorithm.train()
        angle = result["custom_metrics"]["widest_angle_mean"]
        print(f"{result['timesteps_total']:>6} steps: return {result['episode_reward_mean']:5.1f}, angle {angle:.3f}")

    env = gymnasium.make("CartPole-v1")
    obs, _ = env.reset(seed=0)
    steps, over = 0, False
    while not over:
        obs, _, terminated, truncated, _ = env.step(algorithm.compute_single_action(obs, explore=False))
        steps, over = steps + 1, terminated or truncated
    print(f"The trained policy balanced the pole for {steps} steps. The checkpoint is {algorithm.save()}")
    algorithm.stop()
