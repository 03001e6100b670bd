"""The core's own networks, seen as a torch model and as an RLModule."""

import copy

import numpy as np
import pytest
import torch
from rllib.kit import Choice, Pair, chance_of_one, small, train

from rollscope.rllib import (
    DefaultModelConfig,
    MultiRLModuleSpec,
    NotSupportedError,
    RLModuleSpec,
)


def test_module_specs_set_each_default_module():
    specs = {"a": RLModuleSpec(model_config=DefaultModelConfig(fcnet_hiddens=[5])), "b": RLModuleSpec()}
    config = small(Pair).multi_agent(policies={"a", "b"}, policy_mapping_fn=lambda agent, episode: agent)
    config.rl_module(rl_module_spec=MultiRLModuleSpec(rl_module_specs=specs), model_config={"fcnet_hiddens": [7]})

    weights = train(config)[0].get_weights()

    assert (weights["a"]["shared.0.weight"].shape, weights["b"]["policy.0.weight"].shape) == ((5, 1), (7, 1))


def test_built_in_models_parameters_are_the_policys_own():
    algorithm, _ = train(small(Choice))
    model = algorithm.get_policy().model

    with torch.no_grad():
        model.policy_head.bias += torch.tensor([0.0, 9.0])

    assert chance_of_one(algorithm) > 0.99 and model({"obs": torch.ones(1, 1)})[0].argmax() == 1


def test_module_agrees_with_the_policy():
    algorithm, _ = train(small(new=True))
    module, obs = algorithm.get_module(), torch.tensor([[1.0], [-3.0]])

    logits = module.forward_inference({"obs": obs})["action_dist_inputs"]
    distribution = module.get_inference_action_dist_cls().from_logits(logits)

    _, _, extra = algorithm.get_policy().compute_actions(obs.numpy())
    np.testing.assert_allclose(logits, extra["action_dist_inputs"])
    np.testing.assert_allclose(module.compute_values({"obs": obs}), extra["vf_preds"])
    assert distribution.to_deterministic().sample().tolist() == logits.argmax(1).tolist()
    np.testing.assert_allclose(distribution.logp(torch.tensor([0, 0])), logits.log_softmax(1)[:, 0], rtol=1e-5)


@pytest.mark.parametrize("model", [{}, {"vf_share_layers": True}, {"use_lstm": True, "lstm_cell_size": 4}])
def test_weights_and_state_dicts_go_by_the_same_names(model):
    one, other = (small().training(model=model).debugging(seed=seed).build() for seed in (1, 2))
    first, second = one.get_policy().get_weights(), other.get_policy().get_weights()

    one.get_policy().model.load_state_dict({name: torch.tensor(each) for name, each in second.items()})
    other.get_module().set_state({name: torch.tensor(each) for name, each in first.items()})

    np.testing.assert_equal(one.get_policy().get_weights(), second)
    np.testing.assert_equal({name: each.numpy() for name, each in other.get_module().state_dict().items()}, first)
    one.stop()
    other.stop()


@pytest.mark.parametrize("model", [{}, {"vf_share_layers": True, "fcnet_activation": "relu"}, {"fcnet_hiddens": []}])
def test_the_built_in_model_gives_the_policys_outputs(model):
    algorithm, _ = train(small().training(model=model, lr=0.1).env_runners(observation_filter="MeanStdFilter"), 2)
    policy, obs = algorithm.get_policy(), np.array([[0.5], [2.0], [90.0]], np.float32)

    logits, extra = policy.model({"obs": torch.tensor(obs)})[0], policy.compute_actions(obs)[2]

    assert logits.detach().numpy() == pytest.approx(extra["action_dist_inputs"], abs=1e-5)
    assert policy.model.value_function().detach().numpy() == pytest.approx(extra["vf_preds"], abs=1e-5)


def test_the_built_in_model_can_be_pretrained():
    algorithm = small(Choice).build()
    policy, before = algorithm.get_policy(), copy.deepcopy(algorithm.get_module())
    optimizer = torch.optim.Adam(policy.model.parameters(), 0.1)
    for _ in range(30):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(policy.model({"obs": torch.ones(1, 1)})[0], torch.tensor([1])).backward()
        optimizer.step()

    assert chance_of_one(algorithm) > 0.99 and policy.compute_log_likelihoods([1], np.ones((1, 1))).exp() > 0.99
    assert before({"obs": torch.ones(1, 1)})["action_dist_inputs"].abs().max() < 0.1
    algorithm.stop()


def test_the_built_in_model_says_that_it_cannot_be_frozen():
    algorithm = small(Choice).build()

    next(algorithm.get_policy().model.parameters()).requires_grad = False

    with pytest.raises(NotSupportedError, match=r"freezing layers.*FullyConnectedNetwork"):
        algorithm.train()
    algorithm.stop()
