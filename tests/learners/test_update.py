"""What an update starts from, and the settings that steer it."""

import numpy as np
import pytest
from gymnasium import spaces
from toys import BOX, TWO, Counter, Walk, config, same_weights, train, weights_after

import rollscope as rs


def weights_with_seed(seed, run_dir):
    return weights_after(config(Walk, envs=3, steps=50, seed=seed, run_dir=run_dir))


def test_the_same_seed_gives_the_same_weights():
    assert same_weights(weights_with_seed(1, "first"), weights_with_seed(1, "again"))


def test_another_seed_gives_other_weights():
    assert not same_weights(weights_with_seed(1, "first"), weights_with_seed(2, "other"))


def test_the_first_minibatch_sees_the_distribution_that_was_sampled():
    """So normalisers are frozen from sampling through the update."""
    settings = config(Walk, steps=64, env_config={"centre": 1000}, ppo={"lr": 0.05, "kl_penalty": 0.1})

    assert [result["learn/default/kl"] for result in train(settings, 3)] == pytest.approx([0, 0, 0], abs=1e-6)


def test_the_first_update_starts_from_ratios_of_one_though_the_inputs_are_rescaled():
    model = {"recurrent": True, "memory": 4, "sequence_length": 4}
    settings = config(Walk, envs=3, steps=50, env_config={"centre": 1e3}, model=model, ppo={"lr": 0.0})
    with rs.Trainer(settings) as trainer:
        head = trainer.get_weights()["policy_head.weight"]
        trainer.set_weights("default", {"policy_head.weight": 300 * head})

        assert trainer.train()["learn/default/kl"] < 1e-6


def test_kl_stop_ends_the_update_early():
    ppo = {"epochs": 50, "lr": 0.02}
    free = train(config(Walk, steps=128, ppo=ppo, run_dir="free"))[0]
    held = train(config(Walk, steps=128, ppo=ppo | {"kl_stop": 0.001}))[0]

    assert held["learn/default/epochs"] < free["learn/default/epochs"] == 50
    assert held["learn/default/kl"] < free["learn/default/kl"]


@pytest.mark.parametrize(("kl_target", "penalties"), [(1e-9, [1, 1.5, 2.25]), (10, [1, 0.5, 0.25])])
def test_the_kl_penalty_adapts_towards_its_target(kl_target, penalties):
    ppo = {"epochs": 5, "lr": 0.01, "kl_penalty": 1, "kl_target": kl_target}

    results = train(config(Walk, steps=64, ppo=ppo), 3)

    assert [result["learn/default/kl_penalty"] for result in results] == penalties


def test_a_kl_target_alone_is_followed():
    results = train(config(Walk, steps=64, ppo={"epochs": 5, "kl_target": 10}), 3)

    assert [result["learn/default/kl_penalty"] for result in results] == [1, 0.5, 0.25]


def test_the_deviation_of_box_actions_is_logged():
    class Pushing(Counter):
        action_space = spaces.Tuple([TWO, BOX])

    result = train(config(Pushing, model={"log_std": -1.5}))[0]

    assert result["learn/default/action_std"] == pytest.approx(np.exp(-1.5))


def test_no_deviation_is_logged_without_box_actions():
    assert "learn/default/action_std" not in train(config(Counter))[0]
