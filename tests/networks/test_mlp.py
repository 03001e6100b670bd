"""The default network, against autograd and against its torch version."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn
from toys import BOX, same_weights

from rollscope.config import ModelConfig
from rollscope.networks import make_optimizer
from rollscope.networks.distributions import ActionDistribution
from rollscope.networks.mlp import MLP
from rollscope.networks.torch.mlp import TorchMLP
from rollscope.policies.actor_critic import ActorCriticPolicy
from rollscope.spaces import Spaces

PAIR = spaces.Box(-1, 1, (2,))
WITH_EACH_SHAPE = pytest.mark.parametrize(
    "model",
    [
        {},
        {"hidden": []},
        {"hidden": [5, 7, 3], "activation": "relu"},
        {"share_layers": True},
        {"state_dependent_std": True},
    ],
)


def new_mlp(**model):
    """Return an MLP with three inputs, and the means and log deviations of two actions as outputs."""
    return MLP(3, ActionDistribution(PAIR), ModelConfig(**model), seed=0)


def torch_forward(weights, model, inputs, head):
    """Run one head of an MLP in torch, from its weights by name."""
    tower = "shared" if model.share_layers else head
    features = torch.tensor(inputs)
    for depth in range(len(model.hidden)):
        features = nn.functional.linear(features, weights[f"{tower}.{depth}.weight"], weights[f"{tower}.{depth}.bias"])
        features = getattr(torch, model.activation)(features)
    return nn.functional.linear(features, weights[f"{head}_head.weight"], weights[f"{head}_head.bias"])


@WITH_EACH_SHAPE
def test_the_mlp_takes_the_same_steps_as_autograd_with_adam(model):
    rng = np.random.default_rng(1)
    settings = ModelConfig(**model)
    network = new_mlp(**model)
    optimizer = make_optimizer(network)
    torch_weights = {name: torch.tensor(array, requires_grad=True) for name, array in network.weights().items()}
    torch_optimizer = torch.optim.Adam(torch_weights.values(), lr=0.01, eps=1e-5)

    for rows in (9, 9, 4, 1, 256):
        inputs = rng.normal(size=(rows, 3)).astype(np.float32)
        d_dist_inputs = rng.normal(size=(rows, 4)).astype(np.float32)
        d_values = rng.normal(size=rows).astype(np.float32)
        torch_dist_inputs = torch_forward(torch_weights, settings, inputs, "policy")
        torch_values = torch_forward(torch_weights, settings, inputs, "value")[:, 0]

        obs = {"vector": inputs}
        predicted_values, _ = network.predict_values(obs, None)
        dist_inputs, values = network.forward(obs, None)
        np.testing.assert_allclose(network.act(obs, None).dist_inputs, torch_dist_inputs.detach(), atol=1e-5)
        np.testing.assert_allclose(dist_inputs, torch_dist_inputs.detach(), atol=1e-5)
        np.testing.assert_allclose(predicted_values, torch_values.detach(), atol=1e-5)
        np.testing.assert_allclose(values, torch_values.detach(), atol=1e-5)

        torch_optimizer.zero_grad()
        torch.autograd.backward(
            [torch_dist_inputs, torch_values], [torch.tensor(d_dist_inputs), torch.tensor(d_values)]
        )
        if not settings.state_dependent_std:
            torch_weights["policy_head.weight"].grad[2:] = 0.0
        norm = nn.utils.clip_grad_norm_(torch_weights.values(), 0.5).item()
        network.backward(d_dist_inputs, d_values)
        for name, gradient in network.named_gradients().items():
            np.testing.assert_allclose(gradient * min(1, 0.5 / norm), torch_weights[name].grad, atol=1e-5)

        torch_optimizer.step()
        assert optimizer.step(lr=0.01, max_norm=0.5, eps=1e-5) == pytest.approx(norm, rel=1e-4)

    for name, array in network.weights().items():
        np.testing.assert_allclose(array, torch_weights[name].detach(), atol=1e-4)


def take_a_step(network, optimizer, inputs):
    """Move the outputs towards zero, and return the new distribution inputs."""
    obs = {"vector": inputs}
    network.backward(*network.forward(obs, None))
    optimizer.step(lr=0.01, max_norm=None, eps=1e-5)
    return network.act(obs, None).dist_inputs


def test_a_pickled_mlp_acts_and_learns_as_its_original():
    first, second = np.random.default_rng(0).standard_normal((2, 5, 3), np.float32)
    original = new_mlp()
    optimizer = make_optimizer(original)
    take_a_step(original, optimizer, first)

    unpickled = pickle.loads(pickle.dumps(original))
    unpickled_optimizer = make_optimizer(unpickled)
    unpickled_optimizer.load_state(optimizer.state())

    assert np.array_equal(take_a_step(unpickled, unpickled_optimizer, second), take_a_step(original, optimizer, second))


def test_threads_can_share_an_mlp():
    network = new_mlp()
    batches = np.random.default_rng(0).standard_normal((400, 200, 3), np.float32)

    def act(inputs):
        return network.act({"vector": inputs}, None).dist_inputs

    with ThreadPoolExecutor(4) as pool:
        in_threads = list(pool.map(act, batches))

    assert np.array_equal(in_threads, [act(inputs) for inputs in batches])


def test_writing_to_a_named_parameter_changes_the_network():
    network = new_mlp()

    network.named_parameters()["value_head.bias"][:] = 7.0

    values, _ = network.predict_values({"vector": np.zeros((1, 3), np.float32)}, None)
    assert values.tolist() == [7.0]


# The torch version.


def new_policy(dtype=np.float32, **model):
    observation_space = spaces.Dict(a=spaces.Box(-np.inf, np.inf, (2,), dtype), b=BOX)
    return ActorCriticPolicy(Spaces(observation_space, PAIR), ModelConfig(**model))


def random_obs(policy, spread):
    rng = np.random.default_rng(0)
    observations = [{"a": rng.normal(5, spread, 2), "b": rng.normal(0, spread, 1)} for _ in range(20)]
    return policy.observations.encode(observations)


def assert_follows_the_policy(policy):
    """Change the weights and the normaliser under a `TorchMLP`, and compare on rows of which many are clipped."""
    module = TorchMLP(policy.network, policy.normalizer)
    rng = np.random.default_rng(1)
    weights = policy.network.weights()
    policy.network.load_weights({name: rng.normal(0, 0.2, array.shape) for name, array in weights.items()})
    policy.fit_input_scaling(random_obs(policy, spread=1), np.arange(20))
    obs = random_obs(policy, spread=15)

    dist_inputs, values = module(torch.from_numpy(policy.layout.vector(obs)))

    expected_dist_inputs, expected_values = policy.network.forward(policy.prepare(obs), None)
    np.testing.assert_allclose(dist_inputs.detach(), expected_dist_inputs, atol=1e-4)
    np.testing.assert_allclose(values.detach(), expected_values, atol=1e-4)


@WITH_EACH_SHAPE
def test_the_torch_version_gives_the_same_outputs(model):
    assert_follows_the_policy(new_policy(**model))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "model", [{}, {"normalize_obs": False}, {"robust_normalizer": False}, {"inputs": {"b": "raw"}}]
)
def test_the_torch_version_normalizes_as_the_policy_does(dtype, model):
    assert_follows_the_policy(new_policy(dtype, **model))


@WITH_EACH_SHAPE
def test_the_torch_versions_parameters_have_the_names_of_the_weights(model):
    policy = new_policy(**model)

    module = TorchMLP(policy.network, policy.normalizer)

    assert same_weights(module.state_dict(), policy.network.weights())


def test_a_torch_optimizer_changes_the_policy_through_the_torch_version():
    policy = new_policy()
    module = TorchMLP(policy.network, policy.normalizer)
    _, values = module(torch.ones(1, 3))

    values.sum().backward()
    torch.optim.SGD(module.parameters(), lr=0.5).step()

    assert policy.weights()["value_head.bias"].tolist() == [-0.5]


def test_making_the_torch_version_draws_no_random_numbers():
    policy = new_policy()
    before = torch.get_rng_state()

    TorchMLP(policy.network, policy.normalizer)

    assert torch.equal(torch.get_rng_state(), before)
