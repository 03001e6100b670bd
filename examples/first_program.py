"""Train CartPole with a metric of your own, then use the policy: python examples/first_program.py"""

import gymnasium

import rollscope as rs


class PoleAngle(rs.Callback):
    def on_episode_step(self, episode):
        episode.log("pole_angle", abs(episode.last_obs()[2]))


if __name__ == "__main__":
    config = rs.Config(env="CartPole-v1", callbacks=[PoleAngle()], stop={"env_steps": 100_000})
    with rs.Trainer(config) as trainer:
        trainer.fit()

    actor = rs.load_policy(trainer.run_dir).actor()
    env = gymnasium.make("CartPole-v1")
    obs, _ = env.reset(seed=0)
    steps, over = 0, False
    while not over:
        obs, _, terminated, truncated, _ = env.step(actor(obs))
        steps, over = steps + 1, terminated or truncated
    print(f"The trained policy balanced the pole for {steps} steps.")
