"""Settings and defaults that decide what is learnt act as in RLlib, or are refused by name."""

import gymnasium
import numpy as np
import pytest
import torch
from rllib.format_1 import Board
from rllib.kit import Choice, Pair, Steps, result_of, small, train

import rollscope as rs
from rollscope.rllib import (
    PPO,
    DQNTorchModel,
    FlattenObservations,
    FullyConnectedNetwork,
    NotSupportedError,
    PolicySpec,
)
from rollscope.rllib.data.api_stack import EARLY_VARIABLE


def envs_after_training(config, look):
    algorithm = config.build()
    try:
        algorithm.train()
        return [value for share in algorithm.workers.foreach_env(look) for value in share]
    finally:
        algorithm.stop()


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("clip_actions", [False, True])
def test_actions_that_are_not_normalised_are_clipped_only_on_request(clip_actions, workers):
    config = small(batch=30, workers=workers, actions=gymnasium.spaces.Box(-0.1, 0.1, (1,)))
    config.environment(normalize_actions=False, clip_actions=clip_actions)

    (taken,) = envs_after_training(config, lambda env: env.taken)

    assert (np.abs(taken).max() < 0.11) == clip_actions


def weights_with(**model_config):
    return train(small(new=True).rl_module(model_config=model_config), 0)[0].get_weights()["default_policy"]


def test_initialisers_fill_the_layers_that_they_name():
    weights = weights_with(
        use_lstm=True,
        lstm_cell_size=4,
        fcnet_kernel_initializer="constant_",
        fcnet_kernel_initializer_kwargs={"val": 0.5},
        lstm_bias_initializer=torch.nn.init.ones_,
    )

    constant = {name: each.flat[0] for name, each in weights.items() if each.min() == each.max() != 0}
    assert constant == {
        "wrapped._hidden_layers.0._model.0.weight": 0.5,
        "wrapped._value_branch_separate.0._model.0.weight": 0.5,
        "lstm.bias_ih_l0": 1,
        "lstm.bias_hh_l0": 1,
    }


def test_an_initialiser_that_is_misspelt_or_that_rllib_ignores_is_named():
    with pytest.raises(rs.ConfigError, match="Did you mean 'orthogonal_'"):
        weights_with(fcnet_kernel_initializer="orthogonal")
    with pytest.warns(rs.RollscopeWarning, match="fcnet_weights_initializer has no effect"):
        train(small(new=False).training(model={"fcnet_weights_initializer": "zeros_"}), 0)


def test_log_std_clip_param_limits_the_deviation():
    config = small(new=True, actions=gymnasium.spaces.Box(-1, 1, (1,)))
    algorithm = train(config.rl_module(model_config={"log_std_clip_param": 0.5}), 0)[0]
    algorithm.get_policy().set_weights({"_logits._model.0.bias": np.full(2, 9, np.float32)})

    outputs = algorithm.get_module().forward_inference({"obs": torch.zeros(1, 1)})

    assert outputs["action_dist_inputs"].tolist() == [[9, 0.5]]


@pytest.mark.parametrize(("new", "last", "side"), [(True, [], 5), (True, ["valid"], 3), (False, [], 3)])
def test_only_the_old_stack_leaves_the_last_filter_unpadded(new, last, side):
    config = small(Board, new=new).training(model={"conv_filters": [[4, 3, 1], [8, 3, 1, *last]]})

    weights = train(config, 0)[0].get_weights()["default_policy"]

    assert weights["_logits._model.0.weight"].shape == (2, side * side * 8)


class Grid(Steps):
    observation_space = gymnasium.spaces.Box(0, 1, (10, 10, 2), np.float32)


def test_a_grid_that_rllib_convolves_is_flattened_only_on_request():
    with pytest.raises(NotSupportedError, match="Set conv_filters"):
        small(Grid).build()

    algorithm = train(small(Grid).env_runners(env_to_module_connector=lambda env: FlattenObservations()), 0)[0]

    assert algorithm.get_weights()["default_policy"]["policy.0.weight"].shape == (8, 200)


def test_a_connector_factory_gets_the_vector_env_and_its_spaces():
    given = []

    def pieces(env, spaces=None, device=None):
        given.append((env.num_envs, env.single_action_space.n, spaces["__env__"][0].shape))
        return FlattenObservations(env.single_observation_space, env.single_action_space)

    train(small(new=True).env_runners(num_envs_per_env_runner=2, env_to_module_connector=pieces))

    assert given == [(2, 2, (2, 1))]


