"""`DQNConfig` and `SACConfig`."""

import gymnasium
import numpy as np
import pytest
from rllib.kit import Choice, Pair, Steps, train
from rllib.own_modules import Copy

import rollscope as rs
from rollscope.rllib import DQN, Algorithm, DefaultCallbacks, DQNConfig, NotSupportedError, SACConfig


class Aim(Choice):
    action_space = gymnasium.spaces.Box(0, 10, (1,), np.float32)

    def step(self, action):
        return np.ones(1, np.float32), -abs(float(action[0]) - 8), True, False, {}


def quick(config, env, new):
    config = config.environment(env).api_stack(new, new).debugging(seed=0)
    config.reporting(min_sample_timesteps_per_iteration=200, min_time_s_per_iteration=0)
    return config.training(num_steps_sampled_before_learning_starts=100, train_batch_size=32)


def native_settings(config):
    algorithm, _ = train(config)
    return rs.load_run(f"{algorithm.logdir}/rollscope").settings


@pytest.mark.parametrize("new", [False, True])
def test_dqn_learns_and_its_checkpoint_acts(tmp_path, new):
    algorithm = quick(DQNConfig(), Copy, new).build()
    results = [algorithm.train() for _ in range(3)]
    algorithm.save(tmp_path / "saved")
    algorithm.stop()

    restored = Algorithm.from_checkpoint(tmp_path / "saved")

    assert [restored.compute_single_action(obs, explore=False) for obs in np.eye(3)] == [0, 1, 2]
    assert isinstance(restored, DQN)
    assert [result["num_env_steps_sampled_lifetime"] for result in results] == [200, 400, 600]
    restored.stop()


@pytest.mark.parametrize("new", [False, True])
def test_sac_learns_in_the_envs_own_units(new):
    config = quick(SACConfig(), Aim, new).training(actor_lr=3e-3, critic_lr=3e-3, initial_alpha=0.1)
    algorithm = config.build()
    for _ in range(4):
        algorithm.train()

    assert algorithm.compute_single_action(np.ones(1), explore=False) == pytest.approx([8], abs=0.7)
    algorithm.stop()


def test_settings_keep_their_meaning():
    config = quick(DQNConfig(), Copy, True).env_runners(num_envs_per_env_runner=4)
    buffer = {"type": "PrioritizedEpisodeReplayBuffer", "capacity": 777, "alpha": 0.3, "beta": 0.9}
    config.training(replay_buffer_config=buffer, target_network_update_freq=100, double_q=False, epsilon=0.2)

    dqn = native_settings(config)["policies"]["default_policy"]["dqn"]

    assert (dqn["buffer_steps"], dqn["priority_alpha"], dqn["priority_beta"]) == (777, 0.3, 0.9)
    # One update for each round of four steps, and so 25 in a hundred steps.
    assert (dqn["updates_per_step"], dqn["target_every"], dqn["double"]) == (0.25, 25, False)


def test_sacs_critics_follow_their_own_settings():
    critics = {"fcnet_hiddens": [5], "fcnet_activation": "tanh"}
    config = quick(SACConfig(), Aim, False).training(q_model_config=critics, target_network_update_freq=4)

    sac = native_settings(config)["policies"]["default_policy"]["sac"]

    assert (sac["critic_hidden"], sac["critic_activation"], sac["target_every"]) == ([5], "tanh", 4)


def test_a_dict_config_of_the_first_releases():
    settings = {"buffer_size": 500, "learning_starts": 50, "timesteps_per_iteration": 100, "hiddens": [8]}
    algorithm = DQN(env=Copy, config=settings | {"prioritized_replay": False, "framework": "torch"})

    result = algorithm.train()

    algorithm.stop()
    assert result["timesteps_total"] == 100
    assert np.isfinite(result["info"]["learner"]["default_policy"]["learner_stats"]["mean_q"])
    assert result["info"]["learner"]["default_policy"]["mean_td_error"] > 0


@pytest.mark.parametrize(("config", "env"), [(DQNConfig, Pair), (DQNConfig, Steps), (SACConfig, Aim)])
def test_hooks_see_batches_with_no_advantages(config, env):
    columns = set()

    class Watcher(DefaultCallbacks):
        def on_postprocess_trajectory(self, *, postprocessed_batch, **kwargs):
            columns.update(postprocessed_batch)

    train(quick(config(), env, False).callbacks(Watcher))

    assert {"obs", "new_obs", "actions", "rewards"} <= columns
    assert "advantages" not in columns


@pytest.mark.parametrize("settings", [{"num_atoms": 51}, {"noisy": True}])
def test_what_dqn_lacks_is_refused_by_name(settings):
    with pytest.raises(NotSupportedError, match=next(iter(settings))):
        quick(DQNConfig(), Copy, True).training(**settings).build()
