"""One system on one workload: python runner.py SYSTEM WORKLOAD

It warms up, prints `ready`, and then trains one iteration for each line on standard input.
"""

import sys
import tempfile
import time

import off_policy
from workloads import WORKLOADS, Workload


def rollscope_config(work: Workload, folder: str):
    import rollscope as rs

    class PoleAngle(rs.Callback):
        def on_episode_step(self, episode):
            episode.log("pole_angle", abs(episode.last_obs()[2]))

    models = {"mlp": {}, "lstm": {"recurrent": True, "sequence_length": 32}, "cnn": {"hidden": []}}
    as_the_peers = {"scale_rewards": False, "gae_lambda": 0.95}
    return rs.Config(
        env=(lambda: work.env(work.envs)) if work.is_vector else work.env,
        run_dir=folder,
        callbacks=[PoleAngle()] if work.callback else [],
        rollout={"envs": work.envs, "batch_steps": work.batch_steps},
        model={"normalize_obs": False, "precision": work.precision, **models[work.network]},
        ppo={"lr": work.lr, "epochs": work.epochs, "minibatch": work.minibatch, **as_the_peers},
        progress=False,
    )


def rollscope(work: Workload, folder: str):
    """Every log is on: JSON lines, TensorBoard, replays and checkpoints."""
    import rollscope as rs

    return rs.Trainer(rollscope_config(work, folder)).train


def as_baselines3_env(vector):
    """The thinnest wrapper that SB3 accepts. It keeps no returns, and trains on the steps that only reset a copy."""
    from stable_baselines3.common.vec_env import VecEnv

    class Thin(VecEnv):
        def reset(self):
            return vector.reset()[0]

        def step_async(self, actions):
            self.actions = actions

        def step_wait(self):
            obs, rewards, terminated, truncated, _ = vector.step(self.actions)
            # SB3 keeps the observation across the next step, in which an env may overwrite it.
            return obs.copy(), rewards, terminated | truncated, no_infos

        def get_attr(self, name, indices=None):
            return [None] * self.num_envs

        close = set_attr = env_method = env_is_wrapped = lambda self, *args, **kwargs: None

    no_infos = [{}] * vector.num_envs
    return Thin(vector.num_envs, vector.single_observation_space, vector.single_action_space)


def baselines3_model(library: str, work: Workload, seed: int = 0, **settings):
    from stable_baselines3.common.env_util import make_vec_env

    policy = "CnnPolicy" if work.network == "cnn" else "MlpPolicy"
    if library == "sbx":
        from sbx import PPO
    elif work.network == "lstm":
        from sb3_contrib import RecurrentPPO as PPO

        policy, settings = "MlpLstmPolicy", {"policy_kwargs": {"lstm_hidden_size": 64}}
    else:
        from stable_baselines3 import PPO
    sizes = {"n_steps": work.batch_steps // work.envs, "batch_size": work.minibatch, "n_epochs": work.epochs}
    env = as_baselines3_env(work.env(work.envs)) if work.is_vector else make_vec_env(work.env, work.envs)
    return PPO(policy, env, learning_rate=work.lr, seed=seed, **sizes, **settings)


def baselines3(library: str, work: Workload):
    from stable_baselines3.common.callbacks import BaseCallback

    class PoleAngle(BaseCallback):
        def _on_step(self):
            for obs in self.locals["new_obs"]:
                self.logger.record_mean("pole_angle", abs(obs[2]))
            return True

    model, callback = baselines3_model(library, work), PoleAngle() if work.callback else None
    return lambda: model.learn(work.batch_steps, callback, reset_num_timesteps=False)


def rllib(work: Workload, folder: str):
    import ray
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv

    ray.init(include_dashboard=False, num_cpus=1)
    config = (
        PPOConfig()
        .environment(work.env if isinstance(work.env, str) else "workload")
        .env_runners(num_env_runners=0, num_envs_per_env_runner=work.envs, gym_env_vectorize_mode="sync")
        .training(train_batch_size_per_learner=work.batch_steps, minibatch_size=work.minibatch)
        .training(num_epochs=work.epochs, lr=work.lr, use_kl_loss=False)
        .rl_module(model_config={"fcnet_hiddens": [64, 64], "fcnet_activation": "tanh", "vf_share_layers": False})
    )
    if not isinstance(work.env, str):
        ray.tune.register_env("workload", lambda _: ParallelPettingZooEnv(work.env()))
        config.multi_agent(policies={"shared"}, policy_mapping_fn=lambda *_, **__: "shared")
    return config.build_algo().train


def env_alone(work: Workload, folder: str):
    """A PettingZoo parallel env under ready-made actions: the ceiling for any trainer."""
    import numpy as np

    env = work.env()
    env.reset(seed=0)
    drawn = np.random.default_rng(0).integers(
        env.action_space(env.agents[0]).n, size=(work.batch_steps, len(env.agents))
    )
    actions = [dict(zip(env.agents, row, strict=True)) for row in drawn.tolist()]

    def iterate():
        for each in actions:
            env.step(each)
            if not env.agents:
                env.reset()

    return iterate


SYSTEMS = {
    "rollscope": rollscope,
    "sb3": lambda work, _: baselines3("sb3", work),
    "sbx": lambda work, _: baselines3("sbx", work),
    "rllib": rllib,
    "env": env_alone,
}

if __name__ == "__main__":
    system, name = sys.argv[1:]
    workload = (WORKLOADS | off_policy.WORKLOADS)[name]
    with tempfile.TemporaryDirectory() as scratch:
        if name in off_policy.WORKLOADS:
            iterate = off_policy.iteration(system, workload, scratch)
        else:
            iterate = SYSTEMS[system](workload, scratch)
        iterate()
        print("ready", flush=True)
        for _ in sys.stdin:
            started = time.perf_counter()
            iterate()
            print("RESULT", workload.batch_steps, time.perf_counter() - started, flush=True)
