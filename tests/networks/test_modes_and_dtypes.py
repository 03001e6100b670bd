"""Modules with dropout or BatchNorm, and modules that are not float32."""

import numpy as np
import pytest
import torch
from networks.helpers import Layered, layered
from torch import nn
from toys import Walk, config, train, vector, weights_after

import rollscope as rs
from rollscope.networks.torch.optimizer import TorchAdam


@pytest.mark.parametrize("layer", ["dropout", "batch_norm"])
@pytest.mark.parametrize("train_mode", [False, True])
def test_sampling_and_the_update_see_the_same_network_unless_train_mode_is_set(layer, train_mode):
    results = train(config(Walk, steps=64, model=layered(train_mode, layer=layer), ppo={"lr": 0.0}), 3)

    networks_differ = any(result["learn/default/kl"] > 1e-6 for result in results)
    assert networks_differ == train_mode


@pytest.mark.slow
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


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float64"])
def test_a_module_of_any_float_dtype_learns_and_loads(dtype):
    train(config(Walk, steps=120, model=layered(dtype=dtype), ppo={"epochs": 10, "lr": 0.01}), 4)

    assert rs.load_policy("run").actor().batch([vector(-2), vector(2)]) == [0, 1]


def test_steps_too_small_for_bfloat16_add_up():
    weight = nn.Parameter(torch.ones(1, dtype=torch.bfloat16))
    adam = TorchAdam([weight], torch.device("cpu"))
    for _ in range(250):
        weight.grad = torch.ones_like(weight)
        adam.step(lr=1e-3, max_norm=None, eps=1e-8)

    assert weight.item() == 0.75
