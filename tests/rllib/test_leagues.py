"""Policies that a program adds and removes while it trains."""

import pytest
from rllib.kit import Pair, small
from toys import same_weights

from rollscope.errors import ConfigError, RollscopeWarning
from rollscope.rllib import Algorithm, DefaultCallbacks, RLModuleSpec
from rollscope.rllib.config import serialization


def against(rival):
    return lambda agent, *args, **kwargs: "main" if agent == "a" else rival


class ModuleLeague(DefaultCallbacks):
    def on_train_result(self, *, algorithm, **kwargs):
        rival = f"rival_{algorithm.iteration}"
        main = algorithm.get_module("main")
        algorithm.add_module(rival, RLModuleSpec.from_module(main), new_agent_to_module_mapping_fn=against(rival))
        algorithm.set_state({"learner_group": {"learner": {"rl_module": {rival: main.get_state()}}}})


class PolicyLeague(DefaultCallbacks):
    def on_train_result(self, *, algorithm, **kwargs):
        rival = f"rival_{algorithm.iteration}"
        main = algorithm.get_policy("main")
        added = algorithm.add_policy(policy_id=rival, policy_cls=type(main), policy_mapping_fn=against(rival))
        added.set_state(main.get_state())
        algorithm.workers.sync_weights()


def league(callbacks, workers=0):
    config = small(Pair, callbacks, new=callbacks is not PolicyLeague, workers=workers, batch=16).training(lr=0.01)
    return config.multi_agent(policies={"main"}, policy_mapping_fn=against("main"), policies_to_train=["main"])


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("callbacks", [ModuleLeague, PolicyLeague])
def test_each_rival_plays_and_stays_as_main_was(callbacks, workers):
    algorithm = league(callbacks, workers).build()
    mains = []
    for _ in range(3):
        result = algorithm.train()
        mains.append(algorithm.get_weights()["main"])

    on_runners = algorithm.env_runner_group.foreach_env_runner(lambda runner: runner.get_weights())
    algorithm.stop()
    assert not same_weights(mains[0], mains[1])
    for weights in on_runners:
        assert all(same_weights(weights[f"rival_{number}"], mains[number - 1]) for number in (1, 2, 3))
    played = result["env_runners"].get("module_episode_returns_mean") or result["env_runners"]["policy_reward_mean"]
    assert played["rival_2"] == 4


@pytest.mark.parametrize("callbacks", [ModuleLeague, PolicyLeague])
def test_a_checkpoint_holds_the_league(tmp_path, callbacks):
    first = league(callbacks).build()
    first.train()
    first.train()
    first.save(tmp_path / "saved")
    weights = first.get_weights()
    first.stop()
    rebuilt = league(callbacks).build()
    rebuilt.restore(tmp_path / "saved")

    for algorithm in (rebuilt, Algorithm.from_checkpoint(tmp_path / "saved")):
        result = algorithm.train()

        after = algorithm.get_weights()
        algorithm.stop()
        assert set(after) == {"main", "rival_1", "rival_2", "rival_3"}
        assert same_weights(after["rival_1"], weights["rival_1"])
        assert "rival_2" in str(result["env_runners"])


def test_a_mapping_that_this_program_never_made_is_not_mistaken_for_its_own(tmp_path, monkeypatch):
    first = league(ModuleLeague).build()
    first.train()
    first.save(tmp_path / "saved")
    first.stop()
    monkeypatch.setattr(serialization, "_SEEN", {})
    rebuilt = league(ModuleLeague).build()

    with pytest.warns(RollscopeWarning, match="policy_mapping_fn was made during its run"):
        rebuilt.restore(tmp_path / "saved")

    assert set(rebuilt.get_weights()) == {"main", "rival_1"}
    rebuilt.stop()


def test_an_added_module_learns_if_it_is_listed_and_can_be_removed():
    algorithm = league(None).build()
    algorithm.train()
    spec = RLModuleSpec.from_module(algorithm.get_module("main"))
    changes = {"new_agent_to_module_mapping_fn": against("new"), "new_should_module_be_updated": ["main", "new"]}

    algorithm.add_module("new", spec, **changes)
    assert "new" in algorithm.train()["learners"]
    with pytest.raises(ConfigError, match="already"):
        algorithm.add_module("new", spec)
    algorithm.remove_module("new", new_agent_to_module_mapping_fn=against("main"))

    assert "new" not in algorithm.train()["learners"]
    assert set(algorithm.get_weights()) == {"main"}
    algorithm.stop()
