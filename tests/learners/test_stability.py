"""The defaults keep what they have learnt."""

import copy
import itertools

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn
from toys import BOX, TWO, Collect, Counter, Walk, config, same_weights, train, vector, weights_after

import rollscope as rs
from rollscope.batch import TERMINATED, TRUNCATED
from rollscope.learners.ppo.learner import PPO
from rollscope.networks.torch.optimizer import Adam
from rollscope.policies.actor_critic import ActorCriticPolicy
from rollscope.policies.kinds import restore_policy
from rollscope.spaces import Spaces


class Copy(gymnasium.Env):
    """Repeat the observation. A perfect return is 0."""

    observation_space = action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.target = seed % 1000 / 1000 - 0.5
        return vector(self.target), {}

    def step(self, action):
        return vector(self.target), -abs(float(action[0]) - self.target), True, False, {}


def test_a_solved_task_stays_solved_as_the_deviation_shrinks():
    worst = {}
    for limit in (0.1, None):
        ppo = {"epochs": 10, "minibatch": 32, "lr": 0.01, "kl_limit": limit}
        results = train(config(Copy, steps=64, model={"log_std": -2}, ppo=ppo, run_dir=f"run{limit}"), 100)
        returns = np.array([result["train/return/mean"] for result in results])
        assert returns.max() > -0.02
        worst[limit] = returns[np.argmax(returns > -0.02) :].min()

    assert worst[0.1] > -0.04 and worst[None] < -0.1


def test_an_update_is_held_within_the_limit_and_the_next_takes_smaller_steps():
    """With no hidden layer and one observation, the policy is one normal distribution, whose KL has a formula."""

    class Push(Counter):
        action_space = spaces.Box(-1, 1, (1,))

        def reset(self, *, seed=None, options=None):
            return vector(0), {}

        def step(self, action):
            return vector(0), float(action[0]), True, False, {}

    model, ppo = {"hidden": [], "log_std": -6}, {"lr": 0.1, "kl_limit": 0.05}
    with rs.Trainer(config(Push, steps=64, model=model, ppo=ppo)) as trainer:
        first = trainer.train()
        mean, log_std = trainer.get_weights()["policy_head.bias"].tolist()
        second = trainer.train()

    kl = log_std + 6 + (np.exp(-12) + mean**2) / (2 * np.exp(2 * log_std)) - 0.5
    assert 0.01 < kl <= 0.05 and mean > 0
    assert first["learn/default/update_kl"] == pytest.approx(kl, rel=1e-3)
    assert (first["learn/default/lr_factor"], second["learn/default/lr_factor"]) == (1, 0.5)


class Level(Walk):
    """Pays the same whatever is done, but for the first step of its run."""

    def __init__(self, first, pay, terminates):
        super().__init__()
        self.rewards, self.terminates = itertools.chain([first], itertools.repeat(pay)), terminates

    def step(self, action):
        obs, _, over, _, _ = super().step(action)
        return obs, next(self.rewards), over and self.terminates, over, {}


@pytest.mark.parametrize(
    ("first", "pay", "terminates", "idle_batches", "rests"),
    [
        pytest.param(1, 1, False, 2, True, id="never falls"),
        pytest.param(-1, 0, True, 2, True, id="avoids every penalty"),
        pytest.param(1, 1, True, 2, False, id="still falls"),
        pytest.param(1, 0, False, 2, False, id="has lost the prize"),
        pytest.param(-1, -1, False, 2, False, id="cannot escape a cost"),
        pytest.param(1, 1, False, None, False, id="turned off"),
    ],
)
def test_the_policy_rests_once_nothing_goes_wrong(first, pay, terminates, idle_batches, rests):
    arguments = {"first": first, "pay": pay, "terminates": terminates}
    ppo = {"epochs": 50, "idle_batches": idle_batches}
    with rs.Trainer(config(Level, steps=30, env_config=arguments, ppo=ppo)) as trainer:
        for _ in range(6):
            trainer.train()
        before = trainer.get_weights()
        trainer.train()
        moved = {name: np.abs(each - before[name]).max() > 1e-7 for name, each in trainer.get_weights().items()}

    assert moved["policy_head.weight"] != rests and moved["value_head.weight"]


class Glitch(Walk):
    """Pays `size` more on some steps of its run."""

    def __init__(self, size=0.0, steps=()):
        super().__init__()
        self.size, self.steps, self.clock = size, steps, 0

    def step(self, action):
        obs, reward, *rest = super().step(action)
        self.clock += 1
        return obs, reward + self.size * (self.clock in self.steps), *rest


def glitched(run_dir, iterations=12, **env_config):
    return train(config(Glitch, steps=100, env_config=env_config, ppo={"epochs": 10}, run_dir=run_dir), iterations)


@pytest.mark.parametrize(("size", "steps"), [(-1e6, [5]), (1e9, [500]), (-1e6, [500, 501, 502]), (1e6, [99, 700])])
def test_a_huge_reward_leaves_the_scale_and_the_learning_as_they_were(size, steps):
    clean, result = glitched("clean")[-1], glitched("run", size=size, steps=steps)[-1]

    for key in ("learn/default/reward_scale", "learn/default/entropy"):
        assert result[key] == pytest.approx(clean[key], rel=0.25)


