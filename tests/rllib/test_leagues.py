"""Policies that a program adds and removes while it trains."""

import numpy as np
import pytest
from rllib.kit import Pair, small
from toys import same_weights

from rollscope.errors import ConfigError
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


def saved_by_another_process(algorithm, path, monkeypatch):
    algorithm.save(path)
    algorithm.stop()
    monkeypatch.setattr(serialization, "_SEEN", {})
    return path


def set_mapping(algorithm, mapping):
    algorithm.env_runner_group.foreach_env_runner(lambda runner: runner.set_policy_mapping_fn(mapping))


def who_played(result):
    return set(result["env_runners"]["module_episode_returns_mean"])


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_a_league_whose_mapping_is_lost_does_not_play_until_it_is_given_one(tmp_path, monkeypatch, workers):
    first = league(ModuleLeague).build()
    first.train()
    saved = saved_by_another_process(first, tmp_path / "saved", monkeypatch)
    rebuilt = league(ModuleLeague, workers).evaluation(evaluation_duration=1).build()

    rebuilt.restore(saved)

    assert rebuilt.compute_single_action(np.zeros(1), policy_id="rival_1") in (0, 1)
    for play in (rebuilt.train, rebuilt.evaluate):
        with pytest.raises(ConfigError, match=r"policy_mapping_fn .*rival_1.*runner\.set_policy_mapping_fn"):
            play()
    set_mapping(rebuilt, against("rival_1"))
    assert who_played(rebuilt.evaluate()) == {"main", "rival_1"}
    assert who_played(rebuilt.train()) == {"main", "rival_1"}
    rebuilt.stop()


def test_a_lost_mapping_stays_lost_in_the_next_checkpoint_and_from_checkpoint_takes_another(tmp_path, monkeypatch):
    first = league(ModuleLeague).build()
    first.train()
    saved = saved_by_another_process(first, tmp_path / "first", monkeypatch)
    second = league(ModuleLeague).build()
    second.restore(saved)
    saved = saved_by_another_process(second, tmp_path / "second", monkeypatch)
    third = league(ModuleLeague).build()
    third.restore(saved)

    with pytest.raises(ConfigError, match="was made during its run"):
        third.train()
    third.stop()
    given = Algorithm.from_checkpoint(saved, policy_mapping_fn=against("rival_1"))
    assert who_played(given.train()) == {"main", "rival_1"}
    given.stop()


def seated(players):
    return lambda agent, *args, **kwargs: players["ab".index(agent)]


@pytest.mark.parametrize("is_new_process", [False, True])
def test_a_mapping_that_was_set_on_the_runners_is_not_mistaken_for_its_twin(tmp_path, monkeypatch, is_new_process):
    def build():
        return league(None).multi_agent(policies={"main", "rival"}, policy_mapping_fn=seated(["main", "main"])).build()

    first = build()
    set_mapping(first, seated(["main", "rival"]))
    first.save(tmp_path / "saved")
    first.stop()
    if is_new_process:
        monkeypatch.setattr(serialization, "_SEEN", {})
    rebuilt = build()

    rebuilt.restore(tmp_path / "saved")

    if is_new_process:
        with pytest.raises(ConfigError, match="was made during its run"):
            rebuilt.train()
    else:
        assert who_played(rebuilt.train()) == {"main", "rival"}
    rebuilt.stop()


def test_the_policies_to_train_come_back_even_where_the_mapping_does_not(tmp_path, monkeypatch):
    first = league(None).build()
    changes = {"new_agent_to_module_mapping_fn": against("new"), "new_should_module_be_updated": ["new"]}
    first.add_module("new", RLModuleSpec.from_module(first.get_module("main")), **changes)
    saved = saved_by_another_process(first, tmp_path / "saved", monkeypatch)
    rebuilt = league(None).build()
    rebuilt.restore(saved)
    set_mapping(rebuilt, against("new"))

    learners = rebuilt.train()["learners"]

    rebuilt.stop()
    assert "new" in learners and "main" not in learners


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
