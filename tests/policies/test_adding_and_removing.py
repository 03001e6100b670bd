"""`add_policy` and `remove_policy`: from a hook, in workers, and across resumes and restarts."""

import os
import shutil

import psutil
import pytest
from games import Highest, always, high, low, tic_tac_toe
from leagues import check_rotation, league, newest_is_rival, rivals
from toys import config, same_weights

import rollscope as rs
from rollscope.storage.finding import find_checkpoint


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_a_hook_adds_and_removes_every_kind_of_policy(workers):
    check_rotation(workers=workers)


def test_an_added_policy_has_weights_at_once_and_the_defaults_of_its_algorithm():
    with rs.Trainer(league(model={})) as trainer:
        trainer.add_policy("twin", rs.Learned())
        trainer.add_policy("other", rs.Learned(algorithm="dqn"))
        trainer.set_weights("twin", trainer.get_weights("main"))

        assert same_weights(trainer.get_weights("twin"), trainer.get_weights("main"))
        assert trainer.get_weights("other")["shared.0.weight"].shape == (256, 1)


def test_changes_survive_a_resume_and_reach_the_evaluation_of_a_saved_run():
    settings = config(Highest, policies={"main": rs.Learned(), "old": rs.Scripted(low)}, policy_for=newest_is_rival)
    with rs.Trainer(settings) as trainer:
        trainer.add_policy("rule", rs.Scripted(high))
        trainer.add_policy("pupil", rs.Learned(ppo={"lr": 0.5}))
        always(trainer, 2, "main")
        trainer.add_policy("frozen", rs.Frozen(trainer.save("snapshot"), policy="main"))
        always(trainer, 1, "main")
        trainer.remove_policy("old")
    shutil.rmtree("snapshot")

    assert rs.evaluate("run")["eval/policy/frozen/return/mean"] == 1
    with rs.Trainer.resume("run") as trainer:
        assert trainer.policies == ["main", "rule", "pupil", "frozen"]
        trainer.remove_policy("frozen")
        assert trainer.train()["learn/pupil/lr"] == 0.5
        trainer.remove_policy("pupil")
        assert trainer.train()["train/policy/rule/return/mean"] == 1


def test_a_function_with_no_name_is_added_again_after_a_resume():
    with rs.Trainer(league()) as trainer:
        trainer.add_policy("rule", rs.Scripted(lambda obs: 2))

    with rs.Trainer.resume("run") as trainer:
        with pytest.raises(rs.ConfigError, match="Add the policy again"):
            trainer.train()
        trainer.add_policy("rule", rs.Scripted(lambda obs: 2))
        assert rivals(trainer.train()) == {"rule"}


def test_loading_a_checkpoint_brings_back_its_policies():
    with rs.Trainer(league()) as trainer:
        trainer.add_policy("first", rs.Learned())
        trainer.train()
        trainer.save("then")
        trainer.remove_policy("first")
        trainer.add_policy("second", rs.Scripted(high))
        trainer.train()

        trainer.load("then")

        assert trainer.policies == ["main", "first"] and rivals(trainer.train()) == {"first"}


def test_lives_in_play_keep_a_removed_policy_and_do_not_train_its_namesake():
    with rs.Trainer(league(env=tic_tac_toe, steps=2)) as trainer:
        trainer.add_policy("rival", rs.Learned())
        trainer.train()
        trainer.remove_policy("rival")
        trainer.add_policy("rival", rs.Learned(algorithm="dqn"))

        results = [trainer.train() for _ in range(8)]

    first_end = next(place for place, result in enumerate(results) if result.episodes)
    assert not any("learn/rival/rows" in result for result in results[:first_end])
    assert "learn/rival/epsilon" in results[-1]


def test_a_policy_can_be_removed_while_its_batch_waits():
    class Remover(rs.Callback):
        def on_learn_start(self, trainer, policy):
            if policy == "main":
                trainer.remove_policy("rival")

    with rs.Trainer(league(Remover())) as trainer:
        trainer.add_policy("rival", rs.Learned())

        assert "learn/rival/rows" not in trainer.train()
    assert find_checkpoint("run").policy_ids == ["main"]


def test_without_policy_for_an_added_policy_plays_the_agent_of_its_name():
    with rs.Trainer(config(Highest)) as trainer:
        trainer.add_policy("b", rs.Scripted(high))
        assert rivals(trainer.train()) == {"default", "b"}

    with rs.Trainer.resume("run") as trainer:
        trainer.remove_policy("b")
        assert rivals(trainer.train()) == {"default"}


@pytest.mark.slow
def test_a_rebuilt_worker_knows_of_the_changes():
    with rs.Trainer(league(rollout={"workers": 1, "max_restarts": 1})) as trainer:
        trainer.add_policy("rule", rs.Scripted(high))
        (pid,) = trainer.for_each_env(lambda env: os.getpid())
        psutil.Process(pid).kill()

        result = trainer.train()

    assert result["restarts"] == 1 and rivals(result) == {"rule"}


@pytest.mark.parametrize(
    ("name", "spec", "message"),
    [
        ("main", rs.Learned(), "already"),
        ("", rs.Learned(), "cannot have the id"),
        ("new", "runs/old", "should be rs.Learned"),
        ("new", rs.Frozen("nowhere"), "There is no nowhere"),
        ("new", rs.Learned(algorithm="sac"), "dqn"),
        ("new", rs.Learned(ppo={"lr": "fast"}), "lr"),
        ("new", rs.Learned(model={"memory": 9}), "not recurrent"),
    ],
)
def test_a_policy_that_cannot_be_added_leaves_the_run_as_it_was(name, spec, message):
    with rs.Trainer(league()) as trainer:
        with pytest.raises(rs.RollscopeError, match=message):
            trainer.add_policy(name, spec)

        assert trainer.policies == ["main"] and rivals(trainer.train()) == set()


@pytest.mark.parametrize(("name", "message"), [("mian", "Did you mean 'main'"), ("main", "only policy that learns")])
def test_a_policy_that_cannot_be_removed_is_refused(name, message):
    with rs.Trainer(league()) as trainer, pytest.raises(rs.ConfigError, match=message):
        trainer.remove_policy(name)
