"""Probe envs, PPO's settings, and real tasks."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from toys import BOX, TWO, Collect, Counter, Walk, config, same_weights, train, vector, weights_after

import rollscope as rs


class Probe(gymnasium.Env):
    """`pay(sign, t, action)` is the reward. The observation is a random sign, or the step if there are two."""

    observation_space, action_space = BOX, TWO

    def __init__(self, pay, length=1, truncate=False):
        self.pay, self.length, self.truncate = pay, length, truncate

    def look(self):
        return vector(self.t if self.length == 2 else self.sign)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.sign = 0, self.np_random.choice([-1, 1])
        return self.look(), {}

    def step(self, action):
        self.t += 1
        over = self.t == self.length
        return self.look(), self.pay(self.sign, self.t, action), over and not self.truncate, over, {}


def probe(iterations=25, gamma=0.9, scale=False, **env_config):
    """Return the learnt value and the greedy action, by observation."""
    seen = Collect()
    ppo = {"epochs": 8, "minibatch": 64, "gamma": gamma, "lr": 5e-3, "scale_rewards": scale}
    with rs.Trainer(config(Probe, seen, envs=4, steps=128, env_config=env_config, ppo=ppo, model={})) as trainer:
        for _ in range(iterations):
            trainer.train()
    values = dict(zip(seen.batches[-1].obs[:, 0].tolist(), seen.batches[-1].values.tolist(), strict=True))
    return values, {obs: trainer.actor()(vector(obs)) for obs in values}


@pytest.mark.parametrize("scale", [False, True])
def test_the_value_of_a_constant_reward_is_that_reward(scale):
    assert probe(scale=scale, pay=lambda *_: 1.0)[0] == pytest.approx({-1: 1, 1: 1}, abs=0.05)


def test_the_value_follows_the_observation():
    assert probe(pay=lambda sign, t, action: sign)[0] == pytest.approx({-1: -1, 1: 1}, abs=0.05)


def test_the_value_is_discounted():
    assert probe(pay=lambda sign, t, action: t == 2, length=2)[0] == pytest.approx({0: 0.9, 1: 1}, abs=0.03)


def test_the_better_action_is_chosen():
    assert probe(pay=lambda sign, t, action: 1 - 2 * action)[1] == {-1: 0, 1: 0}


def test_the_action_follows_the_observation():
    assert probe(pay=lambda sign, t, action: sign * (2 * action - 1))[1] == {-1: 0, 1: 1}


def test_a_time_limit_does_not_end_the_value():
    values, _ = probe(100, gamma=0.98, pay=lambda *_: 1.0, length=8, truncate=True)

    assert values == pytest.approx({-1: 50, 1: 50}, abs=2)


@pytest.mark.parametrize(("terminated", "truncated", "target"), [(0, 1, 19), (1, 0, 1), (1, 1, 1)])
def test_the_last_target_bootstraps_from_the_final_observation_only_if_truncated(terminated, truncated, target):
    class OneStep(Counter):
        def reset(self, *, seed=None, options=None):
            return vector(100), {}

        def step(self, action):
            return vector(20), 1.0, terminated, truncated, {}

    seen, model = Collect(), {"hidden": [], "normalize_obs": False}
    with rs.Trainer(config(OneStep, seen, model=model, ppo={"gamma": 0.9, "scale_rewards": False})) as trainer:
        trainer.set_weights("default", {"value_head.weight": [[1.0]], "value_head.bias": [0.0]})
        result = trainer.train()

    assert seen.batches[0].value_targets == pytest.approx([target] * 10)
    assert result["train/return/mean"] == 1


@pytest.mark.parametrize(
    ("env", "steps", "mark", "seed"),
    [*(("CartPole-v1", 100_000, 475, seed) for seed in range(3)), ("Acrobot-v1", 200_000, -100, 0)],
)
def test_the_defaults_learn(env, steps, mark, seed):
    with rs.Trainer(rs.Config(env=env, seed=seed, stop={"env_steps": steps}, progress=False)) as trainer:
        trainer.fit()

        assert trainer.evaluate(episodes=50)["eval/return/mean"] >= mark


def test_every_kind_of_action_is_learnt_within_its_bounds():
    class Match(Counter):
        action_space = spaces.Dict(
            gear=spaces.Discrete(3, start=-1),
            dials=spaces.Tuple([spaces.MultiDiscrete([2, 4], start=[5, 0]), spaces.MultiBinary(2)]),
            force=spaces.Box(100, 300, (1,), np.float64),
            count=spaces.Box(0, 6, (), np.int32),
        )

        def step(self, action):
            assert self.action_space.contains(action)
            dials, switches = action["dials"]
            right = int(action["gear"] == -1) + (dials == [6, 2]).sum() + (switches == [1, 0]).sum()
            return vector(0), right - abs(action["force"][0] - 250) / 50 + action["count"] / 3, True, False, {}

    with rs.Trainer(config(Match, envs=4, steps=256, ppo={"epochs": 10, "lr": 5e-3})) as trainer:
        for _ in range(25):
            trainer.train()

    action = trainer.actor()(vector(0))
    assert (action["gear"], action["count"], *map(list, action["dials"])) == (-1, 6, [6, 2], [1, 0])
    assert action["force"] == pytest.approx([250], abs=15)


def test_the_same_seed_gives_the_same_weights_and_another_does_not():
    first, again, other = (
        weights_after(config(Walk, envs=3, steps=50, seed=seed, run_dir=f"run{place}"))
        for place, seed in enumerate((1, 1, 2))
    )

    assert same_weights(first, again) and not same_weights(first, other)


def test_the_first_minibatch_sees_the_distribution_that_was_sampled():
    """So normalisers are frozen from sampling through the update."""
    settings = config(Walk, steps=64, env_config={"centre": 1000}, ppo={"lr": 0.05, "kl_penalty": 0.1})

    assert [result["learn/default/kl"] for result in train(settings, 3)] == pytest.approx([0, 0, 0], abs=1e-6)


def test_kl_stop_ends_the_update_early():
    ppo = {"epochs": 50, "lr": 0.02}
    free = train(config(Walk, steps=128, ppo=ppo, run_dir="free"))[0]
    held = train(config(Walk, steps=128, ppo=ppo | {"kl_stop": 0.001}))[0]

    assert held["learn/default/epochs"] < free["learn/default/epochs"] == 50
    assert held["learn/default/kl"] < free["learn/default/kl"]


def test_the_kl_penalty_adapts_towards_its_target():
    for target, expected in ((1e-9, [1, 1.5, 2.25]), (10, [1, 0.5, 0.25])):
        ppo = {"epochs": 5, "lr": 0.01, "kl_penalty": 1, "kl_target": target}
        results = train(config(Walk, steps=64, ppo=ppo, run_dir=f"run{target}"), 3)

        assert [result["learn/default/kl_penalty"] for result in results] == expected


def test_the_normaliser_holds_the_exact_moments_of_what_was_trained_on():
    seen = Collect()
    weights = weights_after(config(Walk, seen, envs=3, steps=40, env_config={"centre": 1000}), 3)

    observed = np.concatenate([batch.obs for batch in seen.batches]).astype(float)
    assert weights["normalizer.obs.count"] == 120
    assert weights["normalizer.obs.mean"] == pytest.approx(observed.mean(0), rel=1e-12)
    assert weights["normalizer.obs.variance"] == pytest.approx(observed.var(0), rel=1e-9)