def test_the_default_module_takes_any_leading_axes():
    module = train(small(new=True), 0)[0].get_module()
    obs = torch.arange(6.0).reshape(2, 3, 1)

    logits = module.forward_inference({"obs": obs})["action_dist_inputs"]

    assert torch.equal(logits, module.forward_inference({"obs": obs.flatten(0, 1)})["action_dist_inputs"].view(2, 3, 2))
    assert module.compute_values({"obs": obs}).shape == (2, 3)


def test_a_model_on_dqns_base_trains():
    class Plain(DQNTorchModel):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, dueling=False, **options)
            self.inner = FullyConnectedNetwork(*arguments)

        def forward(self, input_dict, state, seq_lens):
            return self.inner(input_dict)

        def value_function(self):
            return self.inner.value_function()

    weights = train(small(Choice, batch=32).training(model={"custom_model": Plain}, lr=0.05), 3)[0].get_weights()

    assert np.diff(weights["default_policy"]["inner._logits._model.0.bias"]) > 0.1


class Gift(Choice):
    def step(self, action):
        return np.ones(1, np.float32), 8.0, True, False, {}


@pytest.mark.parametrize("early", [True, False])
def test_in_rllib_1_vf_clip_param_let_a_value_that_is_far_off_learn(early, monkeypatch):
    if early:
        monkeypatch.setenv(EARLY_VARIABLE, "1")
    algorithm = PPO({"env": Gift, "num_workers": 0, "train_batch_size": 32, "num_sgd_iter": 60, "lr": 0.003})

    algorithm.train()
    algorithm.stop()

    assert (algorithm.compute_single_action(np.ones(1), full_fetch=True)[2]["vf_preds"] > 4) == early


class Dice(Steps):
    seeds = ()

    def reset(self, *, seed=None, options=None):
        self.seeds += () if seed is None else (seed,)
        return super().reset()


def test_the_old_stack_seeds_each_env_once_while_building():
    algorithm = small(Dice, new=False).env_runners(num_envs_per_env_runner=2).debugging(seed=7).build()
    built = algorithm.env_runner.foreach_env(lambda env: env.seeds)

    algorithm.train()

    assert built == algorithm.env_runner.foreach_env(lambda env: env.seeds) == [(7,), (8,)]
    algorithm.stop()


def test_a_wrappers_getattr_reaches_the_inner_games_agents():
    class Farm:
        agents = {"hen": {"eggs": 3}}
        possible_agents = ["hen"]

    class Wrapped(Pair):
        observation_space = gymnasium.spaces.Dict(a=Pair.observation_space, b=Pair.observation_space)

        def __init__(self, config):
            self.game = Farm()
            super().__init__()

        def __getattr__(self, name):
            return getattr(self.game, name)

    assert envs_after_training(small(Wrapped), lambda env: (env.agents, env.possible_agents)) == [
        (Farm.agents, ["hen"])
    ]


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"shuffle_batch_per_epoch": False, "minibatch_size": 2}, "shuffle_batch_per_epoch"),
        ({"export_native_model_files": True}, "export_native_model_files"),
        ({"offline_evaluation_interval": 1}, "offline_evaluation_interval"),
        ({"observation_filter": "MeanStdFilter", "use_worker_filter_stats": False}, "use_worker_filter_stats"),
        ({"policies": {"a": PolicySpec(config={"use_critic": False})}}, "use_critic"),
        ({"policies": {"a": PolicySpec(config={"normalize_actions": False})}}, "normalize_actions for one policy"),
        ({"evaluation_interval": 1, "evaluation_config": {"normalize_actions": False}}, "in evaluation_config"),
        ({"env": "Blackjack-v0"}, "Use Blackjack-v1"),
    ],
)
def test_a_setting_that_cannot_be_followed_is_refused(settings, named):
    with pytest.raises(NotSupportedError, match=named):
        small(new=True).update_from_dict(settings).build()


@pytest.mark.filterwarnings("error::rollscope.errors.RollscopeWarning")
def test_several_learners_and_tensorflow_learn_what_one_torch_learner_does():
    def weights(**settings):
        return train(small(batch=12).update_from_dict(settings))[0].get_weights()["default_policy"]["policy.0.weight"]

    assert np.array_equal(weights(num_learners=2, minibatch_size=3, framework="tf2"), weights(minibatch_size=6))


def test_an_evaluation_episode_is_never_cut_short_unasked(monkeypatch):
    monkeypatch.setattr("rollscope.rllib.runners.play._LONGEST_EPISODE", 5)
    config = small(length=8).evaluation(evaluation_interval=1, evaluation_duration=1)

    with pytest.raises(rs.ConfigError, match=r"not ended after 5 steps.*set horizon"):
        result_of(config)
    assert result_of(config.rollouts(horizon=20))["evaluation"]["episode_len_mean"] == 8
