"""Rewards are learnt in a unit that outliers do not disturb."""

import numpy as np
import pytest
from learners.batches import make_batch
from toys import Counter, Walk, config, train, vector, weights_after

import rollscope as rs
from rollscope.batch import RUNNING, TERMINATED, TRUNCATED
from rollscope.learners.ppo.reward_scale import RewardScaler


def test_the_reward_scale_is_the_deviation_of_discounted_returns_across_batches():
    rng = np.random.default_rng(0)
    scaler = RewardScaler(gamma=0.9)
    return_by_life = {}
    returns = []
    for lives in ([(7, RUNNING), (3, TERMINATED)], [(5, TRUNCATED), (4, RUNNING)], [(2, RUNNING), (6, TERMINATED)]):
        batch = make_batch(lives, rng)
        for life, reward, end in zip(batch.life, batch.reward, batch.end, strict=True):
            returns.append(0.9 * return_by_life.get(life, 0.0) + reward)
            return_by_life[life] = returns[-1] if end == RUNNING else 0.0

        assert scaler.update(batch) == pytest.approx(np.std(returns))


class Glitch(Walk):
    """Pays `size` more on some steps of its run."""

    def __init__(self, size=0.0, steps=()):
        super().__init__()
        self.size = size
        self.steps = steps
        self.clock = 0

    def step(self, action):
        obs, reward, *rest = super().step(action)
        self.clock += 1
        if self.clock in self.steps:
            reward += self.size
        return obs, reward, *rest


def train_with_glitches(run_dir, iterations=12, **env_config):
    return train(config(Glitch, steps=100, env_config=env_config, ppo={"epochs": 10}, run_dir=run_dir), iterations)


@pytest.mark.slow
@pytest.mark.parametrize(("size", "steps"), [(-1e6, [5]), (1e9, [500]), (-1e6, [500, 501, 502]), (1e6, [99, 700])])
def test_a_huge_reward_leaves_the_scale_and_the_learning_as_they_were(size, steps):
    clean = train_with_glitches("clean")[-1]

    glitched = train_with_glitches("run", size=size, steps=steps)[-1]

    for key in ("learn/default/reward_scale", "learn/default/entropy"):
        assert glitched[key] == pytest.approx(clean[key], rel=0.25)


def test_a_huge_reward_is_counted_as_an_outlier_until_it_recurs():
    results = train_with_glitches("run", iterations=10, size=1e4, steps=[450, 650, 850])

    assert [result["learn/default/outlying_rewards"] for result in results] == [0, 0, 0, 0, 1, 0, 1, 0, 0, 0]
    assert results[7]["learn/default/reward_scale"] < 10
    assert results[8]["learn/default/reward_scale"] > 100


@pytest.mark.slow
def test_a_rare_large_reward_is_learnt_when_it_is_the_signal():
    class Lottery(Counter):
        """Action 1 buys a ticket, which is worth 10 on average, and nearly always loses 1."""

        def step(self, action):
            prize = 1100.0 if self.np_random.random() < 0.01 else 0.0
            return vector(0), action * (prize - 1), True, False, {}

    train(config(Lottery, steps=500, ppo={"epochs": 5, "minibatch": 500, "lr": 0.01}), 15)

    actions = rs.load_policy("run").actor(sample=True, seed=0).batch([vector(0)] * 200)
    assert np.mean(actions) > 0.65


def weights_with_rollout(run_dir, **rollout):
    return weights_after(config(Counter, envs=2, steps=64, env_config={"length": 50}, rollout=rollout, run_dir=run_dir))


def test_fragments_do_not_change_the_reward_scale():
    whole = weights_with_rollout("whole")

    in_fragments = weights_with_rollout("fragments", fragment_steps=8)

    assert in_fragments["normalizer.reward_scale"] == whole["normalizer.reward_scale"]


@pytest.mark.slow
def test_fragments_give_the_same_weights_with_workers_as_without():
    alone = weights_with_rollout("alone", fragment_steps=8)

    with_workers = weights_with_rollout("workers", fragment_steps=8, workers=2)

    # On some processors, the rounding of a matrix product depends on how many rows it has.
    for name, expected in alone.items():
        np.testing.assert_allclose(with_workers[name], expected, atol=1e-6)
