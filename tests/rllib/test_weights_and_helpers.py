"""Moving weights about, using a policy's model by hand, and editing a config as a dict."""

import copy

import numpy as np
import pytest
import torch
from gymnasium import spaces
from rllib.kit import Choice, Pair, Steps, chance_of_one, seen, small, train

from rollscope import rllib
from rollscope.rllib import PPO, NotSupportedError, Policy, PolicySpec, PPOConfig


def test_an_edit_to_a_dict_holds_under_any_name_even_if_it_is_the_default():
    settings = PPOConfig().training(minibatch_size=32, num_sgd_iter=2).rollouts(num_rollout_workers=0).to_dict()
    assert [dict(settings)[key] for key in ("minibatch_size", "num_sgd_iter", "num_workers")] == [32, 2, 0]
    plain = {**settings, "sgd_minibatch_size": 128, "num_sgd_iter": 30, "num_workers": 2}
    settings["sgd_minibatch_size"] = 128
    settings.update(num_epochs=30, num_env_runners=2)

    for config in map(PPOConfig.from_dict, (settings, plain)):
        assert (config.minibatch_size, config.num_epochs, config.num_env_runners) == (128, 30, 2)
    assert "minibatch_size" not in dict(settings) and settings.pop("minibatch_size") == 128


@pytest.mark.parametrize("model", [{}, {"vf_share_layers": True}, {"use_lstm": True, "lstm_cell_size": 4}])
def test_weights_and_state_dicts_go_by_the_same_names(model):
    one, other = (small().training(model=model).debugging(seed=seed).build() for seed in (1, 2))
    first, second = one.get_policy().get_weights(), other.get_policy().get_weights()

    one.get_policy().model.load_state_dict({name: torch.tensor(each) for name, each in second.items()})
    other.get_module().set_state({name: torch.tensor(each) for name, each in first.items()})

    np.testing.assert_equal(one.get_policy().get_weights(), second)
    np.testing.assert_equal({name: each.numpy() for name, each in other.get_module().state_dict().items()}, first)
    one.stop(), other.stop()


@pytest.mark.parametrize("model", [{}, {"vf_share_layers": True, "fcnet_activation": "relu"}, {"fcnet_hiddens": []}])
def test_the_built_in_model_gives_the_policys_outputs(model):
    algorithm, _ = train(small().training(model=model, lr=0.1).env_runners(observation_filter="MeanStdFilter"), 2)
    policy, obs = algorithm.get_policy(), np.array([[0.5], [2.0], [90.0]], np.float32)

    logits, extra = policy.model({"obs": torch.tensor(obs)})[0], policy.compute_actions(obs)[2]

    assert logits.detach().numpy() == pytest.approx(extra["action_dist_inputs"], abs=1e-5)
    assert policy.model.value_function().detach().numpy() == pytest.approx(extra["vf_preds"], abs=1e-5)


def test_the_built_in_model_can_be_pretrained_and_says_that_it_cannot_be_frozen():
    algorithm = small(Choice).build()
    policy, before = algorithm.get_policy(), copy.deepcopy(algorithm.get_module())
    optimizer = torch.optim.Adam(policy.model.parameters(), 0.1)
    for _ in range(30):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(policy.model({"obs": torch.ones(1, 1)})[0], torch.tensor([1])).backward()
        optimizer.step()

    assert chance_of_one(algorithm) > 0.99 and policy.compute_log_likelihoods([1], np.ones((1, 1))).exp() > 0.99
    assert before({"obs": torch.ones(1, 1)})["action_dist_inputs"].abs().max() < 0.1
    next(policy.model.parameters()).requires_grad = False
    with pytest.raises(NotSupportedError, match=r"freezing layers.*FullyConnectedNetwork"):
        algorithm.train()
    algorithm.stop()


class Dial(Policy):
    action = 0

    def compute_actions(self, obs_batch, **_):
        return [self.action] * len(obs_batch), [], {}

    def get_weights(self):
        return {"action": self.action}

    def set_weights(self, weights):
        self.action = weights["action"]


def last_actions(group, agent):
    return {step[agent] for step in group.foreach_env(lambda env: env.taken[-4:])[-1][0] if agent in step}


