"""The settings of DQN and SAC under their former names, and what programs read back from these algorithms."""

import numpy as np
import pytest
from rllib.kit import Choice, train
from rllib.own_modules import Copy
from rllib.test_dqn_and_sac import Aim, quick

import rollscope as rs
from rollscope import rllib
from rollscope.errors import RollscopeWarning
from rollscope.rllib import DQNConfig, NotSupportedError, SACConfig
from rollscope.rllib.data.api_stack import EARLY_VARIABLE


def native_settings(config):
    algorithm, _ = train(config)
    return rs.load_run(f"{algorithm.logdir}/rollscope").settings["policies"]["default_policy"]


def old(config_class, env, **settings):
    return quick(config_class(), env, False).update_from_dict(settings)


def test_the_first_releases_names_for_epsilon_and_clipping():
    settings = {"schedule_max_timesteps": 1000, "exploration_fraction": 0.3, "exploration_final_eps": 0.1}

    dqn = native_settings(old(DQNConfig, Copy, grad_norm_clipping=7, soft_q=False, **settings))["dqn"]

    assert (dqn["epsilon"], dqn["max_grad_norm"]) == ([[0, 1.0], [300, 0.1]], 7)


@pytest.mark.parametrize(
    ("schedule", "points"),
    [
        (rllib.PiecewiseSchedule([(0, 1), (50, 0.5)], outside_value=0.1), [[0, 1.0], [50, 0.5], [51, 0.1]]),
        ({"type": "LinearSchedule", "schedule_timesteps": 80, "final_p": 0.2}, [[0, 1.0], [80, 0.2]]),
    ],
)
def test_an_epsilon_schedule_is_followed(schedule, points):
    config = old(DQNConfig, Copy, exploration_config={"epsilon_schedule": schedule})

    assert native_settings(config)["dqn"]["epsilon"] == points


def test_dqn_of_rllib_1_updates_once_in_four_steps(monkeypatch):
    monkeypatch.setenv(EARLY_VARIABLE, "1")

    assert native_settings(old(DQNConfig, Copy))["dqn"]["updates_per_step"] == 0.25


def test_a_policy_shows_its_epsilon_and_refuses_a_new_schedule():
    algorithm, _ = train(old(DQNConfig, Copy, exploration_config={"epsilon_timesteps": 10, "final_epsilon": 0.3}))
    policy = algorithm.get_policy()

    assert policy.get_exploration_state() == {"cur_epsilon": pytest.approx(0.3), "last_timestep": 200}
    assert policy.exploration.get_state() == policy.get_exploration_info()
    with pytest.raises(NotSupportedError, match="epsilon_schedule"):
        policy.exploration.epsilon_schedule = rllib.ConstantSchedule(0)


def test_annealing_beta_is_pointed_out():
    with pytest.warns(RollscopeWarning, match="final_prioritized_replay_beta"):
        train(old(DQNConfig, Copy, final_prioritized_replay_beta=1.0))


def test_sacs_former_names():
    config = old(SACConfig, Aim, Q_model={"hidden_layer_sizes": [5]}, policy_model={"hidden_layer_sizes": [6]})
    config.training(optimization_config={"critic_learning_rate": 0.01})

    settings = native_settings(config)

    assert (settings["sac"]["critic_hidden"], settings["model"]["hidden"]) == ([5], [6])
    assert (settings["sac"]["critic_lr"], settings["sac"]["lr"]) == (0.01, 3e-4)


def test_sac_spans_the_bounds_without_normalize_actions_and_reports_its_actors_loss():
    config = old(SACConfig, Aim, normalize_actions=False, exploration_config={"random_timesteps": 100})

    algorithm, (result,) = train(config)

    actions = [algorithm.compute_single_action(np.ones(1))[0] for _ in range(30)]
    assert min(actions) >= 0
    assert max(actions) > 1
    assert np.isfinite(result["info"]["learner"]["default_policy"]["learner_stats"]["actor_loss"])


@pytest.mark.parametrize(
    ("config_class", "env", "settings", "name"),
    [
        (DQNConfig, Copy, {"soft_q": True}, "soft_q"),
        (DQNConfig, Copy, {"n_step": (1, 3)}, "n_step"),
        (DQNConfig, Copy, {"exploration_config": {"epsilon_schedule": rllib.ExponentialSchedule(9)}}, "epsilon_sch"),
        (SACConfig, Copy, {}, "SAC for Discrete"),
        (SACConfig, Aim, {"exploration_config": {"random_timesteps": 101}}, "random_timesteps"),
    ],
)
def test_what_cannot_be_followed_is_refused_by_name(config_class, env, settings, name):
    with pytest.raises(NotSupportedError, match=name):
        old(config_class, env, **settings).build()


def test_a_models_own_q_head_is_refused_by_name():
    class OwnHead(rllib.FullyConnectedNetwork):
        def get_q_value_distributions(self, model_out):
            return model_out

    with pytest.raises(NotSupportedError, match="get_q_value_distributions"):
        old(DQNConfig, Choice, model={"custom_model": OwnHead}).build()


@pytest.mark.slow
def test_noisy_heads_vary_from_call_to_call_and_learn():
    config = old(DQNConfig, Copy, noisy=True, hiddens=[16], lr=3e-3, model={"fcnet_hiddens": [16]})

    algorithm, _ = train(config, iterations=3)

    first, second = (algorithm.compute_single_action(np.eye(3)[0], full_fetch=True)[2]["q_values"] for _ in range(2))
    assert not np.allclose(first, second)
    assert [algorithm.compute_single_action(obs, explore=False) for obs in np.eye(3)] == [0, 1, 2]
