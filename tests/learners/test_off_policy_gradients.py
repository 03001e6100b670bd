"""The hand-derived gradients of SAC and DQN, against autograd's."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch.nn import functional

from rollscope.config import ModelConfig, SACConfig
from rollscope.learners.dqn.loss import q_loss
from rollscope.learners.off_policy.learner import HUBER_LIMIT, Minibatch
from rollscope.learners.sac.learner import SAC
from rollscope.networks.distributions import ActionDistribution
from rollscope.networks.squashed_gaussian import SquashedGaussian
from rollscope.policies.squashed_gaussian import SquashedGaussianPolicy
from rollscope.spaces import Spaces

pytestmark = pytest.mark.slow

ROWS = 12
OBSERVATION = spaces.Box(-9, 9, (3,))
# Its inputs are one mean and one log deviation, and then two of each.
TWO_FIELDS = spaces.Tuple([spaces.Box(0, 1, (1,)), spaces.Box(-5, 5, (2,))])
MEANS = [0, 2, 3]
LOG_STDS = [1, 4, 5]


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def leaf(array):
    return torch.tensor(array, dtype=torch.float64, requires_grad=True)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_the_dueling_huber_loss(is_weighted):
    rng = np.random.default_rng(0)
    advantages, values, targets = normal(rng, ROWS, 4), normal(rng, ROWS), 2 * HUBER_LIMIT * normal(rng, ROWS)
    actions = rng.integers(4, size=ROWS)
    weights = rng.random(ROWS, np.float32) if is_weighted else None

    loss = q_loss(advantages, values, actions, targets, weights)

    torch_advantages, torch_values = leaf(advantages), leaf(values)
    q_values = torch_values[:, None] + torch_advantages - torch_advantages.mean(1, keepdim=True)
    losses = functional.huber_loss(
        q_values[range(ROWS), actions], torch.tensor(targets).double(), reduction="none", delta=HUBER_LIMIT
    )
    (losses * torch.tensor(weights if is_weighted else 1.0)).mean().backward()
    assert loss.mean() == pytest.approx(losses.mean().item(), rel=1e-5)
    np.testing.assert_allclose(loss.d_advantages, torch_advantages.grad, atol=1e-4)
    np.testing.assert_allclose(loss.d_values, torch_values.grad, atol=1e-4)


def torch_draw(dist_inputs, noise):
    """Return squashed actions and their log-probabilities, by torch's own distributions."""
    base = torch.distributions.Normal(dist_inputs[:, MEANS], dist_inputs[:, LOG_STDS].clamp(-20, 2).exp())
    unsquashed = base.mean + base.stddev * torch.tensor(noise)
    action = unsquashed.tanh()
    log_slope = torch.distributions.TanhTransform().log_abs_det_jacobian(unsquashed, action)
    return action, (base.log_prob(unsquashed) - log_slope).sum(1)


