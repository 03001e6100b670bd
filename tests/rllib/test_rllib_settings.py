"""RLlib's settings: their names, their defaults and their meaning."""

import gymnasium
import numpy as np
import pytest
from rllib.kit import Choice, Pair, Steps, chance_of_one, result_of, small, train

import rollscope as rs
from rollscope.rllib import PPO, MeanStdFilter, NotSupportedError, PolicySpec, PPOConfig


def stats(result, policy="default_policy"):
    return result["info"]["learner"][policy]["learner_stats"]


@pytest.mark.slow
def test_default_config_learns_cartpole():
    algorithm = PPOConfig().environment("CartPole-v1").debugging(seed=0).build()
    try:
        while (result := algorithm.train())["env_runners"]["episode_return_mean"] < 450:
            assert result["num_env_steps_sampled_lifetime"] < 300_000
    finally:
        algorithm.stop()


@pytest.mark.parametrize(
    "names",
    [
        ("num_workers", "num_rollout_workers", "num_env_runners"),
        ("num_envs_per_worker", "num_envs_per_env_runner"),
        ("sgd_minibatch_size", "minibatch_size"),
        ("num_sgd_iter", "num_epochs"),
        ("lambda", "lambda_"),
        ("evaluation_num_episodes", "evaluation_duration"),
        ("custom_eval_function", "custom_evaluation_function"),
        ("metrics_smoothing_episodes", "metrics_num_episodes_for_smoothing"),
    ],
)
def test_setting_is_one_under_all_its_names(names):
    for written in names:
        edited = PPOConfig().to_dict()
        edited[written] = 7
        for config in (PPOConfig().training(**{written: 7}), PPOConfig.from_dict(edited)):
            assert {
                value for name in names for value in (config[name], getattr(config, name), config.to_dict()[name])
            } == {7}


def test_overrides_multiagent_and_nested_updates():
    config = PPOConfig().update_from_dict({"multiagent": {"policies": {"a"}}, "model": {"use_lstm": True}})
    config.evaluation(evaluation_config=PPOConfig.overrides(explore=False))

    assert config.policies == {"a"} and config.model["use_lstm"] and config.model["fcnet_hiddens"] == [256, 256]
    assert config.explore and not config.get_evaluation_config_object().explore


def test_kl_coefficient_adapts_as_in_rllib():
    def coefficients(target):
        _, results = train(small().training(kl_coeff=0.4, kl_target=target, num_epochs=3, lr=0.01), 3)
        return [stats(result)["cur_kl_coeff"] for result in results]

    assert coefficients(1e-12) == pytest.approx([0.4, 0.6, 0.9]) and coefficients(10) == pytest.approx([0.4, 0.2, 0.1])


def test_vf_clip_param_caps_each_squared_error():
    assert stats(result_of(small(pay=100.0).training(vf_clip_param=7)))["vf_loss"] == pytest.approx(7)
    assert stats(result_of(small(pay=100.0).training(vf_clip_param=float("inf"))))["vf_loss"] > 10_000


def test_schedules_follow_env_steps():
    config = small().training(lr_schedule=[[0, 1e-3], [12, 0]], entropy_coeff=[[0, 0.2], [24, 0]])

    result = result_of(config)

    assert (stats(result)["cur_lr"], stats(result)["entropy_coeff"]) == pytest.approx((5e-4, 0.15))
    assert result["learners"]["default_policy"]["default_optimizer_learning_rate"] == pytest.approx(5e-4)


def test_a_batch_of_complete_episodes_runs_over():
    assert result_of(small(batch=7).rollouts(batch_mode="complete_episodes"))["timesteps_total"] == 9


def test_a_batch_is_a_whole_number_of_fragments():
    assert result_of(small(batch=7).rollouts(rollout_fragment_length=5))["timesteps_total"] == 10


def test_an_iteration_takes_as_many_batches_as_its_minimum_needs():
    assert result_of(small(batch=4).reporting(min_sample_timesteps_per_iteration=10))["timesteps_total"] == 12


def test_horizon_and_reward_clipping():
    rewards = []
    config = small(new=False).rollouts(horizon=2).environment(clip_rewards=1.5)

    result = result_of(config.callbacks(on_sample_end=lambda samples, **_: rewards.extend(samples["rewards"])))

    assert rewards == [1, 1.5] * 3 and result["env_runners"]["hist_stats"]["episode_reward"] == [3, 3, 3]


@pytest.mark.parametrize(
    "filtered", [{"observation_filter": "MeanStdFilter"}, {"env_to_module_connector": lambda env: MeanStdFilter()}]
)
def test_mean_std_filter_centres_what_the_policy_sees(filtered):
    seen = []
    config = small(batch=30).env_runners(**filtered)

    train(config.callbacks(on_episode_step=lambda episode, **_: seen.append(episode.last_observation_for()[0])), 2)

    assert seen[30:33] == pytest.approx((np.array([1, 2, 3]) - 1) / np.std([0, 1, 2]), abs=0.05)


def test_actions_are_only_clipped_when_not_normalised():
    def taken(**settings):
        algorithm = small(batch=60, actions=gymnasium.spaces.Box(-50, 50, (1,))).environment(**settings).build()
        algorithm.train()
        return np.abs(algorithm.env_runner.foreach_env(lambda env: env.taken)).max()

    assert taken(normalize_actions=False, clip_actions=True) < 5 and taken() == 50


