"""SAC and DQN with the same settings in rollscope and in the peers: python off_policy.py SYSTEM TASK SEED

As a program it trains on one of `TASKS`, and prints the score. `runner.py` uses it for the speed workloads.
"""

import statistics
import sys
import tempfile
from dataclasses import dataclass, replace

import gymnasium


@dataclass(frozen=True)
class OffPolicyWorkload:
    """One env, ReLU layers, and no normalisation. DQN is double and dueling in rollscope, and plain in the peers."""

    algorithm: str
    env: str
    hidden: int
    minibatch: int
    updates_per_step: float
    batch_steps: int
    """The steps that are timed at once. Each library alternates sampling and learning as it does by default."""
    lr: float = 3e-4
    n_steps: int = 1
    warmup_steps: int = 128
    target_every: int = 64
    total_steps: int = 1_000_000


SAC = OffPolicyWorkload("sac", "Pendulum-v1", hidden=256, minibatch=256, updates_per_step=1, batch_steps=128)
DQN = OffPolicyWorkload("dqn", "CartPole-v1", hidden=256, minibatch=64, updates_per_step=0.25, batch_steps=1024)
WORKLOADS = {
    "sac-256": SAC,
    "sac-64": replace(SAC, hidden=64),
    "dqn-256": DQN,
    "dqn-64": replace(DQN, hidden=64),
}
TASKS = {
    "pendulum": replace(SAC, hidden=64, lr=1e-3, warmup_steps=1000, total_steps=10_000),
    "acrobot": replace(DQN, env="Acrobot-v1", hidden=64, lr=5e-4, warmup_steps=1000, total_steps=100_000),
}
EXPLORATION_STEPS = 10_000


def rollscope_trainer(work: OffPolicyWorkload, folder: str, seed: int = 0):
    import rollscope as rs

    section = {"lr": work.lr, "minibatch": work.minibatch, "updates_per_step": work.updates_per_step}
    section |= {"n_steps": work.n_steps, "warmup_steps": work.warmup_steps, "buffer_steps": 100_000}
    section |= {"scale_rewards": False}
    if work.algorithm == "sac":
        section["temperature"] = 1.0
    else:
        section |= {"target_every": work.target_every, "epsilon": [[0, 1.0], [EXPLORATION_STEPS, 0.05]]}
    config = rs.Config(
        env=work.env,
        algorithm=work.algorithm,
        seed=seed,
        run_dir=folder,
        model={"hidden": [work.hidden] * 2, "normalize_obs": False},
        stop={"env_steps": work.total_steps},
        progress=False,
        **{work.algorithm: section},
    )
    return rs.Trainer(config)


def peer_model(library: str, work: OffPolicyWorkload, seed: int = 0):
    if library == "sbx":
        from sbx import DQN, SAC
    else:
        from stable_baselines3 import DQN, SAC

    steps_per_update = round(1 / work.updates_per_step)
    settings = {"learning_rate": work.lr, "batch_size": work.minibatch, "train_freq": steps_per_update, "seed": seed}
    settings |= {"n_steps": work.n_steps, "learning_starts": work.warmup_steps, "buffer_size": 100_000}
    settings["policy_kwargs"] = {"net_arch": [work.hidden] * 2}
    if work.algorithm == "sac":
        return SAC("MlpPolicy", work.env, **settings)
    settings["target_update_interval"] = work.target_every * steps_per_update
    settings["exploration_fraction"] = EXPLORATION_STEPS / work.total_steps
    return DQN("MlpPolicy", work.env, exploration_final_eps=0.05, **settings)


def iteration(system: str, work: OffPolicyWorkload, folder: str):
    """Return a function that trains for `batch_steps` more steps, once the warm-up is over."""
    if system == "rollscope":
        trainer = rollscope_trainer(work, folder)

        def iterate():
            goal = trainer.env_steps + work.batch_steps
            while trainer.env_steps < goal:
                trainer.train()
    else:
        model = peer_model(system, work)

        def iterate():
            model.learn(work.batch_steps, reset_num_timesteps=False)

    iterate()
    return iterate


def score(system: str, work: OffPolicyWorkload, seed: int) -> float:
    """Train, and return the mean of 50 greedy episodes, on the same seeds for every system."""
    if system == "rollscope":
        with tempfile.TemporaryDirectory() as folder, rollscope_trainer(work, folder, seed) as trainer:
            trainer.fit()
            act = trainer.actor()
    else:
        model = peer_model(system, work, seed).learn(work.total_steps)

        def act(obs):
            return model.predict(obs, deterministic=True)[0]

    env = gymnasium.make(work.env)
    returns = []
    for episode in range(50):
        obs, _ = env.reset(seed=episode)
        total = 0.0
        is_over = False
        while not is_over:
            obs, reward, terminated, truncated, _ = env.step(act(obs))
            total += float(reward)
            is_over = terminated or truncated
        returns.append(total)
    return statistics.fmean(returns)


if __name__ == "__main__":
    print(f"{score(sys.argv[1], TASKS[sys.argv[2]], int(sys.argv[3])):.1f}")