def test_a_huge_reward_is_counted_as_an_outlier_until_it_recurs():
    results = glitched("run", 10, size=1e4, steps=[450, 650, 850])

    assert [result["learn/default/outlying_rewards"] for result in results] == [0, 0, 0, 0, 1, 0, 1, 0, 0, 0]
    assert results[7]["learn/default/reward_scale"] < 10 < 100 < results[8]["learn/default/reward_scale"]


def test_a_rare_large_reward_is_learnt_when_it_is_the_signal():
    class Lottery(Counter):
        """A ticket is worth 10 on average, and nearly always loses 1."""

        def step(self, action):
            return vector(0), action * (1100.0 * (self.np_random.random() < 0.01) - 1), True, False, {}

    train(config(Lottery, steps=500, ppo={"epochs": 5, "minibatch": 500, "lr": 0.01}), 15)

    assert np.mean(rs.load_policy("run").actor(sample=True, seed=0).batch([vector(0)] * 200)) > 0.65


def test_fragments_change_neither_the_reward_scale_nor_what_workers_give():
    def settings(name, **rollout):
        return config(Counter, envs=2, steps=64, env_config={"length": 50}, rollout=rollout, run_dir=name)

    whole = weights_after(settings("whole"))
    cut = weights_after(settings("cut", fragment_steps=8))
    shared = weights_after(settings("shared", fragment_steps=8, workers=2))

    assert cut["normalizer.reward_scale"] == whole["normalizer.reward_scale"]
    assert same_weights(cut, shared)


class Layered(nn.Module):
    def __init__(self, inputs, outputs, layer="none", dtype="float32"):
        super().__init__()
        middle = {"none": nn.Identity(), "dropout": nn.Dropout(0.5), "batch_norm": nn.BatchNorm1d(16)}[layer]
        self.body = nn.Sequential(nn.Linear(inputs, 16), middle, nn.Tanh())
        self.policy, self.value = nn.Linear(16, outputs), nn.Linear(16, 1)
        self.to(getattr(torch, dtype))

    def forward(self, obs):
        features = self.body(obs)
        return self.policy(features), self.value(features)


def layered(train_mode=False, **arguments):
    return {"module": Layered, "module_config": arguments, "train_mode": train_mode}


@pytest.mark.parametrize("layer", ["dropout", "batch_norm"])
def test_sampling_and_the_update_see_the_same_network_unless_train_mode_is_set(layer):
    for train_mode in (False, True):
        model = layered(train_mode, layer=layer)
        results = train(config(Walk, steps=64, model=model, ppo={"lr": 0.0}, run_dir=f"run{train_mode}"), 3)

        assert (max(result["learn/default/kl"] for result in results) > 1e-6) == train_mode


def test_batch_norm_gathers_its_statistics_between_updates():
    weights = weights_after(config(Walk, steps=64, model=layered(layer="batch_norm"), ppo={"lr": 0.0}), 30)

    # The inputs are standardised, so a linear layer's outputs have its bias as their mean.
    np.testing.assert_allclose(weights["body.1.running_mean"], weights["body.0.bias"], atol=0.2)
    assert weights["body.1.num_batches_tracked"] == 30


def test_a_module_that_is_random_in_evaluation_mode_is_refused():
    class Noisy(Layered):
        def forward(self, obs):
            return super().forward(nn.functional.dropout(obs, 0.5))

    with pytest.raises(rs.ConfigError, match=r"two answers for one input.*self\.training"):
        train(config(Walk, model={"module": Noisy}))


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float64"])
def test_a_module_of_any_float_dtype_learns_and_loads(dtype):
    train(config(Walk, steps=120, model=layered(dtype=dtype), ppo={"epochs": 10, "lr": 0.01}), 4)

    assert rs.load_policy("run").actor().batch([vector(-2), vector(2)]) == [0, 1]


def test_steps_too_small_for_bfloat16_add_up():
    weight = nn.Parameter(torch.ones(1, dtype=torch.bfloat16))
    adam = Adam([weight], torch.device("cpu"))
    for _ in range(250):
        weight.grad = torch.ones_like(weight)
        adam.step(lr=1e-3, max_norm=None, eps=1e-8)

    assert weight.item() == 0.75


@pytest.mark.parametrize("model", [{}, layered(dtype="bfloat16", layer="batch_norm")])
def test_a_learner_that_is_restored_goes_on_bit_for_bit_with_every_guard_at_work(model):
    seen = Collect()
    settings = config(Walk, seen, steps=60, model=model, ppo={"epochs": 5, "lr": 0.1, "kl_limit": 0.01})
    train(settings.replace(ppo={"lr": 0.0}), 6)
    batches = [view._batch for view in seen.batches]
    batches[1].reward[3] = batches[5].reward[3] = 1e6
    for batch in batches[2:5]:
        batch.reward[:] = 1.0
        batch.end[batch.end == TERMINATED] = TRUNCATED

    def learn(learner, some):
        for batch in some:
            batch = copy.deepcopy(batch)
            learner.prepare(batch)
            learner.update(batch, env_steps=0, seed=0)
        return learner.policy.weights()

    ppo = settings.ppo.replace(idle_batches=2)
    unbroken = PPO(ActorCriticPolicy(Spaces(BOX, TWO), settings.model), ppo)
    learn(unbroken, batches[:4])
    restored = PPO(restore_policy(unbroken.policy.snapshot()), ppo)
    restored.load_state(unbroken.state())

    assert unbroken.state()["lr_factor"] < 1
    assert same_weights(learn(restored, batches[4:]), learn(unbroken, batches[4:]))
