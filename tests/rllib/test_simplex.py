"""Actions that are shares of a whole."""

import json

import gymnasium
import numpy as np
import pytest
import torch
from rllib.kit import BOX, Steps, small, train

from rollscope.errors import ConfigError
from rollscope.networks.distributions import ActionDistribution
from rollscope.rllib import Algorithm, Policy, Simplex, unsquash_action
from rollscope.spaces import from_json, to_json

TARGETS = np.array([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]])


class Allocation(gymnasium.Env):
    """One step, which pays less the further the shares are from the target that the observation names."""

    observation_space = BOX
    action_space = Simplex((3,))

    def __init__(self, config=None):
        self.target = 0

    def reset(self, *, seed=None, options=None):
        self.target = 1 - self.target
        return np.array([2.0 * self.target - 1], np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        return np.zeros(1, np.float32), -np.abs(action - TARGETS[self.target]).sum(), True, False, {}


def test_terms_and_gradients_are_those_of_torch():
    rng = np.random.default_rng(0)
    distribution = ActionDistribution(Simplex((2, 3)))
    inputs, old_inputs = rng.uniform(-1.5, 6.0, (2, 50, 6))
    actions = rng.dirichlet(np.ones(3), (50, 2))
    weights = rng.normal(size=50)
    tensor = torch.tensor(inputs, requires_grad=True)
    new, old = (torch.distributions.Dirichlet(x.exp().reshape(50, 2, 3)) for x in (tensor, torch.tensor(old_inputs)))
    log_prob = new.log_prob(torch.tensor(actions)).sum(1)
    entropy = new.entropy().sum(1)
    kl = torch.distributions.kl_divergence(old, new).sum(1)
    (torch.tensor(weights) * log_prob + 0.3 * entropy + 0.7 * kl).sum().backward()

    terms = distribution.terms(inputs, actions.reshape(50, 6), old_inputs)

    np.testing.assert_allclose(terms.log_prob, log_prob.detach(), atol=1e-7)
    np.testing.assert_allclose(terms.entropy(), entropy.detach(), atol=1e-7)
    np.testing.assert_allclose(terms.kl, kl.detach(), atol=1e-7)
    np.testing.assert_allclose(terms.backward(weights, 0.3, 0.7), tensor.grad, atol=1e-6)


@pytest.mark.parametrize("concentration", [[0.15, 0.3, 0.5], [1.0, 1.0, 1.0], [2.0, 30.0, 500.0]])
def test_draws_are_distributed_as_numpys_own(concentration):
    count = 40_000
    distribution = ActionDistribution(Simplex((3,)))
    inputs = np.tile(np.log(concentration, dtype=np.float32), (count, 1))

    drawn = distribution.sample(inputs, distribution.noise(np.random.default_rng(0), count))

    expected = np.random.default_rng(1).dirichlet(concentration, count)
    for ours, theirs in zip(np.sort(drawn.T), np.sort(expected.T.astype(np.float32)), strict=True):
        gaps = np.searchsorted(ours, theirs) - np.searchsorted(theirs, theirs)
        # The two-sample Kolmogorov-Smirnov bound at a level of 0.001.
        assert np.abs(gaps).max() / count < 1.95 * np.sqrt(2 / count)


def test_the_greedy_action_is_the_mean():
    shares = ActionDistribution(Simplex((3,))).sample(np.log([[0.5, 1.5, 2.0]]), None)

    np.testing.assert_allclose(shares, [[0.125, 0.375, 0.5]], rtol=1e-6)


def test_extreme_inputs_and_empty_shares_stay_finite():
    distribution = ActionDistribution(Simplex((3,)))
    inputs = np.array([[-500.0, 0.5, 500.0]], np.float32)

    terms = distribution.terms(inputs, np.array([[0.0, 0.0, 1.0]], np.float32), -inputs)

    gradient = terms.backward(np.ones(1, np.float32), 1.0, 1.0)
    assert np.isfinite([terms.log_prob, terms.kl, terms.entropy()]).all()
    assert (gradient != 0).tolist() == [[False, True, False]]


def test_the_space_holds_only_shares_and_survives_json():
    space = Simplex((2, 3), np.array([1.0, 2.0, 3.0]))
    shares = space.sample()

    assert space.contains(shares)
    assert not space.contains(shares / 2)
    assert not space.contains(np.array([[2.0, -1.0, 0.0]] * 2))
    assert from_json(json.loads(json.dumps(to_json(space)))) == space != gymnasium.spaces.Box(0, 1, (2, 3))
    assert unsquash_action(shares, space) is shares
    with pytest.raises(ConfigError, match="3 positive numbers"):
        Simplex((3,), [1.0, 2.0])


def test_shares_go_beside_other_actions():
    fields = {"box": gymnasium.spaces.Box(5, 6, (2,)), "shares": Simplex((2, 3)), "way": gymnasium.spaces.Discrete(4)}
    space = gymnasium.spaces.Dict(fields)
    algorithm = small(Steps, new=False, actions=space).build()

    algorithm.train()

    taken = algorithm.env_runner.env.taken
    algorithm.stop()
    assert len(taken) == 6
    assert all(space.contains(action) for action in taken)


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_an_allocation_is_learnt_and_restored(workers):
    config = small(Allocation, batch=256, workers=workers)
    config.training(lr=0.01, num_epochs=4, minibatch_size=64, model={"fcnet_hiddens": [16]})
    algorithm, _ = train(config, 25)
    algorithm.save_to_path("saved")

    policy = Policy.from_checkpoint("saved/policies/default_policy")
    restored = Algorithm.from_checkpoint("saved", num_env_runners=0)

    assert policy.action_space == Simplex((3,))
    for obs, target in zip([[-1.0], [1.0]], TARGETS, strict=True):
        np.testing.assert_allclose(policy.compute_single_action(np.array(obs), explore=False)[0], target, atol=0.05)
        np.testing.assert_allclose(restored.compute_single_action(np.array(obs), explore=False), target, atol=0.05)
    restored.stop()
