"""Loading a whole algorithm, or one policy, from a checkpoint."""

from pathlib import Path

import numpy as np
import pytest
from rllib.kit import Pair, small
from toys import same_weights

import rollscope as rs
from rollscope.rllib import PPO, Algorithm, Policy, RLModule
from rollscope.rllib.config import serialization


@pytest.mark.parametrize(
    "form", [lambda s: s, str, lambda s: s.checkpoint, lambda s: f"{s}/checkpoint-2", lambda s: "saves"]
)
def test_restore_takes_each_eras_form_of_path(form):
    loaded = []
    first = small().rollouts().build()
    for _ in range(2):
        first.train()
        saved = first.save("saves")
    second = (
        small()
        .debugging(seed=1)
        .callbacks(on_checkpoint_loaded=lambda algorithm: loaded.append(algorithm.iteration))
        .build()
    )

    second.restore(form(saved))

    assert same_weights(first.get_policy().get_weights(), second.get_policy().get_weights()) and loaded == [2]
    result = second.train()
    assert (result["training_iteration"], result["timesteps_total"]) == (3, 18)
    first.stop()
    second.stop()


@pytest.fixture
def saved_pair(tmp_path):
    config = small(Pair, batch=4).multi_agent(
        policies={"p", "q"}, policy_mapping_fn=lambda a, *_: "q" if a == "b" else "p"
    )
    algorithm = config.build()
    algorithm.train()
    algorithm.save_to_path(tmp_path / "saved")
    algorithm.train()
    yield algorithm, algorithm.save_to_path(tmp_path / "saved")
    algorithm.stop()


def test_from_checkpoint_finds_lambdas_without_any_pickle(saved_pair):
    first, path = saved_pair

    second = Algorithm.from_checkpoint(path)

    assert {file.suffix for file in Path(path).rglob("*.*")} == {".json", ".safetensors", ".txt"}
    assert isinstance(second, PPO) and same_weights(first.get_weights()["q"], second.get_weights()["q"])
    assert second.train()["policy_reward_mean"] == {"p": 4.0, "q": 4.0} and second.iteration == 3
    second.stop()


def test_checkpoint_whose_code_is_missing_still_acts_and_says_why_it_cannot_train(saved_pair, monkeypatch):
    first, path = saved_pair
    monkeypatch.setattr(serialization, "_SEEN", {})

    second = Algorithm.from_checkpoint(path)

    assert same_weights(first.get_weights()["p"], second.get_weights()["p"])
    with pytest.raises(rs.ConfigError, match=r"policy_mapping_fn uses .*lambda"):
        second.train()
    second.stop()


def test_one_policy_loads_by_the_old_stacks_inner_path(saved_pair):
    algorithm, path = saved_pair

    policy = Policy.from_checkpoint(f"{path}/policies/q")

    assert same_weights(policy.get_weights(), algorithm.get_weights()["q"])


def test_all_modules_load_by_the_new_stacks_inner_path(saved_pair):
    algorithm, path = saved_pair

    modules = RLModule.from_checkpoint(f"{path}/learner_group/learner/rl_module")

    assert same_weights(modules["p"].get_state(), algorithm.get_weights()["p"])


def test_one_policy_loads_natively(saved_pair):
    algorithm, path = saved_pair

    weights = rs.load_policy(path, "q").get_weights()

    assert np.array_equal(weights["value_head.bias"], algorithm.get_weights()["q"]["value_head.bias"])


def test_one_module_takes_the_saved_weights_of_another(saved_pair):
    algorithm, path = saved_pair
    weights = algorithm.get_weights()
    modules = "learner_group/learner/rl_module"

    algorithm.restore_from_path(f"{path}/{modules}/q", component=f"{modules}/p")

    assert same_weights(algorithm.get_weights()["p"], weights["q"])


def test_a_missing_checkpoint_is_explained(tmp_path):
    with pytest.raises(rs.CheckpointError, match="no checkpoint at"):
        Algorithm.from_checkpoint(tmp_path / "nothing")


def test_a_checkpoint_of_rllibs_own_is_explained(tmp_path):
    (tmp_path / "algorithm_state.pkl").touch()

    with pytest.raises(rs.CheckpointError, match="saved by RLlib itself"):
        Algorithm.from_checkpoint(tmp_path)