def against(opponent):
    policies = {"a": opponent, "b": PolicySpec()}
    config = small(Pair, batch=8, workers=1).evaluation(evaluation_interval=1, evaluation_duration=1)
    return config.multi_agent(policies=policies, policy_mapping_fn=lambda agent, *_: agent, policies_to_train=["b"])


@pytest.mark.slow
def test_a_fixed_policys_weights_reach_workers_evaluation_and_checkpoints():
    algorithm, restored = against(PolicySpec(Dial)).build(), against(PolicySpec(Dial)).build()
    algorithm.set_weights({"a": {"action": 1}})
    algorithm.workers.sync_weights()
    restored.restore(algorithm.save("saved"))

    for each in (algorithm, restored):
        each.train()
        assert last_actions(each.workers, "a") == last_actions(each.evaluation_workers, "a") == {1}
        each.stop()


@pytest.mark.slow
def test_weights_set_on_a_worker_alone_last_until_they_are_synced():
    algorithm = against(PolicySpec()).build()
    algorithm.set_weights({"a": {"policy_head.bias": np.array([30.0, 0.0])}})
    own = {"a": {"policy_head.bias": np.array([0.0, 30.0])}}
    algorithm.workers.foreach_worker(lambda worker: worker.set_weights(own), local_worker=False)

    algorithm.train(), algorithm.train()
    assert last_actions(algorithm.workers, "a") == {1}
    algorithm.workers.sync_weights()
    algorithm.train()
    assert last_actions(algorithm.workers, "a") == {0}
    learnt = algorithm.workers.foreach_worker(lambda worker: worker.get_weights("b"))
    np.testing.assert_equal(*learnt)
    algorithm.stop()


def test_the_timestep_is_current_when_a_result_arrives():
    def look(algorithm, **_):
        return algorithm.get_policy().global_timestep, algorithm.env_runner.get_global_vars()["timestep"]

    assert seen("on_train_result", look, small(), 2) == [(6, 6), (12, 12)]


def test_lifetime_counts_of_evaluation_and_a_single_agents_returns():
    config = small(new=True).evaluation(evaluation_interval=1, evaluation_duration=2)
    result = train(config, 2)[1][-1]

    evaluated = result["evaluation"]["env_runners"]
    assert (evaluated["num_episodes_lifetime"], evaluated["num_env_steps_sampled_lifetime"]) == (4, 12)
    assert result["env_runners"]["agent_episode_return_mean"] == {"default_agent": 6}
    assert result["learners"]["__all_modules__"]["num_env_steps_trained"] == 6


def test_action_helpers_agree_with_what_the_algorithm_sends():
    box = spaces.Box(0, 10, (2,))
    algorithm = PPO(small(Steps, actions=spaces.Dict(gear=spaces.Discrete(3), push=box)))
    algorithm.set_weights({"default_policy": {"policy_head.bias": np.array([0, 0, 9, 0.5, -3, 0, 0])}})
    policy, obs = algorithm.get_policy(), np.zeros(1)
    raw = policy.compute_single_action(obs, explore=False)[0]

    for action in (
        rllib.unsquash_action(raw, policy.action_space_struct),
        algorithm.compute_action(obs, explore=False),
    ):
        assert rllib.flatten_to_single_ndarray(action) == pytest.approx([2, 7.5, 0])
    assert rllib.normalize_action(np.array([7.5, 0]), box) == pytest.approx([0.5, -1])
    clipped = algorithm.compute_action(obs, explore=False, unsquash_action=False, clip_action=True)
    assert clipped["push"] == pytest.approx([0.5, 0])
    algorithm.stop()


def test_a_scalar_box_keeps_its_shape_in_a_models_observation():
    space = rllib.Preprocessor(spaces.Dict(fuel=spaces.Box(0, 1, ()), at=spaces.Box(0, 1, (1,))))

    obs = rllib.restore_original_dimensions(torch.zeros(5, 2), space.observation_space)

    assert {name: tuple(each.shape) for name, each in obs.items()} == {"at": (5, 1), "fuel": (5,)}