def test_the_squashed_gaussian_where_the_tanh_saturates_and_the_deviation_is_clipped():
    rng = np.random.default_rng(0)
    dist_inputs, noise, d_action = 3 * normal(rng, ROWS, 6), normal(rng, ROWS, 3), normal(rng, ROWS, 3)
    dist_inputs[0, MEANS] = 30
    squashed = SquashedGaussian(ActionDistribution(TWO_FIELDS))

    draw = squashed.draw(dist_inputs, noise)
    gradient = squashed.backward(draw, d_action, 0.3)

    torch_inputs = leaf(dist_inputs)
    action, log_prob = torch_draw(torch_inputs, noise)
    ((action * torch.tensor(d_action)).sum() + 0.3 * log_prob.sum()).backward()
    np.testing.assert_allclose(draw.log_prob, log_prob.detach(), rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(gradient, torch_inputs.grad, rtol=1e-4, atol=1e-5)
    np.testing.assert_array_equal(squashed.sample(dist_inputs, noise), draw.action)


class TorchTwin:
    """A `DenseNetwork` in torch, with a copy of its parameters."""

    def __init__(self, dense):
        self.dense = dense
        self.matrices = [leaf(matrix) for matrix in (*dense.layers.hidden, *dense.layers.heads)]

    def __call__(self, inputs, head):
        depth = len(self.dense.layers.hidden)
        for stacked in self.matrices[:depth]:
            matrix = stacked[0 if self.dense.share_layers else head]
            inputs = getattr(torch, self.dense.activation)(inputs @ matrix[:, :-1].T + matrix[:, -1])
        matrix = self.matrices[depth + head]
        return inputs @ matrix[:, :-1].T + matrix[:, -1]

    def q_values(self, obs, action):
        inputs = torch.cat([torch.tensor(obs["vector"]).double(), action], 1)
        return torch.stack([self(inputs, head)[:, 0] for head in (0, 1)])

    def gradient(self):
        parts = [torch.zeros_like(matrix) if matrix.grad is None else matrix.grad for matrix in self.matrices]
        return torch.cat([part.ravel() for part in parts])


@pytest.fixture(params=[("relu", [5, 4]), ("tanh", [6]), ("relu", [])], ids=str)
def sac(request):
    activation, critic_hidden = request.param
    model = ModelConfig(hidden=[7], activation=activation, share_layers=True, state_dependent_std=True)
    policy = SquashedGaussianPolicy(Spaces(OBSERVATION, TWO_FIELDS), model)
    learner = SAC(policy, SACConfig(critic_hidden=critic_hidden, temperature=0.7))
    rng = np.random.default_rng(1)
    for parameters in (policy.network.dense.parameters, learner.critics.network.parameters):
        parameters[:] = 0.5 * normal(rng, len(parameters))
    learner.critics.move_targets(1.0)
    return learner


@pytest.fixture
def minibatch():
    rng = np.random.default_rng(2)
    reward = normal(rng, ROWS)
    reward[0] = 5 * HUBER_LIMIT
    obs, next_obs = ({"vector": normal(rng, ROWS, 3)} for _ in range(2))
    discount = rng.choice(np.float32([0, 0.9]), ROWS)
    return Minibatch(np.arange(ROWS), obs, np.tanh(normal(rng, ROWS, 3)), reward, discount, next_obs, None)


def test_the_critics_loss(sac, minibatch):
    noise = normal(np.random.default_rng(3), ROWS, 3)
    actor, critics = TorchTwin(sac.policy.network.dense), TorchTwin(sac.critics.network)

    sac.critic_gradients(minibatch, noise)

    with torch.no_grad():
        action, log_prob = torch_draw(actor(torch.tensor(minibatch.next_obs["vector"]).double(), 0), noise)
        next_value = critics.q_values(minibatch.next_obs, action).min(0).values - 0.7 * log_prob
        targets = torch.tensor(minibatch.reward) + torch.tensor(minibatch.discount) * next_value
    q_values = critics.q_values(minibatch.obs, torch.tensor(minibatch.action).double())
    sum(functional.huber_loss(q, targets, delta=HUBER_LIMIT) for q in q_values).backward()
    np.testing.assert_allclose(sac.critics.network.gradient, critics.gradient(), rtol=1e-3, atol=1e-4)


def test_the_policys_loss_through_the_critics(sac, minibatch):
    noise = normal(np.random.default_rng(3), ROWS, 3)
    actor, critics = TorchTwin(sac.policy.network.dense), TorchTwin(sac.critics.network)

    sac.policy_gradients(minibatch, noise)

    action, log_prob = torch_draw(actor(torch.tensor(minibatch.obs["vector"]).double(), 0), noise)
    (0.7 * log_prob - critics.q_values(minibatch.obs, action).min(0).values).mean().backward()
    np.testing.assert_allclose(sac.policy.network.dense.gradient, actor.gradient(), rtol=1e-3, atol=1e-5)


def test_prioritised_critics_weigh_each_rows_gradient(sac, minibatch, monkeypatch):
    noise = normal(np.random.default_rng(3), ROWS, 3)
    sac.critic_gradients(minibatch, noise)
    unweighted = sac.critics.network.gradient.copy()
    sac.config = sac.config.replace(prioritized=True)
    monkeypatch.setattr(type(sac.priorities), "weights", lambda self, rows: np.full(len(rows), 0.25, np.float32))

    sac.critic_gradients(minibatch, noise)

    np.testing.assert_allclose(sac.critics.network.gradient, unweighted / 4, rtol=1e-4, atol=1e-6)