def test_seed_repeats_a_run():
    def weights(seed):
        return (
            train(small("CartPole-v1", batch=50).debugging(seed=seed), 2)[0]
            .get_policy()
            .get_weights()["policy_head.weight"]
        )

    assert np.array_equal(weights(3), weights(3)) and not np.array_equal(weights(3), weights(4))


@pytest.mark.parametrize("chosen", [["a"], lambda policy_id, batch=None: policy_id == "a"])
def test_only_policies_to_train_change_and_each_has_its_own_settings(chosen):
    policies = {"a": PolicySpec(config={"lr": 0.25}), "b": (None, None, None, {"model": {"fcnet_hiddens": [3]}})}
    config = small(Pair).multi_agent(policies=policies, policy_mapping_fn=lambda agent: agent, policies_to_train=chosen)
    before = train(config, 0)[0].get_weights()

    algorithm, (result,) = train(config)

    changed = {
        name: not np.array_equal(each["value_head.bias"], before[name]["value_head.bias"])
        for name, each in algorithm.get_weights().items()
    }
    assert changed == {"a": True, "b": False} and before["b"]["policy.0.weight"].shape == (3, 1)
    assert stats(result, "a")["cur_lr"] == 0.25


@pytest.mark.slow
def test_remote_envs_learn():
    config = small(Choice, batch=32).env_runners(remote_worker_envs=True, num_envs_per_env_runner=2)

    assert chance_of_one(train(config.training(lr=0.01, num_epochs=5), 4)[0]) > 0.75


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"use_critic": False}, "use_critic"),
        ({"learner_class": dict}, "the Learner dict"),
        ({"learner_connector": lambda *_: []}, "learner_connector"),
        ({"env_to_module_connector": lambda env: [object()]}, "connector object"),
        ({"exploration_config": {"type": "Curiosity"}}, "Curiosity"),
        ({"input": "/data"}, "input="),
        ({"grad_clip": 1.0, "grad_clip_by": "value"}, "grad_clip_by"),
        ({"model": {"use_attention": True}}, "use_attention"),
    ],
)
def test_what_is_lacking_fails_at_start_by_name(settings, named):
    with pytest.raises(NotSupportedError, match=named):
        small().update_from_dict(settings).build()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"train_batchsize": 5}, "Did you mean 'train_batch_size'"),
        ({"model": {"fcnet_hidden": [4]}}, "Did you mean 'fcnet_hiddens'"),
        ({"model": {"custom_model": "absent"}}, "No custom_model is registered as 'absent'"),
        ({"env": "CartPol-v1"}, "Did you mean 'CartPole-v1'"),
        ({"env": None}, "has no env"),
        ({"lambda": 3}, "lambda_ should be less than or equal to 1"),
        ({"num_workers": -1}, "num_env_runners should be a whole number"),
        ({"batch_mode": "complete"}, "Did you mean 'complete_episodes'"),
        ({"lr": {"grid_search": [1, 2]}}, "lr is a search space"),
        ({"policies_to_train": ["ghost"]}, "policies_to_train has ghost"),
        ({"callbacks": 5}, "callbacks holds 5"),
    ],
)
def test_bad_setting_names_its_cause(settings, message):
    with pytest.raises(rs.ConfigError, match=message):
        PPO({"env": Steps, "num_workers": 0} | settings)


def test_setting_that_rllib_does_not_know_is_named():
    with pytest.warns(rs.RollscopeWarning, match="my_own_key"):
        train(small().update_from_dict({"my_own_key": 1}), 0)


def test_built_config_is_frozen():
    config = train(small(), 0)[0].config

    with pytest.raises(AttributeError, match="built algorithm"):
        config.lr = 1.0
    with pytest.warns(rs.RollscopeWarning, match="after the algorithm was built"):
        config["lr"] = 1.0


def test_env_task_fn_moves_each_env_on():
    class Levels(Steps):
        def get_task(self):
            return self.pay

        def set_task(self, task):
            self.pay = task

    config = small(Levels).environment(env_task_fn=lambda result, env, context: result["episode_reward_mean"])

    assert result_of(config, 2)["hist_stats"]["episode_reward"] == [6, 6, 36, 36]


def test_an_edit_to_a_dict_holds_under_any_name_even_if_it_is_the_default():
    settings = PPOConfig().training(minibatch_size=32, num_sgd_iter=2).rollouts(num_rollout_workers=0).to_dict()
    assert [dict(settings)[key] for key in ("minibatch_size", "num_sgd_iter", "num_workers")] == [32, 2, 0]
    plain = {**settings, "sgd_minibatch_size": 128, "num_sgd_iter": 30, "num_workers": 2}
    settings["sgd_minibatch_size"] = 128
    settings.update(num_epochs=30, num_env_runners=2)

    for config in map(PPOConfig.from_dict, (settings, plain)):
        assert (config.minibatch_size, config.num_epochs, config.num_env_runners) == (128, 30, 2)
    assert "minibatch_size" not in dict(settings) and settings.pop("minibatch_size") == 128
